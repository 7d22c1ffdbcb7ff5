"""From boosting's options, which are mostly left to be chosen by the rows, to a problem to run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.trees.depthwise.growing import UNLIMITED_DEPTH
from betahat.trees.depthwise.node import TreeResponse
from betahat.trees.leafwise.booster import BoostingProblem
from betahat.trees.leafwise.histograms import lay_out
from betahat.trees.leafwise.losses import LOSSES, Family, Loss, best_constant, means
from betahat.trees.leafwise.planning import TreeOptions
from betahat.trees.leafwise.schedule import PHASES, Schedule, coarsened
from betahat.trees.leafwise.stopping import PLENTY_OF_ROWS
from betahat.trees.level_means import Encoded, source_columns
from betahat.trees.search.binning import KEYS, ChangePointData, bin_columns

if TYPE_CHECKING:
    from betahat.trees.boost import Boost

USUAL_LEAVES, _RANDOM_DEPTH = 31, 6
_ROWS_TO_SAMPLE = 80
_LEAST_ROWS_PER_BIN = 4
# The run on all rows divides each round among a few trees, to have about so many in all.
_REFIT_TREES, _TREES_PER_ROUND = 800, (3, 5)
# It also goes a quarter further, having a quarter more rows.
_REFIT_LENGTH = 1.25


@dataclass(frozen=True)
class Setup:
    spec: "Boost"
    family: Family
    target: TreeResponse
    offset: Floats | None
    weights: Floats
    # Of the monotone constraints, by column.
    directions: Ints

    @cached_property
    def rows(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def randomizes(self) -> bool:
        """Few rows gain from many weak and unlike trees, if the rounds can grow to suit."""
        return self.spec.rounds is None and _ROWS_TO_SAMPLE <= self.rows < PLENTY_OF_ROWS

    @property
    def loss(self) -> Loss:
        loss = LOSSES[self.family]
        return loss._replace(parameter=self.spec.quantile or self.spec.power or loss.parameter)

    def less_offset(self, weights: Floats) -> TreeResponse:
        """Levels are judged by what an offset leaves unexplained in these rows."""
        if self.offset is None:
            return self.target
        y = self.target.response
        start = best_constant(self.loss, y, weights, self.offset, 1)
        return self.target._replace(response=y - means(self.family, start + self.offset[:, None]))

    def problem(self, encoded: Encoded, never_held_out: Bools) -> BoostingProblem:
        spec, (y, _, classes), random = self.spec, self.target, self.randomizes
        guide = ChangePointData(y, np.flatnonzero(never_held_out))
        # Every bin costs time at every split, so few rows get fewer.
        most = min(KEYS, len(y) // _LEAST_ROWS_PER_BIN)
        binned = bin_columns(encoded.columns, len(y), ranked=False, most=most, guide=guide)
        binnings = [binned, *(coarsened(binned, phase) for phase in range(PHASES * random))]
        mean_weight, (l2_weights, l2_rows) = float(self.weights.sum()) / self.rows, self._l2()
        # These hessians have the response's units, so no fixed amount of them is small.
        has_units = self.family in ("poisson", "tweedie")
        return BoostingProblem(
            encoded=encoded,
            binnings=[(each, lay_out(each)) for each in binnings],
            loss=self.loss,
            y=y,
            offset=self.offset,
            outputs=classes if classes > 2 else 1,
            options=self._tree_options(source_columns(encoded.means, len(self.directions))),
            l1=spec.l1,
            l2=_or(spec.l2, l2_weights * mean_weight),
            l2_rows=l2_rows if spec.l2 is None else 0.0,
            min_gain=spec.min_gain,
            min_child_weight=_or(spec.min_child_weight, 0.0 if has_units else 1e-3 * mean_weight),
            schedule=Schedule(
                bins=random,
                depth=random and spec.leaves is None and spec.max_depth is None,
                learning_rate=random and spec.learning_rate is None,
                features=random and spec.colsample is None,
                symmetric=spec.symmetric if random else bool(spec.symmetric),
            ),
            seed=spec.seed,
        )

    def _l2(self) -> tuple[float, float]:
        """By default, so many times the mean weight and so many times the mean hessian."""
        if self.randomizes:
            # The hessians of classes vanish as they come apart, and the penalty must not.
            return 0.5 * (self.family in ("binomial", "multinomial")), 2.0
        return (0.0, 1.0) if self.family == "tweedie" else (1.0, 0.0)

    def _tree_options(self, columns: Ints) -> TreeOptions:
        spec, rows, random = self.spec, self.rows, self.randomizes
        # A leaf's quantile needs enough rows, drawn evenly. Other steps can be smoothed instead.
        smoothed = random and self.family != "quantile"
        counts_rows = spec.min_child_weight is None and not smoothed
        min_leaf = spec.min_leaf or (min(max(rows // 40, 1), 20) if counts_rows else 1)
        leaves = spec.leaves or (2**_RANDOM_DEPTH if random else USUAL_LEAVES)
        depth = max((leaves - 1).bit_length(), _RANDOM_DEPTH) if random else UNLIMITED_DEPTH
        return TreeOptions(
            leaves=min(leaves, rows + 1),
            max_depth=min(spec.max_depth or depth, UNLIMITED_DEPTH),
            min_leaf=min(min_leaf, rows),
            learning_rate=spec.learning_rate or 0.1,
            longest_step=self.loss.longest_step,
            subsample=spec.subsample or (0.6 if random else 1.0),
            by_gradient=0.5 if smoothed and spec.subsample is None else 0.0,
            colsample=spec.colsample or (0.8 if random else 1.0),
            path_smoothing=_or(spec.path_smoothing, 6.0 if smoothed else 0.0),
            directions=self.directions[columns],
        )


def in_smaller_steps(problem: BoostingProblem, rounds: int) -> BoostingProblem:
    trees = int(np.clip(_REFIT_TREES // rounds, *_TREES_PER_ROUND))
    step = problem.options.learning_rate * _REFIT_LENGTH / trees
    options = problem.options._replace(learning_rate=step)
    return replace(problem, options=options, trees_per_round=trees)


def _or(given: float | None, default: float) -> float:
    return default if given is None else given
