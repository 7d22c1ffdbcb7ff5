"""Signs that random folds would test a model on the rows, or the subjects, that it trained on."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from betahat.core.copies import copied_rows
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.errors import DataError

_LEAST_SUBJECTS = 10
_DISTINCT_SHARE = 0.9
_SUBJECT_NAME = re.compile(r"(?i:(^|[\W_])u?id$|^(subject|patient|participant)$)|[a-z](Id|ID)$")


def repeat_notes(table: Table, frames: Sequence[Frame]) -> list[str]:
    if table.given_groups:
        return []
    notes = [
        f"'{name}' repeats ({count:,} values in {table.height:,} rows), so the scores are for "
        f"further rows of the same ones. To score new ones, give groups={name!r}."
        for name, count in _repeated_ids(table).items()
    ]
    if table.groups:
        copies = table.height - len(np.unique(table.factor(table.groups).codes))
        outcome = "so each was kept in the fold of its original"
    else:
        originals = copied_rows(table, frames)
        copies = 0 if originals is None else table.height - len(np.unique(originals))
        outcome = "which flatters models that remember rows if the folds part them. Drop them"
    if copies:
        notes.append(f"{copies:,} of {table.height:,} rows are copies of others, {outcome}.")
    return notes


def _repeated_ids(table: Table) -> dict[str, int]:
    """The columns that are named as identifiers and have several rows each, and of how many."""
    counts = {}
    for name in filter(_SUBJECT_NAME.search, table.names):
        # A column that no formula uses may hold anything.
        with suppress(DataError):
            counts[name] = int(np.count_nonzero(table.factor(name).counts))
    counts.pop(table.time or "", None)
    most = _DISTINCT_SHARE * table.height
    return {name: count for name, count in counts.items() if _LEAST_SUBJECTS <= count <= most}
