"""Prediction intervals and sets of classes from held-out errors.

This is cross-conformal prediction (Vovk 2015, "Cross-conformal predictors"), around the model that
is fitted to all the rows. Errors are divided by their predicted size (Lei, G'Sell, Rinaldo,
Tibshirani and Wasserman 2018, "Distribution-free predictive inference for regression"). A set holds
the classes that are probable enough (Sadinle, Lei and Wasserman 2019, "Least ambiguous set-valued
classifiers with bounded error levels").
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.conformal import ConformalScores
from betahat.core.display import Summary
from betahat.core.fit import Fit
from betahat.core.folds import FoldsOption, role_codes
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Data, Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, warn
from betahat.runtime.records import OpenShare, Seed, checked, require
from betahat.runtime.seeds import generator
from betahat.workflow.resampling.cross_validation import Validation, validate
from betahat.workflow.resampling.plan import plan_validation
from betahat.workflow.uncertainty.spread import learn_spread, predicted_spread
from betahat.workflow.wrappers import CompositeFit, Composition, in_response_units

# More would hardly move a quantile, and would slow the fit and swell its file.
_MOST_ROWS = 20_000
# With fewer, each tail is too thin to be measured by itself, and intervals are symmetric.
_ROWS_FOR_SKEW = 400


@dataclass(frozen=True, eq=False, kw_only=True)
class _SortedScores(ConformalScores):
    # Ascending.
    scores: Floats
    # How many independent scores they are worth.
    count: float

    def lower_quantile(self, tail: float) -> float:
        """A new score falls below this with a chance of at most `tail`."""
        share = tail - (1 - tail) / self.count
        if share < -1e-12:
            warn(
                "There were too few held-out rows or groups for this level, so nothing is ruled "
                "out. Ask for a lower level."
            )
            return -np.inf
        return float(self.scores[math.floor(share * len(self.scores) + 1e-9)])

    def check(self) -> None:
        require(self.scores.ndim == 1 and len(self.scores) and self.count > 0, "conformal scores")
        require((np.diff(self.scores) >= 0).all(), "conformal scores")


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledErrors(_SortedScores, tag="Conformal.errors"):
    """The scores are held-out errors, each divided by its predicted size."""

    # Predicts that size. None if it is the same everywhere.
    spread: Fit | None = None

    def predict(self, fit: Fit, data: Data, type: str | None, **options: Any) -> pl.DataFrame:
        if type not in (None, "response"):
            raise OptionError(
                f"This fit predicts numbers, so it has no type={type!r} with a level. "
                "Ask for interval='prediction' alone."
            )
        del options["interval"]
        tail = (1 - checked("level", options.pop("level", 0.95), OpenShare)) / 2
        table = fit.table_or_training(data)
        means = fit.predict(table, "response", **options)
        sizes = 1.0 if self.spread is None else predicted_spread(self.spread, table, means)
        low = self.lower_quantile(tail)
        mirrored = replace(self, scores=-self.scores[::-1])
        high = np.inf if np.isinf(low) else -mirrored.lower_quantile(tail)
        columns = {"fit": means, "lower": means + low * sizes, "upper": means + high * sizes}
        return pl.DataFrame(columns, nan_to_null=True)

    def check(self) -> None:
        super().check()
        require(self.spread is None or self.spread.classes is None, "spread")


@dataclass(frozen=True, eq=False, kw_only=True)
class TrueClassProbabilities(_SortedScores, tag="Conformal.probabilities"):
    """The scores are the held-out probabilities of the classes that came true."""

    def predict(self, fit: Fit, data: Data, type: str | None, **options: Any) -> pl.DataFrame:
        if options.pop("interval", None):
            raise OptionError("Classes have no prediction interval. Ask for type='set'.")
        least = self.lower_quantile(1 - checked("level", options.pop("level", 0.95), OpenShare))
        probabilities = fit.predict(data, "prob", **options)
        shares = probabilities.to_numpy()
        # The most probable class is always in, so that no set is empty.
        inside = shares >= np.minimum(least, shares.max(axis=1, keepdims=True))
        gaps = np.flatnonzero(np.isnan(shares[:, 0]))
        columns = map(pl.Series, probabilities.columns, inside.T)
        return pl.DataFrame([column.scatter(gaps, None) for column in columns])


def conformal_scores(fit: Fit, validation: Validation, seed: int) -> ConformalScores | None:
    """For the fit of a validated spec. None unless it gives means of numbers, or probabilities."""
    study, truth, values = validation.study, validation.truth, validation.held_out[0].values
    if values is None or truth.kind in ("survival", "trials"):
        return None
    rows = np.arange(len(values))
    if len(rows) > _MOST_ROWS:
        rows = np.sort(generator(seed, "conformal").choice(rows, _MOST_ROWS, replace=False))
    table = study.table.take(np.arange(study.table.height)[study.scored][rows])
    if isinstance(truth.values, Factor):
        kept = _recent(table)
        given = values[rows, truth.values.codes[rows]][kept]
        count = _effective_count(given, table.take(kept))
        return TrueClassProbabilities(scores=np.sort(given), count=count)
    means, actual = (in_response_units(fit, each[rows]) for each in (values, truth.values))
    spread, scored, sizes = learn_spread(fit.blueprint, table, means, actual - means, seed)
    kept = _recent(table.take(scored))
    errors = ((actual - means)[scored] / sizes)[kept]
    count = _effective_count(errors, table.take(scored[kept]))
    if count < _ROWS_FOR_SKEW:
        errors, count = np.append(errors, -errors), 2 * count + 1
    return ScaledErrors(scores=np.sort(errors), count=count, spread=spread)


def _recent(table: Table) -> Ints:
    """In time order, the later half of the rows, which the future is more like. Otherwise all."""
    if table.time is None or table.height < _ROWS_FOR_SKEW / 2:
        return np.arange(table.height)
    moments = role_codes(table, table.time, "time")
    return np.flatnonzero(moments >= np.median(moments))


def _effective_count(scores: Floats, table: Table) -> float:
    """Their number over the design effect of their ranks, since the rows of a group err alike."""
    if table.groups is None:
        return float(len(scores))
    ranks = np.argsort(np.argsort(scores)) - (len(scores) - 1) / 2
    by_group = np.bincount(role_codes(table, table.groups, "groups"), ranks)
    design_effect = np.square(by_group).sum() / max(np.square(ranks).sum(), 1)
    return len(scores) / max(float(design_effect), 1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ConformalFit(CompositeFit, tag="Conformal.fit"):
    @property
    def bands(self) -> tuple[str, ...]:
        return ("prediction",) if self.classes is None else ()

    def own_summary(self) -> Summary:
        if not isinstance(self.conformal, ScaledErrors):
            return Summary("Sets of classes come from held-out probabilities.")
        width = "is constant" if self.conformal.spread is None else "varies with the predictors"
        return Summary(f"Prediction intervals come from held-out errors. Their width {width}.")


@dataclass(frozen=True, repr=False)
class Conformal(Composition[ConformalFit], tag="Conformal"):
    """A model with intervals or sets that hold a new row's response as often as they say.

    They rest on the errors of held-out predictions, so give `fit` the `groups` or `time` of your
    rows.

    Returns:
        A fit that takes `predict(data, interval="prediction", level=0.95)`, or for classes
        `predict(data, type="set", level=0.95)`, a table of booleans.

    Examples:
        >>> bh.Conformal(bh.LM("medv ~ .")).fit(bh.dataset("Boston")).predict(interval="prediction")
    """

    spec: Spec[Any]
    folds: FoldsOption = 10
    seed: Seed = 0

    @property
    def capabilities(self) -> Capabilities:
        can = self.spec.capabilities
        tasks = tuple(task for task in can.tasks if task not in ("survival", "trials"))
        return replace(can, tasks=tasks, path=None, batches=False)

    def prepare(self, table: Table) -> Frame:
        frame = super().prepare(table)
        if frame.blueprint.response_kind in ("survival", "trials"):
            raise DataError("Conformal needs a response of one column, of numbers or classes.")
        if frame.blueprint.classes and not self.capabilities.probabilities:
            name = type(self.spec).__name__
            raise OptionError(f"Sets of classes need probabilities, and {name} gives none.")
        return frame

    def fit_frame(self, frame: Frame) -> ConformalFit:
        validation = validate(self.spec, plan_validation([frame], self.folds, 1, self.seed))
        inner = self.spec.fit(frame.table)
        scores = conformal_scores(inner, validation, self.seed)
        return ConformalFit(spec=self, training=inner.training, inner=inner, conformal=scores)
