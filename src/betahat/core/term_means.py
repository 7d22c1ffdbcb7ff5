"""The training means of a formula's terms and of the products within them.

A linear predictor's mean over the training rows, with any of its variables held fixed, depends on
those rows only through these. So other rows can stand in for them, under weights that are
calibrated to give the same means (Deville and Särndal 1992).
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, combinations
from typing import TypeAlias

import numpy as np

from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.frame import Frame, evaluate_variable
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import collect_warnings
from betahat.runtime.threads import row_ranges

Product: TypeAlias = tuple[Variable, ...]

_MOST_MEANS, _BLOCK_ROWS = 1_000, 8_192
# A term of more columns has too many subsets.
MOST_INTERACTING = 6


def link_terms(blueprint: Blueprint) -> Iterator[Product]:
    """The variables of each term that is added to the linear predictor."""
    terms: list[Sequence[int]] = [*blueprint.terms]
    for part in blueprint.parts:
        group = () if part.group is None else (part.group,)
        if part.kind == "smooth":
            terms.append(sorted(part.variables))
        elif part.kind != "instruments":
            terms += [(*term, *group) for term in ((), *part.terms) if term or group]
    yield from (tuple(blueprint.variables[at] for at in term) for term in terms)
    yield from ((offset,) for offset in blueprint.offsets)


def term_means(frame: Frame) -> Floats:
    products, weights = list(_products(frame.blueprint)), frame.row_weights
    if not products:
        return np.zeros(0)
    weights = np.ones(frame.height) if weights is None else weights
    blocks = (np.arange(*bounds) for bounds in row_ranges(frame.height, _BLOCK_ROWS))
    sums = (_values(products, frame.table.take(frame.rows[at])) @ weights[at] for at in blocks)
    return (sum(sums) / weights.sum())[1:]


def calibrated(blueprint: Blueprint, means: Floats, table: Table, weights: Floats) -> Floats:
    """The nearest weights that give the products of the table's columns their `term_means`."""
    places = {
        product: at
        for product, at in _products(blueprint).items()
        if all(name in table for variable in product for name in variable.columns)
    }
    if not places or max(at.stop for at in places.values()) > len(means):
        return weights
    values, roots = _values(list(places), table), np.sqrt(weights)
    gaps = np.concatenate([[1.0], *(means[at] for at in places.values())]) - values @ weights
    values *= roots
    lengths = np.linalg.norm(values, axis=1)
    # A combination of levels that these rows lack cannot be given any weight.
    lengths[lengths == 0] = np.inf
    return weights + roots * np.linalg.lstsq(values / lengths[:, None], gaps / lengths, 1e-12)[0]


def _products(blueprint: Blueprint) -> dict[Product, slice]:
    """The narrowest, with their places among the means. A column that is used bare needs none."""
    terms = [term for term in link_terms(blueprint) if len(term) <= MOST_INTERACTING]
    not_bare = (v for term in terms for v in term if term[1:] or v.state is not None)
    involved = {name for variable in not_bare for name in variable.columns}
    subsets = (
        subset
        for term in terms
        if involved.intersection(term[0].columns)
        for size in range(len(term))
        for subset in combinations(term, size + 1)
    )
    products = sorted(dict.fromkeys(subsets), key=_width)
    ends = zip(products, accumulate(map(_width, products)), strict=True)
    return {one: slice(end - _width(one), end) for one, end in ends if end <= _MOST_MEANS}


def _width(product: Product) -> int:
    return math.prod(len(variable.levels or variable.suffixes) for variable in product)


def _values(products: Sequence[Product], table: Table) -> Floats:
    """An array row of ones, and then one for each column of each product."""
    with collect_warnings():
        basis = {v: _basis(v, table) for v in {v for product in products for v in product}}
    each = (reduce(_crossed, map(basis.__getitem__, product)) for product in products)
    return np.vstack([np.ones(table.height), *each])


def _basis(variable: Variable, table: Table) -> Floats:
    column = evaluate_variable(variable, table)
    if not isinstance(column, Factor):
        return np.nan_to_num(column).reshape(table.height, -1).T
    levels = variable.levels or ()
    return np.equal.outer(np.arange(len(levels)), column.with_levels(levels).codes) * 1.0


def _crossed(first: Floats, second: Floats) -> Floats:
    return (first[:, None] * second).reshape(-1, first.shape[1])
