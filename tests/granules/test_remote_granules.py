"""Granules by URL, from servers on loopback."""

import io
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

from coexdbscan import run
from coexdbscan.analysis.advice.check import check
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.listing import list_granules, take_stock
from coexdbscan.granules.reader import read_granule
from coexdbscan.job.paths import without_secrets
from coexdbscan.redaction import redact
from tests.archives import command
from tests.granules.reading import job_dict, make_job, read, soundings

pytestmark = pytest.mark.slow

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


class Apache(Whole):
    def list_directory(self, path):
        links = ["?C=N;O=D", "/", "../", "./x_T00:00.nc", "x_T01%3a00.nc", "/day/1/x_T02%3A00.nc"]
        links += ["x_T03:00.nc", "http_T04:00.nc", "./x_T00%3A00.nc", "a&amp;b_T05:00.nc"]
        page = "".join(f'<a href="{link}">x</a>' for link in links).encode()
        self.send_response(200)
        self.end_headers()
        return io.BytesIO(page)


class NoIndex(Whole):
    def list_directory(self, path):
        self.send_error(404)


class Busy(Whole):
    """Lists and describes its files, but sends each download on to a signed URL that fails."""

    def end_headers(self):
        self.send_header("Retry-After", "0")
        super().end_headers()

    def do_GET(self):
        if "/signed" in self.path:
            return self.send_error(503)
        if not self.path.partition("?")[0].endswith((".nc", "/0")):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", "/signed?credential=a%2Fhush&signature=hush")
        return self.end_headers()


class Guarded(Whole):
    def send_head(self):
        return super().send_head() if "token=hush" in self.path else self.send_error(403)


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
    fs.rm("archive", recursive=True)  # all of a process's servers share their buckets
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


@pytest.mark.parametrize("web", [Apache], indirect=True)
@pytest.mark.parametrize("pattern", ["*:00.nc", "*%3A00.nc"])
def test_every_spelling_of_a_link_is_listed(web, archive, pattern):
    names = [f"x_T0{hour}:00.nc" for hour in range(4)] + ["http_T04:00.nc", "a&b_T05:00.nc"]
    for number, name in enumerate(names):
        soundings(archive / "day/1" / name, x=[number])
    assert_like_local(f"{web.url}/day/1/{pattern}", archive / "day/1/*:00.nc")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("web", [Whole, NoIndex], indirect=True)
@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_is_not_believed(web, archive, version):
    store = archive / "grown.zarr"
    dataset = xr.Dataset({name: ("n", np.arange(4.0)) for name in ("lon", "lat", "x")})
    dataset.to_zarr(store, zarr_format=version, consolidated=True)
    summary = store / (".zmetadata" if version == 2 else "zarr.json")
    stale = summary.read_bytes()
    dataset.to_zarr(store, append_dim="n")
    summary.write_bytes(stale)
    assert len(read(make_job(f"{web.url}/grown.zarr", variables=["x"])).index) == 8


@pytest.mark.parametrize("web", [Guarded], indirect=True)
@pytest.mark.parametrize("cache", ["", "simplecache::"])
@pytest.mark.parametrize("pattern", ["day/c.nc", "day/d.zarr", "day/*.nc"])
def test_a_query_goes_with_every_request(web, archive, cache, pattern):
    assert_like_local(f"{cache}{web.url}/{pattern}?token=hush", archive / pattern)


@pytest.mark.parametrize("web", [Whole], indirect=True)
@pytest.mark.parametrize("form", ["simplecache::{}/day/c.nc", "zip://c.nc::simplecache::{}/d.zip"])
def test_a_cache_does_not_hide_a_replacement(web, archive, form):
    job = make_job(form.format(web.url), variables=["x"])
    for value in (1.0, 2.0):
        soundings(archive / "day/c.nc", x=[value])
        shutil.make_archive(archive / "d", "zip", archive / "day", "c.nc")
        assert read(job).values["x"].tolist() == [value]


