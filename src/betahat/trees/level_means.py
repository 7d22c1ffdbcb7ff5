"""A factor with many levels, as numbers: the response's shrunken mean at each level.

A split on a subset of thin levels fits noise almost perfectly. So trees split on the levels' means
instead (Micci-Barreca 2001), cross-fitted: a training row's value comes from other folds' rows, and
is no better than a new row's will be (Prokhorenkova et al. 2018 describe the leak otherwise).
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.core.copies import grouping_copies
from betahat.core.folds import Folds, make_folds
from betahat.data.factor import Column, Factor, as_factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import Record, require
from betahat.runtime.seeds import generator
from betahat.trees import level_effects
from betahat.trees.depthwise.node import TreeResponse
from betahat.trees.features import feature_columns
from betahat.trees.level_effects import Component, FoldedLevels, Levels
from betahat.trees.new_levels import Unseen

# A factor with more levels than this is encoded.
FEW_LEVELS = 12
# With more than this it has more ways to fit noise than a number has, and may be left out.
HARMLESS_LEVELS = 4
_FOLDS = 10
# More classes than this are projected on so many random directions.
_MOST_OUTCOMES = 16
# The evidence, in standard errors, that a feature needs. About there, what a level's mean tells
# is worth what one more noisy feature costs. Interactions are sought with many columns.
_MEANS_Z, _FREQUENCY_Z, _INTERACTION_Z = 2.7, 3.0, 5.0
_UNCONFIRMED = 1.5
# A factor with few levels stays on slighter evidence, and in a table too small to give any.
_ROWS_TO_SCREEN = 100
_FEW_MEANS_Z, _FEW_INTERACTION_Z = 1.7, 3.0
# Interactions are sought with so many other columns, in so many outcomes.
_PARTNERS, _INTERACTING_OUTCOMES = 30, 3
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


def screens_levels(frame: Frame) -> bool:
    """Whether the frame's features can depend on its response."""
    variables = frame.blueprint.variables
    return any(len(each.levels or ()) > HARMLESS_LEVELS and not each.ordered for each in variables)


def encode_frame(
    frame: Frame,
    target: TreeResponse,
    weights: Floats | None,
    seed: int,
    few_levels: int = FEW_LEVELS,
) -> Encoded:
    columns = feature_columns(frame)
    if not screens_levels(frame):
        return Encoded((), columns)
    table = with_copies_grouped(frame).used_table
    return learn_level_means(columns, target, weights, table, seed, few_levels, HARMLESS_LEVELS)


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
    target: TreeResponse,
    weights: Floats | None,
    table: Table | None,
    seed: int,
    few_levels: int = FEW_LEVELS,
    harmless_levels: int = FEW_LEVELS,
) -> Encoded:
    """Encode the factors with over `few_levels`, and screen the others over `harmless_levels`.

    Rows of weight zero are encoded as new rows are, and their response is never read. `table` has
    these rows, with any groups or time for the folds to respect.
    """
    weights = np.ones(len(target.response)) if weights is None else weights
    rows = np.flatnonzero(weights)
    sizes = {
        at: size
        for at, column in enumerate(columns)
        if isinstance(column, Factor)
        and (size := np.count_nonzero(column[rows].counts)) > min(few_levels, harmless_levels)
    }
    if not sizes:
        return Encoded((), list(columns))
    learner = _Learner(columns, target, weights, _folds(table, rows, seed))
    learner.judged = [at for at in sizes if sizes[at] > few_levels or not learner.matters(at)]
    means, features = [], list(columns)
    for at in reversed(learner.judged):
        levels = learner.levels(at)
        if sizes[at] > few_levels:
            (values, cross_fitted), keeps = learner.features(levels), learner.interacts(at)
        elif learner.matters_beside_others(at):
            continue
        else:
            values, cross_fitted, keeps = np.zeros((0, levels.size)), np.zeros((0, 1)), False
        own = values.take(as_factor(columns[at]).codes + 1, axis=1)
        own[:, rows] = cross_fitted
        means.append(LevelMeans(position=at, values=values, keeps_factor=keeps))
        features[at + keeps : at + 1] = own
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


