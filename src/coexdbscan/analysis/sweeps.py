"""Clustering the same observations under every combination of some parameters."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs

from coexdbscan.analysis.options import MOST_COMBINATIONS, parsed, series, threshold
from coexdbscan.analysis.scores import numbered
from coexdbscan.analysis.tally import Scoring, Tally
from coexdbscan.analysis.trial import Spilled, is_estimator, job_of, problem_of, spilled
from coexdbscan.core.constraints import AtLeast, Constraint, Dim, Dims
from coexdbscan.core.dbscan import cluster
from coexdbscan.core.settings import Settings
from coexdbscan.errors import JobError
from coexdbscan.pipeline.files import remove
from coexdbscan.pipeline.hints import nearest_names
from coexdbscan.pipeline.quantities import distance_km
from coexdbscan.pipeline.stages import Stage, Stages, WindowRun, run_stages
from coexdbscan.pipeline.tasks.memory import fitted
from coexdbscan.pipeline.tasks.recipe import Recipe

_TASK_POINTS = 4_000_000  # a task clusters its window under as many settings as make up this
_SMALL = 500_000  # up to this many rows, threads take a combination each instead of sharing one
_TRUTH = object()  # the dimension of a truth that is given as an array


def sweep(
    source: Any,
    X: Any = None,
    *,
    eps: Any = None,
    min_samples: Any = None,
    thresholds: Mapping[str, Any] | None = None,
    truth: Any = None,
    fit: tuple[Any, Any] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Cluster under every combination of the values given, and return one row for each.

    A row has the parameters, `clusters`, and the shares `noise` and `largest`. With a fit it has
    `mse`, and with a truth `ari` and `accuracy`. A job's granules are read once, and no result is
    written. Values may also be text, as on the command line: "100km:300km:50km".

    Args:
        source: A job or a result; or a `CoExDBSCAN`, followed by `X`. It gives all that is not
            swept.
        eps: Values of eps. On the sphere they are in km, or text such as "300 m".
        min_samples: Values of min_samples.
        thresholds: Values for constraints' parameters, as in {"delta": [1e-5, 1e-4]}. Where
            several constraints have that name, "1.delta" is that of the second constraint.
        truth: A variable, feature or column of true classes; or with `X`, an array of them.
        fit: The (x, y) whose least-squares fit within each cluster gives `mse`. The default is
            that of the first constraint with an x and a y.
        options: For a job, those of `run` that say where it runs, `skip_unreadable` and
            `progress`. For an estimator, `sample_weight` and `features`.
    """
    axes = {"eps": eps, "min_samples": min_samples}
    if is_estimator(source, X):
        return _sweep_arrays(source, X, axes, thresholds or {}, truth, fit, options)
    job = job_of(source)
    recipe = Recipe.of(job)
    assert recipe.settings
    values, grid = _grid(recipe.settings, axes, thresholds or {})
    scoring, known = Scoring(_fitted(recipe.settings, fit), truth), recipe.names[1:]
    for field, name in [*(("fit", dim) for dim in scoring.fit), ("truth", truth)]:
        if name is not None and not (isinstance(name, str) and name in known):
            raise JobError(f"{field}: the job stores no {name!r}. {nearest_names(name, known)}")
    totals = np.zeros((len(grid), len(Tally._fields)))
    with spilled(job, **options) as data:
        work = _work(data, recipe, grid, scoring)
        for rows, tallies in run_stages(data.pool, work, data.progress):
            totals[rows] += tallies
    return _table(values, totals, scoring)


