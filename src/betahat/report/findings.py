"""What a validated model comes to, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.core.null import Null
from betahat.core.numbers import format_number
from betahat.data.factor import Factor
from betahat.runtime.errors import collect_warnings, counted, listing
from betahat.workflow.resampling.cross_validation import Validation, validate
from betahat.workflow.resampling.plan import Study

_DRIVERS = 3
_IN_WORDS = {
    "null": "the null model",
    "lm": "linear regression",
    "glm": "logistic regression",
    "multinom": "multinomial regression",
    "ridge": "ridge regression",
    "lasso": "the lasso",
    "glmnet": "penalised regression",
    "cvglmnet": "penalised regression",
    "step": "stepwise regression",
    "forward": "forward selection",
    "tree": "a single tree",
    "forest": "a random forest",
    "boost": "gradient boosting",
    "svm": "a support vector machine",
    "knn": "the nearest-neighbour method",
    "perceptron": "a perceptron",
    "threshold": "a single threshold",
}


def in_words(name: str) -> str:
    return _IN_WORDS.get(name, name)


def series(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def baseline_for(study: Study) -> Validation:
    """The mean or the class shares of the truth itself, whatever a formula made of the response."""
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
        return self.validation.study.truth.name

    def headline(self, among: int = 1) -> str:
        model = self.name[0].upper() + self.name[1:] if " " in self.name else self.name
        if not self.beats_baseline:
            who = "No model clearly predicts" if among > 1 else f"{model} does not clearly predict"
            return f"{who} {self.response} better than the baseline"
        score = "rmse" if "rmse" in self.scores else "error"
        ours, theirs = self.scores[score], self.baseline.scores[score]
        claim = f"{model} predicts {self.response}{' best' * (among > 1)}"
        if ours >= theirs:
            return f"{claim}, though its accuracy is no better than the baseline's"
        less = "less error" if score == "rmse" else "fewer mistakes"
        gain = f"with {_percent(1 - ours / theirs)} {less} than the baseline"
        return f"{claim}, {gain}" if among > 1 else f"{claim} {gain}"

    def quality(self) -> str:
        ours, errors, theirs = (self.scores, self.validation.std_errors, self.baseline.scores)
        opening = f"On rows that it was not trained on, {self.name}"
        truth = self.validation.study.truth.values
        if not isinstance(truth, Factor):
            text = (
                f"{opening} is typically off by {_number(ours['rmse'])} (root mean squared "
                f"error, ± {_number(errors['rmse'], 2)}). The baseline, which always predicts the "
                f"mean, is off by {_number(theirs['rmse'])}."
            )
            if ours["r_squared"] > 0:
                text += f" The model explains {_percent(ours['r_squared'])} of the variance."
            return text
        text = (
            f"{opening} is right {ours['accuracy']:.1%} of the time (± {errors['accuracy']:.1%}). "
            f"The baseline, which always predicts the commonest class, is right "
            f"{theirs['accuracy']:.1%} of the time."
        )
        if "auc" in ours:
            text += f" The AUC is {ours['auc']:.3f}, where 0.5 is chance."
        if len(truth.levels) == 2:
            text += f" The positive class is {truth.names[1]}."
        return text

    @cached_property
    def importance(self) -> pl.DataFrame:
        """The same as the fit's plot of it shows."""
        if not self.fit.blueprint.columns:
            return pl.DataFrame(schema={"term": pl.String, "importance": pl.Float64})
        with collect_warnings():
            return self.fit.importance(most_terms=60)

    @cached_property
    def drivers(self) -> list[str]:
        """The few terms that matter most."""
        weight = pl.col("importance")
        return self.importance.filter(weight > 0, weight > 0.02 * weight.max())["term"].to_list()[
            :_DRIVERS
        ]

    def drivers_sentence(self) -> str:
        if not self.drivers:
            return "No column stands out as driving its predictions."
        text = f"Its predictions depend most on {series(self.drivers)}."
        caution = " That shows association, not cause."
        return text + (caution if self.beats_baseline else " That may well be noise.")

    def rows_and_notes(self, notes: list[str]) -> list[str]:
        """Which rows were dropped and why, and then the other notes."""
        study = self.validation.study
        used, height = len(study.rows), study.whole.height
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
        if 0.01 <= share <= 0.99 or share == 1
        else f"{min(max(share, 0.001), 0.999):.1%}"
    )


def _number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= value < 1e12 else format_number(value, digits)
