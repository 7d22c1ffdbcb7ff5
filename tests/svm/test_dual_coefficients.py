import numpy as np
import polars as pl
import pytest
from support import FIXTURES, assert_close

import betahat as bh

# Rounded, so that rows repeat.
IRIS = bh.dataset("iris").with_columns(pl.selectors.numeric().round())
X = IRIS.drop("Species").to_numpy()


def expansion(duals, kernel):
    rows = X[duals["row"].to_numpy()]
    values = X @ rows.T if kernel == "linear" else np.exp(-np.square(X[:, None] - rows).sum(2) / 4)
    return values @ duals["dual"].to_numpy()


@pytest.mark.parametrize("kernel", ["linear", "radial"])
def test_the_duals_give_the_decision_values(kernel, tmp_path):
    bh.svm("Species ~ .", IRIS, kernel=kernel, cost=0.5, scale=False, tolerance=1e-8).save(
        tmp_path / "m.bh"
    )
    fit = bh.load(tmp_path / "m.bh")
    table = fit.dual_coef
    assert set(table["row"]) == set(fit.support) and table["dual"].abs().max() <= 0.5
    for (negative, positive), link in zip(fit.pairs, fit.predict(IRIS, "link").T, strict=True):
        duals = table.filter(negative=negative, positive=positive)
        assert (IRIS["Species"][duals["row"]] == positive).equals(duals["dual"] > 0)
        assert np.ptp(link - expansion(duals, kernel)) < 1e-5
        assert_close(duals["dual"].sum(), 0, atol=1e-6)


def test_a_regression_has_one_machine():
    data = IRIS.drop("Species").with_columns(y=np.sin(X.sum(axis=1)))
    fit = bh.svm("y ~ .", data, scale=False)
    assert fit.dual_coef.columns == ["row", "dual"]
    assert np.ptp(fit.predict() - expansion(fit.dual_coef, "radial")) < 1e-5


def test_an_old_file_says_that_it_has_none():
    with pytest.raises(bh.DataError, match="Fit it again"):
        _ = bh.load(FIXTURES / "models" / "v1" / "svm-binary.bh").dual_coef
