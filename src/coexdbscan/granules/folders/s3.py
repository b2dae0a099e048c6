"""Folders on S3, listed in as few requests as a search allows."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from coexdbscan.granules.folders.flat_listing import Page, scan
from coexdbscan.granules.folders.local import Entry, Wanted
from coexdbscan.granules.folders.remote import RemoteFolders
from coexdbscan.granules.folders.urls import Remote
from coexdbscan.granules.retries import retried
from coexdbscan.store.markers import LOCK
from coexdbscan.store.metadata import METADATA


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
        more |= self.fs.req_kw  # which says whether the requester pays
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
