"""Cox's (1972) partial likelihood, with Efron's (1977) or Breslow's (1974) treatment of ties.

The information is one weighted Gram matrix of the rows, less a sum over the times of events.
"""

from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.data.factor import combinations_of
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats
from betahat.runtime.folding import folded
from betahat.runtime.kernel import kernel
from betahat.survival.risk_sets import RiskSets, strata_codes

Ties: TypeAlias = Literal["efron", "breslow"]
# Beyond this total risk, or its reciprocal, the derivatives could overflow.
_LARGEST = 1e280


class TieSums(NamedTuple):
    """By risk set, sums over its d events. By Efron, the k-th sees g = k / d of their risk gone.

    With r the share of the set's risk that is then left, each is a weighted sum of what it names.
    """

    log_r: Floats
    one_over_r: Floats
    g_over_r: Floats
    one_over_r2: Floats
    g_over_r2: Floats
    g2_over_r2: Floats


class RiskPoint(NamedTuple):
    """The likelihood at some coefficients."""

    coefficients: Floats
    # Minus twice the log of the partial likelihood.
    objective: float
    risks: Floats
    # Of each set, or 1 if it has no event.
    total_risks: Floats
    ties: TieSums

    @property
    def hazards(self) -> Floats:
        """The step of the cumulative baseline hazard at each set."""
        return self.ties.one_over_r / self.total_risks


class SetMeans(NamedTuple):
    """A column for each set: the rows' sum weighted by risk, over the set's total risk."""

    at_risk: Floats
    # The part of that which is from its events.
    events: Floats

    def mixed(self, at_risk: Floats, events: Floats) -> Floats:
        return self.at_risk * at_risk - self.events * events


