"""From a URL and its options to a file system of fsspec, and a path in it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.granules.retries import retried
from coexdbscan.job.paths import is_web, links_of
from coexdbscan.storage.cloud_settings import fsspec_options

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_CACHES = ("simplecache", "filecache", "blockcache", "cached")
# fsspec shares instances within a process. These would keep old content, or a dead connection.
_NEVER_SHARED = ("ftp", *_CACHES)
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}


class Remote(NamedTuple):
    """A URL, taken apart: an fsspec file system, a path in it, and what stands around the path."""

    fs: "AbstractFileSystem"
    path: str
    caches: str  # the links of a chain that come before the path's own
    host: str  # such as ftp://user@host, where paths do not include it
    query: str  # of a web address, with its ?
    containers: str  # the links that come after

    def url(self, path: str) -> str:
        """The URL of another path in the same file system."""
        link = self.host + path if self.host else self.fs.unstrip_protocol(path)
        return f"{self.caches}{link}{self.query}{self.containers}"


def locate(url: str, options: Mapping[str, object], endpoint: str = "") -> Remote:
    """Connect to a URL's file system, past any cache in front, which could hide a replacement.

    `endpoint` serves for S3 if neither the options nor this process name one.
    """
    from fsspec.core import url_to_fs

    links = links_of(url)
    protocols = [link.partition("://")[0] for link in links]
    try:
        fs, path = retried(lambda: url_to_fs(url, **_keywords(protocols, options, endpoint)))
    except ImportError as error:
        package = next((_PACKAGES[p] for p in protocols if p in _PACKAGES), "'coexdbscan[remote]'")
        raise JobError(f"input.granules: {error}. Try: pip install {package}") from None
    caches = ""
    while protocols.pop(0) in _CACHES:
        fs = fs.fs
        caches += f"{links.pop(0)}::"
    link, *containers = links
    host = query = ""
    if is_web(link):
        path = link.partition("?")[0]
        query = link.removeprefix(path)
    elif "host" in fs.storage_options:
        host = "/".join(link.split("/")[:3])
        path = link.removeprefix(host)
    return Remote(fs, path, caches, host, query, "".join(f"::{each}" for each in containers))


def _keywords(protocols: list[str], options: Mapping[str, object], endpoint: str) -> dict[str, Any]:
    """fsspec's options for each link of a chain. Those under no protocol are for the first."""
    from fsspec import available_protocols

    known = {*available_protocols(), *protocols}
    nested = {k: v for k, v in options.items() if k in known and isinstance(v, Mapping)}
    keywords = {protocol: dict(nested.get(protocol, {})) for protocol in protocols}
    keywords[protocols[0]] |= {key: value for key, value in options.items() if key not in nested}
    for protocol, own in keywords.items():
        if protocol in _NEVER_SHARED:
            own["skip_instance_cache"] = True
        if protocol in ("http", "https"):
            from coexdbscan.granules.folders.web import connect

            own.setdefault("get_client", connect)
    return {name: fsspec_options(name, own, endpoint) for name, own in keywords.items()}
