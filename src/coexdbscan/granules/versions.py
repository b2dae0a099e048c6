"""Which of several versions of a granule is the newest, by their names alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from coexdbscan.granules.parts import whole_name

_NUMBER = re.compile(r"([0-9]+)")


def superseded(pattern: str, names: Iterable[str]) -> dict[str, str]:
    """Each name that has a newer version among the names, mapped to the newest.

    Names that are equal once every match of `pattern` is removed are versions of one granule.
    The matches compare from left to right, their digits as numbers, so `_v2` is older than `_v10`.
    A name with no match is the oldest, and of equal versions the last by name is the newest.
    """
    version = re.compile(pattern)
    families = defaultdict(list)
    parts = defaultdict(list)
    for name in sorted(names):
        parts[whole_name(name)].append(name)
    for name in parts:
        families[version.sub("", name)].append(name)
    newer = {}
    for family in families.values():
        if len(family) > 1:
            newest = max(family, key=lambda name: (_version_of(name, version), os.fsencode(name)))
            older = (part for name in family if name != newest for part in parts[name])
            newer.update(dict.fromkeys(older, parts[newest][0]))
    return newer


def _version_of(name: str, version: re.Pattern[str]) -> list[list[str | int]]:
    return [_natural(match[0]) for match in version.finditer(name) if match[0]]


def _natural(text: str) -> list[str | int]:
    """Text and numbers in turn, starting with text, so that any two can be compared."""
    return [int(part) if k % 2 else part for k, part in enumerate(_NUMBER.split(text))]
