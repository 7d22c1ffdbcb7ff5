"""Least squares with absorbed factors, in one stage or two."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.numbers import format_p_values
from betahat.core.training import Training
from betahat.formula.frame import Frame
from betahat.linear.lm import LM, LeastSquaresFit, normal_log_lik
from betahat.linear.panel.fit import PanelFit
from betahat.linear.panel.instruments import InstrumentTest, structural_frame, two_stages
from betahat.linear.panel.levels import AbsorbedLevels
from betahat.linear.panel.within import Within, regress, weighted_squares, without_intercept
from betahat.numerics.block_gram import unshifted_factor

# Staiger and Stock's (1997) rule for the first stage's F.
_WEAK = 10


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PanelLMFit(LeastSquaresFit, PanelFit, tag="PanelLMFit"):
    """What `lm` gives for `y ~ x | firm + year` or `y ~ x | price ~ z`.

    Examples:
        >>> bh.lm("lifeExp ~ log(pop) | country + year", bh.dataset("gapminder")).absorbed
    """

    # What the absorbed factors alone leave of the total sum of squares.
    within_deviance: float
    tests: tuple[InstrumentTest, ...] = ()

    _documented = "within_r_squared instrument_tests"

    @property
    def within_r_squared(self) -> float:
        """The share that the terms explain of what the absorbed factors leave."""
        return 1 - self.deviance / (self.within_deviance or np.nan)

    @property
    def instrument_tests(self) -> pl.DataFrame:
        """The F of each first stage, Wu and Hausman's test and Sargan's, for equal variances."""
        schema = {"test": str, "term": str, "statistic": float, "df": int, "df_residual": int}
        return pl.DataFrame([vars(test) for test in self.tests], schema | {"p_value": float})

    def glance(self) -> pl.DataFrame:
        own = ["r_squared", "adj_r_squared", *["within_r_squared"] * bool(self.absorbed_levels)]
        columns = {name: getattr(self, name) for name in (*own, "sigma")}
        return pl.DataFrame(columns | self.likelihood_columns)

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | (
            {"instrument_tests": self.instrument_tests} if self.tests else {}
        )

    def summary(self) -> Summary:
        within = f",  Within R-squared:  {self.within_r_squared:.4g}" * bool(self.absorbed_levels)
        return Summary(
            self.heading(),
            self.coefficient_summary(),
            self._sigma_line,
            f"R-squared:  {self.r_squared:.4g},  Adjusted:  {self.adj_r_squared:.4g}{within}",
            *map(_test_line, self.tests),
        )


def _test_line(test: InstrumentTest) -> str:
    name = test.test if test.term is None else f"{test.test} of {test.term}"
    df = test.df if test.df_residual is None else f"{test.df} and {test.df_residual}"
    is_weak = test.term is not None and test.statistic < _WEAK
    return (
        f"{name}: {'chi-squared' if test.df_residual is None else 'F'} = {test.statistic:.4g} "
        f"on {df} DF,  p-value: {format_p_values([test.p_value], 4)[0]}"
        + is_weak
        * ". The instruments are weak, so the estimates and tests may mislead."
    )


def fit_panel_lm(spec: LM, frame: Frame) -> PanelLMFit:
    levels, frame = AbsorbedLevels.informative(without_intercept(frame))
    has_instruments = any(part.kind == "instruments" for part in frame.blueprint.parts)
    frame, design = structural_frame(frame) if has_instruments else (frame, frame.design)
    weights, width = frame.weights, frame.design.width
    response = frame.y if frame.offset is None else frame.y - frame.offset
    within = Within(frame, design, response, weights, spec.tol)
    df = frame.height - levels.parameters
    if has_instruments:
        solution, columns, residuals, tests = two_stages(within, frame.blueprint, weights, df)
    else:
        columns, tests = within.columns[:-1], ()
        solution = regress(columns, within.columns[-1], weights, within.bounds)
        residuals = np.append(-solution.coefficients, 1) @ within.columns
    rss, coefficients = weighted_squares(residuals, weights), solution.coefficients.copy()
    triangle, centre = solution.factor.triangle, within.means[:width]
    if frame.blueprint.intercept:
        coefficients[0] += within.means[-1] - centre @ coefficients
        triangle = unshifted_factor(triangle, centre[solution.kept])
        columns = columns + centre[:, None]
    df -= len(solution.kept)
    log_weights = 0.0 if weights is None else np.log(weights).sum()
    return PanelLMFit(
        spec=spec,
        training=Training.of(frame),
        coefficients=coefficients,
        kept=solution.kept,
        log_lik=float(normal_log_lik(rss, frame.height, log_weights)),
        deviance=rss,
        null_deviance=float(within.lengths[-1] ** 2),
        dispersion=rss / df if df > 0 else np.nan,
        levels=within.stated(levels, within.effects_given(solution.coefficients)),
        triangle=triangle,
        centre=centre,
        absorbed_columns=within.absorbed[within.absorbed < width],
        score_columns=columns,
        score_multipliers=residuals if weights is None else residuals * weights,
        within_deviance=float(within.left[-1] ** 2),
        tests=tests,
    )
