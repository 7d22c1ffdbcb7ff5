"""Every kind of frame gives the fit that polars gives."""

import copy
import datetime as dt
import multiprocessing
import pickle
import subprocess
import sys
from decimal import Decimal

import duckdb
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import betahat as bh
from betahat.data.factor import as_factor
from betahat.data.scans import all_finite
from betahat.data.table import as_table, borrowed_table

pytestmark = pytest.mark.filterwarnings("ignore:Arrow output on a DB-API")

SIZES = ["small", "medium", "large"]
FORMULA = "y ~ x + count + tree + size + flag"


def make_frame(rows=60):
    stream = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "y": stream.normal(size=rows),
            "x": stream.normal(size=rows),
            "count": stream.integers(9, size=rows),
            "tree": stream.choice(["oak", "Elm", "fir"], rows),
            "size": pl.Series(stream.choice(SIZES, rows), dtype=pl.Enum(SIZES)),
            "flag": stream.random(rows) < 0.5,
        }
    )
    return pl.DataFrame(column.scatter(row, None) for row, column in enumerate(frame))


FRAME = make_frame()
EXPECTED = bh.lm(FORMULA, FRAME)


def plain_pandas():
    frame = FRAME.to_pandas()
    return frame.assign(size=frame["size"].cat.as_unordered())


def in_duckdb(run):
    connection = duckdb.connect()
    connection.register("rows", FRAME.cast({"size": pl.String}).to_arrow())
    return run(
        connection, "select * replace (size::enum('small', 'medium', 'large') as size) from rows"
    )


def in_chunks():
    table = pa.Table.from_pandas(plain_pandas())
    return pa.concat_tables([table[:7], table[7:]])


FRAMES = {
    "pandas": plain_pandas,
    "nullable": lambda: plain_pandas().convert_dtypes(),
    "arrow-backed": lambda: in_chunks().to_pandas(types_mapper=pd.ArrowDtype),
    "object": lambda: plain_pandas().astype(dict.fromkeys(["x", "count", "tree", "flag"], object)),
    "categorical": lambda: plain_pandas().astype({"flag": "category"}),
    "sparse": lambda: plain_pandas().astype({"x": pd.SparseDtype(float)}),
    "repeated index": lambda: plain_pandas().set_axis(["a", "b"] * 30),
    "pyarrow from polars": FRAME.to_arrow,
    "pyarrow from pandas": lambda: pa.Table.from_pandas(plain_pandas().set_axis([3, 1] * 30)),
    "pyarrow in chunks": in_chunks,
    "record batch": lambda: FRAME.to_arrow().to_batches()[0],
    "batch reader": lambda: in_chunks().to_reader(),
    "duckdb relation": lambda: in_duckdb(duckdb.DuckDBPyConnection.sql),
    "duckdb cursor": lambda: in_duckdb(duckdb.DuckDBPyConnection.execute),
    "polars categorical": lambda: FRAME.cast({"tree": pl.Categorical}),
    "dict of series": lambda: dict(plain_pandas().items()),
    "dict of lists": lambda: FRAME.to_dict(as_series=False) | {"size": FRAME["size"]},
}


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_same_fit_as_polars(make):
    fit = bh.lm("y ~ .", make())
    assert list(fit.coef.items()) == list(EXPECTED.coef.items())
    assert fit.dropped == EXPECTED.dropped
    np.testing.assert_array_equal(EXPECTED.predict(make()), EXPECTED.predict())
    assert as_table(make()).numeric_names() == ("y", "x", "count")


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_subset_pickles_with_its_own_rows_alone(make):
    table = as_table(make()).take(np.arange(10, 60)).take(np.arange(0, 50, 2))
    twin = pickle.loads(pickle.dumps(table))
    assert bh.lm(FORMULA, twin).coef == bh.lm(FORMULA, table).coef
    assert twin.row_number(3) == table.row_numbers()[3] == 17
    assert type(twin.export()) is type(table.export())
    assert FRAME["y"][11].hex() not in map(float.hex, twin.source.column("y"))


def test_rows_come_back_in_the_callers_type():
    frame = FRAMES["repeated index"]()
    pd.testing.assert_frame_equal(bh.lm(FORMULA, frame).augment()[frame.columns], frame)
    table = in_chunks()
    assert bh.lm(FORMULA, table).augment().select(table.column_names).equals(table)
    rows = bh.lm(FORMULA, FRAMES["duckdb relation"]()).augment()
    assert rows["size"].equals(FRAME["size"])


