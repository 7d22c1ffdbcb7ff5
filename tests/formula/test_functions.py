"""Formula functions on a few rows, against what R 4.2 prints for them."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

ROWS = pl.DataFrame(
    {"x": [1.0, 2, 3, 4, 6, 8], "g": list("ababab"), "h": ["u", "u", "v", "v", None, "u"]}
)


@pytest.mark.parametrize(
    ("digits", "given", "expected"),
    [
        (1, [0.15, 0.25, 0.35, 0.45, -0.15], [0.1, 0.2, 0.3, 0.4, -0.1]),
        (0, [0.5, 1.5, 2.5, -1.5, 1e300], [0, 2, 2, -2, 1e300]),
        (-2, [150, 250, 251], [200, 200, 300]),
    ],
)
def test_round_takes_the_nearer_stored_neighbour(digits, given, expected):
    found = bh.model_matrix(f"~ 0 + round(x, {digits})", {"x": given})
    assert found.to_series().to_list() == expected


@pytest.mark.parametrize(
    ("term", "first"),
    [
        ("I(x / sum(x))", 1 / 24),
        ("I(x / var(x))", 1 / 6.8),
        ("qlogis(x / 10)", np.log(1 / 9)),
        ("plogis(x)", 1 / (1 + np.exp(-1))),
        ("qnorm(x / 40)", -1.959963984540054),
        ("pnorm(x)", 0.841344746068543),
        ("as.double(x)", 1),
    ],
)
def test_numbers(term, first):
    assert_close(bh.model_matrix(f"~ 0 + {term}", ROWS)[0, 0], first)


@pytest.mark.parametrize(
    ("term", "suffixes"),
    [
        ("cbind(Low = x, x^2)", ["Low", ""]),
        ("droplevels(factor(g))", ["a", "b"]),
        ("interaction(g, h)", ["a.u", "b.u", "a.v", "b.v"]),
        (
            "cut(x, quantile(x), include.lowest = TRUE)",
            ["[1,2.25]", "(2.25,3.5]", "(3.5,5.5]", "(5.5,8]"],
        ),
    ],
)
def test_names(term, suffixes):
    assert bh.model_matrix(f"~ 0 + {term}", ROWS).columns == [term + end for end in suffixes]


@pytest.mark.parametrize("rows", [ROWS, ROWS.lazy()], ids=["frame", "stream"])
def test_an_interaction_fits_the_mean_of_each_cell(rows):
    fit = bh.lm("x ~ interaction(g, h)", rows)
    assert_close(fit.predict(ROWS), [1, 5, 3, 4, np.nan, 5])
    assert_close(fit.predict(ROWS[3]), [4])
    with pytest.raises(bh.DataError, match=r"c\.u"):
        fit.predict({"g": ["c"], "h": ["u"]})


def test_an_interaction_of_numbers_is_refused():
    with pytest.raises(bh.DataError, match=r"write factor\(\) around numbers"):
        bh.model_matrix("~ interaction(g, x)", ROWS)
