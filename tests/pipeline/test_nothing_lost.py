"""Ordinary acts of an operator, none of which may cost the result a stored observation."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from coexdbscan import dry_run, open_result, run
from coexdbscan.cli import main
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules import parts
from coexdbscan.pipeline.status import problem, status
from coexdbscan.store.audit import LossError
from tests.archives import ranked, write_granule
from tests.pipeline.nights import quietly_open
from tests.pipeline.rolling import use_threads
from tests.pipeline.site import DAY, write_grid

ROWS = 100


class Archive:
    """Granules of `ROWS` observations, and a job with daily windows."""

    def __init__(self, folder):
        self.folder, self.output = folder, folder / "out.zarr"
        self.rng = np.random.default_rng(0)
        self.job = {
            "input": {"granules": str(folder / "in"), "variables": ["v"]},
            "window": "1d",
            "clustering": {"eps": "400 km", "min_samples": 4},
            "output": str(self.output),
        }

    def rows(self, first_day, last_day=None, count=ROWS):
        lon, lat, v = self.rng.normal(size=(3, count))
        days = self.rng.uniform(
            first_day, first_day + 0.999 if last_day is None else last_day, count
        )
        time = np.sort(np.floor(days * DAY))
        return pd.DataFrame({"lon": 10 * lon, "lat": 8 * lat, "v": v, "time": time})

    def put(self, name, rows):
        rows = rows if isinstance(rows, pd.DataFrame) else self.rows(rows)
        write_granule(self.folder / "in" / name, **dict(rows.items()))
        return rows

    def purge(self, *names):
        for name in names:
            (self.folder / "in" / name).unlink()

    def sample(self, *days, **keys):
        for day in days:
            write_grid(self.folder / "era5", day)
        self.job["features"] = {"u": {"sample": f"{self.folder}/era5/*.nc", "path": "u", **keys}}

    def run(self, **options):
        return run(self.job, progress=False, **options)

    def fresh(self, **changes):
        output = self.folder / f"fresh-{self.rng.integers(10**9)}"
        return ranked(run(self.job | changes | {"output": str(output)}, progress=False))

    def stored(self):
        return ranked(quietly_open(self.output))

    def command(self, *arguments):
        (self.folder / "job.yaml").write_text(json.dumps(self.job))
        return CliRunner().invoke(main, ["run", str(self.folder / "job.yaml"), *arguments])


@pytest.fixture
def archive(tmp_path, monkeypatch):
    use_threads(monkeypatch)
    return Archive(tmp_path)


def same(found, expected, but=()):
    pd.testing.assert_frame_equal(*(each.drop(columns=list(but)) for each in (found, expected)))


# Derived values


@pytest.mark.parametrize("tiles", [{}, {"max_points": 150}, {"max_points": 250}])
def test_a_new_feature_that_is_undefined_sets_rows_aside_and_changes_no_other(archive, tiles):
    gate = {"type": "mse_change", "x": "lon", "y": "v", "delta": 0.01}
    archive.job["clustering"]["constraints"], archive.job["tiles"] = [gate], tiles
    for number in range(8):
        archive.put(f"{number}.nc", number // 4)
    archive.run()
    features = {"lv": "log(v)", "near": {"local": "mean", "of": "v", "within": "500 km"}}
    archive.job["features"] = features
    fresh = archive.fresh()
    filtered = archive.fresh(input=archive.job["input"] | {"where": "v > 0"})
    archive.purge(*(f"{number}.nc" for number in range(7)))

    result = archive.run(overwrite=True)
    rows = ranked(result)
    assert (len(rows), result.summary.removed, result.granules.dropped.sum()) == (800, {}, 0)
    assert rows.lv.isna().equals(rows.v < 0)
    assert (rows.label == -3).equals(rows.v < 0)
    same(rows, fresh)
    same(rows.query("v > 0").reset_index(drop=True), filtered)
    del archive.job["features"]
    assert (ranked(archive.run(overwrite=True)).label >= -1).all()


def test_a_feature_of_time_keeps_the_rows_that_have_none(archive):
    del archive.job["window"]
    archive.put("a.nc", archive.rows(0).assign(time=lambda rows: rows.time.mask(rows.index < 7)))
    archive.run()
    archive.job["features"] = {"hour": "time % 86400 / 3600"}
    fresh = archive.fresh()
    archive.purge("a.nc")
    same(ranked(archive.run(overwrite=True)), fresh)
    assert fresh.hour.isna().tolist() == (fresh.label == -3).tolist() == [True] * 7 + [False] * 93


@pytest.mark.parametrize("keys", [{}, {"optional": True}, {"max_gap": "5d"}])
def test_stored_samples_outlast_their_gridded_files(archive, keys):
    archive.sample(0, 1, 2, 3, **keys)
    rows = [archive.put(f"{day}.nc", day) for day in range(4)]
    before = ranked(archive.run())
    for day in (0, 2):
        (archive.folder / "era5" / f"{day}.nc").unlink()
    assert not archive.run().summary.windows
    archive.put("2.nc", rows[2])  # back from tape
    assert not archive.run().summary.windows
    same(ranked(archive.run(overwrite=True)), before)
    archive.put("late.nc", 0)
    same(
        ranked(archive.run()).query("granule < 4").reset_index(drop=True),
        before,
        ["label", "is_core"],
    )


@pytest.mark.parametrize("where", [None, "v > -1 and w > 0"])
@pytest.mark.parametrize("optional", [False, True])
def test_rows_wait_in_the_result_for_a_late_sample(archive, optional, where):
    archive.sample(0, optional=optional)
    archive.job["features"]["w"], archive.job["input"]["where"] = "2 * u", where
    rows = archive.put("a.nc", archive.rows(0.5, 1.9))
    archive.put("b.nc", 0)
    waiting = ranked(archive.run()).query("window > '2020-01-01'")
    assert len(waiting) == ((rows.time >= DAY) & (rows.v > (-1 if where else -99))).sum()
    assert (waiting.label == -3).all() == (not optional or bool(where))
    write_grid(archive.folder / "era5", 1)
    fresh = archive.fresh()
    archive.purge("a.nc")

    assert status(archive.output)["input"]["resampled"] == ["2020-01-02T00:00:00"]
    foreseen, result = dry_run(archive.job), archive.run()
    same(ranked(result), fresh)
    failing = len(waiting) - (fresh.window == "2020-01-02").sum()
    assert result.summary.removed == ({"where": failing} if where else {})
    assert failing <= foreseen.removed.get("where", 0)
    assert result.granules.kept.sum() == len(fresh)
    assert not archive.run().summary.windows


def test_a_sampled_feature_can_be_added_after_the_granules_are_purged(archive):
    archive.put("a.nc", 0)
    archive.run()
    archive.sample(0)
    fresh = archive.fresh()
    archive.purge("a.nc")
    same(ranked(archive.run(overwrite=True)), fresh)


# Feeds


@pytest.mark.parametrize("step", [1, 25, 100])
@pytest.mark.parametrize("window", ["1d", None])
def test_a_feed_with_a_fixed_name_keeps_yesterday(archive, step, window):
    archive.job["window"] = window
    stream = archive.rows(0, 5, 500)
    archive.put("latest.nc", stream[:100])
    before = ranked(archive.run())
    archive.put("latest.nc", stream[step:][:100])
    for options in ({}, {"overwrite": True}):
        with pytest.raises(JobError, match=r"(?s)latest.nc has been replaced.*replaced: extends"):
            archive.run(**options)
    same(archive.stored(), before)

    archive.job["input"]["replaced"] = "extends"
    for night in range(1, 4):
        archive.put("latest.nc", stream[night * step :][:100])
        result = archive.run(overwrite=night == 2)
        assert sorted(ranked(result).lon) == sorted(stream.lon[: 100 + night * step])
        assert not result.summary.removed
    assert result.granules.name.tolist()[::3] == ["latest.nc@000001", "latest.nc"]
    assert not archive.run().summary.windows


def test_a_feed_in_parts_or_compressed_keeps_yesterday(archive, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 2000)
    archive.job["input"]["replaced"] = "extends"
    stream = archive.rows(0, 3, 300)
    table = stream.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(stream.time, "s"))
    (archive.folder / "in").mkdir()
    for night, name in enumerate(["latest.csv", "latest.csv", "latest.csv.gz", "latest.csv.gz"]):
        shutil.rmtree(archive.folder / "in")
        (archive.folder / "in").mkdir()
        table[night * 50 :][:100].to_csv(archive.folder / "in" / name, index=False)
        np.testing.assert_allclose(ranked(archive.run()).lon, stream.lon[: 100 + night * 50])


def test_a_correction_replaces_its_rows_and_they_are_counted(archive):
    rows = archive.put("a.nc", 0)
    archive.run()
    archive.put("a.nc", rows[3:90].assign(v=1.0))
    assert dry_run(archive.job).removed == {"corrected": 100}
    assert "Removed 100 stored observations (corrected 100)." in str(archive.run().summary)
    archive.put("a.nc", 5)
    archive.job["input"]["replaced"] = "corrects"
    result = archive.run()
    assert (result.summary.removed, len(result.windows)) == ({"corrected": 87}, 1)


def test_an_empty_or_unfinished_delivery_erases_nothing(archive):
    archive.put("latest.nc", 0)
    before = ranked(archive.run())
    archive.put("latest.nc", archive.rows(1, count=0))
    with pytest.raises(JobError, match="now has no observations"):
        archive.run()
    (archive.folder / "in" / "latest.nc").write_bytes(b"CDF")
    with pytest.raises(GranuleError, match=r"latest\.nc"):
        archive.run()
    same(archive.stored(), before)


# Holes


@pytest.mark.parametrize("dates", [None, {"pattern": "%Y%m%d", "before": "0h", "after": "24h"}])
def test_a_truncated_granule_costs_only_its_own_rows_and_leaves_a_visible_hole(archive, dates):
    archive.job["input"]["dates"] = dates
    archive.put("20200101a.nc", 0)
    archive.run()
    sound = [archive.put(f"20200102{letter}.nc", 1) for letter in "abc"]
    path = archive.folder / "in" / "20200102b.nc"
    path.write_bytes(path.read_bytes()[:500])
    assert archive.command().exit_code == 1
    assert len(quietly_open(archive.output).windows) == (1 if dates else 2)
    archive.purge(*(f"20200102{letter}.nc" for letter in "abc"))

    for _ in range(2):
        done = archive.command()
        assert (done.exit_code, "--forget 20200102b.nc" in done.output) == (3, True)
        assert "1 granule lost" in problem(status(archive.output))
    assert set(archive.stored().lon) >= {*sound[0].lon, *sound[2].lon}
    archive.job["clustering"]["eps"] = "500 km"
    assert list(archive.run(overwrite=True).summary.lost) == ["20200102b.nc"]

    result = archive.run(forget="20200102b.nc")
    assert (result.summary.complete, problem(status(archive.output))) == (True, None)
    assert result.windows.observations.tolist() == [100, 200]
    assert result.windows.partial.tolist() == [False, bool(dates)]


def test_a_first_window_that_is_held_keeps_its_rows_and_frees_the_job(archive):
    rows = archive.put("a.nc", 0)
    archive.put("b.nc", rows.assign(v=2.0))
    with pytest.raises(GranuleError, match="with different values"):
        archive.run()
    assert status(archive.output)["state"] == "incomplete"
    assert quietly_open(archive.output).clusters().empty
    archive.purge("a.nc", "b.nc")
    archive.job["input"]["duplicates"] = "last"
    assert ranked(archive.run()).v.tolist() == [2] * 100


def test_a_limited_prune_leaves_the_other_windows_alone(archive):
    for name, rows in {"a": 0, "b": archive.rows(0.5, 1.5), "c": 1, "d": 2, "e": 3}.items():
        archive.put(f"{name}.nc", rows)
    before = ranked(archive.run())
    archive.purge("a.nc", "b.nc", "c.nc", "d.nc")
    going = {"forgotten": (before.window == "2020-01-01").sum()}
    assert dry_run(archive.job, prune=True, until="2020-01-02").removed == going
    assert archive.run(prune=True, until="2020-01-02").summary.removed == going
    result = archive.run()
    assert not result.summary.windows
    same(ranked(result), before.query("window > '2020-01-01'").reset_index(drop=True), ["granule"])
    assert result.granules.kept.sum() == 500 - going["forgotten"]


def test_a_window_says_that_some_of_its_granules_were_forgotten(archive):
    rows = [archive.put(name, day) for name, day in [("a.nc", 0), ("b.nc", 0), ("c.nc", 1)]]
    assert archive.run().windows.partial.tolist() == [False, False]
    archive.purge("a.nc")
    assert "(forgotten 100)" in archive.command("--forget", "a.nc", "--dry-run").output
    printed = json.loads(archive.command("--forget", "a.nc", "--json").stdout)
    assert (printed["removed"], printed["observations_removed"]) == ({"forgotten": 100}, 100)
    archive.put("d.nc", 0)
    assert archive.run(overwrite=True).windows.partial.tolist() == [True, False]
    archive.put("a.nc", rows[0])
    assert archive.run().windows.partial.tolist() == [False, False]


def test_an_overwrite_counts_what_a_new_filter_removes(archive):
    rows = archive.put("a.nc", archive.rows(0, 2))
    archive.run()
    archive.job["input"]["where"], archive.job["window"] = "v > 0", "12h"
    assert dry_run(archive.job, overwrite=True).removed == {"changed input": 100}
    assert archive.run(overwrite=True).summary.removed == {"changed input": (rows.v < 0).sum()}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_commit_that_would_lose_rows_is_refused(archive, monkeypatch, overwrite):
    archive.put("a.nc", 0)
    before = ranked(archive.run())
    archive.put("b.nc", 0)
    monkeypatch.setattr(
        "coexdbscan.granules.block_reader.BlockReader._apply_where",
        lambda self, known, *_: self._drop("a bug", known["lat"] > 0),
    )
    with pytest.raises(
        LossError, match=f"lost {(before.lat > 0).sum()} stored observations of a.nc"
    ):
        archive.run(overwrite=overwrite)
    same(archive.stored(), before)


# What counts once


def compress(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def test_compressed_granules_are_read_and_other_kinds_are_named(archive):
    for name in ("a.nc", "b.nc", "c.nc"):
        archive.put(name, 0)
    folder = archive.folder / "in"
    (folder / "a.nc.gz").write_bytes(gzip.compress((folder / "a.nc").read_bytes()))
    compress(folder / "b.nc")
    (folder / "index.csv").write_text("name\n")
    result = archive.run()
    assert result.granules.name.tolist() == ["a.nc", "b.nc.gz", "c.nc"]
    assert result.summary.passed_over == dry_run(archive.job).passed_over
    assert "Passed over a.nc.gz, as a.nc is read in its place." in str(result.summary)
    assert "Passed over index.csv" in str(result.summary)


@pytest.mark.parametrize("how", ["gzipped", "moved", "renamed", "moved and gzipped"])
def test_a_granule_without_times_is_known_again(archive, how):
    del archive.job["window"]
    for name in ("a.nc", "b.nc"):
        archive.put(name, archive.rows(0).drop(columns="time"))
    before, path = ranked(archive.run()), archive.folder / "in" / "b.nc"
    if how != "gzipped":
        (path.parent / "old").mkdir()
        path = path.rename(path.parent / ("c.nc" if how == "renamed" else "old/b.nc"))
    if "gzipped" in how:
        compress(path)
    result = archive.run()
    summary = result.summary
    assert (summary.complete, summary.windows, summary.vanished) == (True, [], [])
    same(ranked(result), before)


@pytest.mark.parametrize("metres", [1, 100])
@pytest.mark.parametrize("tiles", [{}, {"max_points": 300}])
def test_a_reprocessed_granule_with_a_new_name_stops_the_run(archive, metres, tiles):
    archive.job["tiles"] = tiles
    rows = archive.put("a_v1.nc", archive.rows(0, count=1000))
    archive.put("other_satellite.nc", rows.assign(lon=rows.lon + 0.004, lat=rows.lat + 0.003))
    before = ranked(archive.run())
    archive.purge("a_v1.nc")
    moved = rows.assign(lat=rows.lat + metres / 111e3).sample(frac=0.9, random_state=0)
    archive.put("a_v2.nc", moved)
    with pytest.raises(GranuleError, match=r"a_v1.nc and a_v2.nc .* input.versions, .* --forget"):
        archive.run()
    same(archive.stored(), before, ["granule"])
    assert len(ranked(archive.run(forget="a_v1.nc"))) == 1900


def test_duplicates_need_not_agree_in_the_last_bit_of_a_feature(archive, monkeypatch):
    archive.job["features"] = {"lv": "log(abs(v))"}
    rows = archive.put("a.nc", 0)
    archive.run()
    archive.purge("a.nc")
    archive.put("b.nc", rows)
    functions = "coexdbscan.job.expressions.FUNCTIONS"
    monkeypatch.setattr(functions, {"abs": np.abs, "log": lambda v: np.nextafter(np.log(v), 9)})
    assert len(ranked(archive.run())) == 100


# What a result says


def test_a_postponed_overwrite_returns_the_job_that_made_the_labels(archive):
    archive.put("a.nc", archive.rows(0, 2))
    archive.run()
    archive.job["clustering"]["eps"] = "500 km"
    result = archive.run(overwrite=True, until="2020-01-02")
    assert (result.summary.postponed, result.job.clustering.eps_km) == (True, 400)
    assert "prune" not in str(result.summary)


def test_a_postponed_overwrite_keeps_the_granules_that_only_it_has_read(archive):
    archive.put("a.nc", 1)
    archive.run()
    archive.job["clustering"]["eps"] = "500 km"
    archive.put("b.nc", 0)
    archive.run(overwrite=True, until="2020-01-02")
    archive.purge("b.nc")
    assert len(ranked(archive.run(overwrite=True))) == 200


def test_reports_exports_and_published_copies_hold_no_path_or_host(archive, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "login-node-7")
    archive.sample(0)
    archive.put("a.nc", 0)
    (archive.folder / "in" / "bad.nc").write_text("")
    result, public = archive.run(skip_unreadable=True), archive.folder / "public"
    public.mkdir()
    for command, *more in (
        ["publish", public / "copy.zarr"],
        ["report", "-o", public / "report.html"],
        ["export", "observations", public / "rows.nc"],
    ):
        done = CliRunner().invoke(main, [command, str(archive.output), *map(str, more)])
        assert done.exit_code == 0, done.output
    copy = open_result(public / "copy.zarr")
    same(ranked(copy), ranked(result))
    assert copy.job.identity() == result.job.identity()
    texts = [path.read_bytes() for path in public.rglob("*") if path.is_file()]
    texts += [repr(copy.catalog).encode(), repr(xr.load_dataset(public / "rows.nc").attrs).encode()]
    for private in (archive.folder.name, "login-node-7"):
        assert not any(private.encode() in text for text in texts)
