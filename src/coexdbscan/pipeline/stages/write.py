"""Write: a clustered window becomes a group of the result, whole or a chunk at a time."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.moments import Moments
from coexdbscan.execution.stages import Stages, each, once
from coexdbscan.partitioning.cells import GLOBE
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.merge import Merged
from coexdbscan.pipeline.stages.writer import Labelled, WindowWriter
from coexdbscan.pipeline.windows.duplicates import Loss
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.pipeline.windows.spill import check_count
from coexdbscan.pipeline.windows.tiles import Tiled, TileFiles, column
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import save_arrays
from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.groups import INDEX_BITS, SET_ASIDE
from coexdbscan.text import start_text


class Destination(NamedTuple):
    group: Location
    attributes: dict[str, Any]

    @classmethod
    def of(
        cls, group: Location, start: int, members: Sequence[GranuleRecord], recipe: Recipe
    ) -> "Destination":
        attributes: dict[str, object] = {
            "window_start": start_text(start),
            "granules": [record.key for record in members],
            "fingerprints": [record.fingerprint for record in members],
            "stamps": [record.stamp for record in members],
            "digests": [record.digest_in(start) for record in members],
            "halo_degrees": recipe.tiling.halo.width if recipe.tiling else 0,
        }
        return cls(group, attributes)


class Outcome(NamedTuple):
    """A written window's counts."""

    observations: int
    clusters: int
    noise: int
    tiles: int
    joins: int
    duplicates: list[Loss]  # a pair of granules may have several
    set_aside: int
    files: int
    size: int  # in bytes


def cluster_and_write(recipe: Recipe, window: Window, destination: Destination) -> Stages[Outcome]:
    """A window that is one tile needs no plan and no merge, and takes one task."""
    return once("cluster", partial(_cluster_and_write, recipe, window, destination))


def _cluster_and_write(recipe: Recipe, window: Window, destination: Destination) -> Outcome:
    observations, duplicates, aside = window.load()
    labels, core, borders = recipe.method.label(observations)
    borders = borders or Borders.none()
    if len(aside):
        observations = Observations(
            aside.names, np.hstack([observations.columns, aside.columns]), aside.large
        )
        labels = np.append(labels, np.full(len(aside), SET_ASIDE))
        core = np.append(core, np.zeros(len(aside), np.bool_))
    group, attributes = destination
    writer = WindowWriter(
        recipe,
        group,
        len(observations),
        int(labels.max(initial=NOISE)) + 1,
        len(borders.first),
        window.units,
        window.integers.alone(),
    )
    with group.writing() as put:
        writer.declare(put)
        writer.describe(attributes, [GLOBE], _rows_by_granule(observations), put)
        writer.write_borders(borders, put)
        parts = []
        for chunk, (a, b) in enumerate(writer.chunks()):
            rows = Labelled(observations.between(a, b), labels[a:b], core[a:b])
            parts.append(writer.write_observations(chunk, rows, put))
        table = range(len(writer.table_chunks()))
        in_clusters = sum(writer.write_table(chunk, parts, put) for chunk in table)
    noise = len(labels) - len(aside) - in_clusters
    counts = len(labels), writer.clusters, noise, 1, 0
    return Outcome(*counts, duplicates, len(aside), writer.files, group.total_bytes())


def write(
    recipe: Recipe, tiled: Tiled, merged: Merged, destination: Destination
) -> Stages[Outcome]:
    window, files, count = tiled.window, tiled.files, tiled.size
    writer = WindowWriter(
        recipe,
        destination.group,
        count,
        merged.clusters,
        merged.borders,
        window.units,
        window.integers.alone(),
    )
    yield from once("write", partial(_declare, writer))

    chunks = enumerate(_spans(tiled, writer.chunks()))
    written = yield from each("write", [partial(_write, files, writer, *chunk) for chunk in chunks])
    noise, rows = (
        [each.noise for each in written],
        sum((each.rows for each in written), Counter[int]()),
    )
    describe = partial(
        _describe, files, writer, list(tiled.all_notes), destination.attributes, rows
    )
    tabulate = [partial(_tabulate, files, writer, k) for k in range(len(writer.table_chunks()))]
    clustered = yield from each("write", tabulate)
    size = yield from once("write", describe)

    notes, aside = tiled.all_notes.values(), count - sum(tiled.loads)
    duplicates = [loss for note in notes for loss in note.duplicates]
    lost = sum(loss.observations for loss in duplicates)
    check_count(f"clustering {window.title}", window.size, count + lost)
    check_count(f"writing {window.title}", count, sum(noise) + sum(clustered) + aside)
    counts = count, merged.clusters, sum(noise), len(notes), merged.joins
    return Outcome(*counts, duplicates, aside, writer.files, size)


