"""The generalised additive model (Hastie and Tibshirani 1986), by penalised regression splines
(Wood 2017, "Generalized additive models: an introduction with R")."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.fit_function import fit_function
from betahat.core.spec import Candidate
from betahat.core.training import Training
from betahat.data.table import Data
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import Call, walk
from betahat.formula.terms import formula_text, require_parts
from betahat.regression.families import (
    FamilyName,
)
from betahat.regression.links import LinkName
from betahat.regression.response import FamilyModel
from betahat.regression.rows import Rows
from betahat.regression.streamed import RowsModel
from betahat.runtime.errors import (
    FormulaError,
    OptionError,
)
from betahat.runtime.records import Positive
from betahat.smooth.construction import build_smooths, require_smoothable, term_size
from betahat.smooth.criteria import uncertainty_edf
from betahat.smooth.fit import GAMFit
from betahat.smooth.fitting import AdditiveIRLS
from betahat.smooth.goodness import goodness_of_fit
from betahat.smooth.options import smooth_options
from betahat.smooth.passes import Counted, Frames, Held, additive_rows
from betahat.smooth.terms import AdditiveTerms
from betahat.smooth.thin_plate import MOST_KNOTS
from betahat.smooth.working_sums import Method

# For `compare`: the distinct values that earn a column a smooth, the bounds on its `k`, and the
# least rows for each coefficient.
_ENOUGH_VALUES, _LEAST_K, _MOST_K, _ROWS_PER_COEFFICIENT = 20, 4, 10, 4
# The first fold in time order trains on an eleventh of the rows.
_ROWS_IN_TIME_ORDER = 12
_SAMPLED_ROWS = 5000
# Past these, a fit would take longer than all the other models' together.
_MOST_COEFFICIENTS = {"gaussian": 300, "binomial": 100}


@dataclass(frozen=True, kw_only=True, repr=False)
class GAM(FamilyModel[GAMFit], RowsModel[GAMFit], tag="gam"):
    """A generalised additive model, as mgcv's `gam(method = "REML")`.

    Beside any terms of a glm, the formula takes `s(x)`, `s(x, z)`, `te(x, z)` and `ti(x, z)`. Their
    options are `k`, the size of the basis; `bs`, one of "tp", "cr", "cc", "ps" and "re"; `by`, a
    factor or a number; and `fx=TRUE` for no penalty.

    Args:
        family: As in `glm`.
        link: As in `glm`.
        method: What chooses the smoothness: "REML" or "GCV".
        select: Let a smooth shrink to nothing.
        theta: As in `glm`.

    Returns:
        A fit. `tidy()` has the parametric terms, and `smooths` the others' tests.

    Examples:
        >>> fit = bh.gam("wage ~ s(age) + year + education", bh.dataset("Wage"))
        >>> fit.summary(), fit.smooths
    """

    family: FamilyName = "gaussian"
    link: LinkName | None = None
    method: Method = "REML"
    select: bool = False
    weights: str | None = None
    theta: Positive | None = None
    contrasts: Mapping[str, Contrast] | None = None

    keeps_weightless_rows = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.response_family.theta == np.inf and self.method == "GCV":
            raise OptionError("GCV cannot estimate theta. Give theta, or use method='REML'.")
        for node in walk(parse_formula(self.formula).predictors):
            if isinstance(node, Call) and node.function in ("s", "te", "ti"):
                smooth_options(str(node))

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            tasks=self.family_tasks,
            parts=("smooth",),
            offset=True,
            link=True,
            # The knots of a thin plate spline are values of its covariates.
            keeps_rows=True,
        )

    def fit_frame(self, frame: Frame) -> GAMFit:
        return self._fit(Held([frame]), Rows.of(frame), Training.of(frame))

    def fit_stream(self, data: Data) -> GAMFit:
        require_parts(type(self).__name__, self.formula, self.capabilities.parts)
        frames, parametric, training = self.read_stream(data)
        return self._fit(Counted(frames), parametric, training)

    def _fit(self, frames: Frames, parametric: Rows, training: Training) -> GAMFit:
        blueprint, nobs = training.blueprint, training.nobs
        require_smoothable(blueprint)
        smooths = build_smooths(blueprint, frames, nobs, self.select)
        terms = AdditiveTerms(blueprint, smooths)
        if not terms.layout.width:
            raise FormulaError("The formula has neither terms nor an intercept.")
        rows = additive_rows(frames, terms, parametric)
        irls = AdditiveIRLS(rows, nobs, self.response_family, terms.penalties, self.method)
        estimate = irls.fit()
        solution = estimate.solution
        return GAMFit(
            spec=self,
            training=training,
            smooth_terms=tuple(smooths),
            coefficients=estimate.coefficients,
            kept=irls.kept,
            null_direction=irls.null_direction,
            information=solution.model.information,
            shift=rows.shift[irls.kept],
            penalty=solution.penalty,
            smoothing_df=uncertainty_edf(solution) if self.method == "REML" else 0.0,
            iterations=estimate.iterations,
            converged=estimate.converged,
            theta=estimate.family.theta,
            **goodness_of_fit(frames, parametric, terms, estimate, nobs),
        ).with_warnings()

    def estimated_seconds(self, frame: Frame) -> float:
        """From the frame that `prepare` gives."""
        blueprint, passes = frame.blueprint, 2 if self.family == "gaussian" else 10
        options = [smooth_options(part.label) for part in blueprint.parts]
        sizes = [*map(partial(term_size, blueprint), blueprint.parts, options)]
        width = blueprint.layout.width + sum(sizes)
        dense = width - sum(size for size, own in zip(sizes, options, strict=True) if own.is_random)
        surfaces = sum(
            len(own.covariates) > len(own.margins) and not own.is_random for own in options
        )
        by_row = passes * dense * (4 + dense / 30) + surfaces * 15 * MOST_KNOTS
        by_columns = passes * width**2 * (200 + width / 4)
        return 2e-3 * len(options) + 1e-9 * (frame.height * by_row + by_columns)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        """Each numeric column with enough values gets a smooth that may shrink to nothing."""
        blueprint, task = frame.blueprint, task_of(frame)
        if task in ("multiclass", "survival") or blueprint.parts or blueprint.response is None:
            return {}
        smoothed = [term for term in blueprint.terms if _deserves_smooth(frame, term)]
        family: FamilyName = "gaussian" if task == "regression" else "binomial"
        rows_each = _ROWS_PER_COEFFICIENT if frame.table.time is None else _ROWS_IN_TIME_ORDER
        room = min(frame.nobs // rows_each, _MOST_COEFFICIENTS[family])
        spare = room - blueprint.layout.width
        if not smoothed or (k := min(_MOST_K, 2 + spare // len(smoothed))) < _LEAST_K:
            return {}
        options = "bs='cr'" if k == _MOST_K else f"bs='cr', k={k}"
        labels = [
            f"s({label}, {options})" if term in smoothed else label
            for term, label in zip(blueprint.terms, blueprint.term_labels, strict=True)
        ]
        labels += [offset.label for offset in blueprint.offsets]
        additive = formula_text(blueprint.response.label, labels, blueprint.intercept)
        return {"gam": Candidate(cls(additive, family=family, select=True))}


def _deserves_smooth(frame: Frame, term: tuple[int, ...]) -> bool:
    column = frame.predictors[term[0]]
    if len(term) > 1 or not isinstance(column, np.ndarray) or column.ndim > 1:
        return False
    sample = column[:: len(column) // _SAMPLED_ROWS + 1]
    return len(np.unique(sample[~np.isnan(sample)])) >= _ENOUGH_VALUES


gam = fit_function(GAM, "gam")
