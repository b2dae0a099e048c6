"""All that we use of Numba beyond its public interface. It is why Numba's version is bounded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.errors import UnsupportedBytecodeError
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic
from numba.np.ufunc.dufunc import DUFunc

COMPILE_ERRORS = (numba.NumbaError, UnsupportedBytecodeError)
Jitted = Dispatcher
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}  # no runtime, so no allocation
_INLINE = ("nopython", "forceinline", "no_cpython_wrapper", "no_cfunc_wrapper")


@contextmanager
def caching_in(folder: Path) -> Iterator[None]:
    """Send whatever enables Numba's cache in this block to a folder."""
    config = vars(numba.config)
    previous = config["CACHE_DIR"]
    config["CACHE_DIR"] = str(folder)
    try:
        yield
    finally:
        config["CACHE_DIR"] = previous


def without_runtime(function: Callable[..., object], cache: bool) -> Any:
    """A function that Python can call, which releases the GIL and counts no references."""
    return numba.njit(nogil=True, cache=cache, **_OPTIONS)(function)


class _Inlined(CPUDispatcher):
    """Takes every signed integer as int64. Numba would compile again for each width and literal."""

    def get_call_template(self, args: Sequence, kws: Any) -> Any:
        plain = map(types.unliteral, args)
        wide = tuple(types.int64 if each in types.signed_domain else each for each in plain)
        return super().get_call_template(wide, kws)


def inlined(function: Callable[..., object]) -> Any:
    """A function that only those `without_runtime` can call."""
    return _Inlined(function, targetoptions=dict.fromkeys(_INLINE, True) | _OPTIONS)


def python_function(value: object) -> object:
    """What one of Numba's decorators wrapped, or None."""
    # Once it is unpickled, a function of `numba.vectorize` has no public way back to its code.
    inner = getattr(value, "_dispatcher", None) if isinstance(value, DUFunc) else value
    return getattr(inner, "py_func", None)


def options_of(value: object) -> Mapping[str, object]:
    """Those that were given to `numba.njit`."""
    return getattr(value, "targetoptions", {})


def is_jitclass(kind: type) -> bool:
    return hasattr(kind, "class_type")


def instruction(
    result: types.Type, *parameters: types.Type
) -> Callable[[Callable[..., ir.Value | None]], Callable[..., Any]]:
    """Make an intrinsic of `emit(builder, *arguments)`, which takes and returns LLVM values."""

    def declare(emit: Callable[..., ir.Value | None]) -> Callable[..., Any]:
        def lower(context: BaseContext, builder: ir.IRBuilder, _: object, values: list) -> ir.Value:
            return emit(builder, *values) or context.get_dummy_value()

        typed = result(*parameters), lower
        by_arity: dict[int, Callable[..., object]] = {
            1: lambda context, a: typed,
            2: lambda context, a, b: typed,
            3: lambda context, a, b, c: typed,
            6: lambda context, a, b, c, d, e, f: typed,
        }
        return intrinsic(by_arity[len(parameters)])

    return declare


@intrinsic
def read_only(context: object, array: types.Array) -> tuple[object, Callable[..., ir.Value]]:
    """The same array, of a type that compiled code cannot write to."""
    result = array.copy(readonly=True)

    def lower(context: BaseContext, builder: ir.IRBuilder, _: object, values: list) -> ir.Value:
        return impl_ret_borrowed(context, builder, result, values[0])

    return result(array), lower
