"""SHAP values (Lundberg and Lee 2017): each prediction, split among the predictors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.numbers import format_number
from betahat.core.result import Result
from betahat.data.factor import Factor, Level, level_name, level_names
from betahat.data.table import Data, Table, as_table
from betahat.explain.background import (
    Attribution,
    TrainingBackground,
    given_background,
    predictor,
    shared_out,
)
from betahat.explain.importance import ranked_terms
from betahat.explain.sampling import sampled_shapley
from betahat.formula.new_levels import Rule, applying, current_rule
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import (
    DataError,
    OptionError,
    collect_warnings,
    counted,
    suggestion,
    warn,
)
from betahat.runtime.limits import require_room
from betahat.runtime.records import Count, Seed, checked
from betahat.runtime.threads import serial_blas

_PRINTED_TERMS = 20
# An effect below this share of a row's largest is rounding error.
_ROUNDING = 1e-10
_OWN_CLASS = "the likeliest class"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Explanation(Result):
    """`base` and a row of `values` add up to that row's `prediction`."""

    # The predictors as they were given.
    data: pl.DataFrame
    attribution: Attribution
    # With three or more classes, the one that each row's values are about.
    classes: Factor | None
    # In words, what the values add up to.
    scale: str
    exact: bool

    _documented = "values base prediction scale exact data explained_class for_class reasons"
    _plots = "`beeswarm`, `waterfall` of one row, `dependence`, `importance`"

    @cached_property
    def matrix(self) -> Floats:
        """`values` as an array."""
        by_output = self.attribution.values
        if self.classes is None:
            return by_output[:, :, 0]
        return by_output[np.arange(len(by_output)), :, self.classes.codes]

    @cached_property
    def values(self) -> pl.DataFrame:
        """A column per predictor. A row that has no prediction is missing."""
        columns = zip(self.data.columns, self.matrix.T, strict=True)
        return pl.DataFrame(dict(columns), nan_to_null=True)

    @property
    def base(self) -> float | Floats:
        """The mean prediction over the background; one for each row if their classes differ."""
        bases = self.attribution.base
        if self.classes is None or len(self.classes.levels) == 1:
            return float(bases[0])
        return np.append(bases, np.nan)[self.classes.codes]

    @property
    def prediction(self) -> Floats:
        return self.base + self.matrix.sum(axis=1)

    @property
    def explained_class(self) -> np.ndarray | None:
        """With three or more classes, the one that each row's values are about."""
        return None if self.classes is None else self.classes.labels()

    def for_class(self, level: Level) -> Self:
        """With three or more classes, the explanation of one of them for every row.

        Args:
            level: The class.

        Examples:
            >>> bh.shap(bh.tree("Species ~ .", bh.dataset("iris"))).for_class("setosa").values
        """
        if self.classes is None:
            raise OptionError("for_class is for a model with an output for each of many classes.")
        name, names = level_name(level), self.classes.names
        if name not in names:
            raise OptionError(f"There is no class '{name}'. {suggestion(name, names)}")
        at, (values, bases) = [names.index(name)], self.attribution
        alone = Factor(np.zeros(len(values), dtype=np.int32), (self.classes.levels[at[0]],))
        return replace(
            self,
            attribution=Attribution(values[:, :, at], bases[at]),
            classes=alone,
            scale=self.scale.replace(_OWN_CLASS, name),
        )

    def scale_of(self, row: int) -> str:
        own = "" if self.classes is None else self.classes.names[self.classes.codes[row]]
        return self.scale.replace(_OWN_CLASS, own)

    def reasons(self, top: int = 3) -> pl.DataFrame:
        """A table of each row's strongest predictors. One of no effect is no reason.

        Args:
            top: Their number.

        Returns:
            `reason_1, value_1, effect_1` and so on: a predictor, its value as text, and its SHAP
            value.

        Examples:
            >>> bh.shap(bh.lm("medv ~ .", bh.dataset("Boston"))).reasons(2)
        """
        rows, reasons = np.arange(len(self.matrix)), []
        names = pl.Series([*self.data.columns, None], dtype=pl.String)
        texts = [column.alias("").cast(pl.String) for column in self.data]
        cells = pl.concat([*texts, pl.Series("", [None], pl.String)])
        order = np.argsort(-np.abs(self.matrix), axis=1, kind="stable")
        for rank, at in enumerate(order.T[: checked("top", top, Count)], 1):
            effects = self.matrix[rows, at]
            counts = np.abs(effects) > _ROUNDING * np.abs(self.matrix[rows, order[:, 0]])
            reasons += [
                names.gather(np.where(counts, at, -1)).alias(f"reason_{rank}"),
                cells.gather(np.where(counts, at * len(rows) + rows, -1)).alias(f"value_{rank}"),
                pl.Series(f"effect_{rank}", np.where(counts, effects, np.nan), nan_to_null=True),
            ]
        return pl.DataFrame(reasons)

    def tidy(self) -> pl.DataFrame:
        """`term, importance`, largest first: the mean size of each predictor's values."""
        known = self.matrix[~np.isnan(self.matrix).any(axis=1)]
        return ranked_terms(self.data.columns, np.abs(known).sum(axis=0) / (len(known) or np.nan))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"tidy": self.tidy(), "values": self.values}

    def summary(self) -> Summary:
        sizes, base = self.tidy(), self.base
        rest = sizes.height - _PRINTED_TERMS
        return Summary(
            f"{'Exact' if self.exact else 'Sampled'} SHAP values of "
            f"{counted(len(self.matrix), 'row')}, for the {self.scale}",
            f"Base: {format_number(base)}" if isinstance(base, float) else None,
            "",
            "Mean absolute value:",
            frame_grid(sizes.head(_PRINTED_TERMS)),
            f"and {counted(rest, 'more predictor')}" if rest > 0 else None,
        )


