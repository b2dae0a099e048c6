"""Granules by URL, from servers on loopback."""

import io
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from coexdbscan import run
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.pipeline.advice.check import check
from coexdbscan.pipeline.granules import list_granules, read_granule
from tests.pipeline.reading import make_job, read, soundings

COUNT = 40_000


class Whole(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Ranged(Whole):
    def send_head(self):
        if "Range" not in self.headers:
            return super().send_head()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.server.sent += len(part)
        self.send_response(206)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "day/1").mkdir(parents=True)
    unused = {f"unused{i}": np.ones(COUNT) for i in range(20)}
    soundings(tmp_path / "day/1/a b.nc", x=np.arange(COUNT), **unused)
    classic = soundings(tmp_path / "day/c.nc", file_format="NETCDF3_CLASSIC", x=[1.0, 2])
    xr.load_dataset(classic).to_zarr(tmp_path / "day/d.zarr", zarr_format=2)
    return tmp_path


@pytest.fixture(params=[Whole, Ranged])
def web(request, archive):
    handler = partial(request.param, directory=archive)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.sent, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def s3(archive, monkeypatch):
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    fs = S3FileSystem(skip_instance_cache=True, **options)
    fs.mkdir("archive")
    fs.put(str(archive / "day"), "archive/day", recursive=True)
    yield fs, options
    server.stop()


def assert_like_local(remote, local, **keys):
    jobs = make_job(remote, variables=["x"], **keys), make_job(local, variables=["x"])
    names = [[granule.name for granule in list_granules(job)] for job in jobs]
    assert names[0] == names[1]
    assert np.array_equal(*(read(job).values["x"] for job in jobs))


@pytest.mark.parametrize(
    "pattern", ["day", "day/**/*.nc", "day/c.nc", "day/d.zarr", "day/1/a b.nc"]
)
def test_http(web, archive, pattern):
    assert_like_local(f"{web.url}/{pattern}", archive / pattern)


@pytest.mark.parametrize("web", [Ranged], indirect=True)
def test_http_fetches_only_the_wanted_variables(web, archive):
    read(make_job(f"{web.url}/day/1/a b.nc", variables=["x"]))
    assert 0 < web.sent < (archive / "day/1/a b.nc").stat().st_size / 3


def test_http_fingerprints_and_errors(web, archive):
    job = make_job(f"{web.url}/day/c.nc?signature=hush")
    [before] = list_granules(job)
    os.utime(archive / "day/c.nc", (1, 1))
    assert (before.name, before == list_granules(job)[0]) == ("c.nc", False)
    (archive / "day/c.nc").unlink()
    with pytest.raises(GranuleError, match=r"day/c\.nc: cannot be read") as unread:
        next(read_granule(job, before))
    with pytest.raises(JobError, match="no granule matches") as unlisted:
        list_granules(job)
    assert "hush" not in f"{unread.value} {unlisted.value}"


@pytest.mark.parametrize("web", [Ranged], indirect=True)
def test_a_run_over_http(web, archive):
    soundings(archive / "day/pair.nc", lon=[0, 0.1, 0.2, 50, 90, 90.1, 90.2], x=np.arange(7))
    keys = {"variables": ["x"], "output": archive / "out.zarr"}
    job = make_job(f"{web.url}/day/p*.nc", **keys)
    found = run(job, workers=1).observations.compute(scheduler="synchronous").sortby("x")
    assert found.label.values.tolist() == [0, 0, 0, -1, 1, 1, 1]
    assert not check(job).changes
    other = make_job(f"{web.url}/day/p*.nc", clustering={"min_samples": 4}, **keys)
    assert "--overwrite:\n  clustering.min_samples: was 3, is now 4" in str(check(other))


def test_s3(s3, archive):
    fs, options = s3
    for pattern in ("day", "day/**/*.nc", "day/c.nc", "day/d.zarr"):
        assert_like_local(f"s3://archive/{pattern}", archive / pattern, storage_options=options)
    job = make_job("s3://archive/day/*.zarr", storage_options=options)
    before = list_granules(job)
    assert list_granules(job) == before
    fs.pipe("archive/day/d.zarr/x/0", fs.cat("archive/day/d.zarr/x/0")[::-1])
    assert list_granules(job) != before
