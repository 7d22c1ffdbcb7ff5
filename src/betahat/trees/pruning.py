"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone 1984, chapter 3)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.records import Record, require
from betahat.trees.depthwise.node import Target
from betahat.trees.nodes import Ensemble
from betahat.trees.rules import sum_upwards

# Complexities this close, in proportion, are equal but for rounding.
_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False, kw_only=True)
class NodeFigures(Record):
    """What the training rows say of each node of one tree."""

    rows: Ints
    weights: Floats
    # The mean, or each class's share.
    means: Floats
    # The sum of squared errors, or the weight misclassified.
    risks: Floats
    gains: Floats
    # The `cp` from which the node is a leaf. It never rises on the way down.
    complexities: Floats

    def take(self, nodes: Ints) -> Self:
        return type(self)(**{name: values[nodes] for name, values in vars(self).items()})

    def check(self) -> None:
        shape = (len(self.means),)
        require(all(v.shape == shape for v in vars(self).values() if v is not self.means), "nodes")
        require(self.means.ndim == 2 and np.isfinite(self.complexities).all(), "nodes")


def measure(
    tree: Ensemble, gains: Floats, leaves: Codes, target: Target, weights: Floats
) -> NodeFigures:
    """From each row's leaf. Rows of weight zero do not count."""
    count, y = len(tree.values), target.response
    sizes = np.column_stack([np.bincount(leaves, w, count) for w in (weights > 0, weights)])
    rows, totals = sum_upwards(tree.children, sizes).T
    splits = np.flatnonzero(tree.children)
    left = tree.children[splits]
    if target.classes:
        cells = leaves * np.int64(target.classes) + y.astype(np.int64)
        by_leaf = np.bincount(cells, weights, count * target.classes).reshape(count, -1)
        by_class = sum_upwards(tree.children, by_leaf)
        means, risks = by_class / totals[:, None], totals - by_class.max(axis=1)
        falls = risks[splits] - risks[left] - risks[left + 1]
        falls[falls < _TOLERANCE * totals[splits]] = 0
    else:
        origin = tree.values[leaves[0]]
        by_leaf = totals * (np.where(tree.is_leaf, tree.values, origin) - origin)
        means = origin + sum_upwards(tree.children, by_leaf[:, None]) / totals[:, None]
        means[tree.is_leaf, 0] = tree.values[tree.is_leaf]
        risks = np.bincount(leaves, weights * np.square(y - tree.values[leaves]), count)
        gaps = np.square(means[left, 0] - means[left + 1, 0])
        falls = gaps * totals[left] * totals[left + 1] / totals[splits]
    by_node = np.zeros(count)
    by_node[splits] = falls
    if not target.classes:
        _add_falls(tree.children, by_node, risks)
    complexities = np.zeros(count)
    _weakest_links(tree.children, by_node, np.zeros((4, count), dtype=np.int64), complexities)
    return NodeFigures(
        rows=rows.astype(np.int64),
        weights=totals.copy(),
        means=means,
        risks=risks,
        gains=np.where(tree.is_leaf, 0, gains),
        complexities=complexities / (risks[0] or 1),
    )


@kernel(allocates=False)
def _add_falls(children: Codes, falls: Floats, risks: Floats) -> None:
    for node in range(len(children) - 1, -1, -1):
        if children[node]:
            risks[node] = falls[node] + risks[children[node]] + risks[children[node] + 1]


@helper
def _merge(first: int, second: int, links: Ints, keys: Floats) -> int:
    """Merge two skew heaps of nodes, greatest key on top. 0 is the empty heap."""
    top = last = 0
    while first or second:
        if first == 0 or (second and keys[second] > keys[first]):
            first, second = second, first
        if last:
            links[0, last] = first
        top, last = top or first, first
        if second == 0:
            break
        first, links[1, last], links[0, last] = links[1, last], links[0, last], 0
    return top


