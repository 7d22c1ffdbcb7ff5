"""Where the table stands among a file's first rows, and what its columns are called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import polars as pl

from betahat.data.factor import is_numeral
from betahat.data.reading.options import PLACEHOLDERS, Options
from betahat.runtime.errors import DataError, listing, suggestion, warn

Row: TypeAlias = Sequence[str]

SAMPLE_ROWS = 60
_SAMPLE_COLUMNS = 200


class TextLayout(NamedTuple):
    # Empty where the header gives none.
    names: Sequence[str]
    # The position of the first row of data, and the rows from there that were looked at.
    first_row: int
    sample: Sequence[Row]

    @property
    def width(self) -> int:
        return len(self.names)


def tidy_text(text: str) -> str:
    """One spelling for what looks alike: composed accents, plain spaces, and none at the ends."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def find_layout(rows: Sequence[Row], options: Options) -> TextLayout:
    rows = [list(map(str.strip, row)) for row in rows]
    filled = [at for at, row in enumerate(rows) if any(row) and at >= (options.skip or 0)]
    if not filled:
        raise DataError("it is empty." if not options.skip else "skip leaves nothing of it.")
    # The later rows are the likeliest to be data.
    late = [rows[at] for at in filled[len(filled) // 3 :]]
    width = Counter(map(len, late)).most_common(1)[0][0]
    table = _Sample([row for row in late if len(row) == width])
    start = filled[0] if options.skip is not None else _below_titles(rows, filled, table)
    below = [at for at in filled if at > start]
    if options.header is False:
        return TextLayout([f"V{at + 1}" for at in range(width)], start, rows[start:])
    header, body = list(rows[start]), [rows[at] for at in below]
    if options.header is None and _is_data(header, body):
        raise DataError(
            f"its first row ({listing(header, 4)}) looks like data, not like names. Pass "
            "header=False if there is no header, or header=True if these are the names."
        )
    if len(header) == width - 1:
        # Either R's write.table, or rows that each end with a separator.
        header.insert(0 if any(row[-1] for row in table.rows) else width, "")
    elif not any(any(row[len(header) :]) for row in table.rows):
        header += [""] * (width - len(header))
    subheader = body[0] if len(body) > 2 and _is_subheader(body[0], body[1:]) else None
    first = start + 1 if subheader is None else below[0] + 1
    if subheader is not None:
        shown = listing(filter(None, subheader), 4)
        warn(f"The row below the header ({shown}) holds no data, and was left out.")
    return TextLayout(spelt_as(list(map(tidy_text, header)), options), first, rows[first:])


class _Sample:
    """Rows of one width."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.columns = list(zip(*rows, strict=True))
        self.used = sum(map(any, self.columns))

    @cached_property
    def numeric(self) -> list[int]:
        """Of the first columns, those in which most values are numbers."""
        return [
            at
            for at, column in enumerate(self.columns[:_SAMPLE_COLUMNS])
            if sum(map(is_numeral, column[-5:])) > sum(map(_is_word, column[-5:]))
        ]


def _is_word(cell: str) -> bool:
    return cell != "" and not is_numeral(cell) and cell.lower() not in PLACEHOLDERS


def _count(row: Row) -> int:
    return sum(map(bool, row))


def _below_titles(rows: Sequence[Row], filled: list[int], table: _Sample) -> int:
    """The first row that is neither too sparse for a header, nor followed by a better one."""
    for place, at in enumerate(filled[:-1]):
        count = _count(rows[at])
        sparse = count <= table.used // 2 and count < table.used - 1
        if not sparse and not _has_better_header(rows, at, filled[place + 1 : -1], table):
            return at
    return filled[-1] if len(filled) > 1 and table.used > 2 * _count(rows[filled[0]]) else filled[0]


def _has_better_header(
    rows: Sequence[Row], candidate: int, later: list[int], table: _Sample
) -> bool:
    """Whether a fuller row of words, or one after a gap, comes before the data begin."""
    data_rows = 0
    for at in later:
        row = rows[at]
        words = sum(map(_is_word, row))
        if table.numeric and words == _count(row) >= table.used - (row[0] == ""):
            after_gap = not any(rows[at - 1]) and words >= _count(rows[candidate])
            if words > _count(rows[candidate]) or after_gap:
                return True
        elif len(row) == len(table.columns) and any(is_numeral(row[n]) for n in table.numeric):
            # In a narrow table, details such as "Rows, 120" look like data.
            data_rows += 1 if table.used <= 2 or _count(row) <= 2 else 3
            if data_rows >= 3:
                break
    return False


def _is_data(header: Row, body: Sequence[Row]) -> bool:
    """Its words recur below, or it has numbers over numbers, and not years or a rising series."""
    table = _Sample([row for row in body if len(row) == len(header)])
    numbers = [cell for cell in header if is_numeral(cell)]
    recurring = sum(n in c and _is_word(n) for n, c in zip(header, table.columns, strict=False))
    if not (numbers or 2 * recurring > _count(header)):
        return False
    if any(_is_word(header[at]) for at in table.numeric):
        return False
    if recurring:
        return True
    if all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers):
        return False
    values = pl.Series(numbers).cast(pl.Float64, strict=False).fill_null(0).to_list()
    steps = {round(b - a, 6) for a, b in pairwise(values)}
    return not (steps and min(steps) > 0 and (len(values) > 9 or (steps == {1} and values[0] == 0)))


def _is_subheader(row: Row, body: Sequence[Row]) -> bool:
    """Words without digits over two or more columns of numbers, and no number."""
    if any(map(is_numeral, row)):
        return False
    table = _Sample([other for other in body if len(other) == len(row)])
    words = [(row[at], table.columns[at]) for at in table.numeric if _is_word(row[at])]
    units = [word for word, column in words if word not in column and not re.match(r".?\d", word)]
    # One word beside a row's own label, as in "sample 1, ND, ND", is a stray value.
    is_stray = len(set(units)) == 1 and _count(row) > len(units)
    return len(units) == len(words) >= 2 and not is_stray


def distinct_names(given: Sequence[str]) -> list[str]:
    taken, repeats = set(given), Counter[str]()
    names: dict[str, None] = {}
    renamed = []
    for position, own in enumerate(given, 1):
        name = stem = own or f"V{position}"
        while name in names or (name != own and name in taken):
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
        renamed += [f"column {position} is '{name}'"] * (name != own)
    if renamed:
        warn(f"The header has empty or repeated names, so {listing(renamed, 5)}.")
    return list(names)


def require_typed_names(names: Sequence[str], options: Options) -> None:
    if absent := [name for name in options.types or {} if name not in names]:
        others = f" (nor {listing(absent[1:])})" if absent[1:] else ""
        raise DataError(f"it has no column '{absent[0]}'{others}. {suggestion(absent[0], names)}")


def spelt_as(names: Sequence[str], options: Options) -> Sequence[str]:
    """A name in `types` that is absent replaces the only one that is like it."""
    wanted = options.types or {}
    if not (absent := set(wanted).difference(names)):
        return names
    counts = Counter(map(_letters, [*names, *absent]))
    twins = {_letters(name): name for name in absent if counts[_letters(name)] == 2}
    others = set(names).difference(wanted)
    renamed = {n: twins[_letters(n)] for n in names if n in others and _letters(n) in twins}
    if renamed:
        warn(f"Some names are spelt otherwise: {listing(map(' for '.join, renamed.items()))}.")
    return [renamed.get(name, name) for name in names]


def _letters(name: str) -> str:
    """Without case or the marks between words. Those beside digits stay, as x1_1 is not x11."""
    return re.sub(r"(?<=[^\W\d_])[ ._-](?=[^\W\d_])", "", name).casefold()
