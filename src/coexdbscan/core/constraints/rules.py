"""Constraints as kernels see them: a table of compiled functions, and the values that they read."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import ALL_LANES, LANES, call, count_bits, lower_than
from coexdbscan.core.compile.jit import step
from coexdbscan.core.constraints.compiler import RAISED, address_of
from coexdbscan.core.constraints.kinds import AtLeast, Constraint
from coexdbscan.core.summary import summary_size
from coexdbscan.errors import ConstraintError

# Columns of a table. The row of an AtLeast follows those of its members and has no FUNCTION.
FUNCTION, PARAMETERS, COLUMN, WIDTH, STATE, REQUIRED, NEEDED, MEMBERS = range(8)


class Rules(NamedTuple):
    table: NDArray[np.int64]  # (rules, 8)
    values: NDArray[
        np.float64
    ]  # (n, total width), a row for each point; a rule reads from its COLUMN
    raised: NDArray[np.bool_]  # (rules,), set where a function raised an exception
    has_votes: bool  # whether a row is an AtLeast


class RuleSet:
    """The rules of some constraints, with the memory that their table points to."""

    def __init__(self, constraints: Sequence[Constraint], min_samples: int) -> None:
        self.dims: list[int | str] = []
        self.state_size = 0
        self.constraints: list[Constraint] = []  # one for each row of the table
        self._parameters: list[NDArray] = []
        rows = [row for each in constraints for row in self._rows(each, min_samples, True)]
        self.table = np.array(rows, np.int64).reshape(-1, 8)

    def _rows(self, constraint: Constraint, min_samples: int, required: bool) -> Iterator[list]:
        if isinstance(constraint, AtLeast):
            for member in constraint.constraints:
                yield from self._rows(member, min_samples, False)
            yield [0, 0, 0, 0, 0, required, constraint.k, len(constraint.constraints)]
        else:
            self._parameters.append(constraint.parameters(min_samples))
            width, parameters = len(constraint.dims()), self._parameters[-1].ctypes.data
            place = len(self.dims), width, self.state_size
            yield [address_of(constraint), parameters, *place, required, 0, 0]
            self.dims += constraint.dims()
            self.state_size += summary_size(width)
        self.constraints.append(constraint)

    def read(self, column: Callable[[int | str], NDArray], count: int) -> NDArray[np.float64]:
        """The columns that the constraints name, in row order."""
        values = np.empty((count, len(self.dims)))
        for position, dim in enumerate(self.dims):
            values[:, position] = column(dim)
        return values

    def bind(self, values: NDArray[np.float64]) -> Rules:
        """Rules over rows of values such as `read` gives."""
        raised = np.zeros(len(self.table), np.bool_)
        has_votes = not self.table[:, FUNCTION].all()
        return Rules(self.table, values, raised, has_votes)

    def check(self, rules: Rules) -> None:
        """Raise ConstraintError if a function raised an exception since `bind`."""
        for row in np.flatnonzero(rules.raised):
            constraint = self.constraints[row]
            raise ConstraintError(
                f"{constraint!r} raised an exception: its own, or an index was out of range. A "
                f"point holds only the constraint's {len(constraint.dims())} dimension(s), "
                "as in p[self.dim]."
            )


@step
def address(values: NDArray, row: int) -> np.int64:
    return np.int64(values.ctypes.data) + row * values.strides[0]


@step
def run(rules: Rules, rule: int, function: int, a: int, b: int, c: int, count: int) -> int:
    """Call one of a rule's functions on three addresses and a count. It answers 0 for no."""
    verdict = call(function, rules.table[rule, PARAMETERS], a, b, c, count)
    if verdict == RAISED:
        rules.raised[rule] = True
        return 0
    return verdict


@step
def _holding(
    rules: Rules, first: int, last: int, offset: int, a: int, b: int, c: int, bits: int
) -> int:
    """The lanes of `bits` for which rows [first, last) hold. An AtLeast can count only one lane.

    Each row sees `a` and `b` from its `offset`, and `c` from COLUMN.
    """
    table = rules.table
    lanes = bits & ALL_LANES
    waiting = 0  # a stack of verdicts, one bit each
    for rule in range(first, last):
        function = table[rule, FUNCTION]
        if function != 0:
            shift, column = 8 * table[rule, offset], 8 * table[rule, COLUMN]
            asked = bits & ~ALL_LANES | lanes
            held = run(rules, rule, function, a + shift, b + shift, c + column, asked)
        else:
            votes = count_bits(waiting & ((1 << table[rule, MEMBERS]) - 1))
            held = lanes if votes >= table[rule, NEEDED] else 0
            waiting >>= table[rule, MEMBERS]
        if not table[rule, REQUIRED]:
            waiting = waiting << 1 | (held != 0)
        elif held:
            lanes = held
        else:
            return 0
    return lanes


@step
def pairs_holding(pairs: Rules, rank: NDArray, point: int, start: int, lanes: int) -> int:
    """Those of some `lanes` of the points from `start` that the rules let `point` neighbour."""
    held = lanes & (1 << (point - start)) if start <= point < start + LANES else 0
    lanes ^= held  # a point is always its own neighbour
    earlier = lower_than(address(rank, start), rank[np.uint64(point)]) << LANES
    own = address(pairs.values, point)
    first, second = address(pairs.values, start), address(pairs.values, start + 1)
    while lanes:
        batch = lanes & -lanes if pairs.has_votes else lanes
        lanes ^= batch
        held |= _holding(pairs, 0, len(pairs.table), COLUMN, own, first, second, earlier | batch)
    return held


@step
def gates_open(gates: Rules, first: int, last: int, before: int, after: int, row: int) -> bool:
    """Whether rows [first, last) hold, given the addresses of the summaries."""
    return _holding(gates, first, last, STATE, before, after, address(gates.values, row), 1) != 0
