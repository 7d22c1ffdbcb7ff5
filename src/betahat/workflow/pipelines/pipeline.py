"""Steps and then a model, as one spec, so that the steps too are learned inside each fold."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary
from betahat.core.fit import Delegate
from betahat.core.null import Null
from betahat.core.prediction import Prediction
from betahat.core.spec import Spec
from betahat.core.training import Training
from betahat.data.table import Table
from betahat.formula.blueprint import Variable
from betahat.formula.frame import Frame, find_gaps
from betahat.formula.syntax import names_in
from betahat.runtime.errors import OptionError, collect_warnings
from betahat.runtime.records import require
from betahat.workflow.pipelines.encoding import EncodeLevels
from betahat.workflow.pipelines.learned_steps import Imputation, Transform
from betahat.workflow.pipelines.steps import Impute, PipelineStep, Stage, spelled_columns
from betahat.workflow.wrappers import CompositeFit, Composition, option_names, require_options


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PipelineFit(CompositeFit, tag="Pipeline.fit"):
    # What each step learned.
    steps: tuple[Transform, ...]

    _documented = "steps"

    def for_inner(self, table: Table) -> Table:
        own, inner = self.training.frame, self.inner.training.frame
        is_same = own and inner and table is own.table and inner.table.height == table.height
        if inner and is_same and not any(step.is_cross_fitted for step in self.steps):
            return inner.table
        return _applied(self.steps, table)

    def delegate(self) -> Delegate:
        sources: dict[str, Sequence[str]] = {}
        for step in self.steps:
            if (made := step.sources) is None:
                return Delegate(self.inner, self.for_inner, None)
            sources |= {
                name: [first for column in columns for first in sources.get(column, [column])]
                for name, columns in made.items()
            }
        return Delegate(self.inner, self.for_inner, sources)

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        return _as_promised(super().predict_for_scoring(table, **options), self.spec)

    def own_summary(self) -> Summary:
        return Summary(*(f"{number}. {step}" for number, step in enumerate(self.steps, 1)))

    def check(self) -> None:
        super().check()
        require(Transform not in map(type, self.steps), "steps")


@dataclass(frozen=True, init=False, repr=False)
class Pipeline(Composition[PipelineFit], tag="Pipeline"):
    """Steps that learn from the predictors, and then a model, as one spec.

    To tune a step's option, name it alone, as "components", or with its step, as "pca.components".

    Args:
        *parts: Any of `Impute`, `EncodeLevels`, `Clip`, `Scale`, `PCA` and `Select`; then a spec.
        **named: The same as `steps` and `spec`.

    Returns:
        A fit that takes rows as they come. `model` is the model's own fit, whose plots it has too.

    Examples:
        >>> pipeline = bh.Pipeline(bh.Impute(), bh.PCA(components=5), bh.LM("medv ~ ."))
        >>> pipeline.fit(bh.dataset("Boston")).coef
    """

    steps: tuple[PipelineStep, ...]
    spec: Spec[Any]

    has_steps = True

    def __init__(self, *parts: PipelineStep | Spec[Any], **named: Any) -> None:
        if not named:
            *steps, spec = parts or [None]
            if not isinstance(spec, Spec) or not all(
                isinstance(step, PipelineStep) for step in steps
            ):
                raise OptionError(
                    "A pipeline is steps and then one spec, as in "
                    "bh.Pipeline(bh.Impute(), bh.Scale(), bh.LM('y ~ .'))."
                )
            named = {"steps": steps, "spec": spec}
        elif parts or len(named) < 2:
            raise OptionError("A pipeline takes its steps and its spec by position.")
        vars(self).update(steps=named["steps"], spec=named["spec"])
        self.__post_init__()

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(map(repr, [*self.steps, self.spec]))})"

    @property
    def _imputes(self) -> bool:
        return any(isinstance(step, Impute) for step in self.steps)

    @property
    def capabilities(self) -> Capabilities:
        can = self.spec.capabilities
        return replace(can, missing=can.missing or self._imputes)

    def _step_options(self) -> dict[str, tuple[int, str]]:
        """The step and option that each name reaches. A bare name serves if it is unambiguous."""
        options = [(at, name) for at, step in enumerate(self.steps) for name in option_names(step)]
        uses = Counter([*super().option_names(), *(name for _, name in options)])
        routes = {name: (at, name) for at, name in options if uses[name] == 1}
        return routes | {_full_name(self.steps[at], name): (at, name) for at, name in options}

    def option_names(self) -> list[str]:
        return [*super().option_names(), *self._step_options()]

    def with_options(self, **options: Any) -> Self:
        require_options(self, options)
        steps = list(self.steps)
        for name, (at, option) in self._step_options().items():
            if name in options:
                steps[at] = steps[at].with_options(**{option: options.pop(name)})
        return super().with_options(**{"steps": tuple(steps), **options})

    def _per_formula(self) -> Spec[Any] | None:
        """Around a choice of formulas, the same with the steps inside, where they meet each one."""
        spec = self.spec
        if not (isinstance(spec, Composition) and spec.varies_formula):
            return None
        if isinstance(spec, Pipeline):
            return Pipeline(*self.steps, *spec.steps, spec.spec)
        return spec.map_inner(lambda inner: Pipeline(*self.steps, inner))

    def prepare(self, table: Table) -> Frame:
        if (rearranged := self._per_formula()) is not None:
            return rearranged.prepare(table)
        if not self._imputes:
            return self.spec.prepare(table)
        # To find the usable rows, bare numbers need no filling. Any complete column can stand in.
        given = self._stage(table)
        bare = dict.fromkeys(given.bare_numbers, np.arange(table.height, dtype=np.float64))
        filled = given._replace(table=table.with_columns(bare))
        computed: dict[str, Variable] = {}
        if _has_gaps(filled):
            with collect_warnings():
                filling, filled = Impute().learn(filled)
            assert isinstance(filling, Imputation)
            computed = {name: part.variable for part in filling.computed for name in part.names}
        frame = self.spec.with_options(formula=filled.formula).prepare(filled.table)
        frame = replace(frame, table=table.with_roles(reserved=frame.table.reserved))
        return _as_given(frame, given, bare, computed)

    def _stage(self, table: Table) -> Stage:
        return Stage(table, self.formula, self.weights, self.formula)

    def _learn_steps(self, stage: Stage) -> tuple[tuple[Transform, ...], Spec[Any], Table]:
        """What the steps learn, and the spec and training rows that they leave."""
        learned = []
        for step in self.steps:
            transform, stage = step.learn(stage)
            learned.append(transform)
        spec = self.spec.with_options(formula=stage.formula)
        # Only the linear models, which are those that take an offset, can do with no predictor.
        if not stage.terms.terms and not spec.capabilities.offset:
            spec = Null(stage.formula, weights=self.weights)
        return tuple(learned), spec, stage.table

    def fit_frame(self, frame: Frame) -> PipelineFit:
        if (rearranged := self._per_formula()) is not None:
            inner = rearranged.fit_frame(frame)
            return PipelineFit(spec=self, training=inner.training, inner=inner, steps=())
        steps, spec, table = self._learn_steps(self._stage(frame.used_table))
        inner = spec.fit(table)
        blueprint = replace(frame.blueprint, response=inner.blueprint.response)
        training = replace(Training.of(frame), blueprint=blueprint, nobs=inner.nobs)
        return PipelineFit(spec=self, training=training, inner=inner, steps=steps)

    def after_steps(self, train: Table, test: Table) -> tuple[Spec[Any], Table, Table]:
        if self._per_formula() is not None:
            return self, train, test
        # A view of its own, so that each step's input is freed when the next step has replaced it.
        steps, spec, table = self._learn_steps(
            self._stage(self.prepare(train.with_columns({})).used_table)
        )
        return spec, table, _applied(steps, test)

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        spec, train, test = self.after_steps(train, test)
        if spec.capabilities.path is None:
            return [_as_promised(spec.fit(train).predict_for_scoring(test), self)] * len(values)
        return spec.predict_path(train, test, values)

    def estimated_seconds(self, frame: Frame) -> float:
        if not any(isinstance(step, EncodeLevels) for step in self.steps):
            return self.spec.estimated_seconds(frame)
        spec, narrower = self.prepared_by_steps(frame)
        return spec.estimated_seconds(narrower)

    def prepared_by_steps(self, frame: Frame) -> tuple[Spec[Any], Frame]:
        """The spec and the frame that the steps leave."""
        with collect_warnings():
            _, spec, table = self._learn_steps(self._stage(frame.used_table))
        return spec, spec.prepare(table)

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        spec, prepared = self.prepared_by_steps(frame)
        space = spec.search_space(prepared)
        for step in self.steps:
            space |= {_full_name(step, name): v for name, v in step.search_space(frame).items()}
        return space


def _as_given(
    frame: Frame, given: Stage, bare: Collection[str], computed: Mapping[str, Variable]
) -> Frame:
    """A frame of filled rows, with the caller's columns in place of those that the filling made."""
    used, spelled = frame.used_table, spelled_columns(given)
    variables, predictors = list(frame.blueprint.variables), list(frame.predictors)
    for at, one in enumerate(variables):
        if one.name in bare:
            predictors[at] = used.column(one.name)
        elif one.name in computed:
            variables[at] = computed[one.name]
        elif any(name in spelled for name in one.columns):
            with collect_warnings():
                (variables[at],) = given.frame(f"~ {one.label}").blueprint.variables
    blueprint = replace(frame.blueprint, variables=tuple(variables))
    return replace(frame, blueprint=blueprint, predictors=tuple(predictors))


def _has_gaps(stage: Stage) -> bool:
    table = stage.table
    used = [name for node in stage.terms.variables for name in names_in(node) if name in table]
    return bool(spelled_columns(stage) or find_gaps(table.columns(used), table.height))


def _full_name(step: PipelineStep, option: str) -> str:
    return f"{type(step).__name__.lower()}.{option}"


def _applied(steps: Sequence[Transform], table: Table) -> Table:
    for step in steps:
        table = step.apply(table)
    return table


def _as_promised(prediction: Prediction, spec: Spec[Any]) -> Prediction:
    """The null model may stand in for a classifier that has no probabilities."""
    lacks_them = prediction.classes is not None and not spec.capabilities.probabilities
    return Prediction(None, prediction.classes) if lacks_them else prediction
