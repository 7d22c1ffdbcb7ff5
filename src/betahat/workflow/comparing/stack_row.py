"""The stack's row in a comparison. No response of a fold has a say in that fold's weights.

The other folds' held-out predictions will not do for them, since their models trained on this fold.
So each model is also fitted to either half of the folds, and a fold takes its weights from the rows
of other folds, as predicted by a half that it is not in. In time order, earlier folds serve.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from betahat.core.prediction import Prediction
from betahat.core.scores import Truth, of_shares
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.clock import NEVER, Deadline
from betahat.workflow.resampling.cross_validation import Validation
from betahat.workflow.resampling.fold_predictions import Outcome, OutOfTimeError, predict_held_out
from betahat.workflow.resampling.plan import ValidationPlan, one_split
from betahat.workflow.resampling.split_fits import Entry
from betahat.workflow.stacking.stack import Stack
from betahat.workflow.stacking.weights import row_fits, stacking_weights, weighted_mean

# Leave-one-out has a fold for each row, so neighbouring folds share their weights.
_MOST_PARTS = 20
# Fitted to fewer rows, these lose more than the rest. So the weights are drawn towards theirs
# alone, by half if they rest on so many rows.
_FLEXIBLE, _PRIOR_ROWS = ("forest", "boost", "svm"), 600


def validated_stack(members: Mapping[str, Validation], deadline: Deadline = NEVER) -> Validation:
    """Its predictions are weighted means of the members' held-out ones."""
    runs, flexible = list(members.values()), np.isin(list(members), _FLEXIBLE)
    study, by_repeat = runs[0].study, []
    truth, folds = study.scored_truth, study.folds
    levels = None if study.classes is None else study.classes.levels
    for repeat, assignment in enumerate(folds.assignment[:, study.scored]):
        predictions = [run.held_out[repeat] for run in runs]
        parts = assignment.astype(np.int64) * min(folds.count, _MOST_PARTS) // folds.count
        if folds.in_time_order:
            fits = row_fits(truth, predictions)
            sources = [(part, np.flatnonzero(parts < part), fits) for part in np.unique(parts)]
        else:
            sources = list(_from_halves(runs, study, parts, deadline))
        weights = np.zeros((len(runs), len(parts)))
        for part, rows, fits in sources:
            weights[:, parts == part] = _weights(truth.take(rows), fits[rows], flexible)[:, None]
        values = weighted_mean(predictions, weights)
        by_repeat.append(of_shares(values, levels) if levels else Prediction(values))
    outcome = Outcome(tuple(by_repeat), seconds=sum(run.outcome.seconds for run in runs))
    return Validation(Stack({name: run.spec for name, run in members.items()}), study, outcome)


def _weights(truth: Truth, fits: Floats, flexible: Bools) -> Floats:
    weights = stacking_weights(truth, fits)
    if flexible.any():
        pull = _PRIOR_ROWS / (_PRIOR_ROWS + len(fits))
        weights *= 1 - pull
        weights[flexible] += pull * stacking_weights(truth, fits[:, flexible])
    return weights


def _from_halves(
    runs: Sequence[Validation], study: ValidationPlan, parts: Ints, deadline: Deadline
) -> Iterator[tuple[int, Ints, Floats]]:
    """For each part, the rows that may give its weights, and the members' `row_fits`."""
    count, entries = parts.max() + 1, [Entry(run.spec) for run in runs]
    # With an odd count, the last part is in neither half.
    halves = parts // (count // 2)
    for half in (0, 1):
        is_unseen = halves != half
        plan = replace(study, folds=one_split(is_unseen))
        outcomes = [one for (one,) in predict_held_out(entries, plan, "Stacking", deadline)]
        for late in (one.failure for one in outcomes if isinstance(one.failure, OutOfTimeError)):
            raise late
        fits = np.full((len(parts), len(runs)), np.nan)
        for at, outcome in enumerate(outcomes):
            if outcome.failure is None:
                fits[is_unseen, at] = row_fits(plan.scored_truth, outcome.held_out)[:, 0]
        for part in np.unique(parts[is_unseen]):
            yield part, np.flatnonzero(is_unseen & (parts != part)), fits
