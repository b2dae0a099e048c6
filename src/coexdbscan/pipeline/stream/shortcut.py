"""A new window of one tile, read and made by one task, so that its rows never touch scratch.

The task takes the usual steps, with its spill in memory. At anything out of the ordinary it gives
up, and the window goes the usual way, which knows what to do.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from coexdbscan.errors import GranuleError
from coexdbscan.execution.stages import run_here
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.series import Series
from coexdbscan.job.model import Job
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.write import Destination, Outcome, cluster_and_write
from coexdbscan.pipeline.stream.assembly import Assembled, assemble
from coexdbscan.pipeline.stream.batches import NoRoomError, Spill, read_batch
from coexdbscan.pipeline.windows.spill import spill_bytes
from coexdbscan.storage.location import Location
from coexdbscan.storage.memory import InMemory
from coexdbscan.store.catalog import GranuleRecord, ranked

_MOST_ROWS = 2_000_000


class Shortcut(NamedTuple):
    """A window's granules: `unread`, with their keys, and those that are on scratch."""

    start: int
    title: str
    unread: list[Granule]
    keys: list[str]
    members: list[GranuleRecord]
    spills: Sequence[tuple[Spill, list[int]]]


class Taken(NamedTuple):
    records: list[GranuleRecord]  # of the granules that were unread
    assembled: Assembled
    outcome: Outcome


def take_all(
    job: Job,
    recipe: Recipe,
    series: Mapping[str, Series],
    shortcuts: Sequence[Shortcut],
    groups: Sequence[Location],
) -> list[Taken | None]:
    return [_take(job, recipe, series, *each) for each in zip(shortcuts, groups, strict=True)]


def _take(
    job: Job, recipe: Recipe, series: Mapping[str, Series], shortcut: Shortcut, group: Location
) -> Taken | None:
    start, unread = shortcut.start, shortcut.unread
    rows = int(min(recipe.max_points, recipe.most_points / 2, _MOST_ROWS))  # as it is held twice
    room = spill_bytes(rows, len(job.columns), 2 * len(unread))
    try:
        file = InMemory()
        spill, failures = read_batch(job, unread, file, series=series, room=room, by_cell=False)
        if failures or any(window != start for window, _ in spill.segments):
            return None
        records = list(map(GranuleRecord.with_key, spill.granules, shortcut.keys))
        by_name = {each.name: each for each in [*shortcut.members, *records] if each.windows}
        members = [by_name[name] for name in ranked(by_name)]
        spills = [*shortcut.spills, (spill, list(range(len(spill.segments))))]
        assembled = assemble(job, start, members, spills, {})
        window = assembled.window
        if not members or window.size > rows:
            return None
        destination = Destination.of(group, start, members, recipe)
        outcome = run_here(cluster_and_write(recipe, window, destination))
    except (GranuleError, NoRoomError):
        return None
    return Taken(records, assembled._replace(window=window._replace(spills=[])), outcome)
