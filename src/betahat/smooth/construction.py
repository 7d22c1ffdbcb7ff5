"""From the terms of a formula to smooths: bases, tensor products (Wood 2006), the constraint that
each sums to zero, and the extra penalty that lets a term vanish (Marra and Wood 2011).

Each margin is turned to the eigenvectors of its penalty. The constraint then adds only unpenalised
functions to the penalised ones, so every penalty of the model stays diagonal.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from betahat.formula.blueprint import Blueprint
from betahat.formula.frame import Frame
from betahat.formula.parts import Part
from betahat.regression.rows import add_sums
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, FormulaError, counted, listing, warn
from betahat.runtime.threads import map_columns
from betahat.smooth.covariates import Covariates
from betahat.smooth.options import Margin, SmoothOptions, null_space_size, smooth_options
from betahat.smooth.passes import Frames, total
from betahat.smooth.splines import cubic_regression_splines, p_splines
from betahat.smooth.terms import Basis, Smooth, covariates_of, numbers_at
from betahat.smooth.thin_plate import thin_plate_splines

Positions = tuple[int, ...]


class _Penalized(NamedTuple):
    basis: Basis
    penalty: Floats
    # How many independent functions have no penalty.
    nullity: int


def require_smoothable(blueprint: Blueprint) -> None:
    for part in blueprint.parts:
        options = smooth_options(part.label)
        if [len(term) for term in part.terms] != [1] * len(options.covariates):
            raise FormulaError(
                f"{part.label} needs different columns as its covariates. "
                "Put arithmetic inside I(), as in s(I(a + b))."
            )
        for at in part.variables:
            variable = blueprint.variables[at]
            if len(variable.suffixes) > 1:
                raise FormulaError(f"{part.label} cannot use the columns of {variable.label}.")
            if variable.is_factor and at in covariates_of(part) and not options.is_random:
                raise DataError(
                    f"{part.label} needs numbers, but '{variable.name}' is a factor "
                    f"({listing(variable.level_names, 3)}). Add it as a plain term, as "
                    f"s({variable.label}, bs='re') for random effects, or as by={variable.label} "
                    "for a smooth at each level."
                )
            if variable.is_factor and at == part.group and options.is_random:
                raise FormulaError(f"In {part.label}, make {variable.label} a covariate, not by=.")


def build_smooths(blueprint: Blueprint, frames: Frames, nobs: int, select: bool) -> list[Smooth]:
    """Two passes: one for the knots, and one for the constraints."""
    parts = blueprint.parts
    wanted = list(dict.fromkeys(at for part in parts for at in _margin_positions(part)))
    surveys: tuple[Covariates, ...] = frames.reduce(partial(_survey, wanted), add_sums)
    found = dict(zip(wanted, surveys, strict=True))
    options = [_fitted_to_data(blueprint, part, found) for part in parts]
    _require_enough_rows(blueprint, options, nobs)

    seen = [[found[positions] for positions in _margin_positions(part)] for part in parts]
    margins = [_margins(*term) for term in zip(options, seen, strict=True)]
    constrained = [
        _summed_smooths(blueprint, *term) for term in zip(parts, options, margins, strict=True)
    ]
    sums = iter(total(frames, partial(_column_sums, [s for own in constrained for s in own])))
    smooths = []
    for at, part in enumerate(parts):
        if options[at].is_random:
            smooths.append(_random_effects(blueprint, part, options[at]))
            continue
        own_sums = [next(sums) for _ in constrained[at]]
        smooth = _smooth(part, options[at], margins[at], seen[at], own_sums, select)
        smooths += _by_level(blueprint, smooth)
    names = [smooth.name for smooth in smooths]
    for name in (name for name in names if names.count(name) > 1):
        raise FormulaError(f"The formula has the smooth {name} twice. Keep one of them.")
    return smooths


def _margin_positions(part: Part) -> list[Positions]:
    options, covariates = smooth_options(part.label), covariates_of(part)
    margins = () if options.is_random else options.margins
    return [tuple(covariates[at] for at in margin.covariates) for margin in margins]


def _survey(wanted: Sequence[Positions], frame: Frame) -> tuple[Covariates, ...]:
    columns = [numbers_at(frame, positions) for positions in wanted]
    return tuple(map_columns(Covariates.of, columns, frame.height))


def _fitted_to_data(
    blueprint: Blueprint, part: Part, found: dict[Positions, Covariates]
) -> SmoothOptions:
    """A default `k` is lowered to the number of distinct values."""
    options = smooth_options(part.label)
    margins = list(options.margins)
    for at, positions in enumerate(_margin_positions(part)):
        margin, seen = margins[at], found[positions]
        names = [f"'{blueprint.variables[position].name}'" for position in positions]
        for name in np.compress(seen.lows == seen.highs, names):
            raise DataError(f"{part.label} cannot be fitted: {name} is constant. Leave it out.")
        count = seen.distinct.shape[1]
        has = f"{' by '.join(names)} has only {counted(count, 'distinct value')}"
        if count < margin.least_size:
            raise DataError(f"{part.label} cannot be fitted: {has}. Use a plain term instead.")
        if count < margin.size and not margin.is_size_given:
            warn(f"In {part.label}, k is lowered from {margin.size} to {count}, since {has}.")
            margins[at] = margin._replace(size=count)
        elif count < margin.size and margin.basis != "ps":
            raise DataError(f"In {part.label}, k can be at most {count}, since {has}.")
    return options._replace(margins=tuple(margins))


def _by_levels(blueprint: Blueprint, by: int | None) -> range:
    """As in mgcv, an ordered factor's first level has no smooth, so the others are differences."""
    variable = None if by is None else blueprint.variables[by]
    return range(0) if variable is None else range(variable.ordered, len(variable.level_names))


