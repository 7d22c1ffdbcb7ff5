"""A two-class score at every threshold: the ROC curve, its area with the variance of DeLong, DeLong
and Clarke-Pearson (1988), and the cheapest threshold."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Summary
from betahat.core.numbers import format_number
from betahat.core.ranking import Ranking
from betahat.core.result import Result
from betahat.data.factor import Level
from betahat.numerics.tails import t_tails
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import OpenShare, checked
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.workflow.classification.calibration import Calibration
from betahat.workflow.classification.confusion_table import RATES, TwoByTwo
from betahat.workflow.classification.truth_and_scores import BLOCK_ROWS, Scored


@dataclass(frozen=True, eq=False, repr=False)
class Roc(Result):
    """A row is called positive where its score is at least the threshold."""

    scored: Scored
    # If the scores were made comparable between folds, the curve of the probabilities themselves.
    pooled: "Roc | None" = None

    _documented = (
        "auc auc_interval test table detection_error precision_recall average_precision costs "
        "best_threshold calibration gains"
    )
    _plots = "`roc`, `precision_recall`, `det`, `gain`, `lift`, `cost`, `calibration`"

    @property
    def classes(self) -> tuple[str, str]:
        """The names of the negative class and the positive one."""
        return self.scored.classes

    @property
    def _ranking(self) -> Ranking:
        return self.scored.ranking

    @property
    def auc(self) -> float:
        """The chance that a positive outscores a negative, with ties counting half."""
        return self._ranking.area

    @cached_property
    def auc_std_error(self) -> float:
        """By DeLong's method; NaN if a class has one row."""
        by_class = zip(self._ranking.influences, self._ranking.squared_weights, strict=True)
        return self._std_error([np.einsum("i,i,i", each, each, n) for each, n in by_class])

    def _std_error(self, squares: Iterable[float]) -> float:
        """From the sum of each class's squared contributions."""
        sizes = self._ranking.class_sizes
        if min(sizes) < 2:
            return np.nan
        return float(sum(s * n / (n - 1) for s, n in zip(squares, sizes, strict=True)) ** 0.5)

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The two ends of DeLong's confidence interval, cut off at 0 and 1.

        Examples:
            >>> bh.roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6]).auc_interval(0.9)
        """
        self._require_spread()
        half = special.ndtri(0.5 + checked("level", level, OpenShare) / 2) * self.auc_std_error
        return max(float(self.auc - half), 0.0), min(float(self.auc + half), 1.0)

    def test(self, other: "Roc", *, paired: bool = True) -> float:
        """DeLong's two-sided p-value for equal areas.

        Args:
            other: Another curve.
            paired: Whether both score the same rows.

        Examples:
            >>> biopsy = bh.dataset("biopsy")
            >>> bh.roc(biopsy["class"], biopsy["V1"]).test(bh.roc(biopsy["class"], biopsy["V2"]))
        """
        if not isinstance(other, Roc):
            raise OptionError(f"Expected the result of bh.roc, not a {type(other).__name__}.")
        self._require_spread()
        other._require_spread()
        gap = abs(self.auc - other.auc)
        if not checked("paired", paired, bool):
            return _unpaired_p_value(gap, [self, other])
        if not np.array_equal(self._ranking.is_positive, other._ranking.is_positive):
            raise DataError(
                "A paired test needs two scores of the same rows, but these curves differ in their "
                "truth. For separate samples, pass paired=False."
            )
        gaps = np.subtract(*parallel_map(lambda roc: roc._ranking.contributions, [self, other]))
        error = self._std_error(np.bincount(self._ranking.is_positive, gaps**2))
        return float(2 * special.ndtr(-gap / error)) if error else float(gap == 0)

    def _require_spread(self) -> None:
        if min(self._ranking.class_sizes) < 2:
            raise DataError("The area has no standard error unless each class has two rows.")

    @cached_property
    def thresholds(self) -> Floats:
        """From the highest down. As in pROC, they lie midway between scores."""
        if self.pooled is not None:
            # The threshold on the probabilities that calls about as many rows positive.
            own, theirs = (
                np.append(0, np.add(*roc._ranking.rows)[::-1].cumsum())
                for roc in (self, self.pooled)
            )
            nearest = np.interp(own, theirs, np.arange(len(theirs))).round().astype(np.int64)
            return self.pooled.thresholds[nearest]
        descending = self._ranking.distinct[::-1]
        upper, lower = descending[:-1], descending[1:]
        middle = lower / 2 + upper / 2
        # Neighbouring floats have nothing between them.
        return np.concatenate([[np.inf], np.where(middle > lower, middle, upper), [-np.inf]])

    @cached_property
    def counts(self) -> TwoByTwo:
        """At each threshold."""

        def above_and_below(weights: Floats) -> tuple[Array, Array]:
            kind = np.int64 if self._ranking.row_weights is None else np.float64
            above = np.zeros(len(weights) + 1, dtype=kind)
            above[1:] = weights[::-1]
            return np.cumsum(above, out=above), above[-1] - above

        (fp, tn), (tp, fn) = parallel_map(above_and_below, self._ranking.weights)
        return TwoByTwo(tp, fp, tn, fn)

    def _rates(self, *names: str) -> dict[str, Floats]:
        counts, rates = self.counts, {name: np.empty(len(self.thresholds)) for name in names}

        def fill(part: tuple[int, int]) -> None:
            some = TwoByTwo(*(cells[slice(*part)].astype(np.float64) for cells in counts))
            for name, values in rates.items():
                values[slice(*part)] = some.rate(name)

        parallel_map(fill, row_ranges(len(self.thresholds), BLOCK_ROWS // 4))
        return rates

    @cached_property
    def table(self) -> pl.DataFrame:
        """The counts and every rate, at every threshold that changes them."""
        columns = self.counts._asdict() | self._rates(*RATES)
        return pl.DataFrame({"threshold": self.thresholds, **columns})

    @property
    def detection_error(self) -> pl.DataFrame:
        """The detection-error trade-off curve."""
        rates = self._rates("false_positive_rate", "false_negative_rate")
        return pl.DataFrame({"threshold": self.thresholds, **rates})

    @property
    def precision_recall(self) -> pl.DataFrame:
        rates = self._rates("recall", "precision")
        return pl.DataFrame({"threshold": self.thresholds, **rates}).drop_nans()

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve, taken in steps."""
        return self._ranking.average_precision

    @property
    def gains(self) -> pl.DataFrame:
        """At each threshold, the `share` of rows that is called positive, the share of the
        positives that is among them (`gain`), and the ratio of the two (`lift`).
        """
        tp, fp, _, _ = self.counts
        share, gain = (tp + fp)[1:] / (tp + fp)[-1], tp[1:] / tp[-1]
        table = pl.DataFrame({"threshold": self.thresholds[1:], "share": share, "gain": gain})
        return table.with_columns(lift=table["gain"] / table["share"]).drop_nans()

    def costs(
        self, cost_fp: float = 1, cost_fn: float = 1, reward_tp: float = 0, reward_tn: float = 0
    ) -> pl.DataFrame:
        """A table of the mean cost of a row, less any rewards, at each threshold.

        Examples:
            >>> bh.roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6]).costs(cost_fn=5)
        """
        require_stakes(cost_fp, cost_fn, reward_tp, reward_tn)
        tp, fp, tn, fn = self.counts
        total = fp * float(cost_fp) + fn * cost_fn - tp * reward_tp - tn * reward_tn
        return pl.DataFrame({"threshold": self.thresholds, "cost": total / (tn[0] + fn[0])})

    def best_threshold(
        self, cost_fp: float = 1, cost_fn: float = 1, reward_tp: float = 0, reward_tn: float = 0
    ) -> float:
        """The cheapest threshold; of several, the middle one. Use it on held-out scores.

        It is infinite if it is cheapest to put every row in one class.

        Examples:
            >>> bh.roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6]).best_threshold(cost_fn=5)
        """
        costs = self.costs(cost_fp, cost_fn, reward_tp, reward_tn)["cost"].to_numpy()
        cheapest = np.flatnonzero(costs <= costs.min() + 1e-13 * np.abs(costs).max())
        return float(self.thresholds[cheapest[len(cheapest) // 2]])

    def calibration(self, bins: int = 10) -> Calibration:
        """If the scores are probabilities, how well they came true.

        Examples:
            >>> bh.roc([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]).calibration(bins=2)
        """
        return Calibration.of((self.pooled or self).scored, bins)

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        error = self.auc_std_error
        low, high = (np.nan, np.nan) if np.isnan(error) else self.auc_interval()
        negatives, positives = self._ranking.class_sizes
        area = {"auc": self.auc, "std_error": error, "conf_low": low, "conf_high": high}
        sizes = {"positives": positives, "negatives": negatives}
        return pl.DataFrame({**area, "average_precision": self.average_precision, **sizes})

    def summary(self) -> Summary:
        row = self.glance().row(0, named=True)
        auc, low, high, precision = (
            format_number(row[name])
            for name in ("auc", "conf_low", "conf_high", "average_precision")
        )
        return Summary(
            f"ROC curve. Positive class: {self.classes[1]} ({row['positives']:,} rows), "
            f"against {self.classes[0]} ({row['negatives']:,})",
            f"Area under the curve: {auc} (95% interval by DeLong's method: {low} to {high})",
            f"Average precision: {precision}",
            "The score ranks the classes the wrong way round." if row["conf_high"] < 0.5 else None,
        )


def _unpaired_p_value(gap: float, curves: list[Roc]) -> float:
    """A t test with Welch's degrees of freedom."""
    variances = np.square([curve.auc_std_error for curve in curves])
    if not variances.any():
        return float(gap == 0)
    sizes = np.array([len(curve.scored.ranking.is_positive) for curve in curves])
    df = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return float(t_tails(np.array([gap / np.sqrt(variances.sum())]), df)[0])


def require_stakes(cost_fp: float, cost_fn: float, reward_tp: float, reward_tn: float) -> None:
    given = {"cost_fp": cost_fp, "cost_fn": cost_fn, "reward_tp": reward_tp, "reward_tn": reward_tn}
    for name, value in given.items():
        if not np.isfinite(checked(name, value, float)):
            raise OptionError(f"{name} must be finite, not {value}.")
    stakes = (cost_fp + reward_tn, cost_fn + reward_tp)
    if min(stakes) < 0 or max(stakes) == 0:
        raise OptionError(
            "With these costs and rewards, being right is worth no more than being wrong. "
            "Give both costs and rewards as positive amounts."
        )


def roc(truth: Any, score: Any, *, positive: Level | None = None, weights: Any = None) -> Roc:
    """How well a score tells two classes apart: the ROC curve.

    Args:
        score: One for each row. A higher score always means the positive class.
        weights: One for each row.

    Returns:
        The curve, with its area as `auc` and every rate at every threshold in `table`.

    Examples:
        >>> biopsy = bh.dataset("biopsy")
        >>> bh.roc(biopsy["class"], biopsy["V1"]).auc
    """
    return Roc(Scored.read(truth, score, positive, weights))
