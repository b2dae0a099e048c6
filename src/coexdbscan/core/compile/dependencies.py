"""Everything that a user's function reaches: helpers, constants, aliases, modules and classes.

`code_digest` misses some of these, and must stay as it is because results hold it. Results hold
this digest too, so what is written of each kind of value must not change either.
"""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import CodeType, FunctionType, ModuleType

import numba
import numpy as np

from coexdbscan.core.compile.internals import Jitted, is_jitclass, options_of, python_function

_PACKAGES = {"coexdbscan", "numba", "numpy", "scipy"}
_STANDARD_FILES = (sysconfig.get_path("stdlib"), "<frozen")
_LITERALS = (int, float, complex, str, bytes, slice, range, type(None), type(...))
_OPTIONS = ("fastmath", "error_model")  # those of Numba's that change an answer


def _is_library(module: str | None, file: str | None) -> bool:
    """A file of the user's may have the name of a standard module."""
    package = (module or "").partition(".")[0]
    is_standard = file is None or file.startswith(_STANDARD_FILES)
    return package in _PACKAGES or (package in sys.stdlib_module_names and is_standard)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of some code, and of the code nested in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _name_of(value: object) -> str:
    """The package and name of a library's object. Its module may move between versions."""
    if isinstance(value, np.ufunc):
        return f"ufunc {value.__name__}"
    named = value if hasattr(value, "__name__") else type(value)
    package = (getattr(named, "__module__", None) or "").partition(".")[0]
    return f"{package} {getattr(named, '__qualname__', None) or named.__name__}"  # type: ignore[attr-defined]


def _function_in(value: object) -> object:
    """What a decorator wrapped, or None."""
    if isinstance(value, property):
        return value.fget
    return python_function(value) or getattr(value, "__wrapped__", None)


class Dependencies:
    """What some functions reach. Only objects of libraries are known by name.

    Attributes
    ----------
    helpers : list
        The user's `numba.njit` functions, each after those that it calls.
    """

    def __init__(self, functions: Sequence[object]) -> None:
        self.helpers: list[Jitted] = []
        self._seen: dict[tuple[object, ...], int] = {}
        self._parts = self._describe_all(functions, ())

    def digest(self) -> str:
        """It is the same in every process, and ignores comments and layout."""
        return hashlib.sha256(repr(self._parts).encode()).hexdigest()[:16]

    def _describe_all(self, values: Iterable[object], names: tuple[str, ...]) -> list[object]:
        return [self._describe(value, names) for value in values]

    def _describe(self, value: object, names: tuple[str, ...]) -> object:
        """Plain data. `names` are the attributes that the function which refers to it uses."""
        if isinstance(value, Enum):
            return value.name, self._describe(type(value), ())
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), value.shape, value.tolist()
        if isinstance(value, _LITERALS):
            return value
        if isinstance(value, np.dtype | numba.types.Type):
            return "type", str(value)
        if isinstance(value, tuple):
            return getattr(value, "_fields", ()), self._describe_all(value, names)
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._describe_all(value.co_consts, names)
        if isinstance(value, ModuleType):
            if _is_library(value.__name__, vars(value).get("__file__")):
                return "module", value.__name__
        elif isinstance(value, FunctionType):
            if _is_library(value.__module__, value.__code__.co_filename):
                return _name_of(value)
            names = ()
        elif isinstance(value, type):
            if _is_library(value.__module__, None) and not is_jitclass(value):
                return _name_of(value)
        else:
            return self._describe_object(value)
        key = value, *names
        if key in self._seen:
            return "as", self._seen[key]
        self._seen[key] = len(self._seen)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            return self._describe_class(value, names)
        return self._describe_attributes(vars(value), names)

    def _describe_attributes(
        self, attributes: Mapping[str, object], names: tuple[str, ...]
    ) -> object:
        used = [name for name in names if name in attributes]
        return used, self._describe_all((attributes[name] for name in used), names)

    def _describe_function(self, function: FunctionType) -> object:
        instructions = list(_instructions(function.__code__))
        loaded = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
        names = tuple(each.argval for each in instructions if each.opcode in dis.hasname)
        values = [
            function.__code__,
            function.__defaults__,
            tuple(sorted((function.__kwdefaults__ or {}).items())),
            *(function.__globals__.get(name) for name in loaded),
            *(cell.cell_contents for cell in function.__closure__ or ()),
        ]
        return self._describe_all(values, tuple(dict.fromkeys(names)))

    def _describe_class(self, kind: type, names: tuple[str, ...]) -> object:
        if issubclass(kind, Enum):
            members = kind.__members__.items()
            return [(name, self._describe(member.value, ())) for name, member in members]
        if issubclass(kind, tuple):
            defaults = getattr(kind, "_field_defaults", {})
            return getattr(kind, "_fields", ()), self._describe_all(defaults.values(), ())
        attributes = {name: v for base in reversed(kind.__mro__) for name, v in vars(base).items()}
        code = FunctionType | property | staticmethod
        methods = sorted(name for name, value in attributes.items() if isinstance(value, code))
        return self._describe_attributes(attributes, (*methods, *names))

    def _describe_object(self, value: object) -> object:
        """Numba's decorators wrap a function. Any other object has no more than a name."""
        wrapped = _function_in(value)
        if not isinstance(wrapped, FunctionType):
            return _name_of(value)
        if _is_library(wrapped.__module__, wrapped.__code__.co_filename):
            return _name_of(value)
        described = self._describe(wrapped, ())
        if isinstance(value, Jitted) and value not in self.helpers:
            self.helpers.append(value)
        chosen = [options_of(value).get(name) for name in _OPTIONS]
        return [sorted(each) if isinstance(each, set) else each for each in chosen], described
