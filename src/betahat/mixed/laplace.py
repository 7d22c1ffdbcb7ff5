"""A generalised linear mixed model's deviance by Laplace's approximation, with its exact gradient.

As in lme4, the determinant has the expected information. It depends on the parameters also through
the modes, and one more solve with the modes' equations gives all of that part of the gradient
(Skaug and Fournier 2006).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.mixed.design import RandomDesign
from betahat.mixed.fixed import FixedDesign
from betahat.mixed.quadrature import AtModes, Quadrature
from betahat.mixed.terms import RandomTerm
from betahat.regression.families import Family, NegativeBinomial
from betahat.regression.irls import IRLS
from betahat.regression.row_likelihood import RowLikelihood
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats

_MOST_STEPS = 100
# After a long move the modes need only be close. Differences of the gradient need them exact.
_LONG_MOVE, _ROUGH, _EXACT = 0.02, 3e-3, 1e-9
_SHAPE_DIFFERENCE = 1e-3


class ResponseSpread(NamedTuple):
    """How the response varies about its mean."""

    family: Family
    dispersion: float


class LaplaceDeviance:
    """Beside Λ, its parameters are the fixed effects and then any *shape*: the log of the gamma's
    dispersion or of the negative binomial's theta. With several `nodes` it uses quadrature."""

    def __init__(self, terms: list[RandomTerm], frame: Frame, family: Family, nodes: int) -> None:
        self.batch, self.nodes, rows = Batch.of(frame), nodes, Rows.of(frame)
        self.family, irls = family, IRLS(rows, family)
        plain, prior = irls.fit(), row_weights(self.batch)
        self.separated = tuple(rows.layout.names[at] for at in irls.separated_columns(plain))
        dispersion = plain.deviance / prior.sum() if family.estimates_dispersion else 1.0
        length = float(np.sqrt(frame.height * dispersion))
        self.fixed = FixedDesign(rows, plain.first, length)
        self.columns = self.fixed.columns(frame)
        self.start = plain.first.factor.in_order @ plain.coefficients[self.fixed.kept] / length
        predictor = self.fixed_predictor(self.start)
        weights = RowLikelihood(family, dispersion, self.batch, predictor).weights
        if self.separated:
            weights = np.maximum(weights, prior / 100)
        self.design = RandomDesign(terms, frame, prior * (weights.sum() / prior.sum()))
        if family.estimates_dispersion:
            self.start = np.append(self.start, np.log(dispersion))

    def fixed_predictor(self, others: Floats) -> Floats:
        values = others[: len(self.columns)] @ self.columns
        return values if self.batch.offset is None else values + self.batch.offset

    def spread(self, shape: Floats) -> ResponseSpread:
        """`shape` has one value or none."""
        if not len(shape):
            return ResponseSpread(self.family, 1.0)
        if self.family.estimates_dispersion:
            return ResponseSpread(self.family, float(np.exp(shape[0])))
        return ResponseSpread(NegativeBinomial(self.family.link, float(np.exp(shape[0]))), 1.0)

    def saturated(self, spread: ResponseSpread) -> float:
        """Minus twice the log-likelihood at means equal to the responses."""
        if spread == (self.family, 1.0):
            return self._plain_saturated
        return -2 * spread.family.saturated_log_lik(self.batch, spread.dispersion)

    @cached_property
    def _plain_saturated(self) -> float:
        return -2 * self.family.saturated_log_lik(self.batch, 1.0)

    def __call__(self, root: Floats, others: Floats, near: "LaplaceState | None") -> "LaplaceState":
        return LaplaceState(self, root, others, near)


