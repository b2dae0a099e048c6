"""Transfers that are slow or stall, and conditional writes whose answers are lost."""

from dataclasses import replace

import pytest

from coexdbscan.errors import LockedError
from coexdbscan.storage.locate import locate
from coexdbscan.store.locks.lease import Lease
from tests.storage.servers import STEP


@pytest.fixture
def file(server):
    return replace(locate("s3://bucket/key"), stall_seconds=0.5)


@pytest.mark.parametrize("is_conditional", [False, True])
def test_an_upload_that_moves_may_take_longer_than_a_stall(server, file, is_conditional):
    server.pause, content = 0.02, bytes(50 * STEP)
    file.put_over(None, content) if is_conditional else file.put(content)
    assert server.objects == {"/bucket/key": content}
    assert len(server.requests) == 1


def test_a_download_that_moves_may_take_longer_than_a_stall(server, file):
    server.pause, server.objects["/bucket/key"] = 0.02, bytes(50 * STEP)
    assert file.get() == bytes(50 * STEP)


def test_a_request_that_stalls_is_made_again(server, file):
    server.faults = ["ignored", None, "ignored"]
    file.put(b"one")
    assert (file.get(), server.faults) == (b"one", [])


@pytest.mark.parametrize("fault", ["unanswered", "ignored"])
def test_a_conditional_write_outlasts_a_silent_server(server, file, fault):
    first = file.put_over(None, b"one")
    server.faults = [fault] * 4
    second = file.put_over(first, b"two")
    assert second == file.get_versioned()
    assert second.data == b"two"
    assert file.put_over(first, b"three") is None


@pytest.fixture
def held(server, file):
    """A lease whose last renewal was stored, though its holder saw only failures."""
    lease = Lease(file, "the result", "1h")
    with lease.holding(check=lambda: None, fence=lambda: None):
        before = file.get()
        server.faults = ["unanswered", "denied"]
        with pytest.raises(PermissionError):
            lease.renew()
        assert file.get() != before
        yield lease


def test_a_lease_goes_on_after_a_renewal_whose_answer_was_lost(held):
    held.renew(scratch="here")
    assert held.is_held
    assert held.look()[1].scratch == "here"


def test_a_lease_that_is_taken_after_such_a_renewal_stays_taken(held, file):
    file.put(b"another holder's")
    with pytest.raises(LockedError, match="taken over"):
        held.renew()
    assert file.get() == b"another holder's"
