import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import betahat as bh


def test_compare_save_predict(betahat):
    bh.dataset("Boston").head(90).select("medv", "rm", "lstat").write_csv("my.csv")
    done = betahat("compare", "my.csv", "medv ~ .", "--folds", 3, "--save", "best.bh", "--json")
    ranking, *_ = json.loads(done.out)["comparison"].values()
    assert ranking[-1]["model"] == "null" and len(ranking) > 5
    predictions = betahat("predict", "best.bh", "my.csv").table["prediction"]
    np.testing.assert_allclose(predictions, bh.load("best.bh").predict("my.csv"))


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["boston", "medv ~ lstat"], "34.55384"),
        (["biopsy", "class ~ . - ID", "--cv", "10"], "10-fold cross-validation of class"),
        (["biopsy", "class ~ V1 + V2", "--model", "step"], "binomial"),
        (["iris", "Species ~ Sepal.Length"], "Multinom("),
        (["Boston", "rad ~ tax", "--set", "family=poisson"], "family='poisson'"),
        (["iris", "Species ~ .", "--model", "knn", "--tune", "--seed", "3"], "Tuned("),
        (["Boston", "medv ~ .", "--model", "glmnet", "--set", "lambdas=2,1"], "(2.0, 1.0)"),
        (["Boston", "medv ~ rm", "--model", "tree", "--set", "max-depth=1"], "max_depth=1"),
    ],
)
def test_fit(betahat, arguments, printed):
    done = betahat("fit", *arguments)
    assert (done.status, done.err) == (0, "")
    assert printed in done.out


def test_json_is_strict_and_folds_stay_out_of_the_model(betahat):
    Path("t.csv").write_text(
        "y,x,copy,part\n" + "".join(f"{i * i},{i},{i},{i % 3}\n" for i in range(9))
    )
    done = betahat("fit", "t.csv", "y ~ .", "--cv", "part", "--json")
    terms = json.loads(done.out, parse_constant=pytest.fail)["fit"]["tidy"]
    assert [row["term"] for row in terms] == ["(Intercept)", "x", "copy"]
    assert [row["estimate"] for row in terms[1:]] == [pytest.approx(8), None]


def test_explore(betahat):
    assert "Petal.Length and Petal.Width" in betahat("explore", "iris").out
    bh.dataset("iris").write_csv("t.csv")
    assert betahat("explore", "t.csv").err == ""
    tables = json.loads(betahat("explore", "USArrests", "--json").out)["exploration"]
    assert tables["components"][0]["eigenvalue"] == pytest.approx(2.4802416)


def test_pca_of_a_glob(betahat):
    for at, part in enumerate(bh.dataset("USArrests").iter_slices(30)):
        part.write_parquet(f"part{at}.parquet")
    done = betahat("pca", "part*.parquet", "--set", "components=2", "--save", "p.bh")
    assert (done.status, done.err) == (0, "")
    assert bh.load("p.bh").eigenvalues["eigenvalue"][0] == pytest.approx(2.4802416)
    assert "pca" in json.loads(betahat("pca", "Boston", "--set", "columns=rm,age", "--json").out)


def test_read_options_are_named_as_they_are_typed(betahat):
    Path("t.csv").write_text("3.5,1\n1.5,2\n2.5,4\n-99,5\n")
    assert "--read header=False" in betahat("fit", "t.csv", "V1 ~ V2").err
    done = betahat("fit", "t.csv", "V1 ~ V2", "--read", "header=False", "--read", "missing=-99")
    assert "1 row dropped" in done.out


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ factor(g)"])
@pytest.mark.parametrize(
    ("levels", "typed"),
    [
        (["007", "7", "x"], ["007", "7"]),
        (["TRUE", "FALSE", "maybe"], ["TRUE", "false"]),
        (["1.50", "2", "x"], ["1.50", "2.0"]),
        (["NA", "ZA", "x"], ["NA", "ZA"]),
        (["01/02/2024", " a", "x"], ["01/02/2024", " a"]),
        ([True, False, False], ["true", "FALSE"]),
    ],
)
def test_predict_matches_levels_as_trained(betahat, formula, levels, typed):
    bh.lm(formula, {"g": levels * 2, "y": [0, 1, 1, 2, 3, 3]}).save("m.bh")
    Path("new.csv").write_text(f"id,g\n01,{typed[0]}\n02,{typed[1]}\n03,\n")
    done = betahat("predict", "m.bh", "new.csv", "--keep", "id")
    assert done.out.splitlines()[::3] == ["id,prediction", "03,NA"]
    assert done.table["prediction"].to_list()[:2] == pytest.approx([1, 2])


def test_predict_outputs(betahat):
    bh.lm("medv ~ lstat", bh.dataset("Boston")).save("m.bh")
    Path("new.csv").write_text("lstat\n05\n")
    row = betahat("predict", "m.bh", "new.csv", "--set", "interval=prediction").table.row(
        0, named=True
    )
    assert row == pytest.approx({"prediction": 29.80359, "lower": 17.565675, "upper": 42.04151})
    expected = [{"prediction": pytest.approx(29.80359)}]
    assert json.loads(betahat("predict", "m.bh", "new.csv", "--json").out) == expected
    for name in ("p.CSV", "p.tsv", "p.parquet"):
        assert betahat("predict", "m.bh", "new.csv", "--out", name) == (0, "", "")
        assert bh.read(name).rows(named=True) == expected


