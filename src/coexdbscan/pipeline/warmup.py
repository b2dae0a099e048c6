"""Compiling a job's kernels once, before every worker would for itself.

Workers do it, as their processors may differ from the driver's. Two share the work, and offer
what they compiled to the others.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import llvmlite.binding
import numpy as np

from coexdbscan import __version__
from coexdbscan.core.compile import cache
from coexdbscan.core.compile.jit import Compiled
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.errors import ConstraintError
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.stages import Stages, Work, each, once, run_here, start, wait_for
from coexdbscan.job.clustering import Tiles
from coexdbscan.job.model import Job
from coexdbscan.partitioning.cells import GLOBE
from coexdbscan.partitioning.halos import Halo
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.process import process
from coexdbscan.pipeline.stages.survey import survey
from coexdbscan.pipeline.stages.table import Table
from coexdbscan.pipeline.stages.write import Destination
from coexdbscan.pipeline.windows.derivation import Derivation
from coexdbscan.pipeline.windows.spill import Segments, Spiller
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import writing_arrays
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.location import Location
from coexdbscan.store.digest import digest
from coexdbscan.store.groups import INDEX_BITS

_Part = Callable[[Recipe, Window, Location], None]
_POINTS = 100
_NOTE = "Compiling kernels, which happens once for each kind of job."


class Warmer:
    """Has the kernels compiled before the first window that needs them."""

    def __init__(self, recipe: Recipe, job: Job, progress: Progress) -> None:
        self._recipe, self._derivation, self._progress = recipe, Derivation.of(job, {}), progress
        self._warm: dict[bool, Future[None]] = {}  # for windows with and without tiles, once begun
        self._has_compiled = False

    def ready(self, size: int) -> Stages[None]:
        """Wait until a window of this size can start."""
        for tiled in (False, not self._recipe.is_one_tile(size)):
            if tiled not in self._warm:
                work = Work("the kernels", self._warm_up(tiled), is_shown=False)
                self._warm[tiled] = yield from start(work)
            yield from wait_for([self._warm[tiled]])

    def _warm_up(self, tiled: bool) -> Stages[None]:
        size, exact = 180.0 if tiled else None, self._recipe.tiles.exact
        tiles = Tiles.model_construct(max_points=_POINTS, size=size, exact=exact)
        tiny = replace(self._recipe, tiles=tiles, task_memory=None)
        if not (yield from once("compile", partial(_recall, tiny, self._derivation))):
            yield from self._compile(tiny)

    def _compile(self, tiny: Recipe) -> Stages[None]:
        """Process a tiny window: first, two parts of that side by side."""
        is_first, self._has_compiled = not self._has_compiled, True
        if is_first:
            self._progress.note(_NOTE)
            parts = _rehearse_the_method, _rehearse_the_rest
            yield from each("compile", [partial(_rehearse, part, tiny) for part in parts])
        whole = partial(_rehearse_all, self._derivation)
        are_kept = yield from once("compile", partial(_record, whole, tiny, self._derivation))
        if is_first and not are_kept:
            cache.warn_of_loss(always=True)


def _list_name(recipe: Recipe, derivation: Derivation) -> str:
    """That of the cache's entry which lists the kernels of this kind of job and processor."""
    shape = recipe.method.kernels(), type(recipe.tiling).__name__, recipe.tiles.size
    variant = digest([shape, bool(derivation.features), llvmlite.binding.get_host_cpu_name()])
    return Compiled(__version__, _list_name, type(recipe.method).kernels).entry(variant)


def _recall(recipe: Recipe, derivation: Derivation) -> bool:
    """Offer the kernels, if this worker has them."""
    names = (cache.load(_list_name(recipe, derivation)) or b"").decode().split()
    cache.offer(names)
    return bool(names)


def _record(whole: _Part, recipe: Recipe, derivation: Derivation) -> bool:
    """Rehearse, list the kernels, and say whether they were kept on disk."""
    _rehearse(whole, recipe)
    name = _list_name(recipe, derivation)
    are_kept = cache.save({name: "\n".join([name, *cache.held()]).encode()})
    cache.offer(cache.held())
    return are_kept


def _rehearse(part: _Part, recipe: Recipe) -> None:
    cache.keep_quiet()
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


def _rehearse_all(derivation: Derivation, recipe: Recipe, window: Window, folder: Location) -> None:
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
