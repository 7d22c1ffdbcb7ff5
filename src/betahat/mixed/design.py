"""The random effects' model matrix Z, as an operator.

The terms' columns, one after another, are its *components*. A vector of random effects has a
segment for each component, with a value for each level. The effects are Λu for independent standard
u, and Λ is given by its `root`: a block diagonal matrix over the components.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from betahat.formula.frame import Frame
from betahat.mixed import design_kernels as kernels
from betahat.mixed.cholesky import Cholesky, Pattern
from betahat.mixed.terms import RandomTerm, enclosing_levels
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.limits import require_room
from betahat.runtime.linalg import lapack

# Of a column's length. What the earlier columns leave of it is below this if they determine it.
_ALIASED = 1e-7
# A dense square of fewer levels than this costs too little to be worth a better order.
_MANY_LEVELS = 3000
_ALL = slice(None)


class RandomDesign:
    """Each term's columns are made orthonormal in the average group, so that no unit matters.

    `rescaling` times the effects of these columns gives the effects of the formula's.
    """

    def __init__(self, terms: list[RandomTerm], frame: Frame, weights: Floats) -> None:
        ends = list(accumulate((term.width for term in terms), initial=0))
        self.terms, self.blocks = terms, [slice(*pair) for pair in pairwise(ends)]
        self.columns, self.rescaling = np.empty((ends[-1], frame.height)), np.zeros((ends[-1],) * 2)
        for term, block in zip(terms, self.blocks, strict=True):
            own = term.columns(frame)
            self.rescaling[block, block] = _orthonormalise(term, own, weights, self.columns[block])
        self.owners = owners = [at for at, term in enumerate(terms) for _ in range(term.width)]
        self._places, codes = zip(*_placed_levels(terms, frame), strict=True)
        self.codes, self.levels = [codes[at] for at in owners], [terms[at].levels for at in owners]
        self.bounds: Ints = np.array(list(accumulate(self.levels, initial=0)))
        self.size = int(self.bounds[-1])

        lower = [(a, b) for a in range(len(owners)) for b in range(a + 1)]
        within = [(a, b) for a, b in lower if owners[a] == owners[b]]
        # The entries of the root's lower triangle that are not always zero, as two rows.
        self.free: Ints = np.array(list(zip(*within, strict=True)))
        self._in_blocks: Ints = np.array(np.nonzero(np.equal.outer(owners, owners)))
        self._index_entries(within + [(a, b) for a, b in lower if owners[a] != owners[b]])

    def _index_entries(self, pairs: list[tuple[int, int]]) -> None:
        """Z'WZ has a segment for each pair of components, with an entry for each of its cells."""
        require_room(self.columns.shape[1], len(pairs))
        require_room(len(pairs), len(pairs))
        meetings = {(self.owners[a], self.owners[b]): (a, b) for a, b in pairs}
        cells = {terms: self._cells(*pair) for terms, pair in meetings.items()}
        self._pairs: Ints = np.array(list(zip(*pairs, strict=True)))
        self._cell_codes, rows, columns = [], [], []
        for a, b in pairs:
            codes, level_of_a, level_of_b = cells[self.owners[a], self.owners[b]]
            self._cell_codes.append(codes)
            rows.append(self.bounds[a] + level_of_a)
            columns.append(self.bounds[b] + level_of_b)
        self._products = [self.columns[a] * self.columns[b] for a, b in pairs]
        self._entry_bounds: Ints = np.array(list(accumulate(map(len, rows), initial=0)))
        self.pattern = Pattern(np.concatenate(rows), np.concatenate(columns), self.size)

    def _cells(self, coarse: int, fine: int) -> tuple[Array, Array, Array]:
        """Each row's cell, and each cell's two levels. A cell is a level of the finer grouping if
        that is nested in the other, and otherwise a row."""
        outer, inner, levels = self.codes[coarse], self.codes[fine], np.arange(self.levels[fine])
        if outer is inner:
            return inner, levels, levels
        enclosing = enclosing_levels(outer, inner, self.terms[self.owners[fine]])
        if enclosing is not None:
            return inner, enclosing, levels
        return np.arange(len(inner), dtype=np.uint32), outer, inner

    def in_levels_order(self, effects: Floats) -> Floats:
        starts = zip(self.bounds, self.owners, strict=False)
        return np.concatenate([effects[start:].take(self._places[at]) for start, at in starts])

    def cross(self, vectors: Floats, rows: slice = _ALL, sums: Floats | None = None) -> Floats:
        """Z'v for each vector, which may be of some rows only, and may be added to earlier sums."""
        sums = np.zeros((len(vectors), self.size)) if sums is None else sums
        for codes, column, start in zip(self.codes, self.columns, self.bounds, strict=False):
            kernels.sum_by_group(codes[rows], column[rows], vectors, start, sums)
        return sums

    def times(self, effects: Floats) -> Floats:
        """Zb."""
        out = np.zeros(self.columns.shape[1])
        for codes, column, start in zip(self.codes, self.columns, self.bounds, strict=False):
            kernels.add_from_group(codes, column, effects[start:], out)
        return out

    def gram(self, weights: Floats) -> Floats:
        """The entries of Z'WZ."""
        sums, starts = np.zeros((1, self._entry_bounds[-1])), self._entry_bounds
        for codes, product, start in zip(self._cell_codes, self._products, starts, strict=False):
            kernels.sum_by_group(codes, product, weights[None], start, sums)
        return sums[0]

    def scaled(self, root: Floats, vectors: Floats) -> Floats:
        """Λ'v, for each vector."""
        return _mixed(root, self.bounds, vectors)

    def factor(self, root: Floats, gram: Floats) -> Cholesky:
        """Of Λ'Z'WZΛ + I."""
        entries = _mixed(self._congruence(root), self._entry_bounds, gram[None])[0]
        return Cholesky(self.pattern, entries)

    def _congruence(self, root: Floats) -> Floats:
        matrix = np.empty((self._pairs.shape[1],) * 2)
        kernels.congruence(self._pairs, np.ascontiguousarray(root), matrix)
        return matrix

    def level_sums(self, left: Floats, right: Floats) -> Floats:
        """The outer products of two vectors' effects at a level, summed over levels and vectors."""
        sums = np.zeros(self.rescaling.shape)
        kernels.segment_products(self._in_blocks, self.bounds, left, right, sums)
        return sums

    def explained(self, inverse: Floats) -> Floats:
        """The identity less u's conditional covariance at a level, summed over the levels."""
        sums = np.zeros(self.rescaling.shape)
        kernels.shortfalls(self.free, self._entry_bounds, inverse, sums)
        return sums

    def effect_variances(self, root: Floats, inverse: Floats) -> Floats:
        """The conditional variances of Λu, from the selected inverse of the factor."""
        entries = _mixed(self._congruence(root.T), self._entry_bounds, inverse[None])
        ends, (a, b) = self._entry_bounds, self.free
        return np.concatenate(
            [entries[0, ends[at] : ends[at + 1]] for at in np.flatnonzero(a == b)]
        )

    def row_variances(self, root: Floats, inverse: Floats) -> Floats:
        """The conditional variance of each row of ZΛu."""
        (a, b), ends = self._pairs, self._entry_bounds
        matrix = self._congruence(root.T) * np.where(a == b, 1, 2)
        entries, out = _mixed(matrix, ends, inverse[None])[0], np.zeros(self.columns.shape[1])
        for codes, product, start in zip(self._cell_codes, self._products, ends, strict=False):
            kernels.add_from_group(codes, product, entries[start:], out)
        return out

    def working_variates(self, spherical: Floats) -> Floats:
        """E u for each free entry (a, b), where E has ones at (a, b) and (b, a) added together."""
        vectors, ends = np.zeros((self.free.shape[1], self.size)), self.bounds.tolist()
        for vector, (a, b) in zip(vectors, self.free.T.tolist(), strict=True):
            vector[ends[a] : ends[a + 1]] = spherical[ends[b] : ends[b + 1]]
            vector[ends[b] : ends[b + 1]] += spherical[ends[a] : ends[a + 1]]
        return vectors


