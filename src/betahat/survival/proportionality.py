"""The score test for effects that change with time (Grambsch and Therneau 1994)."""

from typing import Literal, TypeAlias

import numpy as np
import polars as pl
from scipy.special import chdtrc

from betahat.formula.frame import Frame
from betahat.inference.tables import score_test
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.survival.partial_likelihood import PartialLikelihood, RiskPoint
from betahat.survival.risk_sets import RiskSets

TimeTransform: TypeAlias = Literal["km", "rank", "identity", "log"]
# Of a direction's information, once the constant effects are allowed for.
_LEAST_INFORMATION = 1e-10


def transformed_times(y: Floats, times: Floats, transform: TimeTransform) -> Floats:
    """`y` has the columns of `Surv`. "km" is the share that has failed just before each time."""
    if transform == "identity":
        return times
    if transform == "log":
        if not y[y[:, 1] > 0, 0].all():
            raise DataError("An event at time zero has no logarithm. Use another transform.")
        return np.log(np.where(times > 0, times, 1))
    sets, ones = RiskSets.of(y), np.ones(len(y))
    if transform == "rank":
        counts = sets.exiting(ones)
        values = np.cumsum(counts) - (counts - 1) / 2
    else:
        failing = sets.exiting(y[:, 1]) / np.maximum(sets.at_risk(ones), 1)
        values = 1 - np.cumprod(np.append(1, 1 - failing[:-1]))
    return values[np.searchsorted(sets.times, times, side="right") - 1]


def proportionality_tests(
    frame: Frame,
    likelihood: PartialLikelihood,
    point: RiskPoint,
    kept: Ints,
    transform: TimeTransform,
) -> pl.DataFrame:
    """Each coefficient gains a slope on the transformed time, and those of a term are tested."""
    if not len(kept):
        raise DataError("The model has no coefficient whose effect could change with time.")
    times = transformed_times(frame.y, likelihood.sets.times, transform)
    times, means = times - times.min(), likelihood.set_means(point)
    powers = [likelihood.score_and_information(point, means, times**k) for k in range(3)]
    plain, mixed, slopes = (information[np.ix_(kept, kept)] for _, information in powers)
    scale = np.sqrt(slopes.diagonal().clip(np.finfo(float).tiny))
    information = (slopes - mixed @ np.linalg.solve(plain, mixed)) / scale / scale[:, None]
    score, terms = powers[1][0][kept] / scale, frame.blueprint.layout.assign[kept]
    groups = [(frame.blueprint.term_labels[term - 1], terms == term) for term in np.unique(terms)]
    rows = []
    for name, columns in [*groups, ("GLOBAL", terms > 0)]:
        statistic, df = score_test(
            score[columns], information[columns][:, columns], _LEAST_INFORMATION
        )
        rows.append((name, statistic, df, float(chdtrc(df, statistic)) if df else None))
    return pl.DataFrame(rows, ["term", "statistic", "df", "p_value"], orient="row")
