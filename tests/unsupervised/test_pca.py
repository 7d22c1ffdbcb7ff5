"""PCA against prcomp and FactoMineR, and where plain methods lose digits."""

from decimal import Decimal, localcontext

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.data.table import as_table

R = fixture("unsupervised")
ARRESTS = bh.dataset("USArrests")


def signs(ours, theirs):
    return np.sign((ours * np.array(theirs)).sum(axis=0))


def test_us_arrests():
    fit = bh.pca(ARRESTS)
    assert fit.eigenvalues.columns == ["component", "eigenvalue", "percent", "cumulative"]
    assert_close(fit.eigenvalues["eigenvalue"], [2.4802416, 0.9897652, 0.3565632, 0.1734301], 1e-6)
    assert_close(fit.loadings[:, 0], [0.5358995, 0.5831836, 0.2781909, 0.5434321], 1e-6)
    assert_close(fit.scores[0, 0], 0.97566045, 1e-8)
    assert_close(fit.variables.contrib[:, 0], [28.718825, 34.010315, 7.739016, 29.531844], 1e-7)
    assert fit.row_labels[0] == fit.individuals.names[0] == "Alabama"
    assert fit.left_out == ("State",) and "left out: State" in repr(fit)


def test_nci60():
    genes = bh.dataset("NCI60")
    fit = bh.pca(genes, components=0.9)
    assert_close(fit.eigenvalues["percent"][:2], [11.358942, 6.756203], 1e-7)
    assert fit.loadings.shape == (6830, 44) and fit.eigenvalues.height == 63
    assert_close(fit.transform(genes), fit.scores, atol=1e-9)


@pytest.mark.parametrize("scaling", ["scaled", "unscaled"])
def test_prcomp(scaling):
    fit, expected = bh.pca(ARRESTS, scale=scaling == "scaled"), R["arrests"][scaling]
    flips = signs(fit.loadings, expected["loadings"])
    assert_close(np.sqrt(fit.variances), expected["sdev"])
    assert_close(fit.loadings * flips, expected["loadings"])
    assert_close(fit.scores[:10] * flips, expected["scores"])


@pytest.mark.parametrize("scaling", ["scaled", "unscaled"])
def test_factominer(scaling):
    expected = dict(R["flowers"][scaling])
    fit = bh.pca(
        bh.dataset("iris")[::5],
        scale=scaling == "scaled",
        ddof=0,
        supplementary=["Petal.Width", "Species"],
        supplementary_rows=[1, 14, 29],
    )
    assert_close(fit.eigenvalues.drop("component"), expected.pop("eigenvalues"))
    flips = signs(fit.variables.coord, expected["variables"]["coord"])
    for points, measures in expected.items():
        for measure, values in measures.items():
            flip = 1 if measure in ("cos2", "contrib") else flips
            assert_close(getattr(getattr(fit, points), measure) * flip, values, 1e-8)
    assert_close(fit.augment()["PC1"][14], fit.supplementary_individuals.coord[1, 0])
    assert "Speciessetosa" in repr(fit.summary())


def test_divisors_are_not_mixed():
    data = {"a": [2, 4, 5, 7, 12], "b": [9, 7, 8, 3, 1], "c": [1, 5, 2, 6, 4], "s": [3, 1, 4, 8, 9]}
    by_n, by_less = (bh.pca(data, supplementary=["s"], ddof=ddof) for ddof in (0, 1))
    for fit in (by_n, by_less):
        assert_close(fit.variances, [2.3804667, 0.59191474, 0.027618531], 1e-7)
        assert_close(fit.variables.contrib[:, 0], [34.939753, 40.616425, 24.443822], 1e-7)
        assert_close(abs(fit.supplementary.coord[0]), [0.80373406, 0.38068842, 0.31366364], 1e-7)
    assert_close(
        -by_n.scores[:, 0], [-2.0925337, -0.26430965, -1.097883, 1.3526214, 2.1021049], 1e-7
    )
    assert_close(-by_less.scores[:2, 0], [-1.871619, -0.23640574], 1e-7)


def test_missing_values_are_dropped_and_reported():
    air = r_table(R["air"])
    fit = bh.pca(air)
    assert_close(fit.scores, bh.pca(air.drop_nulls()).scores)
    assert "5 rows dropped for missing values in: Ozone (3), Solar.R (3)" in repr(fit)
    assert np.isnan(fit.transform(air)[:, 0]).nonzero()[0].tolist() == [4, 5, 9, 10, 24]
    assert fit.augment()["PC1"].null_count() == 5
    assert fit.individuals.names[:5] == ("1", "2", "3", "4", "7")


