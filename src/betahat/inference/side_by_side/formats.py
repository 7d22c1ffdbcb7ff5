"""A finished table as text, Markdown, HTML, LaTeX or Word. In each, names stay text."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from betahat.core.display import Grid, printable

_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&#$~^@{]|:(?=//)|(?<=www)\.")
# Where pylatexenc's form prints wrongly, or poorly, in TeX's usual fonts.
_LATEX_MARKS = {
    "²": "$^2$",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}
_LATEX_LIGATURES = re.compile(r"([-',])(?=\1)")


class Cell(NamedTuple):
    text: str = ""
    stars: str = ""
    is_number: bool = False

    def __str__(self) -> str:
        return one_line(self.text) + self.stars


Row = Sequence[Cell]


@dataclass(frozen=True)
class Sheet:
    """A rule follows the header and each section. The first column is aligned left."""

    title: str | None
    header: Row
    sections: Sequence[Sequence[Row]]
    notes: Sequence[str]

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section]


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))


def as_text(sheet: Sheet) -> str:
    """Stars and closing brackets hang to the right, so that digits line up."""
    hang = max([1, *(len(cell.stars) for row in sheet.rows for cell in row)])

    def hung(cell: Cell) -> str:
        outside = len(cell.stars) + (cell.is_number and cell.text.endswith((")", "]")))
        return f" {cell}{' ' * (hang - outside)}"

    header, *rows = ([str(row[0]), *map(hung, row[1:])] for row in (sheet.header, *sheet.rows))
    heading, *lines = str(Grid(header, rows)).split("\n")
    rule = "-" * max(map(len, [heading, *lines]))
    parts = [*map(one_line, filter(None, [sheet.title])), rule, heading, rule]
    for section in sheet.sections:
        parts += [*lines[: len(section)], rule]
        del lines[: len(section)]
    return "\n".join([*parts, *map(one_line, sheet.notes)]) + "\n"


def as_markdown(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_MARKS.sub(r"\\\g<0>", one_line(text))

    # Stars that end a cell cannot begin emphasis.
    cells = [
        [str(cell) if cell.is_number else escaped(cell.text) for cell in row]
        for row in (sheet.header, *sheet.rows)
    ]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, [":" + "-" * (widths[0] - 1), *(f":{'-' * (w - 2)}:" for w in widths[1:])])
    lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
    title = [f"**{escaped(sheet.title.strip())}**"] if sheet.title else []
    notes = [f"Notes: {escaped(' '.join(sheet.notes))}"] if sheet.notes else []
    return "\n\n".join([*title, "\n".join(lines), *notes]) + "\n"


def as_html(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        # In ASCII, since the page that it goes into may have any encoding.
        return html.escape(one_line(text)).encode("ascii", "xmlcharrefreplace").decode()

    def line(row: Row, tag: str) -> str:
        cells = (
            f'<{tag} style="padding:1px 10px;text-align:{"center" if at else "left"}">'
            f"{escaped(cell.text)}{cell.stars and f'<sup>{cell.stars}</sup>'}</{tag}>"
            for at, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    rule = 'style="border-top:1px solid;border-bottom:1px solid"'
    parts = [f"<caption>{escaped(sheet.title)}</caption>"] if sheet.title else []
    parts.append(f"<thead {rule}>{line(sheet.header, 'th')}</thead>")
    for section in sheet.sections:
        parts += [f"<tbody {rule}>", *(line(row, "td") for row in section), "</tbody>"]
    span = f'colspan="{len(sheet.header)}" style="text-align:left;font-size:smaller"'
    parts += [
        "<tfoot>",
        *(f"<tr><td {span}>{escaped(n)}</td></tr>" for n in sheet.notes),
        "</tfoot>",
    ]
    return "\n".join(['<table style="border-collapse:collapse">', *parts, "</table>\n"])


def as_latex(sheet: Sheet) -> str:
    """It needs the package booktabs."""
    from pylatexenc.latexencode import UnicodeToLatexEncoder

    encode = UnicodeToLatexEncoder(unknown_char_warning=False).unicode_to_latex

    def escaped(text: str) -> str:
        pieces = (_LATEX_MARKS.get(mark) or encode(mark) for mark in one_line(text))
        return _LATEX_LIGATURES.sub(r"\1{}", "".join(pieces))

    def written(cell: Cell) -> str:
        text = re.sub("[-<]", r"$\g<0>$", cell.text) if cell.is_number else escaped(cell.text)
        # After a line's end or a rule, these would be read as its options.
        guard = "{}" if text.lstrip().startswith(("[", "*")) else ""
        return guard + text + (cell.stars and f"$^{{{cell.stars}}}$")

    def line(row: Row) -> str:
        return " & ".join(map(written, row)) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'c' * (len(sheet.header) - 1)}}}",
        r"\toprule",
        line(sheet.header),
    ]
    for section in sheet.sections:
        lines += [r"\midrule", *map(line, section)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    caption = [rf"\caption{{{escaped(sheet.title)}}}", r"\smallskip"] if sheet.title else []
    notes = [r"\par\smallskip", rf"{{\footnotesize {escaped(' '.join(sheet.notes))}\par}}"]
    lines = [r"\begin{table}[htbp]", r"\centering", *caption, *lines, *notes, r"\end{table}"]
    return "\n".join(["% Needs \\usepackage{booktabs}.", *lines]) + "\n"


def write_word(sheet: Sheet, stream: BinaryIO) -> None:
    import docx
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    style = document.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(10)
    style.paragraph_format.space_after, style.paragraph_format.line_spacing = Pt(1), 1
    if sheet.title:
        document.add_paragraph().add_run(one_line(sheet.title)).bold = True
    table = _word_table(document, sheet)
    for section in ([sheet.header], *sheet.sections):
        for position, row in enumerate(section):
            for at, (target, cell) in enumerate(zip(table.add_row().cells, row, strict=True)):
                paragraph = target.paragraphs[0]
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if at else None
                paragraph.add_run(one_line(cell.text))
                if cell.stars:
                    paragraph.add_run(cell.stars).font.superscript = True
                _add_rules(target, top=position == 0, bottom=position == len(section) - 1)
    for note in sheet.notes:
        document.add_paragraph().add_run(one_line(note)).font.size = Pt(9)
    document.save(stream)


def _word_table(document: Any, sheet: Sheet) -> Any:
    """With no rows yet. Its columns suit their text, on a page that is turned if they need it."""
    from docx.enum.section import WD_ORIENT
    from docx.shared import Inches, Pt

    columns = zip(sheet.header, *sheet.rows, strict=True)
    widths = [Pt(16 + 5.2 * min(max(len(str(cell)) for cell in column), 40)) for column in columns]
    page = document.sections[0]
    page.left_margin = page.right_margin = margin = Inches(1)
    if sum(widths) > page.page_width - 2 * margin:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    shrink = min((page.page_width - 2 * margin) / sum(widths), 1)
    table = document.add_table(0, 0)
    for width in widths:
        table.add_column(int(width * shrink))
    return table


def _add_rules(cell: Any, **sides: bool) -> None:
    """python-docx has no interface to a cell's borders."""
    from docx.oxml.ns import nsdecls
    from docx.oxml.parser import parse_xml

    rules = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side, has in sides.items() if has)
    if rules:
        borders = parse_xml(f"<w:tcBorders {nsdecls('w')}>{rules}</w:tcBorders>")
        cell._tc.get_or_add_tcPr().append(borders)


def _in_utf8(render: Callable[[Sheet], str]) -> Callable[[Sheet, BinaryIO], object]:
    return lambda sheet, stream: stream.write(render(sheet).encode())


# By a file's ending.
WRITERS: dict[str, Callable[[Sheet, BinaryIO], object]] = {
    ".txt": _in_utf8(as_text),
    ".md": _in_utf8(as_markdown),
    ".html": _in_utf8(as_html),
    ".htm": _in_utf8(as_html),
    ".tex": _in_utf8(as_latex),
    ".docx": write_word,
}
