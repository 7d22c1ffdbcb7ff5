import numpy as np
import polars as pl
import pytest
from inference.inference_cases import DATA
from support import assert_close

import betahat as bh
from betahat.core.folds import make_folds
from betahat.data.table import as_table

RARE = DATA.with_columns(DATA["a"].cast(pl.String).scatter(7, "once"))
OUTLIER = DATA.with_columns(DATA["x"].clone().scatter(7, 1e9))


def refits_needed(spec, data, folds, time=None, repeats=1):
    """Check the shortcut against refits, and count the splits that it leaves to be refitted."""
    table = as_table(data).with_roles(time=time)
    dealt = make_folds(table, folds, repeats=repeats)
    short = spec.predict_held_out(table, dealt)
    if short is None:
        return None
    refits = 0
    for split in dealt.splits:
        means = short[split.repeat, dealt.test(split)]
        refits += np.isnan(means).all()
        if not np.isnan(means).all():
            fit = spec.fit(table.take(dealt.train(split)))
            refit = fit.predict_for_scoring(table.take(dealt.test(split)))
            assert_close(means, refit.values, rtol=1e-8, atol=1e-10)
    return refits


@pytest.mark.parametrize("scheme", [{"folds": 5, "repeats": 2}, {"folds": "loo"}])
@pytest.mark.parametrize(
    "spec",
    [
        bh.LM("y ~ a * x + b + factor(w)"),
        bh.LM("log(size) ~ poly(x, 3) + scale(z) + offset(z)", weights="w0"),
        bh.LM("y ~ x + z + sum"),
        bh.LM("y ~ 0 + a + I(x^2)", weights="w"),
    ],
    ids=str,
)
def test_the_shortcut_equals_refitting(spec, scheme):
    assert refits_needed(spec, DATA, **scheme) == 0


def test_time_order_and_many_rows():
    assert refits_needed(bh.LM("y ~ x"), DATA, 3, time="t") == 0
    diamonds = bh.dataset("diamonds")
    assert refits_needed(bh.LM("price ~ carat * cut + color"), diamonds, 3) == 0


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ ns(x, 3)",
        "y ~ cut(x, 3)",
        "y ~ 0 + scale(x)",
        "y ~ scale(x):a",
        "y ~ I(scale(x)^2)",
        "y ~ I(x > median(x))",
        "y ~ factor(x > median(x))",
        "y ~ as.numeric(factor(t))",
        "scale(y) ~ x",
    ],
)
def test_what_is_learned_from_the_rows_is_learned_again(formula):
    assert refits_needed(bh.LM(formula), DATA, 5) is None


@pytest.mark.parametrize("folds", [5, "loo"])
def test_a_rare_level_costs_one_refit(folds, monkeypatch):
    spec = bh.LM("y ~ x + a")
    assert refits_needed(spec, RARE, folds) == 1
    short = bh.cv(spec, RARE, folds)
    monkeypatch.setattr(bh.LM, "predict_held_out", lambda *_: None)
    general = bh.cv(spec, RARE, folds)
    assert_close(short.predictions, general.predictions)
    assert short.notes == general.notes


@pytest.mark.parametrize("folds", [5, "loo"])
def test_an_outlier_spoils_no_other_fold(folds):
    assert refits_needed(bh.LM("y ~ x + z"), OUTLIER, folds) <= 1


def test_original_scale_and_smearing(tmp_path):
    diamonds = bh.dataset("diamonds")
    fit, new = bh.lm("log(price) ~ log(carat)", diamonds), {"carat": [0.5, None, 2.0]}
    assert_close(list(fit.coef.values()), [8.448661, 1.675817], rtol=1e-6)
    medians = np.exp(fit.predict(new))
    assert_close(fit.predict(new, scale="original"), medians)
    fit.save(tmp_path / "fit.bh")
    for each in (fit, bh.load(tmp_path / "fit.bh")):
        assert_close(
            each.predict(new, smearing=True), medians * np.exp(fit.residuals).mean(), 1e-12
        )
    bands = fit.predict(new, interval="prediction", scale="original")
    assert_close(bands, np.exp(fit.predict(new, interval="prediction").to_numpy()))


def test_smearing_of_other_transforms_and_with_weights():
    fit = bh.lm("sqrt(size + 9) ~ x", DATA, weights="w")
    scaled = fit.resid("pearson") / np.sqrt(DATA["w"].to_numpy())[:, None]
    expected = np.mean((fit.fitted[:, None] + scaled) ** 2, axis=1) - 9
    assert_close(fit.predict(smearing=True), expected)
    few = bh.lm("log(size) ~ x", DATA[:4])
    assert_close(few.predict(smearing=True), np.exp(few.fitted) * np.exp(few.residuals).mean())
    falling = bh.lm("I(1 / size) ~ x", DATA).predict(
        DATA[:3], interval="confidence", scale="original"
    )
    assert (falling["lower"] < falling["fit"]).all()


def test_original_scale_needs_an_inverse():
    plain = bh.lm("y ~ x", DATA)
    assert_close(plain.predict(smearing=True), plain.fitted)
    with pytest.raises(bh.OptionError, match="cannot be undone"):
        bh.lm("abs(y) ~ x", DATA).predict(scale="original")
