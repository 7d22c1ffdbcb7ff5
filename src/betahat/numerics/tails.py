"""The p-values of t and F statistics.

SciPy's take three times as long, and importing them takes longer than a whole small analysis. Both
tails are an incomplete beta function, taken here by the continued fraction of DiDonato and Morris
(1992, ACM TOMS 18, 360-373), which keeps its digits for any number of degrees of freedom.
"""

import math

import numpy as np

from betahat.runtime.arrays import Array, Floats
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import parallel_map, row_ranges

_TASK_VALUES = 4096
_MOST_TERMS = 10_000


def t_tails(statistics: Floats, df: float | Array) -> Floats:
    """The chance of a t beyond each statistic, on either side. A single `df` may be infinite."""
    if not isinstance(df, np.ndarray) and df == np.inf:
        from scipy import special

        return 2 * special.ndtr(-np.abs(statistics))
    with np.errstate(over="ignore"):
        return f_tails(np.square(statistics), 1, df)


def f_tails(statistics: float | Floats, df_above: float, df_below: float | Array) -> Floats:
    """The chance of an F above each statistic, in an array of their shape."""
    tails = np.array(statistics, dtype=np.float64)
    flat, halves = tails.reshape(-1), np.full(tails.size, df_below / 2)
    parts = (slice(*part) for part in row_ranges(tails.size, _TASK_VALUES))
    parallel_map(lambda part: _to_tails(flat[part], halves[part], df_above / 2), parts)
    return tails


@kernel(allocates=False)
def _to_tails(values: Floats, halves: Floats, b: float) -> None:
    """Replace each F by I_x(a, b), where a is its half of the lower degrees of freedom."""
    a, log_beta = math.nan, math.nan
    for at in range(len(values)):
        if halves[at] != a:
            a = halves[at]
            log_beta = _log_beta(min(a, b), max(a, b))
        odds = values[at] * b / a
        if not (a > 0 and b > 0 and odds == odds):
            values[at] = math.nan
        elif not 0 < odds < math.inf:
            values[at] = odds <= 0
        else:
            x, y = 1 / (1 + odds), odds / (1 + odds)
            front = math.exp(b * math.log(y) - a * math.log1p(odds) - log_beta)
            # The fraction converges below the mean, so above it take the complement.
            if y * (a + b + 2) > b + 1:
                values[at] = front * _fraction(a, b, x, y)
            else:
                values[at] = 1 - front * _fraction(b, a, y, x)


@helper
def _log_beta(small: float, large: float) -> float:
    """By Stirling's series where a difference of log gammas would cancel."""
    total = small + large
    if large < 30:
        return math.lgamma(small) + math.lgamma(large) - math.lgamma(total)
    rise = (large - 0.5) * math.log1p(small / large) + small * (math.log(total) - 1)
    return math.lgamma(small) - rise + _stirling_rest(large) - _stirling_rest(total)


@helper
def _stirling_rest(z: float) -> float:
    u = 1 / (z * z)
    return (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u / 1680))) / z


@helper
def _fraction(a: float, b: float, x: float, y: float) -> float:
    """I_x(a, b) over x^a y^b / B(a, b), for y = 1 - x. It sums the steps between convergents."""
    lead = a * y - b * x + 1
    total = step = ratio = (a + 1) / (a * lead)
    below = 1 / (a + 1)
    for m in range(1, _MOST_TERMS):
        above, shared = 1 / (a + 2 * m + 1), m * (b - m) * x * below
        numerator = (a + m - 1) * (a + b + m - 1) * shared * x * below * ratio
        ratio = 1 / (m + shared + (a + m) * (lead + m * (1 + y)) * above + numerator)
        step *= -numerator * ratio
        total, below = total + step, above
        if abs(step) <= 1e-15 * total:
            break
    return total
