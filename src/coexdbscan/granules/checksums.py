"""Hashing granules' bytes, which alone can tell a copy where observations have no time."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import partial

from coexdbscan.errors import GranuleError
from coexdbscan.granules.failures import cause_of
from coexdbscan.granules.folders.local import Folders
from coexdbscan.granules.folders.opening import folders_of
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import part_suffix
from coexdbscan.granules.retries import retried
from coexdbscan.job.model import Job
from coexdbscan.job.paths import without_secrets
from coexdbscan.redaction import redact

_READ_BYTES = 2**22
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


def checksum_batch(
    job: Job, granules: Sequence[Granule], skip_unreadable: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Each granule's checksum, and why any could not be read, by name."""
    checksums, skipped = {}, {}
    for granule in granules:
        try:
            checksums[granule.name] = _checksum(granule, job.input.storage_options)
        except OSError as error:
            shown = without_secrets(granule.location)
            skipped[granule.name] = redact(f"{shown}: cannot be read: {cause_of(error)}")
        # Raised here, it does not carry the library's exception, which may hold a secret.
        if skipped and not skip_unreadable:
            raise GranuleError(skipped[granule.name])
    return checksums, skipped


def _checksum(granule: Granule, options: Mapping[str, object]) -> str:
    # Equal parts of one table or store are no copies of each other.
    part = part_suffix(granule.name)
    if granule.dataset is not None or granule.frame is not None:
        return hashlib.sha256(f"{granule.fingerprint}{part}".encode()).hexdigest()[:24]
    folders, root = folders_of(granule.location, options, granule.endpoint)
    paths = [root]
    if granule.is_zarr:
        # Where a web server lists no folder, the metadata and the observations must do.
        files = list(folders.files_below(root)) or folders.find_in(root, _ZARR_METADATA)
        paths = [file.path for file in files]
    checksums = {p.removeprefix(root): retried(partial(_hashed, folders, p)) for p in paths}
    if part:
        checksums["part"] = part
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:24]


def _hashed(folders: Folders, path: str) -> str:
    state = hashlib.sha256()
    with folders.stream(path) as file:
        for part in iter(partial(file.read, _READ_BYTES), b""):
            state.update(part)
    return state.hexdigest()
