"""Sandwich covariances, with the names of Zeileis (2006): for unequal variances (MacKinnon and
White 1985), clusters (Cameron, Gelbach and Miller 2011) and time (Newey and West 1987, 1994).
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.data.factor import Factor, combinations_of
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.errors import DataError, listing
from betahat.runtime.folding import folded
from betahat.runtime.limits import require_room
from betahat.runtime.threads import parallel_map, row_ranges

if TYPE_CHECKING:
    from betahat.inference.parametric import ParametricFit

RobustType: TypeAlias = Literal["HC0", "HC1", "HC2", "HC3"]
# A leverage this near to one is one, but for rounding.
LEAST_SLACK = 1e-10
_TASK_COLUMNS = 512


class RowScores(NamedTuple):
    """Each row's score: its row of the design, times each of its multipliers in turn."""

    design: Design
    # A row for each set of coefficients, and a column for each row of the design.
    multipliers: Floats


class Sandwich:
    """A fit's scores and bread. Its covariances are over the coefficients that are not aliased."""

    def __init__(self, fit: "ParametricFit", frame: Frame) -> None:
        self.fit, self.frame = fit, frame
        design, multipliers = fit.row_scores(frame)
        if fit.nobs <= fit.mean_parameters:
            raise DataError(
                "Robust errors need residuals, but this fit has no degrees of freedom left."
            )
        # Over their size, so that the units of the response and a column cannot overflow together.
        self.unit = float(np.abs(multipliers).mean()) or 1.0
        self.multipliers = multipliers / self.unit
        root = fit.inverse_factor
        shifted_root = root.reshape(len(multipliers), design.width, root.shape[1]).copy()
        if design.layout.intercept:
            # Centred, so that no digits go to large means.
            shift = Rows.of(frame).shift if design is frame.design else design.centering()
            design = design.shifted(shift)
            shifted_root[:, 0] += design.shift @ shifted_root
        self.design = design
        self.bread = _product(shifted_root.reshape(root.shape), root[fit.is_estimated].T)

    def around(self, meat: Floats) -> Floats:
        return self.unit**2 * _product(self.bread.T, _product(meat, self.bread))

    def clustered(self, clusters: Sequence[Factor]) -> Floats:
        """Several groupings combine by inclusion and exclusion of their intersections."""
        meats, counts = [], []
        for size in range(1, len(clusters) + 1):
            for chosen in combinations(clusters, size):
                groups = chosen[0] if size == 1 else _intersection(chosen)
                counts.append(count_observed(groups, self.frame))
                if counts[-1] == self.fit.nobs:
                    meat = _meat(self.design, self.multipliers)
                else:
                    sums = self._sums_within(groups.codes)
                    meat = sums.T @ sums
                meats.append(meat if size % 2 else -meat)
        scales = self.fit.cluster_scales(self.frame, clusters, np.array(counts))
        return self.around(np.tensordot(scales, meats, 1))

    def newey_west(self, periods: Codes, lag: int | None) -> tuple[Floats, int]:
        """With Bartlett's weights. It also returns the lag, which it chooses if none is given."""
        sums = self._sums_within(periods)
        if lag is None:
            lag = _automatic_lag(self._total_of_slopes(sums))
        meat = sums.T @ sums
        for distance in range(1, min(lag + 1, len(sums))):
            products = sums[distance:].T @ sums[:-distance]
            meat += (1 - distance / (lag + 1)) * (products + products.T)
        return self.around(meat), lag

    def _sums_within(self, groups: Codes) -> Floats:
        count = int(groups.max()) + 1
        require_room(count, self.bread.shape[0])
        return np.vstack(
            [self.design.sums_by_group(groups, own, count) for own in self.multipliers]
        ).T

    def _total_of_slopes(self, sums: Floats) -> Floats:
        """The sum of the uncentred scores, without the intercept's unless it is alone."""
        weights = self.fit.is_estimated.reshape(len(self.multipliers), -1).astype(np.float64)
        if self.design.layout.intercept and weights[:, 1:].any():
            weights[:, 0] = weights @ self.design.shift
        return sums @ weights.ravel()


def robust_covariance(fit: "ParametricFit", frame: Frame, kind: str) -> Floats:
    """For a `RobustType`."""
    sandwich = Sandwich(fit, frame)
    multipliers = sandwich.multipliers
    if kind == "HC1":
        multipliers = multipliers * np.sqrt(fit.nobs / (fit.nobs - fit.mean_parameters))
    elif kind != "HC0":
        slack = 1 - fit.leverages(frame)
        if len(alone := np.flatnonzero(slack <= LEAST_SLACK)):
            raise DataError(
                f"{leverage_one(frame, alone)} {kind} is then undefined. Use HC0 or HC1."
            )
        multipliers = multipliers / (np.sqrt(slack) if kind == "HC2" else slack)
    return sandwich.around(_meat(sandwich.design, multipliers))


def count_observed(groups: Factor, frame: Frame) -> int:
    """The levels that have a row of some weight."""
    weights = frame.row_weights
    sizes = groups.counts if weights is None else np.bincount(groups.codes, weights)
    return int(np.count_nonzero(sizes))


def _intersection(clusters: Sequence[Factor]) -> Factor:
    distinct, codes = combinations_of(np.array([each.codes for each in clusters]).T)
    return Factor(codes, tuple(range(len(distinct))))


def _automatic_lag(series: Floats) -> int:
    """Newey and West (1994), for Bartlett's weights."""
    length = len(series)
    lags = np.arange(1, min(int(4 * (length / 100) ** (2 / 9)) + 1, length))
    products = np.array([series[lag:] @ series[:-lag] for lag in lags])
    variance = series @ series + 2 * products.sum()
    ratio = 2 * (lags @ products) / variance if variance else 0.0
    return min(int(1.1447 * (ratio**2 * length) ** (1 / 3)), length - 1)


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
