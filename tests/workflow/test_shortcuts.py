"""Where folds or resamples share work, the results are those of fitting each by itself."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.workflow.resampling import bootstrap, fold_predictions

STREAM = np.random.default_rng(0)
X = STREAM.normal(size=300)
DATA = pl.DataFrame(
    {
        "x": X + 100,
        "g": STREAM.choice(list("abc"), 300),
        "rare": ["one"] + ["usual"] * 299,
        "w": STREAM.integers(1, 4, 300),
        "up": X + STREAM.logistic(size=300) > 0,
        "count": STREAM.poisson(np.exp(X / 2)),
        "y": np.exp(X + STREAM.normal(size=300)),
        "t": np.arange(300) // 2,
    }
)


@pytest.fixture
def refits(monkeypatch):
    made, attempt = [], fold_predictions.attempt
    for module in (fold_predictions, bootstrap):
        monkeypatch.setattr(module, "attempt", lambda *a: made.append(1) or attempt(*a))
    return made


def assert_as_refitted(spec, data, monkeypatch, **options):
    shared = bh.cv(spec, data, **options)
    monkeypatch.setattr(bh.GLM, "predict_held_out", lambda *_: None)
    refitted = bh.cv(spec.with_options(epsilon=1e-12), data, **options)
    assert_close(shared.predictions, refitted.predictions, rtol=1e-7, atol=1e-7)
    return shared


@pytest.mark.parametrize("options", [{}, {"folds": 3, "repeats": 2}, {"groups": "t"}])
@pytest.mark.parametrize(
    "spec",
    [
        bh.GLM("up ~ x * g", family="binomial", weights="w"),
        bh.GLM("up ~ poly(x, 2)", family="quasibinomial"),
        bh.GLM("cbind(count, w) ~ x", family="binomial"),
        bh.GLM("count ~ 0 + g + I(x - 100) + offset(log(w))", family="poisson"),
    ],
    ids=repr,
)
def test_glm_folds_end_where_refits_do(spec, options, refits, monkeypatch):
    bh.cv(spec, DATA, **options)
    assert len(refits) <= 1
    assert_as_refitted(spec, DATA, monkeypatch, **options)


@pytest.mark.parametrize("options", [{"time": "t", "folds": 4}, {"folds": "loo"}])
def test_glm_in_time_order_and_row_by_row(options, monkeypatch):
    assert_as_refitted(bh.GLM("up ~ x", family="binomial"), DATA[:80], monkeypatch, **options)


def test_a_fold_without_a_level_learns_nothing_of_it(refits, monkeypatch):
    data = DATA.with_columns(DATA["count"].clone().scatter(0, 50))
    spec = bh.GLM("count ~ x + rare", family="poisson")
    assert bh.cv(spec, data).predictions[0] < 5
    assert len(refits) == 1
    assert_as_refitted(spec, data, monkeypatch)


def test_a_separated_fold_is_refitted_and_named():
    x = np.arange(40.0)
    result = bh.cv(bh.GLM("y ~ x", family="binomial"), {"x": x, "y": (x > 20) | (x == 3)}, 5)
    assert any(note.startswith("In 1 of 5 folds: Separation") for note in result.notes)


@pytest.mark.parametrize(
    "spec",
    [
        bh.LM("log(y) ~ x + g", weights="w"),
        bh.LM("y ~ x + rare"),
        bh.GLM("up ~ x + g", family="binomial"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("groups", [None, "t"])
def test_resamples_fitted_together_are_those_fitted_singly(spec, groups, refits, monkeypatch):
    together = bh.bootstrap(spec, DATA, 30, groups=groups)
    assert len(refits) < 30
    monkeypatch.setattr(bootstrap, "_ROWS_PER_BATCH", 1)
    singly = bh.bootstrap(spec, DATA, 30, groups=groups)
    for name in ("replicates", "out_of_bag"):
        assert_close(
            getattr(together, name).to_numpy(), getattr(singly, name).to_numpy(), rtol=1e-7
        )


@pytest.mark.parametrize("model", [bh.LM("y ~ x + count + g"), bh.Tree("up ~ log(count + 1) + x")])
def test_steps_learned_once_leave_the_rows_that_applying_them_does(model):
    gappy = DATA.with_columns(pl.when(pl.col("w") > 1).then(pl.col("x", "g")))
    once = bh.Pipeline(bh.Impute(), bh.Scale(), bh.PCA(), model).fit(gappy)
    # Any other Impute is learned anew after the usable rows are known.
    anew = bh.Pipeline(bh.Impute(seed=1), bh.Scale(), bh.PCA(), model).fit(gappy)
    assert_close(once.predict(type="response"), anew.predict(gappy, type="response"))
