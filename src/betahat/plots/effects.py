"""Tables of estimates: several models' coefficients, and marginal means and effects."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.data.dict_source import as_column
from betahat.data.factor import level_name
from betahat.inference.marginal.effects import MarginalEffects
from betahat.inference.marginal.result import MarginalTable
from betahat.inference.side_by_side.table import RegressionTable
from betahat.plots import marks, series, style
from betahat.plots.coefficients import caption_coefficients, slopes
from betahat.plots.registry import plot
from betahat.plots.series import Series
from betahat.plots.wording import intervals_note, joined, one_of, shown_note
from betahat.runtime.arrays import Array
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count

_LEAST_CURVE_POINTS = 5
_MOST_PLACES = 60


@plot("coefficients", RegressionTable, usual=True)
def side_by_side(table: RegressionTable, ax: Axes, top: Count = 30) -> None:
    """A colour for each model. The intercept is left out, unless it is all there is."""
    if len({ratio is None for ratio in table.ratios}) > 1:
        raise OptionError("Ratios and plain coefficients cannot share an axis. Plot them apart.")
    shown = slopes(table.tidy())
    note = _dots(ax, shown, ["term"], ["model"], top, upright=False)
    ratio = table.ratios[0] if len(set(table.ratios)) == 1 else "Ratio"
    caption_coefficients(ax, joined(_intervals(shown, table.level), note), ratio)


@plot("estimates", MarginalTable, usual=True)
def marginal(result: MarginalTable, ax: Axes, x: str | None = None) -> None:
    """`x` names the column along the axis. The other columns choose the colours."""
    table, keys = result.table.drop_nulls("estimate"), result.keys
    is_effect = isinstance(result, MarginalEffects)
    along = [key for key in keys if _is_continuous(table[key])][:1]
    if x is not None:
        along = [one_of(x, keys, "The table has no column")]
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
    return intervals_note(level) if "conf_low" in table.columns else ""


def _names(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """For each row. A slope goes by its term alone."""
    columns = [[level_name(value) for value in table[key]] for key in keys]
    rows = zip(*columns, strict=True) if keys else [()] * table.height
    return [", ".join(text for text in row if text != "dY/dX") for row in rows]


def _series(table: pl.DataFrame, x: Array, keys: Sequence[str]) -> tuple[list[Series], str, str]:
    """One for each value of the keys, the legend's title, and a note if some were left out."""
    if table.is_empty():
        raise OptionError("There are no estimates to plot.")
    names = np.array(_names(table, keys), dtype=object)
    distinct = list(dict.fromkeys(names))
    found = [
        series.of_table(table.filter(names == name), x[names == name], name * (len(distinct) > 1))
        for name in distinct[: marks.MOST_GROUPS]
    ]
    title = ", ".join(key for key in keys if key not in ("model", "term", "contrast"))
    return found, title, shown_note(len(found), len(distinct), "groups", "The first")


def _curves(ax: Axes, table: pl.DataFrame, along: str, others: Sequence[str]) -> str:
    curves, title, note = _series(table, np.asarray(as_column(along, table[along])), others)
    style.legend(ax, series.lines(ax, curves), title, "beside")
    if table[along].dtype in (pl.Date, pl.Datetime):
        style.date_axis(ax.xaxis)
    elif table[along].dtype.is_integer():
        style.count_axis(ax)
    return note


def _dots(
    ax: Axes, table: pl.DataFrame, along: list[str], others: list[str], most: int, upright: bool
) -> str:
    names = _names(table, along)
    places = {name: at for at, name in enumerate(dict.fromkeys(names))}
    x, shown = np.array([places[name] for name in names]), list(places)[:most]
    found, title, note = _series(table.filter(x < most), x[x < most], others)
    (marks.name_columns if upright else marks.name_rows)(ax, shown)
    if not upright:
        style.resize(ax, height=max(2.6, 1.4 + len(shown) * min(0.16 + 0.1 * len(found), 0.8)))
    style.legend(ax, series.dots(ax, found, upright), title, "beside")
    return joined(note, shown_note(len(shown), len(places), "rows", "The first"))
