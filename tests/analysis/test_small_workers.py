"""Choosing parameters on workers that cannot hold a window."""

import pytest
from distributed import Client, LocalCluster

from coexdbscan import run
from coexdbscan.analysis import suggest_eps, sweep
from coexdbscan.synthetic import write_archive


@pytest.fixture
def small():
    """A task has its thread's share of the memory: 5 MB, enough for a few thousand observations."""
    sizes = {"n_workers": 1, "threads_per_worker": 800, "memory_limit": "4GB"}
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(processes=False, silence_logs=40, **sizes, **addresses) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield {"client": client, "progress": False}


@pytest.mark.slow
def test_sweep_and_suggest_accept_what_run_accepts(small, tmp_path):
    clustering = {"eps": "300 km", "min_samples": 5}
    job = write_archive(tmp_path, 14, 800, job={"clustering": clustering})
    [window] = run(job, **small).records
    assert window.tiles > 1

    [row] = sweep(job, **small).itertuples()
    assert (row.clusters, row.noise) == (window.clusters, window.noise / window.observations)
    found = suggest_eps(job, noise=window.noise / window.observations, **small)
    assert found.eps == pytest.approx(300, rel=0.05)
