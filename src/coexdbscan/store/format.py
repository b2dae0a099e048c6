"""The records of a stored result, as `docs/reference/format.md` describes them to users.

The manifest says which groups make up the result, and the catalogue has a record of each granule.
Times are in nanoseconds since 1970 unless a comment says otherwise.
"""

from collections.abc import Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from coexdbscan.job.quantities import distance_km
from coexdbscan.store.metadata import encode_group

FORMAT = 3
DIGEST_PREFIX = "3:"  # of the digest of what a granule gave a window

# Why stored observations may leave a result. `audit` explains them.
FORGOTTEN, CORRECTED, CHANGED_INPUT = "forgotten", "corrected", "changed input"
DUPLICATE, FILTERED = "duplicate", "where"


class WindowRecord(NamedTuple):
    """One committed revision of a window."""

    start: int  # 0 if the job has no windows
    group: str
    revision: int
    inputs: str  # a digest of what its granules gave it, or "" if the group has lost a file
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
    size: int = 0  # of its group in bytes, or 0 if that was never measured

    @property
    def clustered(self) -> int:
        """How many observations are noise or in a cluster."""
        return self.observations - self.set_aside


class Absence(NamedTuple):
    """A granule whose observations some windows lack."""

    windows: list[int]  # those that it may belong to, if they are known
    problem: str = ""  # why it was never stored. Empty once the user has forgotten the granule.
    folder: str = ""  # where it lay, less its name


class EarlierState(NamedTuple):
    """A manifest that a run or a rollback replaced, and to which the result can return."""

    group: str  # that holds the manifest
    replaced: float  # in seconds since 1970
    size: int  # the bytes that it had and its successor lacked
    updated: str
    windows: int
    observations: int
    is_undone: bool  # whether a rollback replaced it


@dataclass
class Manifest:
    """It lives in the attributes of the Zarr root, so replacing that file commits a change."""

    job: dict[str, Any]
    identity: Mapping[str, Any]  # the part of the job that decides the labels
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
    forgotten_before: int | None = None  # no window that starts earlier is ever made again
    history: list[EarlierState] = field(default_factory=list)  # oldest first
    retired: dict[str, float] = field(default_factory=dict)  # replaced groups, and since when
    updated: str = ""
    format: int = FORMAT
    stored: bytes | None = field(default=None, repr=False, compare=False)  # the file, as read

    def copy(self) -> "Manifest":
        """Return a manifest whose lists and mappings can change without changing this one."""
        return Manifest(**{name: copy(value) for name, value in vars(self).items()})

    def records(self) -> list[WindowRecord]:
        """Return the record of every group of observations, held ones included."""
        return [*self.windows.values(), *self.held.values()]

    def groups(self) -> list[str]:
        """Return the names of the groups that make up the result."""
        return [*self.catalog, *self.spans, *(record.group for record in self.records())]

    def groups_at(self, start: int) -> list[str]:
        """Return the groups that hold observations of one window."""
        return [records[start].group for records in (self.windows, self.held) if start in records]

    def partial_windows(self) -> set[int]:
        """Return the windows that may lack a granule that was forgotten, lost or skipped."""
        starts = {start for absence in self.missing.values() for start in absence.windows}
        return starts & self.windows.keys()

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
        content["history"] = [state._asdict() for state in self.history]
        del content["stored"]
        return encode_group({**self.cf_attributes(), "coexdbscan": content})


class Sampling(TypedDict):
    """The times at which a granule sought gridded values in one window."""

    window: int
    first: int
    last: int
    sources: str  # a digest of what the gridded files had for those times
    files: NotRequired[list[str]]  # a digest of the version of each of those files
    values: NotRequired[str]  # a digest of the samples


class Lost(TypedDict):
    """Observations that a committed window left out, as duplicates of another granule's."""

    window: int
    to: str  # the other granule's key, or "" if it may be any
    count: int


class GranuleRecord(NamedTuple):
    """What reading one version of a granule gave."""

    name: str
    fingerprint: str
    windows: list[int]  # the starts of those in which it has observations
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
    read_by: str = ""  # the version that read it
    corrections: Sequence[str] = ()  # see `granules/corrections.py`
    outside_coverage: int = 0  # its kept times that lie outside the span which it states
    unasked: Sequence[str] = ()  # the variables that the job gained after it had left the input

    @property
    def key(self) -> str:
        """How windows refer to it. They are never modified, so this outlasts a change of name."""
        return self.alias or self.name

    def with_key(self, key: str) -> "GranuleRecord":
        return self._replace(alias="" if key == self.name else key)

    def pruned(self, removal: str) -> "GranuleRecord":
        """Return the row that a removed granule keeps until no committed window mentions it."""
        empty = GranuleRecord(self.name, "", [], [], 0, {}, {})
        return empty._replace(alias=self.alias, lost=self.lost, removal=removal)

    def without_windows(self, starts: Container[int], rows: int, reason: str) -> "GranuleRecord":
        """Return the record less these windows, whose `rows` count as dropped for `reason`."""
        digests = zip(self.windows, self.digests, strict=True)
        left = {start: digest for start, digest in digests if start not in starts}
        return self._replace(
            windows=list(left),
            digests=list(left.values()),
            kept=self.kept - rows,
            dropped=self.dropped | {reason: self.dropped.get(reason, 0) + rows},
            sampled=[each for each in self.sampled if each["window"] not in starts] or (),
        )

    def with_digest(self, start: int, digest: str) -> "GranuleRecord":
        digests = dict(zip(self.windows, self.digests, strict=True)) | {start: digest}
        return self._replace(digests=list(digests.values()))

    @property
    def is_pruned(self) -> bool:
        return not self.fingerprint

    @property
    def is_incomplete(self) -> bool:
        """Whether the result lacks rows or variables that the granule would give if read again."""
        return FORGOTTEN in self.dropped or bool(self.unasked)

    @property
    def duplicates(self) -> int:
        return sum(each["count"] for each in self.lost if each["window"] in self.windows)

    def lost_in(self, start: int) -> list[Lost]:
        return [each for each in self.lost if each["window"] == start]

    def digest_in(self, start: int) -> str:
        return self.digests[self.windows.index(start)]

    def sampling_in(self, start: int) -> Sampling | None:
        return next((each for each in self.sampled if each["window"] == start), None)


class SpanRecord(NamedTuple):
    """The first and last window that one version of a granule may touch."""

    name: str
    version: str
    first: int
    last: int
