"""scikit-learn in both directions: specs as its estimators, and its estimators as specs."""

from betahat.runtime.errors import import_extra

import_extra("sklearn", "sklearn")

from betahat.sklearn.estimators import Classifier, Regressor  # noqa: E402
from betahat.sklearn.specs import Estimator, EstimatorFit  # noqa: E402

__all__ = ["Classifier", "Estimator", "EstimatorFit", "Regressor"]
