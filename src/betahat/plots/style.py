"""One look for every plot. The caller's own matplotlib settings are left as they were."""

from collections.abc import Sequence
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from betahat.core.display import printable

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
BLUE, RED, GREEN, *_ = COLORS
INK, GREY, MUTED, FAINT = "#222222", "#767676", "#A9A9A9", "#D0D0D0"
SHADES = LinearSegmentedColormap.from_list("shades", ["#F4F8FB", "#56B4E9", BLUE, "#04294A"])
DENSITY = LinearSegmentedColormap.from_list("density", ["#86BDE0", BLUE, "#04294A"])
MUTED_DENSITY = LinearSegmentedColormap.from_list("muted", [FAINT, GREY])
# Dark enough throughout for thin arrows.
GRADED = LinearSegmentedColormap.from_list("graded", ["#E6B23C", "#3B9C8B", "#2A2A7A"])
SIGNED = LinearSegmentedColormap.from_list("signed", [RED, "#FFFFFF", BLUE])
_MARKERS = "os^Dv<>PX"
_DASHES = ("-", "--", ":", "-.")

SIZE = (6.4, 4.2)
SMALL = 8.5
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "text.color": INK,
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


def dress(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.grid(True, color="#ECECEC", linewidth=0.8)
    ax.set_axisbelow(True)


def keep_text_literal(ax: Axes) -> None:
    """A name with two dollar signs is not mathematics, also on axes that the caller made."""
    for text in ax.findobj(Text):
        text.set(parse_math=False, usetex=False)


def color(position: int) -> str:
    return COLORS[position % len(COLORS)]


def marker(position: int) -> str:
    """Nine markers against eight colours, so that many groups differ in one or the other."""
    return _MARKERS[position % len(_MARKERS)]


def dashes(position: int) -> str:
    return _DASHES[position // len(COLORS) % len(_DASHES)]


def short(text: object, most: int = 28) -> str:
    """The user's text on one line, cut in the middle, since names often differ at the end."""
    line = printable(str(text).replace("\n", " "))
    return line if len(line) <= most else f"{line[: most - most // 3 - 1]}…{line[-(most // 3) :]}"


def caption(ax: Axes, title: str, x: str = "", y: str = "", note: str = "") -> None:
    """The title, the axes' names, and a line under the title about what is shown."""
    ax.set_title(short(title, 60), pad=19 if note else 8)
    if note:
        line = short(note, 90)
        place = {"xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(line, (0, 1), (0, 6), size=SMALL, color=GREY, **place)  # type: ignore[arg-type]
    ax.set(xlabel=short(x, 60), ylabel=short(y, 44))


def legend(
    ax: Axes, handles: Sequence[Any], names: Sequence[object], title: str = "", beside: bool = False
) -> None:
    """Handles are named here, since matplotlib would pass over a name that starts with _."""
    labels = [short(name, 34) for name in names]
    place: dict[str, Any] = {}
    if beside or len(labels) > 5:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(labels) // 16}
    drawn = ax.legend(handles, [" "] * len(labels), title=short(title) or None, **place)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def resize(ax: Axes, width: float | None = None, height: float | None = None) -> None:
    """Make room, in inches, unless the figure is the caller's."""
    figure = ax.figure
    if isinstance(figure, Figure) and figure.get_gid() == "betahat":
        figure.set_size_inches(width or figure.get_figwidth(), height or figure.get_figheight())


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
