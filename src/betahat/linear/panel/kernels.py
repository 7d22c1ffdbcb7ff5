"""Passes over the rows, and over the levels, for projecting on the absorbed factors."""

import numpy as np

from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import Lanes, load_and_store, where

# So many columns are solved together. Their vectors over the levels have a row for each level.
WIDTH = 4
load, store = load_and_store(lambda dtype: Lanes(dtype, WIDTH))


@kernel(allocates=False)
def add_by_level(codes: Codes, weights: Floats, column: Floats, sums: Floats) -> None:
    for factor in range(len(codes)):
        for row in range(len(column)):
            sums[np.uint32(codes[factor, row])] += weights[row] * column[row]


@kernel(allocates=False)
def add_effects(codes: Codes, start: int, effects: Floats, values: Floats) -> None:
    """To the values of the rows from `start` on."""
    for factor in range(len(codes)):
        own = codes[factor, start:]
        for row in range(len(values)):
            values[row] += effects[np.uint32(own[row])]


@kernel(allocates=False)
def eliminate(
    bounds: Ints, codes: Codes, weights: Floats, others: Floats, largest: Floats, sums: Floats
) -> None:
    """Given the other factors' effects, solve for the largest's, and sum the fit by other level.

    The rows are sorted by the largest factor, whose levels start at `bounds`. `largest` comes with
    a column's weighted sums by level, and leaves with the effects.
    """
    for level in range(len(bounds) - 1):
        left, total = load(largest, (level, 0)), 0.0
        for row in range(bounds[level], bounds[level + 1]):
            left = left - weights[row] * _sum_of_effects(codes, row, others)
            total += weights[row]
        effect = left * (1 / total if total > 0 else 0.0)
        store(largest, (level, 0), effect)
        for row in range(bounds[level], bounds[level + 1]):
            fitted = weights[row] * (effect + _sum_of_effects(codes, row, others))
            for factor in range(len(codes)):
                at = np.uint32(codes[factor, row])
                store(sums, (at, 0), load(sums, (at, 0)) + fitted)


@helper
def _sum_of_effects(codes: Codes, row: int, effects: Floats) -> Floats:
    total: Floats = load(effects, (np.uint32(codes[0, row]), 0))
    for factor in range(1, len(codes)):
        total = total + load(effects, (np.uint32(codes[factor, row]), 0))
    return total


@kernel(allocates=False)
def sparse_product(
    starts: Ints, columns: Codes, entries: Floats, vectors: Floats, out: Floats
) -> None:
    """Of a matrix stored by compressed rows. `out` comes as zeros."""
    for row in range(len(out)):
        total = load(out, (row, 0))
        for at in range(starts[row], starts[row + 1]):
            total = total + entries[at] * load(vectors, (np.uint32(columns[at]), 0))
        store(out, (row, 0), total)


@kernel(allocates=False)
def conjugate_step(
    product: Floats,
    scale: Floats,
    direction: Floats,
    residual: Floats,
    solution: Floats,
    squares: Floats,
    bounds: Floats,
) -> None:
    """One step of conjugate gradients, where `scale` is the diagonal preconditioner.

    `squares` is each residual's squared length under it. A column within its bound stays as it is.
    """
    before = load(squares, 0)
    curvature = after = 0.0 * before
    for at in range(len(scale)):
        curvature = curvature + load(direction, (at, 0)) * load(product, (at, 0))
    is_active = (before > load(bounds, 0)) & (curvature > 0.0)
    length = where(is_active, before / curvature, 0.0)
    for at in range(len(scale)):
        store(solution, (at, 0), load(solution, (at, 0)) + length * load(direction, (at, 0)))
        left = load(residual, (at, 0)) - length * load(product, (at, 0))
        store(residual, (at, 0), left)
        after = after + scale[at] * left * left
    share = where(is_active, after / before, 0.0)
    for at in range(len(scale)):
        downhill = scale[at] * load(residual, (at, 0))
        store(direction, (at, 0), downhill + share * load(direction, (at, 0)))
    store(squares, 0, after)


@kernel(allocates=False)
def join_levels(first: Codes, second: Codes, roots: Codes) -> None:
    """Union-find. Each level comes as its own root, and leaves with the last that rows link to."""
    for row in range(len(first)):
        one, other = _root(roots, first[row]), _root(roots, second[row])
        roots[min(one, other)] = max(one, other)
    for level in range(len(roots) - 1, -1, -1):
        roots[level] = roots[roots[level]]


@helper
def _root(roots: Codes, level: int) -> int:
    while roots[level] != level:
        roots[level] = roots[roots[level]]
        level = roots[level]
    return level
