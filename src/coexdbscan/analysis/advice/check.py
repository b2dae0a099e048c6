"""`coexdbscan check`: read a few granules, and foresee what a run would keep and need."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import accumulate

import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from coexdbscan.analysis.advice.findings import Forecast, Report
from coexdbscan.analysis.advice.footprint import Footprint, Workload, footprint
from coexdbscan.analysis.advice.windows import repeated_field, repeated_steps
from coexdbscan.core.sphere import chord, unit_vectors
from coexdbscan.granules.cf.units import require_same_units
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.revisits import Revisits
from coexdbscan.granules.sample import HEIGHTS, by_window, sample_slabs
from coexdbscan.granules.slab import Slab, split_by_window
from coexdbscan.granules.spans import named_span, probe
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import NO_TIME, SECOND
from coexdbscan.partitioning.cells import cell_keys
from coexdbscan.partitioning.tiles import plan_tiles
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.recipe import IDLE_WORKER_BYTES, Recipe
from coexdbscan.pipeline.windows.derivation import Derivation
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.storage.locate import locate
from coexdbscan.store.identity import changes_from
from coexdbscan.store.work import WorkPlace

_MOST_GRANULES = 32
_MOST_OBSERVATIONS = 2_000_000
_MOST_SLABS = 2
_MOST_TIMED = 256  # granules that are opened for their times alone
_PROBES = 300


class _Sample:
    """The first and last granules, which bound the time, and a run of them in the middle."""

    def __init__(self, job: Job, granules: list[Granule]) -> None:
        self.series = index_series(job)
        self.slabs: list[Slab] = []
        self.resolved: dict[str, str] = {}
        self.extremes: dict[str, list[float]] = {}
        self.fills: dict[str, set[float]] = {}
        self.outside_coverage = Counter[str]()  # times, by granule
        self.granules = self.examined = self.cells = self.kept = 0
        self.spilled = 0  # each granule's observations, once for each of its windows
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
        self.outside_coverage[granule.name] = sum(slab.outside_coverage for slab in slabs)
        for look in looks:
            for name, pair in look.extremes.items():
                self.extremes.setdefault(name, []).extend(pair)
            for name, fills in look.fills.items():
                self.fills.setdefault(name, set()).update(fills)
        require_same_units([(first.name, self.slabs[0].units), (granule.name, slabs[0].units)])
        self.granules += 1
        self.cells += layout.grid.size
        kept = sum(len(slab.index) for slab in slabs)
        self.kept += kept
        self.spilled += kept * len(set().union(*map(split_by_window, slabs)))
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


def _nanoseconds(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.where(seconds > NO_TIME / SECOND, seconds * SECOND, NO_TIME).astype(np.int64)


def _revisits(
    job: Job, granules: list[Granule], sample: _Sample, busiest: dict[str, NDArray]
) -> Revisits | None:
    """None where the job tells times apart within a window, and so means it to hold many."""
    if "time" in job.clustering.uses():
        return None
    seen = repeated_steps(busiest["lon"], busiest["lat"], _nanoseconds(busiest["time"]))
    if sample.complete:
        return seen
    with open_granule(granules[0], job.input.storage_options) as source:
        return repeated_field(Layout(job, source, granules[0].name), granules) or seen


def _derive(job: Job, columns: dict[str, NDArray], units: dict[str, str]) -> dict[str, NDArray]:
    """Fill in a window's late features, and return its columns for those that are clustered."""
    time = _nanoseconds(columns["time"])
    values = [columns[name].view(np.int64) for name in ("lon", "lat", *job.columns)]
    arrays = np.array([np.arange(len(time)), time, *values])
    observations = Observations(Recipe.of(job).names, arrays)
    derivation = Derivation.of(job, units)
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


def _busiest_share(job: Job, granules: list[Granule]) -> float:
    """The largest share of the bytes whose granules may touch one window, where that is quick."""
    may_open = len(granules) <= _MOST_TIMED
    changes = Counter[int]()  # in the bytes at hand, from each window's start on
    for granule in granules:
        span = named_span(job, granule) or (probe(job, granule).span if may_open else None)
        if span and span.first <= span.last:
            changes[span.first] += granule.size
            changes[span.last + 1] -= granule.size
    busiest = max(accumulate(changes[start] for start in sorted(changes)), default=0)
    return busiest / max(1, sum(granule.size for granule in granules))


def _footprint(
    job: Job, granules: list[Granule], sample: _Sample, forecast: Forecast, workers: int
) -> Footprint:
    load = Workload(
        len(granules),
        sum(granule.size for granule in granules),
        forecast.observations,
        forecast.windows,
        forecast.largest_window,
        forecast.tiles,
        sample.spilled / sample.kept,
        _busiest_share(job, granules),
    )
    return footprint(Recipe.of(job), load, workers)


def _fills(job: Job, sample: _Sample) -> dict[str, Mapping[str, object]]:
    specs = job.input.variables
    return {
        name: specs[name].long_form("", fill=[*specs[name].fill, *sorted(found)])
        for name, found in sample.fills.items()
    }


def _changes(job: Job) -> list[str]:
    old = WorkPlace(locate(job.output)).existing_manifest()
    return changes_from(old, job) if old else []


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
    neighbours = forecast = revisits = None
    share, late = 1.0, {}
    windows = by_window(sample.slabs)
    if windows:
        busiest = max(windows.values(), key=lambda columns: len(columns["lon"]))
        forecast = _forecast(job, sample, len(granules), list(windows), busiest)
        revisits = _revisits(job, granules, sample, busiest)
        chosen = _derive(job, busiest, sample.slabs[0].units)
        share = len(chosen["lon"]) / len(busiest["lon"])
        late = {name: busiest[name] for name in job.late_features}
        if isinstance(job.clustering, CoExDBSCANMethod) and share:
            neighbours = _neighbours(job.clustering, chosen)
    dropped = sum((Counter(slab.dropped) for slab in sample.slabs), Counter[str]())
    return Report(
        job=job,
        granules=len(granules),
        archive_bytes=sum(granule.size for granule in granules),
        sampled=sample.granules,
        complete=sample.complete,
        resolved=sample.resolved,
        ranges=_ranges(sample, late),
        kept=sample.kept,
        dropped=dict(dropped.most_common()),
        chosen=share,
        neighbours=neighbours,
        forecast=forecast,
        footprint=_footprint(job, granules, sample, forecast, workers or CPU_COUNT)
        if forecast
        else None,
        fills=_fills(job, sample),
        changes=_changes(job),
        outside_coverage=dict(+sample.outside_coverage),
        revisits=revisits,
    )
