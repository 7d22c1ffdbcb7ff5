"""How much any fit relies on each column: what it loses when the column is shuffled."""

from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.core.scores import SCORES, Truth, aligned, default_score
from betahat.data.factor import Column, Factor
from betahat.data.table import Data, Table
from betahat.plots import marks, rows
from betahat.plots.wording import shown_note
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import collect_warnings

# The fewest and the most.
_ROWS = (300, 2_000)
_MOST_COLUMNS = 60


class Reliance(NamedTuple):
    # `term` and `importance`, largest first.
    table: pl.DataFrame
    measure: str
    rows: str


def reliance(fit: Fit, data: Data = None) -> Reliance:
    frame, table = rows.scored_rows(fit, data)
    # A small table is repeated, which averages over several shuffles.
    count = rows.affordable_rows(fit, *_ROWS)
    some = np.tile(marks.sample_rows(frame.height, count), max(1, count // frame.height))
    truth, table = Truth.of(frame).take(some), table.take(some, resampled=False)
    score = default_score(truth, fit.spec.capabilities.probabilities)
    shuffle = np.random.default_rng(0).permutation(len(some))

    def loss(changed: Table) -> float:
        return SCORES[score].compute(truth, aligned(fit.predict_for_scoring(changed), truth)).value

    # Shuffled rows are not real ones, so what a model says about them is of no concern.
    with collect_warnings():
        names, before = _likely_columns(fit, table), loss(table)
        rises = [loss(table.with_columns({n: table.column(n)[shuffle]})) - before for n in names]
    found = pl.DataFrame({"term": names, "importance": rises}).fill_nan(0.0)
    screened = shown_note(len(names), len(fit.blueprint.columns), "columns", "for the likeliest")
    return Reliance(
        found.sort("importance", descending=True, maintain_order=True),
        f"Rise in {score} when the column is shuffled",
        ", ".join(filter(None, [rows.which_rows(data), screened])),
    )


def _likely_columns(fit: Fit, table: Table) -> list[str]:
    """Of a wide table, the columns that the fit has kept, and that go most with its predictions."""
    names = list(fit.blueprint.columns)
    if len(names) <= _MOST_COLUMNS:
        return names
    values, classes = fit.predict_for_scoring(table)
    predictions = classes.codes if values is None and classes is not None else values
    outcome = np.nan_to_num(np.array(predictions, dtype=np.float64).reshape(table.height, -1))
    outcome = outcome - outcome.mean(axis=0)
    kept = set(getattr(fit, "selected_terms", ()))
    strengths = {name: _association(table.column(name), outcome) for name in names}
    return sorted(names, key=lambda name: (name not in kept, -strengths[name]))[:_MOST_COLUMNS]


def _association(column: Column, outcome: Floats) -> float:
    """The sum of squares of a centred outcome that the column explains."""
    if isinstance(column, Factor):
        sizes = np.maximum(np.bincount(column.codes + 1), 1)
        return float(sum((np.bincount(column.codes + 1, y) ** 2 / sizes).sum() for y in outcome.T))
    seen = ~np.isnan(column)
    centred = np.where(seen, column - column[seen].sum() / max(seen.sum(), 1), 0)
    return float(((centred @ outcome) ** 2).sum() / (centred @ centred or 1))
