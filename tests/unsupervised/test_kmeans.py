"""k-means against R's best of many starts, and against Lloyd's method written plainly."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from support import assert_close, fixture

import betahat as bh

R = fixture("unsupervised")
IRIS = bh.dataset("iris")
SMALL = {
    "iris": (IRIS, False),
    "arrests": (bh.dataset("USArrests"), True),
    "boston": (bh.dataset("Boston").drop("black"), True),
    "nci60": (bh.dataset("NCI60"), True),
}


def blobs(rows, columns, groups, spread=2.0):
    stream = np.random.default_rng(0)
    means = stream.normal(0, spread, (groups, columns))
    return means[stream.integers(groups, size=rows)] + stream.normal(size=(rows, columns))


def assert_settled(fit, x):
    means = np.array([x[fit.labels == cluster].mean(axis=0) for cluster in range(fit.k)])
    assert_close(fit.centers, means, atol=1e-9)
    assert (cdist(x, means).argmin(axis=1) == fit.labels).all()
    assert (fit.predict(x) == fit.labels).all()
    squares = np.square(x - means[fit.labels]).sum(axis=1)
    assert_close(fit.within_ss, np.bincount(fit.labels, squares), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_nci60(seed):
    fit = bh.kmeans(SMALL["nci60"][0], 4, scale=True, seed=seed)
    assert_close(fit.total_within_ss, 344566.9, 2e-7)
    assert sorted(fit.sizes) == [8, 9, 20, 27]


@pytest.mark.parametrize("name", SMALL)
def test_the_default_reaches_what_r_finds_in_2000_starts(name):
    data, scale = SMALL[name]
    for k, optimum in enumerate(R["optima"][name], 2):
        assert bh.kmeans(data, k, scale=scale).total_within_ss <= optimum * (1 + 1e-10), k


@pytest.mark.parametrize(("columns", "k"), [(1, 3), (5, 7), (40, 33)])
def test_bounds_do_not_change_lloyds_path(columns, k):
    x = blobs(6001, columns, 5)
    centers, labels = x[:k], None
    while not np.array_equal(labels, labels := cdist(x, centers).argmin(axis=1)):
        centers = np.array([x[labels == cluster].mean(axis=0) for cluster in range(k)])
    assert (bh.kmeans(x, centers=x[:k]).labels == labels).all()


@pytest.mark.parametrize("rows", [300, 12_000])
@pytest.mark.parametrize("starts", [1, 3])
def test_the_result_is_a_fixed_point(rows, starts):
    x = blobs(rows, 3, 4) + 1e5
    fit = bh.kmeans(x, 6, starts=starts)
    assert_settled(fit, x)
    assert list(dict.fromkeys(fit.labels)) == list(range(6))
    assert_close(fit.total_ss, x.var(axis=0).sum() * rows)


def test_seeding_finds_a_tiny_distant_group():
    x = blobs(20_000, 2, 1)
    x[[5, 7000, 19_999]] += 1000
    assert sorted(bh.kmeans(x, 2, starts=1).sizes) == [3, 19_997]


@pytest.mark.parametrize("rows", [50, 6000])
def test_empty_clusters_are_repaired(rows):
    x = blobs(rows, 2, 4)
    fit = bh.kmeans(x, 4, centers=[x[0], x[0], [1e3, 1e3], [2e3, 2e3]])
    assert fit.sizes.all()
    assert_settled(fit, x)


@pytest.mark.parametrize("copies", [1, 3, 2000])
def test_as_many_clusters_as_distinct_rows(copies):
    x = np.repeat([[0.1, 0], [0.1, 1], [5, 5], [0.7, 0.3]], copies, axis=0)
    fit = bh.kmeans(x, 4, ["x0", "x1"])
    assert fit.sizes.tolist() == [copies] * 4 and fit.total_within_ss < 1e-18
    assert bh.kmeans(x, 1).explained < 1e-12


def test_a_wild_value_costs_the_others_no_digits():
    fit = bh.kmeans({"x": [1e30, 1, 2, 11, 12, 13]}, 3)
    assert fit.labels.tolist() == [0, 1, 1, 2, 2, 2]
    assert_close(fit.centers[:, 0], [1e30, 1.5, 12])


def test_centres_are_in_the_datas_units_and_can_start_a_fit():
    fit = bh.kmeans(IRIS, 3, scale=True)
    assert_close(fit.centers[0], IRIS[:50, :4].mean().row(0))
    assert (bh.kmeans(IRIS, centers=fit.centers[::-1], scale=True).labels == 2 - fit.labels).all()
    assert (bh.kmeans(IRIS, centers=fit.tidy()[:, ::-1], scale=True).labels == fit.labels).all()


def test_incomplete_rows_and_tables():
    data = IRIS.with_columns(IRIS["Sepal.Width"].clone().scatter(1, None))
    fit = bh.kmeans(data, 3)
    assert len(fit.labels) == len(fit.points()) == len(fit.silhouette().widths) == 149
    assert fit.predict(data[:3]).tolist() == fit.predict()[:3].tolist() == [0, None, 0]
    assert fit.augment()["cluster"][:3].to_list() == [0, None, 0]
    assert fit.tidy().columns == ["cluster", "size", "within_ss", *IRIS.columns[:4]]
    assert fit.glance()["nobs"][0] == 149 and len(fit.predict(IRIS[:0])) == 0
    assert "1 row dropped" in repr(fit) and "left out: Species" in repr(fit)
    assert bh.compare_clusters(fit, IRIS["Species"]).unlabelled == 1


def test_stopping_early_warns():
    with pytest.warns(bh.ConvergenceWarning, match="max_iter"):
        assert not bh.kmeans(blobs(6000, 4, 1), 9, starts=1, max_iter=2).converged


def test_choosing_k():
    choice = bh.choose_k(IRIS)
    assert choice.table.columns == ["k", "total_within_ss", "explained", "silhouette"]
    assert_close(choice.table["total_within_ss"][1:8], R["optima"]["iris"])
    assert_close(choice.table["silhouette"][2], bh.kmeans(IRIS, 3).silhouette().mean)
    assert choice.best_k == 2 and choice.table.row(0)[2:] == (0, None)
    assert bh.choose_k({"x": [1, 1, 2, 2, 9]}).table["k"].to_list() == [1, 2, 3]
    large = bh.choose_k(blobs(6000, 5, 3, spread=9), [4, 2, 3], starts=2)
    assert large.best_k == 3 and "5,000 rows drawn" in repr(large)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": [1, 1, 2, 2, 0.0, -0.0]}, {"k": 4}, "only 3 distinct rows"),
        ({"x": [1, 1, 1]}, {"centers": [0, 2]}, "only 1 distinct row"),
        ({"x": [0, 1e-200, 2e-200]}, {"k": 2}, "'x' are too small"),
        ({"x": [0, 1e-200, 2e-200, 1]}, {"k": 4}, "too close together"),
        (IRIS[:1], {"k": 1}, "only one row"),
        (IRIS.with_columns(same=pl.lit(3)), {"k": 2, "scale": True}, "'same' is constant"),
        (IRIS, {}, "needs k"),
        (IRIS, {"k": 0}, "k must be"),
        (IRIS, {"k": 2, "starts": 0}, "starts must be"),
        (IRIS, {"centers": 3}, "write k=3"),
        (IRIS, {"k": 3, "centers": np.ones((2, 4))}, r"shape is \(2, 4\)"),
        (IRIS, {"centers": np.full((2, 4), np.nan)}, "missing"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.kmeans(data, **options)


@pytest.mark.parametrize(("rows", "k"), [(33, 2), (500, 5), (700, 37), (7000, 6)])
def test_no_single_move_improves_a_small_search(rows, k):
    x = blobs(rows, 4, 1)
    fit = bh.kmeans(x, k, starts=2)
    squares, sizes = cdist(x, fit.centers, "sqeuclidean"), fit.sizes
    own = np.arange(rows), fit.labels
    staying = squares[own] * (sizes / np.maximum(sizes - 1, 1))[fit.labels]
    moving = squares * sizes / (sizes + 1)
    moving[own] = np.inf
    assert (moving.min(axis=1) >= staying * (1 - 1e-9)).all()


@pytest.mark.parametrize("row", [3, 99])
def test_predict_tells_a_gap_from_a_value_that_it_cannot_use(row):
    x = blobs(100, 3, 2)
    fit = bh.kmeans(x, 2)
    x[row, 1] = np.nan
    assert list(fit.predict(x)) == [*fit.labels[:row], None, *fit.labels[row + 1 :]]
    for value, cause in [(np.inf, "infinite"), (1e200, "too large")]:
        x[row - 1, 0] = value
        with pytest.raises(bh.DataError, match=cause):
            fit.predict(x)


def test_choose_k_says_how_to_list_counts():
    with pytest.raises(bh.OptionError, match=r"range\(1, 6\)"):
        bh.choose_k(blobs(20, 2, 2), 5)
