"""Borders in the stored format, and results whose regions an earlier release found."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from coexdbscan import dry_run, open_result, run
from coexdbscan.analysis import stability, write_report
from coexdbscan.errors import JobError, ResultError
from coexdbscan.pipeline.status import status
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.integrity import verify
from coexdbscan.store.publishing import publish
from tests.archives import ranked

FIXTURES = Path(__file__).parents[1] / "fixtures"


def unpacked(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return open_result(folder / "regions.zarr")


@pytest.fixture
def stored(tmp_path):
    return unpacked("format-3", tmp_path)


@pytest.fixture
def older(tmp_path):
    return unpacked("regions-0.2.0", tmp_path)


def rerun(result, client, **options):
    return run(result.path.with_name("regions.yaml"), client, progress=False, **options)


def assert_has_the_strips_borders(result):
    table = result.borders(lines=False)
    assert table[["first", "second"]].to_numpy().tolist() == [[0, 1], [1, 2]] * 2
    np.testing.assert_allclose(table.step, 10, atol=0.5)


def test_stored_borders_open_with_and_without_coexdbscan(stored, tmp_path):
    assert_has_the_strips_borders(stored)
    group = stored.records[0].group
    assert xr.open_zarr(stored.path, group=group, consolidated=False).sizes == {"observation": 288}
    array = xr.open_zarr(stored.path, group=f"{group}/clusters", consolidated=False)["borders"]
    table = stored.window("2020-01-01").borders(lines=False)
    np.testing.assert_array_equal(array, table[array.attrs["columns"]])

    publish(stored.root, OnDisk(tmp_path / "copy"))
    assert_has_the_strips_borders(open_result(tmp_path / "copy"))


@pytest.mark.parametrize("lost", ["borders", "borders/c.0.0", "borders/zarr.json"])
def test_a_window_that_lost_its_borders_is_redone(stored, client, tmp_path, lost):
    (stored.path / stored.records[1].group / "clusters" / lost).rename(tmp_path / "elsewhere")
    with pytest.raises(ResultError, match="missing"):
        stored.borders()
    assert verify(stored.root).damage
    assert status(stored.path)["pending"] == ["2020-01-02T00:00:00"]
    result = rerun(stored, client)
    assert result.windows.revision.tolist() == [1, 2]
    assert_has_the_strips_borders(result)


def test_a_flipped_bit_in_the_borders_is_found(stored):
    chunk = stored.path / stored.records[0].group / "clusters/borders/c.0.0"
    damaged = bytearray(chunk.read_bytes())
    damaged[30] ^= 1
    chunk.write_bytes(damaged)
    assert [error.path.path for error in verify(stored.root).damage] == [chunk]


def test_replaced_groups_are_deleted_with_their_borders(stored, client):
    rerun(stored, client, overwrite=True, forget_history=True)
    assert not any((stored.path / record.group).exists() for record in stored.records)


def test_older_regions_are_never_mixed_with_new_ones(older, client):
    job = older.path.with_name("regions.yaml")
    for attempt in (lambda: rerun(older, client), lambda: dry_run(job)):
        with pytest.raises(
            JobError, match=r"finds regions in another way.*Add --overwrite"
        ) as stop:
            attempt()
        assert "different job" not in str(stop.value)
    assert open_result(older.path).records == older.records

    job.write_text(job.read_text().replace("n_clusters: 3", "n_clusters: 2"))
    with pytest.raises(JobError, match="was 3, is now 2\n  clustering: this version finds regions"):
        rerun(older, client)
    job.write_text(job.read_text().replace("- {type: same_fit, y: height, n_clusters: 2}", "[]"))
    with pytest.raises(JobError, match="different job") as stop:
        rerun(older, client)
    assert "finds regions" not in str(stop.value)


@pytest.mark.parametrize("purged", [False, True])
def test_an_overwrite_finds_older_regions_anew(older, client, tmp_path, purged):
    with pytest.raises(ResultError, match=r"release 0\.2\.0.*--overwrite"):
        older.borders()
    rows = ranked(older)
    if purged:
        (tmp_path / "steps" / "1.nc").unlink()
    result = rerun(older, client, overwrite=True)
    assert_has_the_strips_borders(result)
    pd.testing.assert_frame_equal(ranked(result), rows)
    assert not verify(result.root).damage


def test_older_regions_can_still_be_used(older, tmp_path):
    assert status(older.path)["pending"] == []
    assert older.job.clustering.constraints[0].n_clusters == 3
    points = pd.DataFrame({"lon": [2, 12, 20], "lat": 5, "time": pd.Timestamp("2020-01-01T12")})
    assert older.predict(points).tolist() == [0, 1, 2]
    with pytest.warns(UserWarning, match="found by an earlier version"):
        assert len(stability(older, window="2020-01-01", halves=2).clusters) == 3
    with pytest.warns(UserWarning, match="found by an earlier version"):
        write_report(older, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "held_out_mse" in page
    assert "did not test their borders" in page
