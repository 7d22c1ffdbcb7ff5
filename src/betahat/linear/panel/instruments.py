"""Two-stage least squares and its tests (Wooldridge 2010, "Econometric analysis of cross section
and panel data", chapters 5 and 6)."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from betahat.formula.blueprint import Blueprint
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.layout import Layout, Shape
from betahat.formula.parts import PartKind
from betahat.formula.terms import Term
from betahat.linear.panel.within import Within, regress, weighted_squares
from betahat.numerics.tails import f_tails
from betahat.regression.least_squares import LeastSquares
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, FormulaError, counted, listing
from betahat.runtime.records import Record


@dataclass(frozen=True)
class InstrumentTest(Record, tag="instrument_test"):
    test: str
    term: str | None
    statistic: float
    df: int
    # None for a chi-squared test.
    df_residual: int | None
    p_value: float


class Stages(NamedTuple):
    second: LeastSquares
    # The regressors, with each endogenous one replaced by its first stage's fitted values.
    columns: Floats
    residuals: Floats
    tests: tuple[InstrumentTest, ...]


def terms_of(blueprint: Blueprint, kind: PartKind) -> tuple[Term, ...]:
    return tuple(term for part in blueprint.parts if part.kind == kind for term in part.terms)


def structural_frame(frame: Frame) -> tuple[Frame, Design]:
    """The frame of the equation itself, and a design of its columns and then the instruments'.

    Its terms include the endogenous ones. It has no variables of the instruments, so predictions
    do not need them.
    """
    given = frame.blueprint
    endogenous, instruments = terms_of(given, "endogenous"), terms_of(given, "instruments")
    _require_distinct(given, endogenous, instruments)
    terms = tuple(sorted(endogenous + given.terms, key=len))
    first_stage = replace(given, terms=given.terms + instruments).layout
    excluded = Design(first_stage, frame.predictors, frame.height)
    is_excluded = first_stage.assign > len(given.terms)
    needed = {at for term in terms for at in term} | {part.group for part in given.parts}
    used = [at for at in range(len(given.variables)) if at in needed]
    places = {old: new for new, old in enumerate(used)}
    parts = (replace(p, terms=()) if p.kind == "instruments" else p for p in given.parts)
    blueprint = replace(
        given,
        variables=tuple(given.variables[at] for at in used),
        terms=tuple(tuple(places[at] for at in term) for term in terms),
        parts=tuple(part.renumbered(places) for part in parts),
    )
    own = replace(frame, blueprint=blueprint, predictors=tuple(frame.predictors[at] for at in used))
    columns = [*own.design.to_array().T, *excluded.to_array().T[is_excluded]]
    names = (*blueprint.layout.names, *compress(first_stage.names, is_excluded))
    shapes = [Shape(name, ("",), None) for name in names]
    layout = Layout(shapes, [(at,) for at in range(len(names))], False)
    return own, Design(layout, columns, frame.height)


def _require_distinct(
    blueprint: Blueprint, endogenous: tuple[Term, ...], instruments: tuple[Term, ...]
) -> None:
    if not (endogenous and instruments):
        raise FormulaError(
            "Two-stage least squares needs both endogenous terms and their instruments, as in "
            "'y ~ x | price ~ z'. For type 3 tests of such a fit, give it sum contrasts."
        )
    if twice := [term for term in endogenous if term in blueprint.terms + instruments]:
        labels = listing(replace(blueprint, terms=tuple(twice)).term_labels)
        raise FormulaError(
            f"An endogenous term cannot also be an exogenous one or an instrument: {labels}."
        )


def two_stages(within: Within, blueprint: Blueprint, weights: Floats | None, df: int) -> Stages:
    """`df` is the number of rows less the parameters of the absorbed factors."""
    width, response, bounds = blueprint.layout.width, within.columns[-1], within.bounds
    regressors, names = within.columns[:width], np.array(blueprint.layout.names, object)
    numbers = [1 + blueprint.terms.index(term) for term in terms_of(blueprint, "endogenous")]
    is_endogenous: Bools = np.isin(blueprint.layout.assign, numbers)
    exogenous, endogenous = np.flatnonzero(~is_endogenous), np.flatnonzero(is_endogenous)

    def onto(positions: Ints, target: Floats, *more: Floats) -> LeastSquares:
        columns = [*(within.columns[at] for at in positions), *more]
        return regress(columns, target, weights, np.append(bounds[positions], bounds[endogenous]))

    order = np.append(exogenous, endogenous)
    kept = order[onto(order, response).kept]
    if lost := [names[at] for at in endogenous if at not in kept]:
        raise DataError(f"The other terms and factors determine the endogenous {listing(lost)}.")
    instruments = np.append(np.intersect1d(kept, exogenous), np.arange(width, len(bounds) - 1))
    projected, tests, included = regressors.copy(), [], len(kept) - len(endogenous)
    for at in endogenous:
        first = onto(instruments, regressors[at])
        projected[at] = _combined(within.columns, instruments, first.coefficients)
        left = weighted_squares(regressors[at] - projected[at], weights)
        tests.append(_f_test("First stage", names[at], first, included, left, df))
    second = regress(projected, response, weights, bounds, np.sort(kept))
    surplus = len(first.kept) - len(kept)
    pivots = np.abs(second.factor.triangle.diagonal())
    if surplus < 0 or len(second.kept) < len(kept) or (pivots <= bounds[second.kept]).any():
        raise DataError(
            f"The instruments do not identify {listing(names[endogenous])}: beside the other terms "
            f"they give {counted(len(first.kept) - included, 'column')}, and each endogenous "
            "column needs one of its own that moves it."
        )
    residuals = response - second.coefficients @ regressors
    augmented = onto(kept, response, *projected[endogenous])
    left = weighted_squares(response, weights) - weighted_squares(augmented.effects, None)
    tests.append(_f_test("Wu-Hausman", None, augmented, len(kept), left, df))
    if surplus:
        tests.append(_sargan(onto(instruments, residuals), residuals, weights, surplus))
    return Stages(second, projected, residuals, tuple(tests))


def _combined(columns: Floats, positions: Ints, coefficients: Floats) -> Floats:
    multiples = np.zeros(len(columns))
    multiples[positions] = coefficients
    return multiples @ columns


def _f_test(
    name: str, term: str | None, fit: LeastSquares, given: int, left: float, df: int
) -> InstrumentTest:
    """Of the columns after the first `given`. `left` is the residual sum of squares."""
    added, df_residual = fit.effects[given:], df - len(fit.kept)
    if not len(added) or df_residual <= 0:
        return InstrumentTest(name, term, np.nan, len(added), df_residual, np.nan)
    statistic = float(added @ added / len(added) / left * df_residual) if left > 0 else np.inf
    p_value = float(f_tails(statistic, len(added), df_residual))
    return InstrumentTest(name, term, statistic, len(added), df_residual, p_value)


def _sargan(
    fit: LeastSquares, residuals: Floats, weights: Floats | None, surplus: int
) -> InstrumentTest:
    from scipy import special

    explained = fit.effects @ fit.effects / (weighted_squares(residuals, weights) or np.nan)
    statistic = float(len(residuals) * explained)
    return InstrumentTest(
        "Sargan", None, statistic, surplus, None, float(special.chdtrc(surplus, statistic))
    )
