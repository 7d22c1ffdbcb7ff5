"""One tree in words, and sums over its nodes."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from betahat.data.factor import number_text
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import listing
from betahat.runtime.kernel import kernel
from betahat.trees.features import Feature
from betahat.trees.nodes import FEATURE_SHIFT, MISSING_RIGHT, Ensemble

_SCHEMA = {
    "node": pl.Int64,
    "parent": pl.Int64,
    "depth": pl.Int64,
    "condition": pl.String,
    "takes_missing": pl.Boolean,
    "leaf": pl.Boolean,
    "term": pl.String,
    "threshold": pl.Float64,
}


def outline(tree: Ensemble, features: Sequence[Feature], max_depth: int | None) -> pl.DataFrame:
    """A row per node in preorder: the branch that leads to it, and the split that it makes."""
    rows: list[tuple[object, ...]] = []
    # The last item holds, for each feature split so far, the codes that can still occur; -1 for
    # a missing value.
    pending: list[tuple[int, int | None, int, str, bool | None, dict[int, list[int]]]]
    pending = [(0, None, 0, "root", None, {})]
    while pending:
        *branch, reachable = pending.pop()
        node, depth = branch[0], branch[2]
        assert isinstance(node, int) and isinstance(depth, int)
        if tree.is_leaf[node]:
            rows.append((*branch, True, None, None))
            continue
        position, value = int(tree.codes[node]) >> FEATURE_SHIFT, float(tree.values[node])
        feature = features[position]
        rows.append((*branch, False, feature.name, None if feature.levels else value))
        if depth == max_depth:
            continue
        codes = reachable.get(position, list(range(-1, len(feature.levels))))
        right = _go_right(tree, node, feature, codes)
        for side in (True, False):
            kept = [code for code, goes in zip(codes, right, strict=True) if goes == side]
            text = _condition(feature, value, side, [code for code in kept if code >= 0])
            child, narrowed = int(tree.children[node]) + side, {**reachable, position: kept}
            pending.append((child, node, depth + 1, text, -1 in kept, narrowed))
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _go_right(tree: Ensemble, node: int, feature: Feature, codes: list[int]) -> list[bool]:
    value = tree.values[node]
    if feature.by_level is not None:
        return (feature.by_level[np.array(codes, dtype=np.int64) + 1] >= value).tolist()
    if not feature.nominal:
        missing_right = bool(tree.codes[node] & MISSING_RIGHT)
        return [missing_right if code < 0 else code >= value for code in codes]
    bits = int(value) + 1 + np.array(codes, dtype=np.int64)
    return (tree.subsets[bits >> 3] >> (bits & 7) & 1 > 0).tolist()


def _condition(feature: Feature, threshold: float, right: bool, codes: list[int]) -> str:
    if threshold == -math.inf or (feature.levels and not codes):
        return f"{feature.name} is {'not ' * (right and threshold == -math.inf)}missing"
    if feature.levels:
        return f"{feature.name} = {listing((feature.levels[code] for code in codes), 12)}"
    return f"{feature.name} {'>=' if right else '<'} {number_text(threshold, 7 + _big(threshold))}"


def _big(number: float) -> int:
    """The further digits that keep a large number's units, such as a time's seconds."""
    return min(max(len(str(int(abs(number)))) - 6, 0), 8)


@kernel(allocates=False, unroll=False)
def _add_children(children: Codes, figures: Floats) -> None:
    for node in range(len(children) - 1, -1, -1):
        for column in range(figures.shape[1] if children[node] else 0):
            left = children[node]
            figures[node, column] += figures[left, column] + figures[left + 1, column]


def sum_upwards(children: Codes, figures: Array) -> Floats:
    """To each node's figure, or line of figures, add those of all its descendants."""
    sums = np.array(figures, dtype=np.float64, order="C")
    _add_children(children, sums.reshape(len(sums), -1))
    return sums
