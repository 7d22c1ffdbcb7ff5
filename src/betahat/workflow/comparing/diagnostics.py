"""Checks on a comparison's winner. Each costs one more fit, and runs only on a sign of trouble."""

from contextlib import suppress

import numpy as np

from betahat.core.folds import holdout, role_codes
from betahat.core.null import Null
from betahat.core.numbers import format_number
from betahat.core.prediction import Prediction
from betahat.core.scores import SCORES, Truth, aligned, default_score
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.explain.importance import importance
from betahat.runtime.errors import BetahatError, DataError, collect_warnings
from betahat.workflow.resampling.cross_validation import Validation
from betahat.workflow.resampling.split_fits import Entry, attempt, completed, take

_LEAST_ROWS = 40
_HELD_OUT_SHARE = 0.2
# A score is near perfect if it leaves this share of the null model's squared error, or errors.
_NEAR_SQUARES, _NEAR_ERRORS = 0.01, 0.03
_MOST_SHUFFLED, _MOST_NAMED = 100, 8
# The latest rows must be predicted worse by this share, and by this many standard errors.
_WORSE_SHARE, _WORSE_ERRORS = 0.05, 3.0


def determining_columns(winner: Validation) -> list[str]:
    """If the score is near perfect, the columns without which it would not be."""
    study, prediction = winner.study, winner.held_out[0]
    if isinstance(winner.spec, Null) or not _is_near_perfect(winner.truth, prediction):
        return []
    metric = "rmse" if study.classes is None else "error" if prediction.values is None else "brier"
    try:
        with collect_warnings():
            held = holdout(study.table, _HELD_OUT_SHARE, strata=study.classes)
            train, test = (study.table.take(np.flatnonzero(rows)) for rows in (~held, held))
            rises = importance(
                winner.spec.fit(train), test, metric=metric, most_terms=_MOST_SHUFFLED
            )
    except BetahatError:
        return []
    least = max(winner.measure(metric).value, rises["importance"][0] / 1000)
    return [name for name, rise in rises.head(_MOST_NAMED).iter_rows() if rise > least]


def _is_near_perfect(truth: Truth, prediction: Prediction) -> bool:
    if len(truth.values) < _LEAST_ROWS or truth.kind == "survival":
        return False
    if not isinstance(truth.values, Factor):
        return 1 - SCORES["r_squared"].compute(truth, prediction).value < _NEAR_SQUARES
    errors = SCORES["error"].compute(truth, prediction).value
    return bool(errors < _NEAR_ERRORS * (1 - np.max(truth.baseline())))


def time_order_note(winner: Validation) -> str | None:
    """If the rows are in the order of a date, whether the latest are harder to predict unseen."""
    study = winner.study
    if (
        study.table.time
        or len(study.rows) < _LEAST_ROWS
        or not (date := _sorting_date(study.table))
    ):
        return None
    moments = role_codes(study.table, date, "time")
    is_late = moments > min(np.quantile(moments, 1 - _HELD_OUT_SHARE), moments.max() - 1)
    early, late = np.flatnonzero(~is_late), np.flatnonzero(is_late)
    (ahead,) = attempt(Entry(winner.spec), study.table.take(early), study.table.take(late)).results
    if isinstance(ahead, Exception) or (ahead.values is not None and np.isinf(ahead.values).any()):
        return None
    truth, amid = study.truth.take(late), take(winner.held_out[0], late)
    ahead = completed(aligned(ahead, truth), study.truth.take(early))[0]
    score = default_score(truth, amid.values is not None)
    forecast, shuffled = (SCORES[score].compute(truth, one) for one in (ahead, amid))
    std_error = np.linalg.norm(forecast.contributions - shuffled.contributions)
    margin = max(_WORSE_SHARE * shuffled.value, _WORSE_ERRORS * float(std_error))
    worse = SCORES[score].sign * (forecast.value - shuffled.value)
    if worse <= margin or _is_near_perfect(truth, ahead):
        return None
    return (
        f"The rows are in the order of '{date}', and that matters: on the latest {len(late):,} the "
        f"best model's {score} is {format_number(shuffled.value)} in these folds, but "
        f"{format_number(forecast.value)} from earlier rows alone. To score predictions of the "
        f"future, give time={date!r}."
    )


def _sorting_date(table: Table) -> str | None:
    """A column of dates that rises, or falls, from the first row to the last."""
    numeric = set(table.numeric_names())
    for name in (name for name in table.names if name not in numeric):
        # A column that no formula uses may hold anything.
        with suppress(DataError):
            if table.source.dates_among([name]):
                steps = np.diff(np.asarray(table.column(name)))
                if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
                    return name
    return None
