"""Many small least-squares problems, one after another."""

import numpy as np

from betahat.formula.design_kernels import dot
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel


@kernel(reorder=True, allocates=False)
def factor_each(columns: Floats, response: Floats, bounds: Ints, factors: Floats) -> None:
    """Modified Gram-Schmidt on each range of rows. The response comes last in R.

    It leaves Q in place of the columns and the residuals in place of the response, and fills R.
    """
    last = len(columns)
    for group in range(len(factors)):
        start, stop = bounds[group], bounds[group + 1]
        for current in range(last + 1):
            column = columns[current, start:stop] if current < last else response[start:stop]
            for earlier in range(current):
                basis = columns[earlier, start:stop]
                overlap = factors[group, earlier, current] = dot(basis, column)
                for row in range(len(column)):
                    column[row] -= overlap * basis[row]
            length = factors[group, current, current] = np.sqrt(dot(column, column))
            scale = 1 / length if current < last else 1.0
            for row in range(len(column)):
                column[row] *= scale


@kernel(allocates=False)
def solve_each(
    factors: Floats, work: Floats, coefficients: Floats, variances: Floats, inflation: Floats
) -> None:
    """Add up R⁻¹ times the effects, and the squares of R⁻¹, a column of R⁻¹ at a time.

    A group's `inflation` is the sum over columns of the variance times the squared length.
    """
    width = len(work)
    for group in range(len(factors)):
        for column in range(width):
            for row in range(column, -1, -1):
                total = 1.0 if row == column else 0.0
                for later in range(row + 1, column + 1):
                    total -= factors[group, row, later] * work[later]
                work[row] = total / factors[group, row, row]
                coefficients[group, row] += work[row] * factors[group, column, width]
                variances[group, row] += work[row] ** 2
        for column in range(width):
            for row in range(column + 1):
                inflation[group] += variances[group, column] * factors[group, row, column] ** 2


@kernel(allocates=False)
def times_each(columns: Floats, coefficients: Floats, bounds: Ints, out: Floats) -> None:
    """Add X b, with each range of rows under its own b."""
    for group in range(len(coefficients)):
        start, stop = bounds[group], bounds[group + 1]
        target = out[start:stop]
        for column in range(len(columns)):
            slope, values = coefficients[group, column], columns[column, start:stop]
            for row in range(len(target)):
                target[row] += slope * values[row]
