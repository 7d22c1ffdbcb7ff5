"""Whichever way a path is solved, it must meet the optimality (KKT) conditions."""

import numpy as np
import polars as pl
import pytest
from scipy import special
from support import assert_close

import betahat as bh
from betahat.data.table import as_table
from betahat.linear.penalized import inner_solvers as curvature
from betahat.linear.penalized.hessian import RowHessian
from betahat.linear.penalized.objectives import FromRows
from betahat.linear.penalized.parameters import Parameters
from betahat.regression.rows import Rows

FAMILIES = ["gaussian", "binomial", "poisson", "multinomial"]


def make_table(rows, columns, family, correlation=0.0, levels=0, seed=0):
    stream = np.random.default_rng(seed)
    x = stream.normal(size=(rows, columns)) * np.sqrt(1 - correlation)
    x += np.sqrt(correlation) * stream.normal(size=(rows, 1))
    signal = x[:, 0] - x[:, 1] + x[:, 2] / 2
    table = pl.DataFrame(x * stream.lognormal(0, 2, columns) + stream.normal(0, 5, columns))
    if levels:
        codes = stream.integers(levels, size=rows)
        table = table.with_columns(f=codes.astype(str), h=stream.choice(list("abc"), rows))
        signal += stream.normal(0, 0.7, levels)[codes]
    noisy = signal + stream.logistic(size=rows) / 2
    y = {
        "gaussian": noisy,
        "binomial": 1.0 * (noisy > 0),
        "poisson": stream.poisson(np.exp(signal)),
        "multinomial": np.digitize(noisy, [-1, 0, 1]),
    }[family]
    return table.with_columns(y=y, w=stream.integers(0, 4, rows))


def worst_violation(fit, table):
    """As a share of the largest slope at the start, computed from the dense model matrix."""
    table = table.filter(pl.col("w") > 0)
    x = bh.model_matrix(fit.blueprint.formula, table, contrasts=fit.spec.contrasts).to_numpy()
    y, w, alpha = table["y"].to_numpy(), table["w"].to_numpy() / table["w"].sum(), fit.spec.alpha
    targets = np.eye(y.max() + 1)[y] if fit.family == "multinomial" else y[:, None]
    centred = x[:, 1:] - w @ x[:, 1:]
    scales = np.sqrt(w @ centred**2)
    varies = scales > 1e-9
    standard = centred[:, varies] / scales[varies]
    unit = np.sqrt(w @ (y - w @ y) ** 2) if fit.family == "gaussian" else 1
    inverse = {
        "gaussian": np.positive,
        "binomial": special.expit,
        "poisson": np.exp,
        "multinomial": lambda eta: special.softmax(eta, axis=1),
    }[fit.family]
    worst = 0
    for lam, values in zip(fit.lambdas, fit.coefficients, strict=True):
        b = np.zeros((targets.shape[1], x.shape[1]))
        b.flat[fit.parameters] = values
        residuals = w[:, None] * (targets - inverse(x @ b.T))
        slopes = (b[:, 1:] * scales)[:, varies]
        pull = residuals.T @ standard - lam * (1 - alpha) * slopes / unit
        inside = np.abs(pull - lam * alpha * np.sign(slopes))
        gaps = np.where(slopes != 0, inside, np.abs(pull) - lam * alpha)
        worst = max(worst, gaps.max(), np.abs(residuals.sum(axis=0)).max())
        assert not b[:, 1:][:, ~varies].any()
    return worst / (fit.lambdas[0] * max(alpha, 1e-3))


SHAPES = {
    "tall": ("y ~ .", {"rows": 1500, "columns": 80}),
    "wide": ("y ~ .", {"rows": 60, "columns": 400}),
    "correlated": ("y ~ .", {"rows": 300, "columns": 40, "correlation": 0.995}),
    "wide correlated": ("y ~ .", {"rows": 50, "columns": 350, "correlation": 0.9}),
    "interactions": ("y ~ . + f:h + f:column_0", {"rows": 300, "columns": 4, "levels": 12}),
}


