"""The binary machines of an SVM: one for regression, and otherwise one for each pair of classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.core.points import PointEncoding
from betahat.numerics.distances import in_panels
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.progress import progress
from betahat.runtime.records import Record, require
from betahat.runtime.threads import parallel_map
from betahat.svm.dual import DualProblem, DualSolution, StoppingRule
from betahat.svm.kernel_functions import LINEAR, Kernel, kernel_expansion
from betahat.svm.newton import solve_linear
from betahat.svm.pairs import class_pairs
from betahat.svm.training_points import TrainingPoints
from betahat.svm.working_sets import solve_dual

# Newton's method factors a square of this many columns at every step.
_MOST_NEWTON_COLUMNS = 1500
_MOST_NEWTON_STEPS = 2000


class SolverSettings(NamedTuple):
    encoding: PointEncoding
    kernel: Kernel
    tolerance: float
    cache_bytes: float
    max_iter: int | None

    def solve(self, problem: DualProblem, advance: Callable[[int], None]) -> DualSolution:
        count, tick = len(problem.points), partial(advance, 0)
        stopping = StoppingRule(self.tolerance, self.max_iter or max(10_000_000, 100 * count), tick)
        if self.kernel.kind != LINEAR:
            return solve_dual(problem, self.kernel, stopping, self.cache_bytes)
        matrix = self.encoding.matrix(problem.points)
        if matrix.shape[1] <= min(max(0.9 * count, 200), _MOST_NEWTON_COLUMNS):
            stopping = stopping._replace(steps=self.max_iter or _MOST_NEWTON_STEPS)
            return solve_linear(problem._replace(points=matrix), stopping)
        solution = solve_dual(problem, self.kernel, stopping, self.cache_bytes)
        return solution._replace(weights=solution.duals @ matrix)


@dataclass(frozen=True, eq=False)
class Machines(Record, tag="svm.machines"):
    """Decision functions of scaled points."""

    # The support vectors, by class. For the linear kernel, each machine's weights instead.
    vectors: Floats
    # For each vector, its dual against each other class in turn. None for the linear kernel.
    duals: Floats | None
    # Where each class's vectors begin, and last their number.
    bounds: Ints
    intercepts: Floats

    def decision_function(self, settings: SolverSettings) -> Callable[[Floats], Floats]:
        """It gives a row per point, and a column per machine."""
        if self.duals is None:
            return partial(self._by_weights, settings.encoding)
        kernel = settings.kernel.for_points(self.vectors)
        return partial(self._by_expansion, kernel, kernel.lifted(self.vectors))

    def _by_weights(self, encoding: PointEncoding, points: Floats) -> Floats:
        return encoding.matrix(points) @ self.vectors.T + self.intercepts

    def _by_expansion(self, kernel: Kernel, vectors: Floats, points: Floats) -> Floats:
        assert self.duals is not None
        count, panels = len(points), in_panels(kernel.lifted(points), np.arange(len(points)))
        if len(self.intercepts) == 1:
            return kernel_expansion(kernel, vectors, self.duals, panels)[:count] + self.intercepts
        # A support vector's kernel values serve all the machines of its class.
        by_class = np.array(
            [
                kernel_expansion(kernel, vectors[start:stop], self.duals[start:stop], panels).T
                for start, stop in zip(self.bounds[:-1], self.bounds[1:], strict=True)
            ]
        )
        first, second = np.triu_indices(len(by_class), 1)
        sums = by_class[first, second - 1, :count] + by_class[second, first, :count]
        return sums.T + self.intercepts

    def require_shape(self, classes: int, encoding: PointEncoding, linear: bool) -> None:
        count, groups = len(self.vectors), max(classes, 2)
        machines = groups * (groups - 1) // 2
        require(
            self.vectors.shape == (count, encoding.width if linear else encoding.stored),
            "support vectors",
        )
        require(self.intercepts.shape == (machines,), "intercepts")
        if self.duals is None:
            require(linear and count == machines, "weights")
            return
        require(not linear and self.duals.shape == (count, groups - 1), "duals")
        require(self.bounds.shape == (max(classes, 1) + 1,), "support vectors")


class TrainedMachines(NamedTuple):
    machines: Machines
    # For each point, its dual against each other class in turn.
    duals: Floats
    iterations: int
    converged: bool


def train(training: TrainingPoints, settings: SolverSettings) -> TrainedMachines:
    pairs, counts = class_pairs(training.classes), training.repeats.counts
    duals = np.zeros((len(counts), max(training.classes, 2) - 1))
    with progress("Fitting machines", len(pairs)) as advance:

        def solve(pair: tuple[int, int]) -> DualSolution:
            rows = training.rows_of(pair)
            solution = settings.solve(training.problem(rows, counts[rows], pair), advance)
            is_second = training.responses[rows] == pair[1]
            duals[rows, np.where(is_second, pair[0], pair[1] - 1)] = solution.duals
            advance(1)
            return solution._replace(duals=np.empty(0))

        solutions = parallel_map(solve, pairs)
    largest_duals = np.abs(duals).max(axis=1)
    support = [members[largest_duals[members] > 0] for members in training.members]
    machines = assemble(solutions, training.points, duals, support)
    iterations = sum(solution.iterations for solution in solutions)
    return TrainedMachines(machines, duals, iterations, all(s.converged for s in solutions))


def assemble(
    solutions: Sequence[DualSolution], points: Floats, duals: Floats, support: Sequence[Ints]
) -> Machines:
    """`support` has each class's positions in `points` and `duals`."""
    intercepts = np.array([solution.intercept for solution in solutions])
    bounds, rows = np.cumsum([0, *map(len, support)]), np.concatenate(support)
    if solutions[0].weights is not None:
        return Machines(np.array([s.weights for s in solutions]), None, bounds, intercepts)
    return Machines(points.take(rows, axis=0), duals[rows], bounds, intercepts)
