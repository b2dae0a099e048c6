"""Folders at a URL: those that fsspec lists, and a web server's index pages."""

import glob
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import unquote

from coexdbscan.granules.folders.index_pages import members
from coexdbscan.granules.folders.local import Entry, Folders
from coexdbscan.granules.folders.urls import Remote
from coexdbscan.granules.retries import retried

_VERSION_KEYS = (
    *("ETag", "etag", "Last-Modified", "LastModified", "mtime", "updated", "created"),
    *("modify", "CRC"),  # of FTP, and of a zip file's members
)
_TIME_KEYS = (
    *("Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created", "modify"),
)
REQUESTS_AT_ONCE = 32


class RemoteFolders(Folders):
    def __init__(self, remote: Remote) -> None:
        self.remote, self.fs = remote, remote.fs
        # File systems are shared within a process, and would remember an earlier run's listing.
        self.fs.invalidate_cache()

    def entries(self, folder: str) -> list[Entry]:
        try:
            listed = retried(partial(self._list, folder))
        except FileNotFoundError:
            return []
        entries = {entry.path: entry for entry in listed}
        # A listing may include the folder itself.
        return [e for e in entries.values() if e.name and e.path.rpartition("/")[0] == folder]

    def _list(self, folder: str) -> list[Entry]:
        return [self._entry(info) for info in self.fs.ls(folder, detail=True)]

    def find(self, path: str) -> Entry | None:
        try:
            entry = retried(partial(self._find, path))
        except FileNotFoundError:
            return None
        return entry._replace(version=entry.version or "")

    def _find(self, path: str) -> Entry:
        return self._entry(self.fs.info(path))

    def find_all(self, paths: list[str]) -> list[Entry | None]:
        # The others have one connection, which threads cannot share.
        with ThreadPoolExecutor(REQUESTS_AT_ONCE if self.fs.async_impl else 1) as pool:
            return list(pool.map(self.find, paths))

    def read(self, path: str) -> bytes:
        return retried(partial(self.fs.cat_file, path + self.remote.query))

    def stream(self, path: str) -> BinaryIO:
        # With no block size, a web server need not serve ranges.
        return self.fs.open(path + self.remote.query, "rb", block_size=0)

    def resolve(self, path: str) -> str:
        return path

    def location(self, path: str) -> str:
        return self.remote.url(path)

    def _entry(self, info: dict[str, Any]) -> Entry:
        path = info["name"].rstrip("/")
        version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if key in info), None)
        is_folder = info["type"] == "directory"
        stamp = str(info.get("created", "")) if "file" in self.fs.protocol else ""
        size = info.get("size") or 0
        times = (_seconds(info[key]) for key in _TIME_KEYS if key in info)
        touched = max(filter(None, times), default=None)
        name = self.name(path.rpartition("/")[2])
        return Entry(name, path, is_folder, size, version, stamp, touched)


def _seconds(moment: object) -> float | None:
    """A time as fsspec's file systems give it, in seconds since 1970. None if it is no time."""
    if isinstance(moment, int | float):
        return moment
    text = str(moment)
    try:
        if text[:1].isalpha():  # HTTP
            parsed = parsedate_to_datetime(text)
        else:  # ISO 8601, but that FTP leaves out the T
            parsed = datetime.fromisoformat(re.sub(r"^(\d{8})(?=\d)", r"\1T", text))
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


class WebFolders(RemoteFolders):
    """Folders that are known by their index pages. The URL's query goes with every request."""

    def _list(self, folder: str) -> list[Entry]:
        page = self.fs.cat_file(f"{folder}/{self.remote.query}").decode(errors="replace")
        return [
            Entry(self.name(name.rstrip("/")), f"{folder}/{name}".rstrip("/"), name.endswith("/"))
            for name in members(folder, page)
        ]

    def _find(self, path: str) -> Entry:
        try:
            info = self.fs.info(path + self.remote.query)
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports every failure as a missing file.
            cause = error.__cause__
            if cause and getattr(cause, "status", None) != 404:
                raise cause from None
            raise
        is_folder = info.get("url", path).partition("?")[0].endswith("/")
        return self._entry(info | {"name": path, "type": "directory" if is_folder else "file"})

    def name(self, path: str) -> str:
        return unquote(path)

    def pattern(self, part: str) -> str:
        return re.sub(r"(%[\da-fA-F]{2})+", lambda match: glob.escape(unquote(match[0])), part)
