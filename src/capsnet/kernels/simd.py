"""A 16-lane float32 vector for Numba, built on LLVM's portable vector operations.

LLVM lowers it to whatever the processor has. Arithmetic is IEEE, so a NaN that goes in comes out.
Kernels address memory through plain pointers: `at(array, i, j)` points at `array[i, j]`,
`pointer + n` moves by n floats, and `load(pointer, n)` reads the n-th vector from there.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from capsnet.kernels.backend import LANES

# Only Numba can check these types.
Pointer = Any
Vector = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_vector = _VectorType()
_pointer = types.CPointer(types.float32)


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels. Scalars broadcast to vectors."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(context: Any, arguments: Any) -> Any:
            def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
                given = zip(cgutils.unpack_tuple(builder, values[0]), arguments, strict=True)
                converted = [
                    _convert(target, builder, value, kind, wanted)
                    for (value, kind), wanted in zip(given, parameters, strict=True)
                ]
                return emit(builder, *converted) or target.get_dummy_value()

            return result(types.StarArgTuple.from_types(arguments)), generate

        return intrinsic(lambda context, *arguments: typer(context, arguments))

    return define


def _convert(target: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if wanted == _vector and kind != _vector:
        scalar = target.cast(builder, value, kind, types.float32)
        first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))
    return target.cast(builder, value, kind, wanted)


def _slot(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, _FLOATS.as_pointer()), [index], inbounds=True)


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values)


def _unzip(builder: Any, first: Any, second: Any) -> list[Any]:
    """The even lanes of two vectors, and their odd lanes."""
    picks = [_INTEGERS(list(range(start, 2 * LANES, 2))) for start in (0, 1)]
    return [builder.shuffle_vector(first, second, pick) for pick in picks]


def _rows(builder: Any, pointer: Any, stride: Any) -> list[Any]:
    starts = [builder.gep(pointer, [builder.mul(stride, stride.type(n))]) for n in range(LANES)]
    return [builder.bitcast(start, _FLOATS.as_pointer()) for start in starts]


@intrinsic
def at(context: Any, array: Any, *indices: Any) -> Any:
    """A pointer to `array[indices]`. Indices that are left out count as 0."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        record = target.make_array(array)(target, builder, values[0])
        address = builder.bitcast(record.data, cgutils.voidptr_t)
        strides = cgutils.unpack_tuple(builder, record.strides)
        given = cgutils.unpack_tuple(builder, values[1])
        for value, kind, stride in zip(given, indices, strides, strict=False):
            index = target.cast(builder, value, kind, types.intp)
            address = builder.gep(address, [builder.mul(index, stride)])
        return builder.bitcast(address, ir.FloatType().as_pointer())

    return _pointer(array, types.StarArgTuple.from_types(indices)), generate


@intrinsic(prefer_literal=True)
def stride(context: Any, array: Any, axis: Any) -> Any:
    """How many floats lie between neighbours along a constant `axis`."""

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        record = target.make_array(array)(target, builder, values[0])
        in_bytes = builder.extract_value(record.strides, axis.literal_value)
        return builder.sdiv(in_bytes, in_bytes.type(4))

    return types.intp(array, axis), generate


@intrinsic(prefer_literal=True)
def registers(context: Any, count: Any) -> Any:
    """Room for a constant `count` of vectors. They stay in registers if their loops unroll."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(_FLOATS, count.literal_value))
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return _pointer(count), generate


@_instruction(_vector, _pointer, types.intp)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_slot(builder, pointer, index), align=4)


@_instruction(types.void, _pointer, types.intp, _vector)
def store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, _slot(builder, pointer, index), align=4)


@_instruction(_vector, _vector)
def broadcast(builder: Any, value: Any) -> Any:
    return value


@_instruction(_vector, _vector, _vector, _vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _call(builder, "fmuladd", a, b, c)


@_instruction(_vector, _vector, _vector, _vector, _vector)
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, else `otherwise`."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_instruction(_vector, _vector, _vector)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger value, or `a` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


@_instruction(_vector, _vector)
def exp(builder: Any, x: Any) -> Any:
    """exp(x) for x up to 88. It is 0 below -60, which keeps slow subnormal numbers away."""

    def madd(*terms: Any) -> Any:
        vectors = [_FLOATS([term] * LANES) if isinstance(term, float) else term for term in terms]
        return _call(builder, "fmuladd", *vectors)

    # Adding 1.5 * 2^23 rounds x / ln 2 to a whole n, and leaves n + 127 in the low bits.
    rounder = 1.5 * 2**23 + 127
    shifted = madd(x, 1.4426950408889634, rounder)
    whole = builder.fsub(shifted, _FLOATS([rounder] * LANES))
    rest = madd(whole, 2.1219444005469057e-4, madd(whole, -0.693359375, x))  # ln 2, in two parts
    series: Any = 1 / 720
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 0.5, 1.0, 1.0):
        series = madd(series, rest, coefficient)
    power = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * LANES))
    result = builder.fmul(series, builder.bitcast(power, _FLOATS))
    negligible = builder.fcmp_ordered("<", x, _FLOATS([-60.0] * LANES))
    return builder.select(negligible, _FLOATS(None), result)


@_instruction(types.float32, _vector)
def total(builder: Any, x: Any) -> Any:
    """The sum of the lanes."""
    return _fold(builder, x, builder.fadd)


@_instruction(types.float32, _vector)
def largest(builder: Any, x: Any) -> Any:
    return _fold(builder, x, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


def _fold(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for bit in reversed(range(LANES.bit_length() - 1)):
        partners = _INTEGERS([lane ^ (1 << bit) for lane in range(LANES)])
        x = combine(x, builder.shuffle_vector(x, x, partners))
    return builder.extract_element(x, ir.IntType(32)(0))


@_instruction(_vector, _pointer)
def sum_each(builder: Any, pointer: Any) -> Any:
    """Lane n of the result is the sum of the n-th of 16 vectors."""
    level = [builder.load(row, align=4) for row in _rows(builder, pointer, cgutils.intp_t(LANES))]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [builder.fadd(*_unzip(builder, *pair)) for pair in pairs]
    return level[0]


@_instruction(types.void, _pointer, types.intp, _pointer, types.intp)
def transpose_block(builder: Any, out: Any, out_stride: Any, source: Any, stride: Any) -> None:
    """Transpose 16x16 floats."""
    rows = [builder.load(row, align=4) for row in _rows(builder, source, stride)]
    for _ in range(LANES.bit_length() - 1):
        halves = [_unzip(builder, *pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
        rows = [even for even, _ in halves] + [odd for _, odd in halves]
    for row, slot in zip(rows, _rows(builder, out, out_stride), strict=True):
        builder.store(row, slot, align=4)


def _define_operator(symbols: tuple[Any, ...], name: str) -> None:
    apply = _instruction(_vector, _vector, _vector)(
        lambda builder, a, b: getattr(builder, name)(a, b)
    )
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _vector in (a, b) else None)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


@_instruction(_pointer, _pointer, types.intp)
def _advance(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


overload(operator.add)(lambda a, b: (lambda a, b: _advance(a, b)) if a == _pointer else None)
