"""What the specs of mixed models share, and the making of a fit from a minimum."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.core.spec import FitT, Model
from betahat.core.training import Training
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.syntax import quoted
from betahat.mixed.design import RandomDesign
from betahat.mixed.fixed import FixedDesign
from betahat.mixed.newton import CovarianceMinimum
from betahat.runtime.arrays import Floats


@dataclass(frozen=True, kw_only=True, repr=False)
class MixedModel(Model[FitT]):
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None

    @staticmethod
    def with_random_term(formula: str, frame: Frame) -> str | None:
        """For `compare`: the formula, with an intercept for each of its `groups` if it has none."""
        if frame.blueprint.parts:
            return formula
        groups = frame.table.given_groups
        return None if groups is None else f"{formula} + (1 | {quoted(groups)})"


def shared_fields(
    frame: Frame,
    fixed: FixedDesign,
    design: RandomDesign,
    found: CovarianceMinimum[Any],
    scale: float,
) -> dict[str, Any]:
    """The fields of any `MixedFit` that follow from its minimum. Λ is in units of `scale`."""
    state, whitened = found.point.state, found.point.reported_root
    root = design.rescaling @ whitened
    variances = design.in_levels_order(design.effect_variances(root, state.inverse))
    return {
        "training": Training.of(frame),
        "coefficients": fixed.rescaling @ state.coefficients,
        "kept": fixed.kept,
        "null_direction": fixed.null_direction,
        "log_lik": -state.deviance / 2,
        "deviance": state.deviance,
        "null_deviance": np.nan,
        "random_covariance": scale**2 * (root @ root.T),
        "modes": design.in_levels_order(design.scaled(root.T, state.spherical[None])[0]),
        "mode_errors": scale * np.sqrt(variances.clip(0)),
        "ranks": tuple(int(whitened[:, block].any(axis=0).sum()) for block in design.blocks),
        "converged": found.converged,
    }


def explained_variances(
    frame: Frame,
    design: RandomDesign,
    found: CovarianceMinimum[Any],
    coefficients: Floats,
    scale: float,
) -> tuple[float, float]:
    """The variance of the fixed part over the rows, and the mean variance of the random part."""
    root = scale * found.point.reported_root
    random = np.vdot(root @ root.T, design.columns @ design.columns.T) / frame.height
    return float(frame.design.times(coefficients).var(ddof=1)), float(random)
