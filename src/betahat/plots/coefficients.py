"""A model's coefficients, with their intervals where it has any."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from betahat.inference.parametric import ParametricFit
from betahat.inference.side_by_side.columns import ratio_name
from betahat.linear.penalized.fit import GlmnetFit
from betahat.linear.pls import PLSFit
from betahat.linear.quantile.model import QuantileFit
from betahat.linear.stepwise.by_size import FitBySize
from betahat.plots import marks, series, style
from betahat.plots.registry import plot
from betahat.plots.wording import intervals_note, joined, one_of, short, shown_note
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count, OpenShare
from betahat.workflow.resampling.bootstrap import Bootstrap


@plot("coefficients", ParametricFit)
def coefficients(
    fit: ParametricFit,
    ax: Axes,
    level: OpenShare = 0.95,
    top: Count = 30,
    exponentiate: bool = False,
) -> None:
    """Estimates with Wald intervals. The intercept is left out, unless it is all there is.

    `exponentiate` gives odds or other ratios. For several models, plot their `regression_table`.
    """
    tidy = fit.tidy(conf_int="wald", level=level, exponentiate=exponentiate)
    note = joined(intervals_note(level), _estimates(ax, tidy, pl.col("statistic"), top, "clearest"))
    caption_coefficients(ax, note, ratio_name(fit) if exponentiate else None)


@plot("coefficients", Bootstrap, when=lambda result: result.replicates.width)
def bootstrapped(result: Bootstrap, ax: Axes, top: Count = 30) -> None:
    note = _estimates(ax, result.tidy(), pl.col("estimate") / pl.col("std_error"), top, "clearest")
    caption_coefficients(ax, joined("With bootstrap intervals", note))


@plot("coefficients", GlmnetFit, FitBySize, PLSFit)
def in_use(fit: GlmnetFit | FitBySize | PLSFit, ax: Axes, top: Count = 30) -> None:
    note = _estimates(ax, fit.tidy(), pl.col("estimate"), top, "largest")
    caption_coefficients(ax, joined("Those in use", note))


@plot("coefficients", QuantileFit, when=lambda fit: len(fit.quantiles) > 1)
def by_quantile(
    fit: QuantileFit, ax: Axes, term: str | None = None, level: OpenShare = 0.95
) -> None:
    """One coefficient across the quantiles; by default the first after the intercept."""
    names = fit.blueprint.layout.names
    term = names[min(fit.blueprint.intercept, len(names) - 1)] if term is None else term
    one_of(term, names, "The model has no coefficient")
    table = fit.tidy(conf_int=True, level=level).filter(term=term).sort("quantile")
    series.lines(ax, [series.of_table(table, table["quantile"].to_numpy())], marker="o")
    marks.guide(ax)
    style.caption(ax, f"{short(term)} by quantile", "Quantile", "Estimate", intervals_note(level))


def slopes(tidy: pl.DataFrame) -> pl.DataFrame:
    """The rows to show, with a `name` that includes any class or quantile."""
    table = tidy.filter(pl.col("estimate").is_not_nan())
    others = table.filter(pl.col("term") != "(Intercept)")
    keys = [key for key in ("level", "quantile") if key in tidy.columns]
    name = pl.concat_str(*keys, "term", separator=": ")
    return (others if others.height else table).with_columns(name=name)


def _estimates(ax: Axes, tidy: pl.DataFrame, size: pl.Expr, top: int, how: str) -> str:
    """The `top` rows by size, in their own order. Returns a note if some were left out."""
    if (table := slopes(tidy)).is_empty():
        raise OptionError("This model has no coefficients to plot.")
    shown = table[np.sort(marks.largest(table.select(size.abs()).to_series().to_numpy(), top))]
    places = marks.name_rows(ax, shown["name"].to_list())
    series.dots(ax, [series.of_table(shown, places)], upright=False)
    return shown_note(shown.height, table.height, "terms", f"The {how}")


def caption_coefficients(ax: Axes, note: str, ratio: str | None = None) -> None:
    """With the line of no effect, and for ratios a logarithmic axis."""
    marks.guide(ax, x=1 if ratio else 0)
    if ratio:
        style.log_axis(ax)
    title = f"{ratio}s" if ratio else "Coefficients"
    style.caption(ax, title, f"{ratio or 'Estimate'}, per unit of the term", note=note)
