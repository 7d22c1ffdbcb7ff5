"""The distinct training rows, in an order that the data's layout does not affect.

An iterative solver's path depends on the order of the rows. This order looks random, but follows
from the standardised values alone: not from the order of rows or columns, nor from their units.
"""

from typing import NamedTuple

import numpy as np

from betahat.formula.frame import Frame
from betahat.neighbors.encoding import Moments, Space, moments
from betahat.neighbors.repeats import Repeats, find_repeats
from betahat.runtime.arrays import Floats
from betahat.runtime.seeds import generator

# Rows are ranked by their distance from here, where symmetric rows are not equally far.
_OFF_CENTER = 0.37


class Distinct(NamedTuple):
    # A new array, in the columns' own units.
    points: Floats
    responses: Floats
    repeats: Repeats
    moments: Moments


def distinct_rows(space: Space, frame: Frame) -> Distinct:
    points = space.points(frame)
    repeats = find_repeats(points, frame.y)
    ranks = _distances(points, repeats) + _distances(frame.y[:, None], repeats)
    # In float32, the rounding that a change of units brings is lost.
    ranked = np.argsort(ranks.astype(np.float32), kind="stable")
    repeats = repeats.reordered(generator(0, "rows").permutation(ranked))
    points = points.take(repeats.firsts, axis=0)
    return Distinct(points, frame.y[repeats.firsts], repeats, moments(points, repeats.counts))


def _distances(points: Floats, repeats: Repeats) -> Floats:
    mean, sd = moments(points)
    sd = np.where(sd > 0, sd, 1.0)
    standard = points - mean
    standard /= sd
    standard += _OFF_CENTER
    return np.einsum("ij,ij->i", standard, standard)[repeats.firsts]
