"""A factor with many levels, as numbers: the response's shrunken mean at each level.

A split on a subset of thin levels fits noise almost perfectly. So trees split on the levels' means
instead (Micci-Barreca 2001), cross-fitted: a training row's value comes from other folds' rows, and
is no better than a new row's will be (Prokhorenkova et al. 2018 describe the leak otherwise).
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.core.copies import grouping_copies
from betahat.core.folds import Folds, make_folds
from betahat.data.factor import Column, Factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import Record, require
from betahat.runtime.seeds import generator
from betahat.trees import level_effects
from betahat.trees.depthwise.node import Target
from betahat.trees.features import feature_columns, level_counts
from betahat.trees.level_effects import FoldedLevels
from betahat.trees.new_levels import Unseen

# A factor with more levels than this is encoded.
FEW_LEVELS = 12
_FOLDS = 10
# More classes than this are projected on so many random directions.
_MOST_OUTCOMES = 16
# The evidence, in standard errors, that a feature needs. About there, what a level's mean tells
# is worth what one more noisy feature costs. Interactions are sought with many columns.
_MEANS_Z, _FREQUENCY_Z, _INTERACTION_Z = 2.7, 3.0, 5.0
# With fewer rows to a level, splits on subsets of levels cannot learn an interaction.
_ROWS_FOR_INTERACTIONS = 4
# Residuals that keep more than this share of the variance say nothing new.
_LITTLE_EXPLAINED = 0.9


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelMeans(Record):
    """The features that stand for one factor. There are none if its levels say nothing."""

    # The factor's position among the columns.
    position: int
    # A line per feature, with its value for a missing level, for each level, and for a new one.
    values: Floats
    # Whether the factor itself comes before them, since it interacts with another column.
    keeps_factor: bool

    @property
    def width(self) -> int:
        return self.keeps_factor + len(self.values)


class Encoded(NamedTuple):
    means: tuple[LevelMeans, ...]
    # The features of the training rows.
    columns: list[Column]


def encode(
    means: Sequence[LevelMeans], columns: Sequence[Column], unseen: Mapping[int, Unseen]
) -> list[Column]:
    """The features of new rows. `unseen` marks, by a column's position, its new levels."""
    features = list(columns)
    for each in reversed(means):
        factor = columns[each.position]
        assert isinstance(factor, Factor)
        keys = factor.codes + 1
        if each.position in unseen:
            keys[unseen[each.position].rows] = -1
        features[each.position + each.keeps_factor : each.position + 1] = each.values.take(
            keys, axis=1
        )
    return features


def unseen_features(
    means: Sequence[LevelMeans], columns: int, unseen: Mapping[int, Unseen]
) -> dict[int, Unseen]:
    """`unseen` by feature, for the factors that are split on as such."""
    replaced = {each.position for each in means if not each.keeps_factor}
    sources = source_columns(means, columns)
    return {int(sources.searchsorted(at)): new for at, new in unseen.items() if at not in replaced}


def source_columns(means: Sequence[LevelMeans], columns: int) -> Ints:
    """For each feature, the position of the column that it is made of."""
    widths = np.ones(columns, dtype=np.int64)
    for each in means:
        widths[each.position] = each.width
    return np.repeat(np.arange(columns), widths)


def feature_levels(means: Sequence[LevelMeans], levels: Sequence[int]) -> Ints:
    """`level_counts` of the features, from those of the columns. It checks a loaded model."""
    counts, following = list(levels), len(levels)
    for each in reversed(means):
        require(0 <= each.position < following and levels[each.position] > 0, "level means")
        require(each.values.shape[1:] == (levels[each.position] + 2,), "level means")
        require(np.isfinite(each.values).all(), "level means")
        following = each.position
        counts[following + each.keeps_factor : following + 1] = [0] * len(each.values)
    return np.array(counts, dtype=np.int64)


def encode_frame(
    frame: Frame, target: Target, weights: Floats | None, seed: int, few_levels: int = FEW_LEVELS
) -> Encoded:
    columns = feature_columns(frame)
    if level_counts(columns).max(initial=0) <= few_levels:
        return Encoded((), columns)
    table = with_copies_grouped(frame).used_table
    return learn_level_means(columns, target, weights, table, seed, few_levels)


def with_copies_grouped(frame: Frame) -> Frame:
    """The frame with copied rows as groups, if a measurement shows that they are copies.

    Otherwise the response may just be a function of some levels, which is there to be learned.
    """
    (grouped,) = grouping_copies([frame])
    if grouped is frame or grouped.table.groups is None:
        return frame
    originals = len(np.unique(np.asarray(grouped.used_table.column(grouped.table.groups))))
    numbers = (column for column in feature_columns(frame) if not isinstance(column, Factor))
    return grouped if any(2 * len(np.unique(each)) > originals for each in numbers) else frame


