"""How much the best of several scores is flattered by having been picked.

The choice is itself cross-validated, on the predictions that are already there: made on some folds
and scored on the rest, many times over. This is the idea of bootstrap bias-corrected
cross-validation (Tsamardinos, Greasidou and Borboudakis, 2018). Drawing whole folds keeps groups
and stretches of time together, and needs only each fold's part in each score.
"""

from collections.abc import Sequence

import numpy as np

from betahat.core.scores import SCORES
from betahat.runtime.arrays import Floats
from betahat.runtime.seeds import generator
from betahat.workflow.resampling.cross_validation import Validation, null_validation

_DRAWS = 1000
# Fewer make the estimate noisy. More leave too few to choose on, which makes it too gloomy.
_SCORING_SHARE = 1 / 3
# Leave-one-out has a fold for each row, so neighbouring folds are drawn together.
_MOST_PARTS = 30
# Each fold trains on the rows that the others are scored on, so they tend to be lucky together.
# A score then varies more than its folds show, and drawing folds misses part of the optimism.
# These multiples of it leave no bias in `benchmarks/winner_score.py`.
_USUAL_MULTIPLE = 1.2
# At chance, a score of classes or of ranks varies just twice as much as its folds show.
_MULTIPLE_AT_CHANCE = 2.0
# Between these leads over the null model, in standard errors, one multiple gives way to the other.
_LEADS = (1.0, 3.0)
_SHARES = ("accuracy", "error", "auc", "average_precision", "concordance")


def corrected_scores(ranked: Sequence[Validation], metric: str) -> dict[str, float]:
    """The scores to expect of the first model. If no draw unseats it, they are its own."""
    folds = ranked[0].measure(metric).by_fold.shape[1]
    parts = min(folds, _MOST_PARTS)
    count = max(round(_SCORING_SHARE * parts), 1)
    scoring = (
        generator(0, "optimism").permuted(np.tile(np.arange(parts), (_DRAWS, 1)), axis=1) < count
    )
    starts, share = np.arange(parts) * folds // parts, count / parts

    def on_folds(score: str, stretch: float) -> Floats:
        """Each model's loss in each repeat and draw, to first order in the scoring folds' part."""
        measures = [validation.measure(score) for validation in ranked]
        by_part = np.add.reduceat([one.by_fold for one in measures], starts, axis=2)
        values = np.array([one.value for one in measures])[:, None, None]
        return SCORES[score].sign * (values + stretch * np.einsum("mrp,dp->mrd", by_part, scoring))

    picks = np.nan_to_num(on_folds(metric, -1 / (1 - share)), nan=np.inf).argmin(axis=0)
    corrected, null = {}, null_validation(ranked[0].study)
    for score, own in (ranked[0].scores | {metric: ranked[0].measure(metric).value}).items():
        if score == metric or all(score in validation.scores for validation in ranked):
            losses = on_folds(score, 1 / share)
            regrets = np.take_along_axis(losses, picks[None], axis=0) - losses[0]
            regret, multiple = max(float(regrets.mean()), 0.0), _USUAL_MULTIPLE
            if score in _SHARES and regret:
                gap = null.measure(score).less(ranked[0].measure(score))
                lead = (SCORES[score].sign * gap.value - regret) / (gap.std_error or np.inf)
                multiple = float(np.interp(lead, _LEADS, (_MULTIPLE_AT_CHANCE, multiple)))
            value = own + SCORES[score].sign * multiple * regret
            corrected[score] = float(np.clip(value, 0, 1)) if score in _SHARES else value
    return corrected
