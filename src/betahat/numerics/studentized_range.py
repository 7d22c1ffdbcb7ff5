"""The distribution of the range of normal values over an independent estimate of their spread.

SciPy's takes milliseconds a value, and a factor of 60 levels has 1,770 pairs. Both of the integrals
here are smooth and vanish at their ends, where the trapezoid rule converges geometrically.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from betahat.runtime.arrays import Floats
from betahat.runtime.threads import parallel_map, row_ranges

# The range's own tail is tabulated at this spacing, and interpolated through so many points.
_SPACING, _POINTS = 1 / 16, 8
_WIDEST = 20
_NEGLIGIBLE = 1e-20
_BLOCK_VALUES = 1 << 15


class StudentizedRange:
    def __init__(self, count: int, df: float) -> None:
        windows = sliding_window_view(np.log(_range_tails(count)), _POINTS)
        # A polynomial for each window, in steps from its middle, with the highest power first.
        steps = np.arange(_POINTS) - (_POINTS - 1) / 2
        self._polynomials = np.linalg.inv(np.vander(steps)) @ windows.T
        self._spreads, self._shares = _spread_rule(df)
        self._pairs, self._df = count * (count - 1) / 2, df

    def tail(self, values: Floats) -> Floats:
        """The chance of exceeding each value. Below about 1e-20, it is only bounded."""
        parts = row_ranges(len(values), _BLOCK_VALUES // len(self._spreads))
        tails = np.concatenate(parallel_map(lambda part: self._tail(values[slice(*part)]), parts))
        # It lies between the chance for one pair and Bonferroni's bound for them all.
        of_one_pair = 2 * special.stdtr(self._df, -values / np.sqrt(2))
        return tails.clip(of_one_pair, self._pairs * of_one_pair)

    def _tail(self, values: Floats) -> Floats:
        middles = (
            np.minimum(values[:, None] * self._spreads, _WIDEST) / _SPACING - (_POINTS - 1) / 2
        )
        windows = np.fmin(np.fmax(middles.round(), 0), self._polynomials.shape[1] - 1).astype(int)
        steps, logs = middles - windows, np.zeros(middles.shape)
        for coefficients in self._polynomials:
            logs *= steps
            logs += coefficients.take(windows)
        return np.minimum(np.exp(logs) @ self._shares, 1)

    def quantile(self, level: float) -> float:
        """By narrowing a grid of logarithms, until a straight line will do."""
        logs = np.array([-50.0, 50.0])
        for _ in range(6):
            grid = np.linspace(logs[0], logs[1], 17)
            levels = 1 - self._tail(np.exp(grid))
            first = np.count_nonzero(levels[1:-1] < level)
            logs, ends = grid[first : first + 2], levels[first : first + 2]
        return float(np.exp(np.interp(level, ends, logs)))


@lru_cache(maxsize=16)
def _range_tails(count: int) -> Floats:
    """At each multiple of the spacing.

    Given the largest value z, the range is wider unless all the others lie within it of z.
    """
    # Every z less a range lies on one grid, so the normal's integral is taken once for each.
    grid = np.arange(-9 - _WIDEST, 18, _SPACING)
    z, step = grid[round(_WIDEST / _SPACING) :: 2], 2 * _SPACING
    integrals = sliding_window_view(special.ndtr(grid), 2 * len(z))[::-1, ::2]
    below = integrals[0]
    beyond = np.minimum(integrals / below, 1 - 1e-16)
    density = count * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * below ** (count - 1)
    return -np.expm1((count - 1) * np.log1p(-beyond)) @ density * step


def _spread_rule(df: float) -> tuple[Floats, Floats]:
    """Values of the estimated spread, evenly spaced in their logarithm, and their chances."""
    if df == np.inf:
        return np.ones(1), np.ones(1)
    ends = [special.gammaincinv(df / 2, _NEGLIGIBLE), special.gammainccinv(df / 2, _NEGLIGIBLE)]
    low, high = np.log(np.array(ends) * 2 / df) / 2
    logs = np.arange(low, high, min(0.04, 0.4 / np.sqrt(df)))
    shares = np.exp(df * (logs - np.expm1(2 * logs) / 2))
    return np.exp(logs), shares / shares.sum()
