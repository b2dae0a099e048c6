"""Repeating a request that failed for a passing reason."""

import asyncio
import errno
import random
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from coexdbscan.granules.failures import library_call

T = TypeVar("T")

ATTEMPTS = 8
FIRST_WAIT = 0.1  # seconds. It doubles with each attempt.
_LONGEST_WAIT = 300
_PATIENCE = 120  # seconds after which a third failure is the last
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504, *range(520, 525))
# By name, because aiohttp and botocore are optional. botocore has its own ConnectionError.
_BROKEN = {
    *("ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"),
    *("HTTPClientError", "IncompleteReadError"),
}


@library_call()
def retried(request: Callable[[], T]) -> T:
    """Make a request until it succeeds, or raise OSError if it fails for good or too often."""
    backoff = _Backoff()
    while True:
        try:
            return request()
        except Exception as error:
            wait = backoff.after(error)
            if wait is None:
                raise
        time.sleep(wait)


async def retried_async(request: Callable[[], Awaitable[T]]) -> T:
    backoff = _Backoff()
    while True:
        try:
            return await request()
        except Exception as error:
            wait = backoff.after(error)
            if wait is None:
                raise
        await asyncio.sleep(wait)


def cut_short() -> OSError:
    """The error for an answer with fewer bytes than were due. It is retried."""
    return ConnectionResetError(errno.ECONNRESET, "the server sent only part of what was asked")


class _Backoff:
    def __init__(self) -> None:
        self.failures, self.began = 0, time.monotonic()

    def after(self, error: Exception) -> float | None:
        """The seconds to wait before another attempt. None if there should be none."""
        self.failures += 1
        is_late = self.failures >= 3 and time.monotonic() - self.began > _PATIENCE
        if self.failures >= ATTEMPTS or is_late:
            return None
        wait = FIRST_WAIT * 2 ** (self.failures - 1) * random.uniform(0.5, 1)
        causes = list(_causes(error))
        for cause in causes:
            status, headers = _answer_in(cause)
            if status:
                return _asked_wait(headers, wait) if status in _PASSING_STATUSES else None
        if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
            return None
        if any(isinstance(e, socket.gaierror) and e.errno != socket.EAI_AGAIN for e in causes):
            return None
        kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
        return wait if kinds & _BROKEN else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _answer_in(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    """The status and headers of the answer that aiohttp or botocore raised an error for."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        answer = response.get("ResponseMetadata", {})
        return answer.get("HTTPStatusCode"), answer.get("HTTPHeaders", {})
    return getattr(error, "status", None), getattr(error, "headers", None) or {}


def _asked_wait(headers: Mapping[str, str], otherwise: float) -> float:
    text = headers.get("retry-after", "").strip()
    with suppress(ValueError):
        seconds = (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
        return min(max(seconds, 0), _LONGEST_WAIT)
    return otherwise
