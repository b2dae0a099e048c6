"""The work place of a result in a bucket.

Nothing can be moved there, so tasks write each group at its final key, where readers ignore it
until a manifest names it. A group's name ends in a checksum of itself, by which a later run knows
what to clear up.
"""

import re
import secrets
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

import google_crc32c

from coexdbscan.errors import LockedError, ResultError
from coexdbscan.storage.bucket import InBucket, Versioned
from coexdbscan.storage.locate import locate
from coexdbscan.storage.location import Location
from coexdbscan.store.bucket.lease import Lease
from coexdbscan.store.groups import GROUP_FILE
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import METADATA
from coexdbscan.store.work import SCRATCH_PREFIX, WorkPlace

_LEASE, _DRAFT, _SCRATCH = "coexdbscan-lease", "coexdbscan-draft", "coexdbscan-work"
_MARKER = re.compile(r"\.marker-[0-9a-f-]+")
_NO_DRAFT = b'{"zarr_format": 3, "node_type": "group"}'  # Zarr's tools open each group they list


def _check_digits(text: str) -> str:
    return f"{google_crc32c.value(text.encode(errors='replace')):08x}"


def _blank() -> bytes:
    """White space that differs each time, as an object's version may be a digest of its bytes."""
    return bytes(secrets.choice(b" \t") for _ in range(64))


def _content(found: Versioned | None) -> bytes:
    """Of a manifest. Empty if there is none, or only what stands for none."""
    content = found.data.strip() if found else b""
    return b"" if content == _NO_DRAFT else content


def _is_ours(name: str) -> bool:
    return bool(_MARKER.fullmatch(name)) or (
        len(name) > 8 and name[-8:] == _check_digits(name[:-8])
    )


@dataclass(frozen=True)
class _Draft(InBucket):
    """It shares the result's keys, but for its manifest."""

    def __str__(self) -> str:
        return f"{super().__str__()}/{_DRAFT}"

    def __truediv__(self, name: str) -> InBucket:  # type: ignore[override]
        result = InBucket(self.bucket, self.key, self.endpoint)
        return result / _DRAFT / name if name == METADATA else result / name


class BucketWork(WorkPlace):
    def __init__(self, output: InBucket, lease: str | None = None) -> None:
        self.output = self.staging = self._output = output
        self.draft = self._draft = _Draft(output.bucket, output.key, output.endpoint)
        self.folder = output / _SCRATCH
        self._lease = Lease(output / _LEASE / METADATA, str(output), lease)
        self._names: list[str] | None = None
        self._made: list[str] = []
        self._lacks_draft = False  # as far as is known, under the lock

    def locked(self) -> AbstractContextManager[object]:
        return self._lease.holding(self.existing_manifest, self._fence)

    def _fence(self) -> None:
        """Give each manifest a new version, for which no commit that is under way was made.

        A blank one stands for none.
        """
        for root, empty in ((self._output, b""), (self._draft, _NO_DRAFT)):
            file = root / METADATA
            while True:
                old = file.get_versioned()
                if file.put_over(old, (old.data if old else empty + _blank()) + b"\n"):
                    break

    def is_held(self) -> bool:
        return self._lease.is_held

    def holder(self) -> str:
        return self._lease.look()[1].holder

    def _listed(self) -> list[str]:
        """What the output held when this was first asked, since the lock was taken."""
        if self._names is None or not self.is_held():
            names = [] if self._output.is_read_only else self._output.names()
            self._names = names if self.is_held() else None
            return names
        return self._names

    def is_vacant(self) -> bool:
        others = set(self._listed()) - {_LEASE, _DRAFT, _SCRATCH}
        if METADATA in others and not (self._output / METADATA).get().strip():
            others.remove(METADATA)
        # Some servers go on listing a folder after its last object is deleted.
        foreign = (name for name in others if not _is_ours(name) and (self.output / name).exists())
        return not any(foreign) and not self._output.is_read_only

    def has_been_used(self) -> bool:
        return _LEASE in self._listed()

    def first_root(self) -> Location:
        return self.output

    def new_name(self, stem: str) -> str:
        name = f"{stem}-{secrets.token_hex(4)}"
        self._made.append(name + _check_digits(name))
        return self._made[-1]

    def replace_manifest(self, root: Location, old: bytes | None, new: bytes) -> bool:
        """Whoever takes the lease after its renewal here changes the version that was read."""
        file = (self._draft if root == self.draft else self._output) / METADATA
        self._lacks_draft &= root != self.draft
        found = file.get_versioned()
        if _content(found) != (old or b"").strip():
            return False
        self._lease.renew()
        if file.put_over(found, new):
            return True
        self._lease.renew()  # to say so, if that is the cause
        return False

    def has_draft(self) -> bool:
        if self._lacks_draft or _DRAFT not in self._listed():
            self._lacks_draft = self.is_held()
            return False
        is_there = bool(_content((self._draft / METADATA).get_versioned()))
        self._lacks_draft = not is_there and self.is_held()
        return is_there

    def remove_draft(self) -> None:
        """Its groups go with the next sweep. A deletion can have no condition, and blanking can."""
        file = self._draft / METADATA
        found = None if self._lacks_draft else file.get_versioned()
        if _content(found):
            self._lease.renew()
            file.put_over(found, _NO_DRAFT + _blank())

    def sweep(self, wanted: Collection[str], retired: Collection[str]) -> None:
        draft = self.read_draft()
        kept = {*wanted, *(draft.groups() if draft else ())}
        self._remove([n for n in self._listed() if n not in kept and (_is_ours(n) or n in retired)])

    def _remove(self, groups: list[str]) -> None:
        """They were listed before this renewal, so none is a later holder's."""
        if groups:
            self._lease.renew()
            self._output.map(self._remove_group, groups)

    def _remove_group(self, name: str) -> None:
        group = self._output / name
        if all(GROUP_FILE.fullmatch(path.rpartition("/")[2]) for path in group.file_paths()):
            group.remove()

    def close(self, is_tidy: bool) -> None:
        if self._made and is_tidy:
            with suppress(LockedError, OSError, ResultError):  # the next run clears up
                kept = self._groups_of(self.draft) | self._groups_of(self.output)
                self._remove([name for name in self._made if name not in kept])

    def _groups_of(self, root: Location) -> set[str]:
        file = (self._draft if root == self.draft else self._output) / METADATA
        if not _content(file.get_versioned()):
            return set()
        manifest = read_manifest(root)
        return {*manifest.groups(), *manifest.retired}

    def noted_scratch(self) -> list[Location]:
        """Also what a former writer's tasks wrote after their folder was cleared.

        A run that needs no scratch spares itself the request.
        """
        if not self._lease.terms.scratch:
            return []
        noted = [locate(self._lease.terms.scratch)]
        strays = self.folder.names() if _SCRATCH in self._listed() else []
        return noted + [self.folder / name for name in strays if name.startswith(SCRATCH_PREFIX)]

    def note_scratch(self, folder: Location | None) -> None:
        self._lease.renew(scratch=str(folder or ""))
