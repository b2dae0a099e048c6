"""A signal or an error at any line that changes a result loses nothing, and wastes little."""

import errno
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.pipeline.stages import write
from coexdbscan.pipeline.windows.window import Window
from tests.archives import command, ranked
from tests.pipeline.rolling import use_threads
from tests.pipeline.test_nothing_lost import Archive, same

COMMIT_PATH = ("commit.py", "store/history.py", "store/work.py", "store/catalog.py")
CRASH_ON_OPENING = """
import os, signal, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("13.nc"):
        os.kill(os.getpid(), signal.SIGSEGV)

sys.addaudithook(crash)
"""


@contextmanager
def tracing(on_line):
    """Call `on_line` with each line that this thread is about to run in the commit path."""

    def trace(frame, event, argument):
        if event == "line":
            on_line((Path(frame.f_code.co_filename).name, frame.f_lineno))
        return trace if frame.f_code.co_filename.endswith(COMMIT_PATH) else None

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overwrite", "error"),
    [
        (False, SystemExit(143)),
        (False, OSError(errno.EIO, "Input/output error")),
        (True, SystemExit(143)),
    ],
    ids=["SIGTERM", "OSError", "overwrite"],
)
def test_a_failure_at_every_line_of_the_commit_path(tmp_path, monkeypatch, overwrite, error):
    use_threads(monkeypatch)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # no power is cut here
    archive, saved = Archive(tmp_path), tmp_path / "saved"
    for day in range(2):
        archive.put(f"old{day}.nc", archive.rows(day, count=10))
    before = set(ranked(archive.run()).lon)
    for day in range(2):
        archive.purge(f"old{day}.nc")
        archive.put(f"new{day}.nc", archive.rows(day, count=10))
    shutil.copytree(archive.output, saved)
    lines = []
    with tracing(lines.append):
        expected = ranked(archive.run(overwrite=overwrite))
    # Errors strike at each line's first turn, and signals at its last.
    order = list(enumerate(lines))[:: -1 if isinstance(error, OSError) else 1]
    turns = {line: turn for turn, line in order}.values()
    assert len(turns) > 200

    def run_and_fail(turn):
        left = iter(range(turn, -1, -1))

        def fail(line):
            if next(left, None) == 0:
                raise error

        with suppress(SystemExit, CoExDBSCANError), tracing(fail):
            archive.run(overwrite=overwrite)

    for turn in sorted(turns):
        for folder in tmp_path.glob("out.zarr*"):
            shutil.rmtree(folder)
        shutil.copytree(saved, archive.output)
        # In a thread, as Python may never forget an exception that a trace function raised.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(run_and_fail, turn).result()
        assert before <= set(archive.stored().lon), lines[turn]
        same(ranked(archive.run(overwrite=overwrite)), expected)


def test_an_interrupted_overwrite_from_stored_rows_reuses_its_tiles(tmp_path, monkeypatch):
    use_threads(monkeypatch)
    archive, loaded, load_tile = Archive(tmp_path), [], Window.load_tile
    archive.job["tiles"] = {"max_points": 300}
    archive.put("a.nc", archive.rows(0, count=1000))
    archive.run()
    archive.job["clustering"]["eps"] = "300 km"
    expected = archive.fresh()
    archive.purge("a.nc")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(write, "_declare", interrupt)
        archive.run(overwrite=True)
    monkeypatch.setattr(Window, "load_tile", lambda *given: loaded.append(1) or load_tile(*given))
    result = archive.run(overwrite=True)
    assert (result.windows.tiles.item() > 3, loaded) == (True, [])
    same(ranked(result), expected)


@pytest.mark.slow
def test_a_granule_that_kills_its_reader_is_bad_like_any_other(tmp_path, monkeypatch):
    archive = Archive(tmp_path)
    for number in range(20):
        archive.put(f"{number:02}.nc", number // 10)
    (tmp_path / "sitecustomize.py").write_text(CRASH_ON_OPENING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "job.yaml").write_text(json.dumps(archive.job))
    done = command("run", tmp_path / "job.yaml", "--workers", 1, "--skip-unreadable", "--json")
    assert done.returncode == 3, done.stderr
    summary = json.loads(done.stdout)
    assert "13.nc: the process that read it was ended by signal 11" in summary["skipped"]["13.nc"]
    assert (len(summary["skipped"]), summary["observations"]) == (1, 1900)
