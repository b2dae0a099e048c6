import os
import secrets

import pytest

from coexdbscan import run
from tests.bucket import servers
from tests.bucket.scenes import Prefix, as_if_remote, small_job
from tests.pipeline.rolling import use_threads
from tests.pipeline.runs import windows_of


@pytest.fixture(scope="session")
def endpoint(tmp_path_factory):
    if "COEXDBSCAN_WEED" not in os.environ:
        pytest.importorskip("moto")
    server = servers.seaweed if "COEXDBSCAN_WEED" in os.environ else servers.moto
    with server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def real_server():
    if "COEXDBSCAN_WEED" not in os.environ:
        pytest.skip("COEXDBSCAN_WEED is not set")


@pytest.fixture
def out(endpoint, monkeypatch):
    """An empty prefix. This process runs its tasks in threads, and has only dummy credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in servers.environment(endpoint).items():
        monkeypatch.setenv(name, value)
    as_if_remote(monkeypatch, threads=2)
    return Prefix(endpoint, f"{secrets.token_hex(4)}/clusters.zarr")


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    """Two tiled jobs on the same granules, each with the windows that it gives on disk."""
    folder = tmp_path_factory.mktemp("jobs")
    job = small_job(folder / "granules")
    other = {**job, "clustering": {**job["clustering"], "min_samples": 6}}
    found = []
    with pytest.MonkeyPatch.context() as patch:
        use_threads(patch)
        for number, each in enumerate([job, other]):
            result = run({**each, "output": str(folder / f"{number}.zarr")}, progress=False)
            assert (result.windows["tiles"] > 1).all()
            found.append((each, windows_of(result.path)))
    assert found[0][1] != found[1][1]
    return found
