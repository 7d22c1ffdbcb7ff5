import numpy as np
import polars as pl
import pytest
from inference.inference_cases import DATA, assert_columns, each
from support import assert_close, floats

import betahat as bh


@each("counts")
def test_negative_binomial_is_glm_nb(case, tmp_path):
    fit = bh.glm(case["formula"], DATA, family="negative_binomial", weights=case.get("weights"))
    names = ["estimate", "std_error", "statistic", "p_value"]
    assert_columns(fit.tidy(), names, case["table"], rtol=1e-5, atol=1e-12)
    names = ["theta", "theta_std_error", "deviance", "null_deviance", "log_lik", "aic"]
    assert_close(fit.glance().select(names).row(0), case["figures"], rtol=1e-6)
    names = ["df", "deviance", "df_residual", "residual_deviance", "p_value"]
    assert_columns(bh.anova(fit), names, case["type1"], rtol=1e-5)
    names = ["hat", "cooks_d", "std_resid", "student_resid"]
    assert_columns(fit.augment(), names, case["influence"], rtol=1e-5, atol=1e-6)
    # R interpolates its profile.
    assert_columns(fit.tidy(True), ["conf_low", "conf_high"], case["interval"], atol=5e-5)
    test = bh.anova(fit.update(". ~ . - x"), fit).select("statistic", "p_value").row(1)
    assert_close(test, case["against_x"], rtol=1e-6, atol=1e-15)
    fit.save(tmp_path / "fit.bh")
    assert "Theta" in str(fit.summary()) == str(bh.load(tmp_path / "fit.bh").summary())


def test_a_given_theta_is_not_a_parameter():
    free = bh.glm("count ~ x", DATA, family="negative_binomial")
    fixed = free.update(theta=free.theta, epsilon=1e-13)
    assert_close(fixed.coefficients, free.coefficients)
    assert fixed.aic == pytest.approx(free.aic - 2)
    with pytest.raises(bh.OptionError, match="negative_binomial"):
        bh.GLM("count ~ x", family="poisson", theta=2)


def test_counts_without_excess_variance_get_the_poisson_fit():
    with pytest.warns(bh.BetahatWarning, match="theta is infinite"):
        fit = bh.glm("w ~ x", DATA, family="negative_binomial")
    assert fit.theta == np.inf
    assert fit.log_lik == pytest.approx(bh.glm("w ~ x", DATA, family="poisson").log_lik)


def test_counts_that_are_all_zero():
    with pytest.warns(bh.SeparationWarning):
        bh.glm("y ~ x", {"x": [1, 2, 3], "y": [0, 0, 0]}, family="negative_binomial")


@pytest.mark.parametrize("theta", [0.05, 200])
def test_extreme_theta_is_the_maximum(theta):
    stream = np.random.default_rng(1)
    x = stream.normal(size=3000)
    data = {"x": x, "y": stream.poisson(stream.gamma(theta, np.exp(3 + x) / theta))}
    fit = bh.glm("y ~ x", data, family="negative_binomial")
    assert fit.converged
    assert all(fit.update(theta=fit.theta * step).log_lik < fit.log_lik for step in (0.999, 1.001))


@each("classes")
def test_multinom_is_nnets(case):
    fit = bh.multinom(case["formula"], DATA, weights=case.get("weights"))
    assert_columns(
        fit.tidy(), ["estimate", "std_error"], [case["estimate"], case["std_error"]], atol=2e-5
    )
    assert_close([fit.deviance, fit.aic, fit.bic], case["figures"])
    expected = floats(case["fitted"]).T
    assert_close(fit.fitted[:6, -expected.shape[1] :], expected, atol=2e-6)
    if case["type2"]:
        names = ["deviance", "df", "p_value"]
        assert_columns(bh.anova(fit, type=2), names, case["type2"]["columns"], rtol=1e-5)


def test_two_classes_are_logistic_regression():
    ours, logit = (
        bh.multinom("yes ~ x + a", DATA),
        bh.glm("yes ~ x + a", DATA, family="binomial", epsilon=1e-14),
    )
    assert_close(ours.tidy(True)[:, 2:], logit.tidy("wald")[:, 1:], rtol=1e-4)
    assert ours.null_deviance == pytest.approx(logit.null_deviance)


def test_iris_is_separated_but_predicts():
    iris = bh.dataset("iris")
    with pytest.warns(bh.SeparationWarning, match="versicolor:"):
        fit = bh.multinom("Species ~ .", iris)
    pair = bh.glm("Species ~ .", iris[50:], family="binomial")
    assert fit.converged
    assert fit.deviance == pytest.approx(pair.deviance, rel=1e-8)
    assert_close(fit.predict(iris[50:], type="prob")["virginica"], pair.fitted, atol=1e-5)
    assert "Separation" in str(fit.summary())