def test_names_that_are_not_text():
    frame = plain_pandas()[["y", "x", "count"]]
    expected = list(bh.lm("y ~ .", frame).coef.values())
    numbered = bh.lm("`0` ~ .", frame.set_axis([0, 1, 2.5], axis=1).rename(columns={0.0: "0"}))
    assert list(numbered.coef.values()) == expected
    numbered = bh.lm("`0` ~ .", frame.set_axis(range(3), axis=1))
    assert list(numbered.coef) == ["(Intercept)", "`1`", "`2`"]
    assert list(numbered.augment().columns[:4]) == [0, 1, 2, "fitted"]
    nested = frame.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]), axis=1)
    assert list(bh.lm("`('a', 1)` ~ .", nested).coef.values()) == expected


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame([[1, 2]], columns=[1, "1"]),
        pa.table([[1], [2]], ["1", "1"]),
        {1: [1], "1": [2]},
    ],
)
def test_a_name_given_twice_is_refused(data):
    with pytest.raises(bh.DataError, match="Two columns are named '1'"):
        as_table(data)


def test_two_dimensional_array():
    numbers = FRAME.select("y", "x", "count")
    array, expected = numbers.to_numpy(order="c"), bh.lm("y ~ .", numbers)
    for data in (
        array,
        np.asfortranarray(array),
        array.astype(object),
        np.ma.masked_invalid(array),
    ):
        fit = bh.lm("x0 ~ .", data)
        assert list(fit.coef) == ["(Intercept)", "x1", "x2"]
        assert list(fit.coef.values()) == list(expected.coef.values())
    assert bh.lm("y ~ .", numbers.to_numpy(structured=True)).coef == expected.coef
    with pytest.raises(bh.DataError, match="rows and columns"):
        as_table(array[0])


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, lambda d: pa.table(pd.DataFrame(d))])
def test_categories_keep_their_order_type_and_mark(convert):
    data = convert(
        {
            "y": [1.0, 2, 4, 3, 7, 9],
            "dose": pd.Categorical([10, 2, 5] * 2, [10, 5, 2, 1]),
            "grade": pd.Categorical(list("bacbac"), list("cba"), ordered=True),
            "sure": pd.Categorical([True] * 6),
        }
    )
    assert list(bh.lm("y ~ dose", data).coef) == ["(Intercept)", "dose5", "dose2"]
    assert list(bh.lm("y ~ grade", data).coef) == ["(Intercept)", "grade.L", "grade.Q"]
    assert as_table(data).column("sure").is_logical
    assert as_table(data).numeric_names() == ("y",)


