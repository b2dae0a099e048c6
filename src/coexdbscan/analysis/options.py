"""Options as text, which the command line and the functions both take. Bad text is a ValueError."""

from collections.abc import Callable
from typing import TypeVar

from coexdbscan.errors import JobError
from coexdbscan.job.quantities import SECOND, duration_ns

MOST_COMBINATIONS = 100_000
T = TypeVar("T")
V = TypeVar("V")
N = TypeVar("N", int, float)


def parsed(name: str, value: V | str, parse: Callable[[str], T]) -> V | T:
    """The value of an option, parsed if it is text. Raises JobError, naming the option."""
    try:
        return parse(value) if isinstance(value, str) else value
    except ValueError as error:
        raise JobError(f"{name}: {error}") from None


def share(text: str) -> float:
    """Such as `10%` or `0.1`."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def box(text: str) -> dict[str, float]:
    """The edges in `WEST,EAST,SOUTH,NORTH`, by name and in that order."""
    try:
        edges = map(float, text.split(","))
        return dict(zip(["west", "east", "south", "north"], edges, strict=True))
    except ValueError:
        raise ValueError(f"expected four numbers, WEST,EAST,SOUTH,NORTH: {text}") from None


def threshold(text: str) -> float:
    """A number, or a duration in seconds, as constraints see time."""
    return duration_ns(text) / SECOND if text.endswith(("s", "min", "h", "d")) else float(text)


def parser_of(name: str) -> Callable[[str], float]:
    """What reads the values of a constraint's parameter."""
    return int if name.rpartition(".")[2] == "n_clusters" else threshold


def series(text: str, parse: Callable[[str], N]) -> list[N]:
    """A list such as `1,2,5`, in which FIRST:LAST:STEP stands for a range with both its ends."""
    values: list[N] = []
    for item in text.split(","):
        numbers = [parse(part) for part in item.split(":")]
        if len(numbers) == 1:
            values += numbers
            continue
        first, last, step = numbers if len(numbers) == 3 else [numbers[0] * 0] * 3
        steps = (last - first) / step + 1e-9 if step > 0 else -1
        if not 0 <= steps < MOST_COMBINATIONS:
            raise ValueError(
                f"{item} is not FIRST:LAST:STEP with 1 to {MOST_COMBINATIONS:,} values"
            )
        values += [type(first)(f"{first + k * step:.12g}") for k in range(int(steps) + 1)]
    return values
