"""The spec that `betahat fit` fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import betahat as bh
from betahat.core.catalog import model_named
from betahat.core.spec import Spec, task_of
from betahat.data.factor import is_missing
from betahat.data.table import Data, as_table, is_stream
from betahat.formula.frame import Frame
from betahat.formula.learn import learn
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import Name, names_in
from betahat.formula.terms import update_formula
from betahat.runtime.errors import OptionError, collect_warnings, listing, warn
from betahat.runtime.records import field_types
from betahat.workflow.comparing.lineup import screened_formula
from betahat.workflow.pipelines.encoding import thin_factors
from betahat.workflow.resampling.plan import table_with_roles

# As a share of the rows.
_MANY_INCOMPLETE = 0.2


def with_roles(data: Data, options: Mapping[str, Any], resampling: bool) -> Data:
    """So that the fit treats the columns of folds, groups and time as `cv` does."""
    if not resampling:
        return data if is_stream(data) else as_table(data)
    return table_with_roles(data, options["folds"], options["groups"], options["time"])


def choose_spec(
    model: str | None, formula: str, settings: Mapping[str, Any], data: Data, seed: int
) -> tuple[Spec[Any], list[str]]:
    """The model named, or the linear one that suits the response; and notes on the formula.

    As in `compare`, two numbers are two classes, and `.` leaves out identifiers and constants.
    """
    options, chosen = dict(settings), model_named(model or "glm")
    if "formula" in options:
        raise OptionError("The formula is an argument of its own, not an option for --set.")
    needs_family = "family" not in options and (model or "glm").lower() in ("glm", "step")
    notes: list[str] = []
    if not is_stream(data):
        classify = needs_family or (
            "family" not in options and "binary" in chosen(formula, **options).capabilities.tasks
        )
        formula, notes = screened_formula(formula, data, classify=classify)
    if needs_family:
        frame = _response_frame(formula, data)
        # A stream is not screened, but its sample of the response has each of a few whole numbers.
        if two_numbers := is_stream(data) and _has_two_whole_numbers(frame):
            formula = update_formula(formula, "factor(.) ~ .")
        if two_numbers or task_of(frame) in ("binary", "trials"):
            options["family"] = "binomial"
        elif model is None:
            chosen = bh.LM if task_of(frame) == "regression" else bh.Multinom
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
    from betahat.streaming.survey import response_frame

    return response_frame(formula, data)


def wrapped(spec: Spec[Any], table: Data, seed: int, *, tune: bool, impute: bool) -> Spec[Any]:
    """Tuning is over the model's usual values for the options that were not set."""
    whole = bh.Pipeline(bh.Impute(), spec) if impute else spec
    if not tune:
        return whole
    space = whole.search_space(whole.prepare(table))
    grid = {name: values for name, values in space.items() if name not in spec.changed_options()}
    if not grid:
        raise OptionError(f"{spec!r} has no option left to tune.")
    return bh.Tuned(whole, grid, seed=seed)


def warn_of_pitfalls(spec: Spec[Any], data: Data, *, impute: bool) -> None:
    """What `compare` would have seen to. It comes before the fit, which may well fail of it."""
    if spec.capabilities.missing or is_stream(data):
        return
    with collect_warnings():
        frame = learn(spec.formula, data, keep_missing=True)
    incomplete = np.zeros(frame.height, np.bool_)
    for column in frame.predictors:
        incomplete |= is_missing(column)
    if not impute and incomplete.mean() > _MANY_INCOMPLETE:
        warn(
            f"{incomplete.sum():,} of {frame.height:,} rows have a gap in a predictor, and are "
            "dropped. To keep them, add --impute."
        )
    written = set(names_in(parse_formula(spec.formula).predictors))
    brought_by_dot = set(frame.blueprint.columns) - written
    if thin := [name for name in thin_factors(frame) if name in brought_by_dot]:
        warn(
            f"'.' brings in factors with many thin levels: {listing(thin)}. Leave them out, pool "
            f"their rare levels as in lump({Name(thin[0])}, n=10), or use --model boost."
        )
