"""A lease on a result in a bucket, which ends when its holder stops renewing it.

No clocks are compared. A newcomer watches the lease, and takes it if it stays the same for as long
as it says that it lasts. Every write is conditional, so of two who try, one fails.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from coexdbscan.errors import JobError, LockedError, ResultError
from coexdbscan.storage.bucket import InBucket, Versioned
from coexdbscan.store.locks.lock import Writer, this_writer
from coexdbscan.store.metadata import decode_metadata, encode_group

_RENEWALS = 6  # in the time that a lease lasts
_MOST_SECONDS = 86400
_LEAST_STALL_SECONDS = 5
_MOST_WATCHED_SECONDS = 30  # by one who only asks whether the holder lives


class Terms(NamedTuple):
    """What a lease says. The last two outlast their holder, for the next."""

    holder: str = ""
    seconds: float = 0.0
    scratch: str = ""
    is_fenced: bool = True  # against the commits of holders whose leases ran out


def _seconds(value: str | None) -> float:
    import dask.config
    from dask.utils import parse_timedelta

    if value is None:
        value = dask.config.get("coexdbscan.lease", "30s")
    with suppress(IndexError, KeyError, TypeError, ValueError):
        if 0 < parse_timedelta(value) <= _MOST_SECONDS:
            return parse_timedelta(value)
    raise JobError(f"coexdbscan.lease: expected a duration such as 30s, up to 1d, not {value!r}")


class Lease:
    def __init__(self, file: InBucket, result: str, duration: str | None) -> None:
        self._file, self._result, self._duration = file, result, duration
        self._written = 0.0  # by the wall clock, which goes on while a machine sleeps
        self._is_store_tested = False
        self._renewing = threading.Lock()
        self._held: Versioned | None = None
        self._unanswered: set[bytes] = set()  # renewals that failed, but may have been stored
        self.terms = Terms()

    @property
    def is_held(self) -> bool:
        """After a standstill, this asks the store."""
        if self._held and abs(time.time() - self._written) > self.terms.seconds / 2:
            try:
                self._write()
            except (LockedError, OSError):
                return False
        return self._held is not None

    def look(self) -> tuple[Versioned | None, Terms]:
        found = self._file.get_versioned()
        if found is None:
            return None, Terms()
        try:
            terms = decode_metadata(found.data, self._file)["attributes"]["lease"]
            return found, Terms(*(terms[name] for name in Terms._fields))
        except (KeyError, ResultError, TypeError):
            raise JobError(f"output: {self._file} is needed, but holds something else") from None

    def watch(self) -> Writer | None:
        """Return the holder, if there is one. It is dead if it renews nothing in half a lease."""
        found, terms = self.look()
        seconds = min(terms.seconds / 2, _MOST_WATCHED_SECONDS)
        latest, terms = self._await_change(found, terms, seconds)
        if not terms.holder:
            return None
        is_known = latest != found or seconds == terms.seconds / 2
        return Writer(terms.holder, latest != found if is_known else None)

    def _await_change(
        self, found: Versioned | None, terms: Terms, seconds: float
    ) -> tuple[Versioned | None, Terms]:
        """Look at a lease that has a holder until it changes, or the time is up."""
        latest, ends = found, time.monotonic() + seconds
        while terms.holder and latest == found and time.monotonic() < ends:
            time.sleep(min(1.0, terms.seconds / _RENEWALS / 2))
            latest, terms = self.look()
        return latest, terms

    @contextmanager
    def holding(self, check: Callable[[], object], fence: Callable[[], None]) -> Iterator[None]:
        """`check` may refuse a place before it is changed. `fence` must foil a former holder."""
        self._acquire(check)
        ended = threading.Event()
        threading.Thread(target=self._keep, args=[ended], daemon=True).start()
        try:
            if not self.terms.is_fenced:
                self.renew()
                fence()
                self.renew(is_fenced=True)
            yield
        finally:
            ended.set()
            with suppress(LockedError, OSError):  # or else it runs out
                self._write(holder="")
            self._held = None

    def _acquire(self, check: Callable[[], object]) -> None:
        seconds = _seconds(self._duration)
        # A renewal that gets no answer must be given up in time for another to keep the lease.
        stall_seconds = min(max(seconds / 3, _LEAST_STALL_SECONDS), self._file.stall_seconds)
        self._file = replace(self._file, stall_seconds=stall_seconds)
        found, terms = self.look()
        if found is None or terms.holder or not terms.is_fenced:
            check()
        before, (found, terms) = found, self._await_change(found, terms, terms.seconds)
        if terms.holder and found != before:
            raise self._taken(terms)
        is_fenced = terms.is_fenced and not terms.holder
        self.terms = Terms(this_writer(), seconds, terms.scratch, is_fenced)
        self._written = time.time()
        self._held = self._file.put_over(found, self._encoded(self.terms))
        if self._held is None:
            raise self._taken(self.look()[1])

    def _taken(self, terms: Terms) -> LockedError:
        return LockedError(f"{self._result} is being written by {terms.holder or 'another run'}")

    def _encoded(self, terms: Terms) -> bytes:
        return encode_group({"lease": terms._asdict(), "renewal": secrets.token_hex(8)})

    def _keep(self, ended: threading.Event) -> None:
        while not ended.wait(self.terms.seconds / _RENEWALS):
            with suppress(LockedError, OSError):  # the next commit finds out
                self._write()

    def renew(self, **changes: str | bool) -> None:
        """Make sure that nobody has taken the lease so far, or raise LockedError."""
        earlier = self._held
        self._write(**changes)
        if not self._is_store_tested:
            self._test_store(earlier)

    def _test_store(self, outdated: Versioned | None) -> None:
        """Some stores take a write whatever its condition, which would let two writers in."""
        with self._renewing:
            for impossible in (outdated, None):
                written = self._file.put_over(impossible, self._encoded(self.terms))
                if written:
                    self._held = written
                    raise JobError(
                        f"output: the store of {self._result} ignores conditional writes, so it "
                        "cannot keep a second writer out. Upgrade it, or choose another output."
                    )
        self._is_store_tested = True

    def _write(self, **changes: Any) -> None:
        with self._renewing:
            terms, began = self.terms._replace(**changes), time.time()
            if self._held:
                self._held = self._replace(self._held, self._encoded(terms))
            if self._held is None:
                raise LockedError(
                    f"{self._result} was taken over by another run, as this one stood still for "
                    f"over {terms.seconds:g} s. It has committed nothing since."
                )
            self.terms, self._written = terms, began

    def _replace(self, held: Versioned, data: bytes) -> Versioned | None:
        """Write over this holder's last renewal, even one of which it never heard.

        Return None if the lease is another's. No two renewals have the same bytes.
        """
        earlier = self._unanswered.copy()
        self._unanswered.add(data)
        written = self._file.put_over(held, data)
        while written is None and earlier:
            found = self._file.get_versioned()
            if found is None or found.data not in earlier:
                break
            earlier.remove(found.data)
            written = self._file.put_over(found, data)
        self._unanswered.clear()
        return written