def test_missing_values_are_filled_as_factominer_does():
    air, expected = r_table(R["air"]), R["filled"]
    fit = bh.pca(air, missing="mean", ddof=0)
    assert_close(fit.variances, expected["eigenvalues"])
    assert_close(fit.scores * signs(fit.scores, expected["scores"]), expected["scores"], 1e-8)
    assert_close(fit.transform(air[4:6]), fit.scores[4:6])
    assert "filled with the mean in: Ozone (3)" in repr(fit)


def test_factors_become_indicators():
    iris = bh.dataset("iris")
    fit = bh.pca(iris, ["Sepal.Width", "Species"])
    assert fit.names == ("Sepal.Width", "Speciessetosa", "Speciesversicolor", "Speciesvirginica")
    assert_close(np.sqrt(fit.variances), R["indicators"], atol=1e-14)
    assert_close(fit.transform(iris[-1:]), fit.scores[-1:], atol=1e-14)
    with pytest.warns(bh.BetahatWarning, match="rose"):
        new = fit.transform({"Sepal.Width": [1], "Species": ["rose"]})
    known = fit.transform({"Sepal.Width": [1] * 3, "Species": iris["Species"].unique()})
    assert_close(new[0], known.mean(axis=0), atol=1e-14)


def test_a_level_of_dropped_rows_alone_is_dropped_too():
    fit = bh.pca({"x": [1, 2, 4, 3, None], "g": ["a", "b", "a", "b", "c"]}, ["x", "g"])
    assert fit.names == ("x", "ga", "gb") and fit.augment().height == 5
    assert len(fit.individuals.cos2) == 4


@pytest.mark.parametrize("shape", [(40, 5), (5, 40), (6, 6), (70_000, 7), (30, 30_000)])
@pytest.mark.parametrize("scale", [True, False])
def test_every_shape_agrees_with_the_svd(shape, scale):
    stream = np.random.default_rng(0)
    x = stream.normal(size=shape) * stream.uniform(1, 3, shape[1]) + 1e4
    fit, z = bh.pca(x, scale=scale), (x - x.mean(0)) / (x.std(0, ddof=1) if scale else 1)
    count = min(shape[0] - 1, shape[1])
    assert_close(fit.variances, np.linalg.svdvals(z)[:count] ** 2 / (shape[0] - 1))
    assert_close(fit.loadings.T @ fit.loadings, np.eye(count), atol=1e-10)
    assert_close(fit.scores, z @ fit.loadings, atol=1e-7)
    assert (fit.loadings[abs(fit.loadings).argmax(0), range(count)] > 0).all()
    assert_close(fit.reconstruct(), x, 1e-12)
    assert_close(fit.individuals.cos2.sum(1), 1)
    assert_close(fit.individuals.contrib.sum(0), 100)


def exact_eigenvalues(x):
    """Of the covariance matrix, by Jacobi's rotations in 120 digits."""
    with localcontext(prec=120):
        exact = np.vectorize(Decimal)(x)
        centred = exact - exact.sum(axis=0) / len(x)
        a = (centred.T @ centred if len(x) > x.shape[1] else centred @ centred.T) / (len(x) - 1)
        for i, j in list(zip(*np.triu_indices(len(a), 1), strict=True)) * 12:
            if abs(a[i, j]) > Decimal("1e-100"):
                half = (a[j, j] - a[i, i]) / (2 * a[i, j])
                tangent = 1 / (half + (half * half + 1).sqrt().copy_sign(half))
                turn = np.array([[1, -tangent], [tangent, 1]]) / (tangent * tangent + 1).sqrt()
                a[[i, j]] = turn @ a[[i, j]]
                a[:, [i, j]] = a[:, [i, j]] @ turn.T
    return np.sort(a.diagonal().astype(float))[::-1][: len(x) - 1]


@pytest.mark.parametrize("rows", [200, 5])
def test_columns_of_very_different_sizes(rows):
    stream = np.random.default_rng(1)
    mixed = stream.normal(size=(rows, 6)) @ (np.eye(6) + 0.5)
    x = mixed * [1e-3, 1e12, 1e-9, 1, 1e6, 1e-6]
    fit = bh.pca(x, scale=False)
    assert_close(fit.variances, exact_eigenvalues(x), 1e-10)
    assert_close(fit.scores.var(axis=0, ddof=1), fit.variances, 1e-8)
    assert_close(fit.variables.cos2.sum(axis=1), 1, 1e-8)


@pytest.mark.parametrize("sizes", [1, [1e8, 1, 1e-8, 1]])
def test_nearly_dependent_columns(sizes):
    x = np.random.default_rng(2).normal(size=(300, 4))
    x[:, 3] = x[:, 0] - x[:, 1] + 1e-9 * x[:, 3]
    assert_close(bh.pca(x * sizes, scale=False).variances, exact_eigenvalues(x * sizes), 1e-6)


