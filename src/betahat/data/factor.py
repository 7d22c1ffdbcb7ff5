"""Factors: integer codes into a tuple of levels."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from betahat.runtime.arrays import Array, Bools, Codes, Floats, Ints, frozen

Level: TypeAlias = str | bool | int | float
MISSING = -1

# Unicode's collation order, which R follows: these come before the digits and the letters.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_PRIMARY = {ord(mark): rank + 1 for rank, mark in enumerate(_PUNCTUATION)} | {
    ord(letter): base
    for letter, base in {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"}.items()
}
_NUMERAL = re.compile(r"[-+]?[$€£]?(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)?%?")
_EITHER_ORDER = re.compile(r"0?([1-9]|1[0-2])([-/])0?([1-9]|1[0-2])\2((?<=/)\d\d|\d{4})([T ]\d.*)?")
_SHORT_YEAR = re.compile(r"[0-3]?\d(/[0-3]?\d/|-[A-Za-z]{3}-)\d\d([T ]\d.*)?")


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
        return are_logical(self.levels)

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

    def has_levels(self, levels: Sequence[Level]) -> bool:
        """Without spelling them out, which is slow for many. To Python, True equals 1."""
        has_types = [*map(type, levels[:2])] == [*map(type, self.levels[:2])]
        return has_types and tuple(levels) == self.levels

    def with_levels(self, levels: Sequence[Level]) -> "Factor":
        """The same values under other levels, matched by name. Values left out become missing."""
        if self.has_levels(levels) or (wanted := level_names(levels)) == self.names:
            return Factor(self.codes, tuple(levels), self.ordered, self.declared)
        position = {name: code for code, name in enumerate(wanted)}
        recoding = [position.get(name, MISSING) for name in self.names]
        return Factor(recode(self.codes, recoding), tuple(levels), self.ordered, self.declared)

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
    return np.concatenate([new_codes, [MISSING]]).astype(np.int32).take(codes)


def is_missing(column: Column) -> Bools:
    """Which rows lack a value; for a matrix, any value."""
    if isinstance(column, Factor):
        return column.codes < 0
    return np.isnan(column) if column.ndim == 1 else np.asarray(np.isnan(column).any(axis=1))


def are_logical(levels: Sequence[Level]) -> bool:
    return len(levels) == 2 and levels[0] is False


def logical(values: Array, missing: Array | None = None) -> Factor:
    codes = np.array(values, dtype=np.int32, ndmin=1)
    if missing is not None:
        codes[missing] = MISSING
    return Factor(codes, (False, True))


def text_factor(codes: Array, texts: Sequence[str]) -> Factor:
    """A factor from codes into distinct texts, with its levels sorted."""
    levels = sorted_texts(texts)
    position = dict(zip(levels, range(len(levels)), strict=True))
    return Factor(recode(codes, [position[text] for text in texts]), levels, declared=False)


def sorted_texts(texts: Sequence[str]) -> tuple[str, ...]:
    """In the order of a factor's levels."""
    if len(texts) < 2:
        return tuple(texts)
    return tuple(
        map(texts.__getitem__, sorted(range(len(texts)), key=collation_keys(texts).__getitem__))
    )


def as_factor(column: Column) -> Factor:
    """Numbers become levels in numeric order. As in R, numbers that print alike are one level."""
    if isinstance(column, Factor):
        return column
    values, codes = distinct_numbers(column)
    if np.all((values == np.round(values)) & (np.abs(values) < 2**63)):
        return Factor(codes, tuple(values.astype(np.int64).tolist()))
    numbers = [float(f"{value:.15g}") for value in values.tolist()]
    position = {number: code for code, number in enumerate(dict.fromkeys(numbers))}
    if len(position) < len(numbers):
        codes = recode(codes, [position[number] for number in numbers])
    return Factor(codes, tuple(position))


def distinct_numbers(column: Floats) -> tuple[Floats, Codes]:
    """The values in order, and each row's position among them."""
    low, high = np.fmin.reduce(column, initial=np.inf), np.fmax.reduce(column, initial=-np.inf)
    if -(2**30) < low <= high < min(low + len(column), 2**30):
        # Whole numbers that lie close together are counted, which needs no sort.
        from betahat.data.scans import place_whole_numbers

        places, seen = np.empty(len(column), np.int32), np.zeros(int(high - low) + 1, np.bool_)
        if low % 1 == 0 and place_whole_numbers(frozen(column), low, places, seen):
            present = np.flatnonzero(seen)
            is_dense = len(present) == len(seen)
            return present + low, places if is_dense else recode(places, seen.cumsum() - 1)
    values, ranks = np.unique(column, return_inverse=True)
    values = values[~np.isnan(values)]
    # NaN sorts last, where `recode` puts the missing code.
    return values, recode(ranks, np.arange(len(values)))


def collation_keys(texts: Sequence[str]) -> list[str]:
    """Sort without regard to case or accents, which only break ties, on every machine alike."""
    # One long text converts many times faster than its parts.
    joined = "\0".join(texts)
    if joined.count("\0") >= len(texts):
        joined = "\0".join(text.replace("\0", "\x7f") for text in texts)
    folded = unicodedata.normalize("NFKD", joined).casefold()
    accents = () if folded.isascii() else filter(unicodedata.combining, set(folded))
    bare = folded.translate(_PRIMARY | dict.fromkeys(map(ord, accents)))
    parts = (text.split("\0") for text in (bare, folded, joined.swapcase()))
    return list(map("\0".join, zip(*parts, texts, strict=False)))


def level_names(levels: Sequence[Level]) -> tuple[str, ...]:
    return tuple(map(str if set(map(type, levels)) <= {str, int} else level_name, levels))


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


def is_numeral(text: str) -> bool:
    """Whether text looks like a number, as people write them: 1,234.5, 1,5, $12, 40%."""
    return _NUMERAL.fullmatch(text) is not None


def ambiguous_date(texts: Sequence[str]) -> str | None:
    """An example, if these are dates that all lack the century, or the order of day and month."""
    if texts and all(map(_SHORT_YEAR.fullmatch, texts)):
        return texts[0]
    if all(map(_EITHER_ORDER.fullmatch, texts)):
        return next(filter(_order_matters, texts), None)
    return None


def _order_matters(text: str) -> bool:
    date = _EITHER_ORDER.fullmatch(text)
    return date is not None and date[1] != date[3]


def date_options(example: str) -> str:
    """The reader's options that settle an ambiguous date."""
    order = ["day_first=True or day_first=False"] * _order_matters(example)
    century = ["century=1900 or century=2000"] * bool(_SHORT_YEAR.fullmatch(example))
    return ", and ".join(order + century)


def combinations_of(codes: Array) -> tuple[Array, Codes]:
    """The distinct rows of a matrix of codes, in order, and which of them each row is."""
    which = np.zeros(len(codes), np.int64)
    for column in codes.T:
        which = which * (column.max(initial=0) + 2) + column + 1
        if which.max(initial=0) > 4 * len(which):
            which = np.unique(which, return_inverse=True)[1]
    which = (np.cumsum(np.bincount(which) > 0) - 1)[which]
    examples = np.zeros(which.max(initial=-1) + 1, np.int64)
    examples[which] = np.arange(len(codes))
    return codes[examples], which.astype(np.int32)
