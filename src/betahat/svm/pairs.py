"""One-against-one classification: a decision for each pair of classes, positive for the later."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.core.points import PointEncoding, averaged_over_levels
from betahat.data.factor import Level, level_names
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.progress import progress
from betahat.runtime.threads import parallel_map, row_ranges

MOST_CLASSES = 1000
_BLOCK_ROWS, _LINEAR_BLOCK_ROWS, _BLOCK_DECISIONS = 1024, 16_384, 1 << 20


def require_few_classes(classes: int) -> None:
    if classes > MOST_CLASSES:
        raise DataError(
            f"This model makes a fit for each pair of classes, and takes at most "
            f"{MOST_CLASSES:,} classes, not {classes:,}."
        )


def class_pairs(classes: int) -> list[tuple[int, int]]:
    """In the order of the decisions. Regression has one, as two classes do."""
    count = max(classes, 2)
    return [(first, second) for first in range(count) for second in range(first + 1, count)]


class PairwiseFit(Fit):
    """A decision value is positive for the later class of its pair."""

    @property
    def _encoding(self) -> PointEncoding:
        raise NotImplementedError

    def _planes(self) -> Floats:
        """For each pair, its intercept and its weights in the columns' own units."""
        raise NotImplementedError

    def _decisions(self, points: Floats) -> Floats:
        """A row per point, and a column per pair. It may change the points."""
        raise NotImplementedError

    @property
    def _is_linear(self) -> bool:
        return True

    @property
    def pairs(self) -> list[tuple[Level, Level]]:
        """The negative and positive class of each decision: the columns of `type="link"`."""
        classes = self.classes
        return [(classes[i], classes[j]) for i, j in class_pairs(len(classes))] if classes else []

    @property
    def coef(self) -> Any:
        """A linear boundary's weights by term. With several pairs, such a dict for each."""
        terms, planes = ("(Intercept)", *self._encoding.names), self._planes().tolist()
        return self._by_pair([dict(zip(terms, plane, strict=True)) for plane in planes])

    def _by_pair(self, values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self.pairs, values, strict=True))

    def tidy(self) -> pl.DataFrame:
        terms, planes = ["(Intercept)", *self._encoding.names], self._planes()
        table = {"term": terms * len(planes), "estimate": planes.ravel()}
        if len(planes) == 1:
            return pl.DataFrame(table)
        pairs = np.array([level_names(pair) for pair in self.pairs])
        negative, positive = pairs.repeat(len(terms), axis=0).T
        return pl.DataFrame({"negative": negative, "positive": positive, **table})

    def _decide(self, frame: Frame, finish: Callable[[Floats], Array] = np.asarray) -> Array:
        if not frame.unseen:
            return self._decide_as_given(frame, finish)
        # A linear boundary predicts so quickly that it can try many more levels.
        most = 1024 if self._is_linear else 64
        return finish(averaged_over_levels(frame, self._decide_as_given, most))

    def _decide_as_given(
        self, frame: Frame, finish: Callable[[Floats], Array] = np.asarray
    ) -> Array:
        """A block of rows at a time, since each has a value for every pair."""
        points, pairs = self._encoding.points(frame), math.comb(len(self.classes or ()), 2)
        with progress("Predicting", len(points)) as advance:

            def one_block(span: tuple[int, int]) -> Array:
                finished = finish(self._decisions(points[slice(*span)]))
                advance(len(finished))
                return finished

            rows = _LINEAR_BLOCK_ROWS if self._is_linear else _BLOCK_ROWS
            size = min(rows, _BLOCK_DECISIONS // max(pairs, 1))
            return np.concatenate(parallel_map(one_block, row_ranges(len(points), size)))

    def _link(self, frame: Frame) -> Floats:
        values = self._decide(frame)
        return values if values.shape[1] > 1 else values[:, 0]

    def _classify(self, frame: Frame, **options: Any) -> Codes:
        return self._decide(frame, partial(vote, classes=len(self.classes or ())))


def vote(decisions: Floats, classes: int) -> Codes:
    """The class that wins most of its pairs; of several, the first."""
    wins, start = np.zeros((classes, len(decisions)), dtype=np.int32), 0
    later_wins = np.ascontiguousarray(decisions.T > 0)
    for code in range(classes - 1):
        against = later_wins[start : start + classes - 1 - code]
        wins[code] += len(against) - against.sum(axis=0, dtype=np.int32)
        wins[code + 1 :] += against
        start += len(against)
    return wins.argmax(axis=0).astype(np.int32)
