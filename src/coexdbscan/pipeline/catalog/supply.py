"""Where the rows of a window's granules come from: the files, or the groups of the result.

A file is preferred, except in an overwrite, which opens no granule that the result can stand in
for. A stored window lacks the rows that it left out as duplicates. So it can stand in for a granule
only while the granules to which that one lost them are unchanged.
"""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.stored_rows import StoredGroup, StoredRows
from coexdbscan.store.format import GranuleRecord


class Supply(NamedTuple):
    """Those `members` that are neither to be read nor restored are at hand."""

    members: list[GranuleRecord]
    read: list[str]
    restore: dict[StoredGroup, list[GranuleRecord]]


def supply(
    start: int,
    members: list[GranuleRecord],
    ledger: Ledger,
    result: StoredRows,
    at_hand: Container[str],
) -> Supply | str:
    """Return a source for each of a window's granules, or else why one has none."""
    found = Supply(members, [], {})
    numbers = {record.key: number for number, record in enumerate(members)}
    for record in (each for each in members if each.name not in at_hand):
        is_readable = ledger.is_readable(record.name)
        if is_readable and not (result.overwritten or ledger.is_better_stored(record, start)):
            found.read.append(record.name)
            continue
        cause = "its observations in that window were never stored"
        for group in result.groups(start):
            if result.problem(group):
                cause = f"its stored observations cannot serve ({result.problem(group)})"
            elif result.has(group, record):
                if _still_loses(record, group, members, numbers, ledger, result, at_hand):
                    found.restore.setdefault(group, []).append(record)
                    break
                cause = "its duplicates of observations that now go were never stored"
            elif record.key in result.holdings(group):
                cause = "only an earlier version of it was stored"
        else:
            if not is_readable:
                return _lacking(record.name, cause, ledger)
            found.read.append(record.name)
    return found


def supply_to_hold(
    start: int,
    members: list[GranuleRecord],
    ledger: Ledger,
    result: StoredRows,
    at_hand: Container[str],
) -> Supply:
    """Return the granules whose rows to store for a window that cannot be made, with their source.

    There are none if the result has every row that could be had.
    """
    found, has_news = Supply([], [], {}), False
    for record in members:
        groups = [group for group in result.groups(start) if result.has(group, record)]
        can_read = ledger.is_readable(record.name) and record.name not in ledger.faults
        if record.name in at_hand:
            has_news |= not groups
        elif groups and groups[0].is_held:
            found.restore.setdefault(groups[0], []).append(record)
        elif can_read and not groups:
            found.read.append(record.name)
            has_news = True
        else:
            continue
        found.members.append(record)
    return found if has_news else Supply([], [], {})


def _still_loses(
    record: GranuleRecord,
    group: StoredGroup,
    members: Sequence[GranuleRecord],
    numbers: Mapping[str, int],
    ledger: Ledger,
    result: StoredRows,
    at_hand: Container[str],
) -> bool:
    """Whether the granules to which one lost duplicates are unchanged, and ranked as they were."""
    then = result.holdings(group)
    winners = {each["to"] for each in result.duplicates(group, record.key)}
    for key in set(then) if "" in winners else winners:
        known = ledger.by_key(key)
        if known and known.name in at_hand and known.name not in ledger.read:
            continue  # it is about to be read, and the window will be planned again
        if key not in then or key not in numbers:
            return False
        winner = members[numbers[key]]
        is_same = result.has(group, winner) or then[key].is_of(winner.fingerprint, winner.stamp)
        came_first = then[key].number < then[record.key].number
        if not is_same or came_first != (numbers[key] < numbers[record.key]):
            return False
    return True


def _lacking(name: str, cause: str, ledger: Ledger) -> str:
    if name in ledger.skipped:
        return f"it needs {name}, which is unreadable, and {cause}"
    if ledger.is_arriving(name):
        return f"it needs {name}, which is still arriving, and {cause}"
    return f"it needs {name}, which has left the input, and {cause}. Restore or --forget it"
