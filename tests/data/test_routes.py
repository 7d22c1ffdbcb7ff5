"""The same data give the same table and the same fit, by every route and for every column type."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import betahat as bh
from betahat.data.factor import Factor
from betahat.data.table import as_table

ROWS = 48
START = dt.datetime(2024, 1, 30, 10, 30)
WORDS = ["mid", "Low", "high"]
# Each makes a pandas column from the codes 0, 1 and 2.
TYPES = {
    "float": lambda k: k / 4,
    "float32": lambda k: (k / 4).astype("f4"),
    "integer": lambda k: k.astype("u1"),
    "nullable": lambda k: pd.array(k, "Int64"),
    "decimal": lambda k: [Decimal(int(code)) / 4 for code in k],
    "boolean": lambda k: pd.array(k > 0, "boolean"),
    "text": lambda k: np.take(WORDS, k),
    "factor": lambda k: pd.Categorical.from_codes(k, [*WORDS, "unused"]),
    "ordered": lambda k: pd.Categorical.from_codes(k, WORDS, ordered=True),
    "number levels": lambda k: pd.Categorical(5 * k),
    "date": lambda k: [START.date() + dt.timedelta(int(code)) for code in k],
    "instant": lambda k: START + pd.to_timedelta(k, "h"),
    "zone": lambda k: (START + pd.to_timedelta(k, "h")).tz_localize("Asia/Tokyo"),
    "offset": lambda k: (START + pd.to_timedelta(k, "h")).tz_localize("+05:30"),
    "period": lambda k: pd.PeriodIndex.from_ordinals(600 + k, freq="M"),
    "duration": lambda k: pd.to_timedelta(k, "D"),
    "clock": lambda k: [dt.time(int(code), 30) for code in k],
}


def make_frame(kind, seed=0):
    stream = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"y": stream.normal(size=ROWS), "v": TYPES[kind](stream.integers(3, size=ROWS))}
    )
    if seed:
        frame["v"] = frame["v"].where(np.arange(ROWS) % 7 != 3)
    labels = [f"row {n}" for n in range(ROWS)]
    return frame.set_axis(pd.Index(labels, name="id" if seed else None))


class Stream:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def saved(write, name):
    def route(frame, folder):
        write(frame, folder / name)
        return folder / name

    return route


def in_files(frame, folder):
    for number, start in enumerate(range(0, ROWS, 20)):
        frame[start : start + 20].to_parquet(folder / f"{number}.parquet", row_group_size=8)
    return folder


ROUTES = {
    "dict": lambda frame, _: dict(frame.items()),
    "arrow": lambda frame, _: pa.table(frame),
    "arrow in chunks": lambda frame, _: pa.Table.from_batches(pa.table(frame).to_batches(7)),
    "reader": lambda frame, _: pa.table(frame).to_reader(),
    "stream": lambda frame, _: Stream(pa.table(frame)),
    "dict of arrow": lambda frame, _: {name: pa.array(frame[name]) for name in frame},
    "arrow-backed": lambda frame, _: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "parquet": saved(pd.DataFrame.to_parquet, "t.parquet"),
    "feather": saved(feather.write_feather, "t.feather"),
    "folder": in_files,
    "glob": lambda frame, folder: in_files(frame, folder) / "*.parquet",
    "polars": lambda frame, folder: bh.read(in_files(frame, folder)),
    "polars' parquet": saved(
        lambda frame, path: bh.read(in_files(frame, path.parent)).write_parquet(path), "t.pq"
    ),
}


def meaning(column):
    if isinstance(column, Factor):
        return column.names, column.codes.tolist(), column.ordered
    return np.where(np.isnan(column), None, column).tolist()


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", TYPES)
def test_every_route_gives_the_same_table_and_fit(kind, seed, tmp_path):
    frame = make_frame(kind, seed)
    expected, fit = as_table(frame), bh.lm("y ~ .", frame)
    for route, make in ROUTES.items():
        if kind == "ordered" and route.startswith("polars"):
            continue  # polars has no ordered type.
        (folder := tmp_path / route).mkdir()
        found = bh.lm("y ~ .", make(frame, folder))
        assert list(found.coef) == list(fit.coef), route
        np.testing.assert_allclose(found.predict(frame), fit.predict(frame), 1e-6, err_msg=route)
        if route != "glob":
            table = as_table(make(frame, folder))
            assert (table.names, table.numeric_names()) == (("y", "v"), expected.numeric_names())
            assert meaning(table.column("v")) == meaning(expected.column("v")), route
            if "dict" not in route and "polars" not in route:
                assert table.row_labels().to_list() == list(frame.index), route


def test_an_index_is_kept_on_request(tmp_path):
    make_frame("float", 1).to_parquet(path := tmp_path / "t.parquet")
    assert bh.read(path, row_names="who").columns == ["who", "y", "v"]


def test_bands_from_pandas_cut_keep_their_order(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 4, 3], "band": pd.cut([1, 20, 7, 3], [0, 5, 10, 50])})
    frame.to_feather(tmp_path / "t.feather")
    for data in (pa.table(frame), tmp_path / "t.feather"):
        assert meaning(as_table(data).column("band")) == meaning(as_table(frame).column("band"))


def test_hive_partitions_are_columns(tmp_path):
    frame = make_frame("float").reset_index(drop=True)
    frame = frame.assign(year=np.arange(ROWS) % 3 + 2020, city=["New York", "a/b=c"] * 24)
    root = tmp_path / "run=1"
    parquet.write_to_dataset(pa.table(frame), root, ["year", "city"])
    expected = bh.lm("y ~ .", frame).coef
    for data in (root, root / "**" / "*.parquet", root / "*" / "*" / "*", bh.read(root)):
        assert bh.lm("y ~ .", data).coef == pytest.approx(expected)
    assert bh.lm("year ~ city", root / "**" / "*.parquet").nobs == ROWS


def test_an_unused_column_of_any_arrow_type_stops_nothing(tmp_path, capfd):
    odd = {
        "uuid": pa.array([bytes(16)] * 3, pa.uuid()),
        "wide": pa.array([Decimal(1)] * 3, pa.decimal256(60, 2)),
        "map": pa.array([[("a", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
        "times": pa.array([[1]] * 3, pa.list_(pa.timestamp("s", "+05:30"))),
        "bytes": pa.array([b"\xff"] * 3),
    }
    table = pa.table({"y": [1.0, 2, 4], "x": [1, 2, 3], **odd})
    parquet.write_table(table, path := tmp_path / "t.parquet")
    for data in (table, path, tmp_path / "*.parquet", bh.read(path)):
        assert bh.lm("y ~ x", data).nobs == 3
        with pytest.raises(bh.DataError, match="'map' holds"):
            bh.lm("y ~ map", data)
    assert bh.skim(path).height == len(bh.lm("y ~ x", path).augment().columns[:7])
    assert "panicked" not in capfd.readouterr().err


def test_python_objects_keep_their_values():
    tiny = pd.DataFrame({"x": [Decimal("0.1"), Decimal(2), Decimal("1E-45"), Decimal("NaN")]})
    assert meaning(as_table(tiny).column("x")) == [0.1, 2, 1e-45, None]
    for values in (np.array([1, 2], "m8[D]"), np.array([1, 2], "M8[D]")):
        scalars = list(values.astype(f"{values.dtype.kind}8[ns]"))
        assert meaning(as_table({"x": scalars}).column("x")) == [1, 2]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_long_codes_stay_apart(dtype, tmp_path):
    codes = np.iinfo(dtype).max - np.array([0, 1, 2, 1], dtype)
    frame = pl.DataFrame({"id": codes, "y": [1.0, 2, 3, 4]})
    frame.write_parquet(path := tmp_path / "t.parquet")
    for data in (frame, frame.to_pandas(), frame.to_arrow(), frame.to_dict(as_series=False), path):
        assert as_table(data).factor("id").labels().tolist() == codes.tolist()


def test_numbers_and_dates_do_not_stand_in_for_each_other():
    numbers = {"y": [1.0, 2, 4], "x": [1, 2, 3]}
    dates = numbers | {"x": [dt.date(2024, 1, day) for day in (1, 2, 3)]}
    for convert in (dict, pl.DataFrame, pd.DataFrame, pa.table):
        with pytest.raises(bh.DataError, match="'x' holds dates"):
            bh.lm("y ~ x", numbers).predict(convert(dates))
        with pytest.raises(bh.DataError, match="'x' held dates"):
            bh.lm("y ~ x", dates).predict(convert(numbers))
