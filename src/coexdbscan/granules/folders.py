"""One view of local and remote folders, for the listing to walk."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from stat import S_ISDIR
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from coexdbscan.errors import JobError
from coexdbscan.granules.flat_listing import Page, scan
from coexdbscan.granules.index_pages import members
from coexdbscan.granules.retries import retried
from coexdbscan.job.paths import is_url, is_web, links_of
from coexdbscan.store.markers import LOCK
from coexdbscan.store.metadata import METADATA

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_VERSION_KEYS = (
    *("ETag", "etag", "Last-Modified", "LastModified", "mtime", "updated", "created"),
    *("modify", "CRC"),  # of FTP, and of a zip file's members
)
_TIME_KEYS = (
    *("Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created", "modify"),
)
_CACHES = ("simplecache", "filecache", "blockcache", "cached")
# fsspec shares instances within a process. These would keep old content, or a dead connection.
_NEVER_SHARED = ("ftp", *_CACHES)
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
_REQUESTS_AT_ONCE = 32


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


class Remote(NamedTuple):
    """A URL, taken apart: an fsspec file system, a path in it, and what stands around the path."""

    fs: "AbstractFileSystem"
    path: str
    caches: str  # the links of a chain that come before the path's own
    host: str  # such as ftp://user@host, where paths do not include it
    query: str  # of a web address, with its ?
    containers: str  # the links that come after

    def url(self, path: str) -> str:
        """The URL of another path in the same file system."""
        link = self.host + path if self.host else self.fs.unstrip_protocol(path)
        return f"{self.caches}{link}{self.query}{self.containers}"


def locate(url: str, options: Mapping[str, object]) -> Remote:
    """Connect to a URL's file system, past any cache in front, which could hide a replacement."""
    from fsspec.core import url_to_fs

    links = links_of(url)
    protocols = [link.partition("://")[0] for link in links]
    try:
        fs, path = retried(lambda: url_to_fs(url, **_keywords(protocols, options)))
    except ImportError as error:
        package = next((_PACKAGES[p] for p in protocols if p in _PACKAGES), "'coexdbscan[remote]'")
        raise JobError(f"input.granules: {error}. Try: pip install {package}") from None
    caches = ""
    while protocols.pop(0) in _CACHES:
        fs = fs.fs
        caches += f"{links.pop(0)}::"
    link, *containers = links
    host = query = ""
    if is_web(link):
        path = link.partition("?")[0]
        query = link.removeprefix(path)
    elif "host" in fs.storage_options:
        host = "/".join(link.split("/")[:3])
        path = link.removeprefix(host)
    return Remote(fs, path, caches, host, query, "".join(f"::{each}" for each in containers))


def _keywords(protocols: list[str], options: Mapping[str, object]) -> dict[str, Any]:
    """fsspec's options for each link of a chain. Those under no protocol are for the first."""
    from fsspec import available_protocols

    known = {*available_protocols(), *protocols}
    nested = {k: v for k, v in options.items() if k in known and isinstance(v, Mapping)}
    keywords = {protocol: dict(nested.get(protocol, {})) for protocol in protocols}
    keywords[protocols[0]] |= {key: value for key, value in options.items() if key not in nested}
    for protocol, own in keywords.items():
        if protocol in _NEVER_SHARED:
            own["skip_instance_cache"] = True
        if protocol in ("http", "https"):
            from coexdbscan.granules.web import connect

            own.setdefault("get_client", connect)
    return keywords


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
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if self.fs.async_impl else 1) as pool:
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


