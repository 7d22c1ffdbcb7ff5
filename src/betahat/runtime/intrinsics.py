"""Single machine instructions that Numba has no name for, and a random stream for kernels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from betahat.runtime.arrays import Array
from betahat.runtime.kernel import helper

# An index of this type is spared the test for counting from the end.
index: Any = np.uintp
# For a variable that starts as a literal, for which Numba would compile its callees once more.
integer: Any = np.int64

_INT = ir.IntType(32)
_FOUR_FLOATS = ir.VectorType(ir.DoubleType(), 4)


def element_address(context: Any, builder: Any, signature: Any, arguments: Any, at: int = 0) -> Any:
    """The address of the array in argument `at`, at the flat position in the next argument."""
    array = context.make_array(signature.args[at])(context, builder, arguments[at])
    return builder.gep(array.data, [arguments[at + 1]])


@intrinsic
def _prefetch(typing: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            element_address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), generate


@intrinsic
def _add_four(typing: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, terms = (
            builder.bitcast(
                element_address(context, builder, signature, arguments, at),
                _FOUR_FLOATS.as_pointer(),
            )
            for at in (0, 2)
        )
        total = builder.fadd(builder.load(sums, align=8), builder.load(terms, align=8))
        builder.store(total, sums, align=8)

    return types.void(target, types.intp, source, types.intp), generate


@intrinsic
def _clear_four(typing: Any, target: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = element_address(context, builder, signature, arguments)
        builder.store(_FOUR_FLOATS(None), builder.bitcast(address, _FOUR_FLOATS.as_pointer()), 8)

    return types.void(target, types.intp), generate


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
            element_address(context, builder, signature, arguments), "seq_cst", 8
        )

    return types.int64(array, types.intp), generate


@intrinsic
def _atomic_add(typing: Any, array: Any, position: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, arguments[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), generate


@intrinsic
def _atomic_max(typing: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, signature, arguments)
        return builder.atomic_rmw("max", address, arguments[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), generate


# prefetch(array, position): start loading an element into the cache.
prefetch: Any = _prefetch
# add_four(target, at, source, start): target[at:at + 4] += source[start:start + 4].
add_four: Any = _add_four
# clear_four(target, at): target[at:at + 4] = 0.
clear_four: Any = _clear_four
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
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


def aligned_zeros(count: int, dtype: type[np.generic] = np.float64) -> Array:
    """Eight-byte zeros that start a cache line, so that no vector of them straddles two."""
    padded = np.zeros(count + 8, dtype=dtype)
    start = -padded.ctypes.data % 64 // 8
    return padded[start : start + count]
