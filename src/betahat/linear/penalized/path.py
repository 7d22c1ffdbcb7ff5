"""Following the solution down a sequence of lambdas, a stretch of them at a time.

A stretch is solved on a working set of the parameters. One pass then checks that none of the
others would enter, at any of its lambdas.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.linear.penalized.curvature import Curvature, curvature_at
from betahat.linear.penalized.low_rank import LowRankQuadratic
from betahat.linear.penalized.objectives import FromMoments, Objective
from betahat.linear.penalized.parameters import Parameters
from betahat.linear.penalized.penalty import Penalty
from betahat.linear.penalized.scoring import Fits, PenalizedScoring
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError

# As in R, ridge starts where a lasso with this much weight would.
_LEAST_ALPHA = 1e-3
# A parameter joins the working set if its slope is heading for this share of its bound.
_NEAR_ENTRY = 0.97
# A working set grows by at most its own size and this many, however many are near.
_MOST_NEWCOMERS = 300
# Screening so few saves less than its check costs.
_FEW_PARAMETERS = 64
# Lambdas further apart than this make poor use of one Hessian.
_LONGEST_STRETCH = 25
# The Hessian of dummies is cheap, so there is little to gain by sharing one.
_LONGEST_SPARSE_STRETCH = 8
# Spans are logs of the ratio between the lambda before a stretch and its last.
_FIRST_SPAN, _WIDEST_SPAN, _SCREENED_SPAN = 0.8, 2.4, 0.36
_MOST_SHARED_ITERATIONS = 20


class Stretch(NamedTuple):
    lambdas: Floats
    parameters: Ints
    # A row for each lambda, for the shifted design.
    coefficients: Floats
    deviances: Floats


class _Solved(NamedTuple):
    """The solution at one lambda, over all the parameters."""

    lam: float
    coefficients: Floats
    slopes: Floats


class PathSolver:
    """Starts at the model of the unpenalised parameters alone, which is `null`."""

    null: Stretch
    null_deviance: float
    # The last solution, and one a little before it.
    _last: _Solved
    _earlier: _Solved

    def __init__(
        self, objective: Objective, penalty: Penalty, tolerance: float, max_iterations: int
    ) -> None:
        self.objective, self.tolerance, self.max_iterations = objective, tolerance, max_iterations
        self.lasso, self.ridge, self.allowed = penalty.lasso, penalty.ridge, penalty.allowed
        self._everything = self._parameters(np.ones_like(self.allowed))
        self._kept: tuple[Parameters, Curvature] | None = None
        self._span = _FIRST_SPAN
        # With a ridge, slopes bend less along the path, so a screen holds for longer.
        self._screened_span = _SCREENED_SPAN * (2 - penalty.alpha)
        self._start_at_intercepts()
        if objective.is_quadratic and self.null_deviance > 0:
            self.ridge = self.ridge / np.sqrt(self.null_deviance)
        unpenalised = self.allowed & (penalty.sizes == 0)
        if np.count_nonzero(unpenalised) > len(self.null.parameters):
            self._fit_unpenalised(unpenalised)
        penalised = self.allowed & ~unpenalised
        pulls = np.abs(self._last.slopes[penalised]) / penalty.sizes[penalised]
        self.largest_lambda = float(pulls.max(initial=0)) / max(penalty.alpha, _LEAST_ALPHA)
        self._last = self._earlier = self._last._replace(lam=self.largest_lambda)

    def _start_at_intercepts(self) -> None:
        objective, layout = self.objective, self.objective.layout
        intercepts = np.zeros_like(self.allowed)
        intercepts[:: max(layout.width, 1)] = layout.intercept
        start = np.zeros(len(intercepts))
        if layout.intercept:
            start[intercepts] = objective.loss.intercepts(objective.response_means)
        used = self._parameters(intercepts)
        deviances, slopes = objective.measure(used, start[None, intercepts], self._everything)
        self._last = self._earlier = _Solved(np.inf, start, slopes[0])
        self.null = Stretch(np.zeros(1), used.chosen, start[None, intercepts], deviances)
        self.null_deviance = float(deviances[0])
        if not objective.is_quadratic:
            # With an offset, the intercept is not simply the link of the mean.
            self._fit_unpenalised(intercepts)
            self.null_deviance = float(self.null.deviances[0])

    def _fit_unpenalised(self, chosen: Bools) -> None:
        if not chosen.any():
            return
        used, lambdas = self._parameters(chosen), np.zeros(1)
        fits = self._solve_on(used, lambdas, None)
        if fits is None:
            raise DataError(
                "The model of the unpenalised terms alone did not converge. Check any offset for "
                "extreme values, give every term some penalty, or raise max_iter."
            )
        self.null = self._accept(used, lambdas, self._checked(used, fits))

    def follow(self, lambdas: Floats) -> Iterator[Stretch]:
        """Solve for descending lambdas. It ends early if one does not converge."""
        done, most = 0, len(lambdas)
        while done < len(lambdas):
            count = self._stretch_length(lambdas[done : done + most])
            stepping_stone = self._stepping_stone(lambdas[done])
            chosen = lambdas[done : done + count] if stepping_stone is None else stepping_stone
            stretch = self._solve(np.array(chosen))
            if stretch is None and len(chosen) == 1:
                return
            if stretch is None:
                self._span, most = self._span / 2, count // 2
            elif stepping_stone is None:
                done, most = done + count, len(lambdas)
                yield stretch

    @property
    def _is_direct(self) -> bool:
        """Whether one call of the inner solver, on all parameters, gives the answer."""
        return isinstance(self.objective, FromMoments)

    @property
    def _screens(self) -> bool:
        """Not with a sparse Hessian, where a pass costs the same for any number of the levels."""
        is_cheap = len(self.lasso) <= _FEW_PARAMETERS or self._everything.columns.has_sparse_gram
        return not is_cheap and not self._is_direct and bool(self.lasso.any())

    def _stretch_length(self, lambdas: Floats) -> int:
        if self._is_direct:
            is_cheap = len(self.lasso) <= _FEW_PARAMETERS or not self.lasso.any()
            return len(lambdas) if is_cheap else min(len(lambdas), _LONGEST_STRETCH // 2)
        span = self._span
        if self._screens and 2 * np.count_nonzero(self._last.coefficients) < len(self.lasso):
            span = min(span, self._screened_span)
        reach = min(self._last.lam, lambdas[0] * np.exp(span / 2)) * np.exp(-span)
        longest = _LONGEST_STRETCH
        if self._everything.columns.are_mostly_dummies:
            longest = _LONGEST_SPARSE_STRETCH // min(self._everything.outputs, 2)
        return max(1, int(np.count_nonzero(lambdas[:longest] > reach)))

    def _stepping_stone(self, lam: float) -> Floats | None:
        """A lambda to pass through if the next is far off, so that each start is a good one."""
        between = self._last.lam / (2 if self._screens else 5)
        needed = self.lasso.any() and between > max(lam, 1e-5 * self.largest_lambda)
        return np.array([between]) if needed and not self._is_direct else None

    def _solve(self, lambdas: Floats) -> Stretch | None:
        working, start = self._working_set(lambdas[-1]), None
        while True:
            used = self._parameters(working)
            fits = self._solve_on(used, lambdas, start)
            if fits is None:
                return None
            fits = self._checked(used, fits)
            outside = self.allowed & ~working
            if not outside.any():
                return self._accept(used, lambdas, fits)
            nearness = self._nearness(fits.slopes, lambdas)
            if not (nearness[outside] > 1 + 1e-9).any():
                return self._accept(used, lambdas, fits)
            wider = _widened(working, nearness * outside)
            coefficients = np.zeros((len(lambdas), np.count_nonzero(wider)))
            coefficients[:, working[wider]] = fits.coefficients
            slopes = np.ascontiguousarray(fits.slopes[:, wider])
            working, start = wider, Fits(coefficients, slopes, fits.deviances)

    def _working_set(self, lam: float) -> Bools:
        """Slopes are nearly linear in lambda, which shows what may have entered by `lam`."""
        if not self._screens:
            return self.allowed
        last, earlier = self._last, self._earlier
        ahead = (last.lam - lam) / (earlier.lam - last.lam) if earlier.lam > last.lam else 0.0
        expected = last.slopes + min(ahead, 2) * (last.slopes - earlier.slopes)
        present = self.allowed & ((last.coefficients != 0) | (self.lasso == 0))
        nearness = self._nearness(expected[None], np.array([lam]))
        working = _widened(present, nearness * (self.allowed & ~present))
        return self.allowed if 4 * working.sum() > 3 * self.allowed.sum() else working

    def _nearness(self, slopes: Floats, lambdas: Floats) -> Floats:
        """The most that each parameter's slope is of its bound, at any of these lambdas."""
        pulls = (np.abs(slopes) / np.maximum(lambdas, 1e-150)[:, None]).max(axis=0)
        return pulls / np.where(self.lasso > 0, self.lasso, np.inf)

    def _solve_on(self, used: Parameters, lambdas: Floats, start: Fits | None) -> Fits | None:
        """From `start`, or else from the last solution."""
        follows_on = start is None
        start = self._repeated(used, len(lambdas)) if start is None else start
        if self.objective.is_quadratic:
            return self._solve_quadratic(used, lambdas, start, follows_on)
        coefficients, slopes = start.coefficients, start.slopes
        if follows_on and lambdas[-1] > self._last.lam / 10:
            # The last solution's own quadratic predicts the next few, at the cost of no pass.
            curvature = self._curvature(used, lambdas, self._expected(lambdas)[used.chosen])
            curvature.solve(
                coefficients, slopes, lambdas, self.tolerance * self.null_deviance, True
            )
            # It can overshoot so far that, beside the start, a wrong fit would look converged.
            fits = self._iterate(used, lambdas, curvature, coefficients, 2 * self.null_deviance)
            if fits is not None or len(lambdas) > 1:
                return fits
            coefficients = self._repeated(used, 1).coefficients
        curvature = self._curvature(used, lambdas, coefficients[len(lambdas) // 2])
        return self._iterate(used, lambdas, curvature, coefficients)

    def _solve_quadratic(
        self, used: Parameters, lambdas: Floats, start: Fits, follows_on: bool
    ) -> Fits | None:
        """The Hessian never changes, so it is kept for as long as the parameters do not."""
        if not (self._kept and np.array_equal(self._kept[0].chosen, used.chosen)):
            self._kept = used, self._curvature(used, lambdas, start.coefficients[0])
        curvature = self._kept[1]
        if isinstance(curvature, LowRankQuadratic):
            # It is cheap to make, and may not suit smaller lambdas.
            self._kept = None
        if not curvature.exact:
            return self._iterate(used, lambdas, curvature, start.coefficients)
        # No outer iteration refines this, and a small gain can hide a long way to go.
        tolerance = min(self.tolerance / 1e3, self.tolerance**2 * 1e4) * self.null_deviance
        solved = curvature.solve(start.coefficients, start.slopes, lambdas, tolerance, follows_on)
        return start if solved else None

    def _repeated(self, used: Parameters, count: int) -> Fits:
        coefficients, slopes = (v[None, used.chosen].repeat(count, axis=0) for v in self._last[1:])
        return Fits(coefficients, slopes, np.zeros(count))

    def _curvature(self, used: Parameters, lambdas: Floats, at: Floats) -> Curvature:
        penalties = self.lasso[used.chosen], self.ridge[used.chosen]
        return curvature_at(self.objective, used, at, *penalties, lambdas)

    def _iterate(
        self,
        used: Parameters,
        lambdas: Floats,
        curvature: Curvature,
        start: Floats,
        worst_start: float = np.inf,
    ) -> Fits | None:
        penalties = self.lasso[used.chosen], self.ridge[used.chosen]
        renew = partial(self._curvature, used, lambdas)
        scoring = PenalizedScoring(
            self.objective, used, penalties, lambdas, curvature, renew, self.tolerance
        )
        most = self.max_iterations if len(lambdas) == 1 else _MOST_SHARED_ITERATIONS
        fits = scoring.fit(start, min(most, self.max_iterations), worst_start)
        if fits is not None:
            # Spans settle where each iteration gains about two digits of the objective.
            pace = -np.log10(self.tolerance) / 2 / scoring.iterations
            self._span = min(max(self._span, 0.1) * min(max(pace, 0.7), 1.5), _WIDEST_SPAN)
        return fits

    def _expected(self, lambdas: Floats) -> Floats:
        """Roughly the coefficients in the middle of the next stretch."""
        last, earlier = self._last, self._earlier
        if not earlier.lam > last.lam > lambdas[-1] > 0:
            return last.coefficients
        middle = np.sqrt(lambdas[0] * lambdas[-1])
        ahead = np.log(last.lam / middle) / np.log(earlier.lam / last.lam)
        return last.coefficients + min(ahead, 10) * (last.coefficients - earlier.coefficients)

    def _checked(self, used: Parameters, fits: Fits) -> Fits:
        """With the deviances, and the slopes of every parameter."""
        if not self.objective.is_quadratic and len(used) == np.count_nonzero(self.allowed):
            slopes = np.zeros((len(fits.slopes), len(self.allowed)))
            slopes[:, used.chosen] = fits.slopes
            return fits._replace(slopes=slopes)
        deviances, slopes = self.objective.measure(used, fits.coefficients, self._everything)
        return Fits(fits.coefficients, slopes, deviances)

    def _accept(self, used: Parameters, lambdas: Floats, fits: Fits) -> Stretch:
        for row in sorted({max(len(lambdas) - 3, 0), len(lambdas) - 1}):
            coefficients = np.zeros(len(self.allowed))
            coefficients[used.chosen] = fits.coefficients[row]
            self._earlier = self._last
            self._last = _Solved(float(lambdas[row]), coefficients, fits.slopes[row])
        return Stretch(lambdas, used.chosen, fits.coefficients, fits.deviances)

    def _parameters(self, chosen: Bools) -> Parameters:
        return Parameters(
            self.objective.layout, self.objective.loss.outputs, np.flatnonzero(chosen)
        )


def _widened(working: Bools, nearness: Floats) -> Bools:
    """With those of the other parameters that are nearest to entering."""
    near, room = np.flatnonzero(nearness >= _NEAR_ENTRY), _MOST_NEWCOMERS + int(working.sum())
    wider = working.copy()
    wider[near if len(near) <= room else near[np.argpartition(-nearness[near], room)[:room]]] = True
    return wider
