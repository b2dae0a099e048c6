"""Running a job from Python."""

from collections.abc import Sequence
from datetime import date, timedelta
from os import PathLike
from typing import TYPE_CHECKING, Unpack

from coexdbscan.api.result import Result
from coexdbscan.execution.progress import say
from coexdbscan.job.loading import JobLike
from coexdbscan.pipeline.forecast import Forecast, forecast
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.rollback import Rollback, roll_back
from coexdbscan.pipeline.run import run as update
from coexdbscan.pipeline.session import Where
from coexdbscan.storage.locate import locate

if TYPE_CHECKING:
    from distributed import Client


def run(
    job: JobLike,
    client: "Client | None" = None,
    *,
    workers: int | None = None,
    memory: str | None = None,
    dask: str | PathLike[str] | None = None,
    scheduler: str | None = None,
    scratch: str | PathLike[str] | None = None,
    overwrite: bool = False,
    prune: bool = False,
    forget: str | Sequence[str] = (),
    forget_before: str | date | timedelta | None = None,
    forget_history: bool = False,
    skip_unreadable: bool = False,
    since: str | date | None = None,
    until: str | date | None = None,
    scratch_limit: str | int | None = None,
    progress: bool = True,
) -> Result:
    """Bring a job's result up to date, doing only what is needed, and return it.

    Parameters
    ----------
    job : path or dict
        The path of a job file, or the same content as a dict.
    client : distributed.Client, optional
        A Dask client to run on. Without one, a cluster is started and closed.
    workers : int, optional
        How many workers to start. The default for a local cluster is one per core.
    memory : str, optional
        Each of those workers' memory, such as "4GB".
    dask : path, optional
        A Dask configuration file, such as one of `cluster_configs/`.
    scheduler : str, optional
        The address of a running Dask scheduler.
    scratch : path or URL, optional
        A folder that every worker sees, or a place in a bucket. The default is beside the output.
    overwrite : bool
        Build the result anew, even if a different job made it. If only the clustering or
        features changed, this uses the stored observations.
    prune : bool
        Remove from the result, or from its chosen windows, every granule that has left the input.
    forget : str or list of str
        Remove only those of them whose names match one of these globs.
    forget_before : str, datetime or timedelta, optional
        Drop for good the windows that end by this date. An age, such as "90d", counts back from
        the start of the newest stored window, or from now if that is earlier.
    forget_history : bool
        Free the room of all earlier states at once, and keep none for this run.
    skip_unreadable : bool
        Record unreadable granules and go on. The next run tries them again.
    since, until : str or datetime, optional
        Do only the windows that start from `since` and before `until`.
    scratch_limit : str or int, optional
        The most scratch space to use, such as "50GB".
    progress : bool
        Show progress and the closing summary, which is also `result.summary`.
    """
    job = load_job(job)
    where = Where(
        client=client,
        workers=workers,
        memory=memory,
        dask=dask,
        scheduler=scheduler,
        scratch=scratch,
        progress=progress,
    )
    request = Request.of(
        overwrite=overwrite,
        prune=prune,
        forget=forget,
        forget_before=forget_before,
        forget_history=forget_history,
        skip_unreadable=skip_unreadable,
        since=since,
        until=until,
        scratch_limit=scratch_limit,
    )
    summary = update(job, where, request)
    if progress:
        say(str(summary))
    result = Result(locate(summary.output), job=None if summary.postponed else job)
    result.summary = summary
    return result


def dry_run(
    job: JobLike,
    *,
    overwrite: bool = False,
    prune: bool = False,
    forget: str | Sequence[str] = (),
    forget_before: str | date | timedelta | None = None,
    forget_history: bool = False,
    since: str | date | None = None,
    until: str | date | None = None,
    **where: Unpack[Where],
) -> Forecast:
    """Say what `run` would read, recompute and remove with these options, and change nothing.

    New granules are opened for their times alone: in this process, unless `where` names workers.
    """
    request = Request.of(
        overwrite=overwrite,
        prune=prune,
        forget=forget,
        forget_before=forget_before,
        forget_history=forget_history,
        since=since,
        until=until,
    )
    return forecast(load_job(job), where, request)


def rollback(result: str | PathLike[str], *, redo: bool = False) -> Rollback:
    """Undo the last run that changed a result. Each further call goes one state further back.

    With `redo`, undo the last rollback instead. Return what has changed, which prints as a message.
    """
    return roll_back(locate(result, "result", to_write=True), redo)
