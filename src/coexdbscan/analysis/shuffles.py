"""How much a clustering depends on the rank, which is the order of its observations."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from numpy.typing import NDArray
from pydantic import ValidationError

from coexdbscan.analysis.options import box, parsed
from coexdbscan.analysis.scores import contingency, pair_keys
from coexdbscan.analysis.trial import is_estimator
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.pipeline.granules.reader import inside
from coexdbscan.pipeline.job import Job
from coexdbscan.pipeline.job.input import Region
from coexdbscan.pipeline.job.schema import explain
from coexdbscan.pipeline.store.result import Result, open_result
from coexdbscan.pipeline.store.summary import counted
from coexdbscan.pipeline.tasks.memory import bytes_per_point
from coexdbscan.pipeline.tasks.observations import Observations
from coexdbscan.pipeline.tasks.recipe import Recipe

MOST_SHUFFLES = 100
BELIEVABLE = 0.75
_SCORING_BYTES = 120  # for each observation


@dataclass(frozen=True, repr=False)
class Stability:
    """Scores are Jaccard indices, averaged over the shuffles: 1 is the same members every time.

    Attributes:
        agreement: The ARI between every two runs, over the observations that either put in a
            cluster, and NaN if there are none. Run 0 is the original, and the others shuffles.
        clusters: One row per original cluster: `label`, `size`, and its `stability` and `worst`
            score against the cluster most like it in each shuffle.
        observations: One row each, with `label` and `stability`: how like its original cluster
            is the one that holds it in a shuffle. For noise, how often it stays noise. Those of
            a result also have `granule`, `index`, `lon` and `lat`.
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
    source: Any,
    X: Any = None,
    *,
    window: Any = None,
    region: Mapping[str, float] | str | None = None,
    shuffles: int = 10,
    seed: int = 0,
    **arguments: Any,
) -> Stability:
    """Cluster again under shuffles of the rank, in this process, and compare the runs.

    Args:
        source: A result or its path; or an estimator, followed by `X`.
        window: The start of a result's window. It may be left out if there is one.
        region: Use only this part of the window, given as a job's `input.region` is, or as
            "WEST,EAST,SOUTH,NORTH". The original is then that part clustered alone, in its own
            rank.
        shuffles: How many reruns, up to 100.
        seed: Decides the shuffles.
        arguments: For an estimator's `fit`, with a row for each of X, such as `sample_weight`.
    """
    if not isinstance(shuffles, Integral) or not 1 <= shuffles <= MOST_SHUFFLES:
        raise JobError(f"shuffles must be from 1 to {MOST_SHUFFLES}, not {shuffles!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise JobError(f"seed must be a whole number, 0 or more, not {seed!r}")
    if is_estimator(source, X):
        if window is not None or region is not None:
            raise JobError("window and region apply to a result, not to an estimator")
        rerun = _refitting(source, X, arguments)
        return _compare(pd.DataFrame({"label": rerun(None)}), rerun, shuffles, seed, 1)
    if arguments or not isinstance(source, Result | str | PathLike):
        raise JobError(f"expected a result, and no {', '.join(arguments) or 'job'}")
    result = (source if isinstance(source, Result) else open_result(source)).window(window)
    recipe = Recipe.of(_original_job(result))
    table, observations, threads = _load(
        result, recipe, _region(parsed("region", region, box)), shuffles
    )
    if region is not None:
        table["label"] = recipe.cluster(observations).labels
    return _compare(
        table,
        lambda order: recipe.cluster(observations.take(order)).labels,
        shuffles,
        seed,
        threads,
    )


def _original_job(result: Result) -> Job:
    """The result's job, whose own constraints are imported as they are today."""
    job = result.job
    if not _agrees(result.manifest.identity["clustering"], job.identity()["clustering"]):
        raise JobError(
            f"the code of a constraint has changed since {result.path} was made, so reruns could "
            "not be compared with it. Restore the code, or run the job again with --overwrite"
        )
    return job


def _agrees(stored: object, current: object) -> bool:
    """Whether JSON data is equal, apart from keys that an earlier version did not store."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(_agrees(value, current.get(key)) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(current, list | tuple):
        return len(stored) == len(current) and all(map(_agrees, stored, current))
    return stored == current


def _refitting(model: Any, X: Any, arguments: dict[str, Any]) -> Callable[[Any], NDArray]:
    from sklearn.base import clone
    from sklearn.utils import _safe_indexing, get_tags, indexable

    def rerun(order: NDArray | None) -> NDArray:
        if order is None:
            return clone(model).fit(X, **arguments).labels_
        rows = _safe_indexing(indexable(X)[0], order)
        if get_tags(model).input_tags.pairwise:
            rows = _safe_indexing(rows, order, axis=1)
        others = {k: _safe_indexing(v, order) if np.ndim(v) else v for k, v in arguments.items()}
        return clone(model).fit(rows, **others).labels_

    return rerun


def _region(given: Mapping[str, float] | None) -> Region:
    try:
        return Region.model_validate({} if given is None else given)
    except ValidationError as error:
        raise JobError(f"region: {explain(error)}") from None


def _load(
    result: Result, recipe: Recipe, region: Region, shuffles: int
) -> tuple[pd.DataFrame, Observations, int]:
    """A window's table and observations in order of rank, and how many reruns fit at once."""
    from distributed.system import MEMORY_LIMIT

    chunks = list(result.chunks())
    kept = [inside(region, chunk.read("lon"), chunk.read("lat")) for chunk in chunks]
    if not (count := sum(int(rows.sum()) for rows in kept)):
        raise JobError("region: no observation of the window lies in it")
    held = count * (8 * len(recipe.names) + 4 * shuffles + _SCORING_BYTES)
    rerun = count * bytes_per_point(recipe)
    if (threads := int(0.8 * MEMORY_LIMIT - held) // rerun) < 1:
        raise TooLargeError(
            f"rerunning {count:,} observations needs about {(held + rerun) / 1e9:.1f} GB, of this "
            f"machine's {MEMORY_LIMIT / 1e9:.1f} GB. Choose a part of the window with --region."
        )

    def read(name: str) -> NDArray:
        return np.concatenate([c.read(name)[rows] for c, rows in zip(chunks, kept, strict=True)])

    granule, index = read("granule"), read("index")
    order = np.lexsort((index, granule))
    columns = np.empty((len(recipe.names), count), np.int64)
    columns[0] = np.arange(count)
    for column, name in zip(columns[1:], recipe.names[1:], strict=True):
        column[:] = read(name).view(np.int64)[order]
    observations = Observations(recipe.names, columns)
    numbers = {name: number for number, name in enumerate(result.catalog)}
    table = {
        "granule": np.array([numbers[name] for name in chunks[0].granules()])[granule[order]],
        "index": index[order],
        **{name: observations[name] for name in ("lon", "lat")},
        "label": read("label")[order],
    }
    return pd.DataFrame(table), observations, min(threads, cpu_count())


def _compare(
    table: pd.DataFrame, rerun: Callable[[Any], NDArray], shuffles: int, seed: int, threads: int
) -> Stability:
    original = table["label"].to_numpy()

    def shuffled(number: int) -> NDArray[np.int32]:
        order = np.random.default_rng([seed, number]).permutation(len(original))
        labels = np.empty(len(order), np.int32)
        labels[order] = rerun(order)
        return labels

    agreement, pairs = np.ones((shuffles + 1,) * 2), list(combinations(range(shuffles + 1), 2))
    with ThreadPoolExecutor(threads) as pool:
        runs = [original, *pool.map(shuffled, range(shuffles))]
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
