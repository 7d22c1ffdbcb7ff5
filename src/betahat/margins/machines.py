"""The machines of an SVM: one for regression, and otherwise one for each pair of classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.margins.decomposition import solve_dual
from betahat.margins.newton import solve_linear
from betahat.margins.problem import Problem, Solution
from betahat.margins.similarity import LINEAR, Similarity, expand
from betahat.neighbors.distances import in_panels
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.progress import progress
from betahat.runtime.records import Record, require
from betahat.runtime.threads import parallel_map, row_ranges

# Newton's method factors a square of this many columns at every step.
_MOST_NEWTON_COLUMNS = 1500
_MOST_NEWTON_STEPS = 2000
_BLOCK_ROWS = 1024
_BLOCK_DECISIONS = 1 << 20


class Settings(NamedTuple):
    similarity: Similarity
    tolerance: float
    cache_bytes: float
    max_iter: int | None

    def solve(self, problem: Problem) -> Solution:
        count, width = problem.points.shape
        if self.similarity.kind == LINEAR and width <= min(max(count, 100), _MOST_NEWTON_COLUMNS):
            return solve_linear(problem, self.tolerance, self.max_iter or _MOST_NEWTON_STEPS)
        most = self.max_iter or max(10_000_000, 100 * count)
        return solve_dual(problem, self.similarity, self.tolerance, self.cache_bytes, most)


@dataclass(frozen=True, eq=False)
class Examples:
    """The distinct training rows, scaled."""

    points: Floats
    # Class codes, or the scaled response.
    responses: Floats
    # The cost of one row at each point.
    costs: Floats
    # 0 for regression.
    classes: int
    epsilon: float

    @cached_property
    def members(self) -> list[Ints]:
        """The points of each class; for regression, all of them."""
        if not self.classes:
            return [np.arange(len(self.points))]
        return [np.flatnonzero(self.responses == code) for code in range(self.classes)]

    def rows_of(self, pair: tuple[int, int]) -> Ints:
        if self.classes <= 2:
            return np.arange(len(self.points))
        return np.sort(np.concatenate([self.members[code] for code in pair]))

    def problem(self, rows: Ints, counts: Floats, pair: tuple[int, int]) -> Problem:
        """For these points, in order, standing for `counts` rows. The later class is positive."""
        points = self.points if len(rows) == len(self.points) else self.points.take(rows, axis=0)
        bounds = self.costs[rows] * counts
        if not self.classes:
            return Problem(points, self.responses[rows], -bounds, bounds, self.epsilon)
        signs = np.where(self.responses[rows] == pair[1], 1.0, -1.0)
        bounds *= signs
        return Problem(points, signs, np.minimum(bounds, 0), np.maximum(bounds, 0), 0.0)


def class_pairs(classes: int) -> list[tuple[int, int]]:
    """In the order of the machines. Regression has one machine, as two classes do."""
    count = max(classes, 2)
    return [(first, second) for first in range(count) for second in range(first + 1, count)]


@dataclass(frozen=True, eq=False)
class Machines(Record):
    """Decision functions of scaled points."""

    # The support vectors, by class. For the linear kernel, each machine's weights instead.
    vectors: Floats
    # For each vector, its dual against each other class in turn. None for the linear kernel.
    duals: Floats | None
    # Where each class's vectors begin, and last their number.
    bounds: Ints
    intercepts: Floats

    def decide(self, similarity: Similarity, points: Floats) -> Floats:
        """A row per point, and a column per machine."""
        if self.duals is None:
            return points @ self.vectors.T + self.intercepts
        count, panels = len(points), in_panels(points, np.arange(len(points)))
        if len(self.intercepts) == 1:
            return expand(similarity, self.vectors, self.duals, panels)[:count] + self.intercepts
        # A vector's similarities serve all the machines of its class.
        by_class = np.array(
            [
                expand(similarity, self.vectors[start:stop], self.duals[start:stop], panels).T
                for start, stop in zip(self.bounds[:-1], self.bounds[1:], strict=True)
            ]
        )
        first, second = np.triu_indices(len(by_class), 1)
        sums = by_class[first, second - 1, :count] + by_class[second, first, :count]
        return sums.T + self.intercepts

    def decide_in_blocks(
        self, similarity: Similarity, points: Floats, finish: Callable[[Floats], Array]
    ) -> Array:
        """`finish(decide(points))`, without holding every machine's value for every point."""
        size = min(_BLOCK_ROWS, _BLOCK_DECISIONS // len(self.intercepts))
        with progress("Predicting", len(points)) as advance:

            def work(span: tuple[int, int]) -> Array:
                finished = finish(self.decide(similarity, points[slice(*span)]))
                advance(len(finished))
                return finished

            return np.concatenate(parallel_map(work, row_ranges(len(points), size)))

    def require_shape(self, classes: int, width: int, linear: bool) -> None:
        count, groups = len(self.vectors), max(classes, 2)
        machines = groups * (groups - 1) // 2
        require(self.vectors.shape == (count, width), "support vectors")
        require(self.intercepts.shape == (machines,), "intercepts")
        if self.duals is None:
            require(linear and count == machines, "weights")
            return
        require(not linear and self.duals.shape == (count, groups - 1), "duals")
        require(self.bounds.shape == (max(classes, 1) + 1,), "support vectors")


class Trained(NamedTuple):
    machines: Machines
    # For each point, its largest dual in any machine, without its sign.
    reliance: Floats
    iterations: int
    converged: bool


def train(examples: Examples, counts: Floats, settings: Settings) -> Trained:
    pairs = class_pairs(examples.classes)
    duals = np.zeros((len(counts), max(examples.classes, 2) - 1))
    with progress("Fitting machines", len(pairs)) as advance:

        def solve(pair: tuple[int, int]) -> Solution:
            rows = examples.rows_of(pair)
            solution = settings.solve(examples.problem(rows, counts[rows], pair))
            is_second = examples.responses[rows] == pair[1]
            duals[rows, np.where(is_second, pair[0], pair[1] - 1)] = solution.duals
            advance(1)
            return solution._replace(duals=np.empty(0))

        solutions = parallel_map(solve, pairs)
    reliance = np.abs(duals).max(axis=1)
    support = [members[reliance[members] > 0] for members in examples.members]
    machines = assemble(solutions, examples.points, duals, support)
    iterations = sum(solution.iterations for solution in solutions)
    return Trained(machines, reliance, iterations, all(s.converged for s in solutions))


def assemble(
    solutions: Sequence[Solution], points: Floats, duals: Floats, support: Sequence[Ints]
) -> Machines:
    """`support` has each class's positions in `points` and `duals`."""
    intercepts = np.array([solution.intercept for solution in solutions])
    bounds, rows = np.cumsum([0, *map(len, support)]), np.concatenate(support)
    if solutions[0].weights is not None:
        return Machines(np.array([s.weights for s in solutions]), None, bounds, intercepts)
    return Machines(points.take(rows, axis=0), duals[rows], bounds, intercepts)


def vote(decisions: Floats, classes: int) -> Codes:
    """The class that wins most of its pairs; of several, the first."""
    wins, start = np.zeros((classes, len(decisions)), dtype=np.int32), 0
    later_wins = np.ascontiguousarray(decisions.T > 0)
    for code in range(classes - 1):
        against = later_wins[start : start + classes - 1 - code]
        wins[code] += len(against) - against.sum(axis=0, dtype=np.int32)
        wins[code + 1 :] += against
        start += len(against)
    return wins.argmax(axis=0).astype(np.int32)
