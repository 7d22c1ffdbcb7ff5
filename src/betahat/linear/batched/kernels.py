"""Many small least-squares problems, one after another, by modified Gram-Schmidt (Björck 1967)."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel

# Columns are padded with zeros to a multiple of this, so that no loop has a scalar remainder.
PADDING = 8


class Problems(NamedTuple):
    """Problem k has the rows from `bounds[k]` up to `bounds[k + 1]`."""

    # A row per column.
    columns: Floats
    response: Floats
    root_weights: Floats
    bounds: Ints


class Answers(NamedTuple):
    """They start as zeros. All but `leverages` have a row, or a value, for each problem."""

    coefficients: Floats
    # The diagonal of (X'WX)⁻¹.
    variances: Floats
    # The sum over columns of the variance times the squared length.
    inflation: Floats
    # Of what the earlier columns leave of each one, and last of the response: a row for each.
    lengths: Floats
    # The response's part along each column in turn: a row for each.
    effects: Floats
    # Empty if they are not wanted.
    leverages: Floats


@kernel(reorder=True, allocates=False)
def solve_each(problems: Problems, q: Floats, r: Floats, work: Floats, answers: Answers) -> None:
    """`q` and `r` are room for the factors of the largest problem, with its response last."""
    width = len(problems.columns)
    for group in range(len(problems.bounds) - 1):
        start, stop = problems.bounds[group], problems.bounds[group + 1]
        padded = -((start - stop) // PADDING) * PADDING
        for at in range(width + 1):
            source = problems.columns[at] if at < width else problems.response
            _load(source[start:stop], problems.root_weights[start:stop], q[at, :padded])
        for at in range(width + 1):
            _orthogonalise(q, at, padded, r)
            answers.lengths[at, group] = r[at, at]
        for at in range(width):
            answers.effects[at, group] = r[at, width]
            hat = answers.leverages[start:stop]
            for row in range(len(hat)):
                hat[row] += (q[at, row] / r[at, at]) ** 2
        coefficients, variances = answers.coefficients[group], answers.variances[group]
        answers.inflation[group] = _substitute(r, work, coefficients, variances)


@helper(reorder=True)
def _load(source: Floats, scales: Floats, target: Floats) -> None:
    for row in range(len(source)):
        target[row] = source[row] * scales[row]
    for row in range(len(source), len(target)):
        target[row] = 0.0


@helper(reorder=True)
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for row in range(len(left)):
        total += left[row] * right[row]
    return total


@helper(reorder=True)
def _orthogonalise(q: Floats, current: int, height: int, r: Floats) -> None:
    """One step of modified Gram-Schmidt. The column keeps its length, which saves a pass."""
    basis = q[current, :height]
    squares = _dot(basis, basis)
    length = r[current, current] = np.sqrt(squares)
    for later in range(current + 1, len(q)):
        r[current, later] = _dot(basis, q[later, :height]) / squares
    for later in range(current + 1, len(q)):
        column, multiple = q[later, :height], r[current, later]
        for row in range(len(column)):
            column[row] -= multiple * basis[row]
        r[current, later] *= length


@helper
def _substitute(r: Floats, work: Floats, coefficients: Floats, variances: Floats) -> float:
    """Add up R⁻¹ times the effects, and the squares of R⁻¹. Returns the inflation."""
    width, inflation = len(work), 0.0
    for column in range(width):
        for row in range(column, -1, -1):
            total = 1.0 if row == column else 0.0
            for later in range(row + 1, column + 1):
                total -= r[row, later] * work[later]
            work[row] = total / r[row, row]
            coefficients[row] += work[row] * r[column, width]
            variances[row] += work[row] ** 2
    for column in range(width):
        for row in range(column + 1):
            inflation += variances[column] * r[row, column] ** 2
    return inflation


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
