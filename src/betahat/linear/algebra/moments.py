"""All that least squares needs of some rows. A fold's are the whole's less the held-out rows'."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.algebra.columns import Columns
from betahat.linear.algebra.least_squares import plain_problem
from betahat.linear.algebra.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import Record, require

# A difference this small beside what it was taken from has too few digits left.
_FEW_DIGITS = 1e-6
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Moments(Record):
    """Weighted sums over the design's columns and, last, the response less the offset."""

    # What was subtracted from each; zero if there is no intercept to absorb it.
    shift: Floats
    weight: float
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, rows: Rows, shift: Floats | None = None) -> Self:
        shift = np.append(rows.shift, response_centre(rows)) if shift is None else shift
        measure = partial(_sums, Columns(rows.layout), shift[-1])
        weight, sums, products = replace(rows, shift=shift[:-1]).total(measure)
        require_finite(products.diagonal())
        return cls(shift, weight, sums, products)

    @property
    def variances(self) -> Floats:
        """With divisor n. Exactly zero for a column that is constant."""
        return variances(
            self.shift, self.sums / self.weight, self.products.diagonal() / self.weight
        )

    def squared_errors(self, columns: Ints, coefficients: Floats) -> Floats:
        """The weighted sum, for each row of coefficients on these columns of the design itself."""
        combinations = np.empty((len(coefficients), len(columns) + 1))
        combinations[:, :-1], combinations[:, -1] = coefficients, -1
        used = np.append(columns, len(self.sums) - 1)
        # Only a model with an intercept is shifted, and that is then its first column.
        combinations[:, 0] += combinations @ self.shift[used]
        whole = len(used) == len(self.sums)
        products = self.products if whole else self.products[np.ix_(used, used)]
        return np.maximum(np.einsum("ij,ij->i", combinations @ products, combinations), 0)

    def split(self, frame: Frame, train: Ints, test: Ints) -> tuple[Self, Self]:
        """The moments of two sets of a frame's rows, given that these are the whole frame's."""
        held = self.of(Rows.of(frame.take(test)), self.shift)
        squares = self.squares_less(frame, held.weight, held.sums, held.products.diagonal())
        if squares is None or len(train) + len(test) < frame.height:
            return self.of(Rows.of(frame.take(train))), held
        sums, products, empty = self.sums - held.sums, self.products - held.products, squares == 0
        sums[empty] = products[empty] = products[:, empty] = 0
        return type(self)(self.shift, self.weight - held.weight, sums, products), held

    def squares_less(
        self, frame: Frame, weight: float, sums: Floats, squares: Floats
    ) -> Floats | None:
        """The sums of squares without some rows, if subtracting theirs leaves enough digits."""
        if weight >= 0.9 * self.weight:
            return None
        whole = self.products.diagonal()
        left = whole - squares
        spread = left - np.square(self.sums - sums) / (self.weight - weight)
        measured = np.append(frame.design.layout.numeric_columns, len(whole) - 1)
        if not (spread >= _FEW_DIGITS * whole)[measured].all():
            return None
        # Nothing is left of a level that those rows alone have.
        return np.where(left < _ROUNDING * whole, 0.0, left)

    def check(self) -> None:
        size = self.sums.size
        require(self.shift.shape == self.sums.shape == (size,) and self.weight > 0, "moments")
        require(self.products.shape == (size, size), "moments")
        require(
            all(np.isfinite(v).all() for v in (self.shift, self.sums, self.products)), "moments"
        )


def variances(shift: Floats, means: Floats, squares: Floats) -> Floats:
    """From the means of shifted values and of their squares. What may be only rounding is zero."""
    spread = squares - means**2
    noise = np.maximum(_ROUNDING * 100 * squares, np.square(_ROUNDING / 100 * (shift + means)))
    return np.where(spread > noise, spread, 0.0)


def require_finite(squares: Floats) -> None:
    if not np.isfinite(squares).all():
        raise DataError("The values are too large to square. Rescale the largest columns.")


def response_centre(rows: Rows) -> float:
    """The mean of the response less the offset, if there is an intercept to absorb it."""
    total, weight = rows.total(_response_sum) if rows.layout.intercept else (0.0, 1.0)
    return total / weight


def _response_sum(batch: Batch) -> tuple[float, float]:
    weights = row_weights(batch)
    return float(weights @ plain_problem(batch)[1]), float(weights.sum())


def _sums(columns: Columns, centre: float, batch: Batch) -> tuple[float, Floats, Floats]:
    response = plain_problem(batch)[1] - centre
    with np.errstate(over="ignore", invalid="ignore"):
        products = columns.gram(batch.design, batch.weights, response)
    if columns.layout.intercept:
        return float(products[0, 0]), products[0].copy(), products
    weights = row_weights(batch)
    sums = np.append(columns.cross(batch.design, weights[None]), weights @ response)
    return float(weights.sum()), sums, products
