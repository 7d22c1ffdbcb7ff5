"""How large a model's errors are, from its predictors and its prediction."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from betahat.core.fit import Fit
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint
from betahat.formula.new_levels import Rule, applying, counting_new_levels
from betahat.formula.terms import formula_text
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, collect_warnings
from betahat.trees.boost import Boost
from betahat.workflow.resampling.cross_validation import Validation, null_validation
from betahat.workflow.resampling.fold_predictions import predict_held_out
from betahat.workflow.resampling.plan import plan_validation
from betahat.workflow.resampling.split_fits import Entry

_SIZE, _PREDICTION = ".error_size", ".prediction"
_LEAST_ROWS, _FOLDS = 60, 5
_ROUNDS = (5, 10, 20, 40, 80, 160)
# Keeps a run of exact predictions from giving intervals of no width, in units of the mean size.
_LEAST_SIZE = 0.05


class Spread(NamedTuple):
    # None if errors are of one size everywhere.
    model: Fit | None
    # The rows that were held out of it, and the sizes that it predicted for their errors.
    rows: Ints
    sizes: Floats


def learn_spread(
    blueprint: Blueprint, table: Table, means: Floats, errors: Floats, seed: int
) -> Spread:
    """Boosting on a log scale, if it predicts the size a standard error better than a constant.

    It models the root of the size, which a few huge errors sway far less.
    """
    constant = Spread(None, np.arange(len(errors)), np.ones(len(errors)))
    roots = np.sqrt(np.abs(errors))
    if len(errors) < _LEAST_ROWS or not roots.any():
        return constant
    roots = np.maximum(roots / roots.mean(), _LEAST_SIZE)
    labels = [one.label for one in blueprint.variables if table.groups not in one.columns]
    spec = Boost(
        formula_text(f"`{_SIZE}`", [f"`{_PREDICTION}`", *labels], intercept=True),
        family="poisson",
        rounds=max(_ROUNDS),
        learning_rate=0.08,
        leaves=4,
        min_leaf=min(len(errors) // 8, 30),
        seed=seed,
    )
    table = table.with_columns({_SIZE: roots, _PREDICTION: means})
    with suppress(DataError), collect_warnings():
        study = plan_validation([spec.prepare(table)], _FOLDS, 1, seed)
        (outcomes,) = predict_held_out([Entry(spec, _ROUNDS)], study, "Sizing errors")
        if any(outcome.failure for outcome in outcomes):
            return constant
        runs = [Validation(spec, study, outcome) for outcome in outcomes]
        best = int(np.argmin([run.measure("rmse").value for run in runs]))
        gain = null_validation(study).measure("rmse").less(runs[best].measure("rmse"))
        if gain.value > gain.std_error:
            model = spec.with_options(rounds=_ROUNDS[best]).fit(table)
            sizes = np.square(np.asarray(runs[best].held_out[0].values))
            return Spread(model, study.rows[study.scored], sizes)
    return constant


def predicted_spread(model: Fit, table: Table, means: Floats) -> Floats:
    # The model that gave the means has dealt with new levels, and has reported them.
    with counting_new_levels(), applying(Rule("average")):
        return np.square(model.predict_array(table.with_columns({_PREDICTION: means}), "response"))
