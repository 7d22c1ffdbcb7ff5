"""The levels of the absorbed factors: which to drop, and how to state their effects."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from betahat.data.factor import Factor
from betahat.formula.blueprint import Blueprint
from betahat.formula.frame import Frame
from betahat.formula.new_levels import current_rule
from betahat.linear.panel.kernels import Factors, join_levels
from betahat.runtime.arrays import Array, Bools, Codes, Floats, Ints
from betahat.runtime.errors import DataError, counted, listing, warn
from betahat.runtime.records import Record, require

# Why a level has no effect. The last is for one whose rows all went with other factors' levels.
REASONS = ("", "singleton", "separated", "emptied")
_KEPT, _SINGLETON, _SEPARATED, _EMPTIED = range(4)


def absorbed_positions(blueprint: Blueprint) -> dict[str, int]:
    """Of the absorbed factors among the variables, by their labels."""
    absorbed = (part for part in blueprint.parts if part.kind == "absorbed")
    labels = {part.group: part.label.replace("`", "") for part in absorbed}
    return {label: group for group, label in labels.items() if group is not None}


def absorbed_factors(frame: Frame) -> list[Factor]:
    columns = (frame.predictors[at] for at in absorbed_positions(frame.blueprint).values())
    return [column for column in columns if isinstance(column, Factor)]


@dataclass(frozen=True, eq=False)
class AbsorbedLevels(Record, tag="absorbed_levels"):
    """Its vectors take the factors' levels one after another."""

    # Where each factor's levels start, and where the last ends.
    starts: Ints
    # Positions in `REASONS`.
    reasons: Codes
    dropped_rows: int
    # NaN for a level that was dropped.
    effects: Floats
    # For each later factor, the connected sets of its levels and the first's (Abowd, Creecy and
    # Kramarz 2002). Only within a set are the sums of two effects determined.
    components: Codes

    @classmethod
    def informative(cls, frame: Frame, boundary: Floats | None = None) -> tuple[Self, Frame]:
        """Drop the rows that their own level fits perfectly, until none is left (Correia 2015).

        Those are singletons, and levels whose responses are all at one `boundary` of their range.
        The effects are still to come.
        """
        if (weights := frame.row_weights) is not None and not weights.all():
            frame = frame.take(rows := np.flatnonzero(weights))
            boundary = None if boundary is None else boundary[rows]
        factors = absorbed_factors(frame)
        reasons, is_dropped = _perfectly_fitted(factors, boundary, frame.height)
        if is_dropped.all():
            raise DataError(
                "No rows are left once the absorbed levels that fit their rows perfectly are "
                "dropped: those with one row, or whose responses are all at one end of the range."
            )
        starts = np.cumsum([0, *map(len, reasons)])
        joined, none = np.concatenate([np.empty(0, np.int32), *reasons]), np.empty((0, 0), np.int32)
        levels = cls(starts, joined, int(is_dropped.sum()), np.zeros(0), none)
        return levels, frame.take(np.flatnonzero(~is_dropped)) if levels.dropped_rows else frame

    def with_effects(self, effects: Floats, codes: Factors) -> Self:
        """In each connected set, the last level of a later factor gets an effect of zero."""
        effects, size = np.where(self.reasons == _KEPT, effects, np.nan), len(effects)
        components = np.tile(np.arange(size, dtype=np.int32), (len(codes) - 1, 1))
        first, *later = self.by_factor(np.arange(size))
        for own, own_codes, roots in zip(later, codes[1:], components, strict=True):
            join_levels(codes[0], own_codes, roots)
            effects[first] += effects[roots[first]]
            effects[own] -= effects[roots[own]]
        return replace(self, effects=effects, components=components)

    def by_factor(self, values: Array) -> list[Array]:
        return [values[start:stop] for start, stop in pairwise(self.starts)]

    @property
    def counts(self) -> list[int]:
        """Of each factor's levels that were kept."""
        return [int(np.sum(own == _KEPT)) for own in self.by_factor(self.reasons)]

    @property
    def parameters(self) -> int:
        """As in fixest, each later factor has one reference, however many connected sets."""
        return sum(count - 1 for count in self.counts) + bool(self.counts)

    def table(self, blueprint: Blueprint) -> pl.DataFrame:
        positions = absorbed_positions(blueprint)
        names = [name for at in positions.values() for name in blueprint.variables[at].level_names]
        factors = np.repeat(np.arange(len(positions)), np.diff(self.starts))
        columns = {
            "factor": pl.Series(list(positions), dtype=pl.String).gather(factors),
            "level": pl.Series(names, dtype=pl.String),
            "estimate": self.effects,
            "reason": pl.Series(REASONS).gather(self.reasons),
        }
        return pl.DataFrame(columns)

    def notes(self, blueprint: Blueprint) -> list[str]:
        positions, lines = absorbed_positions(blueprint), []
        for (label, at), own in zip(positions.items(), self.by_factor(self.reasons), strict=True):
            for reason in (_SINGLETON, _SEPARATED):
                if len(found := np.flatnonzero(own == reason)):
                    names = listing((blueprint.variables[at].level_names[i] for i in found), 5)
                    count = counted(len(found), f"{REASONS[reason]} level")
                    lines.append(f"  {count} of {label}: {names}")
        title = f"{counted(self.dropped_rows, 'row')} dropped, which their levels fit perfectly:"
        return [title, *lines] if lines else []

    def of_rows(self, frame: Frame, warns: bool) -> Floats:
        """The sum of each row's effects. A new level has the average of the rows' effects.

        A dropped level has none, unless the rule for new levels is to average.
        """
        averages = frame.table.resampled or current_rule().action == "average"
        total, factors = np.zeros(frame.height), absorbed_factors(frame)
        positions = absorbed_positions(frame.blueprint).values()
        for at, factor, effects in zip(
            positions, factors, self.by_factor(self.effects), strict=True
        ):
            is_kept, shares = ~np.isnan(effects), frame.blueprint.variables[at].shares
            mean = np.average(effects[is_kept], weights=shares[is_kept])
            filled = np.where(is_kept, effects, mean if averages else np.nan)
            total += np.append(filled, mean)[factor.codes]
        if warns and (lost := int(np.isnan(total).sum())):
            warn(
                f"The predictions of {counted(lost, 'row')} are missing, as the fit dropped their "
                "levels. For an average effect, pass new_levels='average'."
            )
        if warns and (apart := int(self._are_unlinked(factors).sum())):
            warn(
                f"The training data do not determine the predictions of {counted(apart, 'row')}, "
                "as no chain of rows links their absorbed levels."
            )
        return total

    def _are_unlinked(self, factors: list[Factor]) -> Bools:
        marks = np.zeros(len(factors[0]), np.bool_)
        for factor, start, roots in zip(
            factors[1:], self.starts[1:], self.components, strict=False
        ):
            one, other = factors[0].codes, factor.codes + start
            is_known = (one >= 0) & (factor.codes >= 0)
            is_kept = (self.reasons[one] == _KEPT) & (self.reasons[other] == _KEPT)
            marks |= is_known & is_kept & (roots[one] != roots[other])
        return marks

    def require_fits(self, blueprint: Blueprint) -> None:
        sizes = [
            len(blueprint.variables[at].level_names)
            for at in absorbed_positions(blueprint).values()
        ]
        require(np.array_equal(self.starts, np.cumsum([0, *sizes])), "absorbed factors")
        require(self.effects.shape == self.reasons.shape == (sum(sizes),), "absorbed effects")
        require(np.isin(self.reasons, range(len(REASONS))).all() and all(self.counts), "levels")
        require(np.array_equal(np.isfinite(self.effects), self.reasons == _KEPT), "effects")
        require(self.components.shape == (max(len(sizes) - 1, 0), sum(sizes)), "components")


