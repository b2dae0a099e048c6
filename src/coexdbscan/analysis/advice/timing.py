"""Guess where a granule keeps its time, for a first job.

The table of products comes first, then the reader's own choice, then arrays that can be read as
dates, and last a date that the granule states for itself. Each is tried, and compared with the
stated dates.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.advice.stated_dates import HOUR, Part, Stated, stated_dates
from coexdbscan.analysis.advice.time_arrays import Proposal, TimeArray, timely_arrays
from coexdbscan.errors import JobError
from coexdbscan.granules.cf.times import decode_parts
from coexdbscan.granules.coverage import stated_coverage
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.job.input import TIME_FIELDS
from coexdbscan.job.quantities import DAY, NO_TIME, SECOND
from coexdbscan.text import start_text

_BLOCK = 2**18
_MOST_SAMPLED = 4000
_SPACE_AGE = np.array(["1957", "2100"], "M8[ns]").view(np.int64)


class TimeGuess(NamedTuple):
    """`time` is the value for `input.time`, or None if none was found.

    `note` says what was guessed, and which of the file's other dates confirm or contradict it.
    `refusal` is why an array that may hold each observation's time could not be read.
    """

    time: object | None
    note: str
    refusal: Exception | None


class _Trial(NamedTuple):
    """A proposal that fits the granule. `times` is a sample, and `shape` that of the first part."""

    proposal: Proposal
    times: NDArray[np.int64]
    shape: tuple[int, ...]

    @property
    def is_single(self) -> bool:
        return math.prod(self.shape) == 1


def guess_time(
    untimed: Layout,
    granule_name: str,
    layout_with: Callable[[object | None], Layout],
    listed: list[Part],
) -> TimeGuess:
    """The time that goes with the variables and positions of a job that names no time.

    `layout_with` resolves that job with a window, and with a value for `input.time` or with none.
    `listed` has the parts that the table of products gives, if any.
    """
    search = _TimeSearch(untimed, granule_name, layout_with)
    trial = search.listed(listed) or search.detected()
    trial = trial or search.in_arrays() or search.in_stated_dates()
    if trial is None:
        unread, refusal = search.unread([])
        return TimeGuess(None, f"No time was found, so the job has no window.{unread}", refusal)
    trial = search.without_needless_leap(trial)
    parts = trial.proposal.parts
    taken = [part.get("path") for part in parts]
    unread, refusal = search.unread(taken) if trial.is_single else ("", None)
    return TimeGuess(_as_written(parts), search.note(trial) + unread, refusal)


class _TimeSearch:
    def __init__(
        self, untimed: Layout, granule_name: str, layout_with: Callable[[object | None], Layout]
    ) -> None:
        self.untimed, self.layout_with = untimed, layout_with
        self.stated = stated_dates(untimed.file, granule_name)
        self.refusals: dict[object, Exception] = {}  # why each path could not be read as a date

    @cached_property
    def arrays(self) -> list[TimeArray]:
        return timely_arrays(self.untimed)

    def listed(self, parts: list[Part]) -> _Trial | None:
        """The table's time, unless the dates that the granule states contradict it."""
        trial = self._try(Proposal(parts)) if parts else None
        return trial if trial and (not self.stated or self._is_confirmed(trial)) else None

    def detected(self) -> _Trial | None:
        """What the reader takes for the time, or offers in its error."""
        try:
            try:
                layout = self.layout_with(None)
            except MendableError as error:
                if "time" not in error.fix:
                    return None
                layout = self.layout_with(error.fix["time"])
        except (MisfitError, JobError):
            return None
        parts = [view.spec.long_form(view.array.path) for view, _ in layout.times]
        first = layout.times[0].view
        if not first.spec.units:
            parts[:1] = TimeArray(layout, first.array).as_declared().parts
        trial = self._try(Proposal(parts), is_declared=True)
        if trial and len(parts) == 1 and not trial.is_single:
            return self._best(self._sums(trial)) or trial
        return trial

    def in_arrays(self) -> _Trial | None:
        single = None
        for array in self.arrays:
            trials = list(filter(None, map(self._try, array.dates(self.stated))))
            summed = self._best([each for trial in trials for each in self._sums(trial)])
            alone = self._best(trials)
            if summed or (alone and not alone.is_single):
                return summed or alone
            single = single or alone
        return single

    def in_stated_dates(self) -> _Trial | None:
        trials, sums = [], list[_Trial]()
        for date in self.stated:
            trial = self._try(Proposal(date.parts)) if date.parts else None
            if trial:
                trials.append(trial)
                sums += self._sums(trial, has_clock=date.step < DAY)
        return self._best(sums) or next(iter(trials), None)

    def _sums(self, date: _Trial, has_clock: bool = False) -> Iterator[_Trial]:
        """A reference time with each offset, or days with each time of day."""
        if not date.is_single and (date.times % DAY).any():
            return
        must_vary = date.is_single and date.times[0] % DAY != 0
        taken = [part.get("path") for part in date.proposal.parts]
        for array in self.arrays:
            for part in array.durations(has_clock) if array.path not in taken else ():
                why = date.proposal.why or f"{array.path} seems to count from the rest"
                parts = [*date.proposal.parts, part]
                trial = self._try(Proposal(parts, why, date.proposal.sure))
                if trial is None or (must_vary and not np.ptp(trial.times)):
                    continue
                is_within_days = trial.times.max() <= date.times.max() + 2 * DAY
                is_alike = date.is_single or array.array.shape[:1] == date.shape[:1]
                if is_within_days and is_alike and trial.times.min() >= date.times.min() - DAY:
                    yield trial

    def _best(self, trials: Iterable[_Trial]) -> _Trial | None:
        """Of those that can be believed, the closest to the stated dates. The first wins a tie."""

        def rank(trial: _Trial) -> tuple[float, ...]:
            if not self.stated:
                return ()
            exact = self.stated[0]
            lag = abs(int(trial.times.min()) - exact.start)
            is_at_start = exact.step < HOUR and lag <= 60 * SECOND
            share = round(exact.share(trial.times), 1)
            return self._is_confirmed(trial), trial.proposal.sure, share, is_at_start

        return max(filter(self._is_believable, trials), key=rank, default=None)

    def _is_confirmed(self, trial: _Trial) -> bool:
        """By the most exact of the stated dates, since a day would confirm too much."""
        is_exact = bool(self.stated) and self.stated[0].step <= HOUR
        judges = [date for date in self.stated if date.step <= HOUR or not is_exact]
        return any(date.confirms(trial.times) for date in judges)

    def _is_believable(self, trial: _Trial) -> bool:
        stands_alone = not self.stated or not trial.is_single
        return self._is_confirmed(trial) or (trial.proposal.sure and stands_alone)

    def _try(self, proposal: Proposal, is_declared: bool = False) -> _Trial | None:
        try:
            layout = self.layout_with(proposal.parts)
            times = _sample(layout)
        except (MisfitError, JobError) as error:
            if proposal.sure:
                self.refusals.setdefault(proposal.parts[0].get("path"), error)
            return None
        if not times.size:
            return None
        if not is_declared and not _SPACE_AGE[0] < np.median(times) < _SPACE_AGE[1]:
            return None
        return _Trial(proposal, times, layout.times[0].view.shape)

    def without_needless_leap(self, trial: _Trial) -> _Trial:
        """A count that meets the stated start as it is has no leap seconds, whatever its epoch."""
        first, *others = trial.proposal.parts
        starts = [date.start for date in self.stated if date.step == SECOND]
        if not first.get("leap_seconds") or not starts:
            return trial
        parts = [{key: first[key] for key in first if key != "leap_seconds"}, *others]
        plain = self._try(trial.proposal._replace(parts=parts))
        meets = [t for t in (trial, plain) if t and abs(int(t.times.min()) - starts[0]) < SECOND]
        return next(iter(meets), trial)

    def note(self, trial: _Trial) -> str:
        parts, why = trial.proposal.parts, trial.proposal.why
        names = list(map(_described, parts))
        whole = " plus ".join(names) if len(names) < 3 else f"made of {', '.join(names)}"
        note = f"The time is {whole}: {why}." if why else f"The time is {whole}."
        typical = int(np.sort(trial.times)[len(trial.times) // 2])
        note += f" A typical one is {start_text(typical)}Z."
        used = set(map(_source, parts))
        others = [date for date in self.stated if used.isdisjoint(map(_source, date.parts))]
        agreeing = [date for date in others if date.confirms(trial.times)]
        coverage = stated_coverage(self.untimed.file)
        if coverage and (outside := coverage.count_outside(trial.times)):
            note += (
                f" Check it, since {outside:,} of {len(trial.times):,} times lie outside "
                "time_coverage_start and time_coverage_end."
            )
        elif agreeing:
            note += f" That agrees with {_listed(agreeing)}."
        elif others:
            note += f" Check it, since {others[0].source} gives {start_text(others[0].start)}Z."
        else:
            note += " The file has no other date to check it against."
        if not any("path" in part for part in parts):
            note += " All observations get this one time."
        return note

    def unread(self, taken: Sequence[object]) -> tuple[str, Exception | None]:
        """Return a sentence on an array that may be the time but is not `taken`, and its error."""
        if any(taken) and not self.refusals:
            return "", None
        for array in (array for array in self.arrays if array.path not in taken):
            refusal = self.refusals.get(array.path)
            if refusal or ("time" in array.name and math.prod(array.array.shape) > 1):
                reason = refusal or "nothing confirms its units and epoch"
                return f" {array.path} may hold each observation's time, but {reason}.", refusal
        return "", None


def _sample(layout: Layout) -> NDArray[np.int64]:
    """Known times from the first, the middle and the last block of the granule."""
    blocks = [block for _, block in layout.grid.blocks(_BLOCK)] if layout.grid.size else []
    clocks = [part.clock for part in layout.times]
    found = [np.empty(0, np.int64)]
    for block in dict.fromkeys(blocks[:1] + blocks[len(blocks) // 2 :][:1] + blocks[-1:]):
        stored = [part.view.read(block) for part in layout.times]
        stored = [values[..., 0] if values.ndim > len(block) else values for values in stored]
        stored = list(np.broadcast_arrays(*stored))
        size = stored[0].size
        picks = np.linspace(0, size - 1, min(size, _MOST_SAMPLED)).astype(np.intp)
        times = decode_parts(clocks, [values.flat[picks] for values in stored])
        found.append(times[times != NO_TIME])
    return np.concatenate(found)


def _as_written(parts: Sequence[Part]) -> object:
    """In the shortest form that a job allows."""
    keys = {units: key for key, units in TIME_FIELDS.items()}
    fields = {keys.get(str(part.get("units"))): part.get("path") for part in parts}
    is_plain = all(part.keys() == {"path", "units"} for part in parts)
    if is_plain and "year" in fields and None not in fields and len(fields) == len(parts):
        return fields
    return [part["path"] if part.keys() == {"path"} else part for part in parts]


def _source(part: Mapping[str, object]) -> str:
    if "name" in part:
        return "the file's name"
    return str(part.get("path") or f"the attribute {part['attribute']}")


def _described(part: Part) -> str:
    form = part.get("name") or part.get("format") or part.get("units")
    is_evident = not form or form in TIME_FIELDS.values()
    details = [] if is_evident else [str(form)]
    details += ["as the time of day"] if part.get("of_day") else []
    details += ["with leap seconds"] if part.get("leap_seconds") else []
    return _source(part) + (f" ({', '.join(details)})" if details else "")


def _listed(dates: Sequence[Stated]) -> str:
    return ", and with ".join(list(dict.fromkeys(date.source for date in dates))[:2])
