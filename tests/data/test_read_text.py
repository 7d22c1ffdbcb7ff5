"""Text files as people save them give the table that a clean one does, or a message."""

import bz2
import gzip
import subprocess
import sys
from datetime import UTC, date, datetime, time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.runtime.errors import collect_warnings

pytestmark = pytest.mark.filterwarnings("error::betahat.BetahatWarning")

CLEAN = "name,x,n,ok\nZoë,1.5,3,TRUE\nAnn Lee,1234.25,40,FALSE\nNone,-2,5000,TRUE\nDi,,7,FALSE\n"
TABLE = pl.DataFrame(
    {
        "name": ["Zoë", "Ann Lee", "None", "Di"],
        "x": [1.5, 1234.25, -2, None],
        "n": [3, 40, 5000, 7],
        "ok": [True, False, True, False],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return bh.read(tmp_path / name, **options)

    return read


@pytest.fixture
def column(read):
    """The values that these cells give, in a file with one other column."""

    def column(cells, separator=",", **options):
        rows = (f'"{cell}"{separator}r{at}' for at, cell in enumerate(cells))
        return read("\n".join([f"v{separator}id", *rows]), **options)["v"].to_list()

    return column


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("5000", "5.000"),
    "thousands spaces": GERMAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"').replace("5000", '"5,000"'),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "separate accents": CLEAN.replace("ë", "e\u0308"),
    "no-break space": CLEAN.replace("Ann ", "Ann\xa0"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "title with commas": "Survey, first wave\n" + GERMAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "details": "Exported:,2024-01-31\nRows:,4\n\n" + CLEAN,
    "comments": "# made by a script, version 2\n" + CLEAN,
    "excel's separator line": "sep=;\n" + GERMAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + "  \n,,,\n",
    "spaces": CLEAN.replace(",", ", "),
    "spaces and quotes": CLEAN.replace(",", " , ").replace("TRUE", '"TRUE"'),
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "separator after data": CLEAN.replace("E\n", "E,\n"),
    "empty margin": "," + CLEAN.replace("\n", "\n,"),
    "letter case": CLEAN.replace("TRUE", "True").replace("FALSE", "false"),
    "minus sign": CLEAN.replace("-2", "−2"),
    "accountants": CLEAN.replace("-2", "(2)"),
    **{f"missing {m}": CLEAN.replace(",,", f",{m},") for m in ("NA", "na", "?", " ?", "N/A", ".")},
}


@pytest.mark.parametrize("variant", SAME)
def test_variant_gives_the_clean_table(read, variant):
    assert_frame_equal(read(SAME[variant]), TABLE)


@pytest.mark.parametrize(
    ("name", "pack"),
    [("t.csv.gz", gzip.compress), ("T.CSV.BZ2", bz2.compress), ("t [1].CSV", bytes)],
)
def test_endings(read, name, pack):
    assert_frame_equal(read(pack(GERMAN.encode("cp1252")), name), TABLE)


def test_level_none_is_kept_in_a_fit(tmp_path):
    path = tmp_path / "cover.csv"
    path.write_text("cover,y\nNone,1\nNone,2\nPart,4\nPart,6\nFull,9\nFull,12")
    expected = {"(Intercept)": 10.5, "coverNone": -9, "coverPart": -5.5}
    assert bh.lm("y ~ cover", path).coef == pytest.approx(expected)


def test_title_over_two_columns(read):
    expected = pl.DataFrame({"a": [1, 2, 3], "b": [4.5, 5.5, 6.5]})
    for title in ("Results\n", "Results, 2024\n\n", "Source,lab\n\n"):
        assert_frame_equal(read(title + "a,b\n1,4.5\n2,5.5\n3,6.5\n"), expected)


def test_two_columns_that_look_like_decimal_commas(read):
    assert read("Sales report 2024\n\na,b\n1,5\n2,25\n3,5\n").rows() == [(1, 5), (2, 25), (3, 5)]


def test_a_title_does_not_choose_the_separator(read):
    text = "Survey, first wave\n\nn;Price, EUR\n1;1,5\n2;2,5\n"
    assert read(text).row(0, named=True) == {"n": 1, "Price, EUR": 1.5}


def test_one_column(read):
    assert read("x\n1,5\n2,5\n3\n4,25\n")["x"].to_list() == [1.5, 2.5, 3, 4.25]
    assert read("x\n1\n\n3\n4\n\n")["x"].to_list() == [1, None, 3, 4]
    assert read("who\nAnn Lee\nBo Ek\n")["who"].to_list() == ["Ann Lee", "Bo Ek"]


def test_rows_of_missing_values_are_kept(read):
    assert read("a,b\n1,2\nNA,NA\n\n3,4\n").rows() == [(1, 2), (None, None), (3, 4)]


def test_late_values_decide_the_type(read):
    rows = [f"{at},{at},{at},{99_999 - at},café" for at in range(60_000)]
    text = "\n".join(["a,b,c,zip,d", *rows, "0.5,NA,<5,02134,café"])
    with pytest.warns(bh.BetahatWarning) as caught:
        table = read(text)
    assert table.row(-1) == (0.5, None, "<5", "02134", "café")
    assert "row 60,001 has '<5'" in str(caught[0].message)
    assert "02134" in str(caught[1].message)


def test_late_spellings_of_dates_and_truths(read):
    text = "day,at,ok\n" + "2024-01-31,2024-01-31 10:30:00,TRUE\n" * 200
    assert read(text + "?,2024-02-01T09:15,n/a\n").row(-1) == (
        None,
        datetime(2024, 2, 1, 9, 15),
        None,
    )
    with pytest.warns(bh.BetahatWarning, match="holds dates, but row"):
        table = read(text + "01/02/2024,2024-01-31 11:30:00+01:00,maybe\n")
    assert table.row(-1) == ("01/02/2024", "2024-01-31 11:30:00+01:00", "maybe")


def test_late_accent_in_cp1252(read):
    text = "a,b\n" + "some text,1\n" * 200_000 + "é,2\n"
    assert read(text.encode("cp1252"))["a"][-1] == "é"
    with pytest.raises(bh.DataError, match="Name its encoding"):
        read("é".encode() + text.encode("cp1252"))


@pytest.mark.parametrize("name", ["€", "цена", "α±β", "½²", "charset=cp1252 é"])
def test_utf8_is_never_taken_for_cp1252(read, name):
    assert read(f"{name},x\n{name},5\n").columns == [name, "x"]


@pytest.mark.parametrize("shift", ["", "x", "xx"])
def test_a_character_across_two_blocks(read, shift):
    table = read(f"a{shift},b\n" + ("€" * 300 + ",1\n") * 2400)
    assert table.to_series().unique().to_list() == ["€" * 300]


def test_named_encoding(read):
    with pytest.raises(bh.DataError, match="utf-16-le"):
        read(CLEAN.encode("utf-16-le"))
    assert_frame_equal(read(CLEAN.encode("utf-16-le"), encoding="utf-16-le"), TABLE)
    assert read("a,b\nМосква,1\n".encode("cp1251"), encoding="cp1251")["a"][0] == "Москва"


@pytest.mark.parametrize("mark", ".,")
def test_stray_text_is_refused_by_a_model(read, mark):
    rows = [f"{at};{at}{mark}5" for at in range(12)]
    rows[6] = "6;<5"
    with pytest.warns(bh.BetahatWarning, match="row 7"):
        table = read("\n".join(["y;x", *rows]))
    with pytest.raises(bh.DataError, match=r"'x'.*row 7.*'<5'"):
        bh.lm("y ~ x", table)


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,234", "5"], ",", [1234, 5]),
        (["1.234", "5"], ",", [1.234, 5]),
        (["1.234", "5"], "\t", [1.234, 5]),
        (["1,234", "5"], ";", [1.234, 5]),
        (["1.234", "0.567"], ";", [1.234, 0.567]),
        (["1.234", "1.234.567"], ";", [1234, 1234567]),
        (["12,34,567", "1'000"], ",", [1234567, 1000]),
        (["Inf", "-Inf", "1e3"], ",", [float("inf"), float("-inf"), 1000]),
        (["T", "F"], ",", [True, False]),
        (["F", "F"], ",", ["F", "F"]),
        (["Na", "K", "N/A", "null"], ",", ["Na", "K", "N/A", "null"]),
        (["10 mg", "20 mg", "10 mg"], ",", ["10 mg", "20 mg", "10 mg"]),
        (["1-2", "3-4"], ",", ["1-2", "3-4"]),
        (["9007199254740993", "1"], ",", [9007199254740993, 1]),
        (["10:30", "1:05:07 PM"], ",", [time(10, 30), time(13, 5, 7)]),
    ],
)
def test_values(column, cells, separator, expected):
    assert column(cells, separator) == expected


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("1,234", "\t")])
def test_ambiguous_number(column, cell, separator):
    with pytest.raises(bh.DataError, match=f"{cell} in column 'v'.*decimal="):
        column([cell, "5"], separator)
    assert column([cell, "5"], separator, decimal=cell[1]) == [1.234, 5]