def test_very_different_sizes_with_a_constant_and_a_copy():
    x = np.random.default_rng(2).normal(size=(30, 3))[:, [0, 1, 2, 2, 0]] * [1e9, 1e-4, 1, 2, 0]
    fit = bh.pca(x, scale=False)
    assert_close(fit.variances, exact_eigenvalues(x), atol=1e-28)
    assert_close(fit.loadings.T @ fit.loadings, np.eye(5), atol=1e-12)


def test_repeated_rows_of_a_wide_table():
    x = np.random.default_rng(3).normal(size=(4, 20))[[0, 1, 2, 3, 0, 1]]
    fit = bh.pca(x)
    assert_close(fit.loadings.T @ fit.loadings, np.eye(5), atol=1e-12)
    assert (fit.variances[3:] < 1e-25).all()


def test_equal_loadings_have_a_settled_sign():
    for seed in range(20):
        loadings = bh.pca(np.random.default_rng(seed).normal(size=(9, 2))).loadings
        assert (loadings[0] > 0).all() and (loadings[abs(loadings).argmax(0), [0, 1]] > 0).all()


def test_rebuilding_from_k_components():
    fit, x = bh.pca(ARRESTS), ARRESTS.drop("State").to_numpy()
    assert_close(fit.covariance(), np.cov(x.T))
    assert_close(fit.covariance(scaled=True), np.corrcoef(x.T))
    assert_close(fit.covariance(2), np.cov(fit.reconstruct(2).T))
    lost = np.square((x - fit.reconstruct(2)) / fit.scale).sum() / 49
    assert_close(lost, fit.variances[2:].sum())
    assert_close(fit.reconstruct(0)[7], x.mean(0))
    assert_close(fit.reconstruct(1, ARRESTS[:3]), fit.reconstruct(1)[:3])


def test_components_as_a_count_or_a_share():
    for asked, count in [(1, 1), (1.0, 4), (0.62, 1), (0.63, 2), (3, 3), (np.float32(0.9), 3)]:
        assert bh.pca(ARRESTS, components=asked).scores.shape == (50, count)
    assert_close(
        bh.pca(ARRESTS, components=2).individuals.cos2, bh.pca(ARRESTS).individuals.cos2[:, :2]
    )


def test_supplementary_rows_by_label():
    fit = bh.pca(ARRESTS, supplementary_rows=["Texas"], row_labels="State")
    assert fit.nobs == 49 and fit.supplementary_individuals.names == ("Texas",)
    assert "Texas" not in fit.row_labels and not fit.left_out


def test_tables():
    fit = bh.pca(ARRESTS, components=2)
    assert fit.tidy().columns == ["term", "component", "loading", "coord", "cor", "cos2", "contrib"]
    assert fit.tidy().row(5)[:3] == ("Assault", 2, fit.loadings[1, 1])
    assert_close(fit.glance().row(0), [50, 4, 2, 4, 86.75017], 1e-6)
    assert fit.augment().columns == [*ARRESTS.columns, "PC1", "PC2"]
    assert fit.transform(ARRESTS[:0]).shape == (0, 2)
    assert_close(fit.transform(ARRESTS[:, ::-1]), fit.scores)


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_a_stream_gives_the_fit_of_the_whole(missing, tmp_path):
    air = r_table(R["air"]).with_columns(g=pl.Series(["a", "b"] * 11 + ["c"] * 3))
    # The second file has no complete row, and only the last has the level c.
    for number, block in enumerate((air[:4], air[4:6], air[6:])):
        block.write_parquet(tmp_path / f"{number}.parquet")
    whole = bh.pca(air, air.columns, missing=missing)
    for stream in (str(tmp_path / "*.parquet"), air.lazy()):
        fit = bh.pca(stream, air.columns, missing=missing)
        assert_close(fit.variances, whole.variances, atol=1e-25)
        assert_close(fit.transform(stream), whole.transform(air), atol=1e-12)
        assert (fit.dropped, fit.filled, fit.nobs) == (whole.dropped, whole.filled, whole.nobs)
    with pytest.raises(bh.DataError, match="transform"):
        fit.scores  # noqa: B018
    with pytest.raises(bh.DataError, match="collect"):
        bh.pca(air.lazy(), supplementary="g")


def test_a_wide_lazy_frame_is_collected():
    assert bh.pca(bh.dataset("NCI60").lazy()).scores.shape == (64, 63)


