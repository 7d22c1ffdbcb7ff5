"""The reports on a comparison and on one fit."""

import inspect
import io
import tokenize
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import polars as pl

import betahat
from betahat.core.display import Grid, Summary
from betahat.core.fit import Fit
from betahat.core.function_scores import function_name
from betahat.core.scores import SCORES, default_score
from betahat.core.spec import Spec
from betahat.plots.registry import innermost, offered
from betahat.report.findings import Verdict, baseline_for, in_words, series
from betahat.report.page import Origin, Page, Section
from betahat.report.reasons import reasons
from betahat.workflow.comparing.comparison import Comparison, compare
from betahat.workflow.comparing.lineup import BASELINE
from betahat.workflow.resampling.cross_validation import Validation, cv

_HELD_OUT_PLOTS = ("predicted", "confusion", "roc", "precision_recall", "calibration", "cost")
_MODEL_PLOTS = (
    *("coefficients", "tuning", "cv", "path", "steps", "complexity", "error"),
    *("residuals", "qq", "scale_location", "leverage"),
)
# These label coefficients, splits or axes with the levels of factors.
_PLOTS_OF_LEVELS = ("coefficients", "path", "tree", "boundary")


def comparison_page(result: Comparison, origin: Origin) -> Page:
    name, validation = result.winner
    words = in_words if result.automatic else str
    baseline = result.validations.get(BASELINE) if result.automatic else None
    verdict = Verdict(
        words(name),
        result.best,
        validation,
        result.metric,
        baseline or baseline_for(validation),
        result.corrected_scores,
    )
    rivals = f"It ranks first of {len(result.validations)} models on {result.metric}"
    if tied := result.tied:
        rivals += f", but cannot be told apart from {series(list(map(words, tied)))}"
    ranking = Section("The models compared")
    ranking.text = [
        "Every model was scored on the same rows and folds, with any tuning and imputation done "
        "inside the folds. The difference from the best has a paired standard error, which is "
        "the fairer guide. The winner's score in this table is flattered by having been picked. "
        "The figures at the top of the page allow for that."
    ]
    shown = ("comparison", "predicted", "roc")
    for kind in shown:
        ranking.plot(result, kind)
    ranking.table(_ranking(result, verdict))
    script = origin.script(*_compare_code(result), "print(comparison)", "fit = comparison.best")
    sections = [ranking, _held_out(verdict, shown), *_about_the_model(verdict)]
    subject = f"{validation.spec.formula} · {result.study}"
    # What the losers' fits warned of is no part of the finding.
    losers = tuple(f"{other}: " for other in list(result.validations)[1:])
    notes = [note for note in result.notes if not note.startswith(losers)]
    others = [verdict.free_text.without_cells(n) for n in result.notes if n not in notes]
    sections.append(Section("Notes on the other models", others))
    findings = verdict.findings(notes, f"{rivals}.")
    headline = verdict.headline(len(result.validations))
    return Page(headline, subject, findings, sections, script, origin)


def _in_order(scores: Iterable[str], verdict: Verdict) -> list[str]:
    """With a rare class, the scores of probabilities come before those of classes."""
    names = [name for name in scores if name in SCORES]
    return sorted(names, key=lambda name: verdict.is_imbalanced and SCORES[name].needs_labels)


def _ranking(result: Comparison, verdict: Verdict) -> pl.DataFrame:
    others = [name for name in _in_order(result.table.columns, verdict) if name != result.metric]
    return result.table.select(
        "model",
        result.metric,
        pl.col(f"{result.metric}_se").alias("±"),
        pl.col("difference").alias("behind the best"),
        pl.col("difference_se").alias("± (paired)"),
        pl.when(~pl.col("tied")).then(pl.lit("yes")).alias("clearly worse"),
        *(pl.col(name).round(3) if name == "r_squared" else name for name in others),
        pl.col("seconds").round(2),
    )


def _compare_code(result: Comparison) -> list[str]:
    options = dict(result.arguments)
    models = options.pop("models")
    rest = keyword_code(compare, options)
    if isinstance(models, str):
        return [f"comparison = bh.compare({models!r}, data{rest})"]
    entries = [f"    {name!r}: {spec_code(spec)}," for name, spec in models.items()]
    return ["models = {", *entries, "}", f"comparison = bh.compare(models, data{rest})"]


def keyword_code(function: Callable[..., object], options: Mapping[str, Any]) -> str:
    """The options that are not at their defaults, each after a comma."""
    defaults = inspect.signature(function).parameters
    changed = ((name, value) for name, value in options.items() if value != defaults[name].default)
    return "".join(f", {k}={function_name(v) if callable(v) else repr(v)}" for k, v in changed)


