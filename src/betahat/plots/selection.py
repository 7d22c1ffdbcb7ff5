"""Choosing a model: comparisons, tuning, learning curves, the bootstrap, bias and variance."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from betahat.core.numbers import format_numbers
from betahat.core.scores import SCORES
from betahat.formula.parser import parse_formula
from betahat.plots import marks, style
from betahat.plots.fits import against_actual
from betahat.plots.linear import estimates, with_class_names
from betahat.plots.registry import plot
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import OptionError, suggestion
from betahat.workflow.comparing.comparison import Comparison
from betahat.workflow.resampling.bias_variance import BiasVariance
from betahat.workflow.resampling.bootstrap import Bootstrap
from betahat.workflow.resampling.cross_validation import Validation
from betahat.workflow.resampling.learning_curve import LearningCurve
from betahat.workflow.tuning.tuned import TunedFit

_MOST_SIMULATIONS = 40


def _score_name(metric: str, higher_is_better: bool | None = None) -> str:
    is_gain = SCORES[metric].higher_is_better if higher_is_better is None else higher_is_better
    return f"{metric} ({'higher' if is_gain else 'lower'} is better)"


@plot("comparison", Comparison, usual=True)
def comparison(result: Comparison, ax: Axes, metric: str | None = None) -> None:
    table = result.table
    if metric is None or metric == result.metric:
        metric = result.metric
    elif metric not in SCORES or metric not in table.columns:
        known = [name for name in SCORES if name in table.columns]
        raise OptionError(f"There is no score '{metric}' here. {suggestion(str(metric), known)}")
    values, errors = table[metric].to_numpy(), table[f"{metric}_se"].to_numpy()
    positions = marks.name_rows(ax, table["model"].to_list())
    close = table["tied"].fill_null(False).to_numpy() & (positions > 0)
    groups = {
        "best": (positions == 0, style.BLUE, style.BLUE),
        "not clearly worse": (close, style.BLUE, "white"),
        "clearly worse": (~close & (positions > 0), style.GREY, style.GREY),
    }
    handles = {
        name: ax.errorbar(
            values[rows], positions[rows], xerr=errors[rows], fmt="o", color=line, mfc=fill
        )[0]
        for name, (rows, line, fill) in groups.items()
        if rows.any()
    }
    ends = values + np.nan_to_num(errors)
    for place, end, text in zip(positions, ends, format_numbers(values, 3), strict=True):
        if np.isfinite(end):
            beside = {"textcoords": "offset points", "va": "center", "size": style.SMALL}
            ax.annotate(text, (end, place), (5, 0), **beside)  # type: ignore[arg-type]
    ax.margins(x=0.12)
    free = "upper left" if SCORES[metric].higher_is_better else "upper right"
    style.resize(ax, height=1.4 + 0.27 * max(len(values), 5))
    style.legend(
        ax, list(handles.values()), list(handles), place=free if len(values) > 5 else "beside"
    )
    measure = f"{_score_name(metric)}, with one standard error"
    note = f"{result.study.scheme} on {len(result.study.rows):,} rows"
    style.caption(ax, "Models compared", measure, note=note)


@plot(
    "predicted", Validation, Comparison, when=lambda r: r.study.truth.kind in ("numbers", "trials")
)
def held_out(result: Validation | Comparison, ax: Axes) -> None:
    note = "On held-out predictions"
    if isinstance(result, Comparison):
        name, result = result.winner
        note = f"{short(name)}, on held-out predictions"
    against_actual(ax, result.truth, result.held_out[0].values, note)


@plot("tuning", TunedFit)
def tuning(fit: TunedFit, ax: Axes, option: str | None = None) -> None:
    """The score along one option, with a line for each setting of the others if those are few."""
    table = fit.results.filter(pl.col(fit.metric).is_not_nan())
    options = table.columns[: table.columns.index(fit.metric)]
    if option is None:
        option = max(options, key=lambda name: table[name].n_unique())
    elif option not in options:
        raise OptionError(f"'{option}' was not tuned. {suggestion(str(option), options)}")
    others = [name for name in options if name != option and table[name].n_unique() > 1]
    keys = [", ".join(_setting(row[n]) for n in others) for row in table.iter_rows(named=True)]
    has_lines = len(set(keys)) <= min(len(style.COLORS), len(keys) / 2)
    keys = keys if has_lines else [""] * len(keys)
    is_number = table[option].dtype.is_numeric() and not table[option].has_nulls()
    x = table[option].to_numpy() if is_number else _named_places(ax, table[option])
    y, errors, chosen = (table[name].to_numpy() for name in (fit.metric, "std_error", "chosen"))
    line, handles = "-" if is_number and (has_lines or not others) else "", {}
    for at, key in enumerate(dict.fromkeys(keys)):
        rows = sorted((row for row, own in enumerate(keys) if own == key), key=x.__getitem__)
        looks: dict[str, Any] = {"color": style.color(at), "marker": style.marker(at), "ls": line}
        handles[key] = ax.errorbar(x[rows], y[rows], errors[rows], ms=4, elinewidth=0.6, **looks)[0]
    handles["chosen"] = ax.scatter(
        x[chosen], y[chosen], 170, facecolors="none", edgecolors=style.INK, zorder=4
    )
    if is_number and 0 < 30 * x.min() < x.max():
        style.log_axis(ax)
    elif is_number and table[option].dtype.is_integer():
        style.count_axis(ax)
    title = "" if handles.pop("", None) else ", ".join(others)
    style.legend(ax, list(handles.values()), list(handles), title)
    measure = _score_name(fit.metric, fit.higher_is_better)
    style.caption(ax, "Tuning", option, measure, "With one standard error")


def _named_places(ax: Axes, values: pl.Series) -> Ints:
    """Name the horizontal axis by the distinct values, and return each one's place on it."""
    names = list(dict.fromkeys(map(str, values)))
    marks.name_columns(ax, _without_shared_response(names) if values.name == "formula" else names)
    return np.array([names.index(str(value)) for value in values])


