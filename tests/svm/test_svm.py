import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.svm import calibration, machines

KNOWN = fixture("svm")["svm"]
TRAIN, TEST = r_table(KNOWN["train"]), r_table(KNOWN["test"])
SIX_POINTS = {"x1": [1, 1, 2, 3, 3, 4], "x2": [1, 2, 1, 3, 4, 3], "y": list("aaabbb")}


def simulated(rows, width=4, noise=0.5, seed=0):
    stream = np.random.default_rng(seed)
    x = stream.normal(size=(width, rows))
    y = x[0] + x[1] * x[2] + noise * stream.normal(size=rows)
    columns = {f"x{j}": column for j, column in enumerate(x)}
    return pl.DataFrame(columns | {"y": y, "two": y > 0.5})


def link(fit, data=None):
    return fit.predict(data, type="link")


@pytest.mark.parametrize(("tolerance", "within"), [(1e-8, 2e-4), (1e-3, 1e-2)])
@pytest.mark.parametrize("case", KNOWN["cases"], ids=lambda c: f"{c['formula']} {c['options']}")
def test_agrees_with_e1071(case, tolerance, within):
    """e1071 keeps its kernel values in float32, which limits the agreement."""
    fit = bh.svm(case["formula"], TRAIN, tolerance=tolerance, **case["options"])
    assert fit.converged and fit.gamma == pytest.approx(case["gamma"])
    if fit.classes is None:
        assert_close(fit.predict(TEST), case["predicted"], atol=within * TRAIN["y"].std())
    else:
        assert_close(-link(fit, TEST).reshape(TEST.height, -1), case["decisions"], atol=within)
        assert list(fit.predict(TEST)) == case["predicted"]
    if tolerance < 1e-6:
        assert list(fit.support + 1) == case["support"]


def test_iris_prints_as_in_r():
    fit = bh.svm("Species ~ .", bh.dataset("iris"))
    assert list(fit.support_counts) == [8, 22, 21]
    assert "Number of Support Vectors:  51" in str(fit) and "gamma:  0.25" in str(fit)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("cost", [1e3, 1e10, 1e100])
def test_huge_cost_gives_the_hard_margin(cost, scale):
    fit = bh.svm("y ~ .", SIX_POINTS, kernel="linear", cost=cost, scale=scale)
    assert fit.coef == pytest.approx({"(Intercept)": -3, "x1": 2 / 3, "x2": 2 / 3}, rel=1e-6)
    assert list(fit.support) == [1, 2, 3]
    assert fit.margin == pytest.approx(1.5 / 2**0.5)


@pytest.mark.parametrize("kernel", ["linear", "radial"])
def test_an_offset_changes_only_the_unpenalised_intercept(kernel):
    data = pl.DataFrame(SIX_POINTS)
    moved = data.with_columns(pl.col("x1") + 1_700_000_000)
    fits = (bh.svm("y ~ .", d, kernel=kernel, scale=False, tolerance=1e-8) for d in (data, moved))
    assert_close(*map(link, fits), atol=1e-6)


def test_radial_kernel_is_exact_across_a_wide_range():
    def clusters(apart):
        data = pl.DataFrame(SIX_POINTS)
        both = pl.concat([data, data.with_columns(pl.col("x1") + apart)])
        return link(bh.svm("y ~ .", both, scale=False, tolerance=1e-9))

    assert_close(clusters(10**12), clusters(20), atol=1e-7)


def test_weights_are_in_the_columns_own_units():
    for formula in ("y ~ x + z", "two ~ x + z"):
        fit = bh.svm(formula, TRAIN, kernel="linear")
        intercept, *weights = fit.coef.values()
        assert_close(TEST["x", "z"].to_numpy() @ weights + intercept, link(fit, TEST))
    fit = bh.svm("three ~ x", TRAIN, kernel="linear")
    plane = fit.coef["low", "high"]
    assert_close(TEST["x"] * plane["x"] + plane["(Intercept)"], link(fit, TEST)[:, 1])
    assert not hasattr(bh.svm("y ~ x", TRAIN), "coef")


def test_support_counts_the_rows_that_were_dropped():
    data = {name: [None, *values] for name, values in SIX_POINTS.items()}
    assert list(bh.svm("y ~ .", data, kernel="linear", cost=100).support) == [2, 3, 4]


