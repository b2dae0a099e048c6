"""Find the granules of one glob, folder, file or list."""

import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from coexdbscan.errors import CoExDBSCANError, JobError
from coexdbscan.granules.failures import cause_of
from coexdbscan.granules.folders.local import Entry, Folders, Wanted
from coexdbscan.granules.folders.opening import folders_of, with_endpoints
from coexdbscan.granules.folders.remote import REQUESTS_AT_ONCE
from coexdbscan.granules.granule import Granule, short_digest
from coexdbscan.granules.lists import GranuleList, Listed, is_list
from coexdbscan.granules.results import stored_windows
from coexdbscan.granules.suffixes import ARRAY_SUFFIXES, NETCDF_OR_HDF5, SUFFIXES
from coexdbscan.job.paths import escaped_name, is_url, without_secrets
from coexdbscan.store.markers import LOCK, is_manifest
from coexdbscan.store.metadata import METADATA

GRANULES_KEY = "input.granules"
_ZARR_MARKERS = (METADATA, ".zgroup", ".zmetadata")


class NoGranulesError(JobError):
    """Nothing matches `input.granules`."""


def find_granules(
    pattern: str,
    options: Mapping[str, object],
    key: str = GRANULES_KEY,
    output: Path | str | None = None,
    asset: str | None = None,
) -> list[Granule]:
    """What one glob, folder, file or list holds, apart from our own results.

    A glob or folder may hold nothing, as before a day's first delivery. A plain path must exist.
    Given the `output` of the job that asks, a plain path may be a result, and gives its windows.
    """

    def search() -> list[Granule]:
        folders, path = folders_of(pattern, options)
        finder = _Search(folders, key, output)
        fixed, parts = finder.fixed_part(path)
        if parts or not is_list(pattern):
            return finder.granules(fixed, parts)
        source = GranuleList(
            pattern if is_url(pattern) else fixed,
            partial(_read, options),
            (*ARRAY_SUFFIXES, ".zarr"),
        )
        if source.is_table():
            return finder.granules(fixed, parts)
        return _described(source.granules(asset), options, key)

    return with_endpoints(_explained(search, pattern, key))


def _explained(search: Callable[[], list[Granule]], pattern: str, key: str) -> list[Granule]:
    """Search, and make any failure of the storage one line that names `pattern`."""
    try:
        return search()
    except CoExDBSCANError:
        raise
    except (OSError, ValueError) as error:
        # A malformed URL is a ValueError from whichever parser meets it first.
        cause = str(error) if getattr(error, "filename", None) else cause_of(error)
    # Raised here, it does not carry the library's exception, which may hold a secret.
    raise JobError(f"{key}: cannot list {without_secrets(pattern)}: {cause}")


def _read(options: Mapping[str, object], location: str) -> bytes:
    folders, path = folders_of(location, options)
    return folders.read(path)


def _described(listed: list[Listed], options: Mapping[str, object], key: str) -> list[Granule]:
    """A list's granules. The storage is asked only about those of which the list tells nothing."""

    def describe(each: Listed) -> list[Granule]:
        size, version = each.size, each.version
        granule = Granule(each.name, "", size, each.location, touched=each.touched)
        if without_secrets(each.location).rstrip("/").endswith(".zarr"):
            folders, path = folders_of(each.location, options)
            stores = _Search(folders, key, None).granules(path, [])
            return [store._replace(name=each.name, times=each.times) for store in stores]
        if version is None:
            folders, path = folders_of(each.location, options)
            # A file that cannot be found stays in: reading it will say so.
            entry = folders.find(path) or Entry(each.name, path, False)
            size, version = entry.size, entry.version
            granule = granule._replace(size=size, stamp=entry.stamp, touched=entry.touched)
        return [granule._replace(fingerprint=f"{size}-{version}", times=each.times)]

    def explained(each: Listed) -> list[Granule]:
        return _explained(partial(describe, each), each.location, key)

    # A disk gains nothing from threads, and an FTP server allows few connections.
    in_threads = any(is_url(e.location) and not e.location.startswith("ftp") for e in listed)
    found = list(map(explained, listed[:1]))  # alone, so that the others share its login
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        found += pool.map(explained, listed[1:]) if in_threads else map(explained, listed[1:])
    return [granule for granules in found for granule in granules]


