"""The radial kernel in float32, which halves the work where the columns are many.

Points here are `Kernel.lifted`.
"""

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.svm.kernel_functions import LIFTED, Kernel

# With fewer columns the exponentials cost more than the products, and few rows are quick anyway.
_LEAST_COLUMNS, _LEAST_ROWS = 100, 1000
# The most points on either side of one matrix product.
_BLOCK = 512
# Below this, kernel values would be subnormal, and so slow, once multiplied.
_LEAST_EXPONENT = -50.0


def is_worthwhile(kernel: Kernel, points: Floats) -> bool:
    large = len(points) >= _LEAST_ROWS and points.shape[1] >= _LEAST_COLUMNS
    return large and kernel.kind == LIFTED


def rounding_error(exponents: Array, duals: Floats) -> float:
    """About the most that rounding does to a decision value."""
    return 2.0**-23 * float(np.linalg.norm(duals * (1 + 2 * exponents)))


def kernel_matrix(left: Array, right: Array) -> Array:
    exponents = left[:, :-1] @ right[:, :-1].T
    exponents -= left[:, -1:]
    exponents -= right[:, -1].copy()
    return np.exp(exponents.clip(_LEAST_EXPONENT, 0, out=exponents), out=exponents)


def fill_kernel_matrix(points: Array, out: Floats) -> None:
    """It is symmetric, so only half of it is computed."""
    spans = [slice(*span) for span in row_ranges(len(points), _BLOCK // 2)]

    def fill(block: tuple[slice, slice]) -> None:
        out[block] = values = kernel_matrix(points[block[0]], points[block[1]])
        if block[0] != block[1]:
            out[block[::-1]] = values.T

    parallel_map(fill, [(rows, other) for at, rows in enumerate(spans) for other in spans[at:]])


def kernel_expansion(rows: Array, duals: Floats, points: Array, chosen: Ints) -> Floats:
    """`kernel_matrix(points[chosen], rows) @ duals`, a block at a time."""
    duals, parts = duals.astype(np.float32), row_ranges(len(rows), _BLOCK)

    def add_up(span: tuple[int, int]) -> Floats:
        block, total = points.take(chosen[slice(*span)], axis=0), np.zeros(span[1] - span[0])
        for start, stop in parts:
            total += kernel_matrix(block, rows[start:stop]) @ duals[start:stop]
        return total

    # An even number of blocks, so that one thread does not finish alone.
    blocks = 2 * -(-len(chosen) // (2 * _BLOCK))
    return np.concatenate(parallel_map(add_up, row_ranges(len(chosen), -(-len(chosen) // blocks))))
