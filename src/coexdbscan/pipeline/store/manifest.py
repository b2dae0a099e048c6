"""The manifest of a result: the one file that says which groups make it up.

It lives in the attributes of the Zarr root, so replacing that file commits a change.
"""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from coexdbscan.errors import ResultError

FORMAT = 1
METADATA = "zarr.json"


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


@dataclass
class Manifest:
    job: dict[str, Any]
    identity: dict[str, Any]  # the part of the job that decides the labels
    columns: list[str]  # stored variables and features
    versions: dict[str, str]
    catalog: str = ""  # the group that lists every granule
    windows: dict[int, WindowRecord] = field(default_factory=dict)
    pending: list[int] = field(default_factory=list)  # windows that are absent or out of date
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable granules, and why
    retired: dict[str, float] = field(default_factory=dict)  # replaced groups, and since when
    updated: str = ""

    def cf_attributes(self) -> dict[str, str]:
        return {
            "Conventions": "CF-1.11",
            "title": "Clusters of satellite observations",
            "source": f"coexdbscan {self.versions['coexdbscan']}",
        }

    def attributes(self) -> dict[str, Any]:
        windows = [self.windows[start]._asdict() for start in sorted(self.windows)]
        content = {"format": FORMAT, **vars(self), "windows": windows}
        return {**self.cf_attributes(), "coexdbscan": content}


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:24]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def start_text(start: int, form: str = "%Y-%m-%dT%H:%M:%S") -> str:
    return (datetime(1970, 1, 1) + timedelta(microseconds=start // 1000)).strftime(form)


def window_title(start: int, windowed: bool) -> str:
    """How messages name a window."""
    return f"the window of {start_text(start)}" if windowed else "the input"


def read_attributes(group: Path) -> dict[str, Any]:
    try:
        return json.loads((group / METADATA).read_bytes())["attributes"]
    except FileNotFoundError:
        raise ResultError(
            f"{group} is missing. If a later run has replaced it, open the result again."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise ResultError(f"{group / METADATA} is damaged: {error}") from None


def read_manifest(result: Path) -> Manifest:
    if not result.exists():
        raise ResultError(f"{result} does not exist")
    content = read_attributes(result).get("coexdbscan") if (result / METADATA).exists() else None
    if not isinstance(content, dict):
        raise ResultError(f"{result} is not a coexdbscan result")
    if (found := content.pop("format", None)) != FORMAT:
        raise ResultError(
            f"{result} has format {found}, and this version reads {FORMAT}: upgrade coexdbscan"
        )
    try:
        windows = {each["start"]: WindowRecord(**each) for each in content["windows"]}
        return Manifest(**{**content, "windows": windows})
    except (KeyError, TypeError) as error:
        raise ResultError(f"{result / METADATA} is damaged: {error}") from None


def read_catalog(result: Path, manifest: Manifest) -> dict[str, GranuleRecord]:
    """Every granule that the result knows, by name and in order of rank."""
    granules = read_attributes(result / manifest.catalog)["granules"]
    return {each["name"]: GranuleRecord(**each) for each in granules}
