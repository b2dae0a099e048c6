"""Choose the kind of folders for a path or URL."""

import re
from collections.abc import Mapping

from coexdbscan.granules.folders.local import Folders
from coexdbscan.granules.folders.remote import RemoteFolders, WebFolders
from coexdbscan.granules.folders.s3 import S3Folders
from coexdbscan.granules.folders.urls import Remote, locate
from coexdbscan.granules.granule import Granule
from coexdbscan.job.paths import is_url, is_web
from coexdbscan.storage.cloud_settings import s3_settings

_ON_S3 = re.compile(r"(^|::)s3a?://")


def remote_folders(remote: Remote) -> RemoteFolders:
    if "s3" in remote.fs.protocol and not remote.fs.version_aware:
        return S3Folders(remote)
    return WebFolders(remote) if is_web(remote.path) else RemoteFolders(remote)


def folders_of(
    location: str, options: Mapping[str, object], endpoint: str = ""
) -> tuple[Folders, str]:
    """The folders that hold `location`, and its path among them."""
    if not is_url(location):
        return Folders(), location.rstrip("/")
    remote = locate(location, options, endpoint)
    return remote_folders(remote), remote.path.rstrip("/")


def with_endpoints(granules: list[Granule]) -> list[Granule]:
    """Give granules on S3 this process's endpoint, as a result has it, for workers with none."""
    if not any(_ON_S3.search(granule.location) for granule in granules):
        return granules
    endpoint = s3_settings().endpoint
    return [granule._replace(endpoint=endpoint) for granule in granules]
