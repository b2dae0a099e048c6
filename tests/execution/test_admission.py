"""Which workers may join a run: those with the driver's code, whatever their clocks say."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509

import coexdbscan
from coexdbscan.errors import WorkerError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.keys import new_keys
from coexdbscan.execution.placement import Placement
from coexdbscan.storage.disk import OnDisk
from tests.execution.tasks import finish, submit
from tests.pipeline.processes import until


@pytest.mark.parametrize("skew", [timedelta(seconds=-15), timedelta(hours=-14), timedelta(days=9)])
def test_the_certificate_is_valid_on_a_node_whose_clock_is_off(skew):
    text = new_keys().get_tls_config_for_role("scheduler")["cert"]
    certificate = x509.load_pem_x509_certificate(text.encode())
    node_time = datetime.now(UTC) + skew
    assert certificate.not_valid_before_utc < node_time < certificate.not_valid_after_utc


@pytest.fixture
def package(tmp_path):
    """A second installation of this code."""
    source = Path(coexdbscan.__file__).parent
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "site" / "coexdbscan", ignore=ignore)


@contextmanager
def only_worker_of(client, package):
    """Replace the cluster's workers by a process that imports this package."""
    client.cluster.scale(0)
    until(lambda: not client.nthreads())
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
    command += ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    with subprocess.Popen(command, env=environment) as worker:
        try:
            yield
        finally:
            worker.kill()


def refusal(client, package, folder):
    with (
        only_worker_of(client, package),
        pytest.raises(WorkerError) as caught,
        connect(Placement(client=client), [OnDisk(folder)]),
    ):
        pass
    return str(caught.value)


@pytest.mark.slow
def test_the_same_code_in_another_folder_is_admitted(client, package, tmp_path):
    (package / ".ipynb_checkpoints").mkdir()
    (package / ".ipynb_checkpoints" / "text-checkpoint.py").write_text("an editor's copy")
    with (
        only_worker_of(client, package),
        connect(Placement(client=client), [OnDisk(tmp_path)]) as pool,
    ):
        submit(pool, lambda: sys.modules["coexdbscan"].__path__)
        assert finish(pool)[1] == [str(package)]


@pytest.mark.slow
def test_other_code_of_the_same_version_is_refused(client, package, tmp_path):
    with (package / "core" / "sphere.py").open("a") as module:
        module.write("RADIUS = 1\n")
    message = refusal(client, package, tmp_path)
    assert message.count(f" {coexdbscan.__version__} (source ") == 2
    assert "install the same code on every node" in message


@pytest.mark.slow
def test_another_version_is_refused(client, package, tmp_path):
    with (package / "__init__.py").open("a") as module:
        module.write("__version__ = '0.0.0'\n")
    assert "has coexdbscan 0.0.0 " in refusal(client, package, tmp_path)


@pytest.mark.slow
def test_a_release_with_other_modules_is_refused(client, package, tmp_path):
    shutil.rmtree(package / "execution")
    message = refusal(client, package, tmp_path)
    assert "No module named 'coexdbscan.execution'" in message
    assert "install the same code on every node" in message
