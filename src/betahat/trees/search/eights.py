"""Vectors of a fixed width on every processor, in which the split searches sum and scan.

Loads and stores take a position in a flat array, which must be padded to hold all the lanes. With
Numba's bounds checks on, both ends are checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from betahat.runtime.lanes import Lanes, spread

LANES = 8

_INTS, _FLOATS, _TRUTHS = (Lanes(t, LANES) for t in (types.int64, types.float64, types.boolean))
_INT_VECTOR, _FLOAT_VECTOR = (ir.VectorType(t, LANES) for t in (ir.IntType(64), ir.DoubleType()))
_FOUR_FLOATS = ir.VectorType(ir.DoubleType(), 4)


def _address(context: Any, builder: Any, kind: Any, place: Any, vector: Any) -> Any:
    """A pointer to a vector, from a place: an array of this kind, and a position in it."""
    assert kind.ndim == 1 and kind.layout == "C"
    array, at = context.make_array(kind)(context, builder, place[0]), place[1]
    if context.enable_boundscheck:
        spanned = context.get_abi_sizeof(vector) // context.get_abi_sizeof(array.data.type.pointee)
        for end in (at, builder.add(at, at.type(spanned - 1))):
            cgutils.get_item_pointer(context, builder, kind, array, [end], boundscheck=True)
    return builder.bitcast(builder.gep(array.data, [at]), vector.as_pointer())


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, arguments, vector), align=8)

    return Lanes(array.dtype, LANES)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write lanes, or one number eight times."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = spread(context, builder, arguments[2], value, Lanes(array.dtype, LANES))
        builder.store(lanes, _address(context, builder, array, arguments[:2], lanes.type), align=8)

    return types.void(array, types.intp, value), generate


@intrinsic
def add_four(typing: Any, target: Any, at: Any, records: Any, record: Any) -> Any:
    """Add a record of four floats to `target[at : at + 4]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums = _address(context, builder, target, arguments[:2], _FOUR_FLOATS)
        terms = _address(context, builder, records, arguments[2:], _FOUR_FLOATS)
        total = builder.fadd(builder.load(sums, align=8), builder.load(terms, align=8))
        builder.store(total, sums, align=8)

    return types.void(target, types.intp, records, types.intp), generate


@intrinsic
def clear_four(typing: Any, target: Any, at: Any) -> Any:
    """Zero `target[at : at + 4]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums = _address(context, builder, target, arguments, _FOUR_FLOATS)
        builder.store(_FOUR_FLOATS(None), sums, align=8)

    return types.void(target, types.intp), generate


def padded(count: Any) -> Any:
    """The next multiple of the lanes."""
    return -(-count // LANES) * LANES


def _unary(given: Any, result: Any, build: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def function(typing: Any, value: Any) -> Any:
        return result(given), lambda context, builder, signature, values: build(builder, values[0])

    return function


def _constant(numbers: list[int]) -> Any:
    return intrinsic(lambda typing: (_INTS(), lambda *_: _INT_VECTOR(numbers)))


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANES)(picks))


def _running_sums(builder: Any, sums: Any) -> Any:
    for step in (1, 2, 4):
        earlier = _shuffle(builder, _INT_VECTOR(None), sums, list(range(8 - step, 16 - step)))
        sums = builder.add(sums, earlier)
    return sums


def _count_true(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.ctpop(builder.bitcast(truths, ir.IntType(LANES))), ir.IntType(64))


to_floats = _unary(_INTS, _FLOATS, lambda builder, x: builder.sitofp(x, _FLOAT_VECTOR))
to_bits = _unary(_FLOATS, _INTS, lambda builder, x: builder.bitcast(x, _INT_VECTOR))
# Constants: zeros(), and positions() for 0 to 7.
zeros = _constant([0] * LANES)
positions = _constant(list(range(LANES)))
# Across the lanes.
running_sums = _unary(_INTS, _INTS, _running_sums)
last_in_all = _unary(_INTS, _INTS, lambda builder, x: _shuffle(builder, x, x, [LANES - 1] * LANES))
count_true = _unary(_TRUTHS, types.int64, _count_true)
