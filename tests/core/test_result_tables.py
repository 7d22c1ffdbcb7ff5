"""A result's tables print whole, and are polars frames in every other way."""

import os
import pickle

import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient
from polars.testing import assert_frame_equal

import betahat as bh

BOSTON = bh.dataset("Boston")
FIT = bh.lm("medv ~ .", BOSTON)
SMALL, LARGE = "medv ~ lstat + rm + ptratio + dis + nox", "medv ~ lstat + rm + ptratio + dis * nox"
SPEC = bh.LM("medv ~ .")
TABLES = {
    "tidy": lambda: FIT.tidy(conf_int=True),
    "sorted": lambda: FIT.tidy().sort("p_value").filter(pl.col("p_value") < 0.5).drop("statistic"),
    "glance": FIT.glance,
    "property": lambda: FIT.vcov_table,
    "anova": lambda: bh.anova(bh.lm(SMALL, BOSTON), bh.lm(LARGE, BOSTON)),
    "vif": lambda: bh.vif(FIT),
    "tukey": lambda: bh.tukey(bh.lm("Price ~ Type", bh.dataset("Cars93"))),
    "skim": lambda: bh.skim(BOSTON),
    "cov": lambda: bh.cov(BOSTON),
    "effects": lambda: bh.marginal_effects(FIT).table,
    "hypotheses": lambda: bh.linear_hypothesis(FIT, BOSTON.columns[:12]).table,
    "calibration": lambda: bh.calibration(BOSTON["chas"], BOSTON["nox"], bins=12).table,
    "learning": lambda: bh.learning_curve(SPEC, BOSTON, range(100, 400, 25)).table,
    "comparison": lambda: bh.compare({"all": SPEC, "few": bh.LM(SMALL)}, BOSTON).table,
    "lists": lambda: bh.best_subset("medv ~ .", BOSTON).steps,
}


@pytest.mark.parametrize("name", TABLES)
def test_nothing_is_left_out(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "130")
    table = TABLES[name]()
    assert "…" not in repr(table) and "hellip" not in table._repr_html_()
    assert "…" not in table._repr_html_()
    assert all(column in str(table) for column in table.columns)
    assert max(map(len, str(table).splitlines())) <= 130


def test_a_notebook_shows_results_whole_and_other_frames_as_before():
    cells = [
        "import betahat as bh; boston = bh.dataset('Boston'); bh.lm('medv ~ .', boston).tidy()",
        f"bh.anova(bh.lm({SMALL!r}, boston), bh.lm({LARGE!r}, boston))",
        "boston.head(14)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3").execute()
    tidy, anova, own = (cell.outputs[-1]["data"] for cell in notebook.cells)
    for form in ("text/plain", "text/html"):
        assert all(term in tidy[form] for term in FIT.coef)
        assert SMALL in anova[form]
    assert "…" in own["text/plain"] and "&hellip;" in own["text/html"]


def test_the_callers_settings_rule_and_stay():
    before = dict(os.environ), str(BOSTON)
    str(FIT.tidy()), FIT.tidy()._repr_html_()
    assert (dict(os.environ), str(BOSTON)) == before
    with pl.Config(tbl_rows=4, tbl_formatting="MARKDOWN"):
        assert str(FIT.vcov_table).count("\n|") == 4 + 5
        assert os.environ["POLARS_FMT_MAX_ROWS"] == "4"


def test_a_huge_table_is_shortened(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    assert len(str(FIT.diagnostics()).splitlines()) < 20
    wide = bh.cov(bh.dataset("NCI60")[:, :80])
    assert len(str(wide).splitlines()) < 40 and wide._repr_html_().count("<tr>") < 20


def test_it_is_a_polars_frame():
    table = FIT.tidy()
    plain = pickle.loads(pickle.dumps(table))
    assert type(plain) is pl.DataFrame and isinstance(table, pl.DataFrame)
    assert_frame_equal(plain, table)
    assert pl.concat([plain, table]).height == 28 and plain.join(table, "term").height == 14
    assert bh.lm("estimate ~ std_error", table).nobs == 14
    assert type(FIT.augment()) is type(FIT.predict(interval="confidence")) is pl.DataFrame


def test_names_stay_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    table = bh.cov({"<b>": [1, 2, 4], "*": [1, 3, 2], "^.*$": [3, 1, 1]})
    assert "<b>" not in table._repr_html_()
    assert all(name in str(table) for name in table.columns)
