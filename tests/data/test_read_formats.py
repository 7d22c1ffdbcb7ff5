"""The files that R and other programs write. `oracle/files.R` wrote the fixtures."""

from datetime import UTC, date, datetime, time, timedelta

import pandas as pd
import polars as pl
import pyreadstat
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


@pytest.mark.parametrize(
    "name", [*TEXTS, "frame.rds", "tibble.rds", "old.rds", "ascii.rds", "frame.dta", "frame.sav"]
)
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


def test_r_classes_keep_their_meaning_or_are_named():
    with pytest.warns(bh.BetahatWarning) as caught:
        table = bh.read(FILES / "classes.rds")
    assert "left out: unknown, items" in str(caught[0].message)
    assert "column 2 is 'x.1'" in str(caught[1].message)
    assert table.to_dict(as_series=False) == {
        "x": [1, 2, 3],
        "x.1": [4, 5, 6],
        "long": [9007199254740993, None, -7],
        "coded": ["no", None, "yes"],
        "ranged": [10, None, 30],
        "sex": ["Male", "Female", "Male"],
        "day": [date(1970, 1, 2), None, date(1970, 1, 4)],
        "span": [timedelta(hours=1), None, timedelta(hours=30)],
        "clock": [time(0), time(0, 1, 30), None],
        "text": ["NA", None, "Zoë"],
        "sorted": [1, 2, 3],
    }


def test_an_ordered_factor_of_r_has_polynomial_contrasts():
    assert list(bh.lm("y ~ cover", FILES / "tibble.rds").coef)[1:] == ["cover.L", "cover.Q"]


def test_sas_and_portable_files(tmp_path):
    table = bh.read(FILES / "frame.xpt")
    assert table.select("note", "day").equals(TABLE.select("note", "day"))
    frame = pd.DataFrame({"Y": [1.5, None], "G": [2.0, 1.0]})
    pyreadstat.write_por(frame, tmp_path / "t.por")
    assert bh.read(tmp_path / "t.por").rows() == [(1.5, 2), (None, 1)]


@pytest.mark.parametrize(
    ("ending", "spelling", "number", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 21915, date(2020, 1, 1)),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 86_400_500, datetime(1960, 1, 2, 0, 0, 0, 500_000)),
        ("dta", "%tcHH:MM:SS", 3_600_000, time(1)),
        ("dta", "%tq", -1, date(1959, 10, 1)),
        ("dta", "%tm", 721, date(2020, 2, 1)),
        ("dta", "%9.0g", 721, 721),
        ("sav", "MOYR8", 13_797_216_000, date(2020, 1, 1)),
        ("sav", "TIME8", 3600, time(1)),
        ("sav", "DTIME11", 108_000, timedelta(hours=30)),
        ("xpt", "MMDDYY10", 21915, date(2020, 1, 1)),
        ("xpt", "DATETIME20", 60, datetime(1960, 1, 1, 0, 1)),
        ("xpt", "TIME8", 108_000, timedelta(hours=30)),
    ],
)
def test_formats_of_time(tmp_path, ending, spelling, number, expected):
    write = getattr(pyreadstat, f"write_{ending.replace('xpt', 'xport')}")
    path = tmp_path / f"t.{ending}"
    write(pd.DataFrame({"t": [float(number), None]}), path, variable_format={"t": spelling})
    assert bh.read(path)["t"].to_list()[0] == expected


