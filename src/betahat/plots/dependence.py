"""Partial dependence on one column, with the rows' own curves, or on two."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from betahat.core.fit import Fit
from betahat.data.conversions import column_to_series
from betahat.data.dict_source import as_column
from betahat.data.factor import Level, level_name, level_names
from betahat.data.table import Data, Table
from betahat.plots import marks, rows, style
from betahat.plots.fits import MOST_SHUFFLED, Lines, has_curve, outcome_name
from betahat.plots.registry import plot
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import OptionError, suggestion
from betahat.runtime.records import checked

_POINTS, _PAIR_POINTS, _CURVES = 40, 20, 60
_NOTE = "Mean over the rows"


@plot("partial_dependence", Fit, when=has_curve)
def partial_dependence(
    fit: Fit,
    ax: Axes,
    column: str | Sequence[str] | None = None,
    data: Data = None,
    individual: bool = False,
    for_class: Level | None = None,
) -> None:
    """The mean prediction when every row has each value; by default of the strongest column.

    `individual` adds some rows' own curves. With those, or with two columns, one of many classes is
    shown: `for_class`, or else the most affected.
    """
    _, table = rows.scored_rows(fit, data)
    asked = checked("column", column, str | Sequence[str] | None) or _strongest_column(fit, data)
    names = [
        rows.model_column(fit, name) for name in ([asked] if isinstance(asked, str) else asked)
    ]
    if len(names) == 1:
        _one_column(fit, ax, table, names[0], checked("individual", individual, bool), for_class)
    elif individual:
        raise OptionError("individual=True is for the dependence on one column.")
    else:
        _two_columns(fit, ax, table, names, for_class)


def _strongest_column(fit: Fit, data: Data) -> str:
    term = fit.importance(data, most_terms=MOST_SHUFFLED)["term"][0]
    return next((v.columns[0] for v in fit.blueprint.variables if v.name == term), term)


def _one_column(
    fit: Fit, ax: Axes, table: Table, name: str, individual: bool, level: Level | None
) -> None:
    along, *columns = fit.partial_dependence(name, table, points=_POINTS)
    means, stepped = np.array(columns), rows.is_stepped(fit, table, name)
    shown = marks.sample_rows(len(along), _POINTS)
    x, note = _axis(ax, table, along.gather(shown), stepped)
    notes = [_NOTE, note, shown_note(len(shown), len(along), "levels")]
    lines, (output, outcome) = Lines(ax, x, stepped), _one_output(fit, means, level)
    if len(means) > 1 and level is None and not individual:
        lines.add_classes(means[:, shown], level_names(fit.classes or ()))
        outcome = outcome_name(fit)
    else:
        lines.add(means[output, shown], None)
    if individual:
        some, values = table.take(marks.sample_rows(table.height, _CURVES)), along[shown].to_list()
        curves = fit.partial_dependence(name, some, values=values, individual=True)
        by_row = curves.to_series(2 + output).to_numpy().reshape(some.height, -1)
        ax.plot(x, by_row.T, color=style.GREY, alpha=0.35, linewidth=0.7, zorder=2)
        notes.append(f"Grey: {some.height} of them")
    lines.explain()
    style.caption(ax, f"Dependence on {short(name)}", name, outcome, joined(*notes, lines.note))


def _two_columns(fit: Fit, ax: Axes, table: Table, names: list[str], level: Level | None) -> None:
    """A shaded surface for two numbers, and otherwise a line for each level of a factor."""
    names = sorted(names, key=lambda name: rows.is_stepped(fit, table, name))
    stepped = [rows.is_stepped(fit, table, name) for name in names]
    values = [
        column_to_series(name, rows.values_along(fit, table, name, 0, most)).to_list()
        if is_stepped
        else None
        for name, is_stepped, most in zip(
            names, stepped, (marks.MOST_GROUPS, len(style.COLORS)), strict=False
        )
    ]
    first, second, *columns = fit.partial_dependence(
        names, table, values=values, points=_PAIR_POINTS
    )
    output, outcome = _one_output(fit, np.array(columns), level)
    count = len(set(first.to_list()))
    surface, second = columns[output].to_numpy().reshape(-1, count), second[::count]
    x, note = _axis(ax, table, first[:count], stepped[0])
    title = f"Dependence on {short(names[0], 18)} and {short(names[1], 18)}"
    if stepped[1] or min(surface.shape) < 3:
        lines = Lines(ax, x, stepped[0])
        for line, label in zip(surface, rows.labels_of(as_column(names[1], second)), strict=True):
            lines.add(line, label)
        lines.explain(names[1])
        note = joined(_NOTE, note, rows.levels_note(table, names[1], len(second)))
        style.caption(ax, title, names[0], outcome, note)
        return
    marks.color_key(ax, ax.contourf(x, second.to_numpy(), surface, 12, cmap=style.SHADES), outcome)
    _mark_deciles(ax.yaxis, table, names[1])
    ax.grid(False)
    style.caption(ax, title, names[0], names[1], joined(_NOTE, note))


def _one_output(fit: Fit, means: Floats, level: Level | None) -> tuple[int, str]:
    """Which of the columns of predictions to show, and its name."""
    if len(means) == 1 and level is None:
        return 0, outcome_name(fit)
    names = level_names(fit.classes or ())
    if len(means) == 1:
        raise OptionError("for_class is for a model of three or more classes.")
    name = names[np.ptp(means, axis=1).argmax()] if level is None else level_name(level)
    if name not in names:
        raise OptionError(f"There is no class '{name}'. {suggestion(name, names)}")
    return names.index(name), f"Probability of {name}"


def _axis(ax: Axes, table: Table, along: pl.Series, stepped: bool) -> tuple[Array, str]:
    """Where these values stand on the horizontal axis, and a note on its marks."""
    if stepped:
        return marks.name_columns(ax, rows.labels_of(as_column(along.name, along))), ""
    _mark_deciles(ax.xaxis, table, along.name)
    return along.to_numpy(), "Ticks: deciles"


def _mark_deciles(axis: Axis, table: Table, name: str) -> None:
    seen, ax = np.asarray(table.column(name))[marks.sample_rows(table.height)], axis.axes
    deciles = np.nanquantile(seen, np.arange(1, 10) / 10)
    if axis is ax.xaxis:
        ax.vlines(deciles, 0, 0.03, transform=ax.get_xaxis_transform(), color=style.GREY)
    else:
        ax.hlines(deciles, 0, 0.02, transform=ax.get_yaxis_transform(), color=style.GREY)
    rows.mark_dates(axis, table, name)
