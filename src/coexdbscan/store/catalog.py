"""The catalogue of a result: what each granule gave, and the time spans of those still unread.

It is stored in parts, of which later ones override earlier ones. So a commit writes only what
changed, and merges small parts as a binary counter carries.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from coexdbscan.core.collector import without_collecting
from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.arrays import read_bytes
from coexdbscan.store.groups import Column, declare_array, write_chunk, write_group
from coexdbscan.store.manifest import Manifest
from coexdbscan.store.metadata import METADATA, DamagedError, read_attributes

_PART_ROWS = 2**14
_PARTS_AHEAD = 32
TEXT = "json"
# The columns in which most rows are the same.
_SHARED = ("units", "folder", "integers", "read_by", "corrections")
_UNDIGESTED = "file "
DIGEST_PREFIX = "3:"  # the digests of format 2 covered features too, and cannot be compared
_EARLIER_VERSION = re.compile(r"@(\d{6})(?=$|#)")

# Why stored observations may leave a result, besides being found to be duplicates.
FORGOTTEN, CORRECTED, CHANGED_INPUT = "forgotten", "corrected", "changed input"


class Sampling(TypedDict):
    """The times at which a granule sought gridded values in one window, in ns since 1970."""

    window: int
    first: int
    last: int
    sources: str  # a digest of what the gridded files had for those times
    files: NotRequired[list[str]]  # a digest of the version of each of those files
    values: NotRequired[str]  # a digest of the samples


class Lost(TypedDict):
    """Observations that a committed window left out, as duplicates of another granule's."""

    window: int
    to: str  # the other granule's key. Format 1 did not record it.
    count: int


class GranuleRecord(NamedTuple):
    """What reading one version of a granule gave."""

    name: str
    fingerprint: str
    windows: list[int]  # the starts, in ns since 1970, of those in which it has observations
    digests: list[str]  # of what was read for each of them, without samples or arithmetic
    kept: int  # duplicates included, as only a window knows of those
    dropped: dict[str, int]
    units: dict[str, str]
    stamp: str = ""  # its change time when it was last seen
    folder: str = ""  # where it lay, less its name
    alias: str = ""  # its key, if that is not its name
    checksum: str = ""  # of its bytes, where only those can tell a copy
    sampled: Sequence[Sampling] = ()
    lost: Sequence[Lost] = ()
    integers: Mapping[str, int] = {}  # the `Traits` of the variables that hold whole numbers
    words: Sequence[str] = ()  # the variables with text that spells no number
    store_length: int = 0  # the observations of the whole Zarr store, if it is part of one
    removal: str = ""  # in a pruned record, why its observations may leave the result
    read_by: str = ""  # the version that read it. Releases up to 0.2.0 did not say.
    corrections: Sequence[str] = ()  # why its values differ from what those releases would store
    outside_coverage: int = 0  # its kept times that lie outside the span which it states

    @property
    def key(self) -> str:
        """How windows refer to it. They are never modified, so this outlasts a change of name."""
        return self.alias or self.name

    def with_key(self, key: str) -> "GranuleRecord":
        return self._replace(alias="" if key == self.name else key)

    def pruned(self, removal: str) -> "GranuleRecord":
        """The row that a removed granule keeps until no committed window mentions it."""
        empty = GranuleRecord(self.name, "", [], [], 0, {}, {})
        return empty._replace(alias=self.alias, lost=self.lost, removal=removal)

    def without_windows(self, starts: Container[int]) -> "GranuleRecord":
        """The record less these windows. Its counts are left as they are."""
        digests = zip(self.windows, self.digests, strict=True)
        left = {start: digest for start, digest in digests if start not in starts}
        sampled = [each for each in self.sampled if each["window"] not in starts]
        return self._replace(windows=list(left), digests=list(left.values()), sampled=sampled or ())

    @property
    def is_pruned(self) -> bool:
        return not self.fingerprint

    @property
    def is_older(self) -> bool:
        """Whether its stored values are those of release 0.2.0 or earlier."""
        return not (self.read_by or self.is_pruned)

    @property
    def is_from_format_1(self) -> bool:
        """That format rewrote units, sometimes wrongly."""
        return any(map(is_undigested, self.digests))

    @property
    def duplicates(self) -> int:
        return sum(each["count"] for each in self.lost if each["window"] in self.windows)

    def lost_in(self, start: int) -> list[Lost]:
        return [each for each in self.lost if each["window"] == start]

    def digest_in(self, start: int) -> str:
        return self.digests[self.windows.index(start)]

    def sampling_in(self, start: int) -> Sampling | None:
        return next((each for each in self.sampled if each["window"] == start), None)