def test_named_decimal_mark_overrides_the_look(read):
    assert read("a,b\n1.234,x\n5.000,y\n7,z\n", decimal=",")["a"].to_list() == [1234, 5000, 7]


def test_units_and_codes(column):
    with pytest.warns(bh.BetahatWarning, match="unit '\\$'"):
        assert column(["$1,200.50", "-$3", "($4)"]) == [1200.5, -3, -4]
    with pytest.warns(bh.BetahatWarning, match="unit 'bhp'"):
        assert column(["74 bhp", "0", "1.5 bhp", "9 bhp", "8 bhp"]) == [74, 0, 1.5, 9, 8]
    with pytest.warns(bh.BetahatWarning, match="007"):
        assert column(["007", "7", "12"]) == ["007", "7", "12"]
    assert column(["007", "12"], types={"v": "number"}) == [7, 12]
    assert column(["1.50", "TRUE", "2"], types={"v": "text"}) == ["1.50", "TRUE", "2"]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
        *("%d %b %Y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%d 00:00:00"),
    ],
)
def test_dates(column, spelling):
    days = [date(2024, 2, 1), date(2024, 1, 31)]
    assert column([*(day.strftime(spelling) for day in days), "NA"]) == [*days, None]


def test_times_with_offsets(column):
    cells = ["2024-01-31T10:00:00Z", "2024-01-31 15:30+05:30", "2024-01-31T06:30:00-0330"]
    assert column(cells) == [datetime(2024, 1, 31, 10, tzinfo=UTC)] * 3


