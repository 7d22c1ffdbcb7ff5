"""Lets any fit answer for prediction intervals and sets, once it holds conformal scores."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from betahat.core.public_face import UnknownOption
from betahat.data.table import Data
from betahat.runtime.records import Record

if TYPE_CHECKING:
    from betahat.core.fit import Fit

Method = TypeVar("Method", bound=Callable[..., Any])


class ConformalScores(Record):
    """How far a spec's held-out predictions missed."""

    def predict(self, fit: "Fit", data: Data, type: str | None, **options: Any) -> pl.DataFrame:
        """The intervals or the sets around the fit's own predictions."""
        raise NotImplementedError


def conformalized(predict: Method) -> Method:
    """Give `predict` the options `interval="prediction"` and `type="set"`."""

    @wraps(predict)
    def with_regions(fit: "Fit", *arguments: Any, **options: Any) -> Any:
        if fit.conformal is None:
            return predict(fit, *arguments, **options)
        asked = dict(zip(("data", "type"), arguments, strict=False)) | options
        try:
            if asked.get("type") == "set" or asked.get("interval") == "prediction":
                return fit.conformal.predict(fit, **{"data": None, "type": None} | asked)
            return predict(fit, *arguments, **options)
        except UnknownOption as error:
            raise UnknownOption(*error.args, "interval", "level") from None

    return with_regions  # type: ignore[return-value]
