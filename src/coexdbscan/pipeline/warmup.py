"""Compiling a job's kernels once, in the driver, before every worker would for itself."""

import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np

from coexdbscan.core.jit import cache_folder, is_cacheable
from coexdbscan.errors import ConstraintError
from coexdbscan.pipeline.files import ArrayWriter
from coexdbscan.pipeline.granules import Slab
from coexdbscan.pipeline.progress import Progress
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.spill import Source, Spiller
from coexdbscan.pipeline.stages import Stages, WindowRun
from coexdbscan.pipeline.store import digest
from coexdbscan.pipeline.tasks import WindowInput

_POINTS = 100


def warm_up(recipe: Recipe, progress: Progress) -> None:
    """Run a tiny window, whole and in tiles, unless a job of this shape already has."""
    installation = __file__, Path(__file__).stat().st_mtime, sys.version, numba.__version__
    marker = cache_folder(warm_up) / digest([installation, _shape(recipe)])
    if marker.exists() or not is_cacheable(warm_up):
        return
    progress.note("Compiling kernels. They are cached, so this happens once.")
    with tempfile.TemporaryDirectory() as name, suppress(ConstraintError):  # made-up values
        folder = Path(name)
        window = _tiny_window(recipe, folder / "spill")
        for size in (None, 180):
            tiled = replace(recipe, tile_size=size, max_points=_POINTS)
            run = WindowRun(tiled, window, "", folder / "tiles", folder / f"group{size}", None)
            _run_here(run.stages())
    marker.touch()


def _shape(recipe: Recipe) -> list[object]:
    """What decides which kernels a job needs."""
    if not (settings := recipe.settings):
        return []
    members = (member for each in settings.constraints for member in each.members())
    kinds = [(type(each).__name__, len(each.dims())) for each in members]
    return [kinds, settings.core is None, recipe.weight is None, recipe.exact]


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
