"""How much a clustering depends on the rank, which is the order of its observations."""

import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, combinations
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from joblib import cpu_count
from numpy.typing import NDArray
from pydantic import ValidationError

from coexdbscan.analysis.options import box, parsed
from coexdbscan.analysis.scores import contingency, pair_keys
from coexdbscan.analysis.subjects import Options, is_estimator
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.stages import each
from coexdbscan.granules.reader import inside
from coexdbscan.job.input import Box
from coexdbscan.job.model import Job
from coexdbscan.job.schema import explain
from coexdbscan.pipeline.methods.method import Method
from coexdbscan.pipeline.observations import Observations
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.reread import stored_observations
from coexdbscan.pipeline.session import Where, placement_of, temporary_session
from coexdbscan.pipeline.stored_job import stored_job
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.commits import differences
from coexdbscan.store.result import Moment, StoredResult
from coexdbscan.text import counted

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

MOST_SHUFFLES = 100
BELIEVABLE = 0.75
_SCORING_BYTES = 120  # for each observation


@dataclass(frozen=True, repr=False)
class Stability:
    """Scores are Jaccard indices, averaged over the shuffles: 1 is the same members every time.

    Attributes
    ----------
    agreement
        The ARI between every two runs, over the observations that either put in a cluster, and NaN
        if there are none. Run 0 is the original, and the others shuffles.
    clusters
        One row per original cluster: `label`, `size`, and its `stability` and `worst` score against
        the cluster most like it in each shuffle.
    observations
        One row each, with `label` and `stability`: how like its original cluster is the one that
        holds it in a shuffle. For noise, how often it stays noise. Those of a result also have
        `granule`, `index`, `lon` and `lat`.
    """

    agreement: NDArray[np.float64]
    clusters: pd.DataFrame
    observations: pd.DataFrame

    @property
    def ari(self) -> NDArray[np.float64]:
        """The ARI of each distinct pair of runs."""
        return self.agreement[np.triu_indices(len(self.agreement), 1)]

    def __repr__(self) -> str:
        if np.isnan(self.ari).all():
            return "No run has a cluster, so there is nothing to compare."
        firm = self.clusters[self.clusters["stability"] >= BELIEVABLE]
        return (
            f"The original and {counted(len(self.agreement) - 1, 'shuffle')} agree at an ARI of "
            f"{np.nanmean(self.ari):.2f} ({np.nanmin(self.ari):.2f} to {np.nanmax(self.ari):.2f}), "
            "noise aside.\n"
            f"Stability is {BELIEVABLE} or more in {len(firm):,} of "
            f"{counted(len(self.clusters), 'cluster')}, with "
            f"{firm['size'].sum() / len(self.observations):.1%} of the observations."
        )


