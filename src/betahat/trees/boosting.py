"""Boosting, a round at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.formula.design import require_room
from betahat.runtime.arrays import Floats
from betahat.runtime.seeds import generator
from betahat.runtime.threads import parallel_map, row_ranges, thread_count
from betahat.trees import leafwise, losses
from betahat.trees.binning import Binned
from betahat.trees.histograms import CHUNK, Objective, pack_bins
from betahat.trees.intrinsics import aligned_zeros
from betahat.trees.leafwise import Recipe, Sample, Team
from betahat.trees.losses import LOSSES, Family
from betahat.trees.nodes import Ensemble, Nodes, join, pure_shares

_BLOCK_ROWS = 32_768
# Rows times features: what is worth a thread of its own.
_SHARD_VALUES = 150_000
# Packed sums stay below this many units, and half of what their bits hold.
_UNITS = 2**30


@dataclass(frozen=True)
class Problem:
    """What is the same whichever rows are held out."""

    binned: Binned
    family: Family
    y: Floats
    offset: Floats | None
    outputs: int
    recipe: Recipe
    l1: float
    l2: float
    colsample: float


class _Grown(NamedTuple):
    nodes: Nodes
    gains: Floats


class Booster:
    """A fit in progress. Rows with a negative weight are held out."""

    def __init__(self, problem: Problem, weights: Floats) -> None:
        self.problem, self.weights = problem, weights
        counted, height = np.maximum(weights, 0), len(weights)
        self.start = losses.best_constant(
            problem.family, problem.y, counted, problem.offset, problem.outputs
        )
        require_room(height, 3 * problem.outputs)
        self._scores, self._gradients, self._hessians = np.empty((3, problem.outputs, height))
        self._scores[:] = self.start[:, None] + (0 if problem.offset is None else problem.offset)
        self._scratch = np.empty((2, height if problem.outputs > 1 else 0))
        self._rows = int(np.count_nonzero(counted))
        self._weight_sums = np.array([counted.sum(), (counted - weights).sum() or np.nan])
        self._packed, self._histogram_length = pack_bins(problem.binned)
        self._all_features = np.arange(len(problem.binned.sizes))
        self._stream = generator(problem.recipe.seed, "boost")
        values = problem.binned.bins.size
        self._outputs_in_parallel = problem.outputs > 1 and values * problem.outputs > _SHARD_VALUES
        shards = 1 if problem.outputs >= 2 * thread_count() else values // _SHARD_VALUES
        self._shards = min(max(shards, 1), thread_count())
        self._idle_teams: list[tuple[Team, Nodes]] = []
        self._trees: list[_Grown] = []
        self._sums = self._differentiate()

    @property
    def losses(self) -> Floats:
        """The mean loss so far, on the training rows and on those held out."""
        return self._sums[0, losses.TRAINING_LOSS :] / self._weight_sums

    def advance(self) -> None:
        """Add a tree for each output."""
        tasks = [(line, *self._draw()) for line in range(self.problem.outputs)]
        if self._outputs_in_parallel and self._shards == 1:
            self._trees += parallel_map(self._grow, tasks)
        else:
            self._trees += map(self._grow, tasks)
        self._sums = self._differentiate()

    def result(self, rounds: int) -> tuple[Ensemble, Floats]:
        """The trees of the first rounds, and each feature's gain in them."""
        trees, no_shares = self._trees[: rounds * self.problem.outputs], pure_shares(0)
        ensemble = join(
            [
                Ensemble(
                    starts=np.array([0, len(gains)]),
                    **nodes._replace(shares=no_shares)._asdict(),
                )
                for nodes, gains in trees
            ]
        )
        gains = np.concatenate([tree.gains for tree in trees])
        return ensemble, ensemble.gain_by_feature(gains, len(self._all_features))

    def _draw(self) -> tuple[np.ndarray, Recipe]:
        """The features and the seed of the rows for one tree."""
        features, recipe = self._all_features, self.problem.recipe
        if self.problem.colsample < 1:
            count = max(1, round(self.problem.colsample * len(features)))
            features = np.sort(self._stream.permutation(features)[:count])
        seed = int(self._stream.integers(2**63)) if recipe.subsample < 1 else 0
        return features, recipe._replace(seed=seed)

    def _differentiate(self) -> Floats:
        problem = self.problem
        code, arrays = LOSSES[problem.family].code, (self._scratch, self._gradients, self._hessians)

        def on_block(bounds: tuple[int, int]) -> Floats:
            sums = np.zeros((problem.outputs, 5))
            losses.differentiate(code, problem.y, self.weights, self._scores, bounds, *arrays, sums)
            return sums

        blocks = row_ranges(len(self.weights), max(_BLOCK_ROWS // problem.outputs, 4096))
        if len(blocks) == 1:
            return on_block(blocks[0])
        return np.sum(parallel_map(on_block, blocks), axis=0)

    def _grow(self, task: tuple[int, np.ndarray, Recipe]) -> _Grown:
        line, features, recipe = task
        problem, (absolute, squares, curvature) = self.problem, self._sums[line, :3].tolist()
        gradient_unit, curvature = _unit(absolute), max(curvature, 1e-100)
        mean_hessian = curvature / self._rows
        # A whole number of units for the mean row keeps equal hessians exact.
        hessian_unit = mean_hessian / max(_UNITS // self._rows - 1, 1)
        objective = Objective(
            gradient_unit, hessian_unit, problem.l1, problem.l2, squares / curvature
        )
        # Rounding alone gains about this much.
        recipe = recipe._replace(min_gain=max(recipe.min_gain, gradient_unit**2 / mean_hessian))
        sample = Sample(
            self.weights, self._gradients[line], self._hessians[line], self._scores[line], features
        )
        with self._team() as (team, out):
            arguments = (problem.binned, self._packed, objective, recipe, sample, team, out)
            if self._shards == 1:
                leafwise.grow(0, *arguments)
            else:
                parallel_map(lambda member: leafwise.grow(member, *arguments), range(self._shards))
            count = 2 * team.state[leafwise.LEAVES] - 1
            subsets = out.subsets[: team.state[leafwise.SUBSET_BYTES]].copy()
            arrays = (array[:count].copy() for array in out[:3])
            return _Grown(Nodes(*arrays, subsets, out.shares), team.gains[:count].copy())  # type: ignore[call-arg]

    @contextmanager
    def _team(self) -> Iterator[tuple[Team, Nodes]]:
        """Memory that no other tree is using."""
        try:
            memory = self._idle_teams.pop()
        except IndexError:
            memory = self._new_team()
        memory[0].state[:] = 0
        yield memory
        self._idle_teams.append(memory)

    def _new_team(self) -> tuple[Team, Nodes]:
        height, shards, length = len(self.weights), self._shards, self._histogram_length
        leaves, keys = (
            self.problem.recipe.leaves,
            int(self.problem.binned.sizes.max(initial=0)) + 16,
        )
        require_room(leaves + shards, length)

        def integers(*shape: int) -> np.ndarray:
            return aligned_zeros(math.prod(shape), np.int64).reshape(shape)

        team = Team(
            state=integers(leafwise.FIRST_CLAIM + shards),
            pairs=integers(height),
            ranges=integers(leaves, shards, 2, 2),
            rows=np.empty(height, dtype=np.uint32),
            spare=np.empty(height, dtype=np.uint32),
            leaves=integers(leaves, leafwise.LEAF_COLUMNS),
            merits=np.zeros(leaves),
            histograms=integers(leaves, length),
            gains=np.zeros(2 * leaves),
            totals=integers(shards),
            partial=integers(shards, length),
            # Padded, so that the lines do not compete for the same places in the cache.
            gathered=integers(shards, self._packed.words.shape[1] + 1, min(CHUNK, height) + 8),
            order=np.empty((shards, keys), dtype=np.uint32),
            scores=np.empty((shards, keys)),
            running=integers(shards, keys),
            found=integers(shards, 2, leafwise.LEAF_COLUMNS),
            found_merits=np.zeros((shards, 16)),
        )
        out = Nodes(
            children=np.empty(2 * leaves, dtype=np.int32),
            codes=np.empty(2 * leaves, dtype=np.int32),
            values=np.empty(2 * leaves),
            subsets=np.empty(leaves * (keys // 8), dtype=np.uint8),
            shares=pure_shares(0),
        )
        return team, out


def _unit(total: float) -> float:
    """A power of two, so that simple fractions survive rounding."""
    return math.ldexp(1.0, math.frexp(max(total, 1e-100))[1]) / _UNITS
