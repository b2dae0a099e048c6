"""How much a clustering depends on the order of its observations, or on which were made."""

import math
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, combinations
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from joblib import cpu_count
from numpy.typing import NDArray
from pydantic import ValidationError

from coexdbscan.analysis.options import box, parsed
from coexdbscan.analysis.scores import contingency, pair_keys
from coexdbscan.analysis.subjects import Options, is_estimator, original_job
from coexdbscan.analysis.variants import thinned, thinned_count, thinned_method
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.stages import each
from coexdbscan.granules.slab import inside
from coexdbscan.job.input import Box
from coexdbscan.job.schema import explain
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.method import Method
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Where, placement_of, temporary_session
from coexdbscan.pipeline.sources.results import stored_observations
from coexdbscan.pipeline.windows.window import Whole
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.groups import SET_ASIDE
from coexdbscan.store.kept import Kept
from coexdbscan.store.result import Moment, StoredResult
from coexdbscan.text import counted

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

MOST_RERUNS = 100
_RERUNS = 10
_ABSENT = -2  # the label of an observation that a half leaves out
STABLE = 0.75
_SCORING_BYTES = 120  # for each observation
_NOTE = (
    "A stable region is no evidence of a border: a smooth field can have stable regions too.\n"
    "For that, use SameFit and see `evidence` in result.borders() or in an estimator's borders_."
)


@dataclass(frozen=True, repr=False)
class Stability:
    """Scores are Jaccard indices, averaged over the reruns: 1 is the same members every time.

    A rerun on a half is compared on the observations that it has. What no half has scores NaN.

    Attributes
    ----------
    agreement
        The ARI between every two runs, over the observations that either put in a cluster, and NaN
        if there are none. Run 0 is the original, and the others reruns.
    clusters
        One row per original cluster: `label`, `size`, and its `stability` and `worst` score against
        the cluster most like it in each rerun.
    observations
        One row each, with `label` and `stability`: how like its original cluster is the one that
        holds it in a rerun. For noise, how often it stays noise. Those of a result also have
        `granule`, `index`, `lon` and `lat`.
    halves
        Whether the reruns were on random halves, and not shuffles.
    """

    agreement: NDArray[np.float64]
    clusters: pd.DataFrame
    observations: pd.DataFrame
    halves: bool = False

    @property
    def ari(self) -> NDArray[np.float64]:
        """The ARI of each distinct pair of runs."""
        return self.agreement[np.triu_indices(len(self.agreement), 1)]

    def __repr__(self) -> str:
        if np.isnan(self.ari).all():
            return "No run has a cluster, so there is nothing to compare."
        stable = self.clusters[self.clusters["stability"] >= STABLE]
        count = len(self.agreement) - 1
        reruns = counted(count, "shuffle")
        if self.halves:
            reruns = f"{counted(count, 'rerun')} on a random half"
        return (
            f"The original and {reruns} agree at an ARI of "
            f"{np.nanmean(self.ari):.2f} ({np.nanmin(self.ari):.2f} to {np.nanmax(self.ari):.2f}), "
            "noise aside.\n"
            f"Stability is {STABLE} or more in {len(stable):,} of "
            f"{counted(len(self.clusters), 'cluster')}, with "
            f"{stable['size'].sum() / len(self.observations):.1%} of the observations.\n{_NOTE}"
        )


