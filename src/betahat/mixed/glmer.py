"""The generalised linear mixed model."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.fit_function import fit_function
from betahat.core.numbers import format_number
from betahat.core.spec import Candidate
from betahat.formula.frame import Frame
from betahat.inference.family_fit import FamilyFit
from betahat.mixed.fit import MixedFit
from betahat.mixed.laplace import LaplaceDeviance, LaplaceState
from betahat.mixed.model import MixedModel, explained_variances, shared_fields
from betahat.mixed.newton import CovarianceMinimum, CovarianceSearch
from betahat.mixed.terms import random_terms, require_estimable
from betahat.regression.families import Binomial, Family, NegativeBinomial
from betahat.regression.links import LinkName
from betahat.regression.response import FamilyModel
from betahat.regression.rows import Batch, row_weights
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import (
    DataError,
    OptionError,
)
from betahat.runtime.records import Range

MixedFamily: TypeAlias = Literal["binomial", "poisson", "negative_binomial", "gamma"]

# The variance of the error behind a binary response.
_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}
# A theta of so many times the mean count adds nothing to the Poisson's variance.
_NEARLY_POISSON = 1e4


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GlmerFit(MixedFit, FamilyFit, tag="glmer.fit"):
    spec: "Glmer"

    def glance(self) -> pl.DataFrame:
        own = [] if self.theta is None else [pl.Series("theta", [self.theta])]
        return super().glance().hstack(own)

    def pearson_residuals(self, frame: Frame) -> Floats:
        return self._residuals(frame)["pearson"] / self.dispersion**0.5

    def minimised(self, frame: Frame) -> tuple[LaplaceDeviance, CovarianceMinimum[LaplaceState]]:
        return self.spec.minimised(frame)

    def drawn_response(
        self, frame: Frame, predictor: Floats, stream: np.random.Generator
    ) -> Floats:
        means, batch = self._mean(predictor), Batch.of(frame)
        if not self.family.allows(means).all():
            raise DataError(f"Under the {self.link_name} link, a drawn mean is out of range.")
        if isinstance(self.family, Binomial):
            counts = row_weights(batch) if batch.trials is None else batch.trials
            trials = np.ceil(counts - 1e-3).astype(np.int64)
            successes = stream.binomial(trials, means).astype(np.float64)
            if batch.trials is None:
                return successes / trials
            return np.column_stack([successes, trials - successes])
        if self.estimates_dispersion:
            return stream.gamma(1 / self.dispersion, means * self.dispersion)
        if self.theta is not None and self.theta < np.inf:
            means = stream.gamma(self.theta, means / self.theta)
        return stream.poisson(means).astype(np.float64)

    def _criterion_line(self) -> str:
        theta = "" if self.theta is None else f"  Theta: {format_number(self.theta, 5)}"
        return super()._criterion_line() + theta


@dataclass(frozen=True, kw_only=True, repr=False)
class Glmer(FamilyModel[GlmerFit], MixedModel[GlmerFit], tag="glmer"):
    """A generalised linear mixed model, as lme4's `glmer` and `glmer.nb`.

    The random terms are `lmer`'s, and the responses are `glm`'s.

    Args:
        family: "binomial", "poisson", "negative_binomial" or "gamma".
        link: As in `glm`.
        quadrature: The number of nodes; one is Laplace's approximation. More need a single scalar
            random term, and matter where groups have few binary rows or small counts.

    Returns:
        A fit, whose `coef` and `vcov` are the fixed effects'.

    Examples:
        >>> formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
        >>> bh.glmer(formula, bh.dataset("cbpp"), family="binomial").summary()
    """

    family: MixedFamily = "binomial"
    link: LinkName | None = None
    quadrature: Annotated[int, Range(at_least=1, at_most=100)] = 1

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(tasks=self.family_tasks, parts=("random",), offset=True, link=True)

    def minimised(self, frame: Frame) -> tuple[LaplaceDeviance, CovarianceMinimum[LaplaceState]]:
        terms, family = random_terms(frame.blueprint), self.response_family
        require_estimable(terms, frame.height, family.estimates_dispersion)
        if self.quadrature > 1 and [term.width for term in terms] != [1]:
            raise OptionError("Quadrature needs one random term of one column. Use quadrature=1.")
        y = frame.means()[0]
        if y.min() == y.max():
            raise DataError(f"The response is {y[0]:g} in every row, so there is nothing to fit.")
        model = LaplaceDeviance(terms, frame, family, self.quadrature)
        newton = CovarianceSearch(model, model.design)
        found = newton.minimise(model.start)
        if isinstance(family, NegativeBinomial):
            # That was the Poisson fit, which is the limit of a large theta.
            point = found.point
            others = np.append(point.others, np.log(_NEARLY_POISSON * y.mean()))
            if model(point.root, others, point.state).deviance < point.state.deviance:
                found = newton.minimise(np.append(point.others, 0.0))
        return model, found

    def fit_frame(self, frame: Frame) -> GlmerFit:
        model, found = self.minimised(frame)
        family, dispersion = found.point.state.spread
        fields = shared_fields(frame, model.fixed, model.design, found, 1.0)
        fixed, random = explained_variances(frame, model.design, found, fields["coefficients"], 1.0)
        centre = float(model.fixed_predictor(found.point.others).mean())
        spread = found.spread[model.design.free.shape[1] :][: len(model.columns)]
        return GlmerFit(
            spec=self,
            dispersion=dispersion,
            fixed_covariance=model.fixed.covariance(spread @ spread.T),
            variance_parts=(fixed, random, _link_variance(family, dispersion, centre, random)),
            separated=model.separated,
            theta=family.theta,
            **fields,
        ).with_warnings()

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        mixed, suits = cls.with_random_term(formula, frame), task_of(frame) in ("binary", "trials")
        return {"glmer": Candidate(cls(mixed))} if mixed and suits else {}


def _link_variance(family: Family, dispersion: float, centre: float, random: float) -> float:
    """A response's variance on the link's scale (Nakagawa, Johnson and Schielzeth 2017)."""
    if family.link.name in _LATENT_VARIANCES:
        return _LATENT_VARIANCES[family.link.name]
    is_lognormal = family.link.name == "log" and not isinstance(family, Binomial)
    means = family.link.inverse(np.array([centre + is_lognormal * random / 2]))
    by_delta_method = float((dispersion * family.variance(means) / means.slope**2)[0])
    return float(np.log1p(by_delta_method)) if is_lognormal else by_delta_method


glmer = fit_function(Glmer, "glmer")
