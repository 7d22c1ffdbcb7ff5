"""Learning curves: how the error falls as a model is given more rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.folds import Folds, FoldsOption, Split, holdout
from betahat.core.result import Result
from betahat.core.scores import Metric, Truth, chosen_score
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.result_table import ResultTable
from betahat.data.table import Data, Table
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import Count, Range, checked
from betahat.runtime.threads import parallel_map, serial_blas
from betahat.workflow.resampling.cross_validation import Validation
from betahat.workflow.resampling.fold_predictions import gather
from betahat.workflow.resampling.plan import plan_validation, require_spec, table_with_roles
from betahat.workflow.resampling.split_fits import (
    Entry,
    SplitFit,
    attempt,
    describe_failure,
    scores_of,
)

_Size = Annotated[float, Range(above=0, at_most=1)] | Count


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Result):
    spec: Spec[Any]
    metric: str
    # A row per size: the mean count of training `rows`, the score on them (`training`), and the
    # score on the held-out rows (`held_out`) with its `std_error`.
    table: pl.DataFrame
    notes: tuple[str, ...]

    _documented = "metric table notes"
    _plots = "`learning`"

    def tidy(self) -> pl.DataFrame:
        return self.table

    def summary(self) -> Summary:
        title = f"Learning curve, by {self.metric}"
        return Summary(title, repr(self.spec), "", frame_grid(self.table), "", *self.notes)


class _CurveTask(NamedTuple):
    spec: Spec[Any]
    table: Table
    truth: Truth
    folds: Folds
    sizes: list[float]
    metric: str
    seed: int


def learning_curve(
    spec: Spec[Any],
    data: Data,
    sizes: Sequence[float] = (0.1, 0.2, 0.4, 0.7, 1.0),
    *,
    folds: FoldsOption = 5,
    repeats: int = 1,
    groups: str | None = None,
    time: str | None = None,
    metric: Metric | None = None,
    seed: int = 0,
) -> LearningCurve:
    """Cross-validate on parts of each fold's training rows. Every size is scored on the same rows.

    Args:
        sizes: Shares of those rows, or above 1 counts. With `time`, a part is the latest rows.

    Returns:
        The training and held-out scores at each size, in `table`.

    Examples:
        >>> bh.learning_curve(bh.LM("medv ~ ."), bh.dataset("Boston"), [0.2, 0.5, 1.0]).table
    """
    sizes = list(dict.fromkeys(checked("sizes", sizes, Sequence[_Size])))
    frame = require_spec(spec).prepare(table_with_roles(data, folds, groups, time))
    study = plan_validation([frame], folds, repeats, seed)
    metric = chosen_score(metric, study.truth, spec.capabilities.probabilities)
    splits = study.folds.splits
    most = max(len(study.folds.train(split)) for split in (splits[0], splits[-1]))
    if not sizes or max(sizes) > most:
        raise OptionError(
            f"sizes must list shares, or counts up to a fold's {most:,} training rows."
        )
    work = _CurveTask(spec, study.table, study.truth, study.folds, sizes, metric, seed)
    with serial_blas:
        by_split = run_tasks(_on_parts, work, splits, "Learning")
    rows, notes, failures = [], [*study.notes], []
    for size, attempts in zip(sizes, zip(*by_split, strict=True), strict=True):
        (outcome,) = gather(attempts, study)
        if outcome.failure is None:
            count, score = np.mean([list(made.findings.values()) for made in attempts], axis=0)
            held_out = Validation(spec, study, outcome).measure(metric)
            rows.append((round(count), score, held_out.value, held_out.std_error))
            notes += [f"At size {size:g}: {note}" for note in outcome.notes[:1]]
        else:
            failures.append(outcome.failure)
            notes.append(f"Size {size:g} failed: {describe_failure(outcome.failure)}")
    if not rows:
        raise failures[-1]
    table = ResultTable(sorted(rows), ["rows", "training", "held_out", "std_error"], orient="row")
    return LearningCurve(spec, metric, table, tuple(notes))


def _on_parts(work: _CurveTask, split: Split) -> list[SplitFit]:
    """For each size, an attempt whose findings are its training rows' count and their score."""
    train, test = work.folds.train(split), work.table.take(work.folds.test(split))

    def on_part(size: float) -> SplitFit:
        try:
            rows = _part(work, train, size)
        except DataError as error:
            return SplitFit([error])
        table, truth = work.table.take(rows), work.truth.take(rows)

        def in_sample(fit: Fit) -> dict[str, float]:
            (score,) = scores_of(fit.predict_for_scoring(table), truth, truth, [work.metric])
            return {"rows": len(rows), "score": score}

        return attempt(Entry(work.spec), table, test, in_sample)

    return parallel_map(on_part, work.sizes)


def _part(work: _CurveTask, train: Ints, size: float) -> Ints:
    share = size if size <= 1 else size / len(train)
    if share >= 1:
        return train
    strata = work.truth.values[train] if isinstance(work.truth.values, Factor) else None
    return train[holdout(work.table.take(train), share, strata=strata, seed=work.seed)]
