"""How well classes are told apart. Each plot serves a fit, a validation or a curve."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import special

from betahat.core.fit import Fit
from betahat.core.prediction import Prediction
from betahat.core.scores import Truth, aligned, as_classified
from betahat.data.factor import Factor
from betahat.data.table import Data
from betahat.plots import marks, rows, series, style
from betahat.plots.registry import plot
from betahat.plots.series import Series
from betahat.plots.wording import joined, short, short_names
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError
from betahat.runtime.records import Count
from betahat.workflow.classification import roc_curve
from betahat.workflow.classification.calibration import Calibration
from betahat.workflow.classification.calibration import calibration as calibration_of
from betahat.workflow.classification.confusion_table import Confusion
from betahat.workflow.classification.roc_curve import Roc
from betahat.workflow.comparing.comparison import Comparison
from betahat.workflow.comparing.lineup import BASELINE
from betahat.workflow.resampling.cross_validation import Validation

Classifier: TypeAlias = Fit | Validation | Comparison

_MOST_CURVES = 8
_UNIT, _PERCENTS = (-0.02, 1.02), np.linspace(0, 1, 101)
_HELD_OUT = "On held-out predictions"
_BY_SCORE = "Share of the rows, highest scores first"


def validation_of(result: Validation | Comparison) -> tuple[Validation, str]:
    """Its own or its winner's, and a note that says which."""
    if isinstance(result, Validation):
        return result, _HELD_OUT
    name, best = result.winner
    return best, f"{short(name)}, on held-out predictions"


def _class_count(result: Any) -> int:
    if isinstance(result, Fit):
        return len(result.classes or ())
    validation, _ = validation_of(result)
    truth = validation.truth.values
    # Predictions of 0 and 1 that are chances have the scores of two classes.
    return len(truth.levels) if isinstance(truth, Factor) else 2 * ("auc" in validation.scores)


def _classifies(result: Any) -> bool:
    return isinstance(result, Confusion) or _class_count(result) >= 2


def _ranks(result: Any) -> bool:
    """Whether it gives each row a score for each class."""
    if isinstance(result, Roc | Calibration):
        return True
    if isinstance(result, Comparison):
        return _ranks(result.winner[1])
    can = result.spec.capabilities
    has_link = isinstance(result, Fit) and can.link and _class_count(result) == 2
    return _classifies(result) and (can.probabilities or has_link)


def _has_two_probabilities(result: Any) -> bool:
    if isinstance(result, Fit | Validation):
        return _class_count(result) == 2 and result.spec.capabilities.probabilities
    return not isinstance(result, Comparison) or (_class_count(result) == 2 and _ranks(result))


def _outcomes(result: Classifier, data: Data) -> tuple[Truth, Prediction, str]:
    """What happened, what was predicted, and a note on which rows these are."""
    if isinstance(result, Fit):
        frame, table = rows.scored_rows(result, data)
        truth = Truth.of(frame)
        prediction = aligned(result.predict_for_scoring(table), truth)
        if prediction.values is None and _ranks(result):
            link = result.predict_array(table, "link")
            prediction = prediction._replace(values=np.column_stack([-link, link]))
        return truth, prediction, rows.which_rows(data)
    validation, note = validation_of(result)
    return *as_classified(validation.truth, validation.held_out[0]), note


def _refuse_data(result: object, data: Data) -> None:
    if data is not None and not isinstance(result, Fit):
        raise OptionError("data= is for a fit. This result has its own predictions.")


def _curves(result: Classifier | Roc, data: Data) -> tuple[dict[str, Roc], str]:
    """One curve; or one for each model; or one for each of many classes against the rest."""
    _refuse_data(result, data)
    if isinstance(result, Roc):
        return {"": result}, f"Positive class: {short(result.classes[1])}"
    if isinstance(result, Comparison) and _class_count(result) == 2:
        ranked = {n: v for n, v in result.validations.items() if n != BASELINE and _ranks(v)}
        shown = list(ranked or result.validations)[:_MOST_CURVES]
        return {name: result.validations[name].roc() for name in shown}, _HELD_OUT
    truth, prediction, note = _outcomes(result, data)
    classes, scores = truth.values, prediction.values
    assert isinstance(classes, Factor) and scores is not None

    def curve(code: int) -> Roc:
        if isinstance(result, Fit):
            return roc_curve.roc(classes.codes == code, scores[:, code], weights=truth.weights)
        # A validation's own curve does not rank one fold's base rate against another's.
        return validation_of(result)[0].roc(classes.names[code])

    if len(classes.levels) == 2:
        return {"": curve(1)}, f"{note}. Positive class: {short(classes.names[1])}"
    curves = {classes.names[code]: curve(code) for code in marks.commonest(classes, _MOST_CURVES)}
    which = "Each class" if len(classes.levels) <= _MOST_CURVES else "The commonest classes"
    return curves, f"{note}. {which} against the rest"


