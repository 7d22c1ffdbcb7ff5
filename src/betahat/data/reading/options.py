"""What the caller knows about a file that the file does not say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from betahat.runtime.errors import OptionError
from betahat.runtime.records import Range

ColumnType: TypeAlias = Literal["text", "number", "date"]
Rows: TypeAlias = Annotated[int, Range(at_least=0)]

# Missing in any column, unless the caller lists others.
MISSING_SPELLINGS = ("NA", "na", "?", "#N/A")
# Missing among numbers and dates, in any letter case. Among words they may well be levels.
PLACEHOLDERS = ("na", "n/a", "n.a.", "<na>", "#n/a", "nan", "nat", "null", "?", ".")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read`, where they are described."""

    missing: Sequence[str | float] | None = None
    header: bool | None = None
    skip: Rows | None = None
    skip_footer: Rows | None = None
    row_names: str | None = None
    types: Mapping[str, ColumnType] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise OptionError(f"separator must be one character, such as ';', not {separator!r}.")

    @property
    def missing_texts(self) -> list[str]:
        given = MISSING_SPELLINGS if self.missing is None else self.missing
        return ["", *(item if isinstance(item, str) else f"{item:.15g}" for item in given)]

    def type_of(self, column: str) -> ColumnType | None:
        return (self.types or {}).get(column)
