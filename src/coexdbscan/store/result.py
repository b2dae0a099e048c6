"""Reading a result."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import JobError, ResultError
from coexdbscan.store.arrays import open_array, open_column
from coexdbscan.store.manifest import (
    GranuleRecord,
    Manifest,
    WindowRecord,
    read_catalog,
    read_manifest,
    start_text,
)
from coexdbscan.store.metadata import read_attributes
from coexdbscan.store.summary import RunSummary, counted

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from coexdbscan.job.model import Job


class Chunk(NamedTuple):
    """Up to about a million observations of one window. Any process can read it."""

    group: Path
    window: int  # its start, in ns since 1970
    number: int  # among the chunks of `label`
    rows: int

    def read(self, name: str) -> NDArray:
        """One column, which is NaN if the window is older than it.

        `granule` counts within the window, in the order of `granules()`.
        """
        if name == "window":
            return np.full(self.rows, self.window, "datetime64[ns]")
        array = open_column(self.group, name)
        if array is None:
            return np.full(self.rows, np.nan)
        start = self.number * open_array(self.group / "label").chunk_shape[0] if self.number else 0
        values = array.read(start, start + self.rows)
        return values.view("datetime64[ns]") if name == "time" else values

    def granules(self) -> list[str]:
        return read_attributes(self.group)["granules"]

    def read_granules(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """The column `granule`, in the numbering of `Result.granule_numbers`."""
        return np.array([numbers[name] for name in self.granules()], np.int32)[self.read("granule")]


def open_result(path: str | PathLike[str]) -> "Result":
    """Open a result as it is now. Later runs do not change what it shows."""
    result = Result(Path(path).resolve())
    if pending := result.manifest.pending:
        warnings.warn(
            f"{path} is incomplete: {counted(len(pending), 'window')} absent or out of date. "
            "See `coexdbscan status`.",
            stacklevel=2,
        )
    return result


class Result:
    """The committed windows of a result, or some of them.

    Attributes:
        path: The store.
        manifest: Its provenance, and a record of each window.
        records: The records of these windows, in order. `all_records` has the whole result's.
        summary: What the run that returned this did, if a run did.
    """

    def __init__(
        self,
        path: Path,
        manifest: Manifest | None = None,
        summary: RunSummary | None = None,
        job: "Job | None" = None,
    ) -> None:
        self.path, self.summary, self._job = path, summary, job
        self.manifest = manifest or read_manifest(path)
        self.all_records = list(self.manifest.windows.values())

    @property
    def job(self) -> "Job":
        """The job that made it. Opening one that has users' constraints imports their modules."""
        from coexdbscan.pipeline.methods.registry import load_job

        self._job = self._job or load_job(self.manifest.job)
        return self._job

    def reading_job(self, source: Any = None) -> "Job":
        """The job, if only for finding and reading granules. This imports no user's code."""
        from coexdbscan.job.loading import load_reading_job

        if self._job and source is None:
            return self._job
        return load_reading_job(self.manifest.job, source)

    @property
    def records(self) -> list[WindowRecord]:
        return [self.manifest.windows[start] for start in sorted(self.manifest.windows)]

    @cached_property
    def catalog(self) -> dict[str, GranuleRecord]:
        return read_catalog(self.path, self.manifest)

    @cached_property
    def granule_numbers(self) -> dict[str, int]:
        """Each granule's row in `granules`, by name."""
        return {name: number for number, name in enumerate(self.catalog)}

    @property
    def units(self) -> dict[str, str]:
        """The units of the stored variables that have any."""
        # Format 1 has no digests, and rewrote units. So its records come first, and lose.
        records = sorted(self.catalog.values(), key=lambda record: bool(record.digest))
        return {name: units for each in records for name, units in each.units.items() if units}

    def window(self, start: Any = None) -> "Result":
        """The same views for one window, given its start or a time in it, unless it is alone."""
        records = self.records
        if start is None and len(records) == 1:
            return self._only(records)
        if start is not None:
            moment = _nanoseconds(start)
            if moment not in self.manifest.windows and (windows := self.reading_job().window):
                moment -= moment % windows.length_ns
            if moment in self.manifest.windows:
                return self._only([self.manifest.windows[moment]])
        first, last = (start_text(records[k].start) if records else "nowhere" for k in (0, -1))
        asked = "name a window by its start" if start is None else f"no window holds {start}"
        raise ResultError(f"{asked}: {self.path} has {len(records):,}, from {first} to {last}")

    def period(self, since: Any = None, until: Any = None) -> "Result":
        """The same views for the windows that start from `since` and before `until`."""
        low = -np.inf if since is None else _nanoseconds(since)
        high = np.inf if until is None else _nanoseconds(until)
        return self._only([record for record in self.records if low <= record.start < high])

    def _only(self, records: Sequence[WindowRecord]) -> "Result":
        windows = {record.start: record for record in records}
        part = Result(self.path, replace(self.manifest, windows=windows), job=self._job)
        part.all_records = self.all_records
        if "catalog" in vars(self):
            part.catalog = self.catalog
        return part

    def chunks(self) -> Iterator[Chunk]:
        """The observations in pieces that fit in memory, window by window."""
        for record in self.records:
            group = self.path / record.group
            for number, (start, stop) in enumerate(open_array(group / "label").ranges()):
                yield Chunk(group, record.start, number, stop - start)

    @cached_property
    def observations(self) -> "xr.Dataset":
        """A lazy Dataset along `observation`, in no promised order."""
        from coexdbscan.store.views import lazy_observations

        return lazy_observations(self)

    @cached_property
    def granules(self) -> "pd.DataFrame":
        """Each granule's name, and how many observations were kept and dropped, by reason.

        A part of a result lists the granules of its windows, with their counts in all windows.
        """
        import pandas as pd

        duplicates: Counter[str] = Counter()
        for window in self.all_records:
            duplicates.update(window.duplicates)
        rows, whole = {}, len(self.manifest.windows) == len(self.all_records)
        for number, (name, record) in enumerate(self.catalog.items()):
            if whole or not self.manifest.windows.keys().isdisjoint(record.windows):
                dropped = record.dropped | (
                    {"duplicate": duplicates[name]} if duplicates[name] else {}
                )
                counts = {"kept": record.kept - duplicates[name], "dropped": sum(dropped.values())}
                rows[number] = {
                    "name": name.encode(errors="backslashreplace").decode(),
                    **counts,
                    **dropped,
                }
        columns = None if rows else ["name", "kept", "dropped"]
        table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("granule")
        return table.fillna(0).astype(dict.fromkeys(table.columns[1:], "int64"))

    @property
    def windows(self) -> "pd.DataFrame":
        """One row per window, indexed by its start: revision, counts and when it was written."""
        import pandas as pd

        table = pd.DataFrame(self.records, columns=WindowRecord._fields)
        table.index = pd.DatetimeIndex(table.pop("start").astype("datetime64[ns]"), name="window")
        return table.drop(columns=["inputs", "duplicates", "files"])

    def tiles(self) -> "pd.DataFrame":
        """One row per tile: its window, its rectangle and its halo, in degrees."""
        import pandas as pd

        rows = []
        for record in self.records:
            group = read_attributes(self.path / record.group)
            rows += [(record.start, *box, group["halo_degrees"]) for box in group["tiles"]]
        table = pd.DataFrame(rows, columns=["window", "west", "east", "south", "north", "halo"])
        return table.astype({"window": "datetime64[ns]"})

    def clusters(self, period: Any = None) -> "pd.DataFrame":
        """One row per (window, label). `period` is (from, until), or a dict or slice of them."""
        from coexdbscan.store.views import cluster_table

        if isinstance(period, dict) and period.keys() <= {"from", "until"}:
            period = period.get("from"), period.get("until")
        elif isinstance(period, slice):
            period = period.start, period.stop
        if period is not None and (isinstance(period, str | dict) or len(period) != 2):
            raise JobError(f"period must be (from, until), not {period!r}")
        return cluster_table(self.period(*period or ()))

    def cluster_chunks(self) -> Iterator["pd.DataFrame"]:
        """The rows of `clusters()` in pieces that fit in memory."""
        from coexdbscan.store.views import cluster_frames

        return cluster_frames(self)

    def to_grid(self, granule: str | int | PathLike[str], source: Any = None) -> "xr.Dataset":
        """`label`, `is_core` and `window` on a granule's own grid. Dropped cells have label -2.

        `granule` is a name, a number from `granules`, or a path. The file must be unchanged.
        `source` stands in for `input.granules`, if the archive has moved or was a Dataset.
        """
        from coexdbscan.store.views import labels_on_grid

        return labels_on_grid(self, granule, source)

    def _repr_html_(self) -> str:
        from coexdbscan.store.html import result_html

        return result_html(self)

    def __repr__(self) -> str:
        counts = [counted(len(self.records), "window")] + [
            counted(sum(getattr(record, f"{noun}s") for record in self.records), noun)
            for noun in ("observation", "cluster")
        ]
        return f"<Result {self.path}: {', '.join(counts)}>"


def _nanoseconds(moment: Any) -> int:
    import pandas as pd

    with suppress(OverflowError, TypeError, ValueError):
        if (parsed := pd.Timestamp(moment)) is not pd.NaT:
            microseconds = parsed.to_datetime64().astype("datetime64[us]").astype(np.int64)
            return 1000 * int(microseconds) + parsed.nanosecond  # which may not fit in an int64
    raise JobError(f"expected a date and time, such as 2017-06-01T12:00, not {moment!r}")
