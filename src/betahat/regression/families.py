"""Families: the response's side of a generalised linear model (McCullagh and Nelder 1989)."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from scipy import special

from betahat.regression.links import Link, LinkName, Means, link_named
from betahat.regression.rows import Batch, ResidualType, row_weights
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import OptionError, listing

FamilyName: TypeAlias = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "gamma",
    "inverse_gaussian",
    "quasibinomial",
    "quasipoisson",
    "negative_binomial",
]

_TINY = 1e-300
# Its cube is still a number.
_HUGE_MEAN = 1e100


@dataclass(frozen=True)
class Family:
    link: Link

    # The first is the default.
    links: ClassVar[tuple[LinkName, ...]]
    # Those under which a finite linear predictor and deviance reach the end of the means' range.
    links_with_edge: ClassVar[tuple[LinkName, ...]] = ()
    support: ClassVar[str] = "any number"
    estimates_dispersion: ClassVar[bool] = True
    # The parameters that the likelihood has beside the coefficients.
    extra_parameters: ClassVar[int] = 1
    # Of the negative binomial alone.
    theta: float | None = field(default=None, init=False)

    def allows(self, y: Floats) -> Bools:
        return np.ones(y.shape, dtype=np.bool_)

    def allows_means(self, means: Means) -> Bools:
        return means.mean > 0

    def start(self, batch: Batch) -> Floats:
        """First guesses at the means, which the link can take."""
        return batch.y

    def variance(self, means: Means) -> Floats:
        raise NotImplementedError

    def variance_slope(self, means: Means) -> Floats:
        """Its derivative by the mean. A complex step has no differences to lose digits in."""
        step: Any = 1e-100j
        moved = means._replace(mean=means.mean + step, complement=means.complement - step)
        return self.variance(moved).imag / step.imag

    @property
    def is_canonical(self) -> bool:
        """If so, the observed information is the expected."""
        return self.link.name == self.links[0] and not isinstance(self, NegativeBinomial)

    def difference(self, y: Floats, means: Means) -> Floats:
        return y - means.mean

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        raise NotImplementedError

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        """Each row's log-likelihood at a mean equal to y; NaN if the family has no likelihood."""
        raise NotImplementedError

    def saturated_log_lik(self, batch: Batch, dispersion: float) -> float:
        return float(self.saturated_log_liks(batch, dispersion).sum())

    def likelihood_dispersion(self, deviance: Any, nobs: Any, total_weight: Any) -> Any:
        """The dispersion at which R evaluates the likelihood; of one fit, or of many."""
        return deviance / total_weight if self.estimates_dispersion else 1.0

    def boundary(self, y: Floats) -> Floats:
        """-1 or 1 where y is at the lower or upper end of the means' range, else 0."""
        return np.zeros_like(y)

    @property
    def has_edge(self) -> bool:
        return self.link.name in self.links_with_edge

    @property
    def has_pole(self) -> bool:
        """Whether allowed means lie on both sides of a predictor whose mean is infinite."""
        return False

    def edge(self, y: Floats) -> Floats:
        """The boundary of the linear predictor's range that a row can reach; else infinite."""
        with np.errstate(divide="ignore"):
            return np.where(self.has_edge * self.boundary(y), self.link.forward(y), np.inf)

    def predictor(self, coefficients: Floats | None, batch: Batch) -> Floats:
        """The linear predictor to fit by: the first guess, if there are no coefficients yet.

        A row of no weight stays at that guess, so that its mean's range restricts nothing.
        """
        if coefficients is None:
            return self.link.forward(self.start(batch))
        predictor = batch.predictor(coefficients)
        if batch.weights is None or batch.weights.all():
            return predictor
        return np.where(batch.weights > 0, predictor, self.predictor(None, batch))

    def means(self, coefficients: Floats | None, batch: Batch) -> Means:
        return self.link.inverse(self.predictor(coefficients, batch))

    def scores(self, batch: Batch, means: Means) -> Floats:
        """Each row's score: minus half the derivative of its deviance by its linear predictor."""
        return batch.weighted(means.slope / self.variance(means) * self.difference(batch.y, means))

    def residuals(self, batch: Batch, means: Means) -> dict[ResidualType, Floats]:
        gaps = self.difference(batch.y, means)
        squares = batch.weighted(self.unit_deviance(batch.y, means))
        usual = np.copysign(np.sqrt(np.maximum(squares, 0)), gaps)
        pearson = gaps * np.sqrt(batch.weighted(1 / self.variance(means)))
        if batch.weights is not None:
            # The mean of a row of no weight may be out of range.
            usual[batch.weights == 0] = pearson[batch.weights == 0] = 0
        working = gaps / means.slope
        return {"deviance": usual, "pearson": pearson, "working": working, "response": gaps}

    def deviance(self, batch: Batch, means: Means) -> Any:
        """Infinite where the means are not allowed. For rows of means, a deviance for each."""
        total = batch.weighted(self.unit_deviance(batch.y, means)).sum(axis=-1)
        is_allowed = np.isfinite(total) & self.allows_means(means).all(axis=-1)
        return np.where(is_allowed, total, np.inf)[()]


