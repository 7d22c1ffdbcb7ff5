"""Any spec as a scikit-learn regressor or classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_is_fitted,
)

from betahat.core.capabilities import task_of
from betahat.core.null import Null
from betahat.core.spec import Spec
from betahat.data.conversions import categories_to_factor
from betahat.data.factor import level_names
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.inverse import response_inverse
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError
from betahat.sklearn.wrapper import BINOMIAL, FitMethod, SpecEstimator, options_of
from betahat.svm.threshold import Threshold


class Regressor(RegressorMixin, SpecEstimator):
    """A spec as a regressor. Its options are the estimator's parameters, and `model_` is its fit.

    `y` takes the name on the left of the formula. An array's columns are x0, x1 and so on.
    """

    @FitMethod
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Takes `sample_weight` if the spec takes weights."""
        table = self._training_table(X)
        self._fit(table, np.array(self._target(y, np.float64)), sample_weight)
        return self

    def predict(self, X: Any) -> Floats:
        """In the units of `y`, also where the formula transforms it."""
        return self._answer(X, self._means)

    def _means(self, table: Table) -> Floats:
        fit = self.model_
        if fit.classes is not None:
            return np.ascontiguousarray(fit.predict_array(table, "prob")[:, 1])
        means = fit.predict_for_scoring(table).values
        assert means is not None
        return means

    def _require_response(self, frame: Frame, spec: Spec[Any]) -> None:
        # A binomial model reads 0 and 1 as classes, and still predicts their mean.
        is_binomial = options_of(spec).get("family") in BINOMIAL
        if task_of(frame) != "regression" and not is_binomial:
            raise OptionError(f"{spec!r} classifies. Wrap it in Classifier, not Regressor.")
        response = frame.blueprint.response
        assert response is not None
        if response.state is not None and response_inverse(response) is None:
            raise FormulaError(
                f"Predictions of {response.label} cannot be turned back into the units of y, in "
                "which scikit-learn scores them. Compute that response first, and pass it as y."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        families = ("poisson", "quasipoisson", "negative_binomial", "gamma", "inverse_gaussian")
        tags.regressor_tags.poor_score = isinstance(self.spec, Null)
        tags.target_tags.positive_only = self.get_params().get("family") in families
        return tags


class Classifier(ClassifierMixin, SpecEstimator):
    """A spec as a classifier. Its options are the estimator's parameters, and `model_` is its fit.

    `y` takes the name on the left of the formula, and is read as classes whatever its type.
    """

    @FitMethod
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Takes `sample_weight` if the spec takes weights."""
        table = self._training_table(X)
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
        codes = self._answer(X, lambda table: self.model_.predict_array(table, "class"))
        if (codes < 0).any():
            raise DataError(
                f"Row {int(np.argmin(codes)) + 1:,} of X has a missing value (NaN), so it has no "
                "class. Impute it first."
            )
        return self.classes_[self._places[codes]]

    @available_if(lambda self: self._capabilities().probabilities)
    def predict_proba(self, X: Any) -> Floats:
        return self._answer(X, self._shares)

    def _shares(self, table: Table) -> Floats:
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
        can, is_multiclass = self._capabilities(), len(getattr(self, "classes_", ())) > 2
        return can.link and (not is_multiclass or (can.probabilities and not can.own_decision))

    @available_if(_has_decision_values)
    def decision_function(self, X: Any) -> Floats:
        """For two classes, the linear predictor or decision value of the second.

        For more, each class's linear predictor, less the row's mean of them.
        """
        check_is_fitted(self, "model_")
        if len(self.classes_) > 2:
            logs = np.log(np.maximum(self.predict_proba(X), np.finfo(np.float64).tiny))
            return logs - logs.mean(axis=1, keepdims=True)
        values = self._answer(X, lambda table: self.model_.predict_array(table, "link"))
        return values if self._places[1] == 1 else -values

    def _require_response(self, frame: Frame, spec: Spec[Any]) -> None:
        if task_of(frame) == "regression":
            raise OptionError(f"{spec!r} predicts numbers. Wrap it in Regressor, not Classifier.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = isinstance(self.spec, Null | Threshold)
        tags.classifier_tags.multi_class = "multiclass" in self._capabilities().tasks
        return tags


def _classes_and_codes(labels: Array) -> tuple[Array, Array]:
    # NumPy sorts Python's strings many times slower than a table of them is hashed.
    if labels.dtype == object and set(map(type, labels)) == {str}:
        codes = {label: code for code, label in enumerate(sorted(set(labels)))}
        return np.array(list(codes), dtype=object), np.fromiter(map(codes.get, labels), np.int32)
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)
