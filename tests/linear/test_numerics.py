"""The tails and triangular solves that a plain lm uses in place of SciPy's."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import linalg, special
from support import assert_close, fixture, floats

from betahat.numerics.products import times_transpose
from betahat.numerics.tails import f_tails, t_tails
from betahat.numerics.triangular import invert_upper, solve_upper
from betahat.runtime.kernel import USES_INTERNALS


@pytest.mark.parametrize("df", [0.3, 1, 2, 3, 7, 46, 59, 60, 61, 500, 10**4, 10**6, 10**9, np.inf])
def test_tails_of_t_are_scipys(df):
    t = np.concatenate([np.linspace(-6, 6, 1201), np.geomspace(1e-3, 1e100, 500), [np.inf, np.nan]])
    assert_close(t_tails(t, df), 2 * special.stdtr(df, -np.abs(t)), rtol=1e-12, atol=1e-300)


def test_tails_of_f_are_rs():
    for case in fixture("tails"):
        tails = f_tails(floats(case["statistic"]), case["above"], case["below"])
        # The logarithm of a tail has as many digits as a float, less those of `above`.
        assert_close(tails, case["tail"], rtol=1e-12 + 1e-14 * case["above"], atol=1e-290)


def test_tails_at_their_ends():
    tails = f_tails(np.array([0, -1e-9, np.inf, np.nan, 1, 1]), 2, np.array([5, 5, 5, 5, 0, -1]))
    assert_close(tails, [1, 1, 0, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("size", [1, 64, 65, 300])
def test_triangular_solves_are_lapacks(size):
    stream = np.random.default_rng(0)
    r, values = np.linalg.qr(stream.normal(size=(2 * size, size)), "r"), stream.random((size, 3))
    for given in (values, values[:, 0]):
        for transposed in (False, True):
            expected = linalg.solve_triangular(r, given, trans=int(transposed))
            assert_close(solve_upper(r, given, transposed=transposed), expected, atol=1e-14)
    assert_close(invert_upper(r) @ r, np.eye(size), atol=1e-14)


@pytest.mark.skipif(not USES_INTERNALS, reason="stock Numba imports scipy.linalg itself")
def test_a_plain_lm_imports_neither_of_scipys_large_modules():
    """The second process counts, since compiling imports them."""
    script = """
import sys, betahat as bh
fit = bh.lm("medv ~ .", bh.dataset("Boston"))
print(fit, fit.summary(), fit.tidy(), fit.glance(), fit.predict())
print({"scipy.special", "scipy.linalg"} & set(sys.modules))
"""
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")
    assert printed.endswith("set()\n")


def test_a_wide_product_is_the_same_by_tiles():
    matrix = np.random.default_rng(0).normal(size=(1100, 7))
    np.testing.assert_allclose(times_transpose(matrix), matrix @ matrix.T, atol=1e-13)