class PartialLikelihood:
    def __init__(self, frame: Frame, centre: Floats, ties: Ties) -> None:
        self.design, self.is_efron = frame.design.shifted(centre), ties == "efron"
        self.offset = 0.0 if frame.offset is None else frame.offset
        self.weights = np.ones(frame.height) if frame.weights is None else frame.weights
        self.mean_weight = 1.0 if frame.weights is None else float(frame.weights.mean())
        self.status = np.ascontiguousarray(frame.y[:, 1])
        self.strata, codes = combinations_of(strata_codes(frame))
        self.sets = sets = RiskSets.of(frame.y, codes if frame.blueprint.parts else None)
        self.events = self.status * self.weights
        self.event_sums = self.design.cross(self.events)
        self.event_counts, self.event_weights = map(sets.exiting, (self.status, self.events))

    @np.errstate(all="ignore")
    def at(self, coefficients: Floats) -> RiskPoint:
        predictor = self.design.times(coefficients)
        predictor += self.offset
        risks = np.exp(predictor)
        total = np.where(self.event_counts, self.sets.at_risk(risks * self.weights), 1.0)
        shares, sums = self.sets.exiting(risks * self.events) / total, np.zeros((6, len(total)))
        _tie_sums(self.event_counts, self.event_weights, shares, self.is_efron, sums)
        log_lik = self.events @ predictor - self.event_weights @ np.log(total) - sums[0].sum()
        is_in_range = np.isfinite(log_lik) and total.min() > 1 / _LARGEST and total.max() < _LARGEST
        objective = -2 * float(log_lik) if is_in_range else np.inf
        return RiskPoint(coefficients, objective, risks, total, TieSums(*sums))

    @cached_property
    def start(self) -> RiskPoint:
        return self.at(np.zeros(self.design.width))

    @cached_property
    def _derivatives_at_start(self) -> tuple[Floats, Floats]:
        return self.score_and_information(self.start)

    def derivatives(self, point: RiskPoint) -> tuple[Floats, Floats]:
        return (
            self._derivatives_at_start if point is self.start else self.score_and_information(point)
        )

    def shortened(self, point: RiskPoint, step: Floats) -> Floats:
        return step

    def _while_at_risk(self, point: RiskPoint, usual: Floats, gone: Floats) -> Floats:
        """Each row's risk, times a sum over its sets. An event is partly gone from its own set."""
        own = (gone / point.total_risks).take(self.sets.exits, axis=-1) * self.status
        return point.risks * (self.sets.while_at_risk(usual / point.total_risks) - own)

    def expected(self, point: RiskPoint, factors: Floats | float = 1.0) -> Floats:
        """Each row's expected number of events, with those of each set times its factor."""
        ties = point.ties
        return self._while_at_risk(point, factors * ties.one_over_r, factors * ties.g_over_r)

    def set_means(self, point: RiskPoint) -> SetMeans:
        sets, risks = self.sets, point.risks * self.weights
        places = sets.exits + len(sets) * self.status.astype(np.int64)

        others, events = np.hsplit(self.design.sums_by_group(places, risks, 2 * len(sets)), 2)
        if sets.entries is not None:
            others -= self.design.sums_by_group(sets.entries, risks, len(sets))
        at_risk = sets.from_the_end(others + events)
        return SetMeans(at_risk / point.total_risks, events / point.total_risks)

    def score_and_information(
        self, point: RiskPoint, means: SetMeans | None = None, factors: Floats | float = 1.0
    ) -> tuple[Floats, Floats]:
        """With each set's part times its factor, which must not be negative."""
        means, ties = means or self.set_means(point), point.ties
        expected = np.maximum(self.expected(point, factors) * self.weights, 0)
        design, expected_sums = self.design, means.mixed(ties.one_over_r, ties.g_over_r) * factors
        if isinstance(factors, float):
            observed = factors * self.event_sums
        else:
            observed = design.cross(self.events * factors[self.sets.exits])
        gram = folded(
            lambda part: design.rows(*part).gram(expected[slice(*part)]), design.batches(), np.add
        )
        between = (
            means.mixed(factors * ties.one_over_r2, factors * ties.g_over_r2) @ means.at_risk.T
        )
        if ties.g_over_r.any():
            between -= (
                means.mixed(factors * ties.g_over_r2, factors * ties.g2_over_r2) @ means.events.T
            )
        return observed - expected_sums.sum(axis=1), gram - between

    def schoenfeld_residuals(self, point: RiskPoint, means: SetMeans) -> Floats:
        """A column for each row: an event less the mean of its risk set (Schoenfeld 1982)."""
        sums = means.mixed(point.ties.one_over_r, point.ties.g_over_r)
        centres = sums / np.where(self.event_counts, self.event_weights, 1)
        return (self.design.to_array().T - centres[:, self.sets.exits]) * self.status

    def score_residuals(self, point: RiskPoint) -> Floats:
        """A column for each row: its part in the score, for a weight of one (Lin and Wei 1989)."""
        means, ties = self.set_means(point), point.ties
        usual = means.mixed(ties.one_over_r2, ties.g_over_r2)
        gone = means.mixed(ties.g_over_r2, ties.g2_over_r2)
        expected = self.design.to_array().T * self.expected(point)
        expected -= self._while_at_risk(point, usual, gone)
        return self.schoenfeld_residuals(point, means) - expected


@kernel(allocates=False)
def _tie_sums(counts: Floats, weights: Floats, shares: Floats, efron: bool, sums: Floats) -> None:
    """`shares` is the events' share of each set's risk. See `TieSums`."""
    for at in range(len(counts)):
        steps = int(counts[at]) if efron else int(counts[at] > 0)
        log_r = one = g = one2 = g1 = g2 = 0.0
        product = 1.0
        for k in range(steps):
            gone = k / steps
            inverse = 1 / (1 - gone * shares[at])
            # One logarithm serves many events.
            product *= inverse
            if product > _LARGEST or (k and k == steps - 1):
                log_r, product = log_r - np.log(product), 1.0
            one, g = one + inverse, g + gone * inverse
            one2, g1, g2 = one2 + inverse**2, g1 + gone * inverse**2, g2 + (gone * inverse) ** 2
        for which, total in enumerate((log_r, one, g, one2, g1, g2)):
            sums[which, at] = total * weights[at] / max(steps, 1)
