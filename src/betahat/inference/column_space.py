"""The model matrix in as many dimensions as its rank, where terms can be added and taken away."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.formula.layout import Layout
from betahat.numerics.triangular import invert_upper, qr_triangle, skip_aliased
from betahat.regression.least_squares import (
    aliasing_bounds,
    centred_lengths,
    solve,
    zero_response,
)
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Bools, Floats, Ints

_TOLERANCE = 1e-7


class Addition(NamedTuple):
    # Columns that span the base with none to spare, and those that the new ones add to them.
    base: Ints
    added: Ints
    # The fall in the sum of squares of the vector given.
    explained: float


class ColumnSpace:
    """`factor` has a column for each of X's, aliased or not, and the same cross products."""

    def __init__(self, r: Floats, kept: Ints, layout: Layout, tol: float = _TOLERANCE) -> None:
        self.kept, self.layout, self.tol, width = kept, layout, tol, layout.width
        self.is_kept = np.isin(np.arange(width), kept)
        self.factor, self.inverse = np.zeros((len(kept), width)), np.zeros((width, len(kept)))
        self.factor[:, kept], self.inverse[kept] = r, invert_upper(r)

    def place_aliased(self, frame: Frame, weights: Floats | None) -> None:
        """Without a term, a column that it aliased may count again. R alone does not say so."""
        aliased = np.flatnonzero(~self.is_kept)
        if len(aliased):
            # Centred, so that a large mean costs no digits. The means are put back afterwards.
            rows = Rows.of(frame)
            weighted = replace(rows, source=Batch(frame.design, frame.y, weights))
            (gram,) = weighted.total(lambda batch: (batch.design.gram(batch.weights),))
            self.factor[:, aliased] = rows.shifted(self.inverse).T @ gram[:, aliased]
            self.factor[:1, aliased] += self.factor[:1, :1] * rows.shift[aliased]

    @cached_property
    def _bounds(self) -> Floats:
        lengths = np.linalg.norm(self.factor, axis=0)
        return aliasing_bounds(self.layout, lengths, centred_lengths(self.factor), self.tol)

    def add(self, base: Bools, new: Bools, vector: Floats | None = None) -> Addition:
        """What the new columns add to the base's, and what that explains of a vector."""
        target = np.zeros(len(self.kept)) if vector is None else vector
        if self.is_kept.all() and (base | new).all() and base.sum() < new.sum():
            # Nothing can be aliased, so the few columns of the base tell all.
            left = qr_triangle(np.column_stack([self.factor[:, base], target]))[-1, -1]
            return Addition(np.flatnonzero(base), np.flatnonzero(new), float(left**2))
        # The rows of R⁻¹ for the columns left out span all that the base's kept columns do not.
        beyond = np.linalg.qr(self.inverse[self.is_kept & ~base].T)[0]
        revived = np.flatnonzero(base & ~self.is_kept)
        columns = np.concatenate([revived, np.flatnonzero(new)])
        vectors = np.column_stack([self.factor[:, columns], target])
        if self.layout.intercept and base[0]:
            vectors[0] = 0  # The means, which the base explains, and whose rounding would show.
        projected = beyond.T @ vectors
        factor, used = skip_aliased(qr_triangle(projected), self._bounds[columns])
        is_new = used >= len(revived)
        return Addition(
            np.union1d(np.flatnonzero(base & self.is_kept), columns[used[~is_new]]),
            columns[used[is_new]],
            float(np.square(factor[is_new, -1]).sum()),
        )


def plain_column_space(frame: Frame, kept: Ints) -> ColumnSpace:
    """Under the rows' own weights, for a fit whose working weights have all but vanished."""
    rows = Rows.of(frame)
    solution = solve(rows, zero_response, _TOLERANCE, kept=kept)
    return ColumnSpace(solution.factor.unshifted(), solution.kept, rows.layout)
