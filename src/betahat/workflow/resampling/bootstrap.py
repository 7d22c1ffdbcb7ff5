"""The bootstrap (Efron 1979): refits to resampled rows, for coefficient intervals and out-of-bag
scores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from betahat.core.copies import with_groups
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.folds import role_codes
from betahat.core.prediction import Prediction
from betahat.core.result import Result
from betahat.core.scores import Truth, prediction_of, score_names
from betahat.core.spec import Spec
from betahat.data.table import Data, Table, as_table
from betahat.formula.blueprint import Blueprint
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, collect_warnings, counted
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import OpenShare, Range, Seed, checked
from betahat.runtime.seeds import generator
from betahat.runtime.threads import row_ranges, serial_blas
from betahat.workflow.resampling.plan import require_spec, shared_observations
from betahat.workflow.resampling.split_fits import (
    Entry,
    SplitFit,
    attempt,
    describe_failure,
    scores_of,
    split_fit_notes,
)
from betahat.workflow.wrappers import innermost

# Returns a number, or a list or a dict of them.
Statistic: TypeAlias = Callable[[Any], Any]

_TERMS_SHOWN = 50
# Resamples of a small table are fitted together, in tasks of about this many rows.
_ROWS_PER_BATCH = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    # To all the rows. None for a statistic of the rows themselves.
    fit: Fit | None
    # The coefficients, or the statistic's values, on all the rows.
    estimates: dict[str, float]
    # A row per resample and a column per estimate; null where it had no estimate.
    replicates: pl.DataFrame
    # A row per resample and a column per score, on the rows that it left out.
    out_of_bag: pl.DataFrame
    notes: tuple[str, ...]

    _documented = "fit replicates out_of_bag notes scores std_errors"
    _plots = "`coefficients`"

    @property
    def scores(self) -> dict[str, float]:
        """Each score's mean over the resamples."""
        return {series.name: _mean_and_spread(series)[0] for series in self.out_of_bag}

    @property
    def std_errors(self) -> dict[str, float]:
        """Each score's standard deviation over the resamples."""
        return {series.name: _mean_and_spread(series)[1] for series in self.out_of_bag}

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """A row per estimate, with its bootstrap standard error and percentile interval.

        Examples:
            >>> bh.bootstrap(bh.LM("medv ~ rm"), bh.dataset("Boston"), times=50).tidy(0.9)
        """
        tail = (1 - checked("level", level, OpenShare)) / 2
        rows = []
        for term, estimate in self.estimates.items():
            values = self.replicates[term].drop_nulls().to_numpy()
            ends = np.quantile(values, [tail, 1 - tail]).tolist() if len(values) else [np.nan] * 2
            rows.append((term, estimate, _mean_and_spread(self.replicates[term])[1], *ends))
        numbers = dict.fromkeys(["estimate", "std_error", "conf_low", "conf_high"], float)
        return pl.DataFrame(rows, {"term": str, **numbers}, orient="row")

    @property
    def times(self) -> int:
        return max(self.replicates.height, self.out_of_bag.height)

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"times": self.times, **self.scores})

    def summary(self) -> Summary:
        rows = [(series.name, *_mean_and_spread(series)) for series in self.out_of_bag]
        scores = pl.DataFrame(rows, ["score", "value", "std_error"], orient="row")
        terms, intervals = self.tidy(), None
        if terms.height:
            more = f"... and {terms.height - _TERMS_SHOWN:,} more" * (terms.height > _TERMS_SHOWN)
            title = "Estimates, with 95% percentile intervals:"
            intervals = Summary(title, frame_grid(terms.head(_TERMS_SHOWN)), more or None, "")
        return Summary(
            f"Bootstrap of {counted(self.times, 'resample')}",
            None if self.fit is None else repr(self.fit.spec),
            "",
            intervals,
            Summary("Out of bag:", frame_grid(scores), "") if rows else None,
            *self.notes,
        )


class _ResamplingTask(NamedTuple):
    spec: Spec[Any]
    table: Table
    truth: Truth
    units: Codes
    scores: list[str]
    terms: list[str]
    # Of the model fitted to all the rows.
    blueprint: Blueprint
    seed: int
    statistic: Statistic | None


