"""A saved model's predictions for a file of new rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

import betahat as bh
from betahat.cli.new_rows import read_new_rows
from betahat.core.fit import Fit
from betahat.data.dict_source import as_series
from betahat.data.factor import Factor
from betahat.data.table import Table, as_table, is_stream
from betahat.formula.inverse import response_inverse
from betahat.formula.new_levels import counting_new_levels
from betahat.inference.delegation import final_model
from betahat.runtime.errors import OptionError, warn
from betahat.runtime.records import Count, checked


def predict_file(
    model: Path,
    name: str,
    read_options: Mapping[str, Any],
    keep: Sequence[str],
    options: dict[str, Any],
    reasons: int | None,
    write: Callable[[pl.DataFrame], None],
) -> None:
    checked("--explain", reasons, Count | None)
    fit = bh.load(model)
    if not isinstance(fit, Fit):
        raise OptionError(f"'{model}' holds no model of a response, so it predicts nothing.")
    for option in options.keys() & {"data", "fit", "self"}:
        raise OptionError(f"predict has no option '{option}'.")
    for option in options.keys() & set(final_model(fit).predict_options) if reasons else ():
        raise OptionError(f"--explain is for the model's usual prediction. Leave out {option}.")
    if "new_levels" in options:
        # As a default, unlike as an option of `predict`, the rule still names the new levels.
        fit = fit.with_new_levels(options.pop("new_levels"))
    response = fit.blueprint.response
    if response and not fit.classes and "scale" not in options and response_inverse(response):
        warn(
            f"The predictions are of {response.label}. For {response.columns[0]} itself, add "
            "--set scale=original."
        )
    data = read_new_rows(fit, name, read_options, keep)
    output = _Output(fit, tuple(dict.fromkeys(keep)), options, reasons)
    if is_stream(data):
        from betahat.streaming.predicting import each_prediction

        each_prediction(output, data, write)
    else:
        write(output.predict(as_table(data)))


@dataclass(frozen=True)
class _Output:
    """The kept columns and the predictions, for a table or for each block of a stream."""

    fit: Fit
    keep: tuple[str, ...]
    options: dict[str, Any]
    # How many of each row's reasons to add.
    reasons: int | None

    @property
    def input_columns(self) -> tuple[str, ...] | None:
        needed = self.fit.input_columns
        return None if needed is None else tuple(dict.fromkeys([*needed, *self.keep]))

    def predict(self, table: Table) -> pl.DataFrame:
        kept = [table.series(column) for column in self.keep]
        if self.fit.classes is not None and not self.options:
            predictions = self._class_and_probabilities(table)
        elif self.fit.classes is None and self.options == {"scale": "original"}:
            predictions = self._in_original_units(table)
        else:
            predictions = _as_frame(self.fit.predict(table, **self.options))
        if self.reasons is not None:
            with counting_new_levels():  # They have been reported.
                predictions = predictions.hstack(bh.shap(self.fit, table).reasons(self.reasons))
        for column in self.keep:
            if column in predictions:
                raise OptionError(f"Cannot keep '{column}': a prediction has that name.")
        return pl.DataFrame([*kept, *predictions.fill_nan(None)])

    def _in_original_units(self, table: Table) -> pl.DataFrame:
        """As validation scores them, whichever the model."""
        response = self.fit.blueprint.response
        if response and response.state is not None and response_inverse(response) is None:
            raise OptionError(f"Predictions of {response.label} cannot be turned back.")
        return _as_frame(self.fit.predict_for_scoring(self.fit.table_or_training(table)).values)

    def _class_and_probabilities(self, table: Table) -> pl.DataFrame:
        table = self.fit.table_or_training(table)
        shares, classes = self.fit.predict_for_scoring(table)
        assert classes is not None
        columns = () if shares is None else zip(classes.names, shares.T, strict=True)
        probabilities = [pl.Series(f"prob_{name}", share) for name, share in columns]
        return pl.DataFrame([_class_column(classes), *probabilities])


def _class_column(classes: Factor) -> pl.Series:
    """Spelt as in training: the class 1, and not 1.0."""
    levels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in classes.levels]
    values = pl.Series("prediction", [*levels, None], strict=False)
    return values.gather(classes.codes)


def _as_frame(predictions: Any) -> pl.DataFrame:
    if isinstance(predictions, pl.DataFrame):
        is_interval = predictions.columns == ["fit", "lower", "upper"]
        return predictions.rename({"fit": "prediction"}) if is_interval else predictions
    if predictions.ndim == 2:
        names = [f"prediction_{at + 1}" for at in range(predictions.shape[1])]
        return pl.DataFrame(predictions, names, orient="row")
    return as_series("prediction", predictions).to_frame()
