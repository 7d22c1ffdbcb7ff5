"""What transforms ask about a column, answered exactly in a few passes and bounded memory."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from betahat.data.table import Table
from betahat.formula.bases import gauss_rule, merged_gauss_rules
from betahat.formula.training_rows import Observed
from betahat.runtime.arrays import Floats, Ints
from betahat.streaming.blocks import Stream

# Each pass narrows the range that holds a wanted value by about this factor, shared among them.
_EDGES_PER_PASS = 8192
_LEAST_EDGES = 64


class StreamObserved(Observed):
    """`read` gives a block's values."""

    def __init__(self, stream: Stream, read: Callable[[Table], Floats]) -> None:
        self._stream, self._read = stream, read

    def _reduce(self, measure: Callable[[Floats], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return self._stream.reduce(partial(_of_finite, self._read, measure), combine, "Learning")

    @cached_property
    def _moments(self) -> "_Moments":
        return self._reduce(_Moments.of, _Moments.joined)

    @property
    def count(self) -> int:
        return self._moments.size

    @cached_property
    def mean(self) -> float:
        return self._moments.mean

    @property
    def squares(self) -> float:
        return self._moments.squares

    @property
    def extremes(self) -> tuple[float, float]:
        return self._moments.low, self._moments.high

    def within(self, low: float, high: float) -> Observed:
        return StreamObserved(self._stream, partial(_within, self._read, low, high))

    def centered_points(self, degree: int) -> tuple[Floats, Floats]:
        return self._reduce(
            partial(_block_points, self.mean, degree), partial(merged_gauss_rules, degree)
        )

    def quantiles(self, shares: Floats) -> Floats:
        positions = shares * (self.count - 1)
        below = np.floor(positions)
        ranks = np.concatenate([below, np.ceil(positions)]).astype(np.int64)
        lower, upper = np.split(self._at_ranks(ranks), 2)
        # Rounded as in memory, so that a row tied with a break falls on the same side.
        pairs = zip(lower, upper, positions - below, strict=True)
        return np.array([np.quantile([low, high], share) for low, high, share in pairs])

    def _at_ranks(self, ranks: Ints) -> Floats:
        """The values that sorting would put at these positions.

        Each is bracketed by two values that occur. A pass counts the rows below many edges inside
        the bracket, which then shrinks to the values between two neighbouring edges.
        """
        low, high = (np.full(len(ranks), end) for end in self.extremes)
        while (unsettled := low < high).any():
            brackets = np.unique(np.column_stack([low, high])[unsettled], axis=0)
            steps = np.linspace(0, 1, max(_EDGES_PER_PASS // len(brackets), _LEAST_EDGES))
            edges = np.unique(brackets @ np.array([1 - steps, steps]))
            found = self._reduce(partial(_Ranked.of, edges), _Ranked.joined)
            after = np.searchsorted(found.at_most, ranks[unsettled], side="right")
            high[unsettled] = found.largest_up_to[after]
            low[unsettled] = np.maximum(
                low[unsettled], np.append(-np.inf, found.smallest_past)[after]
            )
        return low


def _of_finite(
    read: Callable[[Table], Floats], measure: Callable[[Floats], object], table: Table
) -> object:
    values = read(table)
    with np.errstate(all="ignore"):
        return measure(values[np.isfinite(values)])


def _within(read: Callable[[Table], Floats], low: float, high: float, table: Table) -> Floats:
    values = read(table)
    return values[(values >= low) & (values <= high)]


class _Moments(NamedTuple):
    size: int = 0
    mean: float = 0.0
    squares: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    @staticmethod
    def of(values: Floats) -> "_Moments":
        seen = Observed(values)
        return (
            _Moments(seen.count, seen.mean, seen.squares, *seen.extremes)
            if seen.count
            else _Moments()
        )

    def joined(self, other: "_Moments") -> "_Moments":
        if not (self.size and other.size):
            return self if self.size else other
        size, gap = self.size + other.size, other.mean - self.mean
        share = other.size / size
        return _Moments(
            size,
            self.mean + gap * share,
            self.squares + other.squares + gap * gap * self.size * share,
            min(self.low, other.low),
            max(self.high, other.high),
        )


class _Ranked(NamedTuple):
    """For each edge, how many values are at most that, and the nearest value on either side."""

    at_most: Ints
    largest_up_to: Floats
    smallest_past: Floats

    @staticmethod
    def of(edges: Floats, values: Floats) -> "_Ranked":
        padded = np.concatenate([[-np.inf], np.sort(values), [np.inf]])
        counts = np.searchsorted(padded[1:-1], edges, side="right")
        return _Ranked(counts, padded[counts], padded[counts + 1])

    def joined(self, other: "_Ranked") -> "_Ranked":
        return _Ranked(
            self.at_most + other.at_most,
            np.maximum(self.largest_up_to, other.largest_up_to),
            np.minimum(self.smallest_past, other.smallest_past),
        )


def _block_points(mean: float, degree: int, values: Floats) -> tuple[Floats, Floats]:
    return gauss_rule(values - mean, np.ones(len(values)), degree)
