"""Where a classifier changes its mind, on the plane of two columns."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from betahat.core.fit import Fit
from betahat.data.factor import Factor
from betahat.data.table import Data
from betahat.plots import marks, rows, style
from betahat.plots.registry import innermost, plot
from betahat.plots.wording import joined, shown_note
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import OptionError
from betahat.svm.model import SVMFit

# The fewest and the most.
_GRID_POINTS = (40**2, 160**2)
_MOST_POINTS = 1_500
_LEAST_OF_A_CLASS = 20


def _has_plane(fit: Fit) -> bool:
    factors = {variable.name for variable in fit.blueprint.variables if variable.is_factor}
    return fit.classes is not None and len(set(fit.blueprint.columns) - factors) >= 2


@plot("boundary", Fit, when=_has_plane, usual=True)
def boundary(fit: Fit, ax: Axes, columns: Sequence[str] | None = None, data: Data = None) -> None:
    """By default on the model's first two columns of numbers."""
    frame, table = rows.scored_rows(fit, data)
    names = columns or rows.smooth_columns(fit, table, 2)
    if len(set(names)) != 2 or any(
        rows.is_stepped(fit, table, rows.model_column(fit, n)) for n in names
    ):
        raise OptionError("columns must name two of the model's columns of numbers.")
    x, y = (np.asarray(table.column(name)) for name in names)
    side = math.isqrt(rows.affordable_rows(fit, *_GRID_POINTS))
    across, up = np.meshgrid(_span(x, side), _span(y, side))
    grid = rows.typical_rows(fit, table, {names[0]: across.ravel(), names[1]: up.ravel()})
    codes = fit.predict_array(grid, "class").reshape(across.shape)
    count = len(fit.classes or ())
    colors = ListedColormap([style.color(code) for code in range(count)])
    regions = np.ma.masked_less(codes, 0)
    ax.pcolormesh(
        across, up, regions, cmap=colors, vmin=-0.5, vmax=count - 0.5, alpha=0.16, rasterized=True
    )
    ax.grid(False)
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        rows.mark_dates(axis, table, name)
    assert isinstance(frame.response, Factor)
    shown = _with_every_class(frame.response)
    legend = marks.grouped_points(ax, x[shown], y[shown], frame.response[shown])
    machine = innermost(fit)
    if isinstance(machine, SVMFit) and count == 2:
        legend[_margins(ax, across, up, fit.predict_array(grid, "link"))] = "margin"
    if isinstance(machine, SVMFit) and data is None:
        ringed = shown[np.isin(frame.rows[shown], machine.support)]
        size = 3.5 * marks.point_style(len(shown))["s"]
        legend[marks.rings(ax, x[ringed], y[ringed], size)] = "support vector"
    style.legend(ax, legend, place="beside")
    note = joined(rows.held_note(fit, 2), shown_note(len(shown), len(x)))
    style.caption(ax, "Decision boundary", names[0], names[1], note=note)


def _margins(ax: Axes, across: Floats, up: Floats, decisions: Floats) -> Line2D:
    """Returns their handle for the legend."""
    heights, dashes = decisions.reshape(across.shape), ["--", "-", "--"]
    ax.contour(across, up, heights, [-1, 0, 1], colors=style.INK, linewidths=1, linestyles=dashes)
    return Line2D([], [], color=style.INK, linewidth=1, linestyle="--")


def _with_every_class(classes: Factor) -> Ints:
    """A sample of the rows, in which a rare class still shows."""
    rare = np.flatnonzero(classes.counts * _MOST_POINTS < _LEAST_OF_A_CLASS * len(classes))
    extra = [np.flatnonzero(classes.codes == code)[:_LEAST_OF_A_CLASS] for code in rare]
    return np.unique(np.concatenate([marks.sample_rows(len(classes), _MOST_POINTS), *extra]))


def _span(values: Floats, count: int) -> Floats:
    low, high = np.nanmin(values), np.nanmax(values)
    room = 0.05 * (high - low or 1)
    return np.linspace(low - room, high + room, count)
