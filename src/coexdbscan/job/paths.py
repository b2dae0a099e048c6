"""The paths, globs and URLs in a job: telling them apart, and showing them without secrets."""

import glob
import os
import re
from pathlib import Path

from coexdbscan.redaction import KEYED_QUERY, USER


def absolute(path: str | os.PathLike, folder: Path) -> str:
    """`path` as seen from `folder`. Links are kept, since granules are named by their paths."""
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111


def as_pattern(folder: Path) -> Path:
    """A pattern that matches only `folder`.

    A name with `?` or `[` is taken literally if it exists. One with `*` is not, because a stray
    file named `*.nc` would hide all the others. So those names alone are escaped.
    """
    return Path(*(glob.escape(name) if "*" in name else name for name in folder.parts))


def escaped_name(part: str) -> str | None:
    """The name that `as_pattern` turned into `part`, if it did."""
    name = re.sub(r"\[([*?[])\]", r"\1", part)
    return name if "*" in name and glob.escape(name) == part else None


def is_url(location: str) -> bool:
    return "://" in location


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def links_of(url: str) -> list[str]:
    """The parts of a chain such as `zip://*.nc::s3://bucket/a.zip`, outermost first."""
    return re.split(r"::(?![\da-fA-F:]*\])", url)  # not within an IPv6 address


def without_secrets(location: str) -> str:
    """One URL or chain without any user, password or query. For other text, use `redact`."""
    if not is_url(location):
        return location
    links = (USER.sub("", link) for link in links_of(location))
    return "::".join(re.split(r"\?" if is_web(link) else KEYED_QUERY, link)[0] for link in links)
