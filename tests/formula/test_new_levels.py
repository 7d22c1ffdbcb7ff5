"""One rule for a level that training never saw."""

import numpy as np
import polars as pl
import pytest

import betahat as bh

NEW = pl.DataFrame({"x": [0.5, 0.5, 0.5], "g": ["new", "a", "other"], "h": ["u", "v", "far"]})


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, h = rng.choice(list("abc"), 400, p=[0.2, 0.6, 0.2]), rng.choice(list("uv"), 400)
    x = rng.normal(size=400)
    y = x * (g == "c") + 5 * (g == "b") + (h == "u") + rng.normal(size=400) / 4
    return pl.DataFrame({"y": y, "x": x, "g": g, "h": h, "w": rng.integers(0, 4, 400)})


def averaged(predict, data, row, weight=None):
    """The prediction for each combination of training levels, weighted by their shares."""
    grid = pl.DataFrame([row]).with_columns(share=1.0)
    for name in "gh":
        if row[name] not in data[name]:
            totals = data.group_by(name).agg(total=pl.col(weight).sum() if weight else pl.len())
            grid = grid.drop(name).join(totals, how="cross")
            grid = grid.with_columns(pl.col("share") * pl.col("total")).drop("total")
    return np.average(predict(grid), weights=grid["share"])


@pytest.mark.parametrize(
    "spec",
    [
        bh.LM("y ~ x + g + h"),
        bh.LM("y ~ x * g * h"),
        bh.LM('y ~ factor(g, labels = c("A", "B", "C")) + relevel(h, "v")'),
        bh.LM("y ~ 0 + g:h + x:g"),
        bh.LM("y ~ x * C(g, sum) * h"),
        bh.LM("y ~ ordered(g) + h", weights="w"),
        bh.GLM("I(y > 3) ~ x + h + x:g", family="binomial"),
        bh.Glmnet("y ~ x * g + h", lambdas=[0.01]),
        bh.SVM("y ~ x + g + h", kernel="linear"),
        bh.SVM("y ~ x + g + h"),
    ],
    ids=repr,
)
def test_a_new_level_is_the_average_by_training_shares(spec, data, tmp_path):
    spec.fit(data).save(tmp_path / "fit.bh")
    fit = bh.load(tmp_path / "fit.bh")
    kind = "link" if isinstance(spec, bh.GLM) else None
    weight = getattr(spec, "weights", None)
    expected = [
        averaged(lambda rows: fit.predict(rows, kind), data, row, weight) for row in NEW.to_dicts()
    ]
    assert fit.predict(NEW, kind, new_levels="average") == pytest.approx(expected)
    assert np.isnan(fit.predict(NEW, kind, new_levels="missing")).tolist() == [True, False, True]
    with pytest.raises(bh.DataError, match=r"'(new|far)'.*new_levels="):
        fit.predict(NEW, new_levels="error")


def test_intervals_and_augment_follow_the_rule(data):
    fit = bh.lm("y ~ g", data)
    found = fit.predict(NEW, interval="confidence", new_levels="average").row(0)
    assert found[0] == pytest.approx(data["y"].mean())
    assert found[2] - found[0] == pytest.approx(1.9659 * fit.sigma / 20, rel=1e-4)
    rows = fit.augment(NEW.with_columns(y=0.0), new_levels="average")
    assert rows["fitted"][0] == pytest.approx(found[0]) == -rows["resid"][0]


def test_only_a_bare_model_refuses_and_saving_keeps_another_default(data, tmp_path):
    fit = bh.lm("y ~ g", data)
    with pytest.raises(bh.DataError, match="new_levels="):
        fit.predict(NEW)
    fit.with_new_levels("average").save(tmp_path / "fit.bh")
    tuned = bh.Tuned(bh.LM("y ~ g"), {"formula": ["y ~ g", "y ~ 1"]}).fit(data)
    for lenient in (bh.load(tmp_path / "fit.bh"), tuned):
        with pytest.warns(bh.BetahatWarning, match=r"'g' in 2 rows \('new', 'other'\)") as caught:
            assert lenient.predict(NEW)[0] == pytest.approx(data["y"].mean())
        assert len(caught) == 1