@pytest.mark.parametrize("spelling", ["0{}/11/2024", "{}/11/24 10:30", "{}-11-2024"])
def test_ambiguous_date_fails_only_where_it_is_used(read, spelling):
    rows = [f"{at % 4},{at},{spelling.format(1 + at % 3)}" for at in range(9)]
    text = "\n".join(["y,x,day", *rows, "1,9,n/a"])
    with pytest.warns(bh.BetahatWarning, match="column 'day'.*day_first"):
        table = read(text)
    assert bh.lm("y ~ x", table).nobs == 10
    assert len(bh.lm("y ~ factor(day)", table).coef) == 3
    with pytest.raises(bh.DataError, match=r"column 'day'.*day_first"):
        bh.lm("y ~ .", table)
    with pytest.raises(bh.DataError, match="day_first"):
        read(text, types={"day": "date"})


def test_spreadsheet_day_numbers(read):
    text = "order_date,update,at\n45322,45322,45322.4375\n45323,45323,\n"
    with pytest.warns(bh.BetahatWarning, match="'order_date'.*45322.*2024-01-31") as caught:
        assert read(text).row(0) == (45322, 45322, 45322.4375)
    assert len(caught) == 1
    with pytest.warns(bh.BetahatWarning, match="'joined'.*2024-01-31"):
        read("joined,pay\n45322,45000\n45100,52000\n44764,38000\n44513,41000\n")
    table = read(text, types={"order_date": "date", "at": "date"})
    assert table.row(0) == (date(2024, 1, 31), 45322, datetime(2024, 1, 31, 10, 30))
    with pytest.raises(bh.DataError, match="not a spreadsheet's dates"):
        read("a,b\n20240131,1\n", types={"a": "date"})


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
@pytest.mark.parametrize(
    ("before", "expected"), [("", "(4, 4)"), ("pl.read_csv('t.csv')", "spawn")]
)
def test_reading_after_a_fork_succeeds_or_says_why_not(tmp_path, before, expected):
    (tmp_path / "t.csv").write_text(CLEAN, encoding="utf-8")
    script = f"""
import os, signal, polars as pl, betahat as bh
{before}
if not os.fork():
    signal.alarm(50)
    try:
        print(bh.read('t.csv').shape, flush=True)
    except bh.BetahatError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert expected in subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    )


def test_day_first(column):
    assert column(["01/02/2024"], day_first=True) == [date(2024, 2, 1)]
    assert column(["01/02/2024"], day_first=False) == [date(2024, 1, 2)]


def test_missing_option(read):
    table = read("land,x\nNA,-99.0\nZA,NA\n-,2.5\n", missing=[-99, "-"])
    assert table.rows() == [("NA", None), ("ZA", None), (None, 2.5)]


def test_no_header(read):
    text = "5.1,3.5,setosa\n4.9,3.0,setosa\n6.3,3.3,virginica\n"
    with pytest.raises(bh.DataError, match="header=False"):
        read(text)
    assert read(text, header=False).row(0, named=True) == {"V1": 5.1, "V2": 3.5, "V3": "setosa"}
    assert read("land,1990,2000\nCuba,1,2\nPeru,3,4\n").columns == ["land", "1990", "2000"]


def test_repeated_and_empty_names(read):
    with pytest.warns(bh.BetahatWarning, match=r"column 2 is 'a\.2', column 3 is 'V3'"):
        assert read("a,a,,a.1\n1,2,3,4\n5,6,7,8\n").columns == ["a", "a.2", "V3", "a.1"]


def test_totals(read):
    with pytest.warns(bh.BetahatWarning, match="totals"):
        assert_frame_equal(read(CLEAN + "Total,1233.75,5050,\n"), TABLE)
    with pytest.warns(bh.BetahatWarning, match="totals"):
        assert read("year,n\n2020,1\n2021,2\n2022,4\nTOTAL,7\n")["year"].dtype == pl.Int64
    for text in (CLEAN + "Total,1,1,\n", "a,b\n1,2\n3,4\n5,6\n7,8\n16,20\n"):
        with pytest.raises(bh.DataError, match="skip_footer=1"):
            read(text)
        assert [read(text, skip_footer=rows).height for rows in (0, 1)] == [5, 4]


def test_totals_at_the_top_or_in_several_rows(read):
    with pytest.warns(bh.BetahatWarning, match="first row"):
        assert_frame_equal(read(CLEAN.replace("\n", "\nTotal,1233.75,5050,\n", 1)), TABLE)
    with pytest.raises(bh.DataError, match=r"'Total' and 'Mean'.*skip_footer=2"):
        read(CLEAN + "Total,1233.75,5050,\nMean,411.25,1262.5,\n")


def test_data_that_only_resemble_totals_or_units(read):
    assert read("firm,year,n\nAda,2001,5\nBee,2003,9\nSum Bank,2002,2\n").height == 3
    with pytest.warns(bh.BetahatWarning, match="row 1 has 'ND'"):
        assert read("id,a,b\ns1,ND,ND\ns2,1,2\ns3,3,4\ns4,5,6\n").height == 4


def test_levels_that_differ_only_in_case(column):
    with pytest.warns(bh.BetahatWarning, match="both 'Male' and 'male'"):
        assert column(["male", "Male", "female"]) == ["male", "Male", "female"]


def test_names_that_look_like_patterns(read):
    table = read("^a$;*\n1,5;2024-01-31\n-9;2024-02-01\n", missing=-9)
    assert table.row(1, named=True) == {"^a$": None, "*": date(2024, 2, 1)}


def test_units_row_and_notes(read):
    with pytest.warns(bh.BetahatWarning, match="kg, pcs"):
        assert_frame_equal(read(CLEAN.replace("\n", "\n,kg,pcs,\n", 1)), TABLE)
    with pytest.warns(bh.BetahatWarning, match="Source"):
        assert_frame_equal(read(CLEAN + "\nSource: the registry\n"), TABLE)
    assert_frame_equal(read(CLEAN + "a,b,c,d,e,f\n", skip_footer=1), TABLE)


def test_ragged_rows(read):
    with pytest.raises(bh.DataError, match="line 3 has 5 cells"):
        read(CLEAN.replace("Ann Lee", "Lee, Ann"))
    with pytest.warns(bh.BetahatWarning, match="line 4"):
        assert read(CLEAN.replace(",5000,TRUE", "")).row(2) == ("None", -2, None, None)


def test_quotes(read):
    table = read('a,b\n5" pipe,1\n"two\nlines",2\n6" pipe,3\n"say ""hi""",4\n')
    assert table["a"].to_list() == ['5" pipe', "two\nlines", '6" pipe', 'say "hi"']
    with pytest.raises(bh.DataError, match="line 3 opens a quote"):
        read('a,b\n1,x\n2,"y\n3,z\n4,w\n')


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "t.csv", "empty"),
        (bytes(range(256)) * 9, "t.csv", "not text"),
        (b"a,b", "t.csv.gz", "gzip"),
        (b"[]", "t.json", "CSV or Parquet"),
        *((b"a,b\n1,2\n", f"t.{e}", "Cannot read") for e in ("parquet", "arrow", "xlsx", "rds")),
        (b"a,b\n1,2\n", "t.dta", "damaged"),
    ],
)
def test_unreadable(read, content, name, message):
    with pytest.raises(bh.DataError, match=message):
        read(content, name)


