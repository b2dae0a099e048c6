"""Writers in a bucket that are killed, paused, raced or failed by the network."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from coexdbscan.errors import LockedError
from coexdbscan.pipeline.status import status
from coexdbscan.storage.locate import locate
from coexdbscan.store.work import WorkPlace
from tests.bucket.scenes import LOCKED, driver
from tests.bucket.servers import proxy
from tests.pipeline.runs import windows_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_server")]

MANIFEST, DRAFT = r"clusters\.zarr/zarr\.json", "coexdbscan-draft"
MOMENTS = {
    "reading": ("put", "spill-", 2),
    "writing a window": ("put", "/label/c", 0),
    "first commit": ("put_over", MANIFEST, 0),
    "second commit": ("put_over", MANIFEST, 1),
    "clearing scratch": ("remove", r"coexdbscan-scratch-\w+$", 0),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_run_resumes_and_leaves_nothing(out, jobs, moment):
    job, expected = jobs[0]
    with driver(job, out.url, signal.SIGKILL, MOMENTS[moment]):
        assert status(out.url)["writer_is_alive"] is False
    done = len(status(out.url)["done"])
    assert done == {"second commit": 1, "clearing scratch": 2}.get(moment, 0)
    assert len(out.run(job).summary.windows) == len(expected) - done
    assert windows_of(out.url) == expected
    assert not out.leftovers()
    assert not status(out.url)["writer"]


def test_a_stopped_overwrite_outlasts_a_nightly_run_and_resumes(out, jobs):
    (old, before), (new, expected) = jobs
    out.run(old)
    with driver(new, out.url, signal.SIGKILL, ("put_over", DRAFT, 1), overwrite=True):
        assert not out.run(old).summary.windows
    assert windows_of(out.url) == before
    assert len(status(out.url)["draft"]["done"]) == 1
    assert len(out.run(new, overwrite=True).summary.windows) == 1
    assert windows_of(out.url) == expected
    assert status(out.url)["draft"] is None
    assert not out.leftovers()


@pytest.mark.parametrize("moment", ["first commit", "second commit"])
def test_a_writer_that_was_paused_past_its_lease_commits_nothing(out, jobs, moment):
    """Its successor has committed nothing either, so the manifest says what it did before."""
    job, expected = jobs[0]
    successor = WorkPlace(locate(out.url))
    with driver(job, out.url, signal.SIGSTOP, MOMENTS[moment]) as paused, successor.writing():
        before = out.objects()
        paused.send_signal(signal.SIGCONT)
        assert paused.wait() == LOCKED
        after = out.objects()
    del before["coexdbscan-lease/zarr.json"]
    assert before.items() <= after.items()
    out.run(job)
    assert windows_of(out.url) == expected
    assert not out.leftovers()


def test_what_a_paused_writer_adds_to_a_finished_result_is_cleared(out, jobs):
    job, expected = jobs[1]
    with driver(jobs[0][0], out.url, signal.SIGSTOP, MOMENTS["reading"]) as paused:
        out.run(job)
        before = out.objects()
        paused.send_signal(signal.SIGCONT)
        assert paused.wait() != 0
    assert before.items() <= out.objects().items()
    assert out.leftovers()
    assert windows_of(out.url) == expected
    out.run(job, overwrite=True)
    assert not out.leftovers()


def test_of_writers_that_start_together_one_gets_the_lease(out):
    def contend(place):
        start.wait()
        with suppress(LockedError), WorkPlace(place, lease="1s").writing():
            end.wait()
            return True
        end.wait()
        return False

    start, end = threading.Barrier(6, timeout=60), threading.Barrier(6, timeout=60)
    with ThreadPoolExecutor(6) as pool:
        for _ in range(2):  # for a new lease, and for one that was given back
            assert sum(pool.map(contend, [locate(out.url)] * 6)) == 1


def test_two_racing_runs_leave_the_result_of_one(out, jobs):
    def attempt(job):
        start.wait()
        with suppress(LockedError):
            return out.run(job, overwrite=True)

    start = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(attempt, [job for job, _ in jobs]))
    winners = [windows for (_, windows), result in zip(jobs, results, strict=True) if result]
    assert windows_of(out.url) in winners
    assert not out.leftovers()


def test_one_request_in_ten_fails(out, jobs, endpoint, monkeypatch):
    with proxy(endpoint, failing=0.1) as faulty:
        monkeypatch.setenv("AWS_ENDPOINT_URL", faulty.endpoint)
        for job, expected in jobs:
            out.run(job, overwrite=True)
            assert windows_of(out.url) == expected
        assert len({fault for _, _, fault in faulty.requests() if fault}) == 3
    assert not out.leftovers()
