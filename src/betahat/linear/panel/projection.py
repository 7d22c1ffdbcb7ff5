"""The within transformation: columns less their weighted projection on the absorbed factors.

The largest factor is eliminated exactly. The other factors' effects solve the Schur complement of
the normal equations, by conjugate gradients with a diagonal preconditioner (Abowd, Creecy and
Kramarz 2002, "Computing person and firm effects using linked longitudinal employer-employee data").
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat.core.folds import stable_order
from betahat.data.factor import Factor
from betahat.linear.panel import kernels
from betahat.linear.panel.kernels import WIDTH
from betahat.runtime.arrays import Floats, aligned
from betahat.runtime.errors import ConvergenceWarning, warn
from betahat.runtime.folding import folded
from betahat.runtime.threads import check_cancelled, map_columns, parallel_map, row_ranges

Product: TypeAlias = Callable[[Floats], Floats]

# Of a column's length: what the normal equations may be left with.
TOLERANCE = 1e-10
_TASK_ROWS = 1 << 17
# Forming the Schur complement costs about as much as this many passes over the rows.
_PASSES_BEFORE_FORMING = 20
_MOST_ITERATIONS = 100_000


class Indicators:
    """The factors' dummy columns. Vectors over the levels take the factors one after another."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        sizes = [len(factor.levels) for factor in factors]
        self.starts, self.size = np.cumsum([0, *sizes]), sum(sizes)
        self.codes = np.array([factor.codes for factor in factors])
        self.codes += self.starts[:-1, None].astype(np.int32)
        position = int(np.argmax(sizes))
        self.largest = slice(self.starts[position], self.starts[position + 1])
        self.others = np.delete(np.arange(self.size), self.largest)
        if len(factors) > 1:
            self.order = stable_order(factors[position].codes)
            self.bounds = np.append(0, np.cumsum(factors[position].counts))
            # Positions in `others`, with the rows in the order of the largest factor.
            self.sorted_codes = np.delete(self.codes, position, 0).take(self.order, 1)
            self.sorted_codes[position:] -= sizes[position]

    def sums(self, weights: Floats, column: Floats) -> Floats:
        sums = np.zeros(self.size)
        kernels.add_by_level(self.codes, weights, column, sums)
        return sums

    def project_out(self, columns: Floats, weights: Floats | None, tolerance: float) -> Floats:
        """Leave each row of `columns` with its residuals, and return its effects."""
        height = columns.shape[1]
        row_weights = np.ones(height) if weights is None else np.require(weights, None, ["C", "W"])

        def measure(column: Floats) -> tuple[Floats, float]:
            return self.sums(row_weights, column), np.einsum("i,i,i", row_weights, column, column)

        sums, squares = map(np.array, zip(*map_columns(measure, columns, height), strict=True))
        totals = self.sums(row_weights, np.ones(height))
        if len(self.others):
            system = _System(self, row_weights if weights is None else row_weights[self.order])
            effects = system.solve(sums, totals[self.others], tolerance**2 * squares)
        else:
            effects = sums * _reciprocal(totals)
        subtract = partial(kernels.add_effects, self.codes, 0)
        map_columns(lambda at: subtract(-effects[at], columns[at]), range(len(columns)), height)
        return effects


