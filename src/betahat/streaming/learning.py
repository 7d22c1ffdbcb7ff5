"""Training on a stream: the blueprint that `learn` would give if all the rows were in memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.data.table import Data, Table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.contrasts import Contrast
from betahat.formula.evaluate import Evaluation
from betahat.formula.frame import Frame, read_weights, replay
from betahat.formula.inverse import with_signs
from betahat.formula.learn import (
    assemble,
    bind_levels,
    count_dropped,
    formula_terms,
    learn_variable,
    no_weight,
    refuse_useless_factors,
    required_names,
    terms_nodes,
    usable_rows,
    weight_by_level,
)
from betahat.formula.refusals import UnusableError, naming_all_refusals
from betahat.formula.stray_text import refuse_words, stray_levels
from betahat.formula.syntax import Name, Node
from betahat.formula.terms import formula_text
from betahat.formula.weights import weight_names
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.streaming.blocks import Measure, Stream, as_stream
from betahat.streaming.evaluation import BlockEvaluation, LevelCounts, StreamEvaluation
from betahat.streaming.response_sample import ResponseSample, sample_frame


@dataclass(frozen=True, eq=False)
class StreamFrame:
    """What is known of a stream before a model is fitted to it."""

    stream: Stream
    blueprint: Blueprint
    weights: str | None
    keep_missing: bool
    # The usable rows, and those of them that carry any weight.
    height: int
    nobs: int
    dropped: Dropped
    # A few rows that show the response's kind, without predictors. None if the formula has no
    # response.
    response: Frame | None

    def reduce(
        self, measure: Callable[[Frame], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        """One pass over the usable rows, as a frame for each block that has any."""
        return self.stream.reduce(
            partial(_measure_frame, self._replay, measure), combine, "Fitting"
        )

    def first_frame(self) -> Frame:
        """The first block in which some row has weight."""
        for frame in map(self._replay, self.stream.tables()):
            if frame.height and ((weights := frame.means()[1]) is None or weights.any()):
                return frame
        raise no_weight(self.weights)

    @property
    def _replay(self) -> Callable[[Table], Frame]:
        options = {"keep_missing": self.keep_missing, "weights": self.weights}
        return partial(replay, self.blueprint, with_response=True, **options)  # type: ignore[arg-type]


def _measure_frame(
    to_frame: Callable[[Table], Frame], measure: Callable[[Frame], Measure], table: Table
) -> Measure | None:
    frame = to_frame(table)
    return measure(frame) if frame.height else None


def learn_stream(
    formula: str,
    stream: Stream,
    *,
    weights: str | None = None,
    keep_missing: bool = False,
    contrasts: Mapping[str, Contrast] | None = None,
) -> StreamFrame:
    """Transforms learn from their own columns first. Then one pass counts rows and levels."""
    attempt, empty = partial(_learn_stream, stream, weights, keep_missing, contrasts), stream.empty
    return naming_all_refusals(attempt, formula, lambda text: formula_terms(text, empty, weights))


def _learn_stream(
    stream: Stream,
    weights: str | None,
    keep_missing: bool,
    contrasts: Mapping[str, Contrast] | None,
    formula: str,
) -> StreamFrame:
    empty = stream.empty
    terms = formula_terms(formula, empty, weights)
    nodes, count = terms_nodes(terms), len(terms.variables)
    # A misspelt name must not wait for the passes of the terms before it.
    read_weights(weights, empty)
    empty.columns([node.name for node in nodes if isinstance(node, Name)])
    variables = [learn_variable(node, empty, _begin(node, stream, weights))[0] for node in nodes]
    if terms.response:
        variables[-1] = with_signs(variables[-1], StreamEvaluation(stream, empty, weights))
    used = [name for variable in variables for name in variable.columns]
    stream = stream.select([*used, *weight_names(weights)])
    plan = _CountingPass(
        nodes, variables, weights, count if keep_missing else 0, bool(terms.response)
    )
    found = stream.reduce(plan.row_counts, _RowCounts.joined, "Counting")

    names, reasons = required_names(variables, weights), {}
    for name, counts in found.texts.items():
        try:
            if words := stray_levels(counts.tally()):
                stream.select([name]).each(partial(refuse_words, name, words), lambda _: None)
        except DataError as error:
            if name not in names[:count]:
                raise
            reasons[names.index(name)] = str(error)
    if reasons:
        raise UnusableError(list(reasons.values()), list(reasons))
    dropped = count_dropped(names, found.gaps, found.height, found.kept, count)
    if weights is not None and not found.weighted:
        raise no_weight(weights)
    tallies = {position: counts.tally() for position, counts in found.levels.items()}
    for position, tally in tallies.items():
        totals = found.level_weights.get(position)
        variables[position] = bind_levels(variables[position], tally, totals)
    refuse_useless_factors(variables[:count], tallies, dropped, found.height, keep_missing)
    blueprint = assemble(terms, variables, contrasts)
    sample = (found.sample or tallies[len(nodes) - 1]) if terms.response else None
    return StreamFrame(
        stream.with_height(found.height),
        blueprint,
        weights,
        keep_missing,
        found.kept,
        found.observations,
        dropped,
        None if sample is None else sample_frame(blueprint, sample, weights is not None),
    )


def _begin(node: Node, stream: Stream, weights: str | None) -> Callable[[Table], Evaluation]:
    """A bare column needs no pass of its own: the pass that counts the rows looks at its text."""
    is_bare = isinstance(node, Name)
    return (
        partial(BlockEvaluation, None)
        if is_bare
        else partial(StreamEvaluation, stream, weights=weights)
    )


def response_frame(formula: str, data: Data) -> Frame:
    """A few rows of the response, which show what kind it is."""
    stream = as_stream(data)
    response = formula_terms(formula, stream.empty).response
    frame = learn_stream(formula_text(response, [], True), stream).response
    if frame is None:
        raise DataError("The formula needs a response to the left of '~', as in 'y ~ x'.")
    return frame


@dataclass
class _RowCounts:
    """The counts of some consecutive rows."""

    height: int
    kept: int
    # Kept rows whose weight is not zero, and those of them that also have trials.
    weighted: int
    observations: int
    gaps: Counter[int]
    # Each factor among the kept rows, by its position, and each text column among all rows.
    levels: dict[int, LevelCounts]
    texts: dict[str, LevelCounts]
    sample: ResponseSample | None
    # Each factor's total weight by level; empty if the rows have no weights.
    level_weights: dict[int, Counter[str]]

    def joined(self, other: "_RowCounts") -> "_RowCounts":
        sample = self.sample
        if other.sample is not None:
            later = other.sample._replace(rows=other.sample.rows + self.height)
            sample = later if sample is None else sample.joined(later)
        return _RowCounts(
            self.height + other.height,
            self.kept + other.kept,
            self.weighted + other.weighted,
            self.observations + other.observations,
            self.gaps + other.gaps,
            {key: counts.joined(other.levels[key]) for key, counts in self.levels.items()},
            {key: counts.joined(other.texts[key]) for key, counts in self.texts.items()},
            sample,
            {key: totals + other.level_weights[key] for key, totals in self.level_weights.items()},
        )


class _CountingPass(NamedTuple):
    nodes: list[Node]
    variables: list[Variable]
    weights: str | None
    first_required: int
    has_response: bool

    def row_counts(self, table: Table) -> _RowCounts:
        columns = [
            learn_variable(node, table, partial(BlockEvaluation, variable.state))[1]
            for node, variable in zip(self.nodes, self.variables, strict=True)
        ]
        weights = read_weights(self.weights, table)
        names = required_names(self.variables, self.weights)
        kept, gaps = usable_rows(names, columns, weights, table, self.first_required)
        rows: Ints | slice = slice(None) if kept is None else kept
        factors = {at: column for at, column in enumerate(columns) if isinstance(column, Factor)}
        labels = [variable.label for variable in self.variables]
        weights = (np.ones(table.height) if weights is None else weights)[rows]
        response = columns[-1][rows] if self.has_response else None
        sample = _sample(response, weights, np.arange(table.height)[rows])
        has_trials = isinstance(response, np.ndarray) and response.shape[1:] == (2,)
        return _RowCounts(
            table.height,
            len(weights),
            int(np.count_nonzero(weights)),
            int(np.count_nonzero(weights * response.sum(axis=1) if has_trials else weights)),  # type: ignore[union-attr]
            Counter(gaps),
            {at: LevelCounts.of(labels[at], column[rows]) for at, column in factors.items()},
            {
                names[at]: LevelCounts.of(labels[at], column)
                for at, column in factors.items()
                if self.variables[at].state is None and not column.declared
            },
            sample,
            {
                at: Counter(weight_by_level(column[rows], weights))
                for at, column in factors.items()
                if self.weights is not None
            },
        )


def _sample(response: Column | None, weights: Floats, rows: Ints) -> ResponseSample | None:
    if not isinstance(response, np.ndarray) or not len(rows):
        return None
    return ResponseSample(response.reshape(len(rows), -1), weights, rows).of_response()
