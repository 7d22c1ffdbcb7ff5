"""A two-class model that decides at a threshold: one that is given, or the cheapest one."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary
from betahat.core.fit import Fit
from betahat.core.folds import FoldsOption
from betahat.core.numbers import format_number
from betahat.core.prediction import Prediction, PredictionType, typed_predict
from betahat.core.spec import Spec
from betahat.data.factor import MISSING, Factor
from betahat.data.table import Data, Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError, OptionError, warn
from betahat.runtime.records import Seed, require
from betahat.workflow.classification.roc_curve import require_stakes
from betahat.workflow.resampling.cross_validation import validate
from betahat.workflow.resampling.plan import plan_validation
from betahat.workflow.wrappers import CompositeFit, Composition


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CutoffFit(CompositeFit, tag="Cutoff.fit"):
    threshold: float

    _documented = "threshold best_params"

    @typed_predict
    def predict(
        self, /, data: Data = None, type: PredictionType | None = None, **options: Any
    ) -> Any:
        if type not in (None, "class"):
            return super().predict(data, type, **options)
        return super(CompositeFit, self).predict(data, "class", **options)

    @property
    def predict_options(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.model.predict_options

    def predict_array(self, table: Table, kind: PredictionType, **options: Any) -> Array:
        if kind != "class":
            return super().predict_array(table, kind, **options)
        if self.spec.capabilities.probabilities:
            return self._decided(super().predict_array(table, "prob", **options)[:, 1])
        return self._decided(super().predict_array(table, "link", **options))

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        shares = self.inner.predict_for_scoring(table, **options).values
        assert self.classes is not None
        if shares is None:
            return Prediction(None, Factor(self.predict_array(table, "class"), self.classes))
        return Prediction(shares, Factor(self._decided(shares[:, 1]), self.classes))

    def _decided(self, scores: Floats) -> Codes:
        return np.where(np.isnan(scores), MISSING, scores >= self.threshold).astype(np.int32)

    @property
    def best_params(self) -> dict[str, Any]:
        """The threshold, if it was chosen from the data."""
        return {"threshold": self.threshold} if getattr(self.spec, "threshold", 0) is None else {}

    def own_summary(self) -> Summary:
        score = "probability" if self.spec.capabilities.probabilities else "decision value"
        origin = ", the cheapest on held-out rows" if self.best_params else ""
        return Summary(
            f"Positive where the {score} is at least {format_number(self.threshold)}{origin}"
        )

    def check(self) -> None:
        super().check()
        can, inner_can = self.spec.capabilities, self.inner.spec.capabilities
        require(isinstance(self.spec, Cutoff) and len(self.classes or ()) == 2, "classes")
        require(inner_can.probabilities if can.probabilities else inner_can.link, "model")


@dataclass(frozen=True, repr=False)
class Cutoff(Composition[CutoffFit], tag="Cutoff"):
    """A classifier that says the positive class where its probability reaches a threshold.

    Args:
        spec: A model of two classes. If it has no probabilities, its decision value is used.
        threshold: By default the one that is cheapest on predictions held out by `folds`.

    Returns:
        A fit, with the `threshold` and the plots of its `model`.

    Examples:
        >>> bh.Cutoff(bh.LDA("class ~ V1 + V2"), cost_fn=10).fit(bh.dataset("biopsy")).threshold
    """

    spec: Spec[Any]
    threshold: float | None = None
    _: KW_ONLY
    cost_fp: float = 1.0
    cost_fn: float = 1.0
    reward_tp: float = 0.0
    reward_tn: float = 0.0
    folds: FoldsOption = 5
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_stakes(*self._stakes)
        can, name, threshold = self.spec.capabilities, type(self.spec).__name__, self.threshold
        if "binary" not in can.tasks:
            raise OptionError(f"A threshold decides between two classes, and this {name} does not.")
        if not can.probabilities and (threshold is None or not can.link):
            raise OptionError(f"{name} gives no probabilities to set a threshold on.")
        if threshold is None or np.isinf(threshold):
            return
        if np.isnan(threshold) or (can.probabilities and not 0 <= threshold <= 1):
            raise OptionError(f"A threshold on a probability is from 0 to 1, not {threshold:g}.")

    @property
    def _stakes(self) -> tuple[float, float, float, float]:
        return self.cost_fp, self.cost_fn, self.reward_tp, self.reward_tn

    @property
    def capabilities(self) -> Capabilities:
        return replace(self.spec.capabilities, tasks=("binary",), own_decision=True, path=None)

    def prepare(self, table: Table) -> Frame:
        frame = super().prepare(table)
        _require_two_classes(frame.blueprint.classes)
        return frame

    def fit_frame(self, frame: Frame) -> CutoffFit:
        threshold = self._cheapest(frame) if self.threshold is None else self.threshold
        inner = self.spec.fit_frame(frame)
        return CutoffFit(spec=self, training=inner.training, inner=inner, threshold=threshold)

    def _cheapest(self, frame: Frame) -> float:
        try:
            study = plan_validation([frame], self.folds, 1, self.seed)
        except DataError as error:
            if not frame.table.resampled:
                raise
            warn(f"The threshold is the one for exact probabilities. {error}")
            return (self.cost_fp + self.reward_tn) / sum(self._stakes)
        return validate(self.spec, study).roc().best_threshold(*self._stakes)

    def estimated_seconds(self, frame: Frame) -> float:
        once = self.spec.estimated_seconds(frame)
        return super().estimated_seconds(frame) if self.threshold is None else once


def _require_two_classes(classes: tuple[Any, ...] | None) -> None:
    if classes is None or len(classes) != 2:
        held = "numbers" if classes is None else f"{len(classes):,} classes"
        raise DataError(f"A threshold decides between two classes, but the response holds {held}.")


def with_threshold(fit: Fit, threshold: float) -> CutoffFit:
    """The same fit, deciding at this threshold."""
    inner = fit.inner if isinstance(fit, CutoffFit) else fit
    _require_two_classes(inner.classes)
    spec = Cutoff(inner.spec, threshold)
    if spec.threshold is None:
        raise OptionError("The threshold must be a number. To find the cheapest, use bh.Cutoff.")
    return CutoffFit(spec=spec, training=inner.training, inner=inner, threshold=spec.threshold)
