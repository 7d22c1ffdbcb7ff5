"""Factors: integer codes into a tuple of levels."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from betahat.runtime.arrays import Array, Bools, Codes, Floats, Ints

Level: TypeAlias = str | bool | int | float
MISSING = -1

# Unicode's collation order, which R follows: these come before the digits and the letters.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_PRIMARY = {ord(mark): rank + 1 for rank, mark in enumerate(_PUNCTUATION)} | {
    ord(letter): base
    for letter, base in {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"}.items()
}


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column. Levels keep their Python type; `names` are R's spelling of them."""

    codes: Codes
    levels: tuple[Level, ...]
    ordered: bool = False
    # False for plain text, whose levels no one chose.
    declared: bool = True

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Factor":
        return Factor(self.codes[rows], self.levels, self.ordered, self.declared)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return level_names(self.levels)

    @property
    def is_logical(self) -> bool:
        return self.levels[:1] == (False,) and self.levels[0] is False and len(self.levels) == 2

    @cached_property
    def _tally(self) -> Ints:
        from betahat.data.scans import tally_codes

        tally = np.zeros(len(self.levels) + 1, dtype=np.int64)
        tally_codes(self.codes, tally)
        return tally

    @property
    def counts(self) -> Ints:
        """The number of rows at each level."""
        return self._tally[1:]

    @property
    def has_missing(self) -> bool:
        return bool(self._tally[0])

    def with_levels(self, levels: Sequence[Level]) -> "Factor":
        """The same values under other levels, matched by name. Values left out become missing."""
        wanted = level_names(levels)
        if wanted == self.names:
            return replace(self, levels=tuple(levels))
        position = {name: code for code, name in enumerate(wanted)}
        recoding = [position.get(name, MISSING) for name in self.names]
        return replace(self, codes=recode(self.codes, recoding), levels=tuple(levels))

    def without_unused(self) -> "Factor":
        if self.counts.all():
            return self
        return self.with_levels([self.levels[code] for code in np.flatnonzero(self.counts)])

    def labels(self) -> Array:
        """The values themselves. Text, or a column with gaps, is an object array with None."""
        if self.has_missing or any(isinstance(level, str) for level in self.levels):
            return np.array([*self.levels, None], dtype=object)[self.codes]
        return np.array(self.levels)[self.codes]


# A numeric column holds NaN where a value is missing.
Column: TypeAlias = Floats | Factor


def recode(codes: Array, new_codes: Sequence[int] | Array) -> Codes:
    """Map each code through `new_codes`. Missing stays missing."""
    return np.append(new_codes, MISSING).astype(np.int32).take(codes)


def is_missing(column: Column) -> Bools:
    """Which rows lack a value; for a matrix, any value."""
    if isinstance(column, Factor):
        return column.codes < 0
    return np.isnan(column) if column.ndim == 1 else np.asarray(np.isnan(column).any(axis=1))


def logical(values: Array, missing: Array | None = None) -> Factor:
    codes = np.array(values, dtype=np.int32, ndmin=1)
    if missing is not None:
        codes[missing] = MISSING
    return Factor(codes, (False, True))


def text_factor(codes: Array, texts: Sequence[str]) -> Factor:
    """A factor from codes into distinct texts, with its levels sorted."""
    order = sorted(range(len(texts)), key=lambda code: collation_key(texts[code]))
    levels = tuple(texts[code] for code in order)
    return Factor(recode(codes, np.argsort(order)), levels, declared=False)


def as_factor(column: Column) -> Factor:
    """Numbers become levels in numeric order. As in R, numbers that print alike are one level."""
    if isinstance(column, Factor):
        return column
    values = np.unique(column[~np.isnan(column)])
    codes = np.searchsorted(values, column)
    whole = bool(np.all((values == np.round(values)) & (np.abs(values) < 2**63)))
    numbers = [int(value) if whole else float(f"{value:.15g}") for value in values.tolist()]
    position = {number: code for code, number in enumerate(dict.fromkeys(numbers))}
    # NaN sorts last, where `recode` puts the missing code.
    return Factor(recode(codes, [position[number] for number in numbers]), tuple(position))


def collation_key(text: str) -> tuple[str, str, str]:
    """Sorts without regard to case or accents, which only break ties, on every machine alike."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = folded
    if not folded.isascii():
        bare = "".join(letter for letter in folded if not unicodedata.combining(letter))
    return bare.translate(_PRIMARY), folded, text.swapcase()


def level_names(levels: Sequence[Level]) -> tuple[str, ...]:
    return tuple(level if type(level) is str else level_name(level) for level in levels)


def level_name(level: Level) -> str:
    """A level as R spells it."""
    if isinstance(level, bool):
        return "TRUE" if level else "FALSE"
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() and abs(level) < 2**63 else number_text(level)
    return str(level)


def number_text(value: float, digits: int = 15) -> str:
    """A number as R writes it: fixed notation unless scientific is shorter."""
    if not np.isfinite(value):
        return "NaN" if np.isnan(value) else "Inf" if value > 0 else "-Inf"
    rounded = float(f"{value:.{digits}g}") + 0.0
    fixed = np.format_float_positional(rounded, trim="-")
    scientific = np.format_float_scientific(rounded, trim="-", exp_digits=2)
    return fixed if len(fixed) <= len(scientific) else scientific
