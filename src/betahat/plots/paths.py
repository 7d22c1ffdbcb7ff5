"""Models that come as a path: what changes with the penalty, the size or the quantile."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from betahat.linear.penalized.fit import CVGlmnetFit, GlmnetFit
from betahat.linear.pls import PLSFit
from betahat.linear.quantile.model import QuantileFit
from betahat.linear.stepwise.best_subset import BestSubsetFit
from betahat.linear.stepwise.by_size import Criterion, FitBySize
from betahat.linear.stepwise.forward import ForwardFit
from betahat.linear.stepwise.step import StepFit
from betahat.plots import marks, style
from betahat.plots.linear import estimates, with_class_names
from betahat.plots.registry import plot
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import OptionError, counted, suggestion
from betahat.runtime.records import Count, checked

_MOST_FAINT_PATHS = 1_000


def _lambda_axis(ax: Axes, fit: GlmnetFit) -> None:
    if fit.lambdas.min() > 0:
        style.log_axis(ax)


def _mark_lambdas(ax: Axes, fit: CVGlmnetFit) -> tuple[list[object], list[str]]:
    handles: list[object] = []
    names = []
    for name, value, dashes in (("min", fit.lambda_min, ":"), ("1se", fit.lambda_1se, "--")):
        handles.append(marks.guide(ax, x=value, linestyle=dashes, color=style.INK))
        kept = fit.nonzero[np.argmax(fit.lambdas == value)]
        names.append(f"{name}: {value:.3g}, {counted(kept, 'column')}")
    return handles, names


@plot("cv", CVGlmnetFit)
def cv_curve(fit: CVGlmnetFit, ax: Axes) -> None:
    marks.banded(ax, fit.lambdas, fit.errors, fit.std_errors)
    _lambda_axis(ax, fit)
    style.legend(ax, *_mark_lambdas(ax, fit))
    style.caption(ax, "Cross-validated error", "λ", fit.measure, "With one standard error")


@plot("path", GlmnetFit)
def penalised_paths(fit: GlmnetFit, ax: Axes, top: int = 8) -> None:
    table = fit.coef_path
    values = table["estimate"].to_numpy().reshape(-1, len(fit.lambdas))
    names = with_class_names(table.gather_every(len(fit.lambdas)))["name"].to_list()
    note = _paths(ax, fit.lambdas, values, names, top)
    _lambda_axis(ax, fit)
    if isinstance(fit, CVGlmnetFit):
        _mark_lambdas(ax, fit)
        note = joined("Dotted: λ min. Dashed: λ 1se", note)
    style.caption(ax, "Coefficient paths", "λ", "Estimate", note)


@plot("complexity", ForwardFit)
def complexity(fit: ForwardFit, ax: Axes) -> None:
    sizes = np.arange(len(fit.rss))
    held_out = marks.banded(ax, sizes, fit.cv_errors, fit.std_errors)
    training = marks.curve(ax, sizes, fit.rss / fit.total_weight, color=style.RED)
    best = marks.guide(ax, x=fit.best_size)
    errors = np.r_[fit.cv_errors, fit.rss / fit.total_weight]
    if 0 < 20 * np.nanmin(errors) < np.nanmax(errors):
        # An overfitted model's error can be a million times the best one's.
        ax.set_ylim(
            max(np.nanmin(errors), np.nanmin(fit.cv_errors) / 1e3) / 1.5, 1.5 * np.nanmax(errors)
        )
        style.log_axis(ax, "y")
    style.count_axis(ax)
    names = ["Cross-validated", "In sample", f"Best: {counted(fit.best_size, 'column')}"]
    style.legend(ax, [held_out, training, best], names)
    style.caption(ax, "Error against complexity", "Columns in the model", "Mean squared error")


@plot("criterion", BestSubsetFit, ForwardFit)
def criterion_by_size(
    fit: BestSubsetFit | ForwardFit, ax: Axes, criterion: str | None = None
) -> None:
    """By default the criterion that chose the size, or else BIC."""
    name = checked("criterion", criterion or getattr(fit.spec, "criterion", "bic"), Criterion)
    ax.plot(np.arange(len(fit.rss)), fit.criteria()[name], color=style.BLUE, marker="o")
    marks.guide(ax, x=fit.best_size)
    style.count_axis(ax)
    label = {"bic": "BIC", "cp": "Mallows' Cp", "adj_r_squared": "Adjusted R²"}[name]
    style.caption(ax, f"{label} by size", "Columns in the model", label, "Dashed: the chosen size")


@plot("explained", PLSFit, usual=True)
def explained_variance(fit: PLSFit, ax: Axes) -> None:
    counts, *shares = fit.explained
    lines = [
        ax.plot(counts, 100 * y, color=style.color(at), marker=style.marker(at))[0]
        for at, y in enumerate(shares)
    ]
    style.count_axis(ax)
    style.legend(ax, lines, ["Predictors", "Response"])
    style.caption(ax, "Variance explained", "Components", "Percent", "On the training rows")


@plot("path", ForwardFit)
def forward_paths(fit: ForwardFit, ax: Axes, top: int = 8) -> None:
    names, sizes = fit.steps["term"].to_list(), np.arange(len(fit.rss))
    models = map(fit.coef_at, sizes.tolist())
    values = np.array([[model.get(name, 0.0) for name in names] for model in models]).T
    note = _paths(ax, sizes, values, names, top)
    marks.guide(ax, x=fit.best_size)
    style.count_axis(ax)
    note = joined("Dashed: the best size", note)
    style.caption(ax, "Coefficient paths", "Columns in the model", "Estimate", note)


def _paths(ax: Axes, x: Array, values: Floats, names: list[str], top: int) -> str:
    """A row of `values` per term. The first to enter are named, and of those the largest first."""
    order = np.lexsort((-np.abs(values).max(axis=1), -np.count_nonzero(values, axis=1)))
    named, others = np.split(order, [checked("top", top, Count)])
    faint = [np.column_stack([x, values[row]]) for row in others[:_MOST_FAINT_PATHS]]
    ax.add_collection(LineCollection(faint, colors=style.FAINT, lw=0.8, rasterized=len(faint) > 99))
    lines = [
        ax.plot(x, values[row], color=style.color(at), linestyle=style.dashes(at))[0]
        for at, row in enumerate(named)
    ]
    if lines:
        style.legend(ax, lines, [names[row] for row in named], place="beside")
    return shown_note(len(named), len(names), "terms", "Named: the first")


@plot("coefficients", GlmnetFit, FitBySize, PLSFit)
def kept_coefficients(fit: GlmnetFit | FitBySize | PLSFit, ax: Axes, top: int = 30) -> None:
    table: pl.DataFrame = with_class_names(fit.tidy())
    note = estimates(ax, table, (), table["estimate"], top, "largest")
    style.caption(ax, "Coefficients in use", "Estimate, per unit of the term", note=note)


@plot("coefficients", QuantileFit, when=lambda fit: len(fit.quantiles) > 1)
def by_quantile(fit: QuantileFit, ax: Axes, term: str | None = None, level: float = 0.95) -> None:
    """One coefficient across the quantiles; by default the first after the intercept."""
    names = fit.blueprint.layout.names
    term = names[min(fit.blueprint.intercept, len(names) - 1)] if term is None else term
    if term not in names:
        raise OptionError(f"The model has no coefficient '{term}'. {suggestion(term, names)}")
    table = fit.tidy(conf_int=True, level=level).filter(term=term).sort("quantile")
    x, y, low, high = table["quantile", "estimate", "conf_low", "conf_high"].to_numpy().T
    ax.fill_between(x, low, high, color=style.BLUE, alpha=0.2, linewidth=0)
    ax.plot(x, y, color=style.BLUE, marker="o")
    marks.guide(ax)
    note = f"With {100 * level:g}% intervals"
    style.caption(ax, f"{short(term)} by quantile", "Quantile", "Estimate", note)


@plot("steps", StepFit)
def steps(fit: StepFit, ax: Axes) -> None:
    criterion = fit.steps.columns[-1].upper()
    positions = marks.name_rows(ax, [move or "start" for move in fit.moves])
    ax.plot(fit.criteria, positions, color=style.BLUE, marker="o")
    style.caption(ax, f"{criterion} at each step", criterion)