def optimality_gap(fit, data):
    """The most by which a row is on the wrong side of the margin for its dual."""
    points = fit.scaling.apply(data.drop("y", "two").to_numpy(order="c"))
    dual_of = dict(zip(map(bytes, fit.machines.vectors), fit.machines.duals[:, 0], strict=True))
    duals = np.array([dual_of.get(bytes(point), 0.0) for point in points])
    assert abs(duals.sum()) < 1e-8 * fit.spec.cost
    if fit.classes is None:
        slack = np.abs(data["y"].to_numpy() - link(fit)) / data["y"].std() - fit.spec.epsilon
    else:
        slack = 1 - np.where(data["two"], 1, -1) * link(fit)
    return max(slack[np.abs(duals) < fit.spec.cost].max(), -slack[duals != 0].min())


@pytest.mark.parametrize("options", [{}, {"cost": 30}, {"cache_mb": 1}])
@pytest.mark.parametrize("formula", ["two ~ . - y", "y ~ . - two"])
def test_decomposition_reaches_the_optimum(formula, options):
    data = simulated(5000)
    assert optimality_gap(bh.svm(formula, data, **options), data) <= 1e-3


@pytest.mark.parametrize(
    "options", [{}, {"cost": 1e4}, {"tolerance": 1e-7}, {"gamma": 1e-7, "cost": 1e5}]
)
@pytest.mark.parametrize("formula", ["two ~ . - y", "y ~ . - two"])
def test_float32_on_many_columns_stays_within_the_tolerance(formula, options):
    data = simulated(1100, width=120)
    fit = bh.svm(formula, data, **options)
    assert optimality_gap(fit, data) <= fit.spec.tolerance


def test_kernel_rows_stay_within_the_cache():
    data = simulated(2000)
    bh.svm("two ~ . - y", data[:50])
    tracemalloc.start()
    bh.svm("two ~ . - y", data, cache_mb=1, cost=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5e6


@pytest.mark.parametrize("cost", [1e-4, 1, 30])
@pytest.mark.parametrize("formula", ["two ~ . - y", "y ~ . - two"])
def test_both_linear_solvers_agree(formula, cost, monkeypatch):
    spec, data = bh.SVM(formula, kernel="linear", cost=cost, tolerance=1e-7), simulated(600)
    newton = spec.fit(data)
    monkeypatch.setattr(machines, "_MOST_NEWTON_COLUMNS", 0)
    assert_close(link(newton), link(spec.fit(data)), atol=1e-5)


@pytest.mark.parametrize("cost", [1e4, 1e10])
def test_linear_fit_copes_with_overlap_a_huge_cost_and_unscaled_columns(cost):
    from scipy.optimize import linprog

    boston = bh.dataset("Boston")
    signs, x = np.where(boston["medv"] > 22, 1.0, -1.0), boston.drop("medv").to_numpy()
    fit = bh.svm("I(medv > 22) ~ .", boston, kernel="linear", cost=cost, scale=False)
    constraints = -np.column_stack([signs, signs[:, None] * x, np.eye(len(x))])
    bounds = [(None, None)] * 14 + [(0, None)] * len(x)
    least = linprog([0] * 14 + [1] * len(x), constraints, -np.ones(len(x)), bounds=bounds).fun
    assert fit.converged
    assert np.maximum(1 - signs * link(fit), 0).sum() == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "radial"])
def test_repeated_rows_equal_a_higher_cost(kernel):
    spec = bh.SVM("three ~ x + z", kernel=kernel, scale=False, tolerance=1e-8)
    repeated, once = spec.fit(pl.concat([TRAIN] * 5)), spec.with_options(cost=5).fit(TRAIN)
    assert_close(link(repeated, TEST), link(once, TEST), atol=2 * spec.tolerance)
    assert set(repeated.support % TRAIN.height) == set(once.support)


def test_constant_rows_leave_only_the_intercept():
    data = {"x": [1.0] * 5, "y": list("aabbb")}
    for kernel in ("linear", "radial"):
        fit = bh.svm("y ~ x", data, kernel=kernel, scale=False)
        assert list(fit.predict()) == ["b"] * 5 and 0.4 < fit.predict(type="response")[0] < 0.7


def test_row_order_changes_no_bit():
    fit, other = (bh.svm("three ~ x + z + g", data) for data in (TRAIN, TRAIN.reverse()))
    assert fit.predict(TEST, type="prob").equals(other.predict(TEST, type="prob"))


