"""Sizes past which input is refused at once. Each is far above real use."""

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
# Of the machine's memory, for one matrix of distances. Half, since clustering them takes a copy.
DISTANCE_MEMORY_SHARE = 0.5
MODEL_FILE_BYTES = 8 << 30


def require_room(rows: int, columns: int) -> None:
    """Refuse a dense array past the limit."""
    if rows * columns > DENSE_VALUES:
        raise DataError(
            f"This needs a dense array of {rows:,} rows by {columns:,} columns, past the limit of "
            f"{DENSE_VALUES:,} values. Use fewer rows or terms."
        )
