"""Open an HDF5 file without a lock, or tell from its superblock why that fails."""

import io
import os
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import h5py
from h5py import h5f

from coexdbscan.granules.failures import library_call
from coexdbscan.granules.misfits import MisfitError

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUPERBLOCK_BYTES = 128
# By the superblock's version: the byte that holds the size of an address, and the first address.
_FIELDS = {0: (13, 24), 1: (13, 28), 2: (9, 12), 3: (9, 12)}


def open_unlocked(content: str | BinaryIO) -> h5py.File:
    """`content` is a path or a stream. Lustre and NFS often refuse locks, so none is taken."""
    try:
        with library_call():
            return h5py.File(content, "r", locking=False)
    except OSError:
        with Path(content).open("rb") if isinstance(content, str) else nullcontext(content) as file:
            _check_superblock(file)
        if not (isinstance(content, str) and _is_open_in_this_process(content)):
            raise
    # HDF5 shares a file within a process, and all who open it must lock it alike.
    with library_call():
        return h5py.File(content, "r")


def _check_superblock(file: BinaryIO) -> None:
    """Raise MisfitError unless the file is HDF5, and as long as its superblock says."""
    size, start = file.seek(0, io.SEEK_END), 0
    while start < size:
        file.seek(start)
        block = file.read(_SUPERBLOCK_BYTES)
        if block.startswith(_SIGNATURE):
            if len(block) < _SUPERBLOCK_BYTES or size < _stated_size(block):
                raise MisfitError("is truncated. Download it again")
            return
        start = max(512, 2 * start)  # a block of the user's own may come first
    raise MisfitError("is not a netCDF or HDF5 file")


def _stated_size(superblock: bytes) -> int:
    """Return the end of the file, which is the third address. It is 0 for an unknown version."""
    version = superblock[len(_SIGNATURE)]
    if version not in _FIELDS:
        return 0
    width_at, first = _FIELDS[version]
    width = superblock[width_at]
    return int.from_bytes(superblock[first + 2 * width : first + 3 * width], "little")


def _is_open_in_this_process(path: str) -> bool:
    for file in h5f.get_obj_ids(types=h5f.OBJ_FILE):
        with suppress(OSError):  # it may be a stream, or have been deleted
            if Path(path).samefile(os.fsdecode(h5f.get_name(file))):
                return True
    return False
