import numpy as np
import pytest
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.data.table import as_table
from betahat.formula.frame import replay
from betahat.formula.learn import learn
from betahat.formula.terms import update_formula

R = fixture("formulas")


def with_ordered_factors(columns):
    frame = r_table(columns).to_pandas()
    for name, column in columns.items():
        if "levels" in column:
            frame[name] = frame[name].cat.set_categories(
                column["levels"], ordered=column["ordered"]
            )
    return as_table(frame)


TRAIN, NEW = with_ordered_factors(R["train"]), with_ordered_factors(R["new"])
each_case = pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])


def probe(matrix):
    return np.sin(np.arange(1, len(matrix) + 1)) @ matrix


@each_case
def test_model_matrix_is_rs(case):
    matrix = bh.model_matrix(case["formula"], TRAIN)
    assert matrix.columns == case["names"]
    assert matrix.height == case["rows"]
    assert_close(probe(matrix.to_numpy()), case["sums"], rtol=1e-10, atol=1e-10)
    if "new_sums" in case:
        new = replay(learn(case["formula"], TRAIN).blueprint, NEW)
        assert_close(probe(new.design.to_array()), case["new_sums"], rtol=1e-10, atol=1e-10)


@each_case
def test_products_equal_the_dense_matrix_on_any_rows(case):
    frame = learn(case["formula"], TRAIN)
    x = frame.design.to_array()
    some = TRAIN.take(frame.rows[:7], resampled=False)
    assert_close(replay(frame.blueprint, some).design.to_array(), x[:7], atol=1e-12)

    shift = frame.design.centering()
    design, x = frame.design.shifted(shift).rows(3, frame.height), x[3:] - shift
    stream = np.random.default_rng(0)
    b, v, w = (
        stream.normal(size=(x.shape[1], 2)),
        stream.normal(size=(len(x), 2)),
        stream.random(len(x)),
    )
    joined = np.column_stack([x, v[:, 0]])
    for ours, dense in [
        (design.times(b), x @ b),
        (design.times(b[:, 0]), x @ b[:, 0]),
        (design.cross(v), x.T @ v),
        (design.cross(v[:, 0]), x.T @ v[:, 0]),
        (design.gram(), x.T @ x),
        (design.gram(w, v[:, 0]), joined.T @ (w[:, None] * joined)),
    ]:
        assert_close(ours, dense, atol=1e-12 * np.abs(dense).max())


@pytest.mark.parametrize("case", R["cases"][:-400], ids=lambda case: case["formula"])
def test_blueprint_survives_saving(case, tmp_path):
    fit = bh.lm(case["formula"], TRAIN)
    fit.save(tmp_path / "model.bh")
    np.testing.assert_array_equal(bh.load(tmp_path / "model.bh").predict(TRAIN), fit.predict())


@pytest.mark.parametrize(("old", "change", "expected"), R["updates"])
def test_update_is_rs(old, change, expected):
    assert update_formula(old, change) == expected
