"""Finding a result's granules again after `input.granules` has changed.

A granule's name is its path below the fixed part of its glob, so another glob may change every
name. Those that have left the input get the names that they would have if they came back.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.search import find_granules
from coexdbscan.job.model import Job
from coexdbscan.store.catalog import Catalog
from coexdbscan.store.format import GranuleRecord


class Renaming(NamedTuple):
    """Those of the granules that the new input lacks, by their new names."""

    unplaced: set[str]  # nothing says where they lay, so they keep their names
    left_out: set[str]  # the old globs still find them
    strangers: set[str]  # all of them, if the two inputs have no granule in common


def _place(granule: Granule | GranuleRecord) -> str:
    return granule.folder + granule.name


def _fixed_part(glob: str) -> str:
    """The folder that names start from, which may have been purged of every granule."""
    fixed, *wild = re.split(r"[*?[]", glob, maxsplit=1)
    return (fixed.rpartition("/")[0] if wild else fixed.rstrip("/")) + "/"


def rename(catalog: Catalog, job: Job, granules: list[Granule], old_globs: list[str]) -> Renaming:
    """Bring the names and folders in a catalogue that `old_globs` made up to date."""
    records, globs = dict(catalog.records), job.document()["input"]["granules"]
    if job.input.versions or job.input.min_age:  # those that are passed over have moved too
        granules = list((_found(job, globs) | {each.name: each for each in granules}).values())
    pairs = _pair(records, granules, {})
    dropped = [glob for glob in old_globs if glob not in globs]
    still_found = _found(job, dropped) if len(pairs) < len(records) else {}
    if still_found:
        pairs = _pair(records, granules, still_found)
    absent = [record for name, record in records.items() if name not in pairs]
    moves = _moves(records, pairs, one_folder=len(old_globs) == 1)
    roots = {*(each.folder for each in granules), *map(_fixed_part, globs)}
    folders = sorted(roots - {""}, key=len, reverse=True)

    for name in records:
        catalog.drop(name)
    for name, granule in pairs.items():
        record = records[name]
        catalog.put(record._replace(name=granule.name, folder=granule.folder).with_key(record.key))
    found = Renaming(set(), set(), set())
    for record in absent:
        folder, name = _relocated(record, moves, folders)
        while name in catalog.records:
            folder, name = "", f"{name}+"
        catalog.put(record._replace(name=name, folder=folder).with_key(record.key))
        if not folder:
            found.unplaced.add(name)
        if record.kept and whole_name(record.name) in still_found:
            found.left_out.add(name)
        elif record.kept and dropped and not pairs:
            found.strangers.add(name)
    return found


def _pair(
    records: Mapping[str, GranuleRecord], granules: list[Granule], before: Mapping[str, Granule]
) -> dict[str, Granule]:
    """The granule that each record is of: by its place, its name, or the end of its name.

    `before` is what the old globs find, which gives the places that were not recorded.
    """
    located = (each if each.folder else before.get(name, each) for name, each in records.items())
    at_place = {_place(each): each.name for each in located if each.folder}
    pairs = {at_place[_place(each)]: each for each in granules if _place(each) in at_place}
    for granule in granules:
        if _place(granule) not in at_place and granule.name in records:
            pairs.setdefault(granule.name, granule)
    taken = {granule.name for granule in pairs.values()}
    unpaired = defaultdict(list)
    for name in records.keys() - pairs.keys():
        unpaired[name.rpartition("/")[2]].append(records[name])
    for granule in (each for each in granules if each.name not in taken):
        namesakes = unpaired.get(granule.name.rpartition("/")[2], [])
        alike = [record for record in namesakes if _has_moved_to(record, granule)]
        if len(alike) == 1:
            pairs.setdefault(alike[0].name, granule)
    return pairs


def _has_moved_to(record: GranuleRecord, granule: Granule) -> bool:
    """The file's own name is not enough, as every month may have a `01.nc`."""
    old, new = f"/{_place(record)}", f"/{_place(granule)}"
    if record.fingerprint == granule.fingerprint:
        return new.endswith(f"/{record.name}") or old.endswith(f"/{granule.name}")
    return new.endswith(f"/{record.name}") and old.endswith(f"/{granule.name}")


def _moves(
    records: Mapping[str, GranuleRecord], pairs: Mapping[str, Granule], one_folder: bool
) -> dict[str, str]:
    """What has become of the start of each place. The key "" serves records with no folder."""
    moves = {}
    for name, granule in pairs.items():
        old, new = _place(records[name]), _place(granule)
        if records[name].folder:
            steps = zip(old.split("/")[:0:-1], new.split("/")[:0:-1], strict=False)
            common = [step for step, _ in takewhile(lambda pair: pair[0] == pair[1], steps)]
            tail = "/".join(common[::-1])
            moves[old.removesuffix(tail)] = new.removesuffix(tail)
        if one_folder and new.endswith(f"/{name}"):
            moves[""] = new.removesuffix(name)
    return moves


def _relocated(
    record: GranuleRecord, moves: Mapping[str, str], folders: Iterable[str]
) -> tuple[str, str]:
    """The folder and name of a granule that is absent."""
    place = _place(record)
    starts = [old for old in moves if place.startswith(old) and bool(old) == bool(record.folder)]
    if starts:
        old = max(starts, key=len)
        place = moves[old] + place.removeprefix(old)
    elif not record.folder:
        return "", record.name
    own = place.removesuffix(record.name) if place.endswith(record.name) else ""
    folder = next(filter(place.startswith, folders), own)
    return folder, place.removeprefix(folder) if folder else record.name


def _found(job: Job, globs: Iterable[str]) -> dict[str, Granule]:
    found: dict[str, Granule] = {}
    for glob in globs:
        with suppress(JobError):
            found |= {each.name: each for each in find_granules(glob, job.input.storage_options)}
    return found
