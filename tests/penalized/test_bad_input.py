import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.data.table import as_table

DATA, WIDE = (r_table(fixture("penalized")[name]) for name in ("data", "wide"))
RESPONSES = ["y", "two", "three"]


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("response", RESPONSES)
def test_constant_column_gets_no_coefficient(response, alpha):
    table, options = DATA.with_columns(k=0.1), {"alpha": alpha, "lambdas": 0.02, "weights": "w"}
    fit = bh.glmnet(f"{response} ~ a + k + b", table, **options)
    assert fit.selected_terms == ("a", "b")
    plain = bh.glmnet(f"{response} ~ a + b", table, **options)
    assert_close(fit.predict(type="link"), plain.predict(type="link"), 1e-6, 1e-6)


@pytest.mark.parametrize("response", RESPONSES)
def test_duplicate_columns_share_what_one_would_get(response):
    table = DATA.with_columns(copy=pl.col("a"), minus=-3 * pl.col("a"))
    fit = bh.glmnet(f"{response} ~ a + copy + minus + b", table, lambdas=[0.1, 0.01, 0])
    plain = fit.update(". ~ a + b")
    kind = "response" if response == "y" else "prob"
    for lam in fit.lambdas:
        assert_close(fit.predict(type=kind, lam=lam), plain.predict(type=kind, lam=lam), 0, 1e-5)
    assert np.abs(fit.coefficients).max() < 20


def test_ridge_splits_evenly_between_duplicates():
    coef = bh.glmnet("y ~ a + copy", DATA.with_columns(copy=pl.col("a")), alpha=0).coef
    assert coef["a"] == pytest.approx(coef["copy"], rel=1e-8)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ k", "two ~ k", "three ~ 1", "y ~ 0"])
def test_nothing_to_select_gives_the_null_model(formula):
    fit = bh.cv_glmnet(formula, DATA.with_columns(k=2.0), folds=3)
    assert fit.selected_terms == ()
    assert fit.path["nonzero"].to_list() == [0]
    assert "Call:" in str(fit.summary())
    assert fit.coef_path.is_empty()
    if formula == "y ~ k":
        assert_close(fit.predict(), np.full(DATA.height, DATA["y"].mean()))


@pytest.mark.parametrize(
    ("family", "value"), [("gaussian", 0.1), ("poisson", 0), ("poisson", 3), ("binomial", 0.5)]
)
@pytest.mark.parametrize("table", [DATA.select("a", "b"), pl.DataFrame(np.eye(20, 400))])
def test_constant_response_is_refused(table, family, value):
    with pytest.raises(bh.DataError, match="'y' is constant"):
        bh.glmnet("y ~ .", table.with_columns(y=pl.lit(value)), family=family)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("lambdas", [0.1, -1]),
        ("lambdas", -1),
        ("lambdas", []),
        ("lambdas", [np.nan]),
        ("alpha", 1.5),
        ("family", "gamma"),
        ("penalty_factor", [1, -1]),
        ("penalty_factor", {"a": np.nan}),
        ("penalty_factor", [1, 1, 1]),
        ("penalty_factor", {"aa": 1}),
    ],
)
def test_bad_option_is_named(option, value):
    with pytest.raises(bh.OptionError, match=option):
        bh.glmnet("y ~ a + b", DATA, **{option: value})


@pytest.mark.parametrize("lam", [-1, "min", np.inf])
def test_bad_lambda_is_refused_after_fitting(lam):
    with pytest.raises(bh.OptionError, match="lam"):
        bh.glmnet("y ~ a + b", DATA).predict(lam=lam)


def test_penalty_factor_by_term_or_by_column():
    forms = ({"g": 2, "a": 0}, {"gfir": 2, "goak": 2, "a": 0}, [0, 1, 2], np.array([0, 1, 2, 2]))
    fits = [bh.glmnet("y ~ a + b + g", DATA, penalty_factor=f, lambdas=0.2) for f in forms]
    assert all(fit.coef == fits[0].coef for fit in fits)


def test_class_too_rare_for_the_folds():
    table = DATA.with_columns(DATA["three"].cast(pl.String).scatter(0, "odd"))
    with pytest.raises(bh.DataError, match="1 row in the class 'odd'"):
        bh.cv_glmnet("three ~ a + b", table)
    assert bh.glmnet("three ~ a + b", table).converged
    # Inside another loop, such a class is chance, and no reason to stop.
    spec = bh.CVGlmnet("three ~ a + b", folds=3, n_lambdas=10)
    with pytest.warns(bh.BetahatWarning, match="odd"):
        assert bh.cv(spec, table, folds=3).scores["accuracy"] > 0.4


def test_class_of_no_weight_is_left_out():
    table = DATA.with_columns(w=(pl.col("three") != "mid").cast(pl.Int8))
    assert set(bh.glmnet("three ~ a", table, weights="w").classes) == set(DATA["three"]) - {"mid"}


