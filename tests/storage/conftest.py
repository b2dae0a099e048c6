import os
from contextlib import ExitStack

import pytest

from tests.bucket.servers import environment
from tests.storage.servers import serving


@pytest.fixture
def serve(monkeypatch):
    """Starts an S3 server, at which this process is then pointed, with dummy keys."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)

    def start(tls=None):
        server = stack.enter_context(serving(tls))
        for name, value in environment(server.url).items():
            monkeypatch.setenv(name, value)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def server(serve):
    return serve()
