"""A Gram matrix with a large diagonal block, as a factor of many levels gives, and its factor.

The block is eliminated first, which leaves a small Schur complement (Golub and Van Loan 2013,
section 4.2). In regression, this is the theorem of Frisch and Waugh (1933) and Lovell (1963).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from betahat.numerics.triangular import invert_upper, ordered_cholesky, solve_upper
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.limits import require_room
from betahat.runtime.records import Record, require
from betahat.runtime.threads import serial_blas


@dataclass(frozen=True, eq=False)
class BlockGram:
    """X'WX. The response is the last of the columns outside the block."""

    # The block's columns, its diagonal, and its products with the other columns.
    eliminated: Ints
    diagonal: Floats
    border: Floats
    corner: Floats

    def __add__(self, other: "BlockGram") -> "BlockGram":
        parts = self.diagonal + other.diagonal, self.border + other.border
        return BlockGram(self.eliminated, *parts, self.corner + other.corner)

    @cached_property
    def rest(self) -> Ints:
        return np.delete(np.arange(len(self.diagonal) + len(self.corner)), self.eliminated)

    def joined(self, in_block: Floats, outside: Floats) -> Floats:
        """Values for the two sets of columns, in the columns' order."""
        result = np.empty((len(in_block) + len(outside), *outside.shape[1:]))
        result[self.eliminated], result[self.rest[: len(outside)]] = in_block, outside
        return result

    def times(self, vectors: Floats) -> Floats:
        """Each row of `vectors` times the matrix, without its response."""
        in_block, outside = vectors[:, self.eliminated], vectors[:, self.rest[:-1]]
        border, corner = self.border[:, :-1], self.corner[:-1, :-1]
        first = in_block * self.diagonal + outside @ border.T
        second = in_block @ border + outside @ corner
        return np.ascontiguousarray(self.joined(first.T, second.T).T)

    def dense(self) -> Floats:
        size = len(self.diagonal) + len(self.corner)
        require_room(size, size)
        gram = np.zeros((size, size))
        gram[:, self.rest] = columns = self.joined(self.border, self.corner)
        gram[self.rest], gram[self.eliminated, self.eliminated] = columns.T, self.diagonal
        return gram


@dataclass(frozen=True, eq=False)
class GramFactor(Record, tag="gram_factor"):
    """An R with R'R = X'WX, for a design from whose columns `shift` was subtracted.

    With a block eliminated first, R is [[diag(root_diagonal), border], [0, triangle]].
    """

    triangle: Floats
    shift: Floats = field(default_factory=lambda: np.zeros(0))
    eliminated: Ints | None = None
    root_diagonal: Floats | None = None
    border: Floats | None = None

    def __post_init__(self) -> None:
        if not len(self.shift):
            object.__setattr__(self, "shift", np.zeros(len(self.triangle)))
        super().__post_init__()

    @cached_property
    def _block(self) -> tuple[Ints, Ints, Floats, Floats]:
        """Its columns, the others, and its two parts of R."""
        assert self.eliminated is not None and self.root_diagonal is not None
        assert self.border is not None
        rest = np.delete(np.arange(len(self.shift)), self.eliminated)
        return self.eliminated, rest, self.root_diagonal, self.border

    def times(self, coefficients: Floats) -> Floats:
        """R b."""
        if self.eliminated is None:
            return self.triangle @ coefficients
        block, rest, roots, border = self._block
        first = roots * coefficients[block] + border @ coefficients[rest]
        return np.append(first, self.triangle @ coefficients[rest])

    def solve(self, values: Floats) -> Floats:
        """(R'R)⁻¹v."""
        if self.eliminated is None:
            return solve_upper(self.triangle, solve_upper(self.triangle, values, transposed=True))
        root, diagonal = self.shifted_inverse
        return root @ (values @ root) + diagonal * values

    @cached_property
    def shifted_inverse(self) -> tuple[Floats, Floats]:
        """A root and a diagonal with (R'R)⁻¹ = root root' + diag(diagonal)."""
        inverse, diagonal = invert_upper(self.triangle), np.zeros(len(self.shift))
        if self.eliminated is None:
            return inverse, diagonal
        (block, rest, roots, border), root = self._block, np.empty((len(diagonal), len(inverse)))
        root[rest], root[block], diagonal[block] = (
            inverse,
            border @ inverse / -roots[:, None],
            roots**-2,
        )
        return root, diagonal

    def inverse(self) -> tuple[Floats, Floats]:
        """As `shifted_inverse`, for the design itself, where only the intercept differs."""
        root, diagonal = self.shifted_inverse
        root = root.copy()
        root[:1] -= self.shift @ root
        return root, diagonal

    @property
    def log_determinant(self) -> float:
        """Of R'R."""
        roots = () if self.root_diagonal is None else self.root_diagonal
        return 2 * float(np.log(np.abs(np.append(roots, self.triangle.diagonal()))).sum())

    @cached_property
    def in_order(self) -> Floats:
        """The triangular factor that takes the columns in their own order."""
        if self.eliminated is None:
            return self.triangle
        block, _, roots, border = self._block
        corner = border.T @ border + self.triangle.T @ self.triangle
        gram = BlockGram(block, roots**2, border * roots[:, None], corner).dense()
        with serial_blas:
            return ordered_cholesky(gram, np.zeros(len(gram)))[0]

    def unshifted(self) -> Floats:
        """`in_order`, for the design itself."""
        return unshifted_factor(self.in_order, self.shift)

    def check(self) -> None:
        size, rest = len(self.shift), len(self.triangle)
        require(self.triangle.shape == (rest, rest) and self.shift.ndim == 1, "factor")
        if self.eliminated is None:
            require(size == rest, "factor")
            return
        block, others, roots, border = self._block
        require(len(others) == rest and block.shape == roots.shape == (size - rest,), "factor")
        require(border.shape == (size - rest, rest) and (roots > 0).all(), "factor")


def eliminate(
    gram: BlockGram, shift: Floats, least_pivots: Floats
) -> tuple[GramFactor | None, Ints]:
    """The factor, or None with the columns whose pivots are not above their bounds."""
    if not (is_clear := gram.diagonal > least_pivots[gram.eliminated]).all():
        return None, gram.eliminated[~is_clear]
    roots, rest = np.sqrt(gram.diagonal), gram.rest[:-1]
    border = gram.border[:, :-1] / roots[:, None]
    schur = gram.corner[:-1, :-1] - border.T @ border
    triangle, kept = ordered_cholesky(schur, least_pivots[rest])
    if len(kept) < len(rest):
        return None, np.delete(rest, kept)
    return GramFactor(triangle, shift, gram.eliminated, roots, border), rest[:0]


def unshifted_factor(factor: Floats, shift: Floats) -> Floats:
    """Shifting adds a multiple of the first column, so only the factor's first row changes."""
    result = factor.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        result[:1] += result[:1, :1] * shift
    return result