def _is_centred(blueprint: Blueprint, part: Part) -> bool:
    """A smooth that multiplies a number is not confounded with the intercept."""
    return part.group is None or blueprint.variables[part.group].is_factor


def term_size(blueprint: Blueprint, part: Part, options: SmoothOptions) -> int:
    """Its number of coefficients."""
    if options.is_random:
        return _random_effects(blueprint, part, options).size
    is_interaction = options.function == "ti"
    size = prod(margin.size - (margin.basis == "cc") - is_interaction for margin in options.margins)
    size -= _is_centred(blueprint, part) and not is_interaction
    return size * (len(_by_levels(blueprint, part.group)) or 1)


def _require_enough_rows(blueprint: Blueprint, options: list[SmoothOptions], nobs: int) -> None:
    terms = zip(blueprint.parts, options, strict=True)
    sizes = {part.label: term_size(blueprint, part, own) for part, own in terms}
    if (width := blueprint.layout.width + sum(sizes.values())) > nobs:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        shares = listing((f"{label} has {sizes[label]:,}" for label in largest), 3)
        raise DataError(
            f"The model has {width:,} coefficients but only {counted(nobs, 'row')}"
            f"{': ' + shares if sizes else ''}. Lower k, as in s(x, k=4), or use fewer terms."
        )


def _margins(options: SmoothOptions, seen: list[Covariates]) -> list[_Penalized]:
    margins = [*map(_margin, options.margins, seen)]
    if options.function == "te":
        return [*map(_by_values, margins, options.margins, seen)]
    return margins


def _margin(margin: Margin, seen: Covariates) -> _Penalized:
    if margin.basis == "tp":
        splines = thin_plate_splines(seen.distinct, seen.means, seen.spreads, margin.size)
        return _Penalized(*splines, null_space_size(len(margin.covariates)))
    if margin.basis == "ps":
        return _Penalized(*p_splines(seen.lows[0], seen.highs[0], margin.size), 2)
    is_cyclic = margin.basis == "cc"
    return _Penalized(
        *cubic_regression_splines(seen.distinct[0], margin.size, is_cyclic), 2 - is_cyclic
    )


def _plain_smooth(positions: Positions, bases: Sequence[Basis]) -> Smooth:
    no_penalties = np.zeros((0, prod(basis.size for basis in bases)))
    return Smooth("", positions, tuple(bases), None, no_penalties, np.zeros((2, len(positions))))


def _summed_smooths(
    blueprint: Blueprint, part: Part, options: SmoothOptions, margins: list[_Penalized]
) -> list[Smooth]:
    """What must sum to zero over the rows: each margin of `ti`, or else the term as a whole."""
    bases = [margin.basis for margin in margins]
    if options.function == "ti":
        return [
            _plain_smooth(at, [b]) for at, b in zip(_margin_positions(part), bases, strict=True)
        ]
    is_centred = bases and _is_centred(blueprint, part)
    return [_plain_smooth(covariates_of(part), bases)] if is_centred else []


def _column_sums(smooths: list[Smooth], frame: Frame) -> tuple[Floats, ...]:
    return tuple(smooth.columns(frame).sum(axis=1) for smooth in smooths)


