"""Fits at the edge of a link's range, the names of separated columns, and rows of no weight."""

import numpy as np
import pytest
from scipy.optimize import nnls
from support import assert_close

import betahat as bh
from betahat.regression import least_squares


def sample(family, seed, rows=60):
    stream = np.random.default_rng(seed)
    a, b, c = stream.normal(size=(3, rows))
    mean = np.exp(1.5 * a + b)
    y = stream.random(rows) < mean / (1 + mean) if family == "binomial" else stream.poisson(mean)
    return {"a": a, "b": b, "c": c, "y": y.astype(float)}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "log"), ("binomial", "identity"), ("poisson", "identity")]
)
def test_fit_at_the_edge_is_the_constrained_minimum(family, link, seed):
    data = sample(family, seed)
    with pytest.warns(bh.ConvergenceWarning, match="edge of their range"):
        fit = bh.glm("y ~ .", data, family=family, link=link)
    assert fit.converged and fit.at_edge and np.isfinite(fit.residuals).all()
    assert "edge of their range" in str(fit.summary())
    x, y, mean = bh.model_matrix("y ~ .", data).to_numpy(), data["y"], fit.fitted
    variance = mean * (1 - mean) if family == "binomial" else mean
    score = x.T @ ((y - mean) / variance * (mean if link == "log" else 1))
    # Only the rows on the edge may hold the score back, and only from outside.
    pressed = (np.abs(y - mean) < 1e-5) * np.where(y == 0, -1, 1)
    assert nnls(x.T * pressed, score)[1] < 1e-3


def test_edge_fit_has_its_exact_value():
    data = {"x": range(5), "y": [0, 0, 1, 4, 5]}
    with pytest.warns(bh.ConvergenceWarning, match="edge"):
        fit = bh.glm("y ~ x", data, family="poisson", link="identity")
    np.testing.assert_allclose(list(fit.coef.values()), [0, 1], atol=1e-7)


def test_edge_fit_stays_in_range_under_a_huge_offset():
    data = sample("binomial", 0)
    with pytest.warns(bh.ConvergenceWarning, match="edge"):
        fit = bh.glm("y ~ I(a + 1e8) + b", data, family="binomial", link="log")
    assert fit.fitted.max() < 1 and np.isfinite(fit.resid("pearson")).all()


def test_a_fit_that_scoring_cannot_finish_converges():
    stream = np.random.default_rng(3)
    x = stream.normal(size=(12, 30))
    data = {"y": stream.gamma(1, np.exp(x[0])), **{f"x{j}": v for j, v in enumerate(x)}}
    fit = bh.glm("y ~ .", data, family="gamma", link="identity", max_iter=51)
    assert fit.converged
    assert np.abs(x @ ((data["y"] - fit.fitted) / fit.fitted**2)).max() < 0.05


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_names_just_the_pure_levels(link):
    stream = np.random.default_rng(0)
    g, y = np.arange(1500) % 300, stream.integers(2, size=1500)
    y[[0, 300]] = 0, 1
    pure = [f"factor(g){k}" for k in range(300) if np.ptp(y[g == k]) == 0]
    data = {"g": g, "x": stream.normal(size=1500), "y": y}
    with pytest.warns(bh.SeparationWarning):
        fit = bh.glm("y ~ x + factor(g)", data, family="binomial", link=link)
    assert list(fit.separated) == pure


def test_complete_separation_leaves_no_estimate_finite():
    data = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
    with pytest.warns(bh.SeparationWarning):
        assert bh.glm("y ~ x", data, family="binomial").separated == ("(Intercept)", "x")


