"""Signs that random folds would test a model on the rows, or the subjects, that it trained on."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError

# The column of groups that keeps each copied row with its original.
ORIGINAL = ".original"

# With fewer rows than this, any column may look like anything.
_LEAST_ROWS = 20
_DISTINCT_SHARE = 0.9
# Fewer copies than this cannot flatter a score by much.
_COPIED_SHARE = 0.01
_SUBJECT_NAME = re.compile(r"(?i:(^|[\W_])u?id$|^(subject|patient|participant)$)|[a-z](Id|ID)$")


def repeat_notes(table: Table, frames: Sequence[Frame]) -> list[str]:
    if table.groups not in (None, ORIGINAL):
        return []
    notes = [
        f"'{name}' repeats ({count:,} values in {table.height:,} rows), so the scores are for "
        f"further rows of the same ones. To score new ones, give groups='{name}'."
        for name, count in _repeated_ids(table).items()
    ]
    if (originals := copied_rows(table, frames)) is not None:
        copies = np.count_nonzero(originals != np.arange(table.height))
        outcome = (
            "so each was kept in the fold of its original"
            if table.groups
            else "which flatters models that remember rows. Drop them, or give groups="
        )
        notes.append(f"{copies:,} of {table.height:,} rows are copies of others, {outcome}.")
    return notes


def _repeated_ids(table: Table) -> dict[str, int]:
    """The columns that are named as identifiers and have several rows each, and of how many."""
    counts = {}
    for name in filter(_SUBJECT_NAME.search, table.names):
        # A column that no formula uses may hold anything.
        with suppress(DataError):
            counts[name] = _distinct(_numbers(table.column(name)))
    counts.pop(table.time or "", None)
    most = _DISTINCT_SHARE * table.height
    return {name: count for name, count in counts.items() if _LEAST_ROWS // 2 <= count <= most}


def copied_rows(table: Table, frames: Sequence[Frame]) -> Ints | None:
    """For each row the first that equals it, if many are copies and not equal by chance.

    Chance is ruled out where either half of the columns is enough to tell the other rows apart.
    """
    used = {name for frame in frames for name in frame.blueprint.columns}
    used.update(frames[0].blueprint.response.columns if frames[0].blueprint.response else ())
    names = [name for name in table.names if name in used]
    most = (1 - _COPIED_SHARE) * table.height
    if len(names) < 2 or _distinct(_numbers(table.column(names[0]))) >= most:
        return None
    columns = list(map(_numbers, table.columns(names)))
    _, firsts, which = np.unique(_row_hashes(columns), return_index=True, return_inverse=True)
    if not _LEAST_ROWS <= len(firsts) < most:
        return None
    columns = sorted((column[firsts] for column in columns), key=_distinct)
    fewest = min(_distinct(_row_hashes(columns[start::2])) for start in (0, 1))
    return firsts[which] if fewest > _DISTINCT_SHARE * len(firsts) else None


def _numbers(column: Column) -> Floats:
    """With one pattern of bits for each value."""
    if isinstance(column, Factor):
        return column.codes.astype(np.float64)
    return np.where(np.isnan(column), np.nan, column + 0.0)


def _distinct(values: Array) -> int:
    return len(np.unique(values))


def _row_hashes(columns: Sequence[Floats]) -> Array:
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        hashes ^= column.view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes
