"""The largest eigenpairs of a large matrix, by block Lanczos (Golub and Underwood 1977)."""

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled

_LEAST_BLOCK = 8
# A residual must be below the first share of its own eigenvalue, plus the second of the largest.
_TOLERANCE = 1e-10
_ROUNDING = 1e-14
# The small problem is solved again once the basis has grown by this factor.
_GROWTH = 1.12


def leading_pairs(matrix: Floats, count: int, most: int) -> tuple[Floats, Floats] | None:
    """`count` eigenvalues, largest first, and a column for each; None if `most` vectors fall short.

    The matrix is positive semidefinite. Blocks have at least `count` vectors, so that a repeated
    eigenvalue is found as often as it is wanted.
    """
    size, step, solved = len(matrix), max(count, _LEAST_BLOCK), 0
    basis = np.empty((most, size))
    images = np.empty((most, size))
    projected = np.zeros((most, most))
    block = generator(0, "lanczos").standard_normal((step, size))
    for stop in range(step, most + 1, step):
        check_cancelled()
        new = slice(stop - step, stop)
        basis[new] = _orthonormal(block, basis[: new.start])
        images[new] = block = basis[new] @ matrix
        projected[new, :stop] = block @ basis[:stop].T
        if stop < _GROWTH * solved:
            continue
        solved, (values, ritz_vectors) = stop, np.linalg.eigh(projected[:stop, :stop])
        values, ritz_vectors = values[::-1][:count], ritz_vectors.T[::-1][:count].copy()
        if values[0] <= 0:
            return None
        vectors = ritz_vectors @ basis[:stop]
        residuals = (ritz_vectors @ images[:stop] - values[:, None] * vectors) / values[0]
        if (np.linalg.norm(residuals, axis=1) <= _TOLERANCE * values / values[0] + _ROUNDING).all():
            return values, vectors.T.copy()
    return None


def _orthonormal(block: Floats, basis: Floats) -> Floats:
    """Rows that span what the block adds to the basis. If it adds nothing, any others will do."""
    # Twice, since what is left after once may be mostly rounding.
    for _ in range(2):
        block = np.linalg.qr((block - block @ basis.T @ basis).T).Q.T
    return block
