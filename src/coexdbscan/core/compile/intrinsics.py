"""The few processor instructions that kernels need and Numba does not offer.

LLVM lowers each to whatever the host has. None of them fuses or reorders arithmetic, so a lane
gives exactly the bits that scalar float64 code would.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from coexdbscan.core.compile.internals import instruction

LANES = 32
ALL_LANES = (1 << LANES) - 1  # as bits
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_WORD = ir.IntType(64)
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """`LANES` float64 values in vector registers."""


_lanes = Lanes("Lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=kind), arguments)


def _repeated(builder: ir.IRBuilder, value: ir.Value, times: int = LANES) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, times)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, times)(None))


def _as_bits(builder: ir.IRBuilder, flags: ir.Value) -> ir.Value:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _WORD)


@instruction(types.int64, types.int64)
def lowest_bit(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    """The position of the lowest set bit."""
    return builder.cttz(word, ir.IntType(1)(0))


count_bits = instruction(types.int64, types.int64)(ir.IRBuilder.ctpop)


@instruction(types.int64, *[types.int64] * 3)
def straddle(builder: ir.IRBuilder, *high_low_shift: ir.Value) -> ir.Value:
    """The 64 bits of two words that start at bit `shift` modulo 64 of the low one."""
    return _llvm(builder, "llvm.fshr.i64", _WORD, *high_low_shift)


@instruction(types.void, types.int64)
def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start loading an address, valid or not, into the cache."""
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    _llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(3), _INT32(1))


@instruction(types.CPointer(types.float64), types.int64)
def floats_at(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, ir.DoubleType().as_pointer())


@instruction(types.boolean, types.int64, types.int32, types.int32)
def compare_and_swap(
    builder: ir.IRBuilder, address: ir.Value, expected: ir.Value, new: ir.Value
) -> ir.Value:
    """Atomically replace an int32 if it is `expected`, and say whether it was."""
    pointer = builder.inttoptr(address, _INT32.as_pointer())
    return builder.extract_value(builder.cmpxchg(pointer, expected, new, "seq_cst"), 1)


@instruction(types.int64, *[types.int64] * 6)
def call(builder: ir.IRBuilder, address: ir.Value, *arguments: ir.Value) -> ir.Value:
    """Call the C function at `address`, which takes five words and returns one."""
    function = ir.FunctionType(_WORD, [_WORD] * 5)
    return builder.call(builder.inttoptr(address, function.as_pointer()), arguments)


@instruction(_lanes, types.int64)
def load_lanes(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(builder.inttoptr(address, _VECTOR.as_pointer()), align=8)


@instruction(types.void, types.int64, _lanes)
def store_lanes(builder: ir.IRBuilder, address: ir.Value, values: ir.Value) -> None:
    builder.store(values, builder.inttoptr(address, _VECTOR.as_pointer()), align=8)


@instruction(_lanes, _lanes, types.int64)
def tagged(builder: ir.IRBuilder, values: ir.Value, tag: ir.Value) -> ir.Value:
    """Each lane with its lowest 32 bits replaced by `tag`."""
    words = builder.bitcast(values, ir.VectorType(_WORD, LANES))
    high = builder.and_(words, _repeated(builder, _WORD(-(2**32))))
    return builder.bitcast(builder.or_(high, _repeated(builder, tag)), _VECTOR)


repeat = instruction(_lanes, types.float64)(_repeated)
add = instruction(_lanes, _lanes, _lanes)(ir.IRBuilder.fadd)
subtract = instruction(_lanes, _lanes, _lanes)(ir.IRBuilder.fsub)
multiply = instruction(_lanes, _lanes, _lanes)(ir.IRBuilder.fmul)
divide = instruction(_lanes, _lanes, _lanes)(ir.IRBuilder.fdiv)


@instruction(_lanes, _lanes)
def absolute(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    return _llvm(builder, f"llvm.fabs.v{LANES}f64", _VECTOR, values)


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


larger = instruction(_lanes, _lanes, _lanes)(_larger)


@instruction(_lanes, _lanes, _lanes)
def smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@instruction(_lanes, _lanes, types.int64)
def leading(builder: ir.IRBuilder, values: ir.Value, count: ir.Value) -> ir.Value:
    """The first `count` lanes, and zeros in the rest."""
    positions = ir.VectorType(_WORD, LANES)(list(range(LANES)))
    kept = builder.icmp_signed("<", positions, _repeated(builder, count))
    return builder.select(kept, values, _VECTOR(None))


def _folded(builder: ir.IRBuilder, values: ir.Value, combine: Callable[..., ir.Value]) -> ir.Value:
    """Combine the two halves of the lanes, and so on until one is left."""
    for half in (LANES >> k for k in range(1, LANES.bit_length())):
        picks = (ir.VectorType(_INT32, half)(list(range(at, at + half))) for at in (0, half))
        values = combine(builder, *[builder.shuffle_vector(values, values, pick) for pick in picks])
    return builder.extract_element(values, _WORD(0))


@instruction(types.float64, _lanes)
def largest_lane(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    return _folded(builder, values, _larger)


@instruction(types.float64, _lanes)
def sum_of_lanes(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """It adds in pairs, so it equals a loop's sum only where no addition rounds."""
    return _folded(builder, values, ir.IRBuilder.fadd)


@instruction(types.void, types.int64, types.int64, types.int32)
def store_bytes_plus(
    builder: ir.IRBuilder, address: ir.Value, word: ir.Value, base: ir.Value
) -> None:
    """Store eight int32, each of them `base` plus a byte of `word`."""
    vector = ir.VectorType(_INT32, 8)
    widened = builder.zext(builder.bitcast(word, ir.VectorType(ir.IntType(8), 8)), vector)
    sums = builder.add(widened, _repeated(builder, base, 8))
    builder.store(sums, builder.inttoptr(address, vector.as_pointer()), align=4)


def _compared(builder: ir.IRBuilder, address: ir.Value, operator: str, value: ir.Value) -> ir.Value:
    vector = ir.VectorType(_INT32, LANES)
    stored = builder.load(builder.inttoptr(address, vector.as_pointer()), align=4)
    return _as_bits(builder, builder.icmp_signed(operator, stored, _repeated(builder, value)))


@instruction(types.int64, types.int64, types.int32)
def differing(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
    """One bit for each of the `LANES` int32 at `address`, set where it is not `value`."""
    return _compared(builder, address, "!=", value)


@instruction(types.int64, types.int64, types.int32)
def lower_than(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
    """One bit for each of the `LANES` int32 at `address`, set where it is below `value`."""
    return _compared(builder, address, "<", value)


@instruction(types.int64, _lanes, _lanes)
def at_most(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """One bit per lane, set where a <= b."""
    return _as_bits(builder, builder.fcmp_ordered("<=", a, b))
