"""The stored format: older ones, checksums, the catalog, and deleting only what we wrote."""

import fcntl
import json
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

from coexdbscan import open_result, run
from coexdbscan.cli import main
from coexdbscan.errors import JobError, LockedError, ResultError
from coexdbscan.pipeline.listing import load_state
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.status import status, status_text
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store import catalog, commit
from coexdbscan.store.catalog import read_catalog
from coexdbscan.store.commit import Gaps, Store
from coexdbscan.store.format import FORMAT, GranuleRecord
from coexdbscan.store.groups import write_group
from coexdbscan.store.identity import differences
from coexdbscan.store.integrity import verify
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import encode_metadata, read_metadata, write_metadata
from coexdbscan.store.result import StoredResult
from coexdbscan.store.work import WorkPlace
from tests.archives import ranked
from tests.fixtures.make import write_granule
from tests.pipeline.rolling import open_store

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS = range(1, FORMAT + 1)


def edit(folder, change, checksum=True):
    """Change the attributes of a group or an array, as another version might have written them."""
    content = read_metadata(OnDisk(folder))
    had_checksum = content["attributes"].pop("checksum", None)
    change(content["attributes"])
    if had_checksum and checksum:
        attributes = content.pop("attributes")
        write_metadata(OnDisk(folder), encode_metadata(content, attributes))
    else:
        (folder / "zarr.json").write_text(json.dumps(content))