@pytest.mark.parametrize(
    "options", [{}, {"family": "poisson", "link": "identity"}, {"family": "gamma"}]
)
@pytest.mark.parametrize("far", [-50, 50, 1e15])
def test_a_row_of_no_weight_changes_nothing(options, far):
    data = {"y": [1, 3, 2, 5, 4, 9], "x": [1, 2, 3, 4, 5, far], "k": [0] * 5 + [1]}
    model = bh.glm if options else bh.lm
    weighted = model("y ~ x + k", data | {"w": [1] * 5 + [0]}, weights="w", **options)
    dropped = model("y ~ x + k", {name: v[:5] for name, v in data.items()}, **options)
    assert_close(weighted.tidy().drop("term").to_numpy(), dropped.tidy().drop("term").to_numpy())
    assert "Aliased with earlier columns: k" in str(weighted.summary())


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g + x + near + I(x + near) + nested", {}),
        ("y ~ year + I(year^2) + I(year^3) + g", {}),
        ("y ~ 0 + x + near + g", {}),
        ("y ~ x + g", {"weights": "w"}),
        ("event ~ x + g + nested", {"family": "binomial"}),
    ],
)
def test_weak_columns_alone_give_the_numbers_of_a_full_qr(formula, options, monkeypatch):
    stream = np.random.default_rng(0)
    (x, noise, y), g = stream.normal(size=(3, 3000)), stream.integers(40, size=3000)
    data = {
        "g": g.astype(str),
        "nested": (g // 10).astype(str),
        "x": x,
        "near": x + 1e-6 * noise,
        "year": stream.integers(1990, 2020, 3000),
        "y": y,
        "event": (y > 0) & (g > 0),
        "w": np.where(g == 0, 1e-6, 1),
    }
    model = bh.glm if "family" in options else bh.lm
    dense = model(formula, data, **options).tidy().drop("term").to_numpy()
    monkeypatch.setattr(least_squares, "_LARGE_QR", 0)
    monkeypatch.delattr(least_squares, "qr_factor")
    assert_close(model(formula, data, **options).tidy().drop("term").to_numpy(), dense, rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_separation_is_seen_under_the_heavy_tails_of_the_cauchit(seed):
    stream = np.random.default_rng(seed)
    g, x = np.arange(48) % 12, stream.normal(size=48)
    y = np.where(g % 3 == 1, np.arange(48) < 24, g % 3 == 2)
    data = {"x": x, "g": g, "y": y}
    with pytest.warns(bh.SeparationWarning):
        fit = bh.glm("y ~ x + factor(g)", data, family="binomial", link="cauchit")
    assert "factor(g)2" in fit.separated and "x" not in fit.separated


@pytest.mark.parametrize(
    ("family", "column", "unit"),
    [
        ("gaussian", "y", 1e-9),
        ("inverse_gaussian", "y", 1e12),
        ("quasipoisson", "y", 1e-12),
        ("gamma", "w", 1e-12),
    ],
)
def test_a_deviance_that_is_small_by_its_units_does_not_stop_the_fit(family, column, unit):
    stream = np.random.default_rng(0)
    x = stream.normal(size=80)
    data = {"x": x, "y": stream.gamma(2, np.exp(x / 2)), "w": np.ones(80)}
    spec = bh.GLM("y ~ x", family=family, link="log", weights="w")
    scaled = spec.fit(data | {column: data[column] * unit})
    assert scaled.coef["x"] == pytest.approx(spec.fit(data).coef["x"], rel=1e-3)


@pytest.mark.filterwarnings("ignore::betahat.ConvergenceWarning")
def test_a_jump_over_the_pole_of_the_inverse_link_does_not_strand_the_fit():
    for seed in range(40):
        stream = np.random.default_rng(seed)
        x = stream.standard_t(2, size=(8, 100))
        y = np.exp((x.sum(axis=0) / 4).clip(-4, 4) + stream.normal(size=100) * 0.3)
        fit = bh.glm("y ~ .", {"y": y, **{f"x{j}": v for j, v in enumerate(x)}}, link="inverse")
        assert fit.deviance < 0.9 * fit.null_deviance
        assert fit.across_pole == (fit.fitted.min() < 0)


def test_means_on_both_sides_of_the_pole_are_warned_of():
    x = np.array([-3, -2, -1, 1, 2, 3])
    with pytest.warns(bh.ConvergenceWarning, match="pass through infinity"):
        fit = bh.glm("y ~ x", {"x": x, "y": 1 / x + 0.01}, link="inverse")
    assert fit.coef["x"] == pytest.approx(1, abs=0.01)


@pytest.mark.filterwarnings("error")
def test_a_null_model_out_of_range_leaves_the_fit_testable():
    data = {"x": [1, 2, 3, 4, 5], "y": [3, 1, 2, 0.5, 0.9]}
    fit = bh.glm("y ~ 0 + x", data, family="gamma")
    assert fit.null_deviance == np.inf
    assert 0 < fit.tidy()["p_value"][0] < 0.05
    with pytest.raises(bh.DataError, match="not the 5 rows"):
        fit.diagnostics(data | {"y": [1, 2, 3, 4, 5]})


def test_an_offset_wider_than_the_predictor_leaves_a_start():
    y, offset = np.array([20, 3, 2, 30, 1, 4]), np.array([0, 1, 2, 0, 3, 1])
    fit = bh.glm("y ~ offset(o)", {"y": y, "o": offset}, family="gamma")
    # Under the canonical link, the means add up to the responses.
    assert fit.fitted.sum() == pytest.approx(y.sum())
    data = {"y": [0.1, 0.2, 0.5, 0.6], "o": [0, 1, 2, 3], "x": [0, 1, 2, 3]}
    spread = bh.glm("y ~ x + offset(o)", data, family="quasibinomial", link="identity")
    assert spread.null_deviance == np.inf
