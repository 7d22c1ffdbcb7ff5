"""A table before any model: its gaps, its distributions and its correlations."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.descriptive.correlation import Correlation
from betahat.formula.stray_text import expect_numbers
from betahat.plots import marks, rows, style
from betahat.plots.registry import plot
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count
from betahat.workflow.exploration import Exploration

_MOST_GAPPY_COLUMNS = 40
_MOST_SPIKES = 250
_USUAL_PAIRS, _MOST_PAIRS, _MOST_PAIRED_ROWS = 8, 15, 2_000


@plot("missing", Exploration)
def missing(result: Exploration, ax: Axes, top: Count = 15) -> None:
    """The commonest patterns of missing values, over the columns that have any."""
    names, patterns, counts = result.missing_patterns
    if not names:
        ax.set_axis_off()
        style.resize(ax, height=1.2)
        style.caption(ax, "Missing values", note="There are none")
        return
    shown = patterns[:top, :_MOST_GAPPY_COLUMNS]
    colors = ListedColormap(["#E4EEF6", style.RED])
    edges = (np.arange(size + 1) - 0.5 for size in shown.shape[::-1])
    ax.pcolormesh(*edges, shown, cmap=colors, vmin=0, vmax=1, edgecolors="white", linewidth=1.5)
    total = counts.sum()
    marks.name_rows(ax, [f"{count:,} ({count / total:.1%})" for count in counts[: len(shown)]])
    marks.name_columns(ax, names[:_MOST_GAPPY_COLUMNS])
    style.bare(ax)
    style.resize(ax, height=2.2 + 0.24 * len(shown))
    note = joined(
        "Orange is missing",
        shown_note(len(shown), len(patterns), "patterns", "The commonest"),
        shown_note(shown.shape[1], len(names), "columns", "The emptiest"),
    )
    style.caption(ax, "Patterns of missing values", y="Rows", note=note)


@plot("distribution", Exploration, when=lambda result: result.table.names)
def distribution(result: Exploration, ax: Axes, column: str | None = None) -> None:
    column = column or (result.measures or result.table.names)[0]
    values = result.table.column(column)
    if isinstance(values, Factor):
        note = marks.bars(
            ax, values.names, values.counts.astype(np.float64), marks.MOST_BARS, "levels"
        )
        style.caption(ax, column, "Rows", note=note)
        return
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if 0 < len(distinct) <= min(_MOST_SPIKES, len(values) / 3):
        # Bins would hold now two of the values and now three, and show a pattern that is not there.
        ax.vlines(
            distinct, 0, counts, color=style.BLUE, linewidth=np.clip(200 / len(distinct), 1, 12)
        )
        ax.set_ylim(bottom=0)
    else:
        ax.stairs(
            *np.histogram(distinct, _edges(distinct, len(values)), weights=counts),
            fill=True,
            color=style.BLUE,
        )
    rows.mark_dates(ax.xaxis, result.table, column)
    style.caption(ax, column, y="Rows")


def _edges(distinct: Floats, height: int) -> Floats:
    """For whole numbers, each bin spans as many of them as the next."""
    edges = np.histogram_bin_edges(distinct, int(np.clip(height**0.5, 5, 80)))
    if not len(distinct) or (distinct % 1).any() or edges[-1] - edges[0] > 1e6:
        return edges
    step = np.ceil(edges[1] - edges[0])
    return np.arange(distinct[0] - 0.5, distinct[-1] + step, step)


@plot("pairs", Exploration, when=lambda result: len(result.measures) > 1)
def pairs(
    result: Exploration, ax: Axes, columns: Sequence[str] | None = None, by: str | None = None
) -> None:
    """Each column against each other, with histograms between. `by` colours the rows."""
    names = columns or [name for name in result.measures if name != by][:_USUAL_PAIRS]
    if not 2 <= len(names) <= _MOST_PAIRS:
        raise OptionError(f"A pairs plot shows from 2 to {_MOST_PAIRS} columns.")
    table, shown = result.table, marks.sample_rows(result.table.height, _MOST_PAIRED_ROWS)
    values = [expect_numbers(name, table.column(name), table)[shown] for name in names]
    colors = None if by is None else table.column(by)[shown]
    looks = marks.point_style(len(shown) * len(names))
    style.resize(ax, *2 * [min(2.5 + 1.1 * len(names), 12)])
    for (row, y), (column, x) in product(enumerate(values), repeat=2):
        panel = _pairs_panel(ax, table, names, row, column)
        if row == column:
            _histogram_within(panel, x[np.isfinite(x)])
        else:
            key = marks.colored_points(panel, x, y, colors, **looks)
    marks.color_key(ax, key, by or "")
    ax.set_axis_off()
    note = joined(
        "" if columns else shown_note(len(names), len(result.measures), "columns", "The first"),
        shown_note(len(shown), table.height, "rows"),
    )
    style.caption(ax, "Pairs of columns", note=note)


def _pairs_panel(ax: Axes, table: Table, names: Sequence[str], row: int, column: int) -> Axes:
    """Only the outer panels name their axes."""
    side, last = 1 / len(names), len(names) - 1
    panel = ax.inset_axes((column * side, (last - row) * side, 0.92 * side, 0.92 * side))
    style.dress(panel)
    for axis, at, is_outer in ((panel.xaxis, column, row == last), (panel.yaxis, row, column == 0)):
        axis.set_major_locator(MaxNLocator(3))
        rows.mark_dates(axis, table, names[at])
        axis.set_tick_params(label1On=is_outer, labelsize=7)
        axis.set_label_text(short(names[at]) if is_outer else "", fontsize=8, parse_math=False)
    return panel


def _histogram_within(panel: Axes, values: Floats) -> None:
    """Its bars span the column's own range, which is the vertical axis of their row."""
    if len(values):
        counts, edges = np.histogram(values, _edges(np.unique(values), min(len(values), 400)))
        heights = values.min() + counts / counts.max() * np.ptp(values)
        panel.stairs(heights, edges, baseline=values.min(), fill=True, color=style.MUTED)
        ends = values.min() + (np.ptp(values) or 1) * np.array([-0.05, 1.05])
        panel.set(xlim=ends, ylim=ends)


@plot("correlation", Correlation)
def correlation(result: Correlation, ax: Axes, top: Count = 30) -> None:
    """The `top` columns with the strongest correlations, with like ones together."""
    from scipy.cluster import hierarchy

    sizes = np.abs(np.nan_to_num(result.matrix))
    shown = marks.largest((sizes**2).sum(axis=0), top)
    if len(shown) > 2:
        apart = 1 - sizes[np.ix_(shown, shown)][np.triu_indices(len(shown), 1)]
        shown = shown[hierarchy.leaves_list(hierarchy.linkage(apart.clip(0), "average"))]
    values, names = result.matrix[np.ix_(shown, shown)], [result.columns[at] for at in shown]
    texts = [[f"{value:z.2f}" for value in row] for row in values] if len(shown) <= 15 else None
    marks.color_key(ax, marks.shaded_table(ax, values, texts), "")
    style.resize(ax, width=7.2 if len(shown) > 10 else None)
    marks.name_rows(ax, names)
    marks.name_columns(ax, names)
    style.resize(ax, height=min(6.8, 3.2 + 0.22 * len(shown)))
    note = shown_note(len(shown), len(sizes), "columns", "The most correlated")
    style.caption(ax, "Correlations", note=note)
