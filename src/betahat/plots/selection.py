"""Choosing a model: comparisons, tuning, learning curves, bias and variance."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from betahat.core.numbers import format_numbers
from betahat.core.scores import SCORES
from betahat.formula.parser import parse_formula
from betahat.plots import marks, series, style
from betahat.plots.classifiers import validation_of
from betahat.plots.fits import against_actual
from betahat.plots.registry import plot
from betahat.plots.wording import one_of, shown_note
from betahat.runtime.arrays import Ints
from betahat.workflow.comparing.comparison import Comparison
from betahat.workflow.resampling.bias_variance import BiasVariance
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
    known = [result.metric, *(name for name in SCORES if name in table.columns)]
    metric = one_of(metric or result.metric, dict.fromkeys(known), "There is no score")
    values, errors = table[metric].to_numpy(), table[f"{metric}_se"].to_numpy()
    positions = marks.name_rows(ax, table["model"].to_list())
    close = table["tied"].fill_null(False).to_numpy() & (positions > 0)
    groups = {
        "best": (positions == 0, style.BLUE, style.BLUE),
        "not clearly worse": (close, style.BLUE, "white"),
        "clearly worse": (~close & (positions > 0), style.GREY, style.GREY),
    }
    legend = {}
    for name, (rows, line, fill) in groups.items():
        if rows.any():
            bars = ax.errorbar(values[rows], positions[rows], None, errors[rows], "o", c=line)
            bars[0].set_markerfacecolor(fill)
            legend[bars[0]] = name
    ends = values + np.nan_to_num(errors)
    for place, end, text in zip(positions, ends, format_numbers(values, 3), strict=True):
        if np.isfinite(end):
            marks.write_after(ax, text, end, place)
    ax.margins(x=0.12)
    free = "upper left" if SCORES[metric].higher_is_better else "upper right"
    style.resize(ax, height=1.4 + 0.27 * max(len(values), 5))
    style.legend(ax, legend, place=free if len(values) > 5 else "beside")
    measure = f"{_score_name(metric)}, with one standard error"
    note = f"{result.study.scheme} on {len(result.study.rows):,} rows"
    style.caption(ax, "Models compared", measure, note=note)


@plot(
    "predicted", Validation, Comparison, when=lambda r: r.study.truth.kind in ("numbers", "trials")
)
def held_out(result: Validation | Comparison, ax: Axes) -> None:
    result, note = validation_of(result)
    against_actual(ax, result.truth, result.held_out[0].values, note)


@plot("tuning", TunedFit)
def tuning(fit: TunedFit, ax: Axes, option: str | None = None) -> None:
    """The score along one option, with a line for each setting of the others if those are few."""
    table = fit.results.filter(pl.col(fit.metric).is_not_nan())
    options = table.columns[: table.columns.index(fit.metric)]
    most_varied = max(options, key=lambda name: table[name].n_unique())
    option = one_of(option or most_varied, options, "The search did not tune")
    others = [name for name in options if name != option and table[name].n_unique() > 1]
    keys = [", ".join(_setting(row[n]) for n in others) for row in table.iter_rows(named=True)]
    has_lines = len(set(keys)) <= min(len(style.COLORS), len(keys) / 2)
    keys = keys if has_lines else [""] * len(keys)
    is_number = table[option].dtype.is_numeric() and not table[option].has_nulls()
    distinct = list(dict.fromkeys(keys))
    dodges = series.dodge(np.array(list(map(distinct.index, keys))), len(distinct))
    x = table[option].to_numpy() if is_number else _named_places(ax, table[option]) + dodges
    y, errors, chosen = (table[name].to_numpy() for name in (fit.metric, "std_error", "chosen"))
    line, legend = "-" if is_number and (has_lines or not others) else "", dict[Any, str]()
    for at, key in enumerate(distinct):
        rows = sorted((row for row, own in enumerate(keys) if own == key), key=x.__getitem__)
        looks: dict[str, Any] = {"color": style.color(at), "marker": style.marker(at), "ls": line}
        bars = ax.errorbar(x[rows], y[rows], errors[rows], ms=4, elinewidth=0.6, **looks)
        legend |= {bars[0]: key} if key else {}
    legend[marks.rings(ax, x[chosen], y[chosen], 170)] = "chosen"
    if is_number and 0 < 30 * x.min() < x.max():
        style.log_axis(ax)
    elif is_number and table[option].dtype.is_integer():
        style.count_axis(ax)
    style.legend(ax, legend, ", ".join(others) if any(keys) else "")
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
    table = curve.table["rows", "training", "held_out", "std_error"]
    series.errors_by_size(ax, *table.to_numpy().T)
    style.caption(ax, "Learning curve", "Training rows", _score_name(curve.metric))


@plot("bias_variance", BiasVariance, panels=(1, 2))
def bias_variance(result: BiasVariance, axes: list[Axes]) -> None:
    left, right = axes
    order = np.argsort(result.x)
    order = order[np.unique(np.linspace(0, len(order) - 1, 500).astype(int))]
    x, curves = result.x[order], result.curves[:, order]
    some = [np.column_stack([x, each]) for each in curves[:_MOST_SIMULATIONS]]
    left.add_collection(LineCollection(some, colors=style.BLUE, alpha=0.18, linewidths=0.8))
    legend = {
        left.plot(x, result.truth[order], color=style.INK, linestyle="--")[0]: "Truth",
        left.plot(x, curves.mean(axis=0), color=style.RED)[0]: "Mean fit",
        Line2D([], [], color=style.BLUE, alpha=0.5, linewidth=0.8): "Single fits",
    }
    style.legend(left, legend)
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