def undigested(fingerprint: str) -> str:
    """What stands for the digest of observations that format 1 stored, as it took none."""
    return _UNDIGESTED + fingerprint


def is_undigested(digest: str) -> bool:
    return digest.startswith(_UNDIGESTED)


def is_older_digest(digest: str) -> bool:
    """Whether an earlier format made it, so that the same rows would now get another."""
    return not digest.startswith(DIGEST_PREFIX)


def version_name(name: str, number: int) -> str:
    """The name under which a result keeps an earlier content of a feed's file."""
    return f"{name}@{number:06}"


def version_of(name: str) -> tuple[str, int]:
    """The file's name and the number that `version_name` joined, or else the name and 0."""
    found = _EARLIER_VERSION.search(name) if "@" in name else None
    return (name[: found.start()], int(found[1])) if found else (name, 0)


def ranked(names: Iterable[str]) -> list[str]:
    """Granules' names in order of rank: by their bytes, with a feed's earlier contents first."""
    found = sorted(names)
    together = "".join(found)
    if together.isascii() and "@" not in together:
        return found
    return sorted(found, key=lambda name: os.fsencode(_EARLIER_VERSION.sub("\0\\1", name) + "\1"))


class SpanRecord(NamedTuple):
    """The first and last window that one version of a granule may touch."""

    name: str
    version: str
    first: int
    last: int


def _write_part(root: Location, group: str, content: object) -> None:
    text = np.frombuffer(json.dumps(content, separators=(",", ":")).encode(), np.uint8)
    folder, column = root / group, Column("uint8", 0, {})
    with folder.writing() as put:
        write_group(folder, {}, put)
        declare_array(folder / TEXT, column, {"byte": len(text)}, len(text), put)
        write_chunk(folder / TEXT, 0, len(text), text, put)


def _read_part(root: Location, group: str) -> bytes:
    return read_bytes(root / group / TEXT)


def _read_if_sound(root: Location, group: str) -> bytes:
    with suppress(DamagedError):
        return _read_part(root, group)
    return b""


def _part_share(group: str) -> float:
    return 1 / _PARTS_AHEAD


def _as_columns(records: Sequence[GranuleRecord]) -> dict[str, object]:
    """Columns parse several times as fast as rows. Those that hold only defaults are left out."""
    columns: dict[str, object] = {}
    for field, values in zip(GranuleRecord._fields, zip(*records, strict=True), strict=False):
        if field in GranuleRecord._field_defaults and not any(values):
            continue
        columns[field] = values
        if field in _SHARED:
            distinct: dict[str, int] = {}
            rows = [distinct.setdefault(str(value), row) for row, value in enumerate(values)]
            columns[field] = {"rows": rows, "values": {k: values[k] for k in distinct.values()}}
    return columns


def _from_columns(columns: Mapping[str, Any]) -> Iterator[GranuleRecord]:
    def column(field: str) -> Iterable:
        if field not in columns:
            return repeat(GranuleRecord._field_defaults[field])
        if field in _SHARED:
            values = {int(row): value for row, value in columns[field]["values"].items()}
            return map(values.__getitem__, columns[field]["rows"])
        return columns[field]

    rows = zip(*map(column, GranuleRecord._fields), strict=False) if columns else ()
    return map(GranuleRecord._make, rows)


def _read_format_1(root: Location, manifest: Manifest) -> Iterator[GranuleRecord]:
    lost = defaultdict(list)
    for start, counts in manifest.older_duplicates.items():
        for name, count in counts.items():
            lost[name].append(Lost(window=start, to="", count=count))
    for row in read_attributes(root / manifest.catalog[0])["granules"]:
        name, fingerprint, windows = row["name"], row["fingerprint"], row["windows"]
        digests = [undigested(fingerprint)] * len(windows)
        found = row["kept"], row["dropped"], row["units"]
        yield GranuleRecord(name, fingerprint, windows, digests, *found, lost=lost.get(name, ()))


