import datetime
import multiprocessing
import pickle

import numpy as np
import polars as pl
import pytest
from contract.damage import assert_damage_is_harmless
from polars.testing import assert_frame_equal
from support import assert_close

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def make_groups():
    """Groups 0 to 5 are odd, each in its own way."""
    stream, count = np.random.default_rng(0), 600
    g, (x, z, noise) = stream.integers(20, size=count), stream.normal(size=(3, count))
    f, w = stream.choice(["a", "b", "c"], count), stream.integers(1, 4, count)
    f[(g == 0) & (f == "a")] = "b"
    z[g == 1] = 2 * x[g == 1]
    w[np.flatnonzero(g == 2)[0]] = 0
    x[np.flatnonzero(g == 3)[2:]] = np.nan
    x[g == 4] += 1e7
    y = np.where(g == 5, 1.0, x + noise)
    y[[10, 20]] = z[[30, 40]] = np.nan
    n = stream.poisson(2, count)
    return pl.DataFrame({"x": x, "z": z, "g": g, "f": f, "w": w, "y": y, "n": n})


DATA = make_groups()


def same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-8, abs_tol=1e-11)


@pytest.mark.parametrize(
    "spec",
    [
        bh.LM("y ~ x + z"),
        bh.LM("y ~ f * x + offset(z)", weights="w"),
        bh.LM("exp(z) ~ 0 + factor(w > 1) + I(x^2)"),
        bh.LM("y ~ 1"),
        bh.GLM("y > 0 ~ x + z", family="binomial"),
        bh.GLM("cbind(n, w) ~ z", family="binomial", link="probit"),
        bh.GLM("n ~ f + offset(z / 4)", family="poisson", weights="w"),
        bh.GLM("n ~ 0 + f + offset(z / 4)", family="quasipoisson"),
        bh.GLM("exp(z / 4) ~ x", family="gamma", weights="w"),
        bh.GLM("exp(z / 4) ~ x", family="inverse_gaussian", link="log"),
        bh.GLM("y ~ x", weights="w"),
    ],
    ids=str,
)
@pytest.mark.parametrize("data", [DATA, DATA.sort("g")], ids=["shuffled", "sorted"])
def test_the_batched_path_gives_the_same_numbers(spec, data, monkeypatch):
    batched = bh.fit_by(spec, data, by="g")
    assert len(batched.batched.groups) >= 13
    monkeypatch.delattr(type(spec), "fit_groups")
    separate = bh.fit_by(spec, data, by="g")
    assert separate.batched is None
    has_ratios = isinstance(spec, bh.GLM) and spec.response_family.link.name in ("log", "logit")
    wald = {"conf_int": "wald", "exponentiate": has_ratios}
    for options in ({"conf_int": True, "level": 0.9}, wald):
        same(batched.tidy(**options), separate.tidy(**options))
    same(batched.coef, separate.coef)
    same(batched.glance(), separate.glance())
    same(batched.augment(), separate.augment())
    same(batched.failures, separate.failures)
    new = DATA.filter(pl.col("g") != 3).reverse()[:99]
    same(batched.warnings, separate.warnings)
    for kind in (None, "link"):
        assert_close(batched.predict(new, kind), separate.predict(new, kind), rtol=1e-8)
    same(batched.predict(new, interval="confidence"), separate.predict(new, interval="confidence"))


def test_gapminder():
    gapminder = bh.dataset("gapminder")
    fits = bh.fit_by(bh.LM("lifeExp ~ year"), gapminder, by=["continent", "country"])
    worst = fits.glance().sort("r_squared").row(0, named=True)
    assert (len(fits), worst["country"]) == (142, "Rwanda")
    assert worst["r_squared"] == pytest.approx(0.01715964, abs=5e-9)
    assert fits["Africa", "Rwanda"].r_squared == pytest.approx(worst["r_squared"])
    for table in (fits.tidy(), fits.glance(), fits.augment(), fits.tidy(vcov="HC1")):
        assert table.columns[:2] == ["continent", "country"]
    assert "142 fits" in str(pickle.loads(pickle.dumps(fits)))


def test_many_tasks():
    stream = np.random.default_rng(0)
    data = pl.DataFrame({"g": stream.integers(5000, size=200_000)})
    data = data.with_columns(x=stream.normal(size=200_000), y=stream.normal(size=200_000))
    slopes = data.group_by("g").agg(pl.cov("x", "y") / pl.var("x")).sort("g")["x"]
    assert_close(
        bh.fit_by(bh.LM("y ~ ."), data, "g").tidy().filter(term="x")["estimate"], slopes, 1e-8
    )


def test_rows_in_runs_group_as_any_others():
    in_runs = pl.concat([DATA[:300].sort("g", descending=True), DATA[300:].sort("g")])
    for data in (in_runs, DATA.sort("g")):
        same(*(bh.fit_by(bh.LM("y ~ z"), each, by="g").tidy() for each in (data, DATA)))


def test_transforms_learn_within_each_group():
    fits = bh.fit_by(bh.LM("y ~ scale(z)"), DATA, by="g")
    same(fits.tidy().filter(g=9).drop("g"), bh.lm("y ~ scale(z)", DATA.filter(g=9)).tidy())