def workbook(path, columns):
    formats = {date: "d/m/yy", datetime: "d/m/yy h:mm", time: "h:mm", timedelta: "[h]:mm"}
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        styles = {kind: book.add_format({"num_format": text}) for kind, text in formats.items()}
        for at, (name, cells) in enumerate(columns.items()):
            for row, cell in enumerate([name, *cells]):
                sheet.write(row, at, cell, styles.get(type(cell)))
    return path


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"day_first": True}])
def test_typed_cells_keep_their_values_whatever_stands_beside_them(tmp_path, options):
    typed = {
        "density": [1.025, 1.031, 2.125],
        "tiny": [1e-12, 1 / 3, None],
        "day": [date(1955, 1, 2), None, date(2024, 2, 1)],
        "at": [datetime(2024, 1, 31, 10, 30), datetime(2024, 2, 1), None],
        "clock": [time(10, 30), time(0, 5), time(23, 59)],
        "span": [timedelta(hours=12), timedelta(hours=30), timedelta(days=70)],
        "ok": [True, None, False],
    }
    text = {"price": ["12,5", "9,9", "10"], "mixed": [1.025, "2,5", 3], "gap": [1.025, "n/a", 2]}
    table = bh.read(workbook(tmp_path / "t.xlsx", typed | text), **options)
    assert table.to_dict(as_series=False) == typed | {
        "price": [12.5, 9.9, 10],
        "mixed": [1.025, 2.5, 3],
        "gap": [1.025, None, 2],
    }


def test_a_row_of_totals_does_not_make_number_cells_ambiguous(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"x": [1.025, 1.031, 2.125, "Total"], "n": [1, 2, 4, 7]})
    for options in ({}, {"decimal": ","}):
        with pytest.warns(bh.BetahatWarning, match="totals"):
            assert bh.read(path, **options)["x"].to_list() == [1.025, 1.031, 2.125]


@pytest.mark.parametrize("cells", [["5.000", "1.250", 3], ["1,234", "5,678", 3]])
def test_text_in_a_sheet_whose_mark_is_open(tmp_path, cells):
    path = workbook(tmp_path / "t.xlsx", {"n": cells, "y": [1, 2, 4]})
    with pytest.raises(bh.DataError, match="decimal="):
        bh.read(path)
    assert bh.read(path, decimal="," if "." in cells[0] else ".")["n"][0] in (5000, 1234)


CODED = pl.DataFrame(
    {"zip": [10001, 94110, 9], "day": ["01/02/24", "03/04/24", "x"], "n": ["1,5"] * 3}
)
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "arrow": pl.DataFrame.write_ipc,
    "xlsx": lambda frame, path: workbook(path, frame.to_dict(as_series=False)),
    "sav": lambda frame, path: pyreadstat.write_sav(frame.to_pandas(), path),
    "dta": lambda frame, path: pyreadstat.write_dta(frame.to_pandas(), path),
    "xpt": lambda frame, path: pyreadstat.write_xport(frame.to_pandas(), path),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_options_work_on_every_format_or_are_refused(tmp_path, ending):
    path = tmp_path / f"t.{ending}"
    WRITERS[ending](CODED, path)
    types = {"zip": "text", "day": "date", "n": "number"}
    table = bh.read(path, [9, "x"], types=types, day_first=True, century=2000, decimal=",")
    assert table.rows()[1:] == [("94110", date(2024, 4, 3), 1.5), (None, None, 1.5)]
    assert bh.read(path, skip_footer=1, types={"day": "text"}).height == 2
    with pytest.raises(bh.DataError, match="no column 'zap'"):
        bh.read(path, types={"zap": "text"})
    with pytest.raises(bh.DataError, match="'day'"):
        bh.read(path, types={"day": "number"})
    with pytest.raises(bh.OptionError, match="does not apply"):
        bh.read(path, **({"sheet": 0} if ending == "csv" else {"separator": ";"}))


def test_options_reach_the_codes_behind_labels(tmp_path):
    labels = {"q": {1: "no", 2: "yes", 9: "refused"}}
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(pd.DataFrame({"q": [1.0, 2, 9]}), path, variable_value_labels=labels)
    for code in (9, "refused"):
        assert bh.read(path, missing=code)["q"].to_list() == ["no", "yes", None]
    assert bh.read(path, types={"q": "number"})["q"].to_list() == [1, 2, 9]
