"""The regularisation path by warm starts (Friedman, Hastie and Tibshirani 2010), a segment of
neighbouring lambdas at a time.

A segment is solved on a working set, chosen as by the sequential strong rules (Tibshirani and
others 2012), but with each score extrapolated in lambda. One pass then checks the KKT conditions of
the other parameters, at all of the segment's lambdas.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.linear.penalized.inner_solvers import InnerSolver, inner_solver_at
from betahat.linear.penalized.irls import PathFits, PenalizedIRLS
from betahat.linear.penalized.objectives import FromCrossProducts, Objective
from betahat.linear.penalized.parameters import Parameters
from betahat.linear.penalized.penalty import Penalty
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError

# As in R, ridge starts where a lasso with this much weight would.
_LEAST_ALPHA = 1e-3
# A parameter joins the working set if its score is heading for this share of its bound.
_NEAR_ENTRY = 0.97
# A working set grows by at most its own size and this many, however many are near.
_MOST_ADDED = 300
# Screening so few saves less than its check costs.
_FEW_PARAMETERS = 64
# Lambdas further apart than this make poor use of one Hessian.
_LONGEST_SEGMENT = 25
# The Hessian of dummies is cheap, so there is little to gain by sharing one.
_LONGEST_SPARSE_SEGMENT = 8
# Spans are logs of the ratio between the lambda before a segment and its last.
_FIRST_SPAN, _WIDEST_SPAN, _STRONG_RULE_SPAN = 0.8, 2.4, 0.36
_MOST_SHARED_ITERATIONS = 20


class Segment(NamedTuple):
    lambdas: Floats
    parameters: Ints
    # A row for each lambda, for the shifted design.
    coefficients: Floats
    deviances: Floats


class _Solved(NamedTuple):
    """The solution at one lambda, over all the parameters."""

    lam: float
    coefficients: Floats
    scores: Floats


class PathSolver:
    """Starts at the model of the unpenalised parameters alone, which is `null`."""

    null: Segment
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
        self._kept: tuple[Parameters, InnerSolver] | None = None
        self._span = _FIRST_SPAN
        # With a ridge, scores bend less along the path, so a screen holds for longer.
        self._strong_rule_span = _STRONG_RULE_SPAN * (2 - penalty.alpha)
        self._start_at_intercepts()
        if objective.is_quadratic and self.null_deviance > 0:
            self.ridge = self.ridge / np.sqrt(self.null_deviance)
        unpenalised = self.allowed & (penalty.sizes == 0)
        if np.count_nonzero(unpenalised) > len(self.null.parameters):
            self._fit_unpenalised(unpenalised)
        penalised = self.allowed & ~unpenalised
        ratios = np.abs(self._last.scores[penalised]) / penalty.sizes[penalised]
        self.largest_lambda = float(ratios.max(initial=0)) / max(penalty.alpha, _LEAST_ALPHA)
        self._last = self._earlier = self._last._replace(lam=self.largest_lambda)

    def _start_at_intercepts(self) -> None:
        objective, layout = self.objective, self.objective.layout
        intercepts = np.zeros_like(self.allowed)
        intercepts[:: max(layout.width, 1)] = layout.intercept
        start = np.zeros(len(intercepts))
        if layout.intercept:
            start[intercepts] = objective.loss.intercepts(objective.response_means)
        used = self._parameters(intercepts)
        deviances, scores = objective.measure(used, start[None, intercepts], self._everything)
        self._last = self._earlier = _Solved(np.inf, start, scores[0])
        self.null = Segment(np.zeros(1), used.chosen, start[None, intercepts], deviances)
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
        self.null = self._accept(used, lambdas, self._with_all_scores(used, fits))

    def follow(self, lambdas: Floats) -> Iterator[Segment]:
        """Solve for descending lambdas. It ends early if one does not converge."""
        done, most = 0, len(lambdas)
        while done < len(lambdas):
            count = self._segment_length(lambdas[done : done + most])
            intermediate = self._intermediate_lambda(lambdas[done])
            chosen = lambdas[done : done + count] if intermediate is None else intermediate
            segment = self._solve(np.array(chosen))
            if segment is None and len(chosen) == 1:
                return
            if segment is None:
                self._span, most = self._span / 2, count // 2
            elif intermediate is None:
                done, most = done + count, len(lambdas)
                yield segment

    @property
    def _is_direct(self) -> bool:
        """Whether one call of the inner solver, on all parameters, gives the answer."""
        return isinstance(self.objective, FromCrossProducts)

    @property
    def _uses_strong_rules(self) -> bool:
        """Not with a block Hessian, where a pass costs the same for any number of the levels."""
        is_cheap = len(self.lasso) <= _FEW_PARAMETERS or self._everything.has_block_gram
        return not is_cheap and not self._is_direct and bool(self.lasso.any())

    def _segment_length(self, lambdas: Floats) -> int:
        if self._is_direct:
            is_cheap = len(self.lasso) <= _FEW_PARAMETERS or not self.lasso.any()
            return len(lambdas) if is_cheap else min(len(lambdas), _LONGEST_SEGMENT // 2)
        span = self._span
        if self._uses_strong_rules and 2 * np.count_nonzero(self._last.coefficients) < len(
            self.lasso
        ):
            span = min(span, self._strong_rule_span)
        reach = min(self._last.lam, lambdas[0] * np.exp(span / 2)) * np.exp(-span)
        longest = _LONGEST_SEGMENT
        if self._everything.are_mostly_dummies:
            longest = _LONGEST_SPARSE_SEGMENT // min(self._everything.outputs, 2)
        return max(1, int(np.count_nonzero(lambdas[:longest] > reach)))

    def _intermediate_lambda(self, lam: float) -> Floats | None:
        """A lambda to pass through if the next is far off, so that each start is a good one."""
        between = self._last.lam / (2 if self._uses_strong_rules else 5)
        needed = self.lasso.any() and between > max(lam, 1e-5 * self.largest_lambda)
        return np.array([between]) if needed and not self._is_direct else None

    def _solve(self, lambdas: Floats) -> Segment | None:
        working, start = self._working_set(lambdas[-1]), None
        while True:
            used = self._parameters(working)
            fits = self._solve_on(used, lambdas, start)
            if fits is None:
                return None
            fits = self._with_all_scores(used, fits)
            outside = self.allowed & ~working
            if not outside.any():
                return self._accept(used, lambdas, fits)
            kkt_ratios = self._kkt_ratios(fits.scores, lambdas)
            if not (kkt_ratios[outside] > 1 + 1e-9).any():
                return self._accept(used, lambdas, fits)
            wider = _widened(working, kkt_ratios * outside)
            coefficients = np.zeros((len(lambdas), np.count_nonzero(wider)))
            coefficients[:, working[wider]] = fits.coefficients
            scores = np.ascontiguousarray(fits.scores[:, wider])
            working, start = wider, PathFits(coefficients, scores, fits.deviances)

    def _working_set(self, lam: float) -> Bools:
        """Slopes are nearly linear in lambda, which shows what may have entered by `lam`."""
        if not self._uses_strong_rules:
            return self.allowed
        last, earlier = self._last, self._earlier
        ahead = (last.lam - lam) / (earlier.lam - last.lam) if earlier.lam > last.lam else 0.0
        expected = last.scores + min(ahead, 2) * (last.scores - earlier.scores)
        present = self.allowed & ((last.coefficients != 0) | (self.lasso == 0))
        kkt_ratios = self._kkt_ratios(expected[None], np.array([lam]))
        working = _widened(present, kkt_ratios * (self.allowed & ~present))
        return self.allowed if 4 * working.sum() > 3 * self.allowed.sum() else working

    def _kkt_ratios(self, scores: Floats, lambdas: Floats) -> Floats:
        """The most that each parameter's score is of its bound, at any of these lambdas."""
        ratios = (np.abs(scores) / np.maximum(lambdas, 1e-150)[:, None]).max(axis=0)
        return ratios / np.where(self.lasso > 0, self.lasso, np.inf)

    def _solve_on(
        self, used: Parameters, lambdas: Floats, start: PathFits | None
    ) -> PathFits | None:
        """From `start`, or else from the last solution."""
        is_warm = start is None
        start = self._repeated(used, len(lambdas)) if start is None else start
        if self.objective.is_quadratic:
            return self._solve_quadratic(used, lambdas, start, is_warm)
        coefficients, scores = start.coefficients, start.scores
        if is_warm and lambdas[-1] > self._last.lam / 10:
            # The last solution's own quadratic predicts the next few, at the cost of no pass.
            solver = self._inner_solver(used, self._expected(lambdas)[used.chosen])
            solver.solve(coefficients, scores, lambdas, self.tolerance * self.null_deviance, True)
            # It can overshoot so far that, beside the start, a wrong fit would look converged.
            fits = self._iterate(used, lambdas, solver, coefficients, 2 * self.null_deviance)
            if fits is not None or len(lambdas) > 1:
                return fits
            coefficients = self._repeated(used, 1).coefficients
        solver = self._inner_solver(used, coefficients[len(lambdas) // 2])
        return self._iterate(used, lambdas, solver, coefficients)

    def _solve_quadratic(
        self, used: Parameters, lambdas: Floats, start: PathFits, is_warm: bool
    ) -> PathFits | None:
        """The Hessian never changes, so it is kept for as long as the parameters do not."""
        if not (self._kept and np.array_equal(self._kept[0].chosen, used.chosen)):
            self._kept = used, self._inner_solver(used, start.coefficients[0])
        solver = self._kept[1]
        if not solver.exact:
            return self._iterate(used, lambdas, solver, start.coefficients)
        # No outer iteration refines this, and a small gain can hide a long way to go.
        tolerance = min(self.tolerance / 1e3, self.tolerance**2 * 1e4) * self.null_deviance
        solved = solver.solve(start.coefficients, start.scores, lambdas, tolerance, is_warm)
        return start if solved else None

    def _repeated(self, used: Parameters, count: int) -> PathFits:
        coefficients, scores = (v[None, used.chosen].repeat(count, axis=0) for v in self._last[1:])
        return PathFits(coefficients, scores, np.zeros(count))

    def _inner_solver(self, used: Parameters, at: Floats) -> InnerSolver:
        penalties = self.lasso[used.chosen], self.ridge[used.chosen]
        return inner_solver_at(self.objective, used, at, *penalties)

    def _iterate(
        self,
        used: Parameters,
        lambdas: Floats,
        solver: InnerSolver,
        start: Floats,
        worst_start: float = np.inf,
    ) -> PathFits | None:
        penalties = self.lasso[used.chosen], self.ridge[used.chosen]
        renew = partial(self._inner_solver, used)
        irls = PenalizedIRLS(
            self.objective, used, penalties, lambdas, solver, renew, self.tolerance
        )
        most = self.max_iterations if len(lambdas) == 1 else _MOST_SHARED_ITERATIONS
        fits = irls.fit(start, min(most, self.max_iterations), worst_start)
        if fits is not None:
            # Spans settle where each iteration gains about two digits of the objective.
            pace = -np.log10(self.tolerance) / 2 / irls.iterations
            self._span = min(max(self._span, 0.1) * min(max(pace, 0.7), 1.5), _WIDEST_SPAN)
        return fits

    def _expected(self, lambdas: Floats) -> Floats:
        """Roughly the coefficients in the middle of the next segment."""
        last, earlier = self._last, self._earlier
        if not earlier.lam > last.lam > lambdas[-1] > 0:
            return last.coefficients
        middle = np.sqrt(lambdas[0] * lambdas[-1])
        ahead = np.log(last.lam / middle) / np.log(earlier.lam / last.lam)
        return last.coefficients + min(ahead, 10) * (last.coefficients - earlier.coefficients)

    def _with_all_scores(self, used: Parameters, fits: PathFits) -> PathFits:
        """With the deviances, and the scores of every parameter."""
        if not self.objective.is_quadratic and len(used) == np.count_nonzero(self.allowed):
            scores = np.zeros((len(fits.scores), len(self.allowed)))
            scores[:, used.chosen] = fits.scores
            return fits._replace(scores=scores)
        deviances, scores = self.objective.measure(used, fits.coefficients, self._everything)
        return PathFits(fits.coefficients, scores, deviances)

    def _accept(self, used: Parameters, lambdas: Floats, fits: PathFits) -> Segment:
        for row in sorted({max(len(lambdas) - 3, 0), len(lambdas) - 1}):
            coefficients = np.zeros(len(self.allowed))
            coefficients[used.chosen] = fits.coefficients[row]
            self._earlier = self._last
            self._last = _Solved(float(lambdas[row]), coefficients, fits.scores[row])
        return Segment(lambdas, used.chosen, fits.coefficients, fits.deviances)

    def _parameters(self, chosen: Bools) -> Parameters:
        return Parameters(
            self.objective.layout, self.objective.loss.outputs, np.flatnonzero(chosen)
        )


def _widened(working: Bools, kkt_ratios: Floats) -> Bools:
    """With those of the other parameters that are nearest to entering."""
    near, room = np.flatnonzero(kkt_ratios >= _NEAR_ENTRY), _MOST_ADDED + int(working.sum())
    wider = working.copy()
    wider[near if len(near) <= room else near[np.argpartition(-kkt_ratios[near], room)[:room]]] = (
        True
    )
    return wider
