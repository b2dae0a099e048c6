"""Find a job's granules, and name and fingerprint them, without opening any."""

import hashlib
import os
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from coexdbscan.errors import CoExDBSCANError, JobError
from coexdbscan.granules.datasets import prepare
from coexdbscan.granules.failures import cause_of, is_from_storage
from coexdbscan.granules.folders import Entry, Folders, Wanted, folders_of
from coexdbscan.granules.frames import Partition, columns_to_read, partitions_of
from coexdbscan.granules.lists import GranuleList, Listed, is_list
from coexdbscan.granules.pairing import shared_part, where_to_look, why_unpaired
from coexdbscan.granules.parts import PART_BYTES, byte_ranges, part_name, whole_name
from coexdbscan.granules.results import StoredWindow, stored_windows
from coexdbscan.granules.table_layout import CSV_SUFFIXES, PARQUET_SUFFIXES, is_named_as_text
from coexdbscan.granules.versions import superseded
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job, OpenData
from coexdbscan.job.paths import escaped_name, is_url, without_secrets
from coexdbscan.job.tables import TableFormat
from coexdbscan.store.markers import LOCK, METADATA, is_manifest
from coexdbscan.text import counted

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_PLAIN = (
    ".nc",
    ".nc3",
    ".nc4",
    ".netcdf",
    ".cdf",
    ".h5",
    ".hdf5",
    ".he5",
    ".hdf",
    ".hdf4",
    ".h4",
    ".he4",
)
SUFFIXES = tuple(plain + packed for packed in ("", ".gz", ".bz2") for plain in _PLAIN)
OPEN_NAME = "dataset"  # of a Dataset or DataFrame
_TABLE_SUFFIXES = (*PARQUET_SUFFIXES, *CSV_SUFFIXES)
_KEY = "input.granules"
_ZARR_MARKERS = (METADATA, ".zgroup", ".zmetadata")
_REQUESTS_AT_ONCE = 32


class NoGranulesError(JobError):
    """Nothing matches `input.granules`."""


class Granule(NamedTuple):
    """A file, a Zarr store, an open Dataset or a window of a result. `size` is in bytes."""

    name: str
    fingerprint: str
    size: int
    location: str
    is_zarr: bool = False
    dataset: "xr.Dataset | None" = None
    stamp: str = ""  # the change time, where there is one: if it moves, the content may have
    touched: float | None = None  # when it was last written or changed, in seconds since 1970
    window: StoredWindow | None = None
    times: tuple[int, int] | None = None  # its first and last nanosecond, if a catalogue tells
    frame: "pd.DataFrame | Partition | None" = None
    table: TableFormat | None = None  # how it is written, if it is text
    part: range | None = None  # of the file's bytes, if the granule is only part of a table
    is_fallback: bool = False  # a table in a plain folder, which counts if only tables match
    companions: tuple["Paired", ...] = ()

    @property
    def folder(self) -> str:
        """What comes before the name in the location, without secrets, or "" if nothing does."""
        shown = without_secrets(self.location)
        name = whole_name(self.name)
        if not shown.endswith(name):
            shown = unquote(shown)  # as names on the web are
        return shown.removesuffix(name) if shown.endswith(f"/{name}") else ""


class Paired(NamedTuple):
    """A granule's companion `name`. Where there is no `file`, `problem` says why."""

    name: str
    file: Granule | None
    problem: str = ""


class Stock(NamedTuple):
    """What a job's input holds now, sorted bytewise by name."""

    granules: list[Granule]  # without those that are still arriving, and without older versions
    arriving: list[str]  # the names of those that are younger than `input.min_age`


def take_stock(job: Job) -> Stock:
    """List a job's input. Raises NoGranulesError if nothing at all matches."""
    if job.input.granules == (DATASET,):
        return Stock(_open_granules(job), [])
    # Read first, or a file that grew during a long listing would pass with its old size.
    now = time.time()
    granules, arriving = _matching(job), []
    for name in sorted(job.input.companions):
        granules = _with_companion(job, name, granules)
    if job.input.min_age_seconds:
        cutoff = now - job.input.min_age_seconds
        arriving = [granule.name for granule in granules if _is_younger(granule, cutoff)]
        granules = _without(granules, set(arriving))
    if job.input.versions:
        older = superseded(job.input.versions, (granule.name for granule in granules))
        granules = _without(granules, older)
    return Stock(_as_tables(job, granules), arriving)


def list_granules(job: Job) -> list[Granule]:
    """The granules that a job would read, sorted bytewise by name. There is at least one."""
    granules, arriving = take_stock(job)
    if not granules:
        raise JobError(
            f"input.min_age: no granule is old enough. {counted(len(arriving), 'granule')}, "
            f"such as {arriving[0]}, may still be arriving"
        )
    return granules


def _is_younger(granule: Granule, cutoff: float) -> bool:
    if granule.touched is not None:
        return granule.touched > cutoff
    if granule.size:  # or else it is a broken link, or empty, and reading it will say so
        raise JobError(
            f"input.min_age: no time is given for {without_secrets(granule.location)}, "
            "so its age is unknown. Remove min_age"
        )
    return False


