"""The array types that pass between modules, and arrays shaped to suit kernels."""

import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Codes: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]
Bools: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]

_CACHE_LINE = 64


def aligned(*shape: int, dtype: type[np.generic] = np.float64, zeroed: bool = True) -> Array:
    """An array that starts a cache line, so that no vector of its values straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE
    raw = (np.zeros if zeroed else np.empty)(size, dtype=np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def frozen(array: Array) -> Array:
    """A read-only view. A fit's arrays are read-only, and kernels compile once for each kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
