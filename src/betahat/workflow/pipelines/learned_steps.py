"""What the steps of a pipeline learned, as plain data that can be applied to any rows."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.data.table import Table
from betahat.decomposition.pca.fit import PCAFit
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.frame import evaluate_variable, replay
from betahat.formula.levels import spelled_numbers
from betahat.formula.stray_text import expect_numbers
from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import counted, listing
from betahat.runtime.records import Record, require
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.imputation import Imputer

_TASK_VALUES = 400_000


class Transform(Record):
    """Its `str` is one line for the pipeline's printout."""

    # Whether the model was trained on other values than `apply` gives for the same rows.
    is_cross_fitted: ClassVar[bool] = False

    @property
    def sources(self) -> dict[str, tuple[str, ...]] | None:
        """For each column that it makes, those that it stands for; None if it blends them all."""
        return {}

    def apply(self, table: Table) -> Table:
        return table


@dataclass(frozen=True, eq=False)
class Computed(Record, tag="Pipeline.computed"):
    """A variable of a formula, made into a plain column for each of its suffixes."""

    variable: Variable
    names: tuple[str, ...]

    def columns(self, table: Table) -> dict[str, Column]:
        values = evaluate_variable(self.variable, table)
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return dict(zip(self.names, np.ascontiguousarray(values.T), strict=True))
        return {self.names[0]: values}

    def check(self) -> None:
        require(len(set(self.names)) == len(self.names) == len(self.variable.suffixes), "names")


@dataclass(frozen=True, eq=False, kw_only=True)
class Imputation(Transform, tag="Impute.learned"):
    imputer: Imputer
    # Columns of numbers that the formula reads as levels, and that no mean may therefore fill.
    coded: tuple[str, ...]
    # Evaluated before the gaps are filled.
    computed: tuple[Computed, ...]
    # Columns of text that the formula reads as numbers, so that a word in them is a gap.
    spelled: tuple[str, ...] = ()

    @property
    def sources(self) -> dict[str, tuple[str, ...]]:
        return {name: part.variable.columns for part in self.computed for name in part.names}

    def apply(self, table: Table) -> Table:
        filled = self.imputer.fill(with_factors(with_numbers(table, self.spelled), self.coded))
        numbers = {name: expect_numbers(name, filled.column(name), table) for name in self.coded}
        # Longer codes stay levels, since floats would merge them.
        numbers = {name: x for name, x in numbers.items() if not (np.abs(x) >= 2**53).any()}
        return filled.with_columns(numbers | _columns(self.computed, table))

    def __str__(self) -> str:
        how = "forests" if self.imputer.method == "forest" else "the mean or the mode"
        gaps = [
            f"{model.name} ({model.missing:,})" for model in self.imputer.models if model.missing
        ]
        return f"Missing values are filled by {how}. In training: {listing(gaps) or 'none'}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Scaling(Transform, tag="Scale.learned"):
    computed: tuple[Computed, ...]
    # One for each of the computed columns.
    centers: Floats
    spreads: Floats

    @property
    def sources(self) -> dict[str, tuple[str, ...]]:
        return {name: part.variable.columns for part in self.computed for name in part.names}

    def apply(self, table: Table) -> Table:
        columns: dict[str, Any] = _columns(self.computed, table)
        listed = list(columns.values())

        def scaled(part: tuple[int, int]) -> Floats:
            at = slice(*part)
            return NumericColumns(listed[at], table.height).standardized(
                self.centers[at], self.spreads[at]
            )

        parts = parallel_map(scaled, row_ranges(len(listed), _TASK_VALUES // max(table.height, 1)))
        return table.with_columns(dict(zip(columns, chain(*parts), strict=True)))

    def __str__(self) -> str:
        return f"Centred and scaled: {counted(len(self.centers), 'column')}"

    def check(self) -> None:
        names = {name for part in self.computed for name in part.names}
        require(not any(part.variable.is_factor for part in self.computed), "variables")
        require(self.centers.shape == self.spreads.shape == (len(names),), "scales")
        require((self.spreads > 0).all(), "scales")


@dataclass(frozen=True, eq=False, kw_only=True)
class Rotation(Transform, tag="PCA.learned"):
    # Of the numeric terms.
    blueprint: Blueprint
    pca: PCAFit
    # Of the components' columns.
    names: tuple[str, ...]

    @property
    def sources(self) -> None:
        return None

    def apply(self, table: Table) -> Table:
        frame, axes = replay(self.blueprint, table, keep_missing=True), self.pca
        values = NumericColumns(frame.design.numeric, frame.height)
        scores = np.empty((axes.components, frame.height))

        def project(part: tuple[int, int]) -> None:
            for rows, block in values.blocks(axes.center, axes.scale, *part):
                np.matmul(axes.loadings.T, block, out=scores[:, rows])

        parallel_map(project, values.row_ranges())
        return table.with_columns(dict(zip(self.names, scores, strict=True)))

    def __str__(self) -> str:
        share = self.pca.variances[: self.pca.components].sum() / self.pca.total_variance
        return (
            f"{counted(self.pca.components, 'principal component')} of "
            f"{counted(len(self.pca.loadings), 'column')}, with {share:.1%} of their variance"
        )

    def check(self) -> None:
        require(len(self.names) == self.pca.components, "names")
        require(not any(variable.is_factor for variable in self.blueprint.variables), "variables")
        require(not self.blueprint.offsets, "offsets")
        require(len(self.pca.loadings) == self.blueprint.layout.width, "loadings")


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(Transform, tag="Select.learned"):
    """It changes only the formula."""

    kept: tuple[str, ...]
    offered: int

    def __str__(self) -> str:
        count = f"{len(self.kept):,} of {counted(self.offered, 'term')}"
        return f"Selected {count}: {listing(self.kept, 20) or 'none'}"


def _columns(computed: tuple[Computed, ...], table: Table) -> dict[str, Column]:
    table.columns([name for part in computed for name in part.variable.columns])
    return {name: values for part in computed for name, values in part.columns(table).items()}


def with_numbers(table: Table, names: tuple[str, ...]) -> Table:
    texts = {name: x for name in names if isinstance(x := table.column(name), Factor)}
    return table.with_columns(
        {name: np.append(spelled_numbers(x), np.nan)[x.codes] for name, x in texts.items()}
    )


def with_factors(table: Table, names: tuple[str, ...]) -> Table:
    return table.with_columns({name: table.factor(name) for name in names})
