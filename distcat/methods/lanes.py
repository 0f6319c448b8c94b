"""Explicit vectors of 16 int32 or float32 values, for use inside numba kernels.

numba's own vectoriser keeps nothing in registers between loops and never finds the 16-bit multiply-add. These are plain
LLVM vectors, which compile for any processor. Each function gives numba a signature and the code to emit.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
intrinsic: Any = extending.intrinsic  # its type hints count the typing context among a call's arguments


class Lanes(types.Type):
    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


INTS, FLOATS = Lanes(types.int32), Lanes(types.float32)


def _vector(bits: int, length: int = LANES) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), length)


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(_vector(32, len(lanes)), lanes))


def _address(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> ir.Value:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(first, context.get_value_type(Lanes(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, table: Any, row: Any, column: Any) -> tuple:
    """table[row, column : column + 16]"""
    return Lanes(table.dtype)(table, types.intp, types.intp), lambda context, builder, *call: builder.load(
        _address(context, builder, *call), align=4
    )


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, value: Any) -> tuple:
    """table[row, column : column + 16] = value"""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return types.none(table, types.intp, types.intp, value), emit


@intrinsic
def spread(_: Any, number: Any) -> tuple:
    """One number in every lane."""
    lanes = INTS if isinstance(number, types.Integer) else FLOATS

    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: list) -> ir.Value:
        empty = ir.Constant(context.get_value_type(lanes), None)
        return _pick(builder, builder.insert_element(empty, values[0], ir.IntType(32)(0)), [0] * LANES)

    return lanes(lanes.dtype), emit


@intrinsic
def convert(_: Any, lanes: Any) -> tuple:
    """Integers to floats, or floats to integers by truncation."""
    result, instruction = (FLOATS, "sitofp") if lanes == INTS else (INTS, "fptosi")
    return result(lanes), lambda context, builder, _, values: getattr(builder, instruction)(
        values[0], context.get_value_type(result)
    )


@intrinsic
def total(_: Any, lanes: Any) -> tuple:
    """The sum of 16 integers."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, values: list) -> ir.Value:
        sums = values[0]
        for step in (8, 4, 2, 1):
            sums = builder.add(sums, _pick(builder, sums, [lane ^ step for lane in range(LANES)]))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.int32(INTS), emit


@intrinsic
def where_below(_: Any, value: Any, limit: Any, kept: Any) -> tuple:
    """`kept` in the lanes where value <= limit, and 0 in the others."""
    return INTS(FLOATS, FLOATS, INTS), lambda _, builder, __, values: builder.select(
        builder.fcmp_ordered("<=", values[0], values[1]), values[2], ir.Constant(_vector(32), None)
    )


def _pair_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    halves, wide = _vector(16, 2 * LANES), _vector(32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(side, halves), wide) for side in (left, right)))
    return builder.add(*(_pick(builder, products, list(range(first, 2 * LANES, 2))) for first in (0, 1)))


def _lanewise(instruction: Callable) -> Any:
    return intrinsic(
        lambda _, left, right: (left(left, left), lambda _, builder, __, values: instruction(builder, *values))
    )


# Each lane holds two int16 values; the result is their dot product with the other side's two.
pair_products = _lanewise(_pair_products)
higher = _lanewise(lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
lower = _lanewise(lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))


def _overload(symbol: Callable, name: str) -> None:
    @lower_builtin(symbol, Lanes, Lanes)
    def emit(_: Any, builder: ir.IRBuilder, signature: Any, values: list) -> ir.Value:
        if signature.return_type == INTS:
            return getattr(builder, name)(*values)
        return getattr(builder, f"f{name}")(*values, flags=["contract"])

    type_callable(symbol)(lambda _: lambda left, right: left if isinstance(left, Lanes) and left == right else None)


for _symbol in (operator.add, operator.sub, operator.mul):
    _overload(_symbol, _symbol.__name__)
