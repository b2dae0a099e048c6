"""Load the shipped entries, and tell which entries describe a file.

`quirks.yaml` has the few entries that change values, and every process that reads granules loads
it. The other files have the choices that `init` makes. A run loads them only for a granule whose
positions cannot be detected.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path

from coexdbscan.granules.formats.granule_file import GranuleFile, text
from coexdbscan.job.products import Product
from coexdbscan.job.yaml_file import read_yaml

# The first entry that fits a file wins, so general families come late, in each file and among them.
_CHOICES = ("land", "atmosphere", "ocean")


@cache
def _shipped(name: str) -> dict[str, Product]:
    entries = read_yaml(Path(__file__).with_name(f"{name}.yaml"))
    assert isinstance(entries, dict)
    return {title: Product.model_validate(keys) for title, keys in entries.items()}


def with_choices(own: Mapping[str, Product]) -> dict[str, Product]:
    """Return the entries that name a main variable, with a user's `own` first."""
    entries = {title: entry for title, entry in own.items() if entry.variables}
    for name in _CHOICES:
        entries |= {title: entry for title, entry in _shipped(name).items() if title not in entries}
    return entries


def with_quirks(own: Mapping[str, Product]) -> dict[str, Product]:
    """Return the entries that change values, with a user's `own` last, so that they prevail."""
    replacing = {title: entry for title, entry in own.items() if entry.quirks is not None}
    kept = {title: entry for title, entry in _shipped("quirks").items() if title not in replacing}
    return kept | replacing


def describing(file: GranuleFile, entries: Mapping[str, Product]) -> Iterator[tuple[str, Product]]:
    """Yield the title and entry of each product whose `attributes` and `has` the file meets."""
    attributes_of = cache(file.attributes)
    paths = cache(file.paths)  # listing a file's arrays opens every one, so attributes come first
    for title, entry in entries.items():
        wanted = [(*posixpath.split(key), regex) for key, regex in entry.attributes.items()]
        if all(
            has_attributes(attributes_of(group.lstrip("/")), {name: regex})
            for group, name, regex in wanted
        ) and all(matching(pattern, paths()) for pattern in entry.has):
            yield title, entry


def listed_position(file: GranuleFile, role: str, variable: str) -> str | None:
    """Return the `lon` or `lat` that a confirmed shipped entry gives, in the variable's group.

    The path has any subscripts. A user's own entries take no part, since only their quirks count
    towards a job's identity.
    """
    placing = {title: e for title, e in with_choices({}).items() if e.confirmed_by and e.lon}
    paths = file.paths()
    neighbours = [path for path in paths if posixpath.dirname(path) == posixpath.dirname(variable)]
    for _, entry in describing(file, placing):
        name, bracket, subscripts = getattr(entry, role).partition("[")
        found = matching(name, neighbours)
        if found and any(matching(main.partition("[")[0], paths) for main in entry.variables):
            return found[0] + bracket + subscripts
    return None


def has_attributes(attributes: Mapping[str, object], wanted: Mapping[str, str]) -> bool:
    """Whether each `wanted` attribute has its regular expression. Case is ignored throughout."""
    names = _by_lower_case(tuple(attributes))
    return all(
        name.lower() in names and re.search(regex, text(attributes[names[name.lower()]]), re.I)
        for name, regex in wanted.items()
    )


@lru_cache(maxsize=64)
def _by_lower_case(names: tuple[str, ...]) -> dict[str, str]:
    return {str(name).lower(): name for name in names}


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that end in the pattern, or that equal it if it starts with a slash.

    A `*` stands for any part of one name. Case is ignored, and a space equals an underscore,
    because servers and converters change both.
    """
    regex = _path_regex(pattern)
    return [path for path in paths if regex.search(f"/{path}".replace(" ", "_"))]


@cache
def _path_regex(pattern: str) -> re.Pattern[str]:
    parts = pattern.removeprefix("/").replace(" ", "_").split("*")
    start = "^/" if pattern.startswith("/") else "/"
    return re.compile(start + "[^/]*".join(map(re.escape, parts)) + "$", re.I)
