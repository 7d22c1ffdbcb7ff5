"""Any spec as a scikit-learn estimator.

scikit-learn wants objects that change and that check nothing until `fit`. A spec is the opposite,
so the estimator keeps changed options aside, and makes the spec that they describe when it fits.
"""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from betahat.core.fit import Fit
from betahat.core.null import Null
from betahat.core.spec import Capabilities, Spec, task_of
from betahat.data.conversions import categories_to_factor
from betahat.data.factor import Column, Factor, level_names
from betahat.data.sources import ArraySource
from betahat.data.table import Table, as_table, is_stream
from betahat.formula.frame import Frame
from betahat.formula.inverse import response_inverse
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import names_in
from betahat.linear.glm import GLM
from betahat.linear.lm import LM
from betahat.margins.threshold import Threshold
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError, listing, warn
from betahat.runtime.records import field_types
from betahat.runtime.threads import serial_blas
from betahat.workflow.resampling.plan import require_spec
from betahat.workflow.wrappers import Composition, option_names, require_options

_WEIGHTS = ".sample_weight"
# Families whose fit does not depend on where the iterations stop, as separated classes do.
_SOLVED_EXACTLY = ("gaussian", "poisson", "quasipoisson")


class _Fit:
    """A method `fit` whose signature lists `sample_weight` only where a weight repeats a row.

    scikit-learn reads the signature as that promise: it tests it, and bags by it. The method
    takes the argument either way.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, estimator: "_SpecEstimator | None", owner: type) -> Callable[..., Any]:
        if estimator is None:
            return self._method
        bound = MethodType(self._method, estimator)
        if estimator._weights_repeat_rows():
            return bound
        X, y, _ = inspect.signature(bound).parameters.values()
        rest = inspect.Parameter("weights", inspect.Parameter.VAR_KEYWORD)
        unlisted: Any = update_wrapper(partial(bound), bound)
        unlisted.__signature__ = inspect.Signature([X, y, rest])
        return unlisted


class _SpecEstimator(BaseEstimator):
    model_: Fit

    def __init__(self, spec: Spec[Any], **options: Any) -> None:
        self.spec = spec
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The spec and the options changed since; with `deep`, all of the spec's options."""
        return {**(_options_of(self.spec) if deep else {}), **self._options, "spec": self.spec}

    def set_params(self, **params: Any) -> Self:
        """Options go by their own names, with or without `spec__` in front."""
        spec = params.pop("spec", self.spec)
        options = {name.removeprefix("spec__"): value for name, value in params.items()}
        if isinstance(spec, Spec):
            require_options(spec, options)
        self.spec, self._options = spec, {**self._options, **options}
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        changed = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({self.spec!r}{changed})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._capabilities().missing
        return tags

    def _current_spec(self) -> Spec[Any]:
        spec = require_spec(self.spec)
        return spec.with_options(**self._options) if self._options else spec

    def _capabilities(self) -> Capabilities:
        """Tags are asked for before `fit`, which is the only place that may refuse an option."""
        try:
            return self._current_spec().capabilities
        except (OptionError, FormulaError):
            return Capabilities()

    def _weights_repeat_rows(self) -> bool:
        """Not so where leaves count rows, rows are drawn, or separated classes stop a solver."""
        return False

    def _table(self, X: Any, *, training: bool) -> Table:
        """A frame keeps its names and factors. An array is numbers, in the order of training."""
        if is_stream(X) or hasattr(X, "columns"):
            table = as_table(X)
            if training or set(table.names) == set(self._names):
                validate_data(self, X, reset=training, skip_check_array=True)
                return table
        array = validate_data(
            self,
            X,
            reset=training,
            ensure_all_finite="allow-nan" if self._capabilities().missing else True,
            ensure_min_samples=2 if training else 1,
        )
        return Table(ArraySource(array, None if training else self._names))

    def _target(self, y: Any, dtype: Any) -> Array:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        values = check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)
        return column_or_1d(values, warn=True)

    def _fit(self, table: Table, response: Column, sample_weight: Any) -> None:
        spec = self._current_spec()
        check_consistent_length(range(table.height), range(len(response)))
        columns = {_response_name(spec, table, response): response}
        if sample_weight is not None:
            if "weights" not in option_names(spec):
                raise OptionError(f"{type(spec).__name__} takes no weights, so no sample_weight.")
            if (column := _options_of(spec)["weights"]) is not None:
                raise OptionError(
                    f"The spec already takes its weights from '{column}'. "
                    "Give those or sample_weight, not both."
                )
            weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True)
            check_consistent_length(range(table.height), weights)
            columns[_WEIGHTS], spec = column_or_1d(weights), spec.with_options(weights=_WEIGHTS)
            if isinstance(response, Factor):
                _require_two_weighted_classes(response, column_or_1d(weights))
        self._names = table.names
        with serial_blas:
            frame = spec.prepare(table.with_columns(columns))
            self._require_response(frame, spec)
            self.model_ = spec.fit_frame(frame)
        if self.model_.dropped:
            warn(f"{self.model_.dropped}.")

    def _require_response(self, frame: Frame, spec: Spec[Any]) -> None:
        raise NotImplementedError

    def _new_rows(self, X: Any) -> Table:
        check_is_fitted(self, "model_")
        return self._table(X, training=False)


