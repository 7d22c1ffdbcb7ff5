"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone 1984, chapter 3)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.limits import require_room
from betahat.runtime.records import Record, require
from betahat.trees.depthwise.node import TreeResponse
from betahat.trees.nodes import Ensemble
from betahat.trees.rules import sum_upwards

# Complexities this close, in proportion, are equal but for rounding.
_TOLERANCE = 1e-10
# A split with those that it has absorbed: their fall in risk, their number, the ratio of the two;
# and the branches below it in a heap.
_LINK = np.dtype(
    [("fall", "f8"), ("splits", "i8"), ("price", "f8"), ("left", "i8"), ("right", "i8")]
)


@dataclass(frozen=True, eq=False, kw_only=True)
class NodeFigures(Record, tag="tree.node_figures"):
    """What the training rows say of each node of one tree."""

    rows: Ints
    weights: Floats
    # The mean, or each class's share.
    means: Floats
    # The sum of squared errors, or of classes the weight misclassified or the summed log loss.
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
    tree: Ensemble,
    gains: Floats,
    leaves: Codes,
    target: TreeResponse,
    weights: Floats,
    log_loss: bool = False,
) -> NodeFigures:
    """From each row's leaf. Rows of weight zero do not count."""
    count = len(tree.values)
    sizes = np.column_stack([np.bincount(leaves, w, count) for w in (weights > 0, weights)])
    rows, totals = sum_upwards(tree.children, sizes).T
    by_kind = partial(_measure_classes, log_loss=log_loss) if target.classes else _measure_numbers
    means, risks, falls = by_kind(tree, leaves, target, weights, totals)
    links = np.zeros(count, dtype=_LINK)
    links["fall"] = falls * ~tree.is_leaf
    _weakest_links(tree.children, links)
    return NodeFigures(
        rows=rows.astype(np.int64),
        weights=totals.copy(),
        means=means,
        risks=risks,
        gains=np.where(tree.is_leaf, 0, gains),
        complexities=links["price"] / (risks[0] or 1),
    )


def _measure_classes(
    tree: Ensemble,
    leaves: Codes,
    target: TreeResponse,
    weights: Floats,
    totals: Floats,
    log_loss: bool,
) -> tuple[Floats, Floats, Floats]:
    """Each node's shares and risk, and each split's fall in risk."""
    cells = leaves * np.int64(target.classes) + target.response.astype(np.int64)
    require_room(len(totals), target.classes)
    by_leaf = np.bincount(cells, weights, len(totals) * target.classes).reshape(len(totals), -1)
    by_class = sum_upwards(tree.children, by_leaf)
    shares = by_class / totals[:, None]
    risks = (
        (by_class * _surprise(shares)).sum(axis=1) if log_loss else totals - by_class.max(axis=1)
    )
    falls = risks - risks[tree.children] - risks.take(tree.children + 1, mode="clip")
    return shares, risks, np.where(falls < _TOLERANCE * totals, 0, falls)


def _surprise(shares: Floats) -> Floats:
    return -np.log(np.maximum(shares, 1e-15))


def _measure_numbers(
    tree: Ensemble, leaves: Codes, target: TreeResponse, weights: Floats, totals: Floats
) -> tuple[Floats, Floats, Floats]:
    """The same, from differences of means, so that a large mean costs no digits."""
    origin, left = tree.values[leaves[0]], tree.children
    right = left + ~tree.is_leaf
    by_leaf = totals * (np.where(tree.is_leaf, tree.values, origin) - origin)
    means = np.where(tree.is_leaf, tree.values, origin + sum_upwards(left, by_leaf) / totals)
    falls = np.square(means[left] - means[right]) * totals[left] * totals[right] / totals
    errors = weights * np.square(target.response - tree.values[leaves])
    risks = sum_upwards(left, np.bincount(leaves, errors, len(totals)) + falls)
    return means[:, None], risks, falls


