"""Models that come as a path: what changes with the penalty or the size."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from betahat.linear.penalized.fit import CVGlmnetFit, GlmnetFit
from betahat.linear.pls import PLSFit
from betahat.linear.stepwise.best_subset import BestSubsetFit
from betahat.linear.stepwise.by_size import Criterion
from betahat.linear.stepwise.forward import ForwardFit
from betahat.linear.stepwise.step import StepFit
from betahat.plots import marks, series, style
from betahat.plots.coefficients import slopes
from betahat.plots.registry import plot
from betahat.plots.series import Series
from betahat.plots.wording import joined, shown_note
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import counted
from betahat.runtime.records import Count

_MOST_FAINT_PATHS = 1_000


def _lambda_axis(ax: Axes, fit: GlmnetFit) -> None:
    if fit.lambdas.min() > 0:
        style.log_axis(ax)


def _mark_lambdas(ax: Axes, fit: CVGlmnetFit) -> style.Legend:
    legend = {}
    for name, value, dashes in (("min", fit.lambda_min, ":"), ("1se", fit.lambda_1se, "--")):
        line = marks.guide(ax, x=value, linestyle=dashes, color=style.INK)
        kept = fit.nonzero[np.argmax(fit.lambdas == value)]
        legend[line] = f"{name}: {value:.3g}, {counted(kept, 'column')}"
    return legend


@plot("cv", CVGlmnetFit)
def cv_curve(fit: CVGlmnetFit, ax: Axes) -> None:
    series.banded(ax, fit.lambdas, fit.errors, fit.std_errors)
    _lambda_axis(ax, fit)
    style.legend(ax, _mark_lambdas(ax, fit))
    style.caption(ax, "Cross-validated error", "λ", fit.measure, "With one standard error")


@plot("path", GlmnetFit)
def penalised_paths(fit: GlmnetFit, ax: Axes, top: Count = 8) -> None:
    table = fit.coef_path
    values = table["estimate"].to_numpy().reshape(-1, len(fit.lambdas))
    names = slopes(table.gather_every(len(fit.lambdas)))["name"].to_list()
    note = _paths(ax, fit.lambdas, values, names, top)
    _lambda_axis(ax, fit)
    if isinstance(fit, CVGlmnetFit):
        _mark_lambdas(ax, fit)
        note = joined("Dotted: λ min. Dashed: λ 1se", note)
    style.caption(ax, "Coefficient paths", "λ", "Estimate", note)


@plot("complexity", ForwardFit)
def complexity(fit: ForwardFit, ax: Axes) -> None:
    sizes, training = np.arange(len(fit.rss)), fit.rss / fit.total_weight
    series.errors_by_size(ax, sizes, training, fit.cv_errors, fit.std_errors, fit.best_size)
    errors = np.r_[fit.cv_errors, training]
    if 0 < 20 * np.nanmin(errors) < np.nanmax(errors):
        # An overfitted model's error can be a million times the best one's.
        ax.set_ylim(
            max(np.nanmin(errors), np.nanmin(fit.cv_errors) / 1e3) / 1.5, 1.5 * np.nanmax(errors)
        )
        style.log_axis(ax, "y")
    style.caption(ax, "Error against complexity", "Columns in the model", "Mean squared error")


@plot("criterion", BestSubsetFit, ForwardFit)
def criterion_by_size(
    fit: BestSubsetFit | ForwardFit, ax: Axes, criterion: Criterion | None = None
) -> None:
    """By default the criterion that chose the size, or else BIC."""
    name = criterion or str(getattr(fit.spec, "criterion", "bic"))
    ax.plot(np.arange(len(fit.rss)), fit.criteria()[name], color=style.BLUE, marker="o")
    marks.guide(ax, x=fit.best_size)
    style.count_axis(ax)
    label = {"bic": "BIC", "cp": "Mallows' Cp", "adj_r_squared": "Adjusted R²"}[name]
    style.caption(ax, f"{label} by size", "Columns in the model", label, "Dashed: the chosen size")


@plot("explained", PLSFit, usual=True)
def explained_variance(fit: PLSFit, ax: Axes) -> None:
    counts, x, y = fit.explained.to_numpy().T
    shares = [Series("Predictors", counts, 100 * x), Series("Response", counts, 100 * y)]
    style.legend(ax, series.lines(ax, shares, marker="o"))
    style.count_axis(ax)
    style.caption(ax, "Variance explained", "Components", "Percent", "On the training rows")


@plot("path", ForwardFit)
def forward_paths(fit: ForwardFit, ax: Axes, top: Count = 8) -> None:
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
    named, others = np.split(order, [top])
    faint = [np.column_stack([x, values[row]]) for row in others[:_MOST_FAINT_PATHS]]
    ax.add_collection(LineCollection(faint, colors=style.FAINT, lw=0.8, rasterized=len(faint) > 99))
    paths = [Series(names[row], x, values[row]) for row in named]
    style.legend(ax, series.lines(ax, paths), place="beside")
    return shown_note(len(named), len(names), "terms", "Named: the first")


@plot("steps", StepFit)
def steps(fit: StepFit, ax: Axes) -> None:
    criterion = fit.steps.columns[-1].upper()
    positions = marks.name_rows(ax, [move or "start" for move in fit.moves])
    ax.plot(fit.criteria, positions, color=style.BLUE, marker="o")
    style.caption(ax, f"{criterion} at each step", criterion)
