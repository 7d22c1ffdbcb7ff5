"""Residuals: R's four diagnostic panels, and those of them that other models share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from betahat.data.table import Data
from betahat.linear.fit import LinearFit
from betahat.linear.glm import GLMFit
from betahat.plots import marks, style
from betahat.plots.registry import plot
from betahat.runtime.arrays import Floats, Ints

_COOK_CONTOURS = (0.5, 1.0)
_TAIL_POINTS = 2_000

# The rows that stand out in a panel, and where it shows them.
Extremes = tuple[Ints, Floats, Floats]


def against(ax: Axes, x: Floats, y: Floats, title: str, x_name: str, y_name: str) -> None:
    """Residuals, with the trend that they should not have."""
    marks.cloud(ax, x, y)
    marks.guide(ax)
    marks.trend(ax, x, y)
    style.caption(ax, title, x_name, y_name)


def normal_quantiles(ax: Axes, values: Floats, title: str, name: str) -> Callable[[Floats], Floats]:
    """As R's `qqnorm` and `qqline`. Returns a function that gives any value's normal quantile."""
    ordered = np.sort(values[np.isfinite(values)])
    count = len(ordered)

    def expected(ranks: Ints) -> Floats:
        offset = 3 / 8 if count <= 10 else 1 / 2
        return special.ndtri((ranks + 1 - offset) / (count + 1 - 2 * offset))

    # Every point of the tails, and enough of the middle to look unbroken.
    steps = np.unique(np.geomspace(1, count / 2 + 1, _TAIL_POINTS).astype(int) - 1)
    ranks = np.unique(np.r_[steps, count - 1 - steps]) if count > 2 else np.arange(count)
    marks.cloud(ax, expected(ranks), ordered[ranks])
    if count:
        low, high = np.quantile(ordered, [0.25, 0.75])
        marks.diagonal(ax, (0, (low + high) / 2), (high - low) / (2 * special.ndtri(0.75)))
    style.caption(ax, title, "Normal quantile", name)
    return lambda some: expected(np.searchsorted(ordered, some))


class _Diagnostics:
    """A fit's diagnostics, with the names that R's panels give them. Each panel is a method."""

    def __init__(self, fit: LinearFit, data: Data, extremes: int) -> None:
        self.rank, self.extremes = fit.rank, extremes
        found = fit.diagnostics(data)
        self.rows = found["row"].to_numpy()
        self.fitted, self.resid, self.standard, self.hat, self.cooks = (
            found[name].to_numpy() for name in ("fitted", "resid", "std_resid", "hat", "cooks_d")
        )
        self.fitted_name, self.resid_name = "Fitted value", "Residual"
        self.standard_name = self.leverage_name = "Standardised residual"
        self.by_leverage = self.standard
        if isinstance(fit, GLMFit):
            self.fitted = fit.predict(data, "link")[self.rows]
            self.resid = found["pearson_resid"].to_numpy()
            with np.errstate(divide="ignore", invalid="ignore"):
                self.by_leverage = self.resid / np.sqrt(fit.dispersion * (1 - self.hat))
            self.fitted_name, self.resid_name = "Linear predictor", "Pearson residual"
            self.standard_name = "Std. deviance residual"
            self.leverage_name = "Std. Pearson residual"

    def _largest(self, sizes: Floats) -> Ints:
        sizes = np.where(np.isfinite(sizes), np.abs(sizes), -1)
        count = min(max(self.extremes, 0), len(sizes) - 1)
        top = np.argpartition(-sizes, count)[:count]
        return top[sizes[top] > 0]

    def residuals(self, ax: Axes) -> Extremes:
        names = self.fitted_name, self.resid_name
        against(ax, self.fitted, self.resid, "Residuals against fitted", *names)
        top = self._largest(self.resid)
        return top, self.fitted[top], self.resid[top]

    def qq(self, ax: Axes) -> Extremes:
        expected = normal_quantiles(ax, self.standard, "Normal Q-Q", self.standard_name)
        top = self._largest(self.standard)
        return top, expected(self.standard[top]), self.standard[top]

    def scale_location(self, ax: Axes) -> Extremes:
        roots = np.sqrt(np.abs(self.standard))
        marks.cloud(ax, self.fitted, roots)
        marks.trend(ax, self.fitted, roots)
        style.caption(ax, "Scale and location", self.fitted_name, f"√|{self.standard_name}|")
        top = self._largest(roots)
        return top, self.fitted[top], roots[top]

    def leverage(self, ax: Axes) -> Extremes:
        title = "Residuals against leverage"
        against(ax, self.hat, self.by_leverage, title, "Leverage", self.leverage_name)
        ax.update_datalim([(0, 0)])
        ax.autoscale()
        right, (bottom, top_edge) = min(ax.get_xlim()[1], 0.999), ax.get_ylim()
        ax.set(xlim=(0, right), ylim=(bottom, top_edge))
        hat = np.linspace(right / 200, right, 200)
        for distance in _COOK_CONTOURS:
            bound = np.sqrt(distance * self.rank * (1 - hat) / hat)
            for side in (bound, -bound):
                ax.plot(hat, side, color=style.GREY, linewidth=1, linestyle=":")
                if bottom < (end := side[-1]) < top_edge:
                    place = {"ha": "right", "va": "top" if end > 0 else "bottom"}
                    ax.text(right, end, f"Cook's {distance:g}", place, size=7.5, color=style.GREY)
        top = self._largest(self.cooks)
        return top, self.hat[top], self.by_leverage[top]


def _offer(kind: str, *panels: Callable[[_Diagnostics, Axes], Extremes], **how: Any) -> None:
    @plot(kind, LinearFit, panels=(2, 2) if len(panels) > 1 else (1, 1), **how)
    def diagnostics(
        fit: LinearFit, axes: Any, data: Data = None, extremes: int = 3, labels: str | None = None
    ) -> None:
        """The `extremes` of a panel are named by row number from 1, or by the column `labels`."""
        found, table, marked = _Diagnostics(fit, data, extremes), fit.table_or_training(data), {}
        for panel, ax in zip(panels, np.ravel(axes), strict=True):
            ax.margins(0.06, 0.09)
            _, x, y = marked[ax] = panel(found, ax)
            marks.rings(ax, x, y, 24)
        marks.settle(ax)
        for ax, (top, x, y) in marked.items():
            rows = found.rows[top]
            names = rows + 1 if labels is None else table.series(labels).gather(rows)
            marks.place_labels(ax, x, y, list(names))


_PANELS = (
    _Diagnostics.residuals,
    _Diagnostics.qq,
    _Diagnostics.scale_location,
    _Diagnostics.leverage,
)
_offer("diagnostics", *_PANELS, usual=True)
for _panel in _PANELS:
    _offer(_panel.__name__, _panel)
