"""Clustering the same observations under every combination of some parameters."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray

from coexdbscan.analysis.holdout import check
from coexdbscan.analysis.holdout.check import Fit
from coexdbscan.analysis.holdout.split import Fits, Splits
from coexdbscan.analysis.holdout.table import mean_errors
from coexdbscan.analysis.options import MOST_COMBINATIONS, parsed, parser_of, series
from coexdbscan.analysis.scores import numbered
from coexdbscan.analysis.subjects import Options, Subject, is_estimator, job_of, problem_of
from coexdbscan.analysis.tally import Scoring, Tally
from coexdbscan.analysis.variants import with_settings
from coexdbscan.core.clustering import cluster
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.execution.stages import Stages, Work, once
from coexdbscan.job.hints import nearest_names
from coexdbscan.job.quantities import distance_km
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.method import Method
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.temporary import cluster_and_score, read_once
from coexdbscan.pipeline.windows.window import Window

if TYPE_CHECKING:
    from coexdbscan.core.estimator import CoExDBSCAN

Values = float | str | Iterable[float | str]

_TASK_POINTS = 4_000_000  # a task clusters its window under as many settings as make up this
_SMALL = 500_000  # up to this many rows, threads take a combination each instead of sharing one
_TRUTH = object()  # the dimension of a truth that is given as an array


def sweep(
    source: Subject,
    X: Any = None,
    *,
    eps: Values | None = None,
    min_samples: Values | None = None,
    min_cluster_size: Values | None = None,
    thresholds: Mapping[str, Values] | None = None,
    truth: str | ArrayLike | None = None,
    fit: Fit | None = None,
    held_out: bool | None = None,
    block_size: float | str | None = None,
    skip_unreadable: bool = False,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Cluster under every combination of the values given, and return one row for each.

    A row has the parameters, `clusters`, and the shares `noise` and `largest`. With a fit it has
    `mse`, and with a truth `ari` and `accuracy`. A job's granules are read once, and no result is
    written. Values may also be text, as on the command line: "100km:300km:50km".

    Parameters
    ----------
    source
        A job or a result; or a `CoExDBSCAN`, followed by `X`. It gives all that is not swept.
    eps
        Values of eps. On the sphere they are in km, or text such as "300 m".
    min_samples
        Values of min_samples.
    min_cluster_size
        Values of min_cluster_size.
    thresholds
        Values for constraints' parameters, as in {"delta": [1e-5, 1e-4]} or
        {"n_clusters": [20, 40]}. Where several constraints have that name, "1.delta" is that of
        the second constraint.
    truth
        A variable, feature or column of true classes; or with `X`, an array of them.
    fit
        The (x, y) whose least-squares fit within each cluster gives `mse`. The default is that of
        the first constraint with an x and a y.
    held_out
        Add each fit's errors and gains on held-out points and blocks, as `held_out_error` gives
        them. Each row is then clustered three times. The default is to do so under a merge
        constraint, or with a `block_size`. A gain is no evidence of borders.
    block_size
        The side of a held-out block, as in `held_out_error`.
    skip_unreadable
        Report a job's granules that cannot be read, and go on.
    **options
        For a job, those of `run` that say where, such as `client`. For an estimator,
        `sample_weight` and `features`.
    """
    axes = {"eps": eps, "min_samples": min_samples}
    if min_cluster_size is not None:
        axes["min_cluster_size"] = min_cluster_size
    if held_out is None and block_size is not None:
        held_out = True
    if is_estimator(source, X):
        return _sweep_arrays(
            source, X, axes, thresholds or {}, truth, fit, held_out, block_size, options
        )
    job = job_of(source)
    recipe = Recipe.of(job)
    settings = check.settings_of(recipe)
    values, combinations = _grid(settings.parameters(), distance_km, axes, thresholds or {})
    grid = [settings.varied(changes) for changes in combinations]
    fits = check.stored_fits(recipe, fit)
    predicted = _predicted(settings, fits, held_out)
    [draw] = check.draws_of(settings, block_size)
    if truth is not None:
        check.require_stored(recipe, "truth", truth)
    scoring = Scoring(_first(fits), None if truth is None else str(truth))
    totals, errors = np.zeros((len(grid), len(Tally._fields))), None
    with read_once(job, options, skip_unreadable) as (session, recipe, windows):
        workers = session.workers
        if predicted:
            try:
                areas = check.choose_areas(workers, recipe, windows, grid[0])
                errors = check.score_areas(workers, recipe, areas, grid, predicted, [draw])
                check.require_blocks(errors, block_size)
            except TooLargeError as error:
                if held_out:
                    raise
                workers.progress.note(f"The sweep has no held-out error: {error}")
        assert isinstance(recipe.method, CoExDBSCANMethod)
        methods: list[Method] = [with_settings(recipe.method, each) for each in grid]
        for rows, tallies in workers.run(_work(session, recipe, windows, methods, scoring)):
            totals[rows] += tallies
    return _table(values, totals, scoring, errors)


