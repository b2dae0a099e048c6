"""Returning a result to an earlier state."""

from contextlib import suppress
from dataclasses import dataclass

from coexdbscan.errors import CoExDBSCANError, JobError
from coexdbscan.execution.signals import Interruptions
from coexdbscan.granules.listing import take_stock
from coexdbscan.granules.parts import whole_name
from coexdbscan.job.loading import load_reading_job
from coexdbscan.pipeline.listing import load_state
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Catalog, ranked
from coexdbscan.store.commit import State, return_to
from coexdbscan.store.format import Absence, EarlierState, GranuleRecord, Manifest
from coexdbscan.store.history import STATE_SECONDS, read_state
from coexdbscan.store.identity import differences
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import DamagedError
from coexdbscan.store.work import WorkPlace
from coexdbscan.text import counted


@dataclass
class Rollback:
    """What a rollback did.

    Attributes
    ----------
    result, updated : str
        The result, and when the state to which it has returned was written.
    windows, observations : tuple of int
        How many the result had before, and how many it has now.
    changes : list of str
        How the result's job differs from the one that it had before.
    gone : list of str
        The granules that the result no longer has, and that have left the input too.
    pending : int
        How many of its windows are absent or out of date.
    is_redo : bool
        Whether it undid a rollback.
    """

    result: str
    updated: str
    windows: tuple[int, int]
    observations: tuple[int, int]
    changes: list[str]
    gone: list[str]
    pending: int
    is_redo: bool

    def __str__(self) -> str:
        lines = [
            f"{self.result} is as it was at {self.updated}.",
            "windows       {1:,} (from {0:,})".format(*self.windows),
            "observations  {1:,} (from {0:,})".format(*self.observations),
            *([f"pending       {self.pending:,}"] if self.pending else []),
            *(f"job           {change}" for change in self.changes),
        ]
        if self.gone:
            lines.append(
                f"The result no longer has {counted(len(self.gone), 'granule')} that left the "
                f"input, such as {self.gone[0]}."
            )
        command = "rollback" if self.is_redo else "rollback --redo"
        return "\n".join([*lines, f"`coexdbscan {command}` takes this back."])


def roll_back(output: Location, redo: bool) -> Rollback:
    """Restore the latest earlier state or, to `redo`, the latest one that a rollback replaced."""
    _chosen_state(output, read_manifest(output), redo)  # so that no lock is made in vain
    work = WorkPlace(output)
    with Interruptions(), work.writing():
        current = read_manifest(output)
        earlier = _chosen_state(output, current, redo)
        work.clear_up(current)
        state = load_state(output, read_state(output, earlier), is_thorough=True)
        manifest = state.manifest
        damaged = (start for start, window in manifest.windows.items() if not window.inputs)
        manifest.pending = sorted({*manifest.pending, *damaged})
        gone = _gone(output, current, state)
        for name, record in gone.items() if not redo else ():
            if not state.catalog.by_key(record.key):  # so that the hole stays visible
                manifest.missing.setdefault(name, Absence(record.windows))
        return_to(work, current, earlier, state)
    return Rollback(
        result=str(output),
        updated=earlier.updated,
        windows=(len(current.windows), earlier.windows),
        observations=(sum(w.observations for w in current.windows.values()), earlier.observations),
        changes=list(differences(current.identity, manifest.identity)),
        gone=ranked(gone),
        pending=len(manifest.pending),
        is_redo=redo,
    )


def _chosen_state(output: Location, manifest: Manifest, redo: bool) -> EarlierState:
    for state in reversed(manifest.history):
        if state.is_undone == redo:
            return state
    raise JobError(
        f"{output} has no {'undone' if redo else 'earlier'} state. One is kept for up to "
        f"{STATE_SECONDS // 86400} days after a {'rollback' if redo else 'run'} changes the result."
    )


def _gone(output: Location, current: Manifest, state: State) -> dict[str, GranuleRecord]:
    """Return the granules that only the current state has, and that no run could read again."""
    records, present = [], set()
    with suppress(DamagedError):  # which may be the reason for the rollback
        records = [each for each in Catalog(output, current).records.values() if each.kept]
    known = {(each.key, each.fingerprint) for each in state.catalog.records.values()}
    only_now = [record for record in records if (record.key, record.fingerprint) not in known]
    with suppress(CoExDBSCANError):  # a run mends the holes of any granule that it does find
        granules = take_stock(load_reading_job(current.job)).granules if only_now else []
        present = {whole_name(granule.name) for granule in granules}
    return {record.name: record for record in only_now if whole_name(record.name) not in present}
