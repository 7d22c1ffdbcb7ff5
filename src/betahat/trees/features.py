"""The columns that trees split on: a formula's variables, each as one or more plain columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints


class Feature(NamedTuple):
    name: str
    # The names of a factor's levels.
    levels: tuple[str, ...]
    # Split on subsets of its levels, not by order.
    nominal: bool
    # If it is a number that stands for a factor: its `LevelMeans.values`.
    by_level: Floats | None = None


def describe_features(blueprint: Blueprint) -> list[Feature]:
    """Trees find interactions themselves, so a term such as `a:b` just offers `a` and `b`."""
    return [
        Feature(
            variable.name + suffix,
            variable.level_names,
            variable.is_factor and not variable.ordered,
        )
        for variable in blueprint.variables
        for suffix in variable.suffixes
    ]


def feature_variables(blueprint: Blueprint) -> Ints:
    """Each feature's position among the variables."""
    widths = [len(variable.suffixes) for variable in blueprint.variables]
    return np.repeat(np.arange(len(widths)), np.array(widths, dtype=np.int64))


def feature_columns(frame: Frame) -> list[Column]:
    return split_columns(frame.blueprint.variables, frame.predictors)


def split_columns(variables: Sequence[Variable], predictors: Sequence[Column]) -> list[Column]:
    """A factor for each nominal feature, and numbers for each of the others."""
    columns: list[Column] = []
    for variable, column in zip(variables, predictors, strict=True):
        if isinstance(column, Factor):
            columns.append(level_positions(column) if variable.ordered else column)
        else:
            columns += [column] if column.ndim == 1 else list(column.T)
    return columns


def level_positions(column: Factor) -> Floats:
    return np.where(column.codes < 0, np.nan, column.codes)


def level_counts(columns: Sequence[Column]) -> Ints:
    """The number of levels of each nominal feature, and 0 for the others."""
    counts = [len(column.levels) if isinstance(column, Factor) else 0 for column in columns]
    return np.array(counts, dtype=np.int64)


def stack(columns: Sequence[Column], rows: slice | Ints, height: int) -> Floats:
    """Some rows, an array row per feature. A level is its code plus one, so that 0 is missing."""
    block = np.empty((len(columns), height))
    for position, column in enumerate(columns):
        block[position] = column.codes[rows] + 1 if isinstance(column, Factor) else column[rows]
    return block
