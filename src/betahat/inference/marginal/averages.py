"""Weighted sums of a fit's predictions, with errors by the delta method (Oehlert 1992)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from betahat.core.fit import Fit
from betahat.data.factor import level_names
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame
from betahat.inference.covariances import Vcov
from betahat.inference.delegation import final_model, rows_for_final_model
from betahat.inference.hypotheses import Estimates
from betahat.inference.parametric import ParametricFit
from betahat.inference.protocol import Scale
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import OptionError, collect_warnings
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked
from betahat.runtime.threads import check_cancelled, serial_blas

# The weights of several small groups go to the model at once, in a matrix of about this size.
_BLOCK_VALUES = 1 << 15
# Relative to the size of its terms, what rounding may leave of a sum that is zero.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Averages:
    """A value for each group and then each class, with its gradient by the coefficients."""

    values: Floats
    # It has no columns for a model without coefficients.
    gradients: Floats

    def __sub__(self, other: Self) -> "Averages":
        return Averages(self.values - other.values, self.gradients - other.gradients)

    def __getitem__(self, rows: Ints) -> "Averages":
        return Averages(self.values[rows], self.gradients[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        values, gradients = [p.values for p in parts], [p.gradients for p in parts]
        return cls(np.concatenate(values), np.concatenate(gradients))


class Averager:
    """Averages the predictions of any fit. Only one with coefficients has `inference`."""

    def __init__(self, fit: Fit, vcov: Vcov | None, data: Data, scale: Scale) -> None:
        if not isinstance(fit, Fit):
            raise OptionError(f"This takes a fitted model, not a {type(fit).__name__}.")
        self.fit, self.scale = fit, checked("type", scale, Scale)
        self.inference: DeltaMethod | None = None
        model = final_model(fit)
        if isinstance(model, ParametricFit):
            is_loaded = model.training.frame is None and data is not None
            own_rows = rows_for_final_model(fit, as_table(data)) if is_loaded else None
            self.inference = DeltaMethod(Estimates(model, vcov, own_rows))
        elif vcov is not None:
            raise OptionError("This model has no coefficients with errors, so it takes no vcov.")

    @property
    def notes(self) -> list[str]:
        if self.inference is None:
            return ["This model has no coefficients with errors, so these are estimates alone."]
        return self.inference.estimates.fit.covariance_notes()

    def classes(self, averages: Averages, groups: int) -> tuple[str, ...]:
        """The class of each of a group's values; none if a group has one value."""
        count = len(averages.values) // groups
        return level_names(self.fit.classes or ())[-count:] if count > 1 else ()

    def usable(self, table: Table) -> Table:
        """The rows that can be predicted."""
        if self.inference is None:
            kept: Any = np.flatnonzero(~np.isnan(self._predictions(table)[:, 0]))
        else:
            kept = self._frame(table).kept
        return table if kept is None else table.take(kept, resampled=False)

    def sums(self, table: Table, groups: Ints, weights: Floats) -> Averages:
        """`groups` numbers the rows from 0, in order. A row with no prediction spoils its sum."""
        check_cancelled()
        if self.inference is not None:
            return self.sums_of_frame(self._frame(table), groups, weights)
        products = np.where(weights[:, None] == 0, 0, weights[:, None] * self._predictions(table))
        sums: Any = np.column_stack([np.bincount(groups, column) for column in products.T])
        return self._of_classes(sums, np.zeros((*sums.shape, 0)))

    def sums_of_frame(self, frame: Frame, groups: Ints, weights: Floats) -> Averages:
        assert self.inference is not None
        model, count = self.inference.estimates.fit, int(groups[-1]) + 1
        require_room(count, len(self.inference.estimates.values))
        spoilt: Any = []
        if frame.kept is not None:
            spoilt = np.delete(groups, frame.kept)[np.delete(weights, frame.kept) != 0]
            groups, weights = groups[frame.kept], weights[frame.kept]
        parts = []
        # The model would warn of predictions that are not determined, which are left missing here.
        with collect_warnings(), serial_blas:
            for rows, first, stop in _blocks(groups, count):
                is_whole = rows == slice(0, frame.height)
                own = frame if is_whole else frame.take(np.arange(rows.start, rows.stop))
                is_member = groups[rows] == np.arange(first, stop)[:, None]
                matrix = np.where(is_member, weights[rows], 0).T
                parts.append(model.summed_predictions(own, matrix, self.scale))
                if len(untraced := self.inference.untraced):
                    # Only on the link's scale does an unchanged column cancel.
                    on_link = model.summed_predictions(own, matrix, "link")[1]
                    parts[-1][1][..., untraced] = on_link[..., untraced]
        values, gradients = map(np.concatenate, zip(*parts, strict=True))
        values[spoilt] = np.nan
        return self._of_classes(values, gradients)

    def _of_classes(self, values: Floats, gradients: Floats) -> Averages:
        """Of two classes, only the positive one is kept."""
        first = -1 if len(self.fit.classes or ()) == 2 else 0
        values = values[:, first:].ravel()
        return Averages(values, gradients[:, first:].reshape(len(values), gradients.shape[2]))

    def _frame(self, table: Table) -> Frame:
        return final_model(self.fit).frame_for(rows_for_final_model(self.fit, table))

    def _predictions(self, table: Table) -> Floats:
        """A classifier without probabilities gives one for the class that it chooses."""
        fit = self.fit
        if self.scale == "link" and not fit.spec.capabilities.link:
            raise OptionError("This model has no link, so type must be 'response'.")
        if self.scale == "link" or fit.classes is None:
            return fit.predict_array(table, self.scale).reshape(table.height, -1)
        if fit.spec.capabilities.probabilities:
            return fit.predict_array(table, "prob")
        codes = fit.predict_array(table, "class")[:, None]
        return np.where(codes < 0, np.nan, codes == np.arange(len(fit.classes)))


