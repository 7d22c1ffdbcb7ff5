"""What one pass over the rows gives penalised IRLS (Wood 2011, sections 3.2 to 3.4)."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from betahat.formula.quadratic_forms import quadratic_forms
from betahat.regression.families import Family, Gamma, NegativeBinomial
from betahat.regression.irls import working_response
from betahat.regression.links import LINKS_THAT_END_AT_ZERO
from betahat.regression.row_likelihood import RowLikelihood
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Floats

Method: TypeAlias = Literal["REML", "GCV"]

# In the linear predictor, and in log theta.
_DIFFERENCE, THETA_DIFFERENCE = 1e-3, 1e-2


class Sums(NamedTuple):
    """One pass. A sum that the pass had no need for is zero."""

    deviance: float
    # X'WX under the expected weights, with the working response as a last column.
    gram: Any = 0.0
    # The observed curvature less the expected.
    excess: Any = 0.0
    weight_effect: Any = 0.0
    # For the gamma family's scale; see `_gamma_count`.
    effective_count: float = 0.0
    # REML as a function of log theta, at three points about the present one.
    by_theta: Any = 0.0


@dataclass(frozen=True, eq=False)
class Refinement:
    """What a pass needs of the latest fit to make the working model exact."""

    method: Method
    # The criterion moves with a row's weight by the squared length of its product with this.
    root: Floats
    scale: float
    # Where theta is estimated: the inverse curvature times the weight effect.
    theta_direction: Floats | None


def _observed_weight_slopes(family: Family, batch: Batch, predictor: Floats) -> Floats:
    """By central differences, which must not cross zero under a power link."""
    is_power = family.link.name in ("identity", *LINKS_THAT_END_AT_ZERO)
    step = _DIFFERENCE * np.abs(predictor) if is_power else _DIFFERENCE
    below, above = (RowLikelihood(family, 1.0, batch, predictor + side * step) for side in (-1, 1))
    return (above.observed_weights - below.observed_weights) / (2 * step)


def working_sums(
    family: Family, coefficients: Floats | None, refinement: Refinement | None, batch: Batch
) -> Sums:
    with np.errstate(all="ignore"):
        predictor, design = family.predictor(coefficients, batch), batch.design
        rows, is_start = RowLikelihood(family, 1.0, batch, predictor), coefficients is None
        weights, response = working_response(family, batch, predictor, rows.means, is_start)
        sums = Sums(rows.deviance, design.gram(weights, response))
        if refinement is None:
            return sums
        if not family.is_canonical:
            excess = np.nan_to_num(rows.observed_weights) - weights
            above, below = design.gram(excess.clip(0)), design.gram(-excess.clip(max=0))
            sums = sums._replace(excess=above - below)
        if family.is_canonical or refinement.method == "GCV":
            slopes = np.nan_to_num(rows.weight_slopes())
        else:
            slopes = np.nan_to_num(_observed_weight_slopes(family, batch, predictor))
        forms = quadratic_forms(design, refinement.root)
        sums = sums._replace(weight_effect=design.cross(slopes * forms))
        if isinstance(family, Gamma) and refinement.method == "REML":
            sums = sums._replace(effective_count=_gamma_count(batch, refinement.scale))
        if refinement.theta_direction is not None:
            moves = design.times(refinement.theta_direction)
            sums = sums._replace(by_theta=_by_theta(family, batch, predictor, forms, moves))
        return sums


def _gamma_count(batch: Batch, scale: float) -> float:
    """The number of Gaussian rows whose likelihood has the same slope in the scale."""
    shapes = (np.ones(1) if batch.weights is None else batch.weights[batch.weights > 0]) / scale
    each = 2 * shapes * (np.log(shapes) - special.digamma(shapes))
    return float(each.sum()) * (len(batch.y) if batch.weights is None else 1)


def _by_theta(
    family: Family, batch: Batch, predictor: Floats, forms: Floats, moves: Floats
) -> Floats:
    assert isinstance(family, NegativeBinomial)
    values = []
    for side in (-1, 0, 1):
        near = replace(family, theta=family.theta * np.exp(side * THETA_DIFFERENCE))
        rows = RowLikelihood(near, 1.0, batch, predictor)
        determinant = forms @ rows.observed_weights + moves @ rows.scores
        misfit = rows.deviance - 2 * near.saturated_log_lik(batch, 1.0)
        values.append((misfit + determinant) / 2)
    return np.array(values)
