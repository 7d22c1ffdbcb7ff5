"""A weighted average of models, weighted by their held-out predictions (Wolpert 1992, "Stacked
generalization"; van der Laan, Polley and Hubbard 2007, "Super learner")."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.folds import FoldsOption, fold_column, most_folds
from betahat.core.prediction import Prediction, PredictionType, most_probable
from betahat.core.scores import Truth, aligned, of_shares
from betahat.core.spec import Spec
from betahat.core.training import Training, training_notes
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame
from betahat.formula.parser import parse_formula
from betahat.formula.terms import update_formula
from betahat.runtime.arrays import Array
from betahat.runtime.errors import DataError, OptionError, listing, warn
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import NonNegative, Seed, checked, field_types, require
from betahat.workflow.resampling.cross_validation import Validation, validate_each
from betahat.workflow.resampling.plan import plan_validation, shared_frame
from betahat.workflow.resampling.split_fits import describe_failure
from betahat.workflow.stacking.weights import row_fits, stacking_weights, weighted_mean
from betahat.workflow.wrappers import Composition, in_response_units, option_names, require_options


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class StackFit(Fit, tag="Stack.fit"):
    spec: "Stack"
    # For each of the spec's models. They sum to one.
    weights: dict[str, float]
    # The fits of the models whose weight is not zero, to all the rows.
    members: dict[str, Fit]

    _documented = "weights members"

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        predictions = [member.predict_for_scoring(table) for member in self.members.values()]
        weights = np.array([self.weights[name] for name in self.members])
        if self.classes is None:
            return Prediction(weighted_mean(predictions, weights))
        classes = Truth("", Factor(np.empty(0, dtype=np.int32), self.classes))
        shares = weighted_mean([aligned(one, classes) for one in predictions], weights)
        return of_shares(shares, self.classes)

    def predict_array(self, table: Table, kind: PredictionType, **options: Any) -> Array:
        values = self.predict_for_scoring(table).values
        assert values is not None
        return most_probable(values) if kind == "class" else in_response_units(self, values)

    def tidy(self) -> pl.DataFrame:
        """A row per model, the heaviest first."""
        rows = sorted(self.weights.items(), key=lambda row: -row[1])
        return pl.DataFrame(rows, ["model", "weight"], orient="row")

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"nobs": self.nobs, "models": len(self.members)})

    def summary(self) -> Summary:
        return Summary(self.heading(), "Their weighted average:", frame_grid(self.tidy()))

    def heading(self) -> Summary:
        models = (f"  {name}: {spec!r}" for name, spec in self.spec.specs.items())
        return Summary("Call:", "Stack of", *models, "", *training_notes(self.training))

    def update(self, formula: str = ". ~ .", data: Data = None, **options: Any) -> Self:
        """Fit again. A change of formula applies to each model's own."""
        spec = self.spec.with_options(**options)
        if checked("formula", formula, str) != ". ~ .":
            table = self.training_frame().table if data is None else as_table(data)
            table = table.with_roles(groups=self.training.groups, reserved=fold_column(spec.folds))

            def updated(member: Spec[Any]) -> Spec[Any]:
                written_out = member.prepare(table).blueprint.formula
                return member.with_options(formula=update_formula(written_out, formula))

            spec = spec.map_inner(updated)
        return self.refit(spec, data)  # type: ignore[arg-type]

    def check(self) -> None:
        weights = np.array([self.weights[name] for name in self.members])
        require((weights > 0).all() and abs(weights.sum() - 1) < 1e-9, "weights")
        for member in self.members.values():
            require((member.classes is None) == (self.classes is None), "classes")
            require(member.spec.capabilities.probabilities, "models")


