"""Running the depth-first grower: its memory, its pauses and its result."""

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.runtime.arrays import Array, Codes, Floats, Ints, aligned
from betahat.runtime.errors import DataError
from betahat.runtime.limits import require_room
from betahat.runtime.threads import check_cancelled
from betahat.trees.depthwise import grower
from betahat.trees.depthwise.binned_cuts import FEW_ROWS, GROUP, Bins
from betahat.trees.depthwise.choosing import SplitCandidates
from betahat.trees.depthwise.grower import Work
from betahat.trees.depthwise.node import (
    FIRST_CLASS,
    SLOT,
    GrowthRule,
    SplitScratch,
    TreeResponse,
)
from betahat.trees.nodes import Ensemble, Nodes, pure_shares
from betahat.trees.search.binning import KEYS, Binned

UNLIMITED_DEPTH = 2**31 - 1
_WIDEST_SPAN = 1e100


def as_target(response: Column, weights: Floats | None = None) -> TreeResponse:
    values = response.codes if isinstance(response, Factor) else response.ravel()
    span = float(values.max()) - float(values.min())
    if span and not 1 / _WIDEST_SPAN < span < _WIDEST_SPAN:
        raise DataError(
            f"The numbers to predict span {span:.3g}, whose square a float cannot safely hold. "
            "Change their units."
        )
    classes = len(response.levels) if isinstance(response, Factor) else 0
    # Each thread takes several copies of `pure_shares`.
    require_room_for_classes(8 * classes, classes)
    return TreeResponse(
        response=np.array(values, dtype=np.float64),
        weights=np.zeros(0) if weights is None else np.array(weights),
        classes=classes,
    )


def require_room_for_classes(lines: int, classes: int) -> None:
    try:
        require_room(lines, classes)
    except DataError as error:
        raise DataError(f"The response's {classes:,} classes are too many. {error}") from None


def grow_trees(
    binned: Binned, target: TreeResponse, rule: GrowthRule, samples: Codes, seeds: Array
) -> tuple[Ensemble, Floats]:
    """A tree per row of `samples`, and each node's gain. Every line draws some row."""
    trees = len(samples)
    rule = rule._replace(mtry=min(rule.mtry, len(binned.varied)))
    # The most rows in a tree, and the most leaves.
    rows = int(np.count_nonzero(samples, axis=1).max())
    leaves = min(rows, 1 + int(samples.sum(axis=1).max()) // rule.min_leaf)
    capacity = 2 * leaves * trees
    # Refining a cut among exact values adds a key at either end.
    keys = 3 + int(max(binned.sizes.max(initial=0), binned.first_ranks.max(initial=0)))
    scratch = _scratch(binned, rows, keys, max(target.classes, 1), rule.entropy)
    work = Work(
        progress=np.zeros(1, dtype=grower.PROGRESS),
        stack=np.empty(leaves + 1, dtype=grower.WAITING),
        by_class=_in_order_of_class(target),
        rows=np.empty(rows + 1, dtype=np.uint32),
        spare=np.empty(rows, dtype=np.uint32),
        starts=np.empty(trees + 1, dtype=np.int64),
        gains=np.empty(capacity),
    )
    used, shares = work.progress[0], pure_shares(target.classes)
    used["share_lines"] = len(shares)
    out = Nodes(
        children=np.empty(capacity, dtype=np.int32),
        codes=np.empty(capacity, dtype=np.int32),
        values=np.empty(capacity),
        subsets=np.empty(keys + rows, dtype=np.uint8),
        shares=_with_room(shares, 256),
    )
    while not grower.grow(binned, target, rule, samples, seeds, work, *scratch, out):
        check_cancelled()
        out = out._replace(
            subsets=_with_room(out.subsets, used["subset_bytes"] + keys),
            shares=_with_room(out.shares, used["share_lines"] + 1),
        )
    grown = Ensemble(
        starts=work.starts,
        children=out.children[: used["nodes"]].copy(),
        codes=out.codes[: used["nodes"]].copy(),
        values=out.values[: used["nodes"]].copy(),
        subsets=out.subsets[: used["subset_bytes"]].copy(),
        shares=out.shares[: used["share_lines"]].copy(),
    )
    return grown, work.gains[: used["nodes"]]


def _in_order_of_class(target: TreeResponse) -> Ints:
    if not target.classes:
        return np.arange(len(target.response))
    return np.argsort(target.response.astype(np.min_scalar_type(target.classes)), kind="stable")


def _scratch(
    binned: Binned, rows: int, keys: int, classes: int, entropy: bool
) -> tuple[SplitCandidates, Bins, SplitScratch]:
    stride = FIRST_CLASS + (classes + 3 if classes > 2 or entropy else 0)
    require_room(keys, stride)
    to_sort = int(binned.sizes.max(initial=0))
    candidates = SplitCandidates(
        features=np.empty_like(binned.varied),
        deferred=np.empty_like(binned.varied),
        best_order=np.empty(keys, dtype=np.uint32),
    )
    bins = Bins(
        few_rows=FEW_ROWS,
        groups=np.empty(classes, dtype=GROUP),
        pairs=np.empty(rows, dtype=np.int64),
        sums=aligned(KEYS, dtype=np.int64),
        running=aligned(2, (classes + 1) // 2, KEYS, dtype=np.int64),
        keys=aligned(2, KEYS, dtype=np.int64),
    )
    search = SplitScratch(
        amounts=aligned(rows, FIRST_CLASS),
        keys=np.empty(rows, dtype=np.uint32),
        slots=np.zeros(classes + 2, dtype=SLOT),
        histogram=aligned(keys * stride),
        marks=np.zeros((2, keys // 64 + 1), dtype=np.int64),
        order=np.zeros(max(keys, to_sort), dtype=np.uint32),
        scores=np.empty(to_sort),
        axes=np.empty((2, classes)) if classes > 2 and binned.nominal.any() else None,
    )
    return candidates, bins, search


def _with_room(array: Array, needed: int) -> Array:
    if len(array) >= needed:
        return array
    require_room(2 * needed, array[:1].size)
    larger = np.zeros((2 * needed, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    return larger
