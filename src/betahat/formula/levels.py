"""The formula functions that make, reorder or read factors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import polars as pl

from betahat.data.factor import (
    MISSING,
    Factor,
    Level,
    as_factor,
    combinations_of,
    level_name,
    level_names,
    recode,
    text_factor,
)
from betahat.formula.training_rows import Tally
from betahat.formula.values import Memory, UnsuitableError, Value, flag, numbers, scalar, whole
from betahat.runtime import limits
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import suggestion


def to_factor(value: Value) -> Factor:
    return value if isinstance(value, Factor) else as_factor(numbers(value))


def _listed(value: Value) -> list[Level]:
    """The items of a `c(...)`, in order."""
    items = to_factor(value)
    if items.has_missing:
        raise UnsuitableError("levels and labels cannot be missing")
    return [items.levels[code] for code in items.codes]


def factor(
    remember: Memory, x: Value, levels: Any = None, labels: Any = None, *, ordered: Any = None
) -> Factor:
    result = to_factor(x)
    new: Sequence[Level] = ()
    if levels is not None:
        wanted = _listed(levels)
        if len(set(wanted)) < len(wanted):
            raise UnsuitableError("a level is listed twice")
        result = result.with_levels(wanted)
    else:
        result = with_training_levels(remember, result, keep_unused=False)
        new = result.levels[len(remember(lambda: (result.levels, result.ordered))[0]) :]
    if labels is not None:
        result = _relabelled(result, [*_listed(labels), *new])
    is_ordered = result.ordered if ordered is None else flag(ordered, "ordered")
    return replace(result, ordered=is_ordered, declared=True)


def ordered(remember: Memory, x: Value, levels: Any = None, labels: Any = None) -> Factor:
    return factor(remember, x, levels, labels, ordered=True)


def with_training_levels(remember: Memory, x: Factor, *, keep_unused: bool = True) -> Factor:
    def learn() -> tuple[list[Level], bool]:
        seen = remember.tally(x)
        return list((seen if keep_unused else seen.without_unused()).levels), seen.ordered

    levels, is_ordered = remember(learn)
    return replace(_led_by(levels, x), ordered=is_ordered)


def _led_by(levels: Sequence[Level], x: Factor) -> Factor:
    """These levels in this order. Any that training did not see follow them."""
    if x.has_levels(levels):
        return x
    known = set(level_names(levels))
    seen = Tally.of(x).without_unused()
    new = [level for level, name in zip(seen.levels, seen.names, strict=True) if name not in known]
    return x.with_levels([*levels, *new])


def _relabelled(x: Factor, labels: list[Level]) -> Factor:
    if len(labels) != len(x.levels):
        raise UnsuitableError(f"it has {len(labels)} labels for {len(x.levels)} levels")
    position = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    return Factor(recode(x.codes, [position[label] for label in labels]), tuple(position))


def interaction(first: Value, *others: Value) -> Factor:
    """A level for each combination, with the first factor changing fastest."""
    factors = [item for item in (first, *others) if isinstance(item, Factor)]
    if len(factors) <= len(others):
        raise UnsuitableError("it takes factors, so write factor() around numbers")
    sizes = [len(item.levels) for item in factors]
    if math.prod(sizes) > limits.LEVELS:
        raise UnsuitableError(f"it has more than {limits.LEVELS:,} combinations")
    combinations = product(*(item.names for item in reversed(factors)))
    names = tuple(".".join(reversed(parts)) for parts in combinations)
    if len(set(names)) < len(names):
        raise UnsuitableError("two combinations have the same name")
    codes = np.array(np.broadcast_arrays(*(item.codes for item in factors)))
    joined = np.cumprod([1, *sizes[:-1]]) @ codes
    return Factor(np.where((codes < 0).any(axis=0), MISSING, joined).astype(np.int32), names)


def group(first: Value, *others: Value) -> Factor:
    """A level for each combination that occurs, named as in 'a:b'."""
    factors = [to_factor(value) for value in (first, *others)]
    distinct, codes = combinations_of(np.array([item.codes for item in factors]).T)
    is_whole = (distinct >= 0).all(axis=1)
    codes = recode(codes, np.where(is_whole, is_whole.cumsum() - 1, MISSING))
    chosen = zip(factors, distinct[is_whole].T, strict=True)
    parts = (np.array(item.names, object)[at] for item, at in chosen)
    names = tuple(map(":".join, zip(*parts, strict=True)))
    if len(set(names)) < len(names):
        raise UnsuitableError("two combinations have the same name")
    return Factor(codes, names)


def relevel(remember: Memory, x: Value, ref: Value) -> Factor:
    result, (reference, *others) = to_factor(x), _listed(ref)
    if result.ordered or others:
        raise UnsuitableError("it needs an unordered factor and one reference level")

    def learn() -> list[Level]:
        seen = remember.tally(result)
        first = _reference_position(seen, reference, by_position=isinstance(x, Factor))
        return [seen.levels[first], *seen.levels[:first], *seen.levels[first + 1 :]]

    return replace(_led_by(remember(learn), result), declared=True)


def _reference_position(seen: Tally, reference: Level, by_position: bool) -> int:
    if by_position and type(reference) is int and 1 <= reference <= len(seen.levels):
        return reference - 1
    name = level_name(reference)
    if name not in seen.names:
        raise UnsuitableError(f"there is no level '{name}'. {suggestion(name, seen.names)[:-1]}")
    return seen.names.index(name)


def lump(
    remember: Memory,
    x: Value,
    n: Any = None,
    prop: Any = None,
    *,
    other_level: Any = None,
    ties_method: Any = None,
) -> Factor:
    """Pool the levels that were rare in training, and new ones, as forcats' `fct_lump` does."""
    given = to_factor(x)
    other = "Other" if other_level is None else level_name(_listed(other_level)[0])
    ties = "min" if ties_method is None else _listed(ties_method)[0]

    def learn() -> tuple[list[str], bool]:
        seen = remember.tally(given, counted_only=True).without_unused()
        is_kept = _kept_by_lump(seen.counts, n, prop, ties)
        kept = [name for name, keep in zip(seen.names, is_kept, strict=True) if keep]
        return kept, bool(is_kept.all()) and other not in kept

    kept, pools_nothing = remember(learn)
    if pools_nothing:
        # The model has learned nothing about rare levels, so a new one stays new.
        return replace(_led_by(kept, given), declared=True)
    position = {name: code for code, name in enumerate(name for name in kept if name != other)}
    codes = recode(given.codes, [position.get(name, len(position)) for name in given.names])
    return Factor(codes, (*position, other), ordered=given.ordered)


