"""Best subset selection for least squares (Furnival and Wilson 1974; Miller 2002, chapter 3)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit_function import fit_function
from betahat.core.prediction import Prediction
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.table import Table
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.syntax import quoted
from betahat.linear.lm import LM, LMFit
from betahat.linear.stepwise.branch_and_bound import best_subsets
from betahat.linear.stepwise.by_size import Criterion, FitBySize
from betahat.linear.stepwise.greedy import ROUNDING, full_model
from betahat.linear.stepwise.scope import Scope
from betahat.regression.cross_products import CrossProducts
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, FormulaError, OptionError, counted
from betahat.runtime.records import Count, require
from betahat.runtime.threads import serial_blas

# The search can take time that grows exponentially with the columns.
_MOST_COLUMNS = 50


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BestSubsetFit(FitBySize, tag="best_subset.fit"):
    spec: "BestSubset"
    # A row for every size from zero, over all the columns.
    is_chosen: Bools
    coefficients: Floats
    # Set when saving.
    saved_best: LMFit | None = None

    _documented = "best"
    _plots = "`criterion`"

    @cached_property
    def best_size(self) -> int:
        """The `size` asked for, or else the one that the criterion prefers."""
        if self.spec.size is not None:
            return len(self.rss) - 1
        sign = -1 if self.spec.criterion == "adj_r_squared" else 1
        losses = sign * self.criteria()[self.spec.criterion]
        return int(np.argmin(np.where(np.isnan(losses), np.inf, losses)))

    @property
    def steps(self) -> pl.DataFrame:
        """A row per size, with the columns of its best model as a list, and its criteria."""
        sizes, first = np.arange(1, len(self.rss)), int(self.blueprint.intercept)
        names = np.array(self.blueprint.layout.names[first:], object)
        terms = [names[marks].tolist() for marks in self.is_chosen[1:, first:]]
        columns = {"rss": self.rss, **self.criteria()}
        return pl.DataFrame(
            {"size": sizes, "terms": pl.Series(terms, dtype=pl.List(pl.String))}
            | {name: values[1:] for name, values in columns.items()}
        )

    @cached_property
    def best(self) -> LMFit:
        """The chosen model as an `lm`, on the same rows. Its tests know nothing of the search.

        If it has only some of a term's columns, its predictors are those of `model_matrix`.
        """
        with serial_blas:
            return self.saved_best or self._as_lm(self.training_frame())

    def _as_lm(self, frame: Frame) -> LMFit:
        layout, columns = self.blueprint.layout, self._model(None)[0]
        names = self._names(columns).to_list()
        whole = Scope(frame).frame_of(tuple(sorted(set(layout.assign[columns] - 1) - {-1})))
        if list(whole.blueprint.layout.names) == names:
            factors = {v.name for v in whole.blueprint.variables}
            contrasts = {k: v for k, v in (self.spec.contrasts or {}).items() if k in factors}
            spec = LM(
                whole.blueprint.formula, weights=self.spec.weights, contrasts=contrasts or None
            )
            return spec.fit_frame(whole)
        assert self.blueprint.response is not None
        response, first = self.blueprint.response.name, int(self.blueprint.intercept)
        data = dict(zip(names, frame.design.to_array().T[columns], strict=True))
        extras = {response: frame.y, "(weights)": frame.weights, "(offset)": frame.offset}
        data |= {name: values for name, values in extras.items() if values is not None}
        terms = [str(first), *map(quoted, names[first:])]
        terms += [] if frame.offset is None else ["offset(`(offset)`)"]
        weights = None if frame.weights is None else "(weights)"
        return LM(f"{quoted(response)} ~ {' + '.join(terms)}", weights=weights).fit(data)

    def _of_size(self, size: int) -> tuple[Ints, Floats]:
        columns = np.flatnonzero(self.is_chosen[size])
        return columns, self.coefficients[size, columns]

    def glance(self) -> pl.DataFrame:
        size, columns = self.best_size, {"rss": self.rss, **self.criteria()}
        chosen = {name: values[size] for name, values in columns.items()}
        return pl.DataFrame({"nobs": self.nobs, "best_size": size, **chosen})

    def tables(self) -> dict[str, pl.DataFrame]:
        """The terms are joined, and put last, so that any file can hold them."""
        joined = [" + ".join(terms) for terms in self.steps["terms"]]
        steps = self.steps.drop("terms").hstack([pl.Series("terms", joined, pl.String)])
        return super().tables() | {"steps": steps}

    def brief(self) -> Summary:
        how = "Size" if self.spec.size else f"Best size by {self.spec.criterion}"
        available = counted(self.blueprint.layout.width - self.blueprint.intercept, "column")
        table = frame_grid(self.tables()["steps"])
        return Summary(self.heading(), table, "", f"{how}: {self.best_size} of {available}")

    def for_saving(self) -> Self:
        return replace(super().for_saving(), saved_best=self.best)

    def check(self) -> None:
        shape = *self.rss.shape, self.blueprint.layout.width
        require(len(shape) == 2 and shape[0] > 0 and self.classes is None, "sizes")
        require(self.is_chosen.shape == self.coefficients.shape == shape, "coefficients")


@dataclass(frozen=True, kw_only=True, repr=False)
class BestSubset(Model[BestSubsetFit], tag="best_subset"):
    """The least-squares model of each size that fits best, as R's `leaps::regsubsets`.

    The search is exact, over at most 50 columns; each of a factor's counts as one.

    Args:
        max_size: The most columns in a model, beside the intercept; by default all.
        criterion: What chooses the size: "bic", "cp" or "adj_r_squared".
        size: A fixed size instead. `Tuned` chooses it by cross-validation.

    Returns:
        A fit. `steps` has each size's terms and criteria, and `best` is the chosen model as an
        `lm`.

    Examples:
        >>> fit = bh.best_subset("medv ~ .", bh.dataset("Boston"))
        >>> fit.steps, fit.coef_at(3), fit.best.summary()
    """

    max_size: Count | None = None
    criterion: Criterion = "bic"
    size: Count | None = None
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("regression",), offset=True, path="size")

    def fit_frame(self, frame: Frame) -> BestSubsetFit:
        layout, first = frame.blueprint.layout, int(frame.blueprint.intercept)
        if not 0 < layout.width - first <= _MOST_COLUMNS:
            raise FormulaError(
                f"best_subset searches from 1 to {_MOST_COLUMNS} columns, but the formula has "
                f"{layout.width - first:,}. With more, use forward or glmnet."
            )
        found = CrossProducts.of(Rows.of(frame))
        scatter = found.products
        if first:
            scatter = scatter[1:, 1:] - np.outer(found.sums[1:], found.sums[1:]) / found.weight
            scatter = scatter * np.outer(found.variances[1:] > 0, found.variances[1:] > 0)
        rank, variance = full_model(found, frame.nobs)
        is_chosen = best_subsets(scatter, min(self._largest_size(frame), rank - first))
        is_chosen = np.hstack([np.ones((len(is_chosen), first), np.bool_), is_chosen])
        coefficients, rss = _fit_subsets(found, is_chosen)
        if len(rss) <= (self.size or 0) and not frame.table.resampled:
            raise OptionError(f"size must be at most {len(rss) - 1:,} with these data.")
        if self.criterion == "cp" and self.size is None and np.isnan(variance):
            raise DataError(
                "Cp needs more rows than columns, for the variance. Use another criterion."
            )
        return BestSubsetFit(
            spec=self,
            training=Training.of(frame),
            rss=rss,
            full_variance=variance,
            is_chosen=is_chosen,
            coefficients=coefficients,
        )

    def _largest_size(self, frame: Frame) -> int:
        """Each model leaves a degree of freedom."""
        most = min(frame.blueprint.layout.width, frame.nobs - 1) - frame.blueprint.intercept
        return max(min(self.size or self.max_size or most, most), 0)

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        if None in values:
            return [self.with_options(size=v).fit(train).predict_for_scoring(test) for v in values]
        fit = self.with_options(size=max(values)).fit(train)
        return [fit.predict_for_scoring(test, size=min(size, fit.best_size)) for size in values]

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {"size": list(range(1, self._largest_size(frame) + 1))}


def _fit_subsets(found: CrossProducts, is_chosen: Bools) -> tuple[Floats, Floats]:
    """The coefficients of the design itself and the residual sum of squares, for each subset."""
    gram = found.products[:-1, :-1]
    with_response = found.products[-1, :-1]
    total = found.products[-1, -1]
    systems, each = gram * (is_chosen[:, :, None] & is_chosen[:, None]), np.arange(len(gram))
    # A column that is out gets a zero. The ridge is for an exact fit that took an aliased one.
    systems[:, each, each] = np.where(gram.diagonal() > 0, gram.diagonal() * (1 + ROUNDING), 1)
    coefficients = np.linalg.solve(systems, (is_chosen * with_response)[..., None])[..., 0]
    rss = np.maximum(
        total - np.vecdot(coefficients, 2 * with_response - coefficients @ gram), ROUNDING * total
    )
    coefficients[:, 0] += found.shift[-1] - coefficients @ found.shift[:-1]
    return np.asarray(coefficients, np.float64), rss


best_subset = fit_function(BestSubset, "best_subset")
