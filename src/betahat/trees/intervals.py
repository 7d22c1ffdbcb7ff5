"""Quantiles of a forest's response: its prediction, plus quantiles of its out-of-bag errors.

A second, smoother forest predicts the size of the error, and errors are measured in that unit
(normalised conformal prediction; Johansson, Boström, Löfström and Linusson 2014). Their shape may
change with their size, as among many zeros, so each stratum of sizes has its own quantiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.data.factor import Column
from betahat.runtime.arrays import Floats
from betahat.runtime.records import Record, require
from betahat.runtime.seeds import task_seeds
from betahat.trees import out_of_bag
from betahat.trees.bagging import Sampler, bootstrap_of, forest_rule, grow_bag
from betahat.trees.depthwise.growing import as_target
from betahat.trees.nodes import Ensemble
from betahat.trees.routing import Block, find_leaves, map_blocks, sum_trees
from betahat.trees.search.binning import bin_columns

_TREES, _LEAF_ROWS, _LEAST_LEAVES = 60, 25, 8
_STRATUM_ROWS, _MOST_STRATA = 500, 10
_LEAVES_AT_ONCE = 1_000_000
# Evenly spaced in log odds, from about 1 in 100,000.
_PROBABILITIES = 1 / (1 + np.exp(-np.linspace(-11.5, 11.5, 231)))


@dataclass(frozen=True, eq=False, kw_only=True)
class ErrorModel(Record, tag="forest.error_model"):
    # It predicts the absolute error from the features and, after them, the forest's prediction.
    sizes: Ensemble
    # A smaller size than this is too uncertain to divide by.
    least_size: float
    # The sizes between strata; and an array row per stratum, of error / size at the
    # `_PROBABILITIES`.
    bounds: Floats
    ratios: Floats
    # 0 if no response was negative, and otherwise minus infinity.
    floor: float

    def quantiles(self, columns: Sequence[Column], means: Floats, probabilities: Floats) -> Floats:
        """An array row for each row."""
        sizes = sum_trees(self.sizes, [*columns, means], len(means))[:, 0] / len(self.sizes)
        ratios = np.array([np.interp(probabilities, _PROBABILITIES, line) for line in self.ratios])
        errors = ratios[self.bounds.searchsorted(sizes)] * np.fmax(sizes, self.least_size)[:, None]
        return np.maximum(means[:, None] + errors, self.floor)

    def check(self) -> None:
        require(len(self.sizes) > 0 and self.bounds.ndim == 1, "error model")
        require(self.ratios.shape == (len(self.bounds) + 1, len(_PROBABILITIES)), "error model")


def fit_error_model(
    columns: Sequence[Column], y: Floats, predicted: Floats, weights: Floats | None, seed: int
) -> ErrorModel | None:
    """From out-of-bag predictions. None if there are none."""
    rows = np.flatnonzero(~np.isnan(predicted) & (True if weights is None else weights > 0))
    if not len(rows):
        return None
    errors, height = (y - predicted)[rows], len(rows)
    features = [column[rows] for column in (*columns, predicted)]
    unit = np.abs(errors).mean() or 1.0
    leaf_rows = min(_LEAF_ROWS, max(height // _LEAST_LEAVES, 5))
    bag = grow_bag(
        bin_columns(features, height, ranked=True),
        as_target(np.abs(errors)),
        forest_rule(min(len(features) // 3 + 2, len(features)), 0, leaf_rows),
        Sampler(height, task_seeds(seed, 2 * _TREES, "errors"), bootstrap_of(np.arange(height))),
    )
    sizes = out_of_bag.predictions(bag.ensemble, bag.in_bag, features, height, 0)
    sizes[np.isnan(sizes)] = unit
    count = int(np.clip(height // _STRATUM_ROWS, 1, _MOST_STRATA))
    bounds = np.unique(np.quantile(sizes, np.arange(1, count) / count, method="lower"))
    bounds = bounds[bounds < sizes.max()]
    least = max(float(np.quantile(sizes, 0.05)), 1e-9 * unit)
    ratios, strata = errors / np.maximum(sizes, least), bounds.searchsorted(sizes)
    # At ranks of k / (n + 1), a new error is covered as often as promised.
    by_stratum = [
        np.quantile(ratios[strata == at], _PROBABILITIES, method="weibull")
        for at in range(len(bounds) + 1)
    ]
    floor = 0.0 if y[rows].min() >= 0 else -np.inf
    return ErrorModel(
        sizes=bag.ensemble,
        least_size=least,
        bounds=bounds,
        ratios=np.array(by_stratum),
        floor=floor,
    )


def leaf_quantiles(
    trees: Ensemble, responses: Floats, columns: Sequence[Column], height: int, wanted: Floats
) -> Floats:
    """For files of version 1: quantiles of one response from each leaf (Meinshausen 2006)."""
    ranks = np.clip(wanted * (len(trees) + 1) - 1, 0, len(trees) - 1)
    below, above = np.floor(ranks).astype(np.int64), np.ceil(ranks).astype(np.int64)

    def on_block(block: Block, rows: slice) -> Floats:
        drawn = np.sort(trees.codes[find_leaves(trees, block) + trees.starts[:-1, None]].T)
        low, high = responses[drawn[:, below]], responses[drawn[:, above]]
        return low + (high - low) * (ranks - below)

    return np.concatenate(
        map_blocks(on_block, columns, height, trees, _LEAVES_AT_ONCE // len(trees))
    )
