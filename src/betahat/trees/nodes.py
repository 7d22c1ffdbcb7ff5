"""The node format of every tree, forest and boosted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from betahat.runtime.arrays import Array, Bools, Codes, Floats, Ints
from betahat.runtime.intrinsics import index
from betahat.runtime.kernel import helper
from betahat.runtime.records import Record, require

# The low bits of a split's code. The rest is its feature.
NOMINAL = 1
MISSING_RIGHT = 2
FEATURE_SHIFT = 2


class Nodes(NamedTuple):
    """The arrays that kernels read and write; see `Ensemble`."""

    children: Codes
    codes: Codes
    values: Floats
    subsets: Array
    shares: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble(Record, tag="tree.nodes"):
    """Any number of trees, end to end. A tree's root is its first node, and children follow.

    A numeric split sends a row right if its number is at least the node's value. A nominal split
    does so if, counting from the node's value, bit `code + 1` of `subsets` is set.
    """

    # Tree t has the nodes from starts[t] up to starts[t + 1].
    starts: Ints
    # The left child, counted from the tree's root; the right child is next to it. 0 for a leaf.
    children: Codes
    # Of a split: its feature and flags. Of a leaf: its line in `shares`.
    codes: Codes
    # Of a split: its threshold, or where its bits start. Of a leaf: its prediction.
    values: Floats
    subsets: Array
    # With three or more classes, the leaves' class shares, starting with a pure line per class.
    shares: Floats

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.children, self.codes, self.values, self.subsets, self.shares)

    @cached_property
    def is_leaf(self) -> Bools:
        return self.children == 0

    def trees(self, first: int, stop: int) -> Self:
        """A view of some of the trees."""
        nodes = slice(self.starts[first], self.starts[stop])
        return replace(
            self,
            starts=self.starts[first : stop + 1] - self.starts[first],
            children=self.children[nodes],
            codes=self.codes[nodes],
            values=self.values[nodes],
        )

    def gain_by_feature(self, gains: Floats, features: int) -> Floats:
        """Add up a figure of each split."""
        splits = np.flatnonzero(self.children > 0)
        totals = np.bincount(self.codes[splits] >> FEATURE_SHIFT, gains[splits], features)
        return totals.astype(np.float64)

    def check(self) -> None:
        count, starts = self.values.size, self.starts
        require(self.values.shape == self.children.shape == self.codes.shape == (count,), "nodes")
        require(starts.ndim == 1 and len(starts) > 0 and starts[0] == 0, "trees")
        require(starts[-1] == count and (starts[1:] > starts[:-1]).all(), "trees")
        require(self.subsets.dtype == np.uint8 and self.subsets.ndim == 1, "subsets")
        require(self.shares.ndim == 2 and np.isfinite(self.shares).all(), "shares")
        splits = np.flatnonzero(~self.is_leaf)
        splits_by_tree = np.diff(np.searchsorted(splits, starts))
        left = np.repeat(starts[:-1], splits_by_tree) + self.children[splits]
        stops = np.repeat(starts[1:], splits_by_tree)
        require(((left > splits) & (left + 1 < stops)).all(), "children")
        # With just as many links as nodes, every node that is reached is reached once.
        reached = np.zeros(count, dtype=np.bool_)
        reached[starts[:-1]] = reached[left] = reached[left + 1] = True
        require(reached.all() and count == len(self) + 2 * len(splits), "children")
        require(self.codes.min(initial=0) >= 0 and not np.isnan(self.values).any(), "nodes")
        require(not (np.isinf(self.values) & self.is_leaf).any(), "leaves")
        if self.shares.size:
            require(len(self.shares) >= self.shares.shape[1], "shares")
            require(self.greatest_leaf_code() < len(self.shares), "leaves")

    def greatest_leaf_code(self) -> int:
        return int((self.codes * self.is_leaf).max(initial=0))

    def check_against(self, levels: Ints, classes: int) -> None:
        """Require that the trees suit features with these `level_counts`, and so many shares."""
        require(self.shares.shape[1] == (classes if classes > 2 else 0), "classes")
        require((len(self.shares) > 0) == (classes > 2), "shares")
        splits = np.flatnonzero(~self.is_leaf)
        codes = self.codes[splits]
        require(codes.max(initial=-1) >> FEATURE_SHIFT < len(levels), "features")
        counts, nominal = levels.take(codes >> FEATURE_SHIFT), codes & NOMINAL > 0
        require(np.array_equal(counts > 0, nominal), "kinds of split")
        bits = self.values[splits[nominal]]
        require(((bits >= 0) & (bits + counts[nominal] < 8 * len(self.subsets))).all(), "splits")


@helper
def one_tree(nodes: Nodes, starts: Ints, number: int) -> Nodes:
    own = slice(starts[number], starts[number + 1])
    return Nodes(
        nodes.children[own], nodes.codes[own], nodes.values[own], nodes.subsets, nodes.shares
    )


@helper
def split_code(feature: int, nominal: bool, missing_right: bool) -> int:
    return feature << FEATURE_SHIFT | NOMINAL * nominal | MISSING_RIGHT * missing_right


@helper
def has_bit(bits: Array, position: int) -> int:
    return (bits[index(position >> 3)] >> (position & 7)) & 1


def as_prediction(means: Floats, classes: int) -> Floats:
    """A mean per row, or a column per class, from what trees hold: of two, the second's share."""
    if classes > 2:
        return means
    return np.column_stack([1 - means, means]) if classes else means.ravel()


def pure_shares(classes: int) -> Floats:
    """The lines that `Ensemble.shares` starts with."""
    return np.eye(classes if classes > 2 else 0)


class EnsembleBuilder:
    """Puts so many trees end to end as they come, so that a forest is never in memory twice."""

    def __init__(self, trees: int) -> None:
        self._trees, self._starts = trees, [0]
        self._by_node: list[Array] = [
            np.empty(0, kind) for kind in (np.int32, np.int32, np.float64)
        ]
        self._subsets: list[Array] = []
        self._shares: list[Array] = []
        self._bits = self._lines = 0

    def add(self, part: Nodes, starts: Sequence[int] | Ints) -> None:
        """Some trees, with the `starts` that an `Ensemble` of them has."""
        children, codes, values, subsets, shares = part
        classes, first = shares.shape[1], self._starts[-1]
        if len(subsets):
            values = values + self._bits * ((children > 0) & (codes & NOMINAL > 0))
        if len(shares) > classes:
            codes = codes + self._lines * ((children == 0) & (codes >= classes))
        self._starts += [first + start for start in starts[1:]]
        stop = self._starts[-1]
        for at, array in enumerate((children, codes, values)):
            if stop > len(held := self._by_node[at]):
                # A quarter more than the trees so far suggest. Pages never written cost nothing.
                room = int(1.25 * stop * self._trees / (len(self._starts) - 1))
                self._by_node[at] = np.empty(room, held.dtype)
                self._by_node[at][:first] = held[:first]
            self._by_node[at][first:stop] = array
        self._subsets.append(subsets)
        # Every part starts with the same pure lines.
        self._shares.append(shares[classes:].copy() if self._shares else shares)
        self._bits, self._lines = self._bits + 8 * len(subsets), self._lines + len(shares) - classes

    def ensemble(self) -> Ensemble:
        children, codes, values = (array[: self._starts[-1]] for array in self._by_node)
        return Ensemble(
            starts=np.array(self._starts, dtype=np.int64),
            children=children,
            codes=codes,
            values=values,
            subsets=np.concatenate(self._subsets),
            shares=np.concatenate(self._shares),
        )
