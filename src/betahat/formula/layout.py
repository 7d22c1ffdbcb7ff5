"""The columns of the model matrix, by the rules of Wilkinson and Rogers (1973) and Chambers and
Hastie (1992), and how they relate to what is stored.

A design keeps a term with factors as a *slot*: one integer per row, for the cell of levels that the
row falls in, times the term's numeric part if it has one. The term's columns are a linear map of
its cells: a selection for treatment contrasts, and a small matrix for the others.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat.formula.contrasts import Contrast, contrast_matrix, contrast_suffixes
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import FormulaError

Coding: TypeAlias = Contrast | Literal["indicators", "numeric"]
# The numeric columns to multiply: (variable, column within it).
Product: TypeAlias = tuple[tuple[int, int], ...]


class Shape(NamedTuple):
    """All that a layout needs to know of a variable."""

    label: str
    # A factor's levels, or the suffixes of numeric columns.
    names: tuple[str, ...]
    # None unless it is a factor.
    contrast: Contrast | Literal["indicators"] | None


class CellFactor(NamedTuple):
    variable: int
    # 1 if its first level has no column, else 0.
    skipped: int
    size: int


class Slot(NamedTuple):
    """Each row's one nonzero entry among the cells of a term's factors."""

    factors: tuple[CellFactor, ...]
    product: Product
    # Where its cells begin, counted from the first cell of the first slot.
    start: int


class SlotColumns(NamedTuple):
    columns: Ints
    cells: Ints
    # Cells by columns; None if each column is its cell.
    matrix: Floats | None


class Layout:
    """A factor that has `shares` has one more level, coded as that average of the others."""

    def __init__(
        self,
        variables: Sequence[Shape],
        terms: Sequence[tuple[int, ...]],
        intercept: bool,
        intercept_absorbed: bool = False,
        shares: Mapping[int, Floats] | None = None,
    ) -> None:
        self.variables, self.terms, self.intercept = variables, terms, intercept
        self.intercept_absorbed, self._shares = intercept_absorbed, shares or {}
        self.codings = _codings(variables, terms, intercept or intercept_absorbed)
        # For each term, and each of its variables, the suffixes of that variable's columns.
        self._suffixes = [
            [
                _suffixes(variables[index], coding)
                for index, coding in zip(term, codings, strict=True)
            ]
            for term, codings in zip(terms, self.codings, strict=True)
        ]
        widths = [math.prod(map(len, suffixes)) for suffixes in self._suffixes]
        self.width = intercept + sum(widths)
        self._widest = max(range(len(terms)), key=widths.__getitem__, default=0)
        if self.width > limits.DESIGN_COLUMNS:
            raise FormulaError(
                f"The formula expands to {self.width:,} columns, past the limit of "
                f"{limits.DESIGN_COLUMNS:,}. Its widest term is {self.widest_term}."
            )
        # Term t has the columns from bounds[t] up to bounds[t + 1].
        self.bounds: Ints = np.cumsum([int(intercept), *widths])
        self.numeric: list[Product] = []
        self.slots: list[Slot] = []
        self.cell_count = 0
        self.mappings: list[SlotColumns] = []
        numeric_columns: list[int] = []
        for position, start in enumerate(self.bounds[:-1].tolist()):
            if all(coding == "numeric" for coding in self.codings[position]):
                self.numeric += self._products(terms[position])
                numeric_columns += range(start, start + widths[position])
            elif widths[position]:
                self._add_slots(position)
        self.numeric_columns: Ints = np.array(numeric_columns, dtype=np.int64)

    @property
    def widest_term(self) -> str:
        return ":".join(self.variables[index].label for index in self.terms[self._widest])

    @cached_property
    def names(self) -> tuple[str, ...]:
        """R's names for the columns."""
        names = ["(Intercept)"] * self.intercept
        for position, term in enumerate(self.terms):
            parts = [
                [self.variables[index].label + suffix for suffix in suffixes]
                for index, suffixes in zip(term, self._suffixes[position], strict=True)
            ]
            # The first variable varies fastest.
            names += [":".join(choice[::-1]) for choice in product(*parts[::-1])]
        return _made_unique(names)

    @cached_property
    def assign(self) -> Ints:
        """Each column's term, counted from 1; 0 for the intercept."""
        return np.repeat(np.arange(len(self.bounds)), np.diff(self.bounds, prepend=0))

    @cached_property
    def numeric_main_effects(self) -> Ints:
        """Pairs, as two rows: a column, and the main effect's column of a number that it holds."""
        products = list(zip(self.numeric_columns.tolist(), self.numeric, strict=True))
        main = {parts[0]: column for column, parts in products if len(parts) == 1}
        for slot, mapping in zip(self.slots, self.mappings, strict=True):
            products += [(column, slot.product) for column in mapping.columns if slot.product]
        pairs = [(column, main[p]) for column, parts in products for p in parts if p in main]
        return np.array(pairs, dtype=np.int64).reshape(-1, 2).T

    def _products(self, variables: Sequence[int]) -> list[Product]:
        parts = [[(i, k) for k in range(len(self.variables[i].names))] for i in variables]
        return [choice[::-1] for choice in product(*parts[::-1])]

    def _add_slots(self, position: int) -> None:
        term, codings = self.terms[position], self.codings[position]
        numeric = [axis for axis, coding in enumerate(codings) if coding == "numeric"]
        coded = [axis for axis, coding in enumerate(codings) if coding != "numeric"]
        factors = tuple(_cell_factor(term[a], self.variables[term[a]], codings[a]) for a in coded)
        matrix = _cell_matrix(factors, [codings[axis] for axis in coded])
        if any(factor.variable in self._shares for factor in factors):
            averaging = _averaging_matrix(factors, self._shares)
            matrix = averaging if matrix is None else averaging @ matrix
            factors = tuple(f._replace(size=f.size + (f.variable in self._shares)) for f in factors)
        # Rows at a skipped level share a first cell that belongs to no column.
        spare = max(factor.skipped for factor in factors)
        count = math.prod(factor.size for factor in factors)
        products = self._products([term[axis] for axis in numeric])
        shape = [len(suffixes) for suffixes in self._suffixes[position]]
        grid = np.arange(*self.bounds[position : position + 2]).reshape(shape, order="F")
        grid = grid.transpose(coded + numeric).reshape((-1, len(products)), order="F")
        for columns, numeric_part in zip(grid.T, products, strict=True):
            cells = self.cell_count + spare + np.arange(count)
            self.mappings.append(SlotColumns(columns, cells, matrix))
            self.slots.append(Slot(factors, numeric_part, self.cell_count))
            self.cell_count += spare + count


