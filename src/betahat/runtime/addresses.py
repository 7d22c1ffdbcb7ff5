"""Handing any number of separate columns to a kernel without stacking them.

Numba would compile anew for each length of a tuple of arrays, and a stacked copy costs as much as
a linear fit. So a kernel takes an array of addresses. Whoever makes it keeps the columns alive.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.kernel import kernel


def addresses(columns: Sequence[Array], dtype: type[np.generic], length: int) -> Ints:
    """Where each column starts. The columns must be contiguous, of this type and length."""
    wanted = (np.dtype(dtype), (length,), True)
    for column in columns:
        if (column.dtype, column.shape, column.flags.c_contiguous) != wanted:
            raise TypeError(f"expected a contiguous {dtype.__name__} column of {length} values")
    return np.array([_address(column) for column in columns], dtype=np.int64)


@kernel(allocates=False)
def _address(column: Array) -> int:
    """Several times quicker than NumPy's `ctypes`, which makes an object for each array."""
    return column.ctypes.data


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), generate


@kernel(inline=True)
def floats_at(address: int, start: int, count: int) -> Floats:
    """Inside a kernel, `count` values of a float64 column from row `start`. Only read them."""
    return numba.carray(_pointer(address + 8 * start), count, np.float64)


@kernel(inline=True)
def codes_at(address: int, start: int, count: int) -> Codes:
    """Inside a kernel, `count` values of an int32 column from row `start`. Only read them."""
    return numba.carray(_pointer(address + 4 * start), count, np.int32)
