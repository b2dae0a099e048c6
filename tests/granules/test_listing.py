import os
import shutil
import time
import zipfile

import numpy as np
import pytest
import xarray as xr
import zarr

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.misfits import MisfitError, UndeclaredFillError
from coexdbscan.job.loading import load_reading_job
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import job_dict, make_job, read, soundings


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
    (root / "old.zarr/zarr.json").write_text('{"attributes": {"coexdbscan": {"format": 1}}}')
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


def test_a_folder_named_like_ours_hides_nothing(archive):
    (archive / "b/granules-20170603").mkdir()
    (archive / "b/granules-20170603/3.nc").touch()
    names = [granule.name for granule in listed(archive, "b/**/[13].nc")]
    assert {"1.nc", "granules-20170603/3.nc"} <= set(names)


@pytest.mark.parametrize(("granule", "file"), [("a.nc", ""), ("a/cube.zarr", "x/inner.nc")])
def test_a_stamp_moves_where_the_fingerprint_is_forged(archive, granule, file):
    [before], status = listed(archive, granule), (archive / granule / file).stat()
    while (archive / granule / file).stat().st_ctime_ns == status.st_ctime_ns:
        time.sleep(0.002)
        os.utime(archive / granule / file, ns=(status.st_atime_ns, status.st_mtime_ns))
    [after] = listed(archive, granule)
    assert after.fingerprint == before.fingerprint
    assert after.stamp != before.stamp


@pytest.mark.parametrize("name", ["run*", "run[2]", "run?", "r[u]n*", "*"])
def test_the_name_of_a_jobs_folder_is_no_pattern(tmp_path, monkeypatch, name):
    for folder, file in ((name, "ours.nc"), ("run2", "theirs.nc")):
        (tmp_path / folder / "data").mkdir(parents=True)
        (tmp_path / folder / "data" / file).touch()
    monkeypatch.chdir(tmp_path / name)
    for pattern in ("data", "data/*.nc", "data/ours.nc"):
        job = load_job(job_dict(pattern))
        for each in (job, load_job(job.document()), load_reading_job(job.document())):
            assert [granule.name for granule in list_granules(each)] == ["ours.nc"]
    assert len(list_granules(make_job("../*/data/*.nc"))) == 2


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (MisfitError, GranuleError),
        (UndeclaredFillError, JobError),
        *((bug, bug) for bug in (ValueError, KeyError, TypeError, OSError)),
    ],
)
def test_a_bug_of_ours_is_not_blamed_on_the_granule(tmp_path, raised, seen):
    [granule] = list_granules(make_job(soundings(tmp_path / "a.nc", x=[1.0])))
    with pytest.raises(seen) as caught, open_granule(granule, {}):
        raise raised("oh")
    assert caught.type is seen
    assert ("a.nc" in str(caught.value)) == (raised is not seen)


@pytest.mark.parametrize("file", ["zarr.json", "x/zarr.json", "x/c/0"])
def test_a_librarys_failure_is_blamed_on_the_granule(tmp_path, file):
    store = zarr_store(tmp_path / "a.zarr", 3, [1, 2, 3, 4])
    (store / file).write_text("rubbish")
    with pytest.raises(GranuleError, match=r"a\.zarr: cannot be read"):
        read(make_job(store, variables=["x"]))


def zarr_store(path, version, values, **options):
    """Four observations, of which only those in `values` are written."""
    group = zarr.open_group(path, mode="w", zarr_format=version)
    names = {"dimension_names": ["n"]}
    if version == 2:
        names = {"attributes": {"_ARRAY_DIMENSIONS": ["n"]}}
    for name, data in {"lon": range(4), "lat": range(4), "x": values}.items():
        keys = {"dtype": "f4", "fill_value": 0} | names | (options if name == "x" else {})
        group.create_array(name, shape=(4,), chunks=(2,), **keys)[: len(data)] = list(data)
    return path


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_fill_values(tmp_path, version, dtype):
    def values(*arguments, **options):
        store = zarr_store(tmp_path / "a.zarr", version, *arguments, dtype=dtype, **options)
        return read(make_job(store, variables=["x"])).values["x"].tolist()

    assert values([0, 0, 0, 5]) == [0, 0, 0, 5]
    assert values([0, 5], fill_value=-9999) == [0, 5]


def test_a_fill_of_zero_is_missing_where_xarray_declares_it_and_otherwise_asked_about(tmp_path):
    dataset = xr.Dataset({name: ("n", [0.0, 1]) for name in ("lon", "lat", "x")})
    encoding = {"x": {"dtype": "u2", "_FillValue": 0}}
    for version in (2, 3):
        store = tmp_path / f"{version}.zarr"
        dataset.to_zarr(store, zarr_format=version, encoding=encoding, consolidated=False)

    def values(version, **keys):
        job = make_job(tmp_path / f"{version}.zarr", variables={"x": {"path": "x", **keys}})
        return read(job).values["x"].tolist()

    assert values(3) == [1]
    with pytest.raises(JobError, match=r"x has 0, which is its fill_value.*fill: 0.*not_fill: 0"):
        values(2)
    assert values(2, fill=0) == [1]
    assert values(2, not_fill=0) == [0, 1]


@pytest.mark.parametrize("member", ["", "*.nc", "a.nc", "**/a.nc"])
def test_a_zip_file_is_read_and_a_replaced_member_is_noticed(tmp_path, member):
    job = make_job(f"zip://{member}::file://{tmp_path}/all.zip", variables=["x"])
    fingerprints = set()
    for value in (1.0, 2.0):
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as file:
            file.writestr("a.nc", soundings(tmp_path / "a.nc", x=[value]).read_bytes())
        [granule] = list_granules(job)
        fingerprints.add(granule.fingerprint)
        assert (granule.name, read(job).values["x"].tolist()) == ("a.nc", [value])
    assert len(fingerprints) == 2


def test_a_zipped_zarr_store(tmp_path):
    shutil.make_archive(tmp_path / "a", "zip", zarr_store(tmp_path / "a.zarr", 3, [1, 2, 3, 4]))
    job = make_job(f"zip://::file://{tmp_path}/a.zip", variables=["x"])
    assert [granule.name for granule in list_granules(job)] == ["a.zip"]
    assert read(job).values["x"].tolist() == [1, 2, 3, 4]


def test_a_failure_in_compiled_library_code_is_blamed_on_the_granule(tmp_path):
    path = soundings(tmp_path / "a.nc", file_format="NETCDF3_CLASSIC", x=[1.0])
    path.write_bytes(path.read_bytes().replace(b"lat", b"l\xe1t"))
    with pytest.raises(GranuleError, match=r"a\.nc: "):
        read(make_job(path))
