"""Ridge (Hoerl and Kennard 1970), the lasso (Tibshirani 1996) and the elastic net (Zou and Hastie
2005) along a path of lambdas, with glmnet's conventions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from betahat.core.capabilities import COMMON_TASKS, Capabilities
from betahat.core.fit_function import fit_function
from betahat.core.prediction import Prediction
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.learn import with_classes
from betahat.linear.penalized.fit import GlmnetFit
from betahat.linear.penalized.losses import Loss, PenalizedFamily, loss_named
from betahat.linear.penalized.objectives import FromCrossProducts, Objective
from betahat.linear.penalized.penalty import PenaltyFactor, Shrinkage, column_factors
from betahat.linear.penalized.problem import DefaultLambdas, PathProblem, SolvedPath, objective_of
from betahat.regression.families import family_named
from betahat.regression.response import read_family_response
from betahat.regression.rows import Rows
from betahat.regression.streamed import RowsModel
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    OptionError,
    SeparationWarning,
    collect_warnings,
    warn,
)
from betahat.runtime.limits import require_room
from betahat.runtime.records import Count, NonNegative, OpenShare, Share
from betahat.runtime.threads import serial_blas

FitT = TypeVar("FitT", bound=GlmnetFit, covariant=True)

# A column with more different numbers than this is taken for a measurement, not for classes.
_MOST_NUMBERED_CLASSES = 100
# They then add under a megabyte to the file.
_MOST_COLUMNS_OF_SAVED_MOMENTS = 300
_SEARCHED_LAMBDAS = 30


@dataclass(frozen=True, kw_only=True, repr=False)
class PenalizedModel(Model[FitT]):
    """The options and the fitting that `Glmnet` and `CVGlmnet` share.

    Args:
        family: "gaussian", "binomial", "poisson" or "multinomial"; by default the response decides.
        alpha: 1 is the lasso, 0 is ridge, and between them is the elastic net.
        lambdas: One penalty or several; by default a path from the one that leaves every column
            out.
        n_lambdas: The most lambdas on that path. It ends early once the fit stops improving.
        lambda_min_ratio: Its last lambda over its first: 0.0001, or 0.01 with more columns than
            rows.
        standardize: Penalise each column in units of its standard deviation.
        penalty_factor: Multiples of the penalty, as a dict by term or column, or a list with one
            for each. 0 is no penalty.
        tol: Iterations stop at this relative gain.
        max_iter: The most iterations for each lambda.
    """

    family: PenalizedFamily | None = None
    alpha: Share = 1.0
    lambdas: NonNegative | Sequence[NonNegative] | None = None
    n_lambdas: Count = 100
    lambda_min_ratio: OpenShare | None = None
    standardize: bool = True
    penalty_factor: PenaltyFactor | None = None
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None
    tol: OpenShare = 1e-12
    max_iter: Count = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lambdas == ():
            raise OptionError("lambdas is empty. Give at least one, or None for the default path.")
        given = self.penalty_factor
        if not all(v >= 0 for v in (given.values() if isinstance(given, Mapping) else given or ())):
            raise OptionError("penalty_factor cannot be negative or missing.")

    @property
    def capabilities(self) -> Capabilities:
        tasks: Any = {
            None: (*COMMON_TASKS, "trials"),
            "binomial": ("regression", "binary", "trials"),
            "multinomial": ("binary", "multiclass"),
        }.get(self.family, ("regression",))
        return Capabilities(
            tasks=tasks,
            offset=self.family != "multinomial",
            link=True,
            path="lambdas" if isinstance(self, Glmnet) else None,
        )

    def read_response(self, frame: Frame) -> Frame:
        if isinstance(frame.response, Factor):
            if frame.offset is not None and len(frame.response.levels) > 2:
                raise FormulaError("A multinomial model cannot use an offset. Remove it.")
            require_room(frame.height, len(frame.response.levels))
            return frame
        family = self.family_for(frame.blueprint)
        if family == "multinomial":
            values = np.unique(frame.y)
            are_classes = len(values) <= _MOST_NUMBERED_CLASSES and not (values % 1).any()
            return with_classes(frame) if are_classes else frame
        # Its warning is about standard errors, and there are none here.
        with collect_warnings():
            return read_family_response(frame, family_named(family), family)

    def family_for(self, blueprint: Blueprint) -> PenalizedFamily:
        """The option, or else what the response calls for."""
        if blueprint.classes is not None:
            return self.family or ("binomial" if len(blueprint.classes) <= 2 else "multinomial")
        return self.family or ("binomial" if blueprint.response_kind == "trials" else "gaussian")

    def loss_for(self, blueprint: Blueprint) -> Loss:
        return loss_named(self.family_for(blueprint), len(blueprint.classes or ()))

    def problem(self, objective: Objective, blueprint: Blueprint, lenient: bool) -> PathProblem:
        """If `lenient`, what chance can do to a fold is no error."""
        _require_variation(objective, blueprint, lenient)
        factors = column_factors(self.penalty_factor, blueprint, lenient)
        shrinkage = Shrinkage(self.alpha, factors, self.standardize)
        return PathProblem(objective, shrinkage, self.tol, self.max_iter)

    def wanted_lambdas(self, training: Training) -> Floats | DefaultLambdas:
        if self.lambdas is not None:
            return np.unique(self.lambdas)[::-1].copy()
        layout = training.blueprint.layout
        is_wide = training.nobs < layout.width - layout.intercept
        return DefaultLambdas(self.n_lambdas, self.lambda_min_ratio or (1e-2 if is_wide else 1e-4))

    def solved(self, problem: PathProblem, wanted: Floats | DefaultLambdas) -> SolvedPath:
        """The path as far as it converges, which must be for one lambda at least."""
        path = problem.path(wanted)
        if path.failed_at is not None:
            cause = f"The fit did not converge at lambda = {path.failed_at:.4g}"
            way_out = "Use larger lambdas, or raise max_iter or tol."
            if not isinstance(wanted, DefaultLambdas) and path.failed_at == wanted[0]:
                raise DataError(f"{cause}. {way_out}")
            warn(f"{cause}, so the path ends before it. {way_out}", ConvergenceWarning)
        classifies = problem.objective.loss.name in ("binomial", "multinomial")
        if (
            classifies
            and path.deviances[-1] < 1e-8 * path.null_deviance
            and (path.lambdas[-1] == 0 or not problem.shrinkage.factors.all())
        ):
            warn(
                "The classes are told apart perfectly by terms that have no penalty, so those have "
                "no finite estimates. Give them some penalty.",
                SeparationWarning,
            )
        return path

    def fitted_path(self, rows: Rows, training: Training) -> tuple[PathProblem, dict[str, Any]]:
        """The problem that was solved, and the fields of a `GlmnetFit`."""
        blueprint, frame = training.blueprint, training.frame
        objective = objective_of(rows, self.loss_for(blueprint))
        problem = self.problem(objective, blueprint, frame is not None and frame.table.resampled)
        path = self.solved(problem, self.wanted_lambdas(training))
        # With few rows, the moments would give them away.
        is_small = rows.layout.width <= min(_MOST_COLUMNS_OF_SAVED_MOMENTS, training.nobs - 2)
        return problem, {
            "spec": self,
            "training": training,
            "family": objective.loss.name,
            "lambdas": path.lambdas,
            "parameters": path.parameters,
            "coefficients": path.coefficients,
            "explained": 1 - path.deviances / (path.null_deviance or 1),
            "converged": path.failed_at is None,
            "cross_products": objective.cross_products
            if isinstance(objective, FromCrossProducts) and is_small
            else None,
            "streamed": rows if frame is None else None,
        }

    def estimated_seconds(self, frame: Frame) -> float:
        layout, classes = frame.blueprint.layout, len(frame.blueprint.classes or ())
        outputs, height = classes if classes > 2 else 1, frame.height
        stored = 1 + len(layout.numeric) + 8 * len(layout.slots)
        lambdas = self.n_lambdas if self.lambdas is None else np.size(self.lambdas) + 8
        size = outputs * min(layout.width, height)
        hessian = height * (stored + size**2 / 60) + size**3 / 50
        checks = lambdas * height * stored * outputs / 8 if layout.width > height else 0
        if self.family_for(frame.blueprint) == "gaussian":
            return 1e-9 * (1e6 + hessian + checks + 10 * lambdas * size**2)
        each = 1e5 + size**2 + height * (15 + outputs * (3 + min(stored, height) / 10))
        passes = lambdas * -np.log10(self.tol) / 2
        return 1e-9 * (min(lambdas, 16) * (4e5 + hessian) + checks + passes * each)


def _require_variation(objective: Objective, blueprint: Blueprint, lenient: bool) -> None:
    assert blueprint.response is not None
    name, family = blueprint.response.name, objective.loss.name
    means = objective.response_means
    shares = np.append(1 - means, means) if family == "binomial" else means
    if family != "gaussian" and blueprint.classes is not None and shares.min() <= 0:
        empty = blueprint.response.level_names[int(np.argmin(shares))]
        raise DataError(f"The class '{empty}' of '{name}' has no rows with any weight.")
    is_degenerate = family != "gaussian" and shares.min() <= 0
    # An offset, or a model through the origin, leaves something to explain.
    is_idle = blueprint.intercept and (family == "gaussian" or not blueprint.offsets)
    if is_degenerate or (objective.is_constant and is_idle and not lenient):
        raise DataError(f"The response '{name}' is constant, so there is nothing to explain.")


@dataclass(frozen=True, kw_only=True, repr=False)
class Glmnet(PenalizedModel[GlmnetFit], RowsModel[GlmnetFit], tag="glmnet"):
    """The lasso, ridge and the elastic net along a path of lambdas, as R's `glmnet`.

    Returns:
        A fit, which answers at its smallest lambda unless it is given another.

    Examples:
        >>> fit = bh.glmnet("medv ~ .", bh.dataset("Boston"), alpha=0.5)
        >>> fit.path, fit.coef_at(0.5)
    """

    def fit_rows(self, rows: Rows, training: Training) -> GlmnetFit:
        return GlmnetFit(**self.fitted_path(rows, training)[1])

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        with serial_blas:
            fit = self.with_options(lambdas=None, n_lambdas=_SEARCHED_LAMBDAS).fit_frame(frame)
        return {"lambdas": fit.lambdas.tolist()}

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        wanted = [self.with_options(lambdas=value).lambdas for value in values]
        # A fit predicts at its smallest lambda, which for a default path depends on the rows.
        lambdas = [None if value is None else float(np.min(value)) for value in wanted]
        given = [lam for lam in lambdas if lam is not None]
        fit = self.with_options(lambdas=given or None).fit(train)
        default = self.with_options(lambdas=None).fit(train) if given and None in lambdas else fit
        return [
            (default if lam is None else fit).predict_for_scoring(test, lam=lam) for lam in lambdas
        ]


glmnet = fit_function(Glmnet, "glmnet")
