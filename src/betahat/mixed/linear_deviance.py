"""The linear mixed model's deviance, with the fixed effects and the residual variance profiled out
(Bates, Mächler, Bolker and Walker 2015, "Fitting linear mixed-effects models using lme4").

It needs only cross products, so the rows are read once.
"""

import numpy as np

from betahat.formula.frame import Frame
from betahat.mixed.design import RandomDesign
from betahat.mixed.fixed import ALIASING_TOLERANCE, FixedDesign
from betahat.mixed.terms import RandomTerm
from betahat.regression.least_squares import response_less_offset, solve
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.limits import require_room
from betahat.runtime.linalg import lapack


class LinearDeviance:
    """The response is replaced by its least squares residuals, which keeps its digits."""

    def __init__(self, terms: list[RandomTerm], frame: Frame, reml: bool) -> None:
        rows, batch = Rows.of(frame), Batch.of(frame)
        solution = solve(rows, response_less_offset, ALIASING_TOLERANCE)
        weights = row_weights(batch)
        self.fixed, self.design = FixedDesign(rows, solution), RandomDesign(terms, frame, weights)
        self.reml, self.df = reml, frame.height - reml * len(solution.kept)
        self.least_squares = solution.effects
        y, width = response_less_offset(batch)[1], len(solution.kept) + 1
        require_room(width, self.design.size)
        # Of X and y side by side: with themselves, and with Z.
        self.gram, self.crossed = np.zeros((width, width)), np.zeros((width, self.design.size))
        for part, vectors in self.fixed.with_residuals(frame, y, self.least_squares):
            weighted = vectors if frame.weights is None else vectors * weights[part]
            self.gram += weighted @ vectors.T
            self.design.cross(weighted, part, self.crossed)
        if not self.gram[-1, -1] > 1e-28 * (batch.weighted(y) @ y):
            raise exact_fit()
        self.random_gram = self.design.gram(weights)
        self.constant = reml * solution.factor.log_determinant
        self.constant -= 0 if frame.weights is None else np.log(weights).sum()
        if reml and any(term.levels < width for term in terms):
            self._require_free_effects()

    def _require_free_effects(self) -> None:
        """REML knows nothing of a variance whose effects the fixed ones can stand for."""
        state = LinearState(self, np.eye(len(self.design.columns)))
        for term, block in zip(self.design.terms, self.design.blocks, strict=True):
            if np.linalg.eigvalsh(state.expected[block, block])[0] < 1e-9 * term.levels:
                raise DataError(
                    f"The fixed effects already tell the levels of '{term.group_name}' apart, so "
                    f"{term.label} has no variance to estimate. Make it fixed or random, not both."
                )

    def __call__(self, root: Floats, others: Floats, near: object = None) -> "LinearState":
        return LinearState(self, root)


class LinearState:
    """Penalised least squares at one Λ."""

    gradient, is_rough = np.zeros(0), False

    def __init__(self, model: LinearDeviance, root: Floats) -> None:
        self.model, design, df = model, model.design, model.df
        self.factor = design.factor(root, model.random_gram)
        border = self.factor.forward(design.scaled(root, model.crossed))
        corner, failed = lapack.dpotrf(model.gram - border @ border.T)
        logs = 2 * np.log(corner.diagonal())
        self.dispersion = float(corner[-1, -1] ** 2 / df)
        determinant = self.factor.log_determinant + model.reml * logs[:-1].sum() + model.constant
        self.deviance = float(determinant + df * (1 + np.log(2 * np.pi / df) + logs[-1]))
        if failed or not np.isfinite(self.deviance):
            self.deviance = np.inf
            return
        self._corner_inverse = lapack.dtrtri(corner)[0]
        # What u owes to the errors of the fixed effects, and last u itself, each of unit scale.
        self._solved = self.factor.backward(self._corner_inverse.T @ border)
        self.inverse = self.factor.selected_inverse()
        self.expected = design.explained(self.inverse)
        if model.reml:
            self.expected -= design.level_sums(self._solved[:-1], self._solved[:-1])
        self.observed = df * design.level_sums(self._solved[-1:], self._solved[-1:])

    @property
    def coefficients(self) -> Floats:
        last = self._corner_inverse[:, -1]
        return self.model.least_squares - last[:-1] / last[-1]

    @property
    def spherical(self) -> Floats:
        return self._solved[-1] / self._corner_inverse[-1, -1]

    def covariance(self) -> Floats:
        root = self._corner_inverse[:-1, :-1]
        return self.dispersion * (root @ root.T)

    def information(self) -> Floats:
        variates = self.model.design.working_variates(self._solved[-1])
        squares, explained = variates @ variates.T, variates @ self._solved.T
        halves = self.factor.forward(variates)
        return self.model.df * (squares - halves @ halves.T - explained @ explained.T)


def exact_fit() -> DataError:
    return DataError("The model fits the response exactly, so it has no residual variance.")
