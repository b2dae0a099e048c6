"""Which code a process runs. Two checkouts can differ and still have the same version."""

import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

import coexdbscan


def code_identity() -> str:
    """Return the version and a digest of the source, such as "1.2.0 (source 3fa94c01d2e7)"."""
    return f"{coexdbscan.__version__} (source {_source_digest()})"


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for name, module in _modules(files(coexdbscan)):
        digest.update(f"{name}\0{module.read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()[:12]


def _modules(package: Traversable, prefix: str = "") -> Iterator[tuple[str, Traversable]]:
    """Yield the path and file of each module and table, sorted, without editors' files."""
    for entry in sorted(package.iterdir(), key=lambda entry: entry.name):
        stem = entry.name.removesuffix(".py").removesuffix(".yaml")
        if entry.name == "__pycache__" or not stem.isidentifier():
            continue
        if stem != entry.name:
            yield prefix + entry.name, entry
        elif entry.is_dir():
            yield from _modules(entry, f"{prefix}{entry.name}/")
