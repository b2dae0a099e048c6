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