def _wanted(root: str, parts: list[str]) -> Wanted:
    depth = None if "**" in parts else len(parts)

    def is_useful(path: str) -> bool:
        *above, name = path[len(root) :].lstrip("/").split("/") if path != root else [root]
        if name in _ZARR_MARKERS:
            return bool(above) and above[-1].endswith(".zarr")
        if depth and (len(above) + 1 != depth or not all(map(fnmatchcase, above, parts))):
            return False
        if parts[-1] in ("*", "**"):
            return name.lower().endswith(SUFFIXES)
        return fnmatchcase(name, parts[-1])

    return Wanted(root, re.split(r"[*?[]", parts[0])[0], depth, is_useful)


def nothing_matches(patterns: tuple[str, ...], key: str = GRANULES_KEY) -> str:
    noun = "granule" if key == GRANULES_KEY else "file"
    message = f"{key}: no {noun} matches {', '.join(map(without_secrets, patterns))}"
    if any("\\" in pattern for pattern in patterns):
        return f"{message}. Separate folders with /"
    if not any(map(is_glob, patterns)):
        return (
            f"{message}. A folder is searched for Zarr stores and {', '.join(NETCDF_OR_HDF5)} "
            "files, which may be compressed, or else for HDF4, Parquet or CSV files"
        )
    return message


def is_glob(text: str) -> bool:
    # In a web address, ? starts the query.
    return bool(re.search(r"[*?[]", without_secrets(text)))


