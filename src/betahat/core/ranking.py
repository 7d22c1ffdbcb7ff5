"""Where the scores of one class stand among those of another: the stuff of ROC curves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from betahat.runtime.arrays import Array, Bools, Floats


@dataclass(frozen=True, eq=False)
class Ranked:
    """One class's scores, in the rows' order."""

    scores: Floats
    # Sorting is several times faster than finding the order, which a plain area never needs.
    ascending: Floats
    weights: Floats | None

    @classmethod
    def of(cls, rows: Bools, scores: Floats, weights: Floats | None) -> "Ranked":
        own = scores.compress(rows)
        return cls(own, np.sort(own), None if weights is None else weights.compress(rows))

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.scores)

    @cached_property
    def _running_weight(self) -> Floats:
        assert self.weights is not None
        return np.concatenate([[0.0], np.cumsum(self.weights[self._order])])

    @property
    def total(self) -> float:
        return len(self.scores) if self.weights is None else self._running_weight[-1]

    def below(self, limits: Floats, side: Literal["left", "right"] = "left") -> Array:
        """The count, or weight, of scores under each limit; with "right", up to it."""
        counts = np.searchsorted(self.ascending, limits, side)
        return counts if self.weights is None else self._running_weight[counts]

    def standings(self, others: "Ranked") -> Floats:
        """For each score in ascending order, the share of `others` that it beats. Ties are half."""
        twice = others.below(self.ascending) + others.below(self.ascending, "right")
        return twice / (2 * others.total)

    def mean(self, standings: Floats) -> float:
        weights = None if self.weights is None else self.weights[self._order]
        return float(np.average(standings, weights=weights))

    def contributions(self, standings: Floats) -> Floats:
        """What each row, in the rows' order, adds to the mean of its standings less that mean."""
        deviations = np.empty(len(standings))
        deviations[self._order] = (standings - self.mean(standings)) / self.total
        return deviations if self.weights is None else deviations * self.weights


def area_contributions(positives: Ranked, negatives: Ranked) -> tuple[float, Floats, Floats]:
    """The area under the ROC curve, and each row's first-order part in it (DeLong et al., 1988)."""
    standings = positives.standings(negatives)
    of_negatives = -negatives.contributions(negatives.standings(positives))
    return positives.mean(standings), positives.contributions(standings), of_negatives
