"""Every operator and function that a formula may use. Nothing else can be called."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from betahat.data.factor import Factor, is_missing, logical, text_factor
from betahat.formula import bases, dates, levels
from betahat.formula.training_rows import Observed
from betahat.formula.values import (
    Matrix,
    Memory,
    UnsuitableError,
    Value,
    flag,
    from_truth,
    numbers,
    scalar,
)
from betahat.runtime import limits
from betahat.runtime.arrays import Floats

_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
COMPARING = {*_COMPARISONS, "%in%"}
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}


def apply_operator(operator: str, left: Value, right: Value) -> Value:
    if operator == "%in%":
        items = levels.to_factor(right).without_unused()
        return logical(levels.to_factor(left).with_levels(items.levels).codes >= 0)
    if operator == ":":
        return _sequence(left, right)
    if operator in _COMPARISONS:
        a, b = _comparable(operator, left, right)
        return logical(_COMPARISONS[operator](a, b), np.isnan(a) | np.isnan(b))
    a, b = numbers(left), numbers(right)
    if operator in _ARITHMETIC:
        return _ARITHMETIC[operator](a, b)
    # One FALSE settles `&` and one TRUE settles `|`, even if the other side is missing.
    settling = operator == "|"
    settled = ((a != 0) == settling) & ~np.isnan(a) | ((b != 0) == settling) & ~np.isnan(b)
    return logical(settled == settling, ~settled & (np.isnan(a) | np.isnan(b)))


def apply_prefix(operator: str, operand: Value) -> Value:
    values = numbers(operand)
    if operator == "!":
        return from_truth(1 - np.abs(np.sign(values)))
    return -values if operator == "-" else values


def _has_levels(value: Value) -> bool:
    return isinstance(value, Factor) and not value.is_logical


def _comparable(operator: str, left: Value, right: Value) -> tuple[Floats, Floats]:
    """Both sides as numbers; levels as their positions in one shared order."""
    if not (_has_levels(left) or _has_levels(right)):
        return numbers(left), numbers(right)
    a, b = levels.to_factor(left), levels.to_factor(right)
    order = tuple(dict.fromkeys(a.names + b.names))
    if operator not in ("==", "!="):
        ranked = a if a.ordered else b
        if not ranked.ordered or len(order) > len(ranked.levels):
            raise UnsuitableError(f"'{operator}' needs numbers, or levels of an ordered factor")
        order = ranked.names
    first, second = (side.with_levels(order).codes for side in (a, b))
    return np.where(first < 0, np.nan, first), np.where(second < 0, np.nan, second)


def _sequence(left: Value, right: Value) -> Floats:
    start, stop = scalar(left, "each end of a range"), scalar(right, "each end of a range")
    if abs(stop - start) > limits.LEVELS:
        raise UnsuitableError(f"a range may hold at most {limits.LEVELS:,} numbers")
    return start + np.sign(stop - start) * np.arange(int(abs(stop - start)) + 1)


def _elementwise(function: Callable[[Floats], Floats]) -> Callable[[Value], Floats]:
    return lambda x: function(numbers(x))


def _special(name: str) -> Callable[[Floats], Floats]:
    """SciPy is slow to import, so it waits until it is called."""
    return lambda x: getattr(import_module("scipy.special"), name)(x)


def _variance(x: Observed) -> float:
    return x.squares / (x.count - 1) if x.count > 1 else np.nan


def _summary(function: Callable[[Observed], Any]) -> Callable[..., Floats]:
    """A statistic of the training rows. Missing values are always left out."""

    def summarise(remember: Memory, x: Value, *, na_rm: Any = True) -> Floats:
        return np.array([remember(lambda: float(function(remember.observed(numbers(x)))))])

    return summarise


def _quantile(remember: Memory, x: Value, probs: Any = None, *, na_rm: Any = True) -> Floats:
    shares = np.linspace(0, 1, 5) if probs is None else numbers(probs)
    if not np.all((shares >= 0) & (shares <= 1)):
        raise UnsuitableError("probs must be from 0 to 1")
    return np.array(remember(lambda: remember.observed(numbers(x)).quantiles(shares).tolist()))


def _extreme(keeping: np.ufunc, skipping: np.ufunc) -> Callable[..., Floats]:
    def across(first: Value, *others: Value, na_rm: Any = False) -> Floats:
        return reduce(skipping if flag(na_rm, "na.rm") else keeping, map(numbers, (first, *others)))

    return across


def _log(x: Value, base: Any = None) -> Floats:
    return np.log(numbers(x)) if base is None else np.log(numbers(x)) / np.log(numbers(base))


def _round(x: Value, digits: Any = 0) -> Floats:
    """The nearer of the two neighbours as they are stored, so 0.15 gives 0.1. Ties go to even."""
    values, unit = numbers(x), 10.0 ** int(np.clip(scalar(digits, "digits"), -300, 300))
    steps = values * unit
    down, up = np.floor(steps) / unit, np.ceil(steps) / unit
    below, above = values - down, up - values
    rises = (above < below) | ((above == below) & (np.floor(steps) % 2 == 1))
    return np.where(np.abs(steps) < 2**53, np.where(rises, up, down), values)


def _is_na(x: Value) -> Factor:
    return logical(is_missing(x if isinstance(x, Factor) else numbers(x)))


def _as_text(values: tuple[Value, ...]) -> list[Factor]:
    """The values as text under one set of levels."""
    factors = [levels.to_factor(value).without_unused() for value in values]
    names = list(dict.fromkeys(name for item in factors for name in item.names))
    shared = text_factor(np.empty(0, dtype=np.int32), names).levels
    return [item.with_levels(shared) for item in factors]


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    truth = numbers(test)
    if _has_levels(yes) or _has_levels(no):
        a, b = _as_text((yes, no))
        codes = np.where(np.isnan(truth), -1, np.where(truth != 0, a.codes, b.codes))
        return Factor(codes.astype(np.int32), a.levels, declared=False)
    chosen = np.where(np.isnan(truth), np.nan, np.where(truth != 0, numbers(yes), numbers(no)))
    return from_truth(chosen) if isinstance(yes, Factor) and isinstance(no, Factor) else chosen


def _combine(first: Value, *others: Value) -> Value:
    items = (first, *others)
    if any(map(_has_levels, items)):
        texts = _as_text(items)
        return Factor(np.concatenate([text.codes for text in texts]), texts[0].levels)
    joined = np.concatenate([numbers(item) for item in items])
    return from_truth(joined) if all(isinstance(item, Factor) for item in items) else joined


def _cbind(first: Value, *others: Value) -> Matrix:
    """The evaluator names the columns."""
    columns = np.broadcast_arrays(*map(numbers, (first, *others)))
    limits.require_room(len(columns[0]), len(columns))
    return Matrix(np.array(columns).T, ("",) * len(columns))


def _surv(
    remember: Memory, time: Value, time2: Value | None = None, event: Value | None = None
) -> Matrix:
    """Censored times, with any times of entry last. As in R, a status is 0/1, 1/2 or a logical."""
    given = [value for value in (time, time2, event) if value is not None]
    if len(given) > 1 and isinstance(given[-1], Factor) and given[-1].levels != (False, True):
        raise UnsuitableError(
            "the status is text, so say which is the event, as in status == 'dead'"
        )
    *times, status = np.broadcast_arrays(*map(numbers, given), *[np.ones(1)] * (len(given) == 1))
    status = status - remember(lambda: bool((status == 2).any()))
    if (times[0] < 0).any():
        raise UnsuitableError("times cannot be negative")
    if len(times) > 1 and (times[1] <= times[0]).any():
        raise UnsuitableError("each row must stop later than it starts")
    if not ((status == 0) | (status == 1) | np.isnan(status)).all():
        raise UnsuitableError("the status must be 0 and 1, 1 and 2, or TRUE and FALSE")
    columns = [times[-1], status, *times[:-1]]
    return Matrix(np.array(columns).T, ("time", "status", "start")[: len(columns)])


def _offset(x: Value) -> Value:
    """Numbers, or a column of them for each class."""
    return x if isinstance(x, Matrix) and len(x.names) > 1 else numbers(x)


_ELEMENTWISE: dict[str, Callable[[Floats], Floats]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "floor": np.floor,
    "ceiling": np.ceil,
    "trunc": np.trunc,
    "sign": np.sign,
    "qlogis": _special("logit"),
    "plogis": _special("expit"),
    "qnorm": _special("ndtri"),
    "pnorm": _special("ndtr"),
}

# A function whose first parameter is `remember` learns from the training rows. R's argument names
# are matched in lower case, with underscores for dots.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "I": lambda x: x,
    "offset": _offset,
    "c": _combine,
    "cbind": _cbind,
    "Surv": _surv,
    "group": levels.group,
    "log": _log,
    "round": _round,
    "atan2": lambda y, x: np.arctan2(numbers(y), numbers(x)),
    "pmin": _extreme(np.minimum, np.fmin),
    "pmax": _extreme(np.maximum, np.fmax),
    "ifelse": _ifelse,
    "is.na": _is_na,
    "mean": _summary(lambda x: x.mean),
    "median": _summary(lambda x: x.quantiles(np.array([0.5]))[0]),
    "sd": _summary(lambda x: np.sqrt(_variance(x))),
    "var": _summary(_variance),
    "sum": _summary(lambda x: x.mean * x.count),
    "min": _summary(lambda x: x.extremes[0]),
    "max": _summary(lambda x: x.extremes[1]),
    "quantile": _quantile,
    "scale": bases.scale,
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    "cut": levels.cut,
    "factor": levels.factor,
    "as.factor": levels.factor,
    "ordered": levels.ordered,
    "as.ordered": levels.ordered,
    "droplevels": levels.factor,
    "interaction": levels.interaction,
    "lump": levels.lump,
    "relevel": levels.relevel,
    "as.numeric": levels.as_numeric,
    "as.double": levels.as_numeric,
    "as.integer": lambda remember, x: np.trunc(levels.as_numeric(remember, x)),
    "as.Date": dates.as_date,
    **dates.DATE_PARTS,
    "as.character": levels.as_character,
}
