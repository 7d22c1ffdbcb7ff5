"""A user's function of true values and predictions, as a score."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from betahat.core.prediction import Prediction
from betahat.core.scores import SCORES, Estimate, FunctionName, Score, Truth, constant_prediction
from betahat.data.factor import Factor
from betahat.runtime.errors import OptionError


def function_name(function: Callable[..., float]) -> str:
    """What a table calls a user's function. It never hides one of our scores."""
    name = getattr(function, "__name__", "")
    return "metric" if not name.isidentifier() else f"user_{name}" if name in SCORES else name


def _by_function(function: Callable[..., float], truth: Truth, prediction: Prediction) -> Estimate:
    """Classes are given as their codes, and of two only the second one's probability."""
    actual, (values, classes) = truth.values, prediction
    predicted: Any = values
    if isinstance(actual, Factor):
        assert classes is not None
        is_binary = len(actual.levels) == 2
        predicted = classes.codes if values is None else values[:, 1] if is_binary else values
    given = actual.codes if isinstance(actual, Factor) else actual
    options = {}
    if truth.weights is not None and "sample_weight" in inspect.signature(function).parameters:
        options["sample_weight"] = truth.weights
    return Estimate(float(function(given.copy(), predicted.copy(), **options)), np.empty(0))


def function_score(function: Callable[..., float], truth: Truth, probabilities: bool) -> str:
    """Which way is better shows in how it rates nearly exact predictions against a constant."""
    name, compute = FunctionName(function_name(function)), partial(_by_function, function)
    constant, actual = constant_prediction(truth), truth.values
    assert constant.values is not None
    if isinstance(actual, Factor):
        exact = np.eye(len(actual.levels))[actual.codes]
    else:
        exact = -actual[:, 0] if truth.kind == "survival" else actual
    good = Prediction(0.999 * exact + 0.001 * constant.values)
    if isinstance(actual, Factor):
        good = good._replace(classes=actual)
        if not probabilities:
            good, constant = good._replace(values=None), constant._replace(values=None)
    try:
        with np.errstate(all="ignore"):
            best, plain = (compute(truth, prediction).value for prediction in (good, constant))
        if np.isnan(plain) and good.values is not None:
            # As a correlation is, for a constant.
            plain = compute(truth, good._replace(values=np.roll(good.values, 1, axis=0))).value
    except (TypeError, ValueError) as error:
        given = "probabilities" if probabilities and isinstance(actual, Factor) else "predictions"
        raise OptionError(
            f"metric must take the true values and the {given}, and return one number. "
            f"'{name}' failed: {error}"
        ) from error
    if not (best < plain or best > plain):
        raise OptionError(
            f"The metric '{name}' does not tell good predictions ({best:g}) from bad ({plain:g})."
        )
    name.score = Score(compute, (truth.kind,), best > plain, needs_probabilities=True)
    return name
