"""Generalised additive models: each smooth with its band, rug and partial residuals."""

from math import isqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from betahat.data.factor import Factor
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.inference.tables import critical_value
from betahat.plots import marks, series, style
from betahat.plots.fits import fitted_curve
from betahat.plots.registry import Panels, plot
from betahat.plots.residuals import against, normal_quantiles
from betahat.plots.wording import joined, short
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, suggestion
from betahat.runtime.records import OpenShare
from betahat.smooth.fit import GAMFit
from betahat.smooth.loess import LoessFit
from betahat.smooth.terms import Smooth, numbers_at

_CURVE_POINTS, _SURFACE_POINTS, _RUG_MARKS = 200, 60, 1000
_MOST_PANELS = 25
# As in mgcv: a surface is blank where the nearest row is farther than this share of the axes.
_TOO_FAR = 0.1


def _chosen(fit: GAMFit, term: str | None) -> list[int]:
    names = [smooth.name for smooth in fit.smooth_terms]
    if term is None:
        if len(names) > _MOST_PANELS:
            raise OptionError(f"The model has {len(names):,} smooths. Name one with term=.")
        return list(range(len(names)))
    wanted = term.replace(" ", "")
    found = [at for at, name in enumerate(names) if wanted in _spellings(name)]
    if not found:
        raise OptionError(f"The model has no smooth '{term}'. {suggestion(term, names)}")
    return found[:_MOST_PANELS]


def _spellings(name: str) -> tuple[str, str]:
    """Its own name, and that which it shares with the smooths at the other levels of `by`."""
    name = name.replace(" ", "")
    return name, name.partition("):")[0] + ")"


def _arrange(fit: GAMFit, options: dict[str, Any]) -> Panels:
    count = len(_chosen(fit, options.get("term")))
    columns = count if count <= 3 else isqrt(count - 1) + 1
    return -(-count // columns), columns


@plot("smooths", GAMFit, when=lambda fit: fit.smooth_terms, usual=True, panels=_arrange)
def smooths(
    fit: GAMFit,
    axes: Any,
    term: str | None = None,
    data: Data = None,
    level: OpenShare = 0.95,
    residuals: bool = True,
) -> None:
    """On the scale of the link. A loaded fit has a rug and residuals only if it is given `data`."""
    frame = None if data is None and fit.training.frame is None else fit.training_frame(data)
    working = fit.resid("working", data) if residuals and frame is not None else None
    axes, chosen = list(np.ravel(axes)), _chosen(fit, term)
    for ax, at in zip(axes, chosen, strict=False):
        smooth, span = fit.smooth_terms[at], fit.terms.spans[at]
        title = f"{short(smooth.name, 32)}, edf {fit.column_edf[span].sum():.3g}"
        names = [fit.blueprint.variables[position].name for position in smooth.covariates]
        if not smooth.margins:
            normal_quantiles(ax, fit.coefficients[span], title, "Effect")
        elif len(names) == 1:
            note = _curve(ax, fit, at, frame, working, level)
            style.caption(ax, title, names[0], "Effect", note)
        else:
            _surface(ax, smooth, fit.coefficients[span], frame)
            held = [f"{name} at the middle of its range" for name in names[2:]]
            style.caption(ax, title, names[0], names[1], joined(*held, _by_note(fit, smooth)))
    for ax in axes[len(chosen) :]:
        ax.set_visible(False)


def _by_note(fit: GAMFit, smooth: Smooth) -> str:
    if smooth.by is None or smooth.level is not None:
        return ""
    return f"Per unit of {short(fit.blueprint.variables[smooth.by].name)}"


def _own_rows(smooth: Smooth, frame: Frame) -> Any:
    by = None if smooth.by is None else frame.predictors[smooth.by]
    return by.codes == smooth.level if isinstance(by, Factor) else slice(None)


def _curve(
    ax: Axes, fit: GAMFit, at: int, frame: Frame | None, working: Floats | None, level: float
) -> str:
    smooth, span = fit.smooth_terms[at], fit.terms.spans[at]
    x = np.linspace(smooth.limits[0, 0], smooth.limits[1, 0], _CURVE_POINTS)
    basis, coefficients = smooth.at([x]).T, fit.coefficients[span]
    errors = np.linalg.norm(basis @ fit.covariance_root(span)[span], axis=1)
    values, margins = basis @ coefficients, critical_value(level, fit.df_for(None)) * errors
    series.banded(ax, x, values, margins)
    marks.guide(ax)
    if frame is not None:
        rows = _own_rows(smooth, frame)
        seen = numbers_at(frame, smooth.covariates)[0][rows]
        if working is not None and not _by_note(fit, smooth):
            partials = smooth.combined(coefficients[:, None]).at([seen])[0] + working[rows]
            _partial_residuals(ax, seen, partials, (values - margins, values + margins))
        marks.rug(ax.xaxis, seen[marks.sample_rows(len(seen), _RUG_MARKS)])
    return joined(f"With a {100 * level:g}% band", _by_note(fit, smooth))


def _partial_residuals(ax: Axes, x: Floats, y: Floats, band: tuple[Floats, Floats]) -> None:
    """The working residuals of a rare response are huge, and would flatten the curve."""
    low, high = np.quantile(y, [0.05, 0.95]) if len(y) else (0, 0)
    low, high = min(low, band[0].min()), max(high, band[1].max())
    shown = np.abs(y - (low + high) / 2) <= 1.5 * (high - low)
    marks.cloud(ax, x[shown], y[shown], muted=True)
    for drawn in (*ax.images, *ax.collections[1:]):
        drawn.set_zorder(0.9)


def _surface(ax: Axes, smooth: Smooth, coefficients: Floats, frame: Frame | None) -> None:
    from scipy.spatial import KDTree

    (low, high), unit = smooth.limits, np.linspace(0, 1, _SURFACE_POINTS)
    grid = np.full((len(low), _SURFACE_POINTS**2), 0.5)
    grid[:2] = np.reshape(np.meshgrid(unit, unit), (2, -1))
    points = low[:, None] + grid * (high - low)[:, None]
    values = coefficients @ smooth.at(list(points))
    if frame is not None:
        seen = np.column_stack(numbers_at(frame, smooth.covariates[:2]))
        seen = seen[_own_rows(smooth, frame)]
        seen = seen[marks.sample_rows(len(seen))]
        if len(seen):
            distances = KDTree((seen - low[:2]) / (high - low)[:2]).query(grid[:2].T)[0]
            values = np.where(distances > _TOO_FAR, np.nan, values)
        x, y = seen[marks.sample_rows(len(seen), _RUG_MARKS)].T
        ax.scatter(x, y, s=2, color=style.GREY, zorder=2)
    across, up, heights = np.reshape([*points[:2], values], (3, _SURFACE_POINTS, -1))
    reach = np.nan_to_num(np.abs(heights)).max() or 1
    ax.contourf(across, up, heights, 12, cmap=style.SIGNED, vmin=-1.3 * reach, vmax=1.3 * reach)
    lines = ax.contour(across, up, heights, 12, colors=style.INK, linewidths=0.5)
    ax.clabel(lines, list(lines.levels)[::2], fontsize=7, fmt="%.3g")
    ax.grid(False)


@plot("residuals", GAMFit)
def against_predictor(fit: GAMFit, ax: Axes, data: Data = None) -> None:
    predictor = fit.predict(data, "link")[fit.training_frame(data).rows]
    names = "Linear predictor", "Deviance residual"
    against(ax, predictor, fit.resid("deviance", data), "Residuals against fitted", *names)


plot("curve", LoessFit, usual=True)(fitted_curve)
