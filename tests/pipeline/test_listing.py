import os

import numpy as np
import pytest
import xarray as xr

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.pipeline.granules import list_granules
from tests.pipeline.reading import make_job, read


@pytest.fixture
def archive(tmp_path):
    root = tmp_path / "run [1]"
    for name in (
        *("b/1.nc", "a/2.nc", "a/10.nc", "B.nc", "é.h5", "a.nc", "notes.txt", ".partial.nc"),
        *("a/cube.zarr/zarr.json", "a/cube.zarr/x/inner.nc"),
        *("old.zarr/zarr.json", "old.zarr/granules-0123abcd/zarr.json"),
        *("out.zarr.work/coexdbscan.lock", "out.zarr.work/left.nc"),
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "b/loop").symlink_to(root)
    return root


def listed(root, *patterns):
    return list_granules(make_job([root / p for p in patterns], output=root / "out.zarr"))


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["."], "B.nc a.nc a/10.nc a/2.nc a/cube.zarr b/1.nc é.h5"),
        (["**/*.nc"], "B.nc a.nc a/10.nc a/2.nc b/1.nc"),
        (["**/*.zarr"], "a/cube.zarr"),
        (["[ab]/?.nc"], "a/2.nc b/1.nc"),
        (["a/*"], "10.nc 2.nc cube.zarr"),
        (["a/cube.zarr", "b/1.nc"], "1.nc cube.zarr"),
        (["a/*.nc", "a/2.nc", "later/*.nc"], "10.nc 2.nc"),
    ],
)
def test_names_are_paths_below_the_fixed_part_in_byte_order(archive, patterns, names):
    assert [granule.name for granule in listed(archive, *patterns)] == names.split()


@pytest.mark.parametrize("patterns", [["*.nc4"], ["absent"], ["a.nc", "absent.nc"], ["out.zarr"]])
def test_nothing_matches(archive, patterns):
    with pytest.raises(JobError, match=r"input.granules: no granule matches .*run \[1\]"):
        listed(archive, *patterns)


def test_two_granules_cannot_share_a_name(archive):
    (archive / "b/2.nc").touch()
    with pytest.raises(JobError, match=r"a/2.nc and .*b/2.nc would both be named 2.nc"):
        listed(archive, "a", "b/*.nc")


@pytest.mark.parametrize(("granule", "file"), [("a.nc", ""), ("a/cube.zarr", "x/inner.nc")])
def test_a_fingerprint_follows_every_file(archive, granule, file):
    before = listed(archive, granule)
    assert listed(archive, granule) == before
    os.utime(archive / granule / file, ns=(1, 1))
    assert listed(archive, granule)[0].fingerprint != before[0].fingerprint


def test_a_broken_link_is_not_passed_over(tmp_path):
    (tmp_path / "lost.nc").symlink_to(tmp_path / "nowhere")
    with pytest.raises(GranuleError, match=r"lost.nc: cannot be read"):
        read(make_job(tmp_path))


def test_a_dataset_is_fingerprinted_and_carried_by_what_the_job_reads():
    def granule(x, unused):
        columns = {"lon": [0.0], "lat": [0.0], "x": [x], "unused": [unused]}
        dataset = xr.Dataset({name: ("n", np.array(values)) for name, values in columns.items()})
        return list_granules(make_job(dataset, variables=["x"]))[0]

    assert granule(1, 1).fingerprint == granule(1, 2).fingerprint != granule(2, 1).fingerprint
    assert "unused" not in granule(1, 1).dataset