@pytest.mark.parametrize("rows", [slice(None), slice(1, 3)])
def test_probabilities_do_not_contradict_the_class(rows):
    data = pl.DataFrame({"x": [-3, -2, 2, 3], "y": list("aabb")})
    fit = bh.svm("y ~ x", data[rows], kernel="linear", scale=False)
    assert_close(link(fit, data), [-1.5, -1, 1, 1.5], rtol=1e-6)
    assert list(fit.predict(data)) == list("aabb")
    shares = fit.predict(data, type="response")
    assert (np.diff(shares) > 0).all() and shares[1] < 0.5 < shares[2]


@pytest.mark.parametrize("seed", range(4))
def test_an_overfitted_machine_is_not_confident(seed):
    noise = simulated(200, noise=1e6, seed=seed)
    fit = bh.svm("two ~ . - y", noise, cost=1000, gamma=3)
    assert (fit.predict() == noise["two"].to_numpy()).all()
    shares = fit.predict(type="response")
    assert np.abs(shares - 0.5).mean() < 0.15
    assert (np.diff(shares[np.argsort(link(fit))]) >= 0).all() and np.ptp(shares) > 0


def test_probabilities_are_calibrated_despite_class_weights():
    fit = bh.svm("two ~ . - y", simulated(3000, noise=1), class_weights={True: 3})
    new = simulated(20_000, noise=1, seed=1)
    shares = fit.predict(new, type="response")
    for quarter in np.array_split(np.argsort(shares), 4):
        assert shares[quarter].mean() == pytest.approx(new["two"][quarter].mean(), abs=0.06)


def test_coupling_recovers_consistent_probabilities():
    shares = np.array([0.1, 0.5, 0.15, 0.25])
    log_odds = np.log([[shares[j] / shares[i] for i, j in machines.class_pairs(4)]])
    assert_close(calibration.probabilities(log_odds, np.array([[1, 0]] * 6), 4), [shares])


def test_calibration_waits_until_it_is_needed(tmp_path):
    fit, saved = bh.svm("three ~ x + z", TRAIN), bh.svm("three ~ x + z", TRAIN)
    fit.predict(TEST), fit.summary(), link(fit)
    assert fit.calibration is None
    saved.save(tmp_path / "svm.bh")
    for twin in (pickle.loads(pickle.dumps(fit)), bh.load(tmp_path / "svm.bh")):
        assert twin.predict(TEST, type="prob").equals(fit.predict(TEST, type="prob"))


def test_constant_column_is_ignored_and_the_others_are_still_scaled():
    with pytest.warns(bh.BetahatWarning, match="'same'"):
        fit = bh.svm("y ~ x + z + same", TRAIN.with_columns(same=0.1), tolerance=1e-8)
    expected = bh.svm("y ~ x + z", TRAIN, tolerance=1e-8).predict(TEST)
    assert_close(fit.predict(TEST.with_columns(same=5)), expected, rtol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "radial"])
def test_constant_response_needs_no_support_vectors(kernel):
    fit = bh.svm("y ~ x", TRAIN.with_columns(y=7.5), kernel=kernel)
    assert_close(fit.predict(TEST), [7.5] * TEST.height)
    assert fit.converged and not len(fit.support)


@pytest.mark.parametrize("kernel", ["linear", "radial"])
def test_iteration_limit_is_reported(kernel):
    with pytest.warns(bh.ConvergenceWarning, match="max_iter"):
        fit = bh.svm("two ~ x + z", TRAIN, kernel=kernel, max_iter=3)
    assert not fit.glance()["converged"][0] and "iteration limit" in str(fit)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(y > 99) ~ x", {}, "only one class"),
        ("two ~ I(sign(x) * 1.7e308)", {}, "sign.*too large"),
        ("two ~ 1", {}, "at least one predictor"),
        ("two ~ x", {"class_weights": {"Yes": 2}}, "'Yes'.*Did you mean 'yes'"),
        ("y ~ x", {"class_weights": "inverse"}, "needs classes"),
        ("two ~ x", {"cost": 0}, "cost must be"),
        ("two ~ x", {"kernel": "rbf"}, "radial"),
        ("two ~ z", {"kernel": "polynomial", "degree": 100, "scale": False}, "overflow"),
        ("two ~ I(z * 1e200)", {"kernel": "linear", "scale": False}, "too large"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.svm(formula, TRAIN, **options)
