"""Granules that come under a name which the result already knows.

Such a file is either a correction, whose observations take the place of the stored ones, or the
next delivery of a feed such as `latest_24h.nc`, whose earlier observations must stay. Its times
tell which: a feed's have moved on. Then `input.replaced` must say what is meant. Under `extends`,
the stored content is renamed to `latest_24h.nc@000001`, and is from then on like any granule that
has left the input. The file is read as a new granule, and any overlap counts once as duplicates.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from coexdbscan.errors import GranuleError, JobError, ResultError
from coexdbscan.execution.stages import Workers, each
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import part_suffix, whole_name
from coexdbscan.granules.slab import spans_by_window
from coexdbscan.granules.spans import is_dated_by_name, times_of
from coexdbscan.granules.suffixes import other_packings
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import NO_TIME
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.surviving import each_surviving
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Catalog, version_name, version_of
from coexdbscan.store.chunk import chunks_of
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.holdings import holdings
from coexdbscan.text import start_text

# Between two samples of one period, the first times differ by a few spacings of the observations.
_SPACINGS_OF_CHANCE = 10


class Times(NamedTuple):
    """The first and last time of some observations, in ns since 1970."""

    first: int
    last: int

    def __str__(self) -> str:
        return f"{start_text(self.first)} to {start_text(self.last)}"


class Delivery(NamedTuple):
    """What the times of a replacement show."""

    times: Times | None  # None if it has no observation with a time
    has_last_stored: bool = False  # whether one of them is the last time that was stored
    problem: str = ""  # why they cannot be read


def has_moved_on(stored: Times, rows: int, new: Delivery) -> bool:
    """Whether a replacement is for another period than the `rows` stored observations."""
    if new.times is None or new.times.first > stored.last or new.times.last < stored.first:
        return True
    if new.times.first <= stored.first or new.times.last <= stored.last:
        return False
    share_of_chance = min(_SPACINGS_OF_CHANCE / rows, 0.5)
    by_chance = share_of_chance * (stored.last - stored.first)
    return new.has_last_stored or new.times.first - stored.first > by_chance


def follow_compression(granules: Sequence[Granule], catalog: Catalog) -> None:
    """Rename the records of files that have been compressed or unpacked in their place."""
    new = (each.name for each in granules if catalog.records and each.name not in catalog.records)
    new_names = {other: name for name in map(whole_name, new) for other in other_packings(name)}
    present = {granule.name for granule in granules} if new_names else set()
    for name in list(catalog.records) if new_names else ():
        whole = new_names.get(whole_name(name))
        if whole and name not in present and whole + part_suffix(name) not in catalog.records:
            catalog.rename(name, whole + part_suffix(name))


class Feeds:
    """Judges a run's replaced granules. `workers` is called only if there are any."""

    def __init__(
        self,
        job: Job,
        granules: Sequence[Granule],
        request: Request,
        workers: Callable[[], Workers],
    ) -> None:
        self._job, self._granules, self._request, self._workers = job, granules, request, workers
        is_in_memory = job.input.granules == (DATASET,)  # which the user has just passed
        self._policy = job.input.replaced or ("corrects" if is_in_memory else None)

    def follow(self, catalog: Catalog, groups: Callable[[int], list[Location]]) -> dict[str, str]:
        """Rename the records of the deliveries that are to stay, or raise JobError.

        `groups` gives the stored groups of a window.
        Return why it cannot be told for some granules, by name. Those must not be read.
        """
        replaced = self._replaced(catalog) if catalog.records and self._policy != "corrects" else {}
        if not replaced:
            return {}
        latest = dict(sorted(version_of(name) for name in catalog.records if "@" in name))
        stored = self._stored_times(replaced, groups)
        # A file is known to be a feed if it has been extended, or if the user says so of any file
        # that has no times to show it.
        doubtful = [name for name in stored if not (self._policy and latest.get(name))]
        deliveries, problems = self._deliveries({name: stored[name] for name in doubtful}), {}
        for name, records in replaced.items():
            if name in deliveries:
                delivery, rows = deliveries[name], sum(record.kept for record in records)
                if delivery.problem:
                    problems[name] = delivery.problem
                if delivery.problem or not has_moved_on(stored[name], rows, delivery):
                    continue
                if not self._policy and not self._request.forgets(name, records[0].folder):
                    raise _ambiguous(name, stored[name], delivery)
            for record in records if self._policy else ():
                earlier = version_name(name, latest.get(name, 0) + 1) + part_suffix(record.name)
                catalog.rename(record.name, earlier)
        return problems

    def _replaced(self, catalog: Catalog) -> dict[str, list[GranuleRecord]]:
        """By the name of each file that has changed, the records of what it gave before."""
        fingerprints = defaultdict(set)
        for granule in self._granules:
            record = catalog.records.get(granule.name)
            is_changed = record is None or record.fingerprint != granule.fingerprint
            if is_changed and not granule.window and not is_dated_by_name(self._job, granule):
                fingerprints[whole_name(granule.name)].add(granule.fingerprint)
        found = defaultdict(list)
        for name, record in catalog.records.items() if fingerprints else ():
            whole = whole_name(name)
            if (
                whole in fingerprints
                and record.kept
                and record.fingerprint not in fingerprints[whole]
            ):
                found[whole].append(record)
        return found

    def _stored_times(
        self, replaced: Mapping[str, list[GranuleRecord]], groups: Callable[[int], list[Location]]
    ) -> dict[str, Times]:
        """Those of each file that has any."""
        keys: dict[int, dict[str, str]] = defaultdict(dict)  # by window, each with its file's name
        for name, records in replaced.items():
            for record in records:
                for start in record.windows:
                    keys[start][record.key] = name
        calls = [partial(_times_in, group, keys[k]) for k in sorted(keys) for group in groups(k)]
        found = defaultdict(list)
        for part in self._workers().run_one("replaced granules", each("compare", calls)):
            for name, time in part:
                found[name].append(time)
        return {name: Times(min(times), max(times)) for name, times in found.items()}

    def _deliveries(self, stored: Mapping[str, Times]) -> dict[str, Delivery]:
        parts = defaultdict(list)
        for granule in self._granules:
            parts[whole_name(granule.name)].append(granule)
        files = [(parts[name], times.last) for name, times in stored.items()]
        found = each_surviving(self._workers(), "compare", partial(_delivery, self._job), files)
        return {
            name: delivery or Delivery(None, problem=f"{name}: reading its times killed the worker")
            for name, delivery in zip(stored, found, strict=True)
        }


