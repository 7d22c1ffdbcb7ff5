"""Survival curves (Kaplan and Meier 1958), with Greenwood's (1926) variance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.fit_function import fit_function
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.factor import Factor, combinations_of
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.evaluate import Evaluation
from betahat.formula.frame import Frame
from betahat.formula.learn import formula_terms
from betahat.formula.syntax import Node
from betahat.formula.terms import formula_text, require_parts
from betahat.formula.values import Matrix
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import OpenShare, require
from betahat.survival.curves import (
    BandScale,
    check_combinations,
    chi_squared_line,
    combination_names,
    steps_at,
    survival_columns,
)
from betahat.survival.log_rank import log_rank
from betahat.survival.risk_sets import (
    RiskSets,
    all_times,
    factor_codes,
    positions_among,
    read_times,
    require_events,
)

# A curve this near to one half is on it.
_ROUNDING = 1e-8
_MOST_VALUES, _PEEKED_ROWS = 99, 10_000


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KaplanMeierFit(Fit, tag="kaplan_meier.fit"):
    """It predicts a group's events over those that equal hazards would give it."""

    spec: "KaplanMeier"
    # For each group, a level code for each variable. It has the entries from bounds[g] on.
    groups: Array
    bounds: Ints
    times: Floats
    at_risk: Floats
    events: Floats
    censored: Floats
    estimates: Floats
    log_variances: Floats
    # By group.
    sizes: Ints
    expected: Floats
    # Of the log-rank test.
    statistic: float
    df: int

    _documented = "table medians survival statistic df p_value"
    _plots = "`survival`"

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.df, self.statistic)) if self.df else np.nan

    @cached_property
    def group_names(self) -> list[str]:
        return combination_names(_group_variables(self.blueprint), self.groups)

    def _by_group(self, counts: Any, columns: dict[str, Any]) -> pl.DataFrame:
        """After a column of the groups' names, each so many times."""
        names = pl.Series("group", self.group_names, pl.Enum(self.group_names))
        table = pl.DataFrame(columns, nan_to_null=True)
        which = np.arange(len(names)).repeat(counts)
        return table.insert_column(0, names[which]) if self.blueprint.terms else table

    def _banded(self, estimates: Floats, log_variances: Floats) -> dict[str, Floats]:
        return survival_columns(estimates, log_variances, self.spec.level, self.spec.scale)

    @cached_property
    def _bands_by_time(self) -> dict[str, Floats]:
        return self._banded(self.estimates, self.log_variances)

    @property
    def table(self) -> pl.DataFrame:
        """A row for each time at which a group has an event or a censored row."""
        counts = {"at_risk": self.at_risk, "events": self.events, "censored": self.censored}
        columns = {"time": self.times} | counts | self._bands_by_time
        # At the other times, rows only enter.
        is_shown = self.events + self.censored > 0
        sizes = np.add.reduceat(is_shown.astype(np.int64), self.bounds[:-1])
        return self._by_group(sizes, {name: values[is_shown] for name, values in columns.items()})

    def survival(self, times: Any) -> pl.DataFrame:
        """A table of each curve's values. After its last time it is unknown, unless it is zero.

        Args:
            times: The times at which to read the curves.

        Examples:
            >>> bh.kaplan_meier("Surv(Reaction) ~ 1", bh.dataset("sleepstudy")).survival([250, 300])
        """
        asked, curves = read_times(times), np.arange(len(self.groups))
        estimates = steps_at(self.bounds, self.times, self.estimates, curves, asked, before=1.0)
        variances = steps_at(self.bounds, self.times, self.log_variances, curves, asked, before=0.0)
        estimates[np.isnan(estimates) & (self.estimates[self.bounds[1:] - 1, None] == 0)] = 0
        at_risk = [
            np.append(self.at_risk[own], 0)[np.searchsorted(self.times[own], asked)]
            for own in self._ranges
        ]
        counts = {"time": np.tile(asked, len(curves)), "at_risk": np.ravel(at_risk)}
        return self._by_group(
            len(asked), counts | self._banded(estimates.ravel(), variances.ravel())
        )

    @property
    def _ranges(self) -> list[slice]:
        return list(map(slice, self.bounds[:-1], self.bounds[1:]))

    @property
    def _observed(self) -> Floats:
        return np.add.reduceat(self.events, self.bounds[:-1])

    @property
    def medians(self) -> pl.DataFrame:
        """A row per group. The limits are where its bands cross one half (Brookmeyer and Crowley
        1982).
        """
        names = {"median": "estimate", "conf_low": "conf_low", "conf_high": "conf_high"}
        found = {
            name: np.array(
                [_median(self.times[at], self._bands_by_time[band][at]) for at in self._ranges]
            )
            for name, band in names.items()
        }
        counts = {"nobs": self.sizes, "events": self._observed, "expected": self.expected}
        return self._by_group(1, counts | found)

    def _predict(self, frame: Frame) -> Floats:
        ratios = self._observed / np.where(self.expected > 0, self.expected, np.inf)
        # A group that training lacked is like all the rows together.
        return np.append(ratios, 1.0)[positions_among(self.groups, _group_codes(frame))]

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        test = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        return pl.DataFrame({"nobs": self.nobs, "events": self.events.sum()} | test)

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"medians": self.medians}

    def summary(self) -> Summary:
        test = chi_squared_line("Log-rank test", self.statistic, self.df, self.p_value)
        return Summary(self.heading(), frame_grid(self.medians), "", test if self.df else None)

    def check(self) -> None:
        super().check()
        check_combinations(_group_variables(self.blueprint), self.groups, self.bounds, self.times)
        by_time = self.at_risk, self.events, self.censored, self.estimates, self.log_variances
        require(all(each.shape == self.times.shape for each in by_time), "curves")
        require(self.sizes.shape == self.expected.shape == (len(self.groups),), "groups")
        require(self.classes is None and len(set(self.group_names)) == len(self.groups), "groups")


