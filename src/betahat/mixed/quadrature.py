"""The integral over the random effects: at the modes alone or, for one scalar term, by adaptive
Gauss-Hermite quadrature (Pinheiro and Chao 2006)."""

from functools import cache

import numpy as np

from betahat.mixed.design import RandomDesign
from betahat.regression.row_likelihood import RowLikelihood
from betahat.runtime.arrays import Floats


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """The nodes, and the logs of their weights over the standard normal density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


class AtModes:
    """The parts of Laplace's approximation, and of its gradient, that more nodes would change."""

    # The derivatives of the deviance by the nodes' centre, and by the log of their precision.
    by_modes, by_determinant = 0.0, 1.0

    def __init__(self, design: RandomDesign, rows: RowLikelihood, modes: Floats) -> None:
        self.penalised, self.scores = rows.deviance + float(modes @ modes), rows.scores
        self.squares = design.level_sums(modes[None], modes[None])

    def mean_deviance(self, rows: RowLikelihood) -> float:
        return rows.deviance


class Quadrature:
    """What replaces each part of `AtModes`: mostly its mean over a group's nodes, weighted
    by their shares of the integral. The nodes lie about the modes, at multiples of the
    conditional standard deviations."""

    def __init__(
        self,
        design: RandomDesign,
        root: Floats,
        rows: RowLikelihood,
        modes: Floats,
        variances: Floats,
        count: int,
    ) -> None:
        (nodes, log_weights), codes, errors = _rule(count), design.codes[0], np.sqrt(variances)
        self._nodes, self._codes = nodes, codes
        self._unit = design.times(root[0, 0] * errors)
        effects = modes + np.outer(nodes, errors)
        penalised, scores = effects**2, np.empty((count, len(codes)))
        for at, node in enumerate(nodes):
            moved = self._at(rows, node)
            deviances = moved.deviances()
            penalised[at] += np.bincount(codes, deviances, design.size)
            scores[at] = np.where(np.isfinite(deviances), moved.scores, 0)
        logs = log_weights[:, None] - penalised / 2
        shares = np.exp(logs - logs.max(axis=0))
        self.penalised = -2 * float((logs.max(axis=0) + np.log(shares.sum(axis=0))).sum())
        self._shares = shares = shares / shares.sum(axis=0)
        self.scores = sum(
            share[codes] * vector for share, vector in zip(shares, scores, strict=True)
        )
        slopes = 2 * shares * (effects - root[0, 0] * design.cross(scores))
        self.by_modes = slopes.sum(axis=0)
        by_determinant = 1 - errors * (nodes @ slopes) / 2
        self.by_determinant = by_determinant[codes]
        squares = (shares * effects**2).sum() + (by_determinant - 1) @ variances
        self.squares = np.full((1, 1), squares)

    def _at(self, rows: RowLikelihood, node: float) -> RowLikelihood:
        predictor = rows.predictor + node * self._unit
        return RowLikelihood(rows.family, rows.dispersion, rows.batch, predictor)

    def mean_deviance(self, rows: RowLikelihood) -> float:
        """Of a likelihood at the modes, which may have another dispersion."""
        pairs = zip(self._shares, self._nodes, strict=True)
        terms = (share[self._codes] * self._at(rows, node).deviances() for share, node in pairs)
        return float(sum(map(np.nansum, terms)))
