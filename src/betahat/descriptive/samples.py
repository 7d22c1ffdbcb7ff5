"""The samples that a formula such as "y ~ g" names, for an elementary test."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.factor import Factor, as_factor
from betahat.data.table import Data, borrowed_table
from betahat.formula.frame import Frame
from betahat.formula.learn import learn
from betahat.formula.terms import require_parts
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError, counted, listing
from betahat.runtime.records import checked


@dataclass(frozen=True)
class Samples:
    # By the name of the group. Paired samples are one, of their differences.
    groups: dict[str, Floats]
    response: str
    grouping: str | None
    notes: tuple[str, ...]

    @property
    def values(self) -> list[Floats]:
        return list(self.groups.values())

    @property
    def description(self) -> dict[str, Any]:
        """The fields that every test's result takes from its samples."""
        name = self.response if self.grouping is None else f"{self.response} by {self.grouping}"
        return {"data_name": name, "nobs": sum(map(len, self.values)), "notes": self.notes}


def read_samples(
    test: str,
    formula: Any,
    data: Data,
    *,
    paired: str | None = None,
    any_number: bool = False,
    by_ranks: bool = False,
) -> Samples:
    """One sample, or two; with `any_number`, two or more. In place of a formula, one's values."""
    if data is None and not isinstance(formula, str):
        formula, data = "x ~ 1", {"x": formula}
    require_parts(test, checked("formula", formula, str), ())
    frame = learn(formula, borrowed_table(data))
    blueprint, response = frame.blueprint, frame.blueprint.response
    grouping = next(iter(blueprint.variables), None)
    is_simple = len(blueprint.variables) <= 1 and not blueprint.offsets
    if response is None or not is_simple or (grouping and len(grouping.suffixes) > 1):
        raise FormulaError(f"{test} takes a formula 'y ~ group', or 'y ~ 1' for one sample.")
    if blueprint.response_kind not in ("numbers", "ordered" if by_ranks else "numbers"):
        raise DataError(f"{test} needs numbers in '{response.name}'. For counts, use crosstab.")
    notes = [str(frame.dropped)] if frame.dropped else []
    if grouping is None:
        if any_number or paired is not None:
            raise FormulaError(f"{test} needs the groups to compare, as in 'y ~ group'.")
        return Samples({"x": frame.y}, response.name, None, tuple(notes))
    factor = as_factor(frame.predictors[0]).without_unused()
    if len(factor.levels) < 2 or (len(factor.levels) > 2 and not any_number):
        raise DataError(
            f"{test} compares two groups{' or more' * any_number}, but '{grouping.name}' has "
            f"{len(factor.levels):,}: {listing(factor.names)}."
        )
    if paired is None:
        in_order = frame.y[np.argsort(factor.codes, kind="stable")]
        parts = np.split(in_order, factor.counts.cumsum()[:-1])
        groups = dict(zip(factor.names, parts, strict=True))
    else:
        groups = {" - ".join(factor.names): (differences := _differences(frame, factor, paired))}
        if alone := frame.height - 2 * len(differences):
            notes.append(f"{counted(alone, 'row')} dropped for lack of a partner in: {paired}")
    return Samples(groups, response.name, grouping.name, tuple(notes))


def _differences(frame: Frame, groups: Factor, paired: str) -> Floats:
    """The first group less the second, matched by a column and never by the rows' order."""
    if not isinstance(paired, str):
        raise OptionError("paired names the column that pairs the rows, as in paired='subject'.")
    units = frame.used_table.factor(paired)
    known = units.codes >= 0
    places = 2 * units.codes[known].astype(np.int64) + groups.codes[known]
    if (counts := np.bincount(places, minlength=1)).max() > 1:
        unit, group = divmod(int(counts.argmax()), 2)
        raise DataError(
            f"'{paired}' does not pair the rows: '{units.names[unit]}' has {counts.max():,} rows "
            f"in the group '{groups.names[group]}'."
        )
    values = np.full(2 * len(units.levels), np.nan)
    values[places] = frame.y[known]
    differences = values[::2] - values[1::2]
    if np.isnan(differences).all():
        raise DataError(f"No value of '{paired}' has a row in both groups.")
    return differences[~np.isnan(differences)]
