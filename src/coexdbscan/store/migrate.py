"""Everything about earlier formats.

The manifest and the catalogue are brought up to date in memory as they are read, and the next
commit stores them so. A window is never modified, so an old one stays old. The functions here fill
in what its group lacks, and say which of its granules' records must be taken with care.

| Format | Release | What it lacks |
|---|---|---|
| 2 | 0.2.0 | Holes, stamps and row counts. Its digests cover features too. |
| 1 | 0.1.0 | Also checksums, digests, folders, r² and the list of a window's columns |

Both dropped the rows in which a feature was undefined, and format 1 rewrote units.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location
from coexdbscan.store.digest import digest
from coexdbscan.store.format import (
    DIGEST_PREFIX,
    FORGOTTEN,
    Absence,
    GranuleRecord,
    Lost,
    Manifest,
    Sampling,
    WindowRecord,
)
from coexdbscan.store.groups import TABLE
from coexdbscan.store.metadata import read_attributes

_UNDIGESTED = "file "  # with a fingerprint, it stands for the digest that format 1 never took
_OLD_VERSION = "0.1.0"  # release 0.2.0 recorded this version too

# The manifest and the catalogue


def has_checksums(format_number: int) -> bool:
    return format_number > 1


def manifest_content(content: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON data of a manifest in today's shape."""
    if content["format"] > 1:
        return content
    windows = [w | {"duplicates": sum(w["duplicates"].values())} for w in content["windows"]]
    return content | {"catalog": [content["catalog"]], "windows": windows}


def catalog_of_format_1(root: Location, manifest: Manifest) -> list[GranuleRecord] | None:
    """Return the records of a catalogue that is one group's attribute, or None for any other."""
    if manifest.format > 1:
        return None
    assert manifest.stored
    lost = defaultdict(list)
    for window in json.loads(manifest.stored)["attributes"]["coexdbscan"]["windows"]:
        for name, count in window["duplicates"].items():
            lost[name].append(Lost(window=window["start"], to="", count=count))
    records = []
    for row in read_attributes(root / manifest.catalog[0])["granules"]:
        name, fingerprint, windows = row["name"], row["fingerprint"], row["windows"]
        digests = [_UNDIGESTED + fingerprint] * len(windows)
        counts = row["kept"], row["dropped"], row["units"]
        record = GranuleRecord(name, fingerprint, windows, digests, *counts)
        records.append(record._replace(lost=lost.get(name, ())))
    return records


def with_reasons(manifest: Manifest, records: Iterable[GranuleRecord]) -> list[GranuleRecord]:
    """Return the pruned records that give no reason, each with the only one that there was."""
    pruned = (each for each in records if each.is_pruned) if manifest.format < 3 else ()
    return [record._replace(removal=FORGOTTEN) for record in pruned]


def upgrade_manifest(
    manifest: Manifest,
    records: Mapping[str, GranuleRecord],
    members: Callable[[int], list[GranuleRecord]],
    inputs: Callable[[list[GranuleRecord], int], str],
) -> None:
    """Record the holes, and give each window that is up to date today's digest of its `inputs`."""
    for name, why in manifest.skipped.items() if manifest.format < 3 else ():
        if name not in records:
            manifest.missing[name] = Absence([], why)
    for start, window in manifest.windows.items() if manifest.format == 1 else ():
        if window.inputs == digest(sorted((r.name, r.fingerprint) for r in members(start))):
            manifest.windows[start] = window._replace(inputs=inputs(members(start), start))


def is_newly_recorded(key: str, section: Mapping[str, object]) -> bool:
    """Whether part of a stored identity lacks a key only because format 1 did not record it."""
    return key == "reaches" and key not in section and "code" in section


# Granules that an earlier format stored


def with_stamps(
    records: Iterable[GranuleRecord], present: Mapping[str, Any]
) -> list[GranuleRecord]:
    """Return the records that lack a stamp, each with the stamp and folder of its granule."""
    unstamped = ((each, present.get(each.name)) for each in records if not each.stamp)
    return [
        record._replace(stamp=granule.stamp, folder=granule.folder)
        for record, granule in unstamped
        if granule and granule.fingerprint == record.fingerprint
        if granule.stamp or not record.folder
    ]


def is_digest(text: str) -> bool:
    """Whether this was computed from observations, in any format."""
    return not text.startswith(_UNDIGESTED)


def is_comparable(text: str) -> bool:
    """Whether the same rows would get the same digest today."""
    return text.startswith(DIGEST_PREFIX)


def has_true_units(record: GranuleRecord) -> bool:
    return all(map(is_digest, record.digests))