def _options_of(spec: Any) -> dict[str, Any]:
    if not isinstance(spec, Spec):
        return {}
    inner = _options_of(spec.inner) if isinstance(spec, Composition) else {}
    return inner | {name: getattr(spec, name) for name in field_types(type(spec))}


def _response_name(spec: Spec[Any], table: Table, response: Column) -> str:
    """The column that `y` is to fill."""
    left = parse_formula(spec.formula).response
    mentioned = [*dict.fromkeys(names_in(left))] if left else []
    names = [name for name in mentioned if name not in table] or mentioned
    if len(names) != 1:
        raise FormulaError(f"y is one column, but the response '{left}' uses {listing(names)}.")
    if names[0] in table and not _same_values(table.column(names[0]), response):
        raise DataError(
            f"The formula calls the response '{names[0]}', but X has another column of that name. "
            "Give the response a name that X does not use, as in 'target ~ .'."
        )
    return names[0]


def _classes_and_codes(labels: Array) -> tuple[Array, Array]:
    # NumPy sorts Python's strings many times slower than a table of them is hashed.
    if labels.dtype == object and set(map(type, labels)) == {str}:
        codes = {label: code for code, label in enumerate(sorted(set(labels)))}
        return np.array(list(codes), dtype=object), np.fromiter(map(codes.get, labels), np.int32)
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def _require_two_weighted_classes(response: Factor, weights: Floats) -> None:
    if len(response.levels) > 1 and np.count_nonzero(response[weights != 0].counts) < 2:
        raise DataError(
            "sample_weight is zero for all but one class at most. Two need some weight."
        )


def _same_values(column: Column, response: Column) -> bool:
    first, second = (c.labels() if isinstance(c, Factor) else c for c in (column, response))
    return bool(np.array_equal(first, second))