def test_a_constant_column_is_harmless_unscaled_or_in_a_fold():
    data = ARRESTS.with_columns(same=0.1)
    assert bh.pca(data, scale=False).variances[-1] < 1e-25
    fold = as_table(data).take(np.arange(50))
    assert_close(bh.pca(fold).variances[:4], bh.pca(ARRESTS).variances)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ARRESTS.with_columns(same=0.1), {}, "'same' is constant"),
        ({"a": [0.3, 0.1 + 0.2, 0.3], "b": [1, 2, 4]}, {}, "'a' is constant"),
        ({"a": [1, 1], "b": [2, 2]}, {"scale": False}, "Every column is constant"),
        (ARRESTS[:1], {}, "only one row"),
        (ARRESTS[:0], {"missing": "mean"}, "no rows"),
        ({"a": [1, None, 2], "b": [None, 1, 2]}, {}, "only one row left .*dropped"),
        ({"a": [1, 2, 3], "b": np.full(3, np.nan)}, {"missing": "mean"}, "'b' has no observed"),
        ({"a": [1, np.inf, 2], "b": [1, 2, 4]}, {}, "'a' is infinite in row 2"),
        ({"a": [1e200, -1e200, 0], "b": [1, 2, 4]}, {"scale": False}, "'a' are too large"),
        ({"a": [1e-160, 0], "b": [1, 2]}, {"scale": False}, "'a' are too small"),
        ({"a": [1e308, -1e308, 0], "b": [1, 2, 4]}, {}, "'a' are too large"),
        (
            {"a": [*map(str, range(9)), "<5"], "b": range(10)},
            {},
            "'a' should hold numbers.* 10.*make the column categorical",
        ),
        (ARRESTS[["State"]], {}, "no numeric column"),
        (ARRESTS, {"columns": ["murder"]}, "Did you mean 'Murder'"),
        (ARRESTS, {"columns": ["Rape", "Rape"]}, "'Rape' twice"),
        (ARRESTS, {"columns": []}, "at least one"),
        (ARRESTS, {"components": 5}, "only 4 components"),
        (ARRESTS, {"components": 1.5}, "components must be"),
        (ARRESTS, {"components": 0}, "components must be"),
        (ARRESTS, {"missing": "zero"}, "missing must be"),
        (ARRESTS, {"supplementary_rows": [50]}, "supplementary_rows must be"),
        (ARRESTS, {"supplementary_rows": ["Texs"]}, "Did you mean 'Texas'"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.pca(data, **options)


@pytest.mark.parametrize("shape", [(2000, 53), (300, 140), (80, 300)])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_a_few_components_match_the_svd(shape, unit):
    x = np.random.default_rng(0).normal(size=shape) * unit
    fit = bh.pca(x, scale=False, components=3)
    left, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    assert_close(fit.variances, singular[: shape[0] - 1] ** 2 / (shape[0] - 1))
    assert_close(np.abs(fit.scores) / singular[:3], np.abs(left[:, :3]), atol=1e-10)


@pytest.mark.parametrize("shape", [(3000, 520), (520, 900), (1010, 1300), (1300, 1010)])
def test_a_few_components_of_a_large_table(shape):
    stream = np.random.default_rng(0)
    x = stream.normal(size=shape) + stream.normal(size=(shape[0], 1)) + 50
    x[7, 3] = np.nan
    fit = bh.pca(x, components=3, missing="mean")
    x[7, 3] = np.nanmean(x[:, 3])
    z = (x - x.mean(0)) / x.std(0, ddof=1)
    values, vectors = (part[..., :-4:-1] for part in np.linalg.eigh(z.T @ z / (len(z) - 1)))
    assert_close(fit.eigenvalues["percent"], 100 * values / shape[1])
    assert_close(fit.loadings * signs(fit.loadings, vectors), vectors, atol=1e-8)
    assert_close(fit.scores, z @ fit.loadings, atol=1e-8)
    assert_close(fit.individuals.cos2, fit.scores**2 / np.square(z).sum(1, keepdims=True))
    assert_close(fit.glance()["total_variance"], shape[1])
    assert "other components were not computed" in repr(fit)


def test_a_few_components_that_are_tied_or_void():
    # Indicators of 600 equal groups have one eigenvalue, 599 times.
    tied = bh.pca(np.tile(np.eye(600), (2, 1)), components=10)
    assert_close(tied.variances, np.full(10, 600 / 599))
    stream = np.random.default_rng(0)
    flat = bh.pca(stream.normal(size=(510, 2)) @ stream.normal(size=(2, 600)), components=4)
    assert len(flat.variances) == 4 and (flat.variances[2:] < 1e-20).all()
    assert_close(flat.loadings.T @ flat.loadings, np.eye(4), atol=1e-12)


def test_a_gap_far_down_the_table():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    x[2900, 1] = np.nan
    assert_close(bh.pca(x).scores, bh.pca(np.delete(x, 2900, axis=0)).scores)
    x[2950, 2] = np.inf
    for missing in ("drop", "mean"):
        with pytest.raises(bh.DataError, match="'x2' is infinite in row 2,951"):
            bh.pca(x, missing=missing)