class _Rows(NamedTuple):
    """Some rows of a tile's file of this kind, which is "tile" or "aside"."""

    kind: str
    tile: int
    start: int
    stop: int


def _spans(tiled: Tiled, chunks: list[tuple[int, int]]) -> Iterator[list[_Rows]]:
    """Cut the tiles' rows, laid end to end, into chunks."""
    left = deque(
        _Rows(kind, tile, 0, count)
        for tile, note in tiled.all_notes.items()
        for kind, count in (("tile", note.owned), ("aside", note.set_aside))
        if count
    )
    for start, stop in chunks:
        spans, wanted = [], stop - start
        while wanted:
            span = left.popleft()
            if span.stop - span.start > wanted:
                left.appendleft(span._replace(start=span.start + wanted))
                span = span._replace(stop=span.start + wanted)
            spans.append(span)
            wanted -= span.stop - span.start
        yield spans


def _declare(writer: WindowWriter) -> None:
    with writer.folder.writing() as put:
        writer.declare(put)


def _describe(
    files: TileFiles,
    writer: WindowWriter,
    tiles: list[int],
    attributes: dict[str, Any],
    rows: Counter[int],
) -> int:
    """Finish the group, and return its size in bytes."""
    with writer.folder.writing() as put:
        writer.describe(attributes, files.planned[1].boxes[tiles].tolist(), rows, put)
        if writer.borders:
            with files.open("borders", "labelled") as file:
                writer.write_borders(file.load(Borders), put)
    return writer.folder.total_bytes()


def _rows_by_granule(observations: Observations) -> Counter[int]:
    """The rows come in long runs of one granule, which are quicker to count than the rows."""
    granule = observations["rank"] >> INDEX_BITS
    starts = np.flatnonzero(np.append(True, granule[1:] != granule[:-1]))[: len(granule)]
    counts = np.bincount(granule[starts], np.diff(starts, append=len(granule)))
    return Counter({int(number): int(counts[number]) for number in np.flatnonzero(counts)})


class _ChunkCounts(NamedTuple):
    noise: int
    rows: Counter[int]  # by granule


def _write(
    files: TileFiles, writer: WindowWriter, chunk: int, spans: Sequence[_Rows]
) -> _ChunkCounts:
    """Write one chunk of observations, which these spans make up."""
    names, count = writer.recipe.names, sum(span.stop - span.start for span in spans)
    columns = np.empty((len(names), count), np.int64)
    labels, core = np.full(count, SET_ASIDE, np.int32), np.zeros(count, np.bool_)
    rows = slice(0, 0)
    for kind, tile, start, stop in spans:
        rows = slice(rows.stop, rows.stop + stop - start)
        with files.open(kind, tile) as file:
            file.prefetch((column(position), start, stop) for position in range(len(columns)))
            for position, values in enumerate(columns):
                file.read_into(column(position), start, values[rows])
            if kind == "aside":
                continue
            file.read_into("core", start, core[rows])
        with files.open("labels", "clusters") as numbers, files.open("clusters", tile) as file:
            labels[rows] = numbers[str(tile)][file.read("cluster", start, stop)]
    with writer.folder.writing() as put:
        labelled = Labelled(Observations(names, columns, writer.integers.large), labels, core)
        present, moments = writer.write_observations(chunk, labelled, put)
    save_arrays(files.file("moments", chunk), labels=present, **moments._asdict())
    return _ChunkCounts(int((labels == NOISE).sum()), _rows_by_granule(labelled.observations))


def _tabulate(files: TileFiles, writer: WindowWriter, chunk: int) -> int:
    """Write one chunk of the cluster table, and count the observations in its clusters."""

    def part(number: int) -> tuple[NDArray, Moments]:
        with files.open("moments", number) as file:
            labels = file["labels"]
            first, last = np.searchsorted(labels, writer.table_chunks()[chunk]).tolist()
            file.prefetch((name, first, last) for name in Moments._fields)
            moments = Moments(*(file.read(name, first, last) for name in Moments._fields))
        return labels[first:last], moments

    parts = ahead(files.folder, part, range(len(writer.chunks())), share=lambda _: 1 / 16)
    with writer.folder.writing() as put:
        return writer.write_table(chunk, parts, put)
