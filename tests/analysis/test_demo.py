"""The first thing that a new user runs."""

import shlex
import subprocess
import sys

import pytest
from matplotlib.image import imread
from sklearn.metrics import adjusted_rand_score

from coexdbscan import open_result
from tests.archives import command, ranked

PLAIN_INSTALL = (
    "import sys; sys.modules['matplotlib'] = None; from coexdbscan.cli import main; main()"
)


def without_matplotlib(*arguments, cwd):
    arguments = [sys.executable, "-c", PLAIN_INSTALL, *arguments]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=cwd, check=False)


@pytest.mark.slow
def test_before_and_after_installing_the_extra(tmp_path):
    folder = tmp_path / "my demo"
    done = without_matplotlib("demo", folder.name, "--workers", "1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "pip install 'coexdbscan[plot]'" in done.stdout
    assert not (folder / "map.png").exists()
    result = open_result(folder / "clusters.zarr")
    table = ranked(result)
    score = adjusted_rand_score(table.truth.astype(int), table.label)
    assert score >= 0.95
    assert f"truth is {score:.2f}" in done.stdout
    assert len(result.tiles()) > 1

    refused = without_matplotlib("report", result.path, cwd=tmp_path)
    assert refused.returncode == 1
    assert refused.stderr.count("\n") == 1
    assert "need matplotlib" in refused.stderr

    again = command("demo", folder.name, cwd=tmp_path)
    assert again.returncode == 0, again.stderr
    assert imread(folder / "map.png").std() > 0.1
    steps = [shlex.split(line, comments=True) for line in again.stdout.splitlines()[-5:-1]]
    for program, *arguments in steps:
        assert program == "coexdbscan"
        assert command(*arguments, cwd=tmp_path).returncode == 0


def test_a_users_own_job_is_left_alone(tmp_path):
    (tmp_path / "job.yaml").write_text("mine")
    done = command("demo", tmp_path)
    assert done.returncode == 2
    assert "choose another folder" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
