"""What every unsupervised result promises: files, pickles, frame types and thread counts."""

import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from contract.damage import assert_damage_is_harmless
from support import assert_close

import betahat as bh
from betahat.runtime.threads import thread_count

ARRESTS = bh.dataset("USArrests")
# For each: how to make it from data, and its numbers for some rows.
RESULTS = {
    "pca": (bh.pca, lambda fit, data: fit.transform(data)),
    "factors": (lambda data: bh.factor_analysis(data, 1), lambda fit, data: fit.transform(data)),
    "kmeans": (lambda data: bh.kmeans(data, 4, starts=3), lambda fit, data: fit.predict(data)),
    "choose_k": (lambda data: bh.choose_k(data, [2, 3]), lambda result, _: result.silhouettes),
    "dist": (bh.dist, lambda result, _: result.matrix()),
    "hclust": (bh.hclust, lambda tree, _: np.r_[tree.cut(2), tree.cophenetic().condensed]),
    "silhouette": (
        lambda data: bh.silhouette(data, bh.kmeans(data, 3)),
        lambda result, _: result.augment()["width"],
    ),
    "agreement": (
        lambda data: bh.compare_clusters(bh.kmeans(data, 3), bh.hclust(data).cut(4)),
        lambda result, _: result.table.to_numpy(),
    ),
}
every_result = pytest.mark.parametrize(("make", "numbers"), RESULTS.values(), ids=RESULTS)


@every_result
def test_saving_and_pickling_change_nothing(make, numbers, tmp_path):
    result = make(ARRESTS)
    result.save(tmp_path / "result")
    for copy in (bh.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert np.array_equal(numbers(copy, ARRESTS), numbers(result, ARRESTS))
        assert repr(copy.summary()) == repr(result.summary())
        assert all(copy.tables()[name].equals(table) for name, table in result.tables().items())


@every_result
def test_damaged_files(make, numbers, tmp_path):
    def use(result):
        return result.summary(), result.tables(), numbers(result, ARRESTS)

    assert_damage_is_harmless(make(ARRESTS), use, tmp_path / "result", 80)


@every_result
def test_frame_types(make, numbers):
    expected, frame = numbers(make(ARRESTS), ARRESTS), ARRESTS.to_pandas()
    forms = [frame, frame.set_index("State"), frame.convert_dtypes(), ARRESTS.to_arrow()]
    for data in [*forms, ARRESTS.to_dict(as_series=False), ARRESTS.drop("State").to_numpy()]:
        assert_close(numbers(make(data), data), expected, 1e-12)


@pytest.mark.parametrize("name", ["pca", "factors", "kmeans"])
def test_a_saved_fit_holds_no_rows(name, tmp_path):
    RESULTS[name][0](ARRESTS).save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        assert b"Alabama" not in archive.read("model.json")
        assert max(entry.file_size for entry in archive.infolist()[1:]) < 8 * 50 * 2
    with pytest.raises(bh.DataError, match="data="):
        bh.load(tmp_path / "fit").augment()


def test_pandas_keeps_its_index():
    frame = ARRESTS.to_pandas().set_index("State")
    assert bh.pca(frame).row_labels == bh.hclust(frame).row_labels == tuple(frame.index)
    for rows in (bh.pca(frame).augment(), bh.kmeans(frame, 2).augment()):
        assert rows.index.equals(frame.index)


def test_changing_the_input_changes_no_result():
    x = np.asfortranarray(ARRESTS.drop("State").to_numpy(writable=True))
    expected, fit = bh.pca(x).individuals.cos2, bh.pca(x)
    condensed = np.array([1.0, 2, 3])
    distances = bh.as_dist(condensed)
    x[:], condensed[:] = 0, 0
    assert_close(fit.individuals.cos2, expected)
    assert distances.condensed.tolist() == [1, 2, 3]


def test_names_stay_text():
    data = ARRESTS.rename({"Murder": "<b>\x1b", "Rape": "size"}).with_columns(
        cluster=pl.col("size") ** 2
    )
    for result in (bh.pca(data), bh.kmeans(data, 2), bh.factor_analysis(data, 1)):
        assert "<b>" not in result._repr_html_() and "\x1b" not in repr(result)
    assert bh.kmeans(data, 2).tidy().columns[-2:] == [".size", ".cluster"]


@pytest.mark.parametrize(
    ("shape", "compute"),
    [
        ((90_000, 12), lambda x: bh.pca(x).scores),
        ((40, 25_000), lambda x: bh.pca(x).loadings),
        ((90_000, 6), lambda x: bh.factor_analysis(x + x[:, :1], 1).loadings),
        ((20_000, 3), lambda x: bh.kmeans(x, 5, starts=3).centers),
        ((900, 6), lambda x: bh.kmeans(x, 5).centers),
        ((1500, 8), lambda x: bh.hclust(x, "average").linkage),
    ],
)
def test_threads_change_no_bit(shape, compute):
    x, before, results = np.random.default_rng(0).normal(size=shape), thread_count(), []
    try:
        for threads in (1, 3):
            bh.set_threads(threads)
            results.append(compute(x))
    finally:
        bh.set_threads(before)
    assert np.array_equal(*results)


NUMBERS = ARRESTS.drop("State").to_numpy()


@pytest.mark.parametrize("name", ["pca", "factors", "kmeans"])
def test_new_rows_in_an_array(name):
    make, numbers = RESULTS[name]
    fit, expected = make(NUMBERS), numbers(make(ARRESTS), ARRESTS)
    spaced = np.repeat(NUMBERS, 2, axis=1)[:, ::2]
    for rows in (np.ascontiguousarray(NUMBERS), np.asfortranarray(NUMBERS), spaced):
        assert_close(numbers(fit, rows), expected, 1e-12)
        assert_close(numbers(fit, rows[::-1]), expected[::-1], 1e-12)
    with pytest.raises(bh.DataError, match="array has 5 columns"):
        numbers(fit, np.column_stack([np.arange(50), NUMBERS]))
    spaced[41, 2] = np.inf
    with pytest.raises(bh.DataError, match="'x2' is infinite in row 42"):
        numbers(fit, spaced)


@pytest.mark.parametrize("unit", [1e-250, 1e-162, 1e-158, 1e160, 1e250])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: bh.pca(x).transform(x),
        lambda x: bh.pca(x[:3]).scores,
        lambda x: bh.pca(pl.LazyFrame(x, orient="row")).variances,
        lambda x: bh.pca(x, supplementary="x1").supplementary.cor,
        lambda x: bh.factor_analysis(x, 1).scores.round(5),
        lambda x: bh.kmeans(x, 3, scale=True).within_ss,
        lambda x: bh.dist(x, scale=True).condensed,
    ],
)
def test_scaled_columns_may_be_in_any_unit(compute, unit):
    assert_close(compute(NUMBERS * [1, unit, 1, 1 / unit]), compute(NUMBERS), 1e-9)


