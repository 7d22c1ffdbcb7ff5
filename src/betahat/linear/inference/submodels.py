"""A glm fitted again with some of its coefficients held fixed."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.generalized.edge import is_near_edge
from betahat.linear.generalized.families import Family
from betahat.linear.generalized.irls import Scoring, working_weights
from betahat.linear.generalized.quasi_newton import Minimum, minimise
from betahat.linear.glm import GLMFit
from betahat.linear.inference.influence import for_shifted
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError

_COLD_TOLERANCE = 1e-11
_EDGE = 1e-4


class Submodels:
    """Near the fit its information is a fine guide, so most submodels need no Gram matrix."""

    def __init__(self, fit: GLMFit, frame: Frame, precision: float) -> None:
        """A submodel is done when less than `precision` of the deviance is left to gain."""
        self.rows, self.family = Rows.of(frame), fit.family
        self.is_regular = fit.converged and not (fit.separated or fit.at_edge)
        self.tolerance = 1e-8 * np.nan_to_num(fit.dispersion) + precision * fit.deviance + 1e-300

    def near(self, origin: Floats, basis: Floats, start: Floats | None = None) -> Minimum:
        """The least deviance over `origin + basis @ position`, for a basis of unit information."""
        plane = _Plane(self.rows, self.family, origin, basis, 6 if self.is_regular else 0)
        start = np.zeros(basis.shape[1]) if start is None else start
        return minimise(plane, start, self.tolerance, max_iterations=200)

    def deviance_at(self, coefficients: Floats) -> float:
        shifted = for_shifted(coefficients, self.rows.shift)
        return self.rows.total(partial(_deviance_and_score, self.family, shifted))[0]

    def is_at_edge(self, coefficients: Floats) -> bool:
        """Whether some mean is pressed against the end of its range, where no solver is sure."""
        shifted = for_shifted(coefficients, self.rows.shift)
        return is_near_edge(self.rows, self.family, shifted, _EDGE)

    def afresh(self, free: Ints, fixed: Floats) -> float:
        """The least deviance over the `free` columns, from the family's own first guess."""
        rows = self.rows.changed(partial(_with_offset, fixed))
        rows = rows if 0 in free else rows.unshifted()
        try:
            with np.errstate(all="ignore"):
                return Scoring(rows, self.family, _COLD_TOLERANCE, free).fit().deviance
        except DataError:  # No coefficients keep the means in range.
            return np.inf


class _Plane:
    def __init__(
        self, rows: Rows, family: Family, origin: Floats, basis: Floats, information_cost: float
    ) -> None:
        self.rows, self.family, self.information_cost = rows, family, information_cost
        self.origin, self.basis = for_shifted(origin, rows.shift), for_shifted(basis, rows.shift)

    def evaluate(self, position: Floats) -> tuple[float, Floats]:
        at = self.origin + self.basis @ position
        total, score = self.rows.total(partial(_deviance_and_score, self.family, at))
        return total, score @ self.basis

    def information(self, position: Floats) -> Floats:
        at = self.origin + self.basis @ position
        return self.basis.T @ self.rows.total(partial(_gram, self.family, at))[0] @ self.basis


def _deviance_and_score(family: Family, coefficients: Floats, batch: Batch) -> tuple[float, Floats]:
    with np.errstate(all="ignore"):
        means = family.means(coefficients, batch)
        total = family.deviance(batch, means)
        if total == np.inf:
            return total, np.zeros(len(coefficients))
        return total, batch.design.cross(family.scores(batch, means))


def _gram(family: Family, coefficients: Floats, batch: Batch) -> tuple[Floats]:
    with np.errstate(all="ignore"):
        means = family.means(coefficients, batch)
        return (batch.design.gram(working_weights(family, batch, means)),)


def _with_offset(coefficients: Floats, batch: Batch) -> Batch:
    return replace(batch, offset=batch.predictor(coefficients))
