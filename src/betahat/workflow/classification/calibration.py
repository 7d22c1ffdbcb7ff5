"""Whether predicted probabilities come true as often as they say: the reliability diagram (Murphy
and Winkler 1977), with Wilson's (1927) intervals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.ranking import Ranking
from betahat.core.result import Result
from betahat.core.scores import surprise
from betahat.data.factor import Level
from betahat.data.result_table import ResultTable
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.folding import folded
from betahat.runtime.records import Count, checked
from betahat.runtime.threads import row_ranges, serial_blas
from betahat.workflow.classification.truth_and_scores import BLOCK_ROWS, Scored

_NORMAL_975 = 1.959963984540054


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    # The names of the negative class and the positive one.
    classes: tuple[str, str]
    # A row per bin: `predicted, observed, conf_low, conf_high, count`.
    table: pl.DataFrame
    brier: float
    log_loss: float

    _documented = "table brier log_loss"
    _plots = "`calibration`"

    @classmethod
    def of(cls, scored: Scored, bins: int) -> "Calibration":
        bins, ranking = checked("bins", bins, Count), scored.ranking
        p, total = ranking.distinct, sum(ranking.totals)
        if p[0] < 0 or p[-1] > 1:
            raise DataError(
                f"Probabilities lie between 0 and 1, but these run from {p[0]:.4g} to "
                f"{p[-1]:.4g}. Use predict(type='response')."
            )

        def losses(part: tuple[int, int]) -> Floats:
            at = slice(*part)
            given = np.concatenate([1 - p[at], p[at]])
            weights = np.concatenate([of_class[at] for of_class in ranking.weights])
            return np.array([weights @ (1 - given) ** 2, weights @ surprise(given)])

        with serial_blas:
            brier, log_loss = folded(losses, row_ranges(len(p), BLOCK_ROWS), np.add) / total
        return cls(scored.classes, _bins(ranking, bins), float(brier), float(log_loss))

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"brier": self.brier, "log_loss": self.log_loss})

    def summary(self) -> Summary:
        title = f"Calibration of the probability of {self.classes[1]}"
        return Summary(title, "", frame_grid(self.table), "", frame_grid(self.glance()))


def _bins(ranking: Ranking, count: int) -> pl.DataFrame:
    """Bins of about equal size. Equal probabilities share one."""
    height = len(ranking.is_positive)
    count, rows_up_to = min(count, height), np.cumsum(np.add(*ranking.rows))
    starts = np.unique(np.searchsorted(rows_up_to, height * np.arange(count) // count, "right"))
    rows, total, squares = (
        sum(np.add.reduceat(of_class, starts) for of_class in amounts)
        for amounts in (ranking.rows, ranking.weights, ranking.squared_weights)
    )
    predicted = np.add.reduceat(np.add(*ranking.weights) * ranking.distinct, starts)
    observed = np.add.reduceat(ranking.weights.positives, starts)
    sums = np.array([rows, total, squares, predicted, observed])
    rows, total, squares, predicted, observed = sums[:, sums[1] > 0]
    low, high = _wilson_interval(observed / total, total**2 / squares)
    return ResultTable(
        {
            "predicted": predicted / total,
            "observed": observed / total,
            "conf_low": low,
            "conf_high": high,
            "count": rows.astype(np.int64),
        }
    )


def _wilson_interval(share: Floats, size: Floats) -> tuple[Floats, Floats]:
    pull = _NORMAL_975**2 / size
    middle, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (middle - half) / (1 + pull), (middle + half) / (1 + pull)
    return np.clip(low, 0, share), np.clip(high, share, 1)


def calibration(
    truth: Any,
    probability: Any,
    bins: int = 10,
    *,
    positive: Level | None = None,
    weights: Any = None,
) -> Calibration:
    """How well predicted probabilities came true.

    Args:
        probability: That of the positive class, for each row.
        weights: One for each row.

    Returns:
        The predicted and observed shares by bin in `table`, and the Brier and log scores.

    Examples:
        >>> bh.calibration([0, 0, 1, 0, 1, 1], [0.1, 0.2, 0.4, 0.6, 0.7, 0.9], bins=2).table
    """
    return Calibration.of(Scored.read(truth, probability, positive, weights), bins)
