"""Where the scores of one class stand among those of another: the stuff of ROC curves."""

from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def _bounds(self) -> Array:
        """Where each run of equal scores starts in `ascending`, and where the last one ends."""
        is_new = np.ones(len(self.scores) + 1, dtype=np.bool_)
        np.not_equal(self.ascending[1:], self.ascending[:-1], out=is_new[1:-1])
        return np.flatnonzero(is_new)

    @property
    def distinct(self) -> Floats:
        return self.ascending[self._bounds[:-1]]

    def _weight_of_lowest(self, counts: Array) -> Array:
        return counts if self.weights is None else self._running_weight[counts]

    def below(self, limits: Floats) -> Array:
        """The count, or weight, of scores under each limit."""
        return self._weight_of_lowest(np.searchsorted(self.ascending, limits))

    def standings(self, others: "Ranked") -> Floats:
        """For each distinct score, the share of `others` that it beats. Ties count half."""
        scores = self.distinct
        under = np.searchsorted(others.ascending, scores)
        tied = np.flatnonzero(others.ascending.take(under, mode="clip") == scores)
        up_to = np.searchsorted(others.ascending, scores[tied], "right")
        beaten = others._weight_of_lowest(under).astype(np.float64)
        beaten[tied] = (beaten[tied] + others._weight_of_lowest(up_to)) / 2
        return beaten / others.total

    def mean(self, standings: Floats) -> float:
        return float((standings * np.diff(self._weight_of_lowest(self._bounds))).sum() / self.total)

    def contributions(self, standings: Floats) -> Floats:
        """What each row, in the rows' order, adds to the mean of its standings less that mean."""
        deviations = np.empty(len(self.scores))
        each = (standings - self.mean(standings)) / self.total
        deviations[self._order] = each.repeat(np.diff(self._bounds))
        return deviations if self.weights is None else deviations * self.weights


def area_contributions(positives: Ranked, negatives: Ranked) -> tuple[float, Floats, Floats]:
    """The area under the ROC curve, and each row's first-order part in it (DeLong et al., 1988)."""
    standings = positives.standings(negatives)
    of_negatives = -negatives.contributions(negatives.standings(positives))
    return positives.mean(standings), positives.contributions(standings), of_negatives
