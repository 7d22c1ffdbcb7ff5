"""Scores of predictions, with standard errors.

Each score gives its value and every row's first-order contribution to it. Summing contributions
within folds gives a standard error for any score and any fold size, leave-one-out included, and
subtracting two models' contributions gives a paired one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from betahat.core.concordance import concordance
from betahat.core.prediction import Prediction, in_original_units, most_probable
from betahat.core.ranking import Ranking
from betahat.data.factor import Column, Factor, Level
from betahat.formula.blueprint import Blueprint, ResponseKind
from betahat.formula.frame import Frame
from betahat.formula.inverse import response_inverse
from betahat.formula.stray_text import expect_numbers
from betahat.formula.syntax import quoted
from betahat.runtime.arrays import Array, Bools, Codes, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, listing, suggestion

# A probability of zero for what happened costs this much, not infinity.
_LEAST_PROBABILITY = 1e-15
_NUMBERS: tuple[ResponseKind, ...] = ("numbers", "trials")
_CLASSES: tuple[ResponseKind, ...] = ("classes", "ordered")
# A score's name, or a function of the true values and the predictions.
Metric: TypeAlias = str | Callable[..., float]


@dataclass(frozen=True, eq=False)
class Truth:
    """What predictions are scored against."""

    name: str
    values: Column
    weights: Floats | None = None
    kind: ResponseKind = "numbers"

    @classmethod
    def of(cls, frame: Frame) -> "Truth":
        """A frame's response, in its column's own units if its transform can be undone."""
        response = frame.blueprint.response
        kind = frame.blueprint.response_kind
        assert response is not None and kind is not None
        if isinstance(frame.response, Factor):
            name = response.columns[0] if response.columns else ""
            is_plain = response.label == f"factor({quoted(name)})"
            return cls(name if is_plain else response.name, frame.response, frame.weights, kind)
        if response_inverse(response) is None:
            return cls(response.name, *frame.means(), kind)
        name = response.columns[0]
        original = expect_numbers(name, frame.table.column(name), frame.table)
        return cls(name, original[frame.rows], frame.weights)

    def take(self, rows: Ints | Bools | slice) -> "Truth":
        weights = None if self.weights is None else self.weights[rows]
        return Truth(self.name, self.values[rows], weights, self.kind)

    @cached_property
    def shares(self) -> Floats | float:
        """The weights, scaled to sum to one."""
        return 1 / len(self.values) if self.weights is None else self.weights / self.weights.sum()

    @cached_property
    def as_classes(self) -> "Truth | None":
        """Itself if it holds classes, or its zeros and ones as two classes."""
        y = self.values
        if isinstance(y, Factor):
            return self
        if (
            self.kind == "survival"
            or not len(y)
            or y[0] not in (0, 1)
            or not np.ptp(y)
            or not np.isin(y, (0, 1)).all()
        ):
            return None
        return Truth(self.name, Factor(y.astype(np.int32), (0, 1)), self.weights, "classes")

    def mean(self, values: Array) -> float:
        return float(values.mean() if self.weights is None else (self.shares * values).sum())

    def baseline(self) -> Floats | float:
        """The best guess that uses no predictor: the mean, or the classes' shares."""
        if not isinstance(self.values, Factor):
            return self.mean(self.values)
        totals = np.bincount(self.values.codes, self.weights, len(self.values.levels))
        return totals / totals.sum()


def constant_prediction(truth: Truth) -> Prediction:
    """The baseline for every row. Censored times all get the same risk."""
    count = len(truth.values)
    if not isinstance(truth.values, Factor):
        return Prediction(np.full(count, 0.0 if truth.kind == "survival" else truth.baseline()))
    return of_shares(np.tile(truth.baseline(), (count, 1)), truth.values.levels)


class Estimate(NamedTuple):
    value: float
    # They sum to zero. A user's function has none.
    contributions: Floats


class Measure(NamedTuple):
    """A cross-validated score, or the difference between two on the same folds."""

    value: float
    # The sum of the contributions in each fold, with an array row per repeat.
    by_fold: Floats

    @classmethod
    def of(cls, estimates: Sequence[Estimate], folds: Codes) -> "Measure":
        """From an estimate and a vector of folds for each repeat."""
        first, last, rows = folds.min(), folds.max(), [one.contributions for one in estimates]
        # With one held-out set, only the spread between its rows is left to go by.
        by_fold: Array = np.array(
            rows if first == last else [sums[first:] for sums in map(np.bincount, folds, rows)]
        )
        return cls(float(np.mean([one.value for one in estimates])), by_fold)

    def less(self, other: "Measure") -> "Measure":
        return Measure(self.value - other.value, self.by_fold - other.by_fold)

    @property
    def std_error(self) -> float:
        """Of a mean over equal folds, sd / sqrt(folds). Repeats reuse rows, and add nothing."""
        count = self.by_fold.shape[1]
        variance = np.square(self.by_fold).mean() * count**2 / (count - 1) if count > 1 else np.nan
        return float(np.sqrt(variance))

    @property
    def margin(self) -> float:
        """How far from zero a difference must be, for a t test at the 5% level."""
        return float(special.stdtrit(self.by_fold.shape[1] - 1, 0.975) * self.std_error)


