"""The smooth terms of a fitted model, and the design that they make with its parametric terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from math import prod
from typing import Self, TypeAlias

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.formula.blueprint import Blueprint
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.layout import Layout, Shape
from betahat.formula.parts import Part
from betahat.runtime.arrays import Floats
from betahat.runtime.records import Record, require
from betahat.smooth.splines import CubicSplines
from betahat.smooth.thin_plate import ThinPlateSplines

Basis: TypeAlias = CubicSplines | ThinPlateSplines


@dataclass(frozen=True, eq=False)
class Smooth(Record, tag="gam.smooth"):
    """A function of covariates; or random effects, which have no margins."""

    name: str
    # Positions among the blueprint's variables.
    covariates: tuple[int, ...]
    margins: tuple[Basis, ...]
    # The columns as mixtures of the margins' products, if they are not those products themselves.
    mixing: Floats | None
    # The diagonal of each penalty, as a row. The columns are chosen to make all of them diagonal.
    penalties: Floats
    # The least and the greatest training value of each covariate, as two rows.
    limits: Floats
    by: int | None = None
    # If `by` is a factor, the level whose rows this smooth is for.
    level: int | None = None

    @property
    def size(self) -> int:
        return int(self.penalties.shape[1])

    def at(self, covariates: list[Floats]) -> Floats:
        """A row for each of its columns, before `by` multiplies them."""
        bounds = np.cumsum([0, *(margin.dimensions for margin in self.margins)])
        factors = (
            margin.at(covariates[start:stop])
            for margin, (start, stop) in zip(self.margins, pairwise(bounds), strict=True)
        )
        products = reduce(_row_products, factors)
        return products if self.mixing is None else self.mixing.T @ products

    def columns(self, frame: Frame) -> Floats:
        """A row for each. A new level of `by` gets the average of the levels' smooths."""
        columns = self.at(numbers_at(frame, self.covariates))
        if self.by is not None:
            by = frame.predictors[self.by]
            if isinstance(by, Factor):
                share = frame.blueprint.variables[self.by].shares[self.level]
                by = np.where(by.codes < 0, share, by.codes == self.level)
            columns *= np.ravel(by)
        return columns

    def combined(self, weights: Floats) -> Self:
        """With the unpenalised columns that those of `weights` make of its own."""
        changed = replace(self, penalties=np.zeros((0, weights.shape[1])))
        if len(self.margins) == 1:
            return replace(changed, margins=(self.margins[0].combined(weights),))
        return replace(changed, mixing=weights if self.mixing is None else self.mixing @ weights)

    def check(self) -> None:
        require(self.penalties.ndim == 2 and (self.penalties >= 0).all(), "penalties")
        if self.margins:
            count = sum(margin.dimensions for margin in self.margins)
            require(self.limits.shape == (2, count) == (2, len(self.covariates)), "covariates")
            shape = (self.size,) * 2 if self.mixing is None else self.mixing.shape
            require(shape == (prod(margin.size for margin in self.margins), self.size), "smooth")


def _row_products(left: Floats, right: Floats) -> Floats:
    return (left[:, None] * right).reshape(len(left) * len(right), -1)


def numbers_at(frame: Frame, positions: Sequence[int]) -> list[Floats]:
    """Predictors that are known to be single numeric columns."""
    return [np.asarray(frame.predictors[at]).ravel() for at in positions]


def covariates_of(part: Part) -> tuple[int, ...]:
    return tuple(at for term in part.terms for at in term)


@dataclass(frozen=True, eq=False)
class AdditiveTerms:
    """The parametric columns, and then those of each smooth."""

    blueprint: Blueprint
    smooths: Sequence[Smooth]

    @cached_property
    def layout(self) -> Layout:
        blueprint = self.blueprint
        shapes, terms = [variable.shape for variable in blueprint.variables], list(blueprint.terms)
        for smooth in self.smooths:
            if smooth.margins:
                own = [Shape(smooth.name, _numbered(smooth.size), None)]
            else:
                # Copies, since the parametric terms may give the same factor contrasts.
                own = [_with_indicators(shapes[at]) for at in smooth.covariates]
            terms.append(tuple(range(len(shapes), len(shapes) + len(own))))
            shapes += own
        return Layout(shapes, terms, blueprint.intercept)

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each smooth."""
        bounds = self.layout.bounds[len(self.blueprint.terms) :].tolist()
        return [slice(*pair) for pair in pairwise(bounds)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        own = (smooth.name + suffix for smooth in self.smooths for suffix in _numbered(smooth.size))
        return (*self.blueprint.layout.names, *own)

    @cached_property
    def penalties(self) -> Floats:
        """A row for each smoothing parameter, and a column for each of the design's."""
        width = self.layout.width
        rows = (
            np.pad(smooth.penalties, [(0, 0), (span.start, width - span.stop)])
            for smooth, span in zip(self.smooths, self.spans, strict=True)
        )
        return np.vstack([np.zeros((0, width)), *rows])

    def design(self, frame: Frame) -> Design:
        """Random effects stay integer codes, and a new level of theirs has no effect."""
        columns: list[Column] = list(frame.predictors)
        shares = {at: self.blueprint.variables[at].shares for at in frame.unseen}
        for smooth in self.smooths:
            if smooth.margins:
                columns.append(smooth.columns(frame).T)
                continue
            for at in smooth.covariates:
                if at in frame.unseen:
                    shares[len(columns)] = 0 * shares[at]
                columns.append(columns[at])
        return Design.averaging(self.layout, columns, frame.height, shares)

    def summed(self, coefficients: Floats) -> tuple["AdditiveTerms", Floats]:
        """The same linear predictor from a single column for each function, which is quicker."""
        smooths, kept = [], [coefficients[: self.blueprint.layout.width]]
        for smooth, span in zip(self.smooths, self.spans, strict=True):
            smooths.append(smooth.combined(coefficients[span, None]) if smooth.margins else smooth)
            kept.append(np.ones(1) if smooth.margins else coefficients[span])
        return AdditiveTerms(self.blueprint, smooths), np.concatenate(kept)

    def check(self) -> None:
        variables = dict(enumerate(self.blueprint.variables))
        for smooth in self.smooths:
            used = [*smooth.covariates, *([] if smooth.by is None else [smooth.by])]
            require(smooth.covariates and variables.keys() >= set(used), "covariates")
            if smooth.margins:
                require(not any(variables[at].is_factor for at in smooth.covariates), "covariates")
            if smooth.by is not None:
                levels = range(len(variables[smooth.by].level_names))
                require(smooth.level in (levels or [None]), "level")
        sizes = [span.stop - span.start for span in self.spans]
        require(sizes == [smooth.size for smooth in self.smooths], "smooths")


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f".{at + 1}" for at in range(count))


def _with_indicators(shape: Shape) -> Shape:
    return shape if shape.contrast is None else shape._replace(contrast="indicators")