def test_a_group_that_fails_is_reported_and_the_others_carry_on():
    data = DATA.with_columns(z=pl.when(g=7).then(np.inf).otherwise("z"))
    with pytest.warns(bh.BetahatWarning, match="1 of 20 groups.*g = 7.*infinite"):
        fits = bh.fit_by(bh.LM("y ~ z"), data, by="g")
    assert fits.failures["g"].to_list() == [7]
    assert 7 not in list(fits)
    assert fits.glance().height == 19
    assert fits.augment().filter(g=7)["fitted"].is_null().all()
    assert np.isnan(fits.predict({"g": [7, 8, None], "z": [0, 0, 0]})).tolist() == [
        True,
        False,
        True,
    ]
    assert np.isnan(fits.predict({"g": [7], "z": [0]})).all()
    assert "1 group not fitted" in str(fits)
    with pytest.raises(bh.DataError, match="g = 7 could not be fitted"):
        fits[7]
    with pytest.raises(bh.DataError, match="Row 2 has g = 99"):
        fits.predict({"g": [8, 99], "z": [0, 0]})


def test_keys_sort_as_levels_with_missing_last():
    keys = pl.Series("term", ["b", "C", None, "a"]).gather(np.arange(600) % 4)
    fits = bh.fit_by(bh.LM("y ~ z"), DATA.with_columns(keys), by="term")
    assert list(fits) == ["a", "b", "C", None]
    assert fits.tidy().columns[:2] == ["term", ".term"]
    assert len(fits.predict(DATA.with_columns(keys)[:0])) == 0


def test_classifiers_with_different_classes():
    fits = bh.fit_by(bh.Multinom("f ~ w"), DATA, by="g")
    shares, rows = fits.predict(type="prob"), (DATA["g"] == 0).to_numpy()
    assert_close(shares.sum_horizontal(), np.ones(600))
    assert not shares["a"].to_numpy()[rows].any()
    assert fits.coef.filter(g=1)["c:w"][0] == fits[1].coef["c"]["w"]
    assert fits.predict()[rows].tolist() == fits[0].predict().tolist()
    assert fits.augment()["fitted"].to_list() == fits.predict().tolist()


@pytest.mark.parametrize(
    "key",
    [
        pl.col("g"),
        pl.col("g") / 3,
        pl.col("g").cast(pl.Date),
        pl.col("g").cast(pl.Duration("us"))
        + pl.lit(datetime.datetime(2020, 1, 1)).dt.replace_time_zone("Asia/Tokyo"),
        pl.col("g").cast(pl.String).replace("9", None),
    ],
    ids=["integer", "number", "date", "moment", "text"],
)
def test_saved_fits_open_whole(key, tmp_path):
    data = DATA.filter(pl.col("g") != 3).with_columns(f=pl.when(pl.col("g") != 7).then("f"), g=key)
    fits = bh.fit_by(bh.LM("y ~ f"), data, by="g")
    fits.save(tmp_path / "fits.bh")
    loaded = bh.load(tmp_path / "fits.bh")
    same(loaded.tidy(), fits.tidy())
    same(loaded.failures, fits.failures)
    assert_close(loaded.predict(data), fits.predict(data))
    with pytest.raises(bh.DataError, match="data="):
        loaded.augment()


def test_a_damaged_file_is_harmless(tmp_path):
    def use(fits):
        return str(fits), fits.tidy(), fits.predict(DATA), fits.augment(DATA)

    fits = bh.fit_by(bh.LM("y ~ z"), DATA, by="f")
    assert_damage_is_harmless(fits, use, tmp_path / "fits.bh", times=100)


def test_pandas_keeps_its_index():
    frame = DATA.to_pandas().set_axis(range(600, 0, -1))
    fits = bh.fit_by(bh.LM("y ~ z"), frame, by="f")
    for rows in (fits.augment(), fits.augment(frame)):
        assert rows.index.equals(frame.index)
        assert rows.columns[0] == "f"
        assert_close(rows["hat"], bh.fit_by(fits.spec, DATA, by="f").augment()["hat"])


@pytest.mark.parametrize(
    ("spec", "by", "message"),
    [
        (bh.LM("y ~ nothing"), "g", "no column 'nothing'"),
        (bh.LM("y ~ x"), "gg", "no column 'gg'"),
        (bh.LM("y ~ x"), [], "one or more"),
        (bh.LM("y ~ f"), "f", "No group could be fitted"),
        ("y ~ x", "g", "Expected a spec"),
    ],
)
def test_bad_input(spec, by, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit_by(spec, DATA, by)


def use_grouped_fits(spec, data, by):
    fits = bh.fit_by(spec, data, by=by)
    assert fits.tidy().height >= fits.glance().height == len(list(fits))
    assert len(fits.predict(data)) == fits.augment().height == data.height


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("spec", [bh.LM("lifeExp ~ pop"), bh.Null("lifeExp ~ 1")])
@pytest.mark.parametrize("by", ["continent", ["year", "rich"]])
def test_after_a_fork(spec, by):
    data = bh.dataset("gapminder").with_columns(rich=pl.col("gdpPercap") > 4000)
    use_grouped_fits(spec, data, by)
    child = multiprocessing.get_context("fork").Process(
        target=use_grouped_fits, args=(spec, data, by)
    )
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0


def test_new_levels_reach_each_groups_model():
    data = bh.dataset("gapminder").filter(pl.col("year") > 2000)
    fits = bh.fit_by(bh.LM("lifeExp ~ continent"), data, by="year")
    new = {"year": [2002, 2007], "continent": ["Atlantis", "Asia"]}
    with pytest.raises(bh.DataError, match="new_levels="):
        fits.predict(new)
    assert np.isnan(fits.predict(new, new_levels="missing")).tolist() == [True, False]
    average = data.filter(year=2002)["lifeExp"].mean()
    assert fits.predict(new, new_levels="average")[0] == pytest.approx(average)
