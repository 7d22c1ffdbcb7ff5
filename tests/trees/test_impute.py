import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from contract.damage import assert_damage_is_harmless
from polars.testing import assert_frame_equal

import betahat as bh

IRIS = bh.dataset("iris")
STREAM = np.random.default_rng(0)
GAPS = pl.DataFrame(column.clone().scatter(STREAM.choice(150, 20, False), None) for column in IRIS)
TYPED = pl.DataFrame(
    {
        "whole": pl.Series([2**60 + 1, None, 2**60 + 3, 2**60 + 5], dtype=pl.Int64),
        "small": pl.Series([1, 2, None, 2], dtype=pl.UInt8),
        "single": pl.Series([0.1, np.nan, 0.3, 0.7], dtype=pl.Float32),
        "flag": [True, None, False, True],
        "text": ["None", "b", None, "b"],
        "enum": pl.Series(["z", None, "a", "z"], dtype=pl.Enum(["z", "unused", "a"])),
        "category": pl.Series([None, "u", "v", "u"], dtype=pl.Categorical),
        "day": [dt.date(2020, 1, 1), None, dt.date(2020, 1, 4), dt.date(2020, 1, 8)],
        "moment": [dt.datetime(2020, 1, day, tzinfo=dt.UTC) for day in (1, 2, 4)] + [None],
    }
)


def test_forests_beat_the_mean_and_know_their_error():
    numbers = IRIS.columns[:4]
    by_forest, by_mean = (
        np.square(bh.impute(GAPS, method)[numbers].to_numpy() - IRIS[numbers].to_numpy()).sum(0)
        / 20
        for method in ("forest", "mean")
    )
    assert by_forest.sum() < 0.2 * by_mean.sum()
    fitted = bh.imputer(GAPS)
    assert 1 < fitted.iterations < 10
    assert 0.5 < sum(fitted.oob_errors[name] for name in numbers) / by_forest.sum() < 2
    assert fitted.oob_errors["Species"] < 0.1


def test_text_columns_are_filled():
    x = [1, 2, 3, 2, 1.5, 2.5, 21, 22, 23, 22, 21.5, 22.5]
    g = ["lo", "lo", "lo", None, "lo", "lo", "hi", "hi", "hi", None, "hi", "hi"]
    assert bh.impute({"x": x, "g": g}).to_dict(as_series=False) == {
        "x": x,
        "g": ["lo"] * 6 + ["hi"] * 6,
    }


@pytest.mark.parametrize("method", ["forest", "mean"])
def test_an_empty_column_stays_and_is_named(method):
    table = {"a": [1, 2, None, 6.0], "b": [None] * 4, "c": [10, None, 30, 50]}
    with pytest.warns(bh.BetahatWarning, match="stay missing: b"):
        filled = bh.impute(table, method)
    assert filled.null_count().row(0) == (0, 4, 0)
    assert method == "forest" or (filled["a"][2], filled["c"][1]) == (3, 30)


@pytest.mark.parametrize("method", ["forest", "mean"])
def test_types_and_observed_cells_do_not_change(method):
    filled = bh.impute(TYPED, method, trees=5)
    assert filled.schema == TYPED.schema
    assert not any(filled.fill_nan(None).null_count().row(0))
    for column in TYPED.fill_nan(None):
        assert filled[column.name].filter(column.is_not_null()).equals(column.drop_nulls())
    assert dt.date(2020, 1, 1) < filled["day"][1] < dt.date(2020, 1, 8)
    assert bh.impute(TYPED.to_arrow(), method, trees=5).schema == TYPED.to_arrow().schema


@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
def test_pandas_keeps_its_types_and_index(backend):
    frame = TYPED.drop("whole", "day").to_pandas().set_axis([7, 7, 3, 1])
    frame = frame.convert_dtypes(dtype_backend=backend) if backend else frame
    frame[5] = pd.Categorical([2, None, 1, 2], [2, 1], ordered=True)
    before, filled = frame.copy(), bh.impute(frame, trees=5)
    assert filled.dtypes.equals(frame.dtypes)
    assert not filled.isna().any(axis=None)
    for name in frame:
        observed = frame[name].notna().to_numpy() & (name != "single")
        assert filled[name][observed].equals(frame[name][observed])
    pd.testing.assert_frame_equal(frame, before)


