"""The table of marginal means, effects or predictions, with their tests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.result import Result
from betahat.data.factor import are_logical
from betahat.data.result_table import result_table
from betahat.inference.delegation import final_model
from betahat.inference.marginal.averages import Averages, DeltaMethod
from betahat.inference.parametric import ParametricFit
from betahat.inference.protocol import Scale
from betahat.inference.tables import wald_tests
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import listing, warn

Columns = dict[str, Floats]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MarginalTable(Result):
    """`table` has the columns that say what a row is about, and then `estimate` and its tests."""

    table: pl.DataFrame
    notes: tuple[str, ...]
    title: str
    # What the estimates are values of, or changes in.
    outcome: str
    level: float

    _documented = "table notes"
    _plots = "`estimates`"

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", result_table(self.table))

    @property
    def keys(self) -> list[str]:
        return self.table.columns[: self.table.columns.index("estimate")]

    def tidy(self) -> pl.DataFrame:
        return self.table

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table}

    def summary(self) -> Summary:
        shown, notes = self.table, list(self.notes)
        if "df" in shown.columns and "std_error" in shown.columns:
            tests = "t tests"
            if len(df := shown["df"].drop_nulls().unique()) == 1:
                tests = "z tests" if df[0] == np.inf else f"t tests on {df[0]:g} df"
                shown = shown.drop("df")
            notes.append(f"{100 * self.level:g}% intervals, and {tests}.")
        return Summary(f"{self.title}: {self.outcome}", "", frame_grid(shown), "", *notes)


def tested(
    averages: Averages, inference: DeltaMethod | None, level: float, df: float | None = None
) -> Columns:
    """The estimates, with tests and intervals if the model has coefficients."""
    if inference is None:
        return {"estimate": averages.values}
    gradients, count = averages.gradients, len(averages.values)
    inference.estimates.warn_if_separated(gradients)
    values = np.where(inference.undetermined(gradients), np.nan, averages.values)
    errors = np.where(np.isnan(values), np.nan, inference.errors(gradients))
    dfs = inference.df(iter(gradients), count) if df is None else np.full(count, float(df))
    return tests_with_df(values, errors, dfs, level)


def tests_with_df(values: Floats, errors: Floats, df: Floats, level: float) -> Columns:
    # Past this, t is normal to the last digit.
    columns = wald_tests(values, errors, np.minimum(df, 1e17), level)
    return columns | {"df": np.where(np.isnan(values), np.nan, df)}


def labelled(keys: Sequence[pl.Series], columns: Columns) -> pl.DataFrame:
    """A key whose name is taken gains a leading dot."""
    named: dict[str, pl.Series] = {}
    for key in keys:
        name = key.name
        while name in named or name in columns:
            name = f".{name}"
        named[name] = key
    numbers = (pl.Series(name, values, nan_to_null=True) for name, values in columns.items())
    return pl.DataFrame([*(key.alias(name) for name, key in named.items()), *numbers])


def report_missing(table: pl.DataFrame) -> list[str]:
    """Warn of estimates that are missing, and give the same words as a note."""
    if not table["estimate"].has_nulls():
        return []
    missing = table["estimate"].is_null()
    keys = table.select(table.columns[: table.columns.index("estimate")]).filter(missing)
    names = [" ".join(map(str, row)) for row in keys.rows()] if keys.width else ["the average"]
    message = (
        "The data do not determine some estimates, as a cell is empty, a column is aliased or a "
        f"transform is undefined. These are left missing: {listing(names, 4)}."
    )
    warn(message)
    return [message]


def without_unknown_errors(fit: Fit, table: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """For levels of the response. Those hold absorbed effects, whose errors no fit estimates."""
    if "std_error" not in table.columns or all(p.kind != "absorbed" for p in fit.blueprint.parts):
        return table, []
    note = (
        "The absorbed effects have no errors, so neither have these estimates; their differences "
        "do. For errors, write the absorbed factors as ordinary terms."
    )
    return table[:, : table.columns.index("estimate") + 1], [note]


def with_classes(keys: Sequence[pl.Series], classes: Sequence[str], groups: int) -> list[pl.Series]:
    """The keys of each group repeated for each class, after a column `level` of the classes."""
    if not classes:
        return list(keys)
    rows = np.arange(groups).repeat(len(classes))
    return [pl.Series("level", list(classes) * groups), *(key.gather(rows) for key in keys)]


def outcome_name(fit: Fit, scale: Scale) -> str:
    response, model = fit.blueprint.response, final_model(fit)
    assert response is not None
    name, classes = response.name, response.level_names
    if classes:
        names_class = len(classes) == 2 and not are_logical(response.levels or ())
        name = f"P({name} = {classes[1]})" if names_class else f"P({name})"
    elif fit.blueprint.response_kind == "survival":
        name = "relative hazard"
    link = model.link_name if isinstance(model, ParametricFit) else "link"
    return name if scale == "response" or link == "identity" else f"{name}, on the {link} scale"
