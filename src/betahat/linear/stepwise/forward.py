"""Forward selection from a large basis, with its size chosen by cross-validation (Hastie,
Tibshirani and Friedman 2009, section 3.3.2).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit_function import fit_function
from betahat.core.folds import Folds, FoldsOption, Split, frame_folds
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.linear.penalized.held_out import (
    FoldScore,
    is_light,
    pooled,
    score_fold,
    weighted_to,
)
from betahat.linear.penalized.losses import loss_named
from betahat.linear.stepwise.by_size import FitBySize
from betahat.linear.stepwise.greedy import ForwardPath, Products, full_model, select
from betahat.regression.cross_products import CrossProducts, SquaredErrors
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import counted
from betahat.runtime.executor import run_tasks
from betahat.runtime.limits import require_room
from betahat.runtime.records import Count, Seed, require

_DEFAULT_STEPS = 200
# Their products then take 128 MB.
_MOST_COLUMNS_FOR_MOMENTS = 4_000
# Mallows' Cp needs the model with all of them, which past this costs more than the selection.
_MOST_COLUMNS_FOR_CP = 500
_MOST_PRINTED_STEPS = 30


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ForwardFit(FitBySize, tag="forward.fit"):
    # In the order of entry, after any intercept.
    columns: Ints
    # Each has an entry for every size, from zero. The errors are mean squares.
    coefficients: Floats
    cv_errors: Floats
    std_errors: Floats
    total_weight: float

    _plots = "`complexity`, `criterion`, `path`"

    @property
    def best_size(self) -> int:
        """The one with the least cross-validated error."""
        return int(np.argmin(self.cv_errors))

    @property
    def steps(self) -> pl.DataFrame:
        """A row per column added, with the errors and the criteria of the model once it is in."""
        return pl.DataFrame(
            {
                "size": np.arange(1, len(self.rss)),
                "term": self._names(self.columns[self.blueprint.intercept :]),
                "rss": self.rss[1:],
                "train_error": self.rss[1:] / self.total_weight,
                "cv_error": self.cv_errors[1:],
                "std_error": self.std_errors[1:],
            }
            | {name: values[1:] for name, values in self.criteria().items()}
        )

    def glance(self) -> pl.DataFrame:
        best = self.best_size
        errors = {"cv_error": self.cv_errors[best], "std_error": self.std_errors[best]}
        return pl.DataFrame({"nobs": self.nobs, "best_size": best, "rss": self.rss[best], **errors})

    def brief(self) -> Summary:
        steps, best = self.steps, self.best_size
        shown = steps.filter((pl.col("size") <= _MOST_PRINTED_STEPS) | (pl.col("size") == best))
        available = counted(self.blueprint.layout.width - self.blueprint.intercept, "column")
        return Summary(
            self.heading(),
            frame_grid(shown) if shown.height else None,
            f"({shown.height} of {steps.height} steps)" if shown.height < steps.height else None,
            "",
            f"Best size: {best} of {available}, with a cross-validated mean squared error of "
            f"{self.cv_errors[best]:.4g} against {self.cv_errors[0]:.4g} for none.",
            "The error was still falling at the last step. Raise max_steps."
            if best == steps.height == (getattr(self.spec, "max_steps", None) or _DEFAULT_STEPS)
            else None,
        )

    def _of_size(self, size: int) -> tuple[Ints, Floats]:
        count = size + self.blueprint.intercept
        return self.columns[:count], self.coefficients[size, :count]

    def check(self) -> None:
        count, layout = self.columns.size, self.blueprint.layout
        sizes = count + 1 - layout.intercept
        require(
            self.columns.ndim == 1 and np.isin(self.columns, range(layout.width)).all(), "columns"
        )
        require(self.coefficients.shape == (sizes, count) and sizes > 0, "coefficients")
        require(
            self.rss.shape == self.cv_errors.shape == self.std_errors.shape == (sizes,), "errors"
        )
        require(self.classes is None and self.total_weight > 0, "response")


@dataclass(frozen=True, kw_only=True, repr=False)
class Forward(Model[ForwardFit], tag="forward"):
    """Add, one at a time, the column that lowers the residual sum of squares most.

    The selection is redone inside each fold. There may be far more columns than rows.

    Args:
        max_steps: The most columns to add; by default 200.

    Returns:
        A fit that predicts with `best_size`, the size that does best on the held-out rows.

    Examples:
        >>> bh.forward("medv ~ . * .", bh.dataset("Boston"), max_steps=20).steps
    """

    max_steps: Count | None = None
    folds: FoldsOption = 5
    seed: Seed = 0
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("regression",), offset=True)

    def fit_frame(self, frame: Frame) -> ForwardFit:
        frame = frame.counted()
        training, rows = Training.of(frame), Rows.of(frame)
        folds, layout = frame_folds(frame, self.folds, seed=self.seed), rows.layout
        most = min(self.max_steps or _DEFAULT_STEPS, max(training.nobs - 1 - layout.intercept, 0))
        require_room(min(most, layout.width), layout.width)
        cross_products = (
            CrossProducts.of(rows) if layout.width <= _MOST_COLUMNS_FOR_MOMENTS else None
        )
        inputs = _ForwardFolds(frame, folds, most, cross_products)
        tasks = [None, *folds.splits]
        whole, *scores = run_tasks(_run, inputs, tasks, "Selecting", light=is_light(frame))
        assert isinstance(whole, ForwardPath)
        errors, std_errors = pooled([s for s in scores if isinstance(s, FoldScore)], len(whole.rss))
        has_cp = layout.width < min(training.nobs, _MOST_COLUMNS_FOR_CP)
        return ForwardFit(
            spec=self,
            training=training,
            columns=whole.columns,
            coefficients=whole.coefficients,
            rss=whole.rss,
            full_variance=(
                full_model(cross_products, training.nobs)[1]
                if has_cp and cross_products
                else np.nan
            ),
            cv_errors=errors,
            std_errors=std_errors,
            total_weight=float(frame.height if frame.weights is None else frame.weights.sum()),
        )

    def estimated_seconds(self, frame: Frame) -> float:
        layout = frame.blueprint.layout
        steps = min(self.max_steps or _DEFAULT_STEPS, layout.width)
        products = frame.height * (1 + len(layout.numeric) + 8 * len(layout.slots)) ** 2 / 20
        return 1e-9 * (1e6 + products + 6 * steps * (2e4 + steps * layout.width / 4))


class _ForwardFolds(NamedTuple):
    frame: Frame
    folds: Folds
    most: int
    cross_products: CrossProducts | None


def _run(inputs: _ForwardFolds, split: Split | None) -> ForwardPath | FoldScore | None:
    """With no split, the selection on all the rows."""
    frame, folds, most, cross_products = inputs
    intercept = frame.blueprint.intercept
    if split is None:
        whole = (
            Products.on_demand(Rows.of(frame))
            if cross_products is None
            else Products.stored(cross_products)
        )
        return select(whole, intercept, most)
    train, test = folds.train(split), folds.test(split)
    weights = row_weights(Batch.of(frame))
    if not weights[train].any() or not weights[test].any():
        return None
    products, errors = _fold_products(frame, cross_products, train, test)
    columns, coefficients, _ = select(products, intercept, most)
    order, loss = np.argsort(columns), loss_named("gaussian", 0)
    return score_fold(frame, train, test, loss, columns[order], coefficients[:, order], errors)


def _fold_products(
    frame: Frame, cross_products: CrossProducts | None, train: Ints, test: Ints
) -> tuple[Products, SquaredErrors | None]:
    """Of the training rows, with a way to score the test rows if that comes at no cost."""
    if cross_products is None:
        return Products.on_demand(weighted_to(frame, train)), None
    is_partition = len(train) + len(test) == frame.height
    if is_partition and (found := Products.less_rows(cross_products, frame, test)):
        return found
    trained, held = cross_products.split(frame, train, test)
    return Products.stored(trained), held.squared_errors


forward = fit_function(Forward, "forward")
