"""What a regressor and a classifier around a spec have in common.

scikit-learn wants objects that change and that check nothing until `fit`. A spec is the opposite,
so the estimator keeps changed options aside, and makes the spec that they describe when it fits.
"""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from betahat.core.capabilities import Capabilities
from betahat.core.fit import Fit
from betahat.core.null import Null
from betahat.core.spec import Spec
from betahat.data.factor import Column, Factor
from betahat.data.scans import all_finite
from betahat.data.sources import ArraySource
from betahat.data.table import Table, as_table, borrowed_table, is_stream
from betahat.formula.frame import Frame
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import names_in
from betahat.linear.glm import GLM
from betahat.linear.lm import LM
from betahat.linear.penalized.glmnet import Glmnet
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError, listing, warn
from betahat.runtime.records import field_types
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas
from betahat.workflow.resampling.plan import require_spec
from betahat.workflow.wrappers import Composition, option_names, require_options

# As a spec's `weights`, this names the argument of `fit`.
_OWN_WEIGHTS = "sample_weight"
_WEIGHTS = ".sample_weight"
BINOMIAL = ("binomial", "quasibinomial")
# New rows are turned into columns this many values at a time, so that they stay in the cache.
_BLOCK_VALUES = 600_000
_LEAST_BLOCK_ROWS = 8_192


class FitMethod:
    """A method `fit` whose signature lists `sample_weight` where a weight repeats a row.

    scikit-learn reads the signature as that promise: it tests it, and bags by it. The method
    takes the argument either way, and a spec can ask for it to be listed.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, estimator: "SpecEstimator | None", owner: type) -> Callable[..., Any]:
        if estimator is None:
            return self._method
        bound = MethodType(self._method, estimator)
        if estimator._lists_weights():
            return bound
        X, y, _ = inspect.signature(bound).parameters.values()
        rest = inspect.Parameter("weights", inspect.Parameter.VAR_KEYWORD)
        unlisted: Any = update_wrapper(partial(bound), bound)
        unlisted.__signature__ = inspect.Signature([X, y, rest])
        return unlisted


class SpecEstimator(BaseEstimator):
    model_: Fit

    def __init__(self, spec: Spec[Any], **options: Any) -> None:
        self.spec = spec
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The spec and the options changed since; with `deep`, all of the spec's options."""
        return {**(options_of(self.spec) if deep else {}), **self._options, "spec": self.spec}

    def set_params(self, **params: Any) -> Self:
        """Options go by their own names, with or without `spec__` in front."""
        spec = params.pop("spec", self.spec)
        options = {name.removeprefix("spec__"): value for name, value in params.items()}
        if isinstance(spec, Spec):
            require_options(spec, options)
        self.spec, self._options = spec, {**self._options, **options}
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        changed = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({self.spec!r}{changed})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._capabilities().missing
        return tags

    def _current_spec(self) -> Spec[Any]:
        spec = require_spec(self.spec)
        return spec.with_options(**self._options) if self._options else spec

    def _capabilities(self) -> Capabilities:
        """Tags are asked for before `fit`, which is the only place that may refuse an option."""
        try:
            return self._current_spec().capabilities
        except (OptionError, FormulaError):
            return Capabilities()

    def _lists_weights(self) -> bool:
        """Weights repeat no rows where leaves count rows, rows are drawn, or classes separate."""
        options, kind = self.get_params(), type(self.spec)
        if (column := options.get("weights")) is not None:
            return bool(column == _OWN_WEIGHTS)
        return kind in (Null, LM, Glmnet) or (kind is GLM and options["family"] not in BINOMIAL)

    def _training_table(self, X: Any) -> Table:
        """A frame keeps its names and factors. An array is numbers."""
        if _is_frame(X):
            table = as_table(X)
            validate_data(self, X, skip_check_array=True)
            return table
        finite = "allow-nan" if self._capabilities().missing else True
        array = validate_data(self, X, ensure_all_finite=finite, ensure_min_samples=2)
        return Table(ArraySource(array))

    def _answer(self, X: Any, of_rows: Callable[[Table], Array]) -> Array:
        """For each row of a frame, or of an array whose columns are in the order of training."""
        check_is_fitted(self, "model_")
        if _is_frame(X) and set((table := borrowed_table(X)).names) == set(self._names):
            validate_data(self, X, reset=False, skip_check_array=True)
            return of_rows(table)
        array = validate_data(self, X, reset=False, ensure_all_finite=False)
        takes_gaps = self.model_.spec.capabilities.missing

        def of_block(part: tuple[int, int]) -> Array:
            source = ArraySource(array[slice(*part)], self._names, borrowed=True)
            source.origins = range(*part)
            if not all_finite([source.by_column.ravel()], source.by_column.size)[0]:
                assert_all_finite(source.by_column, allow_nan=takes_gaps, input_name="X")
            return of_rows(Table(source))

        size = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // array.shape[1])
        return np.concatenate(parallel_map(of_block, row_ranges(len(array), size)))

    def _target(self, y: Any, dtype: Any) -> Array:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        values = check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)
        return column_or_1d(values, warn=True)

    def _fit(self, table: Table, response: Column, sample_weight: Any) -> None:
        spec = self._current_spec()
        check_consistent_length(range(table.height), range(len(response)))
        columns = {_response_name(spec, table, response): response}
        if options_of(spec).get("weights") == _OWN_WEIGHTS and _OWN_WEIGHTS not in table:
            spec = spec.with_options(weights=None)
        if sample_weight is not None:
            columns[_WEIGHTS] = _checked_weights(sample_weight, spec, response)
            spec = spec.with_options(weights=_WEIGHTS)
        self._names = table.names
        with serial_blas:
            frame = spec.prepare(table.with_columns(columns))
            self._require_response(frame, spec)
            self.model_ = spec.fit_frame(frame)
        if self.model_.dropped:
            warn(f"{self.model_.dropped}.")

    def _require_response(self, frame: Frame, spec: Spec[Any]) -> None:
        raise NotImplementedError


