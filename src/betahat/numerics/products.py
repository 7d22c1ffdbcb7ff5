"""Matrix products that are large enough to share among threads."""

from itertools import combinations_with_replacement

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.threads import parallel_map, row_ranges

_TILE = 512


def times_transpose(matrix: Floats) -> Floats:
    """`matrix @ matrix.T`, by tiles of the result."""
    if len(matrix) <= 2 * _TILE:
        return matrix @ matrix.T
    result = np.empty((len(matrix), len(matrix)))

    def fill(tile: tuple[slice, ...]) -> None:
        down, across = tile
        np.matmul(matrix[down], matrix[across].T, out=result[down, across])
        result[across, down] = result[down, across].T

    parts = [slice(*part) for part in row_ranges(len(matrix), _TILE)]
    parallel_map(fill, list(combinations_with_replacement(parts, 2)))
    return result
