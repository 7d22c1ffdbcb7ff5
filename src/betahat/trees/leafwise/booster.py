"""Boosting, a round at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.seeds import generator
from betahat.runtime.threads import parallel_map, row_ranges, thread_count
from betahat.trees.leafwise import grower, losses
from betahat.trees.leafwise.histograms import HistogramLayout, ScaledPenalties
from betahat.trees.leafwise.losses import Loss, QuantileLoss
from betahat.trees.leafwise.planning import TreeData, TreeOptions
from betahat.trees.leafwise.quantiles import step_to_quantiles
from betahat.trees.leafwise.schedule import Schedule, TreeKind, feature_chances
from betahat.trees.leafwise.shared_state import Shards, SharedState, new_shared_state
from betahat.trees.level_means import Encoded
from betahat.trees.nodes import FEATURE_SHIFT, Ensemble, EnsembleBuilder, Nodes
from betahat.trees.search.binning import Binned
from betahat.trees.search.packed_sums import UNITS

_BLOCK_ROWS = 65_536
# Rows times features: what is worth a thread of its own.
_SHARD_VALUES = 100_000
# Sums of derivatives outside these bounds count as being on them.
_TINY, _HUGE = 1e-150, 1e150


@dataclass(frozen=True)
class BoostingProblem:
    """The features, the response and the options."""

    encoded: Encoded
    # The finest comes first. Any others are taken in turn.
    binnings: list[tuple[Binned, HistogramLayout]]
    loss: Loss
    y: Floats
    offset: Floats | None
    outputs: int
    options: TreeOptions
    l1: float
    l2: float
    # A further penalty, as a multiple of the rows' mean hessian.
    l2_rows: float
    min_gain: float
    min_child_weight: float
    schedule: Schedule
    seed: int
    # A round has so many trees for each output, one after another.
    trees_per_round: int = 1


class _Grown(NamedTuple):
    nodes: Nodes
    gains: Floats


class Booster:
    """A fit in progress. Rows with a negative weight are held out."""

    def __init__(self, problem: BoostingProblem, weights: Floats) -> None:
        self.problem, self.weights = problem, weights
        counted, height, outputs = np.maximum(weights, 0), len(weights), problem.outputs
        self.start = losses.best_constant(problem.loss, problem.y, counted, problem.offset, outputs)
        self._scores = np.empty((outputs, height))
        self._scores[:] = self.start[:, None] + (0 if problem.offset is None else problem.offset)
        self._pairs = np.empty((outputs, height), dtype=np.int64)
        # For each output, the units in a gradient of one and in a hessian of one.
        self._scales = np.zeros((outputs, 2))
        self._scratch = np.empty((2, height)) if outputs > 1 else None
        self._loss = (
            problem.loss._replace(parameter=float(outputs)) if outputs > 1 else problem.loss
        )
        self._blocks = row_ranges(height, max(_BLOCK_ROWS // outputs, 4096))
        self._rows = int(np.count_nonzero(counted))
        self._weight_sums = float(counted.sum()), float((counted - weights).sum()) or math.nan
        terms = problem.loss.constant_terms(problem.y)
        by_kind = (counted, counted - weights)
        self._constants = [0.0 if terms is None else float(terms @ each) for each in by_kind]
        self._all_features = np.arange(len(problem.encoded.columns))
        self._stream = generator(problem.seed, "boost")
        values = len(self._all_features) * height
        shards = 1 if outputs >= 2 * thread_count() else values // _SHARD_VALUES
        self._shards = min(max(shards, 1), thread_count())
        self._outputs_in_parallel = self._shards == 1 and values * outputs > _SHARD_VALUES
        self._idle_teams: list[tuple[SharedState, Shards, Nodes]] = []
        self._trees: list[_Grown] = []
        self._steps, self._gains = 0, np.zeros(len(self._all_features))
        self._differentiate()
        self._first_loss = self.losses[0]

    @property
    def losses(self) -> tuple[float, float]:
        """The mean loss so far, on the training rows and on those held out."""
        parts = zip(
            self._sums[0][losses.TRAINING_LOSS :], self._constants, self._weight_sums, strict=True
        )
        training, held_out = (
            max(total + constant, 0) / weight for total, constant, weight in parts
        )
        return training, held_out

    def advance(self) -> None:
        """Add a round."""
        problem, schedule = self.problem, self.problem.schedule
        rounds, (fine, *coarse) = self._steps // problem.trees_per_round, problem.binnings
        for _ in range(problem.trees_per_round):
            kind = schedule.kind(self._steps)
            binning = fine if kind.fine else coarse[self._steps % len(coarse)]
            grow = partial(self._grow, binning, schedule.options(problem.options, kind, rounds))
            tasks = [(line, self._draw(line, kind, rounds)) for line in range(problem.outputs)]
            for tree in (parallel_map if self._outputs_in_parallel else map)(grow, tasks):
                self._trees.append(tree)
                if schedule.features:
                    features = tree.nodes.codes >> FEATURE_SHIFT
                    self._gains += np.bincount(features, tree.gains, len(self._gains))
            self._steps += 1
            self._differentiate()

    def result(self, rounds: int) -> tuple[Ensemble, Floats]:
        """The trees of the first rounds, and each feature's gain in them."""
        count = rounds * self.problem.trees_per_round * self.problem.outputs
        nodes, gains = zip(*self._trees[:count], strict=True)
        joiner = EnsembleBuilder(len(nodes))
        for tree in nodes:
            joiner.add(tree, (0, len(tree.values)))
        ensemble = joiner.ensemble()
        return ensemble, ensemble.gain_by_feature(np.concatenate(gains), len(self._all_features))

    def _draw(self, line: int, kind: TreeKind, rounds: int) -> TreeData:
        features, options = self._all_features, self.problem.options
        if self.problem.schedule.draws_by_gain(kind, rounds) and len(features):
            chances = feature_chances(self._gains, self.losses[0], self._first_loss)
            drawn = features[self._stream.random(len(features)) < chances]
            features = drawn if len(drawn) else features
        elif options.colsample < 1:
            count = max(1, round(options.colsample * len(features)))
            features = np.sort(self._stream.permutation(features)[:count])
        seed = int(self._stream.integers(2**63)) if options.subsample < 1 else 0
        scores = self._scores[line, : 0 if isinstance(self._loss, QuantileLoss) else None]
        usual = max(self._sums[line][losses.ABSOLUTE] * self._scales[line, 0], 1.0) / self._rows
        return TreeData(self._pairs[line], scores, features, seed, kind.symmetric, float(usual))

    def _differentiate(self) -> None:
        """The last round's units nearly always still suit. If not, pack again in better ones."""
        self._pack()
        if not all(math.isfinite(total) for sums in self._sums for total in sums[:4]):
            raise DataError("The loss overflowed. Rescale the response, or lower learning_rate.")
        if sum([self._rescale(line) for line in range(self.problem.outputs)]):
            self._pack()

    def _pack(self) -> None:
        problem = self.problem
        inputs = (self._loss, problem.y, self.weights, self._scores)

        def on_block(bounds: tuple[int, int]) -> Floats:
            sums = np.zeros((problem.outputs, 5))
            losses.differentiate(*inputs, bounds, self._scratch, self._scales, self._pairs, sums)
            return sums

        first, *others = parallel_map(on_block, self._blocks)
        self._sums: list[list[float]] = sum(others, first).tolist()

    def _rescale(self, line: int) -> bool:
        """Choose new units if an output's sums overflow them or waste their bits."""
        absolute, _, curvature = (min(max(total, _TINY), _HUGE) for total in self._sums[line][:3])
        per_gradient, per_hessian = self._scales[line].tolist()
        if all(UNITS / 8 < n <= UNITS for n in (absolute * per_gradient, curvature * per_hessian)):
            return False
        # A power of two spares simple fractions, and whole units for each row spare equal hessians.
        per_row = max(UNITS // (2 * self._rows), 1)
        self._scales[line] = (
            math.ldexp(UNITS / 2, -math.frexp(absolute)[1]),
            per_row * self._rows / curvature,
        )
        return True

    def _objective(self, line: int) -> tuple[ScaledPenalties, float]:
        """The penalties and limits in an output's units, and the units in a gain of one."""
        problem, sums = self.problem, self._sums[line]
        per_gradient, per_hessian = self._scales[line].tolist()
        per_gain = per_gradient / per_hessian * per_gradient
        curvature = max(sums[losses.CURVATURE], _TINY)
        by_rounding = self._rows / (curvature * per_hessian)
        objective = ScaledPenalties(
            l1=problem.l1 * per_gradient,
            l2=min((problem.l2 + problem.l2_rows * curvature / self._rows) * per_hessian, _HUGE),
            min_child_weight=problem.min_child_weight * per_hessian,
            min_gain=max(problem.min_gain * per_gain, by_rounding),
            noise=sums[losses.SQUARES] / curvature * per_gain,
            step_unit=per_hessian / per_gradient,
        )
        return objective, per_gain

    def _grow(
        self,
        binning: tuple[Binned, HistogramLayout],
        options: TreeOptions,
        task: tuple[int, TreeData],
    ) -> _Grown:
        (line, sample), problem = task, self.problem
        objective, per_gain = self._objective(line)
        try:
            memory = self._idle_teams.pop()
        except IndexError:
            layouts = [layout for _, layout in problem.binnings]
            memory = new_shared_state(layouts, problem.options.leaves, self._shards)
        shared, _, out = memory
        shared.signals[:], shared.progress[:] = 0, 0
        arguments = (*binning, objective, options, sample, *memory)
        parallel_map(lambda member: grower.grow(member, *arguments), range(self._shards))
        if isinstance(self._loss, QuantileLoss):
            self._step_to_quantiles(shared, options.learning_rate, out.values)
        used = shared.progress[0]
        count = 2 * used["leaves"] - 1
        children, codes, values = out.children[:count], out.codes[:count], out.values[:count]
        subsets = out.subsets[: used["subset_bytes"]].copy()
        nodes = Nodes(children.copy(), codes.copy(), values.copy(), subsets, out.shares)
        grown = _Grown(nodes, shared.gains[:count] / per_gain)
        self._idle_teams.append(memory)
        return grown

    def _step_to_quantiles(self, shared: SharedState, rate: float, values: Floats) -> None:
        problem, leaves = self.problem, int(shared.progress[0]["leaves"])
        inputs = (problem.loss.parameter, rate, problem.y, self.weights)

        def on_leaves(bounds: tuple[int, int]) -> None:
            scratch = np.empty((2, shared.leaves["rows"][slice(*bounds)].max()))
            step_to_quantiles(bounds, *inputs, shared, scratch, self._scores[0], values)

        parallel_map(on_leaves, row_ranges(leaves, -(-leaves // (4 * self._shards - 3))))
