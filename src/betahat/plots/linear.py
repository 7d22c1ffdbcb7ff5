"""Linear models: R's four diagnostic panels, and the coefficients."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from scipy import special

from betahat.data.table import Data
from betahat.inference.parametric import ParametricFit
from betahat.inference.side_by_side.columns import ratio_name
from betahat.linear.fit import LinearFit
from betahat.linear.glm import GLMFit
from betahat.plots import marks, style
from betahat.plots.coefficients import caption_coefficients
from betahat.plots.registry import plot
from betahat.plots.wording import joined, shown_note
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count, OpenShare, checked

_COOK_CONTOURS = (0.5, 1.0)
_TAIL_POINTS = 500


class _Residuals:
    """A fit's diagnostics, with the names that R's panels give them."""

    def __init__(self, fit: LinearFit, data: Data, extremes: int, labels: str | None) -> None:
        self.rank, self.extremes, self.labels = fit.rank, checked("extremes", extremes, int), labels
        self.table = fit.table_or_training(data)
        found = fit.diagnostics(data)
        self.rows = found["row"].to_numpy()
        self.fitted, self.resid, self.standard, self.hat, self.cooks = (
            found[name].to_numpy() for name in ("fitted", "resid", "std_resid", "hat", "cooks_d")
        )
        self.fitted_name, self.resid_name = "Fitted value", "Residual"
        self.standard_name, self.by_leverage = "Standardised residual", self.standard
        self.leverage_name = self.standard_name
        if isinstance(fit, GLMFit):
            self.fitted = fit.predict(data, "link")[self.rows]
            self.resid = found["pearson_resid"].to_numpy()
            with np.errstate(divide="ignore", invalid="ignore"):
                self.by_leverage = self.resid / np.sqrt(fit.dispersion * (1 - self.hat))
            self.fitted_name, self.resid_name = "Linear predictor", "Pearson residual"
            self.standard_name = "Std. deviance residual"
            self.leverage_name = "Std. Pearson residual"

    def largest(self, sizes: Floats) -> Ints:
        sizes = np.where(np.isfinite(sizes), np.abs(sizes), -1)
        count = min(max(self.extremes, 0), len(sizes) - 1)
        top = np.argpartition(-sizes, count)[:count]
        return top[sizes[top] > 0]

    def labelling(self, ax: Axes, x: Floats, y: Floats, chosen: Ints) -> Callable[[], None]:
        """Mark the chosen rows now. The labels must wait until every panel has its size."""
        ax.scatter(x, y, s=24, facecolors="none", edgecolors=style.INK, linewidths=0.8, zorder=3)
        rows = self.rows[chosen]
        names = rows + 1 if self.labels is None else self.table.series(self.labels).gather(rows)
        ax.margins(0.06, 0.09)
        return partial(marks.place_labels, ax, x, y, list(names))


def _against_fitted(found: _Residuals, ax: Axes) -> Callable[[], None]:
    marks.cloud(ax, found.fitted, found.resid)
    marks.guide(ax)
    marks.trend(ax, found.fitted, found.resid)
    style.caption(ax, "Residuals against fitted", found.fitted_name, found.resid_name)
    top = found.largest(found.resid)
    return found.labelling(ax, found.fitted[top], found.resid[top], top)


def _normal_quantiles(found: _Residuals, ax: Axes) -> Callable[[], None]:
    ordered = np.sort(found.standard[np.isfinite(found.standard)])
    count = len(ordered)

    def expected(ranks: Ints) -> Floats:
        offset = 3 / 8 if count <= 10 else 1 / 2
        return special.ndtri((ranks + 1 - offset) / (count + 1 - 2 * offset))

    # Every point of the tails, and enough of the middle to look unbroken.
    steps = np.unique(np.geomspace(1, count / 2 + 1, 4 * _TAIL_POINTS).astype(int) - 1)
    ranks = np.unique(np.r_[steps, count - 1 - steps]) if count > 2 else np.arange(count)
    ax.scatter(expected(ranks), ordered[ranks], color=style.BLUE, **marks.point_style(len(ranks)))
    if count:
        low, high = np.quantile(ordered, [0.25, 0.75])
        quartile = special.ndtri(0.75)
        ax.axline((-quartile, low), (quartile, high), color=style.GREY, linewidth=1, linestyle="--")
    style.caption(ax, "Normal Q-Q", "Normal quantile", found.standard_name)
    top = found.largest(found.standard)
    values = found.standard[top]
    return found.labelling(ax, expected(np.searchsorted(ordered, values)), values, top)


def _scale_location(found: _Residuals, ax: Axes) -> Callable[[], None]:
    roots = np.sqrt(np.abs(found.standard))
    marks.cloud(ax, found.fitted, roots)
    marks.trend(ax, found.fitted, roots)
    style.caption(ax, "Scale and location", found.fitted_name, f"√|{found.standard_name}|")
    top = found.largest(roots)
    return found.labelling(ax, found.fitted[top], roots[top], top)


def _against_leverage(found: _Residuals, ax: Axes) -> Callable[[], None]:
    marks.cloud(ax, found.hat, found.by_leverage)
    marks.guide(ax)
    marks.trend(ax, found.hat, found.by_leverage)
    style.caption(ax, "Residuals against leverage", "Leverage", found.leverage_name)
    top = found.largest(found.cooks)
    finish = found.labelling(ax, found.hat[top], found.by_leverage[top], top)
    ax.update_datalim([(0, 0)])
    ax.autoscale()
    right, (bottom, top_edge) = min(ax.get_xlim()[1], 0.999), ax.get_ylim()
    ax.set(xlim=(0, right), ylim=(bottom, top_edge))
    hat = np.linspace(right / 200, right, 200)
    for distance in _COOK_CONTOURS:
        bound = np.sqrt(distance * found.rank * (1 - hat) / hat)
        for side in (bound, -bound):
            ax.plot(hat, side, color=style.GREY, linewidth=1, linestyle=":")
            if bottom < side[-1] < top_edge:
                place = {"ha": "right", "va": "top" if side[-1] > 0 else "bottom"}
                ax.text(right, side[-1], f"Cook's {distance:g}", place, size=7.5, color=style.GREY)
    return finish


_PANELS = {
    "residuals": _against_fitted,
    "qq": _normal_quantiles,
    "scale_location": _scale_location,
    "leverage": _against_leverage,
}


@plot("diagnostics", LinearFit, panels=(2, 2), usual=True)
def diagnostics(
    fit: LinearFit,
    axes: list[Axes],
    data: Data = None,
    extremes: int = 3,
    labels: str | None = None,
) -> None:
    """The `extremes` of each panel are labelled by row number from 1, or by the column `labels`."""
    found = _Residuals(fit, data, extremes, labels)
    finishes = [panel(found, ax) for panel, ax in zip(_PANELS.values(), axes, strict=True)]
    marks.settle(axes[0])
    for finish in finishes:
        finish()


def _offer_panel(kind: str) -> None:
    @plot(kind, LinearFit)
    def panel(
        fit: LinearFit, ax: Axes, data: Data = None, extremes: int = 3, labels: str | None = None
    ) -> None:
        finish = _PANELS[kind](_Residuals(fit, data, extremes, labels), ax)
        marks.settle(ax)
        finish()


for _kind in _PANELS:
    _offer_panel(_kind)


@plot("coefficients", ParametricFit)
def coefficients(
    fit: ParametricFit, ax: Axes, level: float = 0.95, top: int = 30, exponentiate: bool = False
) -> None:
    """Estimates with Wald intervals. The intercept is left out, unless it is all there is.

    `exponentiate` gives odds or other ratios. For several models, plot their `regression_table`.
    """
    level = checked("level", level, OpenShare)
    table = with_class_names(fit.tidy(conf_int="wald", level=level, exponentiate=exponentiate))
    ends = table["conf_low"], table["conf_high"]
    note = estimates(ax, table, ends, table["statistic"], top, "clearest", has_guide=False)
    note = joined(f"With {100 * level:g}% intervals", note)
    caption_coefficients(ax, ratio_name(fit) if exponentiate else None, note)


def with_class_names(tidy: pl.DataFrame) -> pl.DataFrame:
    """The rows to show, with a `name` that includes any class or quantile."""
    table = tidy.filter(pl.col("estimate").is_not_nan())
    slopes = table.filter(pl.col("term") != "(Intercept)")
    keys = [key for key in ("level", "quantile") if key in tidy.columns]
    name = pl.concat_str(*keys, "term", separator=": ")
    return (slopes if slopes.height else table).with_columns(name=name)


def estimates(
    ax: Axes,
    table: pl.DataFrame,
    ends: tuple[pl.Series, ...],
    sizes: pl.Series,
    top: int,
    how: str,
    has_guide: bool = True,
) -> str:
    """The `top` rows by size, in their own order. Returns a note if some were left out."""
    if table.is_empty():
        raise OptionError("This model has no coefficients to plot.")
    order = np.argsort(-np.abs(sizes.to_numpy()), kind="stable")
    shown = np.sort(order[: checked("top", top, Count)])
    positions = marks.name_rows(ax, table["name"].gather(shown).to_list())
    if ends:
        low, high = (end.to_numpy()[shown] for end in ends)
        ax.hlines(positions, low, high, color=style.BLUE)
    ax.plot(table["estimate"].to_numpy()[shown], positions, "o", color=style.BLUE, markersize=5)
    if has_guide:
        marks.guide(ax, x=0)
    return shown_note(len(shown), table.height, "terms", f"The {how}")
