"""The best subset of each size, by the dropping-columns tree of Gatu and Kontoghiorghes (2006) with
the reordering of Hofmann, Gatu and Kontoghiorghes (2007).

A node has some columns fixed, and the triangular factor of what those leave of its free columns and
the response. That gives the residual sum of squares of every leading run of the free columns. Its
child j fixes the first j of them and drops the next. No model below a child fits better than the
child's whole, which is the bound.
"""

from typing import NamedTuple

import numpy as np

from betahat.numerics.triangular import ordered_cholesky
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import check_cancelled

# The least eigenvalue of the correlations, so that aliased columns can be searched like any others.
_RIDGE = 1e-12
# Of models that fit equally but for rounding, the first found stays.
_TIE = 1e-13
_NODES_PER_CALL = 20_000
_UNVISITED = -2


class _Search(NamedTuple):
    # For each depth of the tree: the node's factor, its columns with the fixed ones first, the
    # number of those, the rise in its residuals without each free column, and its next child.
    factors: Floats
    columns: Ints
    fixed: Ints
    rises: Floats
    next_child: Ints
    # For each size: the least residual sum of squares so far, and its columns.
    best_rss: Floats
    is_best: Bools
    inverse: Floats


def best_subsets(scatter: Floats, most: int) -> Bools:
    """Which columns are in, for each size from zero to `most`. `scatter` has the response last."""
    width = len(scatter) - 1
    lengths = np.sqrt(np.where(scatter.diagonal() > 0, scatter.diagonal(), 1))
    search = _Search(
        np.zeros((width + 1, width + 1, width + 1)),
        np.tile(np.arange(width), (width + 1, 1)),
        np.zeros(width + 1, np.int64),
        np.zeros((width + 1, width)),
        np.full(width + 1, _UNVISITED),
        np.full(most + 1, np.inf),
        np.zeros((most + 1, width), np.bool_),
        np.zeros((width, width)),
    )
    values, vectors = np.linalg.eigh(scatter / np.outer(lengths, lengths))
    correlations = vectors * np.maximum(values, _RIDGE) @ vectors.T
    search.factors[0] = ordered_cholesky(correlations, np.zeros(width + 1))[0]
    depth = 0
    while depth >= 0:
        check_cancelled()
        depth = _explore(search, depth, _NODES_PER_CALL)
    return search.is_best


@kernel(allocates=False)
def _explore(search: _Search, depth: int, nodes: int) -> int:
    """Go on depth first for so many nodes. Returns the depth to resume at, or -1 at the end."""
    for _ in range(nodes):
        free = search.columns.shape[1] - depth - search.fixed[depth]
        if search.next_child[depth] == _UNVISITED:
            _measure_rises(search.factors[depth], free, search.inverse, search.rises[depth])
            _reorder(search, depth, free)
            _record(search, depth, free)
        child = _promising_child(search, depth, free)
        if child >= 0:
            _branch(search, depth, free, child)
        depth += 1 if child >= 0 else -1
        if depth < 0:
            break
    return depth


@helper(reorder=True)
def _measure_rises(factor: Floats, free: int, inverse: Floats, rises: Floats) -> None:
    """Each coefficient's square over its variance, from the rows of the factor's inverse."""
    for row in range(free - 1, -1, -1):
        line = inverse[row]
        line[:free] = 0.0
        line[row] = 1.0
        for later in range(row + 1, free):
            multiple, source = factor[row, later], inverse[later]
            for column in range(free):
                line[column] -= multiple * source[column]
        scale, coefficient, variance = 1 / factor[row, row], 0.0, 0.0
        for column in range(row, free):
            line[column] *= scale
            coefficient += line[column] * factor[column, free]
            variance += line[column] * line[column]
        rises[row] = coefficient * coefficient / variance


@helper
def _reorder(search: _Search, depth: int, free: int) -> None:
    """The free columns that matter most go first, so that the largest subtrees are pruned."""
    factor, rises = search.factors[depth], search.rises[depth]
    columns = search.columns[depth, search.fixed[depth] :]
    for start in range(1, free):
        at = start - 1
        while at >= 0 and rises[at] < rises[at + 1]:
            rises[at], rises[at + 1] = rises[at + 1], rises[at]
            columns[at], columns[at + 1] = columns[at + 1], columns[at]
            factor[at + 1, at] = 0.0
            for row in range(at + 2):
                factor[row, at], factor[row, at + 1] = factor[row, at + 1], factor[row, at]
            _rotate(factor, at, free + 1)
            at -= 1


@helper
def _rotate(factor: Floats, at: int, stop: int) -> None:
    """A Givens rotation that clears the entry below the diagonal in column `at`."""
    upper, lower = factor[at, at:stop], factor[at + 1, at:stop]
    scale = 1 / np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
    cosine, sine = upper[0] * scale, lower[0] * scale
    for column in range(len(upper)):
        above, below = upper[column], lower[column]
        upper[column], lower[column] = cosine * above + sine * below, cosine * below - sine * above


@helper
def _record(search: _Search, depth: int, free: int) -> None:
    factor, fixed, rss = search.factors[depth], search.fixed[depth], 0.0
    for size in range(fixed + free, fixed, -1):
        rss += factor[size - fixed, free] * factor[size - fixed, free]
        if size < len(search.best_rss) and rss < search.best_rss[size] * (1 - _TIE):
            search.best_rss[size] = rss
            search.is_best[size] = False
            for at in range(size):
                search.is_best[size, search.columns[depth, at]] = True
    search.next_child[depth] = min(free, len(search.best_rss) - fixed) - 2


@helper
def _promising_child(search: _Search, depth: int, free: int) -> int:
    """The next whose bound is below the best of its smallest size, or -1."""
    residual = search.factors[depth, free, free]
    for child in range(search.next_child[depth], -1, -1):
        bound = residual * residual + search.rises[depth, child]
        if bound < search.best_rss[search.fixed[depth] + child + 1] - 2 * _RIDGE:
            search.next_child[depth] = child - 1
            return child
    return -1


@helper
def _branch(search: _Search, depth: int, free: int, child: int) -> None:
    fixed, left = search.fixed[depth] + child, free - child - 1
    search.fixed[depth + 1], search.next_child[depth + 1] = fixed, _UNVISITED
    for at in range(fixed + left):
        search.columns[depth + 1, at] = search.columns[depth, at + (at >= fixed)]
    parent, factor = search.factors[depth], search.factors[depth + 1]
    for row in range(left + 2):
        for column in range(max(row - 1, 0), left + 1):
            factor[row, column] = parent[child + row, child + 1 + column]
    for at in range(left + 1):
        _rotate(factor, at, left + 1)
