"""A spec is a formula and options, with no data. Fitting it gives an immutable fit."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Protocol,
    Self,
    TypeVar,
)

import polars as pl

from betahat.core.capabilities import Capabilities as Capabilities
from betahat.core.capabilities import require_capabilities, require_response_kind
from betahat.core.configured import Configured
from betahat.core.folds import Folds, FoldsOption, fold_column, require_time_order
from betahat.core.prediction import Prediction
from betahat.data.table import Data, Table, as_table, is_stream, must_collect
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.learn import learn
from betahat.formula.parser import parse_formula
from betahat.formula.refusals import blaming_gaps
from betahat.formula.syntax import DOT, Chain, Group, Name, substitute_dot
from betahat.formula.terms import require_parts
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import FormulaError, OptionError
from betahat.runtime.r_habits import NOT_FUNCTIONS, correct_habits
from betahat.runtime.threads import serial_blas

if TYPE_CHECKING:
    from betahat.core.fit import Fit

FitT = TypeVar("FitT", bound="Fit", covariant=True)


@dataclass(frozen=True)
class Candidate:
    """A model's entry in `compare`, with the few values to tune it over inside each fold."""

    spec: "Spec[Any]"
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)


class Spec(Configured, Generic[FitT]):
    """Anything that turns a table into a fit: a model, or a composition of models.

    A spec holds a formula and options, and no data. `cv`, `Tuned`, `Pipeline` and `compare` take
    specs. Each model's lower-case function makes one and fits it: `lm(formula, data)` is
    `LM(formula).fit(data)`. To write your own, see "Adding a model" in the manual.

    Examples:
        >>> spec = bh.LM("medv ~ lstat")
        >>> spec.fit(bh.dataset("Boston")), bh.cv(spec, bh.dataset("Boston"))
    """

    _documented = "fit capabilities"

    # Rows of weight zero stay in its frame, to get fitted values. Other models never see them.
    keeps_weightless_rows: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def formula(self) -> str: ...

        @property
        def capabilities(self) -> Capabilities: ...

    # The options that name columns or their coding. A spec that takes one declares it as a field.
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None
    folds: FoldsOption | None = None

    def fit(self, data: Data, groups: str | None = None, time: str | None = None) -> FitT:
        """Fit the model. The spec is left as it is.

        Args:
            data: A polars or pandas frame, an Arrow table, a dict of columns, or a file's path. A
                model that streams also takes a LazyFrame or a Parquet glob.

        Returns:
            An immutable fit.

        Examples:
            >>> bh.Boost("lifeExp ~ .").fit(bh.dataset("gapminder"), groups="country")
        """
        with serial_blas:
            if is_stream(data):
                return self._for_stream(data, groups, time).fit_stream(data)
            table = as_table(data)
            if groups is not None or time is not None:
                table = table.with_roles(groups=groups, time=time)
            if time is not None:
                require_time_order(table, time)
            frame = self.prepare(table)
            with blaming_gaps(frame.dropped, frame.height, warns=not table.resampled):
                return self.fit_frame(frame if self.keeps_weightless_rows else frame.counted())

    def _for_stream(self, data: Data, groups: str | None, time: str | None) -> Self:
        """A model that streams holds no rows out, so the roles only change what `.` stands for."""
        if groups is None and time is None:
            return self
        from betahat.streaming.blocks import as_stream

        as_table(dict.fromkeys(as_stream(data).schema, ())).with_roles(groups=groups, time=time)
        return self.with_options(formula=without_in_dot(self.formula, [groups] if groups else []))

    def fit_stream(self, data: Data) -> FitT:
        """Fit to data that are read in blocks."""
        raise must_collect(type(self).__name__, data)

    def prepare(self, table: Table) -> Frame:
        """The response and the rows that a fit would use. Raises if the data do not suit."""
        raise NotImplementedError

    def fit_frame(self, frame: Frame) -> FitT:
        """Fit to what `prepare` returned."""
        raise NotImplementedError

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        """What this model enters in `compare` for these data, by name."""
        return {}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        """The values to tune over when the user names none."""
        return {}

    def estimated_seconds(self, frame: Frame) -> float:
        """Roughly what one fit and as many predictions cost on one core, if that can be long."""
        return 0.0

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        """Predictions for `test` at each value of `capabilities.path`, from one fit to `train`."""
        raise NotImplementedError

    def predict_held_out(
        self, table: Table, folds: Folds
    ) -> Sequence[Prediction | None] | Floats | None:
        """What refitting for each of `folds.splits` would predict, where there is a shorter way.

        None, for one split or for all, asks for the refit. Means may also come as one array with a
        line per repeat, in the rows' order, and NaN where a split must be refitted.
        """
        return None

    def fit_groups(self, table: Table, rows: Ints | range, bounds: Ints) -> "BatchedGroups | None":
        """The fits of many groups at once, if `capabilities.batches` and the formula allows it.

        Group k has the table's rows `rows[bounds[k] : bounds[k + 1]]`. It may leave some out.
        """
        return None


