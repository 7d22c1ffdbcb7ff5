"""lm for many small groups at once, from one model matrix.

It serves only the ordinary groups. One that lacks a level, is nearly aliased, fits exactly or is
large is left to be fitted by itself, so that every rule for such cases stays in one place.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.data.table import Table
from betahat.formula.frame import Frame, replay
from betahat.linear.algebra.least_squares import plain_problem
from betahat.linear.algebra.rows import Batch
from betahat.linear.coefficients import critical_value, interval_columns, wald_tests
from betahat.linear.inference.influence import influence
from betahat.linear.lm import explained_variance, normal_log_lik
from betahat.linear.shortcuts.batched_kernels import factor_each, solve_each
from betahat.linear.shortcuts.subsets import has_fixed_columns
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.threads import parallel_map, row_ranges

_WIDEST = 48
# Past this many values in a group, the cost of a call of its own no longer matters.
_LARGEST_GROUP_VALUES = 1 << 16
_TASK_VALUES = 1 << 17
_TASK_TESTS = 8192
# Of a column's length, or the response's. With less left, ten digits are not certain.
_LEAST_REMAINDER = 1e-6


class _Grouping(NamedTuple):
    """Group `groups[k]` has the frame's rows `rows[bounds[k] : bounds[k + 1]]`."""

    groups: Ints
    rows: Ints
    bounds: Ints

    @property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    def only(self, wanted: Bools) -> "_Grouping":
        if wanted.all():
            return self
        bounds = np.append(0, self.sizes[wanted].cumsum())
        return _Grouping(self.groups[wanted], self.rows[wanted.repeat(self.sizes)], bounds)

    def totals(self, values: np.ndarray) -> Floats:
        """The sum in each group of a value for each of the frame's rows. None may be empty."""
        return np.add.reduceat(values[self.rows], self.bounds[:-1], dtype=np.float64)

    def tasks(self, width: int) -> list["_Grouping"]:
        starts = np.arange(0, len(self.rows), _TASK_VALUES // (width + 1))
        cuts = np.unique(np.append(np.searchsorted(self.bounds, starts), len(self.groups)))
        return [
            _Grouping(
                self.groups[first:last],
                self.rows[self.bounds[first] : self.bounds[last]],
                self.bounds[first : last + 1] - self.bounds[first],
            )
            for first, last in pairwise(cuts.tolist())
        ]


def _factored(frame: Frame, part: _Grouping) -> tuple[Floats, Floats, Floats]:
    """Q with a line per column, the weighted residuals, and each group's R."""
    if (
        part.rows[-1] - part.rows[0] == len(part.rows) - 1
        and (part.rows[1:] > part.rows[:-1]).all()
    ):
        batch = Batch.of(frame).rows(part.rows[0], part.rows[-1] + 1)
    else:
        batch = Batch.of(frame.take(part.rows))
    weights, response = plain_problem(batch)
    columns, response = np.ascontiguousarray(batch.design.to_array().T), response.copy()
    if weights is not None:
        columns *= np.sqrt(weights)
        response *= np.sqrt(weights)
    factors = np.zeros((len(part.groups), len(columns) + 1, len(columns) + 1))
    factor_each(columns, response, part.bounds, factors)
    return columns, response, factors


def _solved(frame: Frame, least: float, part: _Grouping) -> tuple[Any, ...]:
    factors, width = _factored(frame, part)[-1], frame.blueprint.layout.width
    (coefficients, variances), inflation = (
        np.zeros((2, len(factors), width)),
        np.zeros(len(factors)),
    )
    solve_each(factors, np.empty(width), coefficients, variances, inflation)
    with np.errstate(all="ignore"):
        effects = np.square(factors[:, :, -1].T, order="C")
        rss, total = effects[-1], effects[int(frame.blueprint.intercept) :].sum(axis=0)
        is_ordinary = (inflation < least**-2) & (rss > _LEAST_REMAINDER**2 * effects.sum(axis=0))
    return is_ordinary, coefficients, variances, rss, total


def fit_groups(frame: Frame, tol: float, rows: Ints, bounds: Ints) -> "BatchedFits | None":
    """Group k has the table's rows `rows[bounds[k] : bounds[k + 1]]`."""
    width = frame.blueprint.layout.width
    if not 0 < width <= _WIDEST or not has_fixed_columns(frame.blueprint):
        return None
    if frame.kept is not None:
        rows = frame.spread(np.arange(frame.height), -1)[rows]
        rows, bounds = rows[rows >= 0], np.append(0, np.cumsum(rows >= 0))[bounds]
    grouping = _Grouping(np.arange(len(bounds) - 1), rows, bounds)
    sizes = grouping.sizes
    # With fewer rows, a factor might count as an identifier, or no residual could be studentised.
    has_room = (0.9 * sizes >= width) & (sizes > width + 1)
    grouping = grouping.only(has_room & (sizes * width <= _LARGEST_GROUP_VALUES))
    if frame.weights is not None and len(grouping.groups):
        grouping = grouping.only(grouping.totals(frame.weights == 0) == 0)
    if not len(grouping.groups):
        return None
    least = max(_LEAST_REMAINDER, 10 * tol)
    parts = parallel_map(lambda part: _solved(frame, least, part), grouping.tasks(width))
    is_ordinary, *found = map(np.concatenate, zip(*parts, strict=True))
    if not is_ordinary.any():
        return None
    found = found if is_ordinary.all() else [array[is_ordinary] for array in found]
    return BatchedFits(frame, grouping.only(is_ordinary), *found)


@dataclass(frozen=True, eq=False)
class BatchedFits:
    """The arrays have a line for each of `groups`."""

    frame: Frame
    grouping: _Grouping
    coefficients: Floats
    # The diagonal of (X'WX)⁻¹.
    variances: Floats
    rss: Floats
    total: Floats

    @property
    def groups(self) -> Ints:
        return self.grouping.groups

    @property
    def df_residual(self) -> Ints:
        return self.grouping.sizes - self.coefficients.shape[1]

    def tidy(self, **options: Any) -> pl.DataFrame | None:
        conf_int = options.pop("conf_int", False)
        if options.keys() - {"level"} or not isinstance(conf_int, bool):
            return None
        names, estimates = self.frame.blueprint.layout.names, self.coefficients.ravel()
        errors = np.sqrt(self.variances * (self.rss / self.df_residual)[:, None]).ravel()
        df = self.df_residual.repeat(len(names)).astype(np.float64)
        parts = [slice(*part) for part in row_ranges(len(df), _TASK_TESTS)]
        tests = parallel_map(lambda at: wald_tests(estimates[at], errors[at], df[at]), parts)
        columns = {name: np.concatenate([part[name] for part in tests]) for name in tests[0]}
        if conf_int:
            distinct, which = np.unique(df, return_inverse=True)
            margins = critical_value(options.get("level", 0.95), distinct)[which] * errors
            columns |= interval_columns(estimates, margins)
        terms = pl.Series(names).gather(np.tile(np.arange(len(names)), len(self.groups)))
        return pl.DataFrame({"term": terms, **columns})

    def coef(self) -> pl.DataFrame:
        names = self.frame.blueprint.layout.names
        return pl.DataFrame(dict(zip(names, self.coefficients.T, strict=True)))

    def glance(self) -> pl.DataFrame:
        nobs, rank, weights = self.grouping.sizes, self.coefficients.shape[1], self.frame.weights
        with np.errstate(divide="ignore"):
            log_weights = 0.0 if weights is None else self.grouping.totals(np.log(weights))
        log_lik = normal_log_lik(self.rss, nobs, log_weights)
        df_model = rank - self.frame.blueprint.intercept
        return pl.DataFrame(
            {
                **explained_variance(self.rss, self.total, df_model, self.df_residual),
                "nobs": nobs,
                "df_residual": self.df_residual,
                "log_lik": log_lik,
                "aic": 2 * (rank + 1) - 2 * log_lik,
                "bic": np.log(nobs) * (rank + 1) - 2 * log_lik,
                "deviance": self.rss,
            }
        )

    def row_results(self) -> dict[str, Floats]:
        """What `augment` adds, for all of the table's rows."""
        frame, rank = self.frame, self.coefficients.shape[1]
        y, places = frame.y, frame.rows
        names = ("fitted", "resid", "hat", "cooks_d", "std_resid", "student_resid")
        results = {name: np.full(frame.table.height, np.nan) for name in names}

        def measure(part: _Grouping) -> None:
            columns, scaled, factors = _factored(frame, part)
            hat = np.einsum("ij,ij->j", columns, columns)
            plain = scaled if frame.weights is None else scaled / np.sqrt(frame.weights[part.rows])
            rss, df = np.repeat([factors[:, -1, -1] ** 2, part.sizes - rank], part.sizes, axis=1)
            found = {"fitted": y[part.rows] - plain, "resid": plain}
            found |= influence(hat, scaled, scaled, rank, rss / df, df, rss)
            for name, values in found.items():
                results[name][places[part.rows]] = values

        parallel_map(measure, self.grouping.tasks(rank))
        return results

    def predict(self, table: Table, groups: Ints) -> Floats:
        """For rows that each belong to one of the groups."""
        frame = replay(self.frame.blueprint, table)
        lines = np.searchsorted(self.groups, groups[frame.rows])

        def predict(part: tuple[int, int]) -> Floats:
            own = self.coefficients[lines[slice(*part)]]
            return np.einsum("ij,ij->i", frame.design.rows(*part).to_array(), own)

        parts = row_ranges(frame.height, _TASK_VALUES // self.coefficients.shape[1])
        means = np.concatenate(parallel_map(predict, parts))
        return frame.spread(means if frame.offset is None else means + frame.offset)
