"""Link functions (McCullagh and Nelder 1989, section 2.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from betahat.runtime.arrays import Floats

LinkName: TypeAlias = Literal[
    "identity", "log", "logit", "probit", "cloglog", "cauchit", "inverse", "1/mu^2", "sqrt"
]


LINKS_THAT_END_AT_ZERO = ("inverse", "1/mu^2", "sqrt")


class Means(NamedTuple):
    mean: Floats
    # One minus the mean, computed apart so that it keeps its digits in the upper tail.
    complement: Floats
    # The derivative of the mean by the linear predictor.
    slope: Floats


@dataclass(frozen=True)
class Link:
    name: LinkName
    forward: Callable[[Floats], Floats]
    # Gives NaN outside the link's domain.
    inverse: Callable[[Floats], Means]
    # The mean's second derivative over its first, from the linear predictor and the mean.
    curvature: Callable[[Floats, Floats], Floats | float]

    def __reduce__(self) -> tuple[object, ...]:
        return link_named, (self.name,)

    def mean_bands(self, bands: Floats) -> Floats:
        """The means and their limits, from columns of the linear predictor and its two limits."""
        if self.name in LINKS_THAT_END_AT_ZERO:
            # A limit past zero stops there, where the mean is at the end of its range.
            signs = np.sign(bands[:, :1])
            bands = np.where(bands * signs < 0, 0.0 * signs, bands)
        with np.errstate(all="ignore"):
            means = self.inverse(bands).mean
        if self.name == "sqrt":
            means[bands == 0] = 0
        means[:, 1:].sort(axis=1)
        return means


def _means(mean: Floats, slope: Floats) -> Means:
    return Means(mean, 1 - mean, slope)


# The clips keep every mean and its square away from underflow and overflow.
def _inverse_log(predictor: Floats) -> Means:
    mean = np.exp(predictor.clip(-300, 300))
    return _means(mean, mean)


def _inverse_logit(predictor: Floats) -> Means:
    odds = np.exp(predictor.clip(-300, 300))
    complement = 1 / (1 + odds)
    mean = odds * complement
    return Means(mean, complement, mean * complement)


def _inverse_probit(predictor: Floats) -> Means:
    z = predictor.clip(-24, 24)
    tail = special.ndtr(-np.abs(z))
    upper = z > 0
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return Means(np.where(upper, 1 - tail, tail), np.where(upper, tail, 1 - tail), density)


def _inverse_cloglog(predictor: Floats) -> Means:
    hazard = np.exp(predictor.clip(-300, 5.7))
    complement = np.exp(-hazard)
    return Means(-np.expm1(-hazard), complement, hazard * complement)


def _inverse_cauchit(predictor: Floats) -> Means:
    mean, complement = np.arctan2(1, -predictor) / np.pi, np.arctan2(1, predictor) / np.pi
    return Means(mean, complement, 1 / (np.pi * (1 + predictor**2)))


def _inverse_sqrt(predictor: Floats) -> Means:
    return _means(np.where(predictor > 0, predictor**2, np.nan), 2 * predictor)


def _inverse_identity(predictor: Floats) -> Means:
    return _means(predictor, np.ones_like(predictor))


def _inverse_reciprocal(predictor: Floats) -> Means:
    return _means(1 / predictor, -1 / predictor**2)


def _inverse_reciprocal_square(predictor: Floats) -> Means:
    return _means(predictor**-0.5, -0.5 * predictor**-1.5)


def _cloglog(mean: Floats) -> Floats:
    return np.log(-np.log1p(-mean))


def _cauchit(mean: Floats) -> Floats:
    return np.tan(np.pi * (mean - 0.5))


_LINKS = (
    Link("identity", np.positive, _inverse_identity, lambda eta, mu: 0.0),
    Link("log", np.log, _inverse_log, lambda eta, mu: 1.0),
    Link("logit", special.logit, _inverse_logit, lambda eta, mu: 1 - 2 * mu),
    Link("probit", special.ndtri, _inverse_probit, lambda eta, mu: -eta),
    Link("cloglog", _cloglog, _inverse_cloglog, lambda eta, mu: -np.expm1(np.minimum(eta, 10))),
    Link("cauchit", _cauchit, _inverse_cauchit, lambda eta, mu: -2 * eta / (1 + eta**2)),
    Link("inverse", np.reciprocal, _inverse_reciprocal, lambda eta, mu: -2 / eta),
    Link("1/mu^2", lambda mu: 1 / mu**2, _inverse_reciprocal_square, lambda eta, mu: -1.5 / eta),
    Link("sqrt", np.sqrt, _inverse_sqrt, lambda eta, mu: 1 / eta),
)


def link_named(name: LinkName) -> Link:
    return next(link for link in _LINKS if link.name == name)
