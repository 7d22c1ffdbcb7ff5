import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture

import betahat as bh

R = fixture("more_models")
SOME = [0, 39, 52, 70, 83, 91]
IRIS, CARS = bh.dataset("iris"), bh.dataset("Cars93")


@pytest.mark.parametrize("case", R["discriminant"])
def test_agrees_with_mass(case):
    data = bh.dataset(case["data"])
    lda, qda = (model(case["formula"], data, prior=case["prior"]) for model in (bh.lda, bh.qda))
    signs = np.sign(lda.scaling[0, 1:].to_numpy() * case["scaling"][0])
    assert_close(lda.scaling[:, 1:].to_numpy() * signs, case["scaling"])
    assert_close(lda.transform(data[SOME]).to_numpy() * signs, case["scores"])
    assert_close(lda.explained, case["explained"])
    for fit, name in ((lda, "lda"), (qda, "qda")):
        assert_close(fit.means[:, 1:], case["means"])
        assert_close(fit.predict(data[SOME], type="prob"), case[name], atol=1e-60)


@pytest.mark.parametrize("case", R["bayes"])
def test_agrees_with_e1071(case):
    formula = "Origin ~ Price + Luggage.room + Type + AirBags"
    fit = bh.naive_bayes(formula, CARS, laplace=case["laplace"])
    assert fit.nobs == CARS.height
    for term, name in (("Luggage.room", "luggage"), ("Type", "type")):
        assert_close(fit.tidy().filter(term=term)["estimate"], np.ravel(case[name], "F"))
    assert_close(fit.predict(CARS[:20], type="prob"), case["shares"])


def test_prints_as_r_does():
    text = str(bh.lda("Species ~ .", IRIS))
    for part in ("Prior probabilities", "Group means", "linear discriminants", "0.9912  0.0088"):
        assert part in text


def test_priors_by_class():
    prior = {"virginica": 0.1, "setosa": 0.6, "versicolor": 0.3}
    assert bh.naive_bayes("Species ~ .", IRIS, prior=prior).prior == pytest.approx(prior)
    for wrong, message in (
        ([0.5, 0.5], "each of"),
        ({"a": 0.5, "b": 0.5}, "setosa"),
        ([0.2] * 3, "up"),
    ):
        with pytest.raises(bh.OptionError, match=message):
            bh.lda("Species ~ .", IRIS, prior=wrong)


def test_a_singular_covariance_names_its_columns_and_class():
    flat = IRIS.with_columns(
        pl.when(Species="versicolor").then(1.3).otherwise("Petal.Width").alias("flat")
    )
    with pytest.raises(bh.DataError, match=r"'versicolor'.*'flat' is constant"):
        bh.qda("Species ~ Sepal.Length + flat", flat)
    with pytest.raises(bh.DataError, match=r"'virginica' has 3 rows"):
        bh.qda("Species ~ .", IRIS[:103])
    with pytest.raises(bh.DataError, match=r"every class, 'code' is constant"):
        bh.lda("Species ~ .", IRIS.with_columns(code=pl.int_range(150) // 50 / 3))
    with pytest.warns(bh.BetahatWarning, match="'total', 'same' are"):
        total = pl.col("Sepal.Length") + pl.col("Petal.Width")
        fit = bh.lda("Species ~ .", IRIS.with_columns(total=total, same=0.1))
    assert_close(fit.transform(), bh.lda("Species ~ .", IRIS).transform())


def test_naive_bayes_survives_constants_outliers_and_lone_rows():
    data = IRIS[:101].with_columns(same=0.1, code=(pl.int_range(101) >= 50) * 1.0)
    fit = bh.naive_bayes("Species ~ .", data)
    assert list(fit.predict()[:100]) == list(data["Species"][:100])
    far = data[:1].with_columns(same=9.0, **{"Petal.Length": 1e6})
    assert_close(fit.predict(far, type="prob").sum_horizontal(), [1])
    with pytest.raises(bh.FormulaError, match="same:code"):
        bh.naive_bayes("Species ~ same * code", data)


def test_lda_enters_a_comparison():
    result = bh.compare("Species ~ .", IRIS, folds=3)
    assert "lda" in result.table["model"]
