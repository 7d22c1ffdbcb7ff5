import numpy as np
import polars as pl
import pytest
from inference.inference_cases import DATA, R, assert_columns, each, fit_case
from support import assert_close, floats

import betahat as bh

INFLUENCE = ["hat", "cooks_d", "std_resid", "student_resid"]
quietly = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@quietly
@each("linear", "general")
def test_influence_and_residuals_are_rs(case):
    fit = fit_case(case)
    table = fit.augment()
    assert_close(table["resid"], fit.residuals)
    assert_close(table["fitted"], fit.fitted)
    weighed = table.filter(pl.col(case.get("weights", "w")) > 0)
    assert_columns(weighed, INFLUENCE, case["influence"], rtol=1e-7, atol=1e-10)
    for kind, expected in case["residuals"].items():
        assert_close(fit.resid(kind), expected, rtol=1e-7, atol=1e-6 * (table["hat"].max() == 1))


@quietly
@each("linear", "general")
def test_robust_errors_and_vif_are_rs(case):
    fit = fit_case(case)
    for kind, expected in (case["robust"] or {}).items():
        table = fit.tidy(vcov=kind).drop_nans("estimate")
        assert_columns(table, ["std_error", "p_value"], expected, rtol=1e-7)
    if case["vif"] is None:
        with pytest.raises(bh.DataError, match=fit.aliased[0]):
            bh.vif(fit)
    else:
        assert_close(bh.vif(fit)["vif"], case["vif"], rtol=1e-8)


def test_rows_of_no_weight_do_not_count_in_robust_errors():
    weighted, dropped = (
        bh.lm("y ~ x", d, weights="w0") for d in (DATA, DATA.filter(w0=pl.col("w")))
    )
    assert_close(weighted.robust_vcov("HC1"), dropped.robust_vcov("HC1"))


def test_a_large_mean_costs_no_digits():
    near, far = (bh.lm(f"y ~ I(t + {start}) + a", DATA) for start in (0, 10**6))
    assert_close(
        far.tidy(vcov="HC3")["std_error"][1:], near.tidy(vcov="HC3")["std_error"][1:], 1e-8
    )
    assert_close(far.augment()["hat"], near.augment()["hat"], rtol=1e-8)


def test_boston():
    boston = bh.dataset("Boston")
    assert bh.lm("medv ~ lstat", boston).augment()["hat"].arg_max() == 374
    factors = dict(bh.vif(bh.lm("medv ~ .", boston)).select("term", "vif").rows())
    assert_close([factors["tax"], factors["rad"]], [9.008554, 7.484496], rtol=1e-7)


def test_leverage_over_many_blocks_and_levels():
    diamonds = bh.dataset("diamonds")
    fit = bh.lm(
        "price ~ carat * cut + color + clarity + depth", diamonds, contrasts={"color": "poly"}
    )
    assert_close(fit.diagnostics()["hat"], np.square(fit.qr().q).sum(axis=1), rtol=1e-8)


def test_qr_factors_are_rs():
    q, r = bh.lm("y ~ x + a + z", DATA).qr()
    assert_close(r.T, floats(R["r"]), atol=1e-12)
    assert_close(q @ r, bh.model_matrix("y ~ x + a + z", DATA).to_numpy(), atol=1e-12)


def test_shares_of_r_squared():
    fit = bh.lm("y ~ x + a + z", DATA)
    shares, without = fit.r_squared_shares(), fit.update(". ~ . - a")
    assert shares["share"].sum() == pytest.approx(fit.r_squared)
    assert shares["share"][0] == pytest.approx(bh.lm("y ~ x", DATA).r_squared)
    assert shares["unique"][1] == pytest.approx(fit.r_squared - without.r_squared)
    assert shares["partial"][1] == pytest.approx(1 - fit.deviance / without.deviance)


def test_dropped_rows_keep_their_place():
    data = DATA.with_columns(DATA["x"].clone().scatter(2, None), DATA["y"].clone().scatter(5, None))
    fit = bh.lm("y ~ x", data)
    added = fit.augment().drop(data.columns)
    assert added.columns == ["fitted", "resid", *INFLUENCE]
    assert added.row(2) == added.row(5) == (None,) * 6
    assert added.drop_nulls().equals(fit.diagnostics().drop("row"))
    assert fit.diagnostics()["row"][:5].to_list() == [0, 1, 3, 4, 6]


@pytest.mark.parametrize(
    "spec", [bh.LM("y ~ x + a", weights="w"), bh.GLM("yes ~ x", family="binomial")]
)
def test_a_loaded_fit_diagnoses_its_own_rows_alone(spec, tmp_path):
    fit = spec.fit(DATA)
    fit.save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    assert loaded.augment(DATA).equals(fit.augment())
    assert loaded.tidy(True, vcov="HC3", data=DATA).equals(fit.tidy(True, vcov="HC3"))
    assert loaded.tidy(True, data=DATA).equals(fit.tidy(True))
    other = DATA.with_columns(pl.col("x").reverse())
    assert loaded.augment(other).columns[DATA.width :] == ["fitted", "resid"]
    assert loaded.augment(DATA.select("x", "a")).columns == ["x", "a", "fitted"]
    assert_close(loaded.augment(DATA[:5])["resid"], fit.residuals[:5])
    with pytest.raises(bh.DataError, match="not the 72 rows"):
        loaded.diagnostics(other)
    with pytest.raises(bh.DataError, match="data="):
        loaded.tidy(vcov="HC0")


def test_leverage_of_one_is_named():
    fit = bh.lm("y ~ g", {"g": list("aaabbbc"), "y": [1, 2, 4, 3, 5, 9, 7]})
    with pytest.warns(bh.BetahatWarning, match="leverage is one in row 7"):
        table = fit.augment()
    assert table.select(INFLUENCE).row(6) == (1.0, None, None, None)
    assert table[:6].select(INFLUENCE).null_count().row(0) == (0, 0, 0, 0)
    with pytest.raises(bh.DataError, match=r"row 7.*HC1"):
        fit.tidy(vcov="HC3")
    assert np.isfinite(fit.tidy(vcov="HC1")["std_error"].to_numpy()).all()


@pytest.mark.parametrize(
    ("y", "message"), [([1, 3], "exact"), ([0.1, 0.2, 0.3, 0.4], "perfect"), ([0.7] * 5, "perfect")]
)
def test_a_fit_without_error_says_so(y, message):
    fit = bh.lm("y ~ x", {"x": range(len(y)), "y": y})
    assert message in str(fit.summary())
    with pytest.warns(bh.BetahatWarning, match=message):
        assert fit.augment()["std_resid"].null_count() == len(y)
    with pytest.warns(bh.BetahatWarning, match=message):
        fit.tidy(conf_int=True)


def test_one_degree_of_freedom_cannot_be_studentised():
    with pytest.warns(bh.BetahatWarning, match="two residual degrees"):
        table = bh.lm("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2]}).augment()
    assert_close(table["std_resid"], [-1, 1, -1])
    assert table["student_resid"].null_count() == 3
