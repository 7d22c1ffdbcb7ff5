"""All that least squares needs of some rows. A fold's are the whole's less the held-out rows'."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Self, TypeAlias

import numpy as np

from betahat.core.folds import stable_order
from betahat.formula.frame import Frame
from betahat.regression.least_squares import response_less_offset
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import Record, require
from betahat.runtime.threads import parallel_map, row_ranges

# A difference this small beside what it was taken from has too few digits left.
_FEW_DIGITS = 1e-6
_ROUNDING = 1e-13
_LEAST_FOLD_ROWS = 8192
# From some columns and a row of coefficients for each fit, to the fits' weighted sums.
SquaredErrors: TypeAlias = Callable[[Ints, Floats], Floats]


@dataclass(frozen=True, eq=False)
class CrossProducts(Record, tag="glmnet.cross_products"):
    """Weighted sums over the design's columns and, last, the response less the offset."""

    # What was subtracted from each; zero if there is no intercept to absorb it.
    shift: Floats
    weight: float
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, rows: Rows, shift: Floats | None = None) -> Self:
        shift = np.append(rows.shift, response_centre(rows)) if shift is None else shift
        measure = partial(_sums, shift[-1])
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
        used, combinations = error_combinations(self.shift, columns, coefficients)
        whole = len(used) == len(self.sums)
        products = self.products if whole else self.products[np.ix_(used, used)]
        return np.maximum(np.einsum("ij,ij->i", combinations @ products, combinations), 0)

    def __add__(self, other: Self) -> Self:
        parts = self.weight + other.weight, self.sums + other.sums, self.products + other.products
        return type(self)(self.shift, *parts)

    def of_subset(self, frame: Frame, rows: Ints) -> Self:
        """Of some of a frame's rows, under the same shift."""
        batch = Batch.of(frame.take(rows))
        return self.of(Rows(batch, frame.blueprint.layout, len(rows), self.shift[:-1]), self.shift)

    @classmethod
    def by_fold(cls, frame: Frame, shift: Floats, assignment: Codes, count: int) -> list[Self]:
        """Of each fold's own rows, in one pass. Ranges of rows are sorted by fold in the cache."""

        def of_range(part: tuple[int, int]) -> list[Self]:
            own = assignment[slice(*part)]
            batch = Batch.of(frame.take(part[0] + stable_order(own)))
            batch = replace(batch, design=batch.design.shifted(shift[:-1]))
            bounds = pairwise([0, *np.bincount(own, minlength=count).cumsum().tolist()])
            return [cls(shift, *_sums(shift[-1], batch.rows(*rows))) for rows in bounds]

        parts = row_ranges(frame.height, max(_LEAST_FOLD_ROWS * count, frame.height // 8 + 1))
        return [reduce(add, folds) for folds in zip(*parallel_map(of_range, parts), strict=True)]

    def less(self, frame: Frame, held_out: Self) -> Self | None:
        """These, of the whole frame, without some rows. None if that leaves too few digits."""
        squares = self.squares_less(
            frame, held_out.weight, held_out.sums, held_out.products.diagonal()
        )
        if squares is None:
            return None
        sums = self.sums - held_out.sums
        products = self.products - held_out.products
        empty = squares == 0
        sums[empty] = products[empty] = products[:, empty] = 0
        return type(self)(self.shift, self.weight - held_out.weight, sums, products)

    def split(self, frame: Frame, train: Ints, test: Ints) -> tuple[Self, Self]:
        """Of two sets of a frame's rows, given that these are the whole frame's."""
        held_out = self.of_subset(frame, test)
        trained = self.less(frame, held_out) if len(train) + len(test) == frame.height else None
        return trained or self.of(Rows.of(frame.take(train))), held_out

    def squares_less(
        self, frame: Frame, weight: float, sums: Floats, squares: Floats
    ) -> Floats | None:
        """The sums of squares without some rows, if subtracting theirs leaves enough digits."""
        if weight >= 0.9 * self.weight:
            return None
        whole = self.products.diagonal()
        left = whole - squares
        spread = left - np.square(self.sums - sums) / (self.weight - weight)
        measured = np.append(frame.blueprint.layout.numeric_columns, len(whole) - 1)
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


def error_combinations(shift: Floats, columns: Ints, coefficients: Floats) -> tuple[Ints, Floats]:
    """Which shifted columns, the response among them, make each fit's errors, and how."""
    combinations = np.empty((len(coefficients), len(columns) + 1))
    combinations[:, :-1], combinations[:, -1] = coefficients, -1
    used = np.append(columns, len(shift) - 1)
    # Only a model with an intercept is shifted, and that is then its first column.
    combinations[:, 0] += combinations @ shift[used]
    return used, combinations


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
    return float(weights @ response_less_offset(batch)[1]), float(weights.sum())


def _sums(centre: float, batch: Batch) -> tuple[float, Floats, Floats]:
    response = response_less_offset(batch)[1] - centre
    with np.errstate(over="ignore", invalid="ignore"):
        products = batch.design.gram(batch.weights, response)
    if batch.design.layout.intercept:
        return float(products[0, 0]), products[0].copy(), products
    weights = row_weights(batch)
    sums = np.append(batch.design.cross(weights), weights @ response)
    return float(weights.sum()), sums, products
