"""Cox's (1972) proportional hazards model, by Newton's method."""

from dataclasses import dataclass

import numpy as np

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.fit_function import fit_function
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.formula.frame import Frame
from betahat.numerics.triangular import ordered_cholesky
from betahat.regression.newton import ALIASING_TOLERANCE, Newton
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.threads import map_columns
from betahat.survival.baseline import Baseline
from betahat.survival.cox_fit import CoxFit
from betahat.survival.partial_likelihood import PartialLikelihood, Ties
from betahat.survival.risk_sets import require_events


@dataclass(frozen=True, kw_only=True, repr=False)
class Cox(Model[CoxFit], tag="cox"):
    """Proportional hazards, as R's `coxph`.

    Args:
        formula: Its response is `Surv(time, status)` or `Surv(start, stop, status)`. Each level of
            `strata(g)` has a baseline hazard of its own.
        ties: "efron" or "breslow".
        weights: A column. Whole numbers count rows; others are sampling weights, and make the
            errors robust.

    Returns:
        A fit that predicts relative hazards. `tidy(exponentiate=True)` has the hazard ratios.

    Examples:
        >>> trial = {"weeks": [6, 13, 21, 30, 10, 12, 14, 24], "died": [1, 1, 0, 1, 1, 1, 0, 1]}
        >>> fit = bh.cox("Surv(weeks, died) ~ arm", trial | {"arm": list("aaaabbbb")})
        >>> fit.tidy(exponentiate=True), fit.proportionality()
    """

    ties: Ties = "efron"
    weights: str | None = None

    capabilities = Capabilities(
        tasks=("survival",), parts=("strata",), intercept=False, offset=True, link=True
    )

    def fit_frame(self, frame: Frame) -> CoxFit:
        require_events(frame)
        centre = _centre(frame)
        likelihood = PartialLikelihood(frame, centre, self.ties)
        if (null := likelihood.start).objective == np.inf:
            raise DataError("The offset is too large to be the logarithm of a relative hazard.")
        score, information = likelihood.derivatives(null)
        # Aliasing is judged against each column's sum of squares over the events.
        squares = likelihood.design.cross(
            likelihood.expected(null) * likelihood.weights, squared=True
        )
        kept = ordered_cholesky(information, ALIASING_TOLERANCE * squares)[1]
        found, null_information = Newton(likelihood, kept), information[kept][:, kept]
        fit = CoxFit(
            spec=self,
            training=Training.of(frame),
            kept=kept,
            null_deviance=null.objective,
            ties=self.ties,
            centre=centre,
            events=int(likelihood.status.sum()),
            score_statistic=float(score[kept] @ np.linalg.solve(null_information, score[kept])),
            baseline=Baseline.of(likelihood, found.path.last),
            **found.fields(frame.blueprint.layout.names),
        ).with_warnings()
        is_sampled = frame.weights is not None and (frame.weights % 1).any() and len(kept)
        return fit.with_vcov("HC0") if is_sampled else fit

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        suits = task_of(frame) == "survival" and frame.blueprint.terms
        return {"cox": Candidate(cls(formula))} if suits else {}


def _centre(frame: Frame) -> Floats:
    """The means of the numeric columns. As in R, one of just -1, 0 and 1 is left at zero."""

    def of_column(column: Floats) -> float:
        is_indicator = column[0] in (-1, 0, 1) and (np.sign(column) == column).all()
        return 0.0 if is_indicator else float(np.average(column, weights=frame.weights))

    centre, design = np.zeros(frame.design.width), frame.design
    centre[design.layout.numeric_columns] = map_columns(of_column, design.numeric, frame.height)
    return centre


cox = fit_function(Cox, "cox")
