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
from coexdbscan.text import counted, start_text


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
    damaged : list of str
        The starts of the windows that are left out, as the state had lost some of their files.
    is_redo : bool
        Whether it undid a rollback.
    """

    result: str
    updated: str
    windows: tuple[int, int]
    observations: tuple[int, int]
    changes: list[str]
    gone: list[str]
    damaged: list[str]
    is_redo: bool

    def __str__(self) -> str:
        lines = [
            f"{self.result} is as it was at {self.updated}.",
            "windows       {1:,} (from {0:,})".format(*self.windows),
            "observations  {1:,} (from {0:,})".format(*self.observations),
            *(f"job           {change}" for change in self.changes),
        ]
        if self.gone:
            lines.append(
                f"The result no longer has {counted(len(self.gone), 'granule')} that left the "
                f"input, such as {self.gone[0]}."
            )
        if self.damaged:
            lines.append(
                f"Left out {counted(len(self.damaged), 'window')} with files missing, such as "
                f"{self.damaged[0]}. The next run needs those granules."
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
        if work.clear_up(current):
            raise JobError(
                f"An overwrite of {output} is unfinished, and has not changed it. To go back to "
                f"before the last run that did, first delete {work.draft}"
            )
        state = load_state(output, read_state(output, earlier), is_thorough=True)
        manifest = state.manifest
        damaged = [start for start, window in manifest.windows.items() if not window.inputs]
        for start in damaged:  # so that the others can be read
            del manifest.windows[start]
        manifest.pending = sorted({*manifest.pending, *damaged})
        gone = _gone(output, current, state)
        for name, record in gone.items():
            if not state.catalog.by_key(record.key):  # so that the hole stays visible
                manifest.missing.setdefault(name, Absence(record.windows))
        return_to(work, current, earlier, state)
    return Rollback(
        result=str(output),
        updated=earlier.updated,
        windows=(len(current.windows), len(manifest.windows)),
        observations=(_observations(current), _observations(manifest)),
        changes=list(differences(current.identity, manifest.identity)),
        gone=ranked(gone),
        damaged=[start_text(start) for start in damaged],
        is_redo=redo,
    )


def _observations(manifest: Manifest) -> int:
    return sum(window.observations for window in manifest.windows.values())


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
    records: list[GranuleRecord] = []
    with suppress(DamagedError):  # which may be the reason for the rollback
        records = [each for each in Catalog(output, current).records.values() if each.kept]
    known = {(each.key, each.fingerprint) for each in state.catalog.records.values()}
    only_now = [record for record in records if (record.key, record.fingerprint) not in known]
    job, present = load_reading_job(current.job) if only_now else None, {}
    with suppress(CoExDBSCANError):  # a run mends the hole of any granule that it does find
        granules = take_stock(job).granules if job else []
        present = {whole_name(granule.name): granule.fingerprint for granule in granules}
    gone = {}
    for record in only_now:
        fingerprint = present.get(whole_name(record.name))
        if fingerprint is None:
            gone[record.name] = record
        elif fingerprint != record.fingerprint and job and job.input.replaced == "extends":
            gone[f"{record.name}@undone"] = record  # the feed's next delivery does not mend this
    return gone
