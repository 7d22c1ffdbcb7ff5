"""Points, curves, bars and labels that stay quick and legible however many there are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.text import Text

from betahat.data.factor import Column, Factor, as_factor
from betahat.plots import style
from betahat.plots.wording import short, short_names, shown_note
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.seeds import generator
from betahat.smooth.local_regression import LocalRegression

MOST_POINTS = 5_000
MOST_BARS = 20
MOST_GROUPS = 30
_DENSITY_CELLS = (200, 140)
_CURVE_POINTS = 2_000
_SMOOTHING_BINS = 200
_SMOOTHED_ROWS = 100_000


def sample_rows(count: int, most: int = MOST_POINTS) -> Ints:
    """All positions, or the same random ones each time."""
    if count <= most:
        return np.arange(count)
    # One from each of equal stretches.
    bounds = np.arange(most + 1) * count // most
    return generator(0, "plot").integers(bounds[:-1], bounds[1:])


def largest(sizes: Array, count: int) -> Ints:
    """The positions of the largest, in order. Missing values come last."""
    return np.argsort(-sizes, kind="stable")[:count]


def commonest(groups: Factor, most: int) -> Codes:
    """The codes of the commonest levels that occur, in their own order."""
    codes = largest(groups.counts, most)
    return np.sort(codes[groups.counts[codes] > 0]).astype(np.int32)


def point_style(count: int) -> dict[str, Any]:
    size, alpha = (22, 0.8) if count <= 200 else (13, 0.55) if count <= 1500 else (6, 0.4)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 1500}


def cloud(ax: Axes, x: Floats, y: Floats, muted: bool = False) -> None:
    """Points; or, for many, cells shaded by their count, in which a lone outlier still shows."""
    x, y = _finite(x, y)
    if len(x) <= MOST_POINTS or np.ptp(x) == 0 or np.ptp(y) == 0:
        rows = sample_rows(len(x))
        ax.scatter(
            x[rows], y[rows], color=style.MUTED if muted else style.BLUE, **point_style(len(rows))
        )
        return
    across, up = _DENSITY_CELLS
    cells = _cell(y, up) * across + _cell(x, across)
    counts = np.bincount(cells, minlength=across * up).reshape(up, across)
    image = ax.imshow(
        np.ma.masked_equal(counts, 0),
        cmap=style.MUTED_DENSITY if muted else style.DENSITY,
        norm=LogNorm(1, max(counts.max(), 2)),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(x.min(), x.max(), y.min(), y.max()),
        zorder=1,
    )
    image.sticky_edges.x.clear()
    image.sticky_edges.y.clear()
    ax.autoscale()


def _finite(x: Array, y: Array) -> tuple[Array, Array]:
    finite = np.isfinite(x) & np.isfinite(y)
    return (x, y) if finite.all() else (x[finite], y[finite])


def _cell(values: Floats, count: int) -> Ints:
    low = values.min()
    return np.minimum(((values - low) * (count / (values.max() - low))).astype(int), count - 1)


def grouped_points(ax: Axes, x: Floats, y: Floats, groups: Factor, **looks: Any) -> style.Legend:
    """A colour and a marker for each level; of very many, for the commonest."""
    is_many = np.count_nonzero(groups.counts) > MOST_GROUPS
    codes = commonest(groups, len(style.COLORS) if is_many else MOST_GROUPS)
    legend, looks = {}, point_style(len(x)) | looks
    for code in codes.tolist():
        rows, color, marker = groups.codes == code, style.color(code), style.marker(code)
        ax.scatter(x[rows], y[rows], color=color, marker=marker, **looks)
        legend[Line2D([], [], color=color, marker=marker, linestyle="")] = groups.names[code]
    if (rest := ~np.isin(groups.codes, codes)).any():
        ax.scatter(x[rest], y[rest], color=style.FAINT, zorder=0.9, **looks)
        legend[Line2D([], [], color=style.FAINT, marker="o", linestyle="")] = "other or missing"
    return legend


def colored_points(ax: Axes, x: Floats, y: Floats, by: Column | None, **looks: Any) -> Any:
    """By level, or in shades of a number. Returns the legend or the shading, for `color_key`."""
    looks = point_style(len(x)) | looks
    if by is None:
        ax.scatter(x, y, color=style.BLUE, **looks)
        return {}
    if not isinstance(by, Factor):
        distinct = np.unique(by[np.isfinite(by)])
        # A few whole numbers, such as clusters, are groups.
        if len(distinct) > 12 or (distinct % 1).any():
            return ax.scatter(x, y, c=by, cmap=style.GRADED, plotnonfinite=True, **looks)
    return grouped_points(ax, x, y, as_factor(by), **looks)


def rings(ax: Axes, x: Array, y: Array, size: float) -> Any:
    return ax.scatter(x, y, size, facecolors="none", edgecolors=style.INK, linewidths=0.7, zorder=4)


def curve(ax: Axes, x: Array, y: Array, **looks: Any) -> Line2D:
    """A line without the points that are too close to see."""
    x, y = _finite(x, y)
    if len(x) > _CURVE_POINTS:
        steps = sum(np.abs(np.diff(v)) / (np.ptp(v) or 1) for v in (x, y))
        moved = np.flatnonzero(np.diff(np.floor(np.cumsum(steps) * _CURVE_POINTS), prepend=-1))
        kept = np.unique(np.r_[0, moved, moved + 1, len(x) - 1])
        x, y = x[kept], y[kept]
    return ax.plot(x, y, **{"color": style.BLUE, **looks})[0]


def guide(ax: Axes, *, x: float | None = None, y: float = 0, **looks: Any) -> Line2D:
    """A quiet line of reference."""
    looks = {"color": style.GREY, "linewidth": 1, "linestyle": "--", "zorder": 1.5, **looks}
    return ax.axhline(y, **looks) if x is None else ax.axvline(x, **looks)


def diagonal(ax: Axes, through: tuple[float, float] = (0, 0), slope: float = 1) -> None:
    ax.axline(through, slope=slope, color=style.GREY, linewidth=1, linestyle="--")


def rug(axis: Axis, values: Floats) -> None:
    ax = axis.axes
    if axis is ax.xaxis:
        ax.vlines(values, 0, 0.025, transform=ax.get_xaxis_transform(), color=style.GREY, lw=0.8)
    else:
        ax.hlines(values, 0, 0.02, transform=ax.get_yaxis_transform(), color=style.GREY, lw=0.8)


def write_after(ax: Axes, text: str, x: float, y: float) -> None:
    ax.annotate(text, (x, y), (4, 0), textcoords="offset points", va="center", size=style.SMALL)


def trend(ax: Axes, x: Floats, y: Floats) -> None:
    """Loess of degree one over two thirds of the rows, run on the means of narrow bins."""
    x, y = _finite(x, y)
    if len(x) < 8 or np.ptp(x) <= 1e-9 * np.abs(x).max():
        return
    rows = sample_rows(len(x), _SMOOTHED_ROWS)
    rows, bins = rows[np.argsort(x[rows])], min(len(rows), _SMOOTHING_BINS)
    bounds = np.arange(bins + 1) * len(rows) // bins
    at, means = (np.add.reduceat(v[rows], bounds[:-1]) / np.diff(bounds) for v in (x, y))
    smoother = LocalRegression(at[None], np.diff(bounds).astype(np.float64), span=2 / 3, degree=1)
    ax.plot(at, smoother.fit(means, at[None]).values, color=style.RED, linewidth=1.5)


def name_rows(ax: Axes, names: Sequence[object]) -> Ints:
    """Name the vertical axis from the top down. Returns the names' positions."""
    positions = np.arange(len(names))
    labels = short_names(names)
    ax.set_yticks(positions, labels)
    style.make_room(ax, max(map(len, labels), default=0))
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    style.resize(ax, height=max(2.4, 1.3 + 0.26 * len(names)))
    return positions


