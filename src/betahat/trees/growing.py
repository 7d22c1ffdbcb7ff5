"""Running the depth-first grower: its memory, its pauses and its result."""

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.formula.design import require_room
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.intrinsics import aligned_zeros
from betahat.runtime.threads import check_cancelled
from betahat.trees import cart
from betahat.trees.binned_cuts import FEW_ROWS, Bins
from betahat.trees.binning import KEYS, Binned
from betahat.trees.cart import Rule, Target, Work
from betahat.trees.choosing import Candidates
from betahat.trees.nodes import Ensemble, Nodes, pure_shares
from betahat.trees.partition import SORTING_ROOM
from betahat.trees.splits import FIRST_CLASS, Search

UNLIMITED_DEPTH = 2**31
_WIDEST_SPAN = 1e100


def as_target(response: Column, weights: Floats | None = None) -> Target:
    values = response.codes if isinstance(response, Factor) else response.ravel()
    span = float(values.max()) - float(values.min())
    if span and not 1 / _WIDEST_SPAN < span < _WIDEST_SPAN:
        raise DataError(
            f"The numbers to predict span {span:.3g}, whose square a float cannot safely hold. "
            "Change their units."
        )
    return Target(
        response=np.array(values, dtype=np.float64),
        weights=np.zeros(0) if weights is None else np.array(weights),
        classes=len(response.levels) if isinstance(response, Factor) else 0,
        labels=np.zeros(0, dtype=np.int32),
    )


def grow_trees(
    binned: Binned, target: Target, rule: Rule, samples: Codes, seeds: Array
) -> tuple[Ensemble, Floats]:
    """A tree per line of `samples`, and each node's gain. Every line draws some row."""
    trees, height = samples.shape
    rule = rule._replace(mtry=min(rule.mtry, len(binned.varied)))
    classes, capacity = max(target.classes, 1), 2 * int(np.count_nonzero(samples))
    # Sharpening a cut adds a key at either end.
    keys = 3 + int(max(binned.sizes.max(initial=0), binned.first_ranks.max(initial=0)))
    stride = FIRST_CLASS + (classes + 3 if classes > 2 or rule.entropy else 0)
    require_room(keys, stride)
    work = Work(
        cursor=np.zeros(5, dtype=np.int64),
        rows=np.empty(height + 1, dtype=np.uint32),
        spare=np.empty(height, dtype=np.uint32),
        stack=np.empty((height + 1, 4), dtype=np.int64),
        candidates=Candidates(
            features=np.empty_like(binned.varied),
            deferred=np.empty_like(binned.varied),
            best_order=np.empty(keys, dtype=np.uint32),
        ),
        class_slots=np.full(classes, -1, dtype=np.int64),
        slot_classes=np.empty(classes, dtype=np.int64),
        starts=np.empty(trees + 1, dtype=np.int64),
        gains=np.empty(capacity),
    )
    bins = Bins(
        pairs=np.empty(height, dtype=np.int64),
        sums=aligned_zeros(KEYS, np.int64),
        running=aligned_zeros(2 * KEYS, np.int64).reshape(2, -1),
        keys=aligned_zeros(4 * FEW_ROWS, np.int64).reshape(2, -1),
    )
    search = Search(
        amounts=aligned_zeros(4 * height),
        keys=np.empty(height, dtype=np.uint32),
        slots=np.empty(height, dtype=np.uint32),
        tallies=aligned_zeros(keys * stride),
        marks=np.zeros(keys // 64 + 1, dtype=np.int64),
        order=np.zeros(SORTING_ROOM * keys, dtype=np.uint32),
        scores=np.empty(SORTING_ROOM * keys),
        by_class=np.zeros((3, classes)),
    )
    shares = pure_shares(target.classes)
    work.cursor[cart.SHARE_LINES] = len(shares)
    out = Nodes(
        children=np.empty(capacity, dtype=np.int32),
        codes=np.empty(capacity, dtype=np.int32),
        values=np.empty(capacity),
        subsets=np.empty(keys + height, dtype=np.uint8),
        shares=_with_room(shares, 256),
    )
    while not cart.grow(binned, target, rule, samples, seeds, work, bins, search, out):
        check_cancelled()
        out = out._replace(
            subsets=_with_room(out.subsets, work.cursor[cart.SUBSET_BYTES] + keys),
            shares=_with_room(out.shares, work.cursor[cart.SHARE_LINES] + 1),
        )
    used = work.cursor[cart.NODES]
    grown = Ensemble(
        starts=work.starts,
        children=out.children[:used].copy(),
        codes=out.codes[:used].copy(),
        values=out.values[:used].copy(),
        subsets=out.subsets[: work.cursor[cart.SUBSET_BYTES]].copy(),
        shares=out.shares[: work.cursor[cart.SHARE_LINES]].copy(),
    )
    return grown, work.gains[:used]


def _with_room(array: Array, needed: int) -> Array:
    if len(array) >= needed:
        return array
    larger = np.zeros((4 * needed, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    return larger
