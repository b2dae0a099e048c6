"""Which granules are copies, which have been replaced, and what each may change."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from coexdbscan import MSEChange
from coexdbscan.errors import GranuleError
from coexdbscan.granules import reader
from coexdbscan.granules.checksums import checksum_batch
from coexdbscan.granules.listing import list_granules
from coexdbscan.pipeline import commit
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.sources.assembly import Assembler
from coexdbscan.pipeline.sources.granules import read_batch
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.digest import digest
from coexdbscan.store.groups import write_group
from coexdbscan.store.metadata import read_attributes
from tests.archives import ranked, run_job, write_archive, write_granule
from tests.pipeline.growing import Archive, days_written
from tests.reference import features, sky

pytestmark = pytest.mark.slow


@pytest.fixture
def archive(tmp_path, client):
    return Archive(tmp_path, client).filled()


def in_secret(path, edit):
    """Edit a granule, and keep its size and modification time."""
    before = path.stat()
    with netCDF4.Dataset(path, "a") as file:
        edit(file)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def change_a_value(file):
    file["a"][7] = 40


def change_every_value(file):
    file["a"][:] += 1


def restamp(path):
    before = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:
        path.chmod(0o644)


@pytest.fixture
def fires(tmp_path, client):
    """Four days without a time, on one grid, that differ only in an attribute."""
    archive = Archive(tmp_path, client)
    del archive.job["window"]
    lon, lat = np.indices((5, 5)).reshape(2, -1)
    for day in range(4):
        write_granule(archive.path(day), lon, lat, a=np.ones(25), b=np.ones(25))
        with netCDF4.Dataset(archive.path(day), "a") as file:
            file.day = day
    return archive


@pytest.mark.parametrize(("policy", "tiles"), [("error", {}), ("keep", {"size": 3}), ("last", {})])
def test_without_a_time_only_the_same_bytes_are_a_copy(fires, policy, tiles):
    fires.job["input"]["duplicates"], fires.job["tiles"] = policy, tiles
    shutil.copy(fires.path(1), fires.path(9))
    assert fires.run().granules.kept.tolist() == [25, 25, 25, 25, 0]


def test_copies_without_a_time_come_and_go(fires):
    assert len(ranked(fires.run())) == 100
    shutil.copy(fires.path(1), fires.path(8))
    shutil.copy(fires.path(1), fires.path(9))
    assert len(ranked(fires.run())) == 100
    restamp(fires.path(8))
    assert not fires.run().summary.windows
    fires.path(1).unlink()
    result = fires.run(prune=True)
    assert result.granules.kept.tolist() == [25, 25, 25, 25, 0]
    fires.assert_fresh(result)
    in_secret(fires.path(9), lambda file: file.setncattr("day", 9))
    assert len(ranked(fires.run())) == 125


def test_a_zarr_store_without_a_time_is_a_copy_if_all_its_files_are(fires):
    stores = fires.folder / "stores"
    for day in range(2):
        dataset = xr.load_dataset(fires.path(day)).drop_encoding()
        dataset.to_zarr(stores / f"{day}.zarr", zarr_format=2)
    shutil.copytree(stores / "0.zarr", stores / "2.zarr")
    fires.job["input"]["granules"] = str(stores)
    assert fires.run().granules.kept.tolist() == [25, 25, 0]


def test_copies_without_a_time_in_a_zip_file_and_on_the_web(fires):
    shutil.copy(fires.path(1), fires.path(9))
    packed = shutil.make_archive(fires.folder / "packed", "zip", fires.folder / "in")
    handler = partial(SimpleHTTPRequestHandler, directory=fires.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        urls = f"zip://*.nc::file://{packed}", f"http://127.0.0.1:{server.server_port}/in/*.nc"
        for url in urls:
            fires.job["input"]["granules"] = url
            result = fires.run({"output": str(fires.folder / url[:3])})
            assert result.granules.kept.tolist() == [25, 25, 25, 25, 0]
        server.shutdown()


def test_a_granule_that_cannot_be_hashed_is_unreadable(fires):
    job = load_job(fires.job)
    granules = list_granules(job)[:2]
    fires.path(0).unlink()
    with pytest.raises(GranuleError, match=r"0\.nc: cannot be read: No such file"):
        checksum_batch(job, granules, skip_unreadable=False)
    checksums, skipped = checksum_batch(job, granules, skip_unreadable=True)
    assert (list(checksums), list(skipped)) == (["1.nc"], ["0.nc"])


def test_granules_that_differ_in_their_observations_are_not_hashed(fires):
    in_secret(fires.path(2), change_a_value)
    hashed = [bool(record.checksum) for record in fires.run().catalog.values()]
    assert hashed == [True, True, False, True]


@pytest.mark.parametrize(("timed", "max_points"), [(True, 500), (False, 500), (True, 1200)])
def test_duplicates_do_not_change_a_tiling_that_is_part_of_the_result(
    tmp_path, client, timed, max_points
):
    rng, folder = np.random.default_rng(0), tmp_path / "in"
    positions = sky(rng, 1200)
    columns = features(rng, 1200) | ({"time": np.arange(1200.0)} if timed else {})
    source = write_archive(folder, positions, columns)

    def labelled(name):
        gate, tiles = [MSEChange("a", "c", 0.002)], {"max_points": max_points}
        return run_job(client, tmp_path / name, source, 300, 4, tiles, constraints=gate)

    plain = labelled("plain")
    shutil.copy(folder / "000.nc", folder / "copy.nc")
    if timed:  # and part of another
        part = {name: column[500:800] for name, column in columns.items()}
        write_granule(folder / "part.nc", *positions[500:800].T, **part)
    doubled = labelled("doubled")
    assert (plain.records[0].tiles == 1) == (max_points == 1200)
    pd.testing.assert_frame_equal(doubled.tiles(), plain.tiles())
    pd.testing.assert_frame_equal(ranked(doubled), ranked(plain), check_exact=True)
    pd.testing.assert_frame_equal(doubled.clusters(), plain.clusters(), check_exact=True)


def test_a_replacement_of_the_same_size_and_time_is_noticed(archive):
    archive.run()
    restamp(archive.path("b"))
    compared = archive.run()
    assert (days_written(compared), compared.summary.granules_read) == ([], 1)
    assert archive.run().summary.granules_read == 0
    in_secret(archive.path("d"), change_a_value)
    assert days_written(archive.run()) == [0]  # its other window has the same observations
    in_secret(archive.path("d"), change_every_value)
    result = archive.run()
    assert days_written(result) == [0, 1]
    archive.assert_fresh(result)


def test_a_replacement_is_not_forgotten_when_a_run_is_stopped(archive, monkeypatch):
    archive.run()
    in_secret(archive.path("d"), change_every_value)
    monkeypatch.setattr(commit, "_SECONDS_BETWEEN_COMMITS", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Assembler, "release", lambda *_: 1 / 0)  # stop after the first commit
        archive.run()
    in_secret(archive.path("h"), change_a_value)
    shutil.rmtree(archive.folder / "out.zarr.work")
    result = archive.run()
    assert len(result.summary.windows) == 2
    archive.assert_fresh(result)


def test_the_spill_of_a_replaced_granule_is_not_adopted(archive):
    archive.path("z").write_text("")
    with pytest.raises(GranuleError):
        archive.run()
    archive.path("z").unlink()
    in_secret(archive.path("b"), change_a_value)
    archive.assert_fresh(archive.run())


def test_a_digest_does_not_depend_on_slabs_or_batches(archive, monkeypatch):
    job = load_job(archive.job)
    granules = list_granules(job)
    together, _ = read_batch(job, granules, OnDisk(archive.folder / "together"))
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", 37)
    alone, _ = read_batch(job, granules[1:2], OnDisk(archive.folder / "alone"))
    assert alone.granules == together.granules[1:2]
    assert len({each for record in together.granules for each in record.digests}) == 5


def as_first_released(result):
    """Leave a result's records as format 1 had them, with units that it had spelt wrongly."""

    root, records = result.root, list(result.catalog.values())
    wrong_units = {"a": "1015 K", "b": "1015 K"}
    fields = ["name", "fingerprint", "windows", "kept", "dropped"]
    rows = [
        {key: getattr(each, key) for key in fields} | {"units": wrong_units} for each in records
    ]
    for group in result.manifest.catalog:
        (root / group).remove()
    write_group(root / "granules-00000000", {"granules": rows})

    manifest = read_attributes(root)["coexdbscan"]
    manifest.update(format=1, catalog="granules-00000000")
    for window in manifest["windows"]:
        members = [each for each in records if window["start"] in each.windows]
        window["inputs"] = digest(sorted((each.name, each.fingerprint) for each in members))
        window["duplicates"] = {}
        attributes = read_attributes(root / window["group"])
        del attributes["checksum"], attributes["digests"]
        write_group(root / window["group"], attributes)
    write_group(root, {"coexdbscan": manifest})


def test_granules_with_no_stamp_or_digest_on_record(archive):
    as_first_released(archive.run())
    assert archive.run().summary.granules_read == 0
    archive.put("a", 0)
    assert days_written(archive.run()) == [0]  # d is read again, and its other window stands
    restamp(archive.path("h"))
    compared = archive.run()
    assert (days_written(compared), compared.summary.granules_read) == ([], 1)
    in_secret(archive.path("h"), change_a_value)
    result = archive.run()
    assert days_written(result) == [2]
    archive.assert_fresh(result)


def test_a_granule_with_no_digest_must_agree_in_units_once_it_is_read_again(archive):
    as_first_released(archive.run())
    archive.put("a", 2)
    with netCDF4.Dataset(archive.path("a"), "a") as file:
        file["a"].units = "ppb"
    with pytest.raises(GranuleError, match="units"):
        archive.run()
