"""Contrasts: how the levels of a factor become columns."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, cast, get_args

import numpy as np

from betahat.formula.syntax import Call, Constant, Name
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import FormulaError, listing
from betahat.runtime.limits import require_room

Contrast: TypeAlias = Literal["treatment", "poly", "sum", "helmert"]


def contrast_in_call(call: Call) -> Contrast | None:
    """The contrast that `C(f, sum)` or `C(f, contr.sum)` names."""
    match [node for _, node in call.arguments]:
        case [_]:
            return None
        case [_, Name(name) | Constant(str(name))] if (
            bare := name.removeprefix("contr.")
        ) in get_args(Contrast):
            return cast(Contrast, bare)
    raise FormulaError(
        f"Cannot read {call}. Write C(column, contrast) with one of: {listing(get_args(Contrast))}."
    )


def contrast_suffixes(contrast: Contrast, levels: Sequence[str]) -> Sequence[str]:
    """What R appends to the factor's name, for each column."""
    if contrast == "treatment":
        return levels[1:]
    numbers = range(1, len(levels))
    if contrast == "poly":
        return [f".{'LQC'[degree - 1]}" if degree <= 3 else f"^{degree}" for degree in numbers]
    return [str(number) for number in numbers]


def contrast_matrix(contrast: Contrast, count: int) -> Floats:
    """A row per level, and a column fewer."""
    require_room(count, count)
    if contrast == "treatment":
        return np.eye(count)[:, 1:]
    if contrast == "sum":
        return np.vstack([np.eye(count - 1), np.full(count - 1, -1.0)])
    if contrast == "helmert":
        return (np.diag(np.arange(count)) - np.triu(np.ones((count, count)), 1))[:, 1:]
    from betahat.runtime.linalg import linalg

    # The eigenvectors of the discrete Legendre recurrence are the orthonormal polynomials at the
    # levels, and stay accurate at degrees where running the recurrence would not.
    k = np.arange(1.0, count)
    beside = k * np.sqrt((count**2 - k**2) / (4 * k**2 - 1))
    _, vectors = linalg.eigh_tridiagonal(np.zeros(count), beside)
    return (vectors * np.sign(vectors[0]))[1:].T
