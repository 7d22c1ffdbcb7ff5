"""Placing whole groups into parts, so that each part gets its share of every class."""

from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import kernel


@kernel(allocates=False)
def place_groups(sizes: Floats, order: Ints, shares: Floats, loads: Floats, parts: Codes) -> None:
    """Each group in turn joins the part where it adds least to the sum of load² / share.

    That sum is least when the loads are in proportion to the shares. `sizes` has a row per group
    and `loads`, which starts at zero, a row per part; both have a column per thing to balance.
    """
    for group in order:
        best, least = 0, 0.0
        for part in range(len(shares)):
            growth = 0.0
            for column in range(sizes.shape[1]):
                growth += sizes[group, column] * (2 * loads[part, column] + sizes[group, column])
            if part == 0 or growth / shares[part] < least:
                best, least = part, growth / shares[part]
        parts[group] = best
        for column in range(sizes.shape[1]):
            loads[best, column] += sizes[group, column]
