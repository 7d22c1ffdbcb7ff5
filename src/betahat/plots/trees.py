"""Trees and their ensembles."""

import textwrap
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from betahat.core.numbers import format_number
from betahat.data.factor import level_names
from betahat.data.table import Data
from betahat.explain.importance import loss_name
from betahat.plots import marks, rows, series, style
from betahat.plots.fits import importance_bars
from betahat.plots.registry import plot
from betahat.plots.wording import short
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count
from betahat.trees.boost_fit import BoostFit
from betahat.trees.fit import TreesFit
from betahat.trees.forest_fit import ForestFit
from betahat.trees.tree_fit import TreeFit

_INCHES_PER_LEAF = 1.4
_LINE_LENGTH = 16
_MOST_LEAVES = 64
# With more classes, a box has room only for the share of the one that it predicts.
_MOST_SHARES = 4


@plot("tree", TreeFit, usual=True)
@plot("tree", TreesFit)
def tree(fit: TreesFit, ax: Axes, depth: Count = 3, tree: int = 0) -> None:
    """One tree, counted from 0, down to a depth. Each box opens with the rule that leads to it."""
    table = fit.nodes(tree, depth)
    nodes = {node["node"]: node for node in table.iter_rows(named=True)}
    places, leaves = _places(nodes)
    if leaves > _MOST_LEAVES:
        raise OptionError(f"At depth {depth} the tree has {leaves:,} ends. Choose a smaller depth.")
    levels = max(node["depth"] for node in nodes.values()) + 1
    classes = [name.removeprefix("prob_") for name in table.columns if name.startswith("prob_")]
    height = 0.9 + (1.25 if classes else 1.05) * levels
    style.resize(ax, max(6.4, _INCHES_PER_LEAF * leaves), height)
    ax.set(xlim=(-0.5, leaves - 0.5), ylim=(levels - 0.5, -0.5))
    ax.set_axis_off()
    inches = ax.get_position().width * ax.figure.figure.get_figwidth()
    size = min(9.0, 8.4 * inches / leaves)
    parents = set(table["parent"])
    for (key, node), fill in zip(nodes.items(), _fills(fit, table["prediction"]), strict=True):
        x, y, rule = places[key], node["depth"], ["all rows"]
        if node["parent"] is not None:
            above, rule = places[node["parent"]], _rule(fit, node, nodes[node["parent"]])
            ax.plot([above, above, x, x], [y - 1, y - 0.5, y - 0.5, y], color=style.GREY, lw=1)
        dashes = "-" if node["leaf"] or key in parents else "--"
        box = {"boxstyle": "round,pad=0.35", "fc": fill, "ec": style.GREY, "ls": dashes, "lw": 0.8}
        ax.text(x, y, _words(node, rule), ha="center", va="center", size=size, bbox=box)
    cut = any(not node["leaf"] and key not in parents for key, node in nodes.items())
    title = "Tree" if fit.n_trees == 1 else f"Tree {tree} of {fit.n_trees:,}"
    notes = [f"To depth {depth}: dashed boxes split further"] if cut else []
    if 0 < len(classes) <= _MOST_SHARES:
        notes.insert(0, f"Shares of {', '.join(short(name, 14) for name in classes)}")
    style.caption(ax, title, note=". ".join(notes))


def _places(nodes: dict[int, dict[str, Any]]) -> tuple[dict[int, float], int]:
    """Ends stand side by side, and each parent midway above its children."""
    children: dict[int, list[int]] = {key: [] for key in nodes}
    for key, node in nodes.items():
        if node["parent"] is not None:
            children[node["parent"]].append(key)
    ends = [key for key in nodes if not children[key]]
    places = {key: float(at) for at, key in enumerate(ends)}
    for key in reversed(nodes):
        if children[key]:
            places[key] = float(np.mean([places[child] for child in children[key]]))
    return places, len(ends)


def _rule(fit: TreesFit, node: dict[str, Any], parent: dict[str, Any]) -> list[str]:
    """The lines of the condition that leads to a node. A long name leaves room for the rest."""
    name, frame = parent["term"], fit.training.frame
    test = node["condition"].removeprefix(name).strip().replace(">= ", "≥ ", 1)
    if test[0] in "<≥":
        is_date = frame is not None and name in frame.table and rows.is_date(frame.table, name)
        # A comparison stays with its number.
        test = f"{test[0]}\xa0{rows.date_text(parent['threshold']) if is_date else test[2:]}"
    rule = f"{short(name, _LINE_LENGTH)} {short(test, 10_000)}"
    return textwrap.wrap(rule, _LINE_LENGTH, max_lines=3, placeholder="…")


def _words(node: dict[str, Any], rule: list[str]) -> str:
    value = node["prediction"]
    shown = short(value, 14) if isinstance(value, str) else format_number(value, 3)
    lines = [*rule, f"→ {shown}"]
    shares = [share for name, share in node.items() if name.startswith("prob_")]
    if len(shares) > _MOST_SHARES:
        lines.append(f"{max(shares):.0%} of its rows")
    elif shares:
        lines += textwrap.wrap(" ".join(f"{share:.0%}" for share in shares), _LINE_LENGTH)
    return "\n".join(lines if node["n"] is None else [*lines, f"n = {node['n']:,.0f}"])


def _fills(fit: TreesFit, predictions: pl.Series) -> list[Any]:
    """Light enough to write on."""
    if not predictions.dtype.is_numeric():
        names = level_names(fit.classes or ())
        colors = (style.color(names.index(str(name))) for name in predictions)
        return [tuple(0.7 + 0.3 * np.array(to_rgb(color))) for color in colors]
    values = predictions.to_numpy()
    return list(map(tuple, style.SHADES(0.36 * (values - values.min()) / (np.ptp(values) or 1))))


@plot("importance", TreesFit, usual=True)
def importance(
    fit: TreesFit,
    ax: Axes,
    method: str | None = None,
    data: Data = None,
    metric: str | None = None,
    top: Count = marks.MOST_BARS,
) -> None:
    has_rows = data is not None or fit.training.frame is not None
    method = method or ("permutation" if has_rows else "gain")
    loss = "error" if metric is None else loss_name(fit, metric)
    measure = "Gain from its splits" if method == "gain" else f"Rise in {loss} when it is shuffled"
    importance_bars(ax, fit.importance(method, data, metric=metric), top, measure)


@plot("error", ForestFit)
def forest_error(fit: ForestFit, ax: Axes) -> None:
    history = fit.history
    marks.curve(ax, history["trees"].to_numpy(), history["oob_error"].to_numpy())
    style.count_axis(ax)
    measure = "Mean squared error" if fit.classes is None else "Share misclassified"
    style.caption(ax, "Out-of-bag error", "Trees", measure)


@plot("error", BoostFit)
def boosting_error(fit: BoostFit, ax: Axes) -> None:
    history = fit.history
    rounds, training, held_out = history["round", "train_loss", "held_out_loss"].to_numpy().T
    held = held_out if history["held_out_loss"].count() else None
    series.errors_by_size(ax, rounds, training, held, kept=fit.rounds)
    style.caption(ax, "Loss by round", "Rounds", "Loss")


@plot("complexity", TreeFit)
def pruning(fit: TreeFit, ax: Axes) -> None:
    table = {column.name: column.to_numpy() for column in fit.cp_table}
    held_out = table.get("cv_error"), table.get("cv_std_error")
    series.errors_by_size(ax, table["n_splits"], table["rel_error"], *held_out, fit.n_leaves - 1)
    style.caption(ax, "Error against complexity", "Splits", "Error, relative to no split")