def _y_log_ratio(y: Floats, mean: Floats) -> Floats:
    """y log(y / mean), which is zero where y is."""
    return y * np.log(np.maximum(y / mean, _TINY))


class Gaussian(Family):
    links = ("identity", "log", "inverse")

    @property
    def has_pole(self) -> bool:
        return self.link.name == "inverse"

    def allows_means(self, means: Means) -> Bools:
        return self.allows(means.mean)

    def start(self, batch: Batch) -> Floats:
        if self.link.name == "identity":
            return batch.y
        usable = batch.y > 0 if self.link.name == "log" else batch.y != 0
        return np.where(usable, batch.y, np.abs(batch.y).mean() / 10 or 0.1)

    def variance(self, means: Means) -> Floats:
        return np.ones_like(means.mean)

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        return (y - means.mean) ** 2

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        weights = row_weights(batch)
        return np.log(np.where(weights > 0, weights / (2 * np.pi * dispersion), 1)) / 2

    def likelihood_dispersion(self, deviance: Any, nobs: Any, total_weight: Any) -> Any:
        return deviance / nobs


class OneSidedGaussian(Gaussian):
    """Allows no mean whose sign is opposite to its response's."""

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        return np.where(y * means.mean < 0, np.inf, super().unit_deviance(y, means))


class Binomial(Family):
    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    links_with_edge = ("log", "identity")
    support = "between 0 and 1"
    estimates_dispersion = False
    extra_parameters = 0

    def allows(self, y: Floats) -> Bools:
        return (y >= 0) & (y <= 1)

    def allows_means(self, means: Means) -> Bools:
        return (means.mean > 0) & (means.complement > 0)

    def start(self, batch: Batch) -> Floats:
        trials = batch.weights if batch.trials is None else batch.trials
        return (batch.y + 0.5) / 2 if trials is None else (trials * batch.y + 0.5) / (trials + 1)

    def variance(self, means: Means) -> Floats:
        return means.mean * means.complement

    def difference(self, y: Floats, means: Means) -> Floats:
        return y * means.complement - (1 - y) * means.mean

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        failures = 1 - y
        if not y @ failures:  # Each row is wholly one or the other, so one logarithm serves.
            return -2 * np.log(y * means.mean + failures * means.complement)
        return 2 * (_y_log_ratio(y, means.mean) + _y_log_ratio(failures, means.complement))

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        mixed = np.flatnonzero((batch.y > 0) & (batch.y < 1))
        y = batch.y[mixed]
        weights = np.ones(len(y)) if batch.weights is None else batch.weights[mixed]
        trials = weights if batch.trials is None else batch.trials[mixed]
        ways = -np.log1p(trials) - special.betaln(trials * y + 1, trials * (1 - y) + 1)
        entropy = y * np.log(y) + (1 - y) * np.log1p(-y)
        logs = np.zeros(len(batch.y))
        logs[mixed] = weights * (ways / np.maximum(trials, _TINY) + entropy)
        return logs

    def boundary(self, y: Floats) -> Floats:
        return (y == 1).astype(np.float64) - (y == 0)


