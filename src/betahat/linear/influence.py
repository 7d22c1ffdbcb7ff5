"""What each row does to a fit: leverage, Cook's (1977) distance and scaled residuals (Belsley, Kuh
and Welsch 1980; Williams 1987).
"""

import numpy as np

from betahat.formula.frame import Frame
from betahat.inference.sandwich import LEAST_SLACK, leverage_one
from betahat.linear.fit import LinearFit, RowParts
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import warn
from betahat.runtime.threads import parallel_map, row_ranges

_TASK_ROWS = 32_768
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
    slack = np.where(1 - hat > LEAST_SLACK, 1 - hat, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        weighted_squares = pearson**2 * hat / slack
        student = np.copysign(np.sqrt(deviance**2 + weighted_squares), deviance)
        if df_residual is not None:
            left = np.maximum(total_deviance - deviance**2 / slack, 0)
            student /= np.sqrt(left / np.where(df_residual > 1, df_residual - 1, np.nan))
        return {
            "fitted": own.mean,
            "resid": own.usual,
            "pearson_resid": pearson,
            "hat": np.where(np.isnan(slack), 1.0, hat),
            "cooks_d": weighted_squares / (slack * (dispersion * rank)),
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
            f"{leverage_one(frame, alone)} Such a row fits exactly whatever its response, so "
            "its scaled residuals and Cook's distance are left missing."
        )
    elif df_residual == 1:
        warn("Studentised residuals need two residual degrees of freedom, and are left missing.")
    return columns
