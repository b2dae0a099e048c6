"""One writer for each result in a bucket. Its lease ends when it stops renewing it.

No clocks are compared. A newcomer watches the lease, and takes it if it stays the same for as long
as it says that it lasts. Every write is conditional, so of two who try, one fails.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from coexdbscan.errors import JobError, LockedError, ResultError
from coexdbscan.storage.bucket import InBucket, Versioned
from coexdbscan.store.metadata import decode_metadata, encode_group
from coexdbscan.store.work import this_writer

_RENEWALS = 6  # in the time that a lease lasts


class Terms(NamedTuple):
    """What a lease says. The last two outlast their holder, for the next."""

    holder: str = ""
    seconds: float = 0.0
    scratch: str = ""
    is_fenced: bool = True  # against the commits of holders whose leases ran out


def _seconds() -> float:
    import dask.config
    from dask.utils import parse_timedelta

    value = dask.config.get("coexdbscan.lease", "30s")
    with suppress(IndexError, KeyError, TypeError, ValueError):
        if parse_timedelta(value) > 0:
            return parse_timedelta(value)
    raise JobError(f"coexdbscan.lease: expected a duration such as 30s, not {value!r}")


class Lease:
    def __init__(self, file: InBucket, result: str) -> None:
        self._file, self._result = file, result
        self._renewing = threading.Lock()
        self._held: Versioned | None = None
        self.terms = Terms()

    @property
    def is_held(self) -> bool:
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

    @contextmanager
    def holding(self, check: Callable[[], object], fence: Callable[[], None]) -> Iterator[None]:
        """`check` may refuse a place with no lease yet. `fence` must foil a former holder."""
        self._acquire(check)
        ended = threading.Event()
        threading.Thread(target=self._keep, args=[ended], daemon=True).start()
        try:
            if not self.terms.is_fenced:
                fence()
                self.renew(is_fenced=True)
            yield
        finally:
            ended.set()
            with suppress(LockedError, OSError):  # or else it runs out
                self.renew(holder="")
            self._held = None

    def _acquire(self, check: Callable[[], object]) -> None:
        seconds = _seconds()
        found, terms = self.look()
        if found is None:
            check()
        ends = time.monotonic() + terms.seconds
        while terms.holder and time.monotonic() < ends:
            time.sleep(min(1.0, terms.seconds / _RENEWALS / 2))
            before, (found, terms) = found, self.look()
            if terms.holder and found != before:
                raise self._taken(terms)
        is_fenced = terms.is_fenced and not terms.holder
        self.terms = Terms(this_writer(), seconds, terms.scratch, is_fenced)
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
                self.renew()

    def renew(self, **changes: Any) -> None:
        """Make sure that nobody has taken the lease so far, or raise LockedError."""
        with self._renewing:
            terms = self.terms._replace(**changes)
            if self._held:
                self._held = self._file.put_over(self._held, self._encoded(terms))
            if self._held is None:
                raise LockedError(
                    f"{self._result} was taken over by another run, as this one stood still for "
                    f"over {terms.seconds:g} s. It has committed nothing since."
                )
            self.terms = terms