correct_habits(
    Spec, {name: f"fit = spec.fit(data), then {ours}" for name, ours in NOT_FUNCTIONS.items()}
)


@dataclass(frozen=True, repr=False)
class Model(Spec[FitT]):
    """A spec for one kind of model. Subclasses are frozen, keyword-only dataclasses."""

    formula: str

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if (
            len(arguments) > sum(not o.kw_only for o in dataclasses.fields(cls))
            or "data" in options
        ):
            name = cls.__name__
            raise OptionError(
                f"{name} describes a model, and takes no data. To fit it, write "
                f"{name}(formula).fit(data). Options go by name."
            )
        return super().__new__(cls, *arguments, **options)

    def __post_init__(self) -> None:
        super().__post_init__()
        if parse_formula(self.formula).response is None:
            raise FormulaError("The formula needs a response to the left of '~', as in 'y ~ x'.")

    def prepare(self, table: Table) -> Frame:
        name, can = type(self).__name__, self.capabilities
        require_parts(name, self.formula, can.parts)
        if self.folds is not None:
            table = table.with_roles(reserved=fold_column(self.folds))
        frame = learn(
            self.formula,
            table,
            weights=self.weights,
            keep_missing=can.missing,
            contrasts=self.contrasts,
        )
        if not can.intercept:
            frame = replace(
                frame, blueprint=replace(frame.blueprint, intercept=False, intercept_absorbed=True)
            )
        require_response_kind(name, can, frame)
        frame = self.read_response(frame)
        with blaming_gaps(frame.dropped, frame.height):
            require_capabilities(name, can, frame)
        return frame

    def read_response(self, frame: Frame) -> Frame:
        """The place to read numbers as classes, or to refuse values that the model cannot take."""
        return frame


def without_in_dot(formula: str, names: Sequence[str]) -> str:
    """The formula with these columns left out of its `.`."""
    if not names:
        return formula
    parsed, rest = parse_formula(formula), Chain(DOT, tuple(("-", Name(name)) for name in names))
    is_bare = parsed.predictors == DOT
    predictors = rest if is_bare else substitute_dot(parsed.predictors, Group(rest))
    return str(replace(parsed, predictors=predictors))


class BatchedGroups(Protocol):
    """What `Spec.fit_groups` returns: fits of some groups, as arrays."""

    @property
    def groups(self) -> Ints: ...

    def tidy(self, **options: Any) -> pl.DataFrame | None:
        """Equally many rows for each group; None for options that need the fits themselves."""

    def coef(self) -> pl.DataFrame: ...

    def glance(self) -> pl.DataFrame: ...

    def row_results(self) -> dict[str, Floats]: ...

    def predict(self, table: Table, groups: Ints, link: bool = False) -> Floats: ...
