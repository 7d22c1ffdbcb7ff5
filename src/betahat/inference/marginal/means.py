"""Estimated marginal means (Searle, Speed and Milliken 1980): predictions on a grid of the factors'
levels, averaged with equal weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.result_table import printed_whole
from betahat.data.table import Data
from betahat.inference.covariances import Vcov
from betahat.inference.marginal.averages import Averager, Averages, DeltaMethod
from betahat.inference.marginal.grid import Axis, Names, crossed
from betahat.inference.marginal.pairs import Adjustment, all_pairs, differences
from betahat.inference.marginal.reference_grid import ReferenceGrid
from betahat.inference.marginal.result import (
    MarginalTable,
    labelled,
    outcome_name,
    report_missing,
    tested,
    with_classes,
    without_unknown_errors,
)
from betahat.inference.marginal.scales import BackTransform
from betahat.inference.protocol import Scale
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import OptionError, listing, warn
from betahat.runtime.records import OpenShare, checked


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MarginalMeans(MarginalTable):
    # In the order of `table`, on the scale on which they were averaged.
    averages: Averages
    inference: DeltaMethod | None
    back: BackTransform | None
    # The names of the means that are compared. `table` repeats them in each group.
    cells: tuple[str, ...]
    # How many of the keys name the cells.
    factors: int

    _documented = "pairs"

    def pairs(self, adjust: Adjustment = "tukey", level: float | None = None) -> pl.DataFrame:
        """A table of each mean less each later one, within each group of `by`, as in emmeans.

        Means that were brought back from a log or logit scale give ratios, or odds ratios. Other
        differences stay on the link's scale.

        Args:
            adjust: What makes a group's p-values and intervals hold jointly: "tukey", "sidak", or a
                method of `p_adjust`, whose intervals are Bonferroni's.
            level: The confidence level; by default that of the means.

        Examples:
            >>> bh.marginal_means(bh.lm("Price ~ Type", bh.dataset("Cars93")), "Type").pairs("holm")
        """
        level = self.level if level is None else checked("level", level, OpenShare)
        count, adjust = len(self.cells), checked("adjust", adjust, Adjustment)
        if count < 2:
            raise OptionError("There is only one mean in each group, so there are no pairs.")
        first, second = all_pairs(count)
        ratios = self.back and self.back.of_ratios()
        contrasts = _contrast_names(self.cells, first, " / " if ratios else " - ", second)
        tables = []
        for start in range(0, self.table.height, count):
            own = self.averages[np.arange(start, start + count)]
            columns = differences(own, self.inference, (first, second), adjust, level)
            groups = [self.table[key][[start] * len(first)] for key in self.keys[self.factors :]]
            tables.append(labelled([contrasts, *groups], ratios(columns) if ratios else columns))
        report_missing(table := pl.concat(tables))
        return table


def marginal_means(
    fit: Fit,
    factors: Names = None,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    type: Scale | None = None,
    *,
    vcov: Vcov | None = None,
    level: float = 0.95,
    data: Data = None,
) -> MarginalMeans:
    """The model's mean at each level of a factor, as R's `emmeans`.

    The levels of the other factors weigh equally, and numeric columns stand at their means. Of
    several classes, and of a model without coefficients, the predictions themselves are averaged.

    Args:
        factors: A factor, or several as in "a:b".
        by: Factors within whose levels `pairs` compares.
        at: Other values for some columns, as `{"age": [30, 50]}`.
        type: Means are taken on the "link" scale. "response" brings them back from it, and from a
            response such as `log(y)`.
        data: The training rows, which a loaded fit needs.

    Returns:
        The means with their errors and intervals, in `table`.

    Examples:
        >>> fit = bh.lm("Price ~ DriveTrain * Origin + Weight", bh.dataset("Cars93"))
        >>> bh.marginal_means(fit, "DriveTrain", by="Origin").pairs()
    """
    level, asked = checked("level", level, OpenShare), checked("type", type, Scale | None)
    averager = Averager(fit, vcov, data, "link")
    averager.scale = _scale_of_averaging(averager, asked)
    grid = ReferenceGrid(averager, data, at)
    compared = grid.columns.split(factors)
    shown = compared + [name for name in grid.columns.split(by) if name not in compared]
    cells = crossed([grid.axis(name) for name in shown])
    averages, count = grid.means(shown), len(cells[0]) if cells else 1
    classes = averager.classes(averages, count)
    keys = with_classes([axis.labels for axis in cells], classes, count)
    # The class becomes the last of the groups, which varies slowest.
    order = np.arange(len(averages.values)).reshape(count, -1).T.ravel()
    keys = [key.gather(order) for key in (keys[1:] + keys[:1] if classes else keys)]
    columns = tested(averages[order], averager.inference, level)
    back = BackTransform.of(fit) if (averager.scale, asked) == ("link", "response") else None
    table, caveats = without_unknown_errors(fit, labelled(keys, back(columns) if back else columns))
    notes = [*grid.notes(shown), *averager.notes, *caveats, *report_missing(table)]
    return MarginalMeans(
        table=table,
        notes=(*notes, *["Tests are on the scale of the linear predictor."] * bool(back)),
        title="Marginal means",
        outcome=back.outcome if back else outcome_name(fit, averager.scale),
        level=level,
        averages=averages[order],
        inference=averager.inference,
        back=back,
        cells=_cell_names(crossed([grid.axis(name) for name in compared])),
        factors=len(compared),
    )


@printed_whole
def tukey(
    fit: Fit,
    term: str | None = None,
    *,
    level: float = 0.95,
    vcov: Vcov | None = None,
    data: Data = None,
) -> pl.DataFrame:
    """Differences between a factor's `marginal_means`, with the signs and names of `TukeyHSD`.

    Args:
        term: A factor, or several as in "a:b"; by default each factor in turn.
        data: The training rows, which a loaded fit needs.

    Returns:
        A table with a row per pair, whose intervals and p-values hold jointly.

    Examples:
        >>> bh.tukey(bh.lm("Price ~ Type + Origin", bh.dataset("Cars93")), "Type")
    """
    level, averager = checked("level", level, OpenShare), Averager(fit, vcov, data, "link")
    if _scale_of_averaging(averager, None) != "link":
        raise OptionError(
            "tukey takes a fit with one linear predictor, as of lm or glm. Use marginal_means."
        )
    grid = ReferenceGrid(averager, data, None)
    factors = {n: v.label for n in grid.columns.predictors if (v := grid.columns.factor(n))}
    if not factors:
        raise OptionError("The model has no factor to compare the levels of. Write factor(x).")
    asked = grid.columns.split(checked("term", term, str | None), "factor")
    for name in set(asked).difference(factors):
        raise OptionError(f"The model has no factor '{name}'. It has: {listing(factors)}.")
    tables = []
    for names in [asked] if asked else [[name] for name in factors]:
        if (caution := grid.interaction_note(names)) is not None:
            warn(caution)
        means = grid.means(names, only_differences=True)
        earlier, later = all_pairs(len(means.values))
        columns = differences(means, averager.inference, (later, earlier), "tukey", level)
        del columns["df"]
        texts = zip(*(axis.texts for axis in crossed([grid.axis(n) for n in names])), strict=True)
        contrasts = _contrast_names(list(map(":".join, texts)), later, "-", earlier)
        table = labelled([contrasts], columns)
        report_missing(table)
        label = ":".join(factors[name] for name in names)
        tables.append(table.insert_column(0, pl.Series("term", [label] * table.height)))
    return pl.concat(tables)


def _scale_of_averaging(averager: Averager, asked: Scale | None) -> Scale:
    """That of the linear predictor, if there is just one and the answer can be had from it."""
    if asked == "link" or averager.inference is None:
        return asked or "response"
    model = averager.inference.estimates.fit
    gives_one_mean = len(model.classes or ()) <= 2 and model.blueprint.response_kind != "ordered"
    has_one_predictor = gives_one_mean or model.coefficients[:1].size == 1
    return "link" if gives_one_mean or (has_one_predictor and asked is None) else "response"


def _contrast_names(cells: Sequence[str], first: Ints, sign: str, second: Ints) -> pl.Series:
    pairs = zip(first.tolist(), second.tolist(), strict=True)
    return pl.Series("contrast", [cells[a] + sign + cells[b] for a, b in pairs], pl.String)


def _cell_names(axes: Sequence[Axis]) -> tuple[str, ...]:
    """As in emmeans, a number follows its column's name, and signs are put in brackets."""
    columns = [
        [axis.column * axis.labels.dtype.is_numeric() + text for text in axis.short_texts]
        for axis in axes
    ]
    names = map(" ".join, zip(*columns, strict=True))
    return tuple(f"({name})" if set(name) & set("+-*/") else name for name in names)