def test_a_stream_warns_once_with_the_whole_count(data, tmp_path):
    for part in range(3):
        NEW[part:].write_parquet(tmp_path / f"{part}.parquet")
    fit = bh.lm("y ~ g", data.lazy(), weights="w").with_new_levels("average")
    with pytest.warns(bh.BetahatWarning, match="'g' in 4 rows") as caught:
        predicted = fit.predict(str(tmp_path / "*.parquet"))
    assert len(caught) == 1
    assert predicted[0] == pytest.approx(np.average(data["y"], weights=data["w"]))


@pytest.mark.parametrize(("levels", "tolerance"), [(40, 1e-9), (100, 0.3)])
def test_an_svm_averages_a_factor_of_many_levels(levels, tolerance):
    codes = np.r_[np.arange(4 * levels) % levels, np.zeros(50, int)]
    rows = pl.DataFrame({"y": 5.0 * (codes == 0) + codes % 3, "h": ["u", "v"] * (len(codes) // 2)})
    rows = rows.with_columns(g=pl.Series(codes).cast(str))
    fit = bh.svm("y ~ h + g", rows)
    expected = averaged(fit.predict, rows, NEW.row(0, named=True))
    assert fit.predict(NEW[0], new_levels="average") == pytest.approx([expected], abs=tolerance)


@pytest.mark.parametrize(("model", "kind"), [(bh.perceptron, "link"), (bh.threshold, "response")])
def test_simple_classifiers_average_too(model, kind, data):
    fit = model("I(y > 3) ~ x + g + h", data)
    expected = averaged(lambda rows: fit.predict(rows, kind), data, NEW.row(2, named=True))
    assert fit.predict(NEW, kind, new_levels="average")[2] == pytest.approx(expected)


def test_neighbours_come_from_every_level(data):
    fit = bh.knn("y ~ g", data, k=400 // 2)
    assert fit.predict(NEW, new_levels="average")[0] == pytest.approx(data["y"].mean())


@pytest.mark.parametrize("folds", [4, "loo"])
@pytest.mark.parametrize("spec", [bh.LM("y ~ x + g"), bh.KNN("y ~ x + g")], ids=repr)
def test_validation_predicts_as_the_deployed_model_does(spec, folds, data):
    rows = data[:60].with_columns(g=pl.Series(["lone", *data["g"][1:60]]), f=np.arange(60) % 4)
    train = rows[1:] if folds == "loo" else rows.filter(pl.col("f") > 0)
    held_out = bh.cv(spec, rows, folds="loo" if folds == "loo" else "f").predictions
    assert held_out[0] == pytest.approx(spec.fit(train).predict(rows[:1], new_levels="average")[0])


LETTERS = {"g": [*"aaaaabbbcccde", None], "y": list(range(14))}


@pytest.mark.parametrize(
    ("call", "levels"),
    [
        ("lump(g, n=1)", ("a", "Other")),
        ("lump(g, 2)", ("a", "b", "c", "Other")),
        ('lump(g, n=2, ties.method="first")', ("a", "b", "Other")),
        ('lump(g, prop=0.1, other_level="rest")', ("a", "b", "c", "rest")),
        ("lump(g, n=9)", tuple("abcde")),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_lump_keeps_the_common_levels(call, levels, streamed):
    rows = pl.DataFrame(LETTERS)
    fit = bh.lm(f"y ~ {call}", rows.lazy() if streamed else rows)
    assert fit.blueprint.variables[0].levels == levels
    assert fit.nobs == 13


def test_lump_sends_new_levels_to_the_pool(tmp_path):
    bh.lm("y ~ lump(g, prop=0.1)", LETTERS).save(tmp_path / "fit.bh")
    predicted = bh.load(tmp_path / "fit.bh").predict({"g": ["new", "d", "a", None]})
    assert predicted == pytest.approx([11.5, 11.5, 2, np.nan], nan_ok=True)
    with pytest.raises(bh.DataError, match="the level 'new'"):
        bh.lm("y ~ lump(g, n=9)", LETTERS).predict({"g": ["new"]})