@dataclass(frozen=True, repr=False)
class Stack(Composition[StackFit], tag="Stack"):
    """The weighted average of several models' means or probabilities.

    It cross-validates each model on the same folds, and finds the weights, none negative and
    summing to one, with the least held-out squared error or log loss.

    Args:
        specs: The models by name. They have one response.
        shares: The weights by name, in place of finding them.

    Returns:
        A fit. Its `members` are the models that have any weight, fitted to all the rows.

    Examples:
        >>> stack = bh.Stack({"lm": bh.LM("medv ~ ."), "tree": bh.Tree("medv ~ .")})
        >>> stack.fit(bh.dataset("Boston")).weights
    """

    specs: Mapping[str, Spec[Any]]
    folds: FoldsOption = 5
    _: KW_ONLY
    shares: Mapping[str, NonNegative] | None = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.specs:
            raise OptionError("specs must hold at least one model, as in {'lm': bh.LM('y ~ .')}.")
        if self.shares is not None and not (
            self.shares.keys() <= self.specs.keys() and any(self.shares.values())
        ):
            raise OptionError(f"shares must weigh some of these alone: {listing(self.specs)}.")
        responses = {str(parse_formula(spec.formula).response) for spec in self.specs.values()}
        if len(responses) > 1:
            first, second, *_ = sorted(responses)
            raise OptionError(f"A stack's specs need one response, not {first} and {second}.")
        for name, spec in self.specs.items():
            if not spec.capabilities.probabilities:
                raise OptionError(f"'{name}' gives no probabilities for a stack to average.")

    @property
    def inner(self) -> Spec[Any]:
        return next(iter(self.specs.values()))

    def map_inner(self, change: Callable[[Spec[Any]], Spec[Any]]) -> Self:
        return replace(self, specs={name: change(spec) for name, spec in self.specs.items()})

    @property
    def varies_formula(self) -> bool:
        return len({spec.formula for spec in self.specs.values()}) > 1 or any(
            isinstance(spec, Composition) and spec.varies_formula for spec in self.specs.values()
        )

    @property
    def capabilities(self) -> Capabilities:
        each = [spec.capabilities for spec in self.specs.values()]
        tasks = (task for task in each[0].tasks if all(task in can.tasks for can in each))
        return Capabilities(
            tasks=tuple(task for task in tasks if task != "survival"),
            missing=all(can.missing for can in each),
            offset=all(can.offset for can in each),
            keeps_rows=any(can.keeps_rows for can in each),
        )

    def option_names(self) -> list[str]:
        theirs = (name for spec in self.specs.values() for name in option_names(spec))
        return [*field_types(Stack), *theirs]

    def with_options(self, **options: Any) -> Self:
        """A copy with some options changed: its own, or else those of each model that has them."""
        require_options(self, options)
        own = {name: options.pop(name) for name in field_types(Stack) if name in options}

        def changed(spec: Spec[Any]) -> Spec[Any]:
            known = options.keys() & option_names(spec)
            return spec.with_options(**{name: options[name] for name in known})

        return replace(self, **own).map_inner(changed)

    def prepare(self, table: Table) -> Frame:
        table = self.reserving_folds(table)
        frame = shared_frame([spec.prepare(table) for spec in self.specs.values()])
        if frame.blueprint.response_kind == "survival":
            raise DataError("A stack averages means or probabilities. Censored times have none.")
        return frame

    def fit_frame(self, frame: Frame) -> StackFit:
        given = self.shares or self._learned_weights(frame)
        weights = {name: given.get(name, 0) / sum(given.values()) for name in self.specs}
        names, table = [name for name in self.specs if weights[name]], frame.used_table
        fits = run_tasks(_fitted, table, [self.specs[name] for name in names], "Fitting the stack")
        members = dict(zip(names, fits, strict=True))
        return StackFit(spec=self, training=Training.of(frame), weights=weights, members=members)

    def _learned_weights(self, frame: Frame) -> dict[str, float]:
        try:
            study = plan_validation([frame], self.folds, 1, self.seed)
        except DataError as error:
            if not frame.table.resampled:
                raise
            warn(f"The stack's weights are equal. {error}")
            return dict.fromkeys(self.specs, 1.0)
        validations, failures = validate_each(self.specs, study, "Stacking")
        for name, failure in failures.items():
            warn(f"'{name}' has no weight in the stack, as it failed: {describe_failure(failure)}")
        return learned_weights(validations)

    def estimated_seconds(self, frame: Frame) -> float:
        fits = 1 if self.shares else most_folds(self.folds, frame)
        return fits * sum(spec.estimated_seconds(frame) for spec in self.specs.values())


def _fitted(table: Table, spec: Spec[Fit]) -> Fit:
    return spec.fit(table)


def learned_weights(validations: Mapping[str, Validation]) -> dict[str, float]:
    """From the held-out predictions of the first repeat."""
    truth = next(iter(validations.values())).truth
    fits = row_fits(truth, [run.held_out[0] for run in validations.values()])
    return dict(zip(validations, stacking_weights(truth, fits).tolist(), strict=True))
