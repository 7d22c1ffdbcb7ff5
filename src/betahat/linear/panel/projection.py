"""The within transformation: columns less their weighted projection on the absorbed factors.

The largest factor is eliminated exactly. The other factors' effects solve the Schur complement of
the normal equations, by conjugate gradients with a diagonal preconditioner (Abowd, Creecy and
Kramarz 2002, "Computing person and firm effects using linked longitudinal employer-employee data").
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from betahat.core.counting_sort import place_rows
from betahat.data.factor import Factor
from betahat.linear.panel import kernels
from betahat.linear.panel.kernels import WIDTH
from betahat.runtime.arrays import Array, Floats, aligned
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
        starts, position = [0, *accumulate(sizes)], int(np.argmax(sizes))
        self.size, self.height = starts[-1], len(factors[0])
        self.codes = tuple(f.codes + start for f, start in zip(factors, starts, strict=False))
        self.counts = np.concatenate([factor.counts for factor in factors], dtype=np.float64)
        self.largest = slice(starts[position], starts[position + 1])
        self.others = np.delete(np.arange(self.size), self.largest)
        if len(factors) > 1:
            self.bounds = np.append(0, np.cumsum(factors[position].counts))
            self.order = np.empty(self.height, np.int64)
            place_rows(
                np.require(factors[position].codes, None, ["C", "W"]),
                np.append(0, self.bounds),
                self.order,
            )
            # Positions in `others`, with the rows in the order of the largest factor.
            self.sorted_codes = tuple(
                self.sorted(codes - sizes[position] if at > position else codes)
                for at, codes in enumerate(self.codes)
                if at != position
            )

    def sorted(self, values: Array) -> Array:
        result = np.empty_like(values)
        parts = (slice(*part) for part in row_ranges(self.height, _TASK_ROWS))
        parallel_map(lambda rows: values.take(self.order[rows], 0, result[rows], "clip"), parts)
        return result

    def project_out(self, columns: Floats, weights: Floats | None, tolerance: float) -> Floats:
        """Leave each row of `columns` with its residuals, and return its effects."""
        given = self._ones if weights is None else np.require(weights, None, ["C", "W"])
        summed = [*columns] if weights is None else [*columns, self._ones]
        sums = np.zeros((len(summed), self.size))

        def add(at: int) -> float:
            return kernels.add_by_level(self.codes, given, summed[at], sums[at])

        squares = np.array(map_columns(add, range(len(summed)), self.height)[: len(columns)])
        sums, totals = sums[: len(columns)], self.counts if weights is None else sums[-1]
        if len(self.others):
            system = _System(self, given if weights is None else self.sorted(given))
            effects = system.solve(sums, totals[self.others], tolerance**2 * squares)
        else:
            effects = sums * _reciprocal(totals)

        def subtract(at: int) -> None:
            kernels.add_effects(self.codes, 0, -effects[at], columns[at])

        map_columns(subtract, range(len(columns)), self.height)
        return effects

    @cached_property
    def _ones(self) -> Floats:
        return np.ones(self.height)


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
        blocks = _in_blocks(sums)
        solvers = list(map(_ConjugateGradients, map(self._residual, blocks), _in_blocks(bounds)))

        def converges(product: Product, scale: Floats, iterations: int) -> bool:
            return all(parallel_map(lambda each: each.run(product, scale, iterations), solvers))

        by_rows = self._product, _reciprocal(totals)
        if not (
            converges(*by_rows, _PASSES_BEFORE_FORMING)
            or converges(*(self._formed(totals) or by_rows), _MOST_ITERATIONS)
        ):
            warn("The effects of the absorbed factors did not converge.", ConvergenceWarning)
        for block, solver in zip(blocks, solvers, strict=True):
            self._eliminate(solver.solution, block[largest])
            block[others] = solver.solution
        return blocks.transpose(0, 2, 1).reshape(-1, sums.shape[1])[: len(sums)]

    def _residual(self, sums: Floats) -> Floats:
        """Of the other factors' equations, when only the largest has effects."""
        others = sums[self.indicators.others]
        return others - self._eliminate(np.zeros_like(others), sums[self.indicators.largest].copy())

    def _product(self, effects: Floats) -> Floats:
        return self._eliminate(effects, np.empty((0, WIDTH)))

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

        codes, bounds = np.array(self.indicators.sorted_codes), self.indicators.bounds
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


def _in_blocks(values: Floats) -> Floats:
    """The first axis in blocks of `WIDTH`, which becomes the last. Zeros fill the last block."""
    blocks = aligned(-(-len(values) // WIDTH), *values.shape[1:], WIDTH)
    for block, start in zip(blocks, range(0, len(values), WIDTH), strict=True):
        own = values[start : start + WIDTH]
        block[..., : len(own)] = own.T
    return blocks


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