class LaplaceState:
    """The modes at one value of the parameters, by penalised IRLS."""

    rows: RowLikelihood
    deviance: float

    def __init__(
        self, model: LaplaceDeviance, root: Floats, others: Floats, near: "LaplaceState | None"
    ) -> None:
        self.model, self.design, self.root = model, model.design, root
        self.coefficients, self.shape = others[: len(model.columns)], others[len(model.columns) :]
        self.spread, self.deviance = model.spread(self.shape), np.inf
        if self._find_modes(near):
            self._differentiate()

    def _random_predictor(self, spherical: Floats) -> Floats:
        return self.design.times(self.design.scaled(self.root.T, spherical[None])[0])

    def _collected(self, values: Floats) -> Floats:
        """Λ'Z'v."""
        return self.design.scaled(self.root, self.design.cross(values[None]))[0]

    @cached_property
    def _linearised(self) -> Floats:
        """Z'WX, and last Z' times the working response less the fixed part."""
        weights = self.rows.observed_weights
        working = weights * (self.rows.predictor - self._fixed) + self.rows.scores
        return self.design.cross(np.vstack([self.model.columns * weights, working]))

    def _guess(self, near: "LaplaceState") -> Floats:
        """The modes, if the likelihood were the quadratic that it is about the near ones."""
        sums = np.append(near.coefficients - self.coefficients, 1) @ near._linearised
        factor = self.design.factor(self.root, near._gram)
        if np.isnan(factor.log_determinant):
            return np.zeros(self.design.size)
        return factor.solve(self.design.scaled(self.root, sums[None])[0])

    def _find_modes(self, near: "LaplaceState | None") -> bool:
        design, batch, tolerance = self.design, self.model.batch, _ROUGH
        self._fixed = self.model.fixed_predictor(self.coefficients)
        modes: Floats = np.zeros(design.size)
        least = np.inf
        step = modes if near is None else self._guess(near)
        for count in range(_MOST_STEPS):
            tried = modes + step
            rows = RowLikelihood(*self.spread, batch, self._fixed + self._random_predictor(tried))
            penalised = rows.deviance + float(tried @ tried)
            if not penalised < least + 1e-12 * (least + len(batch.y)):
                step = step / 2
                if np.abs(step).max() < _EXACT or (least == np.inf and count > 3):
                    return False
                continue
            if near is not None and not count:
                move = np.abs(rows.predictor - near.rows.predictor).max() * self._precision(near)
                tolerance = _ROUGH * min(move, 1) if move > _LONG_MOVE else _EXACT
            modes, least, self._gram = tried, penalised, design.gram(rows.observed_weights)
            self._newton = design.factor(self.root, self._gram)
            if np.isnan(self._newton.log_determinant):
                self._newton = design.factor(self.root, design.gram(rows.weights))
            self._residual = self._collected(rows.scores) - modes
            step = self._newton.solve(self._residual)
            if np.abs(step).max() < tolerance:
                self.rows, self.spherical, self.is_rough = rows, modes, tolerance > _EXACT
                return True
        return False

    @staticmethod
    def _precision(near: "LaplaceState") -> float:
        """One over a typical row's error, on the scale of the linear predictor."""
        return float(np.sqrt(near.rows.weights.mean()))

    def _differentiate(self) -> None:
        model, design, rows, modes = self.model, self.design, self.rows, self.spherical
        self.factor = self._newton
        if not rows.is_canonical:
            self.factor = design.factor(self.root, design.gram(rows.weights))
        self.inverse = self.factor.selected_inverse()
        self.expected = design.explained(self.inverse)
        # The derivative of the deviance by each row's weight.
        by_weight = design.row_variances(self.root, self.inverse)
        self._integral = integral = (
            AtModes(design, rows, modes)
            if model.nodes == 1
            else Quadrature(design, self.root, rows, modes, self.inverse, model.nodes)
        )
        by_weight *= integral.by_determinant
        by_predictor = by_weight * rows.weight_slopes()
        adjoint = self._newton.solve(self._collected(by_predictor) + integral.by_modes)
        crossed = design.level_sums(adjoint[None], modes[None])
        self.observed = integral.squares - (crossed + crossed.T) / 2
        shift = self._random_predictor(adjoint)
        by_predictor -= 2 * integral.scores + rows.observed_weights * shift
        self.gradient = model.columns @ by_predictor
        if len(self.shape):
            self._differentiate_shape(by_weight, shift)
        # The last term is what the modes' next step would change.
        deviance = integral.penalised + self.factor.log_determinant + adjoint @ self._residual
        if np.isfinite(deviance + self.gradient.sum()):
            self.deviance = float(deviance + model.saturated(self.spread))

    def _differentiate_shape(self, by_weight: Floats, shift: Floats) -> None:
        """By central differences at the same linear predictor."""
        direct, indirect = np.empty(3), np.empty(3)
        for at in range(3):
            spread = self.model.spread(self.shape + (at - 1) * _SHAPE_DIFFERENCE)
            rows = RowLikelihood(*spread, self.model.batch, self.rows.predictor)
            direct[at] = self._integral.mean_deviance(rows) + self.model.saturated(spread)
            indirect[at] = by_weight @ rows.weights + shift @ rows.scores
        slope = (direct + indirect) @ [-0.5, 0, 0.5] / _SHAPE_DIFFERENCE
        self.gradient = np.append(self.gradient, slope)
        self._shape_curvature = abs(direct @ [1, -2, 1]) / _SHAPE_DIFFERENCE**2

    def information(self) -> Floats:
        """That of the linear mixed model for the working response."""
        design, columns = self.design, self.model.columns
        variates, border = design.working_variates(self.spherical), self._linearised[:-1]
        count, fixed = len(variates), slice(len(variates), len(variates) + len(columns))
        halves = self._newton.forward(np.vstack([variates, design.scaled(self.root, border)]))
        products = halves @ halves.T
        matrix = np.zeros((fixed.stop + len(self.shape),) * 2)
        matrix[: fixed.stop, : fixed.stop] = 2 * products
        matrix[:count, :count] = variates @ variates.T - products[:count, :count]
        gram = (columns * self.rows.observed_weights) @ columns.T
        matrix[fixed, fixed] = 2 * (gram - products[fixed, fixed])
        if len(self.shape):
            matrix[-1, -1] = self._shape_curvature
        return matrix
