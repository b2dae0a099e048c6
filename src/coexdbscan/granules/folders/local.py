"""Local folders, and with them what every kind of folder offers."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from stat import S_ISDIR
from typing import BinaryIO, NamedTuple


class Entry(NamedTuple):
    """A file or folder. `version` changes with a file's content, and is None until asked for.

    `stamp` is the change time, which no copying tool can set. It is empty where there is none.
    `touched` is the later of that and the modification time, in seconds since 1970, if known.
    """

    name: str
    path: str
    is_folder: bool
    size: int = 0
    version: str | None = None
    stamp: str = ""
    touched: float | None = None


class Wanted(NamedTuple):
    """What a search is after. It is a hint, by which an object store saves requests."""

    root: str
    prefix: str  # with which every wanted name in `root` starts
    depth: int | None  # of the granules, where 1 is in `root` itself. None if they may be at any.
    is_useful: Callable[[str], bool]  # of a file's path


class Folders:
    """The local file system. Subclasses stand in for it at a URL."""

    def expect(self, wanted: Wanted) -> None:
        """Hear what will be searched for. `entries` of its root may then leave out the rest."""

    def entries(self, folder: str) -> list[Entry]:
        with os.scandir(folder or "/") as found:
            return [Entry(entry.name, entry.path, entry.is_dir()) for entry in found]

    def files_below(self, folder: str) -> Iterator[Entry]:
        for entry in self.entries(folder):
            yield from self.files_below(entry.path) if entry.is_folder else [entry]

    def find(self, path: str) -> Entry | None:
        try:
            status = os.stat(path or "/")  # noqa: PTH116 (a Path for each of 10,000 files is slow)
        except (FileNotFoundError, NotADirectoryError):
            return None
        name = path.rpartition("/")[2]
        version, stamp = str(status.st_mtime_ns), str(status.st_ctime_ns)
        touched = max(status.st_mtime, status.st_ctime)
        return Entry(name, path, S_ISDIR(status.st_mode), status.st_size, version, stamp, touched)

    def find_all(self, paths: list[str]) -> list[Entry | None]:
        return [self.find(path) for path in paths]

    def find_in(self, folder: str, names: Iterable[str]) -> list[Entry]:
        """Those of the names that exist, even in a folder that cannot be listed."""
        found = (self.find(f"{folder}/{name}") for name in names)
        return [entry for entry in found if entry]

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def stream(self, path: str) -> BinaryIO:
        return Path(path).open("rb")

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def location(self, path: str) -> str:
        return path

    def name(self, path: str) -> str:
        """A path, or part of one, as people write it."""
        return path

    def pattern(self, part: str) -> str:
        """Part of a glob, in the spelling of `name`."""
        return part
