"""SHAP values: of every row, of one row, and along one column."""

from typing import Annotated

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import FuncFormatter

from betahat.core.numbers import format_number
from betahat.data.dict_source import as_column
from betahat.data.factor import Column, Factor
from betahat.explain.shapley import Explanation
from betahat.plots import marks, style
from betahat.plots.fits import importance_bars
from betahat.plots.registry import plot
from betahat.plots.wording import joined, one_of, short, shown_note
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import Count, Range, checked

_SWARM_ROWS, _SWARM_BINS = 1_500, 80


@plot("beeswarm", Explanation, usual=True)
def beeswarm(result: Explanation, ax: Axes, top: Count = 15) -> None:
    """A point for each row and predictor, coloured by the predictor's own value."""
    shown, note = _shown_rows(result, _SWARM_ROWS)
    names = result.tidy()["term"].head(top).to_list()
    looks = marks.point_style(2 * len(shown))
    for place, name in zip(marks.name_rows(ax, names), names, strict=True):
        values = _values(result, name)[shown]
        shades = style.GRADED(_ranks(_column(result, name)[shown]))
        ax.scatter(values, place + _swarm(values), c=shades, **looks)
    ax.grid(False, axis="y")
    marks.guide(ax, x=0)
    ends = FuncFormatter(lambda value, _: {0.0: "Low", 1.0: "High"}.get(value, ""))
    marks.color_key(ax, ScalarMappable(cmap=style.GRADED), "Its value (grey: level or gap)", ends)
    note = joined(shown_note(len(names), result.data.width, "predictors", "The first"), note)
    style.caption(ax, "What moves each prediction", _effect_name(result), note=note)


def _swarm(values: Floats) -> Floats:
    """Offsets that pile up, to either side in turn, the points that lie close together."""
    bins = ((values - values.min()) / (np.ptp(values) or 1) * _SWARM_BINS).astype(np.int64)
    order = np.argsort(bins, kind="stable")
    places = np.empty(len(values))
    places[order] = np.arange(len(values)) - bins[order].searchsorted(bins[order])
    offsets = np.ceil(places / 2) * (-1) ** places
    return 0.38 * offsets / max(np.abs(offsets).max(), 4)


def _ranks(column: Column) -> Floats:
    """From 0 to 1, and NaN for a gap or for one of many levels that have no order."""
    if isinstance(column, Factor):
        has_order = column.ordered or len(column.levels) == 2
        column = np.where(has_order & (column.codes >= 0), column.codes, np.nan)
    distinct = np.unique(column[~np.isnan(column)])
    ranks = distinct.searchsorted(column) / (len(distinct) - 1) if len(distinct) > 1 else 0.5
    return np.where(np.isnan(column), np.nan, ranks)


@plot("waterfall", Explanation)
def waterfall(
    result: Explanation, ax: Axes, row: int = 0, top: Count = 10, title: str | None = None
) -> None:
    """From the base up to one row's prediction. Rows count from 0."""
    row = checked("row", row, Annotated[int, Range(at_least=0, below=result.data.height)])
    values, total = result.matrix[row], result.prediction[row]
    if np.isnan(total):
        raise DataError(f"The row {row} has no prediction, so there is nothing to explain.")
    order = np.argsort(-np.abs(values), kind="stable")
    first, rest = np.split(order, [top + (len(order) == top + 1)])
    names = [_with_value(result.data.to_series(int(at)), row) for at in first]
    steps = np.append(values[first], [values[rest].sum()] * bool(len(rest)))
    places = marks.name_rows(ax, names + [f"{len(rest):,} others"] * bool(len(rest)))
    starts, base = total - steps.cumsum(), total - steps.sum()
    colors = [style.BLUE if step > 0 else style.RED for step in steps]
    ax.barh(places, steps, 0.7, left=starts, color=colors)
    for place, start, step in zip(places, starts, steps, strict=True):
        text = f"{'+' * int(step > 0)}{format_number(step, 3)}"
        marks.write_after(ax, text, max(start, start + step), place)
    ax.use_sticky_edges = False
    ax.margins(x=0.14)
    ax.grid(False, axis="y")
    marks.guide(ax, x=base)
    marks.guide(ax, x=total, color=style.INK, linestyle="-")
    scale = result.scale_of(row)
    note = f"From the base, {format_number(base)} (dashed), to {format_number(total)}"
    style.caption(
        ax, title or f"Why row {row} gets its prediction", scale[0].upper() + scale[1:], note=note
    )


def _with_value(column: pl.Series, row: int) -> str:
    value = column[row]
    text = format_number(value) if isinstance(value, float) else value
    return f"{short(column.name, 18)} = {'missing' if value is None else text}"


@plot("dependence", Explanation)
def dependence(
    result: Explanation, ax: Axes, column: str | None = None, by: str | None = None
) -> None:
    """One predictor's SHAP values against its own, coloured `by` another to show an interaction."""
    column = result.tidy()["term"][0] if column is None else column
    shown, note = _shown_rows(result, marks.MOST_POINTS)
    along, values = _column(result, column)[shown], _values(result, column)[shown]
    if isinstance(along, Factor):
        codes = marks.commonest(along, marks.MOST_GROUPS)
        note = joined(note, shown_note(len(codes), int(np.count_nonzero(along.counts)), "levels"))
        x = np.full(len(along), np.nan)
        for place, code in enumerate(codes):
            x[along.codes == code] = place + _swarm(values[along.codes == code])
        marks.name_columns(ax, [along.names[code] for code in codes])
    else:
        x = along
        if result.data[column].dtype in (pl.Date, pl.Datetime):
            style.date_axis(ax.xaxis)
    colors = None if by is None else _column(result, by)[shown]
    marks.color_key(ax, marks.colored_points(ax, x, values, colors), by or "")
    marks.guide(ax)
    style.caption(ax, f"The effect of {short(column)}", column, _effect_name(result), note)


@plot("importance", Explanation)
def importance(result: Explanation, ax: Axes, top: Count = marks.MOST_BARS) -> None:
    importance_bars(ax, result.tidy(), top, "Mean absolute SHAP value")


def _shown_rows(result: Explanation, most: int) -> tuple[Ints, str]:
    known = np.flatnonzero(~np.isnan(result.prediction))
    if not len(known):
        raise DataError("No row has a prediction, so there is nothing to plot.")
    shown = known[marks.sample_rows(len(known), most)]
    return shown, shown_note(len(shown), len(known))


def _column(result: Explanation, name: str) -> Column:
    one_of(name, result.data.columns, "The model does not use a column")
    return as_column(name, result.data.get_column(name))


def _values(result: Explanation, name: str) -> Floats:
    return result.matrix[:, result.data.columns.index(name)]


def _effect_name(result: Explanation) -> str:
    return f"Effect on the {result.scale}"
