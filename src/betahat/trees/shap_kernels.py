"""Exact path-dependent SHAP values of trees (Lundberg et al. 2020), in time linear in the depth.

For one leaf, let z be the share of the cover that passes a player's splits on its path, and o be 1
if the row passes them, or else 0. The player's value is the leaf's, times o - z, times the integral
over t from 0 to 1 of the other players' factors z + t (o - z) (Owen 1972). That is a polynomial, so
Gauss-Legendre quadrature is exact. Products are shared on the way down a tree and sums on the way
up, as in Yu et al. (2022), and each step serves a tile of rows with vector instructions.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.trees.nodes import FEATURE_SHIFT, Nodes, one_tree
from betahat.trees.routing import Block, step_down

# A node on the way from the root, and the step into it. `earlier` is the depth of the last step by
# the same player, or 0; `share` is of the cover, through all of that player's steps.
STEP = np.dtype(
    [("node", "i8"), ("visited", "i8"), ("player", "i8"), ("earlier", "i8"), ("share", "f8")]
)


class Path(NamedTuple):
    """Scratch space, by depth."""

    steps: Array
    # By row: 1 if it goes right at this node; and 1 if it passed the splits of this step's player.
    goes_right: Floats
    passes: Floats
    # By point of the quadrature and row: the product of the factors down to here; and the sum, over
    # the leaves below, of their values times their products.
    products: Floats
    sums: Floats

    @classmethod
    def empty(cls, depth: int, points: int, rows: int) -> "Path":
        by_row, by_point = np.ones((2, depth + 1, rows)), np.ones((2, depth + 1, points, rows))
        return cls(np.zeros(depth + 1, dtype=STEP), *by_row, *by_point)


@kernel(allocates=False)
def path_sizes(starts: Ints, nodes: Nodes, players: Ints, scratch: Ints, sizes: Ints) -> None:
    """For each tree, its depth and the most players on one path."""
    parents, depths, counts = scratch[0], scratch[1], scratch[2]
    for number in range(len(starts) - 1):
        tree = one_tree(nodes, starts, number)
        parents[0] = depths[0] = counts[0] = 0
        for node in range(len(tree.children)):
            left = tree.children[node]
            if not left:
                continue
            player = players[tree.codes[node] >> FEATURE_SHIFT]
            above, is_new = node, True
            while above and is_new:
                above = parents[above]
                is_new = players[tree.codes[above] >> FEATURE_SHIFT] != player
            for child in range(left, left + 2):
                parents[child], depths[child] = node, depths[node] + 1
                counts[child] = counts[node] + is_new
            sizes[number, 0] = max(sizes[number, 0], depths[left])
            sizes[number, 1] = max(sizes[number, 1], counts[left])


@kernel(reorder=True, allocates=False)
def add_shapley(
    starts: Ints,
    nodes: Nodes,
    trees: Ints,
    covers: Floats,
    leaves: Floats,
    sizes: Floats,
    players: Ints,
    points: Ints,
    rules: Floats,
    block: Block,
    path: Path,
    values: Floats,
) -> None:
    """Add these trees' values, by player and row.

    By node, `leaves` has the values to explain, and `sizes` is 0 where all below are. Tree k needs
    `points[k]` points, and `rules[n]` has the places and the weights of the rule with n.
    """
    steps = path.steps
    for number in trees:
        tree, first, count = one_tree(nodes, starts, number), starts[number], points[number]
        places, weights = rules[count, 0, :count], rules[count, 1, :count]
        steps[0].node, steps[0].visited, steps[0].share = 0, 0, 1.0
        depth = integer(0)
        while depth >= 0:
            step = steps[depth]
            left = integer(tree.children[step.node])
            if not left or step.visited == 2:
                if depth:
                    _credit(path, depth, places, weights, values[step.player])
                depth -= 1
                continue
            if not step.visited:
                _split_rows(tree, block, path, depth, count)
            side, child = step.visited, left + step.visited
            step.visited += 1
            if sizes[first + child]:
                whole = covers[first + step.node]
                fraction = covers[first + child] / whole if whole else 0.5
                depth += 1
                _record_step(path, depth, child, players[tree.codes[step.node] >> FEATURE_SHIFT])
                _pass_rows(path, depth, side, fraction)
                if tree.children[child]:
                    _multiply(path, depth, places, fraction, 1.0, path.products[depth])
                else:
                    _multiply(
                        path, depth, places, fraction, leaves[first + child], path.sums[depth]
                    )


@helper(reorder=True)
def _split_rows(tree: Nodes, block: Block, path: Path, depth: int, points: int) -> None:
    node, goes_right = path.steps[depth].node, path.goes_right[depth]
    left = tree.children[node]
    for row in range(len(goes_right)):
        goes_right[row] = step_down(tree, block, node, row) != left
    for point in range(points):
        sums = path.sums[depth, point]
        for row in range(len(sums)):
            sums[row] = 0


@helper
def _record_step(path: Path, depth: int, node: int, player: int) -> None:
    step, earlier = path.steps[depth], depth - 1
    while earlier and path.steps[index(earlier)].player != player:
        earlier -= 1
    step.node, step.visited, step.player, step.earlier = node, 0, player, earlier


@helper(reorder=True)
def _pass_rows(path: Path, depth: int, side: int, fraction: float) -> None:
    step = path.steps[depth]
    step.share = path.steps[step.earlier].share * fraction
    passes, passed = path.passes[depth], path.passes[step.earlier]
    goes_right = path.goes_right[depth - 1]
    for row in range(len(passes)):
        passes[row] = passed[row] * (goes_right[row] == float(side))


@helper(reorder=True)
def _multiply(
    path: Path, depth: int, places: Floats, fraction: float, value: float, products: Floats
) -> None:
    """Replace the player's factor: for a row that failed it before, fails it now, or passes."""
    step = path.steps[depth]
    passes, passed = path.passes[depth], path.passes[step.earlier]
    share, before = step.share, path.steps[step.earlier].share
    for point in range(len(places)):
        t, above, below = places[point], path.products[depth - 1, point], products[point]
        scale = value / (before + t * (1 - before))
        failed, fails, gain = value * fraction, scale * share * (1 - t), scale * t
        for row in range(len(below)):
            below[row] = above[row] * (failed + (fails - failed) * passed[row] + gain * passes[row])


@helper(reorder=True)
def _credit(path: Path, depth: int, places: Floats, weights: Floats, values: Floats) -> None:
    """Credit the player with (o - z) over its factor, less what its earlier step will be."""
    step = path.steps[depth]
    passes, passed = path.passes[depth], path.passes[step.earlier]
    share, before = step.share, path.steps[step.earlier].share
    for point in range(len(places)):
        t, weight = places[point], weights[point]
        if_failed = -weight / (1 - t)
        now = weight * (1 - share) / (share + t * (1 - share)) - if_failed
        earlier = weight * (1 - before) / (before + t * (1 - before)) - if_failed
        sums, above = path.sums[depth, point], path.sums[depth - 1, point]
        for row in range(len(sums)):
            values[row] += sums[row] * (now * passes[row] - earlier * passed[row])
            above[row] += sums[row]
