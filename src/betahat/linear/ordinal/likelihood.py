"""The likelihood of a cumulative link model, P(y <= k) = F(threshold[k] - x'b)
(McCullagh 1980, "Regression models for ordinal data").

A vector of parameters has the slopes, and then the thresholds.
"""

from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.formula.frame import Frame
from betahat.numerics.triangular import ordered_cholesky
from betahat.regression.cross_products import require_finite
from betahat.regression.links import link_named
from betahat.regression.newton import ALIASING_TOLERANCE, Newton
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.limits import require_room

OrdinalLink: TypeAlias = Literal["logit", "probit", "cloglog"]

# A step moves no linear predictor by more than this beyond the largest. Newton's own step can throw
# the rows of a rare level far into a tail, where the likelihood has no curvature to steer by.
_LONGEST_STEP = 10.0


class RowDerivatives(NamedTuple):
    """Of each row's weighted log-likelihood, by its class's lower and upper thresholds."""

    probabilities: Floats
    lower: Floats
    upper: Floats
    # The second derivatives, negated.
    lower_curvature: Floats
    upper_curvature: Floats
    mixed_curvature: Floats


def row_derivatives(link: OrdinalLink, parameters: Floats, batch: Batch) -> RowDerivatives:
    slopes, thresholds = parameters[: batch.design.width], parameters[batch.design.width :]
    classes = batch.y.astype(np.int64)
    # The outer classes have one threshold. The other's place is filled, and never used.
    ends = thresholds.take([classes - 1, classes], mode="clip") - batch.predictor(slopes)
    below, above, density = link_named(link).inverse(ends)
    out = np.empty((len(RowDerivatives._fields), len(classes)))
    distribution = below, above, density, np.asarray(link_named(link).curvature(ends, below))
    _differentiate(classes, len(thresholds), row_weights(batch).copy(), *distribution, out)
    return RowDerivatives(*out)


@kernel(allocates=False)
def _differentiate(
    classes: Ints,
    last: int,
    weights: Floats,
    below: Floats,
    above: Floats,
    density: Floats,
    log_slope: Floats,
    out: Floats,
) -> None:
    """The four arrays of the distribution have a row for the lower end and one for the upper."""
    for row in range(len(classes)):
        has_lower, has_upper = 1.0 * (classes[row] > 0), 1.0 * (classes[row] < last)
        # The difference is taken in the nearer tail, where it keeps its digits.
        from_below = has_upper * below[1, row] + (1 - has_upper) - has_lower * below[0, row]
        from_above = has_lower * above[0, row] + (1 - has_lower) - has_upper * above[1, row]
        probability = max(from_above if has_lower * below[0, row] > 0.5 else from_below, 1e-300)
        lower = -has_lower * density[0, row] / probability
        upper = has_upper * density[1, row] / probability
        out[0, row] = probability
        out[1, row] = weights[row] * lower
        out[2, row] = weights[row] * upper
        out[3, row] = weights[row] * lower * (lower - log_slope[0, row])
        out[4, row] = weights[row] * upper * (upper - log_slope[1, row])
        out[5, row] = weights[row] * lower * upper


@kernel(allocates=False)
def _sum_by_threshold(
    y: Floats, rows: RowDerivatives, by_predictor: Floats, score: Floats, information: Floats
) -> None:
    """All three have a place before the first threshold and one after the last.

    `by_predictor` gets each row's mixed derivative by a threshold and the linear predictor.
    """
    for row in range(len(y)):
        at, mixed = int(y[row]), rows.mixed_curvature[row]
        score[at] += rows.lower[row]
        score[at + 1] += rows.upper[row]
        information[at, at] += rows.lower_curvature[row]
        information[at + 1, at + 1] += rows.upper_curvature[row]
        information[at, at + 1] += mixed
        information[at + 1, at] += mixed
        by_predictor[at, row] = rows.lower_curvature[row] + mixed
        by_predictor[at + 1, row] = rows.upper_curvature[row] + mixed


