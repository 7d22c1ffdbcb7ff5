"""Vectors of eight lanes on every processor, in which histograms are summed and scanned.

An array must be padded to hold all the lanes of its last load or store.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from betahat.runtime.lanes import Lanes, load_and_store

LANES = 8
load, store = load_and_store(lambda dtype: Lanes(dtype, LANES))
load_four, store_four = load_and_store(lambda dtype: Lanes(dtype, 4))
_LONGS, _INTS = Lanes(types.int64, LANES), Lanes(types.int32, LANES)
_SINGLES, _TRUTHS = Lanes(types.float32, LANES), Lanes(types.boolean, LANES)
_LONG_VECTOR, _INT_VECTOR, _SINGLE_VECTOR = (
    ir.VectorType(element, LANES) for element in (ir.IntType(64), ir.IntType(32), ir.FloatType())
)


def padded(count: Any) -> Any:
    """The next multiple of the lanes."""
    return -(-count // LANES) * LANES


def _unary(given: Any, result: Any, build: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def function(typing: Any, value: Any) -> Any:
        return result(given), lambda context, builder, signature, values: build(builder, values[0])

    return function


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, _INT_VECTOR(picks))


def _running_sums(builder: Any, sums: Any) -> Any:
    for step in (1, 2, 4):
        earlier = _shuffle(builder, _LONG_VECTOR(None), sums, list(range(8 - step, 16 - step)))
        sums = builder.add(sums, earlier)
    return sums


def _count_true(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.ctpop(builder.bitcast(truths, ir.IntType(LANES))), ir.IntType(64))


# Constants: zeros() as int64, and positions() for 0 to 7 as float32.
zeros: Any = intrinsic(lambda _: (_LONGS(), lambda *_: _LONG_VECTOR(None)))
positions: Any = intrinsic(lambda _: (_SINGLES(), lambda *_: _SINGLE_VECTOR([*range(LANES)])))
# From int64 to int32, and from that to float32.
low_bits = _unary(_LONGS, _INTS, lambda builder, x: builder.trunc(x, _INT_VECTOR))
to_singles = _unary(_INTS, _SINGLES, lambda builder, x: builder.sitofp(x, _SINGLE_VECTOR))
# Across the lanes.
running_sums = _unary(_LONGS, _LONGS, _running_sums)
last_in_all = _unary(_LONGS, _LONGS, lambda builder, x: _shuffle(builder, x, x, [7] * LANES))
count_true = _unary(_TRUTHS, types.int64, _count_true)
