"""How hard each parameter is penalised, by glmnet's conventions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.formula.blueprint import Blueprint
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import OptionError, suggestion

# By the name of a term or a column, with one for the rest; or a number for each.
PenaltyFactor: TypeAlias = Mapping[str, float] | Sequence[float]


class Penalty(NamedTuple):
    """Lambda times the sum of `lasso |b| + ridge b² / 2`, with b in the column's own units."""

    alpha: float
    # What alpha multiplies to give `lasso`.
    sizes: Floats
    ridge: Floats
    # False for a parameter that is held at zero.
    allowed: Bools

    @property
    def lasso(self) -> Floats:
        return self.alpha * self.sizes


class Shrinkage(NamedTuple):
    """What the user chose of the penalty."""

    alpha: float
    # For each column but the intercept. Infinity leaves a column out.
    factors: Floats
    standardize: bool

    def penalty(self, variances: Floats, outputs: int) -> Penalty:
        """For columns with these variances. As in R, the factors are scaled to average one."""
        first = len(variances) - len(self.factors)
        included = np.isfinite(self.factors)
        relative = np.where(included, self.factors, 1.0)
        factors, allowed = np.zeros(len(variances)), np.ones(len(variances), dtype=np.bool_)
        factors[first:] = relative * (len(relative) / (relative.sum() or 1))
        allowed[first:] = included & (variances[first:] > 0)
        squares = variances if self.standardize else 1.0
        sizes, ridge = factors * np.sqrt(squares), (1 - self.alpha) * factors * squares
        return Penalty(
            self.alpha, np.tile(sizes, outputs), np.tile(ridge, outputs), np.tile(allowed, outputs)
        )


def column_factors(given: PenaltyFactor | None, blueprint: Blueprint, lenient: bool) -> Floats:
    """A factor for each column but the intercept. If `lenient`, a name may match nothing."""
    layout = blueprint.layout
    factors = np.ones(layout.width)
    if isinstance(given, Mapping):
        bounds, columns = layout.bounds.tolist(), {n: at for at, n in enumerate(layout.names)}
        terms = dict(zip(blueprint.term_labels, map(slice, bounds, bounds[1:]), strict=True))
        columns.pop("(Intercept)", None)
        # A column's own factor overrides its term's.
        for name in sorted(given, key=lambda name: name not in terms):
            where = terms.get(name, terms.get(f"`{name}`", columns.get(name)))
            if where is not None:
                factors[where] = given[name]
            elif not lenient:
                hint = suggestion(name, terms | columns)
                raise OptionError(f"penalty_factor names '{name}', which the model lacks. {hint}")
    elif given is not None:
        count = layout.width - layout.intercept
        if len(given) not in (count, len(layout.terms)):
            raise OptionError(
                f"penalty_factor has {len(given):,} values, but the model has {count:,} columns "
                f"in {len(layout.terms):,} terms. Give one for each, or a dict by name."
            )
        repeats = 1 if len(given) == count else np.diff(layout.bounds)
        factors[layout.intercept :] = np.repeat(given, repeats)
    return factors[layout.intercept :]
