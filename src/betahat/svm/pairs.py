"""One-against-one classification: a decision for each pair of classes, positive for the later."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.data.factor import Level, level_names
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.progress import progress
from betahat.runtime.threads import parallel_map, row_ranges

MOST_CLASSES = 1000
_BLOCK_DECISIONS = 1 << 20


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


def level_pairs(classes: Sequence[Level] | None) -> list[tuple[Level, Level]]:
    return [(classes[i], classes[j]) for i, j in class_pairs(len(classes))] if classes else []


def by_pair(classes: Sequence[Level] | None, values: list[Any]) -> Any:
    """The one value, or a dict of several."""
    return values[0] if len(values) == 1 else dict(zip(level_pairs(classes), values, strict=True))


def plane_dicts(classes: Sequence[Level] | None, names: Sequence[str], planes: Floats) -> Any:
    """`planes` has, for each pair, an intercept and then a weight for each name."""
    terms = ("(Intercept)", *names)
    return by_pair(classes, [dict(zip(terms, plane, strict=True)) for plane in planes.tolist()])


def plane_table(
    classes: Sequence[Level] | None, names: Sequence[str], planes: Floats
) -> pl.DataFrame:
    table = {"term": ["(Intercept)", *names] * len(planes), "estimate": planes.ravel()}
    if len(planes) == 1:
        return pl.DataFrame(table)
    pairs = np.array([level_names(pair) for pair in level_pairs(classes)])
    negative, positive = pairs.repeat(len(names) + 1, axis=0).T
    return pl.DataFrame({"negative": negative, "positive": positive, **table})


def in_blocks(work: Callable[[Floats], Array], points: Floats, pairs: int, rows: int) -> Array:
    """`work(points)`, at most `rows` at a time, since each has a value for every pair."""
    with progress("Predicting", len(points)) as advance:

        def one_block(span: tuple[int, int]) -> Array:
            finished = work(points[slice(*span)])
            advance(len(finished))
            return finished

        size = min(rows, _BLOCK_DECISIONS // pairs)
        return np.concatenate(parallel_map(one_block, row_ranges(len(points), size)))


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
