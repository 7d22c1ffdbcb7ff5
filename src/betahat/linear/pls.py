"""Partial least squares for one response, by the kernel algorithm of Dayal and MacGregor (1997)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Fit
from betahat.core.fit_function import fit_function
from betahat.core.prediction import Prediction, PredictionType, typed_predict
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.table import Data, Table
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.inference.tables import term_table
from betahat.regression.cross_products import CrossProducts, require_finite, variances
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError, counted
from betahat.runtime.limits import require_room
from betahat.runtime.records import Count, checked, require
from betahat.runtime.threads import check_cancelled

# A component is only rounding if it has less than this share of its columns' sum of squares.
_LEAST_LEFT = 1e-12
# Past so many columns for each component, two passes over the rows cost less than X'X.
_MOST_COLUMNS_FOR_GRAM = 100
_MOST_TUNED = 20


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PLSFit(Fit, tag="pls.fit"):
    """It holds the model of each number of components, up to `components`, which is the default."""

    # For the design itself: a row for one component, one for two, and so on.
    coefficients: Floats
    # What each column was divided by.
    scales: Floats
    # The shares of the variance of the predictors, and of the response, that each explains.
    x_shares: Floats
    y_shares: Floats

    has_linear_predictor = True
    predict_options = ("components",)
    _documented = "components coef coef_at explained"
    _plots = "`explained`, `coefficients`"

    @property
    def components(self) -> int:
        return len(self.coefficients)

    @property
    def coef(self) -> dict[str, float]:
        """In the columns' own units."""
        return self.coef_at(None)

    def coef_at(self, components: int | None) -> dict[str, float]:
        """The coefficients by R's names, in the columns' own units.

        Args:
            components: The number of components.

        Examples:
            >>> bh.pls("medv ~ .", bh.dataset("Boston")).coef_at(2)
        """
        return dict(zip(self.blueprint.layout.names, self._at(components).tolist(), strict=True))

    @property
    def explained(self) -> pl.DataFrame:
        """The shares of the variance of the predictors, `x`, and of the response, `y`, that the
        first so many `components` explain."""
        shares = {"x": self.x_shares.cumsum(), "y": self.y_shares.cumsum()}
        return pl.DataFrame({"components": np.arange(1, self.components + 1), **shares})

    def tidy(self, components: int | None = None) -> pl.DataFrame:
        """A row per coefficient. `scaled` is that of the column as the components saw it, as in R.

        Args:
            components: The number of components; by default all of the fit's.

        Examples:
            >>> bh.pls("medv ~ .", bh.dataset("Boston")).tidy(2)
        """
        values = self._at(components)
        columns = {"estimate": values, "scaled": values * np.append(np.nan, self.scales)}
        return term_table(self.blueprint.layout.names, columns)

    def glance(self) -> pl.DataFrame:
        shares = {"x_explained": self.x_shares.sum(), "r_squared": self.y_shares.sum()}
        return pl.DataFrame({"nobs": self.nobs, "components": self.components, **shares})

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"explained": self.explained}

    def brief(self) -> Summary:
        return Summary(self.heading(), "Share of variance explained:", frame_grid(self.explained))

    def summary(self) -> Summary:
        title = f"Coefficients with {counted(self.components, 'component')}:"
        return Summary(self.brief(), "", title, frame_grid(self.tidy().fill_nan(None)))

    def _at(self, components: int | None) -> Floats:
        count = checked("components", components, Count | None) or self.components
        if count > self.components:
            raise OptionError(f"components must be at most {self.components}, as were fitted.")
        return self.coefficients[count - 1]

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        components: int | None = None,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            components: Use only the first so many.

        Examples:
            >>> bh.pls("medv ~ .", bh.dataset("Boston")).predict(components=2)
        """
        return super().predict(data, type, components=components, **options)

    def _predict(self, frame: Frame, components: int | None = None) -> Floats:
        return frame.design.times(self._at(components))

    def check(self) -> None:
        width, shape = self.blueprint.layout.width, self.x_shares.shape
        require(len(shape) == 1 and shape[0] > 0 and self.y_shares.shape == shape, "components")
        require(self.coefficients.shape == (*shape, width), "coefficients")
        require(self.scales.shape == (width - 1,) and self.classes is None, "scales")


@dataclass(frozen=True, kw_only=True, repr=False)
class PLS(Model[PLSFit], tag="pls"):
    """Partial least squares, as R's `pls::plsr`.

    It regresses on a few combinations of the columns, each chosen for its covariance with the
    response.

    Args:
        components: Their number; by default all that the data allow, which gives least squares.
            `Tuned` chooses it from one fit per fold.
        scale: Give each column a variance of one first.

    Returns:
        A fit that holds the model of each number of components up to its own.

    Examples:
        >>> bh.pls("medv ~ .", bh.dataset("Boston"), components=3).explained
    """

    components: Count | None = None
    scale: bool = True
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("regression",), path="components")

    def fit_frame(self, frame: Frame) -> PLSFit:
        if not frame.blueprint.intercept or frame.design.width < 2:
            raise FormulaError("Partial least squares needs a predictor, and the intercept.")
        most = _most_components(frame)
        if (self.components or 0) > most and not frame.table.resampled:
            raise OptionError(
                f"components must be at most {most:,}, with {counted(frame.height, 'row')} and "
                f"{counted(frame.design.width - 1, 'column')}."
            )
        count = min(self.components or most, most)
        require_room(3 * count, frame.design.width)
        has_gram = frame.design.width <= min(frame.height, _MOST_COLUMNS_FOR_GRAM * count)
        moments = _from_gram(frame) if has_gram else _from_rows(frame)
        varies = moments.squares[:-1] > 0
        deviations = np.sqrt(moments.squares[:-1] / max(frame.height - 1, 1))
        scales = np.where(varies & self.scale, deviations, 1.0)
        slopes, x_shares, y_shares = _components(moments, varies / scales, count)
        intercepts = moments.means[-1] - slopes @ moments.means[:-1]
        return PLSFit(
            spec=self,
            training=Training.of(frame),
            coefficients=np.column_stack([intercepts, slopes]),
            scales=scales,
            x_shares=x_shares,
            y_shares=y_shares,
        )

    def predict_path(self, train: Table, test: Table, values: Sequence[Any]) -> list[Prediction]:
        fit = self.with_options(components=None if None in values else max(values)).fit(train)
        counts = (value and min(value, fit.components) for value in values)
        return [fit.predict_for_scoring(test, components=count) for count in counts]

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {"components": list(range(1, min(_most_components(frame), _MOST_TUNED) + 1))}


def _most_components(frame: Frame) -> int:
    return min(frame.design.width, frame.height) - 1


class _CentredMoments(NamedTuple):
    """Of the columns after the intercept. `means` and `squares` end with the response's."""

    means: Floats
    squares: Floats
    with_response: Floats
    # X'X times a vector.
    times: Callable[[Floats], Floats]