@pytest.fixture
def ftp(archive):
    pytest.importorskip("pyftpdlib")
    options = "-i", "127.0.0.1", "-p", "0", "-d", archive, "-u", "me", "-P", "hush"
    arguments = [sys.executable, "-m", "pyftpdlib", *options]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        line = next(line for line in server.stderr if "starting FTP server" in line)
        threading.Thread(target=server.stderr.read, daemon=True).start()
        yield f"ftp://me:hush@{line.split(' on ')[1].split(',')[0]}"
        server.kill()


@pytest.mark.parametrize("web", [Whole], indirect=True)
def test_web_ftp_and_s3_tell_the_age_of_a_granule(web, ftp, s3, monkeypatch):
    places = {f"{web.url}/day": {}, f"{ftp}/day": {}, "s3://archive/day": s3[1]}
    for place, options in places.items():
        job = make_job(place, storage_options=options, min_age="10 min")
        assert take_stock(job)[:2] == ([], ["1/a b.nc", "c.nc", "d.zarr"])
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", partial(float, time.time() + 610))
            assert take_stock(job).arriving == []


def test_ftp(ftp, archive):
    for pattern in ("day", "**/?.nc", "day/c.nc", "day/d.zarr"):
        assert_like_local(f"{ftp}/{pattern}", archive / pattern)
    job = make_job(f"{ftp}/day/c.nc")
    before = list_granules(job)
    assert list_granules(job) == before
    os.utime(archive / "day/c.nc", (1e9, 1e9))
    assert list_granules(job) != before


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:hush@host/a.nc?sig=a%2Fhush&b=hush", "https://host/a.nc"),
        ("http://me:hu/sh@host:80/a b.nc?hush", "http://host:80/a b.nc"),
        ("http://host?mail=a@b&token=hush", "http://host"),
        ("http://me:h@sh@[::1]:80/a@b.nc?hush", "http://[::1]:80/a@b.nc"),
        ("simplecache::http://host/a.nc?token=hush", "simplecache::http://host/a.nc"),
        ("zip://?.nc::ftp://me:hush@host/a.zip", "zip://?.nc::ftp://host/a.zip"),
        ("zip://T00:00.nc::ftp://me:hush@host/a.zip", "zip://T00:00.nc::ftp://host/a.zip"),
        ("az://box/a.nc?sv=1&sig=hush", "az://box/a.nc"),
        ("s3://bucket/year=201?/day=0?/*.nc", "s3://bucket/year=201?/day=0?/*.nc"),
    ],
)
def test_secrets_are_taken_out_of_urls_and_of_text(url, shown):
    assert without_secrets(url) == shown
    assert redact(f"503, url='{url}'. Why? {url}: no") == f"503, url='{shown}'. Why? {shown}: no"


@pytest.mark.parametrize("web", [Busy], indirect=True)
@pytest.mark.parametrize("path", ["day/c.nc?key=a%2Fhush", "day/d.zarr", "signed?key=a%2Fhush"])
def test_an_error_and_its_traceback_hold_no_secret(web, path):
    job = make_job(f"{web.url.replace('//', '//me:hush@')}/{path}")
    with pytest.raises((GranuleError, JobError), match="503") as caught:
        read(job)
    assert "hush" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize("web", [Busy], indirect=True)
def test_an_http_error_on_a_worker_is_one_line(web, archive, client):
    urls = [f"simplecache::{web.url}/day/c.nc?token=hush", f"{web.url}/day/d.zarr"]
    job = job_dict(urls, output="out.zarr")
    (archive / "job.yaml").write_text(yaml.safe_dump(job))
    arguments = "run", archive / "job.yaml", "--scheduler", client.scheduler.address
    done = command(*arguments)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].endswith("cannot be read: HTTP 503 Service Unavailable")
    assert "Traceback" not in done.stderr
    assert "hush" not in done.stderr


@pytest.mark.parametrize("web", [Busy], indirect=True)
def test_a_result_holds_no_secret_of_a_skipped_granule(web, archive):
    urls = [f"simplecache::{web.url}/day/c.nc?token=hush", soundings(archive / "e.nc", x=[1.0])]
    result = run(make_job(urls, output=archive / "out.zarr"), workers=1, skip_unreadable=True)
    assert "503" in result.manifest.skipped["c.nc"]
    assert not any(b"hush" in file.read_bytes() for file in result.path.rglob("*.json"))
