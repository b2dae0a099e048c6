"""CoExDBSCAN in tiles: pieces that a union-find joins, or islands that are grown whole."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.execution.stages import Stages, each
from coexdbscan.partitioning import merge
from coexdbscan.partitioning.halos import OWNED, Halo, halo_for, owners
from coexdbscan.partitioning.islands import pack_islands, seed_ranks
from coexdbscan.partitioning.merge import Edge, Roster
from coexdbscan.partitioning.pieces import Contacts, Pieces, as_islands, find_pieces
from coexdbscan.partitioning.tiles import Plan
from coexdbscan.pipeline.methods.method import Tiling
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.pipeline.windows.tiles import Span, Tiled, TileFiles
from coexdbscan.pipeline.windows.window import Tile
from coexdbscan.storage.arrays import ArrayWriter, save_arrays


class Density(Protocol):
    """What tiles need of the method."""

    @property
    def settings(self) -> Settings: ...

    def neighbourhoods(
        self, observations: Observations, pair_values: NDArray | None = None
    ) -> Neighbourhoods: ...

    def weights(self, observations: Observations) -> NDArray[np.float64] | None: ...


class Searched(NamedTuple):
    """A tile whose core points have been found."""

    tile: Tile
    plan: Plan
    around: Neighbourhoods
    core: NDArray[np.bool_]  # in index order


@dataclass(frozen=True)
class Linking(Tiling):
    """Without gates: pieces join through core points, which gives the labels of one tile."""

    method: Density

    @property
    def halo(self) -> Halo:
        return halo_for(self.method.settings, self.changes_labels)

    def cluster(self, tile: Tile, plan: Plan, findings: ArrayWriter) -> list[Span]:
        observations, rank = tile.observations, tile.observations["rank"]
        around = self.method.neighbourhoods(observations)
        core = around.find_core(self.method.weights(observations))
        found = find_pieces(around, rank, tile.zone, core, self.changes_labels)
        pieces, contacts = self._amend(Searched(tile, plan, around, core), *found, findings)

        rows = np.searchsorted(rank, contacts.rank)
        order, outbox = by_owner(plan, observations, rows)
        findings.add(**pieces._asdict())
        findings.add(**{f"contact_{name}": v[order] for name, v in contacts._asdict().items()})
        return outbox

    def _amend(
        self, searched: Searched, pieces: Pieces, contacts: Contacts, out: ArrayWriter
    ) -> tuple[Pieces, Contacts]:
        """A subclass may write more findings, and change the pieces."""
        return pieces, contacts

    def join(self, tiled: Tiled) -> Stages[int]:
        joins, _ = yield from link_and_settle(tiled, "clusters")
        return joins


class Growing(Linking):
    """With expand gates: each tile grows clusters over its margin too."""

    changes_labels = True


class GrowingIslands(Linking):
    """With any gates, exactly: link the islands that growth never leaves, and grow each whole."""

    def _amend(
        self, searched: Searched, pieces: Pieces, contacts: Contacts, out: ArrayWriter
    ) -> tuple[Pieces, Contacts]:
        owned = np.flatnonzero(searched.tile.zone == OWNED)
        # They may depend on points outside the island.
        out.add_rows("pair_values", searched.around.pair_values(), owned)
        return as_islands(pieces, contacts)

    def join(self, tiled: Tiled) -> Stages[int]:
        joins, shared = yield from link_and_settle(tiled, "islands")
        files, tiles = tiled.files, list(tiled.notes)
        what = f"an island of {tiled.window.title}, which tiles.exact and admit gates need whole,"
        ways = "break it up with a lower eps or higher min_samples, or use only expand gates"

        calls, sizes, visitors = [], [], defaultdict(list)
        for number, group in enumerate(pack_islands(shared, tiled.max_points)):
            tiled.require_room(group.size, what, f"{ways} without tiles.exact")
            name, members = f"shared{number}", [tiles[k] for k in group.tiles]
            calls.append(partial(self._grow, files, name, members, group.keys))
            sizes.append(group.size)
            for tile in members:
                visitors[tile].append(name)
        calls += [partial(self._grow, files, str(tile), [tile], None) for tile in tiles]
        yield from each("grow", calls, sizes + tiled.loads)

        calls = [partial(_collect, files, tile, visitors[tile]) for tile in tiles]
        yield from each("merge", calls, tiled.loads)
        return joins

    def _grow(self, files: TileFiles, name: str, tiles: list[int], keys: NDArray | None) -> None:
        """Grow whole islands: those with these keys, or else those that one tile has to itself."""
        members, core, pair_values, parts = [], [], [], []
        for tile in tiles:
            with files.open("islands", tile) as file:
                chosen = ~file["shared"] if keys is None else np.isin(file["key"], keys)
                rows = np.flatnonzero(np.append(chosen, False)[file["cluster"]])
            with files.open("tile", tile) as file:
                core.append(file["core"][rows])
                pair_values.append(file["pair_values"][rows])
            members.append(rows)
            parts.append(files.owned(tile, rows))
        order = np.argsort(np.concatenate([part["rank"] for part in parts]), kind="stable")
        observations = Observations(
            parts[0].names, np.hstack([p.columns for p in parts]), parts[0].large
        )
        del parts
        observations = observations.take(order)

        seeds = np.empty(len(order), np.int64)
        if len(order):
            around = self.method.neighbourhoods(observations, np.concatenate(pair_values)[order])
            grown = around.label(np.concatenate(core)[order][around.rank])
            seeds[order] = seed_ranks(grown, observations["rank"])
        by_tile = np.split(seeds, np.cumsum([len(rows) for rows in members[:-1]], dtype=int))
        arrays = zip(tiles, map(np.stack, zip(members, by_tile, strict=True)), strict=True)
        save_arrays(files.file("grown", name), **{str(tile): array for tile, array in arrays})


def by_owner(plan: Plan, observations: Observations, rows: NDArray) -> tuple[NDArray, list[Span]]:
    """The order that groups some rows by the tile that owns them, and each tile's span in it."""
    owner = owners(plan.boxes, observations["lon"][rows], observations["lat"][rows])
    order = np.argsort(owner, kind="stable")
    tiles, starts = np.unique(owner[order], return_index=True)
    ends = pairwise([*starts.tolist(), len(order)])
    return order, [Span(tile, *span) for tile, span in zip(tiles.tolist(), ends, strict=True)]