class Poisson(Family):
    links = ("log", "identity", "sqrt")
    links_with_edge = ("identity", "sqrt")
    support = "zero or more"
    estimates_dispersion = False
    extra_parameters = 0

    def allows(self, y: Floats) -> Bools:
        return y >= 0

    def start(self, batch: Batch) -> Floats:
        return batch.y + 0.1

    def variance(self, means: Means) -> Floats:
        return means.mean

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        return 2 * (_y_log_ratio(y, means.mean) - (y - means.mean))

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        y = batch.y
        return batch.weighted(special.xlogy(y, y) - y - special.gammaln(y + 1))

    def boundary(self, y: Floats) -> Floats:
        return -(y == 0).astype(np.float64)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Counts of variance mean + mean² / theta. With an infinite theta, it is the Poisson."""

    theta: float = np.inf

    def variance(self, means: Means) -> Floats:
        return means.mean * (1 + means.mean / self.theta)

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        if self.theta == np.inf:
            return super().unit_deviance(y, means)
        # log((y + theta) / (mean + theta)), in a form that keeps its digits for any theta.
        gap = y - means.mean
        log_ratio = np.log1p(np.abs(gap) / (np.minimum(y, means.mean) + self.theta))
        return 2 * (_y_log_ratio(y, means.mean) - (y + self.theta) * np.copysign(log_ratio, gap))

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        if self.theta == np.inf:
            return super().saturated_log_liks(batch, dispersion)
        y, theta = batch.y, self.theta
        ways = -np.log(theta + y) - special.betaln(theta, y + 1)
        chance = special.xlogy(y, y / (theta + y)) - theta * np.log1p(y / theta)
        return batch.weighted(ways + chance)


class _Quasi(Family):
    estimates_dispersion = True

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        return np.full(len(batch.y), np.nan)


class QuasiBinomial(_Quasi, Binomial):
    pass


class QuasiPoisson(_Quasi, Poisson):
    pass


class _Positive(Family):
    support = "above zero"

    def allows(self, y: Floats) -> Bools:
        return y > 0


class Gamma(_Positive):
    links = ("inverse", "log", "identity")

    def variance(self, means: Means) -> Floats:
        return means.mean**2

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        ratio = y / means.mean
        return 2 * (ratio - 1 - np.log(ratio))

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        shape = np.divide(1, dispersion)
        constant = shape * np.log(shape) - shape - special.gammaln(shape)
        return batch.weighted(constant - np.log(batch.y))


class InverseGaussian(_Positive):
    links = ("1/mu^2", "inverse", "log", "identity")
    links_with_edge = ("inverse",)

    def allows_means(self, means: Means) -> Bools:
        return (means.mean > 0) & (means.mean < _HUGE_MEAN)

    def edge(self, y: Floats) -> Floats:
        return np.full_like(y, 0 if self.has_edge else np.inf)

    def variance(self, means: Means) -> Floats:
        return means.mean**3

    def unit_deviance(self, y: Floats, means: Means) -> Floats:
        return (y / means.mean - 1) ** 2 / y

    def saturated_log_liks(self, batch: Batch, dispersion: float | Floats) -> Floats:
        return batch.weighted(-np.log(2 * np.pi * dispersion * batch.y**3) / 2)


_FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "quasibinomial": QuasiBinomial,
    "quasipoisson": QuasiPoisson,
    "negative_binomial": NegativeBinomial,
}


def family_named(
    name: FamilyName, link: LinkName | None = None, theta: float | None = None
) -> Family:
    family = _FAMILIES[name]
    if link is not None and link not in family.links:
        raise OptionError(f"The {name} family has no {link} link. It has: {listing(family.links)}.")
    if theta is not None and family is not NegativeBinomial:
        raise OptionError("theta is an option of family='negative_binomial' alone.")
    chosen = link_named(link or family.links[0])
    return family(chosen) if theta is None else NegativeBinomial(chosen, theta)
