"""Connecting to an object store, with the credentials that this process finds for itself."""

import os
import threading
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from botocore.credentials import Credentials
    from obstore.store import ClientConfig, ObjectStore, RetryConfig, S3Config, S3Credential

_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_")
_RETRIES: "RetryConfig" = {"max_retries": 12, "retry_timeout": timedelta(minutes=3)}
_connecting = threading.Lock()


def s3_endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")


def client_for(bucket: str, endpoint: str) -> "ObjectStore":
    """`bucket` is a URL without a path. `endpoint` serves for S3 if this process names none."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_SETTINGS))
    with _connecting:
        return _connect(bucket, s3_endpoint() or endpoint, settings, os.getpid())


@lru_cache(maxsize=16)
def _connect(bucket: str, endpoint: str, settings: object, process: int) -> "ObjectStore":
    """`settings` and `process` only keep a client from outliving either."""
    try:
        from obstore.exceptions import BaseError
    except ImportError:
        raise JobError(f"{bucket}: a URL needs pip install 'coexdbscan[remote]'") from None
    try:
        return _new_client(bucket, endpoint)
    except (BaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]  # the rest is for obstore's developers
        raise JobError(f"{bucket}: {cause}") from None


def _new_client(bucket: str, endpoint: str) -> "ObjectStore":
    from obstore.store import HTTPStore, S3Store, from_url

    # Plain HTTP is used only if the URL or the endpoint says so.
    options: ClientConfig = {"allow_http": True, "timeout": "30m", "read_timeout": "60s"}
    if bucket.startswith(("http://", "https://")):
        return HTTPStore(bucket, client_options=options, retry_config=_RETRIES)
    if not bucket.startswith("s3"):
        return from_url(bucket, client_options=options, retry_config=_RETRIES)

    # Everything that we store has checksums of its own.
    config: S3Config = {"unsigned_payload": True, "endpoint": endpoint}
    provider = None
    is_settled = os.environ.keys() & {"AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"}
    if not is_settled or "AWS_PROFILE" in os.environ:
        found = _ask_botocore(config)
        provider = partial(_current, found) if found else None
    if not config["endpoint"]:
        del config["endpoint"]
    return S3Store.from_url(
        bucket,
        config=config,
        client_options=options,
        retry_config=_RETRIES,
        credential_provider=provider,
    )


def _ask_botocore(config: "S3Config") -> "Credentials | None":
    """obstore reads only the environment. botocore also knows profiles, SSO and roles."""
    import botocore.session
    from botocore.exceptions import BotoCoreError

    session = botocore.session.Session()
    try:
        found, profile = session.get_credentials(), session.get_scoped_config()
    except BotoCoreError as error:
        raise ValueError(error) from None
    config["endpoint"] = config["endpoint"] or profile.get("endpoint_url", "")
    if profile.get("region") and not os.environ.keys() & {"AWS_REGION", "AWS_DEFAULT_REGION"}:
        config["region"] = profile["region"]
    if found is None:  # a public bucket needs none
        config["skip_signature"] = True
    return found


def _current(credentials: "Credentials") -> "S3Credential":
    frozen = credentials.get_frozen_credentials()  # which botocore renews 10 minutes ahead
    return {
        "access_key_id": frozen.access_key,
        "secret_access_key": frozen.secret_key,
        "token": frozen.token,
        "expires_at": datetime.now(UTC) + timedelta(minutes=8),
    }
