"""The specs that take a family, and reading a response as the family needs it."""

import numpy as np

from betahat.core.capabilities import Task
from betahat.core.spec import FitT, Model
from betahat.data.factor import Factor, number_text
from betahat.formula.frame import Frame, read_weights
from betahat.formula.learn import with_classes
from betahat.formula.weights import weights_if_present
from betahat.regression.families import Binomial, Family, FamilyName, Poisson, family_named
from betahat.regression.links import LinkName
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, warn

# Weights and variances take up to the sixth power of a mean.
_EXTREME = 1e50


class FamilyModel(Model[FitT]):
    """A subclass declares `family` and `link` as options, and `theta` if it takes that."""

    family: FamilyName
    link: LinkName | None
    theta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        family_named(self.family, self.link, self.theta)

    @property
    def response_family(self) -> Family:
        return family_named(self.family, self.link, self.theta)

    @property
    def family_tasks(self) -> tuple[Task, ...]:
        is_binomial = isinstance(self.response_family, Binomial)
        return ("regression", "binary", "trials") if is_binomial else ("regression",)

    def read_response(self, frame: Frame) -> Frame:
        return read_family_response(frame, self.response_family, self.family)


def read_family_response(frame: Frame, family: Family, name: str) -> Frame:
    """Refuse values outside the family's range. A binomial 0 or 1 becomes a class."""
    assert frame.blueprint.response is not None
    if isinstance(frame.response, Factor):
        return frame
    label, y = frame.blueprint.response.name, frame.y
    if frame.blueprint.response_kind == "trials":
        lowest = y.min(axis=1)
        _require(lowest >= 0, lowest, frame, f"The counts in {label} cannot be negative")
        if not frame.means()[1].any():  # type: ignore[union-attr]
            raise DataError(f"{label} has no trials in any row.")
        return frame
    _require(
        family.allows(y), y, frame, f"In the {name} family, '{label}' must be {family.support}"
    )
    if (name, family.link.name) != ("gaussian", "identity"):
        _require_moderate(y, label)
    if isinstance(family, Binomial):
        if np.all((y == 0) | (y == 1)):
            return with_classes(frame, (0, 1))
        y = y if frame.weights is None else y * frame.weights
    counts = isinstance(family, Binomial | Poisson) and not family.estimates_dispersion
    if counts and np.abs(y - np.round(y)).max() > 1e-3:
        quasi = "quasibinomial" if isinstance(family, Binomial) else "quasipoisson"
        warn(
            f"The {name} family is for whole counts, which '{label}' does not give, so its errors "
            f"and AIC may mislead. The {quasi} family does not assume them."
        )
    return frame


def noise_variances(name: str | None, frame: Frame) -> Floats | float:
    """Of new rows, over the dispersion. Their weights are one if they lack the column `name`."""
    weights = read_weights(weights_if_present(name, frame.table), frame.table)
    with np.errstate(divide="ignore"):
        return 1.0 if weights is None else 1 / weights[frame.rows]


def _require_moderate(y: Floats, label: str) -> None:
    largest = max(y.max(), -y.min())
    if largest > _EXTREME or 0 < largest < 1 / _EXTREME:
        size = "large" if largest > 1 else "small"
        raise DataError(f"The values of '{label}' are too {size} for this family. Rescale them.")


def _require(allowed: Bools, values: Floats, frame: Frame, rule: str) -> None:
    if not allowed.all():
        position = int(np.argmin(allowed))
        row = frame.table.row_number(frame.rows[position])
        raise DataError(f"{rule}, but row {row:,} has {number_text(values[position], 7)}.")
