"""Survival curves, and a Cox model's check of proportional hazards."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.core.numbers import format_p_values
from betahat.plots import marks, rows, style
from betahat.plots.registry import plot
from betahat.plots.wording import joined, one_of, short, short_names, shown_note
from betahat.runtime.arrays import Floats
from betahat.survival.cox_fit import CoxFit
from betahat.survival.kaplan_meier import KaplanMeierFit

_MOST_STEPS, _MOST_CENSORED_MARKS = 2_000, 300
# In points.
_TABLE_TOP, _LINE_HEIGHT = 40, 12


def _steps(ax: Axes, curve: pl.DataFrame, position: int, bands: bool) -> Any:
    """One curve from time zero. Returns its handle."""
    shown = curve[np.unique(np.linspace(0, curve.height - 1, _MOST_STEPS).astype(int))]
    times, color = np.append(0, shown["time"]), style.color(position)

    def heights(name: str) -> Floats:
        return np.append(1, shown[name].to_numpy())

    if bands:
        ends = heights("conf_low"), heights("conf_high")
        ax.fill_between(times, *ends, step="post", color=color, alpha=0.15, linewidth=0)
    ax.set_ylim(0, 1.03)
    return ax.step(times, heights("estimate"), where="post", color=color)[0]


@plot("survival", KaplanMeierFit, usual=True)
def kaplan_meier(
    fit: KaplanMeierFit, ax: Axes, bands: bool | None = None, times: Any = None
) -> None:
    """The largest groups, with censored rows marked, above the numbers at risk at `times`."""
    shown = np.sort(marks.largest(fit.sizes, len(style.COLORS)))
    bands = len(shown) <= 3 if bands is None else bands
    table, legend = fit.table, {}
    for position, group in enumerate(shown):
        curve = table.filter(group=fit.group_names[group]) if "group" in table else table
        legend[_steps(ax, curve, position, bands)] = fit.group_names[group]
        if (censored := curve.filter(curve["censored"] > 0)).height <= _MOST_CENSORED_MARKS:
            ax.plot(*censored["time", "estimate"], "|", color=style.color(position), markersize=5)
    style.legend(ax, legend, place="upper right")
    names = list(legend.values())
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= fit.times.max()]
    counts = fit.survival(ticks if times is None else times)
    by_group = counts["at_risk"].to_numpy().reshape(len(fit.sizes), -1)
    _numbers_at_risk(ax, counts["time"].to_numpy()[: by_group.shape[1]], names, by_group[shown])
    test = f"Log-rank p: {format_p_values([fit.p_value])[0]}" if fit.df else ""
    note = joined(test, shown_note(len(shown), len(fit.sizes), "groups", "The largest"))
    style.caption(ax, "Kaplan-Meier estimate", "Time", "Survival", note)


def _numbers_at_risk(ax: Axes, times: Floats, names: list[str], counts: Floats) -> None:
    def write(text: str, x: float, line: int, is_name: bool, color: str) -> None:
        ax.annotate(
            text,
            (x, 0),
            (-8 * is_name, -_TABLE_TOP - _LINE_HEIGHT * line),
            xycoords=("axes fraction" if is_name else "data", "axes fraction"),
            textcoords="offset points",
            annotation_clip=False,
            ha="right" if is_name else "center",
            va="top",
            size=style.SMALL,
            color=color,
        )

    write("At risk", 0, 0, True, style.GREY)
    for position, (name, own) in enumerate(zip(short_names(names, 22), counts, strict=True)):
        line, color = position + bool(name), style.color(position)
        write(name, 0, line, True, color)
        for time, count in zip(times, own, strict=True):
            write(f"{count:,.0f}", time, line, False, color)


@plot("survival", CoxFit, when=lambda fit: fit.blueprint.columns)
def predicted_curves(fit: CoxFit, ax: Axes, column: str | None = None, data: Any = None) -> None:
    """Curves by the levels or three quantiles of one column, with the others at typical values."""
    _, table = rows.scored_rows(fit, data)
    column = rows.model_column(fit, fit.blueprint.columns[0] if column is None else column)
    values = rows.few_values(table, column)
    curves = fit.survival(rows.typical_rows(fit, table, {column: values}))
    size = curves.height // len(values)
    handles = [_steps(ax, curves.slice(at * size, size), at, False) for at in range(len(values))]
    style.legend(ax, dict(zip(handles, rows.labels_of(table, column, values), strict=True)), column)
    style.caption(ax, "Predicted survival", "Time", "Survival", rows.held_note(fit, 1))


@plot("proportionality", CoxFit, when=lambda fit: fit.parameters)
def proportionality(fit: CoxFit, ax: Axes, term: str | None = None, data: Any = None) -> None:
    """A coefficient's scaled Schoenfeld residuals, whose trend is its effect at each time."""
    times, *columns = fit.resid("scaled_schoenfeld", data)
    residuals = {column.name: column.to_numpy() for column in columns}
    name = one_of(term or columns[0].name, residuals, "The model has no coefficient")
    marks.cloud(ax, times.to_numpy(), residuals[name])
    marks.trend(ax, times.to_numpy(), residuals[name])
    marks.guide(ax, y=fit.coef[name])
    note = "Level if the hazards are proportional. Dashes: the estimate"
    style.caption(ax, f"Effect of {short(name)} over time", "Time", "Log hazard ratio", note)
