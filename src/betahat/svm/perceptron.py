"""The perceptron (Rosenblatt 1958), which keeps the best weights that it sees (Gallant 1990)."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid, named_values
from betahat.core.fit_function import fit_function
from betahat.core.points import PointEncoding, encoding_of
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.formula.frame import Frame
from betahat.numerics.distances import in_panels
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import ConvergenceWarning, counted, warn
from betahat.runtime.records import Count, require
from betahat.runtime.threads import parallel_map
from betahat.svm.distinct import DistinctRows, distinct_rows
from betahat.svm.pairs import MOST_CLASSES, PairwiseFit, class_pairs, require_few_classes
from betahat.svm.pocket import pocket_weights


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PerceptronFit(PairwiseFit, tag="perceptron.fit"):
    # For each pair of classes in turn: the intercept, then each column's weight in its own units.
    coefficients: Floats
    # The training rows that these weights get wrong.
    errors: int
    # Passes over the rows, for the pair that took most.
    iterations: int

    _documented = "errors iterations converged pairs coef"

    @cached_property
    def _encoding(self) -> PointEncoding:
        return encoding_of(self.blueprint)

    @property
    def converged(self) -> bool:
        """Whether the weights separate the classes."""
        return self.errors == 0

    def _planes(self) -> Floats:
        return self.coefficients.reshape(-1, 1 + self._encoding.width)

    def _decisions(self, points: Floats) -> Floats:
        planes = self._planes()
        return self._encoding.matrix(points) @ planes[:, 1:].T + planes[:, 0]

    def glance(self) -> pl.DataFrame:
        names = ("nobs", "errors", "iterations", "converged")
        return pl.DataFrame({name: getattr(self, name) for name in names})

    def summary(self) -> Summary:
        weights = [frame_grid(self.tidy())]
        if len(self.pairs) == 1:
            weights = named_values(list(self.coef), self.coefficients)
        return Summary(self.heading(), "Coefficients:", *weights, "", self.outcome())

    def outcome(self) -> str:
        passes = counted(self.iterations, "iteration")
        if self.converged:
            return f"Converged in {passes}: the classes are separated."
        return (
            f"The perceptron did not converge in {passes}. Its best weights, which it keeps, "
            f"get {self.errors:,} of {counted(self.nobs, 'row')} wrong."
        )

    def check(self) -> None:
        require(2 <= len(self.classes or ()) <= MOST_CLASSES, "classes")
        size = len(self.pairs) * (1 + self._encoding.width)
        require(self.coefficients.shape == (size,), "coefficients")


@dataclass(frozen=True, kw_only=True, repr=False)
class Perceptron(Model[PerceptronFit], tag="perceptron"):
    """Rosenblatt's perceptron. With more than two classes there is one for each pair, and they
    vote.

    It works on standardised columns, and visits the rows in an order set by their values.

    Args:
        max_iter: The most passes over the rows.

    Returns:
        A fit. If the classes do not separate, it has the weights that made the fewest errors.

    Examples:
        >>> bh.perceptron("Species ~ .", bh.dataset("iris")[:100]).coef
    """

    max_iter: Count = 1000

    capabilities = Capabilities(tasks=("binary", "multiclass"), probabilities=False, link=True)

    def fit_frame(self, frame: Frame) -> PerceptronFit:
        encoding, classes = encoding_of(frame.blueprint), len(frame.blueprint.classes or ())
        require_few_classes(classes)
        rows = distinct_rows(encoding, frame)
        encoding.report_constants(encoding.scale(rows.moments.sd), frame)
        separate = partial(_separate, encoding, rows, self.max_iter)
        planes, passes = zip(*parallel_map(separate, class_pairs(classes)), strict=True)
        fit = PerceptronFit(
            spec=self,
            training=Training.of(frame),
            coefficients=np.concatenate(planes),
            errors=0,
            iterations=max(passes),
        )
        fit = replace(fit, errors=int(np.count_nonzero(fit._classify(frame) != frame.y)))
        if not fit.converged:
            way_out = "The classes may overlap; svm with kernel='linear' allows for that."
            warn(f"{fit.outcome()} {way_out}", ConvergenceWarning)
        return fit


def _separate(
    encoding: PointEncoding, rows: DistinctRows, most_passes: int, pair: tuple[int, int]
) -> tuple[Floats, int]:
    """A pair's intercept and weights in the columns' own units, and the passes made."""
    members = np.flatnonzero((rows.responses == pair[0]) | (rows.responses == pair[1]))
    plain = encoding.stored - encoding.keys
    mean, scale = rows.moments.means[:plain], encoding.scale(rows.moments.sd)[:plain]
    panels = in_panels(rows.points, members)
    panels[:, :plain] -= mean[:, None]
    panels[:, :plain] *= scale[:, None]
    # The weights are learned in the order of the points' values, so keys' indicators come last.
    columns = np.argsort(encoding.source, kind="stable")
    panels[:, plain:] += (
        1 + encoding.source[columns].searchsorted(range(plain, encoding.stored))[:, None]
    )
    signs = np.where(rows.responses[members] == pair[1], 1.0, -1.0)
    weights, passes = pocket_weights(
        panels, plain, 1 + encoding.width, signs, rows.repeats.counts[members], most_passes
    )
    weights[1 : 1 + plain] *= scale
    intercept = weights[0] - weights[1 : 1 + plain] @ mean
    return np.append(intercept, weights[1 + np.argsort(columns)]), passes


perceptron = fit_function(Perceptron, "perceptron")