def learn_level_means(
    columns: Sequence[Column],
    target: Target,
    weights: Floats | None,
    table: Table | None,
    seed: int,
    few_levels: int = FEW_LEVELS,
) -> Encoded:
    """Rows of weight zero are encoded as new rows are, and their response is never read.

    `table` has these rows, with any groups or time for the folds to respect.
    """
    weights = np.ones(len(target.response)) if weights is None else weights
    rows = np.flatnonzero(weights)
    factors = {
        at: column
        for at, column in enumerate(columns)
        if isinstance(column, Factor)
        and len(column.levels) > few_levels
        and np.count_nonzero(column[rows].counts) > few_levels
    }
    if not factors:
        return Encoded((), list(columns))
    others = [column[rows] for at, column in enumerate(columns) if at not in factors]
    learner = _Learner(others, _outcomes(target, rows), weights[rows] / weights[rows].mean())
    folds, means, features = _folds(table, rows, seed), [], list(columns)
    for at, factor in reversed(factors.items()):
        keys = factor.codes.astype(np.intp) + 1
        levels = FoldedLevels(keys[rows], len(factor.levels) + 2, learner.weights, folds)
        values, cross_fitted = learner.features(levels)
        own = values.take(keys, axis=1)
        own[:, rows] = cross_fitted
        means.append(LevelMeans(position=at, values=values, keeps_factor=learner.interacts(levels)))
        features[at + means[-1].keeps_factor : at + 1] = own
    return Encoded(tuple(reversed(means)), features)


def _folds(table: Table | None, rows: Ints, seed: int) -> Folds:
    if table is not None and (table.groups or table.time):
        own = table.take(rows)
        if own.groups:
            # Folds that also kept time would leave most rows out.
            own.time = None
        # A single group cannot be divided, and says nothing of how groups differ.
        with suppress(DataError):
            return make_folds(own, _FOLDS, seed=seed)
    order = generator(seed, "level means").permutation(len(rows))
    return Folds((order % _FOLDS).astype(np.int32)[None], _FOLDS)


def _outcomes(target: Target, rows: Ints) -> Floats:
    """Lines of numbers whose means tell the levels apart."""
    response = target.response[rows]
    if target.classes <= 2:
        return response[None]
    if target.classes <= _MOST_OUTCOMES:
        return np.eye(target.classes)[:, response.astype(np.intp)]
    directions = generator(0, "classes").normal(size=(_MOST_OUTCOMES, target.classes))
    return directions[:, response.astype(np.intp)]


class _Learner:
    """Finds which summaries of a factor's levels are more than noise."""

    def __init__(self, others: Sequence[Column], outcomes: Floats, weights: Floats) -> None:
        self.weights, self.bins = weights, [level_effects.coarse_bins(c, weights) for c in others]
        self.outcomes = [level_effects.standardized(line, weights) for line in outcomes]
        self.residuals = [level_effects.additive_residuals(self.bins, y) for y in self.outcomes]

    def features(self, levels: FoldedLevels) -> tuple[Floats, Floats]:
        """A line per feature: its value by level, and for each row from other folds."""
        by_level, by_row, other_rows = [], [], levels.other_folds(1.0)
        for values, prior_rows in self._informative(levels):
            by_level.append(levels.sums(values) / (levels.totals + prior_rows))
            by_row.append(levels.other_folds(values) / (other_rows + prior_rows))
        frequency_z = max(level_effects.frequency_z(levels, each) for each in self.residuals)
        if frequency_z > _FREQUENCY_Z and other_rows.any():
            one_level = replace(levels, keys=np.zeros_like(levels.keys), size=1)
            by_level.append(levels.totals / len(levels.keys))
            by_row.append(other_rows / np.maximum(one_level.other_folds(1.0), 1))
        return np.reshape(by_level, (-1, levels.size)), np.reshape(by_row, (-1, len(levels.keys)))

    def _informative(self, levels: FoldedLevels) -> Iterator[tuple[Floats, float]]:
        """Outcomes, and what the other columns leave of them, each with its shrinkage.

        The first sums up the other columns too. The second shows an effect that they would mask.
        """
        # Of several outcomes, one passes by chance more often.
        least = _MEANS_Z + 0.4 * np.log(len(self.outcomes))
        for outcome, rest in zip(self.outcomes, self.residuals, strict=True):
            differs = rest @ rest < _LITTLE_EXPLAINED * (outcome @ outcome)
            for values in (outcome, rest)[: 1 + bool(differs)]:
                z, prior_rows = level_effects.variance_component(levels, values)
                if z > least:
                    yield values, prior_rows

    def interacts(self, levels: FoldedLevels) -> bool:
        """Whether the levels' own slopes are worth the noise that splits on subsets also fit."""
        rows = len(levels.keys) / int(np.count_nonzero(levels.totals))
        return rows >= _ROWS_FOR_INTERACTIONS and any(
            z > _INTERACTION_Z and rows > prior_rows
            for residuals in self.residuals
            for z, prior_rows in level_effects.interactions(levels, self.bins, residuals)
        )
