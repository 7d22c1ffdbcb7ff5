"""Loops over a sparse Cholesky factor whose last columns are dense (Davis 2006, "Direct methods for
sparse linear systems", chapter 4).

One array holds the factor. Sparse column j is `starts[j]` up to `starts[j + 1]`: the reciprocal of
its diagonal, then its entries at ascending `rows`. A square of `dense` columns follows them.
"""

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.kernel import helper, kernel


@kernel(allocates=False)
def link_by_row(entry_rows: Ints, first: Ints, following: Ints) -> None:
    """Chain each row's entries together. A chain ends with -1, which `first` is filled with."""
    for entry in range(len(entry_rows)):
        following[entry] = first[entry_rows[entry]]
        first[entry_rows[entry]] = entry


@kernel(allocates=False)
def trace_fill(
    entry_columns: Ints,
    first: Ints,
    following: Ints,
    tree: Ints,
    ends: Ints,
    rows: Array,
    positions: Array,
) -> None:
    """Find each row's pattern by climbing the elimination tree from its entries.

    It advances `ends[j]` for each entry of the factor in column j. Unless `rows` is empty, it also
    writes the row there, and each given entry's place in `positions`. `tree` is two rows of -1.
    """
    parents, visited = tree[0], tree[1]
    for row in range(len(first)):
        entry = first[row]
        while entry >= 0:
            own = column = entry_columns[entry]
            while column < len(ends) and visited[column] != row:
                visited[column] = row
                if len(rows):
                    rows[ends[column]] = row
                ends[column] += 1
                if column != row:
                    parents[column] = row if parents[column] < 0 else parents[column]
                    column = parents[column]
            if len(rows) and own < len(ends):
                positions[entry] = ends[own] - 1
            entry = following[entry]


@helper
def _dense_origin(starts: Array, dense: int, column: int) -> int:
    """Where row zero of a dense column would be."""
    sparse = len(starts) - 1
    return starts[sparse] + (column - sparse) * dense - sparse


@kernel(allocates=False)
def eliminate(
    starts: Array, rows: Array, dense: int, positions: Array, entries: Floats, values: Floats
) -> None:
    """Add the entries to `values`, and factor the sparse columns, which leaves the Schur complement
    in the dense ones."""
    for entry in range(len(entries)):
        values[positions[entry]] += entries[entry]
    for column in range(len(starts) - 1):
        start, stop = starts[column], starts[column + 1]
        scale = values[start] = 1 / np.sqrt(values[start])
        for at in range(start + 1, stop):
            values[at] *= scale
        for at in range(start + 1, stop):
            later, multiple = rows[at], values[at]
            if later >= len(starts) - 1:
                origin = _dense_origin(starts, dense, later)
                for below in range(at, stop):
                    values[np.uint64(origin + rows[below])] -= multiple * values[np.uint64(below)]
                continue
            target = np.int64(starts[later])
            for below in range(at, stop):
                while rows[target] != rows[below]:
                    target += 1
                values[target] -= multiple * values[below]


@kernel(allocates=False)
def invert_on_pattern(
    starts: Array, rows: Array, dense: int, values: Floats, inverse: Floats
) -> None:
    """The inverse's entries in the sparse columns, which are zero, from those in the dense ones
    (Takahashi, Fagan and Chen 1973)."""
    for column in range(len(starts) - 2, -1, -1):
        start, stop = starts[column], starts[column + 1]
        scale = diagonal = values[start]
        for at in range(start + 1, stop):
            later, multiple = rows[at], values[at]
            is_dense = later >= len(starts) - 1
            origin = _dense_origin(starts, dense, later)
            source = origin + later if is_dense else np.int64(starts[later])
            total = inverse[at] + inverse[source] * multiple
            for below in range(np.uint64(at + 1), np.uint64(stop)):
                if is_dense:
                    source = origin + rows[below]
                else:
                    while rows[source] != rows[below]:
                        source += 1
                shared = inverse[np.uint64(source)]
                total += shared * values[below]
                inverse[below] += shared * multiple
            inverse[at] = -scale * total
            diagonal -= inverse[at] * multiple
        inverse[start] = scale * diagonal


@kernel(allocates=False)
def solve_forward(starts: Array, rows: Array, values: Floats, vectors: Floats) -> None:
    for vector in vectors:
        for column in range(len(starts) - 1):
            known = vector[column] = vector[column] * values[starts[column]]
            for at in range(np.uint32(starts[column] + 1), starts[column + 1]):
                vector[rows[at]] -= values[at] * known


@kernel(allocates=False)
def solve_backward(starts: Array, rows: Array, values: Floats, vectors: Floats) -> None:
    for vector in vectors:
        for column in range(len(starts) - 2, -1, -1):
            total = vector[column]
            for at in range(np.uint32(starts[column] + 1), starts[column + 1]):
                total -= values[at] * vector[rows[at]]
            vector[column] = total * values[starts[column]]
