"""The stages of one window, from plan to write, and running many windows at once."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from coexdbscan.partitioning.islands import pack_islands
from coexdbscan.partitioning.merge import join
from coexdbscan.pipeline.progress import Progress
from coexdbscan.pipeline.tasks.memory import require_room
from coexdbscan.pipeline.tasks.recipe import Recipe
from coexdbscan.pipeline.tasks.spill import check_count
from coexdbscan.pipeline.tasks.tiled import Span, TiledWindow, TileNote, for_each
from coexdbscan.pipeline.tasks.whole import Outcome, WindowInput, cluster_window
from coexdbscan.pipeline.workers import Pool

_BUNDLE_POINTS = 200_000  # small tiles share a task up to this load ...
_BUNDLE_TILES = 256  # ... and this number
_TASKS_PER_SLOT = 3  # enough in flight that no worker waits for the driver


class Stage(NamedTuple):
    """Calls of one task. All must finish before the window goes on."""

    name: str
    task: Callable[..., Any]
    calls: Sequence[tuple[Any, ...]]
    loads: Sequence[int] | None = None  # each call's observations, if small calls may share a task


Stages = Generator[Stage, list[Any], Any]
"""Yields stages, is sent each one's results, and returns its outcome."""


@dataclass(frozen=True)
class WindowRun:
    """One window's way through the stages."""

    recipe: Recipe
    window: WindowInput
    title: str  # how messages name it
    scratch: Path
    group: Path
    task_memory: int | None

    def refuse_if_too_large(self) -> None:
        """Refuse a window that must be one tile and cannot. This needs no task."""
        count = self.window.observations
        if self.recipe.farm is not None:
            ways = "shorten `window`, narrow input.region, or use CoExDBSCAN, which can be tiled"
            self._require_room(count, f"{self.title}, which Bacteria-Farm needs whole,", ways)
        elif self.recipe.is_one_tile(count):
            self._require_room(count, self.title, "lower tiles.max_points")

    def _require_room(self, count: int, what: str, ways: str) -> None:
        require_room(self.recipe, self.task_memory, count, what, ways)

    def stages(self) -> Stages:
        is_whole = self.recipe.is_one_tile(self.window.observations)
        outcome = yield from self._whole() if is_whole else self._tiled()
        written = outcome.observations + sum(outcome.duplicates.values())
        check_count(f"clustering {self.title}", self.window.observations, written)
        return outcome

    def _whole(self) -> Stages:
        [outcome] = yield Stage("cluster", cluster_window, [(self.recipe, self.window, self.group)])
        return outcome

    def _tiled(self) -> Stages:
        self.scratch.mkdir(exist_ok=True)
        tasks = TiledWindow(self.recipe, self.scratch)
        [loads] = yield Stage("plan", tasks.plan, [(self.window,)])
        notes = yield from self._cluster_tiles(tasks, loads)

        # Where the tiling is part of the result, duplicates must have no say in it. Only tiles
        # can find them, so a window without any pays nothing, and one with some may start again.
        with_duplicates = [tile for tile, note in notes.items() if note.duplicates]
        if with_duplicates and self.recipe.grows_in_tiles:
            if self.recipe.is_one_tile(sum(note.owned for note in notes.values())):
                what = f"{self.title}, with its duplicates,"
                self._require_room(self.window.observations, what, "lower tiles.max_points")
                return (yield from self._whole())
            folder = self.scratch / "without-duplicates"
            folder.mkdir(exist_ok=True)
            [loads] = yield Stage("plan", tasks.replan, [(with_duplicates, folder)])
            if loads is not None:
                tasks = TiledWindow(self.recipe, folder)
                notes = yield from self._cluster_tiles(tasks, loads)
        return (yield from self._merge_and_write(tasks, notes))

    def _cluster_tiles(self, tasks: TiledWindow, loads: Any) -> Stages:
        """Return the notes of the tiles that own any observation."""
        self._require_room(
            int(loads.max()), f"a tile of {self.title}, with its halo,", self._ways(loads)
        )
        found = yield Stage("cluster", tasks.cluster, [(k,) for k in range(len(loads))], loads)
        return {tile: note for tile, note in enumerate(found) if note.owned}

    def _merge_and_write(self, tasks: TiledWindow, notes: dict[int, TileNote]) -> Stages:
        joins = yield from self._merge(tasks, notes)
        count = sum(note.owned for note in notes.values())
        [writer] = yield Stage("merge", tasks.number, [(list(notes), count, self.group)])
        chunks = enumerate(_spans(notes, writer.chunks()))
        noise = yield Stage("write", tasks.write, [(writer, *chunk) for chunk in chunks])
        table = [(writer, chunk) for chunk in range(len(writer.table_chunks()))]
        clustered = yield Stage("write", tasks.tabulate, table)
        check_count(f"writing {self.title}", count, sum(noise) + sum(clustered))
        duplicates = sum((Counter(note.duplicates) for note in notes.values()), Counter[str]())
        return Outcome(count, writer.clusters, sum(noise), len(notes), joins, dict(duplicates))

    def _ways(self, loads: Any) -> str:
        if self.recipe.tile_size is not None:
            return "lower tiles.size, or leave it out"
        if loads.max() <= self.recipe.max_points:
            return "lower tiles.max_points"
        return "lower eps or shorten `window`, as tiles cannot be narrower than their halo"

    def _merge(self, tasks: TiledWindow, notes: dict[int, TileNote]) -> Stages:
        inbox: dict[int, list[Span]] = {tile: [] for tile in notes}
        for sender, note in notes.items():
            for receiver, start, stop in note.outbox:
                inbox[receiver].append((sender, start, stop))
        loads = [note.owned for note in notes.values()]
        edges = yield Stage("merge", tasks.link, list(inbox.items()), loads)
        keys, joins = join(edges)
        calls = [(*mail, e.ids, k) for mail, e, k in zip(inbox.items(), edges, keys, strict=True)]
        shared = yield Stage("merge", tasks.settle, calls, loads)
        if self.recipe.exact:
            yield from self._grow_islands(tasks, list(notes), loads, shared)
        return joins

    def _grow_islands(
        self, tasks: TiledWindow, tiles: list[int], loads: list[int], shared: list[Any]
    ) -> Stages:
        calls: list[tuple[Any, ...]] = []
        sizes, visitors = [], defaultdict(list)
        for number, group in enumerate(pack_islands(shared, self.recipe.max_points)):
            what = f"an island of {self.title}, which tiles.exact and admit gates need whole,"
            ways = "break it up with a lower eps or higher min_samples, or use only expand gates"
            self._require_room(group.size, what, f"{ways} without tiles.exact")
            calls.append((f"shared{number}", [tiles[k] for k in group.tiles], group.keys))
            sizes.append(group.size)
            for k in group.tiles:
                visitors[tiles[k]].append(f"shared{number}")
        calls += [(str(tile), [tile], None) for tile in tiles]
        yield Stage("grow", tasks.grow, calls, sizes + loads)
        yield Stage("merge", tasks.collect, [(tile, visitors[tile]) for tile in tiles], loads)


