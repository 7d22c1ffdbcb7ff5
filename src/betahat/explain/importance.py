"""Permutation importance (Breiman 2001): the rise in a loss when a predictor is shuffled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from betahat.core.copies import grouping_copies
from betahat.core.fit import Fit
from betahat.core.folds import make_folds
from betahat.core.prediction import Prediction
from betahat.core.scores import SCORES, Truth, aligned, chosen_score
from betahat.core.spec import Spec
from betahat.data.factor import Column, Factor
from betahat.data.table import Data, Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, collect_warnings
from betahat.runtime.executor import run_tasks
from betahat.runtime.progress import progress
from betahat.runtime.records import Count, Seed, checked
from betahat.runtime.seeds import generator
from betahat.runtime.threads import row_ranges, thread_count


class Shuffles(NamedTuple):
    unshuffled: Prediction
    # Each term, with a prediction for each order. One that the fit does not use may be left out.
    by_term: Iterator[tuple[str, Sequence[Prediction]]]


# From a fit, some rows, and orders to shuffle them into.
Shuffler: TypeAlias = Callable[[Any, Table, Sequence[Ints]], Shuffles]

_FOLDS = 5
_SHUFFLES = 3
_HELD_ROWS = 1_000_000
# Folds are held out until so many rows are scored; more, to hold so many of a rare class.
_SCORED_ROWS, _MOST_SCORED_ROWS, _RARE_ROWS = 5_000, 50_000, 500


def importance(
    fit: Fit,
    data: Data = None,
    *,
    metric: str | None = None,
    seed: int = 0,
    most_terms: int | None = None,
) -> pl.DataFrame:
    """`term, importance`, largest first: how much worse the fit predicts with a column shuffled.

    It is measured on `data`, or else by fitting the model again with folds of its training rows
    held out. `metric` names a score, and defaults to mean squared error or log loss. `most_terms`
    limits a wide table to the columns that go most with the predictions.
    """
    names = list(fit.blueprint.columns)
    if len(names) > (checked("most_terms", most_terms, Count | None) or len(names)):
        names = _by_association(fit, fit.training_frame(data))[:most_terms]
    return permutation_importance(fit, data, names, partial(_by_predicting, names), metric, seed)


def _by_predicting(names: list[str], fit: Fit, table: Table, orders: Sequence[Ints]) -> Shuffles:
    def by_term() -> Iterator[tuple[str, list[Prediction]]]:
        # In batches, so that the predictions of a large table are not all held at once.
        for start, stop in row_ranges(len(names), max(_HELD_ROWS // table.height, thread_count())):
            yield from run_tasks(_shuffled, (fit, table, orders), names[start:stop], "Shuffling")

    return Shuffles(fit.predict_for_scoring(table), by_term())


def _shuffled(shared: tuple[Fit, Table, Sequence[Ints]], name: str) -> tuple[str, list[Prediction]]:
    fit, table, orders = shared
    shuffled = (table.with_columns({name: table.column(name)[order]}) for order in orders)
    return name, [fit.predict_for_scoring(each) for each in shuffled]


def permutation_importance(
    fit: Fit, data: Data, terms: Sequence[str], shuffler: Shuffler, metric: str | None, seed: int
) -> pl.DataFrame:
    """`importance`, for a model that has its own way to predict shuffled rows."""
    stream = generator(checked("seed", seed, Seed), "shuffle")
    # Shuffled rows are not real ones, so what a model says about them is of no concern.
    with collect_warnings():
        frame = _weighted_rows(fit.training_frame(data))
        truth, table = Truth.of(frame), frame.used_table
        loss = _loss(metric, truth, fit.spec.capabilities.probabilities)
        parts = _held_out(fit, frame, seed) if data is None else [(fit, np.arange(frame.height))]
        shuffles = 1 if data is None and frame.height > _SCORED_ROWS else _SHUFFLES
        totals, weight = dict.fromkeys(terms, 0.0), 0.0
        for model, rows in parts:
            own, orders = truth.take(rows), [stream.permutation(len(rows)) for _ in range(shuffles)]
            before, by_term = shuffler(model, table.take(rows), orders)
            # A fold of one class has no AUC.
            if np.isnan(baseline := loss(own, before)):
                continue
            mass = len(rows) if own.weights is None else float(own.weights.sum())
            weight += mass
            with progress("Shuffling", len(terms)) as advance:
                for term, predictions in by_term:
                    rises = (loss(own, _filled(each, before)) - baseline for each in predictions)
                    totals[term] += mass * sum(rises) / shuffles
                    advance(1)
    if not weight:
        raise DataError(f"The {metric or 'loss'} is not defined on these rows. Pass others.")
    return ranked_terms(terms, np.array([totals[term] for term in terms]) / weight)


def ranked_terms(terms: Sequence[str], values: Floats) -> pl.DataFrame:
    schema = {"term": pl.String, "importance": pl.Float64}
    table = pl.DataFrame([list(terms), values], schema, orient="col")
    return table.sort("importance", descending=True, maintain_order=True)


def loss_name(fit: Fit, metric: str | None) -> str:
    """In words, what `importance` is a rise in."""
    if metric is not None:
        return metric if SCORES[metric].sign > 0 else f"1 - {metric}"
    if fit.classes is None:
        return "mean squared error"
    return "log_loss" if fit.spec.capabilities.probabilities else "error"


def _loss(
    metric: str | None, truth: Truth, probabilities: bool
) -> Callable[[Truth, Prediction], float]:
    name = chosen_score(checked("metric", metric, str | None), truth, probabilities)
    score, power = SCORES[name], 2 if metric is None and name == "rmse" else 1
    return lambda truth, said: (
        score.sign * score.compute(truth, aligned(said, truth)).value ** power
    )


def _weighted_rows(frame: Frame) -> Frame:
    if frame.weights is not None:
        frame = frame.take(np.flatnonzero(frame.weights))
    if not frame.height:
        raise DataError("The data have no rows with a response.")
    return frame


def _held_out(fit: Fit, frame: Frame, seed: int) -> Iterable[tuple[Fit, Ints]]:
    """The model fitted without a fold, and rows of that fold. Groups and time are respected."""
    wanted = _SCORED_ROWS
    if isinstance(frame.response, Factor):
        rare_share = max(1 - frame.response.counts.max() / frame.height, 1 / frame.height)
        wanted = int(np.clip(_RARE_ROWS / rare_share, wanted, _MOST_SCORED_ROWS))
    # As a resample, a table with few groups gets as many folds as it can.
    table, stream = grouping_copies([frame])[0].table.take(frame.rows), generator(seed, "scored")
    strata = frame.response if isinstance(frame.response, Factor) else None
    folds = make_folds(table, min(_FOLDS, max(frame.height // 2, 2)), strata=strata, seed=seed)
    trains, tests = [], []
    # In time order, the last folds have the most to learn from.
    for split in reversed(folds.splits):
        trains.append(folds.train(split))
        tests.append(np.sort(stream.permutation(folds.test(split))[:wanted]))
        if (wanted := wanted - len(tests[-1])) <= 0:
            break
    return zip(run_tasks(_refitted, (fit.spec, table), trains, "Refitting"), tests, strict=True)


def _refitted(shared: tuple[Spec[Fit], Table], rows: Ints) -> Fit:
    return shared[0].fit(shared[1].take(rows))


def _filled(shuffled: Prediction, before: Prediction) -> Prediction:
    """Shuffling can leave a transform's domain, as in `log(a - b)`. Such rows do not change."""
    if shuffled.values is None or before.values is None:
        return shuffled
    gaps = np.isnan(shuffled.values)
    return shuffled._replace(values=np.where(gaps, before.values, shuffled.values))


