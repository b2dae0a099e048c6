"""Keeping the name of a real folder from being read as a glob.

A name with `?` or `[` is taken literally if it exists. One with `*` is not, because a stray file
named `*.nc` would hide all the others. So those names alone are escaped.
"""

import glob
import re
from pathlib import Path

_ESCAPE = re.compile(r"\[([*?[])\]")


def as_pattern(folder: Path) -> Path:
    """A pattern that matches only `folder`."""
    return Path(*(glob.escape(name) if "*" in name else name for name in folder.parts))


def escaped_name(part: str) -> str | None:
    """The name that `as_pattern` turned into `part`, if it did."""
    name = _ESCAPE.sub(r"\1", part)
    return name if "*" in name and glob.escape(name) == part else None
