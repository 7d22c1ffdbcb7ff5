"""The perceptron, with a pocket for the best weights that it has seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary, named_values
from betahat.core.fit import Fit, Training
from betahat.core.spec import Capabilities, Model, fit_function
from betahat.formula.frame import Frame
from betahat.margins.distinct import distinct_rows
from betahat.margins.pocket import pocket_weights
from betahat.neighbors.encoding import Space, space_of
from betahat.runtime.arrays import Codes, Floats
from betahat.runtime.errors import ConvergenceWarning, counted, warn
from betahat.runtime.records import Count, require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PerceptronFit(Fit):
    # The intercept, then a weight for each column in its own units.
    coefficients: Floats
    # The training rows that these weights get wrong.
    errors: int
    # Passes over the rows.
    iterations: int

    @cached_property
    def _space(self) -> Space:
        return space_of(self.blueprint)

    @property
    def converged(self) -> bool:
        """Whether the weights separate the classes."""
        return self.errors == 0

    @property
    def coef(self) -> dict[str, float]:
        terms = ("(Intercept)", *self._space.names)
        return dict(zip(terms, self.coefficients.tolist(), strict=True))

    def _link(self, frame: Frame) -> Floats:
        return self._space.points(frame) @ self.coefficients[1:] + self.coefficients[0]

    def _classify(self, frame: Frame, **options: Any) -> Codes:
        return (self._link(frame) > 0).astype(np.int32)

    def tidy(self) -> pl.DataFrame:
        return pl.DataFrame({"term": list(self.coef), "estimate": self.coefficients})

    def glance(self) -> pl.DataFrame:
        names = ("nobs", "errors", "iterations", "converged")
        return pl.DataFrame({name: getattr(self, name) for name in names})

    def summary(self) -> Summary:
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
        require(self.coefficients.shape == (1 + self._space.width,), "coefficients")
        require(len(self.classes or ()) == 2, "classes")


@dataclass(frozen=True, kw_only=True, repr=False)
class Perceptron(Model[PerceptronFit]):
    """Rosenblatt's perceptron for two classes, for at most `max_iter` passes over the rows.

    It works on standardised columns, and visits the rows in an order set by their values. If the
    classes do not separate, it keeps the weights that made the fewest errors.
    """

    max_iter: Count = 1000

    capabilities = Capabilities(tasks=("binary",), probabilities=False, link=True)

    def fit_frame(self, frame: Frame) -> PerceptronFit:
        space = space_of(frame.blueprint)
        points, codes, repeats, (mean, sd) = distinct_rows(space, frame)
        scale = space.scale(sd)
        space.report_constants(scale, frame)
        signed = np.ones((len(points), 1 + space.width))
        np.subtract(points, mean, out=signed[:, 1:])
        signed[:, 1:] *= scale
        signed *= 2 * codes[:, None] - 1
        weights, errors, passes = pocket_weights(signed, repeats.counts, self.max_iter)
        slopes = weights[1:] * scale
        fit = PerceptronFit(
            spec=self,
            training=Training.of(frame),
            coefficients=np.append(weights[0] - slopes @ mean, slopes),
            errors=errors,
            iterations=passes,
        )
        if not fit.converged:
            way_out = "The classes may overlap; svm with kernel='linear' allows for that."
            warn(f"{fit.outcome()} {way_out}", ConvergenceWarning)
        return fit


perceptron = fit_function(Perceptron, "perceptron")
