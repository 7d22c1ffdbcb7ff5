"""Regression tables: their numbers, their options, and names that stay text in each format."""

import shutil
import subprocess
from xml.etree import ElementTree

import docx
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import assert_close

import betahat as bh

CARS = bh.dataset("Cars93")
SHORT = bh.lm("Price ~ Weight", CARS)
LONG = bh.lm("Price ~ Weight + Horsepower + DriveTrain", CARS).with_vcov("~ Manufacturer")
LOGIT = bh.glm("Origin ~ Horsepower + Width", CARS, family="binomial")
MODELS = {"Short": SHORT, "Long": LONG}
AWKWARD = r"[a_b] <i>50%</i> & $x^2$ | *#1* \input{β} `~`"


def rows_of(table):
    """By label: the cells of a row, and of the one beneath it."""
    rows = table.table.rows()
    return {row[0]: (row[1:], below[1:]) for row, below in zip(rows, [*rows[1:], ()], strict=True)}


def test_cells_are_the_fits_numbers():
    table = bh.regression_table(MODELS)
    rows, tidy = rows_of(table), LONG.tidy().row(2, named=True)
    assert table.table.columns == ["term", "Short", "Long"] and tidy["p_value"] < 0.001
    assert rows["Horsepower"] == (
        ("", f"{tidy['estimate']:.3f}***"),
        ("", f"({tidy['std_error']:.3f})"),
    )
    assert rows["Std. errors"] == (("classical", "clustered"), ("", "32"))
    assert rows["Observations"] == (
        ("93", "93"),
        (f"{SHORT.r_squared:.3f}", f"{LONG.r_squared:.3f}"),
    )
    assert_close(table.tidy()["std_error"][2:], LONG.tidy()["std_error"])


def test_a_small_number_is_not_shown_as_zero():
    fit = bh.lm("Price ~ I(1000 * Weight)", CARS)
    assert rows_of(bh.regression_table(fit))["I(1000 * Weight)"] == (
        ("1.1e-05***",),
        ("(1.3e-06)",),
    )


def test_odds_ratios():
    ratio = LOGIT.tidy("wald", 0.9, exponentiate=True).row(2, named=True)
    models, options = {"lm": SHORT, "logit": LOGIT}, {"exponentiate": "logit", "stars": False}
    table = bh.regression_table(models, statistic="conf_int", level=0.9, **options)
    limits = f"[{ratio['conf_low']:.3f}, {ratio['conf_high']:.3f}]"
    assert rows_of(table)["Width"] == (("", f"{ratio['estimate']:.3f}"), ("", limits))
    assert "Odds ratios in logit." in str(table) and "*" not in str(table)
    error = rows_of(bh.regression_table(models, **options))["Width"][1][1]
    assert error == f"({ratio['estimate'] * ratio['std_error']:.3f})"


def test_choosing_and_naming_rows():
    plain = {"statistic": None, "fit_statistics": "sigma"}
    names = {"Weight": "Mass", "sigma": "Spread"}
    table = bh.regression_table(
        [SHORT, LONG], omit=["DriveTrain", "(Intercept)"], rename=names, **plain
    )
    labels = table.table["term"].to_list()
    assert labels == ["Mass", "Horsepower", "Std. errors", "Clusters: Manufacturer", "Spread"]
    kept = bh.regression_table(LONG, keep=["DriveTrain", "Weight"]).tidy()["term"]
    assert kept.to_list() == ["DriveTrainFront", "DriveTrainRear", "Weight"]


def test_classes_wrappers_and_models_without_errors():
    models = {
        "classes": bh.multinom("DriveTrain ~ Weight", CARS),
        "piped": bh.Pipeline(bh.Impute(), SHORT.spec).fit(CARS),
        "lasso": bh.cv_glmnet("Price ~ Weight + Horsepower", CARS),
        "twice": bh.lm("Price ~ Weight + I(2 * Weight)", CARS),
    }
    rows = rows_of(table := bh.regression_table(models))
    assert table.table.columns[1:4] == ["classes: Front", "classes: Rear", "piped"]
    assert rows["Weight"][0][2] == rows["Weight"][0][4] == "0.011***"
    assert "*" not in rows["Weight"][0][3] and rows["I(2 * Weight)"][0][4] == "aliased"
    assert rows["Response"][0][1:3] == ("DriveTrain", "Price")


