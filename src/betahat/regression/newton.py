"""The maximum of a concave likelihood whose information is cheap, by Newton's method with step
halving. Cox's model and the ordinal one are fitted so."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol

import numpy as np

from betahat.numerics.step_halving import Descent, PointT, descend
from betahat.runtime.arrays import Floats, Ints

# A parameter is aliased if the earlier ones leave less than this share of its information.
ALIASING_TOLERANCE = 1e-11
_TOLERANCE, _MOST_ITERATIONS = 1e-11, 100
# Of the information at the start. It keeps an inverse where separation has emptied a direction.
_LEAST_INFORMATION = 1e-14
# In standard errors at the start, for rows of weight one.
_STILL_MOVING = 1e-3


class Likelihood(Protocol[PointT]):
    mean_weight: float

    @property
    def start(self) -> PointT: ...

    def at(self, parameters: Floats) -> PointT: ...

    def derivatives(self, point: PointT) -> tuple[Floats, Floats]:
        """The score and the information."""

    def shortened(self, point: PointT, step: Floats) -> Floats: ...


class Newton(Generic[PointT]):
    """Over some of the parameters. The others stay at their start."""

    def __init__(self, likelihood: Likelihood[PointT], free: Ints) -> None:
        self.likelihood, self.free = likelihood, free
        self.scales = np.sqrt(likelihood.derivatives(likelihood.start)[1].diagonal()[free])
        self.path: Descent[PointT] = descend(
            likelihood.start,
            lambda point: point.coefficients + likelihood.shortened(point, self._step(point)[0]),
            likelihood.at,
            tolerance=_TOLERANCE,
            max_iterations=_MOST_ITERATIONS,
        )

    def _step(self, point: PointT) -> tuple[Floats, Floats]:
        """With the inverse information, which rounding must not make negative."""
        (score, information), free = self.likelihood.derivatives(point), self.free
        values, vectors = np.linalg.eigh(
            information[free][:, free] / self.scales / self.scales[:, None]
        )
        root = vectors / np.sqrt(np.maximum(values, _LEAST_INFORMATION)) / self.scales[:, None]
        step = np.zeros(len(score))
        step[free] = root @ (score[free] @ root)
        return step, root @ root.T

    def fields(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of the fit, given the parameters' names."""
        last = self.path.last
        step, covariance = self._step(last)
        # At the maximum, only a separated estimate still moves, or has lost its information.
        is_moving = (
            np.abs(step[self.free]) * self.scales > _STILL_MOVING * self.likelihood.mean_weight**0.5
        )
        is_lost = covariance.diagonal() * self.scales**2 > 1e-2 / _LEAST_INFORMATION
        return {
            "coefficients": last.coefficients,
            "inverse_information": covariance,
            "log_lik": -float(last.objective) / 2,
            "deviance": float(last.objective),
            "separated": tuple(names[at] for at in self.free[is_moving | is_lost]),
            "iterations": self.path.iterations,
            "converged": bool(self.path.converged),
        }