def test_indicators_have_no_duplicates():
    table = {"a": [1, None, 3], "b": ["x", None, "y"], "c": [None, 1, 2], "a_missing": [0, 0, 1]}
    filled = bh.impute(table, "mean", indicators=True)
    assert filled.columns == [*table, ".a_missing", "c_missing"]
    assert filled["c_missing"].to_list() == [True, False, False]


@pytest.mark.parametrize("training", [GAPS, IRIS])
def test_new_rows_are_filled_each_by_itself(training, tmp_path):
    bh.imputer(training, trees=20).save(tmp_path / "imputer.bh")
    fitted, new = bh.load(tmp_path / "imputer.bh"), GAPS[::6]
    assert_frame_equal(
        pl.concat(fitted.transform(row) for row in new.iter_slices(1)), fitted.transform(new)
    )
    lone = {**IRIS.row(0, named=True), "Species": None, "Petal.Length": None}
    for frame in (pl.DataFrame([lone]), pd.DataFrame([lone])):
        filled = fitted.transform(frame)
        assert filled["Species"][0] == "setosa"
        assert filled["Petal.Length"][0] < 2.5


def test_an_identifier_is_left_out_of_the_forests():
    fitted = bh.imputer(GAPS.with_columns(id=np.arange(150).astype(str)), trees=5)
    assert fitted.transform(GAPS.with_columns(id=pl.lit("new")))["id"].unique().to_list() == ["new"]
    assert "id" not in fitted.oob_errors


def test_damaged_files_are_harmless(tmp_path):
    fitted = bh.imputer(GAPS, trees=2, indicators=True)
    assert_damage_is_harmless(
        fitted, lambda loaded: (loaded.transform(GAPS), str(loaded)), tmp_path / "imputer.bh", 150
    )


def test_bad_input_is_named():
    with pytest.raises(bh.OptionError, match="method"):
        bh.impute(GAPS, "median")
    with pytest.raises(bh.DataError, match="'x' is infinite in row 2"):
        bh.impute({"x": [1, np.inf, None]})
    with pytest.raises(bh.DataError, match="Species"):
        bh.imputer(GAPS, "mean").transform(GAPS.drop("Species"))


def test_a_handful_of_rows_still_informs_the_forest():
    table = {"x": [1, 2, None, 10, 11, None], "z": [1, 2, 1.5, 10, 11, 10.5]}
    filled = bh.impute(pd.DataFrame(table))["x"]
    assert filled[2] < 3
    assert filled[5] > 9


def test_sweeps_stop_at_the_noise_of_the_forests():
    stream = np.random.default_rng(0)
    whole = stream.normal(size=(1_000, 1)) + stream.normal(0, 0.5, (1_000, 6))
    gaps = stream.random(whole.shape) < 0.1
    table = pl.DataFrame(np.where(gaps, np.nan, whole))
    assert bh.imputer(table, trees=30).iterations <= 3
    # The best possible error is 0.3, and the mean's is 1.25.
    assert np.square(bh.impute(table, trees=30).to_numpy() - whole)[gaps].mean() < 0.37


@pytest.mark.parametrize("shape", [(3, 4), (150, 3_000), (120_000, 3)])
def test_means_fill_tables_of_any_shape_and_leave_the_input_alone(shape):
    stream = np.random.default_rng(0)
    values = stream.normal(size=shape)
    values[1:][stream.random(values[1:].shape) < 0.3] = np.nan
    given, expected = values.copy(), np.where(np.isnan(values), np.nanmean(values, 0), values)
    for frame in (pl.DataFrame(values), pd.DataFrame(values, copy=False)):
        np.testing.assert_allclose(bh.impute(frame, "mean").to_numpy(), expected, atol=1e-12)
    np.testing.assert_array_equal(values, given)
