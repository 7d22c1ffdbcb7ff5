"""From a training file to a saved model to a file of new rows."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import betahat as bh


@pytest.fixture
def passengers(betahat):
    rng = np.random.default_rng(0)
    age = rng.normal(size=90)
    table = pl.DataFrame(
        {
            "PassengerId": range(1, 91),
            "ship": "same",
            "name": [f"Name {at}" for at in range(90)],
            "age": age,
            "port": ["a", "b", "c"] * 30,
            "survived": (age + rng.normal(size=90) > 0).astype(int),
        }
    )
    table.write_csv("train.csv")
    Path("test.csv").write_text("PassengerId,age,port\n91,2.5,a\n,,\n93,-2.5,elsewhere\n,,\n")
    return table


def test_fit_classifies_two_numbers_and_names_what_it_leaves_out(betahat, passengers):
    done = betahat("fit", "train.csv", "survived ~ .", "--save", "m.bh")
    assert all(f"'{name}'" in done.out for name in ("PassengerId", "ship", "name"))
    expected = bh.glm("survived ~ age + port", passengers, family="binomial")
    assert bh.load("m.bh").coef == pytest.approx(expected.coef)
    assert "'PassengerId'" in betahat("fit", "train.csv", "survived ~ .", "--json").err


@pytest.mark.parametrize(
    ("flags", "classes"),
    [
        (["--model", "forest"], (0, 1)),
        (["--model", "cv_glmnet"], (0, 1)),
        (["--model", "lm"], None),
        (["--set", "family=poisson"], None),
    ],
)
def test_two_numbers_are_classes_unless_the_model_says_otherwise(
    betahat, passengers, flags, classes
):
    betahat("fit", "train.csv", "survived ~ .", *flags, "--save", "m.bh")
    assert bh.load("m.bh").classes == classes


def test_two_numbers_in_a_stream_are_classes(betahat, passengers):
    passengers.select("age", pl.col("survived") + 1).write_parquet("part1.parquet")
    betahat("fit", "part*.parquet", "survived ~ .", "--save", "m.bh")
    assert bh.load("m.bh").classes == (1, 2)


def test_the_saved_model_is_tuned_by_group(betahat):
    formula = "lifeExp ~ log(pop) + log(gdpPercap) + year"
    flags = ["--model", "knn", "--tune", "--save", "m.bh"]
    chosen = []
    for roles in ([], ["--groups", "country"]):
        betahat("fit", "gapminder", formula, *flags, *roles)
        chosen.append(bh.load("m.bh").best_params["k"])
    assert chosen[0] < chosen[1]


@pytest.mark.parametrize(
    "command",
    [["compare", "--folds", 3], ["fit", "--model", "forest"], ["fit", "--model", "boost"]],
)
def test_every_row_gets_a_class_and_probabilities(betahat, passengers, command):
    betahat(command[0], "train.csv", "survived ~ .", *command[1:], "--save", "m.bh")
    done = betahat("predict", "m.bh", "test.csv", "--keep", "PassengerId")
    assert done.table.columns == ["PassengerId", "prediction", "prob_0", "prob_1"]
    assert [line[:4] for line in done.out.splitlines()[1::2]] == ["91,1", "93,0"]
    np.testing.assert_allclose(done.table["prob_0"] + done.table["prob_1"], [1] * 4)
    assert done.err.count("elsewhere") == 1 and "new_levels=" not in done.err


def test_a_bare_linear_model_takes_new_levels_by_flag(betahat, passengers):
    betahat("fit", "train.csv", "survived ~ .", "--save", "m.bh")
    assert "--new-levels average" in betahat("predict", "m.bh", "test.csv").err
    done = betahat("predict", "m.bh", "test.csv", "--new-levels", "average")
    assert done.table["prediction"].to_list() == [1, None, 0, None] and "elsewhere" in done.err
    done = betahat("predict", "m.bh", "test.csv", "--new-levels", "missing")
    assert done.table["prediction"].to_list() == [1, None, None, None]
    assert "--new-levels must be" in betahat("predict", "m.bh", "test.csv", "--new-levels", "x").err


def test_new_files_are_read_with_the_options_of_training(betahat):
    rows = "".join(f"{x},5;0{x}/02/2024;{2 * x + 1}\n" for x in (1, 2, 3, 5))
    Path("train.csv").write_text(rows + "-99;04/02/2024;7\n")
    options = ["header=false", "missing=-99", "separator=;", "decimal=,", "day_first=true"]
    flags = [word for option in options for word in ("--read", option)]
    betahat("fit", "train.csv", "V3 ~ V1", *flags, "--save", "m.bh")
    Path("new.csv").write_text("1,250;01/03/2024\n-99;02/03/2024\n")
    assert betahat("predict", "m.bh", "new.csv").table.rows() == [(pytest.approx(2.5),), (None,)]
    done = betahat("predict", "m.bh", "new.csv", "--read", "missing=NA")
    assert done.table[1, 0] == pytest.approx(-198)
    pl.DataFrame({"V1": [4, -99]}).write_parquet("new.parquet")
    assert betahat("predict", "m.bh", "new.parquet").table.rows() == [(pytest.approx(8),), (None,)]


def test_a_footer_is_cut_only_where_there_is_one(betahat):
    text = "id,x,y\na,1,2\nb,2,4\nc,4,8\nd,6,12\n"
    Path("train.csv").write_text(text + "Total,13,26\n")
    Path("new.csv").write_text(text)
    betahat("fit", "train.csv", "y ~ x", "--read", "skip_footer=1", "--save", "m.bh")
    for name in ("train.csv", "new.csv"):
        np.testing.assert_allclose(betahat("predict", "m.bh", name).table[:, 0], [2, 4, 8, 12])


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_a_model_of_numbers_refuses_dates(betahat, name):
    bh.lm("y ~ x", {"x": [1, 2, 4], "y": [1, 2, 3]}).save("m.bh")
    Path("new.csv").write_text("x\n2024-01-31\n")
    bh.read("new.csv").write_parquet("new.parquet")
    status, out, err = betahat("predict", "m.bh", name)
    assert (status, out) == (2, "") and "'x' should hold numbers, but has '2024-01-31'" in err


@pytest.mark.parametrize("flags", [[], ["--model", "knn", "--tune"]])
def test_gaps_that_cost_many_rows_point_to_imputation(betahat, passengers, flags):
    sparse = pl.when(pl.col("PassengerId") % 30 == 0).then(pl.col("age") ** 2)
    passengers.with_columns(sparse=sparse).write_csv("train.csv")
    arguments = ["fit", "train.csv", "age ~ sparse + survived", *flags, "--save", "m.bh"]
    assert "87 of 90 rows" in (advice := betahat(*arguments).err) and "--impute" in advice
    assert betahat(*arguments, "--impute").err == "" and bh.load("m.bh").nobs == 90
    assert betahat("predict", "m.bh", "train.csv").table["prediction"].count() == 90


def test_any_model_predicts_in_the_original_units(betahat):
    betahat("fit", "Boston", "log(medv) ~ rm", "--model", "tree", "--save", "m.bh")
    logs = betahat("predict", "m.bh", "Boston").table[:, 0]
    prices = betahat("predict", "m.bh", "Boston", "--set", "scale=original").table[:, 0]
    np.testing.assert_allclose(prices, np.exp(logs))
    betahat("fit", "Boston", "I(medv / rm) ~ age", "--model", "tree", "--save", "m.bh")
    assert "turned back" in betahat("predict", "m.bh", "Boston", "--set", "scale=original").err


def test_a_last_row_of_gaps_is_no_footer_and_a_date_may_be_renamed(betahat):
    rows = "".join(f"r{day},2024-01-{day},{day % 3},{day}\n" for day in range(10, 20))
    Path("train.csv").write_text("id,order_date,x,y\n" + rows)
    betahat("fit", "train.csv", "y ~ order_date + x", "--read", "types=y:number", "--save", "m.bh")
    Path("new.csv").write_text("id,Order Date,x\na,2024-01-21,1\nb,2024-01-22,2\n,,\nlast one,,\n")
    predicted = betahat("predict", "m.bh", "new.csv").table["prediction"].to_list()
    assert predicted == [pytest.approx(21), pytest.approx(22), None, None]


def test_thin_levels_are_encoded_only_if_the_dot_brings_them_in(betahat):
    ticket = np.arange(200) // 4
    y = ticket % 5 + np.sin(range(200))
    pl.DataFrame({"ticket": [f"t{at}" for at in ticket], "y": y}).write_csv("t.csv")
    assert "thin levels of 'ticket'" in betahat("fit", "t.csv", "y ~ .", "--save", "m.bh").out
    assert len(bh.load("m.bh").coef) < 5
    assert betahat("fit", "t.csv", "y ~ . + ticket", "--save", "m.bh").err == ""
    assert len(bh.load("m.bh").coef) == 50


@pytest.mark.parametrize(("every", "nobs"), [(2, 100), (10, 90)])
def test_the_dot_fills_gaps_only_if_they_cost_many_rows(betahat, every, nobs):
    x = [None if at % every == 0 else np.cos(at) for at in range(100)]
    pl.DataFrame({"x": x, "y": np.sin(np.arange(100) ** 2)}).write_csv("t.csv")
    done = betahat("fit", "t.csv", "y ~ .", "--save", "m.bh")
    assert bh.load("m.bh").nobs == nobs and ("Gaps were filled" in done.out) == (nobs == 100)


def test_predictions_of_a_transformed_response_say_so(betahat):
    betahat("fit", "Boston", "log(medv) ~ rm", "--save", "m.bh")
    assert "of log(medv). For medv itself, add --set scale=original" in (
        betahat("predict", "m.bh", "Boston").err
    )
    assert betahat("predict", "m.bh", "Boston", "--set", "scale=original").err == ""


def test_a_file_without_a_header_may_lack_the_response(betahat):
    rows = pl.DataFrame({"a": [1, 2, 4, 7, 3], "g": list("ppqqp"), "b": [5, 3, 8, 1, 1]})
    y = (rows["a"] + 10 * rows["b"] + (rows["g"] == "q")).alias("y")
    files = {"all": rows.clone().insert_column(1, y), "new": rows, "short": rows[:, :2]}
    for name, table in files.items():
        table.write_csv(f"{name}.csv", include_header=False)
    betahat("fit", "all.csv", "V2 ~ V1 + V3 + V4", "--read", "header=false", "--save", "m.bh")
    for name in ("all.csv", "new.csv"):
        table = betahat("predict", "m.bh", name, "--keep", "V3").table
        np.testing.assert_allclose(table["prediction"], y)
        assert table["V3"].to_list() == list("ppqqp")
    assert "2 columns and no header, but training had 4" in (
        betahat("predict", "m.bh", "short.csv").err
    )


@pytest.mark.parametrize("model", ["glm", "tree"])
def test_explain_adds_each_rows_reasons(betahat, passengers, model):
    betahat("fit", "train.csv", "survived ~ age + port", "--model", model, "--save", "m.bh")
    Path("one.csv").write_text("age,port\n2.5,a\n")
    table = betahat("predict", "m.bh", "one.csv", "--explain", "1").table
    effect = bh.shap(bh.load("m.bh"), {"age": 2.5, "port": "a"}).values["age"].item()
    assert table.columns[-3:] == ["reason_1", "value_1", "effect_1"]
    assert table.row(0)[-3:] == ("age", 2.5, pytest.approx(effect))
    Path("new.csv").write_text("age,port\n2.5,elsewhere\n")
    done = betahat("predict", "m.bh", "new.csv", "--explain", "--new-levels", "average")
    assert done.table.height == done.err.count("elsewhere") == 1
    for part in (0, 1):
        passengers[45 * part : 45 * part + 45].write_parquet(f"part{part}.parquet")
    streamed = betahat("predict", "m.bh", "part*.parquet", "--explain").table
    assert streamed.height == 90 and "reason_2" in streamed.columns
    assert "--explain must be" in betahat("predict", "m.bh", "one.csv", "--explain", "0").err
