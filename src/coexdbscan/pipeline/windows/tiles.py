"""The files on scratch in which the tasks of a tiled window hand work to each other.

Each task is a pure function of those files and writes its own whole, so it may be lost, repeated
or run twice at once.

| File | Written by | Holds |
|---|---|---|
| plan | plan | the window, and its tiles' rectangles and loads |
| tile-N | cluster | the owned observations in order of rank, `core`, and the method's findings |
| aside-N | cluster | the owned observations that are not to be clustered |
| clusters-N | merge | each owned observation's `cluster`, as a position in the tile's roster |
| labels-clusters | merge | the final label of each position in each roster |
| borders-labelled | merge | under a merge constraint, the borders between final labels |
| moments-N | write | one chunk's part of the cluster table |
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.partitioning.tiles import Plan
from coexdbscan.pipeline.windows.duplicates import Loss
from coexdbscan.pipeline.windows.observations import RANK, Observations
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import ArrayFile, load_object, save_object
from coexdbscan.storage.location import Location


class Span(NamedTuple):
    """Some rows of an array in a tile's file."""

    tile: int
    start: int
    stop: int


class TileNote(NamedTuple):
    """What the driver learns from clustering a tile."""

    owned: int  # and clustered
    set_aside: int
    duplicates: list[Loss]
    undefined: int  # of those set aside, the ones that lack a required value
    outbox: list[Span]  # the other tiles that it has findings for, and where those are

    @property
    def has_uncounted(self) -> bool:
        """Whether it has rows that must have no say in the tiling."""
        return bool(self.duplicates or self.undefined)


@dataclass(frozen=True)
class TileFiles:
    folder: Location

    def file(self, kind: str, part: int | str = "") -> Location:
        return self.folder / f"{kind}-{part}"

    def open(self, kind: str, part: int | str = "") -> ArrayFile:
        return ArrayFile(self.file(kind, part))

    def save_plan(self, window: Window, plan: Plan) -> None:
        """The window goes in the file, so that its long list of spills travels with no task."""
        self.folder.make_folder()
        save_object(self.file("plan"), (window, plan))

    @cached_property
    def planned(self) -> tuple[Window, Plan]:
        return load_object(self.file("plan"))

    def owned(self, tile: int, rows: NDArray[np.intp]) -> Observations:
        """Some of a tile's owned observations."""
        names = self.planned[0].names
        with self.open("tile", tile) as file:
            columns = np.array([file[column(k)][rows] for k in range(len(names))])
        return Observations(names, columns, self.planned[0].integers.large)


def column(position: int) -> str:
    """A column's name in a tile's file, where users' names could clash with a method's."""
    return "rank" if position == RANK else f"column{position}"


class Tiled(NamedTuple):
    """A window whose tiles have been clustered, as the driver knows it."""

    window: Window
    files: TileFiles
    all_notes: dict[int, TileNote]  # of the tiles that own any observation
    max_points: int
    task_memory: int | None
    require_room: Callable[[int, str, str], None]

    @property
    def notes(self) -> dict[int, TileNote]:
        """Those of the tiles that own any observation to cluster."""
        return {tile: note for tile, note in self.all_notes.items() if note.owned}

    @property
    def loads(self) -> list[int]:
        return [note.owned for note in self.notes.values()]

    @property
    def size(self) -> int:
        """Its observations, without duplicates."""
        return sum(note.owned + note.set_aside for note in self.all_notes.values())

    def inboxes(self) -> dict[int, list[Span]]:
        """For each tile, where the other tiles' findings for it are."""
        inboxes: dict[int, list[Span]] = {tile: [] for tile in self.notes}
        for sender, note in self.notes.items():
            for receiver, start, stop in note.outbox:
                inboxes[receiver].append(Span(sender, start, stop))
        return inboxes