def _blocks(groups: Ints, count: int) -> Iterator[tuple[slice, int, int]]:
    """The rows of consecutive groups, with the first of those groups and the one after them."""
    step = max(1, int(np.sqrt(_BLOCK_VALUES * count / max(len(groups), 1))))
    for first in range(0, count, step):
        stop = min(first + step, count)
        yield slice(*np.searchsorted(groups, [first, stop]).tolist()), first, stop


class DeltaMethod:
    """The errors of functions of the coefficients, from their gradients."""

    def __init__(self, estimates: Estimates) -> None:
        self.estimates, fit = estimates, estimates.fit
        # The aliased coefficients of a fit that does not say what they are aliased with, as one
        # with absorbed factors. What changes their columns is not determined.
        self.untraced = np.flatnonzero(~fit.is_estimated & (fit.null_direction is None))
        # A column for each direction in which the data leave the coefficients free.
        if fit.null_direction is None:
            self._free = 1.0 * (np.arange(len(estimates.values))[:, None] == self.untraced)
        else:
            sets = np.eye(fit.coefficients[:1].size)
            self._free = np.kron(sets, fit.null_direction).T

    def errors(self, gradients: Floats) -> Floats:
        with serial_blas:
            variances = np.einsum("ij,ij->i", gradients @ self.estimates.covariance, gradients)
        return np.sqrt(np.maximum(variances, 0))

    def difference_errors(self, gradients: Floats, first: Ints, second: Ints) -> Floats:
        """Without a gradient for each pair, since pairs can be very many."""
        centred = gradients - gradients[0]
        with serial_blas:
            covariance = centred @ self.estimates.covariance @ centred.T
        variances = covariance.diagonal()
        return np.sqrt(np.abs(variances[first] + variances[second] - 2 * covariance[first, second]))

    def df(self, gradients: Iterator[Floats], count: int) -> Floats:
        """For each alone. The gradients are read only if the degrees of freedom can differ."""
        common = self.estimates.fit.df_for(None)
        if np.ndim(common) == 0:
            return np.full(count, float(common))
        each = (self.estimates.df(row[None]) if row.any() else np.inf for row in gradients)
        return np.fromiter(each, np.float64, count)

    def undetermined(self, gradients: Floats, pairs: tuple[Ints, Ints] | None = None) -> Bools:
        """Which functions, or differences of them, depend on the aliased coefficients."""
        spreads = np.sqrt(np.abs(self.estimates.covariance.diagonal()))[:, None]
        lengths = spreads / np.sqrt(self.estimates.fit.dispersion)
        drift = gradients @ self._free
        noise = _ROUNDING * np.abs(gradients) @ (np.abs(self._free) + lengths)
        if pairs is not None:
            drift, noise = drift[pairs[0]] - drift[pairs[1]], noise[pairs[0]] + noise[pairs[1]]
        return np.asarray((np.abs(drift) > noise).any(axis=1))
