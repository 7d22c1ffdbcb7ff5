"""A pipeline step that turns factors with many thin levels into a few numbers."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from betahat.data.factor import MISSING, Column, Factor
from betahat.data.table import Table
from betahat.formula.blueprint import Variable
from betahat.formula.frame import Frame, evaluate_variable, replay_variable
from betahat.formula.new_levels import applying, current_rule
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, listing, suggestion
from betahat.runtime.records import Record, Seed, require
from betahat.trees.depthwise.growing import as_target
from betahat.trees.level_means import encode_frame, source_columns
from betahat.workflow.pipelines.learned_steps import Transform
from betahat.workflow.pipelines.steps import PipelineStep, Stage
from betahat.workflow.pipelines.thin_factors import thin_factors

_LOGARITHM = re.compile(r"(?i)(?<![a-z])(log|ln)")


@dataclass(frozen=True, eq=False)
class EncodedFactor(Record, tag="EncodeLevels.factor"):
    variable: Variable
    # Of the new columns. There are none if the levels say nothing about the response.
    names: tuple[str, ...]
    # An array row per column, with its value for a missing level, for each level, and for a new
    # one.
    values: Floats

    def columns(self, table: Table) -> dict[str, Column]:
        with applying(rule := current_rule("average")):
            known = replay_variable(self.variable, table)
        given = evaluate_variable(self.variable, table)
        assert isinstance(known, Factor) and isinstance(given, Factor)
        is_new = (known.codes == MISSING) & (given.codes != MISSING)
        values = self.values[:, np.where(is_new, -1, known.codes + 1)]
        values[:, is_new & (rule.action == "missing")] = np.nan
        return dict(zip(self.names, map(np.ascontiguousarray, values), strict=True))

    def check(self) -> None:
        shape = len(self.names), len(self.variable.levels or ()) + 2
        require(self.variable.is_factor and self.values.shape == shape, "level means")


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelEncoding(Transform, tag="EncodeLevels.learned"):
    factors: tuple[EncodedFactor, ...]

    is_cross_fitted = True

    @property
    def sources(self) -> dict[str, tuple[str, ...]]:
        return {name: part.variable.columns for part in self.factors for name in part.names}

    def apply(self, table: Table) -> Table:
        for factor in self.factors:
            table = table.with_columns(factor.columns(table))
        return table

    def __str__(self) -> str:
        outcomes = (one.variable.name + " (no effect)" * (not one.names) for one in self.factors)
        return f"Levels are replaced by their shrunken means: {listing(outcomes) or 'none'}"


@dataclass(frozen=True, repr=False)
class EncodeLevels(PipelineStep, tag="EncodeLevels"):
    """A pipeline step that replaces factors by the response's shrunken mean at each level.

    A training row's value comes from the rows of other folds (Micci-Barreca 2001). A missing value
    is a level, and a factor whose levels differ no more than by chance is left out.

    Args:
        factors: By default those with over 15 levels and under 30 rows for each, or over 500
            levels.

    Examples:
        >>> bh.Pipeline(bh.EncodeLevels(), bh.LM("lifeExp ~ country")).fit(bh.dataset("gapminder"))
    """

    factors: Sequence[str] | None = None
    _: KW_ONLY
    seed: Seed = 0

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        frame = stage.frame(stage.formula)
        variables = frame.blueprint.variables
        known = [variable.name for variable in variables if variable.is_factor]
        wanted = thin_factors(frame) if self.factors is None else self.factors
        for name in wanted:
            if name not in known and not stage.table.resampled:
                raise OptionError(f"The formula has no factor '{name}'. {suggestion(name, known)}")
        # Trees would take an ordered factor as a number.
        nominal = tuple(replace(v, ordered=False) if v.name in wanted else v for v in variables)
        frame = replace(frame, blueprint=replace(frame.blueprint, variables=nominal))
        response, weights = _rates(frame)
        found = encode_frame(frame, as_target(response, weights), weights, self.seed)
        # From the features, to the columns before encoding, to the variables.
        owners = [at for at, variable in enumerate(variables) for _ in variable.suffixes]
        sources = source_columns(found.means, len(owners))
        factors, cross_fitted = {}, {}
        for means in found.means:
            if (variable := variables[owners[means.position]]).name not in wanted:
                continue
            own = np.flatnonzero(sources == means.position)[means.keeps_factor :]
            names = [stage.free_name(f"{variable.name}_{n + 1}") for n in range(len(own))]
            factors[owners[means.position]] = EncodedFactor(variable, tuple(names), means.values)
            for name, at in zip(names, own, strict=True):
                cross_fitted[name] = frame.spread(np.asarray(found.columns[at]))
        formula = stage.replacing({at: factor.names for at, factor in factors.items()})
        table, complete = stage.table.with_columns(cross_fitted), (*stage.complete, *cross_fitted)
        encoding = LevelEncoding(factors=tuple(factors.values()))
        return encoding, stage._replace(table=table, formula=formula, complete=complete)


def _rates(frame: Frame) -> tuple[Column, Floats | None]:
    """The response without its offset, and its weights."""
    if isinstance(frame.response, Factor):
        return frame.response, frame.weights
    y, weights = frame.means()
    if frame.offset is None or frame.y.ndim > 1:
        return y, weights
    if not has_exposure(frame):
        return y - frame.offset, weights
    exposure = np.exp(frame.offset)
    return y / exposure, exposure if weights is None else exposure * weights


def has_exposure(frame: Frame) -> bool:
    """Whether the response is counts and its offset a logarithm, by its function or its name."""
    y, offsets = frame.response, frame.blueprint.offsets
    is_log = any(_LOGARITHM.search(offset.label) for offset in offsets)
    return (
        is_log and isinstance(y, np.ndarray) and y.ndim == 1 and y.min() >= 0 and not (y % 1).any()
    )
