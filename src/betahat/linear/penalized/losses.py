"""The response's side of a penalised model, for many linear predictors at once.

Predictors have the shape (fits, outputs, rows). Only the multinomial has several outputs. Every
link is canonical, so the score of a linear predictor is just the residual.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from betahat.numerics.softmax import softmax, softmax_in_place
from betahat.regression.families import Family, family_named
from betahat.regression.links import Means
from betahat.runtime.arrays import Floats

PenalizedFamily: TypeAlias = Literal["gaussian", "binomial", "poisson", "multinomial"]

# As in R, a held-out row counts as if it had been given at least this probability.
_LEAST_PROBABILITY = 1e-5


@dataclass(frozen=True)
class FamilyLoss:
    name: PenalizedFamily
    family: Family
    outputs: int = 1

    def targets(self, y: Floats) -> Floats:
        """What each output's mean aims at."""
        return y[None]

    def intercepts(self, means: Floats) -> Floats:
        return self.family.link.forward(means)

    def means(self, predictors: Floats) -> Floats:
        return self.family.link.inverse(predictors).mean

    def measure(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        """The deviance of each fit at each row, and the residuals. It may overwrite predictors."""
        means = self.family.link.inverse(predictors)
        return self.family.unit_deviance(y, means)[:, 0], y - means.mean

    def held_out_deviance(self, y: Floats, predictors: Floats) -> Floats:
        means = self.family.link.inverse(predictors[:, 0])
        if self.name == "binomial":
            means = Means(_bounded(means.mean), _bounded(means.complement), means.slope)
        return self.family.unit_deviance(y, means)

    def curvature(self, predictor: Floats) -> Floats:
        """For one fit, each row's second derivatives: a diagonal, with less for the multinomial."""
        return self.family.link.inverse(predictor).slope


@dataclass(frozen=True)
class MultinomialLoss:
    """Each class has a predictor of its own. The second derivatives are diag(p) - pp'."""

    outputs: int
    name: PenalizedFamily = "multinomial"

    def targets(self, y: Floats) -> Floats:
        return (y == np.arange(self.outputs)[:, None]).astype(np.float64)

    def intercepts(self, means: Floats) -> Floats:
        return np.log(means)

    def means(self, predictors: Floats) -> Floats:
        return softmax(predictors)

    def measure(self, y: Floats, predictors: Floats) -> tuple[Floats, Floats]:
        softmax_in_place(predictors)
        shares, own = predictors, _own(y)
        given = shares[own]
        residuals = np.negative(shares, out=shares)
        residuals[own] = 1 - given
        return -2 * np.log(given), residuals

    def held_out_deviance(self, y: Floats, predictors: Floats) -> Floats:
        return -2 * np.log(_bounded(self.means(predictors)[_own(y)]))

    def curvature(self, predictor: Floats) -> Floats:
        return self.means(predictor)


Loss: TypeAlias = FamilyLoss | MultinomialLoss


def loss_named(name: PenalizedFamily, classes: int) -> Loss:
    if name == "multinomial":
        return MultinomialLoss(classes)
    return FamilyLoss(name, family_named(name))


def _own(y: Floats) -> tuple[slice, np.ndarray, np.ndarray]:
    return slice(None), y.astype(np.int64), np.arange(len(y))


def _bounded(probabilities: Floats) -> Floats:
    return probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
