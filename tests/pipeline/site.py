"""An operator's archive and job, changed at random each day. `nights` runs the job on them."""

import itertools
import os
import random
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tests.archives import write_granule

DAY, DAYS, ROWS, SHARED_ROWS = 86400, 4, 60, 8
FOLDERS = ["m1", "m2"]
FEATURES = ["a + b / 3", "a - b / 2", "a + sqrt(b + 1.5)"]  # the last is undefined for some rows
FEED, FEED_ROWS, FEED_STEP = "m1/latest.nc", 45, 15


class File(NamedTuple):
    content: bytes
    mtime: int
    overlaps: bool  # it has observations that others may have too
    table: pd.DataFrame  # its rows

    def __hash__(self):
        return hash(self[:2])

    def __eq__(self, other):
        return other is not None and self[:2] == other[:2]

    @property
    def fingerprint(self):
        return f"{len(self.content)}-{self.mtime}"

    @property
    def days(self):
        return set((self.table.time // DAY).astype(int))


def family(path):
    return re.sub(r"_v\d+", "", path)


def is_delivery(path):
    return "latest" in path


def write_file(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.content)
    os.utime(path, ns=(0, file.mtime))


def write_grid(folder, day):
    """The reanalysis of one day, which alone covers all of that day's times."""
    start = pd.Timestamp("2020-01-01") + pd.Timedelta(days=day)
    axes = {
        "time": start + pd.to_timedelta([0, DAY // 2, DAY - 1], "s"),
        "lat": np.linspace(-90, 90, 7),
        "lon": np.arange(0.0, 360, 30),
    }
    folder.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(day).normal(size=(3, 7, 12))
    xr.DataArray(values, axes, name="u").to_netcdf(folder / f"{day}.nc")


class Site:
    """Granules are known by their paths below the archive's root.

    Attributes
    ----------
    present, stored : dict
        The sound files on disk, and those that the last finished run must have stored.
    glimpsed : dict
        By path, the files that runs since then may or may not have stored.
    bad : dict
        The damaged files on disk, each with the sound file that may take its place.
    released : set
        The longitudes of the rows that the result may give up, as they are named or corrected.
    grids, grids_ever : set
        The days whose reanalysis is on disk, and those whose reanalysis has arrived.
    """

    def __init__(self, folder, seed, is_sampled):
        self.folder, self.random = folder, random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.root, self.output = folder / "archive", folder / "out.zarr"
        self.policy = self.random.choice(["error", "last"])
        self.has_feed = self.random.random() < 0.5
        self.replaced = None if self.has_feed else "corrects"
        self.is_monthly, self.eps, self.feature = self.random.random() < 0.5, 500, FEATURES[0]
        self.present, self.stored, self.glimpsed, self.tape, self.bad = {}, {}, {}, {}, {}
        self.to_forget, self.must_overwrite, self.features_used = set(), False, {self.feature}
        self.released, self.may_be_lost = set(), set()
        self.clock, self.deliveries = itertools.count(11 * 10**17, 10**9), itertools.count()
        self.shared = [self.rows(SHARED_ROWS, [day]) for day in range(DAYS)]
        self.stream = self.rows(DAYS * 40, range(DAYS)).sort_values("time")
        self.seen, self.log, self.knows_folders = Counter(), [], True
        self.grids, self.grids_ever, self.is_sampled = set(), set(), is_sampled
        self.first_day = 0  # that retention leaves
        self.is_settled = False  # the last run took in everything, and nothing has come since
        self.grid_arrives()
        self.grid_arrives()
        for _ in range(5):
            self.arrive()

    def note(self, event, *details):
        self.seen[event] += 1
        self.log.append((event, *details))

    def job(self, root=None, output=None, grids=None):
        root = root or self.root
        globs = [f"{root}/{each}/*.nc" for each in FOLDERS] if self.is_monthly else None
        gate = {"type": "mse_change", "x": "a", "y": "c", "delta": 0.005}
        sample = {"sample": f"{grids or self.folder / 'grids'}/*.nc", "path": "u"}
        return {
            "input": {
                "granules": globs or f"{root}/**/*.nc",
                "variables": {"a": "a", "b": "b"},
                "versions": r"_v\d+",
                "duplicates": self.policy,
                "replaced": self.replaced,
            },
            "features": {"c": self.feature} | ({"u": sample} if self.is_sampled else {}),
            "window": "1d",
            "clustering": {"eps": f"{self.eps} km", "min_samples": 3, "constraints": [gate]},
            "tiles": {"max_points": 150},
            "output": str(output or self.output),
        }

    # Making files

    def rows(self, count, days):
        lon, lat, a, b = self.rng.normal(size=(4, count))
        time = self.rng.choice(days, count) * DAY + self.rng.integers(DAY - 1, size=count)
        return pd.DataFrame({"lon": 20 * lon, "lat": 6 * lat, "a": a, "b": b, "time": time})

    def encode(self, table, overlaps=False):
        write_granule(self.folder / "new.nc", **dict(table.items()))
        return File((self.folder / "new.nc").read_bytes(), 0, overlaps, table)

    def make(self):
        first = self.random.randrange(DAYS)
        days = [first, min(first + 1, DAYS - 1)] if self.random.random() < 0.35 else [first]
        table, overlaps = self.rows(ROWS, days), self.random.random() < 0.35
        if overlaps:
            table[:SHARED_ROWS] = self.shared[first]
            if self.policy == "last":
                table.loc[: SHARED_ROWS - 1, "b"] = self.rng.normal(size=SHARED_ROWS)
        self.log.append(("made", days, overlaps))
        return self.encode(table, overlaps)

    def corrected(self, file):
        """Other values and one row less, for the same period."""
        table = file.table.copy()
        table.loc[SHARED_ROWS:, "a"] += 1
        inner = table[SHARED_ROWS:].query("time > time.min() and time < time.max()")
        return self.encode(table.drop(inner.index[0]), file.overlaps)

    def place(self, path, file):
        stored = self.stored.get(path)
        if stored is None or stored.content != file.content or path in self.to_forget:
            self.recall_grids(file.days)
        if stored and path in self.to_forget:  # a killed run may or may not have forgotten it
            self.glimpsed.setdefault(path, set()).add(self.stored.pop(path))
        self.present[path] = self.tape[path] = file._replace(mtime=next(self.clock))
        self.to_forget.discard(path)
        self.is_settled = False
        write_file(self.root / path, self.present[path])

    def remove(self, path):
        (self.root / path).unlink()
        del self.present[path]

    def release(self, path):
        """Let the rows of every version of a granule go."""
        for each in (other for other in self.tape if family(other) == family(path)):
            files = self.tape[each], self.stored.get(each), *self.glimpsed.get(each, ())
            self.released.update(lon for file in files if file for lon in file.table.lon)

    def pick(self, paths):
        paths = sorted(path for path in paths if not is_delivery(path))
        return self.random.choice(paths) if paths else None

    def gone(self):
        return (self.stored.keys() | self.glimpsed.keys()) - self.present.keys()

    def new_path(self):
        return f"{self.pick(FOLDERS)}/{self.random.randrange(10**6):06}_v01.nc"

    # Granules

    def arrive(self):
        path = self.new_path()
        self.place(path, self.make())
        self.note("arrive", path)

    def purge(self):
        """Two stay, so that a move can be followed and the input is never empty."""
        path = self.pick(self.present)
        if path and len(self.present) > 2 and len(self.present.keys() & self.stored.keys()) != 1:
            self.remove(path)
            self.note("purge in a hold" if self.bad else "purge", path)

    def recall(self):
        path = self.pick(self.gone()) or self.pick(self.present)
        if self.stored.get(path, self.tape[path]).content != self.tape[path].content:
            self.release(path)  # the tape has a correction that was never stored
        self.place(path, self.tape[path])
        self.note("recall", path)

    def replace(self):
        path = self.pick(self.present.keys() | self.gone())
        self.release(path)
        self.place(path, self.corrected(self.tape[path]) if self.has_feed else self.make())
        self.note("replace", path)

    def reprocess(self):
        old = self.pick(self.present.keys() | self.gone())
        version = 1 + sum(family(path) == family(old) for path in self.tape)
        path = family(old).replace(".nc", f"_v{version:02}.nc")
        self.release(old)
        self.place(path, self.make())
        if old in self.present and self.random.random() < 0.5:
            self.remove(old)
        self.note("reprocess", path, old in self.present)

    def forget(self):
        path = self.pick(self.gone())
        if path:
            self.to_forget.add(path)
            self.release(path)
            self.recall_grids_of_versions(path)
            self.note("forget", path)

    def deliver(self):
        """The feed moves on, and overlaps its last delivery."""
        if not self.has_feed or FEED in self.glimpsed:
            return
        number = next(self.deliveries)
        table = self.stream[number * FEED_STEP :][:FEED_ROWS]
        # One that covers all that retention has left of the last would count as its correction.
        kept = self.stream.time[self.stream.time >= self.first_day * DAY]
        if len(table) == FEED_ROWS and (not self.first_day or table.time.min() > kept.min()):
            if FEED in self.stored:  # its new name ranks as the result's own name for it does
                self.stored[f"m1/latest-{number:03}.nc"] = self.stored.pop(FEED)
                self.note("feed moves on")
            self.place(FEED, self.encode(table.reset_index(drop=True), overlaps=True))

    def arrive_damaged(self):
        """Either its times can be read, and it holds its windows, or nothing can."""
        path, file = self.new_path(), self.make()
        damaged = self.encode(file.table.drop(columns="b"))._replace(mtime=next(self.clock))
        if self.random.random() < 0.3:
            damaged = damaged._replace(content=damaged.content[:300])
        write_file(self.root / path, damaged)
        self.bad[path], self.is_settled = file, False
        self.may_be_lost.add(path)
        self.note("damaged", path, file.days)

    def end_damage(self):
        for path, file in sorted(self.bad.items())[:1]:
            del self.bad[path]
            (self.root / path).unlink()
            if self.random.random() < 0.3:
                self.place(path, file)
            self.note("mended" if path in self.present else "hold purged", path)

    # The reanalysis

    def grid_arrives(self):
        late = sorted(set(range(DAYS)) - self.grids_ever)
        if self.is_sampled and late:
            day = self.random.choice(late)
            self.grids_ever.add(day)
            self.recall_grids([day])
            self.note("late grid" if self.stored else "grid", day)

    def recall_grids(self, days):
        """Rows that no run has seen get no values from files that are gone."""
        for day in self.grids_ever.intersection(days) - self.grids:
            write_grid(self.folder / "grids", day)
            self.grids.add(day)
            self.is_settled = False

    def recall_grids_of_versions(self, path):
        for other, file in self.present.items():
            if family(other) == family(path):
                self.recall_grids(file.days)
                self.is_settled = False

    def purge_grid(self):
        if self.is_settled and len(self.grids) > 1:
            day = self.random.choice(sorted(self.grids))
            (self.folder / "grids" / f"{day}.nc").unlink()
            self.grids.remove(day)
            self.note("grid purged", day)

    # The job

    def edit_eps(self):
        self.eps, self.must_overwrite = self.random.choice([400, 500, 600, 700]), True
        self.note("eps", self.eps)

    def edit_feature(self):
        self.feature, self.must_overwrite = self.random.choice(FEATURES), True
        self.features_used.add(self.feature)
        self.note("undefined feature" if self.feature == FEATURES[-1] else "feature")

    def can_be_followed(self):
        return any(self.present.get(path) == file for path, file in self.stored.items())

    def move(self):
        if self.can_be_followed():
            self.root = self.root.rename(self.folder / f"archive{next(self.clock)}")
            self.note("move")

    def edit_glob(self):
        if self.can_be_followed() and self.knows_folders:
            self.is_monthly = not self.is_monthly
            self.note("glob", self.is_monthly)

    def day(self):
        for event, chance in (self.purge_grid, 0.5), (self.end_damage, 0.6), (self.deliver, 0.5):
            if self.random.random() < chance:
                event()
        events = [self.arrive, self.purge] * 3 + [self.recall, self.replace, self.reprocess]
        events += [self.forget, self.forget, self.edit_eps, self.edit_feature]
        events += [self.arrive_damaged, self.grid_arrives]
        for event in self.random.choices(events, k=self.random.randint(1, 4)):
            event()
        if self.random.random() < 0.2:
            self.random.choice([self.move, self.edit_glob])()