class _Search:
    def __init__(self, folders: Folders, key: str, output: Path | str | None) -> None:
        self.folders, self.key, self.output = folders, key, output

    def granules(self, fixed: str, parts: list[str]) -> list[Granule]:
        self.folders.expect(_wanted(fixed, parts or ["**", "*"]))
        if parts:
            root, entries = fixed, list(self._match(fixed, parts, ()))
        else:
            root, entries = self._without_glob(fixed)
        granules = []
        for entry in self._with_versions(entries):
            if entry.is_folder and self._is_ours(self._insides(entry.path)):
                if self.output and entry.path == fixed:
                    return _windows_of(
                        self.folders.location(fixed).removeprefix("file://"), self.output
                    )
                continue
            whole = self._whole_store(entry) if entry.is_folder else entry
            location = self.folders.location(entry.path)
            name = self.folders.name(entry.path.removeprefix(root).lstrip("/"))
            # A store that is the whole of a zip file takes the name of that file.
            name = name or without_secrets(location).rpartition("/")[2]
            fingerprint = f"{whole.size}-{whole.version}"
            granules.append(
                Granule(
                    name,
                    fingerprint,
                    whole.size,
                    location,
                    entry.is_folder,
                    stamp=whole.stamp,
                    touched=whole.touched,
                    is_from_folder=not parts and entry.path != fixed,
                )
            )
        return granules

    def _without_glob(self, path: str) -> tuple[str, list[Entry]]:
        """The granules at a plain path, and the folder from which they are named."""
        # A web server need not answer for the folder of a Zarr store.
        if path.endswith(".zarr") and self._markers(path):
            parent, _, name = path.rpartition("/")
            return parent, [Entry(name, path, True)]
        entry = self.folders.find(path)
        if not entry:
            error = NoGranulesError if self.key == GRANULES_KEY else JobError
            raise error(nothing_matches((self.folders.location(path),), self.key))
        if entry.is_folder and not self._markers(entry.path):
            found = self._match(path, ["**", "*"], ())
            return path, [e for e in found if e.is_folder or e.name.lower().endswith(SUFFIXES)]
        return entry.path.rpartition("/")[0], [entry]

    def _insides(self, folder: str) -> list[Entry]:
        """A folder's entries, or its markers on a web server with no index pages."""
        return self.folders.entries(folder) or self._markers(folder)

    def _is_ours(self, entries: list[Entry]) -> bool:
        """Whether a folder with these entries is a result, or the work folder of one."""
        files = {entry.name: entry.path for entry in entries if not entry.is_folder}
        if LOCK in files:
            return True
        return METADATA in files and is_manifest(self.folders.read(files[METADATA]))

    def fixed_part(self, path: str) -> tuple[str, list[str]]:
        """The leading folders with no wildcard, and the rest. `run [2]` may be a real name."""
        parts = path.split("/")
        for count in range(1, len(parts) + 1):
            part, prefix = parts[count - 1], "/".join(parts[:count])
            if name := escaped_name(part):
                parts[count - 1] = name
            elif (
                is_glob(part) and is_glob(prefix) and ("*" in part or not self.folders.find(prefix))
            ):
                patterns = [self.folders.pattern(each) for each in parts[count - 1 :]]
                return "/".join(parts[: count - 1]), patterns
        return "/".join(parts), []

    def _markers(self, folder: str) -> list[Entry]:
        """The files that make a folder a Zarr store."""
        return self.folders.find_in(folder, _ZARR_MARKERS)

    def _match(self, folder: str, parts: list[str], above: tuple[str, ...]) -> Iterator[Entry]:
        """Files and Zarr stores below `folder`. `above` holds real paths, to stop link loops."""
        real = self.folders.resolve(folder)
        if real in above:
            return
        try:
            entries = self.folders.entries(folder)
        except (FileNotFoundError, NotADirectoryError):
            return
        if not self._is_ours(entries):
            yield from self._match_entries(entries, parts, (*above, real))

    def _match_entries(
        self, entries: list[Entry], parts: list[str], above: tuple[str, ...]
    ) -> Iterator[Entry]:
        part, *rest = parts
        if part == "**":
            yield from self._match_entries(entries, rest or ["*"], above)
            entries, rest = [entry for entry in entries if entry.is_folder], parts
        for entry in entries:
            hidden = entry.name.startswith(".") and not part.startswith(".")
            if hidden or not fnmatchcase(entry.name, part):
                continue
            is_granule = not entry.is_folder or self._markers(entry.path)
            if is_granule and not rest:
                yield entry
            elif rest and not is_granule:
                yield from self._match(entry.path, rest, above)

    def _with_versions(self, entries: list[Entry]) -> list[Entry]:
        """A file that cannot be found, such as a broken link, stays in: reading it will say so."""
        unknown = [entry.path for entry in entries if entry.version is None and not entry.is_folder]
        found = dict(zip(unknown, self.folders.find_all(unknown), strict=True))
        return [found.get(entry.path) or entry for entry in entries]

    def _whole_store(self, store: Entry) -> Entry:
        """A Zarr store, with the size, version and stamp of all its files together."""
        files = list(self.folders.files_below(store.path)) or self._markers(store.path)
        files = self._with_versions(files)
        versions = sorted((file.path[len(store.path) :], file.size, file.version) for file in files)
        stamps = sorted((file.path[len(store.path) :], file.stamp) for file in files if file.stamp)
        return store._replace(
            size=sum(file.size for file in files),
            version=short_digest(versions),
            stamp=short_digest(stamps) if stamps else "",
            touched=max((file.touched for file in files if file.touched), default=None),
        )


def _windows_of(result: str, output: Path | str) -> list[Granule]:
    return [
        Granule(
            window.name,
            window.group,
            window.size,
            f"{result}/{window.group}",
            is_zarr=True,
            touched=0,  # a committed window is whole, however young
            window=window,
        )
        for window in stored_windows(result, output)
    ]