@helper
def _merge(first: int, second: int, links: Array) -> int:
    """Merge two skew heaps of splits, greatest price on top. 0 is the empty heap."""
    top = last = 0
    while first or second:
        if first == 0 or (second and links[second].price > links[first].price):
            first, second = second, first
        if last:
            links[last].left = first
        top, last = top or first, first
        if second == 0:
            break
        link = links[last]
        first, link.right, link.left = link.right, link.left, 0
    return top


@kernel(allocates=False, unroll=False)
def _weakest_links(children: Codes, links: Array) -> None:
    """Find the price of a leaf at which each split stops paying.

    A split that gains less than one below it stands or falls with that one. So from the bottom up,
    each split absorbs its best descendants while they raise its mean gain.
    """
    for node in range(len(children) - 1, -1, -1):
        left = children[node]
        if left:
            # Each child that is a split heads the heap of the splits that it has not absorbed.
            first, second = left * (children[left] > 0), (left + 1) * (children[left + 1] > 0)
            link, heap = links[node], _merge(first, second, links)
            link.splits = 1
            while heap and links[heap].price * link.splits > link.fall:
                link.fall += links[heap].fall
                link.splits += links[heap].splits
                heap = _merge(links[heap].left, links[heap].right, links)
            link.price, link.left = link.fall / link.splits, heap
    for node in range(len(children)):
        for child in range(children[node], children[node] + 2 * (children[node] > 0)):
            links[child].price = min(links[child].price, links[node].price)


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


def nested_sequence(tree: Ensemble, figures: NodeFigures, least: float) -> Floats:
    """From the root alone downwards, each tree's least `cp`, its splits and its relative risk."""
    steps = np.unique(figures.complexities[figures.complexities > least])[::-1]
    distinct = np.append(True, steps[1:] * (1 + _TOLERANCE) < steps[:-1])[: len(steps)]
    steps = np.append(steps[distinct], least)
    leaves = sum_over_leaves(tree, figures, np.ones(len(figures.risks)), steps)
    risks = sum_over_leaves(tree, figures, figures.risks, steps)
    return np.column_stack([steps, leaves - 1, np.maximum(risks, 0) / (figures.risks[0] or 1)])


def sum_over_leaves(tree: Ensemble, figures: NodeFigures, values: Floats, cps: Floats) -> Floats:
    """For each of the descending `cps`, the sum of `values` over the pruned tree's leaves."""
    splits = np.flatnonzero(tree.children)
    left = tree.children[splits]
    changes = values[left] + values[left + 1] - values[splits]
    first = np.searchsorted(-cps * (1 + _TOLERANCE), -figures.complexities[splits], side="right")
    return values[0] + np.cumsum(np.bincount(first, changes, len(cps) + 1))[:-1]


def held_out_losses(
    tree: Ensemble, figures: NodeFigures, leaves: Codes, y: Floats, weights: Floats, log_loss: bool
) -> Floats:
    """For each node as a leaf, the weighted sum of these rows' losses, and of their squares."""
    said = figures.means[:, 0] if figures.means.shape[1] == 1 else figures.means.argmax(axis=1)
    parents = np.zeros(len(said), dtype=np.int64)
    splits = np.flatnonzero(tree.children)
    parents[tree.children[splits]] = parents[tree.children[splits] + 1] = splits
    sums, nodes = np.zeros((2, len(said))), leaves.astype(np.int64)
    while len(nodes):
        if figures.means.shape[1] == 1:
            losses = np.square(y - said[nodes])
        else:
            losses = (
                _surprise(figures.means[nodes, y.astype(int)]) if log_loss else y != said[nodes]
            )
        np.add.at(sums[0], nodes, weights * losses)
        np.add.at(sums[1], nodes, weights * losses * losses)
        below_root = nodes > 0
        nodes, y, weights = parents[nodes[below_root]], y[below_root], weights[below_root]
    return sums