def test_wrong_path_and_options(read, tmp_path):
    assert read("a,b\n").shape == (0, 2)
    with pytest.raises(bh.DataError, match=r"Did you mean 'table\.csv'"):
        bh.read(tmp_path / "tabel.csv")
    with pytest.raises(bh.DataError, match="folder"):
        bh.read(tmp_path)
    for options in ({"decimal": ";"}, {"separator": "ab"}, {"encoding": "none"}, {"skip": -1}):
        with pytest.raises(bh.OptionError):
            read(CLEAN, **options)


def test_clean_file_imports_nothing_heavy(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN, encoding="utf-8")
    script = "import sys, betahat; betahat.read('t.csv'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"numba", "scipy", "pandas"} & set(modules.split())


@pytest.mark.parametrize("separator", [",", ";", "|", "\t", " ", ", "])
@pytest.mark.parametrize("code", ["007", '"007"'])
def test_late_leading_zero_among_numbers_of_any_length(read, separator, code):
    rows = [f"{at}{separator}{at}{separator}{at}" for at in range(200)]
    text = "\n".join([separator.join("abc"), *rows, separator.join(["0", code, "10"])])
    with pytest.warns(bh.BetahatWarning, match="'b'.*007"):
        assert read(text).row(-1) == (0, "007", 10)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_write_table_escapes_quotes_with_a_backslash(read, separator):
    text = '"size"_"y"\n"1"_"the \\"big\\" one"_1.5\n"2"_"small"_2\n"3"_"small"_4\n'
    assert read(text.replace("_", separator)).rows()[0] == ('the "big" one', 1.5)


