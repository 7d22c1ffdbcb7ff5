"""Copied rows share a fold, and rows that are equal by chance need not."""

import numpy as np
import polars as pl
import pytest

import betahat as bh


def noise(rows, levels, seed=0):
    """A column for each count of levels, where None stands for a measurement."""
    stream = np.random.default_rng(seed)
    columns = {
        f"x{at}": stream.normal(size=rows) if k is None else stream.integers(0, k, rows).astype(str)
        for at, k in enumerate(levels)
    }
    return pl.DataFrame({**columns, "y": stream.choice(["no", "yes"], rows)})


COPYING = {
    "stacked": lambda once: pl.concat([once] * 3),
    "some": lambda once: pl.concat([once, once.sample(fraction=0.3, seed=1)]),
    "drawn": lambda once: once.sample(fraction=2, with_replacement=True, seed=1),
    "one class": lambda once: pl.concat([once, *[once.filter(y="yes")[:40]] * 8]),
}


def folds_keep_copies(data):
    folded = data.with_columns(fold=bh.cv(bh.Tree("y ~ ."), data, folds=3).folds)
    return folded.n_unique() == data.n_unique()


@pytest.mark.parametrize("copying", COPYING)
@pytest.mark.parametrize("levels", [[None], [None, 2, 4], [None] * 5, [5] * 7, [2] * 16])
def test_copies_share_a_fold_whatever_the_columns(levels, copying):
    assert folds_keep_copies(COPYING[copying](noise(400, levels)))


def test_a_stacked_table_of_coarse_columns():
    assert folds_keep_copies(COPYING["stacked"](noise(300, [4] * 4)))


def test_a_long_table_is_sampled_by_value():
    once = noise(20_000, [2, None])
    assert folds_keep_copies(pl.concat([once, once[:600]]))


@pytest.mark.parametrize("levels", [[30], [4] * 3, [4] * 5, [2] * 12, [50, 50]])
@pytest.mark.parametrize("rows", [100, 2000])
def test_rows_that_are_equal_by_chance_are_dealt_freely(levels, rows):
    assert "copies" not in str(bh.cv(bh.Tree("y ~ ."), noise(rows, levels), folds=3))


@pytest.mark.parametrize("holdout", [None, 0.3])
def test_tuning_does_not_learn_to_memorise(holdout):
    spec = bh.Tuned(bh.KNN("y ~ ."), {"k": [1, 99]}, metric="brier", holdout=holdout)
    assert spec.fit(COPYING["stacked"](noise(300, [None, 2]))).best_params == {"k": 99}


def test_pruning_does_not_learn_to_memorise():
    data = pl.concat([noise(200, [None] * 3)] * 8)
    assert bh.tree("y ~ .", data, cp="cv").tidy().height < 20


def test_as_many_folds_as_rows():
    data = COPYING["stacked"](noise(30, [None]))
    result = bh.cv(bh.KNN("y ~ .", k=1), data, folds=90)
    assert result.folds.max() == 29
    assert "60 of 90 rows are copies" in str(result)
    assert "grouped" not in str(result)


def test_a_response_that_follows_from_factors_is_not_copied():
    assert "copies" not in str(bh.cv(bh.Tree("continent ~ country"), bh.dataset("gapminder"), 3))
    sales = noise(1000, [20, 5]).with_columns(y=(pl.col("x0") + pl.col("x1")).cast(float))
    assert "copies" not in str(bh.cv(bh.Tree("y ~ ."), sales, folds=3))


def test_rounded_and_correlated_columns_repeat_by_chance():
    spec = bh.Tree("Species ~ Petal.Length + Petal.Width")
    assert "copies" not in str(bh.cv(spec, bh.dataset("iris")))