def _draw(
    ax: Axes,
    curves: dict[str, Roc],
    points: Callable[[Roc], Sequence[Floats]],
    score: Callable[[Roc], str] = lambda _: "",
    place: str = "best",
    **looks: Any,
) -> None:
    """A line through the `points` of each curve, with its `score` in the legend."""
    names, lines = short_names(list(curves), 20), []
    for name, curve in zip(names, curves.values(), strict=True):
        x, y = points(curve)
        lines.append(Series(f"{name}  {score(curve)}".strip(), x, y))
    style.legend(ax, series.lines(ax, lines, **looks), place=place)


def _rates(x: str, y: str, curve: Roc) -> tuple[Floats, Floats]:
    up = curve.counts.rate(y)
    # Before any row is called positive, precision is undefined. The line begins level.
    up[0] = up[1] if np.isnan(up[0]) else up[0]
    return curve.counts.rate(x), up


@plot("roc", Roc, Fit, Validation, Comparison, when=_ranks)
def roc(result: Classifier | Roc, ax: Axes, data: Data = None) -> None:
    curves, note = _curves(result, data)
    marks.diagonal(ax)
    rates = partial(_rates, "false_positive_rate", "recall")
    _draw(ax, curves, rates, lambda curve: f"AUC {curve.auc:.3f}", "lower right")
    ax.set(xlim=_UNIT, ylim=_UNIT)
    style.caption(ax, "ROC curve", "False positive rate", "True positive rate", note)


@plot("precision_recall", Roc, Fit, Validation, Comparison, when=_ranks)
def precision_recall(result: Classifier | Roc, ax: Axes, data: Data = None) -> None:
    curves, note = _curves(result, data)
    rates = partial(_rates, "recall", "precision")
    _draw(ax, curves, rates, lambda curve: f"AP {curve.average_precision:.3f}", ds="steps-pre")
    if len(curves) == 1:
        marks.guide(ax, y=next(iter(curves.values())).counts.rate("precision")[-1])
    ax.set(xlim=_UNIT, ylim=_UNIT)
    style.caption(ax, "Precision against recall", "Recall", "Precision", note)


def _gains(curve: Roc) -> Floats:
    """At each percent of the rows. Among tied scores the positives come evenly."""
    called, found = (np.append(0, each) for each in curve.gains["share", "gain"])
    return np.interp(_PERCENTS, called, found)


@plot("gain", Roc, Fit, Validation, Comparison, when=_ranks)
def gain(result: Classifier | Roc, ax: Axes, data: Data = None) -> None:
    curves, note = _curves(result, data)
    marks.diagonal(ax)
    _draw(ax, curves, lambda curve: (_PERCENTS, _gains(curve)))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.caption(ax, "Cumulative gain", _BY_SCORE, "Share of the positives found", note)