def _without(granules: list[Granule], names: Container[str]) -> list[Granule]:
    return [granule for granule in granules if granule.name not in names]


def _matching(job: Job) -> list[Granule]:
    by_location: dict[str, Granule] = {}
    from_folders: list[Granule] = []  # tables that no pattern asks for by name
    options = job.input.storage_options
    for pattern in job.input.granules:
        for granule in find_granules(pattern, options, output=job.output, asset=job.input.asset):
            if granule.is_fallback:
                from_folders.append(granule)
            else:
                by_location.setdefault(granule.location, granule)
    if all(without_secrets(each).lower().endswith(_TABLE_SUFFIXES) for each in by_location):
        by_location = {granule.location: granule for granule in from_folders} | by_location
    if not by_location:
        raise NoGranulesError(_nothing_matches(job.input.granules))
    by_name: dict[str, Granule] = {}
    for granule in by_location.values():
        other = by_name.setdefault(granule.name, granule)
        if other is not granule:
            advice = (
                "Give only results that have no window in common"
                if granule.window
                else "Match them with one glob, so that their folders become part of their names"
            )
            raise JobError(
                f"input.granules: {without_secrets(other.location)} and "
                f"{without_secrets(granule.location)} would both be named {granule.name}. " + advice
            )
    return sorted(by_name.values(), key=lambda granule: os.fsencode(granule.name))


def _with_companion(job: Job, name: str, granules: list[Granule]) -> list[Granule]:
    """Give each granule its companion `name`, and leave out those that are such companions."""
    companion, key = job.input.companions[name], f"input.companions.{name}"
    patterns = [where_to_look(companion, granule.location) for granule in granules]
    found = _companion_files(job, key, list(dict.fromkeys(patterns)), companion.is_beside)
    taken = {file.location for files in found.values() for file in files}
    by_part: dict[tuple[str, str | None], list[Granule]] = defaultdict(list)
    for pattern, files in found.items():
        older = (
            superseded(job.input.versions, (f.name for f in files)) if job.input.versions else {}
        )
        for file in _without(files, older):
            by_part[pattern, shared_part(companion, file.name, file.location)].append(file)
    paired = []
    for granule, pattern in zip(granules, patterns, strict=True):
        if granule.location in taken:
            continue
        part = shared_part(companion, granule.name, granule.location)
        files = by_part[pattern, part] if part is not None else []
        is_for_all = len(found[pattern]) == 1 and not companion.match and not _is_glob(pattern)
        if is_for_all and without_secrets(pattern).endswith(found[pattern][0].name):
            files = found[pattern]
        if len(files) == 1:
            paired.append(_joined(granule, Paired(name, files[0])))
        else:
            problem = why_unpaired(companion, pattern, part, [file.location for file in files])
            paired.append(_joined(granule, Paired(name, None, problem)))
    if not paired:
        raise JobError(f"{key}: it matches every granule, so none is left to read. Narrow it")
    return paired


def _companion_files(
    job: Job, key: str, patterns: list[str], is_beside: bool
) -> dict[str, list[Granule]]:
    def find(pattern: str) -> list[Granule]:
        try:
            # In a granule's own folder, a file that is absent may yet arrive.
            return find_granules(pattern, job.input.storage_options, _KEY if is_beside else key)
        except NoGranulesError:
            return []

    in_threads = any(is_url(pattern) and not pattern.startswith("ftp") for pattern in patterns)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        found = pool.map(find, patterns) if in_threads else map(find, patterns)
        return dict(zip(patterns, found, strict=True))


def _joined(granule: Granule, companion: Paired) -> Granule:
    """The granule, which now changes whenever its companion does."""
    file = companion.file
    version = file and (file.name.rpartition("/")[2], file.fingerprint)
    granule = granule._replace(
        fingerprint=f"{granule.fingerprint}+{_digest((companion.name, version))}",
        companions=(*granule.companions, companion),
    )
    if file and file.stamp:
        granule = granule._replace(stamp=f"{granule.stamp}+{file.stamp}")
    if file and file.touched and granule.touched is not None:
        granule = granule._replace(touched=max(granule.touched, file.touched))
    return granule


def find_granules(
    pattern: str,
    options: Mapping[str, object],
    key: str = _KEY,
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
            pattern if is_url(pattern) else fixed, partial(_read, options), (*SUFFIXES, ".zarr")
        )
        if source.is_table():
            return finder.granules(fixed, parts)
        return _described(source.granules(asset), options, key)

    return _explained(search, pattern, key)


def _explained(search: Callable[[], list[Granule]], pattern: str, key: str) -> list[Granule]:
    """Search, and make any failure of the storage one line that names `pattern`."""
    try:
        return search()
    except CoExDBSCANError:
        raise
    except Exception as error:
        # A malformed URL is a ValueError from whichever parser meets it first.
        if not is_from_storage(error) and not isinstance(error, ValueError):
            raise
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
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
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
            return name.lower().endswith(SUFFIXES + _TABLE_SUFFIXES)
        return fnmatchcase(name, parts[-1])

    return Wanted(root, re.split(r"[*?[]", parts[0])[0], depth, is_useful)


