"""What each row does to a fit: leverage, Cook's distance, scaled residuals, robust covariance."""

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.linear_fit import LinearFit, RobustType, RowParts
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, listing, warn
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas

_TASK_ROWS, _TASK_LINES = 32_768, 512
# A leverage this near to one is one, but for rounding.
_LEAST_SLACK = 1e-10
_SCALED = ("cooks_d", "std_resid", "student_resid")
DIAGNOSTICS = ("fitted", "resid", "hat", *_SCALED)


def influence(
    own: RowParts,
    hat: Floats,
    rank: int,
    dispersion: float | Floats,
    df_residual: float | Floats | None,
    total_deviance: float | Floats,
) -> dict[str, Floats]:
    """R's `hatvalues`, `cooks.distance`, `rstandard` and `rstudent`, beside the fit itself.

    With no `df_residual`, the scale is known, and is not estimated again without each row.
    """
    deviance, pearson = own.deviance, own.pearson
    slack = np.where(1 - hat > _LEAST_SLACK, 1 - hat, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = pearson**2 * hat / slack
        student = np.copysign(np.sqrt(deviance**2 + pull), deviance)
        if df_residual is not None:
            left = np.maximum(total_deviance - deviance**2 / slack, 0)
            student /= np.sqrt(left / np.where(df_residual > 1, df_residual - 1, np.nan))
        return {
            "fitted": own.mean,
            "resid": own.usual,
            "pearson_resid": pearson,
            "hat": np.where(np.isnan(slack), 1.0, hat),
            "cooks_d": pull / (slack * (dispersion * rank)),
            "std_resid": deviance / np.sqrt(slack * dispersion),
            "student_resid": student,
        }


def diagnostics(fit: LinearFit, frame: Frame) -> dict[str, Floats]:
    """For the rows that the fit was made from. NaN where undefined, with a warning of why."""
    batch, variances = Batch.of(frame), fit.unscaled_variance(frame.design)
    df_residual = fit.df_residual if fit.studentises else None
    names = (*DIAGNOSTICS, *fit.further_residuals)
    columns = {name: np.empty(frame.height) for name in names}

    def measure(part: tuple[int, int]) -> None:
        rows = slice(*part)
        own = fit.row_parts(batch.rows(*part))
        hat = variances[rows] if own.weights is None else variances[rows] * own.weights
        found = influence(own, hat, fit.rank, fit.dispersion, df_residual, fit.deviance)
        for name, column in columns.items():
            column[rows] = found[name]

    parallel_map(measure, row_ranges(frame.height, _TASK_ROWS))
    if (flaw := fit.untestable()) is not None:
        warn(f"{flaw} Scaled residuals and Cook's distances are left missing.")
        columns |= {name: np.full(frame.height, np.nan) for name in _SCALED}
    elif len(alone := np.flatnonzero(columns["hat"] == 1)):
        warn(
            f"{_alone(frame, alone)} Such a row fits exactly whatever its response, so its scaled "
            "residuals and Cook's distance are left missing."
        )
    elif df_residual == 1:
        warn("Studentised residuals need two residual degrees of freedom, and are left missing.")
    return columns


def _alone(frame: Frame, positions: Ints) -> str:
    numbers = listing(f"{frame.table.row_number(row):,}" for row in frame.rows[positions])
    return f"The leverage is one in {'row' if len(positions) == 1 else 'rows'} {numbers}."


def robust_covariance(fit: LinearFit, frame: Frame, kind: RobustType) -> Floats:
    """The sandwich estimate, over the columns that are not aliased."""
    own = fit.row_parts(Batch.of(frame))
    squares = np.square(own.working if own.weights is None else own.working * own.weights)
    if fit.df_residual == 0:
        raise DataError(
            "Robust errors need residuals, but this fit has no degrees of freedom left."
        )
    if kind == "HC1":
        squares *= fit.nobs / fit.df_residual
    elif kind != "HC0":
        variances = fit.unscaled_variance(frame.design)
        slack = 1 - (variances if own.weights is None else variances * own.weights)
        if len(alone := np.flatnonzero(slack <= _LEAST_SLACK)):
            raise DataError(f"{_alone(frame, alone)} {kind} is then undefined. Use HC0 or HC1.")
        squares /= slack if kind == "HC2" else slack**2
    # Over their mean, so that the units of the response and of a column cannot overflow together.
    root, unit = fit.inverse_factor, float(squares.mean()) or 1.0
    with serial_blas:
        gram, shift = _centred_gram(frame, squares / unit)
        bread = _product(for_shifted(root, shift), root[fit.kept].T)
        return unit * _product(bread.T, _product(gram, bread))


def _product(left: Floats, right: Floats) -> Floats:
    parts = row_ranges(len(left), _TASK_LINES)
    return np.concatenate(parallel_map(lambda part: left[slice(*part)] @ right, parts))


def cross_products(frame: Frame, weights: Floats | None, left: Floats, right: Floats) -> Floats:
    """(X left)' W (X right)."""
    gram, shift = _centred_gram(frame, weights)
    return for_shifted(left, shift).T @ (gram @ for_shifted(right, shift))


def _centred_gram(frame: Frame, weights: Floats | None) -> tuple[Floats, Floats]:
    """X'WX with a shift, so that no digits go to large means, and that shift."""
    shift = Rows.of(frame).shift
    rows = Batch(frame.design.shifted(shift), frame.y, weights)
    return rows.reduce(lambda batch: batch.design.gram(batch.weights), np.add), shift


def for_shifted(coefficients: Floats, shift: Floats) -> Floats:
    """Coefficients for a design, as coefficients for the design less `shift`."""
    result = coefficients.copy()
    result[:1] += shift @ coefficients
    return result
