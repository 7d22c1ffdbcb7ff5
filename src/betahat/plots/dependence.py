"""Partial dependence on one column, with the rows' own curves, or on two."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from betahat.core.fit import Fit
from betahat.data.conversions import column_to_series
from betahat.data.dict_source import as_column
from betahat.data.factor import Level, level_name, level_names
from betahat.data.table import Data, Table
from betahat.plots import marks, rows, series, style
from betahat.plots.fits import MOST_SHUFFLED, has_curve, horizontal_axis, outcome_name
from betahat.plots.registry import plot
from betahat.plots.series import Series
from betahat.plots.wording import joined, one_of, short, shown_note
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError

_POINTS, _PAIR_POINTS, _CURVES = 40, 20, 60
_MOST_LEVELS = (marks.MOST_GROUPS, len(style.COLORS))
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
    asked = column or _strongest_column(fit, data)
    names = [rows.model_column(fit, n) for n in ([asked] if isinstance(asked, str) else asked)]
    if len(names) == 1:
        _one_column(fit, ax, table, names[0], individual, for_class)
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
    means, shown = np.array(columns), marks.sample_rows(len(along), _POINTS)
    x, draw = horizontal_axis(ax, fit, table, name, as_column(name, along.gather(shown)))
    notes = [_NOTE, shown_note(len(shown), len(along), "levels")]
    if draw is series.lines:
        notes.append(_mark_deciles(ax.xaxis, table, name))
    output, outcome = _one_output(fit, means, level)
    curves = [Series("", x, means[output, shown])]
    if len(means) > 1 and level is None and not individual:
        curves = series.most_affected(x, means[:, shown], level_names(fit.classes or ()))
        notes.append(shown_note(len(curves), len(means), "classes", "The most affected"))
        outcome = outcome_name(fit)
    style.legend(ax, draw(ax, curves))
    if individual:
        some, values = table.take(marks.sample_rows(table.height, _CURVES)), along[shown].to_list()
        own = fit.partial_dependence(name, some, values=values, individual=True)
        by_row = own.to_series(2 + output).to_numpy().reshape(some.height, -1)
        ax.plot(x, by_row.T, color=style.GREY, alpha=0.35, linewidth=0.7, zorder=2)
        notes.append(f"Grey: {some.height} of them")
    style.caption(ax, f"Dependence on {short(name)}", name, outcome, joined(*notes))


def _two_columns(fit: Fit, ax: Axes, table: Table, names: list[str], level: Level | None) -> None:
    """A shaded surface for two numbers, and otherwise a line for each level of a factor."""
    names = sorted(names, key=lambda name: rows.is_stepped(fit, table, name))
    stepped = [rows.is_stepped(fit, table, name) for name in names]
    values = [
        column_to_series(name, rows.few_values(table, name, most)).to_list() if is_stepped else None
        for name, is_stepped, most in zip(names, stepped, _MOST_LEVELS, strict=False)
    ]
    first, second, *columns = fit.partial_dependence(
        names, table, values=values, points=_PAIR_POINTS
    )
    output, outcome = _one_output(fit, np.array(columns), level)
    count = len(set(first.to_list()))
    surface, second = columns[output].to_numpy().reshape(-1, count), second[::count]
    x, draw = horizontal_axis(ax, fit, table, names[0], as_column(names[0], first[:count]))
    note = "" if stepped[0] else _mark_deciles(ax.xaxis, table, names[0])
    title = f"Dependence on {short(names[0], 18)} and {short(names[1], 18)}"
    if stepped[1] or min(surface.shape) < 3:
        labels = rows.labels_of(table, names[1], as_column(names[1], second))
        curves = [Series(label, x, y) for label, y in zip(labels, surface, strict=True)]
        style.legend(ax, draw(ax, curves), names[1])
        note = joined(_NOTE, note, rows.levels_note(table, names[1], len(second)))
        style.caption(ax, title, names[0], outcome, note)
        return
    marks.color_key(ax, ax.contourf(x, second.to_numpy(), surface, 12, cmap=style.SHADES), outcome)
    _mark_deciles(ax.yaxis, table, names[1])
    rows.mark_dates(ax.yaxis, table, names[1])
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
    return names.index(one_of(name, names, "There is no class")), f"Probability of {name}"


def _mark_deciles(axis: Axis, table: Table, name: str) -> str:
    """Returns a note that says so."""
    seen = np.asarray(table.column(name))[marks.sample_rows(table.height)]
    marks.rug(axis, np.nanquantile(seen, np.arange(1, 10) / 10))
    return "Ticks: deciles"
