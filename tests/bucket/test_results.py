"""Results and scratch in a bucket. These need no more than moto, unless they say so."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import xarray as xr
import yaml

from coexdbscan import open_result, rollback, run
from coexdbscan.errors import CoExDBSCANError, JobError, LockedError
from coexdbscan.execution.placement import Placement
from coexdbscan.pipeline.commit import Committer
from coexdbscan.pipeline.sources import reader
from coexdbscan.pipeline.status import status
from coexdbscan.storage.bucket import InBucket
from coexdbscan.storage.locate import locate
from coexdbscan.store import catalog
from coexdbscan.store.integrity import verify
from coexdbscan.store.publishing import publish
from coexdbscan.store.work import WorkPlace
from tests.bucket.scenes import Prefix, small_job
from tests.bucket.servers import KEY, SECRET, proxy
from tests.fixtures.make import REGIONS_JOB, write_regions
from tests.pipeline.runs import windows_of


def test_plain_xarray_reads_a_result_that_was_overwritten(out, jobs, endpoint):
    out.run(jobs[1][0])
    result = out.run(jobs[0][0], overwrite=True)
    assert windows_of(out.url) == jobs[0][1]
    assert not out.leftovers()
    access = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
    options = {"consolidated": False, "storage_options": access, "chunks": None}
    first = xr.open_zarr(out.url, **options).attrs["coexdbscan"]["windows"][0]
    window = xr.open_zarr(out.url, group=first["group"], **options)
    ours = result.window(first["start"]).observations.compute(scheduler="synchronous")
    assert window["label"].values.tolist() == ours["label"].values.tolist()
    for path in out.objects():
        assert not any(secret.encode() in out.get(path) for secret in (KEY, SECRET))


@pytest.mark.parametrize("tiles", [{}, {"size": 8}])
def test_borders_are_stored_checked_and_published(out, tmp_path, tiles):
    write_regions(tmp_path)
    job = yaml.safe_load(REGIONS_JOB) | {"tiles": tiles}
    job["input"]["granules"] = str(tmp_path / "steps")
    expected = run({**job, "output": str(tmp_path / "disk.zarr")}, progress=False).borders()
    result = out.run(job)
    assert len(expected) == 4
    assert (result.windows["tiles"] > 1).all() == bool(tiles)
    pd.testing.assert_frame_equal(result.borders(), expected)
    assert not out.leftovers()

    out.delete(f"{result.records[0].group}/clusters/borders/c.0.0")
    assert len(verify(result.root).damage) == 1
    publish(out.run(job).root, locate(f"{out.url}.public"))
    pd.testing.assert_frame_equal(open_result(f"{out.url}.public").borders(), expected)


def test_an_overwrite_is_taken_back_and_its_room_freed(out, jobs):
    (old, before), (new, _) = jobs
    out.run(old)
    keys = out.objects().keys()
    out.run(new, overwrite=True)
    rollback(out.url)
    assert windows_of(out.url) == before
    assert not out.run(old, forget_history=True).summary.windows
    assert out.objects().keys() - keys == {"coexdbscan-draft/zarr.json"}


def test_a_key_may_have_any_characters(out, jobs, endpoint):
    odd = Prefix(endpoint, f"{out.key}/é 100% [a]+b#~")
    odd.run(jobs[0][0])
    assert not odd.run(jobs[0][0]).summary.windows
    assert windows_of(odd.url) == jobs[0][1]
    assert not odd.leftovers()


@pytest.mark.parametrize("in_bucket", ["output", "scratch"])
def test_one_on_disk_and_the_other_in_a_bucket(out, jobs, tmp_path, in_bucket):
    job, expected = jobs[0]
    places = {"output": str(tmp_path / "out.zarr"), "scratch": str(tmp_path), in_bucket: out.url}
    run({**job, "output": places["output"]}, scratch=places["scratch"], progress=False)
    assert windows_of(places["output"]) == expected
    if in_bucket == "output":
        assert not out.leftovers()
        assert not list(tmp_path.iterdir())
    else:
        assert not out.objects()
        assert list(tmp_path.iterdir()) == [tmp_path / "out.zarr"]


def test_a_run_with_nothing_to_do_makes_few_requests(out, endpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_PART_ROWS", 1)
    job = small_job(tmp_path, days=3)
    out.run(job)
    out.run(job, overwrite=True)  # which leaves an empty draft to look at
    assert len(out.manifest()["catalog"]) == 6
    with proxy(endpoint) as counter:
        monkeypatch.setenv("AWS_ENDPOINT_URL", counter.endpoint)
        assert not out.run(job).summary.windows
        assert 6 < len(counter.requests()) <= 18, "\n".join(map(str, counter.requests()))


def test_what_is_not_ours_stays(out, jobs):
    out.run(jobs[0][0])
    group = out.manifest()["windows"][0]["group"]
    foreign = [
        "notes.txt",
        "granules-0123456789abcdef/zarr.json",
        f"{group}.copy/zarr.json",
        "coexdbscan-work/mine/zarr.json",
    ]
    for path in foreign:
        out.put(path, b"{}")
    out.run(jobs[1][0], overwrite=True)
    out.run(jobs[1][0])
    assert sorted(out.leftovers()) == sorted(foreign)


@pytest.mark.parametrize("path", ["photo.jpg", "zarr.json", "coexdbscan-lease/zarr.json"])
def test_an_output_that_holds_something_else_is_refused_untouched(out, jobs, path):
    out.put(path, json.dumps({"attributes": {}}).encode())
    before = out.objects()
    with pytest.raises(JobError, match=r"^output: "):
        out.run(jobs[0][0], overwrite=True)
    assert out.objects() == before


@pytest.mark.parametrize("lost", ["", "label/c.0"])
def test_a_lost_window_is_redone(out, jobs, lost):
    job, expected = jobs[0]
    out.run(job)
    window = out.manifest()["windows"][1]
    for path in out.objects():
        if path.startswith(f"{window['group']}/{lost}"):
            out.delete(path)
    assert len(status(out.url)["pending"]) == 1
    assert [each.start for each in out.run(job).summary.windows] == [window["start"]]
    assert windows_of(out.url) == expected


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_a_condition_is_refused(out, jobs, monkeypatch, ignored):
    put_over = InBucket.put_over

    def careless(file, old, data):
        is_ignored = (old is None) == (ignored == "If-None-Match")
        return put_over(file, file.get_versioned() if is_ignored else old, data)

    monkeypatch.setattr(InBucket, "put_over", careless)
    with pytest.raises(JobError, match="ignores conditional writes"):
        out.run(jobs[0][0])
    assert list(out.objects()) == ["coexdbscan-lease/zarr.json"]


def test_a_dask_file_sets_the_lease(out, jobs, tmp_path):
    (tmp_path / "dask.yaml").write_text("coexdbscan: {lease: 7m}")
    out.run(jobs[0][0])
    out.run(jobs[0][0], dask=tmp_path / "dask.yaml")
    lease = json.loads(out.get("coexdbscan-lease/zarr.json"))["attributes"]["lease"]
    assert lease["seconds"] == 420


def test_a_second_writer_is_refused_while_the_first_lives(out, jobs):
    with WorkPlace(locate(out.url), lease="3s").writing(), ThreadPoolExecutor() as other:
        with pytest.raises(LockedError, match=f"being written by process {os.getpid()}"):
            other.submit(out.run, jobs[0][0]).result()
        assert status(out.url)["writer_is_alive"]


@pytest.mark.parametrize("fault", ["bucket", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "none"])
def test_errors_name_the_cause_and_no_secret(real_server, out, jobs, monkeypatch, fault):
    url, cause = out.url, "access is denied. Check the credentials"
    if fault == "bucket":
        url, cause = "s3://absent/clusters.zarr", "no such bucket"
    elif fault == "none":
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    else:
        monkeypatch.setenv(fault, "wrong-credential")
    for use in (status, open_result, lambda url: run({**jobs[0][0], "output": url})):
        with pytest.raises((CoExDBSCANError, OSError), match=cause) as caught:
            use(url)
        assert url in str(caught.value)
        assert not any(secret in str(caught.value) for secret in (KEY, SECRET, "wrong-cred"))


def test_local_workers_keep_scratch_in_a_private_folder_and_resume_from_it(
    out, jobs, monkeypatch, tmp_path
):
    monkeypatch.setattr(Placement, "is_local", True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Committer, "add", lambda *_, **__: 1 / 0)
        out.run(jobs[0][0])
    [folder] = tmp_path.glob("coexdbscan-scratch-*")
    assert folder.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(reader, "read_batch", None)
    assert windows_of(out.run(jobs[0][0]).path) == jobs[0][1]
    assert not folder.exists()
