"""Rows as a service receives them: records, and single values."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from contract.every_spec import NEW, TRAIN

import betahat as bh
from betahat.data.table import as_table


@pytest.fixture(scope="module")
def fit():
    return bh.lm("y ~ x1 + w + g", TRAIN)


def test_records_give_what_a_table_does(fit):
    np.testing.assert_array_equal(fit.predict(NEW.to_dicts()), fit.predict(NEW))
    assert bh.lm("y ~ x1 + w + g", TRAIN.to_dicts()).coef == pytest.approx(fit.coef)


def test_a_name_that_a_record_lacks_is_missing(fit):
    said = fit.predict([{"x1": 1, "w": 2}, {"g": "elm", "w": 2, "x1": 0.5}])
    assert np.isnan(said[0]) and said[1] == fit.predict({"x1": 0.5, "w": 2, "g": "elm"})


def test_single_values_are_recycled(fit):
    expected = fit.predict({"g": ["elm"] * 2, "w": [2, 2], "x1": [0, 1]})
    for single in ("elm", ["elm"], np.array(["elm"]), pl.Series(["elm"])):
        np.testing.assert_array_equal(fit.predict({"g": single, "w": 2, "x1": [0, 1]}), expected)
    assert as_table({"day": date(2020, 1, 1), "x": [1, 2]}).series("day").dtype == pl.Date
    assert len(fit.predict({"g": "elm", "w": 2, "x1": []})) == 0


def test_what_is_not_a_table_is_named(fit):
    with pytest.raises(bh.DataError, match="'w' has 2 values and 'x1' has 3"):
        fit.predict({"g": "elm", "w": [1, 2], "x1": [0, 1, 2]})
    with pytest.raises(bh.DataError, match="item 2 is of the type list"):
        fit.predict([{"x1": 1}, [1, 2]])
