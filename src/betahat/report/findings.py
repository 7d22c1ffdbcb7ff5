"""What a validated model comes to, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.core.fit import Fit
from betahat.core.null import Null
from betahat.core.numbers import format_number
from betahat.data.factor import Factor, level_names
from betahat.report.free_text import FreeText
from betahat.report.importance import Importance
from betahat.runtime.errors import counted, listing
from betahat.workflow.pipelines.encoding import has_exposure
from betahat.workflow.resampling.cross_validation import Validation, validate

_DRIVERS = 3
# Where one class has this share of the rows, always guessing it is too accurate to be a yardstick.
_DOMINANT_SHARE = 0.8
_IN_WORDS = {
    "null": "the null model",
    "lm": "linear regression",
    "glm": "logistic regression",
    "multinom": "multinomial regression",
    "poisson": "Poisson regression",
    "negative_binomial": "negative binomial regression",
    "ridge": "ridge regression",
    "lasso": "the lasso",
    "glmnet": "penalised regression",
    "cvglmnet": "penalised regression",
    "step": "stepwise regression",
    "forward": "forward selection",
    "tree": "a single tree",
    "forest": "a random forest",
    "boost": "gradient boosting",
    "stack": "a stack of models",
    "gam": "an additive model",
    "svm": "a support vector machine",
    "knn": "the nearest-neighbour method",
    "perceptron": "a perceptron",
    "threshold": "a single threshold",
}


def in_words(name: str) -> str:
    return _IN_WORDS.get(name, name)


def series(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def baseline_for(validation: Validation) -> Validation:
    """The mean or the class shares of the truth itself, whatever a formula made of the response."""
    study, spec = validation.study, validation.spec
    if study.truth.kind == "survival":
        return validate(Null(spec.formula, weights=spec.weights), study)
    if has_exposure(study.frames[0]):
        # Otherwise a model would get the credit for knowing the exposure.
        rate = Null(spec.formula, weights=spec.weights, link="log")
        return validate(rate, study)
    truth = study.truth
    weights = {} if truth.weights is None else {".weights": truth.weights}
    table = study.table.with_columns({".truth": truth.values, **weights})
    return validate(
        Null(".truth ~ 1", weights=next(iter(weights), None)), replace(study, table=table)
    )


@dataclass(frozen=True, eq=False)
class Verdict:
    # The model in words, or by the user's name for it.
    name: str
    # The model on all rows, and its spec on held-out ones.
    fit: Fit
    validation: Validation
    metric: str
    baseline: Validation
    # Those of the validation, corrected if the model was picked for them.
    scores: Mapping[str, float]

    @cached_property
    def beats_baseline(self) -> bool:
        """By the same paired test that `compare` ties models with."""
        return self.validation.beats(self.baseline, self.metric, self.scores[self.metric])

    @property
    def response(self) -> str:
        """Without the factor() that only says how its numbers are read."""
        name = self.validation.study.truth.name
        response = self.fit.blueprint.response
        assert response is not None
        column = response.columns[0]
        return column if name in (f"factor({column})", f"factor(`{column}`)") else name

    @cached_property
    def _class_shares(self) -> dict[str, float]:
        """Of the classes that occur, the rarest first."""
        truth = self.validation.truth
        if not isinstance(truth.values, Factor):
            return {}
        shares = zip(truth.values.names, np.ravel(truth.baseline()).tolist(), strict=True)
        return {name: share for name, share in sorted(shares, key=lambda pair: pair[1]) if share}

    @property
    def is_imbalanced(self) -> bool:
        return max(self._class_shares.values(), default=0) >= _DOMINANT_SHARE

    @property
    def rarest_class(self) -> str:
        return next(iter(self._class_shares))

    @cached_property
    def free_text(self) -> FreeText:
        frames = self.validation.study.frames
        names = dict.fromkeys(name for frame in frames for name in frame.blueprint.columns)
        return FreeText.among(names, self.validation.study.whole)

    def headline(self, among: int = 1) -> str:
        model = self.name[0].upper() + self.name[1:] if " " in self.name else self.name
        if not self.beats_baseline:
            who = "No model clearly predicts" if among > 1 else f"{model} does not clearly predict"
            return f"{who} {self.response} better than the baseline"
        claim = f"{model} predicts {self.response}{' best' * (among > 1)}"
        claim_with = f"{claim}{',' * (among > 1)} with"
        if (concordance := self.scores.get("concordance")) is not None:
            return f"{claim_with} a concordance of {concordance:.3f}"
        if self.is_imbalanced and "auc" in self.scores:
            return f"{claim_with} an AUC of {self.scores['auc']:.3f}"
        if self.is_imbalanced:
            return f"{claim}{' better than the baseline' * (among == 1)}"
        score = "rmse" if "rmse" in self.scores else "error"
        ours, theirs = self.scores[score], self.baseline.scores[score]
        if ours >= theirs:
            return f"{claim}, though its accuracy is no better than the baseline's"
        less = "less error" if score == "rmse" else "fewer mistakes"
        return f"{claim_with} {_percent(1 - ours / theirs)} {less} than the baseline"

    def findings(self, notes: list[str], *rank: str) -> list[str]:
        return [*self._quality(), *rank, self._drivers_sentence(), *self._rows_and_notes(notes)]

    def _quality(self) -> list[str]:
        """How good it is, in the terms that suit the response."""
        opening = f"On rows that it was not trained on, {self.name}"
        if "concordance" in self.scores:
            share, error = self.scores["concordance"], self.validation.std_errors["concordance"]
            return [
                f"{opening} tells which of two rows has its event first {share:.1%} of the time "
                f"(± {error:.1%}). A guess would be right half of the time."
            ]
        if not self._class_shares:
            return [self._errors(opening)]
        if not self.is_imbalanced:
            return [self._accuracy(opening)]
        common, share = list(self._class_shares.items())[-1]
        caution = (
            f"Accuracy says little here: always predicting {common} is right {share:.1%} of the "
            f"time, and the model {self.scores['accuracy']:.1%}."
        )
        if "auc" not in self.scores:
            return [self._detection(opening), caution]
        return [self._ranking(opening), self._calibration(), caution]

    def _errors(self, opening: str) -> str:
        ours, errors, theirs = self.scores, self.validation.std_errors, self.baseline.scores
        text = (
            f"{opening} is typically off by {_number(ours['rmse'])} (root mean squared "
            f"error, ± {_number(errors['rmse'], 2)}). The baseline, which uses no predictor, "
            f"is off by {_number(theirs['rmse'])}."
        )
        if ours["r_squared"] > 0:
            text += f" The model explains {_percent(ours['r_squared'])} of the variance."
        return text

    def _accuracy(self, opening: str) -> str:
        ours, errors, theirs = self.scores, self.validation.std_errors, self.baseline.scores
        text = (
            f"{opening} is right {ours['accuracy']:.1%} of the time (± {errors['accuracy']:.1%}). "
            f"The baseline, which always predicts the commonest class, is right "
            f"{theirs['accuracy']:.1%} of the time."
        )
        if "auc" in ours:
            text += f" The AUC is {ours['auc']:.3f}, where 0.5 is chance."
        if len(classes := level_names(self.fit.classes or ())) == 2:
            text += f" The positive class is {classes[1]}."
        return text

    def _ranking(self, opening: str) -> str:
        rare, share = next(iter(self._class_shares.items()))
        return (
            f"{opening} ranks with an AUC of {self.scores['auc']:.3f} "
            f"(± {self.validation.std_errors['auc']:.3f}), where 0.5 is chance. Its average "
            f"precision for the rare class {rare} is "
            f"{_percent(self.validation.roc(rare).average_precision)}, where chance is that "
            f"class's share of the rows, {_percent(share)}."
        )

    def _calibration(self) -> str:
        rare = self.rarest_class
        top = self.validation.calibration(positive=rare).table.row(-1, named=True)
        ours, theirs = self.scores["log_loss"], self.baseline.scores["log_loss"]
        return (
            f"Calibration: in the {counted(top['count'], 'row')} where it finds {rare} likeliest, "
            f"it predicts {_percent(top['predicted'])} on average, and {_percent(top['observed'])} "
            f"are {rare}. Its log loss is {_number(ours)}, and the baseline's {_number(theirs)}."
        )

    def _detection(self, opening: str) -> str:
        """For a model without probabilities, which has no ranking to judge."""
        rare, confusion = self.rarest_class, self.validation.confusion()
        at = confusion.classes.index(rare)
        counts = confusion.counts
        hits, actual, called = counts[at, at], counts[at].sum(), counts[:, at].sum()
        text = f"{opening} finds {_percent(hits / actual)} of the rows of the rare class {rare}."
        if called:
            text += f" When it says {rare}, it is right {_percent(hits / called)} of the time."
        return text

    @cached_property
    def importance(self) -> Importance:
        return Importance.of(self.fit, self.metric)

    @property
    def drivers(self) -> list[str]:
        """The few terms that matter most."""
        return self.importance.notable_terms[:_DRIVERS]

    def _drivers_sentence(self) -> str:
        if not self.drivers:
            return "No column stands out as driving its predictions."
        text = f"Its predictions depend most on {series(self.drivers)}."
        caution = " That shows association, not cause."
        return text + (caution if self.beats_baseline else " That may well be noise.")

    def _rows_and_notes(self, notes: list[str]) -> list[str]:
        """Which rows were dropped and why, and then the other notes."""
        study = self.validation.study
        used, height = len(study.rows), study.whole.height
        notes = list(map(self.free_text.without_cells, notes))
        if used == height:
            return [f"All {counted(height, 'row')} were used; none was dropped.", *notes]
        reasons = study.left_out
        dropped = np.delete(np.arange(1, height + 1), study.rows)
        which = f"Counting from 1: {'rows' if len(dropped) > 1 else 'row'} {listing(dropped)}."
        rows = ". ".join([f"{used:,} of {height:,} rows were used", *reasons, which])
        return [rows, *(note for note in notes if note not in reasons)]


def _percent(share: float) -> str:
    """Never rounded to all or nothing."""
    return (
        f"{share:.0%}"
        if 0.01 <= share <= 0.99 or share in (0, 1)
        else f"{min(max(share, 0.001), 0.999):.1%}"
    )


def _number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= value < 1e12 else format_number(value, digits)
