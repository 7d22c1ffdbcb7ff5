"""Distances, linkage, silhouettes and agreement, against R and SciPy."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("unsupervised")
ARRESTS, IRIS = bh.dataset("USArrests"), bh.dataset("iris")
FOUR = squareform([0.3, 0.4, 0.7, 0.5, 0.8, 0.45])
TREES = {
    "arrests": (ARRESTS, {"scale": True}),
    "iris": (IRIS, {}),
    "grid": (r_table(R["grid"]), {"metric": "manhattan"}),
}


def noise(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))


def changed(matrix, row, column, value, both=False):
    result = matrix.copy()
    result[row, column] = value
    if both:
        result[column, row] = value
    return result


@pytest.mark.parametrize("metric", R["distances"]["complete"])
def test_distances(metric):
    assert_close(bh.dist(ARRESTS[:8], metric).condensed, R["distances"]["complete"][metric])


def test_distances_with_missing_values():
    air, expected = r_table(R["air"])[:12], R["distances"]
    for metric, values in expected["gaps"].items():
        assert_close(bh.dist(air, metric).condensed, values)
    assert_close(bh.dist(air, scale=True).condensed, expected["scaled_gaps"])
    assert "missing values in: Ozone, Solar.R" in repr(bh.hclust(air))
    assert_close(bh.hclust(air).linkage, bh.hclust(bh.dist(air)).linkage)


def test_gower():
    mixed = r_table(R["distances"]["mixed"]).to_pandas()
    mixed["g"], mixed["o"] = mixed["g"].cat.as_unordered(), mixed["o"].cat.as_ordered()
    distances = bh.dist(mixed, "gower")
    assert_close(distances.condensed, R["distances"]["gower"])
    assert bh.dist({"g": ["a", "b", "c"], "x": [0, 1, 2]}, "gower").condensed[0] == 0.75
    states = bh.dist(ARRESTS, "gower")
    assert states.left_out == ("State",) and states.row_labels[0] == "Alabama"


@pytest.mark.parametrize("shape", [(1100, 3), (300, 400)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("euclidean", "euclidean"),
        ("squared_euclidean", "sqeuclidean"),
        ("manhattan", "cityblock"),
        ("maximum", "chebyshev"),
        ("correlation", "correlation"),
    ],
)
def test_distances_across_blocks(shape, ours, theirs):
    x = noise(*shape) + 100
    distances = bh.dist(x, ours)
    assert_close(distances.condensed, pdist(x, theirs), atol=1e-13)
    assert np.array_equal(np.asarray(distances), squareform(distances.condensed))


def test_distance_tables():
    distances = bh.dist(ARRESTS[:3], "maximum")
    assert distances.tidy().row(2) == ("Alaska", "Arizona", 32)
    assert distances.glance().row(0) == (3, "maximum", 27, 39, 58)
    assert "Arizona" in repr(distances)


@pytest.mark.parametrize("method", R["trees"]["iris"])
@pytest.mark.parametrize("name", TREES)
def test_trees_equal_rs_even_with_ties(name, method):
    (data, options), expected = TREES[name], R["trees"][name][method]
    tree = bh.hclust(data, method, **options)
    assert_close(tree.heights, expected["heights"])
    assert tree.cut(5).tolist() == expected["cut"]
    assert tree.order.tolist() == expected["order"]
    assert_close(tree.cophenetic().condensed[:40], expected["cophenetic"])
    assert hierarchy.is_valid_linkage(tree.linkage)


@pytest.mark.parametrize(
    ("method", "heights"),
    [("complete", [0.3, 0.45, 0.8]), ("single", [0.3, 0.4, 0.45]), ("average", [0.3, 0.45, 0.65])],
)
def test_four_points_in_every_form(method, heights):
    table = pl.DataFrame(FOUR, list("abcd"))
    forms = [FOUR, FOUR.tolist(), squareform(FOUR), bh.as_dist(FOUR), table]
    forms += [table.with_columns(name=pl.Series(list("wxyz"))), pd.DataFrame(FOUR)]
    for form in [*forms, table.with_row_index(offset=1)]:
        assert_close(bh.hclust(form, method).heights, heights)
    assert bh.hclust(table).row_labels == tuple("abcd") and "as given" in repr(bh.hclust(FOUR))


def test_numbers_can_label_a_distance_table():
    table = pl.DataFrame(FOUR, list("abcd")).with_columns(id=pl.Series([7, 3, 9, 1]))
    tree = bh.hclust(table, row_labels="id")
    assert tree.metric is None and tree.row_labels == ("7", "3", "9", "1")


def test_rounding_is_not_asymmetry():
    assert_close(bh.hclust(FOUR + 1e-15 * noise(4, 4)).heights, [0.3, 0.45, 0.8])


def test_a_square_table_can_be_data():
    named = bh.hclust(FOUR, columns=["x0", "x1", "x2", "x3"])
    assert_close(named.linkage, hierarchy.linkage(pdist(FOUR), "complete"))
    for x in (noise(5, 5), np.array([[1, 1e9, 2], [3, 2, 1], [2, 5e9, 7]])):
        assert_close(bh.hclust(x).linkage, hierarchy.linkage(x, "complete"))


def test_nci60():
    labels = bh.hclust(bh.dataset("NCI60"), scale=True).cut(4)
    assert np.bincount(labels).tolist() == [40, 7, 8, 9]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("ward.D2", "ward"), ("ward", "ward"), ("mcquitty", "weighted")]
    + [(method, method) for method in ("single", "complete", "average")],
)
def test_larger_trees_equal_scipys(ours, theirs):
    x = noise(1312, 4) + 1e4
    tree, expected = bh.hclust(x, ours), hierarchy.linkage(x, theirs)
    assert_close(tree.linkage, expected)
    assert np.array_equal(tree.order, hierarchy.leaves_list(expected))
    assert_close(tree.cophenetic().condensed, hierarchy.cophenet(expected))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("centroid", "centroid"), ("median", "median"), ("ward.D", "ward")]
)
def test_squared_distances_give_the_geometric_methods(ours, theirs):
    x = noise(1100, 3)
    heights = bh.hclust(x, ours, metric="squared_euclidean").heights
    assert_close(np.sqrt(heights), hierarchy.linkage(x, theirs)[:, 2])


@pytest.mark.parametrize("method", ["ward.D2", "single", "complete", "centroid"])
def test_cutting_by_k_gives_k_groups_despite_ties(method):
    x = np.random.default_rng(0).integers(3, size=(1500, 2)) / 10
    tree = bh.hclust(x, method)
    tree.check()
    assert (tree.heights == 0).sum() == 1500 - 9
    for k in (1, 2, 5, 9, 10, 700, 1500):
        assert list(dict.fromkeys(tree.cut(k))) == list(range(k))


def test_cutting_by_height():
    tree = bh.hclust(FOUR)
    assert tree.cut(height=0.45).tolist() == [0, 0, 1, 1]
    assert tree.cut(height=0.44).tolist() == [0, 0, 1, 2]
    assert tree.cut(height=0).tolist() == [0, 1, 2, 3] and not tree.cut(height=9).any()
    with pytest.raises(bh.OptionError, match="Cut by k"):
        bh.hclust(1 - np.eye(3), "centroid").cut(height=0.9)
    for options in ({}, {"k": 2, "height": 1}, {"k": 5}, {"k": 0}, {"height": -1}):
        with pytest.raises(bh.OptionError):
            tree.cut(**options)


def test_tree_tables():
    tree = bh.hclust(ARRESTS)
    assert tree.tidy().columns == ["clusters", "height", "left", "right", "size"]
    assert tree.glance().row(0) == (50, "complete", "euclidean", tree.heights[-1])
    assert tree.augment(k=3)["cluster"].to_list() == tree.cut(3).tolist()
    with pytest.raises(bh.DataError, match="50 rows"):
        tree.augment(ARRESTS[:5], k=2)


@pytest.mark.parametrize("method", ["ward.D2", "single"])
def test_ward_and_single_need_no_matrix(method):
    x = noise(10_000, 2)
    bh.hclust(x[:1100], method)
    tracemalloc.start()
    bh.hclust(x, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(x)


@pytest.mark.parametrize("call", [bh.dist, bh.hclust])
def test_a_matrix_too_large_is_refused(call):
    with pytest.raises(bh.DataError, match=r"2,000,000 rows.*kmeans.*ward\.D2.*single"):
        call(np.zeros((2_000_000, 1)))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (changed(FOUR, 1, 3, 0.81), {}, "not symmetric: row 2, column 4 holds 0.81"),
        (pl.DataFrame(changed(FOUR, 3, 1, np.nan)), {}, "not symmetric"),
        (np.tril(FOUR), {}, "not symmetric"),
        (1 - FOUR, {}, "diagonal is 1"),
        (changed(FOUR, 1, 3, -1, both=True), {}, "rows 2 and 4 is -1"),
        (changed(FOUR, 2, 3, np.inf, both=True), {}, "rows 3 and 4 is inf"),
        (changed(FOUR, 0, 1, np.nan, both=True), {}, "rows 1 and 2 is missing"),
        ({"a": [1, None, 3], "b": [None, 2, 3]}, {}, "rows 1 and 2 is missing"),
        (np.ones(4), {}, "not the number of pairs"),
        ([[0, 1], [1]], {}, "equal length"),
        (FOUR, {"scale": True}, "do not apply"),
        (ARRESTS[:1], {}, "only one row"),
        (ARRESTS.with_columns(same=0.1), {"scale": True}, "'same' is constant"),
        (ARRESTS, {"method": "wart"}, "method must be"),
        (ARRESTS, {"metric": "cosine"}, "metric must be"),
        ({"a": [1, 2, 5], "b": [3, 2, 1]}, {"metric": "correlation"}, "Row 2 is constant"),
        ({"a": [1, None, 5], "b": [3, 2, 1]}, {"metric": "correlation"}, "missing in: a"),
        ({"a": [1, np.inf, 5]}, {"metric": "gower"}, "'a' is infinite in row 2"),
        ({"a": [1, 1e250, 5]}, {}, "'a' is too large"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.hclust(data, **options)


def test_silhouette():
    labels = bh.hclust(ARRESTS).cut(7)
    for source in (ARRESTS, bh.dist(ARRESTS)):
        result = bh.silhouette(source, labels)
        assert_close(result.widths, R["silhouette"]["widths"])
        assert result.neighbors.tolist() == R["silhouette"]["neighbors"]
    assert result.augment()["row"][0] == "Alabama" and result.tidy()["size"].sum() == 50
    assert bh.silhouette(FOUR, ["b", "b", "b", "a"]).widths[3] == 0
    assert bh.silhouette({"x": [1, 1, 1, 1]}, [0, 0, 1, 1]).mean == 0
    for bad, message in ([0] * 4, "two clusters"), ([0, 1], "2 labels"), ([0, None, 1, 1], "Row 2"):
        with pytest.raises(bh.DataError, match=message):
            bh.silhouette(FOUR, bad)


def test_silhouette_and_agreement_equal_scikit_learns():
    metrics = pytest.importorskip("sklearn.metrics")
    x = noise(1500, 3)
    one, other = np.digitize(x[:, 0], [-1, 0, 1]), (x[:, 0] + x[:, 1] > 0).astype(int)
    assert_close(bh.silhouette(x, one).widths, metrics.silhouette_samples(x, one), atol=1e-10)
    agreement = bh.compare_clusters(one, other)
    assert_close(agreement.adjusted_rand, metrics.adjusted_rand_score(one, other))
    assert_close(agreement.rand, metrics.rand_score(one, other))


def test_comparing_clusterings():
    agreement = bh.compare_clusters(IRIS["Species"], bh.kmeans(IRIS, 3))
    rows = [("setosa", 50, 0, 0), ("versicolor", 0, 48, 2), ("virginica", 0, 14, 36)]
    assert agreement.table.rows() == rows and agreement.tidy().height == 5
    assert_close(agreement.adjusted_rand, 0.7302383, 1e-7)
    assert bh.compare_clusters([0, 0, 0], ["a"] * 3).adjusted_rand == 1
    with pytest.raises(bh.DataError, match="differ in length"):
        bh.compare_clusters([0, 1], [0, 1, 1])
    with pytest.raises(bh.OptionError, match="cut"):
        bh.compare_clusters(bh.hclust(FOUR), [0, 1, 1, 0])


def test_masked_values_are_missing():
    x = np.ma.masked_equal([[0, 0], [3, -999], [10, 10], [11, 10]], -999)
    assert_close(bh.hclust(x, "single").heights, np.sqrt([1, 18, 98]))


def test_a_structured_array_is_a_table():
    x = np.array([(0, 0), (3, 4), (3, 5)], dtype=[("a", float), ("b", float)])
    assert_close(bh.hclust(x, "single").heights, [1, 5])


def test_given_distances_are_left_as_they_were():
    square = FOUR + 1e-9 * noise(4, 4)
    for given in (square, np.asfortranarray(square), squareform(FOUR)):
        before = given.copy()
        assert_close(bh.hclust(given, "ward").heights, bh.hclust(FOUR, "ward").heights, 1e-7)
        assert_close(bh.silhouette(given, list("aabb")).widths[0], 1 - 0.3 / 0.55, 1e-7)
        assert given.flags.writeable and np.array_equal(given, before)
    assert np.array_equal(*(bh.as_dist(x).condensed for x in (square, np.asfortranarray(square))))


def test_a_tie_that_a_merge_makes_is_broken_as_in_r():
    crabs = R["ties"]["crabs"]
    tree = bh.hclust(r_table(crabs["data"]), "single", metric="maximum")
    assert tree.order.tolist() == crabs["order"]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="R's values are from x86")
def test_scaled_columns_tie_as_in_r():
    survey = R["ties"]["survey"]
    assert bh.hclust(r_table(survey["data"]), scale=True).order.tolist() == survey["order"]
