"""Coverage is checked by simulation: fresh training rows, and fresh rows to cover."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

BOSTON = bh.dataset("Boston")


def rows_of(count, seed, noise=lambda x, stream: stream.normal(size=len(x))):
    stream = np.random.default_rng(seed)
    x, z = stream.uniform(size=(2, count))
    return pl.DataFrame({"x": x, "z": z, "y": 3 * z + noise(x, stream)})


def covered(fit, rows, level=0.9):
    bounds = fit.predict(rows, interval="prediction", level=level)
    return rows["y"].is_between(bounds["lower"], bounds["upper"]).to_numpy()


@pytest.mark.parametrize("spec", [bh.LM("y ~ ."), bh.KNN("y ~ .", k=1)], ids=["lm", "overfitted"])
def test_coverage_on_few_rows(spec):
    fresh = rows_of(1000, 99)
    shares = [covered(bh.Conformal(spec, 5).fit(rows_of(80, s)), fresh).mean() for s in range(30)]
    assert 0.885 < np.mean(shares) < 0.93


def test_width_follows_the_noise():
    def noise(x, stream):
        return (0.2 + 2 * x) * stream.normal(size=len(x))

    fit, fresh = bh.Conformal(bh.LM("y ~ .")).fit(rows_of(3000, 0, noise)), rows_of(9000, 1, noise)
    inside, third = covered(fit, fresh), (3 * fresh["x"]).cast(int).to_numpy()
    assert_close(np.bincount(third, inside) / np.bincount(third), [0.9] * 3, atol=0.03)


def test_skewed_noise_misses_on_both_sides_alike():
    def noise(x, stream):
        return stream.exponential(size=len(x))

    fit, fresh = bh.Conformal(bh.LM("y ~ .")).fit(rows_of(3000, 0, noise)), rows_of(9000, 1, noise)
    bounds = fit.predict(fresh, interval="prediction", level=0.9)
    misses = (fresh["y"] < bounds["lower"]).mean(), (fresh["y"] > bounds["upper"]).mean()
    assert_close(misses, [0.05, 0.05], atol=0.02)


def test_new_groups_are_covered():
    def subjects(count, seed):
        rows = rows_of(count, seed).with_row_index("id")[np.arange(count).repeat(5)]
        return rows.with_columns(pl.col("y", "x") + rows_of(5 * count, seed + 500)["y"] / 1000)

    spec, fresh = bh.Conformal(bh.KNN("y ~ x + z", k=15), 5), subjects(500, 99)
    shares = [covered(spec.fit(subjects(50, s), groups="id"), fresh).mean() for s in range(15)]
    assert 0.88 < np.mean(shares) < 0.95
    assert np.mean([covered(spec.fit(subjects(50, s)), fresh).mean() for s in range(5)]) < 0.8


def test_the_future_is_covered():
    spec, shares, shuffled = bh.Conformal(bh.KNN("y ~ t", k=3)), [], []
    for seed in range(15):
        walk = np.cumsum(np.random.default_rng(seed).normal(size=440))
        rows = pl.DataFrame({"t": np.arange(440), "y": walk})
        shares.append(covered(spec.fit(rows[:400], time="t"), rows[400:]).mean())
        shuffled.append(covered(spec.fit(rows[:400]), rows[400:]).mean())
    assert np.mean(shares) > 0.8 > 0.5 > np.mean(shuffled)


def test_sets_cover_the_class():
    def classes(count, seed):
        return rows_of(count, seed).with_columns(pl.col("y").floor().clip(0, 2).cast(pl.String))

    fresh, shares = classes(2000, 99), []
    for seed in range(10):
        fit = bh.Conformal(bh.Multinom("y ~ ."), 5).fit(classes(300, seed))
        sets = fit.predict(fresh, type="set", level=0.9)
        shares.append(np.mean([row[y] for row, y in zip(sets.to_dicts(), fresh["y"], strict=True)]))
    assert 0.885 < np.mean(shares) < 0.92
    assert set(sets.sum_horizontal()) <= {1, 2, 3} and sets.sum_horizontal().mean() < 2.5
    assert fit.predict({"x": [None, 0], "z": [0, 0]}, "set").null_count().row(0) == (1, 1, 1)


def test_intervals_are_in_the_units_of_predict_and_are_saved(tmp_path):
    fit = bh.Conformal(bh.LM("log(medv) ~ .")).fit(BOSTON)
    bounds = fit.predict(interval="prediction")
    assert_close(bounds["fit"], fit.predict())
    assert BOSTON["medv"].log().is_between(bounds["lower"], bounds["upper"]).mean() > 0.93
    assert (bounds["upper"] - bounds["lower"]).median() < 1
    fit.save(tmp_path / "fit.bh")
    assert bh.load(tmp_path / "fit.bh").predict(BOSTON, interval="prediction").equals(bounds)
    assert fit.predict(BOSTON.lazy(), interval="prediction").equals(bounds)
    assert fit.predict(BOSTON[:0], interval="prediction").height == 0


def test_too_few_rows_rule_nothing_out():
    fit = bh.Conformal(bh.LM("y ~ z"), 5).fit(rows_of(19, 0))
    assert np.isfinite(fit.predict(interval="prediction").to_numpy()).all()
    with pytest.warns(bh.BetahatWarning, match="too few held-out rows"):
        assert fit.predict(interval="prediction", level=0.96).row(0)[1:] == (-np.inf, np.inf)


def test_the_winner_of_a_comparison_keeps_its_class():
    best = bh.compare({"knn": bh.KNN("y ~ .")}, rows_of(1000, 0)).best
    assert type(best) is type(bh.knn("y ~ .", rows_of(20, 0)))
    assert 0.87 < covered(best, rows_of(4000, 1)).mean() < 0.93


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("y", {"interval": "prediction", "level": 95}, "level must be"),
        ("y", {"type": "set"}, "predicts numbers"),
        ("y", {"interval": "prediction", "lvl": 0.9}, "lvl"),
        ("y > 1", {"interval": "prediction"}, "type='set'"),
    ],
)
def test_bad_options(response, options, message):
    fit = bh.Conformal(bh.KNN(f"{response} ~ ."), 3).fit(rows_of(50, 0))
    with pytest.raises(bh.OptionError, match=message):
        fit.predict(**options)
