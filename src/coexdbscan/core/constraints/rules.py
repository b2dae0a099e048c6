"""Constraints as kernels see them: a table of compiled functions, and the values that they read."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import call, count_bits
from coexdbscan.core.compile.jit import step
from coexdbscan.core.constraints.compiler import RAISED, address_of
from coexdbscan.core.constraints.kinds import AtLeast, Constraint
from coexdbscan.core.summary import summary_size
from coexdbscan.errors import ConstraintError

# Columns of a table. The row of an AtLeast follows those of its members and has no FUNCTION.
FUNCTION, PARAMETERS, COLUMN, WIDTH, STATE, REQUIRED, NEEDED, MEMBERS = range(8)


class Rules(NamedTuple):
    table: NDArray[np.int64]  # (rules, 8)
    values: NDArray[np.float64]  # (n, total width) in index order; a rule reads from its COLUMN
    raised: NDArray[np.bool_]  # (rules,), set where a function raised an exception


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

    def bind(self, values: NDArray[np.float64], rank: NDArray) -> Rules:
        """Rules over the rows `rank` of values such as `read` gives."""
        return Rules(self.table, values.take(rank, axis=0), np.zeros(len(self.table), np.bool_))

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
def run(rules: Rules, rule: int, function: int, a: int, b: int, c: int, count: int) -> bool:
    """Call one of a rule's functions on three addresses and a count."""
    verdict = call(function, rules.table[rule, PARAMETERS], a, b, c, count)
    if verdict == RAISED:
        rules.raised[rule] = True
    return verdict > 0


@step
def _all_hold(rules: Rules, first: int, last: int, offset: int, a: int, b: int, c: int) -> bool:
    """Evaluate rows [first, last). Each sees `a` and `b` from its `offset`, and `c` from COLUMN."""
    table = rules.table
    waiting = 0  # a stack of verdicts, one bit each
    for rule in range(first, last):
        function = table[rule, FUNCTION]
        if function != 0:
            shift = 8 * table[rule, offset]
            verdict = run(
                rules, rule, function, a + shift, b + shift, c + 8 * table[rule, COLUMN], 0
            )
        else:
            verdict = count_bits(waiting & ((1 << table[rule, MEMBERS]) - 1)) >= table[rule, NEEDED]
            waiting >>= table[rule, MEMBERS]
        if not table[rule, REQUIRED]:
            waiting = waiting << 1 | verdict
        elif not verdict:
            return False
    return True


@step
def pair_holds(pairs: Rules, rank: NDArray, point: int, other: int) -> bool:
    if len(pairs.table) == 0 or point == other:
        return True
    in_order = rank[np.uint64(point)] < rank[np.uint64(other)]
    p = address(pairs.values, point if in_order else other)
    q = address(pairs.values, other if in_order else point)
    return _all_hold(pairs, 0, len(pairs.table), COLUMN, p, q, 0)


@step
def gates_open(gates: Rules, first: int, last: int, before: int, after: int, point: int) -> bool:
    """Whether rows [first, last) hold, given the addresses of the summaries."""
    return _all_hold(gates, first, last, STATE, before, after, address(gates.values, point))
