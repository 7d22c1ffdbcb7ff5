"""Ridge with far more columns than rows (Hastie and Tibshirani 2004, "Efficient quadratic
regularization for expression arrays").

Its coefficients are a combination of the rows, and its penalty does not change under rotation. So
the penalised columns can be swapped for at most as many as there are rows, and swapped back.
"""

from dataclasses import replace

import numpy as np

from betahat.formula.blocks import Blocks
from betahat.formula.design import Design
from betahat.linear.penalized.objectives import FromRows, Objective
from betahat.linear.penalized.penalty import Penalty
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import row_ranges

# Past this, the eigendecomposition of the rows' products takes seconds.
_MOST_ROWS = 2_500
_SLICE_COLUMNS = 1_000


class RowSpace:
    def __init__(self, rows: Rows, batch: Batch, penalty: Penalty, outputs: int) -> None:
        self.layout, self.outputs = rows.layout, outputs
        self.design = batch.design.shifted(rows.shift)
        allowed, ridge = penalty.allowed[: rows.layout.width], penalty.ridge[: rows.layout.width]
        self.plain = np.flatnonzero(allowed & (ridge == 0))
        self.penalised = np.flatnonzero(allowed & (ridge > 0))
        self.ridge = ridge[self.penalised]
        kernel = np.zeros((rows.height, rows.height))
        for start, stop in row_ranges(len(self.penalised), _SLICE_COLUMNS):
            scaled = self._dense(self.penalised[start:stop])
            scaled *= self.ridge[start:stop, None] ** -0.5
            kernel += scaled.T @ scaled
        spectrum, vectors = np.linalg.eigh(kernel)
        kept = spectrum > 1e-14 * spectrum[-1]
        lengths = np.sqrt(spectrum[kept])[:, None]
        self.duals = vectors.T[kept] / lengths
        columns = [*self._dense(self.plain), *vectors.T[kept] * lengths][rows.layout.intercept :]
        rotated = replace(
            batch, design=Design.of_columns(columns, rows.height, rows.layout.intercept)
        )
        layout = rotated.design.layout
        self.rows = Rows(rotated, layout, rows.height, np.zeros(layout.width))
        sizes = np.tile(np.arange(layout.width) >= len(self.plain), outputs).astype(np.float64)
        self.penalty = Penalty(0.0, sizes, sizes, np.ones(len(sizes), dtype=np.bool_))

    @classmethod
    def if_smaller(cls, objective: Objective, penalty: Penalty) -> "RowSpace | None":
        if penalty.alpha > 0 or not isinstance(objective, FromRows):
            return None
        rows, outputs = objective.rows, objective.loss.outputs
        penalised = np.count_nonzero(penalty.allowed & (penalty.ridge > 0)) // outputs
        if rows.height > min(_MOST_ROWS, penalised / 1.5) or rows.changes:
            return None
        return cls(rows, rows.source, penalty, outputs) if isinstance(rows.source, Batch) else None

    def _dense(self, chosen: Ints) -> Floats:
        return self.design.select(Blocks(self.layout, chosen)).to_array().T

    def original(self, parameters: Ints, coefficients: Floats) -> tuple[Ints, Floats]:
        """Coefficients for the new columns, as coefficients for the old ones, still shifted."""
        fits, count = len(coefficients), len(self.plain)
        rotated = np.zeros((fits, self.outputs * self.rows.layout.width))
        rotated[:, parameters] = coefficients
        rotated = rotated.reshape(fits * self.outputs, -1)
        columns = np.union1d(self.plain, self.penalised)
        result = np.empty((len(rotated), len(columns)))
        result[:, columns.searchsorted(self.plain)] = rotated[:, :count]
        design = self.design.select(Blocks(self.layout, self.penalised))
        sums = design.cross((rotated[:, count:] @ self.duals).T).T
        result[:, columns.searchsorted(self.penalised)] = np.divide(sums, self.ridge, out=sums)
        chosen = np.add.outer(np.arange(self.outputs) * self.layout.width, columns)
        return chosen.ravel(), result.reshape(fits, -1)
