"""Minimising a mixed model's deviance over its covariance matrices, by Newton's method.

Each matrix is ΛΛ'. Before every step Λ is turned to the matrix's principal axes, the longest first,
and the step changes its lower triangle. These coordinates have no bounds and stay regular where the
matrix loses rank, so a singular fit is reached as fast as any other. Steps use the average
information (Gilmour, Thompson and Cullis 1995) while that works well, and then the Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from betahat.mixed.design import RandomDesign
from betahat.runtime.arrays import Floats
from betahat.runtime.linalg import lapack
from betahat.runtime.progress import progress
from betahat.runtime.seeds import generator
from betahat.runtime.threads import map_columns

# Lengths of axes are in units of the error of an average group's effect. None gets shorter than the
# first, so that the gradient keeps its digits, and one that ends below the second is zero.
_SHORTEST_AXIS, _ZERO_AXIS = 1e-5, 1e-3
_FIRST_AXIS = 3.0
# Steps, relative to the parameters.
_SETTLED, _DIFFERENCE, _NEAR, _SHORT, _LONGEST = 1e-7, 1e-5, 3e-4, 0.05, 2.0
# Falls in deviance.
_NEGLIGIBLE, _ACCEPTABLE = 1e-13, 1e-3
_MOST_STEPS, _USUAL_STEPS, _MOST_HALVINGS, _MOST_RESCALINGS = 200, 12, 20, 6
# An axis within so many standard errors of zero may hide another minimum.
_WEAK_AXIS = 2.5
_RESTART_AXES, _MOST_EFFECTS_TO_RESTART = (0.3, 30.0, 1.0, 10.0, 3.0, 100.0), 1000


class CriterionState(Protocol):
    """If ΛΛ' changes by ΛEΛ', the deviance changes by tr E(expected - observed)."""

    deviance: float
    # Sums over the levels of uu', as the model expects them of the modes and as they are.
    expected: Floats
    observed: Floats
    # By the parameters other than Λ.
    gradient: Floats
    # If so, its gradient is too coarse for differences, until it is evaluated again from itself.
    is_rough: bool

    def information(self) -> Floats:
        """Roughly the Hessian, by `RandomDesign.working_variates`' E and the other parameters."""


State = TypeVar("State", bound=CriterionState)
# Takes Λ's root, the other parameters, and the state of a point nearby if there is one.
Criterion = Callable[[Floats, Floats, Any], State]


class Covariances(NamedTuple, Generic[State]):
    axes: Floats
    lengths: Floats
    others: Floats
    state: State

    @property
    def root(self) -> Floats:
        return self.axes * self.lengths

    @property
    def reported_root(self) -> Floats:
        return self.axes * np.where(self.lengths < _ZERO_AXIS, 0, self.lengths)


@dataclass(frozen=True, eq=False)
class CovarianceMinimum(Generic[State]):
    point: Covariances[State]
    converged: bool
    # Times its transpose, the covariance of the coordinates: Λ's free entries, then the others.
    spread: Floats
    # The derivatives of what `watch` gives, transposed, with the coordinates along the last axis.
    slopes: Floats


