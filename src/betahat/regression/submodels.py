"""A glm fitted again near a fit that is known: without some columns, or without some rows.

The known fit's information is close to each submodel's, so it preconditions L-BFGS, and most
submodels need no Gram matrix of their own. One pass over the rows serves a step of them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.numerics.lbfgs import Minimum, lbfgs, minimise
from betahat.numerics.triangular import invert_upper
from betahat.regression.families import Family
from betahat.regression.irls import IRLS, working
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import row_ranges

_IRLS_TOLERANCE = 1e-11
# What a Gram matrix costs, in passes for a score.
_INFORMATION_COST = 6
_BLOCK_VALUES = 1 << 15
# In the bases of the submodels that are fitted together.
_BASIS_VALUES = 1 << 24


class Submodel(NamedTuple):
    """The coefficients `origin + basis @ position`, for the shifted design.

    The information in these coordinates should be near the identity.
    """

    origin: Floats
    basis: Floats
    start: Floats
    # Which of the rows it is fitted to; None for all.
    in_training: Bools | None = None

    @classmethod
    def near(cls, coefficients: Floats, gram: Floats, columns: Ints) -> "Submodel | None":
        """Of these columns, from one IRLS step whose normal equations at `coefficients` are `gram`.

        None if that matrix is singular.
        """
        r, failed = (
            lapack.dpotrf(gram[columns[:, None], columns]) if len(columns) else (gram[:0, :0], 0)
        )
        if failed:
            return None
        basis = np.zeros((len(coefficients), len(columns)))
        basis[columns] = invert_upper(r)
        start = (gram[:-1, :-1] @ coefficients + gram[-1, :-1]) @ basis
        return cls(np.zeros(len(coefficients)), basis, start)

    def at(self, position: Floats) -> Floats:
        return self.origin + self.basis @ position


def fit_submodels(
    rows: Rows,
    family: Family,
    submodels: Sequence[Submodel],
    tolerance: float,
    *,
    is_regular: bool = True,
    max_iterations: int = 200,
) -> list[Minimum]:
    """Until less than `tolerance` of each deviance is left to gain. Positions are coefficients.

    Unless the known fit `is_regular`, its information is no guide, and the steps are Newton's.
    """

    def evaluate(numbers: list[int], positions: list[Floats]) -> Iterator[tuple[float, Floats]]:
        chosen = [submodels[number] for number in numbers]
        at = np.array(
            [model.at(position) for model, position in zip(chosen, positions, strict=True)]
        )
        masks = [model.in_training for model in chosen if model.in_training is not None]
        deviances, scores = rows.total(partial(deviances_and_scores, family, at, masks))
        for model, deviance, score in zip(chosen, deviances.tolist(), scores, strict=True):
            yield deviance, score @ model.basis

    def information(model: Submodel, position: Floats) -> Floats:
        (gram,) = rows.total(partial(working_gram, family, model.at(position), model.in_training))
        return model.basis.T @ gram[:-1, :-1] @ model.basis

    cost = _INFORMATION_COST * is_regular
    searches = [
        lbfgs(model.start, partial(information, model), cost, tolerance, max_iterations)
        for model in submodels
    ]
    with np.errstate(invalid="ignore", over="ignore"):
        minima = zip(submodels, minimise(searches, evaluate), strict=True)
    return [found._replace(position=model.at(found.position)) for model, found in minima]


def fit_column_subsets(
    rows: Rows, family: Family, near: Floats | None, subsets: Sequence[Ints], tolerance: float
) -> list[tuple[float, Floats | None]]:
    """The least deviance over each set of columns, and its coefficients.

    `near` is a regular fit, if there is one. A set that does not converge from there gets IRLS.
    """
    results: dict[int, tuple[float, Floats | None]] = {}
    if near is not None:
        (gram,) = rows.total(partial(working_gram, family, near, None))
        for part in row_ranges(len(subsets), _BASIS_VALUES // len(gram) ** 2):
            models = {at: m for at in range(*part) if (m := Submodel.near(near, gram, subsets[at]))}
            minima = fit_submodels(rows, family, list(models.values()), tolerance)
            for at, found in zip(models, minima, strict=True):
                if found.converged and found.flat_factor is None:
                    results[at] = found.deviance, found.position
    return [results.get(at) or fit_by_irls(rows, family, own) for at, own in enumerate(subsets)]


def fit_by_irls(rows: Rows, family: Family, columns: Ints) -> tuple[float, Floats | None]:
    """From the family's own start. Infinite if no coefficients keep the means in range."""
    try:
        with np.errstate(all="ignore"):
            found = IRLS(rows, family, _IRLS_TOLERANCE, columns).fit()
    except DataError:
        return np.inf, None
    return found.deviance, found.coefficients


@np.errstate(all="ignore")
def deviances_and_scores(
    family: Family, coefficients: Floats, masks: list[Bools], batch: Batch
) -> tuple[Floats, Floats]:
    """For each row of coefficients, on the rows of its mask if there are masks."""
    deviances, scores = np.zeros(len(coefficients)), np.zeros(coefficients.shape)
    for part in row_ranges(len(batch.y), max(512, _BLOCK_VALUES // len(coefficients))):
        block = batch.rows(*part)
        means = family.means(coefficients, block)
        if masks:
            block = _masked(block, masks)
        deviances += family.deviance(block, means)
        scores += block.design.cross(family.scores(block, means).T).T
    return deviances, scores


@np.errstate(all="ignore")
def working_gram(
    family: Family, coefficients: Floats, mask: Bools | None, batch: Batch
) -> tuple[Floats]:
    """The information, bordered by the score."""
    means = family.means(coefficients, batch)
    weights, residuals = working(family, batch if mask is None else _masked(batch, [mask]), means)
    return (batch.design.gram(weights.ravel(), residuals),)


def _masked(batch: Batch, masks: list[Bools]) -> Batch:
    """With a row of weights for each mask. The rows must be in memory."""
    rows = slice(batch.design.start, batch.design.start + len(batch.y))
    return replace(batch, weights=batch.weighted(np.array([mask[rows] for mask in masks], float)))