def _outcomes(target: TreeResponse, rows: Ints) -> Floats:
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

    def __init__(
        self, columns: Sequence[Column], target: TreeResponse, weights: Floats, folds: Folds
    ) -> None:
        self.columns, self.folds, self.rows = columns, folds, np.flatnonzero(weights)
        self.weights = weights[self.rows] / weights[self.rows].mean()
        lines = _outcomes(target, self.rows)
        self.outcomes = [level_effects.standardized(line, self.weights) for line in lines]
        # Of several outcomes, one passes by chance more often.
        self.margin = 0.4 * np.log(len(lines))
        # The factors in question, which take no part in the additive model of the rest.
        self.judged: list[int] = []

    @cached_property
    def bins(self) -> list[Levels]:
        return [level_effects.coarse_bins(each[self.rows], self.weights) for each in self.columns]

    @cached_property
    def residuals(self) -> list[Floats]:
        others = [bins for at, bins in enumerate(self.bins) if at not in self.judged]
        return [level_effects.additive_residuals(others, outcome) for outcome in self.outcomes]

    @cached_property
    def partners(self) -> list[int]:
        """Of a wide table's columns, those with the clearest effects of their own."""
        strengths = [level_effects.f_ratio(bins, self.outcomes[0]) for bins in self.bins]
        return np.argsort(strengths, kind="stable")[::-1][:_PARTNERS].tolist()

    def levels(self, at: int) -> FoldedLevels:
        """With room for missing and for new levels."""
        factor = as_factor(self.columns[at])
        keys = factor.codes[self.rows].astype(np.intp) + 1
        return FoldedLevels(keys, len(factor.levels) + 2, self.weights, self.folds)

    def matters(self, at: int, outcomes: Sequence[Floats] = ()) -> bool:
        if len(self.rows) < _ROWS_TO_SCREEN:
            return True
        levels = self.levels(at)
        found = (level_effects.variance_component(levels, y) for y in outcomes or self.outcomes)
        return any(z > _FEW_MEANS_Z + self.margin for z, _ in found)

    def matters_beside_others(self, at: int) -> bool:
        return self.matters(at, self.residuals) or any(
            z > _FEW_INTERACTION_Z for z, _ in self._interactions(at)
        )

    def features(self, levels: FoldedLevels) -> tuple[Floats, Floats]:
        """An array row per feature: its value by level, and for each row from other folds."""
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
        for outcome, rest in zip(self.outcomes, self.residuals, strict=True):
            differs = rest @ rest < _LITTLE_EXPLAINED * (outcome @ outcome)
            lines = (outcome, rest) if differs else (outcome,)
            found = [level_effects.variance_component(levels, values) for values in lines]
            least = _MEANS_Z + self.margin
            # Where the residuals, which are the sharper test, show nothing, chance is likelier.
            least *= 1 if found[-1].z > least else _UNCONFIRMED
            for values, (z, prior_rows) in zip(lines, found, strict=True):
                if z > least:
                    yield values, prior_rows

    def interacts(self, at: int) -> bool:
        """Whether its interactions are worth the noise that splits on subsets also fit."""
        rows = len(self.rows) / int(np.count_nonzero(self.bins[at].totals))
        return rows >= _ROWS_FOR_INTERACTIONS and any(
            z > _INTERACTION_Z and rows > prior_rows for z, prior_rows in self._interactions(at)
        )

    def _interactions(self, at: int) -> Iterator[Component]:
        levels = self.levels(at)
        for residuals in self.residuals[:: -(-len(self.residuals) // _INTERACTING_OUTCOMES)]:
            within = residuals - levels.means(residuals)[levels.keys]
            for other in self.partners:
                if not isinstance(self.columns[other], Factor):
                    yield level_effects.slope_component(levels, self.bins[other], within)
                elif other != at:
                    yield level_effects.cell_component(levels, self.bins[other], within)
