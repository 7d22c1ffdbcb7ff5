"""Estimates with their intervals: coefficients of one model or several, and marginal results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.data.factor import level_name
from betahat.inference.marginal.effects import MarginalEffects
from betahat.inference.marginal.result import MarginalTable
from betahat.inference.side_by_side.table import RegressionTable
from betahat.plots import marks, style
from betahat.plots.registry import plot
from betahat.plots.wording import joined, shown_note
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count, checked

_LEAST_CURVE_POINTS = 5
_MOST_PLACES = 60


@plot("coefficients", RegressionTable, usual=True)
def side_by_side(table: RegressionTable, ax: Axes, top: int = 30) -> None:
    """A colour for each model. The intercept is left out, unless it is all there is."""
    if len({ratio is None for ratio in table.ratios}) > 1:
        raise OptionError("Ratios and plain coefficients cannot share an axis. Plot them apart.")
    numbers = table.tidy().filter(pl.col("estimate").is_not_nan())
    slopes = numbers.filter(pl.col("term") != "(Intercept)")
    shown = slopes if slopes.height else numbers
    note = _dots(ax, shown, ["term"], ["model"], checked("top", top, Count), upright=False)
    ratio = table.ratios[0] if len(set(table.ratios)) == 1 else "Ratio"
    caption_coefficients(ax, ratio, joined(_intervals(shown, table.level), note))


def caption_coefficients(ax: Axes, ratio: str | None, note: str) -> None:
    """With the line of no effect, and for ratios a logarithmic axis."""
    marks.guide(ax, x=1 if ratio else 0)
    if ratio:
        style.log_axis(ax)
    title = f"{ratio}s" if ratio else "Coefficients"
    style.caption(ax, title, f"{ratio or 'Estimate'}, per unit of the term", note=note)


@plot("estimates", MarginalTable, usual=True)
def marginal(result: MarginalTable, ax: Axes, x: str | None = None) -> None:
    """`x` names the column along the axis. The other columns choose the colours."""
    table, keys = result.table.drop_nulls("estimate"), result.keys
    is_effect = isinstance(result, MarginalEffects)
    if x is not None and x not in keys:
        raise OptionError(f"x must be one of the table's columns: {', '.join(keys)}.")
    along = [x] if x else [key for key in keys if _is_continuous(table[key])][:1]
    if not along:
        along = keys[:2] if is_effect else [key for key in keys if key != "level"][:1] or keys[:1]
    others = [key for key in keys if key not in along]
    lists_terms = is_effect and along == keys[:2]
    if len(along) == 1 and _is_continuous(table[along[0]]):
        note = _curves(ax, table.drop_nulls(along).sort(along), along[0], others)
    else:
        note = _dots(ax, table, along, others, _MOST_PLACES, upright=not lists_terms)
    note, title = joined(_intervals(table, result.level), note), result.title
    if lists_terms:
        marks.guide(ax, x=0)
        style.caption(ax, title, f"Change in {result.outcome}", note=note)
    elif is_effect:
        marks.guide(ax)
        terms = _names(table, keys[:2])
        title = f"Average effect of {terms[0]}" if len(set(terms)) == 1 else title
        style.caption(ax, title, along[0], f"Change in {result.outcome}", note)
    else:
        style.caption(ax, title, "".join(along), result.outcome, note)


def _is_continuous(values: pl.Series) -> bool:
    is_ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    return is_ordered and values.n_unique() >= _LEAST_CURVE_POINTS


def _intervals(table: pl.DataFrame, level: float) -> str:
    return f"With {100 * level:g}% intervals" if "conf_low" in table.columns else ""


def _names(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """For each row. A slope goes by its term alone."""
    columns = [[level_name(value) for value in table[key]] for key in keys]
    rows = zip(*columns, strict=True) if keys else [()] * table.height
    return [", ".join(text for text in row if text != "dY/dX") for row in rows]


def _series(table: pl.DataFrame, keys: Sequence[str]) -> tuple[dict[str, Any], str]:
    """The rows of each colour, by its name, and a note if some were left out."""
    if table.is_empty():
        raise OptionError("There are no estimates to plot.")
    names = np.array(_names(table, keys), dtype=object)
    distinct = list(dict.fromkeys(names))
    shown = {name: np.flatnonzero(names == name) for name in distinct[: marks.MOST_GROUPS]}
    return shown, shown_note(len(shown), len(distinct), "groups", "The first")


def _legend(ax: Axes, handles: list[Any], names: Sequence[str], keys: Sequence[str]) -> None:
    if len(names) > 1:
        title = ", ".join(key for key in keys if key not in ("model", "term", "contrast"))
        style.legend(ax, handles, names, title, place="beside")


def _curves(ax: Axes, table: pl.DataFrame, along: str, others: Sequence[str]) -> str:
    (series, note), handles = _series(table, others), []
    for position, rows in enumerate(series.values()):
        own, color = table[rows], style.color(position)
        x = own[along].to_numpy()
        if "conf_low" in own.columns:
            ax.fill_between(x, own["conf_low"], own["conf_high"], color=color, alpha=0.18, lw=0)
        handles += ax.plot(x, own["estimate"], color=color, linestyle=style.dashes(position))
    if table[along].dtype.is_temporal():
        style.date_axis(ax.xaxis)
    elif table[along].dtype.is_integer():
        style.count_axis(ax)
    _legend(ax, handles, list(series), others)
    return note


def _dots(
    ax: Axes,
    table: pl.DataFrame,
    along: Sequence[str],
    others: Sequence[str],
    most: int,
    upright: bool,
) -> str:
    """Estimates at named places on one axis, where the colours stand side by side."""
    (series, note), names, handles = _series(table, others), _names(table, along), []
    distinct = list(dict.fromkeys(names))
    places = {name: at for at, name in enumerate(distinct[:most])}
    (marks.name_columns if upright else marks.name_rows)(ax, list(places))
    if upright:
        ax.set_xlim(-0.6, len(places) - 0.4)
    else:
        style.resize(ax, height=max(2.6, 1.4 + len(places) * min(0.16 + 0.1 * len(series), 0.8)))
    spacing = min(0.2, 0.7 / len(series))
    for position, rows in enumerate(series.values()):
        rows = [row for row in rows if names[row] in places]
        own, color = table[rows], style.color(position)
        at = np.array([places[names[r]] for r in rows]) + spacing * (
            position - (len(series) - 1) / 2
        )
        if "conf_low" in own.columns:
            (ax.vlines if upright else ax.hlines)(
                at, own["conf_low"], own["conf_high"], color=color
            )
        points = (at, own["estimate"]) if upright else (own["estimate"], at)
        handles += ax.plot(*points, style.marker(position), color=color, markersize=5)
    _legend(ax, handles, list(series), others)
    return joined(note, shown_note(len(places), len(distinct), "rows", "The first"))