@dataclass(frozen=True, kw_only=True, repr=False)
class KaplanMeier(Model[KaplanMeierFit], tag="kaplan_meier"):
    """Survival curves and the log-rank test, as R's `survfit` and `survdiff`.

    Args:
        formula: As `"Surv(time, status) ~ g"`, for a curve for each combination of the predictors'
            values. `strata(g)` adjusts the test, and leaves the curves alone.
        weights: A column. Whole numbers count rows; others are sampling weights, which give robust
            bands and no test.
        scale: That on which the bands are symmetric: "log", "log-log" or "plain".

    Returns:
        A fit. `table` has the curves, and `statistic` and `p_value` are the test's.

    Examples:
        >>> trial = {"weeks": [6, 13, 21, 30, 10, 12, 14, 24], "died": [1, 1, 0, 1, 1, 1, 0, 1]}
        >>> bh.kaplan_meier("Surv(weeks, died) ~ arm", trial | {"arm": list("aaaabbbb")}).medians
    """

    weights: str | None = None
    level: OpenShare = 0.95
    scale: BandScale = "log"

    capabilities = Capabilities(tasks=("survival",), parts=("strata",))

    def prepare(self, table: Table) -> Frame:
        """Numbers group the rows as levels do."""
        require_parts(type(self).__name__, self.formula, self.capabilities.parts)
        terms = formula_terms(self.formula, table, self.weights)
        nodes = [terms.variables[at] for at in sorted({at for term in terms.terms for at in term})]
        labels = [*(_as_grouping(node, table) for node in nodes), *map(str, terms.offsets)]
        formula = formula_text(terms.response, labels, True, terms.parts)
        return Model.prepare(replace(self, formula=formula), table)

    def fit_frame(self, frame: Frame) -> KaplanMeierFit:
        require_events(frame)
        groups, codes = combinations_of(_group_codes(frame))
        weights = np.ones(frame.height) if frame.weights is None else frame.weights
        is_sampled = frame.weights is not None and bool((weights % 1).any())
        order, status = np.argsort(all_times(frame.y)), frame.y[:, 1]
        sets = RiskSets.of(frame.y, codes if len(groups) > 1 else None, order)
        at_risk = sets.at_risk(weights)
        events, censored = sets.exiting(weights * status), sets.exiting(weights * (1 - status))
        estimates, variances = _product_limit(sets, at_risk, events)
        if is_sampled:
            variances = _jackknife_variances(sets, variances, at_risk - events, weights, status)
        test = log_rank(frame, codes, weights, order)
        return KaplanMeierFit(
            spec=self,
            training=Training.of(frame),
            groups=groups,
            bounds=sets.bounds,
            times=sets.times,
            at_risk=at_risk,
            events=events,
            censored=censored,
            estimates=estimates,
            log_variances=variances,
            sizes=np.bincount(codes),
            expected=test.expected,
            statistic=np.nan if is_sampled else test.statistic,
            df=0 if is_sampled else test.df,
        )


def _as_grouping(node: Node, table: Table) -> str:
    values = Evaluation(table).variable(node)
    if isinstance(values, Factor):
        return str(node)
    if isinstance(values, Matrix) or len(np.unique(values[:_PEEKED_ROWS])) > _MOST_VALUES:
        raise DataError(
            f"Each value of {node} would get a curve, and it has too many. Group them, as in "
            f"cut({node}, 3), or use cox."
        )
    return f"factor({node})"


def _group_positions(blueprint: Blueprint) -> list[int]:
    return sorted({at for term in blueprint.terms for at in term})


def _group_variables(blueprint: Blueprint) -> list[Variable]:
    return [blueprint.variables[at] for at in _group_positions(blueprint)]


def _group_codes(frame: Frame) -> Array:
    return factor_codes([frame.predictors[at] for at in _group_positions(frame.blueprint)], frame)


@np.errstate(divide="ignore", invalid="ignore")
def _product_limit(sets: RiskSets, at_risk: Floats, events: Floats) -> tuple[Floats, Floats]:
    """The curves, and Greenwood's variance of their logarithms."""
    failing = np.where(events > 0, np.minimum(events / at_risk, 1), 0)
    steps = np.where(events > 0, failing / np.maximum(at_risk - events, 0), 0)
    return np.exp(sets.cumulative(np.log1p(-failing))), sets.cumulative(steps)


@np.errstate(divide="ignore", invalid="ignore")
def _jackknife_variances(
    sets: RiskSets, greenwood: Floats, surviving: Floats, weights: Floats, status: Floats
) -> Floats:
    """The infinitesimal jackknife: the sum of each row's squared influence on the logarithm."""
    if sets.entries is not None:
        raise DataError(
            "Weights that are not whole numbers need Surv(time, status), with no start."
        )
    squares = weights**2
    events, exiting = sets.exiting(squares * status), sets.exiting(squares)
    of_events = np.where(events > 0, events * (greenwood - 1 / surviving) ** 2, 0)
    gone = sets.cumulative(of_events + (exiting - events) * greenwood**2)
    return gone + (sets.at_risk(squares) - exiting) * greenwood**2


def _median(times: Floats, curve: Floats) -> float:
    """Where the curve first reaches one half; if it stays there, the middle of that stretch."""
    reached, passed = (times[curve <= 0.5 + slack] for slack in (_ROUNDING, -_ROUNDING))
    return (
        float((reached[0] + (passed if len(passed) else reached)[0]) / 2)
        if len(reached)
        else np.nan
    )


kaplan_meier = fit_function(KaplanMeier, "kaplan_meier")