def _sweep_arrays(
    model: Any,
    X: Any,
    axes: dict[str, Any],
    thresholds: Mapping[str, Any],
    truth: Any,
    fit: Any,
    options: dict[str, Any],
) -> pd.DataFrame:
    if isinstance(truth, str):
        if truth not in (names := list(getattr(X, "columns", []))):
            hint = nearest_names(truth, map(str, names))
            raise JobError(f"truth: X has no column {truth!r}. {hint}")
        model, extra = copy(model), getattr(model, "subspace", None) or {}
        if getattr(model, "spatial_dims", ()) is None:  # the answer is no part of the distance
            others = (k for k, name in enumerate(names) if name != truth and name not in extra)
            model.spatial_dims = [k for k in others if k not in extra]
        truth = X[truth]
    points, settings, columns, weights = problem_of(model, X, **options)
    classes = None if truth is None else numbered(truth, "truth", len(points))
    values, grid = _grid(settings, axes, thresholds)
    scoring = Scoring(_fitted(settings, fit), None if truth is None else _TRUTH)
    threads = effective_n_jobs(model.n_jobs)
    side_by_side = threads if len(points) <= _SMALL else 1

    def tally(each: Settings) -> Tally:
        labels = cluster(points, each, columns, weights, threads // side_by_side).labels
        return scoring.of_labels(labels, lambda d: classes if d is _TRUTH else columns(d))  # type: ignore[arg-type,return-value]

    tallies = [tally(grid[0])]  # alone, as it compiles what the others need
    with ThreadPoolExecutor(side_by_side) as pool:
        tallies += pool.map(tally, grid[1:])
    return _table(values, np.array(tallies), scoring)


def _fitted(settings: Settings, fit: Any) -> tuple[Any, ...]:
    if fit is None:
        return next(((*x, y) for x, y in settings.regressions()), ())
    if not isinstance(fit, list | tuple) or len(fit) != 2:
        raise JobError(f"fit: expected (x, y), not {fit!r}")
    return (*fit[0], fit[1]) if isinstance(fit[0], list | tuple) else tuple(fit)


def _listed(name: str, values: Any, parse: Callable[[str], Any]) -> Sequence[Any]:
    if isinstance(values, str):
        return parsed(name, values, lambda text: series(text, parse))
    if not isinstance(values, Iterable):
        return [values]
    if not len(values := values if isinstance(values, range) else list(values)):
        raise JobError(f"{name}: there are no values to try")
    return values if isinstance(values, range) else [parsed(name, each, parse) for each in values]


def _grid(
    settings: Settings, axes: dict[str, Any], thresholds: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[Settings]]:
    """Every combination, as a table of values and as checked settings."""
    targets = [_target(settings, name) for name in thresholds]
    given = [(name, getattr(settings, name) if v is None else v) for name, v in axes.items()]
    parsers = {
        "eps": distance_km if settings.metric == "great_circle" else float,
        "min_samples": int,
    }
    lists = [_listed(name, values, parsers[name]) for name, values in given]
    lists += [_listed(name, values, threshold) for name, values in thresholds.items()]
    if (count := math.prod(map(len, lists))) > MOST_COMBINATIONS:
        raise JobError(f"a sweep has at most {MOST_COMBINATIONS:,} combinations, not {count:,}")
    rows, grid = list(product(*lists)), []
    for eps, min_samples, *values in rows:
        changes = list(zip(targets, values, strict=True))
        constraints = [_changed(each, changes) for each in settings.constraints]
        grid.append(replace(settings, eps=eps, min_samples=min_samples, constraints=constraints))
    return pd.DataFrame(rows, columns=[*axes, *thresholds]), grid


def _target(settings: Settings, name: str) -> tuple[Constraint, str]:
    """The constraint and the field that a threshold's name stands for."""
    members = (member for each in settings.constraints for member in each.members())
    known = {
        f"{number}.{field}": (member, field)
        for number, member in enumerate(members)
        for field, value in member.fields().items()
        if isinstance(value, Real) and member._types[field] not in (Dim, Dims)
    }
    fitting = [key for key, (_, field) in known.items() if name in (key, field)]
    if len(fitting) > 1:
        raise JobError(f"several constraints have a {name}: choose {' or '.join(fitting)}")
    if not fitting:
        fields = {field for _, field in known.values()}
        raise JobError(f"no constraint has a threshold {name!r}. {nearest_names(name, fields)}")
    return known[fitting[0]]


def _changed(constraint: Any, changes: list[tuple[tuple[Constraint, str], Any]]) -> Constraint:
    if isinstance(constraint, AtLeast):
        return AtLeast(constraint.k, [_changed(each, changes) for each in constraint.constraints])
    return replace(constraint, **{field: v for (of, field), v in changes if of is constraint})


def _work(
    data: Spilled, recipe: Recipe, grid: list[Settings], scoring: Scoring
) -> Iterator[tuple[slice, Stages]]:
    """Stages that return the tallies of one window for some rows of the grid."""
    folder, memory = data.folder, data.pool.task_memory
    recipe = fitted(recipe, memory)
    runs = [
        WindowRun(recipe, w, title, folder, folder, memory) for title, w in data.windows.items()
    ]
    for run in runs:
        run.refuse_if_too_large()
    fair_share = -(-len(grid) * len(runs) // (4 * data.pool.slots))
    for number, run in enumerate(runs):
        if recipe.is_one_tile(count := run.window.observations):
            size = max(min(_TASK_POINTS // count, fair_share), 1)
            for start in range(0, len(grid), size):
                yield slice(start, start + size), _whole(run, grid[start : start + size], scoring)
            continue
        for row, settings in enumerate(grid):
            own = folder / f"tiles-{number}-{row}"
            changed = replace(recipe, settings=settings)
            tiled = replace(run, recipe=changed, scratch=own, group=own / "group")
            yield slice(row, row + 1), _tiled(tiled, scoring)


def _whole(run: WindowRun, grid: list[Settings], scoring: Scoring) -> Stages:
    [tallies] = yield Stage("sweep", scoring.of_window, [(run.recipe, run.window, grid)])
    return tallies


def _tiled(run: WindowRun, scoring: Scoring) -> Stages:
    outcome = yield from run.stages()
    tallies = yield Stage("sweep", scoring.of_group, [(run.group, outcome)])
    remove(run.scratch)
    return tallies


def _table(values: pd.DataFrame, totals: Any, scoring: Scoring) -> pd.DataFrame:
    total = pd.DataFrame(totals, columns=Tally._fields)
    shares = total.div(total["observations"], axis=0)
    values["clusters"] = total["clusters"].astype(int)
    values[["noise", "largest"]] = shares[["noise", "largest"]]
    if scoring.fit:
        values["mse"] = total["squared_residuals"] / (total["observations"] - total["noise"])
    if scoring.truth is not None:
        values[["ari", "accuracy"]] = shares[["ari", "accuracy"]]
    return values
