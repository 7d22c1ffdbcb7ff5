"""The rows of a linear problem, seen only through sums over batches.

A solver written against `Rows` does not know whether its batches are in memory, in files or on
other machines. For that, what it passes in must pickle: module-level functions and `partial`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.layout import Layout
from betahat.runtime.arrays import Floats
from betahat.runtime.folding import folded

Measure = TypeVar("Measure")
Sums = TypeVar("Sums", bound=tuple[Any, ...])
ResidualType: TypeAlias = Literal["deviance", "pearson", "working", "response"]

_CENTRE_ROWS = 256


@dataclass(frozen=True, eq=False)
class Batch:
    design: Design
    y: Floats
    weights: Floats | None = None
    offset: Floats | None = None
    # For `cbind(successes, failures)`; they are also a factor of `weights`.
    trials: Floats | None = None

    @classmethod
    def of(cls, frame: Frame, design: Design | None = None) -> "Batch":
        """With the frame's own design, unless another is given."""
        y, weights = frame.means()
        trials = frame.y.sum(axis=1) if frame.blueprint.response_kind == "trials" else None
        return cls(design or frame.design, y, weights, frame.offset, trials)

    def rows(self, start: int, stop: int) -> "Batch":
        optional = (self.weights, self.offset, self.trials)
        sliced = (None if values is None else values[start:stop] for values in optional)
        return Batch(self.design.rows(start, stop), self.y[start:stop], *sliced)

    def predictor(self, coefficients: Floats) -> Floats:
        """X b plus the offset; a row of them for each row of coefficients."""
        values = self.design.times(coefficients.T).T
        if self.offset is not None:
            values += self.offset
        return values

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def reduce(
        self, measure: Callable[["Batch"], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        """Measure parts of this batch in parallel, and combine the results in the rows' order."""
        if len(parts := self.design.batches()) == 1:
            return measure(self)
        return folded(lambda part: measure(self.rows(*part)), parts, combine)


def row_weights(batch: Batch) -> Floats:
    """The weights, or ones if there are none."""
    return np.ones(len(batch.y)) if batch.weights is None else batch.weights


def log_odds_offset(offset: Floats) -> Floats:
    """From one column for all classes but the baseline, or from a column for every class."""
    return offset[:, None] if offset.ndim == 1 else offset[:, 1:] - offset[:, :1]


# Gives a batch's weights and response.
WeightedResponse: TypeAlias = Callable[[Batch], tuple[Floats | None, Floats]]


class BatchSource(Protocol):
    def reduce(
        self, measure: Callable[[Batch], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure: ...


@dataclass(frozen=True, eq=False)
class Rows:
    """Every batch comes with `shift` subtracted from its design."""

    source: BatchSource
    layout: Layout
    height: int
    shift: Floats
    changes: tuple[Callable[[Batch], Batch], ...] = ()

    @classmethod
    def of(cls, frame: Frame) -> "Rows":
        batch, typical = Batch.of(frame), frame
        if batch.weights is not None and not batch.weights.all():
            # A row of no weight may hold anything, so it has no say in the centre.
            counted = np.flatnonzero(batch.weights)
            typical = frame.take(counted[:: len(counted) // _CENTRE_ROWS + 1])
        return cls(batch, frame.design.layout, frame.height, typical.design.centering())

    @classmethod
    def of_batch(cls, batch: Batch) -> "Rows":
        """Under the shift that its design has."""
        return cls(batch, batch.design.layout, len(batch.y), batch.design.shift)

    def reduce(
        self, measure: Callable[[Batch], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        return self.source.reduce(partial(_measure, self.changes, self.shift, measure), combine)

    def total(self, measure: Callable[[Batch], Sums]) -> Sums:
        """The sum over batches of each item of a tuple."""
        return self.reduce(measure, add_sums)

    def changed(self, change: Callable[[Batch], Batch]) -> "Rows":
        """The same rows with, say, another offset."""
        return replace(self, changes=(*self.changes, change))

    def unshifted(self) -> "Rows":
        return replace(self, shift=np.zeros_like(self.shift))

    def null_model(self, intercept: bool) -> "Rows":
        """The same rows with an intercept alone, or with no column."""
        layout = Layout((), (), intercept)
        null = self.changed(partial(_with_empty_design, layout))
        return replace(null, layout=layout, shift=np.zeros(layout.width))

    def unshift(self, coefficients: Floats) -> Floats:
        """Coefficients for the shifted design, as coefficients for the design itself."""
        result = coefficients.copy()
        result[:1] -= self.shift @ coefficients
        return result

    def shifted(self, coefficients: Floats) -> Floats:
        """The reverse of `unshift`."""
        result = coefficients.copy()
        result[:1] += self.shift @ coefficients
        return result


def _measure(
    changes: tuple[Callable[[Batch], Batch], ...],
    shift: Floats,
    measure: Callable[[Batch], Measure],
    batch: Batch,
) -> Measure:
    for change in changes:
        batch = change(batch)
    design = batch.design.shifted(shift)
    return measure(Batch(design, batch.y, batch.weights, batch.offset, batch.trials))


def add_sums(left: Sums, right: Sums) -> Sums:
    return tuple(a + b for a, b in zip(left, right, strict=True))  # type: ignore[return-value]


def _with_empty_design(layout: Layout, batch: Batch) -> Batch:
    return replace(batch, design=Design(layout, (), batch.design.height))
