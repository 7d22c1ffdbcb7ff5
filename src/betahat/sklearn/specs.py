"""Any scikit-learn regressor or classifier as a spec."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import clone, is_classifier, is_regressor

from betahat.core.fit import Fit, Training
from betahat.core.spec import Capabilities, Model
from betahat.data.factor import Factor
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.runtime import linalg  # noqa: F401  (Holds the BLAS that estimators use to the budget.)
from betahat.runtime.arrays import Codes, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError
from betahat.runtime.records import Seed, field_types
from betahat.workflow.wrappers import require_options


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EstimatorFit(Fit):
    """It pickles. It cannot be saved, since a model file holds no foreign objects."""

    # The fitted estimator. Its features are `features`, and its classes count from 0.
    estimator: Any

    @property
    def features(self) -> tuple[str, ...]:
        return self.blueprint.layout.names[self.blueprint.intercept :]

    def _predict(self, frame: Frame) -> Floats:
        if self.classes is None:
            return self._applied("predict", frame, ()).astype(np.float64)
        shares = np.zeros((frame.height, len(self.classes)))
        known = self.estimator.classes_
        shares[:, known] = self._applied("predict_proba", frame, (len(known),))
        return shares

    def _classify(self, frame: Frame, **options: Any) -> Codes:
        return self._applied("predict", frame, ()).astype(np.int32)

    def _link(self, frame: Frame) -> Floats:
        return self.estimator.decision_function(_features(frame)) if frame.height else np.empty(0)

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

    The estimator's parameters are options too, for `with_options` and for tuning. Any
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
        y = frame.response.codes.astype(np.int64) if isinstance(frame.response, Factor) else frame.y
        weights = {} if frame.weights is None else {"sample_weight": frame.weights}
        try:
            estimator.set_params(**unseeded).fit(features, y, **weights)
        except (TypeError, ValueError) as error:
            raise DataError(f"{type(estimator).__name__} could not be fitted: {error}") from error
        return EstimatorFit(spec=self, training=Training.of(frame), estimator=estimator)


def _features(frame: Frame) -> Floats:
    return frame.design.to_array()[:, int(frame.blueprint.intercept) :]
