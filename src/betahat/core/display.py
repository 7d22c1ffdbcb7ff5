"""Printed results: one description, shown as text in a terminal and as HTML in a notebook."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from betahat.core.numbers import format_number, format_numbers

_LINE_WIDTH = 80
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


@dataclass(frozen=True)
class Grid:
    """A table of text. Columns are aligned right, except those in `left`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)

    def __str__(self) -> str:
        lines = [
            [printable(cell).replace("\n", "\\n") for cell in row]
            for row in (self.header, *self.rows)
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = ["<" if at in self.left else ">" for at in range(len(widths))]
        template = " ".join(f"{{:{side}{w or ''}}}" for side, w in zip(sides, widths, strict=True))
        return "\n".join(template.format(*line).rstrip() for line in lines)

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return "".join(
                f'<{tag} style="text-align:{"left" if at in self.left else "right"}">'
                f"{html.escape(cell)}</{tag}>"
                for at, cell in enumerate(cells)
            )

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        return (
            f"<table><thead><tr>{row(self.header, 'th')}</tr></thead><tbody>{body}</tbody></table>"
        )


def frame_grid(frame: pl.DataFrame, digits: int = 4) -> Grid:
    """A tidy table for printing, with nulls left blank."""
    columns = []
    for series in frame:
        values = series.to_list()
        texts = _column_texts(values, digits) if series.dtype.is_float() else [*map(str, values)]
        if series.name == "p_value":
            texts = ["< 1e-300" if v == 0 else text for v, text in zip(values, texts, strict=True)]
        columns.append(["" if v is None else text for v, text in zip(values, texts, strict=True)])
    left = [at for at, dtype in enumerate(frame.dtypes) if not dtype.is_numeric()]
    return Grid(frame.columns, list(zip(*columns, strict=True)), left)


def _column_texts(values: list[float | None], digits: int) -> list[str]:
    """Aligned decimals, unless one tiny value would stretch all the others."""
    texts = format_numbers(values, digits)
    if any("e" in text or len(text.partition(".")[2]) > digits + 2 for text in texts):
        return [format_number(value, digits) for value in values]
    return texts


def named_values(names: Sequence[str], values: Iterable[float], digits: int = 4) -> list[Grid]:
    """Values under their names, wrapped to the line as R prints a named vector."""
    texts = format_numbers(values, digits)
    width = max(map(len, [*names, *texts]), default=0) + 1
    per_line = max(1, _LINE_WIDTH // (width + 1))
    return [
        Grid(
            [name.rjust(width) for name in names[at : at + per_line]],
            [texts[at : at + per_line]],
            (),
        )
        for at in range(0, len(names), per_line)
    ]


class Summary:
    """Lines of text and tables, in order. A part that is None is left out."""

    def __init__(self, *parts: "str | Grid | Summary | None") -> None:
        self.parts: list[str | Grid] = []
        for part in parts:
            if part is not None:
                self.parts += part.parts if isinstance(part, Summary) else [part]

    def __repr__(self) -> str:
        return "\n".join(printable(str(part)) for part in self.parts).strip("\n")

    def _repr_html_(self) -> str:
        return "".join(
            part.html()
            if isinstance(part, Grid)
            else f'<pre style="margin:0;white-space:pre-wrap">{html.escape(part)}</pre>'
            for part in self.parts
        )
