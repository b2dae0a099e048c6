"""The tasks of a window that has several tiles.

They hand work to each other in files, in the window's folder on scratch. Each is a pure function
of those files and writes its own whole, so it may be lost, repeated or run twice at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.linking import NOISE
from coexdbscan.core.moments import Moments
from coexdbscan.partitioning import merge
from coexdbscan.partitioning.cells import Rectangle, cell_keys, cover
from coexdbscan.partitioning.halos import OUTSIDE, OWNED, Halo, owners, zones
from coexdbscan.partitioning.islands import seed_ranks
from coexdbscan.partitioning.merge import Edge, Roster
from coexdbscan.partitioning.pieces import Contacts, Pieces, as_islands, find_pieces
from coexdbscan.partitioning.tiles import Plan, loads_of, plan_tiles
from coexdbscan.pipeline.files import (
    ArrayFile,
    ArrayWriter,
    note_of,
    replacing,
    save_arrays,
    syncing,
)
from coexdbscan.pipeline.tasks.observations import (
    LAT,
    LON,
    RANK,
    Observations,
    by_rank,
    from_records,
)
from coexdbscan.pipeline.tasks.recipe import Recipe
from coexdbscan.pipeline.tasks.spill import Source, count_below, load_records
from coexdbscan.pipeline.tasks.whole import WindowInput, without_duplicates
from coexdbscan.pipeline.tasks.writing import Labelled, WindowWriter

Span = tuple[int, int, int]
"""A tile, and the start and stop of some of its rows or contacts."""

_Arrays = TypeVar("_Arrays", Pieces, Roster, Moments)


class TileNote(NamedTuple):
    owned: int
    duplicates: dict[str, int]
    outbox: list[Span]  # for each tile that it has contacts for, where they are


def _load(file: ArrayFile, kind: type[_Arrays]) -> _Arrays:
    return kind(*(file[name] for name in kind._fields))


def load_tile(
    recipe: Recipe, window: WindowInput, box: Rectangle, halo: Halo, load: int
) -> tuple[Observations, NDArray, Observations]:
    """A tile and its halo in order of rank, their zones, and the tile's own dropped duplicates."""
    names = recipe.names
    records = load_records(window.sources, cover(box, halo.width), load, len(names))
    zone = zones(box, halo, *records[:, LON : LAT + 1].view(np.float64).T)
    rows = by_rank(records, np.flatnonzero(zone != OUTSIDE))
    observations, zone = from_records(names, records, rows), zone[rows]
    del records
    kept, dropped = without_duplicates(recipe, window, observations)
    return kept, np.delete(zone, dropped), observations.take(dropped[zone[dropped] == OWNED])


