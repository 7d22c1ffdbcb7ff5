"""Loops over rows by group, and over vectors that are cut into segments at `bounds`."""

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.kernel import kernel


@kernel(allocates=False)
def sum_by_group(codes: Array, factor: Floats, vectors: Floats, start: int, sums: Floats) -> None:
    """Add each vector times `factor` to its vector of `sums`, at `start` plus each row's code."""
    for vector in range(len(vectors)):
        values, totals = vectors[vector], sums[vector, start:]
        for row in range(len(codes)):
            totals[codes[row]] += factor[row] * values[row]


@kernel(allocates=False)
def add_from_group(codes: Array, factor: Floats, by_group: Floats, out: Floats) -> None:
    for row in range(len(codes)):
        out[row] += factor[row] * by_group[codes[row]]


@kernel(allocates=False)
def mix_segments(matrix: Floats, bounds: Ints, vectors: Floats, out: Floats) -> None:
    """Add segment a of each vector, times `matrix[a, b]`, to segment b of `out`."""
    for vector in range(len(vectors)):
        for a in range(len(matrix)):
            source = vectors[vector, bounds[a] : bounds[a + 1]]
            for b in range(len(matrix)):
                multiple, target = matrix[a, b], out[vector, bounds[b] : bounds[b + 1]]
                for at in range(len(source) if multiple != 0 else 0):
                    target[at] += multiple * source[at]


@kernel(reorder=True, allocates=False)
def segment_products(places: Ints, bounds: Ints, left: Floats, right: Floats, out: Floats) -> None:
    """For each place (a, b): segment a of `left` times segment b of `right`, over all vectors."""
    for place in range(places.shape[1]):
        a, b, total = places[0, place], places[1, place], 0.0
        for vector in range(len(left)):
            first, second = left[vector, bounds[a] : bounds[a + 1]], right[vector, bounds[b] :]
            for at in range(len(first)):
                total += first[at] * second[at]
        out[a, b] = total


@kernel(allocates=False)
def shortfalls(places: Ints, bounds: Ints, entries: Floats, out: Floats) -> None:
    """For each place (a, b) in turn: how far its segment falls short of the identity's, in all."""
    for place in range(places.shape[1]):
        a, b, total = places[0, place], places[1, place], 0.0
        for entry in entries[bounds[place] : bounds[place + 1]]:
            total += (a == b) - entry
        out[a, b] = out[b, a] = total


@kernel(allocates=False)
def congruence(pairs: Ints, root: Floats, out: Floats) -> None:
    """The linear map from the entries at `pairs` of a symmetric A to those of root' A root."""
    for source in range(pairs.shape[1]):
        a, b = pairs[0, source], pairs[1, source]
        for target in range(pairs.shape[1]):
            c, d = pairs[0, target], pairs[1, target]
            out[source, target] = root[a, c] * root[b, d] + (a != b) * root[b, c] * root[a, d]
