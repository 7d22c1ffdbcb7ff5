"""A column's origin, rows of weight zero and the length of whole numbers must not matter."""

import numpy as np
import polars as pl
import pytest
from contract.every_spec import NEW, SPECS, make_table, outputs

import betahat as bh
from betahat.workflow.wrappers import option_names

SEEDS = range(2)
# Seconds since 1970. With values in steps of 1/1024, moving there rounds nothing.
ORIGIN = 1.7e9
LONG = 1_500_000_000_000_000_000
LINEAR = [
    bh.LM("y ~ x1 + x2 + g"),
    bh.LM("y ~ x1 * g + x1 * x2"),
    bh.LM("y ~ x1 + I(2 * x1) + ns(x2, 3) + g"),
    bh.GLM("two ~ x1 + x2 + g", family="binomial"),
    bh.GLM("two ~ x1 * g + x2", family="binomial"),
    bh.GLM("abs(round(y)) ~ poly(x1, 2) + scale(x2) + g", family="quasipoisson"),
    bh.Multinom("three ~ x1 + x2 + g"),
]


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def at_origin(table, origin):
    return table.with_columns((pl.col("x1") * 1024).round() / 1024 + origin)


def inferences(spec, table):
    """The numbers of every test and selection that applies, by name."""
    fit, numbers = spec.fit(table), pl.selectors.numeric()
    smaller = fit.update(". ~ . - g - x1:g")
    results = {
        "anova 1": bh.anova(fit),
        "anova 2": bh.anova(fit, type=2),
        "nested": bh.anova(smaller, fit),
        "glance": fit.glance(),
    }
    if not isinstance(spec, bh.Multinom):
        options = {"family": spec.family} if getattr(spec, "family", "") == "binomial" else {}
        results["step"] = bh.step(spec.formula, table, weights=spec.weights, **options).steps
        results["interval"] = fit.predict(table[-5:], interval="confidence")
    if "*" not in spec.formula:
        results["wald"] = bh.linear_hypothesis(fit, "g").glance()
        results["tidy"] = fit.tidy(conf_int=True).filter(pl.col("term") != "(Intercept)")
    if "*" not in spec.formula and not isinstance(spec, bh.Multinom):
        results["robust"] = fit.tidy(vcov="HC3")[1:]
        results["tukey"] = bh.tukey(fit, "g")
        results["vif"] = bh.vif(fit)
    tables = {name: r if isinstance(r, pl.DataFrame) else r.tidy() for name, r in results.items()}
    return {name: t.select(numbers).cast(float).to_numpy() for name, t in tables.items()}


def assert_same_inferences(spec, table, plain):
    expected = inferences(spec, plain)
    for name, found in inferences(spec, table).items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_origin_changes_no_prediction(spec, seed):
    table = make_table(seed=seed)
    predict = outputs
    if isinstance(spec, bh.SVM):
        # Its probabilities come from machines that are solved only roughly, whatever the tolerance.
        spec, predict = spec.with_options(tolerance=1e-8), lambda fit, new: fit.predict(new, "link")
    moved, plain = (predict(spec.fit(at_origin(table, o)), at_origin(NEW, o)) for o in (ORIGIN, 0))
    assert_same(moved, plain)