@pytest.mark.parametrize("alpha", [0, 0.2, 1])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_path_is_optimal(family, shape, alpha):
    formula, sizes = SHAPES[shape]
    table = make_table(family=family, **sizes)
    contrasts = {"h": "sum"} if "h" in table.columns else None
    options = {"alpha": alpha, "weights": "w", "contrasts": contrasts, "n_lambdas": 30}
    fit = bh.glmnet(formula, table, family=family, **options)
    assert fit.converged
    assert worst_violation(fit, table) < (1e-8 if family == "gaussian" else 1e-5)


@pytest.mark.parametrize("alpha", [0.1, 1])
@pytest.mark.parametrize("family", FAMILIES)
def test_path_is_optimal_when_no_hessian_is_formed(family, alpha, monkeypatch):
    monkeypatch.setattr(curvature, "_MOST_DENSE_PARAMETERS", 10)
    table = make_table(80, 320, family, correlation=0.3, levels=5)
    fit = bh.glmnet("y ~ .", table, family=family, alpha=alpha, weights="w", n_lambdas=15)
    assert fit.converged
    assert worst_violation(fit, table) < 1e-5


@pytest.mark.parametrize(
    "formula", ["y ~ . - h", "y ~ .", "y ~ . + h * (column_0 + column_1 + column_2)"]
)
def test_multinomial_is_optimal_where_most_levels_lack_a_class(formula):
    table = make_table(1200, 3, "multinomial", levels=170)
    options = {"weights": "w", "n_lambdas": 15, "lambda_min_ratio": 5e-3}
    fit = bh.glmnet(formula, table, family="multinomial", **options)
    assert fit.converged
    assert worst_violation(fit, table) < 1e-5