@dataclass(frozen=True)
class TiledWindow:
    recipe: Recipe
    folder: Path

    def _path(self, stage: str, part: int | str = "") -> Path:
        return self.folder / f"{stage}-{part}"

    def _open(self, stage: str, part: int | str = "") -> ArrayFile:
        return ArrayFile(self._path(stage, part))

    def plan(self, window: WindowInput) -> NDArray[np.int64]:
        """Choose the tiles, and return their loads."""
        recipe, counter = self.recipe, partial(count_below, window.sources)
        plan = plan_tiles(counter, recipe.halo.width, recipe.max_points, recipe.tile_size)
        save_arrays(self._path("plan"), window, **plan._asdict())
        return plan.loads

    def replan(self, tiles: Sequence[int], folder: Path) -> NDArray[np.int64] | None:
        """Plan again, in another folder, without the duplicates that these tiles dropped.

        Return the loads, which include duplicates, or None if the tiles are the same as before.
        """
        recipe, halo = self.recipe, self.recipe.halo.width
        window, before = self._planned

        def count_kept_below(keys: NDArray[np.int64]) -> NDArray[np.int64]:
            counts = count_below(window.sources, keys)
            for tile in tiles:
                with self._open("tile", tile) as file:
                    counts -= file.search("duplicate_keys", keys)
            return counts

        boxes = plan_tiles(count_kept_below, halo, recipe.max_points, recipe.tile_size).boxes
        if np.array_equal(boxes, before.boxes):
            return None
        loads = loads_of(boxes, halo, partial(count_below, window.sources))
        save_arrays(TiledWindow(recipe, folder)._path("plan"), window, boxes=boxes, loads=loads)
        return loads

    @cached_property
    def _planned(self) -> tuple[WindowInput, Plan]:
        with self._open("plan") as file:
            window, plan = WindowInput(*file.note), Plan(file["boxes"], file["loads"])
        return window._replace(sources=[Source(*each) for each in window.sources]), plan

    def cluster(self, tile: int) -> TileNote:
        """Find a tile's pieces, unless an interrupted run already has."""
        path, recipe = self._path("tile", tile), self.recipe
        if note := note_of(path, verify=True):
            return TileNote(*note)
        window, plan = self._planned
        box, load = Rectangle(*plan.boxes[tile].tolist()), plan.loads[tile]
        observations, zone, duplicates = load_tile(recipe, window, box, recipe.halo, load)
        owned = np.flatnonzero(zone == OWNED)
        if not len(owned):
            return TileNote(0, {}, [])
        around, rank = recipe.neighbourhoods(observations), observations["rank"]
        weights = recipe.weights(observations)
        pieces, contacts = find_pieces(around, rank, zone, weights, recipe.grows_in_tiles)
        if recipe.exact:
            pieces, contacts = as_islands(pieces, contacts)
        rows = np.searchsorted(rank, contacts.rank)
        owner = owners(plan.boxes, observations["lon"][rows], observations["lat"][rows])
        order = np.argsort(owner, kind="stable")
        tiles, starts = np.unique(owner[order], return_index=True)
        spans = zip(tiles.tolist(), pairwise([*starts.tolist(), len(order)]), strict=True)
        outbox = [(other, *span) for other, span in spans]
        note = TileNote(len(owned), window.count_by_granule(duplicates), outbox)
        duplicate_keys = np.sort(cell_keys(duplicates["lon"], duplicates["lat"]))

        with replacing(path) as file:
            writer = ArrayWriter(file)
            writer.add(**pieces._asdict(), duplicate_keys=duplicate_keys.astype(np.int64))
            writer.add(**{f"contact_{name}": v[order] for name, v in contacts._asdict().items()})
            for position, column in enumerate(observations.columns[RANK + 1 :], start=RANK + 1):
                writer.add_rows(_column(position), column, owned)
            if recipe.exact:  # they may depend on points outside the island
                writer.add_rows("pair_values", around.pair_values(), owned)
            writer.finish(note)
        return note

    def _pieces_and_contacts(self, tile: int, inbox: Sequence[Span]) -> tuple[Pieces, Contacts]:
        parts = [Contacts(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.bool_))]
        for sender, *span in inbox:
            with self._open("tile", sender) as file:
                parts.append(
                    Contacts(*(file.read(f"contact_{n}", *span) for n in Contacts._fields))
                )
        with self._open("tile", tile) as file:
            return _load(file, Pieces), Contacts(*map(np.concatenate, zip(*parts, strict=True)))

    def link(self, tile: int, inbox: Sequence[Span]) -> Edge:
        return merge.find_links(*self._pieces_and_contacts(tile, inbox), self.recipe.exact)

    def settle(
        self, tile: int, inbox: Sequence[Span], ids: NDArray, keys: NDArray
    ) -> tuple[NDArray, NDArray] | None:
        """Give a tile's points their clusters, or with `exact` their islands.

        For islands, return the keys and sizes of those that it shares with other tiles.
        """
        cluster, roster = merge.settle(*self._pieces_and_contacts(tile, inbox), ids, keys)
        stage = "islands" if self.recipe.exact else "clusters"
        save_arrays(self._path(stage, tile), cluster=cluster, **roster._asdict())
        shared = roster.shared & (roster.size > 0)
        return (roster.key[shared], roster.size[shared]) if self.recipe.exact else None

    def grow(self, name: str, tiles: Sequence[int], keys: NDArray | None) -> None:
        """Grow whole islands: those with these keys, or else those that one tile has to itself."""
        members, core, pair_values, columns = [], [], [], []
        for tile in tiles:
            with self._open("islands", tile) as file:
                chosen = ~file["shared"] if keys is None else np.isin(file["key"], keys)
                members.append(rows := np.flatnonzero(np.append(chosen, False)[file["cluster"]]))
            with self._open("tile", tile) as file:
                core.append(file["core"][rows])
                pair_values.append(file["pair_values"][rows])
                columns.append([file[_column(k)][rows] for k in range(len(self.recipe.names))])
        order = np.argsort(np.concatenate([each[RANK] for each in columns]), kind="stable")
        observations = Observations(self.recipe.names, np.hstack(columns)).take(order)
        del columns
        seeds = np.empty(len(order), np.int64)
        if len(order):
            around = self.recipe.neighbourhoods(observations, np.concatenate(pair_values)[order])
            grown = around.label(np.concatenate(core)[order][around.rank])
            seeds[order] = seed_ranks(grown, observations["rank"])
        by_tile = np.split(seeds, np.cumsum([len(rows) for rows in members[:-1]], dtype=int))
        arrays = zip(tiles, map(np.stack, zip(members, by_tile, strict=True)), strict=True)
        save_arrays(self._path("grown", name), **{str(tile): array for tile, array in arrays})

    def collect(self, tile: int, shared: Sequence[str]) -> None:
        """Give a tile's points their clusters, from its own islands and from the `shared` ones."""
        pieces, _ = self._pieces_and_contacts(tile, [])
        seeds, from_afar = np.full(len(pieces.rank), NOISE), np.zeros(len(pieces.rank), np.bool_)
        for name in (str(tile), *shared):
            with self._open("grown", name) as file:
                rows, found = file[str(tile)]
            seeds[rows], from_afar[rows] = found, name in shared
        keys, position = np.unique(np.append(NOISE, seeds), return_inverse=True)
        cluster = (position[1:] - 1).astype(np.int32)
        is_shared = np.zeros(len(keys), np.bool_)
        is_shared[position[1:][from_afar]] = True
        # A seed is its cluster's first core point.
        roster = Roster(keys[1:], keys[1:], is_shared[1:], np.bincount(position)[1:])
        save_arrays(self._path("clusters", tile), cluster=cluster, **roster._asdict())

    def number(self, tiles: Sequence[int], observations: int, group: Path) -> WindowWriter:
        """Number the clusters, and start the window's group."""

        def rosters() -> Iterator[Roster]:
            for tile in tiles:
                with self._open("clusters", tile) as file:
                    yield _load(file, Roster)

        count, labels = merge.number_clusters(rosters)
        with replacing(self._path("labels")) as file:
            arrays = ArrayWriter(file)
            for tile, numbers in zip(tiles, labels, strict=True):
                arrays.add(**{str(tile): np.append(numbers, np.int32(NOISE))})
            arrays.finish()
        window, plan = self._planned
        writer = WindowWriter(self.recipe, group, observations, count, window.units)
        with syncing() as sync:
            attributes = {**window.attributes, "tiles": plan.boxes[tiles].tolist()}
            writer.declare(attributes, sync)
        return writer

    def write(self, writer: WindowWriter, chunk: int, spans: Sequence[Span]) -> int:
        """Write one chunk of observations, which these spans make up, and count its noise."""
        count = sum(stop - start for _, start, stop in spans)
        columns = np.empty((len(self.recipe.names), count), np.int64)
        labels, core, filled = np.empty(count, np.int32), np.empty(count, np.bool_), 0
        with self._open("labels") as numbers:
            for tile, start, stop in spans:
                rows = slice(filled, filled := filled + stop - start)
                with self._open("tile", tile) as file:
                    file.read_into("core", start, core[rows])
                    for position, column in enumerate(columns):
                        file.read_into(_column(position), start, column[rows])
                with self._open("clusters", tile) as file:
                    labels[rows] = numbers[str(tile)][file.read("cluster", start, stop)]
        labelled = Labelled(Observations(self.recipe.names, columns), labels, core)
        with syncing() as sync:
            present, moments = writer.write_observations(chunk, labelled, sync)
        save_arrays(self._path("moments", chunk), labels=present, **moments._asdict())
        return int((labels == NOISE).sum())

    def tabulate(self, writer: WindowWriter, chunk: int) -> int:
        """Write one chunk of the cluster table, and count the observations in its clusters."""

        def parts() -> Iterator[tuple[NDArray, Moments]]:
            for part in range(len(writer.chunks())):
                with self._open("moments", part) as file:
                    labels = file["labels"]
                    rows = np.searchsorted(labels, writer.table_chunks()[chunk]).tolist()
                    moments = Moments(*(file.read(name, *rows) for name in Moments._fields))
                yield labels[slice(*rows)], moments

        with syncing() as sync:
            return writer.write_table(chunk, parts(), sync)


def _column(position: int) -> str:
    return "rank" if position == RANK else f"column{position}"


def for_each(task: Any, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Do several small tiles in one Dask task."""
    return [task(*arguments) for arguments in calls]
