"""Compiling a job's kernels once, before every worker would for itself.

Workers do it, as their processors may differ from the driver's. Two share the work.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numba
import numpy as np

from coexdbscan.core.compile.jit import cache_folder, is_cacheable
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.errors import ConstraintError
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.stages import Stages, Work, each, once, run_here
from coexdbscan.job.clustering import Tiles
from coexdbscan.job.model import Job
from coexdbscan.partitioning.cells import GLOBE
from coexdbscan.partitioning.halos import Halo
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.survey import survey
from coexdbscan.pipeline.stages.table import Table
from coexdbscan.pipeline.stages.write import Destination, Outcome
from coexdbscan.pipeline.windows.derivation import Derivation
from coexdbscan.pipeline.windows.observations import INDEX_BITS
from coexdbscan.pipeline.windows.spill import Segments, Spiller
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import writing_arrays
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.location import Location

Process = Callable[[Recipe, Window, TileFiles, Destination], Stages[Outcome]]
_POINTS = 100


class Warmer:
    """Has the kernels compiled before the first window that needs them."""

    def __init__(self, recipe: Recipe, job: Job, process: Process, progress: Progress) -> None:
        self._recipe = recipe
        self._warm_up = partial(warm_up, recipe, Derivation.of(job), process, progress)
        self._is_warm = {True: False, False: False}  # for windows with and without tiles

    def before(self, size: int) -> Iterator[Work[None] | None]:
        """Work for `Workers.run`, which lasts until a window of this size can start."""
        tiled = not self._recipe.is_one_tile(size)

        def stages() -> Stages[None]:
            yield from self._warm_up(tiled)
            self._is_warm[tiled] = self._is_warm[False] = True

        if not self._is_warm[tiled]:
            yield Work("the kernels", stages(), is_shown=False)
        while not self._is_warm[tiled]:
            yield None


def warm_up(
    recipe: Recipe, derivation: Derivation, process: Process, progress: Progress, tiled: bool
) -> Stages[None]:
    """Fill the workers' cache of kernels by processing a tiny window, unless that has been done."""
    size = 180.0 if tiled else None
    tiles = Tiles.model_construct(max_points=_POINTS, size=size, exact=recipe.tiles.exact)
    tiny = replace(recipe, tiles=tiles, task_memory=None)
    if (yield from once("compile", partial(_is_warm, tiny, derivation))):
        return
    progress.note("Compiling kernels, which happens once for each kind of job.")
    parts = _rehearse_the_method, _rehearse_the_rest
    yield from each("compile", [partial(_rehearse, part, tiny) for part in parts])
    whole = partial(_rehearse_all, process, derivation)
    yield from once("compile", partial(_rehearse, whole, tiny))


def _marker(recipe: Recipe, derivation: Derivation) -> Path:
    installation = __file__, Path(__file__).stat().st_mtime, sys.version, numba.__version__
    shape = recipe.method.kernels(), type(recipe.tiling).__name__, recipe.tiles.size
    return cache_folder(warm_up) / digest([installation, shape, bool(derivation.features)])


def _is_warm(recipe: Recipe, derivation: Derivation) -> bool:
    return _marker(recipe, derivation).exists() or not is_cacheable(warm_up)


def _rehearse(part: Callable[[Recipe, Window, Location], None], recipe: Recipe) -> None:
    # A user's constraint may reject the made-up values, which says nothing about the real ones.
    with tempfile.TemporaryDirectory() as name, suppress(ConstraintError):
        folder = OnDisk(Path(name))
        part(recipe, _tiny_window(recipe, folder / "spill"), folder)


def _rehearse_the_method(recipe: Recipe, window: Window, folder: Location) -> None:
    recipe.method.rehearse()


def _rehearse_the_rest(recipe: Recipe, window: Window, folder: Location) -> None:
    observations = window.load().observations
    points = unit_vectors(observations["lon"], observations["lat"])
    Neighbourhoods(points, Settings(1, 1), observations.numbers)
    table = Table(recipe, {})
    table.rows([table.part(observations, np.zeros(len(observations), np.int32))], 1)


def _rehearse_all(
    process: Process, derivation: Derivation, recipe: Recipe, window: Window, folder: Location
) -> None:
    if is_cacheable(warm_up):
        _marker(recipe, derivation).touch()
    if derivation.features:
        # What they make of made-up values is no concern of the method's.
        local = window._replace(derivation=derivation)
        run_here(survey(recipe, local, folder / "tiles")).load_tile(GLOBE, Halo(0.0, 0.0), _POINTS)
    run_here(
        process(recipe, window, TileFiles(folder / "tiles"), Destination(folder / "group", {}))
    )


def _tiny_window(recipe: Recipe, file: Location) -> Window:
    """Two granules, which straddle the edge of two tiles."""
    random, index = np.random.default_rng(0), np.arange(_POINTS)
    positions = random.uniform(-1e-6, 1e-6, (2, _POINTS))
    values = random.uniform(1, 2, (len(recipe.columns), _POINTS))
    with writing_arrays(file) as writer:
        spiller = Spiller(writer)
        spiller.add([index % 2 << INDEX_BITS | index, index, *positions, *values])
        spiller.flush()
    spills = [Segments(file, [0], [0, 1])]
    return Window(0, "", _POINTS, recipe.columns, {}, ["a", "b"], spills, "error")