class _Reruns(NamedTuple):
    number: int
    halves: bool
    seed: int

    def labels(self, cluster: Callable[[NDArray], NDArray], size: int, run: int) -> NDArray:
        """Those of one rerun, in which `cluster` gets the rows to use. A half keeps its rank."""
        rows = np.random.default_rng([self.seed, run]).permutation(size)
        if self.halves:
            rows = np.sort(rows[: (size + 1) // 2])
        labels = np.full(size, _ABSENT, np.int32)
        labels[rows] = cluster(rows)
        return labels


def stability(
    source: "StoredResult | str | PathLike[str] | BaseEstimator",
    X: Any = None,
    *,
    window: Moment | None = None,
    region: Mapping[str, float] | str | None = None,
    shuffles: int | None = None,
    halves: int | None = None,
    seed: int = 0,
    **arguments: Unpack[Options],
) -> Stability:
    """Cluster again in other orders or on random halves, and compare the runs.

    The default is 10 shuffles under a gate or for Bacteria-Farm, which depend on the order, and
    otherwise 10 halves.

    A stable region is no evidence of a border: a smooth field can have stable regions too.
    For that, see `evidence` in `result.borders()` or in an estimator's `borders_`.

    Parameters
    ----------
    source
        A result or its path; or an estimator, followed by `X`.
    window
        The start of a result's window. It may be left out if there is one.
    region
        Use only this part of the window, given as a job's `input.region` is, or as
        "WEST,EAST,SOUTH,NORTH". The original is then that part clustered alone, in its own rank.
    shuffles
        Rerun under this many shuffles of the rank, up to 100.
    halves
        Rerun on this many random halves instead, up to 100. `min_samples`, `min_cluster_size` and
        a `penalty` that was given to `SameFit` are halved to match.
    seed
        Decides the shuffles or halves.
    **arguments
        For an estimator's `fit`, with a row for each of X, such as `sample_weight`. For a result,
        the options of `run` that say where, such as `client`. The default is this process.
    """
    if shuffles is not None and halves is not None:
        raise JobError("give shuffles or halves, not both")
    for name, count in (("shuffles", shuffles), ("halves", halves)):
        if count is not None and not (isinstance(count, Integral) and 1 <= count <= MOST_RERUNS):
            raise JobError(f"{name} must be from 1 to {MOST_RERUNS}, not {count!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise JobError(f"seed must be a whole number, 0 or more, not {seed!r}")

    def plan(settings: Settings | None) -> _Reruns:
        order_free = settings is not None and not settings.has_gates
        on_halves = bool(halves) or (order_free and not shuffles)
        return _Reruns(shuffles or halves or _RERUNS, on_halves, seed)

    if is_estimator(source, X):
        if window is not None or region is not None:
            raise JobError("window and region apply to a result, not to an estimator")
        original = _refitting(source, X, arguments)(None)
        settings = _settings_of(source)
        reruns = plan(settings)
        rerun = _refitting(_halved(source, settings) if reruns.halves else source, X, arguments)
        runs = [reruns.labels(rerun, len(original), run) for run in range(reruns.number)]
        return _compare(pd.DataFrame({"label": original}), runs, reruns.halves)
    if not isinstance(source, StoredResult | str | PathLike):
        raise JobError("expected a result, and no job")
    result = source if isinstance(source, StoredResult) else StoredResult.open(source)
    result = result.window(window)
    if not result.records[0].clustered:
        raise JobError("every observation of the window was set aside, so none can be rerun")
    part = None if region is None else _region(parsed("region", region, box))
    recipe = Recipe.of(original_job(result))
    reruns = plan(recipe.method.settings if isinstance(recipe.method, CoExDBSCANMethod) else None)
    if not result.selection:
        return _of_result(result, recipe, part, reruns, arguments)
    if part:
        raise JobError("region: its clusters are found anew, so a selection cannot apply to them")
    found = _of_result(result.unselected(), recipe, None, reruns, arguments)
    [kept] = result.selection.values()
    return _selected(found, kept)


def _selected(found: Stability, kept: Kept) -> Stability:
    """Every observation was rerun, and only the selected clusters are reported."""
    clusters = found.clusters[kept.mask()].reset_index(drop=True)
    points = found.observations.copy()
    points.loc[kept.hides(points["label"].to_numpy()), ["label", "stability"]] = -1, np.nan
    return replace(found, clusters=clusters, observations=points)


def _of_result(
    result: StoredResult, recipe: Recipe, region: Box | None, reruns: _Reruns, where: Where
) -> Stability:
    recipe.method.prepare()
    keep = partial(_lies_in, region or _region(None))
    table = _table(result, keep)
    threads = _reruns_at_once(recipe, len(table), reruns.number)
    in_process = placement_of(where) == Placement()
    if threads < 1 and in_process:
        raise TooLargeError(
            f"rerunning {len(table):,} observations needs about "
            f"{len(table) * recipe.bytes_per_point / 1e9:.1f} GB more than this machine can spare. "
            "Choose a part of the window with --region, or run on larger workers."
        )

    with temporary_session(where, result.root, max(threads, 1)) as session:
        [window] = stored_observations(result, recipe.columns, keep).read(session)
        recipe = recipe.on_workers(session.workers.executor.task_memory)
        recipe.require_room(window.size, window.title, "choose a part of it with --region")
        numbers = [*range(reruns.number), *([None] if region else [])]
        load = window.load
        if in_process:
            load = cache(load)
            load()  # before the threads start, so that they share one copy
        # One task for each slot, as loading the window is a good part of a rerun.
        size = math.ceil(len(numbers) / session.workers.executor.slots)
        shares = (numbers[start : start + size] for start in range(0, len(numbers), size))
        calls = [partial(_rerun, recipe.method, load, reruns, share) for share in shares]
        runs = list(chain(*session.workers.run_one(window.title, each("rerun", calls))))
    if region:
        table["label"] = runs.pop()
    return _compare(table, runs, reruns.halves)


def _rerun(
    method: Method,
    load: Callable[[], Whole],
    reruns: _Reruns,
    numbers: list[int | None],
) -> list[NDArray]:
    """A window's labels in each of these reruns. None is the window as it is."""
    observations = load().observations
    suited = thinned_method(method, 0.5) if reruns.halves else method

    def cluster(rows: NDArray) -> NDArray:
        return suited.cluster(observations.take(rows)).labels

    return [
        method.cluster(observations).labels
        if number is None
        else reruns.labels(cluster, len(observations), number)
        for number in numbers
    ]


def _settings_of(model: "BaseEstimator") -> Settings | None:
    """Those of a `CoExDBSCAN` that bear on reruns."""
    from coexdbscan.core.estimator import CoExDBSCAN

    if not isinstance(model, CoExDBSCAN):
        return None
    return Settings(model.eps, model.min_samples, constraints=model.constraints or ())


def _halved(model: "BaseEstimator", settings: Settings | None) -> "BaseEstimator":
    from sklearn.base import clone

    given = model.get_params(deep=False)
    counts = [name for name in ("min_samples", "min_cluster_size") if given.get(name)]
    halved = clone(model).set_params(**{name: thinned_count(given[name], 0.5) for name in counts})
    if settings:
        halved.set_params(constraints=thinned(settings, 0.5).constraints)
    return halved


def _refitting(
    model: "BaseEstimator", X: object, arguments: Mapping[str, Any]
) -> Callable[[NDArray | None], NDArray]:
    from scipy.sparse import issparse
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import get_tags, indexable

    def rows_of(given: object, order: NDArray) -> Any:
        [data] = indexable(given)
        if hasattr(data, "iloc"):
            return data.iloc[order]
        return (data if issparse(data) else np.asarray(data))[order]

    def rerun(order: NDArray | None) -> NDArray:
        if order is None:
            return clone(model).fit(X, **arguments).labels_
        rows = rows_of(X, order)
        if get_tags(model).input_tags.pairwise:
            rows = rows_of(rows.T, order).T
        others = {k: rows_of(v, order) if np.ndim(v) else v for k, v in arguments.items()}
        with warnings.catch_warnings():
            # The original run warns of an unmet n_clusters, and once is enough.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return clone(model).fit(rows, **others).labels_

    return rerun


def _region(given: Mapping[str, float] | None) -> Box:
    try:
        return Box.model_validate({} if given is None else given)
    except ValidationError as error:
        raise JobError(f"region: {explain(error)}") from None


def _lies_in(region: Box, chunk: Chunk) -> NDArray[np.bool_]:
    return inside(region, chunk.read("lon"), chunk.read("lat"))


def _table(result: StoredResult, keep: Callable[[Chunk], NDArray]) -> pd.DataFrame:
    """The kept observations of one window, in order of rank."""
    parts = []
    for chunk in result.chunks():
        columns = {name: chunk.read(name) for name in ("index", "lon", "lat", "label")}
        frame = pd.DataFrame({"granule": chunk.read_granules(result.granule_numbers), **columns})
        parts.append(frame[keep(chunk) & (frame["label"] != SET_ASIDE)])
    table = pd.concat(parts)
    if table.empty:
        raise JobError("region: no observation of the window lies in it")
    return table.iloc[np.lexsort((table["index"], table["granule"]))].reset_index(drop=True)


def _reruns_at_once(recipe: Recipe, count: int, reruns: int) -> int:
    """How many this machine has the cores and the memory for."""
    from distributed.system import MEMORY_LIMIT

    held = count * (8 * len(recipe.names) + 4 * reruns + _SCORING_BYTES)
    rerun = count * recipe.bytes_per_point
    return min(int(0.8 * MEMORY_LIMIT - held) // rerun, cpu_count())


def _compare(table: pd.DataFrame, reruns: list[NDArray], halves: bool) -> Stability:
    original = table["label"].to_numpy()
    runs = [original, *reruns]
    agreement, pairs = np.ones((len(runs),) * 2), list(combinations(range(len(runs)), 2))
    with ThreadPoolExecutor(cpu_count()) as pool:
        found = pool.map(lambda pair: clustered_ari(runs[pair[0]], runs[pair[1]]), pairs)
        for (a, b), ari in zip(pairs, found, strict=True):
            agreement[a, b] = agreement[b, a] = ari

    sizes = np.bincount(original + 1)[1:]
    best = np.full((len(reruns), len(sizes)), np.nan)
    total, times = np.zeros(len(original)), np.zeros(len(original), np.uint8)
    for scores, labels in zip(best, reruns, strict=True):
        rows = np.flatnonzero(labels != _ABSENT) if halves else slice(None)
        before = original[rows]
        likeness = _likeness(before, labels[rows])
        total[rows] += likeness
        times[rows] += 1
        np.fmax.at(scores, before[before >= 0], likeness[before >= 0])
    seen = pd.DataFrame(best)  # whose mean and least value leave out NaN
    columns = {"size": sizes, "stability": seen.mean().to_numpy(), "worst": seen.min().to_numpy()}
    clusters = pd.DataFrame({"label": np.arange(len(sizes)), **columns})
    by_row = np.divide(total, times, out=np.full(len(total), np.nan), where=times > 0)
    return Stability(agreement, clusters, table.assign(stability=by_row), halves)


def clustered_ari(first: NDArray, second: NDArray) -> float:
    """The ARI of the observations that both runs had, and that either put in a cluster.

    Noise hardly depends on the rank, so as one more cluster it would pass for agreement. An
    observation that is noise in one run stands alone there.
    """
    clustered = ((first >= 0) | (second >= 0)) & (first != _ABSENT) & (second != _ABSENT)
    if not clustered.any():
        return np.nan
    alone = -1 - np.arange(clustered.sum())
    first, second = (np.where(v < 0, alone, v) for v in (first[clustered], second[clustered]))
    return contingency([pair_keys(first, second)]).adjusted_rand()


def _likeness(first: NDArray, second: NDArray) -> NDArray[np.float64]:
    """The Jaccard index of each observation's two clusters. Noise is like only noise."""
    pair = pd.factorize(pair_keys(first, second))[0]
    both, in_first, in_second = (np.bincount(v)[v] for v in (pair, first + 1, second + 1))
    return np.where(
        (first < 0) | (second < 0), first == second, both / (in_first + in_second - both)
    )
