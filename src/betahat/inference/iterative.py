"""A fit that was found by iterating, which may fail to converge or run off to infinity."""

from dataclasses import dataclass
from typing import ClassVar, Self

import polars as pl

from betahat.core.display import Summary
from betahat.core.numbers import format_number
from betahat.inference.parametric import ParametricFit
from betahat.runtime.errors import (
    BetahatWarning,
    ConvergenceWarning,
    SeparationWarning,
    counted,
    listing,
    warn,
)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IterativeFit(ParametricFit):
    converged: bool
    iterations: int = 0

    # What its warnings say.
    separation_cause: ClassVar[str] = "some responses are predicted perfectly"
    if_separated: ClassVar[str] = "Merge or drop such terms."
    if_not_converged: ClassVar[str] = "Try fewer terms."

    def problems(self) -> dict[str, type[BetahatWarning]]:
        """What the user should know before trusting the fit, each with its kind of warning."""
        if self.separated:
            separation = (
                f"Separation: no finite estimate exists for {listing(self.separated, 6)}, as "
                f"{self.separation_cause}. Those estimates and their p-values mean nothing; "
                f"deviances and predictions still hold. {self.if_separated}"
            )
            return {separation: SeparationWarning}
        if not self.converged:
            within = f" in {counted(self.iterations, 'iteration')}" if self.iterations else ""
            return {
                f"The fit did not converge{within}. {self.if_not_converged}": ConvergenceWarning
            }
        return {}

    def with_warnings(self) -> Self:
        for problem, category in self.problems().items():
            warn(problem, category)
        return self

    def glance(self) -> pl.DataFrame:
        return self._glance_with("null_deviance", "converged")

    def _closing_lines(self) -> Summary:
        return Summary(
            f"Residual Deviance: {format_number(self.deviance, 7)}",
            f"AIC: {format_number(self.aic, 7)}",
            *self.problems(),
        )
