"""Predictors that no model can use, named all at once with a formula that leaves them out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from betahat.formula.blueprint import Dropped
from betahat.formula.terms import Terms
from betahat.runtime.errors import DataError, counted, listing, warn

Learned = TypeVar("Learned")
_ABOUT_GAPS = ("No rows are left", "Only ", "In those rows")


class UnusableError(DataError):
    """Why training cannot go on, and the predictors to leave out, by position among the terms'."""

    def __init__(self, reasons: list[str], predictors: list[int]) -> None:
        super().__init__(reasons, predictors)
        self.reasons, self.predictors = reasons, predictors


def naming_all_refusals(
    learn: Callable[[str], Learned], formula: str, expand: Callable[[str], Terms]
) -> Learned:
    """`learn(formula)`. If it refuses, it is tried without those terms, which may expose others."""
    reasons: list[str] = []
    labels: list[str] = []
    shorter = formula
    while True:
        try:
            learned = learn(shorter)
        except UnusableError as error:
            # The first count of incomplete rows is the user's. Later ones are of this search.
            told = _ABOUT_GAPS if any(why.startswith(_ABOUT_GAPS) for why in reasons) else ()
            reasons += [why for why in error.reasons if not why.startswith(told)]
            terms = expand(shorter)
            further = [
                ":".join(str(terms.variables[at]) for at in term)
                for term in terms.terms
                if not set(term).isdisjoint(error.predictors)
            ]
            if not further or any(part.kind != "random" for part in terms.parts):
                raise DataError(" ".join(reasons)) from None
            labels += further
            shorter = " - ".join([formula.strip(), *labels])
            continue
        except DataError as error:
            if not reasons:
                raise
            raise DataError(" ".join([*reasons, str(error)])) from None
        if not reasons:
            return learned
        them = "them" if len(labels) > 1 else "it"
        raise DataError(f"{' '.join(reasons)} To leave {them} out, use the formula: {shorter}")


def blame_for_gaps(dropped: Dropped, kept: int) -> str | None:
    """A sentence that names the columns, if missing values cost most of the rows."""
    if dropped.rows <= kept:
        return None
    columns = listing(f"'{name}' ({count:,})" for name, count in dropped.by_column.items())
    rows = counted(kept + dropped.rows, "row")
    return f"Only {kept:,} of {rows} can be used, as values are missing in {columns}."


def sparse_predictors(dropped: Dropped, kept: int, names: Sequence[str]) -> list[int]:
    """The positions of those that each lack most of the rows."""
    half = (kept + dropped.rows) / 2
    return [at for at, name in enumerate(names) if dropped.by_column.get(name, 0) > half]


@contextmanager
def blaming_gaps(dropped: Dropped, kept: int, *, warns: bool = False) -> Iterator[None]:
    """Where missing values cost most of the rows, say so in any error about the data, or warn."""
    blame = blame_for_gaps(dropped, kept)
    advice = f"{blame} Leave such columns out, or impute them."
    try:
        yield
    except DataError as error:
        if blame is None or blame in str(error):
            raise
        raise DataError(f"{error} {advice}") from None
    if blame is not None and warns:
        warn(advice)
