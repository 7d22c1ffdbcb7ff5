"""An SVM's training rows as its solvers see them: distinct, scaled, and each with its cost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.core.points import PointEncoding
from betahat.numerics.duplicates import Repeats
from betahat.numerics.moments import point_moments
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.records import Record
from betahat.svm.distinct import DistinctRows
from betahat.svm.dual import DualProblem


@dataclass(frozen=True, eq=False)
class SVMScaling(Record, tag="svm.scaling"):
    """The machines see `(x - center) * scale`, and `(y - response_center) / response_sd`."""

    center: Floats
    scale: Floats
    response_center: float = 0.0
    response_sd: float = 1.0

    def apply(self, points: Floats) -> Floats:
        """In place."""
        points -= self.center
        points *= self.scale
        return points


def learn_scaling(
    encoding: PointEncoding, rows: DistinctRows, *, scale: bool, any_origin: bool, regression: bool
) -> SVMScaling:
    """A kernel that suits `any_origin` is centred regardless, which spares it rounding."""
    center = np.where(any_origin | (scale & ~encoding.coded), rows.moments.means, 0.0)
    center[encoding.is_key] = 0
    factors = encoding.scale(rows.moments.sd) if scale else np.ones(encoding.stored)
    if not regression:
        return SVMScaling(center, factors)
    found = point_moments(rows.responses[:, None], rows.repeats.counts)
    (mean,), (sd,) = found.means, found.sd
    return SVMScaling(center, factors, float(mean), float(sd) if scale and sd > 0 else 1.0)


@dataclass(frozen=True, eq=False)
class TrainingPoints:
    """Repeated rows are one point, whose cost is the sum of theirs."""

    points: Floats
    # Class codes, or the scaled response.
    responses: Floats
    # The cost of one row at each point.
    costs: Floats
    # 0 for regression.
    classes: int
    epsilon: float
    repeats: Repeats
    scaling: SVMScaling

    @cached_property
    def members(self) -> list[Ints]:
        """The points of each class; for regression, all of them."""
        if not self.classes:
            return [np.arange(len(self.points))]
        return [np.flatnonzero(self.responses == code) for code in range(self.classes)]

    def rows_of(self, pair: tuple[int, int]) -> Ints:
        if self.classes <= 2:
            return np.arange(len(self.points))
        return np.sort(np.concatenate([self.members[code] for code in pair]))

    def problem(self, rows: Ints, counts: Floats, pair: tuple[int, int]) -> DualProblem:
        """For these points, in order, standing for `counts` rows. The later class is positive."""
        points = self.points if len(rows) == len(self.points) else self.points.take(rows, axis=0)
        bounds = self.costs[rows] * counts
        if not self.classes:
            return DualProblem(points, self.responses[rows], -bounds, bounds, self.epsilon)
        signs = np.where(self.responses[rows] == pair[1], 1.0, -1.0)
        bounds *= signs
        return DualProblem(points, signs, np.minimum(bounds, 0), np.maximum(bounds, 0), 0.0)

    def support(self, duals: Floats) -> tuple[Ints, Floats]:
        """The support vectors' rows and duals. A repeated row's copies take them up in turn."""
        order, bounds = self.repeats
        points = np.repeat(np.arange(len(duals)), np.diff(bounds))
        taken = (np.arange(len(order)) - bounds[points]) * self.costs[points]
        needed = np.flatnonzero(taken < np.abs(duals).max(axis=1)[points] * (1 - 1e-12))
        needed = needed[np.argsort(order[needed])]
        own, costs = duals[points[needed]], self.costs[points[needed], None]
        return order[needed], np.sign(own) * np.clip(np.abs(own) - taken[needed, None], 0, costs)
