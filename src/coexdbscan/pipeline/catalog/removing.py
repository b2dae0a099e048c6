"""The steps of planning that take granules out of a result: by name, by age, or as never stored."""

from collections import Counter
from collections.abc import Collection, Container

from coexdbscan.granules.slab import OUTSIDE_PERIOD
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.stored_rows import StoredRows
from coexdbscan.pipeline.request import Request
from coexdbscan.store.format import FORGOTTEN, GranuleRecord


def forget_named(ledger: Ledger, result: StoredRows, request: Request) -> dict[str, list[int]]:
    """Take the granules that the user names out of the chosen windows. Return those of each."""
    forgotten: dict[str, list[int]] = {name: [] for name in ledger.holes.forget(request)}
    for name in ledger.vanished() if request.prune or request.forget else ():
        record = ledger.records[name]
        if request.forgets(name, record.folder) and request.reaches(record.windows):
            forgotten[name] = starts = list(filter(request.chooses, record.windows))
            ledger.holes.note_forgotten(name, starts)
            if starts == record.windows:
                ledger.remove(name, FORGOTTEN)
            else:
                rows = sum(result.rows_given(record, start) for start in starts)
                ledger.put(record.without_windows(starts, rows, FORGOTTEN))
    return forgotten


def forget_old_windows(ledger: Ledger, result: StoredRows, request: Request) -> list[int]:
    """Take every granule out of the windows that are too old, and return those that are stored.

    The records are left as reading the granules with a later `input.period` would have made them.
    """
    if request.forget_before is None:
        return []
    ledger.holes.forget_old(request)
    for record in [r for r in ledger.live() if r.windows and request.is_too_old(r.windows[0])]:
        starts = list(filter(request.is_too_old, record.windows))
        is_whole = starts == record.windows
        rows = record.kept if is_whole else sum(result.rows_given(record, k) for k in starts)
        ledger.put(record.without_windows(starts, rows, OUTSIDE_PERIOD))
    states = filter(None, (result.own, result.overwritten))
    stored = {record.start for state in states for record in state.manifest.records()}
    return sorted(filter(request.is_too_old, stored))


def has_only_old_windows(record: GranuleRecord, request: Request, window_ns: int) -> bool:
    """Whether all of a granule's windows, which have this length, are too old to keep."""
    if request.forget_before is None or not (record.windows or OUTSIDE_PERIOD in record.dropped):
        return False
    return all(start + window_ns <= request.forget_before for start in record.windows)


def drop_old_granules(ledger: Ledger, request: Request, but: Container[str]) -> None:
    """Drop the records of old granules that have left the input, so the catalogue stays bounded."""
    for name in ledger.vanished() if request.forget_before is not None else ():
        record = ledger.records[name]
        if not record.windows and OUTSIDE_PERIOD in record.dropped and name not in but:
            ledger.drop(name)


def give_up_unstored(ledger: Ledger, result: StoredRows, outdated: Collection[int]) -> list[str]:
    """Remove the granules that were read, and left the input before any window had them.

    They go even if they are still on scratch, or the result would depend on what scratch has kept.
    Each stays on record as a hole. Return their names.
    """
    vanished, misses = set(ledger.vanished() if outdated else ()), Counter[str]()
    for start in outdated if vanished else ():
        gone = [record for record in ledger.members(start) if record.name in vanished]
        groups = result.groups(start) if gone else []
        keys = {key for group in groups for key in result.holdings(group)}
        if not any(map(result.problem, groups)):
            misses.update(record.name for record in gone if record.key not in keys)
    names = sorted(name for name, n in misses.items() if n == len(ledger.records[name].windows))
    for record in [ledger.records[name] for name in names]:
        problem = f"{record.name}: it left the input before any window had it"
        ledger.holes.note_problem(record.name, record.folder, record.windows, problem)
        ledger.remove(record.name, "")
    return names
