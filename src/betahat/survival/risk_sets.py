"""Which rows are at risk at each time: the counting-process form of Andersen and Gill (1982)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.core.folds import stable_order
from betahat.data.factor import Factor, combinations_of
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.kernel import kernel

# As in R, times that differ by this share of a usual time are equal but for rounding.
_TIED = 1.5e-8


@dataclass(frozen=True, eq=False)
class RiskSets:
    """A set for each distinct time of each stratum, by stratum and then by time.

    A row is at risk in the sets after its `entries` and up to its `exits`.
    """

    times: Floats
    # Stratum s has the sets from bounds[s] up to bounds[s + 1].
    bounds: Ints
    exits: Ints
    # None if all rows are at risk from the beginning.
    entries: Ints | None

    @classmethod
    def of(cls, y: Floats, strata: Codes | None = None, order: Ints | None = None) -> "RiskSets":
        """`y` has the columns of `Surv`. `order` saves sorting its `all_times` again."""
        height, has_entries, times = len(y), y.shape[1] > 2, all_times(y)
        codes = np.zeros(len(times), np.int32) if strata is None else np.resize(strata, len(times))
        order = np.argsort(times) if order is None else order
        if strata is not None:
            order = order[stable_order(codes[order])]
        sets, distinct = np.empty(len(times), np.int64), np.empty(len(times))
        sizes = np.zeros(codes.max() + 2, np.int64)
        _number_sets(order, times, codes, _TIED * times.mean(), sets, distinct, sizes[1:])
        if has_entries and (sets[:height] == sets[height:]).any():
            raise DataError("A row's start and stop are equal but for rounding.")
        bounds = np.cumsum(sizes)
        entries = sets[height:] if has_entries else None
        return cls(distinct[: bounds[-1]].copy(), bounds, sets[:height], entries)

    def __len__(self) -> int:
        return len(self.times)

    def exiting(self, values: Floats) -> Floats:
        """For each set, the sum over the rows whose time it is."""
        return np.asarray(np.bincount(self.exits, values, len(self)), np.float64)

    def at_risk(self, values: Floats) -> Floats:
        """For each set, the sum over its rows."""
        changes = self.exiting(values)
        if self.entries is not None:
            changes -= np.bincount(self.entries, values, len(self))
        return self.from_the_end(changes)

    def from_the_end(self, values: Floats) -> Floats:
        """Sums over each set and the later ones of its stratum, in place, along the last axis."""
        _cumulate(values.reshape(-1, len(self)), self.bounds, -1)
        return values

    def cumulative(self, values: Floats) -> Floats:
        """Sums over each set and the earlier ones of its stratum, along the last axis."""
        sums = np.array(values, np.float64, order="C")
        _cumulate(sums.reshape(-1, len(self)), self.bounds, 1)
        return sums

    def while_at_risk(self, values: Floats) -> Floats:
        """For each row, the sum over the sets that it is in, along the last axis."""
        sums = self.cumulative(values)
        until_exit = sums.take(self.exits, axis=-1)
        return until_exit if self.entries is None else until_exit - sums.take(self.entries, axis=-1)


def all_times(y: Floats) -> Floats:
    """The times of exit, and then any of entry."""
    return np.concatenate([y[:, 0], y[:, 2]]) if y.shape[1] > 2 else np.ascontiguousarray(y[:, 0])


def strata_codes(frame: Frame) -> Array:
    """A column of level codes for each `strata()` of the formula."""
    return factor_codes(
        [frame.predictors[part.group or 0] for part in frame.blueprint.parts], frame
    )


def factor_codes(factors: list[Any], frame: Frame) -> Array:
    codes = [factor.codes for factor in factors if isinstance(factor, Factor)]
    return np.array(codes, np.int32).reshape(len(codes), frame.height).T


def positions_among(known: Array, codes: Array) -> Ints:
    """Each row's position among the distinct rows `known`, or -1."""
    distinct, which = combinations_of(np.concatenate([known, codes]))
    positions = np.full(len(distinct), -1)
    positions[which[: len(known)]] = np.arange(len(known))
    return positions[which[len(known) :]]


def require_events(frame: Frame) -> None:
    if not frame.y[:, 1].any():
        raise DataError("Every row is censored, so there is no event to learn from.")


def read_times(times: Any) -> Floats:
    """The caller's `times=`."""
    try:
        values = np.asarray(times, np.float64).ravel()
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not (values >= 0).all():
        raise OptionError("times must be numbers that are not negative.")
    return values


@kernel(allocates=False)
def _number_sets(
    order: Ints,
    times: Floats,
    strata: Codes,
    tolerance: float,
    sets: Ints,
    distinct: Floats,
    sizes: Ints,
) -> None:
    count, time, stratum = 0, -np.inf, -1
    for row in order:
        if strata[row] != stratum or times[row] - time > tolerance:
            stratum, distinct[count] = strata[row], times[row]
            sizes[stratum] += 1
            count += 1
        sets[row], time = count - 1, times[row]


@kernel(allocates=False)
def _cumulate(values: Floats, bounds: Ints, direction: int) -> None:
    for series in values:
        for stratum in range(len(bounds) - 1):
            own, total = series[bounds[stratum] : bounds[stratum + 1]][::direction], 0.0
            for at in range(len(own)):
                own[at] = total = total + own[at]