def test_backslashes_in_ordinary_csv_are_text(read):
    text = 'path,y\n"C:\\data\\",1\n"D:\\a, b\\",2\nE:\\,3\n'
    assert read(text)["path"].to_list() == ["C:\\data\\", "D:\\a, b\\", "E:\\"]
    text = 'note,y\n"{""a"": ""5\\"" pipe""}",1\nb,2\nc,3\n'
    assert read(text)["note"][0] == '{"a": "5\\" pipe"}'


def test_write_table_with_decimal_commas_and_no_quotes(read):
    assert read("x y\n1 1,5 2\n2 2,25 4\n3 3 7\n4 4 1\n").rows()[:2] == [(1.5, 2), (2.25, 4)]


@pytest.mark.parametrize(
    "lines",
    [
        ["city", "New York", "Rome", "San Jose"],
        ["home town", "Rome", "Oslo", "San Jose", "Bern"],
        ["home town", "New York", "San Jose", "Rome"],
        ["full name", "Ann Lee", "Bo Ek"],
        ["Sepal Length", "a", "b", "c"],
        ["age", "18 to 24", "25 to 34", "35 to 44"],
        ['"city"', '"New York"', '"San Jose"'],
    ],
)
def test_one_column_with_spaces(read, lines):
    name, *values = (line.strip('"') for line in lines)
    assert read("\n".join(lines) + "\n").to_dict(as_series=False) == {name: values}


