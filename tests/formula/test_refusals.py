"""A refusal names every column at fault, and a formula that works."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.runtime import limits

ROWS = pl.DataFrame(
    {
        "y": np.sin(np.arange(200.0)),
        "x": np.arange(200.0),
        "row id": [f"r{i}" for i in range(200)],
        "site": "main",
        "done": ["yes"] * 150 + ["no"] * 50,
    }
)
COMMENT = pl.Series("comment", ["a", "b"] * 5 + [None] * 190)


def refusal(formula, rows):
    with pytest.raises(bh.DataError) as caught:
        bh.lm(formula, rows)
    message, _, advice = str(caught.value).partition("use the formula: ")
    return message, bh.lm(advice, rows).blueprint.term_labels


@pytest.mark.parametrize("rows", [ROWS, ROWS.lazy()], ids=["table", "stream"])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ x * site + `row id` + done"])
def test_identifiers_and_constants_are_named_together(formula, rows):
    message, terms = refusal(formula, rows)
    assert "'row id' looks like an identifier" in message
    assert "'site' has only one level" in message
    assert terms == ("x", "done")


def test_refusals_of_different_kinds_are_named_together():
    size = pl.Series([*map(str, range(199)), "large"])
    rows = ROWS.with_columns(size=size, tags=pl.Series([[1]] * 200), empty=None)
    message, terms = refusal("y ~ .", rows)
    assert all(name in message for name in ("size", "tags", "empty", "row id", "site"))
    assert terms == ("x", "done")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_sparse_column_takes_the_blame(streamed):
    rows = ROWS.select("y", "done", COMMENT)
    message, terms = refusal("y ~ .", rows.lazy() if streamed else rows)
    assert "Only 10 of 200 rows can be used, as values are missing in 'comment' (190)" in message
    assert terms == ("done",)


@pytest.mark.filterwarnings("ignore:Only 80 of 200")
def test_incomplete_rows_are_counted_once():
    late = pl.Series([None] * 150 + ["yes"] * 50)
    early = pl.Series(["yes"] * 50 + [None] * 150)
    most = pl.Series(["a", "b", None] * 66 + ["a", "b"])
    rows = ROWS.select("y", "x", late=late, early=early, most=most, one=pl.lit("a"))
    rows = rows.with_columns(half=pl.Series([1.0, 2.0, 3.0, None, None] * 40))
    message, terms = refusal("y ~ .", rows)
    assert message.count("missing") == 1 and "x" in terms


def test_a_sparse_column_is_named_in_other_errors_and_in_a_warning():
    rows = ROWS.with_columns(COMMENT)
    for spec in (bh.KNN("y ~ comment", k=20), bh.GLM("done ~ comment", family="binomial")):
        with pytest.raises(bh.DataError, match=r"missing in 'comment' \(190\)"):
            spec.fit(rows)
    for data in (rows, rows.lazy()):
        with pytest.warns(bh.BetahatWarning, match=r"Only 10 of 200 rows.*'comment'"):
            assert bh.lm("y ~ x + comment", data).nobs == 10


@pytest.mark.parametrize("call", ["poly(x, 90)", "poly(x, 90, raw=TRUE)", "bs(x, 90)", "ns(x, 90)"])
def test_a_basis_keeps_to_the_limit(call, monkeypatch):
    monkeypatch.setattr(limits, "DENSE_VALUES", 10_000)
    with pytest.raises(bh.DataError, match="dense array"):
        bh.lm(f"y ~ {call}", ROWS)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.vcov,
        lambda fit: fit.robust_vcov("HC0"),
        lambda fit: bh.anova(fit, type=2),
        bh.tukey,
    ],
)
def test_square_matrices_keep_to_the_limit(ask, monkeypatch):
    rows = ROWS.with_columns(a=np.arange(200) % 20, b=np.arange(200) % 40)
    fit = bh.lm("y ~ factor(a) * factor(b)", rows)
    monkeypatch.setattr(limits, "DENSE_VALUES", 10_000)
    with pytest.raises(bh.DataError, match="dense array"):
        ask(fit)


def test_the_limit_is_lower_where_memory_is_short(monkeypatch):
    limits.require_room(10_000, 1_000)
    monkeypatch.setattr(limits, "memory_bytes", lambda: 2e8)
    with pytest.raises(bh.DataError, match=r"0\.2 GB of memory"):
        limits.require_room(10_000, 1_000)
