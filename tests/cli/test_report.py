import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import betahat as bh

HOSTILE = '<script>alert("$x^$")</script>'


class Report(HTMLParser):
    """The texts under each tag. Reading it checks that it is self-contained."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.pictures, self.tag = {}, [], None
        self.feed(Path(path).read_text(encoding="utf-8"))
        assert not any("url(" in style or "@import" in style for style in self.texts["style"])

    def handle_starttag(self, tag, attributes):
        self.tag, attributes = tag, dict(attributes)
        assert tag not in ("script", "link", "iframe") and "href" not in attributes
        if "src" in attributes:
            picture = attributes["src"].removeprefix("data:image/svg+xml;base64,")
            assert ElementTree.fromstring(base64.b64decode(picture)).tag.endswith("svg")
            self.pictures.append(attributes["alt"])

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.tag, []).append(data)

    @property
    def findings(self):
        return " ".join(self.texts["h1"] + self.texts["li"])

    def run_code(self, **names):
        exec(self.texts["pre"][-1].replace("data = ...", ""), names)
        return names


def test_fit_report(betahat):
    assert betahat("fit", "biopsy", "class ~ V1 + V6", "--cv", 5, "--report", "r.html").status == 0
    report = Report("r.html")
    code = report.run_code()
    accuracy = bh.cv(code["spec"], code["data"], 5).scores["accuracy"]
    for words in ("Logistic regression", f"{accuracy:.1%}", "65.0%", "V6 and V1", "rows 24, 41"):
        assert words in report.findings
    assert {"ROC curve", "Confusion table", "Decision boundary"} <= set(report.pictures)
    assert "folds=5" in report.texts["pre"][-1]


def test_comparison_report_reproduces_and_keeps_text_as_text(tmp_path):
    table = bh.dataset("Boston").select(pl.col("medv").alias(HOSTILE), "rm", "lstat")
    formula = f"`{HOSTILE}` ~ ."
    tuned = bh.Pipeline(bh.Impute(), bh.Tuned(bh.KNN(formula), {"k": [5, 15]}))
    comparison = bh.compare({"LM(": bh.LM(formula), HOSTILE: tuned}, table, 3, seed=4)
    comparison.report(tmp_path / "r.html")
    report = Report(tmp_path / "r.html")
    assert report.findings.startswith(f"{HOSTILE} predicts {HOSTILE} best")
    assert "off by 9.2" in report.findings
    again = report.run_code(data=table)["comparison"]
    assert again.table["rmse"].equals(comparison.table["rmse"])


def test_noise_is_called_noise(tmp_path):
    table = dict(zip("xy", np.random.default_rng(1).normal(size=(2, 60)), strict=True))
    bh.compare("y ~ x", table, 3).report(tmp_path / "r.html")
    assert Report(tmp_path / "r.html").findings.startswith("No model clearly predicts y")


def test_explore_report(betahat):
    assert betahat("explore", "USArrests", "--report", "r.html").status == 0
    report = Report("r.html")
    assert "62% of the variance" in report.findings
    assert {"Correlations", "Correlation circle", "Clusters"} <= set(report.pictures)


@pytest.mark.parametrize(
    ("table", "finding"),
    [
        ({HOSTILE: ["a", None, "b"]}, "need two columns of numbers"),
        ({"id": range(20), "same": [1] * 20}, "id (numbers the rows), same (constant"),
        ({"a": [1, 2], "b": [5, 3]}, "between a and b"),
    ],
)
def test_explore_says_what_it_left_out(tmp_path, table, finding):
    bh.explore(table).report(tmp_path / "r.html")
    assert finding in Report(tmp_path / "r.html").findings