class _System:
    """The normal equations of the levels, under weights that are sorted by the largest factor."""

    def __init__(self, indicators: Indicators, weights: Floats) -> None:
        self.indicators, self.weights = indicators, weights
        tasks = -(-len(weights) // max(_TASK_ROWS, 4 * len(indicators.others)))
        self.levels = len(indicators.bounds) - 1
        self.parts = row_ranges(self.levels, -(-self.levels // tasks))

    def solve(self, sums: Floats, totals: Floats, bounds: Floats) -> Floats:
        """The effects of columns with these sums by level."""
        largest, others = self.indicators.largest, self.indicators.others
        padding = -len(sums) % WIDTH
        blocks = np.pad(sums, ((0, padding), (0, 0))).reshape(-1, WIDTH, sums.shape[1])
        solvers = [
            _ConjugateGradients(self._residual(block), own)
            for block, own in zip(
                blocks, np.pad(bounds, (0, padding)).reshape(-1, WIDTH), strict=True
            )
        ]

        def converges(product: Product, scale: Floats, iterations: int) -> bool:
            return all(parallel_map(lambda each: each.run(product, scale, iterations), solvers))

        by_rows = self._product, _reciprocal(totals)
        if not (
            converges(*by_rows, _PASSES_BEFORE_FORMING)
            or converges(*(self._formed(totals) or by_rows), _MOST_ITERATIONS)
        ):
            warn("The effects of the absorbed factors did not converge.", ConvergenceWarning)
        for block, solver in zip(blocks, solvers, strict=True):
            own = block[:, largest].T.copy()
            self._eliminate(solver.solution, own)
            block[:, largest], block[:, others] = own.T, solver.solution.T
        return blocks.reshape(-1, sums.shape[1])[: len(sums)]

    def _residual(self, sums: Floats) -> Floats:
        """Of the other factors' equations, when only the largest has effects."""
        others = sums[:, self.indicators.others].T.copy()
        own = sums[:, self.indicators.largest].T.copy()
        return others - self._eliminate(np.zeros_like(others), own)

    def _product(self, effects: Floats) -> Floats:
        return self._eliminate(effects, np.zeros((self.levels, WIDTH)))

    def _eliminate(self, others: Floats, largest: Floats) -> Floats:
        def of_levels(part: tuple[int, int]) -> Floats:
            (start, stop), sums = part, aligned(*others.shape)
            bounds, codes = self.indicators.bounds[start : stop + 1], self.indicators.sorted_codes
            kernels.eliminate(bounds, codes, self.weights, others, largest[start:stop], sums)
            return sums

        return folded(of_levels, self.parts, np.add)

    def _formed(self, totals: Floats) -> tuple[Product, Floats] | None:
        """The Schur complement as a sparse matrix, and its preconditioner; None if it is large.

        Where few rows link the levels, it takes many iterations, but has few entries.
        """
        from scipy.sparse import csr_array, diags_array

        codes, bounds = self.indicators.sorted_codes, self.indicators.bounds
        (count, height), size = codes.shape, len(totals)
        entries = np.repeat(self.weights, count), codes.T.ravel()
        cells = csr_array((*entries, bounds * count), (self.levels, size), copy=True)
        cells.sum_duplicates()
        lengths = np.diff(cells.indptr)
        reach = np.bincount(cells.indices, np.repeat(lengths, lengths), size)
        if np.minimum(reach, size).sum() > 4 * codes.size:
            return None
        schur = -(cells.T @ (diags_array(_reciprocal(cells.sum(axis=1) / count)) @ cells))
        for own in codes:
            rows = csr_array((np.ones(height), own, np.arange(height + 1)), (height, size))
            schur += rows.T @ csr_array((*entries, np.arange(height + 1) * count), (height, size))
        schur, diagonal = schur.tocsr(), schur.diagonal()
        matrix = schur.indptr.astype(np.int64), schur.indices.astype(np.int32), schur.data

        def product(effects: Floats) -> Floats:
            kernels.sparse_product(*matrix, effects, out := np.zeros_like(effects))
            return out

        # A level that the largest factor determines is left with nothing but rounding.
        return product, _reciprocal(diagonal * (diagonal > 1e-12 * totals))


class _ConjugateGradients:
    def __init__(self, residual: Floats, bounds: Floats) -> None:
        self.residual, self.bounds, self.solution = residual, bounds, aligned(*residual.shape)

    def run(self, product: Product, scale: Floats, iterations: int) -> bool:
        """Go on from the present solution, and say whether it has converged."""
        direction = np.multiply(scale[:, None], self.residual, out=aligned(*self.residual.shape))
        squares = np.einsum("ij,ij->j", direction, self.residual)
        state = direction, self.residual, self.solution, squares, self.bounds
        for _ in range(iterations):
            if not (squares > self.bounds).any():
                return True
            check_cancelled()
            kernels.conjugate_step(product(direction), scale, *state)
        return False


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
