"""The rows, truth and folds that one or more specs are validated on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from betahat.core.folds import Folds, FoldsOption, fold_column, make_folds
from betahat.core.scores import Truth
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import DataError, OptionError, counted, listing
from betahat.runtime.records import Count, Seed, checked


@dataclass(frozen=True, eq=False)
class Study:
    # The caller's table, and the positions in it of the rows that every spec can use.
    whole: Table
    rows: Ints
    # Those rows. The truth and the folds refer to them.
    table: Table
    truth: Truth
    folds: Folds
    notes: tuple[str, ...]


def table_with_roles(
    data: Data, folds: FoldsOption, groups: str | None = None, time: str | None = None
) -> Table:
    """The table, with the columns that steer resampling marked."""
    return as_table(data).with_roles(
        groups=checked("groups", groups, str | None),
        time=checked("time", time, str | None),
        reserved=fold_column(checked("folds", folds, FoldsOption)),
    )


def require_spec(spec: object) -> Spec[Any]:
    if not isinstance(spec, Spec):
        raise OptionError(
            f"Expected a spec, such as bh.LM('y ~ x'), not a {type(spec).__name__}. "
            "A fit's spec is fit.spec."
        )
    return spec


def plan_study(frames: Sequence[Frame], folds: FoldsOption, repeats: int, seed: int) -> Study:
    """Folds over the rows that all the frames share. The frames come from one table."""
    whole = frames[0].table
    incomplete = [frame.kept for frame in frames if frame.kept is not None]
    rows = reduce(np.intersect1d, incomplete) if incomplete else frames[0].rows
    if not len(rows):
        raise DataError("No row is complete for every one of the models.")
    table = whole.take(rows, resampled=False) if incomplete else whole
    truth = _shared_truth(frames, rows)
    classes = truth.values if isinstance(truth.values, Factor) else None
    dealt = make_folds(
        table,
        folds,
        strata=classes,
        repeats=checked("repeats", repeats, Count),
        seed=checked("seed", seed, Seed),
    )
    notes = [*dict.fromkeys(str(frame.dropped) for frame in frames if frame.dropped)]
    if classes is not None:
        notes += _class_notes(truth.name, classes, dealt)
    notes += _rare_level_notes(frames, rows, dealt)
    return Study(whole, rows, table, truth, dealt, tuple(notes))


def _among(frame: Frame, rows: Ints) -> Ints | slice:
    return slice(None) if frame.height == len(rows) else np.searchsorted(frame.rows, rows)


def _shared_truth(frames: Sequence[Frame], rows: Ints) -> Truth:
    first, *others = (Truth.of(frame).take(_among(frame, rows)) for frame in frames)  # type: ignore[arg-type]
    for other in others:
        a, b = first.values, other.values
        if isinstance(a, Factor) and isinstance(b, Factor):
            same = np.array_equal(a.codes, b.with_levels(a.levels).codes)
        else:
            same = type(a) is type(b) and np.array_equal(a, b)  # type: ignore[arg-type]
        if not same:
            raise DataError(
                f"The models cannot be compared, because they predict different things: "
                f"{_described(first)} and {_described(other)}."
            )
    # Weights count in the scores only if they are the same for every model.
    if any(not np.array_equal(first.weights, other.weights) for other in others):  # type: ignore[arg-type]
        return Truth(first.name, first.values)
    return first


def _described(truth: Truth) -> str:
    return f"'{truth.name}' as {'classes' if isinstance(truth.values, Factor) else 'numbers'}"


def _untrained_levels(column: Factor, folds: Folds) -> list[str]:
    """The levels that some fold is asked about without any of their rows to train on."""
    untrained = np.zeros(len(column.levels) + 1, dtype=np.bool_)
    for assignment in folds.assignment:
        first = np.full(len(untrained), folds.count, dtype=np.int32)
        last = np.full(len(untrained), -1, dtype=np.int32)
        np.minimum.at(first, column.codes, assignment)
        np.maximum.at(last, column.codes, assignment)
        untrained |= (first > 0) & (last >= 0) if folds.in_time_order else first == last
    return [column.names[code] for code in np.flatnonzero(untrained[:-1])]


def _class_notes(name: str, classes: Factor, folds: Folds) -> list[str]:
    rare = _untrained_levels(classes, folds)
    if rare and len(classes.levels) == 2:
        count = counted(int(classes.counts[classes.names.index(rare[0])]), "row")
        raise DataError(
            f"The class '{rare[0]}' of '{name}' ({count}) is too rare for these folds: "
            "one of them would have none of it to learn from."
        )
    note = f"Classes too rare to be in every training set, and counted as missed: {listing(rare)}"
    return [note] if rare else []


def _rare_level_notes(frames: Sequence[Frame], rows: Ints, folds: Folds) -> list[str]:
    factors = {
        variable.name: column[_among(frame, rows)]
        for frame in frames
        for variable, column in zip(frame.blueprint.variables, frame.predictors, strict=True)
        if isinstance(column, Factor)
    }
    return [
        f"'{name}' has rare levels that fell wholly in a held-out fold, where they were "
        f"predicted as its commonest level: {listing(rare)}"
        for name, column in factors.items()
        if (rare := _untrained_levels(column, folds))
    ]
