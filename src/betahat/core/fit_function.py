"""The lower-case function of a spec, which makes it and fits it in one call."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, overload

import polars as pl

from betahat.core.docstrings import document_spec, options_of
from betahat.core.spec import FitT, Spec
from betahat.data.table import Data
from betahat.formula.weights import with_weights_as_column
from betahat.runtime.arrays import Array
from betahat.runtime.errors import OptionError

Options = ParamSpec("Options")
# Weights that are given by row, and not by name.
_Values: TypeAlias = Sequence[float] | Array | pl.Series | pl.Expr


class FitFunction(Protocol[Options, FitT]):
    """Fits a model in one call. The spec of the same name describes its options."""

    @overload
    def __call__(
        self, formula: str, data: Data, *args: Options.args, **options: Options.kwargs
    ) -> FitT: ...

    # A ParamSpec cannot be extended by keywords, so beside these the options go unchecked.
    @overload
    def __call__(self, formula: str, data: Data, *, groups: str | None, **options: Any) -> FitT: ...

    @overload
    def __call__(self, formula: str, data: Data, *, time: str | None, **options: Any) -> FitT: ...

    @overload
    def __call__(self, formula: str, data: Data, *, weights: _Values, **options: Any) -> FitT: ...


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

    declared = options_of(spec)
    formula, *rest = declared.parameters.values()
    _, data, *roles = inspect.signature(Spec.fit).parameters.values()
    roles = [role.replace(kind=inspect.Parameter.KEYWORD_ONLY) for role in roles]
    signature = declared.replace(parameters=[formula, data, *rest, *roles])
    fit.__name__ = fit.__qualname__ = name
    fit.__module__ = spec.__module__
    document_spec(fit, spec, signature)
    return fit
