"""Scoring the models one move away from the current one, without fitting each from scratch."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.stepwise.scope import Scope, Subset
from betahat.numerics.block_gram import unshifted_factor
from betahat.numerics.step_halving import USUAL_FLOOR
from betahat.numerics.triangular import qr_triangle, skip_aliased
from betahat.regression.cross_products import require_finite
from betahat.regression.families import Family
from betahat.regression.irls import IRLS
from betahat.regression.least_squares import (
    aliasing_bounds,
    centred_lengths,
    qr_factor,
    response_less_offset,
)
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.regression.submodels import fit_column_subsets
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import check_cancelled, parallel_map

# As lm's default.
_ALIASING_TOLERANCE = 1e-7
# Below this share of the response's own sum of squares, a residual one is only rounding.
_ROUNDING = 1e-26
_TOLERANCE = 1e-11


class SubsetFit(NamedTuple):
    deviance: float
    # The columns that are not aliased.
    kept: Ints
    coefficients: Floats | None = None


class InformationCriterion:
    """AIC or BIC from a deviance and a rank, as R's `extractAIC` gives it."""

    def __init__(self, frame: Frame, family: Family | None, nobs: int, penalty: float) -> None:
        self.family, self.nobs, self.penalty = family, nobs, penalty
        if family is not None:
            batch = Batch.of(frame)
            self._weight = float(row_weights(batch).sum())
            self._saturated = cache(partial(family.saturated_log_lik, batch))

    def __call__(self, deviance: float, rank: int) -> float:
        """Infinite if there is a dispersion to estimate, and nothing left to estimate it from."""
        if rank > self.nobs - (self.family is None or self.family.estimates_dispersion):
            return np.inf
        if self.family is None:
            return float(self.nobs * np.log(deviance / self.nobs) + self.penalty * rank)
        deviance = max(deviance, 1e-300)
        dispersion = self.family.likelihood_dispersion(deviance, self.nobs, self._weight)
        misfit = deviance / dispersion - 2 * self._saturated(dispersion)
        return misfit + 2 * self.family.extra_parameters + self.penalty * rank


class LMScorer:
    """The rows are reduced once to a triangle, of which every model takes some columns."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.rows = scope, Rows.of(scope.frame)
        self._factor = qr_factor(self.rows, response_less_offset)
        with np.errstate(over="ignore"):
            squares = np.square(unshifted_factor(self._factor, np.append(self.rows.shift, 0))).sum(
                0
            )
        require_finite(squares)
        self._bounds = aliasing_bounds(
            scope.layout,
            np.sqrt(squares[:-1]),
            centred_lengths(self._factor)[:-1],
            _ALIASING_TOLERANCE,
        )
        self._least = max(_ROUNDING * squares[-1], 1e-300)

    def first(self, subset: Subset) -> SubsetFit:
        return self.around(subset, None, [subset])[0]

    def around(
        self, current: Subset, fitted: SubsetFit | None, subsets: Sequence[Subset]
    ) -> list[SubsetFit]:
        """With the current model's columns first, a neighbour needs only a few reflections."""
        # A row for each model, the current one last.
        wanted = self.scope.column_marks([*subsets, current])
        inside, outside = wanted[-1], wanted.any(axis=0) ^ wanted[-1]
        order = np.concatenate([inside.nonzero()[0], outside.nonzero()[0], [len(inside)]])
        factor = np.asfortranarray(qr_triangle(self._factor[:, order]))
        bounds, fits = np.zeros((len(subsets), len(order))), []
        bounds[:, :-1] = np.where(wanted[:-1], self._bounds, np.inf)[:, order[:-1]]
        for own in bounds:
            check_cancelled()
            r, kept = skip_aliased(factor, own)
            has_residual = len(kept) > 0 and kept[-1] == len(order) - 1
            rss = float(r[-1, -1]) ** 2 if has_residual else 0.0
            fits.append(SubsetFit(max(rss, self._least), order[kept[: len(kept) - has_residual]]))
        return fits


class GLMScorer:
    """All the neighbours are fitted together, from the current model."""

    def __init__(self, scope: Scope, family: Family) -> None:
        self.ranks, self.family = LMScorer(scope), family

    def first(self, subset: Subset) -> SubsetFit:
        kept = np.sort(self.ranks.first(subset).kept)
        found = IRLS(self.ranks.rows, self.family, kept=kept).fit()
        return SubsetFit(found.deviance, kept, found.coefficients)

    def around(
        self, current: Subset, fitted: SubsetFit | None, subsets: Sequence[Subset]
    ) -> list[SubsetFit]:
        assert fitted is not None
        kept = [np.sort(found.kept) for found in self.ranks.around(current, None, subsets)]
        tolerance = _TOLERANCE * (fitted.deviance + USUAL_FLOOR)
        fits = fit_column_subsets(
            self.ranks.rows, self.family, fitted.coefficients, kept, tolerance
        )
        return [SubsetFit(fit[0], columns, fit[1]) for columns, fit in zip(kept, fits, strict=True)]


class RefittingScorer:
    """For a formula whose terms change their columns from one model to the next."""

    def __init__(self, scope: Scope, scorer: Callable[[Scope], "Scorer"]) -> None:
        self.scope, self.scorer = scope, scorer

    def first(self, subset: Subset) -> SubsetFit:
        own = Scope(self.scope.frame_of(subset))
        return self.scorer(own).first(own.everything)

    def around(
        self, current: Subset, fitted: SubsetFit | None, subsets: Sequence[Subset]
    ) -> list[SubsetFit]:
        return parallel_map(self.first, subsets)


Scorer = LMScorer | GLMScorer | RefittingScorer
