"""What a basis must know of its covariates, from one pass that gives the same in any order."""

from dataclasses import dataclass

import numpy as np

from betahat.runtime.arrays import Array, Floats
from betahat.smooth.thin_plate import MOST_KNOTS

# Of one covariate. The quantiles of a sample this large stand for those of all its values.
_MOST_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Covariates:
    # A row for each covariate. One covariate's values are sorted, and include its extremes.
    distinct: Floats
    lows: Floats
    highs: Floats
    count: int
    means: Floats
    # The sums of squares about the means.
    squares: Floats

    @classmethod
    def of(cls, columns: list[Floats]) -> "Covariates":
        points = np.array(columns)
        lows, highs, means = points.min(axis=1), points.max(axis=1), points.mean(axis=1)
        distinct = _distinct(points)
        points -= means[:, None]
        squares = np.einsum("ij,ij->i", points, points)
        return cls(distinct, lows, highs, points.shape[1], means, squares)

    def __add__(self, other: "Covariates") -> "Covariates":
        count, gap = self.count + other.count, other.means - self.means
        return Covariates(
            _distinct(np.hstack([self.distinct, other.distinct])),
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
            count,
            self.means + gap * (other.count / count),
            self.squares + other.squares + gap**2 * (self.count * other.count / count),
        )

    @property
    def spreads(self) -> Floats:
        return np.sqrt(self.squares / self.count)


def _distinct(points: Floats) -> Floats:
    """Of too many, those with the least hashes: a random sample that blocks of rows agree on."""
    if len(points) > 1:
        return points[:, np.unique(_hashes(points), return_index=True)[1][:MOST_KNOTS]]
    values = np.sort(points[0])
    values = values[np.append(True, values[1:] != values[:-1])]
    if len(values) > _MOST_VALUES:
        hashes = _hashes(values[None])
        hashes[[0, -1]] = 0
        values = values[hashes < np.partition(hashes, _MOST_VALUES)[_MOST_VALUES]]
    return values[None]


def _hashes(points: Floats) -> Array:
    """By the mixing function of SplitMix64 (Steele, Lea and Flood 2014)."""
    hashes = np.zeros(points.shape[1], dtype=np.uint64)
    for values in points + 0.0:  # The sum makes one zero of the two.
        hashes += values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for places, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            hashes ^= hashes >> np.uint64(places)
            hashes *= np.uint64(factor)
    return hashes