# Folds, groups and refits nearly always have the same columns.
shared_layout = lru_cache(maxsize=16)(Layout)


def _suffixes(variable: Shape, coding: Coding) -> Sequence[str]:
    if coding == "numeric" or coding == "indicators":
        return variable.names
    return contrast_suffixes(coding, variable.names)


def _cell_factor(index: int, variable: Shape, coding: Coding) -> CellFactor:
    skipped = int(coding == "treatment")
    return CellFactor(index, skipped, len(variable.names) - skipped)


def _cell_matrix(factors: Sequence[CellFactor], codings: Sequence[Coding]) -> Floats | None:
    plain = ("treatment", "indicators", "numeric")
    if all(coding in plain for coding in codings):
        return None
    cells = math.prod(factor.size for factor in factors)
    if cells > limits.GRAM_COLUMNS:
        raise FormulaError(
            f"A term with polynomial, sum or Helmert contrasts has {cells:,} cells, past the "
            f"limit of {limits.GRAM_COLUMNS:,}. Use treatment contrasts."
        )
    parts: list[Any] = [
        np.eye(factor.size) if coding in plain else contrast_matrix(coding, factor.size)  # type: ignore[arg-type]
        for factor, coding in zip(factors, codings, strict=True)
    ]
    return reduce(np.kron, parts[::-1])


def _averaging_matrix(factors: Sequence[CellFactor], shares: Mapping[int, Floats]) -> Any:
    """A sparse matrix that gives each cell with an average level as a mixture of ordinary cells."""
    from scipy import sparse

    parts = [sparse.eye_array(factor.size) for factor in factors]
    for at, (variable, skipped, _) in enumerate(factors):
        if variable in shares:
            parts[at] = sparse.vstack(
                [parts[at], sparse.coo_array(shares[variable][None, skipped:])]
            )
    return reduce(sparse.kron, parts[::-1]).tocsr()


def _codings(
    variables: Sequence[Shape], terms: Sequence[tuple[int, ...]], intercept: bool
) -> list[list[Coding]]:
    """R's rule: a factor takes contrasts if an earlier term contains the rest of its term.

    Otherwise it gets a column for every level. Without an intercept, so does the first factor.
    """
    terms_with: list[set[int]] = [set() for _ in variables]
    spanned = intercept
    result = []
    for position, term in enumerate(terms):
        codings: list[Coding] = []
        for index in term:
            contrast = variables[index].contrast
            if contrast is None:
                codings.append("numeric")
                continue
            rest = sorted((terms_with[other] for other in term if other != index), key=len)
            covered = not rest or any(all(t in others for others in rest) for t in rest[0])
            codings.append(contrast if covered and spanned else "indicators")
            spanned = True
        for index in term:
            terms_with[index].add(position)
        result.append(codings)
    return result


def _made_unique(names: list[str]) -> tuple[str, ...]:
    """R lets a column `ab` clash with level `b` of `a`. Here the later one gains `.1`."""
    unique: dict[str, None] = {}
    for name in names:
        candidate, copies = name, 0
        while candidate in unique:
            copies += 1
            candidate = f"{name}.{copies}"
        unique[candidate] = None
    return tuple(unique)
