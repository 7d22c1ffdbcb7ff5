"""The distribution of the range of normal values over an independent estimate of their spread.

SciPy's takes milliseconds a value, and a factor of 60 levels has 1,770 pairs. Both of the integrals
here are smooth and vanish at their ends, where the trapezoid rule converges geometrically.
"""

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from betahat.runtime.arrays import Floats
from betahat.runtime.threads import row_ranges

_WIDEST = 20.0
_NEGLIGIBLE = 1e-20
_BLOCK_VALUES = 1 << 20


class StudentizedRange:
    def __init__(self, count: int, df: float) -> None:
        ranges = np.linspace(0, _WIDEST, 1501)
        self._log_tail = CubicSpline(ranges, np.log(_range_tail(ranges, count)))
        self._spreads, self._shares = _spread_rule(df)

    def tail(self, values: Floats) -> Floats:
        """The chance of exceeding each value. Chances below about 1e-20 are only bounds."""
        result = np.empty(len(values))
        for start, stop in row_ranges(len(values), _BLOCK_VALUES // len(self._spreads)):
            ranges = np.minimum(values[start:stop, None] * self._spreads, _WIDEST)
            result[start:stop] = np.exp(self._log_tail(ranges)) @ self._shares
        return np.minimum(result, 1)

    def quantile(self, level: float) -> float:
        def excess(log_value: float) -> float:
            return self.tail(np.exp([log_value]))[0] - (1 - level)

        return float(np.exp(brentq(excess, -50, 50))) if excess(-50) > 0 else 0.0


def _range_tail(ranges: Floats, count: int) -> Floats:
    """Given the largest value z, the range is wider unless all the others lie within it of z."""
    z, step = np.linspace(-9, 18, 271, retstep=True)
    below = special.ndtr(z)
    beyond = np.minimum(special.ndtr(z - ranges[:, None]) / below, 1 - 1e-16)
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
