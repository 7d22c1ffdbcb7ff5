"""Factor analysis by maximum likelihood (Jöreskog 1967; Lawley and Maxwell 1971)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from scipy import special

from betahat.core.analysed_columns import Names, choose_columns
from betahat.core.analysis import Analysis, Sample, complete_rows, matrix_summary
from betahat.core.display import Summary
from betahat.core.numbers import format_p_values
from betahat.data.table import Data, as_table
from betahat.decomposition.factor_analysis.rotations import promax, varimax
from betahat.decomposition.pca.axes import require_gram_room
from betahat.numerics.scatter import scatter
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import ConvergenceWarning, DataError, counted, listing, warn
from betahat.runtime.linalg import linalg
from betahat.runtime.records import Count, checked, require
from betahat.runtime.threads import check_cancelled, serial_blas
from betahat.streaming.predicting import by_blocks

RotationName: TypeAlias = Literal["varimax", "promax", "none"]
ScoreMethod: TypeAlias = Literal["regression", "bartlett"]

# R's floor for a uniqueness.
_LEAST_UNIQUENESS = 0.005
_DEPENDENT = 1e-12
_GRADIENT_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FactorFit(Analysis, tag="factor_analysis"):
    """Correlations as `loadings @ factor_correlation @ loadings.T + diag(uniquenesses)`."""

    rotation: RotationName
    loadings: Floats
    uniquenesses: Floats
    factor_correlation: Floats
    # Of the variables, as observed.
    correlation: Floats
    # What maximum likelihood minimises: zero for a perfect fit.
    discrepancy: float
    converged: bool

    _documented = (
        "loadings loading_table uniquenesses communalities factor_correlation correlation "
        "converged df statistic p_value scores transform"
    )
    _plots = "`loadings`"

    @property
    def factors(self) -> int:
        return self.loadings.shape[1]

    @property
    def communalities(self) -> Floats:
        return 1 - self.uniquenesses

    @property
    def df(self) -> int:
        return _degrees_of_freedom(len(self.names), self.factors)

    @property
    def statistic(self) -> float:
        """The likelihood ratio against any correlation matrix, with Bartlett's correction."""
        rows = self.nobs - 1 - (2 * len(self.names) + 5) / 6 - 2 * self.factors / 3
        return rows * self.discrepancy if self.df else np.nan

    @property
    def p_value(self) -> float:
        """Small if these factors are too few."""
        return float(special.chdtrc(self.df, self.statistic))

    @property
    def scores(self) -> Floats:
        """Thomson's regression scores for each of `rows`."""
        return self.analysed().times(self.center, self.scale, self._weights("regression"))[0]

    @by_blocks
    def transform(self, data: Data = None, method: ScoreMethod = "regression") -> Floats:
        """An array of each row's scores; NaN for an incomplete row.

        Args:
            method: "regression" (Thomson's) or "bartlett".

        Examples:
            >>> bh.factor_analysis(bh.dataset("Boston"), 2).transform(method="bartlett")
        """
        weights = self._weights(checked("method", method, ScoreMethod))
        if data is None:
            return self._sample().spread(self.analysed().times(self.center, self.scale, weights)[0])
        return self._times(data, weights)[0]

    def _weights(self, method: ScoreMethod) -> Floats:
        with serial_blas:
            if method == "regression":
                structure = self.loadings @ self.factor_correlation
                return np.asarray(np.linalg.solve(self.correlation, structure), np.float64)
            root = np.sqrt(self.uniquenesses)[:, None]
            return np.linalg.pinv(self.loadings / root).T / root

    def _factor_names(self) -> list[str]:
        return [f"Factor{number}" for number in range(1, self.factors + 1)]

    @property
    def loading_table(self) -> pl.DataFrame:
        """`loadings` with their names: `term`, `Factor1`, `Factor2` and so on."""
        loadings = dict(zip(self._factor_names(), self.loadings.T, strict=True))
        return pl.DataFrame({"term": self.names, **loadings})

    def tidy(self) -> pl.DataFrame:
        """A row per variable, with its uniqueness and a column of loadings per factor."""
        return self.loading_table.insert_column(1, pl.Series("uniqueness", self.uniquenesses))

    def glance(self) -> pl.DataFrame:
        names = ("nobs", "factors", "statistic", "df", "p_value", "converged")
        own = {name: getattr(self, name) for name in names}
        return pl.DataFrame({**own, "percent": 100 * self.communalities.mean()})

    def augment(self, data: Data = None, method: ScoreMethod = "regression") -> Any:
        """Every row of a table, with its scores as `Factor1`, `Factor2` and so on.

        Args:
            method: As in `transform`.

        Examples:
            >>> bh.factor_analysis(bh.dataset("Boston"), 2).augment()
        """
        table = self.table if data is None else as_table(data)
        scores = self.transform(None if data is None else table, method)
        return table.export(dict(zip(self._factor_names(), scores.T, strict=True)))

    def summary(self) -> Summary:
        names, squares = self._factor_names(), np.square(self.loadings).sum(axis=0)
        shares = np.array([squares, squares / len(self.names), squares.cumsum() / len(self.names)])
        measures = ["SS loadings", "Proportion Var", "Cumulative Var"]
        floored = [self.names[at] for at in np.flatnonzero(self.uniquenesses <= _LEAST_UNIQUENESS)]
        both = np.column_stack([self.uniquenesses, self.loadings]).round(3)
        return Summary(
            f"Factor analysis of {counted(len(self.names), 'variable')} on {self.nobs:,} rows, "
            f"with rotation: {self.rotation}",
            self._notes(),
            None if self.converged else "It did not converge.",
            matrix_summary("Loadings:", self.names, ["Uniqueness", *names], both),
            matrix_summary(None, measures, names, shares.round(3)),
            matrix_summary("Factor correlations:", names, names, self.factor_correlation.round(3))
            if self.rotation == "promax"
            else None,
            "",
            f"At the floor of {_LEAST_UNIQUENESS} (Heywood cases): {listing(floored)}"
            if floored
            else None,
            self._test_summary(),
        )

    def _test_summary(self) -> str:
        if not self.df:
            return "No degrees of freedom are left to test the fit."
        enough = "1 factor is" if self.factors == 1 else f"{self.factors} factors are"
        return (
            f"Test of the hypothesis that {enough} sufficient: chi-square {self.statistic:.2f} on "
            f"{self.df} DF, p-value: {format_p_values([self.p_value])[0]}"
        )

    def check(self) -> None:
        super().check()
        count = len(self.names)
        require(self.loadings.ndim == 2 and len(self.loadings) == count, "loadings")
        require(self.uniquenesses.shape == (count,) and (self.uniquenesses > 0).all(), "variances")
        require(self.factors and self.factor_correlation.shape == (self.factors,) * 2, "factors")
        require(self.correlation.shape == (count, count) and self.df >= 0, "correlations")
        require(np.isfinite(self.loadings).all(), "loadings")
        require(np.linalg.eigvalsh(self.correlation)[0] > 0, "correlations")


