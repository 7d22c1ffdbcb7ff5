"""The score test that a term has the same slopes at every threshold (Peterson and Harrell 1990,
"Partial proportional odds models for ordinal response variables").

It needs no fit of the larger model, whose probabilities can be negative.
"""

import numpy as np
import polars as pl
from scipy import special

from betahat.formula.frame import Frame
from betahat.linear.ordinal.likelihood import RowDerivatives
from betahat.numerics.triangular import ordered_cholesky
from betahat.regression.newton import ALIASING_TOLERANCE
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.limits import require_room


def score_tests(frame: Frame, rows: RowDerivatives, kept: Ints) -> pl.DataFrame:
    """A row for each term, and one for all together."""
    x = frame.design.shifted(frame.design.column_centres()).to_array()[:, kept]
    score, information = _larger_model(np.column_stack([np.ones(len(x)), x]), frame.y, rows)
    terms, labels = frame.blueprint.layout.assign[kept], frame.blueprint.term_labels
    freed = [*(terms == number for number in range(1, len(labels) + 1)), terms > 0]
    tests = [_score_test(score, information, np.append(False, marks)) for marks in freed]
    statistics, df = map(np.array, zip(*tests, strict=True))
    p_values = np.where(df > 0, special.chdtrc(df, statistics), np.nan)
    columns = {"term": [*labels, "GLOBAL"], "statistic": statistics, "df": df, "p_value": p_values}
    return pl.DataFrame(columns)


def _larger_model(x: Floats, y: Floats, rows: RowDerivatives) -> tuple[Floats, Floats]:
    """The score and information where each threshold has its own coefficient for every column."""
    places, width = int(y.max()) + 2, x.shape[1]
    require_room(places * width, places * width)
    score, information = np.zeros((places, width)), np.zeros((places, width, places, width))
    for at in range(places - 1):
        own = np.flatnonzero(y == at)
        block = x[own]
        score[at] += rows.lower[own] @ block
        score[at + 1] += rows.upper[own] @ block
        information[at, :, at] += block.T * rows.lower_curvature[own] @ block
        information[at + 1, :, at + 1] += block.T * rows.upper_curvature[own] @ block
        mixed = block.T * rows.mixed_curvature[own] @ block
        information[at, :, at + 1] = information[at + 1, :, at] = mixed
    return score[1:-1], information[1:-1, :, 1:-1].reshape(2 * [(places - 2) * width])


def _score_test(score: Floats, information: Floats, is_freed: Bools) -> tuple[float, int]:
    """The fitted model's parameters come first, so that the factor leaves what the others add."""
    count, columns = len(score), np.eye(len(is_freed))
    thresholds = np.kron(np.eye(count), columns[:1])
    slopes = np.kron(np.ones(count), columns[1:])
    basis = np.vstack([thresholds, slopes, np.kron(np.eye(count)[1:], columns[is_freed])])
    bordered = np.pad(basis @ information @ basis.T, (0, 1))
    bordered[:-1, -1] = basis @ score.ravel()
    factor, used = ordered_cholesky(bordered, ALIASING_TOLERANCE * bordered.diagonal()[:-1])
    added = factor[used >= len(thresholds) + len(slopes), -1]
    return float(added @ added), len(added)
