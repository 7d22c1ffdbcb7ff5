"""A spec is a formula and options, with no data. Fitting it gives an immutable fit."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

import numpy as np
import polars as pl

from betahat.core.folds import Folds, FoldsOption, fold_column, require_time_order
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table, is_stream, must_collect
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.learn import learn
from betahat.formula.parser import parse_formula
from betahat.formula.parts import PartKind
from betahat.formula.refusals import blaming_gaps
from betahat.formula.syntax import DOT, Chain, Group, Name, substitute_dot
from betahat.formula.terms import require_parts
from betahat.formula.weights import is_values, with_weights_as_column
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, FormulaError, OptionError, listing, suggestion
from betahat.runtime.records import Record, checked, field_types
from betahat.runtime.threads import serial_blas

if TYPE_CHECKING:
    from betahat.core.fit import Fit, Prediction

FitT = TypeVar("FitT", bound="Fit", covariant=True)
Options = ParamSpec("Options")
# A kind of response, with classes told apart by their number.
Task: TypeAlias = Literal["regression", "binary", "multiclass", "trials", "survival"]
COMMON_TASKS: tuple[Task, ...] = ("regression", "binary", "multiclass")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a spec can do. It is checked before fitting, and the contract suite tests it."""

    tasks: tuple[Task, ...] = COMMON_TASKS
    # The kinds of term that it takes beside the fixed ones.
    parts: tuple[PartKind, ...] = ()
    # If not, something else in the model stands for it; see `Blueprint.intercept_absorbed`.
    intercept: bool = True
    # Takes rows whose predictors are incomplete.
    missing: bool = False
    offset: bool = False
    # Takes an offset with a column for each class.
    class_offsets: bool = False
    # Predicts `type="prob"` when it classifies, and `type="link"`.
    probabilities: bool = True
    link: bool = False
    # Its class is not simply the most probable one.
    own_decision: bool = False
    # A saved fit holds training rows.
    keeps_rows: bool = False
    # The option whose many values one fit can serve; see `Spec.predict_path`.
    path: str | None = None
    # Has `Spec.fit_groups`.
    batches: bool = False


@dataclass(frozen=True)
class Candidate:
    """A model's entry in `compare`, with the few values to tune it over inside each fold."""

    spec: "Spec[Any]"
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)


class Configured(Record):
    """A frozen dataclass of options, each checked against its declared type when it is made."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        for name in options:
            if name not in cls.__dataclass_fields__:
                hint = suggestion(name, field_types(cls))
                raise OptionError(f"{cls.__name__} has no option '{name}'. {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in self.changed_options().items():
            if name == "weights" and is_values(value):
                raise OptionError(
                    "A spec holds no data, so its weights are a column's name or an expression "
                    "such as '1 / x'. Put these in a column of the table."
                )
            object.__setattr__(self, name, checked(name, value, field_types(type(self))[name]))
        super().__post_init__()

    def changed_options(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        values = ((option, getattr(self, option.name)) for option in dataclasses.fields(self))
        return {
            option.name: value
            for option, value in values
            if type(value) is not type(option.default) or value != option.default
        }

    def with_options(self, **options: Any) -> Self:
        """A copy with some options changed."""
        return dataclasses.replace(self, **options)

    def __dir__(self) -> list[str]:
        shown = {*field_types(type(self)), "fit", "with_options", "capabilities"}
        return [name for name in super().__dir__() if name in shown or name.startswith("__")]

    def __repr__(self) -> str:
        positional = {option.name for option in dataclasses.fields(self) if not option.kw_only}
        parts = (
            ("" if name in positional else f"{name}=")
            + (f"<{value.shape} array>" if isinstance(value, np.ndarray) else repr(value))
            for name, value in self.changed_options().items()
        )
        return f"{type(self).__name__}({', '.join(parts)})"


class Spec(Configured, Generic[FitT]):
    """Anything that turns a table into a fit: a model, or a composition of models.

    Subclasses are `@dataclass(frozen=True, kw_only=True, repr=False)`.
    """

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
        """Fit to a table or, if the model can stream, to a LazyFrame or a Parquet glob.

        `groups` and `time` name columns, as in `cv`. Wherever the fit holds rows out, to tune or to
        stop early, each group stays whole and later rows are predicted from earlier ones. The
        column of groups is left out of `.`.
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

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list["Prediction"]:
        """Predictions for `test` at each value of `capabilities.path`, from one fit to `train`."""
        raise NotImplementedError

    def predict_held_out(
        self, table: Table, folds: Folds
    ) -> "Sequence[Prediction | None] | Floats | None":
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


