"""The manifest of a result: the one file that says which groups make it up.

It lives in the attributes of the Zarr root, so replacing that file commits a change.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypedDict

from coexdbscan.errors import ResultError
from coexdbscan.storage.location import Location
from coexdbscan.store.metadata import (
    CHECKSUM,
    METADATA,
    DamagedError,
    decode_metadata,
    encode_group,
    read_attributes,
)

FORMAT = 2


class Sampling(TypedDict):
    """The times at which a granule sought gridded values in one window, in ns since 1970."""

    window: int
    first: int
    last: int
    sources: str  # a digest of what the gridded files had for those times


class GranuleRecord(NamedTuple):
    """What reading one version of a granule gave."""

    name: str
    fingerprint: str
    windows: list[int]  # the starts, in ns since 1970, of those in which it has observations
    kept: int  # duplicates included, as only a window knows of those
    dropped: dict[str, int]
    units: dict[str, str]
    # Format 1 recorded none of these.
    stamp: str = ""  # its change time when it was last seen
    digest: str = ""  # of the observations that it gave
    checksum: str = ""  # of its bytes, where only those can tell a copy
    # Only under sampled features.
    sampled: list[Sampling] | None = None
    window_digests: list[str] | None = None  # of what it gave each of its `windows`

    @classmethod
    def pruned(cls, name: str) -> "GranuleRecord":
        """The row that a pruned granule keeps until no committed window mentions it."""
        return cls(name, "", [], 0, {}, {})

    @property
    def is_pruned(self) -> bool:
        return not self.fingerprint


class WindowRecord(NamedTuple):
    """One committed revision of a window."""

    start: int  # ns since 1970; 0 if the job has no windows
    group: str
    revision: int
    inputs: str  # a digest of its granules' names and fingerprints
    written: str
    version: str
    observations: int
    clusters: int
    noise: int
    tiles: int
    joins: int
    duplicates: dict[str, int]  # by granule name
    files: int = 0  # in its group, or 0 if they were never counted
    set_aside: int = 0  # of its observations, those that were not to be clustered

    @property
    def clustered(self) -> int:
        """How many observations are noise or in a cluster."""
        return self.observations - self.set_aside


@dataclass
class Manifest:
    job: dict[str, Any]
    identity: Mapping[str, object]  # the part of the job that decides the labels
    columns: list[str]  # stored variables and features
    versions: dict[str, str]
    catalog: list[str] = field(default_factory=list)  # the groups that list granules, oldest first
    windows: dict[int, WindowRecord] = field(default_factory=dict)
    pending: list[int] = field(default_factory=list)  # windows that are absent or out of date
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable granules, and why
    retired: dict[str, float] = field(default_factory=dict)  # replaced groups, and since when
    updated: str = ""
    format: int = FORMAT
    stored: bytes | None = field(default=None, repr=False, compare=False)  # the file, as read

    def groups(self) -> list[str]:
        """The names of the groups that make up the result."""
        return [*self.catalog, *(record.group for record in self.windows.values())]

    def shares_groups(self, other: "Manifest") -> bool:
        return not set(self.groups()).isdisjoint(other.groups())

    def cf_attributes(self) -> dict[str, str]:
        return {
            "Conventions": "CF-1.11",
            "title": "Clusters of satellite observations",
            "source": f"coexdbscan {self.versions['coexdbscan']}",
        }

    def encode(self) -> bytes:
        windows = [self.windows[start]._asdict() for start in sorted(self.windows)]
        content = {"format": self.format, **vars(self), "windows": windows}
        del content["stored"]
        return encode_group({**self.cf_attributes(), "coexdbscan": content})


def _known(content: Mapping[str, object], names: Collection[str]) -> dict[str, Any]:
    """Leave out what a later version added, which needs no new format if it is optional."""
    return {name: content[name] for name in names if name in content}


def read_manifest(result: Location) -> Manifest:
    if not result.exists():
        raise ResultError(f"{result} does not exist")
    file = result / METADATA
    stored = file.get() if file.exists() else None
    attributes = {} if stored is None else decode_metadata(stored, file)["attributes"]
    content = attributes.get("coexdbscan")
    if not isinstance(content, dict):
        raise ResultError(f"{result} is not a coexdbscan result")
    found = content.get("format")
    if found not in range(1, FORMAT + 1):
        raise ResultError(
            f"{result} has format {found}, and this version reads up to {FORMAT}: "
            "upgrade coexdbscan"
        )
    if found != 1 and CHECKSUM not in attributes:
        raise DamagedError(file, "it has no checksum")
    try:
        known = _known(content, [each.name for each in fields(Manifest)])
        records = (WindowRecord(**_known(each, WindowRecord._fields)) for each in known["windows"])
        known["windows"] = {record.start: record for record in records}
        if found == 1:
            known["catalog"] = [known["catalog"]]
        known["stored"] = stored
        return Manifest(**known)
    except (KeyError, TypeError) as error:
        raise DamagedError(file, str(error)) from None


def catalog_attributes(
    records: Iterable[GranuleRecord], removed: Iterable[str]
) -> dict[str, object]:
    """The content of a catalog group that adds or replaces some granules, and removes others."""
    ranked = sorted(records, key=lambda record: os.fsencode(record.name))
    rows = [{k: v for k, v in record._asdict().items() if v is not None} for record in ranked]
    return {"granules": rows, "removed": sorted(removed)}


def read_catalog(result: Location, manifest: Manifest) -> dict[str, GranuleRecord]:
    """Every granule that the result knows, by name and in order of rank."""
    catalog: dict[str, GranuleRecord] = {}
    for group in manifest.catalog:
        attributes = read_attributes(result / group)
        try:
            for each in attributes["granules"]:
                catalog[each["name"]] = GranuleRecord(**_known(each, GranuleRecord._fields))
        except (KeyError, TypeError) as error:
            raise DamagedError(result / group / METADATA, str(error)) from None
        for name in attributes.get("removed", ()):
            catalog.pop(name, None)
    if len(manifest.catalog) == 1:
        return catalog
    return {name: catalog[name] for name in sorted(catalog, key=os.fsencode)}
