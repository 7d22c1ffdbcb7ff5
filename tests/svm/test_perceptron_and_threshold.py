import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

BIOPSY = bh.dataset("biopsy").drop("ID").drop_nulls()
IRIS = bh.dataset("iris")


def errors(fit, truth):
    return int((fit.predict() != np.asarray(truth)).sum())


def test_perceptron_separates_what_can_be_separated():
    fit = bh.perceptron("Species ~ .", IRIS[:100])
    assert fit.converged and "Converged" in str(fit) and fit.iterations < 20
    assert errors(fit, IRIS["Species"][:100]) == 0
    intercept, *weights = fit.coef.values()
    assert_close(IRIS[:100, :4].to_numpy() @ weights + intercept, fit.predict(type="link"))


def test_perceptron_copes_with_an_offset():
    data = {"t": 1.7e9 + np.arange(20.0), "late": np.arange(20) > 12}
    assert errors(bh.perceptron("late ~ t", data), data["late"]) == 0


def test_perceptron_keeps_its_best_weights():
    counts = []
    for passes in (1, 3, 10, 100, 1000):
        with pytest.warns(bh.ConvergenceWarning, match="did not converge"):
            fit = bh.perceptron("class ~ .", BIOPSY, max_iter=passes)
        assert not fit.converged and fit.iterations == passes
        assert fit.errors == errors(fit, BIOPSY["class"])
        counts.append(fit.errors)
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] <= 17


def test_perceptron_is_never_worse_than_the_larger_class():
    data = {"x": [0, 1, 2, 3, 4], "y": list("bbabb")}
    with pytest.warns(bh.ConvergenceWarning):
        assert list(bh.perceptron("y ~ x", data).predict()) == ["b"] * 5


def test_perceptrons_for_each_pair_of_classes_vote():
    with pytest.warns(bh.ConvergenceWarning):
        fit = bh.perceptron("Species ~ .", IRIS)
    assert 1 <= fit.errors == errors(fit, IRIS["Species"]) <= 3
    intercept, *weights = fit.coef["versicolor", "virginica"].values()
    assert_close(IRIS[:, :4].to_numpy() @ weights + intercept, fit.predict(type="link")[:, 2])
    assert fit.tidy().shape == (15, 4) and "virginica" in str(fit)
    assert bh.perceptron("y ~ x", {"x": range(9), "y": list("cccaaabbb")}).converged


def test_best_threshold_on_biopsy():
    fit = bh.threshold("class ~ V1", BIOPSY)
    assert errors(bh.null("class ~ V1", BIOPSY), BIOPSY["class"]) == 239
    assert fit.errors == errors(fit, BIOPSY["class"]) == 96
    assert (fit.term, fit.cut, fit.sides) == ("V1", 5.5, ("benign", "malignant"))
    assert_close(fit.predict({"V1": [1, 9]}, type="response"), [76 / 500, 163 / 183])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(5))
def test_threshold_equals_trying_every_cut(seed, classes):
    stream = np.random.default_rng(seed)
    x, y = stream.integers(12, size=(3, 60)), stream.integers(classes, size=60)
    fewest = min(
        60 - np.bincount(y[column <= cut]).max() - np.bincount(y[column > cut]).max()
        for column in x
        for cut in np.unique(column)[:-1]
    )
    fit = bh.threshold("factor(y) ~ .", dict(zip("abc", x, strict=True)) | {"y": y})
    assert fit.errors == errors(fit, y) == fewest


@pytest.mark.parametrize("x", [[1 + 2**-52, 1 + 2**-51], [1e308, 1.7e308], [2, -2], ["u", "v"]])
def test_threshold_falls_between_any_two_values(x):
    assert list(bh.threshold("y ~ x", {"x": x, "y": ["a", "b"]}).predict()) == ["a", "b"]


def test_threshold_needs_something_to_cut():
    with pytest.raises(bh.DataError, match=r"nowhere to cut.*'V1'"):
        bh.threshold("class ~ V1", BIOPSY.with_columns(V1=pl.lit(3)))
