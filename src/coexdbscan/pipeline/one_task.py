"""A small new window whose own granules are read by the task that clusters it.

The task takes the usual steps with its spill in memory, so those rows never touch scratch. It
decides nothing: the run plans the window as always, and uses the task's group only if that was made
from just the granules that the plan names. Otherwise they are read again.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from coexdbscan.errors import GranuleError
from coexdbscan.execution.stages import run_here
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.series import Series
from coexdbscan.job.model import Job
from coexdbscan.pipeline.commit import Written
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.sources.assembly import assemble
from coexdbscan.pipeline.sources.granules import NoRoomError, Spill, read_batch
from coexdbscan.pipeline.stages.write import Destination, cluster_and_write
from coexdbscan.pipeline.windows.spill import spill_bytes
from coexdbscan.storage.location import Location
from coexdbscan.storage.memory import InMemory
from coexdbscan.store.catalog import ranked
from coexdbscan.store.format import GranuleRecord

_MOST_ROWS = 2_000_000


class Made(NamedTuple):
    records: list[GranuleRecord]  # of the granules that the task read
    written: Written


def most_rows(recipe: Recipe) -> int:
    """Return how many observations such a task can take. It holds them twice."""
    rows = int(min(recipe.max_points, recipe.most_points / 2, _MOST_ROWS))
    return rows if recipe.is_one_tile(rows) else 0


def read_and_make(
    job: Job,
    recipe: Recipe,
    series: Mapping[str, Series],
    start: int,
    own: Mapping[str, Granule],
    on_scratch: list[GranuleRecord],
    spills: Sequence[tuple[Spill, list[int]]],
    group: Location,
) -> Made | None:
    """Return None if the window is too large or a granule is bad. `own` is given by key."""
    rows, granules = most_rows(recipe), list(own.values())
    room = spill_bytes(rows, len(job.columns), 2 * len(own))
    try:
        spill, failures = read_batch(job, granules, InMemory(), 0, series, room, by_cell=False)
        if failures or any(window != start for window, _ in spill.segments):
            return None
        records = list(map(GranuleRecord.with_key, spill.granules, own))
        by_name = {each.name: each for each in [*on_scratch, *records] if each.windows}
        members = [by_name[name] for name in ranked(by_name)]
        spills = [*spills, (spill, list(range(len(spill.segments))))]
        assembled = assemble(job, start, members, spills, [])
        if not members or assembled.window.size > rows:
            return None
        destination = Destination.of(group, start, members, recipe)
        outcome = run_here(cluster_and_write(recipe, assembled.window, destination))
    except (GranuleError, NoRoomError):
        return None
    assembled = assembled._replace(window=assembled.window._replace(spills=[]))
    return Made(records, Written(assembled, group, outcome))