@pytest.mark.parametrize("label", ["Subtotal", "North Total", "TOTAL"])
def test_subtotal_in_mid_table(read, label):
    with pytest.warns(bh.BetahatWarning, match=f"Row 3 has '{label}' in column 'area'"):
        assert read(f"area,n\nNorth,1\nNorth,2\n{label},3\nSouth,4\nSouth,5\n").height == 5


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_one_column_keeps_its_last_missing_values(read, ending):
    assert read("x\n1\n2\nNA\nNA\n\n".replace("\n", ending))["x"].to_list() == [1, 2, None, None]
    assert read("x\n1\n2\nend\n\n".replace("\n", ending), skip_footer=1)["x"].to_list() == [1, 2]


def test_one_column_of_one_row(read):
    assert [read(f"x\n{cell}\n").item() for cell in ("NA", "New York", "1,5")] == [
        None,
        "New York",
        1.5,
    ]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("other", ",;|")
def test_another_separator_in_every_value(read, separator, other):
    place = f"Rome{other} Italy"
    cell = f'"{place}"' if other == separator else place
    text = f"place{separator}who\n" + f"{cell}{separator}it's 'x'\n" * 40
    assert read(text).row(0, named=True) == {"place": place, "who": "it's 'x'"}


def test_one_name_over_two_cells(read):
    text = "place\nRome, Italy\nOslo, Norway\n"
    with pytest.raises(bh.DataError, match=r"one name.*separator=';'"):
        read(text)
    assert read(text, separator=";").row(0) == ("Rome, Italy",)
    assert read('"x"\n1,5\n2,5\n')["x"].to_list() == [1.5, 2.5]
    assert read('"x"\n"1" 1.5\n"2" 2.5\n')["x"].to_list() == [1.5, 2.5]


def test_late_thousands_point_among_decimal_commas(read):
    text = "day;a\n" + "31.01.2024;1,5\n" * 200
    for end in ("", "\n"):
        assert read(text + "31.01.2024;1.234" + end)["a"][-1] == 1234


def test_points_in_dates_do_not_settle_the_decimal_mark(read):
    with pytest.raises(bh.DataError, match="decimal="):
        read("day;n\n31.01.2024;1.234\n01.02.2024;5.000\n")


@pytest.mark.parametrize("separator", ",;")
def test_a_late_decimal_leaves_other_whole_numbers_exact(read, separator):
    text = "a,b,c,d\n" + "1,2,3,0.5\n" * 200 + "1.5,9007199254740993,NA,0.5\n"
    table = read(text if separator == "," else text.replace(",", ";").replace(".", ","))
    assert table.row(-1) == (1.5, 9007199254740993, None, 0.5)
    assert table.dtypes == [pl.Float64, pl.Int64, pl.Int64, pl.Float64]


def test_late_missing_value_keeps_the_type(read):
    table = read("a,b\n" + "1,2.5\n" * 200_000 + "NA,?\n")
    assert (table.row(-1), table.dtypes) == ((None, None), [pl.Int64, pl.Float64])


@pytest.mark.parametrize(("word", "encoding"), [("Москва", "cp1251"), ("北京市", "gbk")])
def test_another_alphabet_is_not_garbled_in_silence(word, encoding, tmp_path):
    file = tmp_path / "cities.csv"
    file.write_bytes(f"city,size\n{word},1\nRome,2\n".encode(encoding))
    with pytest.warns(bh.BetahatWarning, match="name its encoding"):
        bh.read(file)
    assert bh.read(file, encoding=encoding)["city"][0] == word


def test_a_column_is_typed_by_its_own_cells(read):
    table = read('picks,price,sales\n"1,2",1.299,"1,200"\n3,1.349,950\n"2,4",1.415,"12,500"\n')
    assert table.row(0) == (1.2, 1.299, 1200)
    with pytest.raises(bh.DataError, match=r"1\.299 in column 'b'"):
        read("a;b\n0.5;1.299\n0.25;1.349\n")


