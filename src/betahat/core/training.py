"""What a fit remembers of the data that it was fitted to."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from betahat.core.marginals import Marginals
from betahat.data.table import as_table
from betahat.formula.blueprint import Blueprint, Dropped
from betahat.formula.frame import Frame, replay_variable
from betahat.runtime.records import UNSAVED, Record, require


@dataclass(frozen=True, eq=False)
class Training(Record, tag="training"):
    """What a fit remembers of its data. The rows themselves are never saved."""

    blueprint: Blueprint
    nobs: int
    dropped: Dropped
    frame: Frame | None = field(default=None, metadata=UNSAVED)
    # The number of columns, if they came without names.
    array_width: int | None = None
    # The predictors' columns that held dates.
    dates: tuple[str, ...] = ()
    # The columns that were given as `groups` and `time`, which a refit respects.
    groups: str | None = None
    time: str | None = None
    # The options of `read` that the command line was given, and applies to new files too.
    read_options: dict[str, Any] = field(default_factory=dict)
    # Whether `predict` gives classes by default even from a glm, as the winner of `compare` does.
    predicts_classes: bool = False
    # What `shap` measures against once the rows are gone. Set when saving, since version 2.
    marginals: Marginals | None = None

    @classmethod
    def of(cls, frame: Frame) -> Self:
        blueprint, source = frame.blueprint, frame.table.source
        dates = source.dates_among(blueprint.columns)
        roles = frame.table.given_groups, frame.table.time
        return cls(blueprint, frame.nobs, frame.dropped, frame, source.array_width, dates, *roles)

    def for_saving(self) -> Self:
        return self if self.frame is None else replace(self, marginals=Marginals.of(self.frame))

    def check(self) -> None:
        require(self.nobs >= 0 and self.blueprint.response is not None, "training record")
        blueprint = self.blueprint
        for variable in (blueprint.response, *blueprint.variables, *blueprint.offsets):
            if variable is not None and variable.state is not None:
                # A transform's state is sound if the transform runs.
                replay_variable(variable, as_table({name: [np.nan] for name in variable.columns}))


def training_notes(training: Training) -> list[str]:
    """The positive class and the dropped rows, followed by a blank line if there is either."""
    notes, response = [], training.blueprint.response
    if response is not None and len(response.level_names) == 2:
        negative, positive = response.level_names
        notes.append(f"Positive class: {positive} (against {negative})")
    if training.dropped:
        notes.append(str(training.dropped))
    return [*notes, ""] if notes else []
