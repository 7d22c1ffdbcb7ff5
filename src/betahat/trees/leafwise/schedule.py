"""How the trees of a small table differ from one another, and from round to round.

Few rows are predicted best by many weak and unlike trees. Most get only a few thresholds, which
smooths the sum as the random ones of Geurts, Ernst and Wehenkel (2006) do. Shallow trees find small
effects, and deep ones the interactions of the predictors that have proved strong.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.trees.leafwise.planning import TreeOptions
from betahat.trees.search.binning import KEYS, Binned


class TreeKind(NamedTuple):
    # None for the deepest.
    depth: int | None
    # Whether it searches all the bins, as a jump in the response needs.
    fine: bool
    symmetric: bool


_CYCLE = (
    TreeKind(None, fine=False, symmetric=True),
    TreeKind(4, fine=False, symmetric=True),
    TreeKind(None, fine=True, symmetric=False),
    TreeKind(4, fine=False, symmetric=True),
    TreeKind(None, fine=True, symmetric=True),
    TreeKind(4, fine=False, symmetric=True),
)
# Prime to the cycle's length, so that each kind of tree meets each coarse binning.
PHASES, _COARSE_BINS = 7, 6
# The learning rate grows by its first value in so many rounds, up to this multiple of it.
_ROUNDS_TO_DOUBLE, _MOST_GROWTH = 20, 4
# Until then the gains say too little of the features.
_EVEN_ROUNDS = 5
# A feature is strong if its gain is this share of the average one's.
_STRONG_GAIN = 0.3
_LEAST_CHANCE, _MOST_CHANCE = 0.1, 0.85


@dataclass(frozen=True)
class Schedule:
    """What may vary. An option that the user sets does not."""

    bins: bool
    depth: bool
    learning_rate: bool
    features: bool
    # None if it varies.
    symmetric: bool | None

    def kind(self, step: int) -> TreeKind:
        depth, fine, symmetric = _CYCLE[step % len(_CYCLE)]
        symmetric = symmetric if self.symmetric is None else self.symmetric
        return TreeKind(depth if self.depth else None, fine or not self.bins, symmetric)

    def options(self, first: TreeOptions, kind: TreeKind, rounds: int) -> TreeOptions:
        """After so many rounds. Late ones change little, and can afford longer steps."""
        growth = min(1 + rounds / _ROUNDS_TO_DOUBLE, _MOST_GROWTH) if self.learning_rate else 1
        depth = kind.depth or first.max_depth
        return first._replace(max_depth=depth, learning_rate=first.learning_rate * growth)

    def draws_by_gain(self, kind: TreeKind, rounds: int) -> bool:
        return self.features and kind.depth is None and rounds > _EVEN_ROUNDS


def feature_chances(gains: Floats, loss: float, first_loss: float) -> Floats:
    """Each one's chance to be offered to a tree, from the gains and the training loss so far.

    A feature is also strong if it has explained as much as is left to explain.
    """
    strong = _STRONG_GAIN / len(gains)
    if loss < strong * (first_loss - loss):
        strong = loss / (first_loss - loss)
    least = max(strong * gains.sum(), np.finfo(np.float64).tiny)
    return np.maximum(np.minimum(gains, _MOST_CHANCE * least) / least, _LEAST_CHANCE)


def coarsened(binned: Binned, phase: int) -> Binned:
    """With each number's bins merged into a few runs, which start elsewhere in each phase."""
    sizes = binned.sizes[:, None]
    runs = np.where(binned.nominal[:, None], 1, np.maximum((sizes - 1) // _COARSE_BINS, 1))
    # Irrational strides spread the starts evenly over the phases and the features.
    starts = ((0.618 * phase + 0.414 * np.arange(len(runs))[:, None]) % 1 * runs).astype(np.int64)
    merged = ((np.arange(KEYS) + starts + runs - 1) // runs).astype(np.uint8)
    # Key 0 stays alone, for the missing values.
    merged[:, 0] = 0
    bins = np.empty_like(binned.bins)
    for feature, keys in enumerate(binned.bins):
        bins[feature] = merged[feature].take(keys)
    firsts = (np.arange(2 * _COARSE_BINS + 2) - 1) * runs - starts + 1
    lasts = np.minimum(firsts + runs, sizes) - 1
    return binned._replace(
        bins=bins,
        sizes=((sizes - 2 + starts) // runs + 2).ravel(),
        lows=np.take_along_axis(binned.lows, firsts.clip(1, KEYS - 1), axis=1),
        highs=np.take_along_axis(binned.highs, lasts.clip(0, KEYS - 1), axis=1),
    )
