"""Finding what would spoil a comparison: identifiers, constants, copies of the response."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column, Factor, is_missing, logical
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.seeds import generator

# With fewer rows than this, any column may look like anything.
_LEAST_ROWS = 20
_SAMPLED_ROWS = 20_000
_DISTINCT_SHARE = 0.9
_NEAR_CORRELATION = 0.98
# Of the error that is left without it.
_NEAR_ERROR = 0.02
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|key|index|idx|row|rownames?|no|nr|obs)$|^id[\W_]|^unnamed|^\W*$)"
    r"|[a-z](Id|ID)$"
)


class Suspect(NamedTuple):
    # Completes "The column ...".
    reason: str
    # If not, it may just be a very good predictor.
    certain: bool


EMPTY = Suspect("has no values", True)
CONSTANT = Suspect("is constant", True)
_COPY = Suspect("looks like a copy of the response", True)


def screen(names: Iterable[str], baseline: Frame) -> dict[str, Suspect]:
    """The suspects among these columns. `baseline` has the response and the rows."""
    table, response = baseline.table, baseline.response
    assert response is not None
    chosen: Array | slice = slice(None)
    if baseline.height > _SAMPLED_ROWS:
        chosen = np.sort(generator(0, "screen").choice(baseline.height, _SAMPLED_ROWS, False))
    outcome = None
    if baseline.blueprint.response_kind != "survival":
        outcome = (response if isinstance(response, Factor) else baseline.means()[0])[chosen]
    found = {}
    for name in names:
        column = table.column(name)
        column = column if baseline.kept is None else column[baseline.kept]
        sample, suspect = column[chosen], _by_itself(name, column, table)
        if suspect is None and outcome is not None:
            suspect = _against(sample, outcome) or _by_gaps(sample, outcome)
        if suspect is not None:
            found[name] = suspect
    return found


def _by_itself(name: str, column: Column, table: Table) -> Suspect | None:
    gaps = is_missing(column)
    if gaps.all():
        return EMPTY
    seen = column[~gaps] if gaps.any() else column
    if isinstance(seen, Factor):
        distinct = int(np.count_nonzero(seen.counts))
        if distinct > _DISTINCT_SHARE * len(seen) and distinct >= _LEAST_ROWS // 2:
            return _identifier(distinct, len(seen))
        return CONSTANT if distinct == 1 else None
    if seen.min() == seen.max():
        return CONSTANT
    if len(seen) < _LEAST_ROWS // 2:
        return None
    if _IDENTIFIER_NAME.search(name) and (seen == np.round(seen)).all():
        distinct = len(np.unique(seen))
        return _identifier(distinct, len(seen)) if distinct > _DISTINCT_SHARE * len(seen) else None
    counts_rows = name != table.time and seen[0] in (0, 1) and (np.diff(seen) == 1).all()
    # These are what R's readers call a first column of row names.
    certain = name in ("X", "...1") and name == table.names[0] and len(table.names) > 2
    return (
        Suspect("looks like an identifier: it numbers the rows", certain) if counts_rows else None
    )


def _by_gaps(column: Column, response: Column) -> Suspect | None:
    gaps = is_missing(column)
    if not gaps.any() or gaps.all() or not _against(logical(gaps), response):
        return None
    return _near_copy(True, "whether it is missing all but determines it")


def _identifier(distinct: int, rows: int) -> Suspect:
    return Suspect(f"looks like an identifier ({distinct:,} values in {rows:,} rows)", True)


def _against(column: Column, response: Column) -> Suspect | None:
    if (gaps := is_missing(column)).any():
        column, response = column[~gaps], response[~gaps]
    if len(column) < _LEAST_ROWS:
        return None
    if isinstance(column, Factor):
        if isinstance(response, Factor):
            return _levels_against_classes(column, response)
        few_levels = 5 * np.count_nonzero(column.counts) <= len(column)
        return _near_copy(few_levels and _unexplained(response, column) < _NEAR_ERROR / 2)
    if not np.isfinite(column).all():
        return None
    if isinstance(response, Factor):
        return _numbers_against_classes(column, response)
    return _numbers_against_numbers(column, response)


def _near_copy(condition: object, evidence: str = "it all but determines it") -> Suspect | None:
    return Suspect(f"may be a copy of the response: {evidence}", False) if condition else None


def _unexplained(values: Floats, groups: Factor) -> float:
    """The share of the values' variance that is within the groups."""
    centred = values - values.mean()
    means = np.bincount(groups.codes, centred) / np.maximum(np.bincount(groups.codes), 1)
    total = float(np.square(centred).sum())
    return float(np.square(centred - means[groups.codes]).sum()) / total if total else 1.0


def _numbers_against_numbers(x: Floats, y: Floats) -> Suspect | None:
    if not (np.ptp(x) and np.ptp(y)):
        return None
    a, b = ((values - values.mean()) / np.ptp(values) for values in (x, y))
    correlation = float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum()))
    if abs(correlation) > 1 - 1e-12:
        return _COPY
    if abs(correlation) > _NEAR_CORRELATION or abs(correlation) < 0.2:
        evidence = f"their correlation is {correlation:.4f}"
        return _near_copy(abs(correlation) > _NEAR_CORRELATION, evidence)
    order = np.argsort(y)
    in_step = np.array_equal(np.sign(np.diff(x[order]) * correlation), np.sign(np.diff(y[order])))
    return _near_copy(in_step, "they rank the rows alike")


def _numbers_against_classes(x: Floats, classes: Factor) -> Suspect | None:
    unexplained, present = _unexplained(x, classes), np.count_nonzero(classes.counts)
    distinct = len(np.unique(x))
    if distinct < present:
        # The class may well determine it, but it cannot determine the class.
        return None
    if unexplained < 1e-20 and distinct == present:
        return _COPY
    if present != 2 or classes.counts[classes.counts > 0].min() < _LEAST_ROWS // 2:
        return _near_copy(unexplained < _NEAR_ERROR / 2)
    first, second = x[classes.codes == classes.codes[0]], x[classes.codes != classes.codes[0]]
    if first.max() < second.min() or second.max() < first.min():
        return _near_copy(True, "it separates the classes perfectly")
    return _near_copy(unexplained < 2 * _NEAR_ERROR)


def _levels_against_classes(levels: Factor, classes: Factor) -> Suspect | None:
    width = len(classes.levels)
    cells, counts = np.unique(
        levels.codes.astype(np.int64) * width + classes.codes, return_counts=True
    )
    used, present = np.count_nonzero(levels.counts), np.count_nonzero(classes.counts)
    if len(cells) == used == present > 1:
        return _COPY
    commonest = np.zeros(len(levels.levels), dtype=np.int64)
    np.maximum.at(commonest, cells // width, counts)
    errors, without = len(levels) - commonest.sum(), len(levels) - classes.counts.max()
    return _near_copy(5 * used <= len(levels) and errors < _NEAR_ERROR * without)
