"""The spec that `betahat fit` fits."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import betahat as bh
from betahat.core.capabilities import task_of
from betahat.core.catalog import model_named
from betahat.core.fit import Fit
from betahat.core.spec import Spec
from betahat.data.factor import is_missing
from betahat.data.table import Data, as_table, is_stream
from betahat.formula.frame import Frame
from betahat.formula.learn import learn
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import names_in
from betahat.formula.terms import expand_formula, update_formula
from betahat.runtime.errors import OptionError, collect_warnings, listing, warn
from betahat.runtime.records import field_types
from betahat.workflow.comparing.screened_formula import screened_formula
from betahat.workflow.pipelines.thin_factors import thin_factors

if TYPE_CHECKING:
    from betahat.inference.covariances import Vcov

# As a share of the rows.
_MANY_INCOMPLETE = 0.2


def with_roles(data: Data, options: Mapping[str, Any], resampling: bool) -> Data:
    """So that the fit treats the columns of folds, groups and time as `cv` does."""
    if not resampling:
        return data if is_stream(data) else as_table(data)
    from betahat.workflow.resampling.plan import table_with_roles

    return table_with_roles(data, options["folds"], options["groups"], options["time"])


def choose_spec(
    model: str | None, formula: str, settings: Mapping[str, Any], data: Data, seed: int
) -> tuple[Spec[Any], list[str]]:
    """The model named, or the linear one that suits the response; and notes on the formula.

    As in `compare`, two numbers are two classes, and `.` leaves out identifiers and constants.
    """
    is_mixed = any(part.kind == "random" for part in expand_formula(formula, (".",)).parts)
    # By name, so that no model is imported but the one to fit.
    options, name = dict(settings), model or ("glmer" if is_mixed else "glm")
    if "formula" in options:
        raise OptionError("The formula is an argument of its own, not an option for --set.")
    needs_family = "family" not in options and (model or "glm").lower() in ("glm", "step")
    notes: list[str] = []
    if not is_stream(data):
        classify = needs_family or (
            "family" not in options
            and "binary" in model_named(name)(formula, **options).capabilities.tasks
        )
        formula, notes = screened_formula(formula, data, classify=classify)
    if needs_family:
        frame = _response_frame(formula, data)
        # A stream is not screened, but its sample of the response has each of a few whole numbers.
        if two_numbers := is_stream(data) and _has_two_whole_numbers(frame):
            formula = update_formula(formula, "factor(.) ~ .")
        if two_numbers or task_of(frame) in ("binary", "trials"):
            options["family"] = "binomial"
        elif model is None and is_mixed:
            name = "lmer"
        elif model is None:
            name = {"regression": "lm", "survival": "cox"}.get(task_of(frame), "multinom")
    chosen = model_named(name)
    if "seed" in field_types(chosen):
        options.setdefault("seed", seed)
    return chosen(formula, **options), notes


def _has_two_whole_numbers(frame: Frame) -> bool:
    if task_of(frame) != "regression" or frame.offset is not None:
        return False
    return len(np.unique(frame.y)) == 2 and not (frame.y % 1).any()


def _response_frame(formula: str, data: Data) -> Frame:
    if not is_stream(data):
        return bh.Null(formula).prepare(data)
    from betahat.streaming.learning import response_frame

    return response_frame(formula, data)


def with_steps(spec: Spec[Any], data: Data, *, impute: bool) -> tuple[Spec[Any], list[str]]:
    """For what `.` brings in, the steps that `compare` takes; and notes on them.

    A formula that names its predictors is fitted as it stands, unless `impute` is asked for.
    """
    if spec.capabilities.missing or is_stream(data):
        return bh.Pipeline(bh.Impute(), spec) if impute else spec, []
    with collect_warnings():
        frame = learn(spec.formula, data, keep_missing=True)
    in_dot = set(frame.blueprint.columns) - set(names_in(parse_formula(spec.formula).predictors))
    incomplete = np.count_nonzero(np.any([is_missing(one) for one in frame.predictors], axis=0))
    gaps = f"{incomplete:,} of {frame.height:,} rows have a gap in a predictor"
    costly = incomplete > _MANY_INCOMPLETE * frame.height
    thin = [name for name in thin_factors(frame) if name in in_dot]
    if not (impute or thin or (costly and in_dot)):
        if costly:
            warn(f"{gaps}, and are dropped. To keep them, add --impute.")
        return spec, []
    notes = []
    if incomplete and not impute:
        notes.append(
            f"{gaps}. Gaps were filled by the mean or the mode, which standard errors do not allow "
            "for. To drop those rows, name the predictors in place of '.'."
        )
    if not thin:
        return bh.Pipeline(bh.Impute(), spec), notes
    notes.append(
        f"The many thin levels of {listing(map(repr, thin))} were replaced by their shrunken "
        "means. For a coefficient per level, name the column in the formula."
    )
    return bh.Pipeline(bh.EncodeLevels(thin), bh.Impute(), spec), notes


def read_vcov(text: str | None) -> "Vcov | None":
    """As `vcov=` takes it. Newey-West errors get their order from --time."""
    found = re.fullmatch(r"newey-?west(?:\((?:lag=)?(\d*)\))?", (text or "").replace(" ", ""), re.I)
    return text if found is None else bh.NeweyWest(int(found[1]) if found[1] else None)


def with_vcov(fit: Fit, vcov: "Vcov | None") -> Fit:
    if vcov is None:
        return fit
    if not hasattr(fit, "with_vcov"):
        raise OptionError(
            f"--vcov needs a model whose coefficients have errors, not {fit.spec!r}. Name the "
            "predictors in place of '.', and leave out --impute and --tune."
        )
    chosen: Fit = fit.with_vcov(vcov)
    return chosen


def save_table(fit: Fit, path: Path) -> None:
    """Its one column is headed by the response."""
    assert fit.blueprint.response is not None
    bh.regression_table({fit.blueprint.response.name: fit}).save(path)


def tuned(spec: Spec[Any], table: Data, seed: int) -> Spec[Any]:
    """Tuning is over the model's usual values for the options that were not set."""
    model = spec.inner if isinstance(spec, bh.Pipeline) else spec
    space = spec.search_space(spec.prepare(table))
    grid = {name: values for name, values in space.items() if name not in model.changed_options()}
    if not grid:
        raise OptionError(f"{model!r} has no option left to tune.")
    return bh.Tuned(spec, grid, seed=seed)
