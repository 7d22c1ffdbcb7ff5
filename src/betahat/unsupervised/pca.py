"""Principal component analysis, of a table in memory or of one that comes in blocks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.blueprint import Dropped
from betahat.formula.frame import refuse_infinite
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, suggestion
from betahat.runtime.records import Count, Range, checked
from betahat.runtime.threads import serial_blas
from betahat.unsupervised.analysis import Sample, complete_rows
from betahat.unsupervised.axes import (
    Axes,
    Request,
    merge_scatters,
    require_gram_room,
    scatter,
    tall_axes,
    wide_axes,
)
from betahat.unsupervised.columns import (
    ChosenColumns,
    Names,
    choose_columns,
    divisors,
    listed_names,
    require_rows,
)
from betahat.unsupervised.pca_fit import PCAFit, read_filled
from betahat.unsupervised.projections import project_levels, project_variables
from betahat.unsupervised.values import Values

Missing: TypeAlias = Literal["drop", "mean"]
# Applies `measure` to every block of rows, and folds the results in order with `combine`.
ReduceTables: TypeAlias = Callable[[Callable[[Table], Any], Callable[[Any, Any], Any]], Any]
_Share: TypeAlias = Annotated[float, Range(above=0, at_most=1)]


def pca(
    data: Data,
    columns: Names = None,
    *,
    scale: bool = True,
    components: int | float | None = None,
    ddof: int = 1,
    supplementary: Names = None,
    supplementary_rows: Sequence[int] | Sequence[str] | None = None,
    missing: Missing = "drop",
    row_labels: str | None = None,
) -> PCAFit:
    """Principal components of every numeric column, or of `columns`, which may include factors.

    `components` is how many to keep, or the share of variance that they must reach. `ddof=1` gives
    `prcomp`'s scores and `ddof=0` FactoMineR's. `supplementary` columns and `supplementary_rows`
    (labels, or positions from 0) are placed on the axes without shaping them. Incomplete rows are
    dropped, or with `missing="mean"` filled. `row_labels` names a column that names the rows.
    """
    table = as_table(data)
    extra = listed_names("supplementary", supplementary, table)
    label = listed_names("row_labels", checked("row_labels", row_labels, str | None), table)
    chosen = choose_columns(table, columns, [*extra, *label])
    request = _request(chosen, scale, components, ddof, missing)
    whole = Sample(table, None, row_labels)
    passive = _positions(supplementary_rows, whole, chosen)
    rows = np.delete(whole.rows, passive) if len(passive) else None
    active = table if rows is None else table.take(rows, resampled=False)

    filled, dropped = None, Dropped()
    if missing == "mean":
        require_rows(active.height, dropped, "PCA")
        means, filled = _observed_means(_observe(chosen, active), chosen, table.resampled)
        values = read_filled(chosen, means, active)
    else:
        chosen, values, kept, dropped = complete_rows(active, chosen, "PCA")
        rows = kept if rows is None else rows if kept is None else rows[kept]
    with serial_blas:
        axes = _axes(values, replace(request, names=chosen.names, lenient=table.resampled))
        fit = _fit(axes, request, chosen, dropped, filled)
        scores = axes.scores
        if scores is None:
            scores = values.times(fit.center, fit.scale, fit.loadings)
        fit = replace(fit, sample=replace(whole, kept=rows), training_scores=scores)
        if len(passive):
            others = fit.project(table.take(passive, resampled=False))
            fit = replace(fit, supplementary_individuals=others)
        return _with_supplementary(fit, extra, values) if extra else fit


def pca_of_blocks(
    reduce: ReduceTables,
    columns: ChosenColumns,
    *,
    scale: bool = True,
    components: int | float | None = None,
    ddof: int = 1,
    missing: Missing = "drop",
) -> PCAFit:
    """The same axes from rows that are seen only through `reduce`. The fit has no scores.

    It takes one pass, one more to fill with means, and one more if columns are nearly dependent.
    """
    request = _request(columns, scale, components, ddof, missing)
    require_gram_room(len(columns.names))
    means = filled = None
    if missing == "mean":
        means, filled = _observed_means(reduce(partial(_observe, columns), _add), columns, False)

    def over_rows(measure: Callable[..., Any], combine: Callable[[Any, Any], Any]) -> Any:
        on_block = partial(_measure_block, columns, means, measure, combine)
        return reduce(on_block, partial(_combine_blocks, combine))

    with serial_blas:
        sums, dropped = over_rows(scatter, merge_scatters)
        require_rows(sums.count, dropped, "PCA")
        axes = tall_axes(sums, lambda *how: over_rows(*how)[0], request)
    return _fit(axes, request, columns, dropped, filled)


def _request(
    columns: ChosenColumns, scale: bool, components: float | None, ddof: int, missing: Missing
) -> Request:
    checked("missing", missing, Missing)
    # 1 is one component, and 1.0 is all of the variance.
    is_share = isinstance(components, float | np.floating) and components <= 1
    hint: Any = _Share if is_share else Count | _Share | None
    return Request(
        columns.names,
        checked("scale", scale, bool),
        checked("components", components, hint),
        checked("ddof", ddof, Annotated[int, Range(at_least=0, at_most=1)]),
    )


def _axes(values: Values, request: Request) -> Axes:
    require_gram_room(min(values.height, values.width))
    if values.width >= values.height:
        return wide_axes(values, request)
    return tall_axes(values.reduce(scatter, merge_scatters), values.reduce, request)


def _fit(
    axes: Axes,
    request: Request,
    columns: ChosenColumns,
    dropped: Dropped,
    filled: dict[str, int] | None,
) -> PCAFit:
    return PCAFit(
        columns=columns,
        nobs=axes.count,
        dropped=dropped,
        center=axes.center,
        scale=divisors(axes.deviations, request.scaled),
        scaled=request.scaled,
        ddof=request.ddof,
        deviations=axes.deviations,
        variances=axes.squares / (axes.count - request.ddof),
        loadings=axes.loadings,
        filled=filled,
    )


def _positions(rows: Sequence[int | str] | None, whole: Sample, columns: ChosenColumns) -> Ints:
    """Where the supplementary rows stand."""
    position = Annotated[int, Range(at_least=0, below=whole.table.height)]
    listed = checked("supplementary_rows", rows, Sequence[position | str] | None) or ()  # type: ignore[valid-type]
    labels = {row for row in listed if isinstance(row, str)}
    known = (whole.labels(columns) or ()) if labels else ()
    for label in sorted(labels.difference(known)):
        hint = suggestion(label, known) if known else "Name a column of labels in row_labels=."
        raise OptionError(f"No row is labelled '{label}'. {hint}")
    labelled = [at for at, label in enumerate(known) if label in labels]
    return np.unique(np.array([*labelled, *set(listed) - labels], dtype=np.int64))


def _with_supplementary(fit: PCAFit, names: tuple[str, ...], values: Values) -> PCAFit:
    numbers, factors = {}, {}
    for name in names:
        refuse_infinite(name, fit.table.column(name), fit.table)
        column = fit.table.column(name)[fit.rows]
        if isinstance(column, Factor):
            factors[name] = column.without_unused()
        elif fit.filled is not None and not np.isnan(column).all():
            numbers[name] = np.where(np.isnan(column), np.nanmean(column), column)
        else:
            numbers[name] = column
    if numbers:
        fit = replace(
            fit, supplementary=project_variables(numbers, fit.scores, fit.scaled, fit.ddof)
        )
    if factors:
        standardized = values.standardized(fit.center, fit.scale)
        levels = project_levels(factors, standardized, fit.loadings, fit.squares)
        fit = replace(fit, supplementary_levels=levels)
    return fit


class _Observed(NamedTuple):
    """The sum and count of each variable's observed values, and each column's gaps."""

    sums: Floats
    counts: Ints
    gaps: Counter[str]


def _observe(columns: ChosenColumns, table: Table) -> _Observed:
    values = columns.read(table)
    gaps = Counter({name: int(gap.sum()) for name, gap in columns.gaps(values, table).items()})
    seen = (column[~np.isnan(column)] for column in values.by_column)
    sums, counts = np.array([(column.sum(), len(column)) for column in seen]).T
    return _Observed(sums, counts.astype(np.int64), gaps)


def _add(first: _Observed, second: _Observed) -> _Observed:
    return _Observed(
        first.sums + second.sums, first.counts + second.counts, first.gaps + second.gaps
    )


def _observed_means(
    observed: _Observed, columns: ChosenColumns, lenient: bool
) -> tuple[Floats, dict[str, int]]:
    if not (lenient or observed.counts.all()):
        name = columns.names[int(np.argmin(observed.counts))]
        raise DataError(f"'{name}' has no observed values, so it has no mean. Leave it out.")
    return observed.sums / np.maximum(observed.counts, 1), dict(observed.gaps.most_common())


def _measure_block(
    columns: ChosenColumns,
    means: Floats | None,
    measure: Callable[[Values, int, int], Any],
    combine: Callable[[Any, Any], Any],
    table: Table,
) -> tuple[Any, Dropped]:
    if means is not None:
        return read_filled(columns, means, table).reduce(measure, combine), Dropped()
    values, _, dropped = columns.complete(table)
    return values.reduce(measure, combine), dropped


def _combine_blocks(
    combine: Callable[[Any, Any], Any], first: tuple[Any, Dropped], second: tuple[Any, Dropped]
) -> tuple[Any, Dropped]:
    causes = Counter(first[1].by_column) + Counter(second[1].by_column)
    dropped = Dropped(first[1].rows + second[1].rows, dict(causes.most_common()))
    return combine(first[0], second[0]), dropped
