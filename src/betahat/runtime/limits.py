"""Sizes past which input is refused at once. Each is far above real use."""

import math
import os
from contextlib import suppress
from pathlib import Path

from betahat.runtime.errors import DataError

FORMULA_CHARACTERS = 2_000_000
FORMULA_DEPTH = 60
TERMS = 200_000
DESIGN_COLUMNS = 1_000_000
LEVELS = 100_000
# Of one transform: the degree of `poly`, a spline's `df`, the breaks of `cut`.
BASIS_COLUMNS = 1_000
# Of models that hold a columns-by-columns matrix.
GRAM_COLUMNS = 12_000
# Values in one dense array made from a design: 8 GB.
DENSE_VALUES = 1_000_000_000
# Of `memory_bytes`, for one such array. Work on it takes a few copies.
DENSE_MEMORY_SHARE = 0.25
# Of the machine's memory, for one matrix of distances. Half, since clustering them takes a copy.
DISTANCE_MEMORY_SHARE = 0.5
MODEL_FILE_BYTES = 8 << 30
# Values too few to be worth asking how much memory there is.
_ALWAYS_FITS = 1 << 22


def memory_bytes() -> float:
    """The least of the machine's memory, its container's and this process's address space."""
    sizes = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    with suppress(ImportError):
        import resource

        sizes.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(size for size in sizes if size > 0)


def require_room(rows: int, columns: int) -> None:
    """Refuse a dense array past the limit, which is lower where memory is short."""
    if int(rows) * int(columns) <= min(DENSE_VALUES, _ALWAYS_FITS):
        return
    most = int(min(DENSE_VALUES, DENSE_MEMORY_SHARE * memory_bytes() / 8))
    if int(rows) * int(columns) > most:
        where = "" if most == DENSE_VALUES else f" in {memory_bytes() / 1e9:.1f} GB of memory"
        raise DataError(
            f"This needs a dense array of {rows:,} rows by {columns:,} columns, past the limit of "
            f"{most:,} values{where}. Use fewer rows or terms."
        )
