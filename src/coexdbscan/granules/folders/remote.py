"""Folders at a URL: those that fsspec lists, and a web server's index pages."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
# Where file systems state a time, and how to read it if it is text.
_TIME_PARSERS: dict[str, Callable[[str], datetime]] = {
    "Last-Modified": parsedate_to_datetime,  # HTTP
    "modify": lambda text: datetime.strptime(text[:14], "%Y%m%d%H%M%S"),  # FTP
    **dict.fromkeys(
        ("LastModified", "last_modified", "mtime", "updated", "created"), datetime.fromisoformat
    ),
}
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
        touched = max(_times(info), default=None)
        name = self.name(path.rpartition("/")[2])
        return Entry(name, path, is_folder, size, version, stamp, touched)


def _times(info: Mapping[str, object]) -> Iterator[float]:
    """Yield each time that a file system states for a file, in seconds since 1970."""
    for key, parse in _TIME_PARSERS.items():
        moment = info.get(key)
        if isinstance(moment, str):
            with suppress(ValueError):  # a server's malformed time counts as none
                moment = parse(moment)
        if isinstance(moment, datetime):
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if isinstance(moment, int | float) and moment:
            yield moment


class WebFolders(RemoteFolders):
    """Folders that are known by their index pages. The URL's query goes with every request."""

    def _list(self, folder: str) -> list[Entry]:
        page = self.fs.cat_file(f"{folder}/{self.remote.query}").decode(errors="replace")
        return [
            Entry(self.name(name.rstrip("/")), f"{folder}/{name}".rstrip("/"), name.endswith("/"))
            for name in members(folder, page)
        ]

    def _find(self, path: str) -> Entry:
        from aiohttp import ClientResponseError

        try:
            info = self.fs.info(path + self.remote.query)
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports every failure as a missing file.
            cause = error.__cause__
            if cause is None or (isinstance(cause, ClientResponseError) and cause.status == 404):
                raise
            raise cause from None
        is_folder = info.get("url", path).partition("?")[0].endswith("/")
        return self._entry(info | {"name": path, "type": "directory" if is_folder else "file"})

    def name(self, path: str) -> str:
        return unquote(path)

    def pattern(self, part: str) -> str:
        return re.sub(r"(%[\da-fA-F]{2})+", lambda match: glob.escape(unquote(match[0])), part)
