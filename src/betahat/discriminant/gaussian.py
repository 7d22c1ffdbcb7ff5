"""What linear and quadratic discriminant analysis share: each class is a normal distribution of the
model matrix's columns (Hastie, Tibshirani and Friedman 2009, section 4.3)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.discriminant.bayes_rule import BayesFit
from betahat.formula.frame import Frame
from betahat.numerics.triangular import invert_upper, ordered_cholesky
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, FormulaError, listing
from betahat.runtime.records import require

# If less than this share of a column's sum of squares is left, that may be only rounding.
LEAST_LEFT = 1e-11


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GaussianFit(BayesFit):
    # A line for each class.
    class_means: Floats

    _documented = "means"

    @property
    def means(self) -> pl.DataFrame:
        """A row for each class, with its mean of each column."""
        assert self.blueprint.response is not None
        columns = dict(zip(self.blueprint.layout.names, self.class_means.T, strict=True))
        return pl.DataFrame({self.blueprint.response.name: self.levels, **columns})

    def tidy(self) -> pl.DataFrame:
        """The mean of each class and column."""
        names = self.blueprint.layout.names
        levels, means = np.repeat(self.levels, len(names)), self.class_means.ravel()
        return pl.DataFrame({"level": levels, "term": names * len(self.levels), "estimate": means})

    def summary(self) -> Summary:
        return Summary(self.heading(), "Group means:", frame_grid(self.means))

    def check(self) -> None:
        super().check()
        shape = len(self.priors), self.blueprint.layout.width
        require(self.class_means.shape == shape and shape[1] > 0, "means")


def require_columns(frame: Frame) -> None:
    layout = frame.blueprint.layout
    if not layout.width:
        raise FormulaError("The formula has no predictor to tell the classes apart by.")
    if layout.width > limits.GRAM_COLUMNS:
        raise DataError(
            f"The model has {layout.width:,} columns, past the limit of {limits.GRAM_COLUMNS:,} "
            f"for a covariance. Its widest term is {layout.widest_term}."
        )


def whitening(scatter: Floats, squares: Floats, df: int) -> tuple[Floats, Ints]:
    """W with W'(scatter / df)W = I, and the columns that it leaves out as determined by others.

    `squares` are the sums that the scatter's diagonal was taken from.
    """
    factor, kept = ordered_cholesky(scatter, LEAST_LEFT * squares)
    if len(kept) == len(scatter):
        return invert_upper(factor) * df**0.5, kept[:0]
    matrix = np.zeros((len(scatter), len(kept)))
    matrix[kept] = invert_upper(factor[:, kept]) * df**0.5
    return matrix, np.flatnonzero(~matrix.any(axis=1))


def dependent_columns(frame: Frame, columns: Ints) -> str:
    names = listing((f"'{frame.blueprint.layout.names[at]}'" for at in columns), 6)
    verb = "is" if len(columns) == 1 else "are"
    return f"{names} {verb} constant, or determined by earlier columns"
