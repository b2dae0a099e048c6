"""Read one block of a grid as a slab: decoded, filtered, and with its features."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.sphere import check_positions, wrap_longitude
from coexdbscan.granules import fill_errors
from coexdbscan.granules.cf.decoding import Decoder, StoredValues
from coexdbscan.granules.cf.fills import (
    as_written,
    may_be_unwritten,
    may_hold_fill,
    undeclared_fills,
    unwritten_positions,
)
from coexdbscan.granules.cf.texts import holds_text
from coexdbscan.granules.cf.times import decode_parts
from coexdbscan.granules.gridded.sampler import Sampler, awaiting
from coexdbscan.granules.layout import BoundVariable, Layout
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.slab import (
    OUTSIDE_PERIOD,
    Slab,
    in_seconds,
    inside,
    outside_period,
    spans_by_window,
    window_starts,
)
from coexdbscan.granules.view import Block, View, flatten
from coexdbscan.job import expressions
from coexdbscan.job.features import expression_of
from coexdbscan.job.quantities import NO_TIME

# A swath may count on past 360 to stay continuous, but not for a second turn.
_LONGITUDE_LIMIT = 720


class _Absent:
    """Stands for the stored values of an optional variable that the granule lacks."""

    single_precision = False

    def bits(self) -> NDArray[np.uint64]:
        return np.zeros((), np.uint64)

    def flag(self, meaning: str) -> NDArray[np.bool_]:
        return np.zeros((), np.bool_)

    def is_one_of(self, name: str, texts: Sequence[str]) -> NDArray[np.bool_]:
        return np.array("" in texts)


class BlockReader:
    """Reads one block of the grid. Each step narrows `keep`, and arrays are cut once at the end."""

    def __init__(
        self, layout: Layout, block: Block, samplers: Mapping[str, Sampler] | None = None
    ) -> None:
        self.layout, self.job, self.block = layout, layout.job, block
        self.samplers = samplers or {}
        self.sought: dict[int, tuple[int, int]] = {}
        self.gaps: dict[str, NDArray[np.bool_]] = {}  # where optional variables are missing
        self.keep = np.ones(math.prod(map(len, block)), bool)
        self.kept = len(self.keep)
        self.dropped: dict[str, int] = {}
        self.level: NDArray[np.intp] | None = None
        self.no_level: NDArray[np.bool_] | None = None
        self.stored_times: list[NDArray] = []

    def slab(self, start: int) -> Slab:
        if not self.kept:
            return self._empty()
        lon, lat = self.positions()
        if self.job.input.region:
            self._drop("outside region", ~inside(self.job.input.region, lon, lat))
        time, window = self._times(lon)
        if not self.kept:
            return self._empty()
        whole = stored = self._variables()
        known: dict[str, NDArray] = {"lon": lon, "lat": lat, "time": time}
        self._apply_where(known, stored, window)
        rows = self._rows()
        known = {name: array[rows] for name, array in known.items()}
        stored = {name: StoredValues(s.decoder, s.stored[rows]) for name, s in stored.items()}
        self.gaps = {name: gaps[rows] for name, gaps in self.gaps.items()}
        index = np.arange(start, start + self.kept) if isinstance(rows, slice) else rows + start
        self.keep = np.ones(self.kept, bool)
        self._refuse_words(self.job.numbers, stored)
        values = self._evaluate(self.job.columns, known, stored, {})
        slab = Slab(
            index,
            known["lon"],
            known["lat"],
            known["time"],
            None if window is None else window[rows],
            {name: values[name] for name in self.job.columns},
            self.dropped,
            self._units(),
            self.sought,
            {name: each.stored for name, each in stored.items() if each.is_integer},
            [name for name, each in stored.items() if each.decoder.words(each.stored)],
            self.layout.coverage.count_outside(known["time"]) if self.layout.coverage else 0,
        )
        # A fill can do harm only if it is clustered, so a `where` that leaves it out is enough.
        for name in self.job.required:
            self.keep &= known["time"] != NO_TIME if name == "time" else ~np.isnan(values[name])
        defined = slice(None) if self.keep.all() else np.flatnonzero(self.keep)
        kept = defined if isinstance(rows, slice) else rows[defined]
        self._refuse_unwritten_positions(slab.lon[defined], slab.lat[defined])
        self._refuse_fills_in_time(kept)
        for name, (decoder, column) in stored.items():
            column = column[self.keep & ~self.gaps[name]] if name in self.gaps else column[defined]
            doubtful = [value for value in decoder.doubtful if value in column]
            if doubtful:
                self._found_fills(name, doubtful, fill_errors.BY_DEFAULT)
            elif not decoder.is_flag and may_hold_fill(column):
                found = _kept_fills(decoder, whole[name].stored, kept)
                if found:
                    self._found_fills(name, found, fill_errors.FAR_OUT)
        return slab

    def _units(self) -> dict[str, str]:
        return self.layout.units() | {name: s.series.units for name, s in self.samplers.items()}

    def _found_fills(self, name: str, found: list[float], why: str) -> None:
        raise fill_errors.in_variable(self.job.input, name, found, why)

    def _refuse_fills_in_time(self, kept: slice | NDArray[np.intp]) -> None:
        for (view, clock), stored in zip(self.layout.times, self.stored_times, strict=True):
            if self.job.needs_time and clock.decoder and clock.is_count and stored.size > 1:
                stored = clock.decoder.native(stored)
                if may_hold_fill(_present(clock.decoder, stored)):
                    found = _kept_fills(clock.decoder, flatten(stored, self.block), kept)
                    if found:
                        raise fill_errors.in_time(
                            [part.view for part in self.layout.times], view, found
                        )

    def _refuse_unwritten_positions(self, kept_lon: NDArray, kept_lat: NDArray) -> None:
        lon, lat = self.layout.lon, self.layout.lat
        if not may_be_unwritten(kept_lon, kept_lat):
            return
        angles = self.angles(lon), self.angles(lat)
        if angles[0].shape != angles[1].shape:
            return
        for run in unwritten_positions(*angles):
            is_data = run.lon in lon.decoder.not_fills or run.lat in lat.decoder.not_fills
            run = run._replace(lon=wrap_longitude([run.lon]).item())
            if not is_data and ((kept_lon == run.lon) & (kept_lat == run.lat)).any():
                raise fill_errors.at_one_place(self.job.input, lat.view, run)

    def _empty(self) -> Slab:
        whole, real = np.empty(0, np.int64), np.empty(0)
        window = whole if self.job.window else None
        values = dict.fromkeys(self.job.columns, real)
        return Slab(whole, real, real, whole, window, values, self.dropped, self._units())

    def _rows(self) -> slice | NDArray[np.intp]:
        return slice(None) if self.kept == len(self.keep) else np.flatnonzero(self.keep)

    def _drop(self, reason: str, bad: NDArray[np.bool_] | None) -> None:
        if bad is None:
            return
        self.keep &= ~bad
        kept = int(np.count_nonzero(self.keep))
        if kept < self.kept:
            self.dropped[reason] = self.dropped.get(reason, 0) + self.kept - kept
            self.kept = kept

    def _read(self, view: View) -> NDArray:
        """Stored values that broadcast to the block, at each observation's level."""
        if view.levels is None:
            return view.read(self.block)
        level = self._choose_level()
        first, last = int(level.min()), int(level.max())
        profiles = view.read(self.block, slice(first, last + 1))
        return np.take_along_axis(profiles, level - first, -1)[..., 0]

    def _native(self, bound: BoundVariable) -> NDArray:
        return bound.decoder.native(self._read(bound.view))

    def _choose_level(self) -> NDArray[np.intp]:
        """The position of the nearest level, on a last axis of length 1. The first wins a tie."""
        if self.level is None:
            heights, wanted = self.layout.heights, self.job.input.level
            assert heights and wanted
            stored = heights.decoder.native(heights.view.read(self.block))
            distance = heights.decoder.unpack(stored) - wanted.nearest
            np.abs(distance, out=distance)
            missing = heights.decoder.missing(stored)
            if missing is not None:
                np.putmask(distance, missing, np.inf)
            self.level = distance.argmin(-1, keepdims=True)
            least = np.take_along_axis(distance, self.level, -1)[..., 0]
            # Only a target that is far from every level can be far outside them.
            if not wanted.within and abs(wanted.nearest) / 3 < least.min() < np.inf:
                _refuse_far_level(wanted.nearest, heights, heights.decoder.decode(stored))
            self.no_level = flatten(least > (wanted.within or np.finfo(float).max), self.block)
        assert self.level is not None
        return self.level

    def _stored(self, name: str, bound: BoundVariable) -> NDArray:
        stored = self._native(bound)
        missing = bound.decoder.missing(stored)
        gaps = None if missing is None else flatten(missing, self.block)
        if name not in self.job.may_be_missing:
            self._drop(f"missing {name}", gaps)
        elif bound.view.levels is not None and self.no_level is not None:
            self.gaps[name] = self.no_level if gaps is None else gaps | self.no_level
        elif gaps is not None:
            self.gaps[name] = gaps
        stored = flatten(stored, self.block)
        if name in self.gaps and holds_text(bound.decoder.array):
            return np.where(self.gaps[name], 0, stored)  # it is blank where no level is near
        return stored

    def angles(self, bound: BoundVariable) -> NDArray[np.float64]:
        """A longitude or latitude in degrees, NaN where missing, that broadcasts to the block."""
        angles = bound.decoder.decode(self._native(bound))
        return np.degrees(angles) if bound.decoder.units.lower().startswith("rad") else angles

    def positions(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Longitudes in [-180, 180) and latitudes. Both are 0 where either is missing."""
        lon, lat = (flatten(self.angles(f), self.block) for f in (self.layout.lon, self.layout.lat))
        if lon.min() >= -180 and lon.max() < 180 and lat.min() >= -90 and lat.max() <= 90:
            return lon, lat
        missing = np.isnan(lon) | np.isnan(lat)
        self._drop("missing position", missing)
        lon, lat = np.where(missing, 0, lon), np.where(missing, 0, lat)
        try:
            check_positions(np.where(np.abs(lon) > _LONGITUDE_LIMIT, lon, 0), lat)
        except ValueError as error:
            raise self._bad_position(str(error)) from None
        return wrap_longitude(lon), lat

    def _bad_position(self, problem: str) -> MisfitError:
        found = {}
        limits = ("lon", self.layout.lon, _LONGITUDE_LIMIT), ("lat", self.layout.lat, 90)
        for role, bound, limit in limits:
            stored = self._native(bound)
            bad = stored[np.abs(self.angles(bound)) > limit]
            if len(bad):
                found[role] = bound.view, as_written(bad)
        return fill_errors.in_positions(problem, found)

    def _times(self, lon: NDArray) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
        """Each observation's time and the start of its window."""
        if not self.layout.times:
            return np.full(len(lon), NO_TIME), None
        clocks = [part.clock for part in self.layout.times]
        self.stored_times = [self._read(part.view) for part in self.layout.times]
        time = flatten(decode_parts(clocks, self.stored_times), self.block)
        if self.job.drops_untimed:
            self._drop("missing time", time == NO_TIME)
        window = window_starts(time, lon, self.job.window) if self.job.window else None
        if self.job.input.period:
            outside = outside_period(self.job.input.period, time if window is None else window)
            self._drop(OUTSIDE_PERIOD, outside)
        return time, window

    def _variables(self) -> dict[str, StoredValues]:
        if self.layout.heights:
            self._choose_level()
            self._drop("no level", self.no_level if self.layout.needs_level else None)
        return {
            name: StoredValues(bound.decoder, self._stored(name, bound))
            for name, bound in self.layout.variables.items()
        }

    def _apply_where(
        self, known: dict[str, NDArray], stored: dict[str, StoredValues], window: NDArray | None
    ) -> None:
        """Drop the rows that fail `input.where`. A row whose sample is still to come stays."""
        on_granule, on_samples = self.job.conditions
        if self.job.input.where:
            self._refuse_words(expressions.parse(self.job.input.where).numbers, stored)
        values: dict[str, NDArray] = {}

        def fails(condition: expressions.Expression) -> NDArray[np.bool_]:
            self._evaluate(sorted(condition.names), known, stored, values)
            return ~expressions.holds(condition(values, self._or_absent(stored), _wide(stored)))

        for condition in on_granule:
            self._drop("where", fails(condition))
        if self.samplers and self.kept:
            windows = None if window is None else window[self.keep]
            self.sought = spans_by_window(known["time"][self.keep], windows)
        for condition in on_samples:
            failing = fails(condition)
            samplers = {name: self.samplers[name] for name in self.job.samples_in(condition)}
            self._drop("where", failing & ~awaiting(samplers, values, known["time"]))

    def _refuse_words(self, numbers: frozenset[str], stored: dict[str, StoredValues]) -> None:
        """Text may be used as a number only where it spells one."""
        for name in sorted(numbers & stored.keys()):
            decoder, column = stored[name]
            words = decoder.words(column[self.keep]) if holds_text(decoder.array) else []
            if words:
                raise MisfitError(
                    f"{decoder.array.path} holds text such as {words[0]!r}, but the job uses "
                    f"{name} as a number. Compare it with text, as in `{name} == {words[0]!r}` "
                    f"or `{name} in {words[:4]}`, in input.where or in a feature"
                )

    def _or_absent(self, stored: dict[str, StoredValues]) -> dict[str, expressions.Stored]:
        return {name: stored.get(name, _Absent()) for name in self.job.input.variables}

    def _sample(self, name: str, known: dict[str, NDArray]) -> NDArray[np.float64]:
        sampler, rows = self.samplers[name], self._rows()
        if not self.layout.times and not sampler.series.is_static:
            raise MisfitError(
                f"features.{name} needs each observation's time, but {self.layout.no_time}"
            )
        values = np.full(len(self.keep), np.nan)
        values[rows] = sampler(known["lon"][rows], known["lat"][rows], known["time"][rows])
        return values

    def _evaluate(
        self,
        names: Iterable[str],
        known: dict[str, NDArray],
        stored: dict[str, StoredValues],
        values: dict[str, NDArray],
    ) -> dict[str, NDArray[np.float64]]:
        """Add to `values` the named ones and their parts. An undefined feature is NaN."""
        for name in names:
            if name in values:
                continue
            if name in stored:
                values[name] = stored[name].decoder.unpack(stored[name].stored)
                if name in self.gaps:
                    values[name] = np.where(self.gaps[name], np.nan, values[name])
            elif name in known:
                values[name] = in_seconds(known[name]) if name == "time" else known[name]
            elif name in self.job.sampled:
                values[name] = known[name] = self._sample(name, known)
            elif name in self.job.late_features or name in self.job.input.variables:
                values[name] = np.full(len(self.keep), np.nan)
            else:
                feature = expression_of(self.job.features[name])
                self._evaluate(sorted(feature.names), known, stored, values)
                result = feature(values, self._or_absent(stored), _wide(stored))
                values[name] = expressions.as_feature(result, len(self.keep))
        return values


def _wide(stored: Mapping[str, StoredValues]) -> dict[str, NDArray]:
    """The variables that float64 may round."""
    return {
        name: each.stored
        for name, each in stored.items()
        if each.is_integer and each.stored.dtype in (np.int64, np.uint64)
    }


def _present(decoder: Decoder, stored: NDArray) -> NDArray:
    missing = decoder.missing(stored)
    return stored if missing is None else stored[~missing]


def _kept_fills(decoder: Decoder, stored: NDArray, kept: slice | NDArray[np.intp]) -> list[float]:
    """Undeclared fills in the rows `kept`. All rows are compared, as few may have been kept."""
    suspects = undeclared_fills(_present(decoder, stored), decoder.not_fills)
    return as_written(suspects[np.isin(suspects, stored[kept])]) if len(suspects) else []


def _refuse_far_level(target: float, bound: BoundVariable, heights: NDArray[np.float64]) -> None:
    """Refuse a target that is probably in other units, such as Pa for hPa."""
    low, high = float(np.nanmin(heights)), float(np.nanmax(heights))
    end = min(max(target, low), high)
    other_scale = min(target, end) > 0 and not 1 / 5 < target / end < 5
    if other_scale or abs(target - end) > max(high - low, abs(end) / 2):
        span = f"{low:g} to {high:g} {bound.decoder.units}".strip()
        raise MisfitError(
            f"input.level.nearest is {target:g}, far outside the levels of {bound.view.array.path} "
            f"({span}). Give it in their units, or set `within` to the distance that you accept"
        )