@dataclass(frozen=True)
class Score:
    """Predictions of classes must be under the truth's levels; see `aligned`."""

    function: Callable[[Truth, Prediction], Estimate]
    # The kinds of response that it scores.
    kinds: tuple[ResponseKind, ...]
    higher_is_better: bool = False
    needs_probabilities: bool = False
    # If it depends only on how each class ranks against the rest, its value for one such ranking.
    of_ranking: Callable[[Ranking], Estimate] | None = None

    @property
    def needs_labels(self) -> bool:
        """Whether it looks only at the predicted class."""
        return "classes" in self.kinds and not self.needs_probabilities

    def compute(self, truth: Truth, prediction: Prediction) -> Estimate:
        if "classes" in self.kinds:
            truth, prediction = as_classified(truth, prediction)
        return self.function(truth, prediction)

    @property
    def sign(self) -> int:
        """What turns it into a loss."""
        return -1 if self.higher_is_better else 1

    def loss(self, value: float) -> float:
        """For ranking: lower is better, and a score that is undefined is the worst."""
        return np.inf if np.isnan(value) else self.sign * value


def as_classified(truth: Truth, prediction: Prediction) -> tuple[Truth, Prediction]:
    """Zeros and ones as two classes, and the means predicted for them as probabilities."""
    if isinstance(truth.values, Factor):
        return truth, prediction
    if truth.as_classes is None:
        raise DataError(f"'{truth.name}' holds numbers, and this needs classes.")
    assert prediction.values is not None
    return truth.as_classes, _of_two_classes(np.clip(prediction.values, 0, 1), (0, 1))


def _of_two_classes(probabilities: Floats, classes: tuple[Level, ...]) -> Prediction:
    return of_shares(np.column_stack([1 - probabilities, probabilities]), classes)


def of_shares(shares: Floats, classes: tuple[Level, ...]) -> Prediction:
    """Probabilities, with the most probable class."""
    return Prediction(shares, Factor(most_probable(shares), classes))


def _mean(values: Array, truth: Truth) -> Estimate:
    value = truth.mean(values)
    contributions = values - value
    contributions *= truth.shares
    return Estimate(value, contributions)


def _errors(truth: Truth, prediction: Prediction) -> Floats:
    assert prediction.values is not None and not isinstance(truth.values, Factor)
    return truth.values - prediction.values


def _rmse(truth: Truth, prediction: Prediction) -> Estimate:
    value, contributions = _mean(_errors(truth, prediction) ** 2, truth)
    return Estimate(value**0.5, contributions / (2 * value**0.5 or 1))


def _mae(truth: Truth, prediction: Prediction) -> Estimate:
    return _mean(np.abs(_errors(truth, prediction)), truth)


def _r_squared(truth: Truth, prediction: Prediction) -> Estimate:
    assert not isinstance(truth.values, Factor)
    residual = _mean(_errors(truth, prediction) ** 2, truth)
    total = _mean((truth.values - truth.mean(truth.values)) ** 2, truth)
    if np.ptp(truth.values) == 0:
        return Estimate(np.nan, np.full(len(truth.values), np.nan))
    ratio = residual.value / total.value
    return Estimate(1 - ratio, (ratio * total.contributions - residual.contributions) / total.value)


def _accuracy(truth: Truth, prediction: Prediction) -> Estimate:
    assert prediction.classes is not None and isinstance(truth.values, Factor)
    return _mean(prediction.classes.codes == truth.values.codes, truth)


def _error(truth: Truth, prediction: Prediction) -> Estimate:
    assert prediction.classes is not None and isinstance(truth.values, Factor)
    return _mean(prediction.classes.codes != truth.values.codes, truth)


def _probability_of_truth(truth: Truth, prediction: Prediction) -> Floats:
    assert prediction.values is not None and isinstance(truth.values, Factor)
    return prediction.values[np.arange(len(truth.values)), truth.values.codes]


def _log_loss(truth: Truth, prediction: Prediction) -> Estimate:
    return _mean(surprise(_probability_of_truth(truth, prediction)), truth)


def surprise(probabilities: Floats) -> Floats:
    """The log loss of rows whose true classes were given these probabilities."""
    return -np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def _brier(truth: Truth, prediction: Prediction) -> Estimate:
    """For two classes the squared error of one probability; for more, the sum over classes."""
    assert prediction.values is not None
    given = _probability_of_truth(truth, prediction)
    if prediction.values.shape[1] == 2:
        return _mean((1 - given) ** 2, truth)
    return _mean((1 - given) ** 2 + ((prediction.values**2).sum(axis=1) - given**2), truth)


def _auc(ranking: Ranking) -> Estimate:
    return Estimate(ranking.area, ranking.contributions)


def _average_precision(ranking: Ranking) -> Estimate:
    return Estimate(ranking.average_precision, ranking.by_row(ranking.precision_influences))


