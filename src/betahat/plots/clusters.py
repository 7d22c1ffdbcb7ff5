"""Clusters, dendrograms and silhouettes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from betahat.cluster.hierarchical.dendrogram import Dendrogram
from betahat.cluster.kmeans.choose_k import KChoice
from betahat.cluster.kmeans.model import KMeansFit
from betahat.cluster.silhouette import Silhouette
from betahat.cluster.silhouette import silhouette as widths_of
from betahat.data.factor import Factor, as_factor
from betahat.decomposition.pca.model import pca
from betahat.plots import marks, style
from betahat.plots.components import axis_names
from betahat.plots.registry import plot
from betahat.plots.wording import joined, short, shown_note
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count


@plot("clusters", KMeansFit)
def clusters(fit: KMeansFit, ax: Axes, columns: Sequence[str] | None = None) -> None:
    """On two columns, or else on the first two principal components of what was clustered."""
    rows = marks.sample_rows(len(fit.labels))
    points, centers = fit.points()[rows], fit.centers
    names = list(columns or fit.names)
    if columns is not None and (len(names) != 2 or not set(names) <= set(fit.names)):
        raise OptionError("columns must name two of the columns that were clustered.")
    if len(names) == 1:
        points = np.column_stack([points, fit.labels[rows]])
        centers, names = np.column_stack([centers, np.arange(len(centers))]), [*names, "Cluster"]
    elif len(names) == 2 or len(rows) < 3:
        chosen = [fit.names.index(name) for name in names[:2]]
        points, centers = points[:, chosen], centers[:, chosen]
    else:
        axes = pca(points / fit.scale, scale=False, components=2)
        points, centers = axes.scores, axes.transform(centers / fit.scale)
        names = axis_names(axes, range(2))
    groups = as_factor(fit.labels[rows].astype(np.float64))
    legend = marks.grouped_points(ax, points[:, 0], points[:, 1], groups)
    x, y = centers.T
    legend[ax.scatter(x, y, 90, style.INK, marker="X", edgecolors="white", zorder=4)] = "centre"
    style.legend(ax, legend, "Cluster", "beside")
    style.caption(ax, "Clusters", names[0], names[1], note=shown_note(len(rows), len(fit.labels)))


def _sampled_widths(fit: KMeansFit) -> tuple[Silhouette, str]:
    """Every row would cost a distance to every other."""
    rows = marks.sample_rows(len(fit.labels))
    points = dict(zip(fit.names, (fit.points()[rows] / fit.scale).T, strict=True))
    return widths_of(points, fit.labels[rows]), shown_note(len(rows), len(fit.labels))


@plot("silhouette", Silhouette, KMeansFit)
def silhouette(result: Silhouette | KMeansFit, ax: Axes) -> None:
    found, note = _sampled_widths(result) if isinstance(result, KMeansFit) else (result, "")
    groups = Factor(found.codes.astype(np.int32), found.levels).without_unused()
    count = len(found.widths)
    start, middles = 0.0, []
    for code in range(len(groups.levels)):
        widths = np.sort(found.widths[groups.codes == code])[::-1]
        places = np.unique(np.linspace(0, len(widths) - 1, 400).astype(int))
        edges = start + np.append(places, len(widths))
        ax.stairs(
            widths[places], edges, orientation="horizontal", fill=True, color=style.color(code)
        )
        middles.append(start + len(widths) / 2)
        start += len(widths) + 0.015 * count
    names = [
        f"{short(name, 20)} (n = {size:,})"
        for name, size in zip(groups.names, groups.counts, strict=True)
    ]
    apart = np.flatnonzero(np.diff(np.array(middles) // (start / 22), prepend=-1))
    ax.set_yticks([middles[at] for at in apart], [names[at] for at in apart])
    ax.set_ylim(start, -0.015 * count)
    ax.grid(False, axis="y")
    marks.guide(ax, x=found.mean, color=style.INK)
    note = joined(f"Mean {found.mean:.2f} (dashed)", note)
    style.caption(ax, "Silhouettes", "Silhouette width", "Cluster", note)


@plot("choose_k", KChoice, panels=(1, 2))
def choice_of_k(choice: KChoice, axes: list[Axes]) -> None:
    panels = (
        ("total_within_ss", "Elbow", "Within sum of squares"),
        ("silhouette", "Silhouette", "Mean width"),
    )
    for ax, (column, title, measure) in zip(axes, panels, strict=True):
        marks.curve(ax, choice.table["k"].to_numpy(), choice.table[column].to_numpy(), marker="o")
        if choice.best_k is not None:
            marks.guide(ax, x=choice.best_k)
        style.count_axis(ax)
        style.caption(ax, title, "Clusters", measure)


@plot("dendrogram", Dendrogram)
def dendrogram(
    tree: Dendrogram,
    ax: Axes,
    k: int | None = None,
    height: float | None = None,
    leaves: Count = 80,
) -> None:
    """Coloured by the cut at `k` or `height`. Past `leaves`, only the last merges are drawn."""
    count = len(tree.linkage) + 1
    groups = None if k is None and height is None else tree.cut(k=k, height=height)
    first = max(0, count - max(2, leaves))
    pairs = tree.linkage[:, :2].astype(int)
    ends = _ends(pairs, first)
    # For each node that is drawn: its place, its height, and its group or -1.
    nodes = {
        end: (float(place), 0.0, -1 if groups is None else int(groups[_a_row_of(end, pairs)]))
        for place, end in enumerate(ends)
    }
    last_within = count - 1 if groups is None else count - 1 - int(groups.max())
    links, colors = [], []
    for step in range(first, count - 1):
        (left, _, group), (right, _, _) = (nodes[child] for child in pairs[step])
        top = float(tree.linkage[step, 2])
        nodes[count + step] = ((left + right) / 2, top, group if step < last_within else -1)
        for child in pairs[step]:
            place, bottom, own = nodes[child]
            links.append([(place, bottom), (place, top), ((left + right) / 2, top)])
            plain = style.BLUE if groups is None else style.GREY
            colors.append(plain if own < 0 or first > last_within else style.color(own))
    ax.add_collection(LineCollection(links, colors=colors, linewidths=1.3))
    ax.autoscale()
    marks.name_columns(ax, [_end_name(tree, end) for end in ends])
    ax.set(xlim=(-1, len(ends)), ylim=(0, None))
    ax.tick_params(axis="x", length=0)
    ax.grid(False, axis="x")
    style.resize(ax, width=max(6.4, 1.5 + 0.115 * len(ends)))
    if groups is not None and groups.max() < 12:
        sizes = enumerate(np.bincount(groups))
        legend = {Line2D([], [], color=style.color(at)): f"{at} (n = {n:,})" for at, n in sizes}
        style.legend(ax, legend, "Cluster", "beside")
    note = joined(f"{tree.method} linkage", "Brackets count the rows in a branch" * bool(first))
    style.caption(ax, "Dendrogram", y="Height", note=note)


def _end_name(tree: Dendrogram, node: int) -> object:
    """A row's label or number, or in brackets the number of rows in a branch."""
    count = len(tree.linkage) + 1
    if node >= count:
        return f"({int(tree.linkage[node - count, 3]):,})"
    return node + 1 if tree.row_labels is None else tree.row_labels[node]


def _ends(pairs: Ints, first: int) -> list[int]:
    """From left to right, the nodes at which the merges from `first` on begin."""
    count = len(pairs) + 1
    ends, waiting = [], [2 * count - 2]
    while waiting:
        node = waiting.pop()
        if node < count + first:
            ends.append(node)
        else:
            waiting += pairs[node - count][::-1].tolist()
    return ends


def _a_row_of(node: int, pairs: Ints) -> int:
    while node > len(pairs):
        node = int(pairs[node - len(pairs) - 1].min())
    return node
