"""Single machine instructions that Numba has no name for, and a random stream for kernels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from betahat.runtime.kernel import helper

# An index of this type is spared the test for counting from the end.
index: Any = np.uintp
# For a variable that starts as a literal, for which Numba would compile its callees once more.
integer: Any = np.int64

_INT = ir.IntType(32)
_TWO_TO_THE_53 = 2.0**53


def _element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address in the first argument, an array, of the flat position in the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def _prefetch(typing: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            _element_address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), generate


@intrinsic
def _lowest_bit(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return (types.int64(word), generate) if word in (types.int64, types.uint64) else None


@intrinsic
def _float_bits(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), generate


@intrinsic
def _bits_float(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), generate


@intrinsic
def _atomic_load(typing: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(
            _element_address(context, builder, signature, arguments), "seq_cst", 8
        )

    return types.int64(array, types.intp), generate


@intrinsic
def _atomic_add(typing: Any, array: Any, position: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, arguments[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), generate


@intrinsic
def _atomic_max(typing: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("max", address, arguments[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), generate


# prefetch(array, position): start loading an element into the cache.
prefetch: Any = _prefetch
# lowest_bit(word): the position of the lowest one in a word that is not zero.
lowest_bit: Any = _lowest_bit
# A float's bits as an integer, and back. Floats that are not negative sort as their bits do.
float_bits: Any = _float_bits
bits_float: Any = _bits_float
# On an element of an int64 array that threads share. Each returns the value that it found.
atomic_load: Any = _atomic_load
atomic_add: Any = _atomic_add
atomic_max: Any = _atomic_max


@helper
def random_share(seed: Any, position: int) -> float:
    """Number `position` of the stream of uniform numbers in [0, 1) from a seed (SplitMix64)."""
    bits = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) / _TWO_TO_THE_53