def test_an_ambiguous_number_stops_only_a_model_that_uses_it(tmp_path):
    (path := tmp_path / "t.csv").write_text("y;x;z\n1;1;1.234\n2;3;2.345\n4;4;3.456\n3;7;1\n")
    assert bh.lm("y ~ x", path).augment()["z"][0] == "1.234"
    with pytest.raises(bh.DataError, match="decimal="):
        bh.lm("y ~ z", path)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "1-", "2+", "2", "2-", "3"],
        ["1", "1-", "2", "2-"],
        ["12%", "15%", "20%", "0.3"],
        ["1,5", "2,5", "(3)", "1.000,5", "<5"],
        ["18446744073709551615", "18446744073709551614"],
    ],
)
def test_text_that_no_one_rule_fits_stays_as_typed(column, cells):
    with collect_warnings():
        assert column(cells) == cells


@pytest.mark.parametrize("spelling", ["%m/%d/%y", "%d-%b-%y"])
def test_the_century_is_not_guessed(read, column, spelling):
    days = [date(1955, 1, 15), date(1999, 12, 25), date(2003, 7, 4)]
    cells = [day.strftime(spelling) for day in days]
    with pytest.warns(bh.BetahatWarning, match="century="):
        assert column(cells) == cells
    with pytest.raises(bh.DataError, match="century="):
        bh.lm("y ~ born", {"y": [1, 2, 4], "born": cells})
    assert column(cells, century=1950) == days
    assert column(cells, century=1900)[2] == date(1903, 7, 4)


def test_a_short_year_may_come_first(column):
    with pytest.warns(bh.BetahatWarning, match="day_first="):
        assert column(["24/01/31", "24/02/15"], century=2000) == ["24/01/31", "24/02/15"]


def test_quotes_that_swallow_rows(read):
    text = 'n\ttext\tx\n1\t"big\t3\n2\tplain\t4\n3\t12"\t5\n4\tlast\t6\n'
    with pytest.raises(bh.DataError, match=r"row 1 .*quote=False"):
        read(text)
    assert read(text, quote=False)["text"].to_list() == ['"big', "plain", '12"', "last"]
    assert read(text, quote=True)["x"].to_list() == [5, 6]
    with pytest.raises(bh.DataError, match="quote=False"):
        read(text.replace('12"', "12"))


@pytest.mark.parametrize(
    "text",
    [
        "name    x     y\nA_B    0.49  2\nC      10.5  3\n",
        "  name x y\n  A_B \t0.49   2  \n\n  C 10.5 3\n",
        'name  x  y\n"A_B"  0.49  2\n"C"  10.5  3\n',
    ],
)
def test_columns_aligned_with_spaces(read, text):
    assert read(text, separator=" " if "\t" in text else None).rows() == [
        ("A_B", 0.49, 2),
        ("C", 10.5, 3),
    ]


def test_aligned_numbers_before_a_tab(read):
    text = '18.0   8   307.0\t"red car"\n25.0   4   98.00\t"blue van"\n'
    assert read(text, header=False).row(1) == (25, 4, 98, "blue van")


def test_a_first_row_of_words_that_recur_may_be_data(read):
    text = "low,no,good\nhigh,yes,good\nlow,yes,bad\nmid,no,bad\n"
    with pytest.raises(bh.DataError, match="header=False"):
        read(text)
    assert read(text, header=False).height == 4


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_empty_rows_on_request(read, ending):
    text = "x,z\n1,2\n,\n\n5,3\n".replace("\n", ending)
    assert read(text, keep_empty_rows=True).rows() == [(1, 2), (None, None), (5, 3)]
    assert read(text).height == 2


def test_auto_matches_a_name_and_leaves_its_type_open(read):
    with pytest.warns(bh.BetahatWarning, match="spelt otherwise"):
        table = read("Order Date,n\n2024-01-31,1\n", types={"order_date": "auto"})
    assert table["order_date"][0] == date(2024, 1, 31)


@pytest.mark.parametrize(("typed", "read"), [(" last ", "last"), ("NA", None), ("e\u0301", "é")])
def test_one_untidy_cell_is_found_at_the_end_of_a_long_column_of_distinct_texts(
    tmp_path, typed, read
):
    names = [f"k{row}" for row in range(100_000)]
    path = tmp_path / "long.csv"
    path.write_text("id,x\n" + "".join(f"{n},1\n" for n in [*names, typed]), encoding="utf-8")
    assert bh.read(path)["id"].to_list() == [*names, read]
