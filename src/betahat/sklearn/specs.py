"""Any scikit-learn regressor or classifier as a spec."""

import inspect
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from betahat.core.capabilities import Capabilities
from betahat.core.fit import Fit
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.factor import Factor
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.runtime import linalg  # noqa: F401  (Holds the BLAS that estimators use to the budget.)
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError
from betahat.runtime.records import Seed, field_types
from betahat.workflow.wrappers import require_options


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EstimatorFit(Fit):
    """It pickles. It cannot be saved, since a model file holds no foreign objects."""

    # The fitted estimator. Its features are `features`.
    estimator: Any
    # For each of its `classes_`, which it sorts, the position in `classes`.
    class_codes: Codes | None = None

    @property
    def features(self) -> tuple[str, ...]:
        return self.blueprint.layout.names[self.blueprint.intercept :]

    def _predict(self, frame: Frame) -> Floats:
        if self.classes is None:
            return self._applied("predict", frame, ()).astype(np.float64)
        shares = np.zeros((frame.height, len(self.classes)))
        known = self._codes
        shares[:, known] = self._applied("predict_proba", frame, (len(known),))
        return shares

    def _classify(self, frame: Frame, **options: Any) -> Codes:
        if not frame.height:
            return np.empty(0, np.int32)
        labels, at = np.unique(self._applied("predict", frame, ()), return_inverse=True)
        code_of = dict(zip(self.estimator.classes_, self._codes, strict=True))
        return np.array([code_of[label] for label in labels], np.int32)[at]

    def _link(self, frame: Frame) -> Floats:
        """The positive class's decision value, or one for each class in the order of `classes`."""
        codes = self._codes
        if len(codes) > 2:
            return self._applied("decision_function", frame, (len(codes),))[:, np.argsort(codes)]
        values = self._applied("decision_function", frame, ())
        return values if codes[0] < codes[1] else -values

    @property
    def _codes(self) -> Codes:
        assert self.class_codes is not None
        return self.class_codes

    def _applied(self, method: str, frame: Frame, shape: tuple[int, ...]) -> Floats:
        # An estimator refuses no rows.
        values = getattr(self.estimator, method)(_features(frame)) if frame.height else []
        return np.reshape(values, (frame.height, *shape))

    def tidy(self) -> pl.DataFrame:
        """A row per feature, with its coefficient or importance if the estimator has either."""
        columns: dict[str, Any] = {"term": self.features}
        for name, attribute in (("estimate", "coef_"), ("importance", "feature_importances_")):
            values = np.ravel(getattr(self.estimator, attribute, ()))
            if len(values) == len(self.features):
                columns[name] = values
        return pl.DataFrame(columns)

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"nobs": self.nobs, "features": len(self.features)})


@dataclass(frozen=True, repr=False)
class Estimator(Model[EstimatorFit]):
    """A scikit-learn regressor or classifier, given the formula's model matrix less its intercept.

    A classifier is given the response's own labels, so `class_weight={"yes": 5}` means what it
    says. The estimator's parameters are options too, for `with_options` and for tuning. Any
    `random_state` that is None takes `seed`.
    """

    estimator: Any
    _: KW_ONLY
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.estimator
        is_estimator = not isinstance(given, type) and hasattr(given, "__sklearn_tags__")
        if not (is_estimator and (is_regressor(given) or is_classifier(given))):
            raise OptionError(
                "estimator must be a scikit-learn regressor or classifier, such as Ridge(), "
                f"not {given!r:.60}."
            )
        # A copy, so that the spec does not change when the caller's estimator does.
        object.__setattr__(self, "estimator", clone(given))

    @property
    def capabilities(self) -> Capabilities:
        if is_regressor(self.estimator):
            return Capabilities(tasks=("regression",))
        return Capabilities(
            tasks=("binary", "multiclass"),
            probabilities=hasattr(self.estimator, "predict_proba"),
            link=hasattr(self.estimator, "decision_function"),
            own_decision=True,
        )

    def option_names(self) -> list[str]:
        params = self.estimator.get_params()
        return [*field_types(type(self)), *params, *(f"estimator__{name}" for name in params)]

    def with_options(self, **options: Any) -> Self:
        """Where both have a name, as with `weights`, write `estimator__` before the estimator's."""
        own = {name: options.pop(name) for name in field_types(type(self)) if name in options}
        spec = super().with_options(**own)
        require_options(spec, options)
        known = spec.estimator.get_params()
        for name, value in options.items():
            spec.estimator.set_params(**{name if name in known else name.partition("__")[2]: value})
        return spec

    def fit_frame(self, frame: Frame) -> EstimatorFit:
        features, estimator = _features(frame), clone(self.estimator)
        if not features.shape[1]:
            raise FormulaError("An estimator needs at least one predictor in the formula.")
        unseeded = {
            name: self.seed
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        estimator.set_params(**unseeded)
        codes = None
        if isinstance(frame.response, Factor):
            codes = _fit_classifier(estimator, features, frame.response, frame.weights)
        else:
            _fit(estimator, features, frame.y, frame.weights)
        return EstimatorFit(
            spec=self, training=Training.of(frame), estimator=estimator, class_codes=codes
        )


def _fit_classifier(estimator: Any, X: Floats, classes: Factor, weights: Floats | None) -> Codes:
    """Returns the code of each of the estimator's `classes_`."""
    labels = _labels(classes)
    try:
        _fit(estimator, X, labels[classes.codes], weights)
    except DataError:
        # Some, such as XGBoost's, take no labels but 0, 1, ... Those numbers will do unless a
        # parameter names classes, where they would be taken for labels.
        if any(isinstance(value, Mapping) for value in estimator.get_params().values()):
            raise
        labels = np.arange(len(labels))
        _fit(estimator, X, labels[classes.codes], weights)
    code_of = {label: code for code, label in enumerate(labels)}
    return np.array([code_of[label] for label in estimator.classes_], np.int32)


def _labels(classes: Factor) -> Array:
    """The levels. scikit-learn takes fractions for a continuous response, so they go by name."""
    levels = np.array(classes.levels)
    if levels.dtype.kind == "f" and (levels == levels.round()).all():
        return levels.astype(np.int64)
    return levels if levels.dtype.kind in "bi" else np.array(classes.names)


def _fit(estimator: Any, X: Floats, y: Array, weights: Floats | None) -> None:
    options = {}
    if weights is not None:
        # A row of weight zero is no observation, also to the steps that take no weights.
        X, y = X[weights > 0], y[weights > 0]
        options[_weights_keyword(estimator)] = weights[weights > 0]
    try:
        estimator.fit(X, y, **options)
    except (TypeError, ValueError) as error:
        raise DataError(f"{type(estimator).__name__} could not be fitted: {error}") from error


def _weights_keyword(estimator: Any) -> str:
    """The keyword of `fit` by which weights reach the last step, through pipelines and searches."""
    if get_config()["enable_metadata_routing"] or has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weights_keyword(last)}"
    parameters = inspect.signature(estimator.fit).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise OptionError(f"{type(estimator).__name__} takes no weights.")
    inner = [getattr(estimator, name, None) for name in ("estimator", "regressor")]
    return next((_weights_keyword(one) for one in inner if one is not None), "sample_weight")


def _features(frame: Frame) -> Floats:
    return frame.design.to_array()[:, int(frame.blueprint.intercept) :]
