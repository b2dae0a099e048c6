"""The lock of a result in a bucket: a lease, and conditional writes of the manifests.

A writer may stand still until its lease runs out, and then go on. So a commit reads the manifest's
version, renews the lease, and writes only over that version. Whoever takes over an expired lease
first gives each manifest a new version, which foils any commit that is under way.
"""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager

from coexdbscan.storage.bucket import InBucket, Versioned
from coexdbscan.storage.locate import locate
from coexdbscan.storage.location import Location
from coexdbscan.store.locks.lease import Lease
from coexdbscan.store.locks.lock import SCRATCH_PREFIX, Lock, Writer
from coexdbscan.store.metadata import METADATA

_LEASE, _DRAFT, _SCRATCH = "coexdbscan-lease", "coexdbscan-draft", "coexdbscan-work"
_NO_DRAFT = b'{"zarr_format": 3, "node_type": "group"}'  # Zarr's tools open each group they list


class BucketLock(Lock):
    """`check` may refuse the output before a first lease is written there."""

    names_in_output = (_LEASE, _DRAFT, _SCRATCH)

    def __init__(self, output: InBucket, duration: str | None, check: Callable[[], object]) -> None:
        self._output, self._check = output, check
        self.folder, self.draft = output / _SCRATCH, output / _DRAFT
        self._draft_file = output / _DRAFT / METADATA
        self._lease = Lease(output / _LEASE / METADATA, str(output), duration)

    def holding(self) -> AbstractContextManager[None]:
        return self._lease.holding(self._check, self._fence)

    def _fence(self) -> None:
        """Give each manifest a new version. A blank one stands for none."""
        for file, empty in ((self._output / METADATA, b""), (self._draft_file, _NO_DRAFT)):
            while True:
                old = file.get_versioned()
                if file.put_over(old, (old.data if old else empty + _blank()) + b"\n"):
                    break

    def is_held(self) -> bool:
        return self._lease.is_held

    def confirm(self) -> None:
        self._lease.renew()

    def writer(self) -> Writer | None:
        return self._lease.watch()

    def has_been_used(self) -> bool:
        return not self._output.is_read_only and (self._output / _LEASE).exists()

    def replace_manifest(self, folder: Location, old: bytes | None, new: bytes) -> bool:
        file = self._draft_file if folder == self.draft else self._output / METADATA
        found = file.get_versioned()
        if _content(found) != (old or b"").strip():
            return False
        self.confirm()
        if file.put_over(found, new):
            return True
        self.confirm()  # to say so, if that is the cause
        return False

    def has_draft(self) -> bool:
        return not self._output.is_read_only and bool(_content(self._draft_file.get_versioned()))

    def remove_draft(self) -> None:
        """A deletion can have no condition, and blanking can."""
        found = self._draft_file.get_versioned()
        self.confirm()
        self._draft_file.put_over(found, _NO_DRAFT + _blank())

    def noted_scratch(self) -> list[Location]:
        """This includes what a former writer's tasks wrote after their folder was cleared."""
        if not self._lease.terms.scratch:  # so a run that needs no scratch makes no request
            return []
        strays = (name for name in self.folder.names() if name.startswith(SCRATCH_PREFIX))
        return [locate(self._lease.terms.scratch), *(self.folder / name for name in strays)]

    def note_scratch(self, folder: Location | None) -> None:
        self._lease.renew(scratch=str(folder or ""))


def _blank() -> bytes:
    """Return white space that differs each time, as a version may be a digest of the bytes."""
    return bytes(secrets.choice(b" \t") for _ in range(64))


def _content(found: Versioned | None) -> bytes:
    """Return a manifest's bytes, which are empty if there is none, or only what stands for none."""
    content = found.data.strip() if found else b""
    return b"" if content == _NO_DRAFT else content
