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
# Near chance a score then has twice the variance that its folds show, and one that counts rows has
# more anywhere. These multiples make up for the optimism that drawing folds misses. They were set
# by `benchmarks/winner_score.py`.
_FOR_NUMBERS, _FOR_PROBABILITIES, _FOR_COUNTS = 1.4, 1.15, 1.8
# With this lead over the null model, in standard errors, a score is no longer near chance.
_CLEAR_LEAD = 2.0
_SHARES = ("accuracy", "error", "auc", "average_precision", "concordance")


def corrected_scores(
    ranked: Sequence[Validation], metric: str, stratified: bool
) -> dict[str, float]:
    """The scores to expect of the first model. A clear winner keeps its own."""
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
    corrected = {}
    for score, own in (ranked[0].scores | {metric: ranked[0].measure(metric).value}).items():
        if score == metric or all(score in validation.scores for validation in ranked):
            losses = on_folds(score, 1 / share)
            regrets = np.take_along_axis(losses, picks[None], axis=0) - losses[0]
            regret = max(float(regrets.mean()), 0.0)
            optimism = _optimism(ranked[0], score, regret, stratified)
            value = own + SCORES[score].sign * optimism
            corrected[score] = float(np.clip(value, 0, 1)) if score in _SHARES else value
    return corrected


def _optimism(winner: Validation, score: str, regret: float, stratified: bool) -> float:
    """From the mean loss of choosing again, against keeping the winner."""
    if score in _SHARES:
        return _FOR_COUNTS * regret
    classes = winner.study.classes
    at_chance = regret * (_FOR_NUMBERS if classes is None else _FOR_PROBABILITIES)
    if score == "log_loss" and stratified and classes is not None:
        # Stratified folds train on the very shares of the classes that they are scored on.
        at_chance += (len(classes.levels) - 1) / len(classes)
    if not at_chance:
        return 0.0
    gap = null_validation(winner.study).measure(score).less(winner.measure(score))
    lead = (SCORES[score].sign * gap.value - regret) / max(gap.std_error, 1e-12)
    return float(np.interp(lead, (0, _CLEAR_LEAD), (at_chance, regret)))
