"""A table's rows as points of a metric space. Mixed columns take Gower's (1971) distance."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal, TypeAlias

import numpy as np

from betahat.cluster.distances import pair_kernels as kernels
from betahat.core.analysed_columns import (
    AnalysedColumns,
    Names,
    choose_columns,
    listed_names,
    require_rows,
)
from betahat.core.analysis import Sample, identifies_rows
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.blueprint import Dropped
from betahat.formula.frame import refuse_infinite
from betahat.numerics.distances import in_panels
from betahat.numerics.double_double import DoubleDouble, weighted_cross
from betahat.numerics.moments import column_moments, power_of_two
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, OptionError, listing
from betahat.runtime.progress import progress
from betahat.runtime.records import checked
from betahat.runtime.threads import parallel_each, row_ranges

Metric: TypeAlias = Literal[
    "euclidean", "squared_euclidean", "manhattan", "maximum", "correlation", "gower"
]

# What each metric adds up over the columns, if it is not squares.
_TERMS = {"manhattan": kernels.ABSOLUTE, "maximum": kernels.LARGEST, "gower": kernels.GOWER}
# Past these, a distance or its square could overflow, or the others vanish beside it.
_LARGEST_VALUE = 1e200
_SQUARABLE = 1e120
_IDENTIFIER_ROWS = 20
_TASK_WORK = 8_000_000
_LEAST_TASK_ROWS = 32


@dataclass(frozen=True, eq=False)
class MetricSpace:
    """Rows made ready for a metric. It holds no pairs."""

    # In multiples of `unit`, which keeps their squared differences within range.
    points: Floats
    metric: Metric = "euclidean"
    scaled: bool = False
    row_labels: tuple[str, ...] | None = None
    left_out: tuple[str, ...] = ()
    incomplete: tuple[str, ...] = ()
    table: Table | None = None
    unit: float = 1.0

    @property
    def size(self) -> int:
        return len(self.points)

    @property
    def is_euclidean(self) -> bool:
        """Whether its distances, or their roots, are those between its points."""
        return self.metric not in _TERMS and not self.incomplete

    @cached_property
    def _rows(self) -> kernels.PairInputs:
        return kernels.PairInputs(
            np.require(self.points, requirements=["C", "W"]),
            in_panels(self.points, np.arange(self.size)),
            _TERMS.get(self.metric, kernels.SQUARES),
            bool(self.incomplete) or self.metric == "gower",
            self.metric == "euclidean",
            self.unit,
        )

    def fill_rows(self, first: int, out: Floats) -> None:
        """Consecutive rows of the square matrix, for sums, in which ties do not matter."""
        rows = self._rows._replace(term=kernels.FUSED) if self.is_euclidean else self._rows
        kernels.fill_distances(rows, first, first + len(out), False, out.reshape(-1))

    def fill_condensed(self, out: Floats) -> None:
        rows = self._rows
        parts = row_ranges(self.size, max(_LEAST_TASK_ROWS, _TASK_WORK // self.points.size))
        with progress("Distances", len(parts)) as advance:
            parallel_each(
                lambda part: kernels.fill_distances(rows, *part, True, out),
                parts,
                lambda _: advance(1),
            )


def unit_for_squares(largest: float) -> float:
    """A power of two, in multiples of which `largest` is about as large as can safely be squared.

    That leaves the most room for small differences, and changes no digit.
    """
    return max(float(power_of_two(largest)) * 2.0**-460, 2.0**-1000)


def measure_space(
    table: Table, metric: Metric, columns: Names, scale: bool, row_labels: str | None
) -> MetricSpace:
    metric, scaled = checked("metric", metric, Metric), checked("scale", scale, bool)
    label = listed_names("row_labels", checked("row_labels", row_labels, str | None), table)
    require_rows(table.height, Dropped(), "a distance")
    if metric == "gower":
        if scaled:
            raise OptionError("Gower's distance scales each column by its range. Omit scale=True.")
        chosen, unit = _gower_columns(table, columns, label), 1.0
        points = np.column_stack([_gower_numbers(table, name) for name in chosen.used])
        incomplete = tuple(compress(chosen.used, np.isnan(points.sum(axis=0))))
    else:
        chosen = choose_columns(table, columns, label)
        points, incomplete = _coordinates(table, chosen, scaled)
        unit = _unit(points, chosen, metric)
        points /= unit
    if metric == "correlation":
        _to_correlation_space(points, incomplete, table)
        unit = 1.0
    labels = Sample(table, None, row_labels).labels(chosen)
    return MetricSpace(points, metric, scaled, labels, chosen.left_out, incomplete, table, unit)


def _coordinates(
    table: Table, columns: AnalysedColumns, scaled: bool
) -> tuple[Floats, tuple[str, ...]]:
    """The rows, and the columns that have missing values."""
    values = columns.read(table.borrowed())
    counts, _ = columns.observed(values, table)
    if not counts.all():
        name = columns.names[int(np.argmin(counts))]
        raise DataError(f"'{name}' has no observed values. Name the other columns in columns=.")
    incomplete = tuple(dict.fromkeys(compress(columns.sources, counts < table.height)))
    if not scaled:
        # Left uncentred, equal differences stay equal to the last bit, and so tie as they do in R.
        return values.points(), incomplete
    found = column_moments(values)
    found.deviations(columns.names, scaled=True)  # Refuses a column that cannot be scaled.
    points = values.points(None, found.units)
    # Each step is rounded as in R's `scale`, whose sums are in extended precision, for its ties.
    points -= _means(_column_sums(points), counts)
    points /= np.sqrt(_column_sums(points**2).rounded() / (counts - 1))
    return points, incomplete


def _column_sums(points: Floats) -> DoubleDouble:
    ones = np.ones(len(points))
    columns = np.nan_to_num(np.array(points.T, order="C"), copy=False)
    return weighted_cross(columns, ones, DoubleDouble(ones, np.zeros(len(points))))


def _means(sums: DoubleDouble, counts: Array) -> Floats:
    """Rounded once: a guess of so few bits that its product with a count is exact, and the rest."""
    fractions, exponents = np.frexp(sums.high / counts)
    guesses = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
    return guesses + (sums.high - guesses * counts + sums.low) / counts


def _unit(points: Floats, columns: AnalysedColumns, metric: Metric) -> float:
    largest = max(np.fmax.reduce(points, axis=None), -np.fmin.reduce(points, axis=None))
    is_squared = metric == "squared_euclidean"
    is_small = is_squared and 0 < largest < 1 / _SQUARABLE
    if is_small or largest > (_SQUARABLE if is_squared else _LARGEST_VALUE):
        name = columns.names[int(np.nanargmax(np.abs(points))) % len(columns.names)]
        raise DataError(
            f"'{name}' is too {'small' if is_small else 'large'} to square. "
            "Rescale it, or pass scale=True."
        )
    return unit_for_squares(largest)


def _to_correlation_space(points: Floats, incomplete: tuple[str, ...], table: Table) -> None:
    """Between centred rows of squared length 1/2, the squared distance is 1 - r."""
    if incomplete:
        raise DataError(
            f"The correlation distance needs complete rows, but values are missing in: "
            f"{listing(incomplete)}. Drop those rows, or impute them."
        )
    flat = points.min(axis=1) == points.max(axis=1)
    if flat.any():
        raise DataError(
            f"Row {table.row_number(int(np.argmax(flat))):,} is constant across the columns, so it "
            "has no correlation with any other. Drop it, or use another metric."
        )
    points -= points.mean(axis=1, keepdims=True)
    points /= np.sqrt(2 * np.einsum("ij,ij->i", points, points))[:, None]


def _gower_columns(table: Table, columns: Names, label: tuple[str, ...]) -> AnalysedColumns:
    """By default, every column but those of text that name the rows."""
    if columns is not None:
        return choose_columns(table, columns, label)
    offered = [name for name in table.names if name not in table.reserved and name not in label]
    numeric = set(table.numeric_names())
    # Among a few rows, a true factor may well have no repeats.
    suspects = [
        name for name in offered if name not in numeric and table.height >= _IDENTIFIER_ROWS
    ]
    naming = [name for name in suspects if identifies_rows(table.series(name))]
    used = [name for name in offered if name not in naming]
    if not used:
        raise DataError("The data have no columns but labels. Name those to use in columns=.")
    return replace(choose_columns(table, used), left_out=tuple(naming))


def _gower_numbers(table: Table, name: str) -> Floats:
    """A factor's codes; or numbers, and the ranks of ordered levels, as shares of their range."""
    column = table.column(name)
    refuse_infinite(name, column, table)
    if isinstance(column, Factor):
        codes = np.where(column.codes < 0, np.nan, column.codes)
        if not column.ordered:
            return codes
        column = codes
    # Halved, so that the range cannot overflow.
    above = column / 2 - np.fmin.reduce(column) / 2
    return above / (np.fmax.reduce(above) or 1.0)