@plot("lift", Roc, Fit, Validation, Comparison, when=_ranks)
def lift(result: Classifier | Roc, ax: Axes, data: Data = None) -> None:
    curves, note = _curves(result, data)
    marks.guide(ax, y=1)
    _draw(ax, curves, lambda curve: (_PERCENTS[1:], _gains(curve)[1:] / _PERCENTS[1:]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    style.caption(ax, "Lift", _BY_SCORE, "Positives found, against chance", note)


@plot("det", Roc, Fit, Validation, Comparison, when=_ranks)
def detection_error(result: Classifier | Roc, ax: Axes, data: Data = None) -> None:
    """Both rates on the scale of normal quantiles. A rate of zero is drawn along the edge."""
    curves, note = _curves(result, data)
    rates = partial(_rates, "false_positive_rate", "false_negative_rate")
    _draw(ax, curves, lambda curve: special.ndtri(np.clip(rates(curve), 0.0005, 0.9995)))
    ticks = np.array([0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(special.ndtri(ticks), [f"{100 * tick:g}%" for tick in ticks])
    ax.set(xlim=(-3.4, 2.1), ylim=(-3.4, 2.1))
    marks.diagonal(ax, slope=-1)
    style.caption(ax, "Detection error", "False positive rate", "False negative rate", note)


@plot("cost", Roc, Fit, Validation, Comparison, when=_has_two_probabilities)
def cost(
    result: Classifier | Roc,
    ax: Axes,
    data: Data = None,
    cost_fp: float = 1,
    cost_fn: float = 1,
    reward_tp: float = 0,
    reward_tn: float = 0,
) -> None:
    curves, note = _curves(result, data)
    costs, lines = (cost_fp, cost_fn, reward_tp, reward_tn), []
    for at, (name, curve) in enumerate(curves.items()):
        x, y = curve.costs(*costs)["threshold", "cost"].to_numpy().T
        best = curve.best_threshold(*costs)
        ax.scatter([best], [y.min()], color=style.color(at), edgecolors="white", s=50, zorder=4)
        lines.append(Series(f"{short(name, 14)}  cheapest at {best:.3g}".strip(), x, y))
    style.legend(ax, series.lines(ax, lines, drawstyle="steps-post"))
    measure = f"Cost (false positive {cost_fp:g}, false negative {cost_fn:g})"
    style.caption(ax, "Cost against threshold", "Threshold", measure, note)


@plot("calibration", Calibration, Roc, Fit, Validation, Comparison, when=_has_two_probabilities)
def calibration(
    result: Classifier | Roc | Calibration, ax: Axes, data: Data = None, bins: Count = 10
) -> None:
    _refuse_data(result, data)
    if isinstance(result, Roc | Calibration):
        note = f"Positive class: {short(result.classes[1])}"
        result = result.calibration(bins) if isinstance(result, Roc) else result
    else:
        truth, prediction, note = _outcomes(result, data)
        assert isinstance(truth.values, Factor) and prediction.values is not None
        positive, shares = truth.values.codes == 1, prediction.values[:, 1]
        result = calibration_of(positive, shares, bins=bins, weights=truth.weights)
    x, y, low, high = result.table.select("predicted", "observed", "conf_low", "conf_high")
    marks.diagonal(ax)
    ax.vlines(x, low, high, color=style.BLUE, alpha=0.5)
    ax.plot(x, y, color=style.BLUE, marker="o")
    # The probabilities of a rare class would all crowd into one corner.
    reach = min(1.2 * max(x[-1], *high), 1)
    ax.set(xlim=(-0.02 * reach, 1.02 * reach), ylim=(-0.02 * reach, 1.02 * reach))
    note = joined(note, f"Brier score {result.brier:.3g}")
    style.caption(ax, "Calibration", "Predicted probability", "Observed share", note)


@plot("confusion", Confusion, Fit, Validation, Comparison, when=_classifies)
def confusion(result: Classifier | Confusion, ax: Axes, data: Data = None) -> None:
    _refuse_data(result, data)
    note = ""
    if not isinstance(result, Confusion):
        truth, prediction, note = _outcomes(result, data)
        assert isinstance(truth.values, Factor) and prediction.classes is not None
        result = Confusion.of(truth.values, prediction.classes, truth.weights)
    counts, size = result.counts, len(result.classes)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    texts = [[f"{n:,.0f}" if n or size <= 8 else "" for n in row] for row in counts[:30, :30]]
    image = marks.shaded_table(ax, shares, texts if size <= 30 else None, is_signed=False)
    marks.color_key(ax, image, "Share of the actual class", PercentFormatter(1))
    style.resize(ax, width=min(max(6.4, 0.3 * size + 2), 12))
    if size <= 60:
        marks.name_rows(ax, result.classes)
        marks.name_columns(ax, result.classes)
    style.resize(ax, height=min(max(4.2, 0.22 * size + 2), 10))
    note = joined(note, f"{result.accuracy:.1%} right")
    style.caption(ax, "Confusion table", "Predicted", "Actual", note)
