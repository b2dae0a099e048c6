"""From a path or a URL, as users give it, to its storage."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from coexdbscan.errors import JobError
from coexdbscan.storage.bucket import InBucket
from coexdbscan.storage.cloud_settings import s3_settings
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.location import Location

Place = str | os.PathLike[str] | Location
# A Path turns s3://a into s3:/a, and gs:// into gs:. fsspec chains schemes with ::.
_URL = re.compile(r"(?s)((?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+):(?:/+|$)([^/]*)/?(.*)")
_SCHEMES = {
    **{"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"},
    **{name: name for name in ("az", "abfs", "abfss", "http", "https")},
}


def locate(place: Place, field: str = "", to_write: bool = False) -> Location:
    """Raises JobError, naming `field`, for a URL that cannot serve."""
    if isinstance(place, Location):
        return place
    url = _URL.fullmatch(os.fspath(place))
    if not url:
        return OnDisk(Path(place).expanduser().resolve())
    scheme, host, key = _SCHEMES.get(url[1].lower()), url[2], url[3].strip("/")
    prefix = f"{field}: " if field else ""
    if not scheme or not host:
        raise JobError(
            f"{prefix}give a path, or a URL such as s3://bucket/name, gs://... or az://..."
        )
    is_web = scheme.startswith("http")
    if is_web and to_write:
        raise JobError(f"{prefix}a web address is read-only. Give a path, or s3://, gs:// or az://")
    if (
        ("@" in host and not scheme.startswith("abfs"))
        or "?" in key
        or (":" in host and not is_web)
    ):
        raise JobError(
            f"{prefix}the URL may have no user or query. Put credentials in the environment"
        )
    if {"", ".", ".."} & {*key.split("/")} and key:
        raise JobError(f"{prefix}the URL may have no empty, . or .. part")
    endpoint = s3_settings().endpoint if scheme == "s3" else ""
    return InBucket(f"{scheme}://{host}", unquote(key) if is_web else key, endpoint)