def _times_in(group: Location, names: Mapping[str, str]) -> list[tuple[str, int]]:
    """Stored times that bound those of some granules. `names` has each one's file, by key."""
    found = []
    try:
        keys = list(holdings(group))
        for chunk in chunks_of(group, 0):
            spans = spans_by_window(chunk.read("time").view(np.int64), chunk.read("granule"))
            own = {keys[number]: span for number, span in spans.items() if keys[number] in names}
            found += [(names[key], time) for key in own for time in own[key] if time != NO_TIME]
    except ResultError:
        return []  # a damaged window has nothing left to protect
    return found


def _delivery(job: Job, file: tuple[list[Granule], int]) -> Delivery:
    parts, last_stored = file
    ends, has_last_stored = [], False
    try:
        for times in (times for part in parts for times in times_of(job, part) if len(times)):
            ends += [int(times.min()), int(times.max())]
            has_last_stored |= last_stored in times
    except GranuleError as error:
        return Delivery(None, problem=str(error))
    return Delivery(Times(min(ends), max(ends)) if ends else None, has_last_stored)


def _ambiguous(name: str, stored: Times, new: Delivery) -> JobError:
    now = f"observations from {new.times}" if new.times else "no observations"
    return JobError(
        f"{name} has been replaced: it now has {now}, and the result has those from {stored}. "
        "Nothing was changed. Add one of these lines under `input`:\n"
        "  replaced: extends    # it is a feed, and the stored observations stay\n"
        "  replaced: corrects   # it is a correction, and they go"
    )