def factor_analysis(
    data: Data, factors: int, columns: Names = None, *, rotation: RotationName = "varimax"
) -> FactorFit:
    """Explain the correlations in the complete rows by a few common factors, as R's `factanal`.

    Args:
        factors: Their number.
        rotation: "varimax", "promax" or "none".

    Returns:
        A fit. Factors are ordered by their sum of squared loadings, and each one's loadings have a
        positive sum. A small `p_value` says that they are too few.

    Examples:
        >>> bh.factor_analysis(bh.dataset("Boston"), 3, rotation="promax").loading_table
    """
    factors = checked("factors", factors, Count)
    rotation = checked("rotation", rotation, RotationName)
    table = as_table(data)
    chosen = choose_columns(table, columns)
    chosen, values, kept, dropped = complete_rows(table, chosen, "factor analysis")
    _require_room_for(factors, values.width, values.height)
    with serial_blas:
        sums = scatter(values.reduce)
        scale = sums.moments.deviations(chosen.names, scaled=True)
        correlation = sums.over(scale) / (sums.nobs - 1)
        uniquenesses, discrepancy, converged = _maximize(correlation, factors, chosen.names)
        loadings, factor_correlation = _rotated(
            _unrotated(correlation, uniquenesses, factors)[0], rotation
        )
    if not converged:
        warn("Factor analysis did not converge. Try fewer factors.", ConvergenceWarning)
    return FactorFit(
        columns=chosen,
        nobs=sums.nobs,
        dropped=dropped,
        center=sums.means,
        scale=scale,
        sample=Sample(table, kept),
        rotation=rotation,
        loadings=loadings,
        uniquenesses=uniquenesses,
        factor_correlation=factor_correlation,
        correlation=correlation,
        discrepancy=discrepancy,
        converged=converged,
    )


def _degrees_of_freedom(variables: int, factors: int) -> int:
    return ((variables - factors) ** 2 - variables - factors) // 2


