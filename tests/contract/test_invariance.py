"""Changes to the input, or to how a fit is run, that must not change the model."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from contract.every_spec import NEW, SPECS, TRAIN, make_awkward_table, make_table, outputs

import betahat as bh

SEEDS = range(3)
# Their loss is a weighted sum over rows, and nothing in them counts rows.
WEIGHTS_REPEAT_ROWS = ("Null", "LM", "GLM", "Multinom", "Glmnet")


def chosen(keep):
    specs = {name: spec for name, spec in SPECS.items() if keep(spec)}
    return pytest.mark.parametrize("spec", specs.values(), ids=specs, scope="module")


def draws_no_rows(spec):
    """Which rows a seed draws, or a perceptron meets first, depends on their order."""
    if isinstance(spec, bh.Tree | bh.Boost):
        return getattr(spec, "cp", None) != "cv" and getattr(spec, "subsample", 1) == 1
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
    table = make_awkward_table(seed)
    shuffled = table[np.random.default_rng(seed).permutation(table.height)]
    assert_same(outputs(spec.fit(shuffled), table), outputs(spec.fit(table), table))


@pytest.mark.parametrize("seed", SEEDS)
def test_frame_type_and_saving_on_awkward_tables(spec, seed, tmp_path):
    table = make_awkward_table(seed)
    frame = table.to_pandas()
    frame["three"] = frame["three"].cat.as_unordered()
    spec.fit(frame).save(tmp_path / "model.bh")
    loaded = bh.load(tmp_path / "model.bh")
    np.testing.assert_array_equal(outputs(loaded, table), outputs(spec.fit(table), frame))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_prediction_does_not_depend_on_the_rows_beside_it(spec, seed):
    table = make_awkward_table(seed)
    fit, rows = spec.fit(table), np.random.default_rng(seed).integers(table.height, size=5)
    alone = np.concatenate([outputs(fit, table[int(row)]) for row in rows])
    assert_same(alone, outputs(fit, table)[rows])


@pytest.mark.parametrize("seed", SEEDS)
def test_analyses_ignore_order_and_units(seed):
    stream = np.random.default_rng(seed)
    values = stream.normal(size=(80, 2)) @ stream.normal(size=(2, 6)) + stream.normal(size=(80, 6))
    rows, columns = stream.permutation(80), stream.permutation(6)
    changed = (values * 10.0 ** stream.integers(-6, 7, 6))[rows][:, columns]
    assert_same(bh.pca(changed).scores, bh.pca(values).scores[rows])
    assert_same(bh.hclust(changed, scale=True).heights, bh.hclust(values, scale=True).heights)
    distances = bh.dist(values, "gower").matrix()
    assert_same(bh.dist(changed, "gower").matrix(), distances[rows][:, rows])
    assert_same(bh.factor_analysis(changed, 2).statistic, bh.factor_analysis(values, 2).statistic)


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
