"""obstore's clients, and how long they wait.

Only a transfer that stalls should time out. obstore's `read_timeout` does that for a download, as
each byte restarts it. But it also runs while a request's body is being sent, so an upload gets a
client that waits longer. On Linux, the kernel ends a connection that takes no bytes for 30 seconds.
"""

import threading
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING

from coexdbscan.errors import JobError
from coexdbscan.storage.cloud_settings import environment_key, obstore_options

if TYPE_CHECKING:
    from obstore.store import ObjectStore, RetryConfig

STALL_SECONDS = 60.0
_BYTES_PER_STALL = 2**19  # what the slowest upload sends in the time that a stall may last
_RETRIES: "RetryConfig" = {"max_retries": 12, "retry_timeout": timedelta(minutes=3)}
_connecting = threading.Lock()


def upload_seconds(size: int, stall_seconds: float) -> float:
    """Return how long to wait for the answer to an upload. Few lengths mean few clients."""
    factor = 1
    while size > factor * _BYTES_PER_STALL:
        factor *= 4
    return factor * stall_seconds


def client_for(bucket: str, endpoint: str, wait_seconds: float) -> "ObjectStore":
    """Return a client for a URL without a path. `endpoint` serves if this process names none."""
    key = environment_key()
    with _connecting:
        return _connect(bucket, endpoint, wait_seconds, key)


@lru_cache(maxsize=64)
def _connect(bucket: str, endpoint: str, wait_seconds: float, key: object) -> "ObjectStore":
    """`key` only keeps a client from outliving its settings."""
    try:
        from obstore.exceptions import BaseError
        from obstore.store import HTTPStore, from_url
    except ImportError:
        raise JobError(f"{bucket}: a URL needs pip install 'coexdbscan[remote]'") from None
    try:
        options = obstore_options(bucket, endpoint)
        options["client_options"] = options.get("client_options", {}) | {
            "allow_http": True,  # which is used only if the URL or the endpoint says so
            "read_timeout": timedelta(seconds=wait_seconds),
            "timeout": timedelta(days=365),  # of a whole request. It cannot be turned off.
        }
        # `from_url` would take a web address at a cloud's host for a bucket, and send it keys.
        connect = HTTPStore if bucket.startswith(("http://", "https://")) else from_url
        return connect(bucket, retry_config=_RETRIES, **options)
    except (BaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]  # the rest is for obstore's developers
        raise JobError(f"{bucket}: {cause}") from None
