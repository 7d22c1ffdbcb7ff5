"""The models that enter a comparison, and what is done to a formula before they do."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from betahat.core.capabilities import task_of
from betahat.core.catalog import models
from betahat.core.null import Null
from betahat.core.scores import Metric, Truth, chosen_score
from betahat.core.spec import Candidate, Spec, without_in_dot
from betahat.data.factor import Factor, ambiguous_date, date_options, is_missing
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame
from betahat.formula.learn import formula_terms, learn
from betahat.formula.levels import spelled_numbers
from betahat.formula.parser import parse_formula
from betahat.formula.stray_text import refuse_stray_text, stray_levels
from betahat.formula.syntax import Call, Name, names_in
from betahat.formula.training_rows import Tally
from betahat.linear.glm import GLM
from betahat.runtime.errors import BetahatError, DataError, listing, warn
from betahat.workflow.comparing.screening import CONSTANT, EMPTY, Suspect, screen
from betahat.workflow.pipelines.clipping import Clip, wild_columns
from betahat.workflow.pipelines.encoding import EncodeLevels, has_exposure, thin_factors
from betahat.workflow.pipelines.pipeline import Pipeline
from betahat.workflow.pipelines.steps import Impute, PipelineStep, Stage
from betahat.workflow.resampling.plan import require_spec
from betahat.workflow.tuning.tuned import Tuned
from betahat.workflow.wrappers import option_names

BASELINE = "null"
_USUAL_MODELS = ("ridge", "lasso", "tree", "forest", "boost", "svm", "knn")
_SUSPECTS_SHOWN = 8
_FEW_CLASSES = 20
_ROWS_PER_SEASON = 5


@dataclass
class Candidates:
    specs: dict[str, Spec[Any]] = field(default_factory=dict)
    frames: dict[str, Frame] = field(default_factory=dict)
    # For a tuned spec that may prove too slow, the same untuned.
    untuned: dict[str, Spec[Any]] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)
    suspects: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def enter(self, name: str, spec: Spec[Any], table: Table) -> None:
        try:
            self.frames[name], self.specs[name] = spec.prepare(table), spec
        except BetahatError as error:
            self.failures[name] = error

    def name_suspects(self, suspects: Mapping[str, Suspect], left_out: list[str]) -> None:
        self.suspects = {name: suspect.reason for name, suspect in suspects.items()}
        if left_out:
            reasons = [f"'{name}' {self.suspects[name]}" for name in left_out]
            self.notes.append(f"Left out of '.': {listing(reasons, _SUSPECTS_SHOWN)}.")
        if kept := [
            f"'{name}' {why}" for name, why in self.suspects.items() if name not in left_out
        ]:
            self.notes.append(f"Check these predictors: {listing(kept, _SUSPECTS_SHOWN)}.")
            warn(self.notes[-1])

    def name_determining(self, names: list[str]) -> None:
        """The columns that give a near-perfect score, unless each has been named already."""
        if set(names) - self.suspects.keys():
            reason = "gives a near-perfect score" + " together with others" * (len(names) > 1)
            self.suspects = dict.fromkeys(names, reason) | self.suspects
            self.notes.append(
                f"The best score is near perfect, and rests on {listing(map(repr, names))}. "
                "Check that this is known before the response is."
            )

    def classify(self, baseline: Frame) -> bool:
        """Whether the response is numbers with two values, which are then taken as classes."""
        response, y = baseline.blueprint.response, baseline.response
        assert response is not None
        if not isinstance(y, np.ndarray) or y.ndim > 1 or baseline.offset is not None:
            return False
        low, high = y.min(), y.max()
        if low == high or not ((y == low) | (y == high)).all():
            return False
        self.notes.append(
            f"'{response.name}' has only two values ({low:g} and {high:g}), so it is classified."
        )
        return True


def screened_formula(formula: str, data: Data, *, classify: bool = True) -> tuple[str, list[str]]:
    """The formula as `compare` would run it, and notes on what was changed.

    Identifiers, constants and copies of the response leave `.`, and with `classify` a response of
    two numbers becomes two classes.
    """
    lineup = Candidates()
    return _screened(formula, as_table(data), lineup, classify)[0], lineup.notes


def _screened(
    formula: str, table: Table, lineup: Candidates, classify: bool = True
) -> tuple[str, Frame]:
    baseline = Null(formula).prepare(table)
    if classify and lineup.classify(baseline):
        formula = _classified(formula)
        baseline = Null(formula).prepare(table)
    elif len(classes := baseline.blueprint.classes or ()) > max(
        0.9 * baseline.height, _FEW_CLASSES
    ):
        raise DataError(
            f"The response has {len(classes):,} classes in {baseline.height:,} rows "
            f"({listing(classes, 2)}), so no class can be learned. Is it an identifier?"
        )
    elif not classes and not np.ptp(baseline.means()[0]):
        raise DataError("The response is constant, so there is nothing to explain.")
    return _without_suspects(formula, baseline, lineup), baseline


def default_candidates(formula: str, table: Table, metric: Metric | None = None) -> Candidates:
    """Every model that suits the response, tuned and with gaps filled as it needs."""
    lineup = Candidates()
    formula, baseline = _screened(formula, table, lineup)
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
            lineup.enter(name, spec.with_options(formula=_classified(spec.formula)), table)
    if lineup.frames:
        frames = lineup.frames.values()
        columns = {name: None for frame in frames for name in frame.blueprint.columns}
        suspects = screen(columns, next(iter(frames)))
        lineup.name_suspects({n: s for n, s in suspects.items() if s not in (EMPTY, CONSTANT)}, [])
    return lineup


def _classified(formula: str) -> str:
    parsed = parse_formula(formula)
    assert parsed.response is not None
    return str(replace(parsed, response=Call("factor", ((None, parsed.response),))))


def _without_suspects(formula: str, baseline: Frame, lineup: Candidates) -> str:
    """Columns that `.` brought in are taken out if there is no doubt. The rest are only named.

    Numbers with a few words among them, which a model would refuse, are taken as numbers.
    """
    table, parsed = baseline.table, parse_formula(formula)
    variables = formula_terms(formula, table).variables
    columns = {name: None for node in variables for name in names_in(node) if name in table}
    suspects, written = screen(columns, baseline), set(names_in(parsed.predictors))
    numbers = []
    for name in columns:
        if name in written or not isinstance(column := table.column(name), Factor):
            continue
        if not (words := stray_levels(Tally.of(column))):
            continue
        if date := ambiguous_date(column.names):
            how = f"has dates such as {date}, which need {date_options(date)}"
            suspects[name] = Suspect(how, True)
            continue
        if np.isnan(spelled_numbers(column)).sum() > len(words):
            # Some numbers, such as 1,200, would be lost with the words.
            refuse_stray_text(name, column, table)
        suspects.pop(name, None)
        numbers.append(name)
        lineup.notes.append(
            f"'{name}' is taken as numbers, and as missing where it has "
            f"{listing(map(repr, sorted(words)), 3)}. For levels, add "
            f"- {Name(name)} + factor({Name(name)}) to the formula."
        )
    left_out = [name for name, found in suspects.items() if found.certain and name not in written]
    if left_out and len(left_out) == len(columns):
        reasons = listing(f"'{name}' {suspects[name].reason}" for name in left_out)
        raise DataError(f"No predictor is left: {reasons}. To use one, name it in the formula.")
    lineup.name_suspects(suspects, left_out)
    formula = without_in_dot(formula, left_out + numbers)
    added = [f"as.numeric({Name(name)})" for name in numbers]
    dates = table.source.dates_among(
        [name for name in columns if name not in {*written, *left_out}]
    )
    if seasons := [term for name in dates for term in _seasons(name, table)]:
        lineup.notes.append(f"Added for the dates in '.': {listing(seasons)}.")
    return " + ".join([formula, *added, *seasons])


def _seasons(name: str, table: Table) -> list[str]:
    """Terms for the month, the weekday and the hour, where they vary and have rows enough."""
    terms = []
    for term in (f"factor({part}({Name(name)}))" for part in ("month", "wday", "hour")):
        # A part with one value is refused, as is one that all but numbers the rows.
        with suppress(DataError):
            (column,) = learn(f"~ {term}", table).predictors
            if (
                isinstance(column, Factor)
                and 1 < len(column.levels) <= len(column) / _ROWS_PER_SEASON
            ):
                terms.append(term)
    return terms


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
