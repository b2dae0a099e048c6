"""Get past what only the user can say about a table, such as its decimal mark."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from coexdbscan.analysis.advice.trials import trial_job
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.formats.granule_file import GranuleFile
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.misfits import TableQuestionError, UnclearTableError

Finding = TypeVar("Finding")
_MOST_QUESTIONS = 4


class Examined(NamedTuple, Generic[Finding]):
    """`questions` has the message that asks for each key of `input.table` that was assumed."""

    finding: Finding
    questions: dict[str, str]


class Seen(NamedTuple, Generic[Finding]):
    """A look's `finding`, the `questions` that kept it from reading, and its number of doubts."""

    finding: Finding
    questions: Sequence[TableQuestionError] = ()
    doubts: int = 0


class _Attempt(NamedTuple, Generic[Finding]):
    table: Mapping[str, object]
    finding: Finding | Exception
    questions: Sequence[TableQuestionError] = ()
    doubts: int = 0

    @property
    def shortfall(self) -> tuple[bool, int]:
        return isinstance(self.finding, Exception), len(self.questions) + self.doubts


def examine(
    granules: str | os.PathLike[str],
    look: Callable[[list[Granule], GranuleFile], Seen[Finding]],
) -> Examined[Finding]:
    """Return what `look` finds, given the granules and the first one's open file.

    For each of its questions, the answer that leaves the fewest doubts is assumed.
    """

    def attempt(table: Mapping[str, object]) -> _Attempt[Finding]:
        try:
            listed = list_granules(trial_job(granules, {"table": table or None}))
            with open_granule(listed[0], {}) as file:
                return _Attempt(table, *look(listed, file))
        except UnclearTableError as error:
            return _Attempt(table, error, [TableQuestionError(error.question, error.answers)])
        except (GranuleError, JobError) as error:
            return _Attempt(table, error)

    latest = attempt({})
    finding = latest.finding
    questions: dict[str, str] = {}
    for _ in range(_MOST_QUESTIONS):
        if not latest.questions:
            break
        question = latest.questions[0]
        attempts = [attempt(_with_answer(latest.table, answer)) for answer in question.answers]
        latest = min(attempts, key=lambda each: each.shortfall)
        if isinstance(latest.finding, Exception):
            break
        finding = latest.finding
        questions = dict.fromkeys(latest.table, str(question)) | questions
    if isinstance(finding, Exception):
        raise finding
    return Examined(finding, questions)


def _with_answer(table: Mapping[str, object], answer: Mapping[str, object]) -> dict[str, object]:
    """Return the keys of `input.table` with an answer added. Lists of words grow."""
    merged = dict(table)
    for key, value in answer.items():
        earlier = merged.get(key)
        if isinstance(earlier, list) and isinstance(value, list):
            value = earlier + value
        merged[key] = value
    return merged