def _perfectly_fitted(
    factors: list[Factor], boundary: Floats | None, height: int
) -> tuple[list[Codes], Bools]:
    """The reason for each level of each factor, and the rows that go."""
    counts = [factor.counts.copy() for factor in factors]
    signs = [
        np.zeros(len(f.levels))
        if boundary is None
        else np.bincount(f.codes, boundary, len(f.levels))
        for f in factors
    ]
    reasons = [np.zeros(len(count), np.int32) for count in counts]
    is_dropped = np.zeros(height, np.bool_)
    while True:
        is_new = np.zeros(height, np.bool_)
        for factor, count, sign, own in zip(factors, counts, signs, reasons, strict=True):
            is_perfect = (count == 1) | ((np.abs(sign) == count) & (count > 0))
            if is_perfect.any():
                own[is_perfect] = np.where(count[is_perfect] == 1, _SINGLETON, _SEPARATED)
                is_new |= is_perfect[factor.codes]
        if not len(rows := np.flatnonzero(is_new & ~is_dropped)):
            break
        is_dropped[rows] = True
        for factor, count, sign in zip(factors, counts, signs, strict=True):
            np.subtract.at(count, factor.codes[rows], 1)
            np.subtract.at(sign, factor.codes[rows], 0 if boundary is None else boundary[rows])
    for count, own in zip(counts, reasons, strict=True):
        own[(count == 0) & (own == _KEPT)] = _EMPTIED
    return reasons, is_dropped
