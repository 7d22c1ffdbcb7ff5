"""Reading a forest's options about which rows each tree draws."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from betahat.data.factor import Factor, Level, as_factor, level_name
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Codes, Ints
from betahat.runtime.errors import DataError, OptionError, counted, listing, suggestion
from betahat.trees.bagging import Strata

_MOST_DRAWS = 2**31 - 1
# Fewer positions than this may all be small by chance.
_POSITIONS_TO_JUDGE = 20
# A number of rows; as a float of up to 1.0, a share of them.
Size: TypeAlias = int | float
SampleSize: TypeAlias = Size | Mapping[Level, Size] | Sequence[Size]


def check_sizes(sample_size: SampleSize) -> None:
    sizes = list(sample_size.values()) if isinstance(sample_size, Mapping) else sample_size
    for size in sizes if isinstance(sizes, Sequence) else [sizes]:
        if not 0 < size <= _MOST_DRAWS or (size > 1 and size % 1):
            raise OptionError(
                "sample_size takes a whole number of rows from 1, or a share above 0 and up to "
                f"1.0, not {size}."
            )


def as_positions(samples: Any) -> list[Ints]:
    """Each tree's row positions, from lists, ranges, series or the lines of a matrix."""
    try:
        lines = [np.asarray(sample, dtype=np.float64) for sample in samples]
    except (TypeError, ValueError, OverflowError):
        lines = []
    if not lines or not all(
        line.ndim == 1 and ((line == np.round(line)) & (abs(line) < 2**53)).all() for line in lines
    ):
        raise OptionError(
            "samples needs a list of row positions (whole numbers, from 0) for each tree, as "
            "[[0, 0, 2], [1, 2, 2]]."
        )
    return [line.astype(np.int64) for line in lines]


def plan_strata(frame: Frame, sample_size: SampleSize | None, strata: str | None) -> Strata:
    """Rows are drawn with replacement, and in proportion to their weights."""
    rows = np.arange(frame.height) if frame.weights is None else np.flatnonzero(frame.weights)
    per_stratum = isinstance(sample_size, Mapping | Sequence)
    if strata is None and not per_stratum:
        counts = np.array([len(rows)])
    else:
        groups = _strata(frame, strata)[rows]
        rows, counts = rows[np.argsort(groups.codes, kind="stable")], groups.counts
    if isinstance(sample_size, Mapping | Sequence):
        asked = _by_level(sample_size, groups, frame.table.resampled)
        sizes = np.array([_draws(*pair) for pair in zip(asked, counts, strict=True)]) * (counts > 0)
    else:
        total = len(rows) if sample_size is None else _draws(sample_size, len(rows))
        sizes = np.diff(np.round(np.cumsum(counts) * (total / len(rows))), prepend=0)
    cumulative = (
        np.zeros(0) if frame.weights is None else np.append(0, frame.weights[rows].cumsum())
    )
    return Strata(rows, np.cumsum([0, *counts]), sizes.astype(np.int64), cumulative)


def _draws(size: Size, available: int) -> int:
    is_share = isinstance(size, float) and size <= 1
    return max(1, round(size * available)) if is_share else int(size)


def _strata(frame: Frame, name: str | None) -> Factor:
    if name is None:
        if not isinstance(frame.response, Factor):
            raise OptionError("With a numeric response, several sample sizes need strata=.")
        return frame.response
    groups = as_factor(frame.table.column(name))[frame.rows]
    if groups.has_missing:
        row = frame.table.row_number(frame.rows[np.argmin(groups.codes)])
        raise DataError(f"'{name}' gives the strata, but is missing in row {row:,}.")
    return groups if frame.table.resampled else groups.without_unused()


def _by_level(
    sizes: Mapping[Level, float] | Sequence[float], groups: Factor, lenient: bool
) -> list[float]:
    if not isinstance(sizes, Mapping):
        if len(sizes) != len(groups.levels):
            raise OptionError(
                f"sample_size has {counted(len(sizes), 'size')}, but needs one for each of: "
                f"{listing(groups.names)}. A dict from these to sizes also works."
            )
        return list(sizes)
    named = {level_name(level): size for level, size in sizes.items()}
    for name in named:
        if name not in groups.names and not lenient:
            raise OptionError(
                f"sample_size names '{name}', which is no stratum. {suggestion(name, groups.names)}"
            )
    present = (name for name, count in zip(groups.names, groups.counts, strict=True) if count)
    if absent := [name for name in present if name not in named]:
        raise OptionError(f"sample_size gives no size for: {listing(absent)}.")
    return [named.get(name, 1) for name in groups.names]


def given_counts(samples: Sequence[Ints], frame: Frame) -> Codes:
    """From each tree's row positions in the table, how often it draws each of the frame's rows."""
    height = frame.table.height
    if frame.table.resampled:
        raise OptionError(
            "samples names rows of the whole table, so it cannot be used inside a resampling loop."
        )
    if len(samples) * height >= _POSITIONS_TO_JUDGE and all(
        len(positions) == height > 4 and 0 < positions.sum() <= height for positions in samples
    ):
        raise OptionError(
            "Each sample looks like a count or a flag for each row, but samples holds row "
            "positions. Convert each with np.repeat(np.arange(len(counts)), counts)."
        )
    counts = np.empty((len(samples), frame.height), dtype=np.int32)
    for tree, positions in enumerate(samples):
        if len(positions) and not 0 <= positions.min() <= positions.max() < height:
            raise DataError(
                f"samples holds row positions, from 0 to {height - 1:,}, but sample {tree} has "
                f"{positions.min() if positions.min() < 0 else positions.max():,}."
            )
        counts[tree] = np.bincount(positions, minlength=height)[frame.rows]
    if frame.weights is not None:
        counts *= frame.weights > 0
    if not counts.any(axis=1).all():
        raise DataError(f"Sample {np.argmin(counts.any(axis=1))} has no row that can be used.")
    return counts
