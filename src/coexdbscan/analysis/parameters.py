"""Choosing eps: k-distances, their knee, and the eps that leaves a given share of noise."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis import samples
from coexdbscan.analysis.options import parsed, share
from coexdbscan.analysis.subjects import Options, Subject, is_estimator, job_of, problem_of
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.errors import JobError
from coexdbscan.execution.executor import Threads
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.stages import Workers, each
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.temporary import read_once
from coexdbscan.pipeline.windows.window import Window

T = TypeVar("T")

SAMPLE_POINTS = 1_000_000  # a job with more is sampled ...
_SAMPLE_WINDOWS, _SAMPLE_TILES = 48, 240  # ... in this many windows and tiles
_HALO_ROOM = 8  # a tile with its halo may be this many times larger, and still fit a worker
_PROBES = 20_000  # observations whose k-distance is measured, or fewer where k is large
_LISTED = 1_000_000
_KNEE_SHARE = 0.995  # the few farthest outliers would otherwise decide the knee
_STEP, _MOST_STEPS = 1.5, 12
_CLOSE_ENOUGH = 0.02  # of the wanted share


@dataclass(frozen=True)
class KDistances:
    """For a sample of observations, the least eps at which each is a core point.

    Attributes
    ----------
    distances
        Ascending. Infinite for those that constraints or the subspace isolate, and for those beyond
        about 250 times the typical distance.
    min_samples
        The k, which counts the observation itself.
    unit
        "km" on the sphere, and otherwise empty.
    """

    distances: NDArray[np.float64] = field(repr=False)
    min_samples: int
    unit: str

    def positive(self) -> NDArray[np.float64]:
        """The distances that could be an eps. There is at least one."""
        usable = self.distances[(self.distances > 0) & (self.distances < np.inf)]
        if len(usable):
            return usable
        if not len(self.distances):
            raise JobError("no observation is left to cluster: loosen clustering.where")
        if self.distances.any():
            ways = "lower min_samples, or loosen the pair constraints and the subspace"
            raise JobError(f"no eps gives {self.min_samples:,} neighbours: {ways}")
        raise JobError("every observation is core whatever eps is: raise min_samples")

    @property
    def knee(self) -> float:
        """Where the curve lies farthest below the straight line between its ends."""
        curve = self.positive()
        curve = curve[: math.ceil(len(curve) * _KNEE_SHARE)]
        return float(curve[np.argmax(np.linspace(curve[0], curve[-1], len(curve)) - curve)])


@dataclass(frozen=True)
class Suggestion:
    """An eps, and the share of noise that clustering the input, or a sample of it, left."""

    eps: float
    noise: float
    k_distances: KDistances = field(repr=False)


@dataclass(frozen=True)
class _Sample:
    """Areas, with their sizes and with how many like it each stands for."""

    settings: Settings
    areas: list[samples.Area]
    sizes: NDArray
    weights: NDArray
    workers: Workers

    def k_distances(self) -> KDistances:
        least = self.settings.min_samples
        share = min(_PROBES, max(_LISTED // least, 1000)) / (self.sizes @ self.weights)
        shares = zip(self.areas, share * self.weights, strict=True)
        measure = samples.measure_k_distances
        found = self._each(
            "measure", [partial(measure, area, self.settings, n) for area, n in shares]
        )
        unit = "km" if self.settings.metric == "great_circle" else ""
        return KDistances(np.sort(np.concatenate(found)), least, unit)

    def noise(self, eps: float) -> float:
        settings = replace(self.settings, eps=eps)
        counts = self._each("try", [partial(samples.count_noise, a, settings) for a in self.areas])
        noise, total = self.weights @ np.array(counts)
        return float(noise / total)

    def _each(self, stage: str, calls: list[Callable[[], T]]) -> list[T]:
        loads = (4 * self.sizes).tolist()  # halos and searching add to the work
        return self.workers.run_one("the sample", each(stage, calls, loads))


def _sample_job(workers: Workers, recipe: Recipe, windows: list[Window]) -> _Sample:
    """All of a small input. Of a large one, tiles from windows that are spread over it."""
    assert isinstance(recipe.method, CoExDBSCANMethod)
    settings = recipe.method.settings
    counts = np.array([window.size for window in windows])
    whole = int(min(SAMPLE_POINTS, recipe.most_points))
    if counts.sum() <= whole:
        chosen, weights, points, most = np.arange(len(windows)), np.ones(len(windows)), whole, 1
    else:
        chosen, draws = samples.draw_windows(counts, _SAMPLE_WINDOWS)
        weights, most = draws / counts[chosen], _SAMPLE_TILES // len(chosen)
        points = max(2 * SAMPLE_POINTS // _SAMPLE_TILES, 20 * settings.min_samples)
        points = min(points, max(whole // _HALO_ROOM, 1))
    calls = [
        partial(samples.choose_boxes, windows[k].size, windows[k].count_below, points, most)
        for k in chosen
    ]
    found = workers.run_one("the sample", each("plan", calls, counts[chosen].tolist()))
    rows = [
        (samples.WindowArea(recipe, windows[number], box), size, weight * stands_for)
        for number, weight, boxes in zip(chosen, weights, found, strict=True)
        for box, size, stands_for in boxes
    ]
    areas, sizes, shares = zip(*rows, strict=True)
    return _Sample(settings, list(areas), np.array(sizes), np.array(shares), workers)


@contextmanager
def _sample(
    source: Subject, X: object, skip_unreadable: bool, options: Options
) -> Iterator[_Sample]:
    if is_estimator(source, X):
        problem = problem_of(source, X, options)
        sized = np.array([len(problem.points)]), np.ones(1)
        arrays = samples.Arrays(problem)
        with Threads(1) as thread:
            yield _Sample(problem.settings, [arrays], *sized, Workers(thread, Progress()))
    else:
        with read_once(job_of(source), options, skip_unreadable) as (session, recipe, windows):
            yield _sample_job(session.workers, recipe, windows)


def k_distances(
    source: Subject, X: Any = None, *, skip_unreadable: bool = False, **options: Unpack[Options]
) -> KDistances:
    """Measure the k-distances for `min_samples`, under the subspace, weights and pair constraints.

    The arguments are those of `suggest_eps`.
    """
    with _sample(source, X, skip_unreadable, options) as sample:
        return sample.k_distances()


def suggest_eps(
    source: Subject,
    X: Any = None,
    *,
    noise: float | str | None = None,
    skip_unreadable: bool = False,
    **options: Unpack[Options],
) -> Suggestion:
    """Suggest an eps: the knee of the k-distances, or the one that leaves a share of noise.

    Parameters
    ----------
    source
        A job or a result; or a `CoExDBSCAN`, followed by `X`. It gives `min_samples` and the
        constraints.
    noise
        The share wanted, such as 0.1 or "10%". It is found by clustering, so border points and
        gates count. The share jumps on gridded data: the answer has the nearest that was found.
    skip_unreadable
        Report a job's granules that cannot be read, and go on.
    **options
        For a job, those of `run` that say where, such as `client`. For an estimator,
        `sample_weight` and `features`.
    """
    noise = parsed("noise", noise, share)
    if noise is not None and not (isinstance(noise, Real) and 0 < float(noise) < 1):
        raise JobError(f"noise must be a share between 0 and 1, such as 0.1, not {noise!r}")
    with _sample(source, X, skip_unreadable, options) as sample:
        curve = sample.k_distances()
        if noise is None:
            eps = _rounded_up(curve.knee)
            return Suggestion(eps, sample.noise(eps), curve)
        # Here as many are not core as should be noise. Border points bring the answer lower.
        start = np.quantile(curve.distances, 1 - noise, method="nearest")
        start = np.clip(start, *curve.positive()[[0, -1]])
        return Suggestion(*_search(sample.noise, _rounded_up(start), noise), curve)


def _rounded_up(eps: float) -> float:
    """To four digits, so that the eps that was tried is the one that is printed."""
    return float(f"{eps + 0.5 * 10 ** (math.floor(math.log10(eps)) - 3):.4g}")


def _search(noise_at: Callable[[float], float], eps: float, wanted: float) -> tuple[float, float]:
    """Step until the wanted share is bracketed, then bisect. Return the best (eps, share)."""
    tried: dict[float, float] = {}
    low, high = 0.0, math.inf
    while eps not in tried:
        tried[eps] = share = noise_at(eps)
        if abs(share - wanted) <= _CLOSE_ENOUGH * min(wanted, 1 - wanted):
            break
        low, high = (eps, high) if share > wanted else (low, eps)
        if low and high < math.inf:
            eps = float(f"{math.sqrt(low * high):.4g}")
        elif len(tried) < _MOST_STEPS:
            eps = _rounded_up(eps * _STEP if low else eps / _STEP)
        else:
            ways = "lower min_samples or loosen the constraints" if low else "raise min_samples"
            raise JobError(
                f"no eps leaves {wanted:.1%} noise: it is still {share:.1%} at {eps:g}. "
                f"Ask for another share, or {ways}"
            )
    return min(tried.items(), key=lambda each: abs(each[1] - wanted))
