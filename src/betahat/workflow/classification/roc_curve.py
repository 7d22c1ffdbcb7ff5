"""A two-class score at every threshold: the ROC curve, its area, and the cheapest threshold."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Summary
from betahat.core.numbers import format_number
from betahat.core.ranking import Ranked, area_contributions
from betahat.core.result import Result
from betahat.data.factor import Level
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import OpenShare, checked
from betahat.runtime.threads import parallel_map
from betahat.workflow.classification.calibration import Calibration
from betahat.workflow.classification.confusion_table import rates
from betahat.workflow.classification.truth_and_scores import Scored


class _Counts(NamedTuple):
    threshold: Floats
    tp: Array
    fp: Array
    tn: Array
    fn: Array


@dataclass(frozen=True, eq=False, repr=False)
class Roc(Result):
    """A row is called positive where its score is at least the threshold."""

    scored: Scored

    @property
    def classes(self) -> tuple[str, str]:
        """The names of the negative class and the positive one."""
        return self.scored.classes

    @cached_property
    def _ranked(self) -> tuple[Ranked, Ranked]:
        """The positives and the negatives."""
        scored = self.scored
        rank = partial(Ranked.of, scores=scored.scores, weights=scored.weights)
        positives, negatives = parallel_map(rank, [scored.is_positive, ~scored.is_positive])
        return positives, negatives

    @cached_property
    def auc(self) -> float:
        """The chance that a positive outscores a negative, with ties counting half."""
        positives, negatives = self._ranked
        return positives.mean(positives.standings(negatives))

    @cached_property
    def _contributions(self) -> tuple[Floats, Floats]:
        return area_contributions(*self._ranked)[1:]

    @property
    def auc_std_error(self) -> float:
        """By DeLong's method; NaN if a class has one row."""
        return _std_error(*self._contributions)

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """DeLong's confidence interval, cut off at 0 and 1."""
        self._require_spread()
        half = special.ndtri(0.5 + checked("level", level, OpenShare) / 2) * self.auc_std_error
        return max(float(self.auc - half), 0.0), min(float(self.auc + half), 1.0)

    def test(self, other: "Roc", *, paired: bool = True) -> float:
        """DeLong's two-sided p-value for equal areas. Paired curves score the same rows."""
        if not isinstance(other, Roc):
            raise OptionError(f"Expected the result of bh.roc, not a {type(other).__name__}.")
        self._require_spread()
        other._require_spread()
        gap = abs(self.auc - other.auc)
        if not checked("paired", paired, bool):
            return _unpaired_p_value(gap, [self, other])
        if not np.array_equal(self.scored.is_positive, other.scored.is_positive):
            raise DataError(
                "A paired test needs two scores of the same rows, but these curves differ in their "
                "truth. For separate samples, pass paired=False."
            )
        error = _std_error(*map(np.subtract, self._contributions, other._contributions))
        return float(2 * special.ndtr(-gap / error)) if error else float(gap == 0)

    def _require_spread(self) -> None:
        if min(len(ranked.scores) for ranked in self._ranked) < 2:
            raise DataError("The area has no standard error unless each class has two rows.")

    @cached_property
    def _counts(self) -> _Counts:
        """From the highest threshold down. As in pROC, thresholds lie midway between scores."""
        positives, negatives = self._ranked
        distinct = np.union1d(positives.distinct, negatives.distinct)
        lower, upper = distinct[:-1], distinct[1:]
        middle = lower / 2 + upper / 2
        # Neighbouring floats have nothing between them.
        ascending = np.concatenate([[-np.inf], np.where(middle > lower, middle, upper), [np.inf]])
        fn, tn = (ranked.below(ascending)[::-1] for ranked in (positives, negatives))
        return _Counts(ascending[::-1], positives.total - fn, negatives.total - tn, tn, fn)

    @cached_property
    def table(self) -> pl.DataFrame:
        """The counts and every rate, at every threshold that changes them."""
        return pl.DataFrame({**self._counts._asdict(), **rates(*self._counts[1:])})

    @property
    def detection_error(self) -> pl.DataFrame:
        """The detection-error trade-off curve."""
        return self.table.select("threshold", "false_positive_rate", "false_negative_rate")

    @property
    def precision_recall(self) -> pl.DataFrame:
        return self.table.select("threshold", "recall", "precision").drop_nans()

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve, taken in steps."""
        _, tp, fp, _, _ = self._counts
        rises = np.flatnonzero(np.diff(tp)) + 1
        precision = tp[rises] / (tp + fp)[rises]
        return float(np.sum((tp[rises] - tp[rises - 1]) * precision) / tp[-1])

    def costs(
        self, cost_fp: float = 1, cost_fn: float = 1, reward_tp: float = 0, reward_tn: float = 0
    ) -> pl.DataFrame:
        """The mean cost of a row, less any rewards, at each threshold."""
        require_stakes(cost_fp, cost_fn, reward_tp, reward_tn)
        threshold, tp, fp, tn, fn = self._counts
        total = fp * float(cost_fp) + fn * cost_fn - tp * reward_tp - tn * reward_tn
        return pl.DataFrame({"threshold": threshold, "cost": total / (tn[0] + fn[0])})

    def best_threshold(
        self, cost_fp: float = 1, cost_fn: float = 1, reward_tp: float = 0, reward_tn: float = 0
    ) -> float:
        """The cheapest threshold; of several, the middle one. Use it on held-out scores.

        It is infinite if it is cheapest to put every row in one class.
        """
        costs = self.costs(cost_fp, cost_fn, reward_tp, reward_tn)["cost"].to_numpy()
        cheapest = np.flatnonzero(costs <= costs.min() + 1e-13 * np.abs(costs).max())
        return float(self._counts.threshold[cheapest[len(cheapest) // 2]])

    def calibration(self, bins: int = 10) -> Calibration:
        """If the scores are probabilities, how well they came true."""
        return Calibration.of(self.scored, bins)

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        error = self.auc_std_error
        low, high = (np.nan, np.nan) if np.isnan(error) else self.auc_interval()
        positives, negatives = (len(ranked.scores) for ranked in self._ranked)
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


def _std_error(*by_class: Floats) -> float:
    if min(map(len, by_class)) < 2:
        return np.nan
    return float(np.sqrt(sum(np.square(c).sum() * len(c) / (len(c) - 1) for c in by_class)))


def _unpaired_p_value(gap: float, curves: list[Roc]) -> float:
    """A t test with Welch's degrees of freedom."""
    variances = np.square([curve.auc_std_error for curve in curves])
    if not variances.any():
        return float(gap == 0)
    sizes = np.array([len(curve.scored.scores) for curve in curves])
    df = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return float(2 * special.stdtr(df, -gap / np.sqrt(variances.sum())))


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
    """How well a score tells two classes apart. A higher score always means the positive class.

    That is the second of the truth's levels, unless `positive` names a class.
    """
    scored = Scored.read(truth, score, positive, weights)
    # Most is computed later, and by then the caller's memory may hold something else.
    return Roc(replace(scored, scores=scored.scores.copy()))
