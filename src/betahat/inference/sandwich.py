"""Sandwich covariances (White 1980; MacKinnon and White 1985), with the names of Zeileis (2006)."""

from functools import reduce
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, listing
from betahat.runtime.folding import folded
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas

if TYPE_CHECKING:
    from betahat.inference.protocol import ParametricFit

RobustType: TypeAlias = Literal["HC0", "HC1", "HC2", "HC3"]
# A leverage this near to one is one, but for rounding.
LEAST_SLACK = 1e-10
_TASK_COLUMNS = 512


class RowScores(NamedTuple):
    """Each row's score: its row of the design, times each of its multipliers in turn."""

    design: Design
    # A row for each set of coefficients, and a column for each row of the design.
    multipliers: Floats


def robust_covariance(fit: "ParametricFit", frame: Frame, kind: RobustType) -> Floats:
    """Over the coefficients that are not aliased."""
    design, multipliers = fit.row_scores(frame)
    root, count = fit.inverse_factor, int(fit.is_estimated.sum())
    if fit.nobs <= count:
        raise DataError(
            "Robust errors need residuals, but this fit has no degrees of freedom left."
        )
    if kind == "HC1":
        multipliers = multipliers * np.sqrt(fit.nobs / (fit.nobs - count))
    elif kind != "HC0":
        slack = 1 - fit.leverages(frame)
        if len(alone := np.flatnonzero(slack <= LEAST_SLACK)):
            raise DataError(
                f"{leverage_one(frame, alone)} {kind} is then undefined. Use HC0 or HC1."
            )
        multipliers = multipliers / (np.sqrt(slack) if kind == "HC2" else slack)
    # Over their size, so that the units of the response and of a column cannot overflow together.
    unit = float(np.abs(multipliers).mean()) or 1.0
    # Centred, so that no digits go to large means.
    shift = Rows.of(frame).shift if design.layout.intercept else design.shift
    shifted_root = root.reshape(len(multipliers), design.width, -1).copy()
    if design.layout.intercept:
        shifted_root[:, 0] += shift @ shifted_root
    with serial_blas:
        meat = _meat(design.shifted(shift), multipliers / unit)
        bread = _product(shifted_root.reshape(root.shape), root[fit.is_estimated].T)
        return unit**2 * _product(bread.T, _product(meat, bread))


def _meat(design: Design, multipliers: Floats) -> Floats:
    """The sum of each row's score times its transpose."""

    def of_range(part: tuple[int, int]) -> Floats:
        rows, own = design.rows(*part), multipliers[:, slice(*part)]
        if len(own) == 1:
            return rows.gram(own[0] ** 2)
        blocks = rows.dense_blocks(spread=len(own) * rows.width)
        scores = ((own[:, None, at] * x).reshape(-1, x.shape[1]) for at, x in blocks)
        return reduce(np.add, (block @ block.T for block in scores))

    return folded(of_range, design.batches(), np.add)


def _product(left: Floats, right: Floats) -> Floats:
    parts = row_ranges(len(left), _TASK_COLUMNS)
    return np.concatenate(parallel_map(lambda part: left[slice(*part)] @ right, parts))


def leverage_one(frame: Frame, positions: Ints) -> str:
    numbers = listing(f"{frame.table.row_number(row):,}" for row in frame.rows[positions])
    return f"The leverage is one in {'row' if len(positions) == 1 else 'rows'} {numbers}."
