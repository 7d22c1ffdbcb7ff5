"""Many models at once: one spec, fitted to each group of a table's rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.prediction import PredictionType
from betahat.core.result import Result
from betahat.core.spec import BatchedGroups, Spec
from betahat.core.storage import Saveable
from betahat.data.table import Data, Table, as_table, borrowed_table
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import (
    BetahatError,
    DataError,
    OptionError,
    collect_warnings,
    counted,
    listing,
    warn,
)
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import UNSAVED, Record, checked, require
from betahat.runtime.threads import check_cancelled, row_ranges, serial_blas
from betahat.workflow.grouped_rows import Groups, concatenated, gathered, placed, placed_columns
from betahat.workflow.resampling.plan import require_spec

Found = TypeVar("Found")

_MOST_TASKS = 64
_SHOWN_GROUPS = 10


@dataclass(frozen=True, eq=False)
class GroupOutcome(Record, tag="fit_by.outcome"):
    # The fit, or why there is none.
    fit: Fit | str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(Result, Saveable, tag="fit_by"):
    """A fit for each group, by its key: `fits["Rwanda"]`, or a tuple for several columns."""

    spec: Spec[Any]
    groups: Groups
    # Of the groups that are not batched; in a file, of all.
    outcomes: dict[int, GroupOutcome]
    table: Table | None = field(default=None, metadata=UNSAVED)
    batched: BatchedGroups | None = field(default=None, metadata=UNSAVED)
    # Of batched groups, each made when it is first asked for.
    _made: dict[int, Fit] = field(default_factory=dict, metadata=UNSAVED)

    _documented = "failures warnings coef predict"

    def for_saving(self) -> Self:
        everyone = range(len(self.groups))
        outcomes = {at: self.outcomes.get(at) or GroupOutcome(self._fit(at)) for at in everyone}
        return replace(self, outcomes=outcomes, batched=None)

    def check(self) -> None:
        require(list(self.outcomes) == list(range(len(self.groups))) and len(self), "groups")
        kinds = {type(self._fit(group).spec) for group in self._fitted()}
        require(len(kinds) == 1, "fits")

    def _table(self, data: Data = None) -> Table:
        if data is None and self.table is None:
            raise DataError("These fits do not hold their training rows. Pass them as data=.")
        return borrowed_table(self.table if data is None else data)

    @property
    def failures(self) -> pl.DataFrame:
        """The groups that could not be fitted, with the `reason`."""
        return self._messages("reason", lambda o: [o.fit] if isinstance(o.fit, str) else [])

    @property
    def warnings(self) -> pl.DataFrame:
        """What the groups' fits warned of, as `message`."""
        return self._messages("message", lambda outcome: outcome.warnings)

    def _messages(self, name: str, read: Callable[[GroupOutcome], Sequence[str]]) -> pl.DataFrame:
        found = [(group, text) for group, o in self.outcomes.items() for text in read(o)]
        texts = pl.Series(name, [text for _, text in found], pl.String).to_frame()
        return self.groups.leading(np.array([group for group, _ in found], dtype=np.int64), texts)

    def __len__(self) -> int:
        return len(self._fitted())

    def __iter__(self) -> Iterator[Any]:
        """The keys of the groups that were fitted."""
        keys = gathered(self.groups.keys, np.array(self._fitted()))
        return iter(keys.rows() if keys.width > 1 else keys.to_series())

    def __getitem__(self, key: Any) -> Fit:
        group = self.groups.numbers.get(tuple(key) if isinstance(key, tuple | list) else (key,))
        if group is None:
            raise DataError(f"There is no group {key!r}. They are: {listing(map(repr, self), 5)}.")
        return self._fit(group)

    def _fit(self, group: int) -> Fit:
        if group in self.outcomes:
            fit = self.outcomes[group].fit
            if not isinstance(fit, Fit):
                raise DataError(f"{self.groups.label(group)} could not be fitted. {fit}")
            return fit
        if group not in self._made:
            self._made[group] = self.spec.fit(self.groups.part(self._table(), group))
        return self._made[group]

    def _separate(self) -> list[int]:
        return [group for group, outcome in self.outcomes.items() if isinstance(outcome.fit, Fit)]

    def _fitted(self) -> list[int]:
        batched = [] if self.batched is None else self.batched.groups.tolist()
        return sorted([*batched, *self._separate()])

    def _each(self, groups: list[int], ask: Callable[[int, Fit], Found]) -> list[Found]:
        """Ask each fit, with one warning for all, and with errors that name their group."""
        answers, warned = [], {}
        with serial_blas, collect_warnings() as messages:
            for group in groups:
                try:
                    answers.append(ask(group, self._fit(group)))
                except DataError as error:
                    raise DataError(f"For {self.groups.label(group)}: {error}") from error
                if messages:
                    warned[group] = messages[0]
                    messages.clear()
        _report(self.groups, warned, "gave warnings")
        return answers

    def tidy(self, **options: Any) -> pl.DataFrame:
        """Each fit's `tidy`, after the group columns.

        Args:
            **options: Those of that `tidy`, such as `conf_int`.

        Examples:
            >>> bh.fit_by(bh.LM("lifeExp ~ year"), bh.dataset("gapminder"), "continent").tidy()
        """
        return self._stacked(
            self.batched and self.batched.tidy(**options), lambda fit: fit.tidy(**options)
        )

    def glance(self) -> pl.DataFrame:
        """A row per group that was fitted."""
        return self._stacked(self.batched and self.batched.glance(), lambda fit: fit.glance())

    @property
    def coef(self) -> pl.DataFrame:
        """A row per group and a column per coefficient; null where a group has no such column."""
        return self._stacked(self.batched and self.batched.coef(), _coefficient_row)

    def _stacked(self, batch: Any, ask: Callable[[Fit], pl.DataFrame]) -> pl.DataFrame:
        """The batched groups' table, if any, and each other fit's, in the groups' order."""
        groups = self._fitted() if batch is None else self._separate()
        tables = self._each(groups, lambda _, fit: ask(fit))
        owners = np.repeat(np.array(groups, dtype=np.uint32), [table.height for table in tables])
        if batch is None or self.batched is None:
            return self.groups.leading(owners, concatenated(tables))
        served = self.batched.groups.astype(np.uint32)
        owners = np.append(served.repeat(batch.height // len(served)), owners)
        if not groups:
            return self.groups.leading(owners, batch)
        order = np.argsort(owners, kind="stable")
        return self.groups.leading(owners[order], gathered(concatenated([batch, *tables]), order))

    def augment(self, data: Data = None) -> Any:
        """Every row in its place, the group columns first, with what its own model says of it."""
        table = self._table(data)
        if data is None:
            parts = self._training_results()
        else:
            parts = self._on_rows(table, self._fitted(), lambda fit, rows: fit._row_results(rows))
        rows = table.export(placed_columns(parts, table.height))
        first = [table.names.index(name) for name in self.groups.keys.columns]
        order = first + [at for at in range(rows.shape[1]) if at not in first]
        if isinstance(rows, pl.DataFrame):
            return rows[:, order]
        return rows.iloc[:, order] if hasattr(rows, "iloc") else rows.select(order)

    def _training_results(self) -> list[tuple[Any, dict[str, Any]]]:
        parts: list[tuple[Any, dict[str, Any]]] = []
        if self.batched is not None:
            parts.append((slice(None), self.batched.row_results()))
            if alone := np.count_nonzero(parts[0][1]["hat"] == 1):
                warn(f"The leverage is one in {counted(alone, 'row')}: no scaled residual exists.")
        return parts + self._each(
            self._separate(),
            lambda at, fit: (self.groups.rows(at), fit._row_results(fit.table_or_training(None))),
        )

    def _on_rows(
        self, table: Table, wanted: list[int], ask: Callable[[Fit, Table], Found]
    ) -> list[tuple[Ints, Found]]:
        """Ask the wanted groups' fits about their own rows of a table."""
        new = Groups.of(table, self.groups.keys.columns)
        theirs = {ours: at for at, ours in enumerate(self.groups.matching(new, table).tolist())}
        present = [group for group in wanted if group in theirs]
        if not present and wanted:
            # An empty answer still says what columns and types there are.
            none = np.empty(0, dtype=np.int64)
            return [(none, ask(self._fit(wanted[0]), table.take(none, resampled=False)))]
        return self._each(
            present,
            lambda at, fit: (new.rows(theirs[at]), ask(fit, new.part(table, theirs[at]))),
        )

    def predict(self, data: Data = None, type: PredictionType | None = None, **options: Any) -> Any:
        """One prediction per row, by its group's model; missing where that could not be fitted.

        Args:
            type: As in `Fit.predict`.
            **options: The others of the model's `predict`.

        Examples:
            >>> fits = bh.fit_by(bh.LM("lifeExp ~ year"), bh.dataset("gapminder"), "country")
            >>> fits.predict({"country": ["Peru", "Chad"], "year": [2010, 2010]})
        """
        table = self._table(data)
        batched = None if options or type not in (None, "response", "link") else self.batched
        wanted = self._fitted() if batched is None else self._separate()
        parts: list[tuple[Ints, Any]] = []
        if batched is not None:
            new = Groups.of(table, self.groups.keys.columns)
            owners = new.by_row(self.groups.matching(new, table))
            rows = np.flatnonzero(np.isin(owners, batched.groups))
            served = table if len(rows) == table.height else table.take(rows, resampled=False)
            parts.append((rows, batched.predict(served, owners[rows], type == "link")))
        if wanted:
            parts += self._on_rows(table, wanted, lambda fit, t: fit.predict(t, type, **options))
        if not isinstance(parts[0][1], pl.DataFrame):
            return placed(parts, table.height)
        arrays = [(rows, {s.name: s.to_numpy() for s in part}) for rows, part in parts]
        result = pl.DataFrame(placed_columns(arrays, table.height), nan_to_null=True)
        if type != "prob":
            return result
        # A class that a group never saw has no chance there.
        shares = np.column_stack([series.to_numpy() for series in result])
        shares[np.isnan(shares) & ~np.isnan(shares).all(axis=1, keepdims=True)] = 0
        return pl.DataFrame(dict(zip(result.columns, shares.T, strict=True)), nan_to_null=True)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {**super().tables(), "failures": self.failures}

    def summary(self) -> Summary:
        glance, failures = self.glance(), self.failures
        more = glance.height - _SHOWN_GROUPS
        return Summary(
            f"{self.spec!r} by {listing(self.groups.keys.columns)}: {counted(len(self), 'fit')}",
            "",
            frame_grid(glance.head(_SHOWN_GROUPS)),
            f"and {more:,} more" if more > 0 else None,
            f"\n{counted(failures.height, 'group')} not fitted:" if failures.height else None,
            frame_grid(failures.head(_SHOWN_GROUPS)) if failures.height else None,
        )


def fit_by(spec: Spec[Any], data: Data, by: str | Sequence[str]) -> GroupedFit:
    """Fit a spec to each group of rows.

    Args:
        by: The column or columns whose values make the groups. They are left out of `.`.

    Returns:
        The fits by key, as `fits["Rwanda"]`. A group that cannot be fitted is in `failures`.

    Examples:
        >>> fits = bh.fit_by(bh.LM("lifeExp ~ year"), bh.dataset("gapminder"), by="country")
        >>> fits.glance(), fits["Rwanda"].summary()
    """
    require_spec(spec)
    names = checked("by", (by,) if isinstance(by, str) else by, Sequence[str])
    if not names or len(set(names)) < len(names):
        raise OptionError("by must name one or more different columns.")
    table = as_table(data).with_roles(reserved=names)
    if table.height == 0:
        raise DataError("The data have no rows.")
    groups = Groups.of(table, names)
    with serial_blas:
        batched = spec.fit_groups(table, groups.order, groups.bounds)
    rest = np.delete(np.arange(len(groups)), [] if batched is None else batched.groups).tolist()
    tasks = [rest[slice(*part)] for part in row_ranges(len(rest), -(-len(rest) // _MOST_TASKS))]
    done = run_tasks(_fit_groups, (spec, table, groups), tasks, "Fitting groups") if rest else []
    outcomes = dict(zip(rest, (outcome for part in done for outcome in part), strict=True))
    errors = {at: o.fit for at, o in outcomes.items() if isinstance(o.fit, str)}
    if len(errors) == len(groups):
        raise DataError(f"No group could be fitted. For {groups.label(0)}: {errors[0]}")
    _report(groups, errors, "could not be fitted (see .failures)")
    warned = {at: outcome.warnings[0] for at, outcome in outcomes.items() if outcome.warnings}
    _report(groups, warned, "gave warnings (see .warnings)")
    return GroupedFit(spec, groups, outcomes, table, batched)


def _fit_groups(shared: tuple[Spec[Any], Table, Groups], numbers: list[int]) -> list[GroupOutcome]:
    (spec, table, groups), outcomes = shared, []
    for group in numbers:
        check_cancelled()
        with collect_warnings() as messages:
            try:
                fit = spec.fit(groups.part(table, group))
            except BetahatError as error:
                fit = str(error)
        outcomes.append(GroupOutcome(fit, tuple(messages)))
    return outcomes


def _coefficient_row(fit: Fit) -> pl.DataFrame:
    if not isinstance(coef := getattr(fit, "coef", None), dict):
        raise OptionError(f"A fit of {type(fit.spec).__name__} has no coefficients. Use tidy().")
    return pl.json_normalize(coef, separator=":")


def _report(groups: Groups, messages: dict[int, Any], what: str) -> None:
    if messages:
        group, message = next(iter(messages.items()))
        share = f"{len(messages):,} of {counted(len(groups), 'group')}"
        warn(f"{share} {what}. For {groups.label(group)}: {message}")
