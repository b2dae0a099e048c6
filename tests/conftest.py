import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public reference data; see docs/development.md."""
    if "COEXDBSCAN_DATA" not in os.environ:
        pytest.skip("COEXDBSCAN_DATA is not set")
    return Path(os.environ["COEXDBSCAN_DATA"]).resolve()
