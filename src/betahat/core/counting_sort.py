"""A stable sort of many small codes, in one pass."""

from betahat.runtime.arrays import Codes, Ints
from betahat.runtime.kernel import kernel


@kernel(allocates=False)
def place_rows(codes: Codes, starts: Ints, order: Ints) -> None:
    """`starts[code + 1]` is where the rows of a code begin in `order`, and is used up."""
    for row in range(len(codes)):
        slot = codes[row] + 1
        order[starts[slot]] = row
        starts[slot] += 1
