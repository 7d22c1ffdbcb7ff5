"""Whether predicted probabilities come true as often as they say."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Prediction
from betahat.core.result import Result
from betahat.core.scores import SCORES, Truth
from betahat.data.factor import Factor, Level
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.records import Count, checked
from betahat.workflow.classification.truth_and_scores import Scored

_NORMAL_975 = 1.959963984540054


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    # The names of the negative class and the positive one.
    classes: tuple[str, str]
    # A row per bin: `predicted, observed, conf_low, conf_high, count`.
    table: pl.DataFrame
    brier: float
    log_loss: float

    @classmethod
    def of(cls, scored: Scored, bins: int) -> "Calibration":
        p, outcomes = scored.scores, scored.is_positive
        if p.min() < 0 or p.max() > 1:
            raise DataError(
                f"Probabilities lie between 0 and 1, but these run from {p.min():.4g} to "
                f"{p.max():.4g}. Use predict(type='response')."
            )
        truth = Truth("truth", Factor(outcomes.astype(np.int32), scored.classes), scored.weights)
        prediction = Prediction(np.column_stack([1 - p, p]))
        brier, log_loss = (
            SCORES[s].compute(truth, prediction).value for s in ("brier", "log_loss")
        )
        return cls(scored.classes, _bins(scored, checked("bins", bins, Count)), brier, log_loss)

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"brier": self.brier, "log_loss": self.log_loss})

    def summary(self) -> Summary:
        title = f"Calibration of the probability of {self.classes[1]}"
        return Summary(title, "", frame_grid(self.table), "", frame_grid(self.glance()))


def _bins(scored: Scored, count: int) -> pl.DataFrame:
    """Bins of about equal size. Equal probabilities share one."""
    p, count = scored.scores, min(count, len(scored.scores))
    weights = np.ones(len(p)) if scored.weights is None else scored.weights
    edges = np.unique(np.sort(p)[len(p) * np.arange(1, count) // count])
    bins = np.searchsorted(edges, p, side="right")
    sums = [np.bincount(bins, weights * x) for x in (1, weights, p, scored.is_positive)]
    filled = sums[0] > 0
    total, squares, predicted, observed = (values[filled] for values in sums)
    low, high = _wilson_interval(observed / total, total**2 / squares)
    return pl.DataFrame(
        {
            "predicted": predicted / total,
            "observed": observed / total,
            "conf_low": low,
            "conf_high": high,
            "count": np.bincount(bins)[filled],
        }
    )


def _wilson_interval(share: Floats, size: Floats) -> tuple[Floats, Floats]:
    pull = _NORMAL_975**2 / size
    middle, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return np.clip((middle - half) / (1 + pull), 0, share), np.clip(
        (middle + half) / (1 + pull), share, 1
    )


def calibration(
    truth: Any,
    probability: Any,
    bins: int = 10,
    *,
    positive: Level | None = None,
    weights: Any = None,
) -> Calibration:
    """The positive class's predicted and observed shares by bin, and the Brier and log scores."""
    return Calibration.of(Scored.read(truth, probability, positive, weights), bins)
