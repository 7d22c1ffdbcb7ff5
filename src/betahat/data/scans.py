"""Single passes over columns."""

from collections.abc import Sequence

import numpy as np

from betahat.runtime.addresses import addresses, codes_at, floats_at
from betahat.runtime.arrays import Bools, Codes, Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.threads import parallel_map, row_ranges

_VALUES_PER_TASK = 2_000_000
# Below this, finding the columns' addresses costs more than stacking them.
_VALUES_WORTH_A_KERNEL = 4_096


def tally_codes(codes: Codes, tally: Ints) -> None:
    """Count the missing codes into `tally[0]`, and each level after it."""
    codes = np.ascontiguousarray(codes, dtype=np.int32)
    _tally(codes.ctypes.data, len(codes), tally)


def all_finite(columns: Sequence[Floats], length: int) -> Bools:
    """For each column, whether it is free of missing and infinite values."""
    if length * len(columns) <= _VALUES_WORTH_A_KERNEL:
        values = np.array(columns).reshape(len(columns), length)
        return np.logical_and.reduce(np.isfinite(values), axis=1)
    starts = addresses(columns, np.float64, length)
    finite = np.empty(len(columns), dtype=np.bool_)
    parallel_map(
        lambda part: _mark_finite(starts[part[0] : part[1]], length, finite[part[0] : part[1]]),
        row_ranges(len(columns), _VALUES_PER_TASK // max(length, 1)),
    )
    return finite


@kernel(allocates=False)
def place_whole_numbers(column: Floats, low: float, places: Codes, seen: Bools) -> bool:
    """Each value less `low`, or -1 for NaN, and which occur. False if some are not whole."""
    for row in range(len(column)):
        if np.isnan(column[row]):
            places[row] = -1
            continue
        place = np.uint32(column[row] - low)
        if place + low != column[row]:
            return False
        places[row], seen[place] = place, True
    return True


@kernel
def _tally(address: int, length: int, tally: Ints) -> None:
    for code in codes_at(address, 0, length):
        tally[np.uint32(code + 1)] += 1


@kernel
def _mark_finite(starts: Ints, length: int, finite: Bools) -> None:
    for column in range(len(starts)):
        values = floats_at(starts[column], 0, length)
        count = 0
        for row in range(length):
            count += abs(values[row]) < np.inf
        finite[column] = count == length
