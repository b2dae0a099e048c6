"""Held-out error of a job, a result or an estimator, beside that of position alone."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import product
from numbers import Integral, Real
from typing import Unpack

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray

from coexdbscan.analysis.chunkwise import threads_for
from coexdbscan.analysis.holdout import split
from coexdbscan.analysis.holdout.areas import (
    Area,
    choose_windows,
    lies_in,
    score_area,
    stored_density,
)
from coexdbscan.analysis.holdout.draws import Draw
from coexdbscan.analysis.holdout.split import Fits, Splits
from coexdbscan.analysis.holdout.table import table_of
from coexdbscan.analysis.options import parsed
from coexdbscan.analysis.samples import choose_boxes
from coexdbscan.analysis.subjects import (
    Options,
    Subject,
    is_estimator,
    job_of,
    original_job,
    problem_of,
)
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.errors import JobError, ResultError
from coexdbscan.execution.stages import Workers, each
from coexdbscan.job.hints import nearest_names
from coexdbscan.job.quantities import distance_km
from coexdbscan.partitioning.cells import GLOBE
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Session, temporary_session
from coexdbscan.pipeline.sources.results import read_together, stored_observations
from coexdbscan.pipeline.temporary import read_once
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.result import StoredResult

Fit = tuple[Hashable | Sequence[Hashable], Hashable]

MOST_SPLITS = 100
_THREADS = 2  # for a result, in this process


def held_out_error(
    source: Subject,
    X: ArrayLike | None = None,
    *,
    fit: Fit | None = None,
    splits: int = 1,
    seed: int = 0,
    block_size: float | str | None = None,
    skip_unreadable: bool = False,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Measure whether clusters predict new observations better than position alone does.

    It clusters a random 80% of the observations, gives each of the rest the label of the nearest
    one in a cluster, and predicts its y from that cluster's fit. Then it does the same for k-means
    on position, with as many clusters. It repeats both with a fifth of the observations held out
    in spatial blocks. A job or result of over 400,000 observations is sampled.

    A gain is no evidence of borders: a smooth field with none gains too, though less on blocks.
    For that, see `evidence` in `result.borders()` or in an estimator's `borders_`.

    Parameters
    ----------
    source
        A job or a result; or a `CoExDBSCAN`, followed by `X`.
    fit
        The (x, y) to predict. The default is every fit of the constraints.
    splits
        How many random splits to average over, up to 100. Five hold out every block once.
    seed
        Decides the splits.
    block_size
        The side of a block, in the unit of eps. On the sphere that is km, or text such as "300 m".
        The default cuts each window, or sampled part of one, into about 50 blocks.
    skip_unreadable
        Report a job's granules that cannot be read, and go on.
    **options
        For a job or a result, those of `run` that say where, such as `client`. The default for a
        result is this process. For an estimator, `sample_weight` and `features`.

    Returns
    -------
    pandas.DataFrame
        A row for each fit: `x`, `y`, `held_out_mse`, `position_mse`, and `gain`, which is the
        second error over the first. `observations` counts those that were used, and `clusters`
        those that were found among them, as a mean over the splits. `block_mse`,
        `block_position_mse` and `block_gain` are the same on blocks of `block_size`. If `SameFit`
        has an `error`, fits and means are weighted by its inverse square.
    """
    if not isinstance(splits, Integral) or not 1 <= splits <= MOST_SPLITS:
        raise JobError(f"splits must be from 1 to {MOST_SPLITS}, not {splits!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise JobError(f"seed must be a whole number, 0 or more, not {seed!r}")
    if is_estimator(source, X):
        problem, threads = problem_of(source, X, options), effective_n_jobs(source.n_jobs)
        fits = require_fits(fits_of(problem.settings, fit))
        draws = draws_of(problem.settings, block_size, seed, splits)
        scores = [Splits(problem, fits, each).score(problem.settings, threads) for each in draws]
        totals = np.sum(scores, axis=0)
        require_blocks(totals, block_size)
        return table_of(fits, totals, splits)

    if isinstance(source, StoredResult) and source.selection:
        raise JobError(
            "held-out error is measured on clusters that are found anew, so a selection cannot "
            "apply to them. Measure it on the result without one"
        )
    job = job_of(source)
    recipe = Recipe.of(original_job(source) if isinstance(source, StoredResult) else job)
    settings = settings_of(recipe)
    fits = require_fits(stored_fits(recipe, fit))
    draws = draws_of(settings, block_size, seed, splits)
    if isinstance(source, StoredResult):
        recipe.method.prepare()
        with temporary_session(options, source.root, threads_for(source, _THREADS)) as session:
            recipe = recipe.on_workers(session.workers.executor.task_memory)
            areas = _stored_areas(session, recipe, source)
            [totals] = score_areas(session.workers, recipe, areas, [settings], fits, draws)
    else:
        with read_once(job, options, skip_unreadable) as (session, recipe, windows):
            areas = choose_areas(session.workers, recipe, windows, settings)
            [totals] = score_areas(session.workers, recipe, areas, [settings], fits, draws)
    require_blocks(totals, block_size)
    return table_of(fits, totals, splits)


def draws_of(
    settings: Settings, block_size: float | str | None, seed: int = 0, splits: int = 1
) -> list[Draw]:
    parse = distance_km if settings.metric == "great_circle" else float
    size = parsed("block_size", block_size, parse)
    if size is not None and not (isinstance(size, Real) and 0 < float(size) < math.inf):
        raise JobError(f"block_size must be a finite number above 0, not {block_size!r}")
    return [Draw(seed, number, size) for number in range(splits)]


def require_blocks(totals: NDArray[np.float64], block_size: float | str | None) -> None:
    """Refuse a given size under which scores of shape (..., 2, fits, SCORES) held nothing out."""
    if block_size is not None and not totals[..., split.BLOCKS, :, split.HELD_WEIGHT].any():
        raise JobError(
            f"block_size: a block of {block_size} covers all the observations, so none can be "
            "held out. Give a smaller size"
        )


def settings_of(recipe: Recipe) -> Settings:
    assert isinstance(recipe.method, CoExDBSCANMethod)
    return recipe.method.settings


def fits_of(settings: Settings, fit: Fit | None) -> Fits:
    """The one that a user names, or else those of the constraints."""
    if fit is None:
        return settings.regressions()
    if not isinstance(fit, list | tuple) or len(fit) != 2:
        raise JobError(f"fit: expected (x, y), not {fit!r}")
    x, y = fit
    if x is None:
        return [((), y)]
    return [(tuple(x) if isinstance(x, list | tuple) else (x,), y)]


def stored_fits(recipe: Recipe, fit: Fit | None) -> Fits:
    fits = fits_of(settings_of(recipe), fit)
    for x, y in fits:
        for name in (*x, y):
            require_stored(recipe, "fit", name)
    return fits


def require_stored(recipe: Recipe, field: str, name: object) -> None:
    known = recipe.names[1:]
    if not (isinstance(name, str) and name in known):
        raise JobError(f"{field}: the job stores no {name!r}. {nearest_names(name, known)}")


def require_fits(fits: Fits) -> Fits:
    if not fits:
        raise JobError("a held-out error needs a fit, and no constraint has one: give fit=(x, y)")
    return fits


def choose_areas(
    workers: Workers, recipe: Recipe, windows: list[Window], settings: Settings
) -> list[Area]:
    choices = choose_windows([window.size for window in windows], recipe, settings)
    chosen = [windows[choice.window] for choice in choices]
    calls = [
        partial(choose_boxes, window.size, window.count_below, choice.points, choice.most)
        for window, choice in zip(chosen, choices, strict=True)
    ]
    found = workers.run_one("the sample", each("plan", calls))
    return [
        Area(window, box, choice.weight * stands_for)
        for window, choice, boxes in zip(chosen, choices, found, strict=True)
        for box, _, stands_for in boxes
    ]


def _stored_areas(session: Session, recipe: Recipe, result: StoredResult) -> list[Area]:
    """Only the chosen areas go to scratch, however large their windows are."""
    records, sources, chosen = result.records, [], {}
    if not records:
        raise ResultError(f"{result.root} has no window")
    sizes = [record.observations for record in records]
    for choice in choose_windows(sizes, recipe, settings_of(recipe)):
        stored, size = result.window(records[choice.window].start), sizes[choice.window]
        boxes = [(GLOBE, size, 1.0)]
        if size > choice.points:
            density = stored_density(list(stored.chunks()))
            boxes = choose_boxes(size, density, choice.points, choice.most)
        keep = partial(lies_in, [box for box, _, _ in boxes])
        sources.append(stored_observations(stored, recipe.columns, keep))
        weighted = [(box, choice.weight * stands_for) for box, _, stands_for in boxes]
        chosen[records[choice.window].start] = weighted
    windows = {window.start: window for window in read_together(sources, session)}
    return [
        Area(windows[start], box, weight)
        for start, weighted in chosen.items()
        if windows[start].size
        for box, weight in weighted
    ]


def score_areas(
    workers: Workers,
    recipe: Recipe,
    areas: list[Area],
    grid: Sequence[Settings],
    fits: Fits,
    draws: Sequence[Draw],
) -> NDArray[np.float64]:
    """The scores of `Splits` under each of the settings, summed over the areas and the draws."""
    size = max(-(-len(grid) * len(areas) * len(draws) // (2 * workers.executor.slots)), 1)
    shares = [slice(start, start + size) for start in range(0, len(grid), size)]
    tasks = list(product(areas, draws, shares))
    calls = [partial(score_area, a, recipe, grid[rows], fits, draw) for a, draw, rows in tasks]
    totals = np.zeros((len(grid), 2, len(fits), split.SCORES))
    weighted = [split.HELD_WEIGHT, split.SQUARED_ERRORS, split.SQUARED_ERRORS_BY_POSITION]
    found = workers.run_one("the sample", each("predict", calls))
    for (area, _, rows), scores in zip(tasks, found, strict=True):
        if scores is not None:
            factors = np.ones(split.SCORES)
            factors[weighted] = area.weight
            totals[rows] += scores * factors
    return totals
