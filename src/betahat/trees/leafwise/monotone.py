"""The option `monotone`, from the formula's variables to the features that trees split on."""

from collections.abc import Mapping

import numpy as np

from betahat.formula.blueprint import Variable
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import OptionError, suggestion
from betahat.trees.features import feature_variables


def column_directions(frame: Frame, monotone: Mapping[str, int]) -> Ints:
    """For each of the frame's `feature_columns`: 1 to rise, -1 to fall, or 0."""
    variables, classes = frame.blueprint.variables, len(frame.blueprint.classes or ())
    if any(monotone.values()) and classes > 2:
        raise OptionError(f"monotone needs a number or two classes to predict, not {classes:,}.")
    by_name = {variable.name: variable for variable in variables}
    for name, direction in monotone.items():
        if name not in by_name and not frame.table.resampled:
            hint = suggestion(name, by_name)
            raise OptionError(f"monotone names '{name}', which is not a predictor. {hint}")
        if name in by_name and direction:
            _require_order(by_name[name], [v for v in variables if not monotone.get(v.name)])
    directions = np.array([monotone.get(name, 0) for name in by_name], dtype=np.int64)
    return directions[feature_variables(frame.blueprint)]


def _require_order(variable: Variable, unconstrained: list[Variable]) -> None:
    name = variable.name
    if variable.is_factor and not variable.ordered:
        raise OptionError(
            f"monotone names '{name}', whose levels have no order. "
            "Make it an ordered factor, or numbers."
        )
    if len(variable.suffixes) > 1:
        raise OptionError(f"monotone names '{name}', which has several columns. Use a plain one.")
    for other in unconstrained:
        if set(variable.columns) <= set(other.columns):
            raise OptionError(
                f"monotone cannot hold for '{name}' while '{other.name}', which changes with it, "
                "is free. Constrain that too, or leave it out of the formula."
            )
