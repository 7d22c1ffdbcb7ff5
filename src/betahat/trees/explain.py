"""Which columns a model relies on, and how: permutation importance and partial dependence."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.conversions import column_to_series
from betahat.data.dict_source import as_column
from betahat.data.factor import Column, Factor, level_names
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, suggestion
from betahat.runtime.progress import progress
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges
from betahat.trees.features import feature_columns, feature_variables, stack
from betahat.trees.nodes import FEATURE_SHIFT, Ensemble
from betahat.trees.out_of_bag import errors
from betahat.trees.routing import Block, as_block

_SHUFFLES = 3
_BLOCK_ROWS = 4_096
# Partial dependence averages over at most this many rows, evenly spaced.
_AVERAGED_ROWS = 2_000


def permutation_importance(
    predict: Callable[[Block, Floats | None], Floats], ensemble: Ensemble, frame: Frame, seed: int
) -> Floats:
    """The mean rise in error on a frame's rows when each variable is shuffled."""
    columns, variables = feature_columns(frame), feature_variables(frame.blueprint)
    used = np.unique(variables[ensemble.codes[~ensemble.is_leaf] >> FEATURE_SHIFT])
    weights = np.ones(frame.height) if frame.weights is None else frame.weights
    # Blocks of random rows, so that shuffling within each is as good as shuffling them all.
    order = generator(seed, "blocks").permutation(frame.height)
    blocks = row_ranges(frame.height, _BLOCK_ROWS)

    def rises_in(bounds: tuple[int, int]) -> Floats:
        rows, stream = np.sort(order[slice(*bounds)]), generator(seed, "shuffle", bounds[0])
        block, rises = as_block(stack(columns, rows, len(rows))), np.zeros(len(frame.predictors))
        y, mass = frame.y[rows], weights[rows]
        offset = None if frame.offset is None else frame.offset[rows]
        shuffles = [stream.permutation(len(rows)) for _ in range(_SHUFFLES)]

        def error() -> float:
            return float(np.sum(mass * errors(predict(block, offset), y)))

        before = error()
        for variable in used:
            lines = block.of_features(*np.searchsorted(variables, [variable, variable + 1]))
            original = lines.copy()
            for shuffle in shuffles:
                lines[:] = original.take(shuffle, axis=1)
                rises[variable] += error() - before
            lines[:] = original
            advance(1)
        return rises

    with progress("Shuffling", len(blocks) * len(used)) as advance:
        return np.sum(parallel_map(rises_in, blocks), axis=0) / (_SHUFFLES * weights.sum())


def partial_dependence(
    fit: Fit, table: Table, name: str, values: Sequence[Any] | None, points: int
) -> pl.DataFrame:
    """The column itself is changed, so every term that reads it follows."""
    if name not in fit.blueprint.columns:
        raise DataError(
            f"The model does not use a column '{name}'. {suggestion(name, fit.blueprint.columns)}"
        )
    if fit.training.frame is not None and table is fit.training.frame.table:
        table = table.take(fit.training.frame.rows, resampled=False)
    if not table.height:
        raise DataError("The data have no rows to average over.")
    grid = _grid(table.column(name), points) if values is None else as_column(name, values)
    rows = np.linspace(0, table.height - 1, min(table.height, _AVERAGED_ROWS)).astype(np.int64)
    sample, kind = table.take(rows, resampled=False), "prob" if fit.classes else "response"
    weights = getattr(fit.spec, "weights", None)
    shares = np.nan_to_num(sample.column(weights)) if weights in sample else np.ones(len(rows))  # type: ignore[arg-type,operator]

    def mean_at(position: int) -> Floats:
        check_cancelled()
        changed = sample.with_columns({name: grid[np.full(len(rows), position)]})
        predictions = fit.predict_array(changed, kind).reshape(len(rows), -1)  # type: ignore[arg-type]
        known = ~np.isnan(predictions[:, 0])
        return shares[known] @ predictions[known] / shares[known].sum()

    classes = level_names(fit.classes or ())
    means = np.reshape(parallel_map(mean_at, range(len(grid))), (len(grid), len(classes) or 1)).T
    labels = [f"prob_{level}" for level in classes] if len(classes) > 2 else ["prediction"]
    results = dict(zip(labels, means[-len(labels) :], strict=True))
    if name in results:
        results[f".{name}"] = results.pop(name)
    return pl.DataFrame({name: column_to_series(name, grid), **results})


def _grid(column: Column, points: int) -> Column:
    """The levels or the values that occur; of many values, some quantiles."""
    if isinstance(column, Factor):
        used = column.without_unused()
        return Factor(np.arange(len(used.levels), dtype=np.int32), used.levels, used.ordered)
    observed = column[~np.isnan(column)]
    distinct = np.unique(observed)
    if len(distinct) <= points:
        return distinct
    return np.unique(np.quantile(observed, np.linspace(0, 1, points), method="nearest"))
