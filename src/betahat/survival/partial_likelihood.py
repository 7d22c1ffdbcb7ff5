"""Cox's (1972) partial likelihood, with Efron's (1977) treatment of tied times."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Codes, Floats, Ints


class RiskSums(NamedTuple):
    """The likelihood at some coefficients. It is a point for `descend`."""

    coefficients: Floats
    # Minus twice the log of the partial likelihood.
    objective: float
    risks: Floats
    # For each event: the risk of the rows at risk, and their mean row weighted by risk.
    denominators: Floats
    means: Floats


class PartialLikelihood:
    def __init__(self, x: Floats, y: Floats, offset: Floats | float, strata: Codes) -> None:
        """`y` has the times and the statuses."""
        self.x, self.offset, self.is_event = x, offset, y[:, 1] > 0
        # A risk set for each stratum and time, numbered from the latest time of each stratum.
        times = np.unique(-y[:, 0], return_inverse=True)[1]
        keys, self.sets = np.unique(strata * np.int64(len(y)) + times, return_inverse=True)
        self.strata = np.split(np.arange(len(keys)), np.flatnonzero(np.diff(keys // len(y))) + 1)
        self.event_sets = np.sort(self.sets[self.is_event])
        # Efron: the k-th of d tied events sees k / d of those rows' risk already gone.
        earlier = np.arange(len(self.event_sets)) - np.searchsorted(
            self.event_sets, self.event_sets
        )
        self.gone = (earlier / np.bincount(self.event_sets)[self.event_sets])[:, None]

    def _by_set(self, sets: Ints, values: Floats) -> Floats:
        sums = np.zeros((self.strata[-1][-1] + 1, values.shape[1]))
        np.add.at(sums, sets, values)
        return sums

    def _cumulated(self, sums: Floats, direction: int) -> Floats:
        return np.vstack(
            [sums[own][::direction].cumsum(axis=0)[::direction] for own in self.strata]
        )

    @np.errstate(all="ignore")
    def at(self, coefficients: Floats) -> RiskSums:
        predictor = self.x @ coefficients + self.offset
        risks = np.exp(predictor)
        weighted = np.column_stack([risks, risks[:, None] * self.x])
        at_risk = self._cumulated(self._by_set(self.sets, weighted), 1)
        tied = self._by_set(self.sets[self.is_event], weighted[self.is_event])
        sums = at_risk[self.event_sets] - self.gone * tied[self.event_sets]
        objective = -2 * (predictor[self.is_event].sum() - np.log(sums[:, 0]).sum())
        objective = objective if np.isfinite(objective) else np.inf
        return RiskSums(coefficients, objective, risks, sums[:, 0], sums[:, 1:] / sums[:, :1])

    def _expected(self, point: RiskSums, values: Floats) -> Floats:
        """For each row, the sum of these over the events, times the row's chance of being each."""
        shares = values / point.denominators[:, None]
        sums = self._cumulated(self._by_set(self.event_sets, shares), -1)[self.sets]
        sums -= (
            self._by_set(self.event_sets, shares * self.gone)[self.sets] * self.is_event[:, None]
        )
        return sums * point.risks[:, None]

    def score_and_information(self, point: RiskSums) -> tuple[Floats, Floats]:
        expected = self._expected(point, np.ones((len(point.means), 1)))[:, 0]
        information = (self.x.T * expected) @ self.x - point.means.T @ point.means
        return (self.is_event - expected) @ self.x, information

    def score_residuals(self, point: RiskSums) -> Floats:
        expected = self._expected(point, np.column_stack([np.ones(len(point.means)), point.means]))
        events = np.maximum(np.bincount(self.event_sets, minlength=self.strata[-1][-1] + 1), 1)
        means = self._by_set(self.event_sets, point.means) / events[:, None]
        observed = self.is_event[:, None] * (self.x - means[self.sets])
        return observed - expected[:, :1] * self.x + expected[:, 1:]