class S3Folders(RemoteFolders):
    """Folders that are prefixes of keys, and are listed many at a time."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        self.wanted: Wanted | None = None
        self.listed: dict[str, list[Entry]] = {}
        self.leapt: set[str] = set()

    def expect(self, wanted: Wanted) -> None:
        self.wanted = wanted

    def entries(self, folder: str) -> list[Entry]:
        if not folder:
            return super().entries(folder)  # the buckets
        if folder not in self.listed:
            try:
                self._survey(folder)
            except FileNotFoundError:
                self.listed[folder] = []
        return self.listed[folder]

    def _survey(self, folder: str) -> None:
        wanted, prefix = self.wanted, ""
        if wanted:
            prefix = wanted.prefix if folder == wanted.root else ""
            depth = folder.removeprefix(wanted.root).count("/") + 1
            is_last = wanted.depth is not None and depth >= wanted.depth
            if not (is_last or folder in self.leapt or folder.endswith(".zarr")):
                self._scan(folder, prefix, wanted.is_useful)
        if folder not in self.listed:
            self.listed[folder] = self._members(folder, prefix)
        if prefix and self.listed[folder]:  # they may be the insides of a result
            for name in (LOCK, METADATA):
                if not name.startswith(prefix):
                    self.listed[folder] += self._members(folder, name)

    def _scan(self, folder: str, prefix: str, is_useful: Callable[[str], bool]) -> None:
        tree = scan(folder, partial(self._page, f"{folder}/{prefix}"), is_useful)
        self.leapt |= tree.leapt
        for path, found in tree.whole.items():
            self.listed[path] = [e or Entry(n, f"{path}/{n}", True) for n, e in found.items()]

    def _page(self, start: str, after: str) -> Page[Entry]:
        entries: list[Entry] = []
        token = None
        # A server may send an empty page that is not the last.
        while True:
            where = {"StartAfter": after.partition("/")[2]} if after else {}
            entries, token = self._ask(start, token, **where)
            if entries or not token:
                return Page({entry.path: entry for entry in entries}, not token)

    def _members(self, folder: str, prefix: str) -> list[Entry]:
        found: dict[str, Entry] = {}
        token = None
        while True:
            entries, token = self._ask(f"{folder}/{prefix}", token, Delimiter="/")
            found |= {entry.name: entry for entry in entries if entry.name}
            if not token:
                return list(found.values())

    def _ask(self, start: str, token: str | None, **more: str) -> tuple[list[Entry], str | None]:
        """One page of what starts so, and the token for the next. s3fs has no call for one page."""
        bucket, _, prefix = start.partition("/")
        more |= {"ContinuationToken": token} if token else {}
        more |= {"RequestPayer": "requester"} if self.fs.requester_pays else {}
        answer = retried(
            partial(self.fs.call_s3, "list_objects_v2", Bucket=bucket, Prefix=prefix, **more)
        )
        entries = []
        for key in answer.get("Contents", ()):
            path = f"{bucket}/{key['Key']}"
            entry = self._entry({**key, "name": path, "size": key["Size"], "type": "file"})
            entries.append(entry._replace(name=path.rpartition("/")[2], path=path))
        for each in answer.get("CommonPrefixes", ()):
            path = f"{bucket}/{each['Prefix'][:-1]}"
            entries.append(Entry(path.rpartition("/")[2], path, True))
        return entries, answer.get("NextContinuationToken")

    def files_below(self, folder: str) -> Iterator[Entry]:
        inside = self.listed.get(folder)
        if inside is None or any(e.is_folder and e.path not in self.listed for e in inside):
            self._scan(folder, "", lambda path: True)
        return super().files_below(folder)

    def find(self, path: str) -> Entry | None:
        is_root = self.wanted and path == self.wanted.root and not self.wanted.is_useful(path)
        with suppress(PermissionError):  # reading may be allowed where listing is not
            if is_root and self.entries(path):
                return Entry(path.rpartition("/")[2], path, True, version="")
        return super().find(path)

    def find_in(self, folder: str, names: Iterable[str]) -> list[Entry]:
        try:
            entries = {entry.name: entry for entry in self.entries(folder)}
        except PermissionError:
            return super().find_in(folder, names)
        return [entries[name] for name in names if name in entries]


def remote_folders(remote: Remote) -> RemoteFolders:
    if "s3" in remote.fs.protocol and not remote.fs.version_aware:
        return S3Folders(remote)
    return WebFolders(remote) if is_web(remote.path) else RemoteFolders(remote)


def folders_of(location: str, options: Mapping[str, object]) -> tuple[Folders, str]:
    """The folders that hold `location`, and its path among them."""
    if not is_url(location):
        return Folders(), location.rstrip("/")
    remote = locate(location, options)
    return remote_folders(remote), remote.path.rstrip("/")
