import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

ARRESTS = bh.dataset("USArrests")
NAMES = ["Murder", "Assault", "UrbanPop", "Rape"]
GAPPY = ARRESTS.with_columns(
    pl.when(pl.int_range(50) % 10 != at).then(name) for at, name in enumerate(NAMES)
)


def test_the_cells_are_the_limit_of_the_plain_iteration(tmp_path):
    values = GAPPY[NAMES].to_numpy()
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    for _ in range(300):
        centre, scale = filled.mean(axis=0), filled.std(axis=0)
        u, d, v = np.linalg.svd((filled - centre) / scale, full_matrices=False)
        shrunk = d[:2] - np.mean(d[2:] ** 2) / d[:2]
        filled = np.where(np.isnan(values), u[:, :2] * shrunk @ v[:2] * scale + centre, values)
    fit = bh.pca(GAPPY, components=2, missing="complete")
    assert fit.complete().columns == GAPPY.columns and "from the components" in str(fit)
    assert_close(fit.complete()[NAMES], filled, 1e-5)
    fit.save(tmp_path / "pca.bh")
    assert_close(bh.load(tmp_path / "pca.bh").transform(GAPPY), fit.scores, atol=1e-5)


def test_a_table_of_low_rank_is_recovered():
    stream = np.random.default_rng(0)
    whole = stream.normal(size=(200, 2)) @ stream.normal(size=(2, 12))
    gappy = np.where(stream.random(whole.shape) < 0.2, np.nan, whole)
    fit = bh.pca(pl.DataFrame(gappy), components=2, missing="complete")
    assert_close(fit.complete(), whole, atol=1e-4)
    empty = pl.DataFrame(np.full((1, 12), np.nan))
    assert_close(fit.complete(empty).row(0), fit.center)


def test_what_it_cannot_complete_is_refused():
    with pytest.raises(bh.OptionError, match="components=2"):
        bh.pca(GAPPY, missing="complete")
    with pytest.raises(bh.DataError, match="'Species'"):
        bh.pca(bh.dataset("iris"), ["Species", "Petal.Width"], components=1, missing="complete")


def test_loadings_come_with_their_names():
    for fit, last in ((bh.pca(ARRESTS), "PC4"), (bh.factor_analysis(ARRESTS, 1), "Factor1")):
        assert fit.loading_table["term"].to_list() == NAMES
        assert_close(fit.loading_table[last], fit.loadings[:, -1])
