"""A fitted path of penalised models, and one with a lambda chosen by cross-validation."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Grid, Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.numbers import format_numbers
from betahat.core.prediction import PredictionType, typed_predict
from betahat.data.factor import level_names
from betahat.data.table import Data
from betahat.formula.blueprint import terms_of
from betahat.formula.frame import Frame
from betahat.linear.penalized.losses import Loss, PenalizedFamily, loss_named
from betahat.linear.penalized.objectives import FromCrossProducts, Objective
from betahat.linear.penalized.problem import PathProblem, objective_of
from betahat.regression.cross_products import CrossProducts
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.records import UNSAVED, NonNegative, checked, require
from betahat.runtime.threads import serial_blas

if TYPE_CHECKING:
    from betahat.linear.penalized.glmnet import PenalizedModel

Lambda: TypeAlias = NonNegative | Literal["min", "1se"] | None
Coefficients: TypeAlias = dict[str, float] | dict[str, dict[str, float]]

_MOST_PRINTED_LAMBDAS = 20
_MOST_PRINTED_TERMS = 50


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GlmnetFit(Fit, tag="glmnet.fit"):
    """Where no lambda is given, it answers for `chosen_lambda`."""

    family: PenalizedFamily
    lambdas: Floats
    # Of all the columns for all the classes, class by class, those that the path ever uses; and
    # their coefficients, with a row for each lambda.
    parameters: Ints
    coefficients: Floats
    # The share of the null deviance that each lambda's fit explains.
    explained: Floats
    converged: bool
    # What it takes to solve for another lambda without the training table, where that is small.
    cross_products: CrossProducts | None = None
    streamed: Any = field(default=None, metadata=UNSAVED)

    predict_options = ("lam",)
    has_linear_predictor = True
    _documented = "family lambdas converged coef coef_at selected_terms path coef_path"
    _plots = "`path`, `coefficients`"

    @property
    def chosen_lambda(self) -> float:
        """The path's last."""
        return float(self.lambdas[-1])

    @property
    def coef(self) -> Coefficients:
        return self.coef_at(None)

    def coef_at(self, lam: Lambda, data: Data = None) -> Coefficients:
        """The coefficients by R's names; for the multinomial, a dict of them for each class.

        Args:
            lam: Any lambda, which is solved for exactly; for `cv_glmnet` also "min" or "1se".
            data: The training rows, which a loaded fit may need for a lambda off its path.

        Examples:
            >>> bh.glmnet("medv ~ .", bh.dataset("Boston")).coef_at(0.5)
        """
        names = self.blueprint.layout.names
        each = [dict(zip(names, row, strict=True)) for row in self._solution(lam, data).tolist()]
        return dict(zip(self._levels, each, strict=True)) if self._levels else each[0]

    @property
    def selected_terms(self) -> tuple[str, ...]:
        """The labels of the formula's terms that have a nonzero coefficient."""
        return terms_of(self.blueprint, np.flatnonzero(self._solution(None).any(axis=0)))

    @property
    def nonzero(self) -> Ints:
        """At each lambda, how many columns beside the intercept are in use."""
        layout = self.blueprint.layout
        columns, positions = np.unique(self.parameters % max(layout.width, 1), return_inverse=True)
        in_use = np.zeros((len(self.lambdas), len(columns)), dtype=np.bool_)
        fits, parameters = np.nonzero(self.coefficients)
        in_use[fits, positions[parameters]] = True
        return in_use[:, layout.intercept :].sum(axis=1)

    @property
    def path(self) -> pl.DataFrame:
        """A row per lambda."""
        columns = {"lambda": self.lambdas, "nonzero": self.nonzero, "explained": self.explained}
        return pl.DataFrame(columns)

    @property
    def coef_path(self) -> pl.DataFrame:
        """The estimate at each lambda of every column that is ever in use, intercept aside."""
        layout = self.blueprint.layout
        slopes = np.flatnonzero(self.parameters % max(layout.width, 1) >= layout.intercept)
        labels = self._labels(self.parameters[slopes])
        return labels[np.arange(len(slopes)).repeat(len(self.lambdas))].with_columns(
            pl.Series("lambda", np.tile(self.lambdas, len(slopes))),
            pl.Series("estimate", self.coefficients.T[slopes].ravel()),
        )

    def tidy(self, lam: Lambda = None) -> pl.DataFrame:
        """A table with a row for the intercept, and for each column that is in use.

        Args:
            lam: A lambda, "min" or "1se", as in `coef_at`.

        Examples:
            >>> bh.glmnet("medv ~ .", bh.dataset("Boston")).tidy(0.5)
        """
        solution = self._solution(lam)
        shown = solution != 0
        shown[:, : self.blueprint.intercept] = True
        labels = self._labels(np.flatnonzero(shown))
        return labels.with_columns(pl.Series("estimate", solution[shown]))

    def glance(self) -> pl.DataFrame:
        chosen = self.path.row(int(np.argmax(self.lambdas == self.chosen_lambda)), named=True)
        about = {"nobs": self.nobs, "family": self.family, "alpha": self._model.alpha}
        return pl.DataFrame(about | chosen | {"converged": self.converged})

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"path": self.path}

    def brief(self) -> Summary:
        count = len(self.lambdas)
        shown = np.linspace(0, count - 1, min(count, _MOST_PRINTED_LAMBDAS)).round().astype(int)
        columns = (
            map(str, shown + 1),
            map(str, self.nonzero[shown]),
            (f"{100 * max(share, 0):.2f}" for share in self.explained[shown]),
            format_numbers(self.lambdas[shown], 3),
        )
        return Summary(
            self.heading(),
            Grid(["", "Df", "%Dev", "Lambda"], list(zip(*columns, strict=True))),
            f"({len(shown)} of {count} lambdas; fit.path has all)" if len(shown) < count else None,
            self._convergence_note(),
        )

    def summary(self) -> Summary:
        table = self.tidy()
        hidden = table.height - _MOST_PRINTED_TERMS
        return Summary(
            self.brief(),
            "",
            f"Nonzero coefficients at lambda = {self.chosen_lambda:.4g}:",
            frame_grid(table.head(_MOST_PRINTED_TERMS)),
            f"({counted(hidden, 'more row')} in fit.tidy())" if hidden > 0 else None,
        )

    def _convergence_note(self) -> str | None:
        return None if self.converged else "The path ends early, where it did not converge."

    @property
    def _model(self) -> "PenalizedModel[Any]":
        return self.spec  # type: ignore[return-value]

    @property
    def _levels(self) -> tuple[str, ...]:
        """The classes, if each has coefficients of its own."""
        return level_names(self.classes or ()) if self.family == "multinomial" else ()

    @property
    def _loss(self) -> Loss:
        return loss_named(self.family, len(self._levels))

    def _labels(self, parameters: Ints) -> pl.DataFrame:
        outputs, columns = np.divmod(parameters, max(self.blueprint.layout.width, 1))
        terms = pl.Series("term", self.blueprint.layout.names, dtype=pl.String)[columns]
        levels = [pl.Series("level", self._levels)[outputs]] if self._levels else []
        return pl.DataFrame([*levels, terms])

    def _lambda(self, lam: Lambda) -> float:
        if isinstance(lam, str):
            raise OptionError(f"Only a fit by cv_glmnet has the lambda '{lam}'. Give a number.")
        return self.chosen_lambda if lam is None else lam

    def _solution(self, lam: Lambda, data: Data = None) -> Floats:
        """A row of coefficients for each output."""
        value = self._lambda(checked("lam", lam, Lambda))
        parameters = self.parameters
        rows = self.coefficients[np.abs(self.lambdas - value) <= 1e-12 * value]
        if not len(rows) and value > self.lambdas[0] and self._starts_empty:
            rows = self.coefficients[:1]
        if not len(rows):
            with serial_blas:
                parameters, rows = self._solve(value, data)
        solution = np.zeros((self._loss.outputs, self.blueprint.layout.width))
        solution.flat[parameters] = rows[0]
        return solution

    @property
    def _starts_empty(self) -> bool:
        """Whether every column is out at the first lambda, and so at any larger one."""
        return self._model.alpha > 0 and not self.nonzero[0]

    def _solve(self, lam: float, data: Data) -> tuple[Ints, Floats]:
        has_rows = self.training.frame is not None or self.streamed is not None
        if self.cross_products is None and data is None and not has_rows:
            nearest = float(self.lambdas[np.argmin(np.abs(self.lambdas - lam))])
            raise DataError(
                f"lambda = {lam:g} is off the path, and solving for it takes the training rows, "
                f"which a saved fit leaves out. Use one of fit.lambdas (the nearest is "
                f"{nearest!r}), or give the rows: fit.coef_at({lam:g}, data) for coefficients, "
                f"or fit.update(data=data).predict(new, lam={lam:g})."
            )
        objective: Objective
        if self.cross_products is not None and data is None:
            objective = FromCrossProducts(self.cross_products, self.blueprint.layout)
        else:
            held = self.streamed if data is None else None
            objective = objective_of(held or Rows.of(self.training_frame(data)), self._loss)
        problem = self._model.problem(objective, self.blueprint, lenient=True)
        if data is not None:
            self._require_same_rows(problem)
        path = self._model.solved(problem, np.array([lam]))
        return path.parameters, path.coefficients

    def _require_same_rows(self, problem: PathProblem) -> None:
        """Other rows would give some other path's coefficients."""
        at = int(np.argmax(self.explained >= self.explained[-1] / 2))
        again = problem.path(self.lambdas[at : at + 1].copy())
        explained = 1 - again.deviances[0] / (again.null_deviance or 1)
        if abs(explained - self.explained[at]) > 10 * self._model.tol**0.5:
            raise DataError(
                "data does not hold the rows that this model was fitted to. Pass those, or refit "
                "with fit.update(data=data)."
            )

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        lam: Lambda = None,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            lam: A lambda, "min" or "1se", as in `coef_at`.

        Examples:
            >>> bh.glmnet("medv ~ .", bh.dataset("Boston")).predict(lam=0.5)
        """
        return super().predict(data, type, lam=lam, **options)

    def _predictors(self, frame: Frame, lam: Lambda) -> Floats:
        """A row for each output."""
        solution = self._solution(lam)
        columns = solution.T if self._levels else solution[0]
        return frame.with_offset(np.atleast_2d(frame.design.times(columns).T))

    def _link(self, frame: Frame, lam: Lambda = None) -> Floats:
        predictors = self._predictors(frame, lam)
        return predictors.T if self._levels else predictors[0]

    def _predict(self, frame: Frame, lam: Lambda = None) -> Floats:
        predictors = self._predictors(frame, lam)
        if self.classes is not None and not self._levels:
            predictors = np.vstack([-predictors, predictors])
        means = self._loss.means(predictors)
        return means[0] if self.classes is None else np.ascontiguousarray(means.T)

    def check(self) -> None:
        from betahat.linear.penalized.glmnet import PenalizedModel

        count, width = len(self.lambdas), self.blueprint.layout.width
        require(isinstance(self.spec, PenalizedModel), "spec")
        require(self.lambdas.shape == self.explained.shape == (count,) and count, "lambdas")
        require(np.isfinite(self.lambdas).all() and self.lambdas.min() >= 0, "lambdas")
        require((np.diff(self.lambdas) < 0).all(), "lambdas")
        allowed = {"binomial": (0, 2), "multinomial": range(2, 1 << 20)}.get(self.family, (0,))
        require(len(self.classes or ()) in allowed, "classes")
        possible = np.arange(self._loss.outputs * width)
        require(
            np.array_equal(self.parameters, np.intersect1d(self.parameters, possible)), "columns"
        )
        require(self.coefficients.shape == (count, len(self.parameters)), "coefficients")
        if self.cross_products is not None:
            require(
                self.family == "gaussian" and len(self.cross_products.sums) == width + 1, "moments"
            )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CVGlmnetFit(GlmnetFit, tag="cv_glmnet.fit"):
    """A lambda may also be given as "min" or "1se"."""

    # At each lambda, the mean held-out deviance and its standard error.
    errors: Floats
    std_errors: Floats

    _documented = "errors std_errors lambda_min lambda_1se"
    _plots = "`cv`"

    @property
    def lambda_min(self) -> float:
        """Where the error is least."""
        return float(self.lambdas[np.argmin(self.errors)])

    @property
    def lambda_1se(self) -> float:
        """The largest whose error is within one standard error of the least."""
        best = np.argmin(self.errors)
        within = self.errors <= self.errors[best] + np.nan_to_num(self.std_errors[best])
        return float(self.lambdas[np.argmax(within)])

    @property
    def chosen_lambda(self) -> float:
        """By the spec's `rule`."""
        return self._lambda(getattr(self.spec, "rule", "1se"))

    @property
    def measure(self) -> str:
        """What `mean` is, in `path`."""
        return (
            "Mean-Squared Error" if self.family == "gaussian" else f"{self.family.title()} Deviance"
        )

    @property
    def path(self) -> pl.DataFrame:
        errors = pl.Series("mean", self.errors), pl.Series("std_error", self.std_errors)
        return super().path.select("lambda", *errors, "nonzero", "explained")

    def glance(self) -> pl.DataFrame:
        return super().glance().with_columns(lambda_min=self.lambda_min, lambda_1se=self.lambda_1se)

    def brief(self) -> Summary:
        at = np.searchsorted(-self.lambdas, [-self.lambda_min, -self.lambda_1se])
        columns = (
            ("min", "1se"),
            format_numbers(self.lambdas[at]),
            map(str, at + 1),
            format_numbers(self.errors[at]),
            format_numbers(self.std_errors[at]),
            map(str, self.nonzero[at]),
        )
        header = ["", "Lambda", "Index", "Measure", "SE", "Nonzero"]
        return Summary(
            self.heading(),
            f"Measure: {self.measure}",
            "",
            Grid(header, list(zip(*columns, strict=True))),
            self._convergence_note(),
        )

    def _lambda(self, lam: Lambda) -> float:
        if isinstance(lam, str):
            return self.lambda_min if lam == "min" else self.lambda_1se
        return super()._lambda(lam)

    def check(self) -> None:
        super().check()
        require(self.errors.shape == self.std_errors.shape == self.lambdas.shape, "errors")
