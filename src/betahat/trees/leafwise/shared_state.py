"""What the threads that grow one boosting tree share.

Rows and features are each cut into shards, one for each thread that may help.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints, aligned
from betahat.runtime.intrinsics import index
from betahat.runtime.kernel import helper
from betahat.runtime.limits import require_room
from betahat.trees.leafwise.histograms import HistogramLayout
from betahat.trees.nodes import Nodes, pure_shares
from betahat.trees.search.eights import LANES

# The entries of `SharedState.signals`, a cache line apart: the steps done, or -1 once the tree is;
# the shards done in all steps; and for each shard, the last step in which it was claimed.
STEPS_DONE, SHARDS_DONE, FIRST_CLAIM = 0, 8, 16
# In-bag rows are counted into the histograms. The others only get their scores.
IN_BAG, OUT_OF_BAG = 0, 1
# Each leaf keeps its histogram, unless that takes more entries than this and than twice the table.
_MOST_ENTRIES = 2_000_000

_PROGRESS = np.dtype(
    [
        ("step", "i8"),
        ("leaves", "i8"),
        # The leaf that was split last. It is now the left child, and the last leaf is the right.
        ("parent", "i8"),
        # The same two, by their counted rows.
        ("smaller", "i8"),
        ("larger", "i8"),
        # The monotone constraint on the last split.
        ("direction", "i8"),
        # The last split's range of the output's subsets.
        ("first_byte", "i8"),
        ("subset_bytes", "i8"),
    ]
)
# Its place in the output, its depth, its counted rows, their packed sum, and its histogram's line;
# then its step, in units, and the bounds that monotone constraints put on that.
_LEAF = np.dtype(
    [(name, "i8") for name in ("node", "depth", "rows", "total", "histogram")]
    + [(name, "f8") for name in ("step", "lowest", "highest")]
)
# A feature, and the fields of `histograms.LeafCut`.
_CUT = np.dtype(
    [
        ("feature", "i8"),
        ("merit", "f8"),
        ("last_left", "i8"),
        ("missing_right", "i8"),
        ("left", "i8"),
    ]
)
_RANGE = np.dtype([("start", "i8"), ("stop", "i8")])


class SharedState(NamedTuple):
    """The first two are all zero when a tree begins."""

    signals: Ints
    # One record.
    progress: Array
    # By leaf: its record, its best cut on each drawn feature, the cut chosen for it, and by shard
    # and kind of row its range of `rows`.
    leaves: Array
    candidates: Array
    cuts: Array
    ranges: Array
    rows: Array
    spare: Array
    # One for each leaf. A wide table has just one, into which a leaf is counted again at each use.
    histograms: Ints
    # By node.
    gains: Floats


class Shards(NamedTuple):
    """An array row for each shard."""

    # The packed sum of its rows, and the sums by key of those that it counted last.
    totals: Ints
    sums: Ints
    # Room to put a factor's levels in order.
    order: Array
    scores: Floats
    running: Ints


def new_shared_state(
    layouts: list[HistogramLayout], leaves: int, shards: int
) -> tuple[SharedState, Shards, Nodes]:
    """Memory for one tree at a time, on any of these layouts of the same features."""
    layout, sizes = layouts[0], np.max([np.diff(each.bounds) for each in layouts], axis=0)
    height, keys = len(layout.words), int(sizes.max(initial=0)) + LANES
    recounts = leaves * sizes.sum() > max(_MOST_ENTRIES, 2 * height * len(sizes)) and not len(
        layout.wide
    )
    require_room(1 if recounts else leaves + shards, layout.length)
    shared = SharedState(
        signals=aligned(FIRST_CLAIM + shards, dtype=np.int64),
        progress=np.zeros(1, dtype=_PROGRESS),
        leaves=np.zeros(leaves, dtype=_LEAF),
        candidates=np.zeros((leaves, len(layout.offsets)), dtype=_CUT),
        cuts=np.zeros(leaves, dtype=_CUT),
        ranges=np.zeros((leaves, shards, 2), dtype=_RANGE),
        rows=np.empty(height, dtype=np.uint32),
        spare=np.empty(height, dtype=np.uint32),
        histograms=aligned(1 if recounts else leaves, sizes.sum(), dtype=np.int64),
        gains=np.zeros(2 * leaves),
    )
    by_shard = Shards(
        totals=np.zeros(shards, dtype=np.int64),
        sums=aligned(shards, 0 if recounts else layout.length, dtype=np.int64),
        order=np.empty((shards, keys), dtype=np.uint32),
        scores=np.empty((shards, keys)),
        running=aligned(shards, keys, dtype=np.int64),
    )
    out = Nodes(
        children=np.empty(2 * leaves, dtype=np.int32),
        codes=np.empty(2 * leaves, dtype=np.int32),
        values=np.empty(2 * leaves),
        subsets=np.empty(leaves * (keys // 8), dtype=np.uint8),
        shares=pure_shares(0),
    )
    return shared, by_shard, out


@helper
def recount(keys: Array, pairs: Ints, shared: SharedState, leaf: int, running: Ints) -> None:
    """Make a leaf's running sums on one feature from its rows."""
    for key in range(len(running)):
        running[key] = 0
    for shard in range(shared.ranges.shape[1]):
        own = shared.ranges[leaf, shard, IN_BAG]
        for at in range(index(own.start), index(own.stop)):
            running[keys[shared.rows[at]]] += pairs[shared.rows[at]]
    total = 0
    for key in range(len(running)):
        running[key] = total = total + running[key]


@helper
def add_to_scores(scores: Floats, shared: SharedState, leaf: int, shard: int, value: float) -> None:
    for kind in range(2):
        own = shared.ranges[leaf, shard, kind]
        rows = shared.rows[own.start : own.stop]
        for at in range(len(rows)):
            scores[rows[at]] += value
