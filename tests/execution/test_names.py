"""Tasks are known by their stage and window, on Dask's dashboard and in errors."""

import os
import re
import subprocess
import sys
import traceback
from collections import defaultdict

import pytest
from distributed import SchedulerPlugin

from coexdbscan import run
from coexdbscan.execution.connection import connect
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.stages import Workers, once
from coexdbscan.storage.disk import OnDisk
from coexdbscan.synthetic import write_archive
from coexdbscan.text import window_title

# A bug of ours, on the driver and every worker, that shows only when a window is planned.
BUG = """
import coexdbscan.pipeline.stages.plan

planned = coexdbscan.pipeline.stages.plan._plan

def _plan(recipe, window, files):
    return 1 / 0 if window.size > 1000 else planned(recipe, window, files)

_plan.__module__ = planned.__module__
coexdbscan.pipeline.stages.plan._plan = _plan
"""


class Subjects(SchedulerPlugin):
    """The subjects in the keys of each of the scheduler's task prefixes."""

    def __init__(self, scheduler):
        self.scheduler, self.of = scheduler, defaultdict(set)
        scheduler.add_plugin(self)

    def transition(self, key, start, finish, *args, **details):
        if finish == "memory":
            self.of[self.scheduler.tasks[key].prefix.name].add(key[1])


def two_tiled_windows(folder):
    return write_archive(folder, 4, 2000, per_window=2, job={"tiles": {"max_points": 3000}})


def test_prefixes_are_stages_and_keys_name_windows(tmp_path, client):
    subjects = Subjects(client.cluster.scheduler)
    result = run(two_tiled_windows(tmp_path), client=client, progress=False)
    titles = {window_title(record.start, True) for record in result.records}
    stages = ["plan", "cluster", "merge", "write"]
    assert subjects.of.keys() - {"start", "compile"} == {"read", *stages}
    assert len(titles) == 2
    assert [subjects.of[stage] for stage in stages] == [titles] * 4
    assert all(list(tmp_path.rglob(name)) for name in subjects.of["read"])


def test_an_error_names_stage_and_subject_and_no_secret(tmp_path, client):
    subjects = Subjects(client.cluster.scheduler)
    url = "https://me:hunter2@127.0.0.1/a.nc?token=hunter2"
    with connect(Placement(client=client), [OnDisk(tmp_path)]) as pool:
        with pytest.raises(ZeroDivisionError) as caught:
            Workers(pool, Progress()).run_one(url, once("read", lambda: 1 / 0))
        assert subjects.of["read"] == {"https://127.0.0.1/a.nc"}
    shown = "".join(traceback.format_exception(caught.value))
    assert "in the read task of https://127.0.0.1/a.nc:" in shown
    assert "hunter2" not in shown


def test_the_command_lines_traceback_names_stage_and_window(tmp_path):
    job = two_tiled_windows(tmp_path / "archive")
    (tmp_path / "sitecustomize.py").write_text(BUG)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [sys.executable, "-m", "coexdbscan", "run", job, "--workers", "1"],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert re.search(r"in the plan task of the window of \d{4}-\d\d-\d\d", done.stderr), done.stderr
    assert done.stderr.endswith("ZeroDivisionError: division by zero\n")
