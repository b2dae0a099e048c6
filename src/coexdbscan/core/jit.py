"""How kernels are compiled, cached and spread over threads."""

import hashlib
import os
import platform
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from coexdbscan\.([\w.]+) import", re.MULTILINE)
_CHUNKS_PER_THREAD = 8


@cache
def _source_digest(source: Path) -> str:
    """A digest of a module and of every module of ours that it imports from."""
    text = source.read_text(encoding="utf-8")
    imported = (_PACKAGE / name.replace(".", "/") for name in _IMPORT.findall(text))
    files = (path / "__init__.py" if path.is_dir() else Path(f"{path}.py") for path in imported)
    return hashlib.sha256("".join([text, *map(_source_digest, files)]).encode()).hexdigest()[:16]


def cache_folder(source: Path) -> Path:
    """Where the compiled kernels of one module are kept.

    Numba notices edits to a kernel's own file only, so the name covers the files that it calls
    into. Each kind of processor has a folder, as nodes of several kinds may share one home.
    """
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    processor = f"{platform.machine()}-{llvmlite.binding.get_host_cpu_name()}"
    return Path(root, "coexdbscan", processor, _source_digest(source))


@contextmanager
def cached_with(function: Callable[..., Any]) -> Iterator[None]:
    """Send whatever enables Numba's cache in this block to the folder of `function`'s module."""
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder(Path(function.__code__.co_filename)))
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls: cached, serial, and without the GIL.

    Kernels cannot allocate, so callers pass outputs and work space. That removes reference
    counting, which otherwise dominates loops over tuples of arrays.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
    # Numba raises when no folder is writable. Then each process compiles for itself.
    with cached_with(function), suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """Compile a named step of a kernel. It is inlined, and Python cannot call it."""
    return numba.njit(
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)


def in_chunks(work: Callable[[int, int], Any], count: int, threads: int) -> list[Any]:
    """Call `work(start, stop)` on ranges that cover `count` items, and return the answers in order.

    Ranges start at multiples of 64, so that no two share a word of a bit set.
    """
    size = -(-count // (64 * threads * _CHUNKS_PER_THREAD)) * 64
    if threads == 1 or size >= count:
        return [work(0, count)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda ends: work(*ends), pairwise([*range(0, count, size), count])))
