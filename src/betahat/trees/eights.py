"""Lanes of eight on every processor, in which the split search sums and scans its bins.

Loads and stores take a flat position and are not checked, so their arrays are padded to a multiple
of eight.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from betahat.runtime.intrinsics import element_address
from betahat.runtime.lanes import Lanes, spread

LANES = 8

_INTS, _FLOATS, _TRUTHS = (Lanes(t, LANES) for t in (types.int64, types.float64, types.boolean))
_INT_VECTOR, _FLOAT_VECTOR = (ir.VectorType(t, LANES) for t in (ir.IntType(64), ir.DoubleType()))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(Lanes(signature.args[0].dtype, LANES))
    first = element_address(context, builder, signature, arguments)
    return builder.bitcast(first, vector.as_pointer())


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return Lanes(array.dtype, LANES)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write lanes, or one number eight times."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = spread(context, builder, arguments[2], value, Lanes(array.dtype, LANES))
        builder.store(lanes, _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, value), generate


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