def _sweep_arrays(
    model: "CoExDBSCAN",
    X: Any,
    axes: Mapping[str, Values | None],
    thresholds: Mapping[str, Values],
    truth: str | ArrayLike | None,
    fit: Fit | None,
    held_out: bool | None,
    block_size: float | str | None,
    options: Options,
) -> pd.DataFrame:
    if isinstance(truth, str):
        names = list(getattr(X, "columns", []))
        if truth not in names:
            hint = nearest_names(truth, map(str, names))
            raise JobError(f"truth: X has no column {truth!r}. {hint}")
        model, extra = copy(model), getattr(model, "subspace", None) or {}
        if getattr(model, "spatial_dims", ()) is None:  # the answer is no part of the distance
            others = (k for k, name in enumerate(names) if name != truth and name not in extra)
            model.spatial_dims = [k for k in others if k not in extra]
        truth = X[truth]
    problem = problem_of(model, X, options)
    points, settings, columns, weights = problem
    classes = None if truth is None else numbered(truth, "truth", len(points))
    parse_eps = distance_km if settings.metric == "great_circle" else float
    values, combinations = _grid(settings.parameters(), parse_eps, axes, thresholds)
    grid = [settings.varied(changes) for changes in combinations]
    fits = check.fits_of(settings, fit)
    predicted = _predicted(settings, fits, held_out)
    [draw] = check.draws_of(settings, block_size)
    scoring = Scoring(_first(fits), None if truth is None else _TRUTH)
    threads = effective_n_jobs(model.n_jobs)
    side_by_side = threads if len(points) <= _SMALL else 1

    def column(dim: Hashable) -> NDArray:
        return classes if dim is _TRUTH and classes is not None else columns(dim)

    def tally(each: Settings) -> Tally:
        labels = cluster(points, each, columns, weights, threads // side_by_side).labels
        return scoring.of_labels(labels, column)

    tallies = [tally(grid[0])]  # alone, as it compiles what the others need
    errors = None
    with ThreadPoolExecutor(side_by_side) as pool:
        tallies += pool.map(tally, grid[1:])
        if predicted:
            score = partial(Splits(problem, predicted, draw).score, threads=threads // side_by_side)
            errors = np.array(list(pool.map(score, grid)))
            check.require_blocks(errors, block_size)
    return _table(values, np.array(tallies), scoring, errors)


def _first(fits: Fits) -> tuple[Hashable, ...]:
    return next(((*x, y) for x, y in fits), ())


def _predicted(settings: Settings, fits: Fits, held_out: bool | None) -> Fits:
    """The fits that get a held-out error."""
    if held_out is None:
        return fits if settings.merge else []
    return check.require_fits(fits) if held_out else []


def _listed(name: str, values: Values, parse: Callable[[str], float]) -> Sequence[float]:
    if isinstance(values, str):
        return parsed(name, values, lambda text: series(text, parse))
    if not isinstance(values, Iterable):
        return [values]
    # A range stays one, so that it is refused before it is listed if it is too long.
    listed = values if isinstance(values, range) else [parsed(name, v, parse) for v in values]
    if not listed:
        raise JobError(f"{name}: there are no values to try")
    return listed


def _grid(
    parameters: Mapping[str, float],
    parse_eps: Callable[[str], float],
    axes: Mapping[str, Values | None],
    thresholds: Mapping[str, Values],
) -> tuple[pd.DataFrame, list[dict[str, float]]]:
    """Every combination, as a table and as changes to the parameters."""
    names = [*axes, *(_full_name(parameters, name) for name in thresholds)]
    parsers = {"eps": parse_eps, "min_samples": int, "min_cluster_size": int}
    lists = [_listed(n, parameters[n] if v is None else v, parsers[n]) for n, v in axes.items()]
    lists += [_listed(name, values, parser_of(name)) for name, values in thresholds.items()]
    count = math.prod(map(len, lists))
    if count > MOST_COMBINATIONS:
        raise JobError(f"a sweep has at most {MOST_COMBINATIONS:,} combinations, not {count:,}")
    rows = list(product(*lists))
    table = pd.DataFrame(rows, columns=[*axes, *thresholds])
    return table, [dict(zip(names, row, strict=True)) for row in rows]


def _full_name(parameters: Mapping[str, float], name: str) -> str:
    """Such as `1.delta` for `delta`, if only the second constraint has one."""
    fields = {key: key.partition(".")[2] for key in parameters if "." in key}
    fitting = [key for key, field in fields.items() if name in (key, field)]
    if len(fitting) > 1:
        raise JobError(f"several constraints have a {name}: choose {' or '.join(fitting)}")
    if not fitting:
        hint = nearest_names(name, set(fields.values()))
        raise JobError(f"no constraint has a threshold {name!r}. {hint}")
    return fitting[0]


def _work(
    session: Session, recipe: Recipe, windows: list[Window], methods: list[Method], scoring: Scoring
) -> Iterator[Work[tuple[slice, list[Tally]]]]:
    """Each piece of work tallies one window for some rows of the grid."""

    def whole(window: Window, rows: slice) -> Stages[tuple[slice, list[Tally]]]:
        return rows, (yield from once("sweep", partial(scoring.of_window, window, methods[rows])))

    def tiled(window: Window, row: int) -> Stages[tuple[slice, list[Tally]]]:
        folder = session.scratch / f"tiles-{window.start}-{row}"
        varied = replace(recipe, method=methods[row])
        tally = yield from cluster_and_score(varied, window, folder, scoring.of_chunks)
        return slice(row, row + 1), [tally]

    fair_share = -(-len(methods) * len(windows) // (4 * session.workers.executor.slots))
    for window in windows:
        if recipe.is_one_tile(window.size):
            size = max(min(_TASK_POINTS // window.size, fair_share), 1)
            starts = range(0, len(methods), size)
            yield from (Work(window.title, whole(window, slice(k, k + size))) for k in starts)
        else:
            yield from (Work(window.title, tiled(window, row)) for row in range(len(methods)))


def _table(
    values: pd.DataFrame, totals: NDArray, scoring: Scoring, errors: NDArray | None
) -> pd.DataFrame:
    total = pd.DataFrame(totals, columns=Tally._fields)
    shares = total.div(total["observations"], axis=0)
    values["clusters"] = total["clusters"].astype(int)
    values[["noise", "largest"]] = shares[["noise", "largest"]]
    if scoring.fit:
        values["mse"] = total["squared_residuals"] / (total["observations"] - total["noise"])
    if errors is not None:
        for number, of_fit in enumerate(errors.transpose(2, 1, 0, 3)):
            suffix = f"_{number + 1}" if number else ""
            for name, column in mean_errors(of_fit).items():
                values[name + suffix] = column
    if scoring.truth is not None:
        values[["ari", "accuracy"]] = shares[["ari", "accuracy"]]
    return values
