"""Cox's (1972) proportional hazards model, by Newton's method."""

from dataclasses import dataclass

import numpy as np

from betahat.core.capabilities import task_of
from betahat.core.fit import Training
from betahat.core.fit_function import fit_function
from betahat.core.spec import Candidate, Capabilities, Model
from betahat.formula.frame import Frame
from betahat.numerics.triangular import ordered_cholesky
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, SeparationWarning, listing, warn
from betahat.runtime.threads import map_columns
from betahat.survival.baseline import Baseline
from betahat.survival.cox_fit import CoxFit
from betahat.survival.newton import maximise
from betahat.survival.partial_likelihood import PartialLikelihood, Ties
from betahat.survival.risk_sets import require_events

# Of a column's sum of squares over the events.
_ALIASING_TOLERANCE = 1e-11
# Of the linear predictor. After convergence, only an infinite estimate still moves it this much.
_STILL_MOVING = 0.01


@dataclass(frozen=True, kw_only=True, repr=False)
class Cox(Model[CoxFit], tag="cox"):
    """Proportional hazards for `Surv(time, status)` or `Surv(start, stop, status)`, as `coxph`.

    Each level of `strata(g)` has a baseline hazard of its own. Whole `weights` count rows. Others
    are taken as sampling weights, and make the errors robust.
    """

    ties: Ties = "efron"
    weights: str | None = None

    capabilities = Capabilities(
        tasks=("survival",), parts=("strata",), intercept=False, offset=True, link=True
    )

    def fit_frame(self, frame: Frame) -> CoxFit:
        require_events(frame)
        centre, design = _centre(frame), frame.design
        likelihood = PartialLikelihood(frame, centre, self.ties)
        null = likelihood.at(np.zeros(design.width))
        if null.objective == np.inf:
            raise DataError("The offset is too large to be the logarithm of a relative hazard.")
        score, information = likelihood.score_and_information(null)
        expected = likelihood.expected(null) * likelihood.weights
        squares = likelihood.design.cross(expected, squared=True)
        kept = ordered_cholesky(information.copy(), _ALIASING_TOLERANCE * squares)[1]
        found = maximise(likelihood, kept, null, (score, information))
        is_moving = np.abs(found.next_step) * np.sqrt(squares / expected.sum()) > _STILL_MOVING
        if separated := tuple(np.array(design.layout.names, object)[is_moving]):
            warn(
                f"No finite estimate exists for {listing(separated)}: the likelihood rises for "
                "ever, as when a level has no event. Its test and interval mean nothing.",
                SeparationWarning,
            )
        best, null_information = found.best, information[np.ix_(kept, kept)]
        fit = CoxFit(
            spec=self,
            training=Training.of(frame),
            coefficients=best.coefficients,
            kept=kept,
            log_lik=-best.objective / 2,
            deviance=best.objective,
            null_deviance=null.objective,
            separated=separated,
            ties=self.ties,
            centre=centre,
            inverse_information=found.inverse_information,
            events=int(likelihood.status.sum()),
            score_statistic=float(score[kept] @ np.linalg.solve(null_information, score[kept])),
            baseline=Baseline.of(likelihood, best),
        )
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