class Regressor(RegressorMixin, _SpecEstimator):
    """A spec as a regressor. Its options are the estimator's parameters, and `model_` is its fit.

    `y` takes the name on the left of the formula. An array's columns are x0, x1 and so on.
    """

    @_Fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Takes `sample_weight` if the spec takes weights."""
        table = self._table(X, training=True)
        self._fit(table, np.array(self._target(y, np.float64)), sample_weight)
        return self

    def predict(self, X: Any) -> Floats:
        """In the units of `y`, also where the formula transforms it."""
        table = self._new_rows(X)
        fit = self.model_
        if fit.classes is not None:
            return np.ascontiguousarray(fit.predict_array(table, "prob")[:, 1])
        means = fit.predict_for_scoring(table).values
        assert means is not None
        return means

    def _require_response(self, frame: Frame, spec: Spec[Any]) -> None:
        # A binomial model reads 0 and 1 as classes, and still predicts their mean.
        is_binomial = _options_of(spec).get("family") in ("binomial", "quasibinomial")
        if task_of(frame) != "regression" and not is_binomial:
            raise OptionError(f"{spec!r} classifies. Wrap it in Classifier, not Regressor.")
        response = frame.blueprint.response
        assert response is not None
        if response.state is not None and response_inverse(response) is None:
            raise FormulaError(
                f"Predictions of {response.label} cannot be turned back into the units of y, in "
                "which scikit-learn scores them. Compute that response first, and pass it as y."
            )

    def _weights_repeat_rows(self) -> bool:
        options = self.get_params()
        is_exact = options.get("family", "gaussian") in _SOLVED_EXACTLY
        return isinstance(self.spec, LM | GLM | Null) and is_exact and options["weights"] is None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        families = ("poisson", "quasipoisson", "negative_binomial", "gamma", "inverse_gaussian")
        tags.regressor_tags.poor_score = isinstance(self.spec, Null)
        tags.target_tags.positive_only = self.get_params().get("family") in families
        return tags


class Classifier(ClassifierMixin, _SpecEstimator):
    """A spec as a classifier. Its options are the estimator's parameters, and `model_` is its fit.

    `y` takes the name on the left of the formula, and is read as classes whatever its type.
    """

    @_Fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Takes `sample_weight` if the spec takes weights."""
        table = self._table(X, training=True)
        classes, codes = _classes_and_codes(self._target(y, None))
        tasks = self._capabilities().tasks
        if len(classes) > 2 and "binary" in tasks and "multiclass" not in tasks:
            raise DataError(
                f"Only binary classification is supported. y has {len(classes):,} classes, and "
                f"{type(self.spec).__name__} takes two."
            )
        response = categories_to_factor("y", classes.tolist(), codes, ordered=False)
        self._fit(table, response, sample_weight)
        assert self.model_.classes is not None
        # Where each of the fit's classes stands in `classes_`. Dropped rows may take one away.
        known = level_names(self.model_.classes)
        if not set(known) <= set(response.names):
            raise FormulaError("A classifier's formula must leave the classes of y as they are.")
        self.classes_, self._places = classes, np.array(list(map(response.names.index, known)))
        return self

    def predict(self, X: Any) -> Array:
        table = self._new_rows(X)
        codes = self.model_.predict_array(table, "class")
        if (codes < 0).any():
            raise DataError(
                f"Row {int(np.argmin(codes)) + 1:,} of X has a missing value (NaN), so it has no "
                "class. Impute it first."
            )
        return self.classes_[self._places[codes]]

    @available_if(lambda self: self._capabilities().probabilities)
    def predict_proba(self, X: Any) -> Floats:
        table = self._new_rows(X)
        shares = np.zeros((table.height, len(self.classes_)))
        found, decided = self.model_.predict_for_scoring(table)
        assert found is not None and decided is not None
        shares[:, self._places] = found
        # scikit-learn breaks a tie by position, so a model's own choice gains the last bit.
        rows, chosen = np.arange(table.height), self._places[decided.codes]
        tied = (shares[rows, chosen] == shares.max(axis=1)) & (shares.argmax(axis=1) != chosen)
        shares[rows[tied], chosen[tied]] = np.nextafter(shares[rows[tied], chosen[tied]], 1)
        return shares

    def _has_decision_values(self) -> bool:
        is_multiclass = len(getattr(self, "classes_", ())) > 2
        return self._capabilities().link and not is_multiclass

    @available_if(_has_decision_values)
    def decision_function(self, X: Any) -> Floats:
        """For two classes, the linear predictor or decision value of the second."""
        table = self._new_rows(X)
        values = self.model_.predict_array(table, "link")
        return values if self._places[1] == 1 else -values

    def _require_response(self, frame: Frame, spec: Spec[Any]) -> None:
        if task_of(frame) == "regression":
            raise OptionError(f"{spec!r} predicts numbers. Wrap it in Regressor, not Classifier.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = isinstance(self.spec, Null | Threshold)
        tags.classifier_tags.multi_class = "multiclass" in self._capabilities().tasks
        return tags
