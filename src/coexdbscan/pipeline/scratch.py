"""The scratch folder of a run. It outlives a failure, so that the next run can resume."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from coexdbscan import __version__
from coexdbscan.errors import NothingKeptError
from coexdbscan.pipeline.files import remove
from coexdbscan.pipeline.store.manifest import digest

_PREFIX = "coexdbscan-scratch-"


@contextmanager
def scratch_folder(work: Path, parent: Path | None, identity: dict[str, Any]) -> Iterator[Path]:
    """A folder in `parent`, or else in `work`, for this result, job and version alone.

    A link in `work` leads to it, so that a later run can clear it whatever its own options are.
    """
    name = _PREFIX + digest([os.fspath(work), identity, __version__])
    folder, link = (parent.resolve() if parent else work) / name, work / "scratch"
    if link.is_symlink() and link.readlink() != folder:
        _clear(link)
    if not link.is_symlink():
        link.symlink_to(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except BaseException as error:
        with suppress(OSError):  # spills are of no use to a job that has to change
            if isinstance(error, NothingKeptError) or not any(folder.glob("spill-*")):
                _clear(link)
        raise
    _clear(link)


def _clear(link: Path) -> None:
    for folder in (link.readlink(), link.with_name(link.readlink().name)):  # it may have moved
        if folder.name.startswith(_PREFIX) and folder.is_dir():
            remove(folder)
    link.unlink()