def _from_gram(frame: Frame) -> _CentredMoments:
    found = CrossProducts.of(Rows.of(frame))
    means = found.sums[1:] / found.weight
    scatter = found.products[1:, 1:] - np.outer(means, found.sums[1:])
    gram, squares = scatter[:-1, :-1].copy(), found.weight * found.variances[1:]
    return _CentredMoments(found.shift[1:] + means, squares, scatter[-1, :-1], gram.__matmul__)


def _from_rows(frame: Frame) -> _CentredMoments:
    columns = frame.design.to_array().T
    columns[0] = frame.y
    means = columns.mean(axis=1)
    columns -= means[:, None]
    with np.errstate(over="ignore"):
        require_finite(squares := np.vecdot(columns, columns))
    squares = frame.height * variances(means, np.zeros(len(means)), squares / frame.height)
    x, y = columns[1:], columns[0]
    return _CentredMoments(np.roll(means, -1), np.roll(squares, -1), x @ y, lambda v: x @ (v @ x))


def _components(
    moments: _CentredMoments, multipliers: Floats, most: int
) -> tuple[Floats, Floats, Floats]:
    """The slopes after each component, and its shares of the variances of X and y.

    The columns are taken times `multipliers`. Each component is scaled to a sum of squares of one.
    """
    covariances = multipliers * moments.with_response
    squares = multipliers**2 * moments.squares[:-1]
    rotations, loadings = np.empty((2, most, len(multipliers)))
    effects: list[float] = []
    for count in range(most if moments.squares[-1] else 0):
        check_cancelled()
        # Twice, since what one pass leaves of the earlier components grows from each to the next.
        first = covariances - loadings[:count] @ covariances @ rotations[:count]
        rotation = first - loadings[:count] @ first @ rotations[:count]
        product = multipliers * moments.times(multipliers * rotation)
        if not (size := rotation @ product) > _LEAST_LEFT * (squares @ rotation**2):
            break
        rotations[count], loadings[count] = rotation / np.sqrt(size), product / np.sqrt(size)
        effects.append(rotations[count] @ covariances)
        covariances = covariances - effects[-1] * loadings[count]
    if not (count := len(effects)):
        raise DataError("No column varies together with the response, so there is no component.")
    slopes = np.cumsum(np.array(effects)[:, None] * rotations[:count], axis=0) * multipliers
    x_shares = np.square(loadings[:count]).sum(axis=1) / squares.sum()
    return slopes, x_shares, np.square(effects) / moments.squares[-1]


pls = fit_function(PLS, "pls")
