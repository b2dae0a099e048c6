import os

import pytest
from distributed import Client, LocalCluster


@pytest.fixture
def client():
    """A user's own cluster: one worker with two threads, in this process."""
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            memory_limit="20GB",
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Put a shell program on the PATH. It logs its arguments in NAME.log, a call on each line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, body=""):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >>{name}.log\n{body}\n')
        (tmp_path / name).chmod(0o700)
        return tmp_path / f"{name}.log"

    return install
