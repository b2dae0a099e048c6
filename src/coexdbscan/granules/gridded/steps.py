"""Which steps of a series give the value at a time: a `Timeline`, or a `Climatology`'s year."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules import corrections
from coexdbscan.granules.gridded.axes import Axis, Bracket
from coexdbscan.job.quantities import DAY, NO_TIME

_LEAP_DAY = 60  # 29 February, as a day of the year
_LONGEST_CYCLE = 5 * 366 * DAY  # in which every day of the year occurs


class Bounds(NamedTuple):
    """The period of each step, from its start and up to its end, in nanoseconds."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of_dates(cls, dates: NDArray[np.int64], are_months: bool) -> "Bounds":
        """Return the days, or the months, that start on these dates."""
        periods = dates.astype("M8[ns]").astype("M8[M]" if are_months else "M8[D]")
        return cls(dates, (periods + 1).astype("M8[ns]").astype(np.int64))

    def hold(self, step: NDArray[np.intp], time: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (self.starts[step] <= time) & (time < self.ends[step])

    def centres(self, stamps: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the middle of each period. A stamp that lies near the middle is taken as that."""
        lengths = self.ends - self.starts
        middles = self.starts + lengths // 2
        return np.where(np.abs(stamps - middles) <= lengths // 4, stamps, middles)


class Timeline:
    """Steps that follow each other in time. `stamps` are the times in the files, and ascend.

    A step with `bounds` stands for its period, wherever in that period it is stamped. So `nearest`
    takes the step whose period holds a time, and `linear` goes between the periods' middles. With
    `are_dates`, each step holds for its whole period and no longer. Whatever the method, a time
    that equals a stamp takes that step.
    """

    def __init__(
        self,
        stamps: NDArray[np.int64],
        bounds: Bounds | None,
        max_gap: int | None,
        is_nearest: bool,
        are_dates: bool = False,
    ) -> None:
        self.stamps, self._bounds = stamps, bounds
        self._is_nearest, self._are_dates = is_nearest or are_dates, are_dates
        self.axis = self._by_stamps = Axis.of_times(stamps, 0 if are_dates else max_gap)
        if bounds and not are_dates:
            self.axis = Axis.of_times(bounds.centres(stamps), max_gap)

    def used(self, time: NDArray[np.int64]) -> Bracket:
        """Return the one or two steps that give the value at each time."""
        found = _bracket(self.axis, time)
        if self._bounds is None:
            return found.nearest() if self._is_nearest else found
        if self._is_nearest:
            step = self._nearest_period(self._bounds, time)
            found = Bracket.on_nodes(step, found.inside | self._bounds.hold(step, time))
        stamped = np.searchsorted(self.stamps, time).clip(max=len(self.stamps) - 1)
        on_stamp = Bracket.on_nodes(stamped, self.stamps[stamped] == time)
        pairs = zip(on_stamp, found, strict=True)
        return Bracket(*(np.where(on_stamp.inside, own, other) for own, other in pairs))

    def _nearest_period(self, bounds: Bounds, time: NDArray[np.int64]) -> NDArray[np.intp]:
        """Periods that do not quite meet, or that overlap, are divided halfway between."""
        borders = bounds.ends[:-1] + (bounds.starts[1:] - bounds.ends[:-1]) // 2
        return np.searchsorted(borders, time, "right")

    def in_gaps(self, time: NDArray[np.int64], absent: list[int]) -> NDArray[np.bool_]:
        """Return which times get a value from across the stamps of some `absent` steps."""
        around, steps_before = _bracket(self.axis, time), np.searchsorted(self.stamps, absent) - 1
        in_gap = around.inside & (around.share > 0) & np.isin(around.lower, steps_before)
        if self._bounds and self._is_nearest:
            in_gap &= ~self._bounds.hold(self.used(time).lower, time)
        return in_gap & ~np.isin(time, self.stamps)

    def bearing_on(self, first: int, last: int) -> NDArray[np.intp]:
        """Return the steps that may bear on the times from `first` to `last`, in order."""
        ends = np.array([first, last], np.int64)
        steps = [
            np.arange(np.searchsorted(times, first), np.searchsorted(times, last, "right"))
            for times in (self.axis.nodes, self.stamps)
        ]
        for found in (_bracket(self.axis, ends), self.used(ends)):
            steps += [found.lower[found.inside], found.upper[found.inside]]
        return np.unique(np.concatenate(steps))

    def note_corrections(self, time: NDArray[np.int64], used: Bracket) -> None:
        """Note it if release 0.2.0, which knew only stamps, had other values for these times."""
        if self.is_corrected(time, used).any():
            kind = "that are dated as YYYYMMDD" if self._are_dates else "with time bounds"
            corrections.note(f"samples of fields {kind}")

    def is_corrected(self, time: NDArray[np.int64], used: Bracket) -> NDArray[np.bool_]:
        """Return which times had a value in release 0.2.0 that the `used` steps do not give."""
        if self._are_dates:
            return ~used.inside & (len(self.stamps) == 1)  # a lone date was taken for no time
        if not self._bounds:
            return np.zeros(len(time), np.bool_)
        old = _bracket(self._by_stamps, time)
        old = old.nearest() if self._is_nearest else old
        return old.inside & ((old.lower != used.lower) | (old.share != used.share) | ~used.inside)


class Climatology:
    """Steps that recur each year. `places` count months or days from 1, and ascend.

    If the steps `are_dated`, their days are counted as in a leap year, so that a date has one place
    in every year. `stamps` count each step within the year that its file gives it.
    """

    def __init__(
        self, cycle: str, places: NDArray[np.int64], stamps: NDArray[np.int64], are_dated: bool
    ) -> None:
        self.stamps, self.axis = stamps, Axis.of_times(places, 0)
        self._cycle, self._are_dated = cycle, are_dated

    def used(self, time: NDArray[np.int64]) -> Bracket:
        """Return the step that gives the value at each time."""
        if not self._are_dated:
            places = self._counted(time)
        else:
            places = place_of_date(np.where(time == NO_TIME, 0, time), self._cycle)
            if _LEAP_DAY not in self.axis.nodes:
                places[places == _LEAP_DAY] = _LEAP_DAY - 1
        found = self.axis.bracket(places)
        return found._replace(inside=found.inside & (time != NO_TIME))

    def _counted(self, time: NDArray[np.int64]) -> NDArray[np.int64]:
        places = place_in_year(np.where(time == NO_TIME, 0, time), self._cycle)
        return np.minimum(places, 365) if self.stamps.max() == 365 else places

    def bearing_on(self, first: int, last: int) -> NDArray[np.intp]:
        """Return the steps that bear on the times from `first` to `last`, in order."""
        days = [*range(first, min(last, first + _LONGEST_CYCLE), DAY), last]
        found = self.used(np.array(days, np.int64))
        return np.unique(found.lower[found.inside])

    def note_corrections(self, time: NDArray[np.int64], used: Bracket) -> None:
        """Note it if release 0.2.0, which only counted, had other values for these times."""
        if (
            self._are_dated
            and (used.inside & (self.stamps[used.lower] != self._counted(time))).any()
        ):
            corrections.note("samples of a climatology with dated steps")


def _bracket(axis: Axis, time: NDArray[np.int64]) -> Bracket:
    found = axis.bracket(np.where(time == NO_TIME, 0, time))
    return found._replace(inside=found.inside & (time != NO_TIME))


def place_in_year(times: NDArray[np.int64], cycle: str) -> NDArray[np.int64]:
    """Return each time's month or day of the year, counted from 1."""
    dates = times.astype("M8[ns]").astype("M8[M]" if cycle == "month" else "M8[D]")
    return (dates - dates.astype("M8[Y]")).astype(np.int64) + 1


def place_of_date(times: NDArray[np.int64], cycle: str) -> NDArray[np.int64]:
    """Return the `place_in_year` that each time's date has in a leap year."""
    days = times.astype("M8[ns]").astype("M8[D]")
    months = days.astype("M8[M]")
    in_2000 = np.datetime64("2000-01") + (months - months.astype("M8[Y]")) + (days - months)
    return place_in_year(in_2000, cycle)
