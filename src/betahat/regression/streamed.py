"""Linear models on a stream: the same solvers, with batches that come from blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.capabilities import require_capabilities, require_response_kind
from betahat.core.spec import FitT, Model
from betahat.core.training import Training
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.formula.refusals import blaming_gaps
from betahat.formula.terms import require_parts
from betahat.regression.rows import Batch, Measure, Rows
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError

if TYPE_CHECKING:
    from betahat.streaming.learning import StreamFrame


class RowsModel(Model[FitT]):
    """A model that sees its data only through `Rows`, and can therefore stream."""

    keeps_weightless_rows = True

    def fit_rows(self, rows: Rows, training: Training) -> FitT:
        raise NotImplementedError

    def fit_frame(self, frame: Frame) -> FitT:
        return self.fit_rows(Rows.of(frame), Training.of(frame))

    def fit_stream(self, data: Data) -> FitT:
        require_parts(f"On a stream, {type(self).__name__}", self.formula, ())
        _, rows, training = self.read_stream(data)
        return self.fit_rows(rows, training)

    def read_stream(self, data: Data) -> tuple["StreamedFrames", Rows, Training]:
        """Learn the blueprint and judge the response, as `prepare` does for a table."""
        from betahat.streaming.blocks import as_stream
        from betahat.streaming.learning import learn_stream

        found = learn_stream(
            self.formula, as_stream(data), weights=self.weights, contrasts=self.contrasts
        )
        assert found.response is not None
        require_response_kind(type(self).__name__, self.capabilities, found.response)
        try:
            judged = self.read_response(found.response)
        except DataError as error:
            if len(found.stream.paths) > 1:
                raise DataError(f"{error} Rows are counted through the files in order.") from None
            raise
        with blaming_gaps(found.dropped, found.height, warns=True):
            require_capabilities(type(self).__name__, self.capabilities, judged)
        blueprint, classes = judged.blueprint, judged.blueprint.classes
        are_numbers = classes not in (None, (0, 1)) and found.blueprint.classes is None
        frames = StreamedFrames(found, np.array(classes, dtype=np.float64) if are_numbers else None)
        first = found.first_frame()
        rows = Rows(_Blocks(frames), blueprint.layout, found.height, Rows.of(first).shift)
        dates = first.table.source.dates_among(blueprint.columns)
        return frames, rows, Training(blueprint, found.nobs, found.dropped, dates=dates)


@dataclass(frozen=True, eq=False)
class StreamedFrames:
    """The usable rows of a stream, a block at a time."""

    found: "StreamFrame"
    # Where the response's numbers stand for classes, those numbers in order.
    classes: Floats | None

    def reduce(
        self, measure: Callable[[Frame], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        return self.found.reduce(partial(_measure_coded, self.classes, measure), combine)


def _measure_coded(
    classes: Floats | None, measure: Callable[[Frame], Measure], frame: Frame
) -> Measure:
    if classes is not None:
        frame = replace(frame, response=np.searchsorted(classes, frame.y).astype(np.float64))
    return measure(frame)


@dataclass(frozen=True, eq=False)
class _Blocks:
    frames: StreamedFrames

    def reduce(
        self, measure: Callable[[Batch], Measure], combine: Callable[[Measure, Measure], Measure]
    ) -> Measure:
        return self.frames.reduce(partial(_reduce_frame, measure, combine), combine)


def _reduce_frame(
    measure: Callable[[Batch], Measure],
    combine: Callable[[Measure, Measure], Measure],
    frame: Frame,
) -> Measure:
    return Batch.of(frame).reduce(measure, combine)
