"""One view of local and remote folders, for the listing to walk."""

import os
from typing import Any, NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.pipeline.urls import is_url

_VERSION_KEYS = ("ETag", "etag", "Last-Modified", "LastModified", "mtime", "updated", "created")


class Entry(NamedTuple):
    """A file or folder. `version` changes with a file's content, and is None until asked for.

    `stamp` is the change time, which no copying tool can set. It is empty where there is none.
    """

    name: str
    path: str
    is_folder: bool
    size: int = 0
    version: str | None = None
    stamp: str = ""


def filesystem(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url, **options)
    except ImportError as error:
        raise JobError(
            f"input.granules: {error}. For S3 and HTTP: pip install 'coexdbscan[remote]'"
        ) from None


class LocalFolders:
    def entries(self, folder: str) -> list[Entry]:
        with os.scandir(folder or "/") as found:
            return [Entry(entry.name, entry.path, entry.is_dir()) for entry in found]

    def find(self, path: str) -> Entry | None:
        try:
            status = os.stat(path or "/")  # noqa: PTH116 (a Path for each of 10,000 files is slow)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_folder = status.st_mode & 0o170000 == 0o040000
        name = path.rpartition("/")[2]
        version, stamp = str(status.st_mtime_ns), str(status.st_ctime_ns)
        return Entry(name, path, is_folder, status.st_size, version, stamp)

    def find_all(self, paths: list[str]) -> list[Entry | None]:
        return [self.find(path) for path in paths]

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def location(self, path: str) -> str:
        return path


class RemoteFolders:
    def __init__(self, fs: Any) -> None:
        self.fs = fs
        self.is_web = "http" in fs.protocol
        self.is_local = "file" in fs.protocol
        # File systems are shared within a process, and would remember an earlier run's listing.
        fs.invalidate_cache()

    def entries(self, folder: str) -> list[Entry]:
        try:
            infos = self.fs.ls(folder + "/" * self.is_web, detail=True)
        except FileNotFoundError:
            return []
        entries = {entry.path: entry for entry in map(self._entry, infos)}
        # An index page also links to itself, and to its own sort orders.
        return [
            entry
            for entry in entries.values()
            if entry.path == f"{folder}/{entry.name}" and not (self.is_web and "?" in entry.name)
        ]

    def find(self, path: str) -> Entry | None:
        try:
            info = self.fs.info(path)
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports every failure as a missing file.
            cause = error.__cause__
            if self.is_web and cause and getattr(cause, "status", None) != 404:
                raise OSError(getattr(cause, "message", None) or str(cause)) from None
            return None
        if self.is_web and info.get("url", path).endswith("/"):
            info["type"] = "directory"
        entry = self._entry(info)
        return entry._replace(version=entry.version or "")

    def find_all(self, paths: list[str]) -> list[Entry | None]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.find, paths))

    def resolve(self, path: str) -> str:
        return path

    def location(self, path: str) -> str:
        return self.fs.unstrip_protocol(path)

    def _entry(self, info: dict[str, Any]) -> Entry:
        path = info["name"].rstrip("/")
        version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if key in info), None)
        is_folder = info["type"] == "directory"
        stamp = str(info.get("created", "")) if self.is_local else ""
        size = info.get("size") or 0
        return Entry(path.rpartition("/")[2], path, is_folder, size, version, stamp)


Folders = LocalFolders | RemoteFolders


def folders_of(location: str, options: dict[str, Any]) -> tuple[Folders, str]:
    """The folders that hold `location`, and its path among them."""
    if not is_url(location):
        return LocalFolders(), location.rstrip("/")
    fs, path = filesystem(location, options)
    return RemoteFolders(fs), path.rstrip("/")