def _by_association(fit: Fit, frame: Frame) -> list[str]:
    """The columns that the fit has kept first, and then by how they go with its predictions."""
    table = frame.used_table.take(np.arange(0, frame.height, 1 + frame.height // _SCORED_ROWS))
    values, classes = fit.predict_for_scoring(table)
    predictions = classes.codes if values is None and classes is not None else values
    outcome = np.nan_to_num(np.array(predictions, dtype=np.float64).reshape(table.height, -1))
    outcome = outcome - outcome.mean(axis=0)
    kept = set(getattr(fit, "selected_terms", ()))
    return sorted(
        fit.blueprint.columns,
        key=lambda name: (name not in kept, -_explained_squares(table.column(name), outcome)),
    )


def _explained_squares(column: Column, outcome: Floats) -> float:
    """The sum of squares of a centred outcome that the column explains."""
    if isinstance(column, Factor):
        sizes = np.maximum(np.bincount(column.codes + 1), 1)
        return float(sum((np.bincount(column.codes + 1, y) ** 2 / sizes).sum() for y in outcome.T))
    seen = ~np.isnan(column)
    centred = np.where(seen, column - column[seen].sum() / max(seen.sum(), 1), 0)
    return float(((centred @ outcome) ** 2).sum() / (centred @ centred or 1))
