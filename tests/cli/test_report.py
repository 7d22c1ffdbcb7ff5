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
            drawing = ElementTree.fromstring(base64.b64decode(picture))
            assert drawing.tag.endswith("svg")
            self.texts.setdefault("svg", []).extend(drawing.itertext())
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


def test_importance_is_held_out_and_by_the_ranking_score(tmp_path):
    """A deep tree leans on noise in its own rows."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 600))
    table = {"x": x, "noise": noise, "y": x + rng.normal(size=600)}
    deep = bh.Tree("y ~ .", cp=0, min_leaf=1)
    bh.compare({"deep": deep}, table, 5, metric="mae").report(tmp_path / "r.html")
    report = Report(tmp_path / "r.html")
    assert "depend most on x." in report.findings
    bh.compare({"forest": bh.Forest("y ~ .", trees=20)}, table, 3).report(tmp_path / "f.html")
    assert "importance" not in Report(tmp_path / "f.html").texts["pre"][0].lower()
    assert {"Rise in mae when it is shuffled", "On held-out rows"} <= set(report.texts["svg"])


@pytest.mark.parametrize("folds", ["loo", "--time"])
def test_importance_under_other_folds(betahat, folds):
    bh.dataset("Boston").head(60).with_row_index("at").write_csv("t.csv")
    flags = ["--time", "at"] if folds == "--time" else ["--cv", folds]
    assert betahat("fit", "t.csv", "medv ~ rm + age", *flags, "--report", "r.html").status == 0
    report = Report("r.html")
    assert "depend most on rm" in report.findings
    assert report.run_code()["fit"].training.time == ("at" if folds == "--time" else None)


@pytest.mark.parametrize(("rare", "common"), [("yes", "no"), ("fraud", "honest")])
def test_a_rare_class_leads_with_ranking_and_calibration(tmp_path, rare, common):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = np.where(rng.random(2000) < 1 / (1 + np.exp(4 - 1.5 * x)), rare, common)
    result = bh.compare({"glm": bh.GLM("y ~ x", family="binomial")}, {"x": x, "y": y}, 5)
    result.report(tmp_path / "r.html")
    report = Report(tmp_path / "r.html")
    assert report.texts["h1"][0].endswith(f"AUC of {result.table['auc'][0]:.3f}")
    ranking, calibration, accuracy = report.texts["li"][:3]
    assert f"rare class {rare}" in ranking and calibration.startswith("Calibration")
    assert accuracy.startswith("Accuracy says little")
    assert report.pictures.index("Calibration") < report.pictures.index("Confusion table")


def test_a_rare_class_without_probabilities(betahat):
    x = np.random.default_rng(0).normal(size=300)
    pl.DataFrame({"x": x, "y": np.where(x > 1.3, "yes", "no")}).write_csv("t.csv")
    betahat("fit", "t.csv", "y ~ x", "--model", "perceptron", "--report", "r.html")
    assert "of the rows of the rare class yes" in Report("r.html").texts["li"][0]


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "t.csv", "y ~ ."],
        ["fit", "t.csv", "y ~ .", "--model", "tree"],
        ["compare", "t.csv", "y ~ .", "--folds", 3],
        ["explore", "t.csv"],
    ],
)
def test_no_cell_of_free_text_is_quoted(betahat, arguments):
    rng = np.random.default_rng(0)
    who = np.r_[np.arange(12), rng.integers(12, 18, 108)]
    remark = [f"Secret {number}, call back" for number in who]
    table = {"remark": remark, "zone": ["north", "south"] * 60, "y": who + rng.normal(size=120)}
    pl.DataFrame(table).write_csv("t.csv")
    assert betahat(*arguments, "--report", "r.html").status == 0
    text = " ".join(text for texts in Report("r.html").texts.values() for text in texts)
    assert "remark" in text and "Secret" not in text


def test_an_exposure_is_no_driver_and_the_baseline_knows_it(betahat):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=300), rng.uniform(0.1, 9, 300)
    pl.DataFrame({"claims": rng.poisson(3 * years), "x": x, "years": years}).write_csv("t.csv")
    formula = "claims ~ x + offset(log(years))"
    betahat("fit", "t.csv", formula, "--set", "family=poisson", "--report", "r.html")
    findings = Report("r.html").findings
    assert "does not clearly predict" in findings and "years" not in findings