def _placed_levels(terms: list[RandomTerm], frame: Frame) -> Iterator[tuple[Array, Array]]:
    """For each term: where each level stands in its segments, and where each row's does."""
    largest = terms[0].codes(frame)
    for term in terms:
        codes, is_large = term.codes(frame), term is not terms[0] and term.levels >= _MANY_LEVELS
        if is_large and enclosing_levels(codes, largest, terms[0]) is None:
            places = _banded_places(codes, largest)
            yield places, places.take(codes)
        else:
            yield np.arange(term.levels), codes.astype(np.uint32)


def _banded_places(codes: Array, crossed: Array) -> Array:
    """Places that keep levels close if they share one of the crossed grouping's, which confines
    the factor's fill to a band where there is one (Cuthill and McKee 1969)."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    meetings = sparse.csr_array((np.ones(len(codes), np.bool_), (codes, crossed)))
    graph = sparse.block_array([[None, meetings], [meetings.T, None]], format="csr")
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    return np.argsort(order[order < meetings.shape[0]]).astype(np.uint32)


def _mixed(matrix: Floats, bounds: Ints, vectors: Floats) -> Floats:
    out = np.zeros(vectors.shape)
    kernels.mix_segments(np.ascontiguousarray(matrix), bounds, vectors, out)
    return out


def _orthonormalise(term: RandomTerm, columns: Floats, weights: Floats, out: Floats) -> Floats:
    """Write T'Z to `out`, and return T. The columns are centred first, to keep their digits."""
    centring = np.eye(term.width)
    if term.layout.intercept and term.width > 1:
        centring[0, 1:] = -(columns[1:] @ weights) / weights.sum()
        columns[1:] += centring[0, 1:, None]
    gram = (columns * weights) @ columns.T / term.levels
    factor, failed = lapack.dpotrf(gram)
    rounding = 1e-13 * np.abs(centring[0]) * factor[0, 0]
    is_aliased = ~(factor.diagonal() > np.maximum(_ALIASED * np.sqrt(gram.diagonal()), rounding))
    if failed or is_aliased.any():
        name = term.layout.names[failed - 1 if failed else int(is_aliased.argmax())]
        raise DataError(
            f"In {term.label}, the column '{name}' is constant, extreme in size or determined by "
            "the earlier ones, so its variance cannot be estimated."
        )
    inverse = lapack.dtrtri(factor)[0]
    np.dot(inverse.T, columns, out=out)
    return centring @ inverse
