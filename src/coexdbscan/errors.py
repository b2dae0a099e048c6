"""Errors that a user can mend. The command line prints them without a traceback."""

from coexdbscan.redaction import redact


class CoExDBSCANError(Exception):
    """A failure whose message names the field or file, and the cause. It holds no URL's secrets."""

    exit_code = 1

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(arg) if isinstance(arg, str) else arg for arg in args))


class JobError(CoExDBSCANError, ValueError):
    """The job or an option is wrong, or does not fit the result that it would update."""

    exit_code = 2


class ConstraintError(JobError):
    """A constraint has a bad parameter, cannot be compiled, or raised an exception."""


class NothingKeptError(JobError):
    """The granules are empty, or the job drops all their observations."""


class GranuleError(CoExDBSCANError):
    """A granule cannot be read as the job describes it."""


class MissingExtraError(CoExDBSCANError, ImportError):
    """The work needs a library that a plain install lacks."""

    @classmethod
    def of(cls, need: str, extra: str) -> "MissingExtraError":
        return cls(f"{need}. Install it with: pip install 'coexdbscan[{extra}]'")


class ResultError(CoExDBSCANError):
    """A folder is not a whole result that this version can open."""


class ScratchError(CoExDBSCANError):
    """The scratch folder or the output cannot be written, or does not hold what was put there."""


class TooLargeError(CoExDBSCANError):
    """A tile, island or window cannot fit in a worker's memory."""


class WorkerError(CoExDBSCANError):
    """The Dask workers are missing, unfit for the run, or no longer making progress."""


class TaskKilledWorkerError(WorkerError):
    """A task was lost with its workers, and then killed processes that ran nothing else.

    Attributes
    ----------
    cause : str
        How the last process ended, such as "was ended by signal 11 (Segmentation fault)".
    task : Task
        The task, as it was submitted to the executor.
    """

    def __init__(self, message: str, cause: str = "", task: object = None) -> None:
        super().__init__(message)
        self.cause, self.task = cause, task


class LockedError(CoExDBSCANError):
    """Another run is writing the same result."""

    exit_code = 4
