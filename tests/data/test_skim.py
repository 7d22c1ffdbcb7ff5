from datetime import date

import polars as pl
import pytest

import betahat as bh


def test_numbers_agree_with_r():
    row = bh.skim(bh.dataset("Boston")).row(-1, named=True)
    found = [row[key] for key in ("min", "q25", "median", "q75", "max", "mean", "sd", "distinct")]
    assert found == pytest.approx([5, 17.025, 21.2, 25, 50, 22.532806, 9.197104, 229])


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_pandas])
def test_every_kind_of_column(convert):
    table = pl.DataFrame(
        {
            "x": [1.0, float("nan"), None, float("inf")],
            "g": ["b", "a", "b", None],
            "ok": [True, False, True, True],
            "day": [date(2024, 1, day) for day in (3, 1, 2, 4)],
            "none": pl.Series([None] * 4, dtype=pl.Float64),
        }
    )
    skimmed = bh.skim(convert(table))
    assert skimmed["missing_share"].to_list() == [0.5, 0.25, 0, 0, 1]
    assert skimmed["type"].to_list()[:3] == ["number", "text", "logical"]
    assert skimmed["top"][1] == "b (2), a (1)"
    assert skimmed["histogram"][1] == "▄█"
    assert skimmed["top"][3].startswith("2024-01-01")


def test_no_rows_and_lists():
    skimmed = bh.skim(pl.DataFrame({"x": [1], "g": ["a"], "l": [[1]]}).clear())
    assert skimmed["type"].to_list() == ["number", "text", "other"]


def test_long_text_is_described_as_short_text_is():
    short = pl.DataFrame({"count": ["b", "A", "b", None, "c"]})
    long = bh.skim(pl.concat([short] * 20_000)).row(0, named=True)
    assert long == bh.skim(short).row(0, named=True) | {
        "missing": 20_000,
        "top": "b (40,000), A (20,000), c (20,000)",
    }
    assert bh.skim({"id": [f"k{n}" for n in range(60_000)]})["distinct"][0] == 60_000


def test_even_whole_numbers_draw_an_even_histogram():
    table = {"month": [*range(1, 13)] * 2, "flag": [0, 1] * 12, "same": [5] * 24}
    assert bh.skim(table)["histogram"].to_list() == ["██████", "██", "█"]