@pytest.mark.parametrize("unit", [1e-250, 1e-160, 1e160])
def test_distances_in_any_unit(unit):
    x = np.random.default_rng(0).normal(size=(1100, 3))
    for metric in ("euclidean", "manhattan", "maximum"):
        assert_close(bh.dist(x * unit, metric).condensed / unit, bh.dist(x, metric).condensed)
    for metric in ("correlation", "gower"):
        assert_close(bh.dist(x * unit, metric).condensed, bh.dist(x, metric).condensed, atol=1e-13)
    for method in ("ward", "single", "average"):
        for data in (x * unit, bh.dist(x).matrix() * unit):
            assert_close(bh.hclust(data, method).heights / unit, bh.hclust(x, method).heights)
    labels = x[:, 0] > 0
    assert_close(bh.silhouette(x * unit, labels).widths, bh.silhouette(x, labels).widths, 1e-8)
    with pytest.raises(bh.DataError, match="to square"):
        bh.dist(x * unit, "squared_euclidean")


def test_changing_an_array_that_a_frame_wraps_changes_no_result():
    x = np.random.default_rng(0).normal(size=(4, 3000))

    def results(fit):
        return np.column_stack([fit.individuals.cos2, fit.augment()["PC1"][-fit.nobs :]])

    for options in ({"components": 2}, {"supplementary_rows": [0]}):
        own = x.copy()
        fit = bh.pca(pl.DataFrame(dict(zip("abcd", own, strict=True))), **options)
        own[:] = 0
        assert_close(results(fit), results(bh.pca(x.T, **options)))
