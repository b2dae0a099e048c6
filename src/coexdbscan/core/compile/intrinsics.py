"""The few processor instructions that kernels need and Numba does not offer.

LLVM lowers each to whatever the host has. None of them fuses or reorders arithmetic, so a lane
gives exactly the bits that scalar float64 code would.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, models, register_model

LANES = 32
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_WORD = ir.IntType(64)


class _Lanes(types.Type):
    """`LANES` float64 values in vector registers."""


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(result: Any, *parameters: Any) -> Any:
    """Make an intrinsic of `emit(builder, *arguments)`, which takes and returns LLVM values."""

    def declare(emit: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *arguments) or context.get_dummy_value()

        typed = result(*parameters), lower
        by_arity = {
            1: lambda context, a: typed,
            2: lambda context, a, b: typed,
            3: lambda context, a, b, c: typed,
            6: lambda context, a, b, c, d, e, f: typed,
        }
        return intrinsic(by_arity[len(parameters)])

    return declare


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _WORD)


@_instruction(types.int64, types.int64)
def lowest_bit(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(word, cgutils.false_bit)


@_instruction(types.int64, types.int64)
def count_bits(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_instruction(types.int64, *[types.int64] * 3)
def straddle(builder: Any, *high_low_shift: Any) -> Any:
    """The 64 bits of two words that start at bit `shift` modulo 64 of the low one."""
    kind = ir.FunctionType(_WORD, [_WORD] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.fshr.i64")
    return builder.call(function, high_low_shift)


@_instruction(types.void, types.int64)
def prefetch(builder: Any, address: Any) -> None:
    """Start loading an address, valid or not, into the cache."""
    pointer, flag = builder.inttoptr(address, cgutils.voidptr_t), cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, flag(0), flag(3), flag(1)])


@_instruction(types.CPointer(types.float64), types.int64)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.DoubleType().as_pointer())


@intrinsic
def read_only(context: Any, array: Any) -> Any:
    """The same array, of a type that compiled code cannot write to."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, arguments[0])

    return array.copy(readonly=True)(array), lower


@_instruction(types.boolean, types.int64, types.int32, types.int32)
def compare_and_swap(builder: Any, address: Any, expected: Any, new: Any) -> Any:
    """Atomically replace an int32 if it is `expected`, and say whether it was."""
    pointer = builder.inttoptr(address, ir.IntType(32).as_pointer())
    return builder.extract_value(builder.cmpxchg(pointer, expected, new, "seq_cst"), 1)


@_instruction(types.int64, *[types.int64] * 6)
def call(builder: Any, address: Any, *arguments: Any) -> Any:
    """Call the C function at `address`, which takes five words and returns one."""
    function = ir.FunctionType(_WORD, [_WORD] * 5)
    return builder.call(builder.inttoptr(address, function.as_pointer()), arguments)


@_instruction(_lanes, types.int64)
def load_lanes(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, _VECTOR.as_pointer()), align=8)


@_instruction(_lanes, types.float64)
def repeat(builder: Any, value: Any) -> Any:
    return _repeated(builder, value)


@_instruction(_lanes, _lanes, _lanes)
def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


@_instruction(_lanes, _lanes, _lanes)
def subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b)


@_instruction(_lanes, _lanes, _lanes)
def multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b)


@_instruction(_lanes, _lanes)
def absolute(builder: Any, values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f64")
    return builder.call(function, [values])


@_instruction(_lanes, _lanes, _lanes)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction(_lanes, _lanes, _lanes)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_instruction(types.float64, _lanes)
def largest_lane(builder: Any, values: Any) -> Any:
    for shift in (LANES >> k for k in range(1, LANES.bit_length())):
        rotation = ir.VectorType(ir.IntType(32), LANES)([(k + shift) % LANES for k in range(LANES)])
        rotated = builder.shuffle_vector(values, values, rotation)
        values = builder.select(builder.fcmp_ordered(">", values, rotated), values, rotated)
    return builder.extract_element(values, _WORD(0))


@_instruction(types.int64, types.int64, types.int32)
def differing(builder: Any, address: Any, value: Any) -> Any:
    """One bit for each of the `LANES` int32 at `address`, set where it is not `value`."""
    vector = ir.VectorType(ir.IntType(32), LANES)
    stored = builder.load(builder.inttoptr(address, vector.as_pointer()), align=4)
    return _as_bits(builder, builder.icmp_signed("!=", stored, _repeated(builder, value)))


@_instruction(types.int64, _lanes, _lanes)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """One bit per lane, set where a <= b."""
    return _as_bits(builder, builder.fcmp_ordered("<=", a, b))
