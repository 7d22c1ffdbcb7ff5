"""Factor analysis against factanal."""

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("unsupervised")
DATA = {"cars": r_table(R["cars"]), "boston": bh.dataset("Boston").drop("black")}
CARS = DATA["cars"]


@pytest.mark.parametrize(
    ("name", "expected"), [(name, case) for name in DATA for case in R["factors"][name]]
)
def test_factanal(name, expected):
    fit = bh.factor_analysis(DATA[name], expected["factors"], rotation=expected["rotation"])
    assert fit.converged and fit.df == expected["df"]
    assert_close(fit.uniquenesses, expected["uniquenesses"], atol=1e-5)
    assert_close(fit.loadings, expected["loadings"], atol=1e-5)
    assert_close([fit.statistic, fit.p_value], [expected["statistic"], expected["p_value"]], 1e-6)
    assert_close(fit.transform(method="bartlett")[:4], expected["bartlett"], atol=1e-4)
    # R's regression scores leave out the correlations among oblique factors.
    thomson = np.array(expected["regression"]) @ fit.factor_correlation
    assert_close(fit.scores[:4], thomson, atol=1e-4)


def test_rotation_does_not_change_the_model():
    plain = bh.factor_analysis(CARS, 3, rotation="none")
    oblique = bh.factor_analysis(CARS, 3, rotation="promax")
    implied = oblique.loadings @ oblique.factor_correlation @ oblique.loadings.T
    assert_close(implied, plain.loadings @ plain.loadings.T)
    assert_close(oblique.factor_correlation.diagonal(), 1)
    assert_close(oblique.scores @ oblique.loadings.T, plain.scores @ plain.loadings.T, atol=1e-9)
    assert "Factor correlations" in repr(oblique)


def test_no_degrees_of_freedom():
    fit = bh.factor_analysis(CARS, 1, ["mpg", "disp", "hp"])
    assert fit.df == 0 and np.isnan(fit.p_value) and "No degrees" in repr(fit)
    assert_close(fit.loadings @ fit.loadings.T + np.diag(fit.uniquenesses), fit.correlation, 1e-6)


def test_a_heywood_case_is_named():
    fit = bh.factor_analysis(bh.dataset("iris"), 1)
    assert fit.converged and fit.uniquenesses[2] == 0.005
    assert "(Heywood cases): Petal.Length" in repr(fit) and "left out: Species" in repr(fit)


def test_tables_with_incomplete_rows():
    data = CARS.with_columns(CARS["hp"].clone().scatter(2, None))
    fit = bh.factor_analysis(data, 2)
    assert fit.tidy().columns == ["term", "uniqueness", "Factor1", "Factor2"]
    assert fit.glance()["nobs"][0] == len(fit.scores) == 31
    assert_close(fit.augment()["Factor2"].drop_nulls(), fit.scores[:, 1])


@pytest.mark.parametrize(
    ("data", "factors", "message"),
    [
        (CARS, 7, "at most 6"),
        (CARS, 0, "factors must be"),
        (CARS[:, :2], 1, "three variables"),
        (CARS[:8], 1, "more rows than variables"),
        (CARS[:1], 1, "only one row"),
        (CARS.with_columns(same=1), 1, "'same' is constant"),
        (CARS.with_columns(both=pl.col("hp") + pl.col("wt")), 1, "dependent: hp, wt, both"),
    ],
)
def test_bad_input(data, factors, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.factor_analysis(data, factors)
