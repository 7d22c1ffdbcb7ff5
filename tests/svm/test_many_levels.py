"""A factor of many levels is stored as a key, and must act as its indicators would."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.core import points as encoding
from betahat.neighbors.search import Index
from betahat.svm import machines

pytestmark = pytest.mark.filterwarnings("ignore::betahat.ConvergenceWarning")


def make_table(rows, levels):
    stream = np.random.default_rng(0)
    town, shop = (stream.permutation(rows) % count for count in (levels, 35))
    x, z = stream.normal(size=(2, rows))
    y = x + np.sin(town) + (shop % 3 == 0) + 0.3 * stream.normal(size=rows)
    text = {"town": town, "shop": shop, "g": stream.integers(3, size=rows)}
    return pl.DataFrame({"x": x, "z": z, "y": y} | text).with_columns(
        pl.col(*text).cast(pl.String), two=y > 0.5, three=np.digitize(y, [0, 1]).astype(str)
    )


TRAIN, NEW = make_table(700, 40)[:600], make_table(700, 40)[600:]
TERMS = ["x + town + z + g + shop", "g + shop + x + town", "town + shop", "town + x * shop"]


@pytest.fixture
def both_ways(monkeypatch):
    def run(work):
        keyed = work()
        monkeypatch.setattr(encoding, "_MOST_SPELLED_LEVELS", 1000)
        encoding.encoding_of.cache_clear()
        return keyed, work()

    yield run
    encoding.encoding_of.cache_clear()


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("three", {}),
        ("two", {"kernel": "polynomial", "coef0": 1}),
        ("y", {"kernel": "linear"}),
        ("three", {"kernel": "linear", "cost": 0.1}),
    ],
)
def test_svm(both_ways, terms, response, options):
    def work():
        fit = bh.svm(f"{response} ~ {terms}", TRAIN, tolerance=1e-8, **options)
        return fit.predict(NEW, type="link"), fit.tidy()

    (keyed, keyed_terms), (spelled, spelled_terms) = both_ways(work)
    assert_close(keyed, spelled, atol=1e-5)
    assert keyed_terms["term"].equals(spelled_terms["term"])
    assert_close(keyed_terms[:, -1], spelled_terms[:, -1], atol=1e-5)


@pytest.mark.parametrize(
    ("terms", "kernel"), [("town + shop + I(1e6 * (x > 0))", "radial"), (TERMS[0], "linear")]
)
def test_svm_by_differences_and_by_the_linear_dual(both_ways, terms, kernel, monkeypatch):
    monkeypatch.setattr(machines, "_MOST_NEWTON_COLUMNS", 0)
    spec = bh.SVM(f"two ~ {terms}", kernel=kernel, scale=False, tolerance=1e-8, cache_mb=1)
    assert_close(*both_ways(lambda: spec.fit(TRAIN).predict(NEW, type="link")), atol=1e-5)


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("tree", [True, False])
def test_knn(both_ways, terms, tree, monkeypatch):
    monkeypatch.setattr(Index, "prefers_tree", lambda *_: tree)

    def work():
        fit = bh.knn(f"y ~ {terms}", TRAIN, weighting="distance")
        left_out = fit.leave_one_out(fit.training_frame())[0].values
        return np.concatenate([fit.predict(NEW), left_out, fit.tidy()["scale"]])

    assert_close(*both_ways(work))


def test_threshold_can_cut_off_one_level():
    data = TRAIN.with_columns(two=pl.col("town") == "17")
    fit = bh.threshold(f"two ~ {TERMS[0]}", data)
    assert (fit.term, fit.errors) == ("town17", 0)
    assert (fit.predict() == data["two"].to_numpy()).all()


def test_perceptron_learns_a_weight_for_each_level():
    data = TRAIN.with_columns(two=pl.col("town").cast(int) % 2 + pl.col("shop").cast(int) % 2 > 1)
    fit = bh.perceptron(f"two ~ {TERMS[0]}", data)
    assert fit.converged
    coef, row = fit.coef, NEW.row(0, named=True)
    expected = coef["(Intercept)"] + sum(coef[name] * row[name] for name in "xz")
    expected += sum(coef[name + row[name]] for name in ("town", "shop", "g"))
    assert fit.predict(NEW, type="link")[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "spec",
    [
        bh.KNN("two ~ x + town"),
        bh.SVM("two ~ x + town", cache_mb=1),
        bh.SVM("two ~ x + town", kernel="linear"),
        bh.Perceptron("two ~ x + town", max_iter=5),
        bh.Threshold("two ~ x + town"),
    ],
    ids=repr,
)
def test_indicators_are_never_spelled_out(spec, tmp_path):
    data = make_table(8000, 300)
    spec.fit(TRAIN).predict()
    tracemalloc.start()
    fit = spec.fit(data)
    predicted = fit.predict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 300 * 8 / 3
    fit.save(tmp_path / "fit.bh")
    assert (bh.load(tmp_path / "fit.bh").predict(data) == predicted).all()