DATES = [dt.date(1970, 1, 3), None, dt.date(1969, 12, 31)]
INSTANTS = [dt.datetime(1970, 1, 3, 6), None, dt.datetime(1969, 12, 31, 12)]
SPANS = [dt.timedelta(days=2, hours=6), None, dt.timedelta(hours=-12)]
IN_TOKYO = pd.Series(INSTANTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
TIMES = {
    "date": (pl.DataFrame({"t": DATES}), [2, np.nan, -1]),
    "instant": (pl.DataFrame({"t": INSTANTS}), [2.25, np.nan, -0.5]),
    "nanoseconds": (pl.DataFrame({"t": INSTANTS}).cast(pl.Datetime("ns")), [2.25, np.nan, -0.5]),
    "time zone": (pl.from_pandas(IN_TOKYO.to_frame("t")), [2.25, np.nan, -0.5]),
    "duration": (pl.DataFrame({"t": SPANS}), [2.25, np.nan, -0.5]),
    "time of day": (pl.DataFrame({"t": [dt.time(6), None]}), [0.25, np.nan]),
    "decimal": (pl.DataFrame({"t": [Decimal("2.25"), None]}), [2.25, np.nan]),
}


@pytest.mark.parametrize(("frame", "days"), TIMES.values(), ids=TIMES)
def test_time_counts_days_in_every_frame(frame, days):
    arrow = frame.to_arrow()
    for data in (
        frame,
        frame.to_pandas(),
        frame.to_pandas().astype(object),
        frame.to_pandas(use_pyarrow_extension_array=True),
        frame.to_dict(as_series=False),
        arrow,
        duckdb.from_arrow(arrow),
    ):
        np.testing.assert_array_equal(as_table(data).column("t"), days)


def test_other_spellings_of_time():
    for values in (
        np.array(DATES, dtype="M8[D]"),
        pd.Series(DATES, dtype="M8[s]"),
        pd.Series(DATES, dtype="period[D]"),
    ):
        for data in ({"t": values}, pd.DataFrame({"t": values})):
            np.testing.assert_array_equal(as_table(data).column("t"), [2, np.nan, -1])
    assert as_table(duckdb.sql("select interval '1 month 12 hours' t")).column("t") == [30.5]


@pytest.mark.parametrize(
    "odd", [[[1], [2], [3]], [1j, 2j, 3j], [1.5, dt.date(2020, 1, 1), object()]]
)
def test_an_unusable_column_matters_only_if_used(odd):
    columns = {"y": [1.0, 3, 4], "x": [1, 2, 4], "odd": odd}
    for data in (columns, pd.DataFrame(columns)):
        assert bh.lm("y ~ x", data).nobs == 3
        with pytest.raises(bh.DataError, match="'odd' holds"):
            bh.lm("y ~ .", data)


@pytest.mark.parametrize("data", [pl.Series([1]), pd.Series([1]), [[1, 2]], None, 3])
def test_what_is_not_a_table_is_refused(data):
    with pytest.raises(bh.DataError, match="Data must be"):
        bh.lm("y ~ x", data)


@pytest.mark.parametrize("shape", [(2, 90), (40, 90), (3, 1_400_000)])
@pytest.mark.parametrize(
    "wrap", [dict, pl.DataFrame, pa.table, lambda columns: pd.DataFrame(columns, copy=False)]
)
def test_changing_the_input_changes_nothing_in_the_fit(wrap, shape):
    array = np.random.default_rng(0).normal(size=shape)
    fit = bh.lm("x0 ~ .", wrap({f"x{j}": column for j, column in enumerate(array)}))
    direct = bh.lm("x0 ~ .", array.T)
    before = fit.predict(), fit.residuals
    array[:] = 0
    for model in (fit, direct):
        np.testing.assert_array_equal((model.predict(), model.residuals), before)


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow]
)
def test_many_columns_convert_as_few_do(convert):
    wide = FRAME.with_columns(*(pl.col("count", "x").name.suffix(str(j)) for j in range(20)))
    names = as_table(wide).numeric_names()
    one_by_one = [as_table(wide).column(name) for name in names]
    np.testing.assert_array_equal(as_table(convert(wide)).numbers(names), one_by_one)
    np.testing.assert_array_equal(as_table(convert(wide)).columns(wide.columns)[6:], one_by_one[3:])


def test_a_borrowed_array_is_read_where_it_lies_and_left_writable():
    array = np.asfortranarray(np.random.default_rng(0).normal(size=(50, 3)))
    table = borrowed_table(array)
    assert np.shares_memory(table.column("x1"), array)
    assert array.flags.writeable
    assert not np.shares_memory(table.export()["x1"].to_numpy(), array)
    assert not np.shares_memory(as_table(array).column("x1"), array)
    for other in (np.ascontiguousarray(array), array[::-1, 1:], array.astype(np.float32)):
        np.testing.assert_array_equal(borrowed_table(other).column("x1"), other[:, 1])


def test_a_borrowed_twin_leaves_the_table_its_own_copies():
    values = np.arange(9.0)
    table = as_table(pl.DataFrame({"x": values}))
    assert np.shares_memory(table.borrowed().column("x"), values)
    assert not np.shares_memory(table.column("x"), values)
    values[0] = 5
    assert table.export()["x"][0] == 0


@pytest.mark.parametrize("dtype", ["f8", "f4", ">i4"])
def test_a_large_array_is_turned_whole(dtype):
    array = np.arange(30_001 * 21).reshape(-1, 21).astype(dtype)
    for data in (array, array[::2, 1:]):
        np.testing.assert_array_equal(as_table(data).source.by_column, data.T)


@pytest.mark.parametrize("make", ["pandas", "polars categorical", "dict of lists"])
def test_a_pickle_does_not_show_what_was_read(make):
    table = as_table(FRAMES[make]())
    before = pickle.dumps(table)
    table.columns(table.numeric_names())
    assert pickle.dumps(table) == before


