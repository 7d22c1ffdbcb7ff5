"""Principal components and factors."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Circle

from betahat.data.dict_source import as_column
from betahat.data.table import Data
from betahat.decomposition.factor_analysis.model import FactorFit
from betahat.decomposition.pca.fit import PCAFit
from betahat.discriminant.bayes_rule import classes_of
from betahat.discriminant.lda import LDAFit
from betahat.plots import marks, style
from betahat.plots.registry import plot
from betahat.plots.wording import joined, shown_note
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import Count, Share

_MOST_LABELS = 60


def _has_plane(fit: PCAFit) -> bool:
    return fit.components >= 2


def _axes(fit: PCAFit, components: int | Sequence[int], count: int | None = None) -> Ints:
    """Positions, from the numbers of components."""
    numbers = np.atleast_1d(components)
    if len(numbers) != (count or len(numbers) or 1) or not set(numbers) <= set(
        range(1, fit.components + 1)
    ):
        raise OptionError(
            f"components must be {count or 'one or more'} numbers from 1 to {fit.components}."
        )
    return numbers - 1


def axis_names(fit: PCAFit, axes: Iterable[int]) -> list[str]:
    percents = fit.eigenvalues["percent"]
    return [f"PC{axis + 1} ({percents[int(axis)]:.1f}%)" for axis in axes]


def _plane(fit: PCAFit, ax: Axes, axes: Ints, title: str, note: str) -> None:
    x, y = axis_names(fit, axes)
    marks.guide(ax, x=0, color=style.FAINT, linestyle="-", zorder=0.8)
    marks.guide(ax, y=0, color=style.FAINT, linestyle="-", zorder=0.8)
    ax.grid(False)
    style.caption(ax, title, x, y, note)


@plot("scree", PCAFit)
def scree(fit: PCAFit, ax: Axes, top: Count = 15) -> None:
    percents = fit.eigenvalues["percent"].to_numpy()
    shown = percents[:top]
    bars = ax.bar(np.arange(len(shown)) + 1, shown, 0.7, color=style.BLUE)
    if len(shown) <= 15:
        ax.bar_label(bars, fmt="%.1f", size=style.SMALL, padding=2)
    style.count_axis(ax)
    ax.set_xlim(0.4, len(shown) + 0.6)
    ax.margins(y=0.1)
    ax.grid(False, axis="x")
    note = shown_note(len(shown), len(percents), "components", "The first")
    style.caption(ax, "Scree plot", "Component", "Share of variance (%)", note)


@plot("cumulative", PCAFit)
def cumulative(fit: PCAFit, ax: Axes, share: Share = 0.9) -> None:
    totals = fit.eigenvalues["cumulative"].to_numpy()
    counts = np.arange(len(totals)) + 1
    marks.curve(ax, counts, totals, marker="o" if len(totals) <= 30 else "", markersize=4)
    marks.guide(ax, y=100 * share)
    ax.set_ylim(0, 103)
    style.count_axis(ax)
    needed = np.searchsorted(totals, 100 * share - 1e-9) + 1
    note = f"{100 * share:g}% is reached at component {needed:,}" if needed <= len(totals) else ""
    style.caption(ax, "Cumulative variance", "Components", "Share of variance (%)", note)


def _contributions(fit: PCAFit, contrib: Floats, axes: Ints) -> Floats:
    """To several axes together, each weighted by its variance."""
    return contrib[:, axes] @ fit.variances[axes] / fit.variances[axes].sum()


def _arrows(ax: Axes, tips: Floats, colors: object) -> None:
    origin = np.zeros(len(tips))
    looks = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004, "zorder": 3}
    ax.quiver(origin, origin, *tips.T, color=colors, headwidth=4.5, **looks)  # type: ignore[arg-type]
    ax.update_datalim(tips)


@plot("variables", PCAFit, when=_has_plane)
def correlation_circle(
    fit: PCAFit, ax: Axes, components: Sequence[int] = (1, 2), top: Count = 20
) -> None:
    axes = _axes(fit, components, 2)
    variables, extra = fit.variables, fit.supplementary
    assert variables.contrib is not None and variables.cor is not None
    shares = _contributions(fit, variables.contrib, axes)
    shown = marks.largest(shares, top)
    shading = ScalarMappable(Normalize(shares[shown].min(), shares[shown].max()), style.GRADED)
    marks.color_key(ax, shading, "Contribution (%)")
    tips, names = variables.cor[shown][:, axes], [variables.names[at] for at in shown]
    _arrows(ax, tips, shading.to_rgba(shares[shown]))
    colors = [style.INK] * len(names)
    if extra is not None and extra.cor is not None:
        _arrows(ax, extra.cor[:, axes], style.RED)
        tips, names = np.vstack([tips, extra.cor[:, axes]]), [*names, *extra.names]
        colors += [style.RED] * len(extra.names)
    ax.add_patch(Circle((0, 0), 1, fill=False, color=style.GREY, linewidth=1))
    ax.set(xlim=(-1.3, 1.3), ylim=(-1.15, 1.15), aspect="equal")
    note = shown_note(len(shown), len(shares), "variables", "The strongest")
    note = joined(note, "" if extra is None else "Supplementary ones in orange")
    _plane(fit, ax, axes, "Correlation circle", note)
    style.resize(ax, height=5.2)
    marks.settle(ax)
    x, y = np.nan_to_num(tips).T
    marks.place_labels(ax, x, y, names, colors, arrows=len(names))


@plot("contributions", PCAFit)
def contributions(
    fit: PCAFit,
    ax: Axes,
    components: int | Sequence[int] = 1,
    of: Literal["variables", "individuals"] = "variables",
    top: Count = marks.MOST_BARS,
) -> None:
    axes = _axes(fit, components)
    points = getattr(fit, of)
    shares = _contributions(fit, points.contrib, axes)
    note = marks.bars(ax, points.names, shares, top, of)
    marks.guide(ax, x=100 / len(shares), color=style.RED)
    title = f"Contributions to {' and '.join(f'PC{axis + 1}' for axis in axes)}"
    style.caption(ax, title, "Contribution (%)", note=joined("Dashed: an equal share", note))


def _scatter(fit: PCAFit, ax: Axes, axes: Ints, color: object) -> str:
    """The individuals: plain, by cos², or by a column or one value per row. Returns a note."""
    x, y = fit.scores[:, axes].T
    if color is None:
        marks.cloud(ax, x, y, muted=len(x) > marks.MOST_POINTS)
        return ""
    rows = marks.sample_rows(len(x))
    name = color if isinstance(color, str) else ""
    if name == "cos2":
        some = fit.project(fit.table.take(fit.rows[rows], resampled=False))
        values, name = some.cos2[:, axes].sum(axis=1), "cos²"
    elif name:
        values = fit.table.column(name)[fit.rows[rows]]
    else:
        given = as_column("color", color)
        if len(given) not in (len(x), fit.table.height):
            raise DataError(f"color has {len(given):,} values for {len(x):,} rows.")
        values = given[rows if len(given) == len(x) else fit.rows[rows]]
    marks.color_key(ax, marks.colored_points(ax, x[rows], y[rows], values), name)
    return shown_note(len(rows), len(x))


def _labelled_rows(fit: PCAFit, axes: Ints, count: int | None) -> tuple[Floats, list[str]]:
    """The rows farthest from the origin. By default all of a small table whose rows have names."""
    scores = fit.scores[:, axes]
    if count is None:
        named = len(scores) <= marks.MOST_POINTS and fit.row_labels is not None
        count = 0 if not named else len(scores) if len(scores) <= _MOST_LABELS else 15
    if not count:
        return scores[:0], []
    rows = marks.largest((scores**2).sum(axis=1), count)
    return scores[rows], [fit.individuals.names[row] for row in rows]


@plot("individuals", PCAFit, when=_has_plane)
def individuals(
    fit: PCAFit,
    ax: Axes,
    components: Sequence[int] = (1, 2),
    color: object = "cos2",
    labels: int | None = None,
) -> None:
    axes = _axes(fit, components, 2)
    note = _scatter(fit, ax, axes, color)
    points, names = _labelled_rows(fit, axes, labels)
    colors = [style.INK] * len(names)
    for extra in filter(None, (fit.supplementary_levels, fit.supplementary_individuals)):
        places = extra.coord[:_MOST_LABELS, axes]
        x, y = places.T
        ax.scatter(x, y, 30, "white", marker="D", edgecolors=style.RED, zorder=3)
        points, names = np.vstack([places, points]), [*extra.names[: len(places)], *names]
        colors[:0] = [style.RED] * len(places)
    _plane(fit, ax, axes, "Individuals", note)
    _finish_map(ax, points, names, colors)


@plot("biplot", PCAFit, when=_has_plane)
def biplot(
    fit: PCAFit,
    ax: Axes,
    components: Sequence[int] = (1, 2),
    color: object = None,
    labels: int | None = None,
    top: Count = 12,
) -> None:
    axes = _axes(fit, components, 2)
    note = _scatter(fit, ax, axes, color)
    coord = fit.variables.coord[:, axes]
    shown = marks.largest((coord**2).sum(axis=1), top)
    # One stretch for both axes keeps the angles between arrows true.
    reach = np.abs(fit.scores[:, axes]).max(axis=0) / (np.abs(coord[shown]).max(axis=0) + 1e-300)
    tips, ink = coord[shown] * 0.8 * reach.min(), style.RED if color is None else style.INK
    _arrows(ax, tips, ink)
    points, names = _labelled_rows(fit, axes, labels)
    colors = [ink] * len(tips) + [style.GREY] * len(names)
    names[:0] = [fit.names[at] for at in shown]
    arrows = shown_note(len(shown), len(coord), "arrows", "The longest")
    _plane(fit, ax, axes, "Biplot", joined(note, arrows))
    _finish_map(ax, np.vstack([tips, points]), names, colors, len(tips))


def _finish_map(
    ax: Axes, points: Floats, names: list[str], colors: list[str], arrows: int = 0
) -> None:
    ax.margins(0.1)
    style.make_room(ax, 42 * (len(names) > 25))
    style.resize(ax, height=6.2 if len(names) > 25 else 4.8)
    marks.settle(ax)
    marks.place_labels(ax, points[:, 0], points[:, 1], names, colors, arrows)


@plot("discriminants", LDAFit, usual=True)
def discriminants(fit: LDAFit, ax: Axes, data: Data = None) -> None:
    """The rows on the first two discriminants; with just one, each class's histogram along it."""
    frame = fit.training_frame(data)
    frame = frame.take(marks.sample_rows(frame.height))
    scores, classes = fit.transform(frame.used_table).to_numpy(), classes_of(frame)
    if scores.shape[1] > 1:
        legend = marks.grouped_points(ax, scores[:, 0], scores[:, 1], classes)
    else:
        edges, legend = np.histogram_bin_edges(scores, 30), {}
        for code in marks.commonest(classes, marks.MOST_GROUPS).tolist():
            counts = np.histogram(scores[classes.codes == code], edges)[0]
            bars = ax.stairs(counts, edges, fill=True, color=style.color(code), alpha=0.5)
            legend[bars] = classes.names[code]
    style.legend(ax, legend)
    style.caption(ax, "Linear discriminants", "LD1", "LD2" if scores.shape[1] > 1 else "Rows")


@plot("loadings", PCAFit, FactorFit)
def loadings(fit: PCAFit | FactorFit, ax: Axes, top: Count = 30) -> None:
    values = fit.loadings[:, :8]
    shown = np.sort(marks.largest((values**2).sum(axis=1), top))
    texts = [[f"{value:z.2f}" for value in row] for row in values[shown]]
    marks.shaded_table(ax, values[shown], texts)
    marks.name_rows(ax, [fit.names[at] for at in shown])
    stem = "PC" if isinstance(fit, PCAFit) else "Factor "
    marks.name_columns(ax, [f"{stem}{at + 1}" for at in range(values.shape[1])])
    note = shown_note(len(shown), len(values), "variables", "The strongest")
    style.caption(ax, "Loadings", note=note)
