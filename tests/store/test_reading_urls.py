"""A result reads the same from a bucket or a web server as from disk, in few round trips."""

import json
import os
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

import dask.config
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from click.testing import CliRunner

from coexdbscan import analysis, open_result, run
from coexdbscan.cli import main
from coexdbscan.errors import JobError
from coexdbscan.execution.jobs import JobCrew
from coexdbscan.execution.progress import show_progress
from coexdbscan.pipeline.session import placement_of
from coexdbscan.storage.bucket import InBucket
from coexdbscan.storage.locate import locate
from coexdbscan.store.ahead import batches
from coexdbscan.synthetic import write_archive

WINDOWS = 4


@pytest.fixture(scope="module")
def local(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("urls")
    job = write_archive(folder, granules=2 * WINDOWS, observations=600, per_window=2)
    result = run(job, client, progress=False)
    assert len(result.records) == WINDOWS
    assert len(result.clusters()) > WINDOWS
    return result


class Static(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *arguments):
        self.server.requests.append(self.path)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture(scope="module")
def server(local):
    with Server(("127.0.0.1", 0), partial(Static, directory=local.path.parent)) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def web(server, local):
    server.requests.clear()
    return f"http://127.0.0.1:{server.server_port}/{local.path.name}"


@pytest.fixture(scope="module")
def bucket(local):
    from moto.server import ThreadedMotoServer

    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    endpoint, name = f"http://127.0.0.1:{moto.get_host_and_port()[1]}", uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        for key in [key for key in os.environ if key.startswith("AWS_")]:
            patch.delenv(key)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        urlopen(Request(f"{endpoint}/{name}", method="PUT")).close()
        copy = locate(f"s3://{name}/copy.zarr")
        for path in local.root.file_paths():
            (copy / path).put((local.root / path).get())
        yield str(copy)
    moto.stop()


@pytest.fixture(params=["web", "bucket"])
def url(request):
    return request.getfixturevalue(request.param)


def command(*arguments, code=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome.output


def test_the_views_equal_those_on_disk(url, local):
    remote = open_result(url)
    assert remote.path == url
    points = local.observations[["lon", "lat", "time"]].to_dataframe()[::50]
    smallest = local.clusters()["size"].min()
    for view in [
        lambda result: result.clusters(),
        lambda result: result.granules,
        lambda result: result.tiles(),
        lambda result: result.select(f"size > {smallest}").observations.to_dataframe(),
        lambda result: result.aggregate(top="max(lat)", middle="median(lon)"),
        lambda result: result.predict(points).to_frame(),
        lambda result: result.outlines().to_wkb(),
        lambda result: analysis.track(result).paths,
    ]:
        pd.testing.assert_frame_equal(view(remote), view(local), check_exact=True)
    xr.testing.assert_equal(remote.grid(10), local.grid(10))
    xr.testing.assert_equal(remote.to_grid(3), local.to_grid(3))


@pytest.mark.parametrize(
    ("address", "cause"),
    [("az://box/out.zarr", "Account must be"), ("http://127.0.0.1:port/out.zarr", "invalid port")],
)
def test_a_client_that_cannot_be_made_is_explained(monkeypatch, address, cause):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    with pytest.raises(JobError, match=cause):
        open_result(address)


def test_commands_take_a_url(url, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("verify", url).startswith(f"{url}: no damage found in {WINDOWS} windows")
    theirs, ours = (json.loads(command("status", each, "--json")) for each in (url, local.path))
    assert theirs == ours | {"result": url}
    for name, result in {"theirs": url, "ours": local.path}.items():
        command("export", result, "observations", f"{name}.csv")
        command("export", result, "observations", f"{name}.nc")
    assert Path("theirs.csv").read_text() == Path("ours.csv").read_text()
    xr.testing.assert_equal(xr.load_dataset("theirs.nc"), xr.load_dataset("ours.nc"))
    assert "not a URL" in command("export", url, "clusters", f"{url}.csv", code=2)


@pytest.mark.slow
def test_a_report_of_a_published_result(web, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("report", web)
    assert f"<h1>{local.path.name}</h1>" in Path("report.html").read_text()
    pd.testing.assert_frame_equal(open_result(web).held_out_error(), local.held_out_error())


def test_a_plot_fetches_nothing_twice(web, server, local):
    def pixels(result):
        figure = analysis.plot_map(result, window="all")
        return [np.ma.filled(image.get_array(), 0) for image in figure.axes[0].images]

    expected = pixels(local)
    assert expected
    np.testing.assert_equal(pixels(open_result(web)), expected)
    assert len(server.requests) == len(set(server.requests))


def test_windows_share_their_round_trips(web, server, monkeypatch, tmp_path):
    alone, get = [], InBucket.get

    def noting(file):
        if threading.current_thread() is threading.main_thread():
            alone.append(file.key)
        return get(file)

    monkeypatch.setattr(InBucket, "get", noting)
    result = open_result(web)
    result.clusters()
    assert len(server.requests) <= 1 + 2 * WINDOWS
    result.tiles()
    assert result.select("size > 1").observations.sizes["observation"]
    analysis.export_observations(result, tmp_path / "all.parquet")
    assert [key for key in alone if any(each.group in key for each in result.records)] == []


def test_batches_are_bounded():
    found = batches([5, 5, 1, 20, 2, 3], lambda size: size / 10)
    assert list(found) == [[5, 5], [1], [20], [2, 3]]


def test_workers_need_scratch_for_a_published_result(web, local, client, tmp_path):
    with pytest.raises(JobError, match=r"scratch: .* is read-only"):
        open_result(web).aggregate(top="max(lat)", client=client)
    found = open_result(web).aggregate(top="max(lat)", client=client, scratch=tmp_path)
    pd.testing.assert_frame_equal(found, local.aggregate(top="max(lat)"))


def test_a_dry_run_sees_the_result_in_a_bucket(bucket, local):
    job = yaml.safe_load((local.path.parent / "job.yaml").read_text()) | {"output": bucket}
    file = local.path.with_name("bucket.yaml")
    file.write_text(yaml.safe_dump(job))
    assert "nothing to do" in command("run", file, "--dry-run")


def test_a_queue_keeps_its_keys_out_of_the_bucket(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    queue = placement_of({"dask": Path(__file__).parents[2] / "cluster_configs/slurm.yaml"})
    with (
        dask.config.set(dask.config.merge(dask.config.config, queue.config)),
        show_progress(False) as progress,
    ):
        assert JobCrew(queue, locate(bucket), progress).key_home == tmp_path