@kernel(allocates=False)
def _weakest_links(children: Codes, falls: Floats, work: Ints, complexities: Floats) -> None:
    """The price of a leaf at which each split stops paying, given each one's fall in risk.

    A split that gains less than one below it stands or falls with that one. So from the bottom up,
    each split absorbs its best descendants while they raise its mean gain. `falls` is overwritten.
    """
    heaps, sizes = work[2], work[3]
    for node in range(len(children) - 1, -1, -1):
        if children[node]:
            heap = _merge(heaps[children[node]], heaps[children[node] + 1], work, complexities)
            sizes[node] = 1
            while heap and complexities[heap] * sizes[node] > falls[node]:
                falls[node] += falls[heap]
                sizes[node] += sizes[heap]
                heap = _merge(work[0, heap], work[1, heap], work, complexities)
            complexities[node] = falls[node] / sizes[node]
            work[0, node], heaps[node] = heap, node
    for node in range(len(children)):
        for child in range(children[node], children[node] + 2 * (children[node] > 0)):
            complexities[child] = min(complexities[child], complexities[node])


def prune(tree: Ensemble, figures: NodeFigures, cp: float) -> tuple[Ensemble, NodeFigures]:
    """Keep the splits that lower the risk by more than `cp` of the root's, for each leaf added."""
    splits = figures.complexities > cp * (1 + _TOLERANCE)
    left = tree.children[splits]
    kept = np.sort(np.concatenate([[0], left, left + 1]))
    splits, figures = splits[kept], figures.take(kept)
    classes = figures.means.shape[1] if figures.means.shape[1] > 2 else 0
    leaf_codes = classes + np.cumsum(~splits) - 1 if classes else 0
    pruned = replace(
        tree,
        starts=np.array([0, len(kept)]),
        children=np.where(splits, np.searchsorted(kept, tree.children[kept]), 0).astype(np.int32),
        codes=np.where(splits, tree.codes[kept], leaf_codes).astype(np.int32),
        values=np.where(splits, tree.values[kept], figures.means[:, -1]),
        shares=np.vstack([np.eye(classes), figures.means[~splits]]) if classes else tree.shares,
    )
    gains, complexities = figures.gains * splits, figures.complexities * splits
    return pruned, replace(figures, gains=gains, complexities=complexities)


def cp_steps(figures: NodeFigures, least: float) -> Floats:
    """The least `cp` that gives each tree of the nested sequence, from the root alone downwards."""
    steps = np.unique(figures.complexities[figures.complexities > least])[::-1]
    distinct = np.append(True, steps[1:] * (1 + _TOLERANCE) < steps[:-1])[: len(steps)]
    return np.append(steps[distinct], least)


def sum_over_leaves(tree: Ensemble, figures: NodeFigures, values: Floats, cps: Floats) -> Floats:
    """For each of the descending `cps`, the sum of `values` over the pruned tree's leaves."""
    splits = np.flatnonzero(tree.children)
    left = tree.children[splits]
    changes = values[left] + values[left + 1] - values[splits]
    first = np.searchsorted(-cps * (1 + _TOLERANCE), -figures.complexities[splits], side="right")
    return values[0] + np.cumsum(np.bincount(first, changes, len(cps) + 1))[:-1]


def held_out_losses(
    tree: Ensemble, figures: NodeFigures, leaves: Codes, y: Floats, weights: Floats
) -> Floats:
    """For each node as a leaf, the weighted sum of these rows' losses, and of their squares."""
    said = figures.means[:, 0] if figures.means.shape[1] == 1 else figures.means.argmax(axis=1)
    parents = np.zeros(len(said), dtype=np.int64)
    splits = np.flatnonzero(tree.children)
    parents[tree.children[splits]] = parents[tree.children[splits] + 1] = splits
    sums, nodes = np.zeros((2, len(said))), leaves.astype(np.int64)
    while len(nodes):
        losses = np.square(y - said[nodes]) if figures.means.shape[1] == 1 else y != said[nodes]
        np.add.at(sums[0], nodes, weights * losses)
        np.add.at(sums[1], nodes, weights * losses * losses)
        below_root = nodes > 0
        nodes, y, weights = parents[nodes[below_root]], y[below_root], weights[below_root]
    return sums