def _spans(notes: dict[int, TileNote], chunks: list[tuple[int, int]]) -> Iterator[list[Span]]:
    """Cut the tiles' rows, laid end to end, into chunks."""
    left = deque((tile, 0, note.owned) for tile, note in notes.items())
    for start, stop in chunks:
        spans, wanted = [], stop - start
        while wanted:
            tile, first, last = left.popleft()
            if last - first > wanted:
                left.appendleft((tile, first + wanted, last))
                last = first + wanted
            spans.append((tile, first, last))
            wanted -= last - first
        yield spans


def _bundles(stage: Stage) -> list[slice]:
    """The calls of each task. The heaviest come first, so that no worker is left with one last."""
    bundles, start, load = [], 0, 0
    for stop in range(1, len(stage.calls) + 1):
        load += _BUNDLE_POINTS if stage.loads is None else stage.loads[stop - 1]
        if load >= _BUNDLE_POINTS or stop - start == _BUNDLE_TILES or stop == len(stage.calls):
            bundles.append((-load, start, stop))
            start, load = stop, 0
    return [slice(start, stop) for _, start, stop in sorted(bundles)]


@dataclass
class _Active:
    key: Any
    stages: Stages
    priority: int
    stage: str = ""
    results: list[Any] = field(default_factory=list)
    unfinished: int = 0


def run_stages(
    pool: Pool, work: Iterable[tuple[Any, Stages]], progress: Progress
) -> Iterator[tuple[Any, Any]]:
    """Run (key, stages) side by side, earliest first, and yield (key, outcome) as each ends."""
    waiting = enumerate(work)
    ended: deque[tuple[Any, Any]] = deque()

    def advance(active: _Active, results: Any) -> None:
        try:
            while not (stage := active.stages.send(results)).calls:
                results = []
        except StopIteration as stop:
            ended.append((active.key, stop.value))
            return
        active.stage, active.results = stage.name, [None] * len(stage.calls)
        progress.expect(stage.name, len(stage.calls))
        for bundle in _bundles(stage):
            calls, tag = stage.calls[bundle], (active, bundle)
            pool.submit(for_each, stage.task, calls, tag=tag, priority=active.priority)
            active.unfinished += 1

    while True:
        while pool.pending < _TASKS_PER_SLOT * pool.slots and (item := next(waiting, None)):
            position, (key, stages) = item
            advance(_Active(key, stages, -position), None)
        while ended:
            yield ended.popleft()
        if not pool.pending:
            return
        (active, bundle), results = pool.next()
        active.results[bundle] = results
        active.unfinished -= 1
        progress.advance(active.stage, len(results))
        if not active.unfinished:
            advance(active, active.results)
