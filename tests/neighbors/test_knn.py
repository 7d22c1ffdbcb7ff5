import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.data.table import as_table
from betahat.neighbors import kd_tree, search
from betahat.neighbors.search import Index


@pytest.fixture(params=["tree", "scan"])
def either_method(request, monkeypatch):
    monkeypatch.setattr(Index, "prefers_tree", lambda *_: request.param == "tree")
    monkeypatch.setattr(kd_tree, "_BRANCH_SIZE", 200)


def table(points, **more):
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(points.T)} | more)


def plain_means(points, y, queries, k, scale=1.0, weighted=False):
    means = []
    for query in queries:
        distances = (((points - query) * scale) ** 2).sum(axis=1)
        near = distances <= np.sort(distances)[k - 1] * (1 + 1e-11)
        weights = near.astype(float)
        if weighted:
            weights = distances == 0 if distances.min() == 0 else near / np.sqrt(distances)
        means.append(np.average(y, weights=weights))
    return np.array(means)


SHAPES = {
    "one column": lambda s, n: s.normal(size=(n, 1)),
    "few": lambda s, n: s.normal(size=(n, 3)),
    "many": lambda s, n: s.normal(size=(n, 37)),
    "lattice": lambda s, n: s.integers(4, size=(n, 3)) * 1.0,
    "hundreds of ties": lambda s, n: np.eye(300)[s.integers(300, size=n)],
    "timestamps": lambda s, n: [1.7e12, 0] + s.integers(5000, size=(n, 2)) * 1.0,
    "far clusters": lambda s, n: 1e9 * s.integers(3, size=(n, 1)) + s.normal(size=(n, 8)),
    "heavy tails": lambda s, n: s.normal(size=(n, 3)) * 10 ** s.uniform(-25, 25, (n, 1)),
    "tiny": lambda s, n: s.normal(size=(n, 4)) * 1e-60,
    "all equal": lambda s, n: np.ones((n, 2)),
}


@pytest.mark.parametrize("k", [1, 7, 150])
@pytest.mark.parametrize("shape", SHAPES)
def test_search_is_exact(either_method, shape, k):
    stream = np.random.default_rng(k)
    points, queries = SHAPES[shape](stream, 700), SHAPES[shape](stream, 41)
    y = stream.normal(size=700)
    fit = bh.knn("y ~ .", table(points, y=y), k=k, scale=False)
    assert_close(fit.predict(table(queries)), plain_means(points, y, queries, k), atol=1e-12)


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
@pytest.mark.parametrize("shape", ["few", "lattice", "timestamps"])
def test_scaled_search_is_exact(either_method, shape, weighting):
    stream = np.random.default_rng(1)
    points, queries = SHAPES[shape](stream, 90), SHAPES[shape](stream, 60)
    y, scale = stream.normal(size=90), 1 / (points - points[0]).std(axis=0, ddof=1)
    fit = bh.knn("y ~ .", table(points, y=y), weighting=weighting)
    expected = plain_means(points, y, queries, 5, scale, weighting == "distance")
    assert_close(fit.predict(table(queries)), expected, atol=1e-12)


@pytest.mark.parametrize("order", ["random", "clustered", "tied"])
def test_a_large_k_finds_every_neighbour(either_method, order):
    """In clustered rows, a sample of them often misjudges how far the k-th neighbour is."""
    stream = np.random.default_rng(0)
    x, y = stream.normal(size=(3000, 6)), stream.normal(size=3000)
    if order == "clustered":
        x += 20 * stream.normal(size=(60, 6)).repeat(50, axis=0)
    x = x.round() if order == "tied" else x
    distances = np.square(x[::5, None] - x).sum(axis=2)
    voters = distances <= np.sort(distances, axis=1)[:, 79:80]
    fit = bh.knn("y ~ .", table(x, y=y), k=80, scale=False)
    assert_close(fit.predict(table(x[::5])), voters @ y / voters.sum(axis=1), atol=1e-12)


def test_method_follows_the_spread_of_the_points():
    stream = np.random.default_rng(0)
    full = stream.normal(size=(40_000, 24))
    flat = stream.normal(size=(40_000, 2)) @ stream.normal(size=(2, 24))

    def scans(points, queries):
        index = Index(points, np.ones(points.shape[1]))
        return not index.prefers_tree(points[:queries], 5)

    assert scans(full, 40_000) and scans(flat, 2)
    assert not scans(flat, 40_000) and not scans(full[:, :3], 2)


def test_agrees_with_class_knn():
    known = fixture("svm")["knn"]
    train, test = r_table(known["train"]), r_table(known["test"])
    for k, result in known["results"].items():
        fit = bh.knn("y ~ .", train, k=int(k), scale=False)
        shares = fit.predict(test, type="prob").to_numpy()
        assert_close(shares.max(axis=1), result["share"])
        clear = (shares == shares.max(axis=1, keepdims=True)).sum(axis=1) == 1
        assert list(fit.predict(test)[clear]) == list(np.array(result["class"])[clear])


