"""Wide points in coordinates within their own span, which has no more dimensions than points.

Every dot product and distance stays the same, and so does an SVM's solution.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.linalg import lapack, linalg
from betahat.svm.kernel_functions import RADIAL, Similarity

# With fewer columns there is little to save, and with more rows their products pass 128 MB.
_LEAST_COLUMNS = 200
_MOST_ROWS = 4000


class Span(NamedTuple):
    coordinates: Floats
    # The points that span the others. Their coordinates form a lower triangle.
    basis: Ints

    def weights(self, in_span: Floats, points: Floats) -> Floats:
        """Rows of weights on the coordinates, as weights on the points' own columns."""
        mixes = linalg.solve_triangular(
            self.coordinates[self.basis], in_span.T, trans="T", lower=True
        )
        return mixes.T @ points[self.basis]


def narrow_span(points: Floats, similarity: Similarity) -> Span | None:
    """None unless it at least halves the columns, and the kernel can rely on dot products."""
    count, width = points.shape
    if width < max(2 * count, _LEAST_COLUMNS) or count > _MOST_ROWS or similarity.keys:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        products = points @ points.T
    if similarity.for_points(points).kind == RADIAL or not 0 < products.trace() < np.inf:
        return None
    factor, pivots, rank, _ = lapack.dpstrf(products, lower=True)
    coordinates = np.empty((count, rank))
    coordinates[pivots - 1] = np.tril(factor)[:, :rank]
    return Span(coordinates, pivots[:rank] - 1)
