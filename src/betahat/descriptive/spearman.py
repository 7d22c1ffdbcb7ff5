"""The null distribution of Spearman's correlation without ties, as R's `cor.test` takes it.

It is counted for up to nine rows. Past that it is the Edgeworth series of David, Kendall and Stuart
(1951), with the coefficients of Best and Roberts (1975, Applied Statistics 24, 377-379).
"""

from functools import cache
from itertools import permutations

import numpy as np
from numpy.polynomial.polynomial import polyval2d
from scipy import special

from betahat.runtime.arrays import Array, Floats, Ints

# With more rows, R uses the t approximation.
MOST_ROWS = 1290
_MOST_COUNTED = 9
# An array row for each power of x², and a column for each power of 1 / n.
_SERIES = np.array(
    [
        [0.2274, 0.2531, 0.1745],
        [-0.0758, 0.1033, 0.3932],
        [0, -0.0879, -0.0151],
        [0, 0.0072, -0.0831],
        [0, 0, 0.0131],
        [0, 0, -0.00046],
    ]
)


def spearman_p_values(correlations: Floats, counts: Ints) -> Floats:
    """Two-sided. Far in the tail, where the series is not a probability, they are NaN."""
    largest = (counts**3 - counts) / 6
    # The sum of squared differences of ranks, on the side where it is large.
    squares = np.round(largest * (1 + np.abs(correlations)))
    x = ((squares - 1) / largest - 1) * np.sqrt(counts - 1)
    series = x / counts * polyval2d(x * x, 1 / counts, _SERIES)
    tails = special.ndtr(-x) + series * np.exp(-x * x / 2)
    for count in np.unique(counts[counts <= _MOST_COUNTED]).tolist():
        tails[counts == count] = _counted_tails(count)[squares[counts == count].astype(np.int64)]
    return np.where(tails > 0, np.minimum(2 * tails, 1), np.nan)


@cache
def _counted_tails(count: int) -> Floats:
    """The chance of each sum of squares or a larger one."""
    orders: Array = np.fromiter(permutations(range(count)), np.dtype((np.int8, count)))
    ways = np.bincount(np.square(orders - np.arange(count, dtype=np.int8)).sum(axis=1))
    return ways[::-1].cumsum()[::-1] / len(orders)
