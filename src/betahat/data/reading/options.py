"""What the caller knows about a file that the file does not say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, TypeAlias

from betahat.runtime.errors import DataError, OptionError, suggestion, warn
from betahat.runtime.records import Range

ColumnType: TypeAlias = Literal["text", "number", "date", "auto"]
Rows: TypeAlias = Annotated[int, Range(at_least=0)]

# Missing in any column, unless the caller lists others.
MISSING_SPELLINGS = ("NA", "na", "?", "#N/A")
# Missing among numbers and dates, in any letter case. Among words they may well be levels.
PLACEHOLDERS = (
    *("na", "n/a", "n.a.", "<na>", "#n/a", "nan", "nat", "null", "?", "."),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read`, where they are described."""

    missing: Sequence[str | float] | None = None
    header: bool | None = None
    skip: Rows | None = None
    skip_footer: Rows | None = None
    keep_empty_rows: bool | None = None
    row_names: str | None = None
    types: Mapping[str, ColumnType] | None = None
    separator: str | None = None
    quote: bool | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    century: Annotated[int, Range(at_least=1000, at_most=9000)] | None = None
    encoding: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise OptionError(f"separator must be one character, such as ';', not {separator!r}.")

    @cached_property
    def missing_texts(self) -> list[str]:
        given = MISSING_SPELLINGS if self.missing is None else self.missing
        return ["", *(c if isinstance(c, str) else str(c).removesuffix(".0") for c in given)]

    def type_of(self, column: str) -> ColumnType | None:
        wanted = self.types.get(column) if self.types else None
        return None if wanted == "auto" else wanted

    def keep_as_text(self, column: str, reason: str) -> None:
        """Say why a column stays text: an error, if the caller asked for another type."""
        if wanted := self.type_of(column):
            raise DataError(f"column '{column}' cannot be read as {wanted}s: {reason}")
        warn(f"Column '{column}' is kept as text: {reason}")

    def sheet_among(self, names: Sequence[str], noun: str) -> str:
        wanted = self.sheet or 0
        if self.sheet is not None and str(wanted) in names:
            return str(wanted)
        if isinstance(wanted, int) and 0 <= wanted < len(names):
            return names[wanted]
        raise DataError(f"it has no {noun} '{wanted}'. {suggestion(str(wanted), names)}")
