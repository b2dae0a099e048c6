"""Survey: before a window is loaded by tiles, sum up what its local features need."""

from dataclasses import replace
from functools import partial

import numpy as np

from coexdbscan.execution.stages import Stages, each, once
from coexdbscan.job.features import Feature, Local, expression_of
from coexdbscan.partitioning.cells import Rectangle
from coexdbscan.partitioning.halos import OWNED, Halo
from coexdbscan.partitioning.tiles import Plan, plan_tiles
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.windows.derivation import Derivation, Surveys
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import save_arrays
from coexdbscan.storage.location import Location


def survey(recipe: Recipe, window: Window, folder: Location) -> Stages[Window]:
    """The window, with its local features ready for any tile. They are kept in `folder`."""
    derivation = window.derivation
    if not derivation.needs_surveys:
        return window
    rounds, files = _rounds(derivation), TileFiles(folder / "local")
    halo = max(statistic.cells.diameter for statistic in derivation.statistics.values())
    boxes, loads = yield from once("survey", partial(_plan, recipe, window, folder, files, halo))
    what = f"a tile of {window.title}, with the cells of its local features,"
    recipe.require_room(int(loads.max()), what, "shorten `window`")

    for names in rounds:
        calls = [partial(_survey_tile, files, names, halo, tile) for tile in range(len(loads))]
        yield from each("survey", calls, loads.tolist())
    return window._replace(derivation=replace(derivation, surveys=Surveys(files.folder, boxes)))


def _rounds(derivation: Derivation) -> list[list[str]]:
    """The local features, in runs of which none is made from another of its own run."""
    rounds: list[list[str]] = []
    waiting: set[str] = set()  # on the last run
    for name, feature in derivation.features.items():
        must_wait = not waiting.isdisjoint(expression_of(feature).names)
        if isinstance(feature, Local):
            if must_wait or not rounds:
                rounds.append([])
                waiting.clear()
            rounds[-1].append(name)
        if isinstance(feature, Local) or must_wait:
            waiting.add(name)
    return rounds


def _plan(recipe: Recipe, window: Window, parent: Location, files: TileFiles, halo: float) -> Plan:
    most = int(min(recipe.tiles.max_points, recipe.most_points))
    # Not a fixed grid, whose many small files every tile within the radius would have to open.
    plan = plan_tiles(window.count_below, halo, most, None)
    parent.make_folder()
    files.save_plan(window, plan)
    return plan


def _survey_tile(files: TileFiles, names: list[str], halo: float, number: int) -> None:
    """A cell belongs to the tile of its first observation, whose halo holds all the others."""
    window, plan = files.planned
    features, surveys = window.derivation.features, Surveys(files.folder, plan.boxes)
    order, statistics = list(features), window.derivation.statistics
    # The features before this round's last, less those that wait for this round.
    known: dict[str, Feature] = {}
    for name in order[: order.index(names[-1])]:
        parts = expression_of(features[name]).names & features.keys()
        if name not in names and parts <= known.keys():
            known[name] = features[name]

    box = Rectangle(*plan.boxes[number].tolist())
    earlier = window._replace(derivation=Derivation(known, statistics, surveys=surveys))
    tile = earlier.load_tile(box, Halo(halo, 0.0), plan.loads[number])
    for name in names:
        cells, first = window.derivation.cells(name, tile.observations)
        own = cells.take(statistics[name], np.flatnonzero(tile.zone[first] == OWNED))
        save_arrays(surveys.file(name, number), **own._asdict())
