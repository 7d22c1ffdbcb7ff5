"""Which factors need `EncodeLevels`. Asking imports no step, and so no model."""

import numpy as np

from betahat.data.factor import Factor
from betahat.formula.frame import Frame

# An indicator for each level costs a linear model about levels / rows of its squared error.
_FEW_LEVELS, _THIN_ROWS = 15, 30
# However many rows they have, more levels than this make the linear models slow.
_MOST_LEVELS = 500


def thin_factors(frame: Frame) -> list[str]:
    """The factors that have too many levels, for their rows, to get an indicator each."""
    return [
        variable.name
        for variable, column in zip(frame.blueprint.variables, frame.predictors, strict=True)
        if isinstance(column, Factor)
        and len(column.levels)
        > np.clip(column.counts.sum() / _THIN_ROWS, _FEW_LEVELS, _MOST_LEVELS)
    ]
