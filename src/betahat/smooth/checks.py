"""Checks of a fitted model: the size of each basis, and concurvity (Wood 2017, sections 5.9 and
5.14)."""

import numpy as np
import polars as pl

from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.seeds import generator
from betahat.smooth.passes import Held, total
from betahat.smooth.terms import AdditiveTerms, Smooth, numbers_at

_MOST_ROWS, _SHUFFLES, _NEIGHBORS = 5000, 400, 3


def residual_pattern(smooth: Smooth, frame: Frame, residuals: Floats) -> tuple[float, float]:
    """The variance between neighbours' residuals as a share of all, and how often shuffled
    residuals give as little. NaN for random effects."""
    if not smooth.margins:
        return np.nan, np.nan
    stream = generator(0, "k check")
    rows = np.sort(stream.permutation(frame.height)[:_MOST_ROWS])
    points = np.column_stack(numbers_at(frame.take(rows), smooth.covariates))
    if len(smooth.margins) > 1:
        points /= smooth.limits[1] - smooth.limits[0]
    (first, second), residuals = _neighbors(points), residuals[rows]

    def differenced(values: Floats) -> float:
        return float(np.mean((values[first] - values[second]) ** 2) / 2)

    observed = differenced(residuals)
    shuffled = np.array([differenced(stream.permutation(residuals)) for _ in range(_SHUFFLES)])
    return observed / (np.mean(residuals**2) or np.nan), float(np.mean(shuffled < observed))


def _neighbors(points: Floats) -> tuple[Ints, Ints]:
    if points.shape[1] == 1:
        order = np.argsort(points[:, 0], kind="stable")
        return order[:-1], order[1:]
    from scipy.spatial import KDTree

    nearest = np.ravel(KDTree(points).query(points, _NEIGHBORS + 1)[1])
    own = np.repeat(np.arange(len(points)), _NEIGHBORS + 1)
    return own[own != nearest], nearest[own != nearest]


def concurvity(terms: AdditiveTerms, frame: Frame, coefficients: Floats) -> pl.DataFrame:
    shift = np.zeros(terms.layout.width)
    shift[: frame.design.width] = frame.design.centering()
    (gram,) = total(Held([frame]), lambda part: (terms.design(part).shifted(shift).gram(),))
    rows = []
    for smooth, span in zip(terms.smooths, terms.spans, strict=True):
        others = np.delete(np.arange(len(gram)), span)
        explained = _whitening(gram[np.ix_(others, others)]) @ gram[others, span]
        shares = np.linalg.svdvals(explained @ _whitening(gram[span, span]).T) ** 2
        own = coefficients[span]
        observed = np.square(explained @ own).sum() / (own @ gram[span, span] @ own or np.nan)
        rows.append((smooth.name, min(shares.max(initial=0), 1.0), min(observed, 1.0)))
    schema = {"term": pl.String, "worst": pl.Float64, "observed": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _whitening(gram: Floats) -> Floats:
    """As rows, the mixtures of the columns that are an orthonormal basis of their span."""
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    is_kept = values > 1e-12 * values.max(initial=0)
    return (vectors[:, is_kept] / np.sqrt(values[is_kept])).T / lengths
