"""A Parquet file that pandas wrote gives the fit that the pandas frame gives."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close

import betahat as bh

SIZES = ["small", "unused", "medium", "large"]
_stream = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "answer": pd.Categorical(_stream.choice(["yes", "no"], 90), ["yes", "no"]),
        "size": pd.Categorical(_stream.choice(["large", "medium", "small", None], 90), SIZES),
        "x": _stream.normal(size=90),
    },
    index=_stream.permutation(90),
)


def written(folder, *frames):
    for number, frame in enumerate(frames):
        frame.to_parquet(folder / f"{number}.parquet", row_group_size=20)
    return str(folder / "*.parquet")


@pytest.mark.parametrize("name", ["0.parquet", "*.parquet"])
def test_levels_keep_their_order_and_the_index_is_no_predictor(name, tmp_path):
    written(tmp_path, FRAME)
    found, expected = (bh.glm("answer ~ .", d, family="binomial") for d in (tmp_path / name, FRAME))
    assert list(found.coef) == ["(Intercept)", "sizemedium", "sizelarge", "x"]
    assert_close(list(found.coef.values()), list(expected.coef.values()))


def test_a_file_may_lack_levels_rows_or_an_index(tmp_path):
    few = FRAME[FRAME["size"] != "small"].reset_index(drop=True)
    few["size"] = few["size"].cat.remove_unused_categories()
    files = written(tmp_path, few, FRAME[:0], FRAME.assign(size=None), FRAME)
    assert list(bh.lm("x ~ size", files).coef)[1:] == ["sizemedium", "sizelarge"]


def test_files_that_disagree_have_sorted_levels(tmp_path):
    turned = FRAME.assign(size=FRAME["size"].cat.reorder_categories(SIZES[::-1]))
    fit = bh.lm("x ~ size", written(tmp_path, FRAME, turned))
    assert list(fit.coef)[1:] == ["sizemedium", "sizesmall"]


def test_a_polars_categorical_stays_sorted(tmp_path):
    frame = pl.DataFrame({"g": ["b", "a"]}, schema={"g": pl.Categorical})
    frame.write_parquet(tmp_path / "own.parquet")
    assert bh.read(tmp_path / "own.parquet").schema == frame.schema
