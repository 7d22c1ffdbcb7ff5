"""What lm, glm and multinom fits share: a deviance, and the rows that it came from."""

from dataclasses import dataclass

import numpy as np

from betahat.core.fit import Fit
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame, replay
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, counted, listing, warn
from betahat.runtime.records import require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LikelihoodFit(Fit):
    # A row per column of the model matrix; zero where aliased.
    coefficients: Floats
    # The columns that are not aliased.
    kept: Ints
    # A direction in which the coefficients are not determined; None at full rank.
    null_direction: Floats | None = None
    deviance: float
    null_deviance: float

    usual_new_levels = "error"

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones determine, and that therefore have no estimate."""
        names = self.blueprint.layout.names
        return [] if len(self.kept) == len(names) else np.delete(names, self.kept).tolist()

    @property
    def _total_deviance(self) -> float:
        """What rounding is relative to. The null model may have no means in the family's range."""
        return self.null_deviance if np.isfinite(self.null_deviance) else self.deviance

    def _null_direction_size(self) -> float:
        """What rounding in the null direction's product with a row is relative to."""
        return 1.0

    def _warn_if_undetermined(self, frame: Frame) -> None:
        if self.null_direction is None:
            return
        drift = np.abs(frame.design.times(self.null_direction))
        if (drift > 1e-7 * self._null_direction_size()).any():
            warn(
                "The training data do not determine some of these predictions, which take the "
                f"aliased coefficients as zero: {listing(self.aliased, 4)}."
            )

    def deviance_on(self, frame: Frame) -> float:
        raise NotImplementedError

    def own_frame(self, data: Data = None) -> Frame:
        """The rows that this fit was made from. If they are given, it checks that they are."""
        if data is None:
            return self.training_frame()
        if (frame := self.own_frame_in(as_table(data))) is None:
            self.training_frame(data)  # Names any column that is missing.
            raise DataError(
                f"These are not the {counted(self.nobs, 'row')} that the model was fitted to. "
                "Pass those as data=, or fit it to these."
            )
        return frame

    def own_frame_in(self, table: Table) -> Frame | None:
        """The table's complete rows, if they are as many as the fit's and give its deviance."""
        if self.training.frame is not None and table is self.training.frame.table:
            return self.training.frame
        if table.height < self.nobs:
            return None
        try:
            frame = self.training_frame(table)
        except DataError:  # It lacks the response or the weights, so it is another table.
            return None
        weights = frame.means()[1]
        if (frame.height if weights is None else np.count_nonzero(weights)) != self.nobs:
            return None
        with np.errstate(all="ignore"):
            gap = abs(self.deviance_on(frame) - self.deviance)
        return frame if gap <= 1e-7 * self.deviance + 1e-12 * self._total_deviance else None

    def frame_with_response(self, table: Table) -> Frame:
        """New rows that have a response, with their weights if they have those."""
        name = getattr(self.spec, "weights", None)
        weights = name if name is not None and name in table else None
        return replay(self.blueprint, table, with_response=True, weights=weights)

    def check(self) -> None:
        columns = np.arange(self.blueprint.layout.width)
        require(np.array_equal(self.kept, np.intersect1d(self.kept, columns)), "columns")
        direction = self.null_direction
        require(direction is None or direction.shape == columns.shape, "null direction")