def bootstrap(
    spec: Spec[Any] | Statistic,
    data: Data,
    times: int = 1000,
    seed: int = 0,
    *,
    groups: str | None = None,
    statistic: Statistic | None = None,
) -> Bootstrap:
    """Refit to resamples of the rows, drawn with replacement.

    Args:
        spec: A spec; or a function of a table that returns a number, or a list or dict of them.
        times: The number of resamples.
        groups: A column whose groups of rows are drawn whole.
        statistic: Such a function of a spec's fit, to resample in place of its coefficients.

    Returns:
        The `replicates`, with their errors and intervals in `tidy()`, and out-of-bag `scores`.

    Examples:
        >>> bh.bootstrap(lambda rows: rows["medv"].median(), bh.dataset("Boston"), times=200).tidy()
    """
    times = checked("times", times, Annotated[int, Range(at_least=2)])
    seed = checked("seed", seed, Seed)
    whole = as_table(data).with_roles(groups=checked("groups", groups, str | None))
    if statistic is not None and (callable(spec) or not callable(statistic)):
        raise OptionError("statistic must be a function of a fit, and needs a spec to make one.")
    if callable(spec):
        return _of_rows(spec, whole, times, seed)
    cases = shared_observations([frame := require_spec(spec).prepare(whole)])
    table = cases.table
    units = _units(table)
    if table.groups is None:
        # The copies of a row are a group, so that no inner loop tests on a row that it trained on.
        table = with_groups(table, ".row", np.arange(table.height))
    names = score_names(cases.truth, spec.capabilities.probabilities)
    together = _ROWS_PER_BATCH // table.height if spec.capabilities.batches and not statistic else 1
    with serial_blas:
        fit = spec.fit_frame(frame)
        estimates = _values_of(statistic, fit) if statistic else _coefficients(fit)
        terms, blueprint = list(estimates), innermost(fit).blueprint
        work = _ResamplingTask(
            spec, table, cases.truth, units, names, terms, blueprint, seed, statistic
        )
        batches = run_tasks(_resample, work, row_ranges(times, together), "Bootstrapping")
    attempts, scores = zip(*chain.from_iterable(batches), strict=True)
    out_of_bag = pl.DataFrame(dict(zip(names, np.transpose(scores), strict=True)), nan_to_null=True)
    return _gathered(fit, estimates, attempts, out_of_bag, cases.left_out)


def _of_rows(statistic: Statistic, table: Table, times: int, seed: int) -> Bootstrap:
    work = (statistic, table, _units(table), seed)
    estimates = _values_of(statistic, table.export())
    attempts = run_tasks(_recompute, work, range(times), "Bootstrapping", light=True)
    return _gathered(None, estimates, attempts, pl.DataFrame(), [])


def _recompute(work: tuple[Statistic, Table, Codes, int], number: int) -> SplitFit:
    statistic, table, units, seed = work
    rows = table.take(_Draw.of(units, seed, number).bag).export()
    try:
        with collect_warnings() as warnings:
            return SplitFit([], warnings, _values_of(statistic, rows))
    except Exception as error:  # A user's function can fail in any way.
        return SplitFit([error])


def _values_of(statistic: Statistic, argument: Any) -> dict[str, float]:
    """By the names that it gives them, or else by number."""
    result = named = statistic(argument)
    if isinstance(result, pl.DataFrame) and result.height == 1:
        named = result.row(0, named=True)
    elif not hasattr(result, "items"):
        values = np.ravel(result)
        names = [f"statistic_{at + 1}" for at in range(len(values))]
        named = dict(zip(["statistic"] if len(values) == 1 else names, values, strict=True))
    try:
        return {str(name): np.nan if one is None else float(one) for name, one in named.items()}
    except (TypeError, ValueError):
        raise OptionError(
            "A statistic must return a number, or a list or a dict of numbers, not this "
            f"{type(result).__name__}."
        ) from None


def _units(table: Table) -> Codes:
    """What is drawn: each row's group, or the row itself."""
    rows = np.arange(table.height, dtype=np.int32)
    units = rows if table.groups is None else role_codes(table, table.groups, "groups")
    if units.max(initial=0) == 0:
        raise DataError(f"The bootstrap needs at least two {'groups' if table.groups else 'rows'}.")
    return units


def _gathered(
    fit: Fit | None,
    estimates: dict[str, float],
    attempts: Sequence[SplitFit],
    out_of_bag: pl.DataFrame,
    notes: list[str],
) -> Bootstrap:
    if failures := [made.failure for made in attempts if made.failure is not None]:
        if len(failures) == len(attempts):
            raise failures[0]
        cause = describe_failure(failures[0])
        notes.append(f"{len(failures):,} of {len(attempts):,} resamples failed. The first: {cause}")
    replicates = {
        term: np.array([made.findings.get(term, np.nan) for made in attempts], dtype=np.float64)
        for term in estimates
    }
    notes += split_fit_notes(attempts, 0, "resamples")
    table = pl.DataFrame(replicates, nan_to_null=True)
    return Bootstrap(fit, estimates, table, out_of_bag, tuple(notes))


