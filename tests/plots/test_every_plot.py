"""Each plot that a result offers can be drawn, on the caller's axes."""

import numpy as np
import polars as pl
import pytest
from contract.every_spec import NEW, SPECS, TRAIN
from matplotlib.figure import Figure

import betahat as bh
from betahat.plots import offered

NUMBERS = TRAIN.select("x1", "x2", "y")
RESULTS = {
    "pca": lambda: bh.pca(TRAIN, supplementary=["w", "g"]),
    "factors": lambda: bh.factor_analysis(bh.dataset("Boston"), 2),
    "kmeans": lambda: bh.kmeans(NUMBERS, 3),
    "kmeans of one column": lambda: bh.kmeans(NUMBERS, 2, ["y"]),
    "choose_k": lambda: bh.choose_k(NUMBERS, [1, 2, 3]),
    "hclust": lambda: bh.hclust(NUMBERS),
    "cor": lambda: bh.cor(NUMBERS),
    "explore": lambda: bh.explore(bh.dataset("Cars93")),
    "cv": lambda: bh.cv(bh.LM("y ~ x1"), TRAIN),
    "cv of classes": lambda: bh.cv(bh.Multinom("three ~ x1"), TRAIN, 3),
    "compare": lambda: bh.compare(
        {"a": bh.Multinom("two ~ x1"), "b": bh.Null("two ~ 1")}, TRAIN, 3
    ),
    "roc": lambda: bh.roc(TRAIN["two"], 1 / (1 + np.exp(-TRAIN["x1"].to_numpy()))),
    "confusion": lambda: bh.confusion(TRAIN["g"], TRAIN["g"].reverse()),
    "learning": lambda: bh.learning_curve(bh.LM("y ~ x1"), TRAIN),
    "bootstrap": lambda: bh.bootstrap(bh.LM("y ~ x1"), TRAIN, 20),
    "bias": lambda: bh.bias_variance(bh.LM("y ~ x"), np.square, np.arange(9.0), 1, 9, 5, 0),
    "tuned formula": lambda: bh.Tuned(bh.LM("y ~ x1"), {"formula": ["y ~ x1", "y ~ g"]}).fit(TRAIN),
}
seen = set()


def assert_draws(result, kind, **options):
    ax = Figure().add_subplot()
    assert result.plot(kind, ax=ax, **options) is ax.figure
    assert any(each.has_data() for each in (ax, *ax.child_axes)) and ax.get_title("left")


@pytest.mark.filterwarnings("ignore:The perceptron did not converge")
@pytest.mark.parametrize("name", SPECS)
def test_every_model(name):
    fit = SPECS[name].fit(TRAIN)
    for position, (kind, (plot, _)) in enumerate(offered(fit).items()):
        # Most plots are shared, so each is drawn once for each kind of response.
        key = (plot, name.rpartition("-")[2], plot.kind == "boundary" and name)
        if position == 0 or key not in seen:
            seen.add(key)
            assert_draws(fit, kind)


@pytest.mark.parametrize("name", RESULTS)
def test_every_other_result(name):
    result = RESULTS[name]()
    assert offered(result)
    for kind in offered(result):
        assert_draws(result, kind)


def test_a_loaded_fit_asks_for_rows(tmp_path):
    bh.lm("y ~ x1 + g", TRAIN).save(tmp_path / "fit.bh")
    fit = bh.load(tmp_path / "fit.bh")
    assert_draws(fit, "coefficients")
    with pytest.raises(bh.DataError, match="data="):
        fit.plot()
    assert_draws(fit, "residuals", data=TRAIN)
    assert_draws(fit, "predicted", data=NEW)


def test_gaps_factors_and_pandas():
    gappy = TRAIN.with_columns(pl.when(pl.col("w") > 1).then(pl.col("x1", "g"))).to_pandas()
    for spec in (bh.Tree, bh.Multinom):
        fit = spec("two ~ x1 + x2 + g + factor(w)").fit(gappy)
        for kind in ("boundary", "importance", "roc"):
            assert_draws(fit, kind)
        for column in ("x1", "g", "w"):
            assert_draws(fit, "curve", column=column)
            assert_draws(fit, "partial_dependence", column=column)
