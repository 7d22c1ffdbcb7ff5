"""Many models on the same folds."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.folds import FoldsOption
from betahat.core.null import Null
from betahat.core.numbers import format_number
from betahat.core.result import Result
from betahat.core.scores import SCORES, Metric, chosen_score, require_score
from betahat.core.spec import Spec
from betahat.data.table import Data, Table, as_table
from betahat.runtime.clock import Deadline
from betahat.runtime.errors import DataError, OptionError, listing, suggestion, warn
from betahat.runtime.files import PathLike
from betahat.runtime.records import Positive, checked
from betahat.workflow.comparing.diagnostics import determining_columns, time_order_note
from betahat.workflow.comparing.lineup import (
    BASELINE,
    default_candidates,
    given_candidates,
)
from betahat.workflow.comparing.optimism import corrected_scores
from betahat.workflow.comparing.running import affordable, compile_models
from betahat.workflow.comparing.stack_row import validated_stack
from betahat.workflow.pipelines.pipeline import Pipeline
from betahat.workflow.pipelines.steps import Impute
from betahat.workflow.resampling.cross_validation import Validation, validate_each
from betahat.workflow.resampling.fold_predictions import OutOfTimeError
from betahat.workflow.resampling.plan import ValidationPlan, plan_validation, table_with_roles
from betahat.workflow.resampling.split_fits import describe_failure
from betahat.workflow.stacking.stack import Stack, learned_weights
from betahat.workflow.uncertainty.conformal import conformal_scores
from betahat.workflow.wrappers import Composition

# With more rows than this, five folds rank the default models well enough, in half the time.
_ROWS_FOR_TEN_FOLDS = 300
# The part of a budget that is kept for the fits that weigh the stack.
_STACK_SHARE = 0.25
# The models whose fits can be read, the plainest first.
_SIMPLE_MODELS = (
    *("Null", "LM", "GLM", "Multinom", "Cox", "LDA", "Step", "Forward", "Glmnet", "CVGlmnet"),
    *("Lmer", "Glmer", "Tree", "GAM"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    study: ValidationPlan
    # Best first.
    validations: dict[str, Validation]
    metric: str
    # Why each model that has no scores has none.
    skipped: dict[str, str]
    # What is wrong with each column that looks like an identifier, or gives the response away.
    suspects: dict[str, str]
    # What was done to the formula, and to the models.
    preparation: tuple[str, ...]
    # What `compare` was called with, beside the data. The first argument is "models".
    arguments: dict[str, Any]

    _documented = (
        "table best tied simplest fit corrected_scores validations metric skipped suspects notes "
        "report"
    )
    _plots = (
        "`comparison`; `predicted` for numbers; for classes `confusion`, `roc`, "
        "`precision_recall`, `det`, `gain`, `lift`, `cost`, `calibration`"
    )

    @property
    def automatic(self) -> bool:
        """Whether the models are the default ones."""
        return isinstance(self.arguments["models"], str)

    @property
    def winner(self) -> tuple[str, Validation]:
        return next(iter(self.validations.items()))

    @cached_property
    def corrected_scores(self) -> dict[str, float]:
        """What to expect of the best model. Its own scores are flattered by having been picked."""
        stratified = not (isinstance(self.arguments["folds"], str) or self.arguments["time"])
        return corrected_scores(list(self.validations.values()), self.metric, stratified)

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per model, best first.

        `difference` is how much worse than the best it scored on the same rows, and `tied` says
        that this is within chance, by a paired t test over the folds at the 5% level. The null
        model is tested against the best one's corrected score. A few wild losses can blunt the
        test, so a model below the null model gets no wider margin than it.
        """
        _, leader = self.winner
        rows, widest = [], np.inf
        for name, validation in self.validations.items():
            gap = validation.measure(self.metric).less(leader.measure(self.metric))
            tied = abs(gap.value) <= min(widest, gap.margin)
            if isinstance(validation.spec, Null) and validation is not leader:
                tied = not leader.beats(validation, self.metric, self.corrected_scores[self.metric])
                widest = min(widest, gap.margin)
            measures = {s: validation.measure(s) for s in [*validation.scores, self.metric]}
            rows.append(
                {
                    "model": name,
                    **{score: one.value for score, one in measures.items()},
                    **{f"{score}_se": one.std_error for score, one in measures.items()},
                    "difference": abs(gap.value),
                    "difference_se": gap.std_error,
                    "tied": bool(tied) or validation is leader,
                    "seconds": validation.outcome.seconds,
                }
            )
        return pl.DataFrame(rows, infer_schema_length=None)

    @property
    def tied(self) -> list[str]:
        """The other models that cannot be told apart from the best."""
        return self.table["model"].filter(self.table["tied"]).to_list()[1:]

    @cached_property
    def best(self) -> Fit:
        """The best model, as `fit` gives it."""
        return self.fit(self.winner[0])

    @property
    def simplest(self) -> str:
        """The plainest of the best and its ties, above the first model that is clearly worse."""
        near = [name for name, _ in takewhile(itemgetter(1), self.table["model", "tied"].rows())]
        return min(near, key=lambda name: _complexity(self.validations[name].spec))

    def fit(self, model: str) -> Fit:
        """One of the models, fitted to all the rows.

        It predicts rows with new levels, by default as a class or a mean, and gives prediction
        intervals or sets from its held-out errors. A default model fills gaps in new rows.

        Args:
            model: Its name in `table`.

        Examples:
            >>> bh.compare({"line": bh.LM("medv ~ .")}, bh.dataset("Boston")).fit("line")
        """
        if checked("model", model, str) not in self.validations:
            hint = suggestion(model, self.validations)
            raise OptionError(f"No model '{model}' was scored here. {hint}")
        whole = self.study.whole
        try:
            fit = self._fitted(model, whole)
        except DataError:
            # Its inner folds may want more rows or groups than there are. In a fold it made do.
            fit = self._fitted(model, whole.take(np.arange(whole.height)))
        scores = conformal_scores(fit, self.validations[model], self.arguments["seed"])
        training = replace(fit.training, predicts_classes=True)
        return replace(fit.with_new_levels("average"), training=training, conformal=scores)

    def _fitted(self, model: str, table: Table) -> Fit:
        spec = self.validations[model].spec
        if not self.automatic:
            return spec.fit(table)
        if not isinstance(spec, Stack):
            return _filling_gaps(spec).fit(table)
        weights = learned_weights({name: self.validations[name] for name in spec.specs})
        shares = {name: weight for name, weight in weights.items() if weight}
        members = {name: _filling_gaps(spec.specs[name]) for name in shares}
        return Stack(members, shares=shares).fit(table)

    @property
    def notes(self) -> list[str]:
        return [
            *self.preparation,
            *self.study.notes,
            *(f"{name} was skipped: {reason}" for name, reason in self.skipped.items()),
            *(f"{n}: {note}" for n, run in self.validations.items() for note in run.outcome.notes),
        ]

    def report(self, path: PathLike) -> None:
        """Write the findings, plots and tables as one HTML file, which loads nothing else.

        Examples:
            >>> bh.compare({"line": bh.LM("medv ~ rm")}, bh.dataset("Boston")).report("boston.html")
        """
        # By name, so that comparing depends on no drawing code.
        importlib.import_module("betahat.report").write_report(self, path)

    def tidy(self) -> pl.DataFrame:
        return self.table

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"corrected_scores": pl.DataFrame(self.corrected_scores)}

    def summary(self) -> Summary:
        others = [name for name in SCORES if name in self.table.columns and name != self.metric]
        columns = ["model", self.metric, f"{self.metric}_se", "difference", "difference_se"]
        columns += [name for name in others if name != "error"]
        shown = self.table[columns].hstack([self.table["seconds"].round(2)])
        # Errors and differences get no more decimals than the best score has.
        decimals = len(f"{shown[0, 1]:#.4g}".partition(".")[2])
        for at in (2, 3, 4):
            shown.replace_column(at, shown[:, at].round(decimals))
        shown.columns = [*columns[:2], "se", "behind", "(se)", *shown.columns[5:]]
        return Summary(
            f"{self.study}, ranked by {self.metric}",
            "",
            frame_grid(shown),
            "",
            self._verdict() if len(self.validations) > 1 else None,
            *self.notes,
        )

    def _verdict(self) -> Summary:
        leader, tied = self.winner[0], self.tied
        if self.automatic and BASELINE in (leader, *tied):
            rivals = ". No model is clearly better than the null model"
        elif tied:
            rivals = f". Cannot be told apart from it: {listing(tied, 20)}"
        else:
            rivals = ", clearly ahead of the others"
        simple = None
        if self.simplest not in (leader, BASELINE):
            simple = f"The simplest is {self.simplest}. To take it: .fit({self.simplest!r})"
        expected = format_number(self.corrected_scores[self.metric])
        return Summary(
            f"Best: {leader}{rivals}.",
            simple,
            f"Allowing for the luck of picking the best of {len(self.validations)}, "
            f"an estimate of its {self.metric} is {expected}.",
        )


