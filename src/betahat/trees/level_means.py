"""A factor with many levels, as numbers: the response's shrunken mean at each level.

A split on a subset of thin levels fits noise almost perfectly. So trees split on the levels' means
instead (Micci-Barreca 2001), cross-fitted: a training row's value comes from other folds' rows, and
is no better than a new row's will be (Prokhorenkova et al. 2018 describe the leak otherwise).
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from betahat.core.copies import grouping_copies
from betahat.data.factor import Column, Factor, as_factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.records import Record, require
from betahat.trees.depthwise.node import TreeResponse
from betahat.trees.features import feature_columns
from betahat.trees.level_effects import (
    FoldedLevels,
    LevelTests,
    frequency_p_value,
    variance_component,
)
from betahat.trees.new_levels import Unseen

# A factor with more levels than this is encoded.
FEW_LEVELS = 12
# Where the residuals, which are the sharper test, show nothing, chance is likelier by this much.
_UNCONFIRMED = 30
# With fewer rows to a level, splits on subsets of levels cannot learn an interaction.
_ROWS_FOR_INTERACTIONS = 4
# Residuals that keep more than this share of the variance say nothing new.
_LITTLE_EXPLAINED = 0.9


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelMeans(Record, tag="tree.level_means"):
    """The features that stand for one factor. There are none if its levels say nothing."""

    # The factor's position among the columns.
    position: int
    # An array row per feature, with its value for a missing level, for each level, and for a new
    # one.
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


def has_many_levels(frame: Frame, few_levels: int = FEW_LEVELS) -> bool:
    """Whether some of the frame's features can be means of its response."""
    variables = frame.blueprint.variables
    return any(len(each.levels or ()) > few_levels and not each.ordered for each in variables)


def encode_frame(
    frame: Frame,
    target: TreeResponse,
    weights: Floats | None,
    seed: int,
    few_levels: int = FEW_LEVELS,
    left_out: Collection[int] = (),
) -> Encoded:
    table = with_copies_grouped(frame).used_table if has_many_levels(frame, few_levels) else None
    columns = feature_columns(frame)
    return learn_level_means(columns, target, weights, table, seed, few_levels, left_out)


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


def present_levels(columns: Sequence[Column], weights: Floats | None) -> dict[int, int]:
    """By a factor's position, how many of its levels have weight."""
    factors = {at: column for at, column in enumerate(columns) if isinstance(column, Factor)}
    rows = slice(None) if weights is None or not factors else np.flatnonzero(weights)
    return {at: int(np.count_nonzero(factor[rows].counts)) for at, factor in factors.items()}


def learn_level_means(
    columns: Sequence[Column],
    target: TreeResponse,
    weights: Floats | None,
    table: Table | None,
    seed: int,
    few_levels: int = FEW_LEVELS,
    left_out: Collection[int] = (),
) -> Encoded:
    """Encode the factors with over `few_levels`. Those that are `left_out` get no features.

    Rows of weight zero are encoded as new rows are, and their response is never read. `table` has
    these rows, with any groups or time for the folds to respect.
    """
    sizes = present_levels(columns, weights)
    many = [at for at in sizes if sizes[at] > few_levels and at not in left_out]
    means = {}
    features = [[column] for column in columns]
    for at in left_out:
        values = np.zeros((0, len(as_factor(columns[at]).levels) + 2))
        means[at], features[at] = LevelMeans(position=at, values=values, keeps_factor=False), []
    if many:
        tests = LevelTests(columns, target, weights, table, seed)
        residuals = tests.residuals([*many, *left_out], tests.outcomes)
    for at in many:
        values, cross_fitted = _features(tests, tests.levels(at), residuals)
        # Interactions must be worth the noise that splits on subsets also fit.
        rows = len(tests.rows) / sizes[at]
        keeps_factor = rows >= _ROWS_FOR_INTERACTIONS and any(
            rows > found.prior_rows for found in tests.interactions(at, residuals)
        )
        own = values.take(as_factor(columns[at]).codes + 1, axis=1)
        own[:, tests.rows] = cross_fitted
        means[at] = LevelMeans(position=at, values=values, keeps_factor=keeps_factor)
        features[at][keeps_factor:] = own
    return Encoded(tuple(means[at] for at in sorted(means)), list(chain(*features)))


def _features(
    tests: LevelTests, levels: FoldedLevels, residuals: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """An array row per feature: its value by level, and for each row from other folds."""
    by_level, by_row, other_rows = [], [], levels.other_folds(1.0)
    significance = tests.significance / len(residuals)
    for outcome, rest in zip(tests.outcomes, residuals, strict=True):
        for values, prior_rows in _informative(levels, outcome, rest, significance):
            by_level.append(levels.sums(values) / (levels.totals + prior_rows))
            by_row.append(levels.other_folds(values) / (other_rows + prior_rows))
    p_value = min(frequency_p_value(levels, rest) for rest in residuals)
    if p_value < significance and other_rows.any():
        one_level = replace(levels, keys=np.zeros_like(levels.keys), size=1)
        by_level.append(levels.totals / len(levels.keys))
        by_row.append(other_rows / np.maximum(one_level.other_folds(1.0), 1))
    return np.reshape(by_level, (-1, levels.size)), np.reshape(by_row, (-1, len(levels.keys)))


def _informative(
    levels: FoldedLevels, outcome: Floats, rest: Floats, significance: float
) -> Iterator[tuple[Floats, float]]:
    """An outcome, and what the other columns leave of it, each with its shrinkage.

    The first sums up the other columns too. The second shows an effect that they would mask.
    """
    is_explained = rest @ rest < _LITTLE_EXPLAINED * (outcome @ outcome)
    lines = (outcome, rest) if is_explained else (outcome,)
    found = [variance_component(levels, values) for values in lines]
    if found[-1].p_value >= significance:
        significance /= _UNCONFIRMED
    for values, (p_value, prior_rows) in zip(lines, found, strict=True):
        if p_value < significance:
            yield values, prior_rows
