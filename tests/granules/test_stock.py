"""Which of the granules that match are read: the newest versions of those that have arrived."""

import os
import time
import zipfile

import pytest

from coexdbscan.errors import JobError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.listing import list_granules, take_stock
from coexdbscan.granules.search import NoGranulesError
from coexdbscan.granules.versions import superseded
from tests.granules.reading import make_job


@pytest.mark.parametrize(
    ("pattern", "oldest_first"),
    [
        (r"_v[\d.]*\d", "a.nc a_v2.nc a_v02.1.nc a_v2.10.nc a_v10.nc"),
        (r"_v\d+", "a_v02.nc a_v2.nc"),
        (r"(_v\d+)?", "a.nc a_v9.nc a_v10.nc"),
        (r"v\d+/|_r\d+", "v2/a_r9.nc v10/a.nc v10/a_r1.nc"),
        (r"_(\d{8}T\d{6})(?=\.nc)", "a_20191231T235959.nc a_20200101T000000.nc"),
        (r"_(\d+|beta)", "a_3.nc a_beta.nc"),
    ],
)
def test_versions_compare_naturally(pattern, oldest_first):
    names = oldest_first.split()
    for count in range(1, len(names) + 1):
        *older, newest = names[:count]
        for given in (names[:count], names[:count][::-1]):
            assert superseded(pattern, ["b.nc", *given]) == dict.fromkeys(older, newest)


def stock(granules, **keys):
    found = take_stock(make_job(granules, **keys))
    return [granule.name for granule in found.granules], found.arriving


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_version_that_is_arriving_hides_nothing(tmp_path, monkeypatch, scheme):
    now = time.time()
    (tmp_path / "c.zarr/x").mkdir(parents=True)
    for name in ("a_v1.nc", "a_v2.nc", "b_v1.nc", "b_v2.nc", "c.zarr/zarr.json", "c.zarr/x/0"):
        (tmp_path / name).touch()
    for name in ("b_v2.nc", "c.zarr/x/0"):
        os.utime(tmp_path / name, (now + 7000, now + 7000))
    keys = {"versions": r"_v\d+", "min_age": "1h"}
    monkeypatch.setattr(time, "time", lambda: now + 7200)
    assert stock(f"{scheme}{tmp_path}", **keys) == (["a_v2.nc", "b_v1.nc"], ["b_v2.nc", "c.zarr"])
    monkeypatch.setattr(time, "time", lambda: now + 14400)
    assert stock(f"{scheme}{tmp_path}", **keys) == (["a_v2.nc", "b_v2.nc", "c.zarr"], [])


def test_a_copy_that_keeps_its_date_is_still_arriving(tmp_path):
    (tmp_path / "a.nc").touch()
    os.utime(tmp_path / "a.nc", (1e9, 1e9))
    assert stock(tmp_path, min_age="1h") == ([], ["a.nc"])
    with pytest.raises(JobError, match=r"input.min_age: .* such as a.nc") as caught:
        list_granules(make_job(tmp_path, min_age="1h"))
    assert caught.type is JobError


def test_an_unknown_age_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as file:
        file.writestr("a.nc", "content")
    with pytest.raises(JobError, match=r"input.min_age: .*a.nc.*age is unknown"):
        stock(f"zip://*.nc::file://{tmp_path}/all.zip", min_age="1h")


@pytest.mark.parametrize("pattern", [".", "*.nc", "absent.nc"])
def test_nothing_matches(tmp_path, pattern):
    with pytest.raises(NoGranulesError, match="no granule matches"):
        stock(tmp_path / pattern)


@pytest.mark.parametrize(
    ("name", "location", "folder"),
    [
        ("06/a.nc", "/data/2017/06/a.nc", "/data/2017/"),
        ("a%20b.nc", "/a%20b/a%20b.nc", "/a%20b/"),
        ("a b.nc", "https://me:hush@host/day/a%20b.nc?token=hush", "https://host/day/"),
        ("a.nc", "zip://a.nc::file:///all.zip", ""),
        ("dataset", "<xarray.Dataset>", ""),
    ],
)
def test_the_folder_is_the_location_less_the_name(name, location, folder):
    assert Granule(name, "", 0, location).folder == folder
