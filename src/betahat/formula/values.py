"""The values that expressions in a formula take, and conversions between them.

A value is a float array (one number, a column, or a constant from `c()`), a factor (which also
stands for text and logicals), or a `Matrix`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from betahat.data.factor import Factor, logical
from betahat.formula.training_rows import Observed, Tally
from betahat.runtime import limits
from betahat.runtime.arrays import Floats

State = TypeVar("State")


@dataclass(frozen=True, eq=False)
class Matrix:
    """Several numeric columns, such as a spline basis, with the suffixes of their names."""

    values: Floats
    names: tuple[str, ...]


Value: TypeAlias = Floats | Factor | Matrix


class Memory(Protocol):
    """What a function learns from the training rows. The state must be plain JSON."""

    def __call__(self, learn: Callable[[], State]) -> State:
        """What `learn` gave in training. A loaded state has tuples where it had lists."""

    def observed(self, x: Floats) -> Observed:
        """For use in `learn`: the argument `x` over the training rows that have weight."""

    def tally(self, x: Factor, *, counted_only: bool = False) -> Tally:
        """The same for a factor. Rows of weight zero keep their levels, unless `counted_only`."""


class UnsuitableError(Exception):
    """A function cannot use its arguments. The evaluator adds which call it was."""


def numbers(value: Value) -> Floats:
    if isinstance(value, Matrix):
        if value.values.shape[1] != 1:
            raise UnsuitableError("it needs one column of numbers, not several")
        return value.values[:, 0]
    if not isinstance(value, Factor):
        return value
    if not value.is_logical:
        example = f" such as '{value.names[0]}'" if value.levels else ""
        raise UnsuitableError(f"it needs numbers, but was given text or levels{example}")
    return np.where(value.codes < 0, np.nan, value.codes)


def from_truth(truth: Floats) -> Factor:
    return logical(truth != 0, np.isnan(truth))


def not_empty(seen: Observed) -> Observed:
    if not seen.count:
        raise UnsuitableError("it has no observed values to learn from")
    return seen


def scalar(value: Any, name: str) -> float:
    """An option that is one number. Python numbers are the functions' own defaults."""
    values = np.atleast_1d(value if isinstance(value, int | float) else numbers(value))
    if len(values) != 1 or not np.isfinite(values[0]):
        raise UnsuitableError(f"{name} must be one number")
    return float(values[0])


def whole(value: Any, name: str, least: int = 1) -> int:
    number = scalar(value, name)
    if not number.is_integer() or not least <= number <= limits.BASIS_COLUMNS:
        raise UnsuitableError(
            f"{name} must be a whole number from {least} to {limits.BASIS_COLUMNS:,}"
        )
    return int(number)


def flag(value: Any, name: str) -> bool:
    return scalar(value, name) != 0
