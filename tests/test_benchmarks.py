"""Every benchmark runs, on tiny inputs, and its own checks of labels pass. Nothing is timed."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import HOMES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", HOMES)
def test_smoke(name, tmp_path):
    command = [sys.executable, "-m", "benchmarks", name, "--smoke", "--folder", tmp_path]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
    assert printed.count("\n| ") >= 3
