"""The one source of a process's cloud settings, for granules, results and scratch alike.

Granules are read through fsspec, and results and scratch through obstore. Left alone, each library
reads its own choice of variables and files, so the two could reach different servers. Here the
settings are found once, and spelled out for each. For S3 they come from botocore's session, as for
AWS's own tools.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from botocore.credentials import Credentials
    from obstore.store import S3Credential

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "STORAGE_EMULATOR_HOST", "REQUESTS_CA_BUNDLE", "HOME")
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_TRUE = ("1", "true", "on", "yes", "y")
# s3fs's options by which a job gives its granules credentials of their own, or none.
_CREDENTIAL_OPTIONS = {"anon", "key", "username", "aws_access_key_id", "signature_version"}


def environment_key() -> tuple[object, ...]:
    """Return a key for caches, which changes with the cloud's variables and after a fork."""
    names = (name for name in os.environ if name.startswith(_PREFIXES))
    return os.getpid(), *((name, os.environ[name]) for name in names)


def s3_settings() -> "S3Settings":
    return _s3_settings(environment_key())


@lru_cache(maxsize=4)
def _s3_settings(key: object) -> "S3Settings":
    return S3Settings()


class S3Settings:
    """How this process reaches S3. `endpoint` is "" for AWS itself, and so is an unset `region`."""

    def __init__(self) -> None:
        try:
            from botocore.session import Session
        except ImportError:
            raise JobError("an s3:// URL needs pip install 'coexdbscan[remote]'") from None
        with _as_job_error():
            self._session = Session()
            setting = self._session.get_config_variable
            self.region: str = _variable("AWS_REGION") or setting("region") or ""
            self.ca_bundle: str = setting("ca_bundle") or _variable("REQUESTS_CA_BUNDLE")
            self.is_virtual_hosted = (setting("s3") or {}).get("addressing_style") == "virtual"
            self.endpoint = self._find_endpoint()

    def _find_endpoint(self) -> str:
        """Look in botocore's order. It tells its own choice only by building a whole client."""
        profile = self._session.get_scoped_config()
        services = self._session.full_config.get("services", {}).get(profile.get("services"), {})
        in_file = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url", "")
        endpoint = _variable(*_ENDPOINT_VARIABLES) or in_file
        if endpoint and self._session.get_config_variable("ignore_configured_endpoint_urls"):
            return self.aws_endpoint  # named, or obstore would heed the variable after all
        return endpoint

    @property
    def aws_endpoint(self) -> str:
        return f"https://s3.{self.region or 'us-east-1'}.amazonaws.com"

    @cached_property
    def credentials(self) -> "Credentials | None":
        """None if requests go unsigned, as a public bucket allows. The search can take seconds."""
        if _variable("AWS_SKIP_SIGNATURE").lower() in _TRUE:
            return None
        with _as_job_error():
            return self._session.get_credentials()

    def current_keys(self) -> "S3Credential":
        """Return the keys for obstore. It asks again before botocore's can run out."""
        assert self.credentials
        frozen = self.credentials.get_frozen_credentials()  # which are renewed 10 minutes ahead
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=8),
        }


@contextmanager
def _as_job_error() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError

    try:
        yield
    except BotoCoreError as error:
        raise JobError(f"the AWS settings cannot be used: {error}") from None


def _variable(*names: str) -> str:
    """Return the first of these environment variables that is set, or ""."""
    return next(filter(None, map(os.environ.get, names)), "")


def obstore_options(bucket: str, driver_endpoint: str) -> dict[str, Any]:
    """Return the keywords of `obstore.store.from_url` for a URL such as s3://name.

    `driver_endpoint` serves for S3 if this process names no endpoint.
    """
    scheme, _, name = bucket.partition("://")
    if scheme == "s3":
        return _obstore_s3(name, driver_endpoint)
    if scheme == "gs":
        host = _variable("STORAGE_EMULATOR_HOST")
        url = host if "://" in host else f"http://{host}"
        return {"config": {"base_url": url}} if host not in ("", "default") else {}
    return {"config": _azure_connection()} if scheme in ("az", "abfs", "abfss") else {}


def _obstore_s3(name: str, driver_endpoint: str) -> dict[str, Any]:
    settings = s3_settings()
    endpoint = settings.endpoint or driver_endpoint
    config: dict[str, object] = {
        "region": settings.region or "us-east-1",
        "skip_signature": settings.credentials is None,
        "unsigned_payload": True,  # everything that we store has checksums of its own
    }
    if settings.is_virtual_hosted:
        config["virtual_hosted_style_request"] = True
        endpoint = endpoint.replace("://", f"://{name}.", 1)
    if endpoint:
        config["endpoint"] = endpoint
    client_options = {}
    if settings.ca_bundle and not endpoint.startswith("http://"):
        try:
            client_options["root_certificate"] = Path(settings.ca_bundle).expanduser().read_bytes()
        except OSError as error:
            raise JobError(f"the CA bundle {settings.ca_bundle}: {error.strerror}") from None
    return {
        "config": config,
        "client_options": client_options,
        "credential_provider": settings.current_keys if settings.credentials else None,
    }


def _azure_connection() -> dict[str, str]:
    """Return obstore's configuration for the connection string, which only adlfs reads itself."""
    pairs = (p.partition("=") for p in _variable("AZURE_STORAGE_CONNECTION_STRING").split(";"))
    given = {name.strip().lower(): value.strip() for name, _, value in pairs}
    account, endpoint = given.get("accountname"), given.get("blobendpoint")
    if account and not endpoint and "endpointsuffix" in given:
        protocol = given.get("defaultendpointsprotocol", "https")
        endpoint = f"{protocol}://{account}.blob.{given['endpointsuffix']}"
    if endpoint and not account:  # as with a shared access signature
        account = endpoint.partition("://")[2].partition(".")[0]
    config = {
        "account_name": account,
        "account_key": given.get("accountkey"),
        "sas_key": given.get("sharedaccesssignature"),
        "endpoint": endpoint,
        "use_emulator": given.get("usedevelopmentstorage"),
    }
    return {key: value for key, value in config.items() if value}


def fsspec_options(protocol: str, own: Mapping[str, Any], driver_endpoint: str) -> dict[str, Any]:
    """Return a job's `own` options for an fsspec protocol, with the settings that they leave open.

    `driver_endpoint` serves for S3 if neither the job nor this process names an endpoint.
    """
    if protocol in ("gs", "gcs"):
        key_file = _variable("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH")
        return {"token": key_file, **own} if key_file else dict(own)
    if protocol not in ("s3", "s3a") or own.get("profile") or own.get("session"):
        return dict(own)
    settings, options = s3_settings(), dict(own)
    client = dict(own.get("client_kwargs") or {})
    given = {*own, *client, *(own.get("config_kwargs") or {})}
    endpoint = settings.endpoint or driver_endpoint
    if endpoint and "endpoint_url" not in given:
        options["endpoint_url"] = endpoint
    if settings.region and "region_name" not in given:
        options["client_kwargs"] = client | {"region_name": settings.region}
    if not given & _CREDENTIAL_OPTIONS and settings.credentials is None:
        options["anon"] = True
    return options
