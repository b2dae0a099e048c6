"""Nightly runs over a changing archive, with what the result must hold after each.

Only public interfaces are used, but for the kills. An observation is known by its longitude.
"""

import shutil
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from coexdbscan import dry_run, open_result, rollback, run
from coexdbscan.errors import GranuleError, JobError, NothingKeptError, ResultError
from coexdbscan.pipeline.status import problem, status
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.catalog import ranked
from coexdbscan.store.integrity import verify
from coexdbscan.text import start_text
from tests.pipeline.rolling import Killed, files_in, killed_at, to_format_1
from tests.pipeline.site import DAY, DAYS, FEED, Site, family, is_delivery, write_file, write_grid

SCRATCH_LIMIT = 175_000


class NothingLeft(Exception):
    pass


def rows_of(result):
    """A granule is given by its fingerprint, as a feed's deliveries have other names on disk."""
    table = result.observations.compute(scheduler="synchronous").to_dataframe()
    fingerprints = np.array([record.fingerprint for record in result.catalog.values()])
    table["granule"] = fingerprints[table["granule"]]
    return table.sort_values(["window", "granule", "index"], ignore_index=True)


def quietly_open(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is incomplete")
        return open_result(path)


def file_name(path):
    return path.rpartition("/")[2]


class Snapshot(NamedTuple):
    """A result before a run that changed it, and what the model then knew."""

    rows: pd.DataFrame
    groups: set
    stored: dict | None  # None unless the last run had taken in everything
    job: tuple
    setting: tuple
    first_day: int


class Nights(Site):
    """`must_be_lost` has the damaged granules that a run has certainly seen.

    Once the result `is_told` the first day of retention, it must remember that.
    """

    def __init__(self, folder, seed, is_sampled=False):
        super().__init__(folder, seed, is_sampled)
        self.work, self.must_be_lost, self.holes = folder / "out.zarr.work", set(), set()
        self.is_told, self.snapshots = True, []
        self.settled = None  # the model's knowledge, if the result is as a settled run left it

    def options(self):
        forget = sorted(map(file_name, self.to_forget))
        if self.holes and self.random.random() < 0.5:
            forget += sorted(self.holes - set(map(file_name, self.present | self.bad)))
            self.must_be_lost.clear()
            self.note("hole forgotten")
        before = None if self.is_told else f"2020-01-0{self.first_day + 1}"
        return {"overwrite": self.must_overwrite, "forget": forget, "forget_before": before}

    def start_from_release(self, make=None):
        """Without `make`, from format 1, which knew no versions."""
        job = self.job()
        del job["input"]["versions"], job["input"]["replaced"]
        make(job) if make else to_format_1(run(job, progress=False))
        self.stored = dict(self.present)
        self.knows_folders = not self.is_monthly  # of the granules that are about to be purged
        self.note("earlier format")

    def night(self):
        if self.snapshots and self.random.random() < 0.25:
            self.roll_back()
        if self.settled and self.first_day < 2 and self.random.random() < 0.12:
            self.first_day, self.is_told = self.first_day + 1, False
            self.must_be_lost.clear()
            self.note("retention", self.first_day)
        options, limit, dice = self.options(), None, self.random.random
        if not self.is_told and dice() < 0.5:
            age = self.visible().window.max().day - 1 - self.first_day
            options["forget_before"] = f"{age}d" if age > 0 else options["forget_before"]
            self.note("age", age)
        if dice() < 0.2:
            options |= self.period()[0]
        if dice() < 0.3:
            limit = SCRATCH_LIMIT
            self.note("scratch limit")
        if dice() < 0.3:
            return self.killed_run(options, limit)
        while self.checked_run(options, limit):  # it has done as a message said
            options = self.options()
        if self.is_settled and not (self.must_overwrite or self.to_forget) and dice() < 0.2:
            self.prune()

    def period(self):
        first = self.random.randrange(DAYS)
        self.note("period", first)
        options = {"since": f"2020-01-0{first + 1}", "until": f"2020-01-0{first + 3}"}
        return options, [first, first + 1]

    def prune(self):
        """In the files that are expected, the pruned rows lose their positions."""
        options, days = self.period()
        for path in self.gone():
            file = self.stored[path]
            is_pruned = (file.table.time // DAY).isin(days)
            self.released.update(file.table.lon[is_pruned])
            table = file.table.assign(lon=file.table.lon.mask(is_pruned))
            if table.lon.isna().all():
                del self.stored[path]
                self.recall_grids_of_versions(path)
            elif is_pruned.any():
                self.stored[path] = self.encode(table, file.overlaps)._replace(mtime=file.mtime)
                self.note("part of a granule pruned")
        self.must_be_lost.clear()
        self.note("prune")
        assert not self.checked_run(options | {"prune": True}, None)
        self.is_settled = False

    def setting(self):
        """What a later run must find unchanged, to know the granules of an earlier state."""
        return self.root, self.is_monthly, self.present.get(FEED)

    def groups(self):
        manifest = quietly_open(self.output).manifest
        forgotten = {name for name, each in manifest.missing.items() if not each.problem}
        return {*(each.group for each in manifest.records()), *forgotten, manifest.forgotten_before}

    def roll_back(self):
        """Go back some states, and stay in the last if the model can go on from there."""
        kept = sum(not state["undone"] for state in status(self.output)["states"])
        assert 1 <= kept <= len(self.snapshots)
        del self.snapshots[:-kept]
        if draft := status(self.output)["draft"]:
            shutil.rmtree(draft["path"])
        later = []
        for snapshot in self.snapshots[::-1][: self.random.randint(1, 3)]:
            later.append(self.visible())
            rollback(self.output)
            pd.testing.assert_frame_equal(self.visible(), snapshot.rows, check_exact=True)
            assert not verify(OnDisk(self.output)).damage
        if snapshot.stored is None or snapshot.setting != self.setting():
            for rows in later[::-1]:
                rollback(self.output, redo=True)
                pd.testing.assert_frame_equal(self.visible(), rows, check_exact=True)
            return self.note("redo", len(later))
        del self.snapshots[-len(later) :]
        self.stored, self.glimpsed, self.to_forget = dict(snapshot.stored), {}, set()
        self.first_day, self.is_told, self.settled = snapshot.first_day, True, None
        self.must_overwrite = snapshot.job != (self.eps, self.feature)
        self.must_be_lost, self.holes, self.released = set(), set(), set()
        for path in self.present:
            if self.present[path] != self.stored.get(path):
                self.release(path)
        self.recall_grids(range(DAYS))
        self.is_settled = False
        self.note("rollback" if len(later) == 1 else "long rollback", len(later))

    def visible(self):
        """The result's rows, or None if there is none yet."""
        try:
            return rows_of(quietly_open(self.output)).set_index("lon")
        except ResultError:
            assert not self.stored
            return None

    def run(self, options, limit):
        """Run, and then check that nothing was lost, however the run ended."""
        self.log.append(("RUN", options))
        for path, file in self.present.items():
            self.glimpsed.setdefault(path, set()).add(file)
        self.may_be_lost.update(self.present)
        before, self.rows_gone = self.visible(), 0
        known, self.settled = self.settled or (None,) * 4, None
        groups = None if before is None else self.groups()
        try:
            return run(self.job(), progress=False, scratch_limit=limit, **options)
        finally:
            if before is not None:
                if self.groups() != groups:
                    self.snapshots.append(Snapshot(before, groups, *known))
                after = self.visible()
                gone = before.index.difference(after.index)
                is_kept = before.window[gone].dt.day > self.first_day
                assert set(gone[is_kept]) <= self.released
                self.rows_gone = len(gone)
                if self.is_sampled:
                    had_value = before.index[before.u.notna()].difference(gone)
                    assert after.u[had_value].notna().all()

    def killed_run(self, options, limit):
        step = self.random.randrange(self.random.choice([8, 30, 60]))
        try:
            with killed_at(step):
                self.run(options, limit)
        except Killed:
            self.note("kill in overwrite" if options["overwrite"] else "kill", step)
        except (JobError, GranuleError) as error:
            self.log.append(("refused", str(error)))
        if self.random.random() < 0.3 and self.work.exists():
            shutil.rmtree(self.work)
            self.note("work folder lost")

    def checked_run(self, options, limit):
        """Return whether it was refused or held for a cause that has now been mended."""
        before = files_in(self.output, self.work)
        is_resumed = any(path.name.startswith("spill-") for path in before)
        try:
            forecast = dry_run(self.job(), **options)
        except JobError as error:
            forecast = error
        assert files_in(self.output, self.work) == before
        try:
            summary = self.run(options, limit).summary
        except JobError as error:
            if isinstance(error, NothingKeptError) and "since" in options:
                return False
            if "would drop every window" in str(error):
                assert self.visible().window.max().day <= self.first_day
                raise NothingLeft from None
            if isinstance(error, NothingKeptError):
                self.check_nothing_is_left()
            assert str(forecast) == str(error)
            return self.mend_refusal(str(error))
        except GranuleError as error:
            assert any(path in str(error) for path in self.bad)
            if not hasattr(error, "summary"):  # a first run stops at once
                assert not self.stored
                return False
            summary = error.summary
        self.check_summary(summary, forecast, is_resumed)
        if summary.restored:
            self.note("rebuilt in overwrite" if options.get("overwrite") else "rebuilt")
        waiting = [why for why in summary.held.values() if not any(p in why for p in self.bad)]
        if waiting:
            self.note("held", summary.held)
            return self.restore(waiting)
        if "since" not in options and not self.bad:
            assert not summary.postponed
            self.settle(summary)
        elif "since" not in options and not options["overwrite"] and self.output.exists():
            self.secure()
        return False

    def check_summary(self, summary, forecast, is_resumed):
        # What a killed run left on scratch may save a window that the forecast holds.
        foreseen = {*forecast.recompute, *(forecast.held if is_resumed else ())}
        written = {start_text(each.start) for each in summary.windows}
        assert written <= foreseen
        if not (is_resumed or summary.held or self.bad):
            self.check_all_was_done(summary, forecast, written)
        assert is_resumed or summary.granules_read <= len(forecast.read), forecast
        assert {*summary.forgotten, *summary.never_stored} <= {*forecast.forget}
        assert not summary.skipped
        assert self.rows_gone <= summary.removed.total()
        if is_resumed and forecast.held:
            return
        for reason in summary.removed.keys() - {"duplicate"}:
            assert summary.removed[reason] <= forecast.removed[reason]
            self.note(f"removed: {reason}")
        if not (summary.held or summary.postponed):
            assert summary.removed["forgotten"] == forecast.removed.get("forgotten", 0)

    def check_all_was_done(self, summary, forecast, written):
        """Only a granule that turns out other than it seemed may spare a window its computing."""
        spared = {*forecast.recompute} - written
        for start in spared:
            granule = forecast.why[start].partition(" ")[0]
            assert granule in {*forecast.read, *forecast.forget}, forecast
        if not summary.postponed:
            left = {*quietly_open(self.output).windows.index.strftime("%Y-%m-%dT%H:%M:%S")}
            assert left.isdisjoint(forecast.remove)
        is_all_new = all(why.endswith("is new") for why in forecast.why.values())
        if forecast.why and is_all_new and not forecast.forget:
            assert not spared
            assert ranked(summary.restored) == forecast.restore
            self.note("exactly as foreseen")

    def check_nothing_is_left(self):
        """Retention and forgetting may take all, which a run refuses. That ends the play."""
        files = self.expected(quietly_open(self.output)).values()
        assert all(max(file.table.dropna().time) < self.first_day * DAY for file in files)
        raise NothingLeft

    def mend_refusal(self, message):
        if "replaced: extends" in message:
            assert message.startswith(("latest.nc", "m1/latest.nc"))
            self.replaced = "extends"
            self.note("feed stopped")
            return True
        self.note("refused", message)
        return self.restore([message])

    def restore(self, messages):
        """A message must name a granule that is gone, and of which something was never stored."""
        causes = set()
        for message in messages:
            [path] = [path for path in self.gone() if file_name(path) in message]
            stored = self.stored.get(path)
            glimpsed = {file.content for file in self.glimpsed.get(path, ())}
            is_unsettled = not stored or glimpsed - {stored.content}
            assert is_unsettled or ("duplicates" in message and stored.overlaps), message
            causes.add(path)
        for path in sorted(causes):
            self.place(path, self.tape[path])
            self.note("restore", path)
        return True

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

    def secure(self):
        """Though a damaged granule holds some windows, every sound one may now be purged."""
        self.stored = self.expected(quietly_open(self.output))
        self.glimpsed, self.to_forget = {}, set()
        self.must_be_lost.update(self.bad if self.is_told else ())
        self.note("secured in a hold")

    def settle(self, summary):
        result = open_result(self.output)
        # A limited run may have removed the old rows of a correction that then left unstored.
        holes = {family(file_name(name)) for name in summary.lost}
        for path in [path for path in self.stored if family(file_name(path)) in holes]:
            if {*self.stored[path].table.lon.dropna()} <= self.released:
                self.glimpsed.setdefault(path, set()).add(self.stored.pop(path))
        self.stored = self.expected(result)
        self.glimpsed, self.to_forget, self.must_overwrite = {}, set(), False
        self.released, self.is_settled, self.is_told = set(), True, True
        self.settled = dict(self.stored), (self.eps, self.feature), self.setting(), self.first_day
        self.check_holes(summary)
        truth = self.folder / f"truth{next(self.clock)}"
        for path, file in self.stored.items():
            write_file(truth / "in" / path, file)
        for day in self.grids_ever:
            write_grid(truth / "grids", day)
        job = self.job(truth / "in", truth / "out.zarr", truth / "grids")
        if self.first_day:
            job["input"]["period"] = {"from": f"2020-01-0{self.first_day + 1}"}
        fresh = run(job, progress=False)
        tables = [each.granules[["name", "kept", "dropped"]] for each in (result, fresh)]
        if self.first_day:  # the result drops the records of old granules that have left
            tables = [table.query("kept > 0").reset_index(drop=True) for table in tables]
        tables = [
            table.assign(name=table.name.mask(table.name.map(is_delivery))) for table in tables
        ]
        pd.testing.assert_frame_equal(*tables)
        pd.testing.assert_frame_equal(rows_of(result), rows_of(fresh), check_exact=True)
        pd.testing.assert_frame_equal(result.clusters(), fresh.clusters(), check_exact=True)
        self.note("compared")
        if (result.windows["tiles"] > 1).any():
            self.note("tiles")
        if "duplicate" in result.granules:
            self.note(f"duplicates: {self.policy}")
        shutil.rmtree(truth)

    def check_holes(self, summary):
        self.holes = set(map(file_name, summary.lost))
        self.must_be_lost -= self.tape.keys()  # those were mended
        never_stored = self.may_be_lost - self.stored.keys()
        assert set(map(file_name, self.must_be_lost)) <= self.holes
        assert self.holes <= set(map(file_name, never_stored)), summary.lost
        assert bool(problem(status(self.output))) == bool(self.holes)
        if self.holes:
            self.note("hole")

    def play(self, nights):
        try:
            for _ in range(nights):
                self.night()
                self.day()
        except NothingLeft:
            pass
        except BaseException as error:
            error.add_note("\n".join(map(str, [self.policy, *self.log])))
            raise
        return self.seen
