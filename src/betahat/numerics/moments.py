"""Means and standard deviations, also of values whose squares a float cannot hold."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Floats, frozen
from betahat.runtime.errors import DataError, listing
from betahat.runtime.kernel import kernel

# A spread this small beside the mean is only rounding.
_CONSTANT = 2e-15
# Numbers from one over this up to this can be squared, and the squares added up.
_SQUARABLE = 1e140


class ColumnMoments(NamedTuple):
    """For each column: its count and mean, and the sum of the squares of (x - mean) / unit."""

    nobs: Any
    means: Floats
    squares: Floats
    units: Floats

    @property
    def sd(self) -> Floats:
        """With the divisor n - 1. Exactly zero for a constant column."""
        return self._spread(1)

    def _spread(self, ddof: int) -> Floats:
        with np.errstate(over="ignore"):
            sd = np.sqrt(np.maximum(self.squares, 0) / np.maximum(self.nobs - ddof, 1)) * self.units
        return np.where(sd <= _CONSTANT * np.abs(self.means), 0.0, sd)

    def deviations(
        self, names: Sequence[str], scaled: bool, ddof: int = 1, lenient: bool = False
    ) -> Floats:
        """Standard deviations, or a refusal if the columns cannot be analysed.

        A constant column has zero, which scaling refuses unless it is `lenient`.
        """
        deviations = self._spread(ddof)
        _require_in_range(deviations, names, scaled)
        if scaled and not lenient and not deviations.all():
            constant = [f"'{names[at]}'" for at in np.flatnonzero(deviations == 0).tolist()]
            subject = "is constant, so it" if len(constant) == 1 else "are constant, so they"
            raise DataError(
                f"{listing(constant)} {subject} cannot be scaled to unit variance. "
                "Name the other columns in columns=."
            )
        return deviations


def _require_in_range(deviations: Floats, names: Sequence[str], scaled: bool) -> None:
    """Unscaled, a column's variance must be a float, and not only its deviation."""
    limit = _SQUARABLE**2 if scaled else _SQUARABLE
    is_small = (deviations > 0) & (deviations < 1 / limit)
    for at in np.flatnonzero(is_small | ~(deviations <= limit))[:1]:
        raise DataError(
            f"The values of '{names[at]}' are too {'small' if is_small[at] else 'large'} to "
            f"square. Rescale it{'' if scaled else ', or pass scale=True'}."
        )


def divisors(deviations: Floats, scaled: bool) -> Floats:
    """What each column is divided by."""
    return np.where(deviations > 0, deviations, 1.0) if scaled else np.ones(len(deviations))


def power_of_two(sizes: Any) -> Any:
    """Just above each size, or 1 for zero. Dividing by it changes no digit."""
    return np.ldexp(1.0, np.clip(np.frexp(sizes)[1], -1000, 1000))


def safer_units(found: ColumnMoments, reduce: Callable[..., Floats]) -> Floats | None:
    """Units in which to sum again, if a column's squares may have overflowed or vanished."""
    vanished = (found.squares < _SQUARABLE**-2) & (np.abs(found.means) * _CONSTANT < 1 / _SQUARABLE)
    unsafe = vanished | ~(found.squares < _SQUARABLE**2)
    if not unsafe.any():
        return None
    units = np.where(unsafe, power_of_two(reduce(_largest_sizes, np.maximum)), 1.0)
    return units if (units != 1).any() else None


def _largest_sizes(values: NumericColumns, start: int, stop: int) -> Floats:
    sizes = np.zeros(values.width)
    for _, block in values.blocks(None, None, start, stop):
        sizes = np.fmax(sizes, np.fmax.reduce(np.abs(block), axis=1))
    return sizes


def column_moments(values: NumericColumns) -> ColumnMoments:
    """Of the values that are observed, of which every column needs one."""
    found = _moments_in(np.ones(values.width), values)
    units = safer_units(found, values.reduce)
    return found if units is None else _moments_in(units, values)


def point_moments(points: Floats, counts: Floats | None = None) -> ColumnMoments:
    """Of a matrix stored by row, whose row i stands for `counts[i]` rows."""
    counts = np.ones(len(points)) if counts is None else counts
    means, squares, units = np.zeros((3, points.shape[1]))
    _add_rows(frozen(points), frozen(counts), counts.sum(), means, squares, units)
    return ColumnMoments(counts.sum(), points[0] + means, squares, units)


@kernel
def _add_rows(
    points: Floats, counts: Floats, total: float, means: Floats, squares: Floats, units: Floats
) -> None:
    """The means are measured from the first row, and the units are the farthest values from it."""
    for row in range(len(points)):
        share = counts[row] / total
        for column in range(len(means)):
            offset = points[row, column] - points[0, column]
            means[column] += share * offset
            units[column] = max(units[column], abs(offset))
    factors = np.empty(len(units))
    for column in range(len(units)):
        factors[column] = 1 / max(units[column], 1e-300)
    for row in range(len(points)):
        for column in range(len(means)):
            deviation = (points[row, column] - points[0, column] - means[column]) * factors[column]
            squares[column] += counts[row] * deviation * deviation


def _moments_in(units: Floats, values: NumericColumns) -> ColumnMoments:
    with np.errstate(over="ignore", invalid="ignore"):
        counts, sums, _ = values.observed(None, units)
        rough = sums / counts * units
        _, sums, squares = values.observed(rough, units)
        return ColumnMoments(
            counts, rough + sums / counts * units, squares - sums**2 / counts, units
        )
