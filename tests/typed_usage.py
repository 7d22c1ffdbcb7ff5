"""What editors see. mypy checks this file, and refuses an `ignore` that is not needed."""

from typing import assert_type

import numpy as np
import polars as pl

import betahat as bh
from betahat.runtime.arrays import Array


def the_lower_case_functions_know_their_options(rows: pl.DataFrame) -> None:
    assert_type(bh.boost("y ~ x", rows, leaves=8), bh.BoostFit)
    assert_type(bh.boost("y ~ x", rows, leaves=8, groups="id"), bh.BoostFit)
    assert_type(bh.Forest("y ~ x", trees=10).fit(rows, time="day"), bh.ForestFit)
    assert_type(bh.lm("y ~ x", rows, weights=np.ones(3)).sigma, float)
    bh.boost("y ~ x", rows, leafs=8)  # type: ignore[call-overload]
    bh.glm("y ~ x", rows, family="binomal")  # type: ignore[call-overload]


def predict_gives_an_array_or_a_table(rows: pl.DataFrame, fit: bh.Fit) -> None:
    assert_type(fit.predict(rows), Array)
    assert_type(fit.predict(rows, "class"), Array)
    assert_type(fit.predict(rows, type="prob"), pl.DataFrame)
    assert_type(fit.predict(type="prob"), pl.DataFrame)
    assert_type(bh.lm("y ~ x", rows).predict(rows, smearing=True), Array)
    assert_type(bh.lm("y ~ x", rows).predict(rows, interval="confidence"), pl.DataFrame)
    assert_type(bh.Tuned(bh.KNN("y ~ x")).fit(rows).predict(rows), Array)
    bh.boost("y ~ x", rows).predict(rows, rounds="ten")  # type: ignore[call-overload]
