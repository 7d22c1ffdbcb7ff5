"""The maximum is found: on hard designs, in any units, and on the boundary."""

import numpy as np
import polars as pl
import pytest
from mixed.hard_designs import GENERALISED, LINEAR, hard_design
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.mixed.cholesky import Cholesky, Pattern

SLEEP, TABLE = bh.dataset("sleepstudy"), r_table(fixture("mixed")["data"])
pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore:Singular fit", "ignore:Separation"),
]


@pytest.mark.parametrize("start", range(0, LINEAR + GENERALISED, 60))
def test_the_likelihood_is_never_below_lme4s(start):
    for seed in range(start, start + 60):
        formula, family, data = hard_design(seed)
        if family == "gaussian":
            fit = bh.lmer(formula, data, reml=seed % 2 == 1)
        else:
            fit = bh.glmer(formula, data, family=family)
        assert fit.converged and fit.log_lik > fixture("mixed_hard")[seed] - 1e-6, seed


@pytest.mark.parametrize(("scale", "origin"), [(1e-9, 0), (86_400, 1.7e9), (1e12, 0)])
def test_units_do_not_matter(scale, origin):
    formula = "Reaction ~ Days + (Days | Subject)"
    moved = SLEEP.with_columns(pl.col("Days") * scale + origin, pl.col("Reaction") / scale)
    plain, fit = bh.lmer(formula, SLEEP), bh.lmer(formula, moved)
    assert_close(fit.predict() * scale, plain.predict(), 1e-7)
    assert_close(fit.tidy()[1, "p_value"], plain.tidy()[1, "p_value"], 1e-4)
    assert_close(fit.variances[1, "sd"] * scale**2, plain.variances[1, "sd"], 1e-6)


def test_groups_that_dwarf_the_residual():
    stream, g = np.random.default_rng(0), np.arange(60) // 6
    y = 1e4 * stream.normal(size=10)[g] + stream.normal(size=60)
    within = y.reshape(10, 6).var(axis=1, ddof=1).mean()
    between = y.reshape(10, 6).mean(axis=1).var(ddof=1) - within / 6
    fit = bh.lmer("y ~ 1 + (1 | g)", {"y": y, "g": g})
    assert_close(fit.variances["variance"], [between, within], 1e-5)
    assert_close(fit.tidy()["df"], [9], 1e-2)


