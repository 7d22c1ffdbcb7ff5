"""Probabilities that come true as often as they say, by a monotone map of a model's own.

The map is a sigmoid (Platt 1999, "Probabilistic outputs for support vector machines") or an
isotonic regression, for each class against the rest (Zadrozny and Elkan 2002, "Transforming
classifier scores into accurate multiclass probability estimates").
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary
from betahat.core.folds import FoldsOption
from betahat.core.prediction import Prediction, PredictionType, most_probable, typed_predict
from betahat.core.scores import of_shares
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Data, Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import Seed, require
from betahat.svm.calibration import fit_sigmoid
from betahat.workflow.resampling.cross_validation import validate
from betahat.workflow.resampling.plan import plan_validation
from betahat.workflow.wrappers import CompositeFit, Composition

# A probability of 0 or 1 is taken to be this far short of it.
_EDGE = 1e-15


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CalibratedFit(CompositeFit, tag="Calibrated.fit"):
    # For each class, or of two for the second: points of a line from the model's log odds to the
    # calibrated ones, in two array rows.
    maps: tuple[Floats, ...]

    @typed_predict
    def predict(
        self, /, data: Data = None, type: PredictionType | None = None, **options: Any
    ) -> Any:
        return super(CompositeFit, self).predict(data, type, **options)

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        assert self.classes is not None
        own = _log_odds(self.inner.predict_array(table, "prob"))
        shares = expit([np.interp(x, *points) for x, points in zip(own, self.maps, strict=True)])
        shares = np.vstack([1 - shares, shares]) if len(shares) == 1 else shares / shares.sum(0)
        return of_shares(np.ascontiguousarray(shares.T), self.classes)

    def predict_array(self, table: Table, kind: PredictionType, **options: Any) -> Array:
        shares = self.predict_for_scoring(table).values
        assert shares is not None
        return most_probable(shares) if kind == "class" else shares

    def delegate(self) -> None:
        return None

    def own_summary(self) -> Summary:
        return Summary("Its probabilities are calibrated on held-out rows. The model before that:")

    def check(self) -> None:
        super().check()
        count = len(self.classes or ())
        require(count > 1 and len(self.maps) == (1 if count == 2 else count), "classes")
        require(all(one.ndim == 2 and len(one) == 2 and one.size for one in self.maps), "maps")


@dataclass(frozen=True, repr=False)
class Calibrated(Composition[CalibratedFit], tag="Calibrated"):
    """A classifier whose probabilities are corrected by held-out predictions. None is zero.

    Args:
        method: "platt" fits a logistic curve to the log odds. "isotonic" fits any rising curve, and
            needs a thousand rows or so.

    Returns:
        A fit around the `model`.

    Examples:
        >>> bh.Calibrated(bh.NaiveBayes("class ~ V1 + V2")).fit(bh.dataset("biopsy")).predict()
    """

    spec: Spec[Any]
    method: Literal["platt", "isotonic"] = "platt"
    folds: FoldsOption = 5
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.spec.capabilities.probabilities and self.capabilities.tasks):
            raise OptionError(f"{type(self.spec).__name__} gives no probabilities to calibrate.")

    @property
    def capabilities(self) -> Capabilities:
        can = self.spec.capabilities
        tasks = tuple(task for task in can.tasks if task in ("binary", "multiclass"))
        return replace(can, tasks=tasks, link=False, own_decision=False, path=None, batches=False)

    def prepare(self, table: Table) -> Frame:
        frame = super().prepare(table)
        if frame.blueprint.classes is None:
            raise DataError(
                "Calibrated needs classes, but the response holds numbers. If they are classes, "
                "put factor() around it."
            )
        return frame

    def fit_frame(self, frame: Frame) -> CalibratedFit:
        validation = validate(self.spec, plan_validation([frame], self.folds, 1, self.seed))
        truth, shares = validation.truth, validation.held_out[0].values
        assert isinstance(truth.values, Factor) and shares is not None
        weights = np.ones(len(shares)) if truth.weights is None else truth.weights
        log_odds, maps = _log_odds(shares), []
        for code, scores in enumerate(log_odds, start=int(len(log_odds) == 1)):
            counts = np.eye(2)[(truth.values.codes == code) * 1] * weights[:, None] / weights.mean()
            maps.append((_platt if self.method == "platt" else _isotonic)(scores, counts))
        inner = self.spec.fit(frame.table)
        return CalibratedFit(spec=self, training=inner.training, inner=inner, maps=tuple(maps))


def _log_odds(shares: Floats) -> Floats:
    """An array row for each class, or of two for the second."""
    return logit(np.clip(shares.T[1:] if shares.shape[1] == 2 else shares.T, _EDGE, 1 - _EDGE))


def _platt(scores: Floats, counts: Floats) -> Floats:
    """A vote that was unanimous says little more than the next, so the ends are drawn in."""
    inside = np.abs(scores[np.abs(scores) < -logit(2 * _EDGE)])
    reach = inside.max(initial=0) + 1
    slope, intercept = fit_sigmoid(np.clip(scores, -reach, reach), counts)
    ends = np.array([-reach, reach])
    return np.array([ends, slope * ends + intercept])


def _isotonic(scores: Floats, counts: Floats) -> Floats:
    """Through the middle of each flat stretch, so that rows which differed are not tied."""
    distinct, places = np.unique(scores, return_inverse=True)
    sizes, positives = (np.bincount(places, each) for each in (counts.sum(axis=1), counts[:, 1]))
    # Half a row of the other class at each end keeps the curve off zero and one.
    positives[0] += 0.5
    np.add.at(sizes, [0, -1], 0.5)
    fitted = isotonic_regression(positives / sizes, weights=sizes)
    starts = fitted.blocks[:-1]
    middles = np.add.reduceat(sizes * expit(distinct), starts) / fitted.weights
    return logit(np.clip([middles, fitted.x[starts]], _EDGE, 1 - _EDGE))