@dataclass(frozen=True, repr=False)
class Model(Spec[FitT]):
    """A spec for one kind of model."""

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
        can = self.capabilities
        require_parts(type(self).__name__, self.formula, can.parts)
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
        frame = self.read_response(self._require_response_kind(frame))
        with blaming_gaps(frame.dropped, frame.height):
            self._require_capabilities(frame)
        return frame

    def read_response(self, frame: Frame) -> Frame:
        """The place to read numbers as classes, or to refuse values that the model cannot take."""
        return frame

    def _require_response_kind(self, frame: Frame) -> Frame:
        kind, tasks, response = (
            frame.blueprint.response_kind,
            self.capabilities.tasks,
            frame.blueprint.response,
        )
        assert response is not None
        if kind != "survival" and tasks == ("survival",):
            raise FormulaError(
                f"{type(self).__name__} needs a response such as Surv(time, status)."
            )
        if kind == "survival" and kind not in tasks:
            raise FormulaError(
                f"{type(self).__name__} cannot model {response.label}: it is censored."
            )
        if kind is None or (kind == "trials" and kind not in tasks):
            raise FormulaError(
                f"The response {response.label} has several columns. Only a binomial glm takes "
                "two, as cbind(successes, failures)."
            )
        return frame

    def _require_capabilities(self, frame: Frame) -> None:
        model, response = type(self).__name__, frame.blueprint.response
        assert response is not None and frame.response is not None
        if frame.offset is not None and not self.capabilities.offset:
            raise FormulaError(f"{model} cannot use an offset. Remove it from the formula.")
        if (
            frame.offset is not None
            and frame.offset.ndim > 1
            and not self.capabilities.class_offsets
        ):
            raise FormulaError(f"{model} takes an offset of one column.")
        if isinstance(frame.response, Factor) and np.count_nonzero(frame.response.counts) < 2:
            only = frame.response.names[frame.response.codes[0]]
            raise DataError(
                f"The response '{response.name}' has only one class ('{only}'), so there is "
                "nothing to tell apart."
            )
        task = task_of(frame)
        if task == "regression" and task not in self.capabilities.tasks:
            raise DataError(
                f"{model} classifies, but '{response.name}' holds numbers. "
                f"If they are classes, write factor({response.label})."
            )
        if task not in self.capabilities.tasks:
            classes = response.level_names
            takes = "two classes" if "binary" in self.capabilities.tasks else "a numeric response"
            way_out = "glm with family='binomial'" if task == "binary" else "multinom"
            raise DataError(
                f"{model} needs {takes} here, but '{response.name}' has {len(classes):,} classes "
                f"({listing(classes, 4)}). Use a model for them, such as {way_out}."
            )


def task_of(frame: Frame) -> Task:
    """The response decides: a factor is classified, and a number is regressed."""
    kind, classes = frame.blueprint.response_kind, frame.blueprint.classes
    if kind == "trials" or kind == "survival":
        return kind
    return "regression" if classes is None else "binary" if len(classes) <= 2 else "multiclass"


def without_in_dot(formula: str, names: Sequence[str]) -> str:
    """The formula with these columns left out of its `.`."""
    if not names:
        return formula
    parsed, rest = parse_formula(formula), Chain(DOT, tuple(("-", Name(name)) for name in names))
    is_bare = parsed.predictors == DOT
    predictors = rest if is_bare else substitute_dot(parsed.predictors, Group(rest))
    return str(replace(parsed, predictors=predictors))


class FitFunction(Protocol[Options, FitT]):
    @overload
    def __call__(
        self, formula: str, data: Data, *args: Options.args, **options: Options.kwargs
    ) -> FitT: ...

    # A ParamSpec cannot be extended by keywords, so beside these two the options go unchecked.
    @overload
    def __call__(self, formula: str, data: Data, *, groups: str | None, **options: Any) -> FitT: ...

    @overload
    def __call__(self, formula: str, data: Data, *, time: str | None, **options: Any) -> FitT: ...


def fit_function(
    spec: Callable[Concatenate[str, Options], Spec[FitT]], name: str
) -> FitFunction[Options, FitT]:
    """The lower-case function of a spec: `lm(formula, data)` is `LM(formula).fit(data)`."""

    def fit(formula: str, data: Data, *args: Any, **options: Any) -> FitT:
        if args:
            raise OptionError(f"The options of {name} are given by name, as in option=value.")
        groups, time = options.pop("groups", None), options.pop("time", None)
        data, options = with_weights_as_column(data, options)
        return spec(formula, *args, **options).fit(data, groups, time)

    _, formula, *rest = inspect.signature(spec.__init__).parameters.values()
    _, data, *roles = inspect.signature(Spec.fit).parameters.values()
    roles = [role.replace(kind=inspect.Parameter.KEYWORD_ONLY) for role in roles]
    fit.__name__ = fit.__qualname__ = name
    fit.__module__, fit.__doc__ = spec.__module__, spec.__doc__
    fit.__signature__ = inspect.Signature([formula, data, *rest, *roles])  # type: ignore[attr-defined]
    return fit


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
