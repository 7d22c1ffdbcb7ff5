"""A pipeline step that keeps a wild value, such as a year of 0, from swaying a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.stray_text import expect_numbers
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import listing
from betahat.runtime.records import require
from betahat.workflow.pipelines.learned_steps import Transform
from betahat.workflow.pipelines.steps import PipelineStep, Stage

# A value is wild if it lies beyond the middle 98% by this many times their range.
_TAIL, _WILD_RANGES = 0.01, 10
_LEAST_ROWS = 20


def wild_columns(frame: Frame) -> list[str]:
    """The columns that the formula takes as plain numbers, and that have a wild value."""
    return [
        variable.name
        for variable, column in zip(frame.blueprint.variables, frame.predictors, strict=True)
        if variable.columns == (variable.name,) and isinstance(column, np.ndarray)
        if ((column < (ends := _tame_range(column))[0]) | (column > ends[1])).any()
    ]


def _tame_range(column: Floats) -> tuple[float, float]:
    """From the least to the greatest of the values that are not wild."""
    seen = column[np.isfinite(column)]
    if len(seen) < _LEAST_ROWS:
        return -np.inf, np.inf
    beyond = max(int(_TAIL * len(seen)), 1)
    low, high = np.partition(seen, [beyond, -1 - beyond])[[beyond, -1 - beyond]]
    reach = _WILD_RANGES * (high - low) or np.inf
    tame = seen[(seen >= low - reach) & (seen <= high + reach)]
    return float(tame.min()), float(tame.max())


@dataclass(frozen=True, eq=False, kw_only=True)
class Clipping(Transform, tag="Clip.learned"):
    ranges: dict[str, tuple[float, float]]

    def apply(self, table: Table) -> Table:
        return table.with_columns(
            {
                name: np.clip(expect_numbers(name, table.column(name), table), *ends)
                for name, ends in self.ranges.items()
            }
        )

    def __str__(self) -> str:
        ranges = (f"{name} ({low:g} to {high:g})" for name, (low, high) in self.ranges.items())
        return f"Values are held within their usual range: {listing(ranges) or 'none'}"

    def check(self) -> None:
        require(all(low <= high for low, high in self.ranges.values()), "ranges")


@dataclass(frozen=True, repr=False)
class Clip(PipelineStep, tag="Clip"):
    """A pipeline step that holds columns within their training range, less its wild values.

    A value is wild if it lies beyond the middle 98% by ten times their range.

    Args:
        columns: By default the numeric predictors that have a wild value.

    Examples:
        >>> bh.Pipeline(bh.Clip(["crim"]), bh.LM("medv ~ .")).fit(bh.dataset("Boston"))
    """

    columns: Sequence[str] | None = None

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        table = stage.table
        names = wild_columns(stage.frame(stage.formula)) if self.columns is None else self.columns
        ranges = {n: _tame_range(expect_numbers(n, table.column(n), table)) for n in names}
        return stage.after(Clipping(ranges=ranges), stage.formula)
