"""Passes over the training rows, in memory or streamed, in parts that suit the processor's cache.

The columns of the smooths are many times the size of the data. So they are made anew for each part
in each pass, unless they are few or costly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from betahat.formula.frame import Frame
from betahat.regression.rows import Batch, BatchSource, Measure, Rows, Sums, add_sums
from betahat.runtime.folding import folded
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.smooth.terms import AdditiveTerms

Item = TypeVar("Item")

_PART_ROWS = 16_000
# 32 MB.
_HELD_VALUES = 1 << 22


class Frames(Protocol):
    def reduce(
        self, measure: Callable[[Frame], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure: ...


@dataclass(frozen=True, eq=False)
class Held(Generic[Item]):
    """Frames or batches in memory."""

    items: Sequence[Item]

    def reduce(
        self, measure: Callable[[Item], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        return folded(measure, self.items, combine)


@dataclass(frozen=True, eq=False)
class Counted:
    """Streamed frames without their rows of weight zero, which must not place any knot."""

    frames: Frames

    def reduce(
        self, measure: Callable[[Frame], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        return self.frames.reduce(partial(_measure_counted, measure), combine)


def _measure_counted(measure: Callable[[Frame], Measure], frame: Frame) -> Any:
    """A stream passes over a block's None."""
    frame = frame.counted()
    return measure(frame) if frame.height else None


def parts_of(frame: Frame) -> list[Frame]:
    if frame.height <= _PART_ROWS:
        return [frame]
    ranges = row_ranges(frame.height, _PART_ROWS)
    return [frame.take(np.arange(*part)) for part in ranges]


def total(frames: Frames, measure: Callable[[Frame], Sums]) -> Sums:
    """The sum over the parts of each item of a tuple."""
    return frames.reduce(partial(_by_parts, measure, add_sums), add_sums)


def _by_parts(
    measure: Callable[[Frame], Measure],
    combine: Callable[[Measure, Measure], Measure],
    frame: Frame,
) -> Measure:
    return folded(measure, parts_of(frame), combine)


def batch_of(terms: AdditiveTerms, frame: Frame) -> Batch:
    return Batch.of(frame, terms.design(frame))


@dataclass(frozen=True, eq=False)
class _Expanded:
    frames: Frames
    terms: AdditiveTerms

    def reduce(
        self, measure: Callable[[Batch], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        of_part = partial(_measure_part, self.terms, measure)
        return self.frames.reduce(partial(_by_parts, of_part, combine), combine)


def _measure_part(
    terms: AdditiveTerms, measure: Callable[[Batch], Measure], frame: Frame
) -> Measure:
    return measure(batch_of(terms, frame))


def additive_rows(frames: Frames, terms: AdditiveTerms, parametric: Rows) -> Rows:
    """The rows of the parametric terms, widened by the smooths."""
    width, height = terms.layout.width, parametric.height
    source: BatchSource = _Expanded(frames, terms)
    is_costly = any(margin.dimensions > 1 for each in terms.smooths for margin in each.margins)
    if isinstance(frames, Held) and (is_costly or width * height <= _HELD_VALUES):
        parts = [part for frame in frames.items for part in parts_of(frame)]
        source = Held(parallel_map(partial(batch_of, terms), parts))
    shift = np.pad(parametric.shift, (0, width - len(parametric.shift)))
    return Rows(source, terms.layout, height, shift)
