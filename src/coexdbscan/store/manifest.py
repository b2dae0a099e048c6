"""The manifest of a result: the one file that says which groups make it up.

It lives in the attributes of the Zarr root, so replacing that file commits a change.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from coexdbscan.errors import ResultError
from coexdbscan.job.quantities import distance_km
from coexdbscan.storage.location import Location
from coexdbscan.store.metadata import (
    CHECKSUM,
    METADATA,
    DamagedError,
    decode_metadata,
    encode_group,
)

FORMAT = 3


class NoResultError(ResultError):
    """There is no manifest."""


class WindowRecord(NamedTuple):
    """One committed revision of a window."""

    start: int  # ns since 1970; 0 if the job has no windows
    group: str
    revision: int
    inputs: str  # a digest of what its granules gave it, in order of rank
    written: str
    version: str
    observations: int
    clusters: int
    noise: int
    tiles: int
    joins: int
    duplicates: int  # observations that it left out
    files: int = 0  # in its group, or 0 if they were never counted
    set_aside: int = 0  # of its observations, those that were not to be clustered

    @property
    def clustered(self) -> int:
        """How many observations are noise or in a cluster."""
        return self.observations - self.set_aside


class Absence(NamedTuple):
    """A granule whose observations some windows lack."""

    windows: list[int]  # those that it may belong to, if they are known
    problem: str = ""  # why it was never stored. Empty once the user has forgotten the granule.
    folder: str = ""  # where it lay, less its name


@dataclass
class Manifest:
    job: dict[str, Any]
    identity: Mapping[str, object]  # the part of the job that decides the labels
    columns: list[str]  # stored variables and features
    versions: dict[str, str]
    catalog: list[str] = field(default_factory=list)  # the groups that list granules, oldest first
    spans: list[str] = field(default_factory=list)  # the same for unread granules' time spans
    windows: dict[int, WindowRecord] = field(default_factory=dict)
    # For windows that cannot be made yet: new granules' observations, stored without labels.
    held: dict[int, WindowRecord] = field(default_factory=dict)
    missing: dict[str, Absence] = field(default_factory=dict)  # by the granule's name
    # For each sampled feature, the first time in every gridded file that a run has seen.
    sampled_files: dict[str, list[int]] = field(default_factory=dict)
    base: str = ""  # in a draft: the state of the result when the draft last took from it
    pending: list[int] = field(default_factory=list)  # windows that are absent or out of date
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable granules, and why
    retired: dict[str, float] = field(default_factory=dict)  # replaced groups, and since when
    updated: str = ""
    format: int = FORMAT
    stored: bytes | None = field(default=None, repr=False, compare=False)  # the file, as read
    # Format 1 counted duplicates here, by window and granule, and not in the catalogue.
    older_duplicates: dict[int, dict[str, int]] = field(default_factory=dict, repr=False)

    def groups(self) -> list[str]:
        """The names of the groups that make up the result."""
        records = *self.windows.values(), *self.held.values()
        return [*self.catalog, *self.spans, *(record.group for record in records)]

    def partial_windows(self) -> set[int]:
        """The windows that lack, or may lack, a granule that was forgotten, lost or skipped."""
        starts = {start for absence in self.missing.values() for start in absence.windows}
        return starts & self.windows.keys()

    def shares_groups(self, other: "Manifest") -> bool:
        return not set(self.groups()).isdisjoint(other.groups())

    @property
    def eps_km(self) -> float | None:
        """From the job's text, as loading the job would import users' constraints."""
        eps = self.job["clustering"].get("eps")
        return distance_km(eps) if eps else None

    def cf_attributes(self) -> dict[str, str]:
        return {
            "Conventions": "CF-1.11",
            "title": "Clusters of satellite observations",
            "source": f"coexdbscan {self.versions['coexdbscan']}",
        }

    def encode(self) -> bytes:
        content = {"format": self.format, **vars(self)}
        for key, records in (("windows", self.windows), ("held", self.held)):
            content[key] = [records[start]._asdict() for start in sorted(records)]
        content["missing"] = {name: each._asdict() for name, each in self.missing.items()}
        del content["stored"], content["older_duplicates"]
        return encode_group({**self.cf_attributes(), "coexdbscan": content})


def _known(content: Mapping[str, object], names: Collection[str]) -> dict[str, Any]:
    """Leave out what a later version added, which needs no new format if it is optional."""
    return {name: content[name] for name in names if name in content}


def _by_start(stored: Iterable[Mapping[str, object]]) -> dict[int, WindowRecord]:
    records = (WindowRecord(**_known(each, WindowRecord._fields)) for each in stored)
    return {record.start: record for record in records}


def _from_format_1(known: dict[str, Any]) -> None:
    known["catalog"], known["older_duplicates"] = [known["catalog"]], {}
    for start, record in known["windows"].items():
        known["older_duplicates"][start] = record.duplicates
        known["windows"][start] = record._replace(duplicates=sum(record.duplicates.values()))


def read_manifest(result: Location) -> Manifest:
    file = result / METADATA
    try:
        stored = file.get()
    except (FileNotFoundError, NotADirectoryError):
        stored = b" "
    if stored.isspace():  # as a bucket may have before its first commit
        cause = "is not a coexdbscan result" if result.exists() else "does not exist"
        raise NoResultError(f"{result} {cause}")
    attributes = decode_metadata(stored, file)["attributes"]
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
        known["windows"] = _by_start(known["windows"])
        known["held"] = _by_start(known.get("held", ()))
        known["missing"] = {
            name: Absence(**_known(each, Absence._fields))
            for name, each in known.get("missing", {}).items()
        }
        if found == 1:
            _from_format_1(known)
        known["stored"] = stored
        return Manifest(**known)
    except (AttributeError, KeyError, TypeError) as error:
        raise DamagedError(file, str(error)) from None