def fit_page(
    fit: Fit,
    validation: Validation,
    cv_options: Mapping[str, Any],
    notes: Sequence[str],
    origin: Origin,
) -> Page:
    metric = default_score(validation.study.truth, fit.spec.capabilities.probabilities)
    verdict = Verdict(
        _model_name(fit), fit, validation, metric, baseline_for(validation), validation.scores
    )
    findings = verdict.findings([*notes, *validation.notes])
    scores = _held_out(verdict)
    baseline = verdict.baseline.scores
    values, errors = validation.scores, validation.std_errors
    rows = [(n, values[n], errors[n], baseline.get(n)) for n in _in_order(values, verdict)]
    scores.table(pl.DataFrame(rows, ["score", "value", "std_error", "baseline"], orient="row"))
    roles = {name: cv_options[name] for name in ("groups", "time")}
    script = origin.script(
        f"spec = {spec_code(fit.spec)}",
        f"fit = spec.fit(data{keyword_code(Spec.fit, roles)})",
        "print(fit.summary())",
        f"print(bh.cv(spec, data{keyword_code(cv, cv_options)}))",
    )
    subject = f"{fit.spec.formula} · {validation.study}"
    sections = [scores, *_about_the_model(verdict)]
    return Page(verdict.headline(), subject, findings, sections, script, origin)


def _model_name(fit: Fit) -> str:
    spec = innermost(fit).spec
    name, options = type(spec).__name__.lower(), spec.changed_options()
    is_logit = options.get("family") == "binomial" and options.get("link", "logit") == "logit"
    return "a generalised linear model" if name == "glm" and not is_logit else in_words(name)


def spec_code(spec: Spec[Any]) -> str:
    """A spec's repr, with `bh.` before each class and none inside the user's text."""
    text = repr(spec)
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    for token, following in reversed(list(pairwise(tokens))):
        if token.string in betahat.__all__ and following.string == "(":
            text = f"{text[: token.start[1]]}bh.{text[token.start[1] :]}"
    return text


def _held_out(verdict: Verdict, shown: tuple[str, ...] = ()) -> Section:
    section = Section("Out of sample")
    sources: dict[str, object] = dict.fromkeys(_HELD_OUT_PLOTS, verdict.validation)
    if verdict.is_imbalanced and "auc" in verdict.scores:
        # The rare class need not be the positive one. The table of hits and misses comes last.
        validation, rare = verdict.validation, verdict.rarest_class
        sources["precision_recall"] = validation.roc(rare)
        sources["calibration"] = validation.calibration(positive=rare)
        sources["confusion"] = sources.pop("confusion")
    for kind, source in sources.items():
        if kind not in shown:
            section.plot(source, kind)
    return section


def _about_the_model(verdict: Verdict) -> list[Section]:
    return [_drivers(verdict), reasons(verdict), _fitted_model(verdict)]


def _drivers(verdict: Verdict) -> Section:
    fit, section = verdict.fit, Section("What drives the predictions")
    section.plot(verdict.importance, "importance")
    # Along its only column, the fit itself can be drawn over the rows.
    kind = "curve" if len(fit.blueprint.columns) == 1 else "partial_dependence"
    columns = {variable.name: variable.columns[0] for variable in fit.blueprint.variables}
    for column in dict.fromkeys(columns.get(term, term) for term in verdict.drivers):
        if column not in verdict.free_text:
            section.plot(fit, kind, column=column)
    return section


def _fitted_model(verdict: Verdict) -> Section:
    fit, section = verdict.fit, Section("The model, fitted to all rows")
    kinds = list(_MODEL_PLOTS)
    # An ensemble can draw a tree too, but one tree does not describe it.
    kinds += ["tree"] * (next(iter(offered(innermost(fit))), None) == "tree")
    kinds += ["boundary"] * (len(fit.blueprint.columns) == 2)
    texts = [column for column in fit.blueprint.columns if column in verdict.free_text]
    for kind in kinds:
        if not (texts and kind in _PLOTS_OF_LEVELS):
            section.plot(fit, kind)
    if texts:
        section.text.append(
            f"Its terms are not listed, since they would quote the free text in {series(texts)}."
        )
        section.table(fit.glance())
    else:
        section.printout(str(_without_importance(fit.summary())))
    return section


def _without_importance(summary: Summary) -> Summary:
    """A summary's table of importance, under its title, is measured on the training rows."""
    parts = summary.parts
    tables = {
        at for at, p in enumerate(parts) if isinstance(p, Grid) and "importance" in p.header[1:]
    }
    return Summary(*(part for at, part in enumerate(parts) if not tables & {at, at + 1}))
