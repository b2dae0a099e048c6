"""`coexdbscan check`: read a few granules, and foresee what a run would keep and need."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from coexdbscan.analysis.advice.footprint import Footprint, Workload, footprint
from coexdbscan.core.sphere import chord, unit_vectors
from coexdbscan.granules.cf.units import require_same_units
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.sample import HEIGHTS, by_window, sample_slabs
from coexdbscan.granules.slab import Slab, split_by_window
from coexdbscan.job.hints import as_lines
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import NO_TIME, SECOND
from coexdbscan.partitioning.cells import cell_keys
from coexdbscan.partitioning.tiles import plan_tiles
from coexdbscan.pipeline.limits import most_windows, require_few_windows
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.joining import GrowingIslands
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.recipe import IDLE_WORKER_BYTES, Recipe
from coexdbscan.pipeline.windows.derivation import Derivation
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.storage.locate import locate
from coexdbscan.store.commits import differences
from coexdbscan.store.places import work_place
from coexdbscan.text import counted

_MOST_GRANULES = 32
_MOST_OBSERVATIONS = 2_000_000
_MOST_SLABS = 2
_PROBES = 300


class Forecast(NamedTuple):
    """Estimates for the whole input. `tiles` are those of the largest window."""

    observations: int
    windows: int
    largest_window: int
    tiles: int
    largest_tile: int
    worker_bytes: int


@dataclass(frozen=True)
class Report:
    """What `check` found. Counts and ranges are the sample's. `str` gives the command's output."""

    job: Job
    granules: int
    archive_bytes: int
    sampled: int
    complete: bool  # whether the sample is the whole input
    resolved: dict[str, str]
    ranges: dict[str, str]
    kept: int
    dropped: dict[str, int]
    chosen: float  # the share of the busiest window that is to be clustered
    neighbours: tuple[int, ...] | None  # the 10th, 50th and 90th percentiles
    forecast: Forecast | None
    footprint: Footprint | None
    fills: dict[
        str, Mapping[str, object]
    ]  # the long form of each variable that seems to have undeclared fills
    changes: list[str]  # from the job that made the existing output

    def __str__(self) -> str:
        lines = [
            f"{counted(self.granules, 'granule')}, {_size(self.archive_bytes)}. "
            + ("Read in full." if self.complete else f"Sampled {self.sampled:,}.")
        ]
        width = max(map(len, self.resolved | self.ranges))
        for name in self.resolved | self.ranges:
            parts = filter(None, (self.resolved.get(name), self.ranges.get(name)))
            lines.append(f"  {name:<{width}}  {', '.join(parts)}")
        total = self.kept + sum(self.dropped.values())
        lines.append(f"Kept {self.kept:,} of {counted(total, 'observation')}.")
        lines += [f"  {n:,} dropped ({n / total:.1%}): {why}" for why, n in self.dropped.items()]
        lines += [
            f"{name} seems to have a fill that is read as data. "
            f"Write {as_lines({name: keys})} under variables"
            for name, keys in self.fills.items()
        ]
        if self.chosen < 1:
            lines.append(
                f"{self.chosen:.1%} of a window would be clustered, and the rest set aside."
            )
        if self.forecast is None:
            lines.append("Nothing in the sample is left to cluster.")
        else:
            lines += [*self._neighbour_lines(), *self._forecast_lines(self.forecast)]
        if self.changes:
            lines.append(f"{self.job.output} was made by a different job, so needs --overwrite:")
            lines += [f"  {change}" for change in self.changes]
        return "\n".join(lines)

    def _neighbour_lines(self) -> list[str]:
        if self.neighbours is None:
            return []
        low, typical, high = self.neighbours
        method = self.job.clustering
        assert isinstance(method, CoExDBSCANMethod)
        lines = [
            f"Neighbours within {method.eps_km:g} km, before constraints: typically {typical:,} "
            f"(80% have {low:,} to {high:,}), against min_samples {method.min_samples:,}."
        ]
        if not self.complete:
            lines.append("  What was not read may add to these.")
        if high < method.min_samples and not (method.weight or method.core):
            lines.append("  Nearly all would be noise: raise eps or lower min_samples.")
        return lines

    def _forecast_lines(self, forecast: Forecast) -> list[str]:
        lines = [
            "A run would have:" if self.complete else "Estimated for the whole input:",
            f"  {counted(forecast.observations, 'observation')} in "
            f"{counted(forecast.windows, 'window')}, the largest with {forecast.largest_window:,}",
            f"  {counted(forecast.tiles, 'tile')} in that window, "
            f"the largest with {forecast.largest_tile:,} including its halo",
            f"  memory: up to {_size(forecast.worker_bytes)} for each task",
            *self._footprint_lines(),
        ]
        most = most_windows(self.job)
        if forecast.windows > most:
            lines.append(f"  One run can add at most {most:,} windows: lengthen `window`.")
        if forecast.tiles > 1 and isinstance(Recipe.of(self.job).tiling, GrowingIslands):
            lines.append("  Exact growth holds a whole island in one task, which may need more.")
        return lines

    def _footprint_lines(self) -> list[str]:
        needs = self.footprint
        assert needs is not None
        return [
            f"  scratch space: at least {_size(needs.least_scratch)}, for the largest window, "
            f"and at its peak {_size(needs.peak_scratch)} on {counted(needs.workers, 'worker')}",
            f"  inodes: about {needs.result_inodes:,} in the result, "
            f"and {needs.scratch_inodes:,} on scratch",
        ]


def _size(count: int) -> str:
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


class _Sample:
    """The first and last granules, which bound the time, and a run of them in the middle."""

    def __init__(self, job: Job, granules: list[Granule]) -> None:
        self.series = index_series(job)
        self.slabs: list[Slab] = []
        self.resolved: dict[str, str] = {}
        self.extremes: dict[str, list[float]] = {}
        self.fills: dict[str, set[float]] = {}
        self.granules = self.examined = self.cells = self.kept = 0
        middle, last = len(granules) // 2, len(granules) - 1
        outwards = sorted(range(len(granules)), key=lambda position: abs(position - middle))
        for position in dict.fromkeys([0, last, *outwards]):
            enough = self.granules >= 3 and self.examined >= _MOST_OBSERVATIONS
            if enough or self.granules == _MOST_GRANULES:
                break
            self._add(job, granules[position], granules[0])
        self.complete = self.granules == len(granules) and self.examined == self.cells

    def _add(self, job: Job, granule: Granule, first: Granule) -> None:
        with open_granule(granule, job.input.storage_options) as source:
            layout = Layout(job, source, granule.name)
            looks = sample_slabs(layout, _MOST_SLABS, self.series)
            self.resolved = self.resolved or _resolved(layout)
        slabs = [look.slab for look in looks]
        self.slabs += slabs
        for look in looks:
            for name, pair in look.extremes.items():
                self.extremes.setdefault(name, []).extend(pair)
            for name, fills in look.fills.items():
                self.fills.setdefault(name, set()).update(fills)
        require_same_units([(first.name, self.slabs[0].units), (granule.name, slabs[0].units)])
        self.granules += 1
        self.cells += layout.grid.size
        self.kept += sum(len(slab.index) for slab in slabs)
        self.examined += sum(len(slab.index) + sum(slab.dropped.values()) for slab in slabs)


def _resolved(layout: Layout) -> dict[str, str]:
    time = " + ".join(str(part.view) for part in layout.times) or f"unknown: {layout.no_time}"
    fields = layout.variables | ({HEIGHTS: layout.heights} if layout.heights else {})
    return {"lon": str(layout.lon.view), "lat": str(layout.lat.view), "time": time} | {
        name: f"{view} in {decoder.units}" if decoder.units else str(view)
        for name, (view, decoder) in fields.items()
    }


def _ranges(sample: _Sample, late: dict[str, NDArray]) -> dict[str, str]:
    slabs, ranges = sample.slabs, {}
    for name, values in sample.extremes.items():
        span = f"from {min(values):.6g} to {max(values):.6g}"
        ranges[name] = f"chosen {span}" if name == HEIGHTS else f"{span} before `where`"
    columns = [{"lon": s.lon, "lat": s.lat, **s.values} for s in slabs if len(s.index)]
    for name in columns[0] if columns else ():
        parts = [late[name]] if name in late else [each[name] for each in columns]
        low = np.fmin.reduce([np.fmin.reduce(part) for part in parts])
        high = np.fmax.reduce([np.fmax.reduce(part) for part in parts])
        ranges.setdefault(name, "missing" if np.isnan(low) else f"from {low:.6g} to {high:.6g}")
    times = np.concatenate([slab.time[slab.time != NO_TIME] for slab in slabs]).view("M8[ns]")
    if len(times):
        first, last = np.datetime_as_string([times.min(), times.max()], "s", "UTC")
        ranges["time"] = f"from {first} to {last}"
    return ranges


def _derive(job: Job, columns: dict[str, NDArray]) -> dict[str, NDArray]:
    """Fill in a window's late features, and return its columns for those that are clustered."""
    time = np.where(columns["time"] > NO_TIME / SECOND, columns["time"] * SECOND, NO_TIME)
    values = [columns[name].view(np.int64) for name in ("lon", "lat", *job.columns)]
    arrays = np.array([np.arange(len(time)), time.astype(np.int64), *values])
    observations, derivation = Observations(Recipe.of(job).names, arrays), Derivation.of(job)
    derivation.fill_whole(observations)
    columns.update({name: observations[name] for name in job.late_features})
    aside = derivation.set_aside(observations)
    return {name: np.delete(column, aside) for name, column in columns.items()}


