"""The option `class_weights`."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from betahat.data.factor import Factor, Level, level_name
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, suggestion
from betahat.runtime.records import Positive

ClassWeights: TypeAlias = Mapping[Level, Positive] | Literal["inverse", "balanced"] | None


def row_class_weights(frame: Frame, class_weights: ClassWeights) -> Floats:
    """For each row, the weight of its class. "balanced" is "inverse" scaled to a mean of one."""
    response = frame.response
    if class_weights is None:
        return np.ones(frame.height)
    if not isinstance(response, Factor):
        raise OptionError("class_weights needs classes, but the response holds numbers.")
    if isinstance(class_weights, str):
        inverse = 1 / response.counts[response.codes]
        return inverse if class_weights == "inverse" else inverse / inverse.mean()
    given = {level_name(level): weight for level, weight in class_weights.items()}
    for name in given:
        if name not in response.names and not frame.table.resampled:
            hint = suggestion(name, response.names)
            raise OptionError(f"class_weights names '{name}', which is not a class. {hint}")
    return np.array([given.get(name, 1.0) for name in response.names])[response.codes]