def name_columns(ax: Axes, names: Sequence[object]) -> Ints:
    labels = short_names(names, max(20, 50 // max(len(names), 1)))
    crowded = len(labels) * max(map(len, labels), default=0) > 60
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    if len(labels) > 20:
        slanted = {"rotation": 90, "size": 7}
    ax.set_xticks(np.arange(len(labels)), labels, **slanted)  # type: ignore[arg-type]
    ax.set_xlim(-0.6, len(labels) - 0.4)
    return np.arange(len(labels))


def bars(ax: Axes, names: Sequence[object], values: Floats, top: int, noun: str = "columns") -> str:
    """The largest values as bars. Returns a note if some were left out."""
    order = largest(values, top)
    ax.barh(name_rows(ax, [names[at] for at in order]), values[order], 0.7, color=style.BLUE)
    ax.grid(False, axis="y")
    return shown_note(len(order), len(values), noun, "The largest")


def shaded_table(
    ax: Axes, values: Floats, texts: Sequence[Sequence[str]] | None, is_signed: bool = True
) -> Any:
    """Cells shaded by values up to 1 in size, with a text in each."""
    cmap, low = (style.SIGNED, -1) if is_signed else (style.SHADES, 0)
    image = ax.imshow(values, cmap, aspect="auto", interpolation="nearest", vmin=low, vmax=1)
    style.bare(ax)
    for row, line in enumerate(texts or ()):
        for column, text in enumerate(line):
            ink = "white" if abs(values[row, column]) > 0.55 else style.INK
            size = 10 if len(line) <= 8 else 7
            ax.text(column, row, text, ha="center", va="center", color=ink, size=size)
    return image


def color_key(ax: Axes, colors: Any, label: str, format: Any = None) -> None:
    """Say beside the axes what the colours mean, given a legend or a shading."""
    if isinstance(colors, dict):
        style.legend(ax, colors, label, "beside")
        return
    key = ax.figure.colorbar(colors, cax=ax.inset_axes((1.03, 0.15, 0.03, 0.7)), format=format)
    key.set_label(short(label, 36), size=9)
    key.solids.set_alpha(1)  # type: ignore[union-attr]
    key.ax.tick_params(labelsize=style.SMALL)
    style.bare(key.ax)


def settle(ax: Axes) -> None:
    """Lay the figure out, so that labels are measured against the axes' final size."""
    figure = ax.figure.figure
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
    ax.apply_aspect()


@contextmanager
def _undrawn(ax: Axes) -> Iterator[None]:
    """textalloc draws the whole figure to lay it out, which `settle` has done already."""
    figure = ax.figure.figure
    was_visible = figure.get_visible()
    figure.set_visible(False)
    try:
        yield
    finally:
        figure.set_visible(was_visible)


def place_labels(
    ax: Axes,
    x: Floats,
    y: Floats,
    texts: Sequence[object],
    colors: str | list[str] = style.INK,
    arrows: int = 0,
) -> None:
    """Label points so that no labels overlap. The first have first choice; one with no room goes.

    Call it last, after `settle`. The first `arrows` points end lines from the origin.
    """
    import textalloc

    if not len(texts):
        return
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    across: Any = [[0, end] for end in x[:arrows]] or None
    up: Any = [[0, end] for end in y[:arrows]] or None
    with _undrawn(ax):
        *_, labels, _ = textalloc.allocate(
            ax,
            x,
            y,
            short_names(texts, 22),
            x_scatter=x,
            y_scatter=y,
            x_lines=across,
            y_lines=up,
            textsize=style.SMALL,
            textcolor=colors,
            linecolor=style.INK,
            linewidth=0.5,
            min_distance=0.008,
            margin=0.004,
            max_distance=0.25,
            draw_all=False,
        )
    for label in (placed for placed in labels if isinstance(placed, Text)):
        label.set(
            in_layout=False, zorder=5, bbox={"fc": "white", "alpha": 0.65, "lw": 0, "pad": 0.5}
        )
