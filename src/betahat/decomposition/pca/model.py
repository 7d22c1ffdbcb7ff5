"""Principal component analysis, of a table in memory or of one that comes in blocks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

import numpy as np
import polars as pl

from betahat.core.analysed_columns import (
    AnalysedColumns,
    Names,
    choose_columns,
    listed_names,
    require_rows,
)
from betahat.core.analysis import Sample, complete_rows
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table, is_stream, must_collect
from betahat.decomposition.pca.axes import (
    Axes,
    PCARequest,
    principal_axes,
    require_gram_room,
    tall_axes,
)
from betahat.decomposition.pca.completion import numbers_with_gaps, require_numbers, with_filled
from betahat.decomposition.pca.fit import PCAFit
from betahat.decomposition.pca.missing import ObservedSums, combine_blocks, measure_block, observe
from betahat.decomposition.pca.projections import project_levels, project_variables
from betahat.formula.blueprint import Dropped
from betahat.formula.frame import refuse_infinite
from betahat.numerics.columns import NumericColumns
from betahat.numerics.moments import divisors
from betahat.numerics.scatter import FEW_COLUMNS, Scatter, scatter
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import ConvergenceWarning, OptionError, suggestion, warn
from betahat.runtime.records import Count, Range, checked
from betahat.runtime.threads import serial_blas

Missing: TypeAlias = Literal["drop", "mean", "complete"]
_MOST_COMPLETIONS = 500
# In standard deviations.
_COMPLETION_TOLERANCE = 1e-6
_Share: TypeAlias = Annotated[float, Range(above=0, at_most=1)]
# Past this many columns, it pays to ask whether a LazyFrame has fewer rows.
_WIDE_STREAM = 500
# Gaps that show in these first rows save a pass that would find them.
_PEEKED_ROWS = 500


class _Options(TypedDict):
    scale: bool
    components: int | float | None
    ddof: int
    missing: Missing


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
    """Principal component analysis, as R's `prcomp` and FactoMineR's `PCA`.

    Args:
        data: A table or array. A LazyFrame or a Parquet glob is read in blocks, and `transform`
            then gives its scores.
        components: How many to keep, or the share of variance that they must reach; by default all.
        ddof: Variances divide by n less this: 1 gives `prcomp`'s scores, and 0 FactoMineR's.
        supplementary: Columns that are placed on the axes without shaping them.
        supplementary_rows: The same for rows, by label or by position from 0.
        missing: "drop" incomplete rows, fill gaps with the "mean", or "complete" them together with
            so many `components`; the fit's `complete()` then gives the table without gaps.

    Returns:
        A fit, whose `loadings` and `scores` have a column per kept component.

    Examples:
        >>> fit = bh.pca(bh.dataset("USArrests"), components=0.8)
        >>> fit.eigenvalues, fit.loading_table, fit.plot("biplot")
    """
    options = _Options(scale=scale, components=components, ddof=ddof, missing=missing)
    if is_stream(data):
        if any(option is not None for option in (supplementary, supplementary_rows, row_labels)):
            raise must_collect("PCA with supplementary points or row labels", data)
        if missing == "complete":
            raise must_collect("PCA that completes missing cells", data)
        return _of_stream(data, columns, options)
    table = as_table(data)
    extra = listed_names("supplementary", supplementary, table)
    label = listed_names("row_labels", checked("row_labels", row_labels, str | None), table)
    chosen = choose_columns(table, columns, [*extra, *label])
    request = _request(chosen, options)
    whole = Sample(table, None, row_labels)
    passive = _positions(supplementary_rows, whole, chosen)
    active = replace(whole, kept=np.delete(whole.rows, passive)) if len(passive) else whole
    with serial_blas:
        fit = _of_sample(active, chosen, replace(request, lenient=table.resampled), missing)
        if missing == "complete" and fit.filled:
            fit = _completing(fit, active, request)
        fit = replace(fit, completes=True) if missing == "complete" else fit
        if len(passive):
            others = fit.project(table.take(passive, resampled=False))
            fit = replace(fit, supplementary_individuals=others)
        return _with_supplementary(fit, extra) if extra else fit


def _of_sample(
    sample: Sample, columns: AnalysedColumns, request: PCARequest, missing: Missing
) -> PCAFit:
    # Nothing reads the numbers afterwards, so they need no private copy.
    table, filled, sums, dropped = sample.taken.borrowed(), None, None, Dropped()
    if missing != "drop":
        require_rows(table.height, dropped, "PCA")
        values = columns.read(table)
        observed = ObservedSums(table.height, *columns.observed(values, table))
        values = values.filled(observed.means(columns, request.lenient))
        filled = observed.gaps(columns)
    elif found := _scatter_if_complete(columns, table):
        values, sums = found
    else:
        columns, values, kept, dropped = complete_rows(table, columns, "PCA")
        if kept is not None:
            sample = replace(sample, kept=sample.rows[kept])
    axes = principal_axes(values, sums, replace(request, names=columns.names))
    fit = _fit(axes, request, columns, dropped, filled)
    wanted = fit.loadings if axes.scores is None else fit.loadings[:, :0]
    scores, squares = values.times(fit.center, fit.scale, wanted)
    scores = scores if axes.scores is None else axes.scores
    return replace(fit, sample=sample, training_scores=scores, row_squares=squares)


def _completing(start: PCAFit, sample: Sample, request: PCARequest) -> PCAFit:
    """From the fit with means, fill the gaps from the components and refit, until they settle."""
    fit, table = start, sample.taken
    values, filled = numbers_with_gaps(start.columns, table), start.center
    for _ in range(_MOST_COMPLETIONS):
        before, filled = filled, fit.filled_in(values)
        completed = Sample(with_filled(table, start.names, values, filled))
        fit = _of_sample(completed, start.columns, request, "drop")
        changes = np.where(np.isnan(values), np.abs(filled - before), 0)
        if (changes <= _COMPLETION_TOLERANCE * fit.deviations).all():
            break
    else:
        warn("The missing cells did not settle. Ask for fewer components.", ConvergenceWarning)
    return replace(fit, sample=sample, filled=start.filled)


def _of_stream(data: Data, columns: Names, options: _Options) -> PCAFit:
    """The same axes from a pass over the blocks. The fit has no scores.

    Filling with means takes one more pass, as do columns that are nearly dependent.
    """
    from betahat.streaming.blocks import as_stream
    from betahat.streaming.evaluation import column_tally

    stream = as_stream(data)
    chosen = choose_columns(stream.empty, columns, (), partial(column_tally, stream))
    request = _request(chosen, options)
    width = len(chosen.names)
    # Fewer rows than columns take less room than their cross products would.
    may_be_wide = isinstance(data, pl.LazyFrame) and width > _WIDE_STREAM
    if may_be_wide and data.head(width + 1).select(pl.len()).collect().item() <= width:
        return pca(data.collect(), columns, **options)
    require_gram_room(width)
    reduce = partial(stream.select(chosen.used).reduce, label="PCA")
    means = filled = None
    if options["missing"] == "mean":
        observed = reduce(partial(observe, chosen), ObservedSums.joined)
        means, filled = observed.means(chosen), observed.gaps(chosen)
    dropped = Dropped()

    def over_rows(measure: Callable[..., Any], combine: Callable[[Any, Any], Any]) -> Any:
        nonlocal dropped
        on_block = partial(measure_block, chosen, means, measure, combine)
        result, dropped = reduce(on_block, partial(combine_blocks, combine))
        return result

    with serial_blas:
        sums = scatter(over_rows)
        require_rows(sums.nobs, dropped, "PCA")
        axes = tall_axes(sums, over_rows, request)
    return _fit(axes, request, chosen, dropped, filled)


def _request(columns: AnalysedColumns, options: _Options) -> PCARequest:
    checked("missing", options["missing"], Missing)
    components = options["components"]
    is_few = isinstance(components, int | np.integer) and components < len(columns.names)
    if options["missing"] == "complete" and not is_few:
        raise OptionError(
            "missing='complete' needs a number of components that is below the number of columns, "
            "as in components=2."
        )
    if options["missing"] == "complete":
        require_numbers(columns)
    # 1 is one component, and 1.0 is all of the variance.
    is_share = isinstance(components, float | np.floating) and components <= 1
    hint: Any = _Share if is_share else Count | _Share | None
    return PCARequest(
        columns.names,
        checked("scale", options["scale"], bool),
        checked("components", components, hint),
        checked("ddof", options["ddof"], Annotated[int, Range(at_least=0, at_most=1)]),
    )


def _scatter_if_complete(
    columns: AnalysedColumns, table: Table
) -> tuple[NumericColumns, Scatter] | None:
    """On a few columns, looking for gaps first would cost half as much again as the sums do."""
    if columns.factors or not len(columns.used) < min(table.height, FEW_COLUMNS):
        return None
    values = columns.read(table)
    if np.isnan(next(values.blocks(None, None, 0, min(table.height, _PEEKED_ROWS)))[1]).any():
        return None
    sums = scatter(values.reduce)
    return (values, sums) if np.isfinite(sums.means).all() else None


def _fit(
    axes: Axes,
    request: PCARequest,
    columns: AnalysedColumns,
    dropped: Dropped,
    filled: dict[str, int] | None,
) -> PCAFit:
    scale = divisors(axes.deviations, request.scaled)
    few = request.few(min(axes.nobs, len(scale)))
    variances = axes.squares[:few] / (axes.nobs - request.ddof)
    unlisted = np.square(axes.deviations / scale).sum() - variances.sum() if few else 0.0
    return PCAFit(
        columns=columns,
        nobs=axes.nobs,
        dropped=dropped,
        center=axes.center,
        scale=scale,
        scaled=request.scaled,
        ddof=request.ddof,
        deviations=axes.deviations,
        variances=variances,
        unlisted_variance=max(float(unlisted), 0.0),
        loadings=axes.loadings,
        filled=filled,
    )


def _positions(rows: Sequence[int | str] | None, whole: Sample, columns: AnalysedColumns) -> Ints:
    """Where the supplementary rows stand."""
    position = Annotated[int, Range(at_least=0, below=whole.table.height)]
    listed = checked("supplementary_rows", rows, Sequence[position | str] | None) or ()
    labels = {row for row in listed if isinstance(row, str)}
    known = (whole.labels(columns) or ()) if labels else ()
    for label in sorted(labels.difference(known)):
        hint = suggestion(label, known) if known else "Name a column of labels in row_labels=."
        raise OptionError(f"No row is labelled '{label}'. {hint}")
    labelled = [at for at, label in enumerate(known) if label in labels]
    return np.unique(np.array([*labelled, *set(listed) - labels], dtype=np.int64))


def _with_supplementary(fit: PCAFit, names: tuple[str, ...]) -> PCAFit:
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
        standardized = fit.analysed().standardized(fit.center, fit.scale)
        levels = project_levels(factors, standardized, fit.loadings, fit.squares)
        fit = replace(fit, supplementary_levels=levels)
    return fit
