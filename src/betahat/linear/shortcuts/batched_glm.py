"""Fisher scoring for many small groups in step.

A group is ordinary only if plain steps take it straight to a finite minimum. Any that needs a step
halved, or may be separated, is left to be fitted by itself.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from betahat.formula.frame import Frame
from betahat.linear.algebra.rows import Rows
from betahat.linear.generalized.descent import USUAL_FLOOR, relative_change
from betahat.linear.generalized.families import Family, Gaussian
from betahat.linear.generalized.irls import (
    intercept_deviance,
    is_fleeing,
    pearson_squares,
    problem_at,
)
from betahat.linear.generalized.links import Means
from betahat.linear.glm import GLM, GLMFit, generalized_parts
from betahat.linear.linear_fit import RowParts
from betahat.linear.shortcuts.batched import BatchedFits, joined
from betahat.linear.shortcuts.stacks import Grouping, Stack
from betahat.runtime.arrays import Array, Bools, Floats

# The slowest group holds up its whole stack.
_MOST_ITERATIONS = 12


class _Scored(NamedTuple):
    is_ordinary: Bools
    coefficients: Floats
    variances: Floats
    deviance: Floats
    # The coefficients of the step before the last, as in `GLMFit`.
    weights_at: Floats


def _deviances(family: Family, stack: Stack, means: Means) -> Floats:
    """Infinite for a group whose means are not allowed."""
    units = np.where(family.allows_means(means), family.unit_deviance(stack.batch.y, means), np.nan)
    totals = stack.grouping.totals(stack.batch.weighted(units))
    return np.where(np.isfinite(totals), totals, np.inf)


def _score(spec: GLM, stack: Stack) -> _Scored:
    family, batch, count = spec.response_family, stack.batch, len(stack.grouping.groups)
    predictor = family.predictor(None, batch)
    means = family.link.inverse(predictor)
    deviance, coefficients = _deviances(family, stack, means), np.zeros((count, len(stack.columns)))
    is_open = np.ones(count, dtype=np.bool_)
    if isinstance(family, Gaussian):
        # Where the link cannot take a response, the guess in its place draws on the other rows.
        is_open = stack.grouping.totals(family.start(batch) != batch.y) == 0
    found = _Scored(
        np.zeros_like(is_open),
        coefficients.copy(),
        coefficients.copy(),
        deviance.copy(),
        coefficients.copy(),
    )
    for iteration in range(min(spec.max_iter, _MOST_ITERATIONS)):
        solved = stack.solve(*problem_at(family, batch, predictor, means, is_start=True))
        predictor = stack.predictor(solved.coefficients)
        means = family.link.inverse(predictor)
        earlier, deviance = deviance, _deviances(family, stack, means)
        is_settled = relative_change(earlier, deviance) < spec.epsilon
        helps = is_settled | (deviance <= earlier) if iteration else ~is_settled
        is_open &= solved.is_ordinary & helps & (deviance >= USUAL_FLOOR) & (deviance < np.inf)
        ends = is_open & is_settled
        latest = (ends, solved.coefficients, solved.variances, deviance, coefficients)
        for final, values in zip(found, latest, strict=True):
            final[ends] = values[ends]
        is_open, coefficients = is_open & ~ends, solved.coefficients
        if not is_open.any():
            break
    return found


def _fit(spec: GLM, stack: Stack) -> tuple[Array, ...]:
    """What `_score` finds, and Pearson's statistic."""
    family, scored, totals = spec.response_family, _score(spec, stack), stack.grouping.totals
    last, before = stack.predictor(scored.coefficients), stack.predictor(scored.weights_at)
    may_be_separated = totals(is_fleeing(family, stack.batch, last - before)) > 0
    means = map(family.link.inverse, (last, before))
    pearson = totals(pearson_squares(family, stack.batch, *means))
    return scored.is_ordinary & ~may_be_separated, *scored[1:], pearson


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
        fits = cls(spec, frame, grouping, coefficients, variances, deviance, dispersion, weights_at)
        return fits.only(is_ordinary)

    @property
    def estimates_dispersion(self) -> bool:
        return self.spec.response_family.estimates_dispersion

    def _mean(self, predictor: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.spec.response_family.link.inverse(predictor).mean

    def _row_parts(self, stack: Stack) -> RowParts:
        family, both = self.spec.response_family, (self.coefficients, self.weights_at)
        means = (family.link.inverse(stack.predictor(each[stack.lines])) for each in both)
        return generalized_parts(family, stack.batch, *means)

    def glance(self) -> pl.DataFrame:
        log_lik, null_deviance = joined(self.grouping.each_stack(self.frame, self._likelihoods))
        return pl.DataFrame(
            self._common_glance(log_lik, self.spec.response_family.extra_parameters)
            | {
                "null_deviance": null_deviance,
                "df_null": self.grouping.sizes - self.frame.blueprint.intercept,
                "dispersion": self.dispersion,
                "converged": np.ones(len(log_lik), dtype=np.bool_),
            }
        )

    def _likelihoods(self, stack: Stack) -> tuple[Floats, ...]:
        """Each group's log-likelihood and null deviance."""
        family, batch, grouping = self.spec.response_family, stack.batch, stack.grouping
        deviance, sizes = self.deviance[stack.lines], grouping.sizes
        weight = grouping.totals(batch.weighted(np.ones(len(batch.y))))
        dispersion = np.ones(len(sizes)) * family.likelihood_dispersion(deviance, sizes, weight)
        saturated = grouping.totals(family.saturated_log_liks(batch, dispersion.repeat(sizes)))
        return saturated - deviance / (2 * dispersion), self._null_deviances(stack, weight)

    def _null_deviances(self, stack: Stack, weight: Floats) -> Floats:
        family, batch, grouping = self.spec.response_family, stack.batch, stack.grouping
        if not self.frame.blueprint.intercept:
            predictor = stack.predictor(np.zeros_like(self.coefficients[stack.lines]))
        elif batch.offset is None:
            mean = grouping.totals(batch.weighted(batch.y)) / weight
            predictor = family.link.forward(mean).repeat(grouping.sizes)
        else:
            null = _score(self.spec, replace(stack, columns=stack.columns[:1]))
            for at in np.flatnonzero(~null.is_ordinary):
                own = batch.rows(*grouping.bounds[at : at + 2])
                rows = Rows(own, own.design.layout, len(own.y), own.design.shift)
                null.deviance[at] = intercept_deviance(rows, family, self.spec.epsilon)
            return null.deviance
        return _deviances(family, stack, family.link.inverse(predictor))
