"""Choose the kind of folders for a path or URL."""

from collections.abc import Mapping

from coexdbscan.granules.folders.local import Folders
from coexdbscan.granules.folders.remote import RemoteFolders, WebFolders
from coexdbscan.granules.folders.s3 import S3Folders
from coexdbscan.granules.folders.urls import Remote, locate
from coexdbscan.job.paths import is_url, is_web


def remote_folders(remote: Remote) -> RemoteFolders:
    if "s3" in remote.fs.protocol and not remote.fs.version_aware:
        return S3Folders(remote)
    return WebFolders(remote) if is_web(remote.path) else RemoteFolders(remote)


def folders_of(location: str, options: Mapping[str, object]) -> tuple[Folders, str]:
    """The folders that hold `location`, and its path among them."""
    if not is_url(location):
        return Folders(), location.rstrip("/")
    remote = locate(location, options)
    return remote_folders(remote), remote.path.rstrip("/")
