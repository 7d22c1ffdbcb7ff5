"""What a regression table needs of each fit: its coefficients, and the facts at its foot."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from betahat.core.fit import Fit
from betahat.formula.parts import PartKind
from betahat.inference.covariances import Vcov
from betahat.inference.delegation import final_model
from betahat.inference.parametric import ParametricFit
from betahat.runtime.errors import OptionError, listing

NUMBERS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_PART_LABELS: dict[PartKind, str] = {
    "absorbed": "Fixed effects",
    "random": "Random effects",
    "smooth": "Smooth",
    "strata": "Strata",
    "endogenous": "Instrumented",
    "instruments": "Instruments",
}


@dataclass(frozen=True)
class ModelColumn:
    name: str
    # `term`, and those of `NUMBERS` that the model has.
    coefficients: pl.DataFrame
    # Text by the name of its row.
    parts: dict[str, str]
    errors: dict[str, str]
    glance: dict[str, Any]
    response: str
    # "Odds ratio" or the like, if the estimates are exponentiated.
    ratio: str | None
    cautions: list[str]


def model_columns(
    name: str, fit: Fit, vcov: Vcov | None, level: float, exponentiate: bool
) -> list[ModelColumn]:
    """One column or, if it has several sets of coefficients, one for each class or quantile."""
    if not isinstance(fit, Fit):
        raise OptionError(f"'{name}' must be a fitted model, not a {type(fit).__name__}.")
    model, errors, ratio, cautions = final_model(fit), {}, None, []
    if isinstance(model, ParametricFit):
        model = model.with_vcov(vcov)
        tidy = model.tidy(conf_int="wald", level=level, exponentiate=exponentiate)
        if exponentiate:
            ratio = ratio_name(model)
            tidy = tidy.with_columns(pl.col("std_error") * pl.col("estimate"))
        errors = {"Std. errors": "clustered" if model.clusters else model.vcov_label or "classical"}
        errors |= {f"Clusters: {key}": f"{count:,}" for key, count in model.clusters.items()}
        if model.separated:
            cautions.append(f"In {name}, no finite estimate exists for {listing(model.separated)}.")
    elif vcov is not None or exponentiate:
        raise OptionError(f"'{name}' has no errors, so it takes neither vcov nor exponentiate.")
    else:
        tidy = model.tidy()
    if not {"term", "estimate"} <= set(tidy.columns):
        raise OptionError(f"'{name}' has no coefficients to put in a table.")
    keys, response = tidy.columns[: tidy.columns.index("term")], model.blueprint.response
    parts = {f"{_PART_LABELS[part.kind]}: {part.label}": "Yes" for part in model.blueprint.parts}
    glance, outcome, columns = model.glance(), response.name if response else "", []
    for values, rows in tidy.group_by(keys, maintain_order=True) if keys else [((), tidy)]:
        if rows["term"].is_duplicated().any():
            raise OptionError(f"'{name}' is a path of models. Put one of them in the table.")
        kept = rows.select("term", *(number for number in NUMBERS if number in rows.columns))
        label = ": ".join([name, *map(str, values)])
        own = {key: value for key, value in zip(keys, values, strict=True) if key in glance.columns}
        facts = (glance.filter(**own) if own else glance).row(0, named=True)
        columns.append(ModelColumn(label, kept, parts, errors, facts, outcome, ratio, cautions))
    return columns


def ratio_name(fit: ParametricFit) -> str:
    """What its exponentiated coefficients are."""
    if fit.link_name == "cloglog" or fit.blueprint.response_kind == "survival":
        return "Hazard ratio"
    if fit.link_name == "logit":
        return "Odds ratio"
    return "Ratio"