@pytest.mark.parametrize("alpha", [0, 1])
def test_thousands_of_levels_need_no_dummies(alpha):
    """With the intercept given, each level's own optimality condition stands alone."""
    stream = np.random.default_rng(0)
    codes = stream.integers(6000, size=40_000)
    y = stream.normal(size=6000)[codes] + stream.normal(size=len(codes))
    lam = 0.3 if alpha == 0 else 0.004
    fit = bh.glmnet("y ~ factor(f)", {"f": codes, "y": y}, alpha=alpha, lambdas=lam)
    residuals, slopes = y - fit.predict(), np.array(list(fit.coef.values()))[1:]
    present = np.unique(codes)[1:]
    shares = np.bincount(codes)[present] / len(y)
    scales = np.sqrt(shares * (1 - shares))
    pull = np.bincount(codes, residuals)[present] / len(y) / scales
    expected = lam * (np.sign(slopes) if alpha else slopes * scales / y.std())
    assert np.count_nonzero(slopes) > 3000
    assert_close(pull[slopes != 0], expected[slopes != 0], 0, 1e-6)
    assert np.abs(pull[slopes == 0]).max(initial=0) <= lam + 1e-6


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_lambda_off_the_path_is_solved_and_not_interpolated(family, shape):
    table = make_table(family=family, **SHAPES[shape][1])
    coarse = bh.glmnet("y ~ .", table, family=family, alpha=0.9, weights="w", n_lambdas=4)
    lam = float(np.sqrt(coarse.lambdas[1] * coarse.lambdas[2]))
    exact = coarse.update(lambdas=[coarse.lambdas[0], lam])
    assert worst_violation(exact, table) < 1e-5
    assert_close(coarse.predict(type="link", lam=lam), exact.predict(type="link"), 0, 1e-4)


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_no_penalty_gives_the_glm(family):
    table = make_table(400, 4, family, correlation=0.9, levels=4)
    fit = bh.glmnet("y ~ .", table, family=family, weights="w", lambdas=0)
    expected = bh.glm("y ~ .", table, family=family, weights="w", epsilon=1e-13)
    assert fit.coef == pytest.approx(expected.coef, rel=1e-6)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("shape", ["wide", "interactions"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_folds_score_as_refitting_does(family, shape, alpha):
    formula, sizes = SHAPES[shape]
    table = make_table(family=family, **sizes).with_columns(w=pl.col("w") + 1)
    folds = np.arange(table.height) % 3
    options = {"family": family, "alpha": alpha, "weights": "w", "lambdas": [2, 0.3, 0.05]}
    fit = bh.cv_glmnet(formula, table.with_columns(fold=folds), folds="fold", **options)
    y, means = table["y"].to_numpy(), np.empty((3, table.height))
    for held in (folds == fold for fold in range(3)):
        refit = bh.glmnet(formula, table.filter(~held), **options)
        means[:, held] = [refit.predict(table.filter(held), lam=lam) for lam in fit.lambdas]
    losses = (y - means) ** 2 if family == "gaussian" else 2 * special.kl_div(y, means)
    assert_close(fit.path["mean"], np.average(losses, axis=1, weights=table["w"]), 1e-3)


@pytest.mark.parametrize("family", FAMILIES[:3])
@pytest.mark.parametrize(
    ("formula", "shape", "alpha"),
    [
        ("y ~ .", {"rows": 40, "columns": 700, "levels": 3}, 0.02),
        ("y ~ .", {"rows": 40, "columns": 700, "correlation": 0.9}, 0.1),
        ("y ~ . + h:column_0", {"rows": 2500, "columns": 3, "levels": 500}, 1),
        ("y ~ .", {"rows": 2500, "columns": 3, "levels": 500}, 0.3),
    ],
)
def test_path_is_optimal_with_a_low_rank_or_sparse_hessian(family, formula, shape, alpha):
    table = make_table(family=family, **shape)
    fit = bh.glmnet(formula, table, family=family, alpha=alpha, weights="w", n_lambdas=20)
    assert fit.converged
    assert worst_violation(fit, table) < 1e-6


@pytest.mark.parametrize("terms", ["f - 1", "f + h + column_0", "f * column_0 + h", "f:h"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_form_of_the_hessian_is_the_same_matrix(family, terms):
    table = make_table(1500, 3, family, levels=300).with_columns(column_0=np.linspace(3, 4, 1500))
    spec = bh.Glmnet(f"y ~ {terms}", family=family, weights="w")
    frame = spec.prepare(as_table(table))
    objective = FromRows(Rows.of(frame), spec.loss_for(frame.blueprint))
    stream, outputs = np.random.default_rng(0), objective.loss.outputs
    chosen = np.flatnonzero(stream.random(outputs * frame.design.width) < 0.9)
    used, vectors = Parameters(objective.layout, outputs, chosen), stream.random((3, len(chosen)))
    at = stream.normal(0, 0.3, len(chosen))
    hessian = RowHessian(objective, used, at)
    dense = hessian.dense()
    below, above = (objective.measure(used, at + h * vectors, used)[1] for h in (-1e-5, 1e-5))
    assert_close(vectors @ dense, (below - above) / 2e-5, atol=1e-7)
    assert used.has_block_gram
    for times in (hessian.times, hessian.by_blocks()):
        assert_close(times(vectors), vectors @ dense, atol=1e-12)
    assert_close(hessian.diagonal(), dense.diagonal(), atol=1e-12)


@pytest.mark.parametrize("n_lambdas", [8, 20])
@pytest.mark.parametrize("count", [1e3, 1e4, 1e6])
@pytest.mark.parametrize("levels", [40, 200])
def test_one_huge_count_alone_in_its_level_does_not_derail_the_path(levels, count, n_lambdas):
    """The quadratic at one lambda then predicts an astronomical mean for the next."""
    table = make_table(600, 3, "poisson", levels=levels)
    table = pl.concat(
        [table, table[:1].with_columns(f=pl.lit("999"), y=int(count), w=1).cast(table.schema)]
    )
    fit = bh.glmnet("y ~ .", table, family="poisson", weights="w", n_lambdas=n_lambdas)
    assert fit.converged
    assert worst_violation(fit, table) < 1e-5