class CovarianceSearch(Generic[State]):
    """`watch` takes from a state something whose derivatives are wanted at the minimum."""

    def __init__(
        self,
        criterion: Criterion[State],
        design: RandomDesign,
        watch: Callable[[State], Floats] = lambda state: np.zeros(0),
    ) -> None:
        self.criterion, self.design, self.watch = criterion, design, watch
        self.rows, self.columns = rows, columns = design.free
        self.count, self._diagonal = len(rows), np.flatnonzero(rows == columns)
        self._same_column = 2.0 * (columns[:, None] == columns)

    def minimise(self, others: Floats) -> CovarianceMinimum[State]:
        """From several starts, if the first leaves some variance in doubt and they cost little."""
        size = len(self.design.columns)
        first = _FIRST_AXIS * np.eye(size)
        with np.errstate(all="ignore"), progress("Fitting", _USUAL_STEPS) as self._advance:
            # Without names, so that each point's factor is freed once the next is found.
            best = self._finish(self._descend(self._rescaled(self._point(first, others, None))))
            errors = np.sqrt(np.square(best.spread[self._diagonal]).sum(axis=1))
            is_clear = best.converged and (best.point.lengths > _WEAK_AXIS * errors).all()
            if is_clear or self.design.size > _MOST_EFFECTS_TO_RESTART:
                return best
            stream = generator(0, "mixed starts")
            for length in _RESTART_AXES[: 2 * size]:
                root = length * (stream.normal(size=(size, size)) if size > 1 else np.ones((1, 1)))
                start = self._point(root, others, None)
                if np.isfinite(start.state.deviance):
                    found = self._finish(self._descend(start))
                    if found.point.state.deviance < best.point.state.deviance - 1e-7:
                        best = found
            return best

    def _point(self, root: Floats, others: Floats, near: State | None) -> Covariances[State]:
        axes, lengths = principal_axes(root, self.design.blocks)
        return Covariances(axes, lengths, others, self.criterion(axes * lengths, others, near))

    def _rescaled(self, point: Covariances[State]) -> Covariances[State]:
        """Multiplicative updates (MacKay 1992), which cross orders of magnitude in one step."""
        for _ in range(_MOST_RESCALINGS):
            scales = np.abs(point.state.expected.diagonal()) ** -0.5
            ratio = point.state.observed * scales * scales[:, None]
            if not np.isfinite(ratio).all():
                break
            values, vectors, _ = lapack.dsyev(ratio)
            change = (vectors * np.sqrt(values.clip(0.02, 1e4))) @ vectors.T
            moved = self._point(point.root @ change, point.others, point.state)
            if not moved.state.deviance < point.state.deviance:
                break
            point = moved
            if values[-1] < 3:
                break
        return point

    def _descend(self, point: Covariances[State]) -> Covariances[State]:
        """Steps with the information, until they are short or shrink slowly."""
        sizes, earlier = [np.inf, np.inf], None
        for _ in range(_USUAL_STEPS):
            gradient, scales = self._slope(point), self._scales(point)
            step = _newton_step(gradient * scales, self._information(point), scales)[0]
            sizes.append(size := np.abs(step).max())
            step, earlier = _extrapolated(step, earlier) if size < _SHORT else (step, None)
            if size < _SETTLED or (moved := self._search(point, step * scales)) is None:
                break
            point = moved
            if size < _NEAR or sizes[-3] / 4 < size < _SHORT:
                break
        return point

    def _finish(self, point: Covariances[State]) -> CovarianceMinimum[State]:
        """Steps with the Hessian, which also finds the way down from a saddle."""
        for _ in range(_MOST_STEPS):
            if point.state.is_rough:
                exact = self.criterion(point.root, point.others, point.state)
                point = point._replace(state=exact) if np.isfinite(exact.deviance) else point
            scales = self._scales(point)
            gradient, (hessian, slopes) = self._slope(point) * scales, self._hessian(point, scales)
            step, curvatures, directions = _newton_step(gradient, hessian, scales)
            size, gain, moved = np.abs(step).max(), -gradient @ step / 2, None
            if curvatures[0] < -_DIFFERENCE:
                downhill = np.copysign(0.5, -gradient @ directions[:, 0]) * directions[:, 0]
                moved = self._search(point, (step + downhill) * scales, least_gain=1e-9)
                size = size if moved is None else np.inf
            if moved is None and size > _SETTLED and gain > _NEGLIGIBLE:
                moved = self._search(point, step * scales)
            if moved is None:
                break
            fall, point = point.state.deviance - moved.state.deviance, moved
            if size < _NEAR / 3 or fall < _NEGLIGIBLE:
                break
        spread = scales[:, None] * directions * np.sqrt(2 / np.abs(curvatures).clip(_DIFFERENCE))
        return CovarianceMinimum(point, bool(gain < _ACCEPTABLE), spread, slopes)

    def _search(
        self, point: Covariances[State], step: Floats, least_gain: float | None = None
    ) -> Covariances[State] | None:
        """Halve the step until the deviance falls; by default, until it does not rise."""
        deviance = point.state.deviance
        rounding = 1e-13 * (abs(deviance) + self.design.columns.shape[1])
        for _ in range(_MOST_HALVINGS if least_gain is None else 6):
            self._advance(1)
            root = point.axes @ self._triangle(point, step)
            moved = self._point(root, point.others + step[self.count :], point.state)
            if moved.state.deviance < deviance + rounding - (least_gain or 0):
                return moved
            step = step / 2
        return None

    def _triangle(self, point: Covariances[State], step: Floats) -> Floats:
        triangle = np.diag(point.lengths)
        triangle[self.rows, self.columns] += step[: self.count]
        return triangle

    def _scales(self, point: Covariances[State]) -> Floats:
        """What the size of a step is relative to."""
        return np.concatenate([np.maximum(point.lengths[self.rows], 1), np.ones(len(point.others))])

    def _gradient(self, triangle: Floats, state: State) -> Floats:
        by_root = lapack.dtrtri(triangle, lower=1)[0].T @ (state.expected - state.observed)
        return np.concatenate([2 * by_root[self.rows, self.columns], state.gradient])

    def _slope(self, point: Covariances[State]) -> Floats:
        """The gradient, but for the pull on axes that cannot get shorter."""
        gradient = self._gradient(np.diag(point.lengths), point.state)
        held = self._diagonal[point.lengths <= _SHORTEST_AXIS]
        gradient[held] = np.minimum(gradient[held], 0)
        return gradient

    def _information(self, point: Covariances[State]) -> Floats:
        lengths, state = point.lengths[self.rows], point.state
        units = np.concatenate([lengths, np.ones(len(point.others))])
        matrix = state.information()
        # ΛΛ' is quadratic in Λ, so the gradient by it adds to the curvature.
        pull = (state.expected - state.observed).take(self.rows, 0).take(self.rows, 1)
        matrix[: self.count, : self.count] += self._same_column * pull
        return matrix / units / units[:, None]

    def _hessian(self, point: Covariances[State], scales: Floats) -> tuple[Floats, Floats]:
        """By differences of the gradient, and with it the derivatives of what is watched."""
        gradient = self._gradient(np.diag(point.lengths), point.state)
        watched = self.watch(point.state)
        # Rounding grows with the square of the longest axis, and the best step with its root.
        lengths = scales * min(max(_DIFFERENCE, 1e-8 * point.lengths.max()), 0.01)

        def changes(step: Floats) -> tuple[Floats, Floats]:
            self._advance(0)
            triangle, others = self._triangle(point, step), point.others + step[self.count :]
            state = self.criterion(point.axes @ triangle, others, point.state)
            state = state if np.isfinite(state.deviance) else point.state
            return self._gradient(triangle, state) - gradient, self.watch(state) - watched

        found = map_columns(changes, np.diag(lengths), self.design.columns.shape[1])
        hessian, slopes = (np.array(part).T / lengths for part in zip(*found, strict=True))
        return (hessian + hessian.T) / 2, slopes


