"""An operator's archive and job, changed at random each night, with what the result must hold."""

import itertools
import os
import random
import re
import shutil
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from coexdbscan import dry_run, open_result, run
from coexdbscan.errors import JobError, NothingKeptError
from coexdbscan.text import start_text
from tests.archives import write_granule
from tests.pipeline.rolling import Killed, files_in, killed_at, to_format_1

DAY, DAYS, ROWS, SHARED_ROWS = 86400, 4, 60, 8
FOLDERS = ["m1", "m2"]
FEATURES = ["a + b / 3", "a - b / 2", "a + sqrt(b + 1.5)"]  # the last drops some observations
SCRATCH_LIMIT = 150_000


class File(NamedTuple):
    content: bytes
    mtime: int
    overlaps: bool  # it has observations that others may have too

    @property
    def fingerprint(self):
        return f"{len(self.content)}-{self.mtime}"


def family(path):
    return re.sub(r"_v\d+", "", path)


def rows_of(result):
    table = result.observations.compute(scheduler="synchronous").to_dataframe()
    table["granule"] = result.granules["name"].loc[table["granule"]].to_numpy()
    return table.sort_values(["window", "granule", "index"], ignore_index=True)


class Nights:
    """Granules are known by their paths below the archive's root.

    Attributes
    ----------
    present, stored : dict
        The files on disk, and those that the last complete run must have stored.
    glimpsed : dict
        By path, the files that runs since then may or may not have stored.
    """

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.root, self.output = folder / "archive", folder / "out.zarr"
        self.work = folder / "out.zarr.work"
        self.policy = self.random.choice(["error", "last"])
        self.is_monthly, self.eps, self.feature = self.random.random() < 0.5, 500, FEATURES[0]
        self.present, self.stored, self.glimpsed, self.tape = {}, {}, {}, {}
        self.to_forget, self.must_overwrite, self.features_used = set(), False, {self.feature}
        self.clock = itertools.count(11 * 10**17, 10**9)
        self.shared = self.rng.normal(size=(DAYS, 5, SHARED_ROWS))
        self.seen, self.log, self.knows_folders = Counter(), [], True
        for _ in range(5):
            self.arrive()

    def note(self, event, *details):
        self.seen[event] += 1
        self.log.append((event, *details))

    def job(self, root=None, output=None):
        root = root or self.root
        globs = [f"{root}/{each}/*.nc" for each in FOLDERS] if self.is_monthly else None
        gate = {"type": "mse_change", "x": "a", "y": "c", "delta": 0.005}
        return {
            "input": {
                "granules": globs or f"{root}/**/*.nc",
                "variables": {"a": "a", "b": "b"},
                "versions": r"_v\d+",
                "duplicates": self.policy,
            },
            "features": {"c": self.feature},
            "window": "1d",
            "clustering": {"eps": f"{self.eps} km", "min_samples": 3, "constraints": [gate]},
            "tiles": {"max_points": 150},
            "output": str(output or self.output),
        }

    # What happens by day

    def make(self):
        first = self.random.randrange(DAYS)
        days = [first, min(first + 1, DAYS - 1)] if self.random.random() < 0.35 else [first]
        columns, day = self.rng.normal(size=(5, ROWS)), self.rng.choice(days, ROWS)
        overlaps = self.random.random() < 0.35
        if overlaps:
            columns[:, :SHARED_ROWS], day[:SHARED_ROWS] = self.shared[first], first
            if self.policy == "last":
                columns[3, :SHARED_ROWS] = self.rng.normal(size=SHARED_ROWS)
        lon, lat, a, b, time = columns
        path = self.folder / "new.nc"
        write_granule(path, 20 * lon, 6 * lat, a=a, b=b, time=(day + time % 1) * DAY)
        self.log.append(("made", days, overlaps))
        return File(path.read_bytes(), 0, overlaps)

    def place(self, path, file):
        self.present[path] = self.tape[path] = file._replace(mtime=next(self.clock))
        self.to_forget.discard(path)
        _write(self.root / path, self.present[path])

    def remove(self, path):
        (self.root / path).unlink()
        del self.present[path]

    def pick(self, paths):
        return self.random.choice(sorted(paths)) if paths else None

    def gone(self):
        return (self.stored.keys() | self.glimpsed.keys()) - self.present.keys()

    def arrive(self):
        path = f"{self.pick(FOLDERS)}/{self.random.randrange(10**6):06}_v01.nc"
        self.place(path, self.make())
        self.note("arrive", path)

    def purge(self):
        """Two stay, so that a move can be followed and the input is never empty."""
        path = self.pick(self.present)
        if len(self.present) > 2 and len(self.present.keys() & self.stored.keys()) != 1:
            self.remove(path)
            self.note("purge", path)

    def recall(self):
        path = self.pick(self.gone() or self.present)
        self.place(path, self.tape[path])
        self.note("recall", path)

    def replace(self):
        path = self.pick(self.present.keys() | self.gone())
        self.place(path, self.make())
        self.note("replace", path)

    def reprocess(self):
        old = self.pick(self.present.keys() | self.gone())
        version = 1 + sum(family(path) == family(old) for path in self.tape)
        path = family(old).replace(".nc", f"_v{version:02}.nc")
        self.place(path, self.make())
        if old in self.present and self.random.random() < 0.5:
            self.remove(old)
        self.note("reprocess", path, old in self.present)

    def forget(self):
        path = self.pick(self.gone())
        if path:
            self.to_forget.add(path)
            self.note("forget", path)

    def edit_eps(self):
        self.eps, self.must_overwrite = self.random.choice([400, 500, 600, 700]), True
        self.note("eps", self.eps)

    def edit_feature(self):
        self.feature, self.must_overwrite = self.random.choice(FEATURES), True
        self.features_used.add(self.feature)
        self.note("feature", self.feature)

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
        events = [self.arrive, self.purge] * 3 + [self.recall, self.replace, self.reprocess]
        events += [self.forget, self.forget, self.edit_eps, self.edit_feature]
        for event in self.random.choices(events, k=self.random.randint(1, 4)):
            event()
        if self.random.random() < 0.2:
            self.random.choice([self.move, self.edit_glob])()

    # What happens by night

    def options(self):
        forget = [path.partition("/")[2] for path in sorted(self.to_forget)]
        return {"overwrite": self.must_overwrite, "forget": forget}

    def start_from_format_1(self, make=None):
        """The first release knew no versions."""
        job = self.job()
        del job["input"]["versions"]
        make(job) if make else to_format_1(run(job, progress=False))
        self.stored = dict(self.present)
        self.knows_folders = not self.is_monthly  # of the granules that are about to be purged
        self.note("format 1")

    def night(self):
        options, limit, dice = self.options(), None, self.random.random
        if dice() < 0.2:
            first = self.random.randrange(DAYS)
            options |= {"since": f"2020-01-0{first + 1}", "until": f"2020-01-0{first + 3}"}
            self.note("period", first)
        if dice() < 0.3:
            limit = SCRATCH_LIMIT
            self.note("scratch limit")
        if dice() < 0.3:
            return self.killed_run(options, limit)
        causes = self.checked_run(options, limit)
        while causes:  # do as the message says
            for path in causes:
                self.place(path, self.tape[path])
                self.note("restore", path)
            causes = self.checked_run(self.options(), limit)

    def run(self, options, limit):
        self.log.append(("RUN", options))
        for path, file in self.present.items():
            self.glimpsed.setdefault(path, set()).add(file)
        return run(self.job(), progress=False, scratch_limit=limit, **options)

    def killed_run(self, options, limit):
        step = self.random.randrange(self.random.choice([8, 30, 60]))
        try:
            with killed_at(step):
                self.run(options, limit)
        except Killed:
            self.note("kill in overwrite" if options["overwrite"] else "kill", step)
        except JobError as error:
            self.log.append(("refused", str(error)))
        if self.random.random() < 0.3 and self.work.exists():
            shutil.rmtree(self.work)
            self.note("work folder lost")

    def checked_run(self, options, limit):
        """Return the granules for want of which it was refused or held."""
        before = files_in(self.output, self.work)
        is_resumed = any(path.name.startswith("spill-") for path in before)
        try:
            forecast = dry_run(self.job(), **options)
        except JobError as error:
            forecast = error
        assert files_in(self.output, self.work) == before
        try:
            result = self.run(options, limit)
        except JobError as error:
            if isinstance(error, NothingKeptError) and "since" in options:
                return []
            assert str(forecast) == str(error)
            self.note("refused", str(error))
            return self.true_causes([str(error)])
        summary = result.summary
        assert {start_text(each.start) for each in summary.windows} <= {*forecast.recompute}
        assert is_resumed or summary.granules_read <= len(forecast.read), forecast
        assert {*summary.forgotten, *summary.never_stored} <= {*forecast.forget}
        assert not summary.skipped
        if summary.restored:
            self.note("rebuilt in overwrite" if options["overwrite"] else "rebuilt")
        if summary.held:
            self.note("held", summary.held)
            return self.true_causes(summary.held.values())
        if "since" not in options:
            assert not summary.postponed
            self.settle(result)
        return []

    def true_causes(self, messages):
        """A message must name a granule that is gone, and of which something was never stored."""
        causes = set()
        for message in messages:
            [path] = [path for path in self.gone() if path.partition("/")[2] in message]
            stored = self.stored.get(path)
            glimpsed = {file.content for file in self.glimpsed.get(path, ())}
            is_unsettled = not stored or glimpsed - {stored.content}
            if "duplicates" in message:
                assert is_unsettled or stored.overlaps, message
            elif "missing c" in message:
                assert FEATURES[-1] in self.features_used, message
            else:
                assert is_unsettled, message
            causes.add(path)
        return sorted(causes)

    def expected(self, result):
        """The files that were not forgotten. Of a glimpsed one, the result may have any version."""
        held = {record.fingerprint for record in result.catalog.values()}
        files = dict(self.stored)
        for path, glimpsed in self.glimpsed.items():
            files.update((path, file) for file in glimpsed if file.fingerprint in held)
        for path in self.to_forget:  # a newer version may have replaced an older before it went
            older = [other for other in files if family(other) == family(path) and other < path]
            for other in [path, *(each for each in older if files[each].fingerprint not in held)]:
                files.pop(other, None)
        files |= self.present
        return {path: files[path] for path in {family(p): p for p in sorted(files)}.values()}

    def settle(self, result):
        self.stored = self.expected(result)
        self.glimpsed, self.to_forget, self.must_overwrite = {}, set(), False
        truth = self.folder / f"truth{next(self.clock)}"
        for path, file in self.stored.items():
            _write(truth / "in" / path, file)
        fresh = run(self.job(truth / "in", truth / "out.zarr"), progress=False)
        result = open_result(self.output)
        tables = [each.granules.sort_index(axis=1) for each in (result, fresh)]
        if FEATURES[-1] in self.features_used:  # a row that lost as a duplicate keeps that reason
            tables = [table[["name", "kept", "dropped"]] for table in tables]
        pd.testing.assert_frame_equal(*tables)
        pd.testing.assert_frame_equal(rows_of(result), rows_of(fresh), check_exact=True)
        pd.testing.assert_frame_equal(result.clusters(), fresh.clusters(), check_exact=True)
        self.note("compared")
        if (result.windows["tiles"] > 1).any():
            self.note("tiles")
        if "duplicate" in result.granules:
            self.note(f"duplicates: {self.policy}")
        shutil.rmtree(truth)

    def play(self, nights):
        try:
            for _ in range(nights):
                self.night()
                self.day()
        except BaseException as error:
            error.add_note("\n".join(map(str, [self.policy, *self.log])))
            raise
        return self.seen


def _write(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.content)
    os.utime(path, ns=(0, file.mtime))
