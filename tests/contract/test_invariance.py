"""Changes to the input, or to how a fit is run, that must not change the model."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from contract.every_spec import NEW, SPECS, TRAIN, make_table, outputs

import betahat as bh

SEEDS = range(3)
# Their loss is a weighted sum over rows, and nothing in them counts rows.
WEIGHTS_REPEAT_ROWS = ("Null", "LM", "GLM", "Multinom", "Glmnet")


def chosen(keep):
    specs = {name: spec for name, spec in SPECS.items() if keep(spec)}
    return pytest.mark.parametrize("spec", specs.values(), ids=specs, scope="module")


def draws_no_rows(spec):
    """Which rows a seed draws, or a perceptron meets first, depends on their order."""
    parts = [spec, *getattr(spec, "steps", ())]
    return not any(hasattr(part, "seed") or type(part).__name__ == "Perceptron" for part in parts)


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def test_column_order_and_unused_columns(spec, fit):
    table = TRAIN.select(reversed(TRAIN.columns)).with_columns(unused=None)
    np.testing.assert_array_equal(outputs(spec.fit(table), NEW), outputs(fit, NEW))


@chosen(draws_no_rows)
@pytest.mark.parametrize("seed", SEEDS)
def test_row_order(spec, seed):
    table = make_table(seed=10 + seed)
    shuffled = table[np.random.default_rng(seed).permutation(table.height)]
    assert_same(outputs(spec.fit(shuffled), NEW), outputs(spec.fit(table), NEW))


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**40])
def test_units_of_a_column(spec, fit, unit):
    rescale = pl.col("x1") * unit
    refit = spec.fit(TRAIN.with_columns(rescale))
    assert_same(outputs(refit, NEW.with_columns(rescale)), outputs(fit, NEW))


@chosen(lambda spec: type(spec).__name__ in WEIGHTS_REPEAT_ROWS)
@pytest.mark.parametrize("seed", SEEDS)
def test_whole_weights_are_repeated_rows(spec, seed):
    table = make_table(seed=20 + seed).with_columns(pl.col("w") - 1)
    repeated = table[np.repeat(np.arange(table.height), table["w"])]
    weighted = spec.with_options(weights="w").fit(table)
    assert_same(outputs(weighted, NEW), outputs(spec.fit(repeated), NEW))


def refitted(spec):
    return outputs(spec.fit(TRAIN), NEW)


def test_fits_from_several_threads_at_once(spec, fit):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(refitted, [spec] * 4):
            np.testing.assert_array_equal(result, outputs(fit, NEW))


def scores(spec):
    return bh.cv(spec, TRAIN, folds=3).scores


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_after_a_fork():
    specs = [spec for name, spec in SPECS.items() if name.endswith("-binary")]
    expected = list(map(scores, specs))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(scores, specs).get(timeout=45) == expected
