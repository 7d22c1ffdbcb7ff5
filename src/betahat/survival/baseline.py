"""A Cox model's cumulative baseline hazard (Breslow 1972), and its variance (Tsiatis 1981)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.limits import require_room
from betahat.runtime.records import Record, require
from betahat.survival.curves import check_combinations, combination_names, steps_at
from betahat.survival.partial_likelihood import PartialLikelihood, RiskPoint
from betahat.survival.risk_sets import positions_among, strata_codes


@dataclass(frozen=True, eq=False)
class Baseline(Record, tag="cox.baseline"):
    """Stratum s has its times of events, and its last time, from bounds[s] up to bounds[s + 1]."""

    # For each stratum, a level code for each `strata()` of the formula.
    strata: Array
    bounds: Ints
    times: Floats
    hazards: Floats

    @classmethod
    def of(cls, likelihood: PartialLikelihood, point: RiskPoint) -> "Baseline":
        sets, is_kept = likelihood.sets, likelihood.event_counts > 0
        is_kept[sets.bounds[1:] - 1] = True
        kept = np.flatnonzero(is_kept)
        bounds, hazards = np.searchsorted(kept, sets.bounds), sets.cumulative(point.hazards)
        return cls(likelihood.strata, bounds, sets.times[kept], hazards[kept])

    @property
    def event_times(self) -> Floats:
        before = np.append(0.0, self.hazards[:-1])
        before[self.bounds[:-1]] = 0
        return np.unique(self.times[self.hazards > before])

    def strata_of(self, frame: Frame) -> Ints:
        """Each row's stratum; -1 for one that training did not have."""
        return positions_among(self.strata, strata_codes(frame))

    def at(self, strata: Ints, times: Floats) -> Floats:
        """A row for each of these strata, and a column for each time."""
        return steps_at(self.bounds, self.times, self.hazards, strata, times, before=0.0)

    def table(self, blueprint: Blueprint) -> pl.DataFrame:
        columns = {"time": self.times, "hazard": self.hazards}
        names = pl.Series(combination_names(_strata_variables(blueprint), self.strata))
        which = np.arange(len(names)).repeat(np.diff(self.bounds))
        return pl.DataFrame({"stratum": names[which]} | columns if blueprint.parts else columns)

    def check_against(self, blueprint: Blueprint) -> None:
        check_combinations(_strata_variables(blueprint), self.strata, self.bounds, self.times)
        require(self.hazards.shape == self.times.shape, "hazards")


def _strata_variables(blueprint: Blueprint) -> list[Variable]:
    return [blueprint.variables[part.group or 0] for part in blueprint.parts]


def hazard_variances(
    likelihood: PartialLikelihood,
    point: RiskPoint,
    covariance: Floats,
    x: Floats,
    strata: Ints,
    times: Floats,
) -> Floats:
    """By row of `x` and time, the variance of the cumulative hazard over the squared risk."""
    sets, ties, total = likelihood.sets, point.ties, point.total_risks

    def until(steps: Floats) -> Floats:
        return steps_at(sets.bounds, sets.times, sets.cumulative(steps), strata, times, before=0.0)

    hazards = until(point.hazards)
    means = likelihood.set_means(point).mixed(ties.one_over_r2, ties.g_over_r2) / total
    require_room(hazards.size, len(means))
    gradients = np.array(
        [own[:, None] * hazards - until(m) for own, m in zip(x.T, means, strict=True)]
    )
    gradients = gradients.reshape(len(means), hazards.size)
    from_coefficients = ((covariance @ gradients) * gradients).sum(axis=0).reshape(hazards.shape)
    return until(ties.one_over_r2 / total**2) + from_coefficients