def link_and_settle(tiled: Tiled, kind: str) -> Stages[tuple[int, list[tuple[NDArray, NDArray]]]]:
    """Write each tile's file of this kind. Return the joins, and what each `_settle` returns."""
    islands = kind == "islands"
    files, inboxes = tiled.files, tiled.inboxes().items()
    links = [partial(_find_links, files, tile, inbox, islands) for tile, inbox in inboxes]
    edges = yield from each("merge", links, tiled.loads)
    keys, joins = merge.join(edges)
    calls = [
        partial(_settle, files, tile, inbox, edge.ids, its_keys, kind)
        for (tile, inbox), edge, its_keys in zip(inboxes, edges, keys, strict=True)
    ]
    return joins, (yield from each("merge", calls, tiled.loads))


def _findings(files: TileFiles, tile: int, inbox: Sequence[Span]) -> tuple[Pieces, Contacts]:
    """A tile's pieces, and the other tiles' contacts with its points."""

    def contacts(span: Span) -> Contacts:
        with files.open("tile", span.tile) as file:
            spans = [(f"contact_{name}", span.start, span.stop) for name in Contacts._fields]
            file.prefetch(spans)
            return Contacts(*(file.read(*each) for each in spans))

    none = Contacts(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.bool_))
    parts = [none, *files.folder.map(contacts, inbox)]
    with files.open("tile", tile) as file:
        return file.load(Pieces), Contacts(*map(np.concatenate, zip(*parts, strict=True)))


def _find_links(files: TileFiles, tile: int, inbox: Sequence[Span], islands: bool) -> Edge:
    return merge.find_links(*_findings(files, tile, inbox), islands)


def _settle(
    files: TileFiles, tile: int, inbox: Sequence[Span], ids: NDArray, keys: NDArray, kind: str
) -> tuple[NDArray, NDArray]:
    """Give a tile's points their clusters or islands. Return the shared islands' keys and sizes."""
    cluster, roster = merge.settle(*_findings(files, tile, inbox), ids, keys)
    save_arrays(files.file(kind, tile), cluster=cluster, **roster._asdict())
    shared = roster.shared & (roster.size > 0) & (kind == "islands")
    return roster.key[shared], roster.size[shared]


def _collect(files: TileFiles, tile: int, shared: Sequence[str]) -> None:
    """Give a tile's points their clusters, from its own islands and from the `shared` ones."""
    with files.open("tile", tile) as file:
        [count] = file.shape("rank")
    seeds, from_afar = np.full(count, NOISE), np.zeros(count, np.bool_)
    for name in (str(tile), *shared):
        with files.open("grown", name) as file:
            rows, found = file[str(tile)]
        seeds[rows], from_afar[rows] = found, name in shared
    keys, position = np.unique(np.append(NOISE, seeds), return_inverse=True)
    cluster = (position[1:] - 1).astype(np.int32)
    is_shared = np.zeros(len(keys), np.bool_)
    is_shared[position[1:][from_afar]] = True
    # A seed is its cluster's first core point.
    roster = Roster(keys[1:], keys[1:], is_shared[1:], np.bincount(position)[1:])
    save_arrays(files.file("clusters", tile), cluster=cluster, **roster._asdict())