def principal_axes(root: Floats, blocks: list[slice]) -> tuple[Floats, Floats]:
    """The axes of each diagonal block times its transpose, and their lengths."""
    axes, lengths = np.zeros(root.shape), np.empty(len(root))
    for block in blocks:
        axes[block, block], lengths[block] = lapack.dgesvd(root[block, block])[:2]
    return axes, np.maximum(lengths, _SHORTEST_AXIS)


def _extrapolated(step: Floats, earlier: Floats | None) -> tuple[Floats, Floats | None]:
    """Aitken's sum of all the steps to come, if this is a multiple of the earlier one. It also
    returns what the next may be a multiple of."""
    if earlier is not None:
        ratio = step @ earlier / (earlier @ earlier)
        if abs(ratio) < 0.7 and np.abs(step - ratio * earlier).max() < np.abs(step).max() / 5:
            return step / (1 - ratio), None
    return step, step


def _newton_step(
    gradient: Floats, hessian: Floats, scales: Floats
) -> tuple[Floats, Floats, Floats]:
    """A step downhill, with the Hessian's eigenvalues and eigenvectors. All but the Hessian itself
    are in units of `scales`."""
    curvatures, directions, _ = lapack.dsyev(hessian * scales * scales[:, None])
    slopes = gradient @ directions
    step = directions @ (-slopes / np.maximum(np.abs(curvatures), np.abs(slopes) / _LONGEST + 1e-9))
    return step, curvatures, directions
