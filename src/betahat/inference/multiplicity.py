"""P-values adjusted for multiple testing (Holm 1979; Hochberg 1988; Hommel 1988, in the form of
Wright 1992; Benjamini and Hochberg 1995; Benjamini and Yekutieli 2001)."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from betahat.data.dict_source import as_column
from betahat.data.factor import Factor
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import checked

AdjustMethod: TypeAlias = Literal[
    "holm", "hochberg", "hommel", "bonferroni", "BH", "BY", "fdr", "none"
]


def p_adjust(p: Any, method: AdjustMethod = "holm", n: int | None = None) -> Floats:
    """Adjust p-values for their number, as R's `p.adjust`.

    Args:
        p: The p-values. Missing ones stay, and do not count.
        method: "holm", "hochberg", "hommel" and "bonferroni" hold the chance of any false
            rejection; "BH" (or "fdr") and "BY" hold the expected share of them; "none" does
            nothing.
        n: The number of tests, if `p` has only the smallest.

    Returns:
        An array, in the order of `p`.

    Examples:
        >>> bh.p_adjust([0.01, 0.04, 0.03], "BH")
    """
    adjust, values = _METHODS[checked("method", method, AdjustMethod)], as_column("p", p)
    if isinstance(values, Factor) or ((values < 0) | (values > 1)).any():
        raise DataError("P-values must be numbers from 0 to 1.")
    # NaN sorts last.
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    count = len(order) if checked("n", n, int | None) is None else n
    if count is None or count < len(order):
        raise OptionError(f"n must be at least the number of p-values, {len(order):,}.")
    adjusted = np.full(len(values), np.nan)
    adjusted[order] = np.minimum(adjust(values[order], count), 1)
    return adjusted


def _step_up(bounds: Floats) -> Floats:
    return np.minimum.accumulate(bounds[::-1])[::-1]


def _benjamini_hochberg(ordered: Floats, count: int) -> Floats:
    return _step_up(ordered * count / np.arange(1, len(ordered) + 1))


def _hommel(ordered: Floats, count: int) -> Floats:
    """The largest p-value of Simes's test over the sets of hypotheses that hold each one.

    Of each size, that set has the hypothesis itself and the largest other p-values.
    """
    padded, adjusted = np.append(ordered, np.ones(count - len(ordered))), ordered
    for size in range(2, count + 1):
        of_largest = np.min(size * padded[-size:] / np.arange(1, size + 1))
        adjusted = np.maximum(adjusted, np.minimum(size * ordered, of_largest))
    return adjusted


# From p-values in rising order, and the number of tests.
_METHODS: dict[str, Callable[[Floats, int], Floats]] = {
    "holm": lambda p, n: np.maximum.accumulate(p * (n - np.arange(len(p)))),
    "hochberg": lambda p, n: _step_up(p * (n - np.arange(len(p)))),
    "hommel": _hommel,
    "bonferroni": lambda p, n: p * n,
    "BH": _benjamini_hochberg,
    "BY": lambda p, n: _benjamini_hochberg(p, n) * np.sum(1 / np.arange(1, n + 1)),
    "fdr": _benjamini_hochberg,
    "none": lambda p, _: p,
}
