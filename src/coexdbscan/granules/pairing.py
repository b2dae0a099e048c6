"""Which companion goes with which granule, by their names and folders alone."""

import re
from pathlib import Path

from coexdbscan.job.companions import Companion
from coexdbscan.job.paths import as_pattern, is_url, is_web, links_of, without_secrets


def where_to_look(companion: Companion, location: str) -> str:
    """The files among which the granule at `location` has its companion."""
    if not companion.is_beside:
        return companion.files
    if not is_url(location):
        return str(as_pattern(Path(location).parent) / companion.files)
    first, *outer = links_of(location)
    path = first.partition("?")[0] if is_web(first) else first
    return "::".join([f"{path.rpartition('/')[0]}/{companion.files}", *outer])


def shared_part(companion: Companion, name: str, location: str) -> str | None:
    """What a granule and its companion have in common. None if the name lacks it."""
    if not companion.match:
        first, *outer = links_of(without_secrets(location))
        return "::".join([first.rpartition("/")[0], *outer])
    # Folders come second, as only one of the two may be sorted into folders by date.
    found = re.search(companion.match, name.rpartition("/")[2]) or re.search(companion.match, name)
    if not found:
        return None
    return " ".join(group or "" for group in found.groups()) if found.groups() else found[0]


def why_unpaired(companion: Companion, pattern: str, part: str | None, found: list[str]) -> str:
    """Why a granule that was looked for in `pattern` has not exactly one companion."""
    if found:
        shown = " or ".join(map(without_secrets, found[:3]))
        return f"could be {shown}. Narrow `files`, or give a `match` that tells them apart"
    if part is None:
        return f"cannot be found, as the granule's name has nothing like {companion.match}"
    missing = f"is missing: nothing matches {without_secrets(pattern)}"
    if companion.match:
        return f"{missing} with {part} in its name"
    return missing if companion.is_beside else f"{missing} in the granule's folder. Give `match`"