def _is_frame(X: Any) -> bool:
    return is_stream(X) or hasattr(X, "columns")


def options_of(spec: Any) -> dict[str, Any]:
    if not isinstance(spec, Spec):
        return {}
    inner = options_of(spec.inner) if isinstance(spec, Composition) else {}
    return inner | {name: getattr(spec, name) for name in field_types(type(spec))}


def _response_name(spec: Spec[Any], table: Table, response: Column) -> str:
    """The column that `y` is to fill."""
    left = parse_formula(spec.formula).response
    mentioned = [*dict.fromkeys(names_in(left))] if left else []
    names = [name for name in mentioned if name not in table] or mentioned
    if len(names) != 1:
        raise FormulaError(f"y is one column, but the response '{left}' uses {listing(names)}.")
    if names[0] in table and not _same_values(table.column(names[0]), response):
        raise DataError(
            f"The formula calls the response '{names[0]}', but X has another column of that name. "
            "Give the response a name that X does not use, as in 'target ~ .'."
        )
    return names[0]


def _checked_weights(sample_weight: Any, spec: Spec[Any], response: Column) -> Floats:
    if "weights" not in option_names(spec):
        raise OptionError(f"{type(spec).__name__} takes no weights, so no sample_weight.")
    if (column := options_of(spec)["weights"]) is not None:
        raise OptionError(
            f"The spec already takes its weights from '{column}'. "
            "Give those or sample_weight, not both."
        )
    weights = column_or_1d(check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True))
    check_consistent_length(range(len(response)), weights)
    counts = response[weights != 0].counts if isinstance(response, Factor) else ()
    if len(counts) > 1 and np.count_nonzero(counts) < 2:
        raise DataError(
            "sample_weight is zero for all but one class at most. Two need some weight."
        )
    return weights


def _same_values(column: Column, response: Column) -> bool:
    first, second = (c.labels() if isinstance(c, Factor) else c for c in (column, response))
    return bool(np.array_equal(first, second))