def _filling_gaps(spec: Spec[Any]) -> Spec[Any]:
    if spec.capabilities.missing:
        return spec
    steps, model = (spec.steps, spec.spec) if isinstance(spec, Pipeline) else ((), spec)
    return Pipeline(*steps, Impute(), model)


def _complexity(spec: Spec[Any]) -> int:
    while isinstance(spec, Composition) and not isinstance(spec, Stack):
        spec = spec.inner
    kind = type(spec).__name__
    return _SIMPLE_MODELS.index(kind) if kind in _SIMPLE_MODELS else len(_SIMPLE_MODELS)


def compare(
    formula_or_dict_of_specs: str | Mapping[str, Spec[Any]],
    data: Data,
    folds: FoldsOption | None = None,
    seed: int = 0,
    *,
    repeats: int = 1,
    groups: str | None = None,
    time: str | None = None,
    metric: Metric | None = None,
    budget: float | None = None,
) -> Comparison:
    """Cross-validate several models on the same rows and folds, and rank them.

    A model that fails, or would take too long, is skipped and named.

    Args:
        formula_or_dict_of_specs: Specs by name; or a formula, for all the models that suit its
            response, each tuned inside the folds, with the null model and a stack of them all.
        folds: As in `cv`; by default ten, or five for a formula on more than 300 rows.
        budget: Seconds. The quickest models go first, and no fit begins after it has run out.

    Returns:
        The ranking in `table`, the winner fitted to all rows as `best`, and in `corrected_scores`
        what to expect of it.

    Examples:
        >>> models = {"line": bh.LM("medv ~ ."), "tree": bh.Tree("medv ~ .")}
        >>> bh.compare(models, bh.dataset("Boston")).table
    """
    budget, given = checked("budget", budget, Positive | None), formula_or_dict_of_specs
    arguments: dict[str, Any] = {"models": given, "folds": folds, "seed": seed, "repeats": repeats}
    arguments |= {"groups": groups, "time": time, "metric": metric, "budget": budget}
    require_score(metric)
    automatic = isinstance(given, str)
    deadline = Deadline(budget)
    before_stack = Deadline(budget * (1 - _STACK_SHARE)) if budget and automatic else deadline
    if not automatic and not (isinstance(given, Mapping) and given):
        raise OptionError("compare takes a formula, or a dict from names to specs.")
    table = as_table(data)
    if folds is None:
        folds = 5 if automatic and table.height > _ROWS_FOR_TEN_FOLDS else 10
    table = table_with_roles(table, folds, groups, time)
    lineup = (
        default_candidates(given, table, metric)
        if isinstance(given, str)
        else given_candidates(given, table)
    )
    if not lineup.specs:
        raise next(iter(lineup.failures.values()))
    study = plan_validation(list(lineup.frames.values()), folds, repeats, seed)
    probabilities = all(spec.capabilities.probabilities for spec in lineup.specs.values())
    metric = chosen_score(metric, study.truth, probabilities)

    specs, too_slow = affordable(lineup, study, budget, automatic)
    if automatic:
        compile_models(lineup, list(specs), study)
    validations, failures = validate_each(specs, study, "Comparing", before_stack)
    failures = lineup.failures | failures
    skipped = {name: describe_failure(error) for name, error in failures.items()} | too_slow
    for name, reason in () if automatic else skipped.items():
        warn(f"{name} was skipped: {reason}")
    if automatic and len(validations.keys() - {BASELINE}) > 1 and study.truth.kind != "survival":
        try:
            validations["stack"] = validated_stack(validations, deadline)
        except OutOfTimeError as error:
            skipped["stack"] = str(error)
    losses = {
        name: SCORES[metric].loss(run.measure(metric).value) for name, run in validations.items()
    }
    ranked = {name: validations[name] for name in sorted(losses, key=losses.__getitem__)}
    if not deadline.has_passed:
        # To fit a stack again would take as long as the whole comparison.
        winner = next(run for name, run in ranked.items() if not (automatic and name == "stack"))
        lineup.name_determining(determining_columns(winner))
        lineup.notes += filter(None, [time_order_note(winner)])
    notes = tuple(lineup.notes)
    return Comparison(study, ranked, metric, skipped, lineup.suspects, notes, arguments)
