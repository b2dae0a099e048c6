"""The catalogue of a result: what each granule gave, and the time spans of those still unread.

It is stored in parts, of which later ones override earlier ones. So a commit writes only what
changed, and merges small parts as a binary counter carries.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from coexdbscan.core.collector import without_collecting
from coexdbscan.storage.location import Location
from coexdbscan.store import migrate
from coexdbscan.store.ahead import ahead
from coexdbscan.store.arrays import read_bytes
from coexdbscan.store.format import GranuleRecord, Manifest, SpanRecord
from coexdbscan.store.groups import Column, declare_array, write_chunk, write_group
from coexdbscan.store.metadata import METADATA, DamagedError

_PART_ROWS = 2**14
_PARTS_AHEAD = 32
TEXT = "json"
# The columns in which most rows are the same.
_SHARED = ("units", "folder", "integers", "read_by", "corrections", "unasked")
_EARLIER_VERSION = re.compile(r"@(\d{6})(?=$|#)")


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


def write_part(root: Location, group: str, text: bytes) -> None:
    """Write a group that holds only some JSON text, compressed."""
    folder, column = root / group, Column("uint8", 0, {})
    with folder.writing() as put:
        write_group(folder, {}, put)
        declare_array(folder / TEXT, column, {"byte": len(text)}, len(text), put)
        write_chunk(folder / TEXT, 0, len(text), np.frombuffer(text, np.uint8), put)


def read_part(root: Location, group: str) -> bytes:
    return read_bytes(root / group / TEXT)


def _encoded(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


def _read_if_sound(root: Location, group: str) -> bytes:
    with suppress(DamagedError):
        return read_part(root, group)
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


class Catalog:
    """A result's granules by name, with the changes that are not saved yet.

    Without a `root` it is empty.
    """

    def __init__(self, root: Location | None = None, manifest: Manifest | None = None) -> None:
        self._records: dict[str, GranuleRecord] = {}
        self._parts: dict[str, list[str]] = {}  # the names that each stored one adds or removes
        self._edited: set[str] = set()
        self._aliases: dict[str, str] = {}  # the name behind each key that is not a name
        self._names: dict[int, list[str]] | None = None  # by window, once somebody has asked
        if root and manifest and manifest.catalog:
            with without_collecting():
                self._read(root, manifest)

    def _read(self, root: Location, manifest: Manifest) -> None:
        group = manifest.catalog[0]
        try:
            older = migrate.catalog_of_format_1(root, manifest)
            groups = manifest.catalog if older is None else []
            texts = ahead(root, partial(read_part, root), groups, _part_share)
            for group in groups:
                self._load(group, next(texts))
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedError(root / group / METADATA, str(error)) from None
        for record in older or ():
            self.put(record)
        for record in migrate.with_reasons(manifest, self._records.values()):
            self.put(record)
        self._aliases = {each.alias: each.name for each in self._records.values() if each.alias}

    def _load(self, group: str, text: bytes) -> None:
        part = json.loads(text)
        names = part["granules"].get("name", [])
        self._records.update(zip(names, _from_columns(part["granules"]), strict=True))
        for name in part["removed"]:
            self._records.pop(name, None)
        self._parts[group] = names + part["removed"]

    @property
    def records(self) -> Mapping[str, GranuleRecord]:
        """A view that follows every change."""
        return self._records

    def edits(self) -> dict[str, GranuleRecord | None]:
        """Return the changes that are not saved, with None for a record that was dropped."""
        return {name: self._records.get(name) for name in self._edited}

    def copy(self) -> "Catalog":
        """Return a catalogue that can change without changing this one, and has no edits yet."""
        other = copy(self)
        other._records, other._aliases = dict(self._records), dict(self._aliases)
        other._names = defaultdict(list, {k: [*each] for k, each in self._by_window().items()})
        other._edited = set()
        return other

    def _by_window(self) -> dict[int, list[str]]:
        if self._names is None:
            self._names = defaultdict(list)
            for record in self._records.values():
                for start in record.windows:
                    self._names[start].append(record.name)
        return self._names

    def starts(self) -> Collection[int]:
        """Return the windows in which some granule has, or lately had, observations."""
        return self._by_window().keys()

    def members(self, start: int) -> list[GranuleRecord]:
        """Return a window's granules, in order of rank."""
        return [self._records[name] for name in ranked(self._by_window().get(start, ()))]

    def put(self, record: GranuleRecord) -> None:
        if self._records.get(record.name) != record:
            self._note_edit(record.name, record.windows)
            self._records[record.name] = record
            if record.alias:
                self._aliases[record.alias] = record.name

    def drop(self, name: str) -> None:
        self._note_edit(name, [])
        del self._records[name]

    def _note_edit(self, name: str, windows: list[int]) -> None:
        self._edited.add(name)
        if self._names is not None:
            before = set(self._records[name].windows if name in self._records else ())
            for start in before.difference(windows):
                self._names[start].remove(name)
            for start in set(windows) - before:
                self._names[start].append(name)

    def rename(self, old: str, new: str) -> None:
        """Give a granule another name. Its key stays, as windows refer to it."""
        record = self._records[old]
        self.drop(old)
        self.put(record._replace(name=new).with_key(record.key))

    def by_key(self, key: str) -> GranuleRecord | None:
        for name in (self._aliases.get(key, key), key):
            if name in self._records and self._records[name].key == key:
                return self._records[name]
        return None

    def save(self, root: Location, new_group: Callable[[str], str]) -> list[str]:
        """Write the changes, and return the groups of the whole. `new_group` names one."""
        parts, names = dict(self._parts), set(self._edited)
        if names and sum(map(len, parts.values())) > 2 * len(self._records) + _PART_ROWS:
            parts, names = {}, set(self._records)  # most of the stored rows are overridden
        while names and parts:
            last = len(next(reversed(parts.values())))
            if last > min(2 * len(names), _PART_ROWS - len(names)):
                break
            names.update(parts.popitem()[1])
        ordered = ranked(names)
        for start in range(0, len(ordered), _PART_ROWS):
            some, group = ordered[start : start + _PART_ROWS], new_group("granules")
            records = [self._records[name] for name in some if name in self._records]
            removed = [name for name in some if name not in self._records]
            content = {"granules": _as_columns(records), "removed": removed}
            write_part(root, group, _encoded(content))
            parts[group] = some
        self._parts, self._edited = parts, set()
        return list(parts)


def read_catalog(root: Location, manifest: Manifest) -> dict[str, GranuleRecord]:
    """Every granule that the result knows, by name and in order of rank."""
    records = Catalog(root, manifest).records
    return {name: records[name] for name in ranked(records)}


def write_spans(root: Location, group: str, spans: Iterable[SpanRecord]) -> None:
    columns = dict(zip(SpanRecord._fields, zip(*spans, strict=True), strict=True))
    write_part(root, group, _encoded(columns))


def read_spans(root: Location, manifest: Manifest) -> dict[str, SpanRecord]:
    """They can be learned again, so a damaged part is passed over."""
    spans: dict[str, SpanRecord] = {}
    texts = ahead(root, partial(_read_if_sound, root), manifest.spans, _part_share)
    for part in map(json.loads, filter(None, texts)):
        rows = map(SpanRecord, *(part[field] for field in SpanRecord._fields))
        spans.update(zip(part["name"], rows, strict=True))
    return spans
