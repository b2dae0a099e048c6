"""Reading a result."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from coexdbscan.errors import JobError, ResultError
from coexdbscan.job.dates import parse_date
from coexdbscan.job.paths import as_pattern
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import locate
from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.arrays import StoredArray, open_array
from coexdbscan.store.catalog import read_catalog
from coexdbscan.store.chunk import Chunk, chunks_of
from coexdbscan.store.format import GranuleRecord, Manifest, WindowRecord
from coexdbscan.store.groups import TABLE
from coexdbscan.store.kept import Kept
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import DamagedError, read_attributes
from coexdbscan.store.migrate import has_true_units, table_attributes
from coexdbscan.store.units import units_of
from coexdbscan.text import counted, start_text

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from coexdbscan.job.model import Job
    from coexdbscan.store.selection import Condition

Moment = str | int | date | np.datetime64  # an int is in ns since 1970
Period = Sequence[Moment | None] | dict[str, Moment | None] | slice


class StoredResult:
    """The committed windows of a result, or some of them.

    Attributes
    ----------
    root : Location
        Where it is stored.
    manifest : Manifest
        Its provenance, and a record of each window.
    all_records : list of WindowRecord
        The records of the whole result. `records` has those of these windows, in order.
    selection : dict
        By window, the clusters that `select` has kept. It is empty without a selection.
    loaded_job : Job or None
        The job that made it, if that has been loaded.
    """

    def __init__(
        self, root: Location, manifest: Manifest | None = None, job: "Job | None" = None
    ) -> None:
        self.root, self.loaded_job = root, job
        self.manifest = manifest or read_manifest(root)
        self.all_records = list(self.manifest.windows.values())
        self.selection: dict[int, Kept] = {}

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Open a result for a user, and warn the caller's caller if it is incomplete."""
        result = cls(locate(path))
        pending = result.manifest.pending
        if pending:
            warnings.warn(
                f"{path} is incomplete: {counted(len(pending), 'window')} absent or out of date. "
                "See `coexdbscan status`.",
                stacklevel=3,
            )
        return result

    @property
    def path(self) -> Path | str:
        """The result's folder, or its URL as text."""
        return self.root.path if isinstance(self.root, OnDisk) else str(self.root)

    def as_input(self) -> str:
        """What stands for it in another job's `input.granules`."""
        if self.selection or len(self.records) < len(self.all_records):
            raise JobError(
                "only a whole result can be a job's input. Choose from it with input.period "
                "and input.where"
            )
        return str(as_pattern(self.path)) if isinstance(self.path, Path) else self.path

    def reading_job(self, source: object = None) -> "Job":
        """The job, if only for finding and reading granules. This imports no user's code."""
        from coexdbscan.job.loading import load_reading_job

        if self.loaded_job and source is None:
            return self.loaded_job
        return load_reading_job(self.manifest.job, source)

    @property
    def records(self) -> list[WindowRecord]:
        return [self.manifest.windows[start] for start in sorted(self.manifest.windows)]

    @cached_property
    def catalog(self) -> dict[str, GranuleRecord]:
        try:
            return read_catalog(self.root, self.manifest)
        except DamagedError:
            # Later runs may have merged its parts. Theirs has the granules of the windows that
            # they have not replaced, and no others can be read any more.
            latest = read_manifest(self.root)
            if latest.catalog == self.manifest.catalog:
                raise
            return read_catalog(self.root, latest)

    @cached_property
    def granule_numbers(self) -> dict[str, int]:
        """Each granule's row in `granules`, by the key with which windows refer to it."""
        return {record.key: number for number, record in enumerate(self.catalog.values())}

    @property
    def units(self) -> dict[str, str]:
        """The units of the stored columns that have any."""
        pending = set(self.manifest.pending)  # a clash of units may be what they wait for

        def trust(record: GranuleRecord) -> tuple[bool, bool]:
            return pending.isdisjoint(record.windows), has_true_units(record)

        records = sorted(self.catalog.values(), key=trust)
        known = {name: units for each in records for name, units in each.units.items() if units}
        features = self.manifest.job["features"]
        derived = {name: units_of(name, features, known) for name in features}
        return known | {name: units for name, units in derived.items() if units}

    def window(self, start: Moment | None = None) -> Self:
        """The same views for one window, given its start or a time in it, unless it is alone."""
        records = self.records
        if start is None and len(records) == 1:
            return self._only(records)
        if start is not None:
            moment = _nanoseconds(start)
            windows = None if moment in self.manifest.windows else self.reading_job().window
            if windows:
                moment -= moment % windows.length_ns
            if moment in self.manifest.windows:
                return self._only([self.manifest.windows[moment]])
        first, last = (start_text(records[k].start) if records else "nowhere" for k in (0, -1))
        asked = "name a window by its start" if start is None else f"no window holds {start}"
        raise ResultError(f"{asked}: {self.root} has {len(records):,}, from {first} to {last}")

    def period(self, since: Moment | None = None, until: Moment | None = None) -> Self:
        """The same views for the windows that start from `since` and before `until`."""
        low = -np.inf if since is None else _nanoseconds(since)
        high = np.inf if until is None else _nanoseconds(until)
        return self._only([record for record in self.records if low <= record.start < high])

    def select(self, condition: "Condition") -> Self:
        """The same views, in which only some clusters remain and the others count as noise.

        The clusters that remain keep their labels. No observation is read, and nothing is written.

        Parameters
        ----------
        condition : str, Series or DataFrame
            An expression over the columns of `clusters()`, such as "size > 100". Or a table whose
            rows name the clusters to keep, by `window` and `label` in its columns or index. Or a
            boolean Series, indexed by (window, label) or like the rows of `clusters()`.
        """
        from coexdbscan.store.selection import chooser, chosen
        from coexdbscan.store.tables import cluster_frames, empty_table

        records = self.records
        tables = self._tables(records)
        columns = empty_table((tables or self._tables(self.all_records[:1])).values()).columns
        rows = sum(record.clusters for record in records)
        stored = {record.start: record.clusters for record in self.all_records}
        choose = chooser(condition, list(columns), rows, stored)
        own = {record.start: stored[record.start] for record in records}
        masks, hidden = chosen(cluster_frames(tables, self.selection), choose, own)
        recounted = [
            each._replace(
                clusters=int(masks[each.start].sum()), noise=each.noise + hidden[each.start]
            )
            for each in records
        ]
        part = self._only(recounted)
        part.selection = {start: Kept.of(mask) for start, mask in masks.items()}
        return part

    def unselected(self) -> Self:
        """The same windows, with all of their clusters."""
        part = self._only(
            [each for each in self.all_records if each.start in self.manifest.windows]
        )
        part.selection = {}
        return part

    def label_bound(self, start: int) -> int:
        """One more than the highest label that a window may have. A selection leaves gaps."""
        kept = self.selection.get(start)
        return kept.stored if kept else self.manifest.windows[start].clusters

    def _only(self, records: Sequence[WindowRecord]) -> Self:
        windows = {record.start: record for record in records}
        part = type(self)(self.root, replace(self.manifest, windows=windows), job=self.loaded_job)
        part.all_records = self.all_records
        part.selection = {start: self.selection[start] for start in windows if self.selection}
        if "catalog" in vars(self):
            part.catalog = self.catalog
        return part

    def chunks(self) -> Iterator[Chunk]:
        """The observations in pieces that fit in memory, window by window."""
        return chain.from_iterable(ahead(self.root, self.window_chunks, self.records))

    def window_chunks(self, record: WindowRecord) -> list[Chunk]:
        return chunks_of(self.root / record.group, record.start, self.selection.get(record.start))

    @cached_property
    def observations(self) -> "xr.Dataset":
        """A lazy Dataset along `observation`, in no promised order."""
        from coexdbscan.store.observations import lazy_observations

        return lazy_observations(self.manifest, self.catalog, self.units, list(self.chunks()))

    @cached_property
    def granules(self) -> "pd.DataFrame":
        """Each granule's name, and how many observations were kept and dropped, by reason.

        A part of a result lists the granules of its windows, with their counts in all windows.
        """
        import pandas as pd

        rows, whole = {}, len(self.manifest.windows) == len(self.all_records)
        for number, (name, record) in enumerate(self.catalog.items()):
            if whole or not self.manifest.windows.keys().isdisjoint(record.windows):
                lost = record.duplicates
                dropped = record.dropped | ({"duplicate": lost} if lost else {})
                counts = {"kept": record.kept - lost, "dropped": sum(dropped.values())}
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
        """One row per window, by its start, with its revision, counts and time of writing.

        `partial` says that a window lacks a granule that was forgotten, lost or skipped.
        """
        import pandas as pd

        table = pd.DataFrame(self.records, columns=WindowRecord._fields)
        table["partial"] = table["start"].isin(self.manifest.partial_windows())
        table.index = pd.DatetimeIndex(table.pop("start").astype("datetime64[ns]"), name="window")
        return table.drop(columns=["inputs", "duplicates", "files", "size"])

    def tiles(self) -> "pd.DataFrame":
        """One row per tile: its window, its rectangle and its halo, in degrees."""
        import pandas as pd

        def rows_of(record: WindowRecord) -> list[tuple[float, ...]]:
            group = read_attributes(self.root / record.group)
            return [(record.start, *box, group["halo_degrees"]) for box in group["tiles"]]

        rows = list(chain.from_iterable(ahead(self.root, rows_of, self.records)))
        table = pd.DataFrame(rows, columns=["window", "west", "east", "south", "north", "halo"])
        return table.astype({"window": "datetime64[ns]"})

    def clusters(self, period: Period | None = None) -> "pd.DataFrame":
        """One row per (window, label). `period` is (from, until), or a dict or slice of them."""
        from coexdbscan.store.tables import cluster_table, empty_table

        if isinstance(period, dict) and period.keys() <= {"from", "until"}:
            period = period.get("from"), period.get("until")
        elif isinstance(period, slice):
            period = period.start, period.stop
        if period is not None and (isinstance(period, str | dict) or len(period) != 2):
            raise JobError(f"period must be (from, until), not {period!r}")
        tables = self._tables(self.period(*period or ()).records)
        if not tables:
            return empty_table(like=self._tables(self.all_records[:1]).values())
        return cluster_table(tables, self.selection)

    def cluster_chunks(self) -> Iterator["pd.DataFrame"]:
        """The rows of `clusters()` in pieces that fit in memory."""
        from coexdbscan.store.tables import cluster_frames

        return cluster_frames(self._tables(self.records), self.selection)

    def _tables(self, records: Sequence[WindowRecord]) -> dict[int, StoredArray]:
        tables = ahead(self.root, open_array, (self.root / each.group / TABLE for each in records))
        return {
            record.start: table._replace(
                attributes=table_attributes(table.attributes, self.manifest)
            )
            for record, table in zip(records, tables, strict=True)
        }

    def __repr__(self) -> str:
        counts = [counted(len(self.records), "window")] + [
            counted(sum(getattr(record, f"{noun}s") for record in self.records), noun)
            for noun in ("observation", "cluster")
        ]
        return f"<Result {self.root}: {', '.join(counts)}{' selected' * bool(self.selection)}>"


def _nanoseconds(moment: Moment) -> int:
    import pandas as pd

    with suppress(OverflowError, TypeError, ValueError):
        if isinstance(moment, str):
            return parse_date(f"{moment}-01" if len(moment) == 4 else moment)  # a year will do
        parsed = pd.Timestamp(moment)
        if parsed is not pd.NaT:
            microseconds = parsed.to_datetime64().astype("datetime64[us]").astype(np.int64)
            return 1000 * int(microseconds) + parsed.nanosecond  # which may not fit in an int64
    raise JobError(f"expected a date and time, such as 2017-06-01T12:00, not {moment!r}")
