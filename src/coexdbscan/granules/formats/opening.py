"""Open a granule with the library for its format."""

import io
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from tempfile import NamedTemporaryFile
from typing import BinaryIO, cast

from coexdbscan.errors import CoExDBSCANError, GranuleError, JobError, MissingExtraError
from coexdbscan.granules.failures import cause_of, is_from_storage
from coexdbscan.granules.formats import compressed
from coexdbscan.granules.formats.granule_file import GranuleFile
from coexdbscan.granules.formats.remote_file import open_remote
from coexdbscan.granules.formats.tables.opening import open_table
from coexdbscan.granules.formats.with_companions import OpenCompanion, WithCompanions, blaming
from coexdbscan.granules.frames import Partition
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.misfits import (
    MisfitError,
    TableQuestionError,
    UnclearTableError,
    UndeclaredFillError,
)
from coexdbscan.job.paths import is_url, without_secrets

_HEAD_BYTES = 512
_COPY_BYTES = 8 * 2**20
_HDF4 = b"\x0e\x03\x13\x01"


@contextmanager
def open_granule(granule: Granule, options: Mapping[str, object]) -> Iterator[GranuleFile]:
    """Open a granule. What is wrong with it, in the body too, becomes an error that names it.

    That is a GranuleError, which a run may skip, or a JobError if only the job can settle it.
    A bug of ours passes through as it is.
    """
    shown = without_secrets(granule.location)
    failure: CoExDBSCANError
    try:
        with ExitStack() as stack:
            yield _with_companions(granule, options, stack)
        return
    except UndeclaredFillError as error:
        failure = JobError(f"{shown}: {error}")
    except TableQuestionError as error:
        failure = UnclearTableError(f"{shown}: {error}", str(error), error.answers)
    except MisfitError as error:
        failure = GranuleError(f"{shown}: {error}")
    except OSError as error:
        if not is_from_storage(error):
            raise
        failure = GranuleError(f"{shown}: cannot be read: {cause_of(error)}")
    try:
        raise failure from None
    finally:
        # Dask would pickle the library's exception too. It may refuse, or hold a secret.
        failure.__context__ = None


def _with_companions(
    granule: Granule, options: Mapping[str, object], stack: ExitStack
) -> GranuleFile:
    file, companions = _open(granule, options, stack), {}
    for name, companion, problem in granule.companions:
        if companion is None:
            raise MisfitError(f"its companion {name} {problem}")
        shown = without_secrets(companion.location)
        with blaming(shown):
            companions[name] = OpenCompanion(_open(companion, options, stack), shown)
    return WithCompanions(file, companions) if companions else file


def _open(granule: Granule, options: Mapping[str, object], stack: ExitStack) -> GranuleFile:
    if granule.dataset is not None:
        from coexdbscan.granules.formats.dataset import DatasetFile

        return DatasetFile(granule.dataset)
    if granule.frame is not None:
        from coexdbscan.granules.formats.tables.frame import FrameTable

        frame = granule.frame
        return FrameTable(frame.compute() if isinstance(frame, Partition) else frame)
    if granule.window:
        from coexdbscan.granules.formats.result_window import open_window

        return stack.enter_context(open_window(granule.location, granule.window, granule.endpoint))
    if granule.is_zarr:
        from coexdbscan.granules.formats.zarr_store import ZarrFile

        return ZarrFile(granule.location, options, granule.endpoint)
    remote = is_url(granule.location)
    stream = stack.enter_context(
        open_remote(granule, options) if remote else Path(granule.location).open("rb", 0)  # noqa: SIM115
    )
    head = stream.read(_HEAD_BYTES)
    is_compressed = head.startswith(compressed.SIGNATURES)
    table = None if is_compressed else open_table(granule, stream, head, stack)
    if table:
        return table
    _refuse_other_formats(head)
    if granule.part:
        raise MisfitError(
            "is not the plain table that its suffix says, so it cannot be read in parts. "
            "Correct its suffix, or set `table: {split: false}` under input"
        )
    if is_compressed:
        return _open(_unpacked(granule, stream, head, stack), options, stack)
    if head.startswith(_HDF4):
        return _open_hdf4(_copied(stream, stack) if remote else granule.location, stack)
    if head.startswith(b"CDF"):
        from coexdbscan.granules.formats.netcdf3 import open_netcdf3

        path = _copied(stream, stack) if remote else granule.location
        return stack.enter_context(open_netcdf3(path))
    from coexdbscan.granules.formats.hdf5 import open_hdf5

    return stack.enter_context(open_hdf5(stream if remote else granule.location))


def _unpacked(granule: Granule, stream: BinaryIO, head: bytes, stack: ExitStack) -> Granule:
    """The same granule in a temporary file, which has the suffix of what was compressed."""
    suffix = PurePath(re.sub(r"(?i)\.(gz|bz2)$", "", granule.name)).suffix
    file = stack.enter_context(NamedTemporaryFile(prefix="coexdbscan-", suffix=suffix))  # noqa: SIM115
    # The decompressors ask for a few kB at a time, which would be a request each.
    buffered = io.BufferedReader(cast(io.RawIOBase, stream), _COPY_BYTES)
    compressed.unpack(buffered, head, file)
    size = file.tell()
    file.seek(0)
    if file.read(_HEAD_BYTES).startswith(compressed.SIGNATURES):
        raise MisfitError("is compressed twice. Unpack it first")
    return granule._replace(location=file.name, size=size)


def _copied(stream: BinaryIO, stack: ExitStack) -> str:
    file = stack.enter_context(NamedTemporaryFile(prefix="coexdbscan-"))  # noqa: SIM115
    stream.seek(0)
    shutil.copyfileobj(stream, file, _COPY_BYTES)
    file.flush()
    return file.name


def _open_hdf4(path: str, stack: ExitStack) -> GranuleFile:
    try:
        from coexdbscan.granules.formats.hdf4 import open_hdf4
    except ImportError:
        raise MissingExtraError.of("HDF4 needs pyhdf", "hdf4") from None
    return stack.enter_context(open_hdf4(path))


def _refuse_other_formats(head: bytes) -> None:
    if not head:
        raise MisfitError("is an empty file. Download it again")
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html")):
        raise MisfitError("is a web page, probably a login or error page. Download it again")
    if head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar":
        raise MisfitError("is a zip or tar archive. Unpack it first")