def test_a_variance_of_zero_is_exact_and_named():
    data = {"y": [1.0, 2, 3] * 4, "g": np.arange(12) // 3}
    with pytest.warns(bh.BetahatWarning, match=r"Singular fit: \(1 \| g\) has a variance of zero"):
        fit = bh.lmer("y ~ 1 + (1 | g)", data)
    assert fit.variances[0, "sd"] == 0 and fit.glance()[0, "singular"]
    assert_close(fit.tidy()["df"], [11], 1e-6)
    assert fit.variance_intervals()[0, "conf_low"] == 0


def test_a_correlation_of_one_is_exact_and_named():
    g, x = np.arange(40) // 4, np.arange(40) % 4
    data = {"y": (g % 5) * (1 + x) + np.tile([1, -1, -1, 1], 10), "x": x, "g": g}
    fit = bh.lmer("y ~ x + (x | g)", data)
    assert fit.correlations[0, "correlation"] == 1
    assert "(x | g) has perfectly correlated effects" in str(fit.summary())


def test_variances_that_the_data_cannot_tell_apart_raise_no_alarm():
    fit, plain = (bh.lmer(f"y ~ x + {terms}", TABLE) for terms in ("(f || a)", "(0 + f | a)"))
    assert_close(fit.log_lik, plain.log_lik)
    assert_close(fit.tidy()["df"], plain.tidy()["df"], 1e-2)


def test_counts_that_vary_as_poissons_have_no_theta():
    data = {"y": np.tile([4, 5, 6], 8) * (1 + np.arange(24) // 6), "g": np.arange(24) // 6}
    with pytest.warns(bh.BetahatWarning, match="theta is infinite"):
        fit = bh.glmer("y ~ 1 + (1 | g)", data, family="negative_binomial")
    assert_close(fit.log_lik, bh.glmer("y ~ 1 + (1 | g)", data, family="poisson").log_lik)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("size ~ x + (1 | a)", "gamma", "log"),
        ("count ~ x + (1 | a)", "negative_binomial", "log"),
        ("yes ~ x + (1 | a)", "binomial", "cauchit"),
        ("count ~ 1 + (1 | b)", "poisson", "sqrt"),
    ],
)
@pytest.mark.parametrize("nodes", [1, 5])
def test_the_gradient_vanishes_by_differences_too(formula, family, link, nodes):
    spec = bh.Glmer(formula, family=family, link=link, quadrature=nodes)
    model, found = spec.minimised(spec.fit(TABLE).training_frame())
    root, others, near = found.point.root, found.point.others, found.point.state
    for step in 1e-4 * np.eye(1 + len(others)):
        ends = [model(root + s * step[0], others + s * step[1:], near).deviance for s in (1, -1)]
        assert abs(ends[0] - ends[1]) / 2e-4 < 1e-3


@pytest.mark.parametrize(("size", "links", "is_dense"), [(60, 50, False), (300, 1500, True)])
def test_the_sparse_factor_is_the_dense_one(size, links, is_dense):
    stream, diagonal = np.random.default_rng(0), np.arange(size)
    pairs = np.sort(stream.integers(size, size=(links, 2)))
    columns, rows = (np.append(line, diagonal) for line in pairs.T)
    entries, matrix = stream.uniform(0, 0.1, len(rows)), np.eye(size)
    np.add.at(matrix, (rows, columns), entries)
    matrix += np.tril(matrix, -1).T
    factor = Cholesky(Pattern(rows, columns, size), entries)
    assert factor.pattern.sparse and bool(factor.pattern.dense) == is_dense
    assert_close(factor.log_determinant, np.linalg.slogdet(matrix)[1])
    assert_close(factor.solve(diagonal + 1.0), np.linalg.solve(matrix, diagonal + 1.0))
    assert_close(factor.selected_inverse(), np.linalg.inv(matrix)[rows, columns], atol=1e-14)


def test_nested_factors_stay_sparse():
    rows = np.arange(24_000)
    noise = np.random.default_rng(0).normal(size=(4, len(rows)))
    data = {"a": rows // 24, "b": rows // 6 % 4, "c": rows // 2 % 3}
    data["y"] = noise[0] + noise[1, rows // 2] + noise[2, rows // 6] + noise[3, rows // 24]
    fit = bh.lmer("y ~ 1 + (1 | a/b/c)", data)
    assert fit.variances["group"].to_list() == ["a:b:c", "a:b", "a", "Residual"]
    assert_close(fit.variances["sd"], [1] * 4, 0.1)
    pattern = fit.minimised(fit.training_frame())[0].design.pattern
    assert not pattern.dense and len(pattern.rows) == 3 * 12_000 + 2 * 4000 + 1000


def test_groupings_that_cross_only_nearby_stay_sparse():
    stream, teachers = np.random.default_rng(0), 3000
    pupil = np.arange(48_000) // 4
    nearby = (pupil // 4 + stream.integers(5, size=len(pupil))) % teachers
    teacher, effects = stream.permutation(teachers)[nearby], stream.normal(size=(2, 12_000))
    y = effects[0, pupil] + effects[1, teacher] + stream.normal(size=len(pupil)) / 4
    fit = bh.lmer(
        "y ~ 1 + (1 | pupil) + (1 | teacher)", {"y": y, "pupil": pupil, "teacher": teacher}
    )
    assert fit.minimised(fit.training_frame())[0].design.pattern.dense < 100
    found = fit.random_effects.filter(group="teacher")["estimate"]
    assert np.corrcoef(found, effects[1, :teachers])[0, 1] > 0.95
