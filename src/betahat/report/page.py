"""What a report is made of, and its HTML. All text is escaped, and every picture is embedded."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl
import polars as pl

import betahat
from betahat.core.display import Grid, frame_grid, printable
from betahat.data.inputs import refuse_input
from betahat.plots import draw_alone, offered
from betahat.plots.marks import settle
from betahat.runtime.errors import BetahatError, collect_warnings
from betahat.runtime.files import PathLike, atomic_write

_MOST_ROWS = 60
_MOST_LINES = 150
_PIXELS_PER_INCH = 96


@dataclass(frozen=True)
class Origin:
    """Where a result came from, if the command line made it."""

    # The data's name, and a Python expression that reads them.
    name: str = ""
    data: str = ""
    command: str = ""
    # Spells the advice in a note as the reader would type it.
    advice: Callable[[str], str] = str

    def script(self, *lines: str) -> str:
        data = f"data = {self.data}" if self.data else "data = ...  # your table"
        return "\n".join(["import betahat as bh", "", data, *lines])


class Picture(NamedTuple):
    source: str
    description: str
    pixels: int


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[tuple[Grid, str]] = field(default_factory=list)
    printouts: list[str] = field(default_factory=list)

    def plot(self, result: object, kind: str, **options: Any) -> None:
        """Add a plot if the result has it. One that the data do not allow is explained."""
        if kind not in offered(result):
            return
        try:
            self.pictures.append(_picture(result, kind, options))
        except BetahatError as error:
            self.text.append(f"There is no {kind.replace('_', ' ')} plot. {error}")

    def table(self, table: pl.DataFrame, digits: int = 3) -> None:
        cut = f"The first {_MOST_ROWS} of {table.height:,} rows." * (table.height > _MOST_ROWS)
        self.tables.append((frame_grid(table.head(_MOST_ROWS), digits), cut))

    def printout(self, text: str) -> None:
        lines = text.split("\n")
        rest = [f"... and {len(lines) - _MOST_LINES:,} more lines"] * (len(lines) > _MOST_LINES)
        self.printouts.append("\n".join(lines[:_MOST_LINES] + rest))

    def __bool__(self) -> bool:
        return bool(self.text or self.pictures or self.tables or self.printouts)


@dataclass(frozen=True)
class Page:
    headline: str
    subject: str
    findings: Sequence[str]
    sections: Sequence[Section]
    script: str
    origin: Origin


def _picture(result: object, kind: str, options: dict[str, Any]) -> Picture:
    content = io.BytesIO()
    # Text stays text, so the browser finds fonts for the scripts that matplotlib's lacks.
    plain = {"svg.fonttype": "none", "svg.hashsalt": "betahat"}
    with collect_warnings(), warnings.catch_warnings(), mpl.rc_context(plain):  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = draw_alone(result, kind, **options)
        # Otherwise saving would lay it out twice more.
        settle(figure.axes[0])
        figure.set_layout_engine(None)
        figure.savefig(content, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    titles = (ax.get_title("left") for ax in figure.axes)
    return Picture(
        "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode(),
        "; ".join(filter(None, titles)),
        round(figure.get_figwidth() * _PIXELS_PER_INCH),
    )


def write_page(page: Page, path: PathLike) -> None:
    refuse_input(path)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = templates.get_template("page.html").render(page=page, version=betahat.__version__)
    with atomic_write(path) as stream:
        stream.write(html.encode(errors="replace"))