def _ranking_score(of_ranking: Callable[[Ranking], Estimate]) -> Score:
    def function(truth: Truth, prediction: Prediction) -> Estimate:
        shares, classes = prediction.values, truth.values
        assert shares is not None and isinstance(classes, Factor)
        return mean_over_classes(
            truth,
            lambda k: of_ranking(Ranking.of(classes.codes == k, shares[:, k], truth.weights)),
        )

    return Score(
        function, _CLASSES, higher_is_better=True, needs_probabilities=True, of_ranking=of_ranking
    )


def _concordance(truth: Truth, prediction: Prediction) -> Estimate:
    assert prediction.values is not None and not isinstance(truth.values, Factor)
    return Estimate(*concordance(truth.values, prediction.values, truth.weights))


def mean_over_classes(truth: Truth, against_rest: Callable[[int], Estimate]) -> Estimate:
    """For more than two classes, the mean over classes of each against the rest."""
    assert isinstance(truth.values, Factor)
    weights, codes = truth.weights, truth.values.codes
    present = np.flatnonzero(np.bincount(codes, weights))
    if len(present) < 2:
        return Estimate(np.nan, np.full(len(codes), np.nan))
    positives = present[1:] if len(truth.values.levels) == 2 else present
    total, contributions = 0.0, np.zeros(len(codes))
    for estimate in map(against_rest, positives):
        total += estimate.value
        contributions += estimate.contributions
    return Estimate(total / len(positives), contributions / len(positives))


class FunctionName(str):
    """Stands for a user's function wherever a score is named, and carries its score along."""

    score: Score


class _Scores(dict[str, Score]):
    def __missing__(self, name: str) -> Score:
        if isinstance(name, FunctionName):
            return name.score
        raise KeyError(name)


SCORES = _Scores(
    {
        "rmse": Score(_rmse, _NUMBERS),
        "mae": Score(_mae, _NUMBERS),
        "r_squared": Score(_r_squared, _NUMBERS, higher_is_better=True),
        "accuracy": Score(_accuracy, _CLASSES, higher_is_better=True),
        "error": Score(_error, _CLASSES),
        "log_loss": Score(_log_loss, _CLASSES, needs_probabilities=True),
        "brier": Score(_brier, _CLASSES, needs_probabilities=True),
        "auc": _ranking_score(_auc),
        "average_precision": _ranking_score(_average_precision),
        "concordance": Score(_concordance, ("survival",), higher_is_better=True),
    }
)


def score_names(truth: Truth, probabilities: bool) -> list[str]:
    """The scores that suit this response."""
    return [
        name
        for name, score in SCORES.items()
        if truth.kind in score.kinds and (probabilities or not score.needs_probabilities)
    ]


def default_score(truth: Truth, probabilities: bool) -> str:
    """The score that ranks models unless the user names another."""
    if truth.kind not in _CLASSES:
        return "concordance" if truth.kind == "survival" else "rmse"
    return "log_loss" if probabilities else "error"


def require_score(name: Metric | None) -> None:
    if name is None or callable(name) or isinstance(name, FunctionName):
        return
    if not isinstance(name, str):
        raise OptionError(f"metric must be the name of a score, or a function, not {name!r}.")
    if name not in SCORES:
        raise OptionError(f"There is no score '{name}'. {suggestion(name, SCORES)}")


def chosen_score(name: Metric | None, truth: Truth, probabilities: bool) -> str:
    """The score that the user named, if it suits, or else the default."""
    require_score(name)
    if callable(name):
        from betahat.core.function_scores import function_score

        return function_score(name, truth, probabilities)
    if isinstance(name, FunctionName):
        return name
    suitable = score_names(truth, probabilities)
    if name is None or name in suitable:
        return name or default_score(truth, probabilities)
    if truth.as_classes not in (None, truth) and "classes" in SCORES[name].kinds:
        return name
    if name in score_names(truth, True):
        cause = "needs probabilities, which not every model here gives"
    else:
        nouns = {"survival": "censored times", "ordered": "classes", "trials": "numbers"}
        wanted, held = (nouns.get(kind, kind) for kind in (SCORES[name].kinds[0], truth.kind))
        cause = f"is for {wanted}, but '{truth.name}' holds {held}"
    raise OptionError(f"The score '{name}' {cause}. Use one of: {listing(suitable)}.")


def prediction_of(blueprint: Blueprint, means: Floats) -> Prediction:
    """From a model's means, which for two classes are the positive one's probabilities."""
    if blueprint.classes is None:
        return Prediction(in_original_units(blueprint, means))
    return _of_two_classes(means, blueprint.classes)


def aligned(prediction: Prediction, truth: Truth) -> Prediction:
    """A prediction under the truth's levels. A class that training lacked has probability zero."""
    values, classes = prediction
    if classes is None:
        return prediction
    if not isinstance(truth.values, Factor):
        # A fold of binomial shares held only zeros and ones, and was read as two classes.
        assert values is not None
        return Prediction(values[:, 1])
    if values is not None and classes.names != truth.values.names:
        position = {name: column for column, name in enumerate(classes.names)}
        padded = np.column_stack([values, np.zeros(len(values))])
        values = padded[:, [position.get(name, -1) for name in truth.values.names]]
    return Prediction(values, classes.with_levels(truth.values.levels))