def test_parquet_glob(betahat):
    table = bh.dataset("Smarket")
    for at, part in enumerate(table.iter_slices(700)):
        part.write_parquet(f"part{at}.parquet")
    done = betahat("fit", "part*.parquet", "Direction ~ Lag1", "--save", "m.bh")
    assert "binomial" in done.out
    expected = bh.glm("Direction ~ Lag1", table, family="binomial").predict()
    written = betahat("predict", "m.bh", "part*.parquet", "--keep", "Year").table
    np.testing.assert_allclose(written["prob_Up"], expected, rtol=1e-6)
    assert written["Year"].equals(table["Year"])
    assert (
        "is an input" in betahat("predict", "m.bh", "part*.parquet", "--out", "part1.parquet").err
    )


def test_text_is_never_run(betahat):
    classes = ["=1+1", "@cmd", "-2+3", "-1", "+", "\x1b[31m[red]"]
    table = {"x": np.repeat(range(6), 3), "y": np.repeat(classes, 3).tolist()}
    pl.DataFrame(table).write_csv("t.csv")
    done = betahat(
        "fit", "t.csv", "y ~ x", "--model", "tree", "--set", "min_leaf=1", "--save", "m.bh"
    )
    assert "\x1b" not in done.out and "[red]" in done.out
    written = betahat("predict", "m.bh", "t.csv", "--type", "class").out.splitlines()[1::3]
    assert written[:5] == ["'=1+1", "'@cmd", "'-2+3", "-1", "+"]
    assert "'=1+1" in betahat("predict", "m.bh", "t.csv", "--type", "prob").out.splitlines()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "Bostn", "y ~ x"], "Did you mean 'Boston'"),
        (["fit", "none.csv", "y ~ x"], "no file 'none.csv'"),
        (["fit", "t.csv", "y ~ xx"], "Did you mean 'x'"),
        (["fit", "t.csv"], "required: FORMULA"),
        (["fit", "t.csv", "y ~ x", "--seed", "one"], "--seed"),
        (["fit", "t.csv", "y ~ x", "--model", "forrest"], "Did you mean 'forest'"),
        (["fit", "t.csv", "y ~ x", "--set", "tol"], "OPTION=VALUE"),
        (["fit", "t.csv", "y ~ x", "--set", "trees=3"], "no option 'trees'"),
        (["fit", "t.csv", "y ~ x", "--read", "heder=false"], "Did you mean 'header'"),
        (["fit", "t.csv", "y ~ x", "--save", "./t.csv"], "is an input"),
        (["fit", "t.csv", "y ~ x", "--save", "a", "--report", "a"], "two outputs"),
        (["compare", "t.csv", "y ~ x", "--report", "no/r.html"], "no folder"),
        (["explore", "t.csv", "--report", "link.html"], "is an input"),
        (["predict", "t.csv", "t.csv"], "not a betahat model"),
        (["predict", "m.bh", "iris"], "no column 'x'"),
        (["predict", "m.bh", "t.csv", "--out", "m.bh"], "is an input"),
        (["predict", "m.bh", "t.csv", "--out", "p.xlsx"], "--out writes"),
        (["predict", "m.bh", "t.csv", "--type", "prob", "--out", "p.csv"], "cannot predict"),
        (["train"], "no command 'train'"),
        (["compare", "t.csv", "y ~ x", "--fold", "3"], "Did you mean '--folds'"),
        (["fit", "t.csv", "y", "~", "x"], "in quotes"),
        (["fit", "y ~ .", "t.csv"], "data come first"),
        (["fit", "t.csv", "y ~ x", "--family", "poisson"], "--set family=VALUE"),
        (["fit", "iris", "Species ~ .", "--read", "missing=5"], "--read is for one file"),
        (["explore", "t.csv", "--report", "r.pdf"], "writes HTML"),
    ],
)
def test_errors_are_short_and_change_nothing(betahat, arguments, message):
    Path("t.csv").write_text("x,y\n1,2\n2,5\n3,5\n")
    Path("link.html").symlink_to("t.csv")
    bh.lm("y ~ x", "t.csv").save("m.bh")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    status, out, err = betahat(*arguments)
    assert (status, out) == (2, "")
    assert message in err and len(err.splitlines()) <= 2
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_advice_on_dates_can_be_typed_as_it_is_given(betahat):
    Path("t.csv").write_text("y,day\n1,01/02/2024\n2,03/02/2024\n4,05/02/2024\n")
    assert "Read the file with --read day_first=True" in betahat("fit", "t.csv", "y ~ day").err
    assert betahat("fit", "t.csv", "y ~ day", "--read", "day_first=True", "--save", "m").err == ""
    Path("new.csv").write_text("id,y,day\na,0,45325\n")
    assert "--read types='day:date'" in betahat("predict", "m", "new.csv").err
    done = betahat("predict", "m", "new.csv", "--read", "types=day:date", "--keep", "id,y")
    assert done.table.row(0) == ("a", 0, pytest.approx(7 / 3))


def test_help_is_a_command_too(betahat):
    assert betahat("help", "fit") == betahat("fit", "--help")


def test_predict_reads_a_header_spelt_otherwise(betahat):
    cars = bh.dataset("Cars93").select("Price", "Horsepower", "AirBags")
    fit = bh.lm("Price ~ .", cars)
    fit.save("model.bh")
    cars.rename({"Horsepower": "HORSEPOWER", "AirBags": "air bags"}).write_csv("new.csv")
    done = betahat("predict", "model.bh", "new.csv")
    np.testing.assert_allclose(done.table["prediction"], fit.predict())
    assert "HORSEPOWER for Horsepower" in done.err
    twice = cars.rename({"Horsepower": "HORSEPOWER"}).with_columns(horsepower=0)
    twice.write_csv("new.csv")
    assert "no column 'Horsepower'" in betahat("predict", "model.bh", "new.csv").err
