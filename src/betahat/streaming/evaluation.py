"""Learning a variable's transforms from every block of a stream."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat.data.factor import Factor, Level, as_factor, collation_keys, level_names
from betahat.data.table import Table
from betahat.formula.evaluate import Evaluation, counted_rows
from betahat.formula.levels import to_factor
from betahat.formula.stray_text import refuse_words, stray_levels
from betahat.formula.syntax import Name, Node, names_in
from betahat.formula.training_rows import Observed, Tally
from betahat.formula.values import numbers
from betahat.formula.weights import weight_names
from betahat.runtime import limits
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.streaming.blocks import Stream
from betahat.streaming.observed import StreamObserved


class StreamEvaluation(Evaluation):
    """Evaluates on a table of no rows, and makes a pass whenever a transform asks about the rows.

    Arguments are evaluated before their function, so the state that a pass needs is already known.
    A value of no rows stands for a column; any other is a constant, and is all there is to see.
    """

    def __init__(self, stream: Stream, empty: Table, weights: str | None = None) -> None:
        super().__init__(empty, weights=weights)
        self._stream = stream
        self._column_tallies: dict[str, Tally] = {}

    def observed(self, node: Node, values: Floats) -> Observed:
        if len(values):
            return super().observed(node, values)
        read = partial(_numbers_of, node, dict(self.state), self.weights)
        return StreamObserved(self._selected(node, self.weights), read)

    def tally(self, node: Node, column: Factor, *, counted_only: bool = False) -> Tally:
        if len(column):
            return super().tally(node, column)
        weights = self.weights if counted_only else None
        if isinstance(node, Name) and weights is None:
            return self.column_tally(node.name)
        return self._count(
            node, partial(_count_expression, node, dict(self.state), weights), weights
        )

    def column_tally(self, name: str) -> Tally:
        if name not in self._column_tallies:
            self._column_tallies[name] = self._count(Name(name), partial(_count_column, name))
        return self._column_tallies[name]

    def refuse_stray_text(self, name: str, column: Factor) -> None:
        if not column.declared and (words := stray_levels(self.column_tally(name))):
            self._stream.select([name]).each(partial(refuse_words, name, words), lambda _: None)

    def _count(self, node: Node, measure: Any, weights: str | None = None) -> Tally:
        stream = self._selected(node, weights)
        return stream.reduce(measure, LevelCounts.joined, "Finding levels").tally()

    def _selected(self, node: Node, weights: str | None) -> Stream:
        return self._stream.select([*names_in(node), *weight_names(weights)])


def column_tally(stream: Stream, name: str) -> Tally:
    """Of a factor column, over the whole stream."""
    evaluation = StreamEvaluation(stream, stream.empty)
    evaluation.refuse_stray_text(name, as_factor(stream.empty.column(name)))
    return evaluation.column_tally(name)


@dataclass
class LevelCounts:
    """The rows at each level so far, in blocks whose lists of levels may differ."""

    label: str
    counts: Counter[Level]
    ordered: bool
    declared: bool
    # Levels that come from the values differ between blocks, and their order is the values' own.
    needs_sorting: bool = False

    @classmethod
    def of(cls, label: str, column: Factor) -> "LevelCounts":
        counts = Counter(dict(zip(column.levels, column.counts.tolist(), strict=True)))
        return cls(label, counts, column.ordered, column.declared)._within_limit()

    def joined(self, other: "LevelCounts") -> "LevelCounts":
        self.needs_sorting |= other.needs_sorting or list(self.counts) != list(other.counts)
        self.counts.update(other.counts)
        return self._within_limit()

    def tally(self) -> Tally:
        levels: list[Any] = list(self.counts)
        if self.needs_sorting and any(isinstance(level, str) for level in levels):
            keys = dict(zip(levels, collation_keys(level_names(levels)), strict=True))
            levels.sort(key=keys.__getitem__)
        elif self.needs_sorting:
            levels = sorted(map(float, levels) if float in map(type, levels) else levels)
        counts = np.array([self.counts[level] for level in levels], dtype=np.int64)
        return Tally(tuple(levels), counts, self.ordered, self.declared)

    def _within_limit(self) -> "LevelCounts":
        if len(self.counts) > limits.LEVELS:
            raise DataError(
                f"'{self.label}' has more than {limits.LEVELS:,} levels, which is the limit. If it "
                f"is an identifier, leave it out of the formula, as in '. - {self.label}'."
            )
        return self


def _numbers_of(node: Node, state: dict[str, Any], weights: str | None, table: Table) -> Floats:
    return numbers(Evaluation(table, state).argument(node))[counted_rows(table, weights)]


def _count_expression(
    node: Node, state: dict[str, Any], weights: str | None, table: Table
) -> LevelCounts:
    if isinstance(node, Name):
        column = table.factor(node.name)
    else:
        column = to_factor(Evaluation(table, state).argument(node))
    return LevelCounts.of(str(node), column[counted_rows(table, weights)])


def _count_column(name: str, table: Table) -> LevelCounts:
    return LevelCounts.of(str(Name(name)), table.factor(name))


class BlockEvaluation(Evaluation):
    """One block under the state of all. Whether text is stray was settled over all of them."""

    def __init__(self, state: dict[str, Any] | None, table: Table) -> None:
        super().__init__(table, state, training=True)

    def refuse_stray_text(self, name: str, column: Factor) -> None:
        pass
