"""Compiling a constraint's methods into C functions.

Kernels call these by address. So kernels compile once and are cached, whatever the constraints,
and a user's constraint costs the same to call as a built-in one.
"""

import hashlib
import inspect
import re
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import overload

from coexdbscan.core.compile.internals import COMPILE_ERRORS, c_function
from coexdbscan.core.compile.intrinsics import ALL_LANES, LANES, floats_at, lowest_bit
from coexdbscan.core.compile.jit import Compiled
from coexdbscan.core.constraints.kinds import Constraint, dependencies
from coexdbscan.core.summary import checked, summary_at, values_at
from coexdbscan.errors import ConstraintError

RAISED = -1
_compiled: dict[tuple[object, ...], Any] = {}
_lock = threading.Lock()


def _verdict(answer: bool) -> int:
    return int(answer)


@overload(_verdict)
def _typed_verdict(answer: object) -> Callable[[object], int]:
    """A forgotten `return` would otherwise count as False, and make everything noise."""
    if not isinstance(answer, types.Boolean):
        raise ConstraintError(f"it must return True or False on every path, not {answer}")

    def verdict(answer: object) -> int:
        return 1 if answer else 0

    return verdict


def _number(answer: object) -> float:
    raise NotImplementedError


@overload(_number)
def _typed_number(answer: Any) -> Callable[..., float]:
    """True would otherwise count as a cost of 1, and join everything."""
    if not isinstance(answer, types.Float | types.Integer):
        raise ConstraintError(f"it must return a number on every path, not {answer}")

    def number(answer: Any) -> float:
        return float(answer)

    return number


# An exception cannot cross a C call, so each adapter reports one as RAISED.


def _adapt_pair(holds: Callable[..., bool], width: int) -> Callable[..., int]:
    """One call judges a point against several of the rows that begin with `first` and `second`.

    The low half of `bits` says which rows, and the high half which have a lower rank than the
    point. The answer has the bits of those that hold.
    """

    def adapter(self: np.record, point: int, first: int, second: int, bits: int) -> int:
        lanes, earlier, held = bits & ALL_LANES, bits >> LANES, 0
        try:
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                other = first + lane * (second - first)
                p = other if earlier >> lane & 1 else point
                q = point + other - p
                held |= _verdict(holds(self, values_at(p, width), values_at(q, width))) << lane
        except Exception:
            return RAISED
        return held

    return adapter


def _adapt_gate(holds: Callable[..., bool], width: int) -> Callable[..., int]:
    def adapter(self: np.record, before: int, after: int, p: int, count: int) -> int:
        try:
            without, with_point = summary_at(before, width), summary_at(after, width)
            return _verdict(holds(self, without, with_point, values_at(p, width)))
        except Exception:
            return RAISED

    return adapter


def _adapt_measure(measure: Callable[..., object], width: int) -> Callable[..., int]:
    def adapter(self: np.record, ball: int, out: int, unused: int, count: int) -> int:
        try:
            measure(self, summary_at(ball, width), carray(floats_at(out), width))
        except Exception:
            return RAISED
        return 1

    return adapter


def _adapt_core(holds: Callable[..., bool], width: int) -> Callable[..., int]:
    def adapter(self: np.record, p: int, rows: int, ranks: int, count: int) -> int:
        try:
            ranked = values_at(rows, (count, width))[np.argsort(values_at(ranks, count))]
            return _verdict(holds(self, values_at(p, width), ranked))
        except Exception:
            return RAISED

    return adapter


def _adapt_merge(cost: Callable[..., float], width: int) -> Callable[..., int]:
    def adapter(self: object, a: int, b: int, both: int, out: int) -> int:
        try:
            first, second = summary_at(a, width), summary_at(b, width)
            floats_at(out)[0] = _number(cost(self, first, second, summary_at(both, width)))
        except Exception:
            return RAISED
        return 1

    return adapter


_ADAPTERS = {
    "cost": (_adapt_merge, "self, a, b, both"),
    "pair": (_adapt_pair, "self, p, q"),
    "admit": (_adapt_gate, "self, before, after, p"),
    "expand": (_adapt_gate, "self, before, after, p"),
    "core": (_adapt_core, "self, p, neighbours"),
    "measure": (_adapt_measure, "self, ball, out"),
}


def address_of(constraint: Constraint, method: str = "holds") -> int:
    """The address of a compiled method. It stays valid for the life of the process."""
    layout = constraint.parameters(1).dtype
    width = len(constraint.dims())
    role = constraint.kind if method == "holds" else method
    # Dask makes a new class each time it unpickles one from a notebook, so go by the code.
    reached = dependencies(constraint)
    key = (type(constraint).__qualname__, role, reached.digest(), str(layout), width)
    with _lock:
        if key not in _compiled:
            for helper in reached.helpers:  # Numba froze their globals, in memory or in its cache
                helper.recompile()
            function = getattr(type(constraint), method)
            function = getattr(function, "py_func", function)  # in case it has numba.njit
            name = f"{key[0]}_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
            _compiled[key] = _compile(function, role, layout, width, name, constraint.is_builtin())
        return _compiled[key].address


def _compile(
    function: FunctionType, role: str, layout: np.dtype, width: int, name: str, ours: bool
) -> Any:
    adapt, parameters = _ADAPTERS[role]
    if len(inspect.signature(function).parameters) != len(parameters.split()):
        raise ConstraintError(f"{function.__qualname__} must take ({parameters})")
    if not ours:  # Numba remembers a function with the globals that it had, so give it a new one
        function = FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
    adapter = adapt(checked(function), width)
    adapter.__qualname__ = name  # compiled code is linked by name
    signature = types.int64(numba.from_dtype(layout), *[types.int64] * 4)
    # Only our own code is cached on disk: nothing would notice an edit to a user's.
    shelf = Compiled(name, function, adapter) if ours else None
    try:
        return c_function(adapter, signature, shelf, loops=role == "pair")
    except KeyError as error:  # how Numba reports an attribute that a record lacks
        raise ConstraintError(
            f"{function.__qualname__} cannot be compiled: self has no field {error}. "
            f"It has {', '.join(layout.names or ())}, and no methods."
        ) from None
    except (ConstraintError, *COMPILE_ERRORS) as error:
        raise ConstraintError(
            f"{function.__qualname__} cannot be compiled: {_cause(error)}\n"
            "It may use numbers, NumPy, math, the functions of coexdbscan.core.summary, "
            "and your own functions if they are decorated with numba.njit. Points are read-only, "
            "and the x of a fit must be a field of type Dims."
        ) from None


def _cause(error: Exception) -> str:
    """Numba's innermost complaint and the line that it is about, without the layers around it."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    complaint = re.split(r"Failed in nopython mode pipeline.*\n", text)[-1].strip()
    complaint = re.split(r"\n\s*\n(?! *>>>)", complaint)[0]
    places = re.findall(r'File "(.+)", line (\d+):\n.*\n(?:.*<source elided>\n)?(.*)', text)
    for file, line, source in places:
        if not any(f"{name}/" in file for name in ("coexdbscan/core", "numba")):
            return f"{' '.join(complaint.split())}\n  {file}, line {line}: {source.strip()}"
    return " ".join(complaint.split())
