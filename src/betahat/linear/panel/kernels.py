"""Passes over the rows, and over the levels, for projecting on the absorbed factors."""

from typing import Any, TypeAlias

import numpy as np

from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import Lanes, load_and_store, where

# Each factor's codes. As a tuple, their number is known to the compiler.
Factors: TypeAlias = tuple[Codes, ...]

# So many columns are solved together. Their vectors over the levels have a row for each level.
WIDTH = 4
load, store = load_and_store(lambda dtype: Lanes(dtype, WIDTH))


@kernel(allocates=False)
def add_by_level(codes: Factors, weights: Floats, column: Floats, sums: Floats) -> float:
    """It returns the column's weighted sum of squares."""
    squares = 0.0
    for row in range(len(column)):
        value = weights[row] * column[row]
        squares += value * column[row]
        for own in codes:
            sums[np.uint32(own[row])] += value
    return squares


@kernel(allocates=False)
def add_effects(codes: Factors, start: int, effects: Floats, values: Floats) -> None:
    """To the values of the rows from `start` on."""
    for row in range(len(values)):
        value = values[row]
        for own in codes:
            value += effects[np.uint32(own[np.uint64(start + row)])]
        values[row] = value


@kernel(allocates=False)
def eliminate(
    bounds: Ints, codes: Factors, weights: Floats, others: Floats, largest: Floats, sums: Floats
) -> None:
    """Given the other factors' effects, solve for the largest's, and sum the fit by other level.

    The rows are sorted by the largest factor, whose levels start at `bounds`. `largest` comes with
    the columns' weighted sums by level, and leaves with the effects. If empty, the sums are zero.
    """
    zero = 0.0 * load(sums, (0, 0))
    for level in range(len(bounds) - 1):
        start, stop = np.uint64(bounds[level]), np.uint64(bounds[level + 1])
        left, total = load(largest, (level, 0)) if len(largest) else zero, 0.0
        for row in range(start, stop):
            left = left - weights[row] * _with_effects(zero, codes, row, others)
            total += weights[row]
        effect = left * (1 / total if total > 0 else 0.0)
        if len(largest):
            store(largest, (level, 0), effect)
        for row in range(start, stop):
            fitted = weights[row] * _with_effects(effect, codes, row, others)
            for own in codes:
                at = np.uint32(own[row])
                store(sums, (at, 0), load(sums, (at, 0)) + fitted)


@helper
def _with_effects(total: Any, codes: Factors, row: int, effects: Floats) -> Any:
    for own in codes:
        total = total + load(effects, (np.uint32(own[row]), 0))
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
        if one != other:
            roots[min(one, other)] = max(one, other)
    for level in range(len(roots) - 1, -1, -1):
        roots[level] = roots[roots[level]]


@helper
def _root(roots: Codes, level: int) -> int:
    root = roots[np.uint32(level)]
    while roots[np.uint32(root)] != root:
        roots[root] = roots[roots[root]]
        root = roots[root]
    roots[np.uint32(level)] = root
    return int(root)