def test_decimals_that_are_equally_far_tie():
    fit = bh.knn("y ~ x", {"x": [0.1, 0.3, 9.0], "y": [0.0, 10.0, 99.0]}, k=1)
    assert fit.predict({"x": [0.2]}) == [5.0]


def test_tied_vote_goes_to_the_nearer_class_and_then_the_first():
    fit = bh.knn("y ~ x", {"x": [0, 2], "y": ["a", "b"]}, k=2)
    assert list(fit.predict({"x": [0.9, 1.0, 1.1]})) == ["a", "a", "b"]
    assert list(fit.predict({"x": [1.1]}, type="response")) == [0.5]


def test_row_order_and_units_do_not_matter():
    iris = bh.dataset("iris")
    changed = iris.sample(fraction=1, shuffle=True, seed=1).with_columns(pl.nth(0) * 1e200)
    fit, other = bh.knn("Species ~ .", iris, k=4), bh.knn("Species ~ .", changed, k=4)
    assert fit.predict(iris, type="prob").equals(
        other.predict(iris.with_columns(pl.nth(0) * 1e200), type="prob")
    )
    assert list(fit.predict(iris)) == list(other.predict(iris.with_columns(pl.nth(0) * 1e200)))


def test_all_levels_are_equally_far_apart_unless_ordered():
    data = {"g": ["a", "b", "c", "d"], "y": [1.0, 2.0, 4.0, 9.0]}
    assert list(bh.knn("y ~ g", data, k=2).predict()) == [4.0] * 4
    assert_close(bh.knn("y ~ ordered(g)", data, k=2).predict(), [1.5, 7 / 3, 5, 6.5])


def test_one_search_serves_every_k():
    iris, ks = bh.dataset("iris"), [9, 1, 4]
    train, test = as_table(iris[::2]), as_table(iris[1::2])
    for k, found in zip(ks, bh.KNN("Species ~ .").predict_path(train, test, ks), strict=True):
        fit = bh.knn("Species ~ .", train, k=k)
        assert_close(found.values, fit.predict(test, type="prob").to_numpy())
        assert list(found.classes.labels()) == list(fit.predict(test))


@pytest.mark.parametrize("options", [{}, {"scale": False}, {"weighting": "distance", "k": 2}])
@pytest.mark.parametrize("formula", ["log(y) ~ a + b + spike + g", "c ~ a + b + ordered(g)"])
def test_leave_one_out_takes_one_search_and_equals_refitting(
    either_method, monkeypatch, formula, options
):
    stream = np.random.default_rng(2)
    data = pl.DataFrame(
        {
            "a": stream.integers(4, size=40),
            "b": stream.integers(3, size=40) ** 3,
            "spike": np.arange(40) // 39,
            "g": ["m", *stream.choice(["a", "z"], 39)],
            "y": stream.uniform(1, 9, 40),
            "c": stream.choice(["no", "yes"], 40),
        }
    )
    spec, searches, real = bh.KNN(formula, **options), [], Index.search
    monkeypatch.setattr(search.Index, "search", lambda *a: searches.append(1) or real(*a))
    quick = bh.cv(spec, data, folds="loo")
    assert len(searches) <= 3
    monkeypatch.setattr(bh.KNN, "predict_held_out", lambda *_: None)
    slow = bh.cv(spec, data, folds="loo")
    assert_close(quick.predictions, slow.predictions)
    assert quick.scores == pytest.approx(slow.scores)


def test_constant_column_is_ignored_and_named():
    iris = bh.dataset("iris")
    with pytest.warns(bh.BetahatWarning, match="'same'"):
        fit = bh.knn("Species ~ .", iris.with_columns(same=0.1), weighting="distance")
    expected = bh.knn("Species ~ .", iris, weighting="distance").predict(iris, type="prob")
    assert_close(fit.predict(iris.with_columns(same=7), type="prob"), expected)


def test_bad_input_is_named():
    data = {"x": [1, 2, 3], "y": ["a", "b", "a"]}
    with pytest.raises(bh.DataError, match=r"k is 5.*3 rows"):
        bh.knn("y ~ x", data)
    with pytest.raises(bh.DataError, match=r"k is 3.*2 rows"):
        bh.cv(bh.KNN("x ~ y", k=3), data, folds="loo")
    with pytest.raises(bh.OptionError, match="k must be"):
        bh.KNN("y ~ x", k=0)
    with pytest.raises(bh.DataError, match="only one class"):
        bh.knn("y ~ x", data | {"y": ["a"] * 3}, k=1)
    with pytest.raises(bh.FormulaError, match="at least one predictor"):
        bh.knn("y ~ 1", data, k=1)
