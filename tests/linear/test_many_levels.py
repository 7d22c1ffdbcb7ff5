"""Eliminating a large factor, and a penalty, against the dense normal equations."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.data.table import as_table
from betahat.formula.blocks import Blocks
from betahat.regression.least_squares import response_less_offset, solve
from betahat.regression.rows import Rows


def make_table(rows, levels):
    stream = np.random.default_rng(0)
    x, g = stream.normal(size=rows), stream.permutation(np.arange(rows) % levels)
    y = x + stream.normal(size=levels)[g] + stream.normal(size=rows)
    columns = {"x": x, "t": 1.7e9 + np.arange(rows), "g": g.astype(str), "y": y}
    columns |= {"h": stream.choice(list("abc"), rows), "w": stream.uniform(1, 2, rows)}
    return pl.DataFrame(columns | {"n": stream.poisson(5 + np.abs(y)), "per_level": g / 7})


TABLE = make_table(3000, 250)


@pytest.mark.parametrize("terms", ["x + g + t", "C(h, sum) * x + g", "0 + g + h", "x:g + h"])
@pytest.mark.parametrize("model", [bh.lm, lambda *a, **k: bh.glm(*a, family="poisson", **k)])
def test_elimination_changes_no_result(model, terms, monkeypatch, tmp_path):
    def results(fit):
        numbers = pl.selectors.float()
        tables = fit.tidy(), fit.glance(), fit.tidy(vcov="HC3", data=TABLE), fit.diagnostics(TABLE)
        tables += fit.predict(TABLE, interval="confidence"), bh.anova(fit, type=2, data=TABLE)
        return [fit.vcov, *(table.select(numbers).fill_null(0).to_numpy() for table in tables)]

    model(f"n ~ {terms}", TABLE, weights="w").save(tmp_path / "m.bh")
    fit = bh.load(tmp_path / "m.bh")
    assert fit.factor.eliminated is not None
    found = results(fit)
    monkeypatch.setattr(Blocks, "split", property(lambda _: None))
    dense = model(f"n ~ {terms}", TABLE, weights="w")
    assert dense.factor.eliminated is None
    for ours, expected in zip(found, results(dense), strict=True):
        assert_close(ours, expected, rtol=1e-6)


def test_an_aliased_column_is_still_the_one_that_r_drops():
    assert bh.lm("y ~ per_level + g", TABLE).aliased == ["g99"]


def test_twenty_thousand_levels():
    table = make_table(80_000, 20_000)
    fit = bh.lm("y ~ x + g", table)
    within = table.select(pl.col("x", "y") - pl.col("x", "y").mean().over("g"))
    plain = bh.lm("y ~ 0 + x", within)
    inflation = np.sqrt(plain.df_residual / fit.df_residual)
    assert_close(fit.tidy().row(1)[1:3], np.array(plain.tidy().row(0)[1:3]) * [1, inflation])
    assert fit.predict(table[:5], interval="prediction").null_count().sum_horizontal()[0] == 0
    with pytest.raises(bh.DataError, match="per_level"):
        bh.lm("y ~ per_level + g", table)


@pytest.mark.parametrize("is_matrix", [False, True])
@pytest.mark.parametrize(("terms", "rows"), [("x + h", 3000), ("x + g", 3000), ("x * h * w", 9)])
def test_a_penalty_is_added_to_the_normal_equations(terms, rows, is_matrix):
    frame = bh.LM(f"y ~ {terms}").prepare(as_table(TABLE[:rows]))
    x, problem = frame.design.to_array(), Rows.of(frame)
    differences = np.diff(np.eye(x.shape[1])[1:], axis=0)
    ridge = np.arange(x.shape[1]) / 3
    matrix = np.diag(ridge) + is_matrix * differences.T @ differences
    solution = solve(problem, response_less_offset, 1e-7, penalty=matrix if is_matrix else ridge)
    gram = x.T @ x + matrix
    assert_close(problem.unshift(solution.coefficients), np.linalg.solve(gram, x.T @ frame.y), 1e-7)
    assert_close(solution.factor.log_determinant, np.linalg.slogdet(gram)[1])


def test_a_multinomial_sandwich_is_that_of_the_same_logit():
    formula = "I(y > 0) ~ x + h + t"
    logit = bh.glm(formula, TABLE, family="binomial", epsilon=1e-14)
    assert_close(bh.multinom(formula, TABLE).robust_vcov("HC1"), logit.robust_vcov("HC1"), 1e-5)
