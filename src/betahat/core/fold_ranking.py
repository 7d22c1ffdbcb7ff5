"""Making the held-out probabilities of different folds comparable, for AUC and ROC curves.

Each fold's model carries the base rate of its training rows. Ranked together, predictions would
set one fold's base rate against another's, and a model that knows nothing could score anywhere from
0 to 1 (Parker, Günter and Bedo, 2007). So each probability becomes its placement among its own
fold's negatives, which gives the covariate-adjusted ROC curve of Janes and Pepe (2009).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from betahat.runtime.arrays import Bools, Codes, Floats

# Folds are alike if ranking them by their own base rates would move the area by less than this.
_NEGLIGIBLE_AREA = 0.005
_LARGEST_LOGIT = 36.0


def comparable_scores(
    is_positive: Bools,
    probabilities: Floats,
    weights: Floats | None,
    folds: Codes,
    training_rates: Callable[[], Floats],
) -> tuple[Floats, Floats | None]:
    """Scores that may be ranked across folds, and their weights.

    `training_rates` gives the share of positives in each fold's training rows.
    """
    cells = np.bincount(2 * folds + is_positive, weights, 2 * int(folds.max()) + 2)
    negatives, positives = cells.reshape(-1, 2).T.astype(np.float64)
    if _are_alike(negatives, positives) and np.ptp(probabilities[folds == folds[0]]):
        return probabilities, weights
    is_mixed = (negatives > 0) & (positives > 0)
    if min(totals[is_mixed].sum() / totals.sum() for totals in (negatives, positives)) < 0.5:
        return _log_odds_ratios(probabilities, training_rates()[folds]), weights
    negative_weights = np.where(is_positive, 0.0, 1.0 if weights is None else weights)
    placements = _placements(probabilities, negative_weights, folds, negatives)
    if not (has_negatives := negatives[folds] > 0).all():
        weights = np.where(has_negatives, 1.0 if weights is None else weights, 0.0)
    return placements, weights


def _are_alike(negatives: Floats, positives: Floats) -> bool:
    order = np.argsort(np.arctan2(positives, negatives))
    lower_negatives = np.cumsum(negatives[order]) - negatives[order] / 2
    area = (positives[order] * lower_negatives).sum() / positives.sum() / negatives.sum()
    return bool(area < 0.5 + _NEGLIGIBLE_AREA)


def _placements(scores: Floats, negative_weights: Floats, folds: Codes, totals: Floats) -> Floats:
    """The share of its fold's negatives that each row outscores, with ties counting half."""
    order = np.lexsort((scores, folds))
    folds = folds[order]
    ties = np.append(0, np.cumsum((np.diff(folds) != 0) | (np.diff(scores[order]) != 0)))
    tied = np.bincount(ties, negative_weights[order])
    lower = (np.cumsum(tied) - tied / 2)[ties] - (np.cumsum(totals) - totals)[folds]
    placements = np.empty(len(scores))
    placements[order] = lower / np.where(totals > 0, totals, 1)[folds]
    # Rounding errors in sums of weights must break no tie.
    return placements.round(9)


def _log_odds_ratios(probabilities: Floats, base_rates: Floats) -> Floats:
    """For folds of one class, as in leave-one-out: the evidence beyond the training base rate.

    There the base rate gives the class away, so it must not break ties between equal probabilities.
    """
    given, base = np.clip(
        special.logit([probabilities, base_rates]), -_LARGEST_LOGIT, _LARGEST_LOGIT
    )
    _, ties, sizes = np.unique(probabilities, return_inverse=True, return_counts=True)
    return (np.bincount(ties, given - base) / sizes).round(6)[ties]
