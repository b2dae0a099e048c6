"""A digest of what a function does, so that an edit to a user's constraint is noticed.

Results hold it, so it must stay as it is. `dependencies` covers what it misses.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType

import numpy as np

_LIBRARIES = {"coexdbscan", "numba", "numpy", "scipy", *sys.stdlib_module_names}


def code_digest(functions: Sequence[object]) -> str:
    """It covers their code, and the functions and constants that it uses, but not their layout."""
    parts = list(_meaning(tuple(functions), (), set()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that some code, or code nested in it, uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _meaning(value: object, names: Sequence[str], seen: set[object]) -> Iterator[object]:
    """`names` are those used by the function that refers to `value`."""
    value = getattr(value, "py_func", value)
    inner: list[object] = []
    if isinstance(value, FunctionType):
        if value not in seen and (value.__module__ or "").partition(".")[0] not in _LIBRARIES:
            seen.add(value)
            names = list(_names(value.__code__))
            inner = [value.__code__, value.__defaults__, *map(value.__globals__.get, names)]
            inner += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, ModuleType):
        yield value.__name__
        if (value, *names) not in seen and value.__name__.partition(".")[0] not in _LIBRARIES:
            seen.add((value, *names))
            inner = list(map(vars(value).get, names))
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        inner = list(value.co_consts)
    elif isinstance(value, tuple | frozenset):
        inner = list(value) if isinstance(value, tuple) else sorted(value, key=repr)
    elif isinstance(value, np.ndarray | np.generic):
        yield value.tolist()
    elif isinstance(value, int | float | complex | str | bytes):
        yield value
    for each in inner:
        yield from _meaning(each, names, seen)
