"""All that a transform may ask about the training rows.

Transforms learn through these two classes alone, so the same code learns from a column in memory
and, through a subclass, from one that is spread over blocks.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.data.factor import Factor, Level, are_logical, level_names
from betahat.runtime.arrays import Floats, Ints


class Observed:
    """The finite values of a column."""

    def __init__(self, values: Floats) -> None:
        self._values = values[np.isfinite(values)]

    @property
    def count(self) -> int:
        return len(self._values)

    @cached_property
    def mean(self) -> float:
        return float(self._values.mean())

    @property
    def squares(self) -> float:
        """The sum of squared distances from the mean."""
        return float(np.sum((self._values - self.mean) ** 2))

    @property
    def extremes(self) -> tuple[float, float]:
        return float(self._values.min()), float(self._values.max())

    def quantiles(self, shares: Floats) -> Floats:
        """By R's default rule, which interpolates between neighbouring values."""
        return np.quantile(self._values, shares)

    def within(self, low: float, high: float) -> "Observed":
        return Observed(self._values[(self._values >= low) & (self._values <= high)])

    def centered_points(self, degree: int) -> tuple[Floats, Floats]:
        """Points and weights that stand for the values less their mean.

        They give the same sum for every product of two polynomials up to this degree.
        """
        return self._values - self.mean, np.ones(self.count)


@dataclass(frozen=True, eq=False)
class Tally:
    """A factor's levels, and the number of rows at each."""

    levels: tuple[Level, ...]
    counts: Ints
    ordered: bool
    declared: bool

    @classmethod
    def of(cls, column: Factor) -> "Tally":
        return cls(column.levels, column.counts, column.ordered, column.declared)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return level_names(self.levels)

    @property
    def is_logical(self) -> bool:
        return are_logical(self.levels)

    def without_unused(self) -> "Tally":
        if self.counts.all():
            return self
        used = np.flatnonzero(self.counts)
        levels = tuple(self.levels[code] for code in used)
        return replace(self, levels=levels, counts=self.counts[used])
