"""IRLS for many small groups in step.

A group is ordinary only if plain steps take it straight to a finite minimum. Any that needs a step
halved, or may be separated, is left to be fitted by itself.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from betahat.formula.frame import Frame
from betahat.linear.batched.fits import BatchedFits, joined
from betahat.linear.batched.stacks import Grouping, GroupStack
from betahat.linear.fit import RowParts
from betahat.linear.glm import GLM, GLMFit, generalized_parts
from betahat.numerics.step_halving import USUAL_FLOOR, relative_change
from betahat.regression.families import Family, Gaussian
from betahat.regression.goodness import intercept_deviance
from betahat.regression.irls import is_separating, pearson_squares, working_response
from betahat.regression.links import Means
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Array, Bools, Floats

# The slowest group holds up its whole stack.
_MOST_ITERATIONS = 12


class _BatchedIRLS(NamedTuple):
    is_ordinary: Bools
    coefficients: Floats
    variances: Floats
    deviance: Floats
    # The coefficients of the step before the last, as in `GLMFit`.
    weights_at: Floats


def _deviances(family: Family, stack: GroupStack, means: Means) -> Floats:
    """Infinite for a group whose means are not allowed."""
    units = np.where(family.allows_means(means), family.unit_deviance(stack.batch.y, means), np.nan)
    totals = stack.grouping.totals(stack.batch.weighted(units))
    return np.where(np.isfinite(totals), totals, np.inf)


def _irls(spec: GLM, stack: GroupStack) -> _BatchedIRLS:
    family, batch, count = spec.response_family, stack.batch, len(stack.grouping.groups)
    predictor = family.predictor(None, batch)
    means = family.link.inverse(predictor)
    deviance, coefficients = _deviances(family, stack, means), np.zeros((count, len(stack.columns)))
    is_active = np.ones(count, dtype=np.bool_)
    if isinstance(family, Gaussian):
        # Where the link cannot take a response, the guess in its place draws on the other rows.
        is_active = stack.grouping.totals(family.start(batch) != batch.y) == 0
    found = _BatchedIRLS(
        np.zeros_like(is_active),
        coefficients.copy(),
        coefficients.copy(),
        deviance.copy(),
        coefficients.copy(),
    )
    for iteration in range(min(spec.max_iter, _MOST_ITERATIONS)):
        solved = stack.solve(*working_response(family, batch, predictor, means, is_start=True))
        predictor = stack.predictor(solved.coefficients)
        means = family.link.inverse(predictor)
        earlier, deviance = deviance, _deviances(family, stack, means)
        has_converged = relative_change(earlier, deviance) < spec.epsilon
        helps = has_converged | (deviance <= earlier) if iteration else ~has_converged
        is_active &= solved.is_ordinary & helps & (deviance >= USUAL_FLOOR) & (deviance < np.inf)
        ends = is_active & has_converged
        latest = (ends, solved.coefficients, solved.variances, deviance, coefficients)
        for final, values in zip(found, latest, strict=True):
            final[ends] = values[ends]
        is_active, coefficients = is_active & ~ends, solved.coefficients
        if not is_active.any():
            break
    return found


def _fit(spec: GLM, stack: GroupStack) -> tuple[Array, ...]:
    """What `_irls` finds, and Pearson's statistic."""
    family, estimate, totals = spec.response_family, _irls(spec, stack), stack.grouping.totals
    last, before = stack.predictor(estimate.coefficients), stack.predictor(estimate.weights_at)
    may_be_separated = totals(is_separating(family, stack.batch, last - before)) > 0
    means = map(family.link.inverse, (last, before))
    pearson = totals(pearson_squares(family, stack.batch, *means))
    return estimate.is_ordinary & ~may_be_separated, *estimate[1:], pearson


@dataclass(frozen=True, eq=False)
class BatchedGLM(BatchedFits):
    weights_at: Floats
    spec: GLM

    further_residuals = GLMFit.further_residuals
    wald_intervals = ("wald",)

    @classmethod
    def of(cls, spec: GLM, frame: Frame, grouping: Grouping) -> Self | None:
        is_ordinary, coefficients, variances, deviance, weights_at, pearson = joined(
            grouping.each_stack(frame, partial(_fit, spec))
        )
        dispersion = pearson / (grouping.sizes - coefficients.shape[1])
        if not spec.response_family.estimates_dispersion:
            dispersion[:] = 1
        fits = cls(
            spec.response_family,
            frame,
            grouping,
            coefficients,
            variances,
            deviance,
            dispersion,
            weights_at,
            spec,
        )
        return fits.only(is_ordinary)

    def _row_parts(self, stack: GroupStack) -> RowParts:
        family, both = self.family, (self.coefficients, self.weights_at)
        means = (family.link.inverse(stack.predictor(each[stack.group_range])) for each in both)
        return generalized_parts(family, stack.batch, *means)

    def glance(self) -> pl.DataFrame:
        log_lik, null_deviance = joined(self.grouping.each_stack(self.frame, self._likelihoods))
        return pl.DataFrame(
            self._likelihood_columns(log_lik)
            | {
                "null_deviance": null_deviance,
                "df_null": self.grouping.sizes - self.frame.blueprint.intercept,
                "dispersion": self.dispersion,
                "converged": np.ones(len(log_lik), dtype=np.bool_),
            }
        )

    def _likelihoods(self, stack: GroupStack) -> tuple[Floats, ...]:
        """Each group's log-likelihood and null deviance."""
        family, batch, grouping = self.family, stack.batch, stack.grouping
        deviance, sizes = self.deviance[stack.group_range], grouping.sizes
        weight = grouping.totals(batch.weighted(np.ones(len(batch.y))))
        dispersion = np.ones(len(sizes)) * family.likelihood_dispersion(deviance, sizes, weight)
        saturated = grouping.totals(family.saturated_log_liks(batch, dispersion.repeat(sizes)))
        return saturated - deviance / (2 * dispersion), self._null_deviances(stack, weight)

    def _null_deviances(self, stack: GroupStack, weight: Floats) -> Floats:
        family, batch, grouping = self.family, stack.batch, stack.grouping
        if not self.frame.blueprint.intercept:
            predictor = stack.predictor(np.zeros_like(self.coefficients[stack.group_range]))
        elif batch.offset is None:
            mean = grouping.totals(batch.weighted(batch.y)) / weight
            predictor = family.link.forward(mean).repeat(grouping.sizes)
        else:
            null = _irls(self.spec, replace(stack, columns=stack.columns[:1]))
            for at in np.flatnonzero(~null.is_ordinary):
                rows = Rows.of_batch(batch.rows(*grouping.bounds[at : at + 2]))
                null.deviance[at] = intercept_deviance(rows, family)
            return null.deviance
        return _deviances(family, stack, family.link.inverse(predictor))