def _neighbours(method: CoExDBSCANMethod, columns: dict[str, NDArray]) -> tuple[int, ...]:
    from scipy.spatial import KDTree

    position = unit_vectors(columns["lon"], columns["lat"]) / chord(method.eps_km)
    points = np.column_stack([position, *(columns[n] / r for n, r in method.subspace.items())])
    probes = np.random.default_rng(0).choice(points, min(_PROBES, len(points)), replace=False)
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    counts = tree.query_ball_point(probes, 1, return_length=True)
    return tuple(np.quantile(counts, [0.1, 0.5, 0.9], method="nearest").tolist())


def _forecast(
    job: Job, sample: _Sample, granules: int, starts: list[int], busiest: dict[str, NDArray]
) -> Forecast:
    """The busiest window of the sample stands for the largest, made denser if that has more."""
    growth = sample.cells / sample.examined * granules / sample.granules
    observations, windows = round(sample.kept * growth), len(starts)
    if job.window and not sample.complete:
        spanned = (max(starts) - min(starts)) // job.window.length_ns + 1
        windows = min(spanned, math.ceil(windows * growth))
    seen = len(busiest["lon"])
    largest = max(seen, observations // windows)
    recipe, loads = Recipe.of(job), np.array([largest])
    if recipe.tiling and not recipe.is_one_tile(largest):
        keys = np.sort(cell_keys(busiest["lon"], busiest["lat"])).astype(np.int64)
        loads = plan_tiles(
            lambda below: np.searchsorted(keys, below) * largest // seen,
            recipe.tiling.halo.width,
            recipe.max_points,
            recipe.tiles.size,
        ).loads
    memory = IDLE_WORKER_BYTES + int(loads.max()) * recipe.bytes_per_point
    return Forecast(observations, windows, largest, len(loads), int(loads.max()), memory)


def _footprint(job: Job, granules: list[Granule], forecast: Forecast, workers: int) -> Footprint:
    load = Workload(
        len(granules),
        sum(granule.size for granule in granules),
        forecast.observations,
        forecast.windows,
        forecast.largest_window,
        forecast.tiles,
    )
    return footprint(Recipe.of(job), load, workers)


def _fills(job: Job, sample: _Sample) -> dict[str, Mapping[str, object]]:
    specs = job.input.variables
    return {
        name: specs[name].long_form("", fill=[*specs[name].fill, *sorted(found)])
        for name, found in sample.fills.items()
    }


def _changes(job: Job) -> list[str]:
    old = work_place(locate(job.output)).existing_manifest()
    return list(differences(old.identity, json.loads(json.dumps(job.identity())))) if old else []


def check(job: Job, workers: int | None = None) -> Report:
    """Read a bounded sample of the input. Nothing is written, and no worker is started.

    Peak scratch is foreseen for `workers` threads, by default one for each core of this machine.
    """
    job = load_job(job)
    granules = list_granules(job)
    sample = _Sample(job, granules)
    refuse_many = partial(require_few_windows, job)
    starts = {start for slab in sample.slabs for start in split_by_window(slab, refuse_many)}
    refuse_many(len(starts))
    neighbours = forecast = None
    share, late = 1.0, {}
    windows = by_window(sample.slabs)
    if windows:
        busiest = max(windows.values(), key=lambda columns: len(columns["lon"]))
        forecast = _forecast(job, sample, len(granules), list(windows), busiest)
        chosen = _derive(job, busiest)
        share = len(chosen["lon"]) / len(busiest["lon"])
        late = {name: busiest[name] for name in job.late_features}
        if isinstance(job.clustering, CoExDBSCANMethod) and share:
            neighbours = _neighbours(job.clustering, chosen)
    dropped = sum((Counter(slab.dropped) for slab in sample.slabs), Counter[str]())
    return Report(
        job,
        len(granules),
        sum(granule.size for granule in granules),
        sample.granules,
        sample.complete,
        sample.resolved,
        _ranges(sample, late),
        sample.kept,
        dict(dropped.most_common()),
        share,
        neighbours,
        forecast,
        _footprint(job, granules, forecast, workers or CPU_COUNT) if forecast else None,
        _fills(job, sample),
        _changes(job),
    )