def test_path_that_does_not_converge_ends_there_and_says_so():
    table = DATA.with_columns(two=pl.col("a") > 0)
    with pytest.warns(bh.ConvergenceWarning, match="did not converge at lambda"):
        fit = bh.glmnet("two ~ a + b", table, lambdas=[1, 0.1, 0], max_iter=8)
    assert fit.lambdas.tolist() == [1, 0.1]
    assert "ends early" in str(fit)
    with pytest.raises(bh.DataError, match="did not converge"):
        bh.glmnet("two ~ a + b", table, lambdas=0, max_iter=8)


def test_separation_is_finite_with_a_penalty_and_named_without():
    table = DATA.with_columns(two=pl.col("a") > 0)
    assert np.abs(bh.glmnet("two ~ a + b", table).coefficients).max() < 1e3
    with pytest.warns(bh.SeparationWarning):
        bh.glmnet("two ~ a + b", table, lambdas=0)


@pytest.mark.parametrize("response", RESPONSES)
def test_units_and_origins_change_nothing(response):
    moved = DATA.with_columns(a=pl.col("a") * 1e-9, b=pl.col("b") + 1e8, c=pl.col("c") * 1e12)
    fits = [bh.cv_glmnet(f"{response} ~ a + b + c", t, alpha=0.5, folds=3) for t in (DATA, moved)]
    assert_close(fits[1].path["mean"], fits[0].path["mean"], 1e-5)


def test_wild_value_in_one_fold_does_not_spoil_that_folds_fit():
    table = DATA.with_columns(DATA["a"].clone().scatter(0, 1e9))
    fit = bh.cv_glmnet("y ~ a + b", table, folds="fold", lambdas=0.01)
    expected = bh.cv(bh.Glmnet("y ~ a + b", lambdas=0.01), table, folds="fold").scores["rmse"]
    assert_close(fit.path["mean"], [expected**2], 1e-7)


def test_loaded_fit_solves_off_the_path_or_asks_for_rows(tmp_path):
    for formula, table in (("y ~ a + g", DATA), ("two ~ a + g", DATA), ("y ~ .", WIDE)):
        fit = bh.glmnet(formula, table)
        fit.save(tmp_path / "fit.bh")
        loaded = bh.load(tmp_path / "fit.bh")
        if formula != "y ~ a + g":
            with pytest.raises(bh.DataError, match="off the path"):
                loaded.coef_at(0.05)
        rows = None if formula == "y ~ a + g" else table
        assert loaded.coef_at(0.05, rows) == pytest.approx(fit.coef_at(0.05))
        assert_close(loaded.predict(table, "link", lam=1e3), fit.predict(table, "link", lam=1e4))
        with pytest.raises(bh.DataError, match="rows that this model was fitted to"):
            loaded.coef_at(0.05, table[3:])


def test_one_fit_serves_every_lambda_of_a_search():
    spec, table = bh.Glmnet("two ~ a + b + g"), as_table(DATA)
    values = spec.search_space(spec.prepare(table))["lambdas"][::7]
    for lam, served in zip(values, spec.predict_path(table, table, values), strict=True):
        alone = spec.with_options(lambdas=lam).fit(DATA).predict(type="prob")
        assert_close(served.values, alone, 0, 1e-5)


def test_groups_and_time_reach_the_inner_folds():
    stream = np.random.default_rng(0)
    subjects = pl.DataFrame(stream.normal(size=(30, 60))).with_row_index("subject")
    # Visits differ a little, since exact copies would share a fold anyway.
    noise = pl.Series(stream.normal(0, 0.01, 120))
    table = as_table(pl.concat([subjects] * 4).with_columns(pl.col("column_1") + noise))
    spec = bh.CVGlmnet("column_0 ~ . - subject", folds=5, rule="min", n_lambdas=20)
    assert spec.fit(table).errors.min() < 0.1
    assert spec.fit(table.with_roles(groups="subject")).errors.min() > 0.4
    assert spec.fit(table.with_roles(time="subject")).errors.min() > 0.4


@pytest.mark.parametrize("seed", range(5))
def test_inner_folds_by_group_and_time_may_lack_a_class(seed):
    stream = np.random.default_rng(seed)
    table = {"id": np.arange(60) % 12, "t": np.arange(60) // 12, "x": stream.normal(size=60)}
    table["y"] = np.array(["u", "v"])[(np.arange(60) + (stream.random(60) < 0.3)) % 2]
    result = bh.cv(bh.CVGlmnet("y ~ x", n_lambdas=5), table, folds=3, groups="id", time="t")
    assert 0 <= result.scores["accuracy"] <= 1


def test_resample_with_no_row_to_hold_out_takes_the_largest_lambda():
    table = {"x": [1.0, 2.0, 3.0, 4.0], "y": ["u", "u", "v", "v"]}
    assert_close(bh.cv(bh.CVGlmnet("y ~ x"), table, folds=2).scores["log_loss"], np.log(2))
