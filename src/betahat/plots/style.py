"""One look for every plot. The caller's own matplotlib settings are left as they were."""

import math
from typing import Any, Literal, TypeAlias

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, ScalarFormatter

from betahat.plots.wording import short, short_names

# What is drawn, and its name.
Legend: TypeAlias = dict[Any, Any]

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
BLUE, RED, GREEN, *_ = COLORS
INK, GREY, MUTED, FAINT = "#222222", "#767676", "#A9A9A9", "#D0D0D0"
SHADES = LinearSegmentedColormap.from_list("shades", ["#F4F8FB", "#56B4E9", BLUE, "#04294A"])
DENSITY = LinearSegmentedColormap.from_list("density", ["#86BDE0", BLUE, "#04294A"])
MUTED_DENSITY = LinearSegmentedColormap.from_list("muted", [FAINT, GREY])
# Dark enough throughout for thin arrows.
_GRADES = ["#E6B23C", "#3B9C8B", "#2A2A7A"]
GRADED = LinearSegmentedColormap.from_list("graded", _GRADES).with_extremes(bad=MUTED)
SIGNED = LinearSegmentedColormap.from_list("signed", [RED, "#FFFFFF", BLUE])
_MARKERS = "os^Dv<>PX"
_DASHES = ("-", "--", ":", "-.")
_THOUSANDS = ("", "k", "M", "B", "T")

SIZE = (6.4, 4.2)
SMALL = 8.5
_INCHES_PER_CHARACTER = 0.068
STYLE: dict[Any, Any] = {
    "font.size": 10,
    # The colours are chosen for a white page, whatever the caller's theme.
    **dict.fromkeys(("figure.facecolor", "axes.facecolor", "legend.facecolor"), "white"),
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "patch.edgecolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color", "lines.color"), INK),
    "axes.formatter.use_mathtext": False,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "lines.linewidth": 1.8,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
    "legend.edgecolor": "none",
    "legend.framealpha": 0.85,
}


class _PlainNumbers(ScalarFormatter):
    """Ticks such as 250k or 2e-07: short enough not to collide, and with no factor in a corner."""

    def __init__(self) -> None:
        super().__init__(useOffset=False, useMathText=False)
        self.set_scientific(False)

    def __call__(self, x: float, pos: int | None = None) -> str:
        assert self.axis is not None
        largest = max(map(abs, self.axis.get_view_interval()))
        if 1e-3 < largest <= 1e4:
            return super().__call__(x, pos)
        if abs(x) <= 1e-12 * largest:
            return "0"
        thousands = int(math.log10(largest)) // 3 if 1 < largest < 1e15 else 0
        return self.fix_minus(f"{x / 1000**thousands:.12g}{_THOUSANDS[thousands]}")


def dress(ax: Axes) -> None:
    ax.xaxis.set_major_formatter(_PlainNumbers())
    ax.yaxis.set_major_formatter(_PlainNumbers())
    ax.set_facecolor("white")
    ax.xaxis.label.set_color(INK)
    ax.yaxis.label.set_color(INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.grid(True, color="#ECECEC", linewidth=0.8)
    ax.set_axisbelow(True)


def bare(ax: Axes) -> None:
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def keep_text_literal(ax: Axes) -> None:
    """A name with two dollar signs is not mathematics, also on axes that the caller made."""
    for text in ax.findobj(Text):
        text.set_parse_math(False)
        text.set_usetex(False)


def color(position: int) -> str:
    return COLORS[position % len(COLORS)]


def marker(position: int) -> str:
    """Nine markers against eight colours, so that many groups differ in one or the other."""
    return _MARKERS[position % len(_MARKERS)]


def dashes(position: int) -> str:
    return _DASHES[position // len(COLORS) % len(_DASHES)]


def caption(ax: Axes, title: str, x: str = "", y: str = "", note: str = "") -> None:
    """The title, the axes' names, and a line under the title about what is shown."""
    ax.set_title(short(title, 52), pad=19 if note else 8)
    if note:
        line = short(note, 84)
        place = {"xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(line, (0, 1), (0, 6), size=SMALL, color=GREY, in_layout=False, **place)  # type: ignore[arg-type]
    ax.set(xlabel=short(x, 56), ylabel=short(y, 42))


def legend(ax: Axes, names: Legend, title: str = "", place: str = "best") -> None:
    """`place` is matplotlib's name for one, or "beside", where any long legend goes."""
    if not any(labels := short_names(list(names.values()), 36)):
        return
    beside, where = place == "beside" or len(labels) > 5, dict[str, Any](loc=place)
    if beside:
        where = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(labels) // 17}
    # The names come afterwards, since matplotlib would pass over one that starts with _.
    drawn = ax.legend(list(names), [" "] * len(labels), title=short(title) or None, **where)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)
    if beside:
        make_room(ax, max(map(len, [*labels, short(title)])) * where["ncols"] + 6)


def resize(ax: Axes, width: float | None = None, height: float | None = None) -> None:
    """Make room, in inches, unless the figure is the caller's."""
    figure = ax.figure
    if isinstance(figure, Figure) and figure.get_gid() == "betahat":
        figure.set_size_inches(width or figure.get_figwidth(), height or figure.get_figheight())


def make_room(ax: Axes, characters: int) -> None:
    """Widen the figure for text beside the axes, past the little that its margins can take."""
    extra = max(characters - 16, 0) * _INCHES_PER_CHARACTER
    resize(ax, width=ax.figure.figure.get_figwidth() + extra)


def log_axis(ax: Axes, which: Literal["x", "y"] = "x") -> None:
    """A logarithmic axis with plain numbers. Call it once the data are drawn."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.9g}"))
    axis.set_minor_formatter(NullFormatter())


def count_axis(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def date_axis(axis: Axis) -> None:
    """For numbers that count days from 1970, as matplotlib's dates do too."""
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))
