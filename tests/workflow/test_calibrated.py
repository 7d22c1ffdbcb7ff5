import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import betahat as bh


def rows_of(count, seed):
    stream = np.random.default_rng(seed)
    x = stream.normal(size=count)
    return pl.DataFrame({"x": x, "p": expit(x - 1), "y": stream.random(count) < expit(x - 1)})


@pytest.mark.parametrize("method", ["platt", "isotonic"])
def test_shrunken_probabilities_are_restored(method):
    timid, fresh = bh.Glmnet("y ~ x", alpha=0, lambdas=[1.0]), rows_of(2000, 1)
    before, after = (
        np.abs(spec.fit(rows_of(4000, 0)).predict(fresh, "response") - fresh["p"].to_numpy()).mean()
        for spec in (timid, bh.Calibrated(timid, method=method))
    )
    assert before > 0.1 and after < 0.025


@pytest.mark.parametrize("method", ["platt", "isotonic"])
@pytest.mark.parametrize("response", ["y", "factor(y + (x > 0))"])
def test_a_model_that_memorises_is_not_believed(method, response):
    rows, memory = rows_of(1000, 0), bh.KNN(f"{response} ~ p", k=1)
    specs = bh.Calibrated(memory, method), bh.Null(memory.formula), memory
    assert specs[0].fit(rows).predict(type="prob").to_numpy().min() > 0
    calibrated, null, raw = (bh.cv(spec, rows, 3).scores["log_loss"] for spec in specs)
    assert calibrated < 1.01 * null < raw / 5


def test_bad_options():
    with pytest.raises(bh.OptionError, match="method must be 'platt', 'isotonic'"):
        bh.Calibrated(bh.KNN("y ~ x"), method="beta")
    with pytest.raises(bh.OptionError, match="LM gives no probabilities"):
        bh.Calibrated(bh.LM("y ~ x"))
    with pytest.raises(bh.DataError, match="needs classes"):
        bh.Calibrated(bh.KNN("p ~ x")).fit(rows_of(50, 0))
