"""A merge constraint in tiles: link the clusters, then take `core.regions` through its steps.

Tiles and one central task take turns, and hand each other files:

| File | Holds |
|---|---|
| tile-N | also the tile's `Part`, and which other tile owns each point of its halo |
| whole-N, labels-whole | the clusters before they are divided |
| state-S-N | the `state` of the owned points after step S, in order of rank |
| report-S-N | what the tile reports in step S |
| division-S, brief-S | all that is known before step S, and the part of it that tiles need |
| borders | the table of borders, between the keys of the tiles' rosters |
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.regions.dividing import part_of, terms_of
from coexdbscan.core.regions.program import Division, Stage
from coexdbscan.core.regions.terms import Part, Terms
from coexdbscan.errors import TooLargeError
from coexdbscan.execution.stages import Stages, each, once
from coexdbscan.partitioning.halos import OWNED
from coexdbscan.partitioning.merge import Roster
from coexdbscan.partitioning.pieces import Contacts, Pieces, lowest_by_group
from coexdbscan.pipeline.methods.joining import (
    Density,
    Linking,
    Searched,
    by_owner,
    link_and_settle,
)
from coexdbscan.pipeline.windows.numbering import number_tiles
from coexdbscan.pipeline.windows.tiles import Tiled, TileFiles
from coexdbscan.storage.arrays import ArrayWriter, load_object, save_arrays, save_object

_SAVED = ("points", "values", "rank", "owned", "core", "leader")
_BYTES_PER_PATCH = 900  # with two dimensions


class Dividing(Linking):
    """Every step is exact within the halo, so the regions are those of one tile."""

    def _amend(
        self, searched: Searched, pieces: Pieces, contacts: Contacts, out: ArrayWriter
    ) -> tuple[Pieces, Contacts]:
        tile, plan, around, core = searched
        part = part_of(around, core, tile.zone[around.rank] == OWNED)
        part.rank = tile.observations["rank"][around.rank]
        out.add(**{f"part_{name}": getattr(part, name) for name in _SAVED})

        point_of = np.empty_like(around.rank)
        point_of[around.rank] = np.arange(len(point_of))
        halo = np.flatnonzero(tile.zone != OWNED)
        order, spans = by_owner(plan, tile.observations, halo)
        out.add(owned_points=point_of[tile.zone == OWNED], halo_points=point_of[halo[order]])
        out.add(point_of=point_of, pair_values=around.pair_values())
        out.add(halo_spans=np.array(spans, np.int64).reshape(-1, 3))
        return pieces, contacts

    def join(self, tiled: Tiled) -> Stages[int]:
        files, tiles, settings = tiled.files, list(tiled.notes), self.method.settings
        joins, _ = yield from link_and_settle(tiled, "whole")
        clusters = yield from once("merge", partial(number_tiles, files, tiles, 1, "whole"))
        if not clusters:
            yield from once("merge", partial(_save_borders, files, Borders.none()))
        terms = terms_of(settings, sum(tiled.loads), 3 + len(settings.radii))
        if terms.n_clusters:
            cores = yield from once("merge", partial(_count_cores, files, tiles))
            terms = replace(terms, cores=cores)
        _require_room(tiled, terms, clusters)

        steps, done = _Steps(files, self.method, terms, tiles), clusters == 0
        while not done:
            yield from each("divide", [partial(steps.work_on, t) for t in tiles], tiled.loads)
            done = yield from once("divide", steps.advance)
            steps = replace(steps, step=steps.step + 1)
        yield from each("merge", [partial(steps.finish, tile) for tile in tiles], tiled.loads)
        return joins


def _save_borders(files: TileFiles, borders: Borders) -> None:
    save_arrays(files.file("borders"), **borders._asdict())


def _count_cores(files: TileFiles, tiles: list[int]) -> int:
    count = 0
    for tile in tiles:
        with files.open("tile", tile) as file:
            count += int(file["core"].sum())
    return count


def _require_room(tiled: Tiled, terms: Terms, clusters: int) -> None:
    patches = round(terms.observations / terms.patch_size) + clusters
    needed = patches * _BYTES_PER_PATCH * terms.weight_of_patch
    if tiled.task_memory is not None and needed > tiled.task_memory:
        raise TooLargeError(
            f"the regions of {tiled.window.title} are merged from {patches:,} patches in one task, "
            f"which needs about {needed / 1e9:.2f} GB, but a worker has "
            f"{tiled.task_memory / 1e9:.2f} GB for a task. Give each worker more (--memory, or "
            "fewer --workers), or shorten `window`."
        )


def _no_columns(dim: object) -> NDArray:
    raise LookupError(f"a step of a division has only the pair values, not {dim!r}")


@dataclass(frozen=True)
class _Steps:
    """The tasks of one step. The terms hold users' code, so they travel with it and in no file."""

    files: TileFiles
    method: Density
    terms: Terms
    tiles: list[int]
    step: int = 0

    def _division(self, kind: str) -> Division:
        known = load_object(self.files.file(kind, self.step)) if self.step else {}
        return Division(self.terms, **known)

    def work_on(self, tile: int) -> None:
        division = self._division("brief")
        with self.files.open("tile", tile) as file:
            arrays = {name: file[f"part_{name}"] for name in _SAVED}
            part = Part(**arrays, neighbourhoods=partial(self._index, tile, arrays["points"]))
            owned, halo, spans = (file[n] for n in ("owned_points", "halo_points", "halo_spans"))
        spans = spans.tolist()
        if self.step:
            with self.files.open(f"state-{self.step - 1}", tile) as file:
                part.patch, places = file["patch"], file["places"]
        else:
            places = self._places(part.rank[halo], spans)

        part.state = np.empty(len(part.rank), np.int32)
        part.state[owned] = division.renumbered(self._state(tile), self.tiles.index(tile))
        for owner, start, stop in spans:
            theirs = self._state(owner)[places[start:stop]]
            part.state[halo[start:stop]] = division.renumbered(theirs, self.tiles.index(owner))

        report = division.work_on(part)
        state = self.files.file(f"state-{self.step}", tile)
        save_arrays(state, state=part.state[owned], patch=part.patch, places=places)
        save_object(self.files.file(f"report-{self.step}", tile), report)

    def _index(self, tile: int, points: NDArray) -> Neighbourhoods:
        """Index a tile's points as before. From the same rows, that gives the same order."""
        with self.files.open("tile", tile) as file:
            point_of, pair_values = file["point_of"], file["pair_values"]
        rows = points.take(point_of, axis=1).T
        return Neighbourhoods(rows, self.method.settings, _no_columns, pair_values=pair_values)

    def _places(self, ranks: NDArray, spans: list[list[int]]) -> NDArray[np.intp]:
        """Where the halo's points are among their owners'."""
        places = np.empty(len(ranks), np.intp)
        for owner, start, stop in spans:
            with self.files.open("tile", owner) as file:
                places[start:stop] = np.searchsorted(file["rank"], ranks[start:stop])
        return places

    def _state(self, tile: int) -> NDArray[np.int32]:
        """Of a tile's owned points, before this step."""
        if self.step:
            with self.files.open(f"state-{self.step - 1}", tile) as file:
                return file["state"]
        with self.files.open("labels", "whole") as labels, self.files.open("whole", tile) as file:
            return labels[str(tile)][file["cluster"]]

    def advance(self) -> bool:
        """Take the central step, and say whether it was the last."""
        reports = [load_object(self.files.file(f"report-{self.step}", t)) for t in self.tiles]
        division = self._division("division").advance(reports)
        for kind, kept in [("brief", division.for_tiles()), ("division", division)]:
            known = {name: value for name, value in vars(kept).items() if name != "terms"}
            save_object(self.files.file(kind, self.step + 1), known)
        if division.borders:
            _save_borders(self.files, division.borders)
        return division.stage is Stage.DONE

    def finish(self, tile: int) -> None:
        with self.files.open("tile", tile) as file:
            rank, core, owned = file["rank"], file["core"], file["owned_points"]
        region = np.full(len(rank), NOISE, np.int32)
        if self.step:
            with self.files.open(f"state-{self.step - 1}", tile) as file:
                region = self._division("brief").regions_of(file["patch"][owned], file["state"])

        sizes = np.bincount(region + 1)[1:]
        keys = np.flatnonzero(sizes)
        cluster = np.append(np.cumsum(sizes > 0) - 1, NOISE).astype(np.int32)[region]
        core &= cluster != NOISE
        first_core = lowest_by_group(cluster[core], rank[core], len(keys))
        roster = Roster(keys, first_core, np.ones(len(keys), np.bool_), sizes[keys])
        save_arrays(self.files.file("clusters", tile), cluster=cluster, **roster._asdict())
