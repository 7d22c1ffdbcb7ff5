"""Importance and partial dependence, on every kind of supervised fit."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.core.fit import Fit

STREAM = np.random.default_rng(0)
X, Z, NOISE, ERROR = STREAM.normal(size=(4, 600))
G = STREAM.choice(["a", "b", "c"], 600)
Y = 2 * X + Z + (G == "b") + 0.3 * ERROR
TABLE = pl.DataFrame({"x": X, "z": Z, "g": G, "noise": NOISE, "y": Y, "up": Y > 0})
OF_NUMBERS, OF_CLASSES = "y ~ x + z + g + noise", "up ~ x + z + g + noise"
SPECS = [
    bh.LM(OF_NUMBERS),
    bh.Tree(OF_NUMBERS),
    bh.Forest(OF_CLASSES, trees=30),
    bh.Boost(OF_CLASSES, rounds=30),
    bh.GLM(OF_CLASSES, family="binomial"),
    bh.SVM(OF_CLASSES),
    bh.Tuned(bh.KNN(OF_NUMBERS), {"k": [3, 9]}),
    bh.Pipeline(bh.Impute(method="mean"), bh.Forest(OF_NUMBERS, trees=20)),
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: type(spec).__name__)
def test_every_fit_explains_itself(spec):
    fit = spec.fit(TABLE[:400])
    for found in (fit.importance(), fit.importance(TABLE[400:]), fit.importance(data=TABLE[400:])):
        assert found["term"][:2].to_list() == ["x", "z"]
        assert abs(dict(found.rows())["noise"]) < 0.1 * found["importance"][0]
    along = fit.partial_dependence("x", values=[-1, 0, 1])["prediction"]
    assert along[0] < along[1] < along[2]
    both = fit.partial_dependence(["x", "g"], values=[[-1, 1], None])
    assert both.select("x", "g").rows() == [(x, g) for g in "abc" for x in (-1, 1)]
    changed = TABLE[:400].with_columns(x=1.0, g=pl.lit("b"))
    said = fit.predict(changed, "response" if spec.capabilities.probabilities else "class")
    assert both["prediction"][3] == pytest.approx(np.mean(said))


def test_a_linear_effect_has_its_known_importance():
    found = dict(bh.lm(OF_NUMBERS, TABLE).importance().rows())
    assert_close([found["x"], found["z"]], [8 * X.var(), 2 * Z.var()], rtol=0.1)


def test_a_model_that_memorises_noise_owes_it_nothing():
    fit = bh.knn("y ~ noise", TABLE, k=1)
    assert fit.importance(TABLE)["importance"][0] > Y.var()
    assert abs(fit.importance()["importance"][0]) < 0.2 * Y.var()


@pytest.mark.parametrize("spec", [bh.KNN("y ~ badge", k=1), bh.Forest("y ~ badge", trees=20)])
def test_held_out_rows_are_of_other_groups(spec):
    person = np.arange(1000) // 5
    badge, y = np.random.default_rng(1).normal(size=(2, 200))[:, person]
    table = {"person": person, "badge": badge, "y": y + 0.01 * np.sin(np.arange(1000))}
    assert spec.fit(table).importance()["importance"][0] > 1
    assert spec.fit(table, groups="person").importance()["importance"][0] < 0.5


@pytest.mark.parametrize("spec", SPECS[2:5], ids=lambda spec: type(spec).__name__)
def test_a_score_that_should_be_high_counts_by_its_fall(spec):
    found = dict(spec.fit(TABLE).importance(metric="auc").rows())
    assert 0.25 < found["x"] < 0.5
    with pytest.raises(bh.OptionError, match="is for numbers"):
        spec.fit(TABLE).importance(metric="rmse")


def test_trees_shuffle_as_any_model_does():
    table = TABLE.with_columns(z=pl.when(pl.col("x") < 2).then("z"))
    fit = bh.boost(OF_NUMBERS, table, rounds=20)
    ours, general = fit.importance(table), Fit.importance(fit, table)
    assert_close(ours["importance"], general["importance"])


def test_a_wide_table_is_screened():
    assert bh.lm(OF_NUMBERS, TABLE).importance(most_terms=2)["term"].to_list() == ["x", "z"]


def test_a_loaded_fit_needs_rows(tmp_path):
    bh.lm(OF_NUMBERS, TABLE).save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    assert loaded.importance(TABLE)["term"][0] == "x"
    with pytest.raises(bh.DataError, match="data="):
        loaded.importance()


@pytest.mark.parametrize("columns", [[], ["x", "x"], ["x", "z", "g"]])
def test_dependence_is_on_one_column_or_two(columns):
    with pytest.raises(bh.OptionError, match="one column, or on two"):
        bh.lm(OF_NUMBERS, TABLE).partial_dependence(columns)
