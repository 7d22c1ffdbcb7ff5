"""A fitted boosted model."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.numbers import format_number
from betahat.core.prediction import PredictionType, typed_predict
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import counted
from betahat.runtime.records import Range, checked, require
from betahat.trees.fit import TreesFit
from betahat.trees.leafwise import losses
from betahat.trees.leafwise.losses import LOSSES, Family
from betahat.trees.nodes import Ensemble


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BoostFit(TreesFit, tag="boost.fit"):
    """What `boost` gives.

    Examples:
        >>> bh.boost("medv ~ .", bh.dataset("Boston"), rounds=50).history
    """

    family: Family
    # The scores before the first tree, one for each tree of a round.
    start: Floats
    # After each round that was tried: the mean loss on the training rows and on those held out.
    losses: Floats
    # For each output.
    trees_per_round: int = 1

    predict_options = ("rounds",)
    _documented = "family rounds history"
    _plots = "`error` by round"

    @property
    def rounds(self) -> int:
        """The rounds that the model keeps."""
        return self.n_trees // (self.outputs * self.trees_per_round)

    @property
    def history(self) -> pl.DataFrame:
        """A row per round that was tried: `round, train_loss, held_out_loss`."""
        columns = dict(zip(("train_loss", "held_out_loss"), self.losses.T, strict=True))
        rounds = np.arange(1, len(self.losses) + 1)
        return pl.DataFrame({"round": rounds, **columns}, nan_to_null=True)

    @property
    def outputs(self) -> int:
        return len(self.start)

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        rounds: int | None = None,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            rounds: Use only the first so many.

        Examples:
            >>> bh.boost("medv ~ .", bh.dataset("Boston"), rounds=50).predict(rounds=10)
        """
        return super().predict(data, type, rounds=rounds, **options)

    def _link(self, frame: Frame, rounds: int | None = None) -> Floats:
        scores = self._scores(self._totals(self._first(rounds), frame), frame.offset)
        return scores if self.outputs > 1 else scores[:, 0]

    def _predict(self, frame: Frame, rounds: int | None = None) -> Floats:
        return self.from_totals(self._totals(self._first(rounds), frame), frame.offset)

    def from_totals(self, totals: Floats, offset: Floats | None) -> Floats:
        return self._as_prediction(losses.means(self.family, self._scores(totals, offset)))

    def additive_scale(self, totals: Floats) -> Floats:
        return self._scores(totals, None)

    def _first(self, rounds: int | None) -> Ensemble:
        if rounds is None:
            return self.ensemble
        kept = checked("rounds", rounds, Annotated[int, Range(1, at_most=self.rounds)])
        return self.ensemble.trees(0, kept * self.outputs * self.trees_per_round)

    def _scores(self, totals: Floats, offset: Floats | None) -> Floats:
        return totals + self.start if offset is None else totals + self.start + offset[:, None]

    def _node_predictions(self, means: Floats) -> Floats:
        """A boosting tree gives a change of score, even for classes."""
        return means[:, 0]

    def glance(self) -> pl.DataFrame:
        scores = self.history[self.rounds - 1].drop("round")
        return pl.DataFrame({"nobs": self.nobs, "rounds": self.rounds}).hstack(scores)

    def brief(self) -> Summary:
        training, held_out = self.losses[self.rounds - 1]
        stopped = not np.isnan(held_out)
        return Summary(
            self.heading(),
            f"Boosted trees, {self.family} family: {counted(self.rounds, 'round')}"
            + (f", the best of {len(self.losses):,} on held-out rows" if stopped else ""),
            f"{LOSSES[self.family].name.capitalize()}: {format_number(training)} in training"
            + (f", {format_number(held_out)} held out" if stopped else ""),
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return {**super().tables(), "history": self.history}

    def check(self) -> None:
        self._check_trees(classes=0)
        classes = len(self.classes or ())
        require(self.start.shape == (classes if classes > 2 else 1,), "starting scores")
        require((self.family == "multinomial") == (classes > 2), "family")
        require(classes != 2 or self.family == "binomial", "family")
        require(self.trees_per_round >= 1, "rounds")
        require(self.losses.shape[1:] == (2,) and len(self.losses) >= self.rounds >= 1, "losses")
