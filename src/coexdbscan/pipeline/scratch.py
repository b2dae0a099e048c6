"""The scratch folder of a run. It outlives a failure, so that the next run can resume."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from coexdbscan import __version__
from coexdbscan.errors import JobError, NothingKeptError
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.limits import TooManyWindowsError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.metadata import METADATA

_PREFIX = "coexdbscan-scratch-"
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/|:|$)")  # a Path turns s3://a into s3:/a


def scratch_parent(scratch: str | os.PathLike[str] | None, output: Path) -> Path | None:
    """The folder that a `scratch` option names, if any. Raises JobError if it cannot serve."""
    if not scratch:
        return None
    url = _URL.match(os.fspath(scratch))
    if url:
        raise JobError(
            f"scratch: must be a folder that every worker has mounted, not a URL ({url[1]}://...)"
        )
    parent = Path(scratch).expanduser().resolve()
    if parent.is_relative_to(output.resolve()) and not (output / METADATA).exists():
        raise JobError(
            f"scratch: {parent} is inside the output, which must be empty until it has a window. "
            "Choose a folder outside it."
        )
    return parent


@contextmanager
def scratch_folder(
    work: Path, parent: Path | None, identity: Mapping[str, object]
) -> Iterator[Path]:
    """A folder in `parent`, or else in `work`, for this result, job and version alone.

    A link in `work` leads to it, so that a later run can clear it whatever its own options are.
    """
    name = _PREFIX + digest([os.fspath(work), identity, __version__])
    folder, link = (parent or work) / name, work / "scratch"
    if link.is_symlink() and link.readlink() != folder:
        _clear(link)
    if not link.is_symlink():
        link.symlink_to(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except BaseException as error:
        with suppress(OSError):  # spills are of no use to a job that has to change
            must_change = isinstance(error, NothingKeptError | TooManyWindowsError)
            if must_change or not any(folder.glob("spill-*")):
                _clear(link)
        raise
    _clear(link)


def _clear(link: Path) -> None:
    for folder in (link.readlink(), link.with_name(link.readlink().name)):  # it may have moved
        if folder.name.startswith(_PREFIX) and folder.is_dir():
            OnDisk(folder).remove()
    link.unlink()
