"""How much each term explains, beside a chosen set of the others."""

from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.algebra.triangular import invert_upper, triangle
from betahat.linear.generalized.softmax import Softmax
from betahat.linear.glm import GLMFit
from betahat.linear.inference.span import Addition, Span, plain_span
from betahat.linear.inference.submodels import Submodels
from betahat.linear.lm import LMFit
from betahat.linear.multinom import MultinomFit
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import collect_warnings, warn
from betahat.runtime.progress import progress

Testable: TypeAlias = LMFit | GLMFit | MultinomFit
AnovaType: TypeAlias = Literal[1, 2, 3]

# A tenth of what R's rule for stopping allows.
_PRECISION = 1e-9
_EXACT = 1e-8


class TermGain(NamedTuple):
    term: str
    df: int
    # The fall in the residual sum of squares, or in the deviance.
    gain: float


def term_gains(fit: Testable, kind: AnovaType, data: Data = None) -> list[TermGain]:
    """Each term after the earlier ones (1), after all that do not contain it (2), or last (3)."""
    terms = [set(term) for term in fit.blueprint.terms]
    assign, labels = fit.blueprint.layout.assign, ("(Intercept)", *fit.blueprint.term_labels)
    dropper = (_SumsOfSquares if isinstance(fit, LMFit) else _Deviances)(fit, data)
    # Terms are numbered from 1. As in car, only lm tests its intercept.
    tests_intercept = kind == 3 and isinstance(fit, LMFit) and fit.blueprint.intercept
    gains = []
    with progress("Testing terms", len(labels)) as advance:
        for number in range(1 - tests_intercept, len(labels))[:: dropper.direction]:
            if kind == 1:
                added = dropper.in_order(assign < number, assign == number)
            else:
                left_out = [number]
                if kind == 2:
                    left_out = [
                        at + 1 for at, term in enumerate(terms) if term >= terms[number - 1]
                    ]
                added = dropper.beside(~np.isin(assign, left_out), assign == number)
            gains.append(TermGain(labels[number], *dropper.gain(added)))
            advance(1)
    return gains[:: dropper.direction]


def with_sum_contrasts(fit: Testable, data: Data) -> tuple[Testable, Data]:
    """The same model, coded so that each term is an effect averaged over the factors' levels."""
    blueprint = fit.blueprint
    # Without interactions, the coding shows only in the intercept.
    terms = [term for term in blueprint.terms if len(term) > 1 or isinstance(fit, LMFit)]
    involved = (blueprint.variables[index] for term in terms for index in term)
    if not any(v.is_factor and v.contrast == "treatment" for v in involved):
        return fit, data
    variables = tuple(replace(v, contrast="sum") if v.is_factor else v for v in blueprint.variables)
    frame = replace(fit.own_frame(data), blueprint=replace(blueprint, variables=variables))
    with collect_warnings():
        return fit.spec.fit_frame(frame), None


class _Dropper:
    # 1 to take the terms from the first, or -1 from the last.
    direction = 1

    def __init__(self, fit: Testable, data: Data) -> None:
        self.fit, self.data = fit, data
        self.width = fit.blueprint.layout.width
        self.is_kept = np.isin(np.arange(self.width), fit.kept)

    @cached_property
    def frame(self) -> Frame:
        return self.fit.own_frame(self.data)

    def in_order(self, base: Bools, new: Bools) -> Addition:
        """The fit has already settled which columns add to all the earlier ones."""
        return Addition(np.flatnonzero(base & self.is_kept), np.flatnonzero(new & self.is_kept), 0)


class _SumsOfSquares(_Dropper):
    fit: LMFit

    @cached_property
    def span(self) -> Span:
        fit = self.fit
        span = Span(fit.r_factor, fit.kept, fit.blueprint.layout, fit.spec.tol)
        if fit.aliased:
            span.place_aliased(self.frame, self.frame.weights)
        return span

    @cached_property
    def effects(self) -> Floats:
        return self.fit.r_factor @ self.fit.coefficients[self.fit.kept]

    def in_order(self, base: Bools, new: Bools) -> Addition:
        explained = float(np.square(self.effects[new[self.fit.kept]]).sum())
        return super().in_order(base, new)._replace(explained=explained)

    def beside(self, base: Bools, new: Bools) -> Addition:
        return self.span.add(base, new, self.effects)

    def gain(self, addition: Addition) -> tuple[int, float]:
        return len(addition.added), addition.explained


class _Deviances(_Dropper):
    def __init__(self, fit: Testable, data: Data) -> None:
        super().__init__(fit, data)
        assert not isinstance(fit, LMFit)
        # Otherwise the fit's own information is no guide to its submodels.
        self.guide = fit if isinstance(fit, GLMFit) and not fit.problems() else None
        # With a guide, each submodel is a good start for the next smaller one.
        self.direction = 1 if self.guide is None else -1
        self.known = {tuple(fit.kept): fit.deviance}
        self.known.setdefault((0,) * fit.blueprint.intercept, fit.null_deviance)
        self.latest = fit.kept, fit.coefficients
        # The columns of a submodel that already fits exactly, as then all that hold them do.
        self.exact = fit.kept

    @cached_property
    def span(self) -> Span:
        if self.guide is None:
            span = plain_span(self.frame, self.fit.kept)
            span.place_aliased(self.frame, self.frame.means()[1])
            return span
        span = Span(self.guide.r_factor, self.guide.kept, self.fit.blueprint.layout)
        if self.guide.aliased:
            span.place_aliased(self.frame, self.guide.row_parts(Batch.of(self.frame)).weights)
        return span

    @cached_property
    def submodels(self) -> Submodels:
        assert isinstance(self.fit, GLMFit)
        return Submodels(self.fit, self.frame, _PRECISION)

    def beside(self, base: Bools, new: Bools) -> Addition:
        return self.span.add(base, new)

    def gain(self, addition: Addition) -> tuple[int, float]:
        if not len(addition.added):
            return 0, 0.0
        larger = self._deviance(np.union1d(addition.base, addition.added))
        per_column = self.fit.coefficients.size // self.width
        return per_column * len(addition.added), max(self._deviance(addition.base) - larger, 0.0)

    def _deviance(self, columns: Ints) -> float:
        if len(columns) == len(self.fit.kept) or np.isin(self.exact, columns).all():
            return self.fit.deviance
        if tuple(columns) not in self.known:
            deviance = self.known[tuple(columns)] = self._refitted(columns)
            if deviance <= _EXACT * min(self.fit.null_deviance, 1):
                self.exact = columns
        return self.known[tuple(columns)]

    def _refitted(self, columns: Ints) -> float:
        if isinstance(self.fit, MultinomFit):
            return Softmax(Rows.of(self.frame), len(self.fit.levels), columns).maximise().deviance
        if self.guide is not None:
            # Start from the point of these columns' span that is nearest to a larger model.
            factor, (larger, near) = self.span.factor, self.latest
            near = near if np.isin(columns, larger).all() else self.fit.coefficients
            both = triangle(np.column_stack([factor[:, columns], factor @ near]))
            basis = np.zeros((self.width, len(columns)))
            basis[columns] = invert_upper(both[:-1, :-1])
            found = self.submodels.near(np.zeros(self.width), basis, both[:-1, -1])
            if found.converged:
                self.latest = columns, basis @ found.position
                return found.deviance
        deviance = self.submodels.afresh(columns, np.zeros(self.width))
        if deviance == np.inf:
            warn("Without one of the terms, no coefficients keep the means in the family's range.")
        return deviance
