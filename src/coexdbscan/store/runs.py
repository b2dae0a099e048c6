"""How the latest runs of a result ended, for whoever monitors it.

The record is a group that the manifest does not name, so a run that commits nothing can still
write it. Nothing that is computed depends on it, so trouble with it never stops a run or a reader.
"""

import json
import signal
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from coexdbscan import __version__
from coexdbscan.errors import CoExDBSCANError, ResultError
from coexdbscan.redaction import redact
from coexdbscan.storage.location import Location
from coexdbscan.store.groups import RUNS, write_group
from coexdbscan.store.metadata import CHECKSUM, read_attributes
from coexdbscan.store.work import WorkPlace
from coexdbscan.text import now

_MOST_RUNS = 50
_MOST_ERROR_CHARACTERS = 2000
_EXIT_CODES = {"complete": 0, "partial": 0, "incomplete": 3}


class RunRecord(NamedTuple):
    """One run.

    Attributes
    ----------
    outcome
        `complete`, `partial` or `incomplete` if it came to its end, and otherwise `failed` or
        `interrupted`. One that could not say stays `running` until the next marks it `killed`.
    error
        The message of a failed run, or the signal of an interrupted one.
    """

    started: str
    host: str
    version: str
    outcome: str = "running"
    ended: str | None = None
    exit_code: int | None = None
    error: str | None = None
    summary: Mapping[str, object] | None = None


class Recorder:
    """The record of the run at work."""

    def __init__(self, work: WorkPlace, is_result: bool) -> None:
        self._work = work
        self.record = RunRecord(now(), socket.gethostname(), __version__)
        self._earlier, self._is_ours = _read(work.output)
        self._has_place = is_result

    def created(self, result: Location) -> None:
        """A first run has nowhere to write until it has committed."""
        self._has_place = True
        self.save(result)

    def save(self, result: Location) -> None:
        """Keep the latest runs, and the last complete one however many have failed since."""
        runs = [
            run._replace(outcome="killed") if run.outcome == "running" else run
            for run in self._earlier
        ]
        runs.append(self.record)
        kept, complete = runs[-_MOST_RUNS:], last_complete(runs)
        if complete and complete not in kept:
            kept[0] = complete
        if self._has_place and self._is_ours and self._work.lock.is_held():
            with suppress(OSError), result.writing() as put:
                write_group(result / RUNS, {RUNS: [run._asdict() for run in kept]}, put)

    def finished(self, outcome: str, summary: Mapping[str, object]) -> None:
        """Say how the run ended: `complete`, `incomplete`, or `partial` for chosen windows.

        The summary is stored for many runs, so it should hold counts and no long list.
        """
        plain = json.loads(json.dumps(dict(summary), default=str))
        self.record = self.record._replace(
            outcome=outcome, exit_code=_EXIT_CODES[outcome], summary=plain
        )


@contextmanager
def recording(work: WorkPlace, is_result: bool) -> Iterator[Recorder]:
    """Record the run in the block, once the output is a result. The caller holds its lock."""
    output = work.output
    recorder = Recorder(work, is_result)
    try:
        recorder.save(output)
        yield recorder
    except BaseException as error:
        recorder.record = _stopped(recorder.record, error)
        raise
    finally:
        recorder.record = recorder.record._replace(ended=now())
        recorder.save(output)


def read_runs(output: Location) -> list[RunRecord]:
    """The recorded runs, oldest first. A damaged record has none."""
    return _read(output)[0]


def _read(output: Location) -> tuple[list[RunRecord], bool]:
    """Also whether the group may be written, as it is not somebody else's."""
    attributes: dict = {CHECKSUM: ""}
    with suppress(OSError, ResultError, KeyError, TypeError):
        attributes = read_attributes(output / RUNS)
        runs: list[dict] = attributes[RUNS]
        return [RunRecord(**{name: run[name] for name in RunRecord._fields}) for run in runs], True
    return [], not attributes.keys().isdisjoint({RUNS, CHECKSUM})


def last_complete(runs: list[RunRecord]) -> RunRecord | None:
    return next((run for run in reversed(runs) if run.outcome == "complete"), None)


class Stop(NamedTuple):
    """How an exception ends a run, as fields of its record."""

    outcome: str
    exit_code: int
    error: str


def stop_of(error: BaseException) -> Stop:
    signals: dict[object, str] = {128 + each: each.name for each in signal.Signals}
    if isinstance(error, KeyboardInterrupt):
        return Stop("interrupted", 128 + signal.SIGINT, "SIGINT")
    if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code in signals:
        return Stop("interrupted", error.code, signals[error.code])
    if isinstance(error, CoExDBSCANError):
        return Stop("failed", error.exit_code, str(error))
    return Stop("failed", 1, redact(f"{type(error).__name__}: {error}"))


def _stopped(record: RunRecord, error: BaseException) -> RunRecord:
    outcome, code, message = stop_of(error)
    return record._replace(outcome=outcome, exit_code=code, error=message[:_MOST_ERROR_CHARACTERS])
