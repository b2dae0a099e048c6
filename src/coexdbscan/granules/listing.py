"""List a job's granules, with their names and fingerprints, without opening any."""

import os
import time
from collections.abc import Container, Mapping
from typing import NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.granules.companions import with_companion
from coexdbscan.granules.granule import ColumnUses, Granule
from coexdbscan.granules.in_memory import open_granules
from coexdbscan.granules.parts import byte_ranges, part_name
from coexdbscan.granules.search import NoGranulesError, find_granules, nothing_matches
from coexdbscan.granules.suffixes import choose_files
from coexdbscan.granules.table_layout import PARQUET_SUFFIXES, is_named_as_text
from coexdbscan.granules.versions import superseded
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job
from coexdbscan.job.paths import without_secrets
from coexdbscan.job.tables import TableFormat
from coexdbscan.text import counted


class Stock(NamedTuple):
    """What a job's input holds now, sorted bytewise by name."""

    granules: list[Granule]  # without those that are still arriving, and without older versions
    arriving: list[str]  # the names of those that are younger than `input.min_age`
    passed_over: Mapping[str, str] = {}  # files of a readable kind that are not read, and why


def take_stock(job: Job) -> Stock:
    """List a job's input. Raises NoGranulesError if nothing at all matches."""
    if job.input.granules == (DATASET,):
        return Stock(open_granules(job), [])
    # Read first, or a file that grew during a long listing would pass with its old size.
    now = time.time()
    granules, passed_over = _matching(job)
    arriving = []
    for name in sorted(job.input.companions):
        granules = with_companion(job, name, granules)
    if job.input.min_age_seconds:
        cutoff = now - job.input.min_age_seconds
        arriving = [granule.name for granule in granules if _is_younger(granule, cutoff)]
        granules = _without(granules, set(arriving))
    if job.input.versions:
        older = superseded(job.input.versions, (granule.name for granule in granules))
        granules = _without(granules, older)
    return Stock(_in_parts(job, granules), arriving, passed_over)


def list_granules(job: Job) -> list[Granule]:
    """The granules that a job would read, sorted bytewise by name. There is at least one."""
    granules, arriving, _ = take_stock(job)
    if not granules:
        raise JobError(
            f"input.min_age: no granule is old enough. {counted(len(arriving), 'granule')}, "
            f"such as {arriving[0]}, may still be arriving"
        )
    return granules


def _is_younger(granule: Granule, cutoff: float) -> bool:
    if granule.touched is not None:
        return granule.touched > cutoff
    if granule.size:  # or else it is a broken link, or empty, and reading it will say so
        raise JobError(
            f"input.min_age: no time is given for {without_secrets(granule.location)}, "
            "so its age is unknown. Remove min_age"
        )
    return False


def _without(granules: list[Granule], names: Container[str]) -> list[Granule]:
    return [granule for granule in granules if granule.name not in names]


def _matching(job: Job) -> tuple[list[Granule], dict[str, str]]:
    """The granules, and why other files are passed over."""
    options, asset = job.input.storage_options, job.input.asset
    found = [
        granule
        for pattern in job.input.granules
        for granule in find_granules(pattern, options, output=job.output, asset=asset)
    ]
    chosen, passed_over = choose_files(found)
    if not chosen:
        raise NoGranulesError(nothing_matches(job.input.granules))
    by_name: dict[str, Granule] = {}
    for granule in chosen:
        other = by_name.setdefault(granule.name, granule)
        if other is not granule:
            advice = (
                "Give only results that have no window in common"
                if granule.window
                else "Match them with one glob, so that their folders become part of their names"
            )
            raise JobError(
                f"input.granules: {without_secrets(other.location)} and "
                f"{without_secrets(granule.location)} would both be named {granule.name}. " + advice
            )
    return sorted(by_name.values(), key=lambda granule: os.fsencode(granule.name)), passed_over


def _in_parts(job: Job, granules: list[Granule]) -> list[Granule]:
    """Tell the tables among granules how they are written, and put parts for the large ones."""
    keys = job.input.table or TableFormat.model_construct()
    # A time with a format of its own is read from the text.
    formatted = [part.name for part in job.input.time if getattr(part, "format", None)]
    keys = keys.model_copy(update={"text": (*keys.text, *formatted)})
    has_lines = "\n\n".encode(keys.encoding).endswith(b"\n\n")  # unlike UTF-16
    columns = _column_uses(job)
    found = []
    for granule in granules:
        path = without_secrets(granule.location).lower()
        is_text = is_named_as_text(path)
        can_split = path.endswith(PARQUET_SUFFIXES) or (
            is_text and has_lines and not path.endswith((".gz", ".bz2"))
        )
        whole = granule._replace(table=keys, columns=columns) if is_text else granule
        # The rows of a companion could not be cut to match.
        stays_whole = not keys.split or whole.is_zarr or whole.companions
        ranges = byte_ranges(whole.size) if can_split and not stays_whole else []
        found += [
            whole._replace(name=part_name(whole.name, part.start), size=len(part), part=part)
            for part in ranges
        ] or [whole]
    return sorted(found, key=lambda granule: os.fsencode(granule.name))


def _column_uses(job: Job) -> ColumnUses:
    named = frozenset(spec.name for spec in job.input.arrays())
    compared = frozenset((job.input.variables[name].name, text) for name, text in job.texts)
    others = {name for name, _ in compared} | {part.name for part in job.input.time}
    return ColumnUses(named, named - others, compared)
