"""The log-rank test of equal hazards in some groups (Mantel 1966; Peto and Peto 1972)."""

from typing import NamedTuple

import numpy as np

from betahat.data.factor import combinations_of
from betahat.formula.frame import Frame
from betahat.inference.tables import score_test
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.limits import require_room
from betahat.survival.risk_sets import RiskSets, strata_codes


class LogRank(NamedTuple):
    # Each group's events, if the hazards were equal.
    expected: Floats
    statistic: float
    df: int


def log_rank(frame: Frame, groups: Codes, weights: Floats, order: Ints) -> LogRank:
    """Within the frame's strata. `order` is as in `RiskSets.of`."""
    count, row_events = int(groups.max()) + 1, weights * frame.y[:, 1]
    observed = np.asarray(np.bincount(groups, row_events), np.float64)
    if count == 1:
        return LogRank(observed, np.nan, 0)
    strata = combinations_of(strata_codes(frame))[1] if frame.blueprint.parts else None
    sets = RiskSets.of(frame.y, strata, order)
    require_room(count, len(sets))

    def by_group(places: Ints) -> Floats:
        cells = np.bincount(groups * np.int64(len(sets)) + places, weights, count * len(sets))
        return np.asarray(cells, np.float64).reshape(count, -1)

    changes = by_group(sets.exits) - (0 if sets.entries is None else by_group(sets.entries))
    events = sets.exiting(row_events)
    at_risk, events = sets.from_the_end(changes)[:, events > 0], events[events > 0]
    total = at_risk.sum(axis=0)
    shares, spread = at_risk / total, events * (total - events) / np.maximum(total - 1, 1)
    expected, covariance = shares @ events, np.diag(shares @ spread) - (shares * spread) @ shares.T
    least = 1e-10 * max(covariance.trace(), 1)
    return LogRank(expected, *score_test(observed - expected, covariance, least))
