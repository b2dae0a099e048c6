import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public reference data; see docs/development.md."""
    if "COEXDBSCAN_DATA" not in os.environ:
        pytest.skip("COEXDBSCAN_DATA is not set")
    return Path(os.environ["COEXDBSCAN_DATA"]).resolve()


@pytest.fixture(scope="session")
def client():
    """A user's own cluster: one worker process with two threads, on loopback."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, memory_limit="4GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
