"""Many models on the same folds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import polars as pl

from betahat.core.catalog import models
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.folds import FoldsOption
from betahat.core.result import Result
from betahat.core.scores import SCORES, default_score
from betahat.core.spec import Spec
from betahat.data.table import Data, Table
from betahat.formula.learn import learn
from betahat.runtime.errors import OptionError
from betahat.workflow.study import Study, plan_study, require_spec, table_with_roles
from betahat.workflow.validation import Validation, describe_study, validate


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    study: Study
    # Best first.
    validations: dict[str, Validation]
    seconds: dict[str, float]
    metric: str

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per model, best first: its scores, their standard errors, and seconds."""
        return pl.DataFrame(
            {
                "model": name,
                **validation.scores,
                **{f"{score}_se": error for score, error in validation.std_errors.items()},
                "seconds": self.seconds[name],
            }
            for name, validation in self.validations.items()
        )

    @cached_property
    def best(self) -> Fit:
        """The best model, fitted to all the rows."""
        return next(iter(self.validations.values())).spec.fit(self.study.whole)

    def tidy(self) -> pl.DataFrame:
        return self.table

    def summary(self) -> Summary:
        hidden = [f"{score}_se" for score in SCORES if score != self.metric]
        warnings = [f"{name}: {w}" for name, run in self.validations.items() for w in run.warnings]
        return Summary(
            f"{describe_study(self.study)}, ranked by {self.metric}",
            "",
            frame_grid(
                self.table.drop(hidden, strict=False).with_columns(pl.col("seconds").round(2))
            ),
            "",
            *self.study.notes,
            *warnings,
        )


def compare(
    formula_or_dict_of_specs: str | Mapping[str, Spec[Any]],
    data: Data,
    folds: FoldsOption = 10,
    seed: int = 0,
) -> Comparison:
    """Cross-validate several models on the same rows and folds, and rank them.

    Given a formula, the models are all that suit its response, with the null model as baseline.
    """
    table = table_with_roles(data, folds)
    specs = _specs(formula_or_dict_of_specs, table)
    study = plan_study([spec.prepare(table) for spec in specs.values()], folds, 1, seed)
    validations, seconds = {}, {}
    for name, spec in specs.items():
        started = perf_counter()
        validations[name] = validate(spec, study)
        seconds[name] = perf_counter() - started
    metric = default_score(study.truth, all(s.capabilities.probabilities for s in specs.values()))
    ranked = sorted(validations, key=lambda name: validations[name].scores[metric])
    return Comparison(study, {name: validations[name] for name in ranked}, seconds, metric)


def _specs(given: str | Mapping[str, Spec[Any]], table: Table) -> dict[str, Spec[Any]]:
    if isinstance(given, Mapping) and given:
        return {str(name): require_spec(spec) for name, spec in given.items()}
    if not isinstance(given, str):
        raise OptionError("compare takes a formula, or a dict from names to specs.")
    frame = learn(given, table, keep_missing=True)
    offered = (model.candidates(given, frame) for model in models())
    return {name: entry.spec for entries in offered for name, entry in entries.items()}
