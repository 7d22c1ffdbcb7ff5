"""Probabilities from decision values.

A sigmoid is fitted for each pair of classes (Platt 1999, "Probabilistic outputs for support vector
machines"), and the pairs are then coupled (Wu, Lin and Weng 2004, "Probability estimates for
multi-class classification by pairwise coupling").
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from betahat.core.folds import Folds, frame_folds
from betahat.formula.frame import Frame
from betahat.numerics.step_halving import descend
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.progress import progress
from betahat.runtime.threads import parallel_map
from betahat.svm.machines import SolverSettings, assemble
from betahat.svm.pairs import class_pairs
from betahat.svm.training_points import TrainingPoints

_FOLDS = 5
# Two parameters need no more held-out rows of each class than this, so large data take one fold.
_ENOUGH_ROWS = 400
# Decision values matter here to about two digits.
_LEAST_TOLERANCE = 0.01
# In log odds per standard deviation of the decision values.
_LEAST_SLOPE = 1e-3
_LEAST_PAIR_PROBABILITY = 1e-9


def calibrate(
    training: TrainingPoints, settings: SolverSettings, frame: Frame, seed: int
) -> Floats:
    """For each machine, the slope and intercept that turn its decision values into log odds."""
    settings = settings._replace(tolerance=max(settings.tolerance, _LEAST_TOLERANCE))
    repeats, pairs = training.repeats, class_pairs(training.classes)
    folds, point_of_row = _folds(frame.take(repeats.order), seed), repeats.runs[repeats.order]

    def counts(rows: Ints) -> Floats:
        return np.bincount(point_of_row[rows], minlength=len(training.points)).astype(np.float64)

    splits = (
        [(counts(folds.train(s)), counts(folds.test(s))) for s in folds.splits] if folds else []
    )
    with progress("Calibrating probabilities", len(pairs)) as advance:

        def fit_pair(pair: tuple[int, int]) -> tuple[float, float]:
            decide = partial(_decisions, training, settings, pair, advance)
            decisions, class_counts = decide(splits)
            if not class_counts.sum(axis=0).all():
                # A class of one row, or in one group, cannot be both learned and held out.
                decisions, class_counts = decide([(repeats.counts, repeats.counts)])
            advance(1)
            return fit_sigmoid(decisions, class_counts)

        return np.array(parallel_map(fit_pair, pairs))


def _folds(frame: Frame, seed: int) -> Folds | None:
    """As many as the rows, groups or times allow."""
    for count in range(_FOLDS, 1, -1):
        try:
            return frame_folds(frame, count, seed=seed)
        except DataError:
            continue
    return None


def _decisions(
    training: TrainingPoints,
    settings: SolverSettings,
    pair: tuple[int, int],
    advance: Callable[[int], None],
    splits: list[tuple[Floats, Floats]],
) -> tuple[Floats, Floats]:
    """Held-out decision values, and how many rows of either class have each.

    A split says how many of each point's rows are trained on, and how many are held out.
    """
    rows, decisions, class_counts = training.rows_of(pair), np.empty(0), np.empty((0, 2))
    for train_counts, test_counts in splits:
        train, test = rows[train_counts[rows] > 0], rows[test_counts[rows] > 0]
        if not len(test) or not len(train) or np.ptp(training.responses[train]) == 0:
            continue
        problem = training.problem(train, train_counts[train], pair)
        solution = settings.solve(problem, advance)
        support = [np.flatnonzero(solution.duals)]
        machine = assemble([solution], problem.points, solution.duals[:, None], support)
        decisions = np.append(decisions, machine.decision_function(settings)(training.points[test]))
        class_counts = np.vstack(
            [class_counts, (training.responses[test, None] == pair) * test_counts[test, None]]
        )
        if class_counts.sum(axis=0).min() >= _ENOUGH_ROWS:
            break
    return decisions, class_counts


def fit_sigmoid(decisions: Floats, class_counts: Floats) -> tuple[float, float]:
    """Platt's method, with a slope that must be positive. The counts are negatives, positives.

    As in Platt (1999), the targets are short of 0 and 1, so separated classes give a finite slope.
    """
    negatives, positives = class_counts.sum(axis=0)
    weights = class_counts.sum(axis=1)
    targets = class_counts @ [1 / (negatives + 2), (positives + 1) / (positives + 2)]
    center = np.average(decisions, weights=weights)
    spread = np.sqrt(np.average((decisions - center) ** 2, weights=weights))
    flat = np.array([0.0, logit(targets.sum() / weights.sum())])
    if spread < 1e-12:
        return _LEAST_SLOPE, flat[1] - _LEAST_SLOPE * center
    design = np.array([(decisions - center) / spread, np.ones(len(decisions))])
    slope, intercept = _maximize_likelihood(design, targets, weights, flat)
    if slope < _LEAST_SLOPE:
        slope, intercept = _LEAST_SLOPE, flat[1]
    return slope / spread, intercept - slope * center / spread


class _Sigmoid(NamedTuple):
    coefficients: Floats
    objective: float


def _maximize_likelihood(design: Floats, targets: Floats, weights: Floats, start: Floats) -> Floats:
    def evaluate(coefficients: Floats) -> _Sigmoid:
        log_odds = coefficients @ design
        loss = weights @ np.logaddexp(0, log_odds) - targets @ log_odds
        return _Sigmoid(coefficients, float(loss))

    def propose(point: _Sigmoid) -> Floats:
        shares = expit(point.coefficients @ design)
        hessian = (design * (weights * shares * (1 - shares))) @ design.T + 1e-12 * np.eye(2)
        return point.coefficients + np.linalg.solve(hessian, design @ (targets - weights * shares))

    descent = descend(evaluate(start), propose, evaluate, tolerance=1e-10, max_iterations=100)
    return descent.last.coefficients


def probabilities(decisions: Floats, sigmoids: Floats, classes: int) -> Floats:
    """The class probabilities that best match every pair's (Wu, Lin and Weng's second method)."""
    log_odds = decisions * sigmoids[:, 0] + sigmoids[:, 1]
    if classes == 2:
        return expit(np.hstack([-log_odds, log_odds]))
    later = np.clip(expit(log_odds), _LEAST_PAIR_PROBABILITY, 1 - _LEAST_PAIR_PROBABILITY)
    first, second = np.triu_indices(classes, 1)
    beats = np.zeros((len(decisions), classes, classes))
    beats[:, second, first], beats[:, first, second] = later, 1 - later
    # Minimise p'Qp where p sums to one. Adding 1 to all of Q keeps the answer, and makes Q regular.
    system = 1 - beats * beats.transpose(0, 2, 1)
    diagonal = np.arange(classes)
    system[:, diagonal, diagonal] += np.einsum("rij,rij->rj", beats, beats)
    shares = np.maximum(np.linalg.solve(system, np.ones(classes)), 0)
    return shares / shares.sum(axis=1, keepdims=True)