@np.errstate(over="ignore", invalid="ignore")
def _sums(link: OrdinalLink, parameters: Floats, batch: Batch) -> tuple[float, Floats, Floats]:
    """The deviance, the score and the observed information."""
    rows = row_derivatives(link, parameters, batch)
    width, size = batch.design.width, len(parameters)
    places = size - width + 2
    by_predictor = np.zeros((places, len(batch.y)))
    score, among_thresholds = np.zeros(places), np.zeros((places, places))
    _sum_by_threshold(batch.y, rows, by_predictor, score, among_thresholds)
    curvature = rows.lower_curvature + rows.upper_curvature + 2 * rows.mixed_curvature
    by_predictor[0] = rows.lower + rows.upper
    products = -batch.design.cross(by_predictor[:-1].T)
    information = np.empty((size, size))
    information[:width, :width] = batch.design.gram(np.maximum(curvature, 0))
    information[:width, width:], information[width:, :width] = products[:, 1:], products[:, 1:].T
    information[width:, width:] = among_thresholds[1:-1, 1:-1]
    deviance = -2 * batch.weighted(np.log(rows.probabilities)).sum()
    return deviance, np.concatenate([products[:, 0], score[1:-1]]), information


class OrdinalPoint(NamedTuple):
    """The likelihood at some parameters. It is a point for `descend`."""

    coefficients: Floats
    objective: float
    score: Floats
    information: Floats


class CumulativeLikelihood:
    """Its thresholds are those of the centred design."""

    def __init__(self, frame: Frame, link: OrdinalLink) -> None:
        layout, batch = frame.blueprint.layout, Batch.of(frame)
        self.link, self.width = link, layout.width
        self.rows = Rows(batch, layout, frame.height, frame.design.column_centres())
        self.totals = np.bincount(batch.y.astype(np.int64), batch.weights).astype(np.float64)
        self.design = frame.design.shifted(self.rows.shift)
        self.mean_weight = self.totals.sum() / frame.height
        self.size = self.width + len(self.totals) - 1
        require_room(self.size, self.size)
        thresholds = link_named(link).forward(self.totals.cumsum()[:-1] / self.totals.sum())
        if frame.offset is not None:
            thresholds += frame.offset.mean()
        self.start = self.at(np.append(np.zeros(self.width), thresholds))
        require_finite(self.start.information.diagonal())

    def at(self, parameters: Floats) -> OrdinalPoint:
        thresholds = parameters[self.width :]
        if not (thresholds[1:] > thresholds[:-1]).all():
            return self.start._replace(coefficients=parameters, objective=np.inf)
        return OrdinalPoint(parameters, *self.rows.total(partial(_sums, self.link, parameters)))

    def unaliased_columns(self) -> Ints:
        count = self.size - self.width
        thresholds_first = np.arange(-count, self.width)
        information = self.start.information[thresholds_first][:, thresholds_first]
        kept = ordered_cholesky(information, ALIASING_TOLERANCE * information.diagonal())[1]
        return kept[kept >= count] - count

    def derivatives(self, point: OrdinalPoint) -> tuple[Floats, Floats]:
        return point.score, point.information

    def shortened(self, point: OrdinalPoint, step: Floats) -> Floats:
        both = np.column_stack([step, point.coefficients])[: self.width]
        change, reach = np.abs(self.design.times(both)).max(axis=0)
        return step / max(1, change / (_LONGEST_STEP + reach))

    def maximise(self, columns: Ints) -> Newton[OrdinalPoint]:
        """Over the thresholds and the slopes of these columns."""
        return Newton(self, np.concatenate([columns, np.arange(self.width, self.size)]))

    def uncentring(self) -> Floats:
        """The matrix that gives the parameters of the design itself."""
        matrix = np.eye(self.size)
        matrix[self.width :, : self.width] = self.rows.shift
        return matrix
