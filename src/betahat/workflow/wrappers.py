"""What specs and fits that are built around another one share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.configured import Configured
from betahat.core.display import Summary
from betahat.core.fit import Delegate, Fit
from betahat.core.folds import fold_column, most_folds
from betahat.core.prediction import Prediction, PredictionType, typed_predict
from betahat.core.spec import FitT, Spec
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame, replay_variable
from betahat.formula.inverse import response_inverse
from betahat.formula.terms import update_formula
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import OptionError, suggestion
from betahat.runtime.records import checked, field_types, require


class Composition(Spec[FitT]):
    """A spec around another. `with_options` reaches the options of the specs inside it."""

    has_steps: ClassVar[bool] = False

    @property
    def inner(self) -> Spec[Any]:
        """The spec that it wraps."""
        return vars(self)["spec"]

    def map_inner(self, change: Callable[[Spec[Any]], Spec[Any]]) -> Self:
        """A copy in which what it wraps is changed."""
        return self.with_options(spec=change(self.inner))

    @property
    def formula(self) -> str:
        return self.inner.formula

    @property
    def weights(self) -> str | None:  # type: ignore[override]
        return self.inner.weights

    @property
    def capabilities(self) -> Capabilities:
        return self.inner.capabilities

    @property
    def varies_formula(self) -> bool:
        """Whether it, or a spec inside it, chooses among formulas."""
        return isinstance(self.inner, Composition) and self.inner.varies_formula

    def prepare(self, table: Table) -> Frame:
        return self.inner.prepare(self.reserving_folds(table))

    def reserving_folds(self, table: Table) -> Table:
        return table.with_roles(reserved=fold_column(self.folds)) if self.folds else table

    def after_steps(self, train: Table, test: Table) -> tuple[Spec[Any], Table, Table]:
        """What is left to fit and to predict, once any steps have been learned and applied."""
        return self, train, test

    def estimated_seconds(self, frame: Frame) -> float:
        return most_folds(self.folds or 1, frame) * self.inner.estimated_seconds(frame)

    def option_names(self) -> list[str]:
        return [*field_types(type(self)), *option_names(self.inner)]

    def with_options(self, **options: Any) -> Self:
        """A copy with some options changed: its own, or else those of the spec that it wraps."""
        require_options(self, options)
        own = {name: options.pop(name) for name in field_types(type(self)) if name in options}
        if options:
            own["spec"] = own.get("spec", self.inner).with_options(**options)
        return super().with_options(**own)


def option_names(spec: Configured) -> list[str]:
    """The names that its `with_options` takes."""
    own = getattr(spec, "option_names", None)
    return list(field_types(type(spec))) if own is None else own()


def require_options(spec: Configured, names: Any) -> None:
    known = option_names(spec)
    for name in names:
        if name not in known:
            hint = suggestion(name, dict.fromkeys(known))
            raise OptionError(f"{type(spec).__name__} has no option '{name}'. {hint}")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CompositeFit(Fit):
    """A fit around another. `model` is the innermost, with its coefficients or importances."""

    inner: Fit

    _documented = "model coef transform"

    @property
    def model(self) -> Fit:
        return innermost(self.inner)

    @property
    def coef(self) -> Any:
        """The coefficients of `model`, which are those of the predictors as it takes them."""
        if not hasattr(self.model, "coef"):
            raise AttributeError(f"A fit of {type(self.model.spec).__name__} has no coefficients.")
        return self.model.coef

    def transform(self, data: Data = None) -> Any:
        """The rows as `model` takes them, in the caller's frame type."""
        table = self.for_inner(self.table_or_training(data))
        return (
            self.inner.transform(table) if isinstance(self.inner, CompositeFit) else table.export()
        )

    def delegate(self) -> Delegate | None:
        return Delegate(self.inner)

    def for_inner(self, table: Table) -> Table:
        return table

    @typed_predict
    def predict(
        self, /, data: Data = None, type: PredictionType | None = None, **options: Any
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            **options: The others of its model's `predict`, such as `interval`.
        """
        if type is None and self.classes and self.training.predicts_classes:
            type = "class"
        return self.inner.predict(self.for_inner(self.table_or_training(data)), type, **options)

    def predict_array(self, table: Table, kind: PredictionType, **options: Any) -> Array:
        return self.inner.predict_array(self.for_inner(table), kind, **options)

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        return self.inner.predict_for_scoring(self.for_inner(table), **options)

    def tidy(self, **options: Any) -> pl.DataFrame:
        """The table of its model's `tidy`.

        Args:
            **options: Those that it takes, such as `conf_int`.

        Examples:
            >>> fit = bh.Pipeline(bh.Scale(), bh.LM("medv ~ .")).fit(bh.dataset("Boston"))
            >>> fit.tidy(conf_int=True)
        """
        return self.inner.tidy(**options)

    def glance(self) -> pl.DataFrame:
        return self.inner.glance()

    def update(self, formula: str = ". ~ .", data: Data = None, **options: Any) -> Self:
        if checked("formula", formula, str) != ". ~ .":
            options["formula"] = update_formula(self.blueprint.formula, formula)
        return self.refit(self.spec.with_options(**options), data)

    def own_summary(self) -> Summary:
        """What this layer did."""
        raise NotImplementedError

    def summary(self) -> Summary:
        return self._around(self.inner.summary())

    def brief(self) -> Summary:
        return self._around(self.inner.brief())

    def _around(self, printout: Summary) -> Summary:
        """The inner fit's printout, under this fit's heading in place of its own."""
        heading, parts = self.inner.heading().parts, printout.parts
        body = parts[len(heading) :] if parts[: len(heading)] == heading else parts
        return Summary(self.heading(), self.own_summary(), "", *body)

    def check(self) -> None:
        require(isinstance(self.spec, Composition) and self.classes == self.inner.classes, "model")


def innermost(fit: Fit) -> Fit:
    return fit.model if isinstance(fit, CompositeFit) else fit


def in_response_units(fit: Fit, values: Floats) -> Floats:
    """From the units that scores use to those of `predict`: prices as `log(price)`."""
    response = fit.blueprint.response
    if response is None or fit.classes or response_inverse(response) is None:
        return values
    return np.ravel(replay_variable(response, as_table({response.columns[0]: values})))  # type: ignore[arg-type]


def choices_of(fit: Fit) -> dict[str, Any]:
    """What tuning chose, in any layer of a fit."""
    inner = choices_of(fit.inner) if isinstance(fit, CompositeFit) else {}
    return {**getattr(fit, "best_params", {}), **inner}


def settings_table(settings: list[dict[str, Any]]) -> pl.DataFrame:
    """A row per setting and a column per option. Values of mixed kinds are shown as text."""
    columns = []
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = [setting.get(name) for setting in settings]
        kinds = {type(value) for value in values if value is not None}
        if not any(kinds <= plain for plain in ({int, float}, {bool}, {str})):
            values = [None if value is None else str(value) for value in values]
        columns.append(pl.Series(name, values, strict=False))
    return pl.DataFrame(columns)