def _without_shared_response(formulas: list[str]) -> list[str]:
    parsed = list(map(parse_formula, formulas))
    is_shared = len({formula.response for formula in parsed}) == 1
    return [f"~ {formula.predictors}" for formula in parsed] if is_shared else formulas


def _setting(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


@plot("learning", LearningCurve)
def learning(curve: LearningCurve, ax: Axes) -> None:
    sizes, training, held, errors = (
        curve.table.select("rows", "training", "held_out", "std_error").to_numpy().T
    )
    lines = [
        marks.banded(ax, sizes, held, errors),
        marks.curve(ax, sizes, training, color=style.RED, marker="s", markersize=4),
    ]
    style.legend(ax, lines, ["Held out", "In sample"])
    style.caption(ax, "Learning curve", "Training rows", _score_name(curve.metric))


@plot("coefficients", Bootstrap, when=lambda result: result.replicates.width)
def bootstrap(result: Bootstrap, ax: Axes, top: int = 30) -> None:
    table = with_class_names(result.tidy())
    ends = table["conf_low"], table["conf_high"]
    note = estimates(ax, table, ends, table["estimate"] / table["std_error"], top, "clearest")
    note = joined("With bootstrap intervals", note)
    style.caption(ax, "Coefficients", "Estimate, per unit of the term", note=note)


@plot("bias_variance", BiasVariance, panels=(1, 2))
def bias_variance(result: BiasVariance, axes: list[Axes]) -> None:
    left, right = axes
    order = np.argsort(result.x)
    order = order[np.unique(np.linspace(0, len(order) - 1, 500).astype(int))]
    x, curves = result.x[order], result.curves[:, order]
    some = [np.column_stack([x, each]) for each in curves[:_MOST_SIMULATIONS]]
    left.add_collection(LineCollection(some, colors=style.BLUE, alpha=0.18, linewidths=0.8))
    lines = [
        left.plot(x, result.truth[order], color=style.INK, linestyle="--")[0],
        left.plot(x, curves.mean(axis=0), color=style.RED)[0],
        Line2D([], [], color=style.BLUE, alpha=0.5, linewidth=0.8),
    ]
    style.legend(left, lines, ["Truth", "Mean fit", "Single fits"])
    note = shown_note(len(some), len(curves), "simulations", "The first")
    style.caption(left, "Fits to simulated data", "x", "y", note)
    parts = {"Noise": result.noise, "Bias²": result.bias_squared, "Variance": result.variance}
    bars = right.bar(
        list(parts), list(parts.values()), 0.6, color=[style.GREY, style.RED, style.BLUE]
    )
    right.bar_label(bars, fmt="%.3g", padding=2)
    right.margins(y=0.1)
    right.grid(False, axis="x")
    style.caption(
        right, "Parts of the error", y="Mean squared error", note=f"{result.mse:.3g} in all"
    )
