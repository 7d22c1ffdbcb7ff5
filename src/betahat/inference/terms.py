"""How much each term explains beside a chosen set of the others: tests of types 1, 2 and 3 (Fox and
Weisberg 2019, section 5.3)."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.inference.column_space import Addition
from betahat.inference.parametric import ParametricFit
from betahat.runtime.errors import DataError, OptionError, collect_warnings, listing
from betahat.runtime.threads import check_cancelled

AnovaType: TypeAlias = Literal[1, 2, 3]


class TermGain(NamedTuple):
    term: str
    df: int
    # The fall in the residual sum of squares, or in the deviance.
    gain: float


def term_gains(fit: ParametricFit, kind: AnovaType, data: Data = None) -> list[TermGain]:
    """Each term after the earlier ones (1), after all that do not contain it (2), or last (3)."""
    terms = [set(term) for term in fit.blueprint.terms]
    assign, labels = fit.blueprint.layout.assign, ("(Intercept)", *fit.blueprint.term_labels)
    frame = cache(partial(fit.own_frame, data))
    space = cache(partial(fit.column_space, frame))
    effects = fit.effects if fit.is_least_squares else np.zeros(len(fit.kept))
    # Terms are numbered from 1. As in car, only lm tests its intercept.
    numbers = range(
        1 - (kind == 3 and fit.is_least_squares and fit.blueprint.intercept), len(labels)
    )

    def addition(number: int) -> Addition:
        check_cancelled()
        if kind == 1:
            # The fit has already settled which columns add to all the earlier ones.
            base, new = assign[fit.kept] < number, assign[fit.kept] == number
            return Addition(fit.kept[base], fit.kept[new], float(np.square(effects[new]).sum()))
        left_out = [number]
        if kind == 2:
            left_out = [at + 1 for at, term in enumerate(terms) if term >= terms[number - 1]]
        return space().add(~np.isin(assign, left_out), assign == number, effects)

    additions = [addition(number) for number in numbers]
    gains = (
        [a.explained for a in additions] if fit.is_least_squares else _gains(fit, frame, additions)
    )
    per_column = fit.coefficients[:1].size
    return [
        TermGain(labels[number], per_column * len(added.added), gain)
        for number, added, gain in zip(numbers, additions, gains, strict=True)
    ]


def wald_gains(fit: ParametricFit, kind: AnovaType) -> list[TermGain]:
    """What each term adds to Wald's statistic for the terms that its test leaves out.

    Under a linear model's own covariance these are its sums of squares, over the dispersion.
    """
    if fit.aliased and kind != 1:
        raise DataError(
            f"Wald tests of type {kind} need every coefficient, but some are aliased: "
            f"{listing(fit.aliased)}. Leave such terms out, or use linear_hypothesis."
        )
    terms = [set(term) for term in fit.blueprint.terms]
    assign = fit.coefficient_terms * fit.is_estimated
    gains = []
    for number, label in enumerate(fit.blueprint.term_labels, 1):
        left_out = {
            1: range(number + 1, len(terms) + 1),
            2: [at for at, term in enumerate(terms, 1) if term > terms[number - 1]],
            3: [],
        }[kind]
        own, others = np.flatnonzero(assign == number), np.flatnonzero(np.isin(assign, left_out))
        gain = fit.wald_statistic(np.append(own, others)) - fit.wald_statistic(others)
        gains.append(TermGain(label, len(own), gain))
    return gains


def _gains(
    fit: ParametricFit, frame: Callable[[], Frame], additions: list[Addition]
) -> list[float]:
    """In deviance, from each submodel that is needed, fitted once."""
    pairs = [(tuple(a.base), tuple(np.union1d(a.base, a.added))) for a in additions]
    known = {(0,) * fit.blueprint.intercept: fit.null_deviance}
    needed = {columns: None for pair in pairs if pair[0] != pair[1] for columns in pair}
    known |= {columns: fit.deviance for columns in needed if len(columns) == len(fit.kept)}
    if missing := [columns for columns in needed if columns not in known]:
        subsets = [np.array(columns, dtype=np.int64) for columns in missing]
        known |= dict(zip(missing, fit.submodel_deviances(frame(), subsets), strict=True))
    return [
        max(known[base] - known[larger], 0.0) if base != larger else 0.0 for base, larger in pairs
    ]


def sum_coded(frame: Frame) -> Frame:
    given = frame.blueprint.variables
    variables = tuple(replace(v, contrast="sum") if v.is_factor else v for v in given)
    return replace(frame, blueprint=replace(frame.blueprint, variables=variables))


def with_sum_contrasts(fit: ParametricFit, data: Data) -> tuple[ParametricFit, Data]:
    """The same model, coded so that each term is an effect averaged over the factors' levels."""
    blueprint = fit.blueprint
    # Without interactions, the coding shows only in the intercept.
    terms = [term for term in blueprint.terms if len(term) > 1 or fit.is_least_squares]
    involved = (blueprint.variables[index] for term in terms for index in term)
    if not any(v.is_factor and v.contrast == "treatment" for v in involved):
        return fit, data
    frame = sum_coded(fit.own_frame(data))
    if (chosen := fit.chosen_covariance) is not None and chosen.request is None:
        raise OptionError("For type 3 tests under a given matrix, fit with sum contrasts.")
    with collect_warnings():
        return fit.spec.fit_frame(frame).with_vcov(chosen and chosen.request), None
