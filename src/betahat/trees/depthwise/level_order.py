"""In a forest, a factor with many levels that clearly matters is put in order once for each tree.

Deep in a tree, a node has too few rows of each level to order them itself. The order comes from the
tree's own sample, so its out-of-bag rows stay unseen. The splits are stored as subsets of levels.
"""

from dataclasses import replace

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.trees.depthwise.growing import grow_trees
from betahat.trees.depthwise.node import Rule, Target
from betahat.trees.nodes import FEATURE_SHIFT, NOMINAL, Ensemble, Joiner
from betahat.trees.search.binning import KEYS, Binned

_MANY_LEVELS = 64
# Below this ratio of the variance between levels to that within them, the order is mostly noise.
_LEAST_F_RATIO = 2.0


def grow_with_ordered_levels(
    binned: Binned, target: Target, rule: Rule, samples: Codes, seeds: Array
) -> tuple[Ensemble, Floats]:
    """As `grow_trees`."""
    factors = np.flatnonzero(binned.nominal & (binned.sizes > _MANY_LEVELS + 1)).tolist()
    if not factors or target.classes > 2:
        return grow_trees(binned, target, rule, samples, seeds)
    joiner, gains = Joiner(len(samples)), []
    for at, draws in enumerate(samples):
        found = {f: _places(_keys(binned, f), int(binned.sizes[f]), target, draws) for f in factors}
        orders = {feature: places for feature, places in found.items() if places is not None}
        one = slice(at, at + 1)
        tree, gain = grow_trees(_as_numbers(binned, orders), target, rule, samples[one], seeds[one])
        joiner.add(_as_subsets(tree, orders).nodes, tree.starts)
        gains.append(gain)
    return joiner.ensemble(), np.concatenate(gains)


def _keys(binned: Binned, feature: int) -> Array:
    line = binned.rank_lines[feature]
    return binned.bins[feature] if line < 0 else binned.ranks[line]


def _places(keys: Array, size: int, target: Target, draws: Codes) -> Ints | None:
    """Each key's bin in the order of their mean responses, if those differ clearly."""
    rows = np.flatnonzero(draws)
    keys, y = keys[rows].astype(np.intp), target.response[rows] - target.response[rows].mean()
    counts, sums = np.bincount(keys, minlength=size), np.bincount(keys, y, size)
    levels, between = np.count_nonzero(counts), np.sum(sums**2 / np.maximum(counts, 1))
    within = max(np.sum(y**2) - between, 0)
    if between * (len(rows) - levels) <= _LEAST_F_RATIO * within * (levels - 1):
        return None
    ranks = np.argsort(np.argsort(sums / (counts + 1), kind="stable"))
    return 1 + ranks * (KEYS - 1) // size


def _as_numbers(binned: Binned, orders: dict[int, Ints]) -> Binned:
    changed = ("bins", "sizes", "nominal", "lows", "highs", "rank_lines") if orders else ()
    numbers = binned._replace(**{name: getattr(binned, name).copy() for name in changed})
    for feature, places in orders.items():
        numbers.bins[feature] = places[_keys(binned, feature)]
        numbers.sizes[feature], numbers.nominal[feature] = KEYS, False
        numbers.lows[feature] = numbers.highs[feature] = np.arange(KEYS)
        numbers.rank_lines[feature] = -1
    return numbers


def _as_subsets(tree: Ensemble, orders: dict[int, Ints]) -> Ensemble:
    codes, values, subsets = tree.codes.copy(), tree.values.copy(), tree.subsets
    for feature, places in orders.items():
        splits = ~tree.is_leaf & (codes >> FEATURE_SHIFT == feature)
        cuts, which = np.unique(np.ceil(values[splits]), return_inverse=True)
        bits = np.packbits(places >= cuts[:, None], axis=1, bitorder="little")
        codes[splits] = feature << FEATURE_SHIFT | NOMINAL
        values[splits] = 8 * (len(subsets) + which * bits.shape[1])
        subsets = np.append(subsets, bits)
    return replace(tree, codes=codes, values=values, subsets=subsets)
