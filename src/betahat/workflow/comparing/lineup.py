"""The models that enter a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from betahat.core.capabilities import task_of
from betahat.core.catalog import models
from betahat.core.null import Null
from betahat.core.scores import Metric, Truth, chosen_score
from betahat.core.spec import Candidate, Spec
from betahat.data.factor import is_missing
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.learn import learn
from betahat.linear.glm import GLM
from betahat.runtime.errors import BetahatError, DataError, listing
from betahat.workflow.comparing.screened_formula import Findings, classified, screened
from betahat.workflow.comparing.screening import CONSTANT, EMPTY, screen
from betahat.workflow.pipelines.clipping import Clip, wild_columns
from betahat.workflow.pipelines.encoding import EncodeLevels, has_exposure
from betahat.workflow.pipelines.pipeline import Pipeline
from betahat.workflow.pipelines.steps import Impute, PipelineStep, Stage
from betahat.workflow.pipelines.thin_factors import thin_factors
from betahat.workflow.resampling.plan import require_spec
from betahat.workflow.tuning.tuned import Tuned
from betahat.workflow.wrappers import option_names

BASELINE = "null"
_USUAL_MODELS = ("ridge", "lasso", "tree", "forest", "boost", "svm", "knn")


@dataclass
class Candidates(Findings):
    specs: dict[str, Spec[Any]] = field(default_factory=dict)
    frames: dict[str, Frame] = field(default_factory=dict)
    # For a tuned spec that may prove too slow, the same untuned.
    untuned: dict[str, Spec[Any]] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)

    def enter(self, name: str, spec: Spec[Any], table: Table) -> None:
        try:
            self.frames[name], self.specs[name] = spec.prepare(table), spec
        except BetahatError as error:
            self.failures[name] = error


def default_candidates(formula: str, table: Table, metric: Metric | None = None) -> Candidates:
    """Every model that suits the response, tuned and with gaps filled as it needs."""
    lineup = Candidates()
    formula, baseline = screened(formula, table, lineup)
    frame = learn(formula, table, keep_missing=True)
    has_gaps = any(is_missing(column).any() for column in frame.predictors)
    score = chosen_score(metric, Truth.of(baseline), probabilities=True)
    offered = _candidates(formula, frame, lineup)
    steps: list[PipelineStep] = [Impute()] if has_gaps else []
    if thin := thin_factors(frame):
        steps = [EncodeLevels(thin), Impute()]
        offered = _with_levels_encoded(offered, formula, frame, thin, lineup)
    if wild := wild_columns(frame):
        steps = [Clip(wild), *steps]
    for name, candidate in offered.items():
        specs = [_tuned(candidate, frame.height, metric or score), candidate.spec]
        if steps and _needs_matrix(candidate):
            specs = [Pipeline(*steps, spec) for spec in specs]
        lineup.enter(name, specs[0], table)
        if candidate.grid:
            lineup.untuned[name] = specs[1]
    for name in _USUAL_MODELS + ("multinom",) * (task_of(frame) == "multiclass"):
        if name not in offered:
            lineup.failures.setdefault(name, DataError(_why_left_out(frame)))
    helped = listing(name for name in lineup.specs if _needs_matrix(offered[name]))
    if has_gaps and helped:
        lineup.notes.append(
            f"Gaps were filled inside each fold, by the mean or the mode, for: {helped}."
        )
    if thin and helped:
        lineup.notes.append(
            f"The many thin levels of {listing(map(repr, thin))} were replaced by their shrunken "
            f"means, inside each fold, for: {helped}."
        )
    if wild and helped:
        lineup.notes.append(
            f"Check the wild values in {listing(map(repr, wild))}. They were held within the range "
            f"of the others, inside each fold, for: {helped}."
        )
    if has_exposure(frame):
        lineup.notes.append("The offset is the log of an exposure, so the models are for counts.")
    return lineup


def _with_levels_encoded(
    offered: dict[str, Candidate], formula: str, frame: Frame, thin: list[str], lineup: Candidates
) -> dict[str, Candidate]:
    """A model's options, and whether it enters at all, depend on the columns that it will see."""
    _, stage = EncodeLevels(thin).learn(Stage(frame.table, formula, None, formula))
    if not stage.terms.terms:
        return offered
    narrow = _candidates(formula, stage.frame(stage.formula), lineup)
    changed = {name: one for name, one in narrow.items() if _needs_matrix(one)}
    if written_out := [name for name, one in changed.items() if one.spec.formula != formula]:
        # Those formulas name the encoded columns, and the step needs the factors' own terms.
        blueprint = frame.blueprint
        encoded = {at for at, variable in enumerate(blueprint.variables) if variable.name in thin}
        rest = replace(blueprint, terms=tuple(filter(encoded.isdisjoint, blueprint.terms)))
        labels = [label for label in blueprint.term_labels if label not in rest.term_labels]
        without = _candidates(formula, replace(frame, blueprint=rest), lineup)
        for name in written_out:
            del changed[name]
            if (one := without.get(name)) is not None:
                spec = one.spec.with_options(formula=" + ".join([one.spec.formula, *labels]))
                changed[name] = replace(one, spec=spec)
    return offered | changed