def stability(
    source: "StoredResult | str | PathLike[str] | BaseEstimator",
    X: Any = None,
    *,
    window: Moment | None = None,
    region: Mapping[str, float] | str | None = None,
    shuffles: int = 10,
    seed: int = 0,
    **arguments: Unpack[Options],
) -> Stability:
    """Cluster again under shuffles of the rank, and compare the runs.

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
        How many reruns, up to 100.
    seed
        Decides the shuffles.
    **arguments
        For an estimator's `fit`, with a row for each of X, such as `sample_weight`. For a result,
        the options of `run` that say where, such as `client`. The default is this process.
    """
    if not isinstance(shuffles, Integral) or not 1 <= shuffles <= MOST_SHUFFLES:
        raise JobError(f"shuffles must be from 1 to {MOST_SHUFFLES}, not {shuffles!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise JobError(f"seed must be a whole number, 0 or more, not {seed!r}")
    if is_estimator(source, X):
        if window is not None or region is not None:
            raise JobError("window and region apply to a result, not to an estimator")
        rerun = _refitting(source, X, arguments)
        original = rerun(None)
        runs = [_shuffled(rerun, len(original), seed, number) for number in range(shuffles)]
        return _compare(pd.DataFrame({"label": original}), runs)
    if not isinstance(source, StoredResult | str | PathLike):
        raise JobError("expected a result, and no job")
    result = source if isinstance(source, StoredResult) else StoredResult.open(source)
    result = result.window(window)
    part = None if region is None else _region(parsed("region", region, box))
    return _of_result(result, part, shuffles, seed, arguments)


def _of_result(
    result: StoredResult, region: Box | None, shuffles: int, seed: int, where: Where
) -> Stability:
    recipe = Recipe.of(_original_job(result))
    recipe.method.prepare()
    keep = partial(_lies_in, region or _region(None))
    table = _table(result, keep)
    threads = _reruns_at_once(recipe, len(table), shuffles)
    in_process = placement_of(where) == Placement()
    if threads < 1 and in_process:
        raise TooLargeError(
            f"rerunning {len(table):,} observations needs about "
            f"{len(table) * recipe.bytes_per_point / 1e9:.1f} GB more than this machine can spare. "
            "Choose a part of the window with --region, or run on larger workers."
        )

    with temporary_session(where, result.path, max(threads, 1)) as session:
        [window] = stored_observations(result, recipe.columns, keep).read(session)
        recipe = recipe.on_workers(session.workers.executor.task_memory)
        recipe.require_room(window.size, window.title, "choose a part of it with --region")
        numbers = [*range(shuffles), *([None] if region else [])]
        load = window.load
        if in_process:
            load = cache(load)
            load()  # before the threads start, so that they share one copy
        # One task for each slot, as loading the window is a good part of a rerun.
        size = math.ceil(len(numbers) / session.workers.executor.slots)
        shares = (numbers[start : start + size] for start in range(0, len(numbers), size))
        calls = [partial(_rerun, recipe.method, load, seed, share) for share in shares]
        runs = list(chain(*session.workers.run_one(window.title, each("rerun", calls))))
    if region:
        table["label"] = runs.pop()
    return _compare(table, runs)


def _rerun(
    method: Method,
    load: Callable[[], tuple[Observations, Observations]],
    seed: int,
    numbers: list[int | None],
) -> list[NDArray]:
    """A window's labels under each of these shuffles. None leaves the rank as it is."""
    observations, _ = load()

    def cluster(order: NDArray) -> NDArray:
        return method.cluster(observations.take(order)).labels

    return [
        method.cluster(observations).labels
        if number is None
        else _shuffled(cluster, len(observations), seed, number)
        for number in numbers
    ]


def _shuffled(
    cluster: Callable[[NDArray], NDArray], count: int, seed: int, number: int
) -> NDArray[np.int32]:
    order = np.random.default_rng([seed, number]).permutation(count)
    labels = np.empty(count, np.int32)
    labels[order] = cluster(order)
    return labels


def _original_job(result: StoredResult) -> Job:
    """The result's job, whose own constraints are imported as they are today."""
    job = stored_job(result)
    if any(differences(result.manifest.identity, json.loads(json.dumps(job.identity())))):
        raise JobError(
            f"the code of a constraint has changed since {result.path} was made, so reruns could "
            "not be compared with it. Restore the code, or run the job again with --overwrite"
        )
    return job


def _refitting(
    model: "BaseEstimator", X: object, arguments: Mapping[str, Any]
) -> Callable[[NDArray | None], NDArray]:
    from scipy.sparse import issparse
    from sklearn.base import clone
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
        parts.append(frame[keep(chunk)])
    table = pd.concat(parts)
    if table.empty:
        raise JobError("region: no observation of the window lies in it")
    return table.iloc[np.lexsort((table["index"], table["granule"]))].reset_index(drop=True)


def _reruns_at_once(recipe: Recipe, count: int, shuffles: int) -> int:
    """How many this machine has the cores and the memory for."""
    from distributed.system import MEMORY_LIMIT

    held = count * (8 * len(recipe.names) + 4 * shuffles + _SCORING_BYTES)
    rerun = count * recipe.bytes_per_point
    return min(int(0.8 * MEMORY_LIMIT - held) // rerun, cpu_count())


def _compare(table: pd.DataFrame, shuffled: list[NDArray]) -> Stability:
    original, shuffles = table["label"].to_numpy(), len(shuffled)
    runs = [original, *shuffled]
    agreement, pairs = np.ones((len(runs),) * 2), list(combinations(range(len(runs)), 2))
    with ThreadPoolExecutor(cpu_count()) as pool:
        found = pool.map(lambda pair: _clustered_ari(runs[pair[0]], runs[pair[1]]), pairs)
        for (a, b), ari in zip(pairs, found, strict=True):
            agreement[a, b] = agreement[b, a] = ari

    sizes = np.bincount(original + 1)[1:]
    best, total = np.zeros((shuffles, len(sizes))), np.zeros(len(original))
    for scores, labels in zip(best, runs[1:], strict=True):
        likeness = _likeness(original, labels)
        total += likeness
        np.maximum.at(scores, original[original >= 0], likeness[original >= 0])
    columns = {"size": sizes, "stability": best.mean(axis=0), "worst": best.min(axis=0)}
    clusters = pd.DataFrame({"label": np.arange(len(sizes)), **columns})
    return Stability(agreement, clusters, table.assign(stability=total / shuffles))


def _clustered_ari(first: NDArray, second: NDArray) -> float:
    """The ARI of the observations that either run put in a cluster.

    Noise hardly depends on the rank, so as one more cluster it would pass for agreement. An
    observation that is noise in one run stands alone there.
    """
    clustered = (first >= 0) | (second >= 0)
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