def _kept_by_lump(counts: Ints, n: Any, prop: Any, ties: Level) -> Bools:
    if (n is None) == (prop is None):
        raise UnsuitableError("it needs either n, the number of levels to keep, or prop")
    if ties not in ("min", "first"):
        raise UnsuitableError('ties.method must be "min" or "first"')
    if prop is not None:
        if not 0 <= (share := scalar(prop, "prop")) <= 1:
            raise UnsuitableError("prop must be from 0 to 1")
        return counts / max(counts.sum(), 1) > share
    if (most := scalar(n, "n")) < 0 or not most.is_integer():
        raise UnsuitableError("n must be a whole number, and not negative")
    order = np.argsort(-counts, kind="stable")
    return (
        np.argsort(order) if ties == "first" else np.searchsorted(-counts[order], -counts)
    ) < most


def as_numeric(remember: Memory, x: Value) -> Floats:
    """A factor's level numbers; for plain text, the numbers that it spells."""
    if not isinstance(x, Factor) or x.is_logical:
        return numbers(x)
    declared, count = remember(lambda: (x.declared, len(remember.tally(x).levels)))
    if not declared:
        return np.append(spelled_numbers(x), np.nan)[x.codes]
    if len(x.levels) > count:
        raise UnsuitableError(f"the level '{x.names[count]}' was not in the training data")
    return np.where(x.codes < 0, np.nan, x.codes + 1.0)


def spelled_numbers(x: Factor | Tally) -> Floats:
    """The number that each level spells, or NaN. Words such as 'inf' spell none."""
    names = pl.Series([name.strip() for name in x.names], dtype=pl.String)
    spelled = names.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isinf(spelled), np.nan, spelled)


def as_character(x: Value) -> Factor:
    result = to_factor(x)
    return text_factor(result.codes, result.names)


def cut(
    remember: Memory,
    x: Value,
    breaks: Value,
    labels: Any = None,
    include_lowest: Any = False,
    right: Any = True,
    dig_lab: Any = 3,
    ordered_result: Any = False,
) -> Value:
    values, closed_right = numbers(x), flag(right, "right")
    edges = np.array(remember(lambda: _cut_points(remember, values, numbers(breaks))))
    if len(edges) < 2 or not np.all(edges[1:] > edges[:-1]):
        raise UnsuitableError("its breaks must all differ")
    codes = np.searchsorted(edges, values, side="left" if closed_right else "right") - 1
    if len(numbers(breaks)) == 1:
        # These breaks were meant to cover everything, so the outer intervals take new extremes.
        codes = np.where(np.isnan(values), MISSING, codes.clip(0, len(edges) - 2))
    names = _interval_names(edges, whole(dig_lab, "dig.lab"), closed_right)
    if flag(include_lowest, "include.lowest"):
        if closed_right:
            codes[values == edges[0]], names[0] = 0, "[" + names[0][1:]
        else:
            codes[values == edges[-1]], names[-1] = len(names) - 1, names[-1][:-1] + "]"
    codes[codes == len(names)] = MISSING
    result = Factor(codes.astype(np.int32), tuple(names))
    if isinstance(labels, Factor) and labels.is_logical and not flag(labels, "labels"):
        return np.where(codes < 0, np.nan, codes + 1.0)
    if labels is not None:
        result = _relabelled(result, _listed(labels))
    return replace(result, ordered=flag(ordered_result, "ordered_result"))


def _cut_points(remember: Memory, values: Floats, breaks: Floats) -> list[float]:
    if len(breaks) > 1:
        edges = np.sort(breaks)
    else:
        low, high = remember.observed(values).extremes
        edges = np.linspace(low, high, whole(breaks, "breaks", 2) + 1)
        # R widens the range by a thousandth, so that the extremes fall inside.
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    return edges.tolist()


def _interval_names(edges: Floats, least_digits: int, closed_right: bool) -> list[str]:
    """With as few digits as tell the breaks apart."""
    for digits in range(min(least_digits, 17), 18):
        texts = [f"{edge + 0.0:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    # R pads an unsigned infinity to the width of a signed one.
    texts = [" Inf" if text == "Inf" else text for text in texts]
    template = "({},{}]" if closed_right else "[{},{})"
    return [template.format(low, high) for low, high in pairwise(texts)]