def _require_room_for(factors: int, variables: int, rows: int) -> None:
    if variables < 3:
        raise DataError(f"Factor analysis needs at least three variables, not {variables}.")
    most = max(count for count in range(variables) if _degrees_of_freedom(variables, count) >= 0)
    if factors > most:
        raise DataError(
            f"{factors:,} factors are too many for {variables:,} variables, which can determine at "
            f"most {most:,}."
        )
    if rows <= variables:
        raise DataError(
            f"Factor analysis needs more rows than variables, but there are {rows:,} rows and "
            f"{variables:,} variables. pca has no such limit."
        )
    require_gram_room(variables)


def _maximize(
    correlation: Floats, factors: int, names: tuple[str, ...]
) -> tuple[Floats, float, bool]:
    """The uniquenesses, the discrepancy there, and whether its gradient has vanished."""
    from scipy.optimize import minimize  # Slow to import, and no other analysis needs it.

    values, vectors = np.linalg.eigh(correlation)
    if values[0] < _DEPENDENT * values[-1]:
        involved = [name for name, x in zip(names, vectors[:, 0], strict=True) if x**2 > 1e-8]
        raise DataError(
            f"These variables are linearly dependent: {listing(involved)}. Leave one of them out."
        )
    # Jöreskog's start: a share of the variance that the other variables leave unexplained.
    start = (1 - factors / (2 * len(values))) / (vectors**2 @ (1 / values))
    result = minimize(
        partial(_discrepancy, correlation, factors, float(np.log(values).sum())),
        np.log(start.clip(_LEAST_UNIQUENESS, 1)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(np.log(_LEAST_UNIQUENESS), 0)] * len(start),
        # Any tighter, and the line search would spend its steps on rounding.
        options={"ftol": 1e-13, "gtol": 1e-7, "maxiter": 2000, "maxcor": 20},
    )
    is_floored = result.x <= np.log(_LEAST_UNIQUENESS)
    gradient = np.abs(np.where(is_floored, np.minimum(result.jac, 0), result.jac)).max()
    uniquenesses = np.where(is_floored, _LEAST_UNIQUENESS, np.exp(result.x))
    return uniquenesses, max(float(result.fun), 0.0), bool(gradient < _GRADIENT_TOLERANCE)


def _unrotated(correlation: Floats, uniquenesses: Floats, factors: int) -> tuple[Floats, Floats]:
    """The best loadings for these uniquenesses, and the eigenvalues (from 1 up) behind them."""
    root, count = np.sqrt(uniquenesses), len(uniquenesses)
    # On a few variables, the checks in SciPy's `eigh` would cost more than the work.
    values, vectors, *_ = linalg.lapack.dsyevr(
        (correlation / root / root[:, None]).T, range="I", il=count - factors + 1, iu=count
    )
    values = np.maximum(values[:factors], 1)
    return (root[:, None] * vectors * np.sqrt(values - 1))[:, ::-1], values


def _discrepancy(
    correlation: Floats, factors: int, log_determinant: float, logs: Floats
) -> tuple[float, Floats]:
    """The value and gradient at some log uniquenesses (Lawley and Maxwell, 1971).

    It is the sum of e - log e - 1 over the eigenvalues that no factor takes. The sum over all of
    them is known from the trace and the determinant, so only the largest are computed.
    """
    check_cancelled()
    uniquenesses = np.exp(logs)
    loadings, taken = _unrotated(correlation, uniquenesses, factors)
    every = (1 / uniquenesses + logs - 1).sum() - log_determinant
    gradient = (np.square(loadings).sum(axis=1) + uniquenesses - 1) / uniquenesses
    return float(every - (taken - np.log(taken) - 1).sum()), gradient


def _rotated(loadings: Floats, rotation: RotationName) -> tuple[Floats, Floats]:
    """The final loadings, and the correlations among their factors."""
    loadings = loadings @ _ordering_and_signs(loadings)
    rotation_matrix = np.eye(loadings.shape[1])
    # A factor that explains nothing has no direction to rotate.
    used = np.count_nonzero(np.square(loadings).sum(axis=0) > 1e-10)
    if used > 1 and rotation != "none":
        rotation_matrix[:used, :used] = (varimax if rotation == "varimax" else promax)(
            loadings[:, :used]
        )
    rotation_matrix = rotation_matrix @ _ordering_and_signs(loadings @ rotation_matrix)
    factor_correlation = np.eye(len(rotation_matrix))
    if rotation == "promax":
        factor_correlation = linalg.inv(rotation_matrix.T @ rotation_matrix)
    return loadings @ rotation_matrix, factor_correlation


def _ordering_and_signs(loadings: Floats) -> Floats:
    """The matrix that puts the strongest factor first, and gives each a positive sum."""
    signs = np.where(loadings.sum(axis=0) < 0, -1.0, 1.0)
    return np.diag(signs)[:, np.argsort(-np.square(loadings).sum(axis=0), kind="stable")]
