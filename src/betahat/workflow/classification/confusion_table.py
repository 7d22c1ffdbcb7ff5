"""Predicted classes against true ones, and the rates that follow from the counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.data.factor import Factor, Level
from betahat.descriptive.crosstab import cross_tally
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, listing
from betahat.workflow.classification.truth_and_scores import (
    Values,
    as_labels,
    positive_code,
    read_rows,
)

_MOST_CLASSES = 5_000
_AVERAGED = ("precision", "recall", "specificity", "fdr", "false_omission_rate", "f1")


class TwoByTwo(NamedTuple):
    """The true and false positives and negatives of some tables."""

    tp: Array
    fp: Array
    tn: Array
    fn: Array

    def rate(self, name: str) -> Floats:
        """One of `RATES`; NaN where its denominator is zero."""
        with np.errstate(invalid="ignore"):
            return RATES[name](*self)


RATES: dict[str, Callable[[Array, Array, Array, Array], Floats]] = {
    "recall": lambda tp, fp, tn, fn: tp / (tp + fn),
    "specificity": lambda tp, fp, tn, fn: tn / (tn + fp),
    "false_positive_rate": lambda tp, fp, tn, fn: fp / (tn + fp),
    "false_negative_rate": lambda tp, fp, tn, fn: fn / (tp + fn),
    "precision": lambda tp, fp, tn, fn: tp / (tp + fp),
    "fdr": lambda tp, fp, tn, fn: fp / (tp + fp),
    "false_omission_rate": lambda tp, fp, tn, fn: fn / (tn + fn),
    "accuracy": lambda tp, fp, tn, fn: (tp + tn) / (tp + fp + tn + fn),
    "f1": lambda tp, fp, tn, fn: 2 * tp / (2 * tp + fp + fn),
}


@dataclass(frozen=True, eq=False, repr=False)
class Confusion(Result):
    """The rates are those of the positive class. Without one, they are means over the classes."""

    classes: tuple[str, ...]
    # A row per true class and a column per predicted one.
    counts: Array
    positive: str | None
    weighted: bool = False

    _documented = "counts table by_class accuracy precision recall specificity f1 kappa"
    _plots = "`confusion`"

    @classmethod
    def of(
        cls, truth: Factor, predicted: Factor, weights: Floats | None, positive: Level | None = None
    ) -> "Confusion":
        """The factors share their levels."""
        cells = cross_tally(truth, predicted, weights)[1:, 1:]
        has_one = len(cells) == 2 or positive is not None
        name = truth.names[positive_code(truth, positive)] if has_one else None
        counts = cells.astype(np.int64 if weights is None else np.float64)
        return cls(truth.names, counts, name, weights is not None)

    @property
    def table(self) -> pl.DataFrame:
        """A row per true class, and a column per predicted one."""
        label = "truth"
        while label in self.classes:
            label = f".{label}"
        by_prediction = dict(zip(self.classes, self.counts.T, strict=True))
        return pl.DataFrame({label: self.classes, **by_prediction})

    @cached_property
    def by_class(self) -> pl.DataFrame:
        """The rates of each class against the rest."""
        tp = self.counts.diagonal()
        fp, fn = self.counts.sum(axis=0) - tp, self.counts.sum(axis=1) - tp
        against_rest = TwoByTwo(tp, fp, self.counts.sum() - tp - fp - fn, fn)
        rates = {name: against_rest.rate(name) for name in _AVERAGED}
        return pl.DataFrame({"class": self.classes, "count": tp + fn, **rates})

    def _rate(self, name: str) -> float:
        values = self.by_class[name].to_numpy()
        if self.positive is not None:
            return float(values[self.classes.index(self.positive)])
        # A class that is never predicted has no precision, and must not raise the mean by it.
        return float(np.nan_to_num(values, nan=float(name == "fdr")).mean())

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / self.counts.sum())

    @property
    def precision(self) -> float:
        """Of those called positive, the share that are."""
        return self._rate("precision")

    @property
    def recall(self) -> float:
        """Of the positives, the share called so: the sensitivity."""
        return self._rate("recall")

    @property
    def specificity(self) -> float:
        """Of the negatives, the share called so."""
        return self._rate("specificity")

    @property
    def fdr(self) -> float:
        """Of those called positive, the share that are not: the false discovery rate."""
        return self._rate("fdr")

    @property
    def false_omission_rate(self) -> float:
        """Of those called negative, the share that are not."""
        return self._rate("false_omission_rate")

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return self._rate("f1")

    @property
    def kappa(self) -> float:
        """Cohen's: how much of the way from chance agreement to full agreement."""
        shares = self.counts / self.counts.sum()
        chance = float(shares.sum(axis=0) @ shares.sum(axis=1))
        return (self.accuracy - chance) / (1 - chance) if chance < 1 else np.nan

    def tidy(self) -> pl.DataFrame:
        return self.by_class

    def glance(self) -> pl.DataFrame:
        names = ("accuracy", *_AVERAGED, "kappa")
        return pl.DataFrame({name: getattr(self, name) for name in names})

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, **super().tables()}

    def summary(self) -> Summary:
        cells = "Weights" if self.weighted else "Rows"
        rest = Summary(frame_grid(self.by_class), "", "Means over the classes:")
        return Summary(
            f"{cells} by true class (down) and predicted class (across)",
            frame_grid(self.table),
            "",
            rest if self.positive is None else f"Positive class: {self.positive}",
            frame_grid(self.glance()),
        )


def confusion(
    truth: Any, predicted: Any, *, positive: Level | None = None, weights: Any = None
) -> Confusion:
    """Count predicted classes against true ones.

    Args:
        predicted: A class for each row. With two classes it may be logical, as `probability > 0.5`.
        weights: One for each row.

    Returns:
        The counts, and the positive class's rates or, without one, their means over the classes.

    Examples:
        >>> bh.confusion(["no", "no", "yes", "yes"], ["no", "yes", "yes", "yes"]).precision
    """
    actual, predicted, weights = read_rows(truth, "predicted", predicted, weights)
    guessed = _as_classes_of(actual, predicted, positive)
    known = set(actual.names)
    new = [
        level
        for level, name in zip(guessed.levels, guessed.names, strict=True)
        if name not in known
    ]
    if len(new) == len(guessed.levels) or any(isinstance(level, float) for level in new):
        raise DataError(
            f"The predictions ({listing(guessed.names, 4)}) are not the truth's classes "
            f"({listing(actual.names, 4)}). Use predict(type='class')."
        )
    levels = [*actual.levels, *new]
    if len(levels) > _MOST_CLASSES:
        raise DataError(f"There are {len(levels):,} classes, past the limit of {_MOST_CLASSES:,}.")
    return Confusion.of(actual.with_levels(levels), guessed.with_levels(levels), weights, positive)


def _as_classes_of(truth: Factor, predicted: Values, positive: Level | None) -> Factor:
    """Logical predictions say whether a row is positive, and so do 0 and 1 for a logical truth."""
    guessed = as_labels(predicted)
    is_logical = all(isinstance(level, bool) for level in guessed.levels)
    if is_logical and len(truth.levels) == 2 and not truth.is_logical:
        code = positive_code(truth, positive)
        meant = [truth.levels[code if level else 1 - code] for level in guessed.levels]
        return Factor(guessed.codes, tuple(meant))
    if truth.is_logical and set(guessed.names) <= {"0", "1"}:
        return Factor(guessed.codes, tuple(name == "1" for name in guessed.names))
    return guessed
