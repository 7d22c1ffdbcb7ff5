"""The machines of an SVM: one for regression, and otherwise one for each pair of classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.margins.decomposition import solve_dual
from betahat.margins.examples import Examples
from betahat.margins.newton import solve_linear
from betahat.margins.problem import Limits, Problem, Solution
from betahat.margins.similarity import LINEAR, Similarity, expand
from betahat.margins.span import narrow_span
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

    def solve(self, problem: Problem, advance: Callable[[int], None]) -> Solution:
        (count, width), tick = problem.points.shape, partial(advance, 0)
        tall = width <= min(max(0.9 * count, 200), _MOST_NEWTON_COLUMNS)
        if self.similarity.kind == LINEAR and tall:
            limits = Limits(self.tolerance, self.max_iter or _MOST_NEWTON_STEPS, tick)
            return solve_linear(problem, limits)
        limits = Limits(self.tolerance, self.max_iter or max(10_000_000, 100 * count), tick)
        return solve_dual(problem, self.similarity, limits, self.cache_bytes)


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
        count, similarity = len(points), similarity.for_points(self.vectors)
        vectors = similarity.lifted(self.vectors)
        panels = in_panels(similarity.lifted(points), np.arange(count))
        if len(self.intercepts) == 1:
            return expand(similarity, vectors, self.duals, panels)[:count] + self.intercepts
        # A vector's similarities serve all the machines of its class.
        by_class = np.array(
            [
                expand(similarity, vectors[start:stop], self.duals[start:stop], panels).T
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


def train(examples: Examples, settings: Settings) -> Trained:
    pairs, counts = class_pairs(examples.classes), examples.repeats.counts
    duals = np.zeros((len(counts), max(examples.classes, 2) - 1))
    span = narrow_span(examples.points, settings.similarity)
    narrow = examples if span is None else replace(examples, points=span.coordinates)
    with progress("Fitting machines", len(pairs)) as advance:

        def solve(pair: tuple[int, int]) -> Solution:
            rows = narrow.rows_of(pair)
            solution = settings.solve(narrow.problem(rows, counts[rows], pair), advance)
            is_second = examples.responses[rows] == pair[1]
            duals[rows, np.where(is_second, pair[0], pair[1] - 1)] = solution.duals
            advance(1)
            return solution._replace(duals=np.empty(0))

        solutions = parallel_map(solve, pairs)
    reliance = np.abs(duals).max(axis=1)
    support = [members[reliance[members] > 0] for members in examples.members]
    machines = assemble(solutions, examples.points, duals, support)
    if span is not None and machines.duals is None:
        machines = replace(machines, vectors=span.weights(machines.vectors, examples.points))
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