@pytest.mark.parametrize("length", [1, 5000])
def test_short_and_long_columns_are_found_finite_alike(length):
    columns = [np.r_[np.ones(length - 1), last] for last in (1e308, np.nan, -np.inf)]
    assert all_finite(columns, length).tolist() == [True, False, False]


def test_a_pickle_holds_the_data_once():
    frame = make_frame(5000)
    table = as_table(frame)
    before = len(pickle.dumps(table))
    table.columns(table.names)
    assert len(pickle.dumps(table)) == before
    assert len(pickle.dumps(table.take(np.arange(50)))) < before / 20


def test_a_column_of_objects_pickles():
    frame = FRAME.with_columns(note=pl.Series([{1}] * 60, dtype=pl.Object))
    fit = copy.deepcopy(pickle.loads(pickle.dumps(bh.lm(FORMULA, frame))))
    assert fit.augment()["note"].to_list() == [{1}] * 60


def test_specs_and_fits_cross_to_other_processes():
    specs = [bh.LM(FORMULA), bh.GLM("flag ~ x + tree", family="binomial")]
    fits = joblib.Parallel(2)(joblib.delayed(spec.fit)(plain_pandas()) for spec in specs)
    for spec, fit in zip(specs, fits, strict=True):
        np.testing.assert_array_equal(fit.residuals, spec.fit(FRAME).residuals)


def fit_and_export(frames, queue):
    for table in map(as_table, frames):
        table.columns(table.names)
    fits = [bh.lm(FORMULA + " + day", frame) for frame in frames]
    queue.put([(fit.coef, len(fit.augment()), len(bh.split(f)[0])) for fit, f in zip(fits, frames)])  # noqa: B905


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
def test_every_column_type_converts_after_a_fork():
    day = pl.Series([dt.datetime(2020, 1, 1 + n % 28) if n else None for n in range(60)])
    frame = FRAME.with_columns(day=day)
    frame = frame.with_columns(pl.col("count").alias(f"copy{j}") for j in range(40))
    frames = [frame, frame.cast({"tree": pl.Categorical}), frame.to_arrow(), frame.to_pandas()]
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    fit_and_export(frames, queue)
    expected = queue.get()
    queue = context.Queue()
    child = context.Process(target=fit_and_export, args=(frames, queue))
    child.start()
    try:
        assert queue.get(timeout=20) == expected
    finally:
        child.kill()


def test_pandas_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd, betahat as bh
frame = pd.DataFrame({
    "y": [1.0, 2, 4, 3, 7, 9, 8], "g": list("abababa"), "n": pd.array([1, 5, 2, None, 3, 9, 4]),
    "t": pd.date_range("2020", periods=7, tz="UTC"),
})
print(bh.lm("y ~ .", frame).augment()["fitted"].count())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "6", done.stderr


@pytest.mark.parametrize(
    "values",
    [
        [3, -2, None, 3, 7] * 5,
        [1, 0, 2],
        [0.5, 2, None] * 3,
        [1e12, 1],
        [None],
        np.arange(3000) / 7,
    ],
)
def test_numbers_become_levels_in_order(values):
    numbers = np.array(values, dtype=float)
    factor = as_factor(numbers)
    np.testing.assert_allclose(factor.levels, np.unique(numbers[~np.isnan(numbers)]), rtol=1e-14)
    np.testing.assert_allclose(np.append(factor.levels, np.nan)[factor.codes], numbers, rtol=1e-14)


@pytest.mark.parametrize("copies", [1, 100])
def test_text_sorts_alike_in_short_and_long_columns(copies):
    levels = ("", "_z", "10", "2", "a", "A", "a b", "ab", "e", "é", "Éa", "eb", "z\0")
    columns = {"text": [*levels[::-1], None] * copies}
    for data in (columns, pl.DataFrame(columns), pd.DataFrame(columns)):
        factor = as_table(data).column("text")
        assert (factor.levels, factor.labels().tolist()) == (levels, columns["text"])


@pytest.mark.parametrize("row", [1, 7])
def test_one_row_predicts_as_it_does_among_others(row):
    one = FRAME[row]
    categories = FRAME.to_pandas().astype(
        dict.fromkeys(FRAME.select(pl.col(pl.String)).columns, "category")
    )
    for data in (one, one.to_pandas(), categories.iloc[[row]], one.row(0, named=True)):
        np.testing.assert_allclose(EXPECTED.predict(data), EXPECTED.predict()[row], rtol=1e-14)
