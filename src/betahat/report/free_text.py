"""Columns of free text, such as names and comments, whose cells a report must not quote."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from betahat.data.factor import Factor
from betahat.data.table import Table

_LEAST_SINGLETONS = 5
# The mean length of a sentence, in words, and not of a label.
_SENTENCE_WORDS = 6
# A message may cut a long cell short, so a cell is known by how it begins.
_OPENING = 12
_BEFORE_A_CELL = re.compile(r"""[:,] ['"]?|[('"]""")


@dataclass(frozen=True)
class FreeText:
    # For each column of free text, how its cells begin.
    openings: dict[str, frozenset[str]]

    @classmethod
    def among(cls, names: Iterable[str], table: Table) -> Self:
        columns = ((name, table.column(name)) for name in names)
        return cls(
            {
                name: frozenset(cell[:_OPENING] for cell in column.names)
                for name, column in columns
                if isinstance(column, Factor) and _is_free_text(column)
            }
        )

    def __contains__(self, name: str) -> bool:
        return name in self.openings

    def without_cells(self, note: str) -> str:
        """A note on such a column, up to where it begins to quote it."""
        for name, openings in self.openings.items():
            mentions = [found.end() for found in re.finditer(f"{re.escape(name)}`?", note)]
            if not mentions:
                continue
            # A cell follows a mark of punctuation or, in a coefficient's name, its column's name.
            marks = (found.end() for found in _BEFORE_A_CELL.finditer(note))
            for start in sorted([*mentions, *marks]):
                if _begins_with_cell(note[start:], openings):
                    note = note[:start].rstrip(" :,('\"") + " …"
                    break
        return note


def _is_free_text(column: Factor) -> bool:
    """Most of its values occur once, or they are sentences."""
    if not all(isinstance(level, str) for level in column.levels):
        return False
    singletons, distinct = np.count_nonzero(column.counts == 1), np.count_nonzero(column.counts)
    if singletons >= max(_LEAST_SINGLETONS, distinct / 2):
        return True
    return sum(len(cell.split()) for cell in column.names) > _SENTENCE_WORDS * len(column.names)


def _begins_with_cell(text: str, openings: frozenset[str]) -> bool:
    ends = (end for end in range(1, _OPENING) if not text[end : end + 1].isalnum())
    return any(text[:end] in openings for end in (*ends, _OPENING))
