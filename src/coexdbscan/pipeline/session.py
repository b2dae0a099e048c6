"""The one way in which every command gets workers and scratch space."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from coexdbscan.errors import JobError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.executor import Threads
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import show_progress
from coexdbscan.execution.stages import Workers
from coexdbscan.pipeline.scratch import scratch_parent
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import Place, locate
from coexdbscan.storage.location import Location
from coexdbscan.store.work import WorkPlace

if TYPE_CHECKING:
    from distributed import Client


class Where(TypedDict, total=False):
    """The options that say where a command runs. `coexdbscan.run` describes them."""

    client: "Client | None"
    workers: int | None
    memory: str | None
    dask: str | PathLike[str] | None
    scheduler: str | None
    scratch: str | PathLike[str] | None
    progress: bool


def placement_of(where: Where) -> Placement:
    for key in where.keys() - Where.__annotations__.keys():
        raise JobError(
            f"there is no option {key}. These say where: {', '.join(Where.__annotations__)}"
        )
    dask = where.get("dask")
    return Placement(
        where.get("client"),
        where.get("workers"),
        where.get("memory"),
        Path(dask) if dask else None,
        where.get("scheduler"),
    )


class Session(NamedTuple):
    workers: Workers
    scratch: Location  # a folder that every worker sees


@contextmanager
def open_session(
    where: Where, scratch: Location, *shared: Location, threads: int | None = None
) -> Iterator[Session]:
    """Start or join the workers, which must see the folders `scratch` and `shared`.

    Given `threads`, the default is that many in this process, and not a local cluster.
    """
    placement = placement_of(where)
    with ExitStack() as stack:
        if threads and placement == Placement():
            progress = stack.enter_context(show_progress(where.get("progress", False)))
            yield Session(Workers(stack.enter_context(Threads(threads)), progress), scratch)
        else:
            progress = stack.enter_context(show_progress(where.get("progress", True)))
            pool = stack.enter_context(connect(placement, [scratch, *shared], progress))
            yield Session(Workers(pool, progress), scratch)


@contextmanager
def temporary_session(where: Where, result: Place, threads: int | None = None) -> Iterator[Session]:
    """A session whose scratch goes afterwards. Workers get it beside `result` by default."""
    result = locate(result)
    parent = scratch_parent(where.get("scratch"), result)
    if parent is None and (not threads or placement_of(where) != Placement()):
        parent = _beside(result, placement_of(where))
    folder = (parent or OnDisk(tempfile.gettempdir())) / f"coexdbscan-{secrets.token_hex(6)}"
    with ExitStack() as stack:
        stack.callback(folder.remove)
        folder.make_folder(parents=True)
        if isinstance(folder, OnDisk):
            folder.path.chmod(0o700)
        yield stack.enter_context(open_session(where, folder, threads=threads))


def _beside(result: Location, placement: Placement) -> Location | None:
    """None stands for this machine's temporary folder, which serves workers that start here."""
    if isinstance(result, OnDisk):
        return OnDisk(next(filter(Path.is_dir, result.path.parents)))
    if placement.is_local:
        return None
    if result.is_read_only:
        raise JobError(
            f"scratch: {result} is read-only, so name a place that all workers can write"
        )
    return WorkPlace(result).lock.folder
