"""What any fit can show, since it needs only predictions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from betahat.core.fit import Fit
from betahat.core.scores import Truth
from betahat.data.factor import Column, Factor, level_names
from betahat.data.table import Data, Table
from betahat.explain.importance import loss_name
from betahat.plots import marks, rows, style
from betahat.plots.registry import plot
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count, checked

_CURVE_POINTS = 200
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
    marks.diagonal(ax, float(np.nanmean(predictions)))
    name = short(truth.name)
    style.caption(ax, "Predicted against actual", f"Predicted {name}", f"Actual {name}", note)


@plot("curve", Fit, when=has_curve)
def fitted_curve(
    fit: Fit,
    ax: Axes,
    column: str | None = None,
    by: str | None = None,
    data: Data = None,
    level: float = 0.95,
) -> None:
    """The prediction along one column, with a line for each level of `by`."""
    frame, table = rows.scored_rows(fit, data)
    default = rows.smooth_columns(fit, table, 1) or fit.blueprint.columns
    column = rows.model_column(fit, default[0] if column is None else column)
    along = rows.values_along(fit, table, column, _CURVE_POINTS)
    stepped = rows.is_stepped(fit, table, column)
    x = marks.name_columns(ax, rows.labels_of(along)) if stepped else along
    many_classes = len(fit.classes or ()) > 2
    if by is not None and (
        many_classes or not rows.is_stepped(fit, table, rows.model_column(fit, by))
    ):
        raise OptionError("by must name a factor, in a model of a number or of two classes.")
    if not stepped and not many_classes:
        observed = frame.y if fit.classes else frame.means()[0]
        marks.cloud(ax, np.asarray(table.column(column)), observed, muted=True)
    lines, notes = Lines(ax, np.asarray(x), stepped), [rows.held_note(fit, 1 + (by is not None))]
    if stepped:
        notes.append(rows.levels_note(table, column, len(along)))
    else:
        rows.mark_dates(ax.xaxis, table, column)
    if by is None:
        lines.add_fit(fit, rows.typical_rows(fit, table, {column: along}), level)
    else:
        groups = rows.values_along(fit, table, by, 0, most_levels=len(style.COLORS))
        notes.append(rows.levels_note(table, by, len(groups)))
        for at, name in enumerate(rows.labels_of(groups)):
            varied: dict[str, Column] = {column: along, by: groups[np.full(len(along), at)]}
            lines.add_fit(fit, rows.typical_rows(fit, table, varied), level, name)
    lines.explain(by or "")
    note = joined(*notes, lines.note)
    style.caption(ax, f"Fit along {short(column)}", column, outcome_name(fit), note)


def outcome_name(fit: Fit) -> str:
    assert fit.blueprint.response is not None
    if fit.classes is None:
        return fit.blueprint.response.name
    names = level_names(fit.classes)
    return f"Probability of {names[1]}" if len(names) == 2 else "Probability"


class Lines:
    """Predictions along one column: lines, or for a factor points, each with its bands."""

    def __init__(self, ax: Axes, x: Array, stepped: bool) -> None:
        self.ax, self.x, self.stepped = ax, x, stepped
        self.count = 0
        self.handles: list[object] = []
        self.names: list[str] = []
        self.note = ""
        if stepped:
            ax.set_xlim(-0.5, len(x) - 0.5)

    def add(self, values: Floats, name: str | None) -> str:
        """Draw one line, and return its colour."""
        position, self.count = self.count, self.count + 1
        color = style.color(position)
        looks = {"linestyle": style.dashes(position)}
        if self.stepped:
            looks = {"linestyle": "", "marker": style.marker(position)}
        (line,) = self.ax.plot(self.x, values, color=color, zorder=3, **looks)  # type: ignore[arg-type]
        if name is not None:
            self.handles.append(line)
            self.names.append(name)
        return color

    def add_classes(self, shares: Floats, names: Sequence[str]) -> None:
        """A line for each class; of many, for those whose probability changes most."""
        shown = np.sort(np.argsort(-np.ptp(shares, axis=1), kind="stable")[: len(style.COLORS)])
        for at in shown:
            self.add(shares[at], names[at])
        self.note = shown_note(len(shown), len(names), "classes", "The most affected")

    def add_fit(self, fit: Fit, table: Table, level: float, name: str | None = None) -> None:
        if fit.classes is not None and len(fit.classes) > 2:
            self.add_classes(fit.predict_array(table, "prob").T, level_names(fit.classes))
            return
        color = self.add(fit.predict(table, "response"), name)
        # Bands of both kinds for several lines would hide each other.
        for interval in fit.bands[: None if name is None else 1]:
            alpha = 0.3 if interval == "confidence" else 0.12
            bands = fit.predict(table, "response", interval=interval, level=level)
            ends = (self.x, bands["lower"].to_numpy(), bands["upper"].to_numpy())
            band: object = (
                self.ax.vlines(*ends, color=color, alpha=1.5 * alpha, linewidth=7)
                if self.stepped
                else self.ax.fill_between(*ends, color=color, alpha=alpha, linewidth=0, zorder=2)
            )
            if name is None:
                self.handles.append(band)
                self.names.append(f"{100 * level:g}% {interval}")

    def explain(self, title: str = "") -> None:
        if self.handles:
            style.legend(self.ax, self.handles, self.names, title)


@plot("importance", Fit, when=lambda fit: fit.blueprint.columns)
def importance(
    fit: Fit, ax: Axes, data: Data = None, metric: str | None = None, top: int = marks.MOST_BARS
) -> None:
    table = fit.importance(data, metric=metric, most_terms=MOST_SHUFFLED)
    values = table["importance"].to_numpy()
    note = marks.bars(ax, table["term"].to_list(), values, checked("top", top, Count))
    screened = shown_note(table.height, len(fit.blueprint.columns), "columns", "for the likeliest")
    source = "On held-out rows" if data is None else rows.which_rows(data)
    measure = f"Rise in {loss_name(fit, metric)} when the column is shuffled"
    style.caption(ax, "Importance", measure, note=joined(source, screened, note))