def _needs_matrix(candidate: Candidate) -> bool:
    """The models that take no gaps are those that want a column of numbers for each level."""
    return not candidate.spec.capabilities.missing


def _why_left_out(frame: Frame) -> str:
    if frame.offset is not None:
        return "it cannot use this offset."
    if not frame.blueprint.terms:
        return "it needs a predictor."
    if classes := frame.blueprint.classes:
        return f"{len(classes):,} classes are too many for it."
    return "it cannot take a response of successes and failures."


def given_candidates(given: Mapping[str, Spec[Any]], table: Table) -> Candidates:
    """The caller's specs, changed only to classify a response of two values if all of them can."""
    lineup, specs = Candidates(), {str(name): require_spec(spec) for name, spec in given.items()}
    for name, spec in specs.items():
        lineup.enter(name, spec, table)
    can_classify = all("binary" in spec.capabilities.tasks for spec in specs.values())
    numeric = {name: frame for name, frame in lineup.frames.items() if not frame.blueprint.classes}
    if numeric and can_classify and lineup.classify(next(iter(numeric.values()))):
        for name in numeric:
            spec = lineup.specs.pop(name)
            del lineup.frames[name]
            lineup.enter(name, spec.with_options(formula=classified(spec.formula)), table)
    if lineup.frames:
        frames = lineup.frames.values()
        columns = {name: None for frame in frames for name in frame.blueprint.columns}
        suspects = screen(columns, next(iter(frames)))
        lineup.name_suspects({n: s for n, s in suspects.items() if s not in (EMPTY, CONSTANT)}, [])
    return lineup


def _candidates(formula: str, frame: Frame, lineup: Candidates) -> dict[str, Candidate]:
    counts = has_exposure(frame)
    offered = Null.candidates(formula, frame)
    for model in models():
        try:
            offered |= model.candidates(formula, replace(frame, offset=None) if counts else frame)
        except BetahatError as error:
            lineup.failures[model.__name__.lower()] = error
    if not counts:
        return offered
    lineup.failures["lm"] = DataError(
        "it would add the offset to the count, not multiply by the exposure."
    )
    return {
        BASELINE: Candidate(Null(formula, link="log")),
        "poisson": Candidate(GLM(formula, family="poisson")),
        "negative_binomial": Candidate(GLM(formula, family="negative_binomial")),
    } | {
        name: replace(candidate, spec=candidate.spec.with_options(family="poisson"))
        for name, candidate in offered.items()
        if "family" in option_names(candidate.spec)
    }


def _tuned(candidate: Candidate, rows: int, metric: Metric) -> Spec[Any]:
    """The more rows there are, the fewer splits it takes to rank a few settings."""
    if not candidate.grid:
        return candidate.spec
    tuned = Tuned(candidate.spec, candidate.grid, metric=metric, extend=True)
    if rows > 2_000:
        return tuned.with_options(holdout=0.2)
    return tuned.with_options(folds=3) if rows > 500 else tuned
