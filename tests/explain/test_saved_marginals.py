"""What a file keeps of the predictors' distributions gives away no training values."""

import zipfile
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from contract.every_spec import TRAIN

import betahat as bh

NAMES = [f"person-{at:03}" if at % 2 else "nobody" for at in range(TRAIN.height)]
PEOPLE = TRAIN.with_columns(name=pl.Series(NAMES), digits=pl.col("x2").cast(pl.String))


def content(fit, path):
    fit.save(path)
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize("term", ["cut(x1, 3)", "I(x1 > 0)", "factor(round(x1))", "ns(x1, 3)"])
def test_numbers_stay_out(term, tmp_path):
    saved = content(bh.lm(f"y ~ {term}", TRAIN), tmp_path / "m.bh")
    assert np.mean([value.tobytes() in saved for value in TRAIN["x1"].to_numpy()]) < 0.02


@pytest.mark.parametrize("term", ["lump(name, n = 1)", "I(name == 'nobody')", "as.numeric(digits)"])
def test_no_text_is_added_to_the_models_own_levels(term, tmp_path):
    fit = bh.lm(f"y ~ {term}", PEOPLE)
    bare = replace(fit, training=replace(fit.training, frame=None))
    saved, before = content(fit, tmp_path / "a.bh"), content(bare, tmp_path / "b.bh")
    for cell in PEOPLE[fit.blueprint.columns[0]]:
        assert (cell.encode() in saved) == (cell.encode() in before)
    explained = bh.shap(bh.load(tmp_path / "a.bh"), PEOPLE[:4])
    np.testing.assert_allclose(explained.values, bh.shap(fit).values[:4], atol=0.05)
