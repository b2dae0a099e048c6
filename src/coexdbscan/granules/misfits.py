"""What can be wrong with an open granule. `open_granule` adds its name, for the user."""

from collections.abc import Mapping, Sequence

from coexdbscan.errors import GranuleError


class MisfitError(ValueError):
    """A granule is damaged, or does not fit the job."""


class MendableError(MisfitError):
    """A job does not fit a granule, but probably would with the keys `fix` under `input`."""

    def __init__(self, message: str, fix: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.fix = fix or {}


class AmbiguousCoordinateError(MendableError):
    """Each of several arrays, whose paths are `choices`, could hold the coordinate `role`."""

    def __init__(self, role: str, choices: Sequence[str]) -> None:
        self.role, self.choices = role, choices
        super().__init__(self.advice(f"input.{role}"), {role: choices[0]})

    def __reduce__(self) -> tuple[type, tuple[str, Sequence[str]]]:
        return type(self), (self.role, self.choices)

    def advice(self, key: str) -> str:
        """Return the message, for a job in which `key` names the coordinate."""
        return f"set {key} to one of {', '.join(self.choices[:6])}, which could each be it"


class UndeclaredFillError(MendableError):
    """Values look like fills that nothing declares. The job must say, so skipping is no cure."""


class PackingError(MisfitError):
    """The job must give `keys`, which are scale, offset or both, to unpack the array at `path`."""

    def __init__(self, message: str, path: str = "", keys: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.path, self.keys = path, keys


class TableQuestionError(MisfitError):
    """A table cannot say how it is written. Each of the `answers` has keys for `input.table`."""

    def __init__(self, message: str, answers: Sequence[Mapping[str, object]] = ()) -> None:
        super().__init__(message)
        self.answers = answers


class UnclearTableError(GranuleError):
    """What `open_granule` makes of a TableQuestionError, whose message and answers it keeps."""

    def __init__(
        self, message: str, question: str = "", answers: Sequence[Mapping[str, object]] = ()
    ) -> None:
        super().__init__(message)
        self.question, self.answers = question, answers
