"""The factors of few levels that are only noise, which trees do better without.

Deep in a tree the real predictors are used up or nearly constant, so a column of noise wins splits
there whatever its levels. Among few predictors that costs a tenth of the loss or more.

A factor is noise only if it is unrelated to the whole table: to the response, to its residuals and
their spread, to each other column, and to the response in interaction with each. For interactions
of any other form, a small ensemble is grown on the residuals, and the factor is shuffled in its
held-out rows (Breiman 2001, "Random forests", section 10).
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from betahat.data.factor import Column
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats
from betahat.runtime.seeds import generator
from betahat.trees.depthwise.node import TreeResponse
from betahat.trees.features import feature_columns
from betahat.trees.level_effects import (
    PARTNERS,
    LevelTests,
    normal_tail,
    some_outcomes,
    standardized,
)
from betahat.trees.level_means import FEW_LEVELS, present_levels, with_copies_grouped
from betahat.trees.nodes import Ensemble
from betahat.trees.routing import sum_trees

# Quickly grows trees on columns, numbers to predict, and weights. Each model brings its own, so
# that none compiles another's kernels.
Pilot: TypeAlias = Callable[[Sequence[Column], Floats, Floats], Ensemble]

# Fewer rows than this would show too few of the real effects.
_LEAST_ROWS = 100
_SHUFFLES = 3


def noise_factors(
    frame: Frame,
    target: TreeResponse,
    weights: Floats | None,
    seed: int,
    pilot: Pilot,
    few_levels: int = FEW_LEVELS,
) -> list[int]:
    """Their positions among the columns. Among many columns, one more costs too little to seek."""
    columns = feature_columns(frame)
    sizes = present_levels(columns, weights)
    suspects = [at for at in sizes if 1 < sizes[at] <= few_levels]
    rows = frame.height if weights is None else np.count_nonzero(weights)
    if not suspects or rows < _LEAST_ROWS or len(columns) > PARTNERS:
        return []
    tests = LevelTests(columns, target, weights, with_copies_grouped(frame).used_table, seed)
    suspects = [at for at in suspects if not tests.differs(at, tests.outcomes)]
    suspects = [at for at in suspects if not _is_confounded(tests, at)]
    suspects, residuals = _without_partial_effects(tests, suspects, numeric=not target.classes)
    suspects = [at for at in suspects if not any(tests.interactions(at, residuals))]
    # With no other predictor, there is none for them to crowd out.
    if len(suspects) in (0, len(columns)):
        return []
    usable = [at for at in range(len(columns)) if sizes.get(at, 0) <= few_levels]
    return _ShuffleTest(tests, usable, some_outcomes(residuals), pilot).unused(suspects)


def _is_confounded(tests: LevelTests, at: int) -> bool:
    """Whether it goes with another column, which could then hide its effect from any test."""
    others = tests.bins[:at] + tests.bins[at + 1 :]
    effects = (bins.means(tests.outcomes[-1])[bins.keys] for bins in others)
    return tests.differs(at, [standardized(effect, tests.weights) for effect in effects])


def _without_partial_effects(
    tests: LevelTests, suspects: list[int], numeric: bool
) -> tuple[list[int], list[Floats]]:
    """Those that the residuals of the other columns do not differ by, and those residuals."""
    residuals = tests.outcomes
    # Each effect that is found leaves residuals in which smaller ones show.
    while suspects:
        residuals = tests.residuals(suspects, tests.outcomes)
        views = [residuals]
        if numeric:
            # Ranks show an effect that a long tail hides, and intervals follow the spread.
            views.append(tests.residuals(suspects, [_ranks(tests.outcomes[0], tests.weights)]))
            views.append([standardized(np.abs(residuals[0]), tests.weights)])
        if not (found := [at for at in suspects if any(tests.differs(at, v) for v in views)]):
            break
        suspects = [at for at in suspects if at not in found]
    return suspects, residuals


def _ranks(values: Floats, weights: Floats) -> Floats:
    return standardized(np.sort(values).searchsorted(values).astype(np.float64), weights)


class _ShuffleTest:
    """Pilot ensembles, grown on two thirds of the folds and tested on the others."""

    def __init__(
        self, tests: LevelTests, usable: list[int], residuals: Sequence[Floats], pilot: Pilot
    ) -> None:
        is_held = tests.folds.assignment[0] % 3 == 1
        trained, held = tests.rows[~is_held], tests.rows[is_held]
        columns = [tests.columns[at][trained] for at in usable]
        self.ensembles = [pilot(columns, y[~is_held], tests.weights[~is_held]) for y in residuals]
        self.columns = {at: tests.columns[at][held] for at in usable}
        self.residuals = np.array(residuals)[:, is_held] * tests.weights[is_held]
        self.significance = tests.significance
        self.clusters = np.arange(len(held)) if tests.groups is None else tests.groups[is_held]
        stream = generator(0, "shuffles")
        self.orders = [stream.permutation(len(held)) for _ in range(_SHUFFLES)]
        self.unshuffled = self._agreement(list(self.columns.values()))

    def unused(self, factors: list[int]) -> list[int]:
        """Of a set that matters, each half is tried, unless they matter only as a whole."""
        if not self._matter(factors):
            return factors
        if len(factors) == 1:
            return []
        unused = self.unused(factors[::2]) + self.unused(factors[1::2])
        return unused if len(unused) < len(factors) else []

    def _matter(self, factors: list[int]) -> bool:
        shuffled = [
            self._agreement([x[order] if at in factors else x for at, x in self.columns.items()])
            for order in self.orders
        ]
        falls = np.bincount(self.clusters, self.unshuffled - np.mean(shuffled, axis=0))
        return (
            bool(falls.any())
            and normal_tail(falls.sum() / np.linalg.norm(falls)) < self.significance
        )

    def _agreement(self, columns: Sequence[Column]) -> Floats:
        """For each held-out row, its residuals times their predictions."""
        said = [sum_trees(trees, columns, len(self.clusters))[:, 0] for trees in self.ensembles]
        return np.asarray(np.sum(self.residuals * said, axis=0))
