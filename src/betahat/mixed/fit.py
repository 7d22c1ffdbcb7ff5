"""What linear and generalised mixed models share: their tables, predictions and printouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Grid, Summary, frame_grid
from betahat.core.numbers import format_number
from betahat.core.prediction import PredictionType, typed_predict
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.inference.iterative import IterativeFit
from betahat.inference.parametric import Interval, ParametricFit
from betahat.mixed.newton import CovarianceMinimum
from betahat.mixed.terms import RandomTerm, fixed_part, random_terms
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import BetahatWarning, OptionError, listing
from betahat.runtime.records import Count, OpenShare, Seed, checked, require
from betahat.runtime.threads import serial_blas

IntervalMethod: TypeAlias = Literal["profile", "bootstrap"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MixedFit(IterativeFit):
    """`deviance` is the criterion that was minimised: minus twice the log-likelihood, or REML's."""

    fixed_covariance: Floats
    # Over the columns of all the random terms, in the order of `terms`.
    random_covariance: Floats
    # For each of those columns in turn, a value for each level.
    modes: Floats
    mode_errors: Floats
    # The rank of each term's covariance.
    ranks: tuple[int, ...]
    # The rows' variance on the link's scale that is fixed, random and residual.
    variance_parts: tuple[float, float, float]
    # Of the scaled residuals, once the rows are gone.
    saved_quartiles: Floats | None = None

    predict_options = ("random",)
    if_not_converged = "Try fewer random terms."
    _documented = (
        "variances correlations random_effects variance_intervals singular converged icc "
        "r_squared_marginal r_squared_conditional fitted"
    )
    _plots = "`diagnostics`, or singly `residuals`, `qq`; `caterpillar` of the random effects"

    @cached_property
    def terms(self) -> list[RandomTerm]:
        return random_terms(self.blueprint)

    @cached_property
    def components(self) -> list[tuple[RandomTerm, str]]:
        """Each random column's term and name."""
        return [(term, name) for term in self.terms for name in term.layout.names]

    @cached_property
    def correlated(self) -> list[tuple[int, int]]:
        """The pairs of components that are of one term."""
        terms = [term for term, _ in self.components]
        return [(a, b) for a, b in combinations(range(len(terms)), 2) if terms[a] is terms[b]]

    @property
    def test_df(self) -> float:
        return np.inf

    def untestable(self) -> None:
        """A response that it would fit exactly is refused."""

    @property
    def covariance(self) -> Floats:
        return self.fixed_covariance

    @property
    def parameters(self) -> int:
        return len(self.kept) + len(self.components) + len(self.correlated) + self.family_parameters

    @property
    def df_residual(self) -> int:
        return self.nobs - self.parameters

    @property
    def variances(self) -> pl.DataFrame:
        """`group, term, variance, sd`, and last any residual variance."""
        rows: list[tuple[str, str | None]] = [(t.group_name, name) for t, name in self.components]
        values = np.append(
            self.random_covariance.diagonal(), [self.dispersion] * self.estimates_dispersion
        )
        rows += [("Residual", None)] * self.estimates_dispersion
        return _labelled(rows, ["group", "term"], variance=values, sd=np.sqrt(values))

    @property
    def correlations(self) -> pl.DataFrame:
        """`group, term, other, correlation`; NaN beside a variance of zero."""
        named, sd = self.components, np.sqrt(self.random_covariance.diagonal())
        rows = [(named[a][0].group_name, named[a][1], named[b][1]) for a, b in self.correlated]
        with np.errstate(invalid="ignore"):
            matrix = self.random_covariance / sd / sd[:, None]
        values = np.array([matrix[pair] for pair in self.correlated])
        values = np.where(np.abs(values) > 1 - 1e-14, np.sign(values), values)
        return _labelled(rows, ["group", "term", "other"], correlation=values)

    @property
    def random_effects(self) -> pl.DataFrame:
        """`group, level, term, estimate, std_error`: the conditional modes and their errors."""
        rows = [
            (term.group_name, level, name)
            for term, name in self.components
            for level in term.grouping.level_names
        ]
        names = ["group", "level", "term"]
        return _labelled(rows, names, estimate=self.modes, std_error=self.mode_errors)

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or some effects are perfectly correlated."""
        return sum(self.ranks) < len(self.random_covariance)

    @property
    def icc(self) -> float:
        """The intraclass correlation: the groups' share of what the fixed effects leave."""
        _, random, residual = self.variance_parts
        return random / (random + residual)

    @property
    def r_squared_marginal(self) -> float:
        """The fixed effects' share of the variance (Nakagawa, Johnson and Schielzeth 2017)."""
        return self.variance_parts[0] / sum(self.variance_parts)

    @property
    def r_squared_conditional(self) -> float:
        """The share of the fixed and the random effects together."""
        return 1 - self.variance_parts[2] / sum(self.variance_parts)

    def glance(self) -> pl.DataFrame:
        own = ("singular", "converged", "icc", "r_squared_marginal", "r_squared_conditional")
        columns = {"sigma": self.dispersion**0.5} | {name: getattr(self, name) for name in own}
        return pl.DataFrame(self.likelihood_columns | columns)

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"variances": self.variances, "correlations": self.correlations}

    def variance_intervals(
        self,
        method: IntervalMethod = "profile",
        level: float = 0.95,
        *,
        repeats: int = 500,
        seed: int = 0,
        data: Data = None,
    ) -> pl.DataFrame:
        """A table of intervals for the standard deviations, and then for the correlations.

        Args:
            method: "profile" inverts the likelihood ratio test, by ML. "bootstrap" takes
                percentiles of refits to responses drawn from the model.
            repeats: The number of those refits.

        Examples:
            >>> fit = bh.lmer("Reaction ~ Days + (1 | Subject)", bh.dataset("sleepstudy"))
            >>> fit.variance_intervals(level=0.9)
        """
        from betahat.mixed.intervals import bootstrap_limits, profile_limits

        level, frame = checked("level", level, OpenShare), self.own_frame(data).counted()
        with serial_blas:
            if checked("method", method, IntervalMethod) == "profile":
                low, high = profile_limits(self, frame, level)
            else:
                draws = checked("repeats", repeats, Count), checked("seed", seed, Seed)
                low, high = bootstrap_limits(self, frame, level, *draws)
        rows = [(group, term, None) for group, term, *_ in self.variances.rows()]
        rows += [row[:3] for row in self.correlations.rows()]
        names = ["group", "term", "other"]
        return _labelled(rows, names, estimate=self.spreads, conf_low=low, conf_high=high)

    @property
    def spreads(self) -> Floats:
        """The standard deviations, and then the correlations."""
        return np.append(self.variances["sd"], self.correlations["correlation"])

    def own_anova(
        self, fits: Sequence[ParametricFit], kind: int, test: str | None, data: Data
    ) -> pl.DataFrame:
        from betahat.mixed.anova import between_models, by_term

        return (
            by_term(self, kind, test, data) if len(fits) == 1 else between_models(fits, test, data)
        )

    def by_maximum_likelihood(self, frame: Frame) -> Self:
        return self

    def minimised(self, frame: Frame) -> tuple[Any, CovarianceMinimum[Any]]:
        """The deviance by ML as a function, and its minimum."""
        raise NotImplementedError

    def drawn_response(
        self, frame: Frame, predictor: Floats, stream: np.random.Generator
    ) -> Floats:
        """A response for these rows from the model, given its linear predictor."""
        raise NotImplementedError

    def was_fitted_to(self, frame: Frame) -> bool:
        if frame.nobs != self.nobs:
            return False
        return np.allclose(self._quartiles_of(frame), self._quartiles, rtol=1e-7, atol=1e-7)

    def _quartiles_of(self, frame: Frame) -> Floats:
        with np.errstate(all="ignore"):
            return np.quantile(self.pearson_residuals(frame.counted()), np.linspace(0, 1, 5))

    @property
    def _quartiles(self) -> Floats:
        saved = self.saved_quartiles
        return self._quartiles_of(self.training_frame()) if saved is None else saved

    def for_saving(self) -> Self:
        return replace(self, saved_quartiles=self._quartiles)

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        random: bool = True,
        **options: Any,
    ) -> Any:
        """One prediction for each row. A known group gets its own effects, and a new one none.

        Args:
            interval: With `random=False`, "confidence" for the population's mean, or "prediction"
                for a row of a new group.
            random: If False, every row gets the population's prediction, and needs no groups.

        Examples:
            >>> fit = bh.lmer("Reaction ~ Days + (1 | Subject)", bh.dataset("sleepstudy"))
            >>> fit.predict({"Days": [0, 9]}, random=False, interval="prediction")
        """
        if checked("random", random, bool):
            if interval is not None:
                raise OptionError(
                    "A mixed model's intervals are the population's: add random=False."
                )
            return super().predict(data, type, **options)
        blueprint = fixed_part(self.blueprint, keep_slopes=interval == "prediction")
        fit = replace(self, training=replace(self.training, blueprint=blueprint))
        vars(fit)["terms"] = self.terms  # For the variance of a new group.
        return super(MixedFit, fit).predict(data, type, interval=interval, level=level, **options)

    def _linear_predictor(self, frame: Frame) -> Floats:
        random = self.random_predictor(frame, self.modes) if frame.blueprint.parts else 0
        return super()._linear_predictor(frame) + random

    def _link(self, frame: Frame, random: bool = True) -> Floats:
        self._warn_if_undetermined(frame)
        if checked("random", random, bool):
            return self._linear_predictor(frame)
        return super()._linear_predictor(frame)

    def random_predictor(self, frame: Frame, effects: Floats) -> Floats:
        total, start = np.zeros(frame.height), 0
        for term in self.terms:
            for column in term.columns(frame):
                # A new level's code is -1, which takes the zero at the end.
                own = np.append(effects[start : start + term.levels], 0)
                total, start = total + column * own[term.codes(frame)], start + term.levels
        return total

    def random_variances(self, frame: Frame) -> Floats:
        """Of each row's random part, in a group of which nothing is known."""
        columns = np.vstack([term.columns(frame) for term in self.terms])
        return np.einsum("ij,ij->j", columns, self.random_covariance @ columns)

    def pearson_residuals(self, frame: Frame) -> Floats:
        raise NotImplementedError

    def problems(self) -> dict[str, type[BetahatWarning]]:
        found = super().problems()
        causes = listing(
            f"{term.label} has {'perfectly correlated effects' if rank else 'a variance of zero'}"
            for term, rank in zip(self.terms, self.ranks, strict=True)
            if rank < term.width
        )
        if causes:
            found[f"Singular fit: {causes}. A simpler model fits as well."] = BetahatWarning
        return found

    def _criterion_line(self) -> str:
        values = {"AIC": self.aic, "BIC": self.bic, "Log-likelihood": self.log_lik}
        return "  ".join(f"{name}: {format_number(value, 6)}" for name, value in values.items())

    def _random_summary(self) -> Summary:
        grid, found = frame_grid(self.variances), self.correlations["correlation"].to_list()
        texts = [""] * len(grid.rows)
        for (_, later), value in zip(self.correlated, found, strict=True):
            texts[later] += f" {value:5.2f}"
        header = ["Groups", "Name", "Variance", "Std.Dev.", "Corr" if found else ""]
        rows = [(*row, text) for row, text in zip(grid.rows, texts, strict=True)]
        groups = dict.fromkeys(f"{term.group_name}, {term.levels:,}" for term in self.terms)
        return Summary(
            self.heading(),
            self._criterion_line(),
            "",
            "Random effects:",
            Grid(header, rows, left=(0, 1, 4)),
            f"Number of obs: {self.nobs:,}, groups: {'; '.join(groups)}",
            "",
        )

    def brief(self) -> Summary:
        fixed = Summary(*super().brief().parts[len(self.heading().parts) :])
        return Summary(self._random_summary(), fixed, *self.problems())

    def summary(self) -> Summary:
        quartiles = [f"{value:.4f}" for value in self._quartiles]
        return Summary(
            self._random_summary(),
            "Scaled residuals:",
            Grid(["Min", "1Q", "Median", "3Q", "Max"], [quartiles], ()),
            "",
            self.coefficient_summary(),
            f"Intraclass correlation: {self.icc:.3f},  marginal R-squared: "
            f"{self.r_squared_marginal:.3f},  conditional: {self.r_squared_conditional:.3f}",
            *self.problems(),
        )

    def check(self) -> None:
        super().check()
        parts = self.blueprint.parts
        require(parts and all(p.kind == "random" and p.group is not None for p in parts), "terms")
        require(all(term.width and term.group_name for term in self.terms), "terms")
        effects = (sum(term.levels for term, _ in self.components),)
        require(self.modes.shape == effects == self.mode_errors.shape, "effects")
        require(self.coefficients.ndim == 1 and len(self.ranks) == len(parts), "effects")
        require(self.fixed_covariance.shape == (len(self.kept),) * 2, "covariance")
        require(self.random_covariance.shape == (len(self.components),) * 2, "covariance")
        require((self.random_covariance.diagonal() >= 0).all(), "covariance")
        require(self.dispersion > 0 and self.variance_parts[2] > 0, "dispersion")
        require(self.saved_quartiles is not None and self._quartiles.shape == (5,), "residuals")


def _labelled(rows: Sequence[Any], names: list[str], **numbers: Floats) -> pl.DataFrame:
    labels = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
    return labels.hstack([pl.Series(name, values, pl.Float64) for name, values in numbers.items()])
