"""Where compiled code is kept: on disk for later processes, and in memory to pass to others.

An entry's name covers all that its code depends on. So entries never go stale, and those of any
number of processes and machines can be put together.
"""

import os
import queue
import secrets
import stat
import tempfile
import threading
import warnings
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

_UNKEPT = (
    "Kernels are compiled anew each time, as there is no folder to keep them in. "
    "Set NUMBA_CACHE_DIR to one that you can write."
)
_held: dict[str, bytes] = {}
_offered: queue.SimpleQueue[str] = queue.SimpleQueue()
_is_quiet = threading.Event()


@cache
def folder() -> Path | None:
    """The usual folder or, if that cannot be written, a private one among the temporary files."""
    return _usual_folder() if _is_writable(_usual_folder()) else _private_folder()


def _usual_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir(), "coexdbscan")


def _is_writable(path: Path) -> bool:
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return os.access(path, os.W_OK)


def _private_folder() -> Path | None:
    """Entries are code, so nobody else may be able to write the folder, or to put another there."""
    if not hasattr(os, "getuid"):
        return None
    try:
        path = Path(tempfile.gettempdir(), f"coexdbscan-kernels-{os.getuid()}")
        path.mkdir(0o700, exist_ok=True)
        own, parent = path.lstat(), path.parent.stat().st_mode
    except OSError:
        return None
    is_private = own.st_uid == os.getuid() and own.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700
    is_fixed = parent & stat.S_ISVTX or not parent & (stat.S_IWGRP | stat.S_IWOTH)
    return path if is_private and is_fixed and _is_writable(path) else None


def load(name: str) -> bytes | None:
    """A folder that cannot be written is still read, as that of a container's image."""
    for place in filter(None, (_usual_folder(), folder())):
        if name not in _held:
            with suppress(OSError):
                _held[name] = _read(place / name)
                offer([name])
    return _held.get(name)


def _checksum(entry: bytes) -> bytes:
    return zlib.crc32(entry, 1).to_bytes(4)


def _read(file: Path) -> bytes:
    """Files are not synced, so a crash may leave one damaged. That one is deleted."""
    content = file.read_bytes()
    if content[:4] != _checksum(content[4:]):
        file.unlink()
        raise FileNotFoundError(file)
    return content[4:]


def save(entries: Mapping[str, bytes]) -> bool:
    """Keep entries, and say whether they will outlast this process."""
    _held.update(entries)
    place = folder()
    if place is None:
        return False
    draft = place / f".{secrets.token_hex(8)}"
    try:
        for name, entry in entries.items():
            if not (place / name).exists():
                place.mkdir(0o700, exist_ok=True)  # in case it was deleted
                draft.write_bytes(_checksum(entry) + entry)
                draft.replace(place / name)
    except OSError:  # a full disk costs time, and is no reason to stop
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def warn_of_loss(always: bool = False) -> None:
    """Say that entries were not kept, unless this process has said so or was told not to."""
    if always or not _is_quiet.is_set():
        keep_quiet()
        warnings.warn(_UNKEPT, RuntimeWarning, stacklevel=1)


def keep_quiet() -> None:
    """For workers, whose driver speaks for them all."""
    _is_quiet.set()


def held() -> list[str]:
    """The names of all that this process has loaded or saved."""
    return list(_held)


def offer(names: Iterable[str]) -> None:
    """Note entries that other processes may lack."""
    for name in names:
        _offered.put(name)


def take_offered() -> dict[str, bytes]:
    entries = {}
    with suppress(queue.Empty):
        while True:
            name = _offered.get_nowait()
            if entry := load(name):
                entries[name] = entry
    return entries