def shap(
    fit: Fit, data: Data = None, *, background: Data = None, samples: int = 100, seed: int = 0
) -> Explanation:
    """Split each prediction among the predictors, by their SHAP values.

    Args:
        data: The rows to explain; by default the training rows.
        background: The rows that they are measured against; by default the training rows.
        samples: The values are exact for trees, forests, boosting, and linear and additive models.
            For the rest they are estimated from so many background rows.

    Returns:
        `values`, a table with a column per predictor, and `base`, the background's mean prediction.
        They add up to the prediction, on the link's scale where the model has one.

    Examples:
        >>> why = bh.shap(bh.boost("medv ~ .", bh.dataset("Boston"), rounds=50))
        >>> why.values, why.plot("waterfall", row=7)
    """
    if not isinstance(fit, Fit):
        raise OptionError(
            f"shap explains a fitted model of a response, not a {type(fit).__name__}."
        )
    samples, seed = checked("samples", samples, Count), checked("seed", seed, Seed)
    names, table = (
        fit.blueprint.columns,
        fit.table_or_training(None if data is None else as_table(data)),
    )
    if not names:
        raise DataError("The model has no predictors, so there is nothing to explain.")
    require_room(table.height, len(names) * len(fit.classes or [0]))
    # New levels are refused or reported here, once. Rows that are mixed from others are not real.
    with applying(current_rule(fit.new_levels or _innermost(fit).usual_new_levels)):
        is_known = ~np.isnan(predictor(fit, link=False)(table)[:, 0])
    if not table.height:
        nothing = Attribution(np.zeros((0, len(names), 1)), np.full(1, np.nan))
        return _explanation(fit, table, _Found(nothing, is_link=False, is_exact=True))
    reference = None if background is None else fit.table_or_training(background)
    if reference is None and fit.training.frame is None and fit.training.marginals is None:
        reference = _own_background(table)
    with serial_blas, collect_warnings(), applying(Rule("average", is_explicit=True)):
        found = _exact(fit, table, reference) or _sampled(fit, table, reference, samples, seed)
    found.attribution.values[~is_known] = np.nan
    return _explanation(fit, table, found)


class _Found(NamedTuple):
    attribution: Attribution
    is_link: bool
    is_exact: bool


def _innermost(fit: Fit) -> Fit:
    delegate = fit.delegate()
    return fit if delegate is None else _innermost(delegate.fit)


def _own_background(table: Table) -> Table:
    cause = "This fit keeps nothing of its training rows, as it was streamed or saved by 0.1.0"
    if table.height == 1:
        raise DataError(f"{cause}. Pass typical rows as background=, or explain many rows at once.")
    warn(f"{cause}, so the rows are compared with each other. For others, pass background=.")
    return table


def _exact(fit: Fit, table: Table, reference: Table | None) -> _Found | None:
    if (delegate := fit.delegate()) is None:
        rows = TrainingBackground(fit) if reference is None else given_background(fit, reference)
        own = fit.shapley_values(table, rows)
        return own and _Found(Attribution(*own), fit.spec.capabilities.link, is_exact=True)
    inner, convert, sources = delegate
    if sources is None:
        return None
    if (found := _exact(inner, convert(table), reference and convert(reference))) is None:
        return None
    values, base = found.attribution
    made_of = [sources.get(name, [name]) for name in inner.blueprint.columns]
    by_column = shared_out(values, made_of, fit.blueprint.columns)
    return found._replace(attribution=Attribution(by_column, base))


def _sampled(fit: Fit, table: Table, reference: Table | None, samples: int, seed: int) -> _Found:
    # With many classes, a link may have a column for each pair of them.
    is_link = fit.spec.capabilities.link and len(fit.classes or ()) <= 2
    predict = predictor(fit, link=is_link)
    rows = (
        TrainingBackground(fit).synthetic()
        if reference is None
        else given_background(fit, reference)
    )
    attribution = sampled_shapley(predict, table, rows, fit.blueprint.columns, samples, seed)
    return _Found(attribution, is_link, is_exact=False)


def _explanation(fit: Fit, table: Table, found: _Found) -> Explanation:
    (values, base), levels, classes = found.attribution, fit.classes or (), None
    if len(base) == len(levels) - 1 > 1:
        # The link is each class's log odds against the first.
        values, base = np.pad(values, [(0, 0), (0, 0), (1, 0)]), np.append(0, base)
    if len(base) > 1:
        totals = base + values.sum(axis=1)
        codes = np.where(np.isnan(totals[:, 0]), -1, totals.argmax(axis=1))
        classes = Factor(codes.astype(np.int32), levels)
    return Explanation(
        data=pl.DataFrame({name: table.series(name) for name in fit.blueprint.columns}),
        attribution=Attribution(values, base),
        classes=classes,
        scale=_scale(fit, table, found.is_link, classes is not None),
        exact=found.is_exact,
    )


def _scale(fit: Fit, table: Table, is_link: bool, by_class: bool) -> str:
    assert fit.blueprint.response is not None
    response, names = fit.blueprint.response.name, level_names(fit.classes or ())
    if names:
        subject = _OWN_CLASS if by_class else names[1] if len(names) == 2 else response
        return f"{'score' if is_link else 'probability'} of {subject}"
    with collect_warnings():
        some = table.take(np.arange(min(table.height, 10)))
        said, means = (predictor(fit, link=link)(some) for link in (is_link, False))
    is_mean = np.allclose(said, means, rtol=1e-12, atol=0, equal_nan=True)
    return f"prediction of {response}" if is_mean else f"linear predictor of {response}"
