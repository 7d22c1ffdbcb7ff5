"""Linear discriminant analysis (Fisher 1936; Venables and Ripley 2002, section 12.1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.display import Summary, frame_grid, named_values
from betahat.core.fit_function import fit_function
from betahat.core.prediction import takes_new_levels
from betahat.core.spec import Candidate
from betahat.core.training import Training
from betahat.data.table import Data
from betahat.discriminant.bayes_rule import BayesModel, classes_of
from betahat.discriminant.gaussian import (
    LEAST_LEFT,
    GaussianFit,
    dependent_columns,
    require_columns,
    whitening,
)
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.numerics.triangular import ordered_cholesky
from betahat.regression.cross_products import require_finite
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, warn
from betahat.runtime.limits import require_room
from betahat.runtime.records import require
from betahat.runtime.threads import serial_blas

# Of the first discriminant's spread between the classes. Less is only rounding.
_LEAST_SPREAD = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LDAFit(GaussianFit, tag="lda.fit"):
    # A column for each discriminant, scaled to a variance of one within the classes.
    directions: Floats

    _documented = "scaling explained transform"
    _plots = "`discriminants`"

    @property
    def scaling(self) -> pl.DataFrame:
        """The coefficients of the discriminants: `term`, `LD1`, `LD2` and so on."""
        return pl.DataFrame({"term": self.blueprint.layout.names, **self._named(self.directions)})

    @property
    def explained(self) -> Floats:
        """Each discriminant's share of the variance between the classes."""
        variances = self.priors @ self._centroids**2
        return variances / (variances.sum() or np.nan)

    @takes_new_levels
    def transform(self, data: Data = None) -> pl.DataFrame:
        """A table of each row's discriminants: `LD1`, `LD2` and so on."""
        frame = self.frame_for(self.table_or_training(data))
        with serial_blas:
            scores = frame.spread(self._project(frame, self.directions))
        return pl.DataFrame(self._named(scores), nan_to_null=True)

    def _named(self, values: Floats) -> dict[str, Any]:
        return {f"LD{number}": column for number, column in enumerate(values.T, 1)}

    @property
    def _centroids(self) -> Floats:
        return (self.class_means - self.priors @ self.class_means) @ self.directions

    def _project(self, frame: Frame, directions: Floats) -> Floats:
        """The rows less the mean of the classes' means, times the directions."""
        centre, shift = self.priors @ self.class_means, np.zeros(frame.design.width)
        numeric = self.blueprint.layout.numeric_columns
        shift[numeric] = centre[numeric]
        projected = frame.design.shifted(shift).times(directions)
        projected -= (centre - shift) @ directions
        return projected

    def _log_densities(self, frame: Frame) -> Floats:
        centroids = self._centroids
        scores = self._project(frame, self.directions @ centroids.T).T
        scores -= np.square(centroids).sum(axis=1, keepdims=True) / 2
        return scores

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"scaling": self.scaling}

    def summary(self) -> Summary:
        shares = named_values(self.scaling.columns[1:], self.explained.round(4))
        return Summary(
            super().summary(),
            "",
            "Coefficients of linear discriminants:",
            frame_grid(self.scaling),
            Summary("", "Proportion of trace:", *shares) if len(self.explained) > 1 else None,
        )

    def check(self) -> None:
        super().check()
        shape = self.directions.shape
        require(len(shape) == 2 and shape[0] == self.blueprint.layout.width, "discriminants")


@dataclass(frozen=True, kw_only=True, repr=False)
class LDA(BayesModel[LDAFit], tag="lda"):
    """Linear discriminant analysis, as R's `MASS::lda`: normal classes with one covariance.

    Returns:
        A fit. `scaling` has the discriminants' coefficients, and `transform` their values.

    Examples:
        >>> fit = bh.lda("Species ~ .", bh.dataset("iris"))
        >>> fit.scaling, fit.transform(), fit.predict(type="prob")
    """

    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("binary", "multiclass"), intercept=False)

    def fit_frame(self, frame: Frame) -> LDAFit:
        require_columns(frame)
        priors, counts = self.priors_for(frame), classes_of(frame).counts
        rows = Rows(
            Batch.of(frame), frame.design.layout, frame.height, frame.design.column_centres()
        )
        sums, products = rows.total(partial(_class_sums_and_products, len(counts)))
        require_finite(products)
        means = sums / counts[:, None]
        within, squares = products - sums.T @ means, products.diagonal()
        whiten, left_out = whitening(within, squares, frame.height - len(counts))
        if len(left_out):
            _report_singular(frame, left_out, sums.sum(axis=0), products)
        return LDAFit(
            spec=self,
            training=Training.of(frame),
            priors=priors,
            class_means=means + rows.shift,
            directions=whiten @ _discriminants((means - priors @ means) @ whiten, priors),
        )

    def estimated_seconds(self, frame: Frame) -> float:
        blocks, classes = frame.design.blocks, len(frame.blueprint.classes or ())
        per_row = blocks.gram_cost + classes * blocks.product_cost
        return 3e-4 + 1e-10 * (frame.height * per_row + blocks.size**3)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        classes, width = len(frame.blueprint.classes or ()), frame.blueprint.layout.width
        suits = task_of(frame) in cls.capabilities.tasks and 0 < 2 * width < frame.height - classes
        return {"lda": Candidate(cls(formula))} if suits else {}


def _report_singular(frame: Frame, left_out: Ints, sums: Floats, products: Floats) -> None:
    """A column that is determined over all the rows does no harm. One within the classes does."""
    total = products - np.outer(sums, sums) / frame.height
    varying = np.intersect1d(left_out, ordered_cholesky(total, LEAST_LEFT * products.diagonal())[1])
    if len(varying) or len(left_out) == len(total):
        raise DataError(
            "The covariance is singular: within every class, "
            f"{dependent_columns(frame, varying if len(varying) else left_out)}. Leave "
            "such columns out, or reduce them all with PCA in a Pipeline."
        )
    if not frame.table.resampled:
        warn(f"Left out of the discriminants: {dependent_columns(frame, left_out)}.")


def _discriminants(means: Floats, priors: Floats) -> Floats:
    """The principal axes of the classes' centred and whitened means."""
    _, spreads, axes = np.linalg.svd(np.sqrt(priors)[:, None] * means, full_matrices=False)
    rank = np.count_nonzero(spreads[: len(priors) - 1] > _LEAST_SPREAD * spreads[0])
    axes = axes[: rank or 1].T
    # Signs are arbitrary, so each is made to rise from the first class to the last.
    return axes * np.copysign(1, (means[-1] - means[0]) @ axes)


def _class_sums_and_products(classes: int, batch: Batch) -> tuple[Floats, Floats]:
    require_room(len(batch.y), classes)
    indicators = (batch.y == np.arange(classes)[:, None]).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return batch.design.cross(indicators.T).T, batch.design.gram()


lda = fit_function(LDA, "lda")
