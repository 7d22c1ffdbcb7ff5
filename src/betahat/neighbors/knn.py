"""k nearest neighbours (Fix and Hodges 1951; Cover and Hart 1967)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.display import Summary
from betahat.core.fit import Fit
from betahat.core.fit_function import fit_function
from betahat.core.folds import Folds
from betahat.core.points import PointEncoding, encoding_of, reading_seconds, suits_points
from betahat.core.prediction import Prediction, in_original_units
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import MISSING, Factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.subsets import has_fixed_columns
from betahat.neighbors.search import Index, scan_seconds
from betahat.neighbors.votes import LeftOut, Voters, Votes, count_votes
from betahat.numerics.duplicates import find_repeats, repeats_are_common
from betahat.runtime.arrays import Bools, Codes, Floats, Ints, frozen
from betahat.runtime.errors import DataError, counted
from betahat.runtime.records import UNSAVED, Count, NonNegative, checked, require

# From the smoothest fit to the roughest.
_USUAL_KS = (100, 75, 50, 30, 20, 15, 10, 7, 5, 3, 2, 1)
# Leaving out a row that carries nearly all of a column's variance calls for a real refit.
_LEAST_VARIANCE_LEFT = 1e-3


@dataclass(frozen=True, kw_only=True, repr=False)
class KNN(Model["KNNFit"], tag="knn"):
    """Predicts the class shares, or the mean, of the nearest training rows.

    Args:
        k: Their number. Every row as near as the k-th votes. A tied vote goes to the class whose
            voters are nearer on average, and then to the first level.
        scale: Divide numeric columns by their standard deviations.
        weighting: Votes are "uniform", or count by one over their "distance"; then rows that match
            exactly take all of the vote.

    Returns:
        A fit, which keeps its training rows.

    Examples:
        >>> bh.knn("Species ~ .", bh.dataset("iris"), k=7).predict(type="prob")
    """

    k: Count = 5
    scale: bool = True
    weighting: Literal["uniform", "distance"] = "uniform"
    smoothing: NonNegative = 0.0

    capabilities = Capabilities(own_decision=True, keeps_rows=True, path="k")

    def fit_frame(self, frame: Frame) -> "KNNFit":
        _require_rows(self.k, frame.height)
        encoding = encoding_of(frame.blueprint)
        points, responses = encoding.points(frame), frame.y
        counts, runs = np.ones(len(points)), None
        # Repeated rows merge if they are of one class; their numeric responses are averaged.
        labels = counts if task_of(frame) == "regression" else responses
        if repeats_are_common(points, labels):
            repeats = find_repeats(points, labels)
            points, counts, runs = points.take(repeats.firsts, axis=0), repeats.counts, repeats.runs
            responses = np.bincount(runs, responses) / counts
        scale = np.ones(encoding.stored)
        if self.scale:
            scale = encoding.scale(encoding.moments(points, counts).sd)
        encoding.report_constants(scale, frame)
        return KNNFit(
            spec=self,
            training=Training.of(frame),
            points=points,
            counts=counts,
            responses=frozen(responses),
            column_scale=scale,
            point_of_row=runs,
        )

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        ks = [checked("k", value, Count) for value in values]
        return self.with_options(k=max(ks)).fit(train).predictions_at(test, ks)

    def predict_held_out(self, table: Table, folds: Folds) -> list[Prediction | None] | None:
        """Leave-one-out in one search, with each row's columns scaled by the other rows alone."""
        if folds.count != table.height or folds.in_time_order:
            return None
        frame = self.prepare(table.take(np.arange(table.height)))
        if frame.kept is not None or not has_fixed_columns(frame.blueprint):
            return None
        _require_rows(self.k, frame.height - 1)
        (values, classes), unusual = self.fit_frame(frame).leave_one_out(frame)
        assert values is not None

        def alone(row: int) -> Prediction | None:
            one = slice(row, row + 1)
            return (
                None if unusual[row] else Prediction(values[one], classes[one] if classes else None)
            )

        return [alone(row) for rows in np.argsort(folds.assignment).tolist() for row in rows]

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        if not suits_points(frame):
            return {}
        # A probability takes more votes to estimate than a mean.
        ks = (40, 20, 10, 5, 3) if task_of(frame) == "regression" else (80, 40, 20, 10, 5)
        possible = _possible(ks, frame)
        spec = cls(formula, k=possible[len(possible) // 2], smoothing=1)
        return {"knn": Candidate(spec, {"k": possible})}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {"k": _possible(_USUAL_KS, frame)}

    def estimated_seconds(self, frame: Frame) -> float:
        rows, width = frame.height, encoding_of(frame.blueprint).stored
        # A tree opens about twice as many leaves for each further column.
        searched = min(rows, 50 * 2 ** min(width, 40))
        return reading_seconds(rows, width) + rows * (
            scan_seconds(searched, width) + 3e-7 * (self.k + 5)
        )


def _require_rows(k: int, rows: int) -> None:
    if k > rows:
        raise DataError(
            f"k is {k:,}, but the model has only {counted(rows, 'row')} to train on. "
            "Choose a smaller k."
        )


def _possible(ks: Sequence[int], frame: Frame) -> list[int]:
    """The values that leave room for folds within folds."""
    return [k for k in ks if k <= frame.height // 4] or [1]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KNNFit(Fit, tag="knn.fit"):
    spec: KNN
    # The training rows as `PointEncoding.points` gives them. Each stands for `counts` equal rows.
    points: Floats
    counts: Floats
    # The code of each point's class, or the mean response of its rows.
    responses: Floats
    # What each column's differences are multiplied by.
    column_scale: Floats
    # None if each training row is its own point.
    point_of_row: Ints | None = field(default=None, metadata=UNSAVED)

    @cached_property
    def _encoding(self) -> PointEncoding:
        return encoding_of(self.blueprint)

    @cached_property
    def _index(self) -> Index:
        return Index(self.points, self.column_scale, self._encoding.keys)

    def __getstate__(self) -> dict[str, object]:
        """An index is quicker to build than to send."""
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def _votes(
        self,
        queries: Floats,
        ks: Sequence[int],
        excluded: LeftOut | None = None,
        scales: Floats | None = None,
    ) -> Votes:
        count, classifies = len(queries), self.classes is not None
        wanted = max(ks) + (excluded is not None)
        by_distance = self.spec.weighting == "distance"
        voters = Voters(frozen(self.counts), frozen(self.responses), classifies, by_distance)
        left_out = excluded or LeftOut(np.full(count, -1), np.zeros(count))
        values = np.empty((len(ks), count, len(self.classes or [0])))
        votes = Votes(np.array(ks), values, np.empty((len(ks), count), dtype=np.int32))
        self._index.search(queries, wanted, partial(count_votes, voters, left_out, votes), scales)
        if classifies and (added := self.spec.smoothing):
            rows = np.bincount(self.responses.astype(np.intp), self.counts, values.shape[2])
            values += added / (np.array(ks)[:, None, None] + added) * (rows / rows.sum() - values)
        return votes

    def _predict(self, frame: Frame) -> Floats:
        values = self._votes(self._encoding.points(frame), [self.spec.k]).values[0]
        return values[:, 0] if self.classes is None else values

    def _classify(self, frame: Frame, **options: Any) -> Codes:
        return self._votes(self._encoding.points(frame), [self.spec.k]).winners[0]

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        return self.predictions_at(table, [self.spec.k])[0]

    def predictions_at(self, table: Table, ks: Sequence[int]) -> list[Prediction]:
        """What this fit would predict with each k, from one search."""
        frame = self.frame_for(table)
        return self._predictions(frame, self._votes(self._encoding.points(frame), ks))

    def _predictions(self, frame: Frame, votes: Votes) -> list[Prediction]:
        if self.classes is None:
            means = (frame.spread(values[:, 0]) for values in votes.values)
            return [Prediction(in_original_units(self.blueprint, mean)) for mean in means]
        return [
            Prediction(frame.spread(shares), Factor(frame.spread(codes, MISSING), self.classes))
            for shares, codes in zip(votes.values, votes.winners, strict=True)
        ]

    def leave_one_out(self, frame: Frame) -> tuple[Prediction, Bools]:
        """Each training row as the others predict it, and the rows for which that needs a refit.

        Those are the only rows of their level, or carry nearly all of a column's variance.
        """
        queries, rows = self._encoding.points(frame), frame.height
        unusual, scales = np.zeros(rows, dtype=np.bool_), None
        for column in frame.predictors:
            if isinstance(column, Factor):
                unusual |= column.counts[column.codes] == 1
        if self.spec.scale:
            scaled = ~self._encoding.coded & (self.column_scale > 0)
            deviations = queries - queries[0]
            deviations = (deviations - deviations.mean(axis=0)) * (scaled * self.column_scale)
            variances = (rows - 1 - deviations**2 * (rows / (rows - 1))) / max(rows - 2, 1)
            unusual |= (variances < _LEAST_VARIANCE_LEFT).any(axis=1)
            shrunk = np.sqrt(np.maximum(variances, _LEAST_VARIANCE_LEFT))
            scales = self.column_scale / np.where(scaled, shrunk, 1.0)
        own = np.arange(rows) if self.point_of_row is None else self.point_of_row.copy()
        votes = self._votes(queries, [self.spec.k], LeftOut(own, frame.y.copy()), scales)
        return self._predictions(frame, votes)[0], unusual

    def tidy(self) -> pl.DataFrame:
        """A row per column of the space, with what its differences are multiplied by."""
        scale = self.column_scale[self._encoding.source]
        return pl.DataFrame({"term": self._encoding.names, "scale": scale})

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"nobs": self.nobs, "k": self.spec.k, "columns": self._encoding.width})

    def summary(self) -> Summary:
        task = "regression" if self.classes is None else "classification"
        votes = ", weighted by distance" if self.spec.weighting == "distance" else ""
        return Summary(
            self.heading(),
            f"{self.spec.k}-nearest-neighbour {task}{votes}",
            f"{counted(self.nobs, 'row')} in {counted(self._encoding.width, 'column')}, "
            + ("scaled" if self.spec.scale else "not scaled"),
        )

    def check(self) -> None:
        count, width = len(self.counts), self._encoding.stored
        require(count >= 1 and self.points.shape == (count, width), "points")
        require(self.counts.shape == self.responses.shape == (count,), "points")
        require(np.isfinite(self.points).all() and (self.counts >= 1).all(), "points")
        require(self.spec.k <= self.counts.sum() == self.nobs < 2**53, "number of rows")
        scale = self.column_scale
        require(scale.shape == (width,) and (np.isfinite(scale) & (scale >= 0)).all(), "scale")
        if self.classes is not None:
            require(np.isin(self.responses, range(len(self.classes))).all(), "classes")


knn = fit_function(KNN, "knn")
