"""The baseline that every model must beat."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, Task
from betahat.core.fit import Fit
from betahat.core.fit_function import fit_function
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import Factor, level_names
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.formula.learn import formula_terms
from betahat.formula.parts import PartKind
from betahat.formula.syntax import Name
from betahat.formula.terms import formula_text
from betahat.runtime.arrays import Floats
from betahat.runtime.records import require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class NullFit(Fit, tag="null.fit"):
    spec: "Null"
    # The mean, the rate per unit of exposure, or each class's share.
    estimates: Floats
    # The mean squared error, or the share misclassified.
    error: float

    def _predict(self, frame: Frame) -> Floats:
        if self.classes is not None:
            return np.tile(self.estimates, (frame.height, 1))
        if self.spec.link == "log":
            return np.full(frame.height, self.estimates[0]) * np.exp(_offset(frame))
        return frame.with_offset(np.full(frame.height, self.estimates[0]))

    def tidy(self) -> pl.DataFrame:
        terms = ("(Intercept)",) if self.classes is None else level_names(self.classes)
        return pl.DataFrame({"term": terms, "estimate": self.estimates})

    def glance(self) -> pl.DataFrame:
        score = {"error": self.error} if self.classes else {"rmse": self.error**0.5}
        return pl.DataFrame({"nobs": self.nobs, **score})

    def check(self) -> None:
        require(self.estimates.shape == (len(self.classes or [0]),), "estimates")


@dataclass(frozen=True, kw_only=True, repr=False)
class Null(Model[NullFit], tag="null"):
    """The baseline: it predicts the response's mean, or its class shares, for every row.

    Args:
        link: An offset is added to the mean ("identity"), or is the log of an exposure that
            multiplies one rate ("log").

    Returns:
        A fit.

    Examples:
        >>> bh.null("Species ~ .", bh.dataset("iris")).tidy()
    """

    weights: str | None = None
    link: Literal["identity", "log"] = "identity"

    capabilities = Capabilities(
        tasks=get_args(Task), parts=get_args(PartKind), missing=True, offset=True
    )

    def prepare(self, table: Table) -> Frame:
        terms = formula_terms(self.formula, table, self.weights)
        for node in terms.variables:
            if isinstance(node, Name):
                table.require(node.name)
        bare = formula_text(terms.response, [str(offset) for offset in terms.offsets], True)
        return Model.prepare(self.with_options(formula=bare), table)

    def fit_frame(self, frame: Frame) -> NullFit:
        if isinstance(frame.response, Factor):
            totals = np.bincount(frame.response.codes, frame.weights, len(frame.response.levels))
            estimates = totals / totals.sum()
            error = 1 - estimates.max()
        elif self.link == "log":
            y, weights = frame.means()
            exposure = np.exp(np.broadcast_to(_offset(frame), y.shape))
            rate = np.average(y, weights=weights) / np.average(exposure, weights=weights)
            estimates = np.array([rate])
            error = np.average((y - rate * exposure) ** 2, weights=weights)
        elif frame.blueprint.response_kind == "survival":
            # Every row has the same risk.
            estimates, error = np.zeros(1), np.nan
        else:
            y, weights = frame.means()
            y = y - _offset(frame)
            estimates = np.array([np.average(y, weights=weights)])
            error = np.average((y - estimates[0]) ** 2, weights=weights)
        return NullFit(spec=self, training=Training.of(frame), estimates=estimates, error=error)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        return {"null": Candidate(cls(formula))}


def _offset(frame: Frame) -> Floats | float:
    return 0.0 if frame.offset is None else frame.offset


null = fit_function(Null, "null")
