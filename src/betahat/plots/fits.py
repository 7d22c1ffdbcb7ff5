"""What any fit can show, since it needs only predictions."""

from collections.abc import Callable

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.core.fit import Fit
from betahat.core.scores import Truth
from betahat.data.factor import Column, Factor, level_names
from betahat.data.table import Data, Table
from betahat.explain.importance import loss_name
from betahat.plots import marks, rows, series, style
from betahat.plots.registry import plot
from betahat.plots.series import Series
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count, OpenShare

_CURVE_POINTS = 200
_BAND_ALPHAS = {"confidence": 0.3, "prediction": 0.12}
MOST_SHUFFLED = 60


def is_regression(fit: Fit) -> bool:
    return fit.blueprint.response_kind in ("numbers", "trials") and fit.classes is None


def has_curve(fit: Fit) -> bool:
    return bool(fit.blueprint.columns) and (
        is_regression(fit) or (fit.classes is not None and fit.spec.capabilities.probabilities)
    )


@plot("predicted", Fit, when=is_regression, usual=True)
def predicted(fit: Fit, ax: Axes, data: Data = None) -> None:
    frame, table = rows.scored_rows(fit, data)
    against_actual(
        ax, Truth.of(frame), fit.predict_for_scoring(table).values, rows.which_rows(data)
    )


def against_actual(ax: Axes, truth: Truth, predictions: Floats | None, note: str) -> None:
    assert predictions is not None and not isinstance(truth.values, Factor)
    marks.cloud(ax, predictions, truth.values)
    middle = float(np.nanmean(predictions))
    marks.diagonal(ax, (middle, middle))
    name = short(truth.name)
    style.caption(ax, "Predicted against actual", f"Predicted {name}", f"Actual {name}", note)


@plot("curve", Fit, when=has_curve)
def fitted_curve(
    fit: Fit,
    ax: Axes,
    column: str | None = None,
    by: str | None = None,
    data: Data = None,
    level: OpenShare = 0.95,
) -> None:
    """The prediction along one column, with a line for each of a few values of `by`."""
    frame, table = rows.scored_rows(fit, data)
    numbers = [name for name in rows.smooth_columns(fit, table, 2) if name != by]
    default = numbers or [name for name in fit.blueprint.columns if name != by] or [by or ""]
    column = rows.model_column(fit, default[0] if column is None else column)
    many_classes = len(fit.classes or ()) > 2
    if by is not None and (many_classes or rows.model_column(fit, by) == column):
        raise OptionError("by must name a second column, in a model of a number or of two classes.")
    along = rows.values_along(fit, table, column, _CURVE_POINTS)
    x, draw = horizontal_axis(ax, fit, table, column, along)
    notes = [rows.held_note(fit, 1 + (by is not None)), rows.levels_note(table, column, len(x))]
    if draw is series.lines and not many_classes:
        observed = frame.y if fit.classes else frame.means()[0]
        marks.cloud(ax, np.asarray(table.column(column)), observed, muted=True)
    if by is not None:
        values, curves = rows.few_values(table, by), []
        for at, name in enumerate(rows.labels_of(table, by, values)):
            grid = rows.typical_rows(fit, table, {column: along, by: values[np.full(len(x), at)]})
            # Bands of both kinds for several lines would hide each other.
            limits = _limits(fit, grid, fit.bands[0], level) if fit.bands else ()
            curves.append(Series(name, x, fit.predict(grid, "response"), limits))
        legend = draw(ax, curves)
        notes.append(rows.levels_note(table, by, len(values)))
    elif many_classes:
        shares = fit.predict_array(rows.typical_rows(fit, table, {column: along}), "prob").T
        legend = draw(ax, series.most_affected(x, shares, level_names(fit.classes or ())))
        notes.append(shown_note(len(legend), len(shares), "classes", "The most affected"))
    else:
        grid = rows.typical_rows(fit, table, {column: along})
        draw(ax, [Series("", x, fit.predict(grid, "response"))])
        legend = _bands(ax, fit, grid, x, level, is_curve=draw is series.lines)
    style.legend(ax, legend, by or "")
    style.caption(ax, f"Fit along {short(column)}", column, outcome_name(fit), joined(*notes))


def _bands(ax: Axes, fit: Fit, grid: Table, x: Array, level: float, is_curve: bool) -> style.Legend:
    legend = {}
    for kind in fit.bands:
        low, high = _limits(fit, grid, kind, level)
        shade, width = (ax.fill_between, 0) if is_curve else (ax.vlines, 7)
        band = shade(x, low, high, color=style.BLUE, alpha=_BAND_ALPHAS[kind], linewidth=width)
        legend[band] = f"{100 * level:g}% {kind}"
    return legend


def _limits(fit: Fit, grid: Table, kind: str, level: float) -> list[Floats]:
    bands = fit.predict(grid, "response", interval=kind, level=level)
    return [bands["lower"].to_numpy(), bands["upper"].to_numpy()]


def horizontal_axis(
    ax: Axes, fit: Fit, table: Table, name: str, values: Column
) -> tuple[Array, Callable[[Axes, list[Series]], style.Legend]]:
    """Where these values of a column stand, and what draws estimates there."""
    if isinstance(values, Factor) or rows.is_stepped(fit, table, name):
        return marks.name_columns(ax, rows.labels_of(table, name, values)), series.dots
    rows.mark_dates(ax.xaxis, table, name)
    return values, series.lines


def outcome_name(fit: Fit) -> str:
    assert fit.blueprint.response is not None
    if fit.classes is None:
        return fit.blueprint.response.name
    names = level_names(fit.classes)
    return f"Probability of {names[1]}" if len(names) == 2 else "Probability"


@plot("importance", Fit, when=lambda fit: fit.blueprint.columns)
def importance(
    fit: Fit, ax: Axes, data: Data = None, metric: str | None = None, top: Count = marks.MOST_BARS
) -> None:
    table = fit.importance(data, metric=metric, most_terms=MOST_SHUFFLED)
    screened = shown_note(table.height, len(fit.blueprint.columns), "columns", "for the likeliest")
    source = "On held-out rows" if data is None else rows.which_rows(data)
    measure = f"Rise in {loss_name(fit, metric)} when the column is shuffled"
    importance_bars(ax, table, top, measure, joined(source, screened))


def importance_bars(ax: Axes, table: pl.DataFrame, top: int, measure: str, note: str = "") -> None:
    """Of a table of terms and their sizes."""
    shown = marks.bars(ax, table["term"].to_list(), table.to_series(1).to_numpy(), top)
    style.caption(ax, "Importance", measure, note=joined(note, shown))
