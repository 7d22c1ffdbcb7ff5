"""The forms that predictions take, and what every method that predicts shares."""

from collections.abc import Callable
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeAlias,
    cast,
    overload,
)

import numpy as np
import polars as pl

from betahat.data.factor import MISSING, Factor
from betahat.data.table import Data
from betahat.formula.blueprint import Blueprint
from betahat.formula.inverse import response_inverse
from betahat.formula.new_levels import NewLevels, Rule, applying, current_rule
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.records import checked
from betahat.streaming.predicting import Method

if TYPE_CHECKING:
    from betahat.core.fit import Fit

PredictionType: TypeAlias = Literal["response", "class", "prob", "link"]
_TableType: TypeAlias = Literal["prob", "set", "terms"]
Options = ParamSpec("Options")


class Prediction(NamedTuple):
    """All that scoring needs of some rows."""

    # Means in the units of the response's column, or a probability for each of `classes.levels`.
    # None for a classifier without probabilities.
    values: Floats | None
    classes: Factor | None = None


class Predict(Protocol[Options]):
    """A fit's `predict` as type checkers see it: its options say whether it gives a table."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, data: Data = None, type: Any = None, *, interval: str, **options: Any
    ) -> pl.DataFrame: ...

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, data: Data, type: _TableType, **options: Any
    ) -> pl.DataFrame: ...

    @overload
    def __call__(self, *, type: _TableType, **options: Any) -> pl.DataFrame: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, *arguments: Options.args, **options: Options.kwargs) -> Array: ...


def typed_predict(method: Callable[Concatenate[Any, Options], Any]) -> Predict[Options]:
    """It spares each model's `predict` its own overloads, and does nothing at run time."""
    return cast(Predict[Options], method)


def takes_new_levels(method: Method) -> Method:
    """Give a method the option `new_levels`. Without it, the outermost fit's default applies."""

    @wraps(method)
    def ruled(fit: "Fit", *arguments: Any, new_levels: Any = None, **options: Any) -> Any:
        if new_levels is None:
            rule = current_rule(fit.new_levels or fit.usual_new_levels)
        else:
            rule = Rule(checked("new_levels", new_levels, NewLevels), is_explicit=True)
        with applying(rule):
            return method(fit, *arguments, **options)

    return ruled  # type: ignore[return-value]


def most_probable(shares: Floats) -> Codes:
    """The first of the most probable classes, or missing."""
    return np.where(np.isnan(shares[:, 0]), MISSING, shares.argmax(axis=1)).astype(np.int32)


def in_original_units(blueprint: Blueprint, means: Floats) -> Floats:
    """Predictions of `log(price)` as prices. A response that cannot be undone stays as it is."""
    undo = response_inverse(blueprint.response) if blueprint.response else None
    return means if undo is None else undo(means)