def _smooth(
    part: Part,
    options: SmoothOptions,
    margins: list[_Penalized],
    seen: list[Covariates],
    sums: list[Floats],
    select: bool,
) -> Smooth:
    if options.function == "ti":
        centred = map(_centred_margin, margins, sums)
        margins, sums = [*map(_by_values, centred, options.margins, seen)], []
    spectra, rotations = zip(*map(_spectrum, margins), strict=True)
    penalties = np.array([grid.ravel() for grid in np.meshgrid(*spectra, indexing="ij")])
    mixing = reduce(np.kron, rotations)
    if sums:
        centring, penalties = _centred(sums[0] @ mixing, penalties)
        mixing = mixing @ centring
    is_free = ~penalties.any(axis=0)
    if not options.is_penalized:
        penalties = penalties[:0]
    elif select and is_free.any():
        penalties = np.vstack([penalties, is_free])
    smooth = _plain_smooth(covariates_of(part), [m.basis for m in margins]).combined(mixing)
    limits = np.hstack([[each.lows, each.highs] for each in seen])
    return replace(smooth, name=options.name, penalties=penalties, limits=limits, by=part.group)


def _changed(margin: _Penalized, weights: Floats) -> _Penalized:
    penalty = weights.T @ margin.penalty @ weights
    return margin._replace(basis=margin.basis.combined(weights), penalty=penalty)


def _orthogonal_to(vector: Floats) -> Floats:
    return np.linalg.qr(vector[:, None], "complete").Q[:, 1:]


def _centred_margin(margin: _Penalized, sums: Floats) -> _Penalized:
    return _changed(margin, _orthogonal_to(sums))._replace(nullity=margin.nullity - 1)


def _by_values(margin: _Penalized, options: Margin, seen: Covariates) -> _Penalized:
    """A tensor product's penalties sum over the other margins' coefficients, so those should be
    values of the function. A cubic regression spline's are already."""
    if options.basis in ("cr", "cc") or margin.basis.dimensions > 1:
        return margin
    points = np.linspace(seen.lows[0], seen.highs[0], margin.basis.size)
    return _changed(margin, np.asarray(np.linalg.pinv(margin.basis.at([points]).T), np.float64))


def _spectrum(margin: _Penalized) -> tuple[Floats, Floats]:
    """The penalty's eigenvalues, exactly zero for its null space, and its eigenvectors."""
    penalty = margin.penalty
    is_penalized = penalty.any(axis=0)
    own = np.ix_(is_penalized, is_penalized)
    values, vectors = np.zeros(len(penalty)), np.eye(len(penalty))
    values[is_penalized], vectors[own] = np.linalg.eigh(penalty[own])
    values = np.maximum(values / values.max(), np.finfo(np.float64).eps) * is_penalized
    values[np.argsort(values, kind="stable")[: margin.nullity]] = 0
    order = np.argsort(np.where(values > 0, values, np.inf), kind="stable")
    return values[order], vectors[:, order]


def _centred(sums: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Mixtures of the columns that sum to zero, one fewer than there were, and their penalties."""
    is_free, identity = ~penalties.any(axis=0), np.eye(len(sums))
    free_sums = sums * is_free
    penalized = identity - np.outer(free_sums, sums) / (free_sums @ free_sums)
    free = identity[:, is_free] @ _orthogonal_to(sums[is_free])
    remaining = np.pad(penalties[:, ~is_free], [(0, 0), (0, free.shape[1])])
    return np.hstack([penalized[:, ~is_free], free]), remaining


def _by_level(blueprint: Blueprint, smooth: Smooth) -> list[Smooth]:
    if smooth.by is None:
        return [smooth]
    by, levels = blueprint.variables[smooth.by], _by_levels(blueprint, smooth.by)
    name = f"{smooth.name}:{by.label}"
    each = [replace(smooth, name=name + by.level_names[level], level=level) for level in levels]
    return each or [replace(smooth, name=name)]


def _random_effects(blueprint: Blueprint, part: Part, options: SmoothOptions) -> Smooth:
    """A coefficient for each combination of levels, times the numbers, under a ridge penalty."""
    by = () if part.group is None else (part.group,)
    covariates = covariates_of(part) + by
    size = prod(len(blueprint.variables[at].level_names) or 1 for at in covariates)
    name = ":".join([options.name, *(blueprint.variables[at].label for at in by)])
    penalties = np.ones((int(options.is_penalized), size))
    return Smooth(name, covariates, (), None, penalties, np.zeros((2, 0)))
