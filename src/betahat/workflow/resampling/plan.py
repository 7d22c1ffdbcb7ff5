"""The rows, truth and folds that one or more specs are validated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from betahat.core.copies import grouping_copies
from betahat.core.folds import Folds, FoldsOption, fold_column, holdout, make_folds, stable_order
from betahat.core.scores import Truth
from betahat.core.spec import Spec
from betahat.data.factor import Column, Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.blueprint import Dropped, Variable
from betahat.formula.frame import Frame
from betahat.formula.parts import groupings
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted, listing, warn
from betahat.runtime.records import Count, Seed, checked
from betahat.workflow.resampling.repeats import repeat_notes


@dataclass(frozen=True, eq=False)
class SharedRows:
    """The rows that every one of some specs can use."""

    frames: tuple[Frame, ...]
    # Their positions in the caller's table.
    rows: Ints
    table: Table
    truth: Truth
    weightless: int

    @property
    def whole(self) -> Table:
        """The caller's table."""
        return self.frames[0].table

    @property
    def classes(self) -> Factor | None:
        return self.truth.values if isinstance(self.truth.values, Factor) else None

    @property
    def left_out(self) -> list[str]:
        """Which of the caller's rows are not here, and why."""
        notes = [*dict.fromkeys(str(frame.dropped) for frame in self.frames if frame.dropped)]
        zero = f"{counted(self.weightless, 'row')} of weight zero left out"
        return [*notes, zero] if self.weightless else notes


@dataclass(frozen=True, eq=False)
class ValidationPlan(SharedRows):
    """Cases and their folds."""

    folds: Folds

    @cached_property
    def scored(self) -> Ints | slice:
        """The cases that are ever held out."""
        return np.flatnonzero(self.folds.assignment[0]) if self.folds.in_time_order else slice(None)

    @cached_property
    def places(self) -> Ints:
        """For each repeat, where each scored case stands when the folds are laid end to end."""
        assignment = self.folds.assignment[:, self.scored]
        places = np.empty(assignment.shape, dtype=np.int64)
        for line, folds in zip(places, assignment, strict=True):
            line[stable_order(folds)] = np.arange(len(folds))
        return places

    @cached_property
    def scored_truth(self) -> Truth:
        return self.truth.take(self.scored)

    def training_rates(self, repeat: int, code: int) -> Floats:
        """For each fold, the share of a class among the rows that it is predicted from."""
        truth, folds = self.truth.as_classes, self.folds
        assert truth is not None and isinstance(truth.values, Factor)
        weights = np.broadcast_to(truth.shares, len(self.rows))
        in_class = weights * (truth.values.codes == code)
        if folds.in_time_order:
            trained = map(folds.train, folds.splits)
            return np.array([np.nan, *(in_class[at].sum() / weights[at].sum() for at in trained)])
        own, total = (np.bincount(folds.assignment[repeat], part) for part in (in_class, weights))
        return np.clip((own.sum() - own) / (total.sum() - total), 0, 1)

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self.left_out, *repeat_notes(self.table, self.frames)]
        if self.classes is not None and (rare := _untrained_levels(self.classes, self.folds)):
            notes.append(
                f"Classes too rare to be in every training set, and counted as missed: "
                f"{listing(rare)}"
            )
        factors = {
            variable.name: column[_among(frame, self.rows)]
            for frame in self.frames
            for variable, column in _without_groupings(frame)
            if isinstance(column, Factor)
        }
        untrained = {name: _untrained_levels(one, self.folds) for name, one in factors.items()}
        if rare := [f"'{name}' ({listing(some, 2)})" for name, some in untrained.items() if some]:
            notes.append(
                "Rare levels that a fold did not train on were predicted as the average over the "
                f"training levels: {listing(rare, 5)}"
            )
        return notes

    @property
    def scheme(self) -> str:
        count = self.folds.tested
        return f"{'Leave-one-out' if count == len(self.rows) else f'{count}-fold'} cross-validation"

    def __str__(self) -> str:
        repeats = len(self.folds.assignment)
        text = f"{self.scheme} of {self.truth.name} on {counted(len(self.rows), 'row')}"
        text += f", grouped by {self.table.groups}" if self.table.given_groups else ""
        text += f", in order of {self.table.time}" if self.table.time else ""
        if self.folds.in_time_order:
            text += f" ({len(self.scored_truth.values):,} of them scored)"
        text += f", repeated {repeats} times" if repeats > 1 else ""
        if self.classes is not None and len(self.classes.levels) == 2:
            text += f" (positive class: {self.classes.names[1]})"
        return text


def table_with_roles(
    data: Data, folds: FoldsOption, groups: str | None = None, time: str | None = None
) -> Table:
    """The table, with the columns that steer resampling marked."""
    return as_table(data).with_roles(
        groups=groups, time=time, reserved=fold_column(checked("folds", folds, FoldsOption))
    )


def require_spec(spec: object) -> Spec[Any]:
    if not isinstance(spec, Spec):
        raise OptionError(
            f"Expected a spec, such as bh.LM('y ~ x'), not a {type(spec).__name__}. "
            "A fit's spec is fit.spec."
        )
    return spec


def shared_rows(frames: Sequence[Frame]) -> Ints:
    """The positions of the rows that all the frames have. The frames come from one table."""
    incomplete = [frame.kept for frame in frames if frame.kept is not None]
    rows = reduce(np.intersect1d, incomplete) if incomplete else frames[0].rows
    if not len(rows):
        raise DataError("No row is complete for every one of the models.")
    return rows