@pytest.fixture
def awkward():
    options = {"rename": {"Weight": AWKWARD}, "title": AWKWARD, "notes": AWKWARD}
    return bh.regression_table({AWKWARD: SHORT, "two\nlines\x07": LONG}, **options)


def test_names_stay_text(awkward, tmp_path):
    for ending in ("txt", "md", "HTML", "docx"):
        awkward.save(tmp_path / f"table.{ending}")
    assert (tmp_path / "table.txt").read_text(encoding="utf-8").count(AWKWARD) == 4
    assert list(ElementTree.parse(tmp_path / "table.HTML").getroot().itertext()).count(AWKWARD) == 4
    escaped = r"\[a\_b\] \<i\>50%\</i\> \& \$x\^2\$ \| \*\#1\* \\input\{β} \`\~\`"
    assert (tmp_path / "table.md").read_text(encoding="utf-8").count(escaped) == 4
    document = docx.Document(tmp_path / "table.docx")
    header, *cells = (tuple(cell.text for cell in row.cells) for row in document.tables[0].rows)
    assert cells == awkward.table.rows() and header == ("", AWKWARD, r"two lines\x07")
    assert document.paragraphs[0].text == document.paragraphs[-1].text == AWKWARD


def test_names_stay_text_in_latex(awkward):
    latex = awkward.to_latex()
    assert latex.isascii() and r"\input" not in latex and "\n{}[a\\_b]" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    awkward.save(tmp_path / "table.tex")
    paper = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({}, {}, "at least one"),
        ({"spec": SHORT.spec}, {}, "must be a fitted model"),
        (MODELS, {"omit": "weight"}, "Did you mean 'Weight'"),
        (MODELS, {"rename": {"Wheel": "a"}}, "no model has"),
        (MODELS, {"rename": {"Weight": "Horsepower"}}, "two terms of 'Long'"),
        (MODELS, {"exponentiate": True}, "not logarithms of ratios"),
        (MODELS, {"stars": [5]}, "stars"),
    ],
)
def test_bad_options(models, options, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.regression_table(models, **options)


def test_an_unknown_ending_leaves_the_file(tmp_path):
    (path := tmp_path / "cars.csv").write_text("data")
    with pytest.raises(bh.OptionError, match="docx"):
        bh.regression_table(MODELS).save(path)
    assert path.read_text() == "data"


def test_plots_of_several_models_and_of_odds_ratios():
    ax = Figure().add_subplot()
    bh.regression_table(MODELS).plot(ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(MODELS)
    assert_close(ax.lines[1].get_xdata(), LONG.estimates[1:])
    ends = np.array(ax.collections[1].get_segments())[:, :, 0]
    assert_close(ends, LONG.tidy(conf_int=True)[1:, -2:].to_numpy())
    for result, options in (
        (LOGIT, {"exponentiate": True}),
        (bh.regression_table(LOGIT, exponentiate=True), {}),
    ):
        result.plot("coefficients", ax=(ax := Figure().add_subplot()), **options)
        assert ax.get_xscale() == "log" and ax.get_title("left") == "Odds ratios"
        assert_close(ax.lines[0].get_xdata(), np.exp(LOGIT.estimates[1:]))


def test_a_factors_new_name_labels_its_levels():
    fit = bh.lm("Price ~ 0 + DriveTrain", bh.dataset("Cars93"))
    table = bh.regression_table(fit, rename={"DriveTrain": "Drive", "DriveTrain4WD": "All wheels"})
    assert table.tidy()["term"].to_list() == ["All wheels", "Drive: Front", "Drive: Rear"]
