"""Hashing granules' bytes, which alone can tell a copy where observations have no time."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from coexdbscan.errors import GranuleError
from coexdbscan.granules.failures import cause_of, is_from_storage
from coexdbscan.granules.folders import Folders, LocalFolders, folders_of
from coexdbscan.job.paths import without_secrets
from coexdbscan.redaction import redact

if TYPE_CHECKING:
    from coexdbscan.granules.listing import Granule
    from coexdbscan.job.model import Job

_READ_BYTES = 2**22
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


def checksum_batch(
    job: "Job", granules: Sequence["Granule"], skip_unreadable: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Each granule's checksum, and why any could not be read, by name."""
    checksums, skipped = {}, {}
    for granule in granules:
        try:
            checksums[granule.name] = _checksum(granule, job.input.storage_options)
        except Exception as error:
            if not isinstance(error, OSError) and not is_from_storage(error):
                raise
            shown = without_secrets(granule.location)
            skipped[granule.name] = redact(f"{shown}: cannot be read: {cause_of(error)}")
        # Raised here, it does not carry the library's exception, which may hold a secret.
        if skipped and not skip_unreadable:
            raise GranuleError(skipped[granule.name])
    return checksums, skipped


def _checksum(granule: "Granule", options: dict[str, Any]) -> str:
    folders, root = folders_of(granule.location, options)
    paths = [root]
    if granule.is_zarr:
        # Where a web server lists no folder, the metadata and the observations must do.
        metadata = (f"{root}/{name}" for name in _ZARR_METADATA)
        paths = list(_files_below(folders, root)) or list(filter(folders.find, metadata))
    checksums = {}
    for path in paths:
        state = hashlib.sha256()
        with _stream(folders, path) as file:
            for part in iter(partial(file.read, _READ_BYTES), b""):
                state.update(part)
        checksums[path.removeprefix(root)] = state.hexdigest()
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:24]


def _files_below(folders: Folders, folder: str) -> Iterator[str]:
    for entry in folders.entries(folder):
        if entry.is_folder:
            yield from _files_below(folders, entry.path)
        else:
            yield entry.path


def _stream(folders: Folders, path: str) -> BinaryIO:
    if isinstance(folders, LocalFolders):
        return Path(path).open("rb")
    # With no block size, a web server need not serve ranges.
    return folders.fs.open(path + folders.remote.query, "rb", block_size=0)