@pytest.mark.parametrize("spec", LINEAR, ids=repr)
@pytest.mark.parametrize("seed", SEEDS)
def test_an_origin_changes_no_test_or_selection(spec, seed):
    table = make_table(seed=seed)
    assert_same_inferences(spec, at_origin(table, ORIGIN), at_origin(table, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_origin_changes_no_score_or_correlation(seed):
    moved, plain = (at_origin(make_table(seed=seed), origin) for origin in (ORIGIN, 0))
    for measure in (
        lambda table: bh.cv(LINEAR[0], table).predictions,
        lambda table: bh.cv(LINEAR[0], table, folds="loo").predictions,
        lambda table: bh.cv(LINEAR[3], table).scores["log_loss"],
        lambda table: bh.fit_by(bh.LM("y ~ x1"), table, by="g").glance()["p_value"],
        lambda table: bh.cor(table, ["y", "x2"], partial="x1").tidy()["statistic"],
        lambda table: bh.lm("x1 ~ y + g", table).tidy()["statistic"][1:],
        lambda table: bh.step("x1 ~ y + x2 + w + g", table).steps["aic"],
        lambda table: bh.lm("y ~ x1 + g", table.lazy()).tidy()["statistic"][1:],
    ):
        assert_same(measure(moved), measure(plain))


def weightless(seed):
    """Rows with wild values, and a level that sorts before those of the other rows."""
    return make_table(40, seed + 50).with_columns(
        pl.col("x1", "x2") * 1e9 + 1e12,
        pl.col("y") * 1e3,
        g=pl.when(pl.col("g") == "elm").then(pl.lit("ash")).otherwise("g"),
        w=pl.lit(0, pl.Int64),
    )


WEIGHTED = {name: spec for name, spec in SPECS.items() if "weights" in option_names(spec)}


@pytest.mark.parametrize("spec", WEIGHTED.values(), ids=WEIGHTED)
@pytest.mark.parametrize("seed", SEEDS)
def test_weightless_rows_change_no_prediction(spec, seed):
    table, spec = make_table(seed=seed), spec.with_options(weights="w")
    padded = spec.fit(pl.concat([weightless(seed), table]))
    assert padded.nobs == table.height
    assert_same(outputs(padded, NEW), outputs(spec.fit(table), NEW))


@pytest.mark.parametrize("spec", LINEAR, ids=repr)
@pytest.mark.parametrize("seed", SEEDS)
def test_weightless_rows_change_no_test_or_selection(spec, seed):
    table = make_table(seed=seed)
    padded = pl.concat([weightless(seed), table])
    assert_same_inferences(spec.with_options(weights="w"), padded, table)


@pytest.mark.parametrize(
    "spec", [*LINEAR[:-1], bh.LM("y ~ cut(x1, 3) + lump(g, prop=0.3)")], ids=repr
)
def test_weightless_rows_change_nothing_in_a_stream(spec, tmp_path):
    table, spec = make_table(), spec.with_options(weights="w")
    weightless(0).write_parquet(tmp_path / "0.parquet")
    pl.concat([weightless(1), table]).write_parquet(tmp_path / "1.parquet")
    streamed, plain = spec.fit(str(tmp_path / "*.parquet")), spec.fit(table)
    assert streamed.tidy()["term"].equals(plain.tidy()["term"])
    assert_same(streamed.tidy()[:, 1:], plain.tidy()[:, 1:])
    assert_same(streamed.glance().cast(float), plain.glance().cast(float))


def coded(table, origin):
    codes = {name: pl.col(name).rank("dense").cast(pl.Int64) + origin for name in ("g", "three")}
    return table.with_columns(**codes)


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_long_codes_stay_distinct_as_levels_and_classes(spec):
    response = spec.formula.partition("~")[0].strip().replace("three", "factor(three)")
    random = " + (1 | g)" if "random" in spec.capabilities.parts else " | g" * ("|" in spec.formula)
    numbers = "" if isinstance(spec, bh.KaplanMeier) else "x1 + x2 + "
    levels = "as.numeric(factor(g))" if isinstance(spec, bh.Loess) else "factor(g)"
    levels = "1" if "random" in spec.capabilities.parts else levels
    spec = spec.with_options(formula=f"{response} ~ {numbers}{levels}{random}")
    long, short = (outputs(spec.fit(coded(make_table(), o)), coded(NEW, o)) for o in (LONG, 0))
    assert_same(long, short)


def test_long_codes_stay_distinct_in_streams_groups_and_tables(tmp_path):
    table = coded(make_table(), LONG)
    bh.lm("y ~ factor(g)", table.lazy()).save(tmp_path / "fit.bh")
    assert len(set(bh.load(tmp_path / "fit.bh").predict(table))) == 3
    assert bh.multinom("three ~ x1", table).classes == (LONG + 1, LONG + 2, LONG + 3)
    assert bh.crosstab(table, "g", "three").counts.shape == (3, 3)
    assert bh.fit_by(bh.LM("y ~ x1"), table, by="g").glance().height == 3
    assert len(bh.cv(bh.LM("y ~ x1"), table, groups="g", folds=3).predictions) == table.height


@pytest.mark.parametrize("spec", [LINEAR[0], LINEAR[3], bh.Tree("y ~ x1 + g")], ids=repr)
def test_weightless_rows_change_no_score(spec):
    table, spec = make_table(), spec.with_options(weights="w")
    padded = bh.cv(spec, pl.concat([weightless(0), table]))
    assert padded.scores == pytest.approx(bh.cv(spec, table).scores)