def dropped_for_features(record: GranuleRecord, features: Iterable[str]) -> bool:
    """Whether rows with an undefined feature were dropped, which reading would now keep."""
    return any(f"missing {name}" in record.dropped for name in features)


def dropped_rows_after(sampling: Sampling, latest_step: float) -> bool:
    """Whether rows that still wait for their samples were dropped, which reading would now keep."""
    return "files" not in sampling and sampling["last"] > latest_step


def has_old_values(record: GranuleRecord) -> bool:
    """Whether release 0.2.0 or earlier read a granule, and so made none of today's corrections."""
    return not (record.read_by or record.is_pruned)


def has_old_features(window: WindowRecord) -> bool:
    """Whether release 0.2.0 or earlier computed a window."""
    return window.version == _OLD_VERSION


# The groups of old windows


def granule_attributes(group: Location) -> dict[str, Any]:
    """Return a window's attributes, with None for each stamp and row count that it lacks."""
    attributes = read_attributes(group)
    unknown = [None] * len(attributes["granules"])
    if "digests" not in attributes:
        attributes["digests"] = [_UNDIGESTED + each for each in attributes["fingerprints"]]
    return {"stamps": unknown, "rows": unknown} | attributes


def stored_columns(group: Location) -> list[str]:
    """Return the variables and features that a window was written with."""
    columns = read_attributes(group).get("columns")
    if columns is None:  # its table has a mean for each
        statistics = read_attributes(group / TABLE)["statistics"]
        means = [name.removesuffix("_mean") for name in statistics if name.endswith("_mean")]
        return [name for name in means if f"{name}_std" in statistics]
    return columns


class Fit(NamedTuple):
    """A regression for which a cluster table was stored without r² and standard errors."""

    suffix: str  # of its columns' names
    x: tuple[str, ...]
    y: str

    def error_names(self) -> list[str]:
        if len(self.x) == 1:
            return [f"slope_stderr{self.suffix}"]
        return [f"slope_stderr{self.suffix}_on_{name}" for name in self.x]


def _regressions(constraints: object) -> Iterator[tuple[tuple[str, ...], str]]:
    for keys in constraints if isinstance(constraints, list) else ():
        if "y" in keys and ("x" in keys or keys["type"] == "same_fit"):
            x = tuple(np.ravel(keys.get("x") or []).tolist())
            yield from ((x, y) for y in np.ravel(keys["y"]).tolist())
        yield from _regressions(keys.get("constraints"))


def table_attributes(attributes: dict[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Add to a table's attributes the `fits` that it lacks, and the `names` of all its columns."""
    names = list(attributes["statistics"])
    regressions = dict.fromkeys(_regressions(manifest.job["clustering"].get("constraints")))
    fits = [Fit(f"_{n}" * (n > 1), x, y) for n, (x, y) in enumerate(regressions, start=1)]
    fits = [f for f in fits if f.x and f"mse{f.suffix}" in names and f"r2{f.suffix}" not in names]
    for fit in fits:
        after = names.index(f"mse{fit.suffix}") + 1
        names[after:after] = [f"r2{fit.suffix}", *fit.error_names()]
    return attributes | {"fits": fits, "names": tuple(names)}


def derived_columns(fits: Sequence[Fit], stored: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Return the columns of these fits that follow from the stored ones.

    The errors of several slopes do not.
    """
    size, columns = stored["size"], {}
    unknown = np.full(len(size), np.nan)
    for fit in fits:
        mse, slope = stored[f"mse{fit.suffix}"], stored.get(f"slope{fit.suffix}", unknown)
        y_variance, *x_variances = (stored.get(f"{n}_std", unknown) ** 2 for n in (fit.y, *fit.x))
        with np.errstate(divide="ignore", invalid="ignore"):
            # Position and time have no stored deviation, but either variance gives the other.
            if f"{fit.y}_std" not in stored:
                y_variance = mse + slope**2 * x_variances[0]
            elif f"{fit.x[0]}_std" not in stored:
                x_variances[0] = (y_variance - mse) / slope**2
            # Format 1 stored a fit even where the points did not determine one.
            determined = (size > len(fit.x)) & ~np.any(np.equal(x_variances, 0), axis=0)
            r2 = np.maximum(1 - mse / y_variance, 0)
            error = np.sqrt(mse / (size - 2) / x_variances[0])
        columns[f"r2{fit.suffix}"] = np.where(determined & (y_variance > 0), r2, np.nan)
        if len(fit.x) == 1:
            columns[fit.error_names()[0]] = np.where(determined & (size > 2), error, np.nan)
    return columns
