"""Estimates with their intervals, as lines along a number or as dots at named places."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.plots import marks, style
from betahat.runtime.arrays import Array


class Series(NamedTuple):
    name: str
    x: Array
    y: Array
    # The lower and the upper limits, if there are any.
    limits: Sequence[Array] = ()


def of_table(table: pl.DataFrame, x: Array, name: str = "") -> Series:
    limits = [table[end].to_numpy() for end in ("conf_low", "conf_high") if end in table]
    return Series(name, x, table["estimate"].to_numpy(), limits)


def lines(ax: Axes, series: Sequence[Series], **looks: Any) -> style.Legend:
    """Each in its own colour, the first on top."""
    legend = {}
    for at, (name, x, y, limits) in enumerate(series):
        color = style.color(at)
        if len(limits):
            ax.fill_between(x, limits[0], limits[1], color=color, alpha=0.18, linewidth=0)
        own = {"color": color, "linestyle": style.dashes(at), "zorder": 3 - at / 99}
        legend[marks.curve(ax, x, y, **own | looks)] = name
    return legend


def dots(ax: Axes, series: Sequence[Series], upright: bool = True, size: float = 5) -> style.Legend:
    """The series stand side by side at each place, so that no interval hides another."""
    legend = {}
    for at, (name, places, y, limits) in enumerate(series):
        x, color = places + dodge(at, len(series)), style.color(at)
        if len(limits):
            (ax.vlines if upright else ax.hlines)(x, limits[0], limits[1], color, lw=size / 3)
        points = (x, y) if upright else (y, x)
        legend[ax.plot(*points, style.marker(at), color=color, markersize=size, zorder=3)[0]] = name
    return legend


def dodge(position: Any, count: int) -> Any:
    """How far one of several series stands from the middle of a place."""
    return min(0.2, 0.7 / count) * (position - (count - 1) / 2)


def banded(ax: Axes, x: Array, y: Array, error: Array | None, name: str = "") -> style.Legend:
    limits = () if error is None else (y - error, y + error)
    return lines(ax, [Series(name, x, y, limits)], marker="o" if len(x) <= 30 else "", markersize=4)


def errors_by_size(
    ax: Axes,
    sizes: Array,
    training: Array,
    held_out: Array | None,
    std_errors: Array | None = None,
    kept: int | None = None,
) -> None:
    """The error on the training rows beside that on held-out ones, and the size that was kept."""
    legend: style.Legend = {marks.curve(ax, sizes, training, color=style.RED): "In sample"}
    if held_out is not None:
        legend |= banded(ax, sizes, held_out, std_errors, "Held out")
        if kept is not None:
            legend[marks.guide(ax, x=kept)] = f"Kept: {kept:,}"
    style.legend(ax, legend)
    style.count_axis(ax)


def most_affected(x: Array, shares: Array, classes: Sequence[str]) -> list[Series]:
    """A series for each class; of many, for those whose probability changes most."""
    shown = np.sort(marks.largest(np.ptp(shares, axis=1), len(style.COLORS)))
    return [Series(classes[at], x, shares[at]) for at in shown]
