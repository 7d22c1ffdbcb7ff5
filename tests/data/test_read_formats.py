"""The files that R and other programs write. `oracle/files.R` wrote the fixtures."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from support import FIXTURES

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error::betahat.BetahatWarning")

FILES = FIXTURES / "files"
COVER = pl.Enum(["None", "Part", "Full"])
TABLE = pl.DataFrame(
    {
        "y": [1.5, 2.25, None, 1234.567, -5, 6e-20],
        "count": [1, None, 3, 4, 5, 60000],
        "cover": pl.Series(["None", "Part", "Full", None, "None", "Full"], dtype=COVER),
        "note": ["a b", "x, y", 'say "hi"', "p;q", None, "Zoë"],
        "ok": [True, False, None, True, True, False],
        "day": [*(date(2024, 1, 30) + timedelta(days) for days in range(5)), None],
    }
)
TEXTS = ["write_csv.csv", "write_csv2.csv", "write_table.txt", "write_table_tabs.tsv"]


@pytest.mark.parametrize("name", [*TEXTS, "frame.rds", "tibble.rds", "frame.dta", "frame.sav"])
def test_what_r_wrote(name):
    table = bh.read(FILES / name)
    assert table.rows(named=True) == TABLE.rows(named=True)
    assert table["cover"].dtype == (pl.String if name in TEXTS else COVER)


@pytest.mark.parametrize("name", [*TEXTS, "frame.rds"])
def test_row_names_on_request(name):
    assert bh.read(FILES / name, row_names="tree")["tree"].to_list()[:2] == ["ash", "elm"]


def test_rdata():
    with pytest.raises(bh.DataError, match=r"several tables \(d, other\)"):
        bh.read(FILES / "two.RData")
    first = bh.read(FILES / "two.RData", sheet="other").row(0)
    assert first == (datetime(2024, 1, 30, 10, 30, tzinfo=UTC), pytest.approx(-(0.5**0.5)))
    with pytest.raises(bh.DataError, match="no data frame"):
        bh.read(FILES / "vector.rds")


@pytest.mark.parametrize(
    ("name", "writer"),
    [("t.PARQUET", "write_parquet"), ("t.arrow", "write_ipc"), ("t.arrows", "write_ipc_stream")],
)
def test_typed_files(tmp_path, name, writer):
    getattr(TABLE, writer)(tmp_path / name)
    assert_frame_equal(bh.read(tmp_path / name), TABLE)
    coded = bh.read(tmp_path / name, missing=[-5, "Part"])
    assert (coded["y"][4], coded["cover"][1]) == (None, None)


def test_workbook_with_a_title_and_a_second_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("blank")
        book.add_worksheet("Read me").write(0, 0, "Exported in May")
        sheet = book.add_worksheet("data")
        sheet.write(0, 0, "Survey of 2024")
        for at, row in zip([2, 3, 4, 6, 7, 8, 9], [TABLE.columns, *TABLE.rows()], strict=True):
            sheet.write_row(at, 1, row)
        book.add_worksheet("more").write_column(0, 0, ["third", 1 / 3])
    with pytest.warns(bh.BetahatWarning, match="sheet 'data'.*more"):
        assert bh.read(tmp_path / "t.xlsx").rows(named=True) == TABLE.rows(named=True)
    assert bh.read(tmp_path / "t.xlsx", sheet="more")["third"][0] == 1 / 3
    with pytest.raises(bh.DataError, match="no sheet 'date'"):
        bh.read(tmp_path / "t.xlsx", sheet="date")


def test_late_text_in_a_workbook_is_not_blanked(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", *range(1499), "<5"])
        sheet.write_column(0, 1, ["y", *range(1499), 0.5])
    with pytest.warns(bh.BetahatWarning, match="row 1,500"):
        table = bh.read(tmp_path / "t.xlsx")
    assert table.row(-1) == ("<5", 0.5)
    with pytest.raises(bh.DataError, match="row 1,500 has '<5'"):
        bh.lm("y ~ x", table)


def test_labelled_column_in_an_r_file_is_a_factor():
    assert bh.read(FILES / "labelled.rds")["cover"].equals(TABLE["cover"], check_dtypes=True)


def test_feather_from_pandas_keeps_level_order_and_leaves_out_the_index(tmp_path):
    feather = pytest.importorskip("pyarrow.feather")
    frame = TABLE.select("y", "cover").to_pandas().set_axis([9, 4, 7, 1, 3, 2])
    feather.write_feather(frame, tmp_path / "t.feather")
    assert_frame_equal(bh.read(tmp_path / "t.feather"), TABLE.select("y", "cover"))