def test_only_the_endless_coefficient_is_named():
    data = DATA.with_columns(
        kind=pl.when(a="r", kind="z").then(pl.lit("y")).otherwise(pl.col("kind").cast(pl.String))
    )
    with pytest.warns(bh.SeparationWarning):
        assert bh.multinom("kind ~ x + a", data).separated == ("z:ar",)


def test_units_weights_and_aliasing_change_nothing_else():
    fit = bh.multinom("kind ~ x + z", DATA, weights="w")
    repeated = bh.multinom("kind ~ x + z", DATA[np.repeat(np.arange(72), DATA["w"])])
    assert_close(repeated.tidy()[:, 2:4], fit.tidy()[:, 2:4], atol=1e-5)
    other = bh.multinom(
        "kind ~ I(1e9 * x + 1e12) + z + sum", DATA.with_columns(w=pl.col("w") / 1e9), weights="w"
    )
    assert other.aliased == ["sum"]
    assert np.isnan(other.coef["x"]["sum"])
    assert_close(other.fitted, fit.fitted, atol=1e-5)


def test_many_levels_take_the_information_pair_by_pair():
    stream = np.random.default_rng(0)
    data = pl.DataFrame({"g": stream.integers(40, size=4000), "y": stream.integers(3, size=4000)})
    fit = bh.multinom("y ~ 0 + factor(g)", data)
    counts = np.bincount(data["y"] * 40 + data["g"]).reshape(3, 40)
    assert_close(fit.tidy()["estimate"], np.log(counts[1:] / counts[0]).ravel(), atol=1e-5)
    assert_close(
        fit.tidy()["std_error"], np.sqrt(1 / counts[1:] + 1 / counts[0]).ravel(), rtol=1e-5
    )


def test_twenty_six_classes():
    letters = bh.dataset("LetterRecognition")[:6000]
    fit = bh.multinom("lettr ~ .", letters)
    assert fit.converged
    assert not fit.separated
    assert np.abs(bh.model_matrix("lettr ~ .", letters).to_numpy().T @ fit.residuals).max() < 1e-2


def test_multinom_tests_and_messages():
    small, large = bh.multinom("kind ~ x", DATA), bh.multinom("kind ~ x + a", DATA)
    assert bh.anova(small, large)["df"][1] == bh.linear_hypothesis(large, "a").df == 6
    with pytest.warns(bh.ConvergenceWarning, match="max_iter"):
        bh.multinom("kind ~ x", DATA, max_iter=1)
    with pytest.raises(bh.DataError, match="holds numbers"):
        bh.multinom("y ~ x", DATA)


def test_multinom_warns_of_predictions_that_the_data_do_not_determine():
    fit = bh.multinom("kind ~ x + z + sum", DATA)
    assert_close(fit.predict(DATA, type="prob").to_numpy(), fit.fitted)
    with pytest.warns(bh.BetahatWarning, match="do not determine.*sum"):
        fit.predict({"x": [1], "z": [1], "sum": [0]})


def test_one_offset_adds_to_the_log_odds_of_every_class_but_the_first():
    plain = bh.multinom("kind ~ x + z", DATA)
    moved = bh.multinom("kind ~ x + z + offset(2 * z + 30)", DATA)
    assert_close(plain.coefficients - moved.coefficients, [[30] * 3, [0] * 3, [2] * 3], atol=1e-4)
    assert_close(moved.predict(DATA, type="prob").to_numpy(), plain.fitted, atol=1e-6)
    assert_close(moved.vcov, plain.vcov, rtol=1e-4)
    two, logit = "yes ~ x + offset(z)", {"family": "binomial"}
    nulls = bh.multinom(two, DATA).null_deviance, bh.glm(two, DATA, **logit).null_deviance
    assert_close(*nulls)


def test_submodels_keep_an_offset_of_a_column_per_class():
    large = bh.multinom("kind ~ x + a + offset(cbind(z, 0, -z, w))", DATA)
    small = large.update(". ~ . - a")
    assert_close(bh.anova(large)["deviance"][-1], bh.anova(small, large)["deviance"][1], rtol=1e-7)
    with pytest.raises(bh.DataError, match="not nested"):
        bh.anova(bh.multinom("kind ~ x", DATA), large)
    with pytest.raises(bh.FormulaError, match="has 2 columns"):
        bh.multinom("kind ~ x + offset(cbind(z, w))", DATA)
