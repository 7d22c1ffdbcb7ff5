"""The single cut on one column that makes the fewest errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.fit_function import fit_function
from betahat.core.points import PointEncoding, averaged_over_levels, encoding_of
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.factor import Factor, Level, level_names
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, counted, listing
from betahat.runtime.records import require
from betahat.runtime.threads import parallel_map


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ThresholdFit(Fit, tag="threshold.fit"):
    column: int
    # Midway between two training values; infinite if a fold left nothing to cut.
    cut: float
    # The training rows of each class: those up to the cut, and those above it.
    counts: Ints

    _documented = "term cut sides errors"

    @cached_property
    def _encoding(self) -> PointEncoding:
        return encoding_of(self.blueprint)

    @property
    def term(self) -> str:
        """The column that is cut."""
        return self._encoding.names[self.column]

    @property
    def sides(self) -> tuple[Level, ...]:
        """The class predicted up to the cut, and above it."""
        return tuple((self.classes or ())[code] for code in self.counts.argmax(axis=1))

    @property
    def errors(self) -> int:
        """The training rows that the rule gets wrong."""
        return int(self.counts.sum() - self.counts.max(axis=1).sum())

    def _predict(self, frame: Frame) -> Floats:
        return averaged_over_levels(frame, self._side_shares)

    def _side_shares(self, frame: Frame) -> Floats:
        shares = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        above = self._encoding.column(self._encoding.points(frame), self.column) > self.cut
        return shares.take(above, axis=0)

    def tidy(self) -> pl.DataFrame:
        below, above = level_names(self.sides)
        return pl.DataFrame({"term": self.term, "cut": self.cut, "below": below, "above": above})

    def glance(self) -> pl.DataFrame:
        errors = self.errors
        return pl.DataFrame({"nobs": self.nobs, "errors": errors, "error": errors / self.nobs})

    def summary(self) -> Summary:
        rows = self.counts.sum(axis=1)
        sides = {
            "rule": [f"{self.term} {sign} {self.cut:.15g}" for sign in ("<=", ">")],
            "class": level_names(self.sides),
            "rows": rows,
            "errors": rows - self.counts.max(axis=1),
        }
        total = f"{counted(self.errors, 'error')} in {counted(self.nobs, 'row')}"
        return Summary(self.heading(), frame_grid(pl.DataFrame(sides)), "", total)

    def check(self) -> None:
        require(self.classes and self.counts.shape == (2, len(self.classes)), "classes")
        require(0 <= self.column < self._encoding.width and self.nobs > 0, "column")


@dataclass(frozen=True, kw_only=True, repr=False)
class Threshold(Model[ThresholdFit], tag="threshold"):
    """Cuts one column in two, and predicts each side's commonest class, with the fewest errors.

    Of equally good cuts it takes the lowest, on the first such column.

    Returns:
        A fit. Its probabilities are the class shares on each side.

    Examples:
        >>> bh.threshold("class ~ V1 + V2", bh.dataset("biopsy")).tidy()
    """

    capabilities = Capabilities(tasks=("binary", "multiclass"))

    def fit_frame(self, frame: Frame) -> ThresholdFit:
        encoding, classes = encoding_of(frame.blueprint), frame.response
        assert isinstance(classes, Factor)
        points = encoding.points(frame)
        members = [np.flatnonzero(classes.codes == code) for code in range(len(classes.levels))]
        cuts = parallel_map(
            lambda at: _best_cut(encoding.column(points, at), members), range(encoding.width)
        )
        column = max(range(len(cuts)), key=lambda column: cuts[column].right)
        cut = cuts[column].value
        if cut == np.inf and not frame.table.resampled:
            names = listing(f"'{name}'" for name in encoding.names)
            raise DataError(f"There is nowhere to cut: every row has the same value of {names}.")
        above = np.bincount(
            classes.codes[encoding.column(points, column) > cut], minlength=len(members)
        )
        counts = np.array([classes.counts - above, above])
        return ThresholdFit(
            spec=self, training=Training.of(frame), column=column, cut=cut, counts=counts
        )


class _Cut(NamedTuple):
    # The rows that it classifies correctly.
    right: int
    value: float


def _best_cut(values: Floats, members: list[Ints]) -> _Cut:
    ranked = np.sort(values)
    ends = np.flatnonzero(ranked[:-1] < ranked[1:])
    if not len(ends):
        return _Cut(0, np.inf)
    lows = ranked[ends]
    most_below, most_above = np.zeros((2, len(ends)), dtype=np.int64)
    for rows in members:
        below = np.searchsorted(np.sort(values[rows]), lows, side="right")
        np.maximum(most_below, below, out=most_below)
        np.maximum(most_above, len(rows) - below, out=most_above)
    right = most_below + most_above
    low, high = ranked[ends[right.argmax()] :][:2]
    # Between neighbouring floats, the midpoint may round up.
    middle = low / 2 + high / 2
    return _Cut(int(right.max()), float(middle if low <= middle < high else low))


threshold = fit_function(Threshold, "threshold")