def _nothing_matches(patterns: tuple[str, ...], key: str = _KEY) -> str:
    noun = "granule" if key == _KEY else "file"
    message = f"{key}: no {noun} matches {', '.join(map(without_secrets, patterns))}"
    if any("\\" in pattern for pattern in patterns):
        return f"{message}. Separate folders with /"
    if not any(map(_is_glob, patterns)):
        return (
            f"{message}. A folder is searched for Zarr stores and {', '.join(_PLAIN)} files, "
            "which may also end in .gz or .bz2, or else for Parquet and CSV files"
        )
    return message


def _is_glob(text: str) -> bool:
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
                    is_fallback=not parts and entry.path != fixed and _is_table(entry),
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
            error = NoGranulesError if self.key == _KEY else JobError
            raise error(_nothing_matches((self.folders.location(path),), self.key))
        if entry.is_folder and not self._markers(entry.path):
            found = list(self._match(path, ["**", "*"], ()))
            arrays = [e for e in found if e.is_folder or e.name.lower().endswith(SUFFIXES)]
            # Beside other granules, a table is more likely an index or an export.
            parquet = [e for e in found if e.name.lower().endswith(PARQUET_SUFFIXES)]
            text = [e for e in found if e.name.lower().endswith(CSV_SUFFIXES)]
            return path, arrays or parquet or text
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
                _is_glob(part)
                and _is_glob(prefix)
                and ("*" in part or not self.folders.find(prefix))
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
            version=_digest(versions),
            stamp=_digest(stamps) if stamps else "",
            touched=max((file.touched for file in files if file.touched), default=None),
        )


def _is_table(entry: Entry) -> bool:
    return not entry.is_folder and entry.name.lower().endswith(_TABLE_SUFFIXES)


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


def _digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _open_granules(job: Job) -> list[Granule]:
    """The Datasets and DataFrames of a job. Those in a list are named by their place in it."""
    if job.dataset is None:
        raise JobError(
            "input.granules: this job read an xarray Dataset or a DataFrame. Pass the Dataset again"
        )
    named = {spec.name for spec in job.input.arrays()}
    if not isinstance(job.dataset, list | tuple):
        return _granules_in(job.dataset, OPEN_NAME, named)
    names = (f"{OPEN_NAME}/{place:06d}" for place in range(len(job.dataset)))
    pairs = zip(job.dataset, names, strict=True)
    return [granule for data, name in pairs for granule in _granules_in(data, name, named)]


def _granules_in(data: OpenData, name: str, named: set[str]) -> list[Granule]:
    """Only what a job may read is hashed, and travels to a worker."""
    import pandas as pd
    import xarray as xr
    from dask.base import tokenize

    if isinstance(data, xr.Dataset):
        dataset = prepare(data, named)
        return [Granule(name, tokenize(dataset), dataset.nbytes, DATASET, dataset=dataset)]
    if not isinstance(data, pd.DataFrame) and not hasattr(data, "npartitions"):
        kind = f"{type(data).__module__.partition('.')[0]} {type(data).__name__}"
        raise JobError(f"input.granules: a {kind} cannot be read. Give a Dataset or a DataFrame")
    frame, location = data[columns_to_read(data, named)], f"<DataFrame {name}>"
    if isinstance(frame, pd.DataFrame):
        size = int(frame.memory_usage().sum())
        cuts = [len(frame) * part.start // size for part in byte_ranges(size)]
        pieces = {part_name(name, a): frame.iloc[a:b] for a, b in pairwise([*cuts, len(frame)])}
        share = size // (len(pieces) or 1)
        return [
            Granule(each, tokenize(piece), share, location, frame=piece)
            for each, piece in (pieces or {name: frame}).items()
        ]
    # Dask's token need not change with the files behind it, so they are read in every run.
    token, stamp = tokenize(frame), secrets.token_hex(8)
    return [
        Granule(part_name(name, k), token, PART_BYTES, location, stamp=stamp, frame=each)
        for k, each in enumerate(partitions_of(frame))
    ]


def _as_tables(job: Job, granules: list[Granule]) -> list[Granule]:
    """Tell the tables among granules how they are written, and put parts for the large ones."""
    keys = job.input.table or TableFormat.model_construct()
    # A time with a format of its own is read from the text.
    formatted = [part.name for part in job.input.time if getattr(part, "format", None)]
    keys = keys.model_copy(update={"text": (*keys.text, *formatted)})
    has_lines = "\n\n".encode(keys.encoding).endswith(b"\n\n")  # unlike UTF-16
    found = []
    for granule in granules:
        path = without_secrets(granule.location).lower()
        is_text = is_named_as_text(path)
        can_split = path.endswith(PARQUET_SUFFIXES) or (
            is_text and has_lines and not path.endswith((".gz", ".bz2"))
        )
        whole = granule._replace(table=keys) if is_text else granule
        ranges = byte_ranges(whole.size) if can_split and keys.split and not whole.is_zarr else []
        found += [
            whole._replace(name=part_name(whole.name, part.start), size=len(part), part=part)
            for part in ranges
        ] or [whole]
    return sorted(found, key=lambda granule: os.fsencode(granule.name))