def on_shared_rows(frames: Sequence[Frame]) -> list[Frame]:
    """Each with the rows that they all have, and with every reason for dropping the others."""
    rows = shared_rows(frames)
    causes = {name: n for frame in frames for name, n in frame.dropped.by_column.items()}
    dropped = Dropped(frames[0].table.height - len(rows), causes)
    taken = (
        one if one.height == len(rows) else one.take(one.rows.searchsorted(rows)) for one in frames
    )
    return [replace(frame, dropped=dropped) for frame in taken]


def shared_frame(frames: Sequence[Frame]) -> Frame:
    """One frame with the terms and offsets of them all, on the rows that they all have."""
    frames = on_shared_rows(frames)
    _shared_truth(frames, frames[0].rows)
    variables: dict[str, tuple[Variable, Column]] = {}
    terms: dict[tuple[int, ...], None] = {}
    for frame in frames:
        own = frame.blueprint
        for variable, column in zip(own.variables, frame.predictors, strict=True):
            variables.setdefault(variable.label, (variable, column))
        places = {label: at for at, label in enumerate(variables)}
        in_parts = [(at,) for part in own.parts for at in part.variables]
        for term in (*own.terms, *in_parts):
            terms[tuple(sorted(places[own.variables[at].label] for at in term))] = None
    offsets = {one.label: one for frame in frames for one in frame.blueprint.offsets}
    first = frames[0]
    blueprint = replace(
        first.blueprint,
        variables=tuple(variable for variable, _ in variables.values()),
        terms=tuple(terms),
        offsets=tuple(offsets.values()),
        parts=(),
    )
    predictors = tuple(column for _, column in variables.values())
    return replace(first, blueprint=blueprint, predictors=predictors)


def shared_observations(frames: Sequence[Frame]) -> SharedRows:
    """As in R, a row of weight zero is not an observation."""
    whole, rows = frames[0].table, shared_rows(frames)
    truth, count = _shared_truth(frames, rows), len(rows)
    if truth.weights is not None and not truth.weights.all():
        rows, truth = rows[truth.weights > 0], truth.take(truth.weights > 0)
    table = whole if len(rows) == whole.height else whole.take(rows, resampled=False)
    return SharedRows(tuple(frames), rows, table, truth, count - len(rows))


def one_split(is_held_out: Bools) -> Folds:
    return Folds(is_held_out.astype(np.int32)[None], 2, in_time_order=True)


def plan_validation(
    frames: Sequence[Frame], folds: FoldsOption, repeats: int, seed: int, share: float | None = None
) -> ValidationPlan:
    """Folds over the rows that all the frames share; or one split, with this `share` held out."""
    repeats, seed = checked("repeats", repeats, Count), checked("seed", seed, Seed)
    is_given = share is None and fold_column(folds)
    cases = shared_observations(frames if is_given else grouping_copies(frames))
    if share is None:
        drawn = make_folds(cases.table, folds, strata=cases.classes, repeats=repeats, seed=seed)
    else:
        drawn = one_split(holdout(cases.table, share, strata=cases.classes, seed=seed))
    if cases.classes is not None:
        _require_learnable(cases.truth.name, cases.classes, drawn)
    study = ValidationPlan(**vars(cases), folds=drawn)
    classes, count = study.classes, study.folds.count
    is_stratified = isinstance(folds, int) and not study.folds.in_time_order
    if classes is not None and is_stratified and count < len(classes) and not study.table.resampled:
        sizes = zip(classes.names, classes.counts.tolist(), strict=True)
        if rare := [f"{name} ({size})" for name, size in sizes if 0 < size < count]:
            warn(
                f"Some classes of '{study.truth.name}' have too few rows to be in each of {count} "
                f"folds, so their scores are rough: {listing(rare)}."
            )
    return study


def _without_groupings(frame: Frame) -> list[tuple[Variable, Column]]:
    """The variables and their values, but for those whose new levels the model expects."""
    parts = groupings(frame.blueprint.parts)
    pairs = enumerate(zip(frame.blueprint.variables, frame.predictors, strict=True))
    return [pair for at, pair in pairs if not (at in parts and parts[at].expects_new_levels)]


def _among(frame: Frame, rows: Ints) -> Ints | slice:
    return slice(None) if frame.height == len(rows) else np.searchsorted(frame.rows, rows)


def _shared_truth(frames: Sequence[Frame], rows: Ints) -> Truth:
    first, *others = (Truth.of(frame).take(_among(frame, rows)) for frame in frames)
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
        return replace(first, weights=None)
    return first


def _described(truth: Truth) -> str:
    return f"'{truth.name}' as {'classes' if isinstance(truth.values, Factor) else 'numbers'}"


def _untrained_levels(column: Factor, folds: Folds) -> list[str]:
    """The levels that some fold is asked about without any of their rows to train on."""
    untrained = np.zeros(len(column.levels) + 1, dtype=np.bool_)
    if folds.groups is not None:
        for split in folds.splits:
            asked, seen = column.codes[folds.test(split)], column.codes[folds.train(split)]
            untrained[np.setdiff1d(asked, seen)] = True
    for assignment in folds.assignment if folds.groups is None else ():
        first = np.full(len(untrained), folds.count, dtype=np.int32)
        last = np.full(len(untrained), -1, dtype=np.int32)
        np.minimum.at(first, column.codes, assignment)
        np.maximum.at(last, column.codes, assignment)
        untrained |= (first > 0) & (last >= 0) if folds.in_time_order else first == last
    return [column.names[code] for code in np.flatnonzero(untrained[:-1])]


def _require_learnable(name: str, classes: Factor, folds: Folds) -> None:
    """Of two classes, every training set needs both."""
    if np.count_nonzero(classes.counts) > 2:
        return
    for rare in _untrained_levels(classes, folds):
        count = counted(int(classes.counts[classes.names.index(rare)]), "row")
        raise DataError(
            f"The class '{rare}' of '{name}' ({count}) is too rare for these folds: "
            "one of them would have none of it to learn from."
        )