class _Draw(NamedTuple):
    bag: Ints
    left_out: Ints

    @classmethod
    def of(cls, units: Codes, seed: int, number: int) -> "_Draw":
        count = int(units.max()) + 1
        drawn = generator(seed, "bootstrap", number).integers(count, size=count)
        copies = np.bincount(drawn, minlength=count)[units]
        return cls(np.arange(len(copies)).repeat(copies), np.flatnonzero(copies == 0))


def _resample(work: _ResamplingTask, numbers: tuple[int, int]) -> list[tuple[SplitFit, Floats]]:
    """For each resample its attempt, less any prediction, and its out-of-bag scores."""
    draws = [_Draw.of(work.units, work.seed, number) for number in range(*numbers)]
    known, results = _fitted_together(work, draws) if draws[1:] else {}, []
    for at, draw in enumerate(draws):
        if (made := known.get(at)) is None:
            train, test = map(work.table.take, draw)
            made = attempt(Entry(work.spec), train, test, partial(_comparable, work))
        scores = np.full(len(work.scores), np.nan)
        if isinstance(prediction := made.results[0], Prediction):
            made.results = []
            if len(draw.left_out):
                in_bag, left_out = map(work.truth.take, draw)
                scores[:] = scores_of(prediction, left_out, in_bag, work.scores)
        results.append((made, scores))
    return results


def _fitted_together(work: _ResamplingTask, draws: list[_Draw]) -> dict[int, SplitFit]:
    """The resamples that the model can fit at once, as it does the groups of `fit_by`."""
    bounds = np.cumsum([0, *(len(draw.bag) for draw in draws)])
    bags = np.concatenate([draw.bag for draw in draws])
    fits = work.spec.fit_groups(work.table, bags, bounds)
    if fits is None:
        return {}
    left_out = [draws[at].left_out for at in fits.groups]
    sizes = list(map(len, left_out))
    every = fits.predict(work.table.take(np.concatenate(left_out)), fits.groups.repeat(sizes))
    means = np.split(every, np.cumsum(sizes)[:-1])
    each = zip(fits.groups.tolist(), means, fits.coef().iter_rows(named=True), strict=True)
    return {
        at: SplitFit([prediction_of(work.blueprint, own)], findings=coef) for at, own, coef in each
    }


def _coefficients(fit: Fit) -> dict[str, float]:
    """By name; with one set per class, as "level:term". Empty for a model that has none."""
    coefficients = getattr(innermost(fit), "coef", None)
    flat: dict[str, float] = {}
    for name, value in coefficients.items() if isinstance(coefficients, dict) else ():
        each = value if isinstance(value, dict) else {None: value}
        flat |= {name if term is None else f"{name}:{term}": v for term, v in each.items()}
    return flat


def _baselines(blueprint: Blueprint) -> dict[str, tuple[str, ...]]:
    """For each factor, the levels without which its coefficients would mean something else."""
    return {
        variable.label: variable.level_names[: 1 if variable.contrast == "treatment" else None]
        for variable in (blueprint.response, *blueprint.variables)
        if variable is not None and variable.is_factor
    }


def _comparable(work: _ResamplingTask, fit: Fit) -> dict[str, float]:
    """A resample's estimates of the whole fit's coefficients, if they mean the same."""
    if work.statistic is not None:
        return _values_of(work.statistic, fit)
    whole, own = _baselines(work.blueprint), _baselines(innermost(fit).blueprint)
    if any(whole.get(label, kept) != kept for label, kept in own.items()):
        return {}
    found = _coefficients(fit)
    if absent := set(work.terms).difference(found):
        # A term that selection left out is zero. A level that was not drawn has no estimate.
        offered = work.spec.prepare(fit.training_frame().table).blueprint.layout.names
        found |= dict.fromkeys(absent.intersection(offered), 0.0)
    return found


def _mean_and_spread(series: pl.Series) -> tuple[float, float]:
    values = series.drop_nulls().to_numpy()
    mean = float(values.mean()) if len(values) else np.nan
    return mean, float(values.std(ddof=1)) if len(values) > 1 else np.nan