class Catalog:
    """A result's granules by name, with the changes that are not saved yet.

    Without a `root` it is empty.
    """

    def __init__(self, root: Location | None = None, manifest: Manifest | None = None) -> None:
        self.records: dict[str, GranuleRecord] = {}
        self._parts: dict[str, list[str]] = {}  # the names that each stored one adds or removes
        self._edited: set[str] = set()
        self._aliases: dict[str, str] = {}  # the name behind each key that is not a name
        if root and manifest:
            texts = ahead(root, partial(_read_part, root), manifest.catalog, _part_share)
            with without_collecting():
                for group in manifest.catalog:
                    try:
                        if manifest.format == 1:
                            for record in _read_format_1(root, manifest):
                                self.put(record)
                        else:
                            self._load(group, next(texts))
                    except (KeyError, TypeError, ValueError) as error:
                        raise DamagedError(root / group / METADATA, str(error)) from None
            if manifest.format < 3:  # which recorded no reason
                for record in [each for each in self.records.values() if each.is_pruned]:
                    self.put(record._replace(removal=FORGOTTEN))
            self._aliases = {each.alias: each.name for each in self.records.values() if each.alias}

    def _load(self, group: str, text: bytes) -> None:
        part = json.loads(text)
        names = part["granules"].get("name", [])
        self.records.update(zip(names, _from_columns(part["granules"]), strict=True))
        for name in part["removed"]:
            self.records.pop(name, None)
        self._parts[group] = names + part["removed"]

    @property
    def is_saved(self) -> bool:
        return not self._edited

    def put(self, record: GranuleRecord) -> None:
        if self.records.get(record.name) != record:
            self.records[record.name] = record
            self._edited.add(record.name)
            if record.alias:
                self._aliases[record.alias] = record.name

    def drop(self, name: str) -> None:
        del self.records[name]
        self._edited.add(name)

    def rename(self, old: str, new: str) -> None:
        """Give a granule another name. Its key stays, as windows refer to it."""
        record = self.records[old]
        self.drop(old)
        self.put(record._replace(name=new).with_key(record.key))

    def by_key(self, key: str) -> GranuleRecord | None:
        for name in (self._aliases.get(key, key), key):
            if name in self.records and self.records[name].key == key:
                return self.records[name]
        return None

    def save(self, root: Location, new_group: Callable[[str], str]) -> list[str]:
        """Write the changes, and return the groups of the whole. `new_group` names one."""
        parts, names = dict(self._parts), set(self._edited)
        if sum(map(len, parts.values())) > 2 * len(self.records) + _PART_ROWS:
            parts, names = {}, set(self.records)  # most of the stored rows are overridden
        while names and parts:
            last = len(next(reversed(parts.values())))
            if last > min(2 * len(names), _PART_ROWS - len(names)):
                break
            names.update(parts.popitem()[1])
        ordered = ranked(names)
        for start in range(0, len(ordered), _PART_ROWS):
            some, group = ordered[start : start + _PART_ROWS], new_group("granules")
            records = [self.records[name] for name in some if name in self.records]
            removed = [name for name in some if name not in self.records]
            _write_part(root, group, {"granules": _as_columns(records), "removed": removed})
            parts[group] = some
        self._parts, self._edited = parts, set()
        return list(parts)


def read_catalog(root: Location, manifest: Manifest) -> dict[str, GranuleRecord]:
    """Every granule that the result knows, by name and in order of rank."""
    records = Catalog(root, manifest).records
    return {name: records[name] for name in ranked(records)}


def write_spans(root: Location, group: str, spans: Iterable[SpanRecord]) -> None:
    _write_part(root, group, dict(zip(SpanRecord._fields, zip(*spans, strict=True), strict=True)))


def read_spans(root: Location, manifest: Manifest) -> dict[str, SpanRecord]:
    """They can be learned again, so a damaged part is passed over."""
    spans: dict[str, SpanRecord] = {}
    texts = ahead(root, partial(_read_if_sound, root), manifest.spans, _part_share)
    for part in map(json.loads, filter(None, texts)):
        rows = map(SpanRecord, *(part[field] for field in SpanRecord._fields))
        spans.update(zip(part["name"], rows, strict=True))
    return spans
