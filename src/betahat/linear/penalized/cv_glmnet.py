"""Choosing lambda by cross-validation."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from betahat.core.capabilities import task_of
from betahat.core.fit_function import fit_function
from betahat.core.folds import Folds, FoldsOption, Split, frame_folds
from betahat.core.spec import Candidate
from betahat.core.training import Training
from betahat.data.factor import Factor
from betahat.formula.frame import Frame
from betahat.linear.penalized.fit import CVGlmnetFit
from betahat.linear.penalized.glmnet import PenalizedModel
from betahat.linear.penalized.held_out import (
    FoldScore,
    is_light,
    pooled,
    score_fold,
    weighted_to,
)
from betahat.linear.penalized.objectives import FromCrossProducts, FromRows, Objective
from betahat.regression.cross_products import CrossProducts
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import ConvergenceWarning, DataError, counted, warn
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import Seed

# A fold's coefficients serve only to score it.
_FOLD_SLACK, _LOOSEST_SLACK = 1e3, 1e-6


@dataclass(frozen=True, kw_only=True, repr=False)
class CVGlmnet(PenalizedModel[CVGlmnetFit], tag="cv_glmnet"):
    """`glmnet` with lambda chosen by cross-validation, as R's `cv.glmnet`.

    Args:
        rule: The fit answers at the lambda with the least error ("min"), or at the largest within
            one standard error of that ("1se").

    Returns:
        A fit, whose `path` has each lambda's held-out error.

    Examples:
        >>> fit = bh.cv_glmnet("medv ~ .", bh.dataset("Boston"), folds=5)
        >>> fit.lambda_1se, fit.selected_terms, fit.coef_at("min")
    """

    folds: FoldsOption = 10
    rule: Literal["1se", "min"] = "1se"
    seed: Seed = 0

    def fit_frame(self, frame: Frame) -> CVGlmnetFit:
        folds, rows = frame_folds(frame, self.folds, seed=self.seed), Rows.of(frame)
        splits, pinned = _learnable(frame, folds, self.family_for(frame.blueprint))
        problem, fields = self.fitted_path(rows, Training.of(frame))
        cross_products = (
            problem.objective.cross_products
            if isinstance(problem.objective, FromCrossProducts)
            else None
        )
        study = _FoldInputs(self, frame, folds, pinned, fields["lambdas"], cross_products)
        light = is_light(frame, problem.objective.loss.outputs)
        outcomes = run_tasks(_run_fold, study, splits, "Cross-validating", light=light)
        results = [outcome for outcome in outcomes if outcome]
        if failures := [failed_at for _, failed_at in results if failed_at is not None]:
            warn(
                f"{counted(len(failures), 'fold')} did not converge by lambda = "
                f"{max(failures):.4g}, and kept the last solution found. Raise max_iter or tol.",
                ConvergenceWarning,
            )
        scores = [score for score, _ in results]
        if frame.table.resampled and not scores:
            # With no row to hold out, all lambdas tie, and the largest wins.
            scores = [FoldScore(1.0, np.zeros(1))]
        errors, std_errors = pooled(scores, len(study.lambdas))
        return CVGlmnetFit(**fields, errors=errors, std_errors=std_errors)

    def estimated_seconds(self, frame: Frame) -> float:
        folds = self.folds if isinstance(self.folds, int) else 10
        shares_moments = self.family_for(frame.blueprint) == "gaussian"
        return super().estimated_seconds(frame) * (2 + folds / 4 if shares_moments else 1 + folds)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        task = task_of(frame)
        if task == "multiclass" and frame.offset is not None:
            return {}
        spec = cls(formula, rule="min", folds=5, n_lambdas=40)
        if task != "regression":
            # Here every lambda of every fold takes passes over the rows.
            spec = spec.with_options(folds=3, n_lambdas=12, tol=1e-3)
            if spec.estimated_seconds(frame) > 1:
                spec = spec.with_options(folds=2, n_lambdas=8)
        # R's default ridge path stops while it still shrinks hard, and would lose for that alone.
        is_tall = frame.height > frame.blueprint.layout.width
        ridge = spec.with_options(alpha=0.0, lambda_min_ratio=1e-7 if is_tall else 1e-4)
        return {"ridge": Candidate(ridge), "lasso": Candidate(spec)}


class _FoldInputs(NamedTuple):
    spec: CVGlmnet
    frame: Frame
    folds: Folds
    pinned: Bools
    lambdas: Floats
    cross_products: CrossProducts | None


def _learnable(frame: Frame, folds: Folds, family: str) -> tuple[list[Split], Bools]:
    """The splits to score, and the rows that are never held out.

    A fold may lack a class, or have only counts of zero. In time order it is passed over. Within a
    resample that is chance, and the rare rows stay in training. Otherwise it is an error.
    """
    pinned = np.zeros(frame.height, dtype=np.bool_)
    if family == "gaussian":
        return folds.splits, pinned
    y, weights = frame.means()
    kinds = {"above zero": y > 0} | ({"below one": y < 1} if family == "binomial" else {})
    if isinstance(frame.response, Factor):
        kinds = {f"in the class '{name}'": y == at for at, name in enumerate(frame.response.names)}
    if weights is not None:
        kinds = {kind: rows & (weights > 0) for kind, rows in kinds.items()}
    lacking = {
        split: [kind for kind, rows in kinds.items() if rows.any() and not rows[train].any()]
        for split, train in zip(folds.splits, map(folds.train, folds.splits), strict=True)
    }
    usable = [split for split in folds.splits if not lacking[split]]
    if folds.in_time_order and usable:
        return usable, pinned
    for kind in chain(*lacking.values()):
        if not frame.table.resampled:
            raise DataError(
                f"With {counted(int(kinds[kind].sum()), 'row')} {kind}, the response is too rare "
                "for these folds: one of them would have no such row to learn from. Merge or drop "
                "rare classes, or use glmnet with a given lambda."
            )
        pinned |= kinds[kind]
    return folds.splits, pinned


def _run_fold(study: _FoldInputs, split: Split) -> tuple[FoldScore, float | None] | None:
    """With the lambda at which it failed, if it did. None if either side has no weight."""
    spec, frame = study.spec, study.frame
    in_train, weights = study.pinned.copy(), row_weights(Batch.of(frame))
    in_train[study.folds.train(split)] = True
    train, test = np.flatnonzero(in_train), study.folds.test(split)
    test = test[~in_train[test]]
    if not weights[test].any() or not weights[train].any():
        return None

    loss, held = spec.loss_for(frame.blueprint), None
    if study.cross_products is None:
        objective: Objective = FromRows(weighted_to(frame, train), loss)
    else:
        trained, held = study.cross_products.split(frame, train, test)
        objective = FromCrossProducts(trained, frame.design.layout)
    problem = spec.problem(objective, frame.blueprint, lenient=True)
    tolerance = max(spec.tol, min(spec.tol * _FOLD_SLACK, _LOOSEST_SLACK))
    path = replace(problem, tolerance=tolerance).path(study.lambdas)
    errors = None if held is None else held.squared_errors
    score = score_fold(frame, train, test, loss, path.parameters, path.coefficients, errors)
    return score, path.failed_at


cv_glmnet = fit_function(CVGlmnet, "cv_glmnet")
