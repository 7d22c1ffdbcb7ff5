"""SHAP values of a tree, a forest or a boosted model.

A column that is left out is averaged over by each split's cover: the share of the background rows
that go each way.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.core.marginals import REFERENCE_ROWS
from betahat.data.factor import Column
from betahat.data.table import Table
from betahat.explain.additive import additive_shapley
from betahat.explain.background import Attribution, Background, rows_like, shared_out
from betahat.formula.frame import Frame, evaluate_variable, summed
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.executor import run_each
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges
from betahat.trees.features import stack
from betahat.trees.new_levels import averaged, with_drawn_levels
from betahat.trees.nodes import Ensemble
from betahat.trees.routing import as_block, find_leaves
from betahat.trees.rules import sum_upwards
from betahat.trees.shap_kernels import Path, add_shapley, path_sizes

if TYPE_CHECKING:
    from betahat.trees.fit import TreesFit

_TILE_ROWS = 128
_NODES_PER_CALL = 200_000
_COVER_TREES, _COVER_ROWS = 32, 8192


def leaf_covers(fit: "TreesFit", frame: Frame, weights: Floats | None) -> Array:
    """The weight of these rows in each leaf."""
    columns = with_drawn_levels(fit.feature_columns(frame), fit.levels_to_average(frame))

    def of_trees(bounds: tuple[int, int]) -> Array:
        trees = fit.ensemble.trees(*bounds)
        covers = np.zeros(len(trees.values))
        for start, stop in row_ranges(frame.height, _COVER_ROWS):
            leaves = find_leaves(trees, as_block(stack(columns, slice(start, stop), stop - start)))
            each = None if weights is None else np.tile(weights[start:stop], len(trees))
            covers += np.bincount((leaves + trees.starts[:-1, None]).ravel(), each, len(covers))
        return covers[trees.is_leaf].astype(np.float32)

    return np.concatenate(parallel_map(of_trees, row_ranges(fit.n_trees, _COVER_TREES)))


def tree_shapley(fit: "TreesFit", table: Table, background: Background) -> Attribution:
    """Of the link where the fit has one, and else of the mean or the probabilities."""
    names, variables = fit.blueprint.columns, fit.blueprint.variables
    # Features that are made of the same columns are one player.
    made_of = [variables[at].columns for at in fit.feature_variables]
    numbers = {columns: at for at, columns in enumerate(dict.fromkeys(made_of))}
    players = np.array([numbers[columns] for columns in made_of], dtype=np.int64)
    explainer = _Explainer(fit.ensemble, _covers(fit, table, background), players, fit.outputs)
    frame = fit.frame_for(table)
    columns, unseen = fit.feature_columns(frame), fit.levels_to_average(frame)
    totals = averaged(explainer.values, columns, frame.height, unseen, fit.n_trees)
    totals = frame.spread(totals).reshape(table.height, len(numbers), fit.outputs)
    at_zero, at_one, base = fit.additive_scale(
        np.array([np.zeros(fit.outputs), np.ones(fit.outputs), explainer.mean_totals()])
    )
    values = shared_out(totals * (at_one - at_zero), list(numbers), names)
    if offsets := fit.blueprint.offsets:

        def offset(table: Table) -> Floats:
            return np.reshape(summed([evaluate_variable(each, table) for each in offsets]), (-1, 1))  # type: ignore[arg-type]

        own = additive_shapley(offset, table, background, names, [o.columns for o in offsets])
        return Attribution(values + own.values, base + own.base)
    return Attribution(values, base)


def _covers(fit: "TreesFit", table: Table, background: Background) -> Array:
    if background.is_training and fit.covers is not None:
        return fit.covers
    columns, weights = background.sample(fit.blueprint.columns, REFERENCE_ROWS)
    frame = fit.frame_for(rows_like(table, 0, columns))
    return leaf_covers(fit, frame, weights[frame.rows])


class _Explainer:
    """Explains the sums of what the trees say."""

    def __init__(self, ensemble: Ensemble, covers: Array, players: Ints, outputs: int) -> None:
        self.ensemble, self.players, self.outputs = ensemble, players, outputs
        self.roots = ensemble.starts[:-1].repeat(np.diff(ensemble.starts))
        self.children = np.where(ensemble.is_leaf, 0, self.roots + ensemble.children).astype(
            np.int32
        )
        by_node = np.zeros(len(ensemble.values))
        by_node[ensemble.is_leaf] = covers
        self.covers = sum_upwards(self.children, by_node)
        sizes = np.zeros((len(ensemble), 2), dtype=np.int64)
        scratch = np.empty((3, np.diff(ensemble.starts).max()), dtype=np.int64)
        path_sizes(ensemble.starts, ensemble.nodes, players, scratch, sizes)
        self.depth, self.points = int(sizes[:, 0].max()), (sizes[:, 1] + 1) // 2
        self.rules = _gauss_legendre(int(self.points.max()))

    def _leaves(self, output: int) -> Floats:
        """What each node adds to one of the totals. Trees without shares take them in turn."""
        ensemble = self.ensemble
        if ensemble.shares.size:
            return ensemble.shares[ensemble.codes * ensemble.is_leaf, output] * ensemble.is_leaf
        is_own = np.arange(len(ensemble)) % self.outputs == output
        return np.where(
            ensemble.is_leaf & is_own.repeat(np.diff(ensemble.starts)), ensemble.values, 0
        )

    def mean_totals(self) -> Floats:
        shares = self.covers / self.covers[self.roots]
        return np.array([shares @ self._leaves(output) for output in range(self.outputs)])

    def values(self, columns: Sequence[Column], height: int) -> Floats:
        """For each row, its values by player and then by output."""
        values = np.zeros((height, self.players.max(initial=-1) + 1, self.outputs))
        for output in range(self.outputs if values.size else 0):
            self._fill(values[:, :, output], columns, self._leaves(output))
        return values.reshape(height, values.shape[1] * self.outputs)

    def _fill(self, values: Floats, columns: Sequence[Column], leaves: Floats) -> None:
        ensemble, sizes = self.ensemble, sum_upwards(self.children, np.abs(leaves))
        trees = np.flatnonzero(sizes[ensemble.starts[:-1]])
        calls = np.array_split(trees, 1 + len(leaves) // _NODES_PER_CALL)
        starts = range(0, len(values), _TILE_ROWS)
        tiles = [slice(at, min(at + _TILE_ROWS, len(values))) for at in starts]
        waiting = iter(tiles)

        def place(tile: Floats) -> None:
            values[next(waiting)] = tile.T

        run_each(self._tile, (self, columns, leaves, sizes, calls), tiles, place, "Explaining")

    @staticmethod
    def _tile(shared: tuple[Any, ...], rows: slice) -> Floats:
        (own, columns, leaves, sizes, calls), height = shared, rows.stop - rows.start
        figures = own.covers, leaves, sizes, own.players, own.points, own.rules
        block = as_block(stack(columns, rows, height))
        tile = np.zeros((own.players.max() + 1, height))
        path = Path.empty(own.depth, own.rules.shape[2], height)
        for some in calls:
            check_cancelled()
            add_shapley(own.ensemble.starts, own.ensemble.nodes, some, *figures, block, path, tile)
        return tile


def _gauss_legendre(most: int) -> Floats:
    """For each number of points, their places in (0, 1) and their weights."""
    rules = np.zeros((most + 1, 2, most))
    for count in range(1, most + 1):
        places, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :, :count] = (places + 1) / 2, weights / 2
    return rules
