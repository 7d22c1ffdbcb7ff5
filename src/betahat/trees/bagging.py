"""Many trees, each on its own sample of the rows: the engine of forests and of imputation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.executor import run_each
from betahat.runtime.intrinsics import index, random_share
from betahat.runtime.kernel import kernel
from betahat.runtime.threads import row_ranges
from betahat.trees.depthwise.growing import UNLIMITED_DEPTH, grow_trees, require_room_for_classes
from betahat.trees.depthwise.node import GrowthRule, TreeResponse
from betahat.trees.nodes import Ensemble, EnsembleBuilder
from betahat.trees.search.binning import Binned

# A task grows trees on about this many rows in all.
_TASK_ROWS = 50_000
_LEAST_TASKS = 8


class Strata(NamedTuple):
    """Stratum s has `rows[bounds[s]:bounds[s + 1]]`, of which `sizes[s]` are drawn."""

    rows: Ints
    bounds: Ints
    sizes: Ints
    # The running sum of the rows' weights, from 0; empty if they are equally likely.
    cumulative: Floats


@dataclass(frozen=True)
class Sampler:
    """Says how often each tree draws each row."""

    height: int
    # Two for each tree: for its rows, and for its features.
    seeds: Array
    # A vector of counts per tree, if they are not drawn at random.
    plan: Strata | Codes

    def __len__(self) -> int:
        return len(self.seeds) // 2

    @property
    def most_draws(self) -> int:
        """The size of the largest sample."""
        if isinstance(self.plan, Strata):
            return int(self.plan.sizes.sum())
        return int(self.plan.sum(axis=1).max())

    def counts(self, first: int, stop: int) -> Codes:
        if not isinstance(self.plan, Strata):
            return np.array(self.plan[first:stop])
        counts = np.zeros((stop - first, self.height), dtype=np.int32)
        _draw(self.plan, self.seeds[2 * first : 2 * stop : 2].copy(), counts)
        return counts


def bootstrap_of(rows: Ints) -> Strata:
    return Strata(rows, np.array([0, len(rows)]), np.array([len(rows)]), np.zeros(0))


@kernel(allocates=False, unroll=False)
def _draw(strata: Strata, seeds: Array, counts: Codes) -> None:
    cumulative = strata.cumulative
    for tree in range(len(seeds)):
        drawn = 0
        for stratum in range(len(strata.sizes)):
            start, stop = strata.bounds[stratum], strata.bounds[stratum + 1]
            for _ in range(strata.sizes[stratum]):
                share, drawn = random_share(seeds[tree], drawn), drawn + 1
                at = start + int(share * (stop - start))
                if len(cumulative):
                    goal = cumulative[start] + share * (cumulative[stop] - cumulative[start])
                    at, width = start, stop - start
                    while width > 1:
                        half = width >> 1
                        at += half * (cumulative[index(at + half)] <= goal)
                        width -= half
                counts[tree, index(strata.rows[index(at)])] += 1


def forest_rule(
    mtry: int, classes: int, min_leaf: int | None = None, max_depth: int | None = None
) -> GrowthRule:
    """R's default: a node of numbers is split if it has over five rows."""
    least = min(min_leaf or 1, UNLIMITED_DEPTH)
    min_split = 2 * least if min_leaf or classes else 6
    return GrowthRule(mtry, least, min_split, min(max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH))


class Bag(NamedTuple):
    ensemble: Ensemble
    # Each feature's gain, averaged over the trees.
    gains: Floats
    # A bitset per tree, set for the rows that it drew.
    in_bag: Array


def grow_bag(binned: Binned, target: TreeResponse, rule: GrowthRule, sampler: Sampler) -> Bag:
    # For the out-of-bag totals and means.
    require_room_for_classes(2 * sampler.height, target.classes)
    trees = len(sampler)
    tasks = row_ranges(trees, min(_TASK_ROWS // sampler.height, -(-trees // _LEAST_TASKS)))
    joiner, gains, in_bag = EnsembleBuilder(trees), np.zeros(len(binned.sizes)), []
    mixed_leaves = 0

    def add(part: Bag) -> None:
        nonlocal mixed_leaves
        lines, classes = part.ensemble.shares.shape
        mixed_leaves += lines - classes
        require_room_for_classes(classes + mixed_leaves, classes)
        joiner.add(part.ensemble.nodes, part.ensemble.starts)
        gains[:] += part.gains
        in_bag.append(part.in_bag)

    run_each(_grow_part, (binned, target, rule, sampler), tasks, add, "Growing trees")
    return Bag(joiner.ensemble(), gains / trees, np.concatenate(in_bag))


def _grow_part(
    shared: tuple[Binned, TreeResponse, GrowthRule, Sampler], trees: tuple[int, int]
) -> Bag:
    (binned, target, rule, sampler), (first, stop) = shared, trees
    counts, seeds = sampler.counts(first, stop), sampler.seeds[2 * first + 1 : 2 * stop : 2].copy()
    ensemble, gains = grow_trees(binned, target, rule, counts, seeds)
    by_feature = ensemble.gain_by_feature(gains, len(binned.sizes))
    return Bag(ensemble, by_feature, np.packbits(counts > 0, axis=1, bitorder="little"))
