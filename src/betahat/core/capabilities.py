"""What a spec declares that it can do, and the refusal of data that ask for more."""

from dataclasses import dataclass
from typing import (
    Literal,
    TypeAlias,
)

import numpy as np

from betahat.data.factor import Factor
from betahat.formula.frame import Frame
from betahat.formula.parts import PartKind
from betahat.runtime.errors import DataError, FormulaError, listing

# A kind of response, with classes told apart by their number.
Task: TypeAlias = Literal["regression", "binary", "multiclass", "trials", "survival"]
COMMON_TASKS: tuple[Task, ...] = ("regression", "binary", "multiclass")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a spec can do. It is checked before fitting, and the contract suite tests it."""

    tasks: tuple[Task, ...] = COMMON_TASKS
    # The kinds of term that it takes beside the fixed ones.
    parts: tuple[PartKind, ...] = ()
    # If not, something else in the model stands for it; see `Blueprint.intercept_absorbed`.
    intercept: bool = True
    # Takes rows whose predictors are incomplete.
    missing: bool = False
    offset: bool = False
    # Takes an offset with a column for each class.
    class_offsets: bool = False
    # Predicts `type="prob"` when it classifies, and `type="link"`.
    probabilities: bool = True
    link: bool = False
    # Its class is not simply the most probable one.
    own_decision: bool = False
    # A saved fit holds training rows.
    keeps_rows: bool = False
    # The option whose many values one fit can serve; see `Spec.predict_path`.
    path: str | None = None
    # Has `Spec.fit_groups`.
    batches: bool = False


def task_of(frame: Frame) -> Task:
    """The response decides: a factor is classified, and a number is regressed."""
    kind, classes = frame.blueprint.response_kind, frame.blueprint.classes
    if kind == "trials" or kind == "survival":
        return kind
    return "regression" if classes is None else "binary" if len(classes) <= 2 else "multiclass"


def require_response_kind(model: str, can: Capabilities, frame: Frame) -> None:
    kind, tasks, response = frame.blueprint.response_kind, can.tasks, frame.blueprint.response
    assert response is not None
    if kind != "survival" and tasks == ("survival",):
        raise FormulaError(f"{model} needs a response such as Surv(time, status).")
    if kind == "survival" and kind not in tasks:
        raise FormulaError(f"{model} cannot model {response.label}: it is censored.")
    if kind is None or (kind == "trials" and kind not in tasks):
        raise FormulaError(
            f"The response {response.label} has several columns. Only a binomial glm takes "
            "two, as cbind(successes, failures)."
        )


def require_capabilities(model: str, can: Capabilities, frame: Frame) -> None:
    response = frame.blueprint.response
    assert response is not None and frame.response is not None
    if frame.offset is not None and not can.offset:
        raise FormulaError(f"{model} cannot use an offset. Remove it from the formula.")
    if frame.offset is not None and frame.offset.ndim > 1 and not can.class_offsets:
        raise FormulaError(f"{model} takes an offset of one column.")
    if isinstance(frame.response, Factor) and np.count_nonzero(frame.response.counts) < 2:
        only = frame.response.names[frame.response.codes[0]]
        raise DataError(
            f"The response '{response.name}' has only one class ('{only}'), so there is "
            "nothing to tell apart."
        )
    task = task_of(frame)
    if task == "regression" and task not in can.tasks:
        raise DataError(
            f"{model} classifies, but '{response.name}' holds numbers. "
            f"If they are classes, write factor({response.label})."
        )
    if task not in can.tasks:
        classes = response.level_names
        takes = "two classes" if "binary" in can.tasks else "a numeric response"
        way_out = "glm with family='binomial'" if task == "binary" else "multinom"
        raise DataError(
            f"{model} needs {takes} here, but '{response.name}' has {len(classes):,} classes "
            f"({listing(classes, 4)}). Use a model for them, such as {way_out}."
        )
