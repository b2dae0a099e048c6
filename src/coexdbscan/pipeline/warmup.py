"""Compiling a job's kernels once, before every worker would for itself.

Workers do it, as their processors may differ from the driver's. Two share the work.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np

from coexdbscan.core.dbscan import Neighbourhoods, cluster
from coexdbscan.core.jit import cache_folder, is_cacheable
from coexdbscan.core.settings import Settings
from coexdbscan.errors import ConstraintError
from coexdbscan.pipeline.files import ArrayWriter
from coexdbscan.pipeline.granules import Slab
from coexdbscan.pipeline.progress import Progress
from coexdbscan.pipeline.stages import Stages, WindowRun
from coexdbscan.pipeline.store.manifest import digest
from coexdbscan.pipeline.tasks.recipe import Recipe
from coexdbscan.pipeline.tasks.spill import Source, Spiller
from coexdbscan.pipeline.tasks.table import Table
from coexdbscan.pipeline.tasks.whole import WindowInput, load_window
from coexdbscan.pipeline.workers import Pool

_POINTS = 100


def warm_up(pool: Pool, recipe: Recipe, windows: Iterable[WindowInput], progress: Progress) -> None:
    """Fill the workers' cache of kernels, unless a job of this shape already has."""
    tiled = not all(recipe.is_one_tile(window.observations) for window in windows)
    pool.submit(_is_warm, recipe, tiled, tag=None)
    if pool.next()[1]:
        return
    progress.note("Compiling kernels, which happens once for each kind of job.")
    for rehearsals in ([_rehearse_clustering, _rehearse_the_rest], [_rehearse_a_window]):
        for rehearsal in rehearsals:
            pool.submit(_rehearse, rehearsal, recipe, tiled, tag=None)
        while pool.pending:
            pool.next()


def _marker(recipe: Recipe, tiled: bool) -> Path:
    installation = __file__, Path(__file__).stat().st_mtime, sys.version, numba.__version__
    return cache_folder(warm_up) / digest([installation, _shape(recipe), tiled])


def _is_warm(recipe: Recipe, tiled: bool) -> bool:
    return _marker(recipe, tiled).exists() or not is_cacheable(warm_up)


def _rehearse(rehearsal: Callable[..., None], recipe: Recipe, tiled: bool) -> None:
    # A user's constraint may reject the made-up values, which says nothing about the real ones.
    with tempfile.TemporaryDirectory() as folder, suppress(ConstraintError):
        rehearsal(recipe, tiled, _tiny_window(recipe, Path(folder, "spill")), Path(folder))


def _rehearse_clustering(recipe: Recipe, tiled: bool, window: WindowInput, folder: Path) -> None:
    """A graph of one point needs no index, which leaves that to the other worker."""
    if recipe.settings:
        graph = SimpleNamespace(shape=(1, 1), indptr=np.arange(2), indices=np.arange(1))
        settings, ones = replace(recipe.settings, metric="precomputed"), np.ones(1)
        cluster(graph, settings, lambda dim: ones, ones if recipe.weight else None)


def _rehearse_the_rest(recipe: Recipe, tiled: bool, window: WindowInput, folder: Path) -> None:
    observations, _ = load_window(recipe, window)
    Neighbourhoods(recipe.points(observations), Settings(1, 1), observations.numbers)
    table = Table(recipe)
    table.rows([table.part(observations, np.zeros(len(observations), np.int32))], 1)


def _rehearse_a_window(recipe: Recipe, tiled: bool, window: WindowInput, folder: Path) -> None:
    if is_cacheable(warm_up):
        _marker(recipe, tiled).touch()
    small = replace(recipe, tile_size=180 if tiled else None, max_points=_POINTS)
    _run_here(WindowRun(small, window, "", folder / "tiles", folder / "group", None).stages())


def _shape(recipe: Recipe) -> list[object]:
    """What decides which kernels a job needs."""
    if not (settings := recipe.settings):
        return []
    kinds = [(type(each).__name__, len(each.dims())) for each in settings.members()]
    return [kinds, recipe.weight is None, recipe.exact]


def _tiny_window(recipe: Recipe, path: Path) -> WindowInput:
    """Two granules, which straddle the edge of two tiles."""
    rng, half = np.random.default_rng(0), _POINTS // 2
    with path.open("wb") as file:
        spiller = Spiller(writer := ArrayWriter(file), recipe.columns)
        for number in range(2):
            lon, lat = rng.uniform(-1e-6, 1e-6, (2, half))
            values = {name: rng.uniform(1, 2, half) for name in recipe.columns}
            index = np.arange(half)
            spiller.add(number, Slab(index, lon, lat, index, None, values, {}, {}))
        spiller.flush()
        writer.finish()
    return WindowInput(_POINTS, [Source(str(path), [0], [0, 1])], ["a", "b"], {}, {})


def _run_here(stages: Stages) -> None:
    with suppress(StopIteration):
        stage = next(stages)
        while True:
            stage = stages.send([stage.task(*arguments) for arguments in stage.calls])
