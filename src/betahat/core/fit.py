"""A fit: a spec, what training learned about the columns, and plain arrays."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from betahat.core.conformal import ConformalScores, conformalized
from betahat.core.display import Summary, frame_grid
from betahat.core.explainable import Explainable
from betahat.core.prediction import (
    Prediction,
    PredictionType,
    in_original_units,
    most_probable,
    takes_new_levels,
    typed_predict,
)
from betahat.core.public_face import UnknownOption, option_names
from betahat.core.result import Result
from betahat.core.spec import Model, Spec
from betahat.core.storage import Saveable
from betahat.core.training import Training as Training
from betahat.core.training import training_notes
from betahat.data.factor import MISSING, Column, Factor, Level, level_names
from betahat.data.table import Data, Table, as_table, borrowed_table
from betahat.formula.blueprint import Blueprint, Dropped
from betahat.formula.frame import Frame, replay, replay_variable
from betahat.formula.new_levels import NewLevels
from betahat.formula.terms import update_formula
from betahat.formula.weights import weight_names
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError, OptionError, listing
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked
from betahat.runtime.threads import serial_blas
from betahat.streaming.predicting import by_blocks


class Delegate(NamedTuple):
    """The fit that makes another's predictions, and how rows reach it."""

    fit: "Fit"
    convert: Callable[[Table], Table] = as_table
    # For each column that `convert` makes, those that it stands for; None if it blends them all.
    sources: Mapping[str, Sequence[str]] | None = {}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fit(Explainable, Result, Saveable):
    """A fitted model. It is immutable, and every model's fit has these names and plots.

    Examples:
        >>> fit = bh.tree("Species ~ .", bh.dataset("iris"))
        >>> fit.summary(), fit.tidy(), fit.glance(), fit.predict(bh.dataset("iris"), "prob")
    """

    # Subclasses are `@dataclass(frozen=True, eq=False, kw_only=True, repr=False)`. A model
    # implements `_predict`, `tidy` and `glance`, and `_classify` and `_link` if it declares them.
    # A composition overrides `predict_array` instead.

    spec: Spec[Any]
    training: Training
    # The default for `predict`'s option of this name, in place of `usual_new_levels`.
    new_levels: NewLevels | None = None
    # What gives `predict` prediction intervals, or sets of classes.
    conformal: ConformalScores | None = None

    usual_new_levels: ClassVar[NewLevels] = "average"
    # The keywords that `predict` passes on to `_predict`, `_classify` and `_link`.
    predict_options: ClassVar[tuple[str, ...]] = ()

    _documented = (
        "predict update importance partial_dependence with_new_levels with_threshold spec classes "
        "dropped"
    )
    _plots = (
        "like any fit, `predicted`, `curve`, `importance`, `partial_dependence` and, if it "
        "classifies, `boundary`, `confusion`, `roc`, `precision_recall`, `det`, `gain`, `lift`, "
        "`cost`, `calibration`"
    )

    @property
    def bands(self) -> tuple[str, ...]:
        """The values of `predict`'s `interval` that a plot of the fitted curve shows."""
        return ()

    def __init_subclass__(cls, **options: Any) -> None:
        """Every `predict` takes a stream and `new_levels`, with no word of them in any model."""
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {
            "predict",
            "predict_array",
            "predict_for_scoring",
            "augment",
        }:
            setattr(cls, name, takes_new_levels(getattr(cls, name)))
        if "predict" in vars(cls):
            cls.predict = by_blocks(conformalized(cls.predict))  # type: ignore[method-assign]

    @property
    def input_columns(self) -> tuple[str, ...] | None:
        """The columns that `predict` may read from a stream; None if they are not known."""
        if not isinstance(self.spec, Model):
            return None
        return (*self.blueprint.columns, *weight_names(self.spec.weights))

    @property
    def blueprint(self) -> Blueprint:
        return self.training.blueprint

    @property
    def nobs(self) -> int:
        return self.training.nobs

    @property
    def dropped(self) -> Dropped:
        """The rows left out for missing values."""
        return self.training.dropped

    @property
    def classes(self) -> tuple[Level, ...] | None:
        """The response's levels, or None for a number. Of two, the second is the positive one."""
        return self.blueprint.classes

    @typed_predict
    @by_blocks
    @conformalized
    @takes_new_levels
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        new_levels: NewLevels | None = None,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            data: A table, or a LazyFrame or Parquet glob to stream; by default the training table.
            type: "response" for means or the positive class's probability, "class" for labels,
                "prob" for every class's probability, or "link" for the linear predictor or decision
                value. A classifier gives labels by default, but a binomial regression gives means.

        Returns:
            An array. For "prob" it is a table with a column per class, and with an `interval` a
            table of `fit, lower, upper`.

        Examples:
            >>> fit = bh.glm("class ~ V1 + V2", bh.dataset("biopsy"), family="binomial")
            >>> fit.predict({"V1": [2, 8], "V2": [1, 7]}, "class")
        """
        kind = self._prediction_type(type)
        self._refuse_options(options.keys() - self.predict_options)
        table = self.table_or_training(data)
        if self.classes is None or kind == "link":
            return self.predict_array(table, kind, **options)
        if kind == "class":
            return Factor(self.predict_array(table, kind, **options), self.classes).labels()
        shares = self.predict_array(table, "prob", **options)
        if kind == "response":
            return np.ascontiguousarray(shares[:, 1])
        columns = dict(zip(level_names(self.classes), shares.T, strict=True))
        return pl.DataFrame(columns, nan_to_null=True)

    def _refuse_options(self, unknown: Iterable[str]) -> None:
        """Refuse the options that `predict` had no use for."""
        for name in unknown:
            known = *option_names(self.predict), *self.predict_options
            raise UnknownOption("This model's predict", name, *known)

    def predict_array(self, table: Table, kind: PredictionType, **options: Any) -> Array:
        """Predictions as one array: codes for "class", and a column per class for "prob"."""
        require_room(table.height, len(self.classes or ()))
        frame = self.frame_for(table)
        with serial_blas:
            if kind == "class":
                codes = self._classify(frame, **options).astype(np.int32, copy=False)
                return frame.spread(codes, MISSING)
            return frame.spread((self._link if kind == "link" else self._predict)(frame, **options))

    @takes_new_levels
    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        if self.classes is None:
            means = self.predict_array(table, "response", **options)
            return Prediction(in_original_units(self.blueprint, means))
        can = self.spec.capabilities
        shares = self.predict_array(table, "prob", **options) if can.probabilities else None
        if shares is None or can.own_decision:
            codes = self.predict_array(table, "class", **options)
        else:
            codes = most_probable(shares)
        return Prediction(shares, Factor(codes, self.classes))

    def _predict(self, frame: Frame) -> Floats:
        """A mean per row, or a column of probabilities per class. The frame may have no rows."""
        raise NotImplementedError

    def _classify(self, frame: Frame, **options: Any) -> Codes:
        return most_probable(self._predict(frame, **options))

    def _link(self, frame: Frame) -> Floats:
        raise NotImplementedError

    def _default_type(self) -> PredictionType:
        return "response" if self.classes is None else "class"

    def _prediction_type(self, asked: PredictionType | None) -> PredictionType:
        can, classes = self.spec.capabilities, self.classes
        offered = {
            "response": classes is None or (len(classes) == 2 and can.probabilities),
            "class": classes is not None,
            "prob": classes is not None and can.probabilities,
            "link": can.link,
        }
        usual = "class" if classes and self.training.predicts_classes else self._default_type()
        kind = checked("type", asked, PredictionType | None) or usual
        if not offered[kind]:
            choices = listing(repr(name) for name, possible in offered.items() if possible)
            raise OptionError(f"This fit cannot predict type='{kind}'. It offers: {choices}.")
        return kind

    def tidy(self) -> pl.DataFrame:
        """The model as a table, with a row per term."""
        raise NotImplementedError

    def glance(self) -> pl.DataFrame:
        """A table of one row about the whole fit."""
        raise NotImplementedError

    @takes_new_levels
    def augment(self, data: Data = None, *, new_levels: NewLevels | None = None) -> Any:
        """Every row of a table, with what the model says about it.

        Returns:
            The table in its own frame type, with `fitted` and then `resid` or `prob_<class>`.

        Examples:
            >>> bh.lm("medv ~ lstat", bh.dataset("Boston")).augment()
        """
        table = self.table_or_training(data)
        return table.export(self._row_results(table))

    def _row_results(self, table: Table) -> dict[str, Column]:
        if self.classes is not None:
            shares, classes = self.predict_for_scoring(table)
            assert classes is not None
            columns = () if shares is None else zip(classes.names, shares.T, strict=True)
            return {"fitted": classes, **{f"prob_{name}": share for name, share in columns}}
        fitted, response = self.predict_array(table, "response"), self.blueprint.response
        if (
            response is None
            or self.blueprint.response_kind != "numbers"
            or not self.has_response(table)
        ):
            return {"fitted": fitted}
        return {"fitted": fitted, "resid": np.ravel(replay_variable(response, table)) - fitted}  # type: ignore[arg-type]

    def update(self, formula: str = ". ~ .", data: Data = None, **options: Any) -> Self:
        """Fit again with a changed formula, other data or other options.

        Args:
            formula: In it, `.` stands for what was on that side before.
            **options: Any of the model's options.

        Returns:
            A new fit.

        Examples:
            >>> bh.lm("medv ~ .", bh.dataset("Boston")).update("log(.) ~ . - age")
        """
        changed = update_formula(self.blueprint.formula, checked("formula", formula, str))
        return self.refit(self.spec.with_options(formula=changed, **options), data)

    def refit(self, spec: Spec[Self], data: Data) -> Self:
        """Fit again, with the same roles of columns and the same defaults for `predict`."""
        if data is None:
            fit = spec.fit(self.training_frame().table)
        else:
            fit = spec.fit(data, self.training.groups, self.training.time)
        training = replace(fit.training, predicts_classes=self.training.predicts_classes)
        return replace(fit, training=training, new_levels=self.new_levels)

    def with_new_levels(self, new_levels: NewLevels) -> Self:
        """The same fit with another default for `predict`'s `new_levels`. Saving keeps it.

        Examples:
            >>> bh.lm("Price ~ Type", bh.dataset("Cars93")).with_new_levels("average")
        """
        return replace(self, new_levels=checked("new_levels", new_levels, NewLevels))

    def delegate(self) -> Delegate | None:
        """The fit whose means or probabilities it passes on unchanged, if there is one."""
        return None

    def with_threshold(self, threshold: float) -> "Fit":
        """The same classifier of two classes, with another rule for `predict`'s labels.

        Args:
            threshold: It says the positive class where that has at least this probability.

        Examples:
            >>> bh.tree("class ~ V1 + V2", bh.dataset("biopsy")).with_threshold(0.2).predict()
        """
        return importlib.import_module("betahat.workflow.tuning.cutoff").with_threshold(
            self, threshold
        )

    def summary(self) -> Summary:
        return Summary(self.heading(), frame_grid(self.tidy()), "", frame_grid(self.glance()))

    def heading(self) -> Summary:
        """How every printout of a fit begins: the call, the classes and the dropped rows."""
        return Summary("Call:", repr(self.spec), "", *training_notes(self.training))

    def has_response(self, table: Table) -> bool:
        response = self.blueprint.response
        return response is not None and all(name in table for name in response.columns)

    def table_or_training(self, data: Data) -> Table:
        """For a result that keeps nothing of the table, which may be the caller's own memory."""
        if data is None:
            return self.training_frame().table
        table = borrowed_table(data)
        table.source.require_width(self.training.array_width)
        table.source.require_dates(self.training.dates, self.blueprint.columns)
        return table

    def frame_for(self, table: Table) -> Frame:
        """The rows of a table that can be predicted."""
        frame, keeps = self.training.frame, self.spec.capabilities.missing
        is_training = frame is not None and table.source is frame.table.source
        rule = self.new_levels or self.usual_new_levels
        return replay(
            self.blueprint, table, keep_missing=keeps, is_training=is_training, new_levels=rule
        )

    def training_frame(self, data: Data = None) -> Frame:
        """The rows that the model was fitted to, or those of `data` with their response."""
        if data is not None:
            return replay(
                self.blueprint,
                as_table(data),
                keep_missing=self.spec.capabilities.missing,
                with_response=True,
                weights=self.spec.weights,
                new_levels=self.new_levels or self.usual_new_levels,
            )
        if self.training.frame is None:
            raise DataError("This fit does not hold its training rows. Pass them as data=.")
        return self.training.frame