class Stored:
    """An unpacked fixture: two granules, their job, and a result of two windows."""

    def __init__(self, folder, number, client=None):
        with tarfile.open(FIXTURES / f"format-{number}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        self.folder, self.client = folder, client
        self.output, self.work = folder / "result.zarr", folder / "result.zarr.work"
        if (folder / "python.txt").read_text() != sys.implementation.cache_tag:
            edit(self.output, self._digest_for_this_python)

    def _digest_for_this_python(self, attributes):
        """The digest of a user's constraint is of its bytecode."""
        today = load_job(self.folder / "job.yaml").identity()["clustering"]["constraints"][0]
        recorded = attributes["coexdbscan"]["identity"]["clustering"]["constraints"][0]
        recorded.update({key: today[key] for key in recorded.keys() & {"code", "reaches"}})

    def run(self, *replacement, **options):
        text = (self.folder / "job.yaml").read_text()
        (self.folder / "this.yaml").write_text(text.replace(*replacement) if replacement else text)
        return run(self.folder / "this.yaml", self.client, progress=False, **options)

    def add_day(self, day):
        write_granule(self.folder / "in" / f"{day}.nc", day)

    def group(self, number=0):
        return self.output / open_result(self.output).records[number].group


@pytest.fixture
def stored(tmp_path, client):
    return Stored(tmp_path, FORMAT, client)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def empty_granule(name, fingerprint="f"):
    return GranuleRecord(name, fingerprint, [], [], 0, {}, {})


def stop(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize("number", FORMATS)
def test_every_format_opens_whole(tmp_path, number):
    result = open_result(Stored(tmp_path, number).output)
    rows, table = ranked(result), result.clusters()
    granules = [xr.load_dataset(tmp_path / "in" / f"{day}.nc").to_dataframe() for day in range(2)]
    kept = pd.concat(granules).query("quality > 0")
    for name in ("lon", "lat", "time", "speed", "column"):
        np.testing.assert_array_equal(rows[name], kept[name])
    assert rows.label.tolist() == ([0] * 10 + [1] * 10 + [-1] * 2) * 2
    means = rows.query("label >= 0").groupby(["window", "label"]).speed.mean()
    np.testing.assert_allclose(table.speed_mean, means)
    assert result.granules.kept.tolist() == [22, 22]
    assert (result.manifest.format, len(result.tiles())) == (number, 2)
    report = verify(OnDisk(result.path))
    assert (report.damage, report.unchecked) == ([], 2 if number == 1 else 0)


@pytest.mark.parametrize("number", FORMATS)
def test_every_format_is_updated_in_place(tmp_path, client, number):
    stored = Stored(tmp_path, number, client)
    before, rows = contents(stored.group()), ranked(open_result(stored.output))
    same = stored.run()
    assert not same.summary.windows
    assert (same.manifest.format, same.manifest.identity) == (FORMAT, same.job.identity())
    stored.add_day(2)
    result = stored.run()
    assert result.windows.revision.tolist() == [1, 1, 1]
    assert contents(stored.group()) == before
    found = ranked(result)
    pd.testing.assert_frame_equal(found[:44][list(rows)], rows)
    old = np.nan if number == 1 else 1  # format 1 did not store what only `where` uses
    np.testing.assert_array_equal(found.quality, [old] * 44 + [1] * 22)
    np.testing.assert_array_equal(result.clusters().quality_mean, [old] * 4 + [1] * 2)
    assert result.clusters().speed_mean.between(5, 6).all()
    assert result.units["column"] == "10^15 molecules/cm^2"
    assert not verify(OnDisk(stored.output)).damage
    assert not stored.run().summary.windows


def test_what_a_constraint_reaches_is_adopted_and_then_compared():
    def changes(old, new):
        return list(differences({"c": [{"code": "x", **old}]}, {"c": [{"code": "x", **new}]}))

    assert not changes({}, {"reaches": "a"})
    assert changes({"reaches": "a"}, {"reaches": "b"}) == ['c[0].reaches: was "a", is now "b"']
    assert changes({}, {"code": "y", "reaches": "a"}) == ['c[0].code: was "x", is now "y"']
    assert any(differences({"features": {}}, {"features": {"reaches": "a"}}))


def test_rewritten_units_lose_to_newer_ones(tmp_path):
    result = open_result(Stored(tmp_path, 1).output)
    result.catalog["0.nc"] = result.catalog["0.nc"]._replace(units={"speed": "m/s"}, digests=["d"])
    assert (result.catalog["1.nc"].units["speed"], result.units["speed"]) == ("m s-1", "m/s")


def test_arrays_are_read_as_their_own_metadata_says(stored):
    result, group = open_result(stored.output), stored.group()
    rows, table = ranked(result), result.clusters()
    rows["speed"] = np.r_[rows.speed[:22].astype("float32"), rows.speed[22:]]
    for name, dtype, chunks in [
        ("label", "int64", (5,)),
        ("speed", "float32", (7,)),
        ("lon", "float64", (100,)),
        ("clusters/table", "float64", (1, 4)),
    ]:
        old = zarr.open_array(group / name)
        values, attributes = old[:].astype(dtype), dict(old.attrs)
        del attributes["checksum"]
        options = {"attributes": attributes, "config": {"write_empty_chunks": True}}
        zarr.create_array(group / name, data=values, chunks=chunks, overwrite=True, **options)
    assert [chunk.rows for chunk in result.chunks()] == [5, 5, 5, 5, 2, 22]
    assert result.window("2020-01-01").observations.speed.dtype == "float32"
    pd.testing.assert_frame_equal(ranked(open_result(stored.output)), rows, check_exact=True)
    pd.testing.assert_frame_equal(result.clusters(), table)
    assert not stored.run().summary.windows


def test_keys_of_later_versions_are_ignored_and_later_formats_refused(stored):
    def add_keys(attributes):
        manifest = attributes["coexdbscan"]
        manifest["outcomes"], manifest["windows"][0]["span"] = [], [1, 2]
        del manifest["windows"][0]["files"], manifest["skipped"]

    before = open_result(stored.output)
    records = before.catalog
    edit(stored.output, add_keys)
    part = json.loads(catalog.read_part(before.root, before.manifest.catalog[0]))
    part["granules"]["span"], part["moved"] = [[1], [2]], []
    catalog.write_part(before.root, before.manifest.catalog[0], json.dumps(part).encode())
    assert open_result(stored.output).catalog == records
    assert len(ranked(open_result(stored.output))) == 44
    edit(stored.output, lambda attributes: attributes["coexdbscan"].update(format=99))
    with pytest.raises(ResultError, match="format 99"):
        open_result(stored.output)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_zarrs_own_tools_do_not_damage_a_result(stored):
    zarr.open_group(stored.output).attrs["comment"] = "mine"
    zarr.consolidate_metadata(stored.output)
    assert not verify(OnDisk(stored.output)).damage


def test_a_flipped_bit_in_any_file_is_found(stored):
    rng = np.random.default_rng(0)
    stored.add_day(2)
    assert stored.run(until="2020-01-03").manifest.spans
    for group in read_manifest(OnDisk(stored.output)).retired:
        shutil.rmtree(stored.output / group)
    for path, sound in contents(stored.output).items():
        for position in [rng.integers(len(sound)), len(sound) - 25, len(sound) - 5]:
            damaged = bytearray(sound)
            damaged[position] ^= 1 << rng.integers(8)
            path.write_bytes(damaged)
            assert {error.path.path for error in verify(OnDisk(stored.output)).damage} == {path}, (
                position
            )
        path.write_bytes(sound)


def test_a_manifest_cannot_lose_its_checksum(stored):
    edit(stored.output, lambda attributes: None, checksum=False)
    with pytest.raises(ResultError, match="no checksum"):
        open_result(stored.output)


def test_verify_names_damage_and_its_advice_works(stored):
    def command():
        return CliRunner().invoke(main, ["verify", str(stored.output)])

    before, chunk = ranked(open_result(stored.output)), stored.group(1) / "speed" / "c.0"
    assert command().exit_code == 0
    sound = chunk.read_bytes()
    chunk.write_bytes(sound[:40] + bytes(32) + sound[72:])
    with pytest.raises(ResultError, match="checksum fails"):
        ranked(open_result(stored.output))
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(stored.group(1), consolidated=False).load()
    done = command()
    assert (done.exit_code, f"{chunk} is damaged" in done.output) == (1, True)
    assert "Delete the damaged files, and run the job again" in done.output
    chunk.unlink()
    pd.testing.assert_frame_equal(ranked(stored.run()), before)

    (stored.output / "runs" / "zarr.json").write_text("{")
    assert "No observation is lost" in command().output
    stored.run()
    assert command().exit_code == 0

    (stored.output / read_manifest(OnDisk(stored.output)).catalog[0] / "zarr.json").write_text("")
    assert "the input of a job with another output" in command().output
    job = {"input": {"granules": stored.output, "variables": ["speed"]}, "window": "1d"}
    job |= {"clustering": {"eps": "1 km", "min_samples": 1}, "output": stored.folder / "saved"}
    assert ranked(run(job, stored.client, progress=False)).speed.tolist() == before.speed.tolist()
    pd.testing.assert_frame_equal(ranked(stored.run(overwrite=True, prune=True)), before)
    assert command().exit_code == 0


@pytest.mark.parametrize("number", FORMATS)
@pytest.mark.parametrize("lost", ["label/c.0", "speed", "clusters/table/c.0.0", "zarr.json"])
def test_a_window_that_lost_a_file_is_redone(tmp_path, client, number, lost):
    stored = Stored(tmp_path, number, client)
    path = stored.group(1) / lost
    path.rename(path.with_name("elsewhere") if path.is_file() else tmp_path / "elsewhere")
    if lost == "speed":  # which must not pass for a column that the window never had
        with pytest.raises(ResultError, match="missing"):
            ranked(open_result(stored.output))
    assert status(stored.output)["pending"] == ["2020-01-02T00:00:00"]
    assert stored.run().windows.revision.tolist() == [1, 2]
    assert not verify(OnDisk(stored.output)).damage


def test_a_commit_writes_only_the_granules_that_changed(stored):
    rng, job, lengths = np.random.default_rng(0), load_job(stored.folder / "job.yaml"), []
    root = OnDisk(stored.output)
    expected = {f"{k:03}": empty_granule(f"{k:03}") for k in range(0, 400, 2)}
    for night in range(40):
        name = f"{rng.integers(400):03}"
        expected[name] = empty_granule(name, str(night))
        del expected[rng.choice(list(expected))]
        with open_store(job, stored.output) as (store, state):
            for record in expected.values():
                state.catalog.put(record)
            for name in state.catalog.records.keys() - expected.keys():
                state.catalog.drop(name)
            store.commit(Gaps([], {}, {}))
        manifest = read_manifest(root)
        assert list(read_catalog(root, manifest).items()) == sorted(expected.items())
        newest = json.loads(catalog.read_part(root, manifest.catalog[-1]))
        lengths.append((len(manifest.catalog), len(newest["granules"]["name"])))
    groups, written = np.array(lengths[1:]).T
    assert (groups.max(), np.median(written)) == (5, 2)
    assert written.max() < 40


def test_only_what_we_wrote_is_deleted(stored):
    group = stored.group()
    shutil.copytree(group, stored.output / "20200101T000000-r1-20170601")
    mine = contents(stored.output / "20200101T000000-r1-20170601")
    folders = [stored.output / "all-20170601", stored.output / "granules-20170603", group]
    folders += [stored.work / name for name in ("staging-20170601", "staging-notes", "draft")]
    with WorkPlace(OnDisk(stored.output)).writing():
        for folder in folders:
            folder.mkdir(exist_ok=True)
            (folder / "notes.txt").write_text("mine")
            mine[folder / "notes.txt"] = b"mine"
    for overwrite in (False, True, False):
        stored.run(overwrite=overwrite, forget_history=True)
        assert contents(stored.folder).items() >= mine.items()
    assert not (group / "label").exists()


def test_groups_that_were_never_committed_are_deleted(stored, monkeypatch):
    stored.run()
    stored.add_day(2)
    before = set(stored.output.iterdir())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OnDisk, "replace_if_unchanged", stop)
        stored.run()
    orphans = set(stored.output.iterdir()) - before
    assert len(stored.run().records) == 3
    assert orphans and not any(path.exists() for path in orphans)
    assert not stored.work.exists()


@pytest.mark.parametrize("moment", ["after one window", "while moving into place"])
def test_a_stopped_overwrite_outlives_the_nightly_run(stored, monkeypatch, moment):
    change, write = ("min_samples: 3", "min_samples: 4"), commit._write_manifest

    def stopping(work, folder, manifest):
        if folder == work.output:
            stop()
        write(work, folder, manifest)
        if moment == "after one window":
            stop()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("coexdbscan.pipeline.commit._SECONDS_BETWEEN_COMMITS", 0)
        patch.setattr(commit, "_write_manifest", stopping)
        stored.run(*change, overwrite=True)
    stored.add_day(2)
    assert len(stored.run().summary.windows) == 1
    report = status(stored.output)
    done = len(report["draft"]["done"])
    assert (report["state"], done) == ("complete", 1 if moment == "after one window" else 2)
    assert "min_samples: was 3, is now 4" in status_text(report)
    result = stored.run(*change, overwrite=True)
    assert (len(result.summary.windows), len(ranked(result))) == (3 - done, 66)
    assert status(stored.output)["draft"] is None
    assert not stored.work.exists()


def test_a_store_that_is_not_our_draft_is_left_alone(stored):
    with WorkPlace(OnDisk(stored.output)).writing():
        write_group(OnDisk(stored.work / "draft"), {"title": "mine"})
    stored.run()
    with pytest.raises(JobError, match="holds something else"):
        stored.run(overwrite=True)
    assert read_metadata(OnDisk(stored.work / "draft"))["attributes"]["title"] == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is one kind of lock")
def test_one_writer_where_flock_is_local_to_each_node(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    output = tmp_path / "out"
    with WorkPlace(OnDisk(output)).writing():
        # Closing the descriptor with which this looks would release a POSIX lock.
        assert WorkPlace(OnDisk(output)).lock.writer().is_alive
        with pytest.raises(LockedError), WorkPlace(OnDisk(output)).writing():
            pass
    with WorkPlace(OnDisk(output)).writing():
        pass


@pytest.fixture(params=["folder", "tmpfs", "bind"])
def empty(tmp_path, request):
    """An empty folder, which may be a mount point."""
    folder, source = tmp_path / "volume", tmp_path / "source"
    folder.mkdir()
    source.mkdir()
    if request.param == "folder":
        yield folder
        return
    options = ["--bind", source] if request.param == "bind" else ["-t", "tmpfs", "tmpfs"]
    command = ["mount", *options, folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("cannot mount a file system")
    (folder / "lost+found").mkdir()
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_the_output_may_be_an_empty_mount_point(stored, empty, monkeypatch):
    output, inode = ("result.zarr", "volume"), empty.stat().st_ino
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(commit, "_write_manifest", stop)
        stored.run(*output)
    assert status(empty)["state"] == "uncommitted"
    result = stored.run(*output)
    names = {path.name for path in empty.iterdir()} - {"lost+found"}
    assert (names, empty.stat().st_ino) == ({"zarr.json", "runs", *result.manifest.groups()}, inode)
    assert len(ranked(stored.run(*output, overwrite=True))) == 44


def test_a_commit_does_not_replace_a_manifest_that_has_changed(stored):
    job, root = load_job(stored.folder / "job.yaml"), OnDisk(stored.output)
    stores = {}
    for name in ("slow", "quick"):
        old = read_manifest(root)
        state = load_state(root, old)
        state.catalog.put(empty_granule(name))
        stores[name] = Store(job, WorkPlace(root), old, state)
    stores["quick"].commit(Gaps([], {}, {}))
    with pytest.raises(LockedError, match="changed by another writer"):
        stores["slow"].commit(Gaps([], {}, {}))
    assert list(read_catalog(root, read_manifest(root))) == ["0.nc", "1.nc", "quick"]


@dataclass(frozen=True)
class InMemory:
    """The reading half of a Location, over flat keys as in a bucket."""

    is_remote = False

    files: dict
    key: str
    is_remote = False

    def __truediv__(self, name):
        return InMemory(self.files, f"{self.key}/{name}")

    def __str__(self):
        return f"memory:{self.key}"

    def exists(self):
        return any(f"{key}/".startswith(f"{self.key}/") for key in self.files)

    def get(self):
        if self.key not in self.files:
            raise FileNotFoundError(self.key)
        return self.files[self.key]


def test_a_result_is_read_through_the_storage_interface_alone(stored):
    root = InMemory({str(k): v for k, v in contents(stored.output).items()}, str(stored.output))
    on_disk = open_result(stored.output)
    clusters, observations = on_disk.clusters(), on_disk.observations.compute()
    shutil.rmtree(stored.output)
    result = StoredResult(root)
    assert result.clusters().equals(clusters)
    assert result.observations.compute().identical(observations)
    assert not verify(root).damage
