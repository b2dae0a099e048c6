"""Get past what only the user can say about a table, such as its decimal mark."""

import os
import re
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ruamel.yaml import YAML, YAMLError

from coexdbscan.analysis.advice.search import trial_job
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.formats.granule_file import GranuleFile
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.listing import list_granules

Finding = TypeVar("Finding")
_MOST_QUESTIONS = 4
_OFFER = re.compile(r"`table: (\{[^`]*\})`")


class Examined(NamedTuple, Generic[Finding]):
    """`questions` has the message that asks for each key of `input.table` that was assumed."""

    finding: Finding
    questions: dict[str, str]


class _Attempt(NamedTuple, Generic[Finding]):
    table: dict[str, object]
    finding: Finding | Exception
    messages: list[str]


def examine(
    granules: str | os.PathLike[str],
    look: Callable[[Granule, GranuleFile], tuple[Finding, list[str]]],
) -> Examined[Finding]:
    """What `look` finds in the first granule. It also returns the messages of what it left out.

    Where a message offers keys for `input.table`, it assumes those that leave the fewest messages.
    """

    def attempt(table: dict[str, object]) -> _Attempt[Finding]:
        try:
            first = list_granules(trial_job(granules, inputs={"table": table or None}))[0]
            with open_granule(first, {}) as file:
                return _Attempt(table, *look(first, file))
        except (GranuleError, JobError) as error:
            return _Attempt(table, error, [str(error)])

    latest = attempt({})
    finding = latest.finding
    questions: dict[str, str] = {}
    for _ in range(_MOST_QUESTIONS):
        asking = next((message for message in latest.messages if _offers(message)), "")
        if not asking:
            break
        attempts = [attempt(latest.table | offer) for offer in _offers(asking)]
        latest = min(attempts, key=lambda a: (isinstance(a.finding, Exception), len(a.messages)))
        if isinstance(latest.finding, Exception):
            break
        finding = latest.finding
        questions = dict.fromkeys(latest.table, _question(asking)) | questions
    if isinstance(finding, Exception):
        raise finding
    return Examined(finding, questions)


def _question(message: str) -> str:
    """From the table's line on. What precedes it tells of a failure that the answer mends."""
    line = re.search(r"\bline \d", message)
    return message[line.start() :] if line else message


def _offers(message: str) -> list[dict[str, object]]:
    try:
        return [dict(YAML(typ="safe", pure=True).load(keys)) for keys in _OFFER.findall(message)]
    except YAMLError:  # the message quotes a cell that only looks like an offer
        return []
