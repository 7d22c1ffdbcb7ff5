"""A stream gives the fit that the same rows give in memory."""

import pickle

import numpy as np
import polars as pl
import pytest
from scaling.parts import ROWS, write_parts
from support import assert_close, run_cli

import betahat as bh
from betahat.formula.bases import polynomial_recurrence
from betahat.formula.training_rows import Observed
from betahat.runtime import limits
from betahat.runtime.threads import thread_count
from betahat.streaming import blocks
from betahat.streaming.observed import StreamObserved


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that files have several parts, parts several reads, and reads several blocks."""
    monkeypatch.setattr(blocks, "_MOST_BLOCK_ROWS", 250)
    monkeypatch.setattr(blocks, "_BLOCKS_PER_READ", 2)
    monkeypatch.setattr(blocks, "_PART_ROWS", 600)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"))


@pytest.fixture(params=["glob", "lazy"])
def stream(request, files):
    return files if request.param == "glob" else ROWS.lazy()


def assert_same_fit(streamed, whole, rtol=1e-8):
    assert list(streamed.coef) == list(whole.coef)
    assert_close(list(streamed.coef.values()), list(whole.coef.values()), rtol, 1e-11)
    assert_close(streamed.glance().row(0), whole.glance().row(0), rtol, 1e-11)
    assert_close(streamed.tidy()["std_error"], whole.tidy()["std_error"], rtol)
    assert (streamed.classes, streamed.dropped) == (whole.classes, whole.dropped)
    commonest = [[v.commonest for v in fit.blueprint.variables] for fit in (streamed, whole)]
    assert commonest[0] == commonest[1]
    assert_close(streamed.predict(ROWS), whole.predict(ROWS), rtol, 1e-10)


@pytest.mark.parametrize(
    "terms",
    [
        "x * tree + z + size + flag",
        "0 + tree + x:size",
        "1",
        "poly(x, 6) + scale(z)",
        "poly(clock, 3) + scale(z, center = FALSE)",
        "poly(batch, 9)",
        "poly(scale(log(x)), 2):tree",
        "ns(x, df = 5) + bs(z, df = 6)",
        "ns(x, df = 3, Boundary.knots = c(1, 4))",
        "cut(x, 3) + cut(z, quantile(z, c(0, 0.3, 1)), include.lowest = TRUE)",
        "I((x - mean(x)) / sd(x)) + I(z > median(z)) + I(n / max(n) - min(x))",
        "I(x - mean(quantile(x, c(0.1, 0.9))))",
        "factor(batch) + ordered(size)",
        "factor(batch / 2)",
        "relevel(tree, ref = 'oak') + relevel(batch, ref = 7)",
        "as.character(batch) + as.numeric(size)",
        "ifelse(x > 4, 'High', tree) + C(size, sum)",
        "factor(round(scale(z))) + offset(x)",
        "x + I(2 * x) + clock + z",
    ],
)
def test_lm(terms, files):
    assert_same_fit(bh.lm(f"y ~ {terms}", files), bh.lm(f"y ~ {terms}", ROWS))


@pytest.mark.parametrize(
    "spec",
    [
        bh.LM("scale(y) ~ . - clock - kind - answer", weights="w", contrasts={"tree": "sum"}),
        bh.GLM("answer ~ x + z + tree", family="binomial"),
        bh.GLM("hit ~ x + z + tree", family="binomial", link="probit", weights="w"),
        bh.GLM("cbind(wins, losses) ~ x + z", family="binomial"),
        bh.GLM("n ~ z + tree + offset(log(x))", family="poisson"),
        bh.GLM("x ~ z + size", family="gamma", link="log"),
    ],
    ids=repr,
)
def test_families_and_options(spec, stream):
    assert_same_fit(spec.fit(stream), spec.fit(ROWS))


def test_negative_binomial():
    spec = bh.GLM("n ~ z", family="negative_binomial")
    assert_same_fit(spec.fit(ROWS.lazy()), spec.fit(ROWS), rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "family"), [("y", None), ("answer", None), ("kind", "multinomial")]
)
def test_glmnet(response, family, files):
    spec = bh.Glmnet(f"{response} ~ x + z + tree", family=family, n_lambdas=4, weights="w")
    streamed, whole = spec.fit(files), spec.fit(ROWS)
    assert streamed.classes == whole.classes
    assert_close(streamed.lambdas, whole.lambdas)
    between = whole.lambdas[1:3].mean()
    for fit in (streamed, pickle.loads(pickle.dumps(streamed))):
        expected = whole.predict(ROWS, "link", lam=between)
        assert_close(fit.predict(ROWS, "link", lam=between), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"missing": "mean", "scale": False}, {"columns": ["x", "z", "tree"]}], ids=str
)
def test_pca(options, stream):
    options = {"columns": ["x", "z", "y", "n"], "components": 3} | options
    streamed, whole = bh.pca(stream, **options), bh.pca(ROWS, **options)
    assert_close(streamed.eigenvalues["eigenvalue"][:3], whole.eigenvalues["eigenvalue"][:3])
    assert_close(streamed.loadings, whole.loadings, atol=1e-9)
    assert_close(streamed.transform(stream), whole.transform(ROWS), atol=1e-8)


def test_predict(stream):
    line = bh.lm("y ~ poly(x, 2) + z + tree", ROWS, weights="x")
    assert_close(line.predict(stream), line.predict(ROWS))
    bands = line.predict(data=stream, interval="prediction")
    assert_close(bands.to_numpy(), line.predict(ROWS, interval="prediction").to_numpy())
    for fit in (
        bh.glm("answer ~ z", ROWS, family="binomial"),
        bh.glm("flag ~ z", ROWS, family="binomial").with_threshold(0.2),
        bh.Pipeline(bh.Impute(), bh.GLM("hit ~ x + z", family="binomial")).fit(ROWS),
    ):
        assert fit.predict(stream, "class").tolist() == fit.predict(ROWS, "class").tolist()
        assert fit.predict(stream, "prob").equals(fit.predict(ROWS, "prob"))
    assert_close(bh.null("y ~ 1", ROWS).predict(stream), np.full(ROWS.height, ROWS["y"].mean()))
    assert line.predict(ROWS[:0].lazy()).shape == (0,)


def test_a_streamed_fit_prints_saves_and_updates(files, tmp_path):
    fit = bh.lm("y ~ ns(x, 3) + z + tree", files)
    assert "4 rows dropped for missing values in: z (3), tree (2)" in str(fit.summary())
    fit.save(tmp_path / "model.bh")
    assert_close(bh.load(tmp_path / "model.bh").predict(files), fit.predict(ROWS))
    assert_same_fit(fit.update(". ~ . - z", data=files), bh.lm("y ~ ns(x, 3) + tree", ROWS))
    with pytest.raises(bh.DataError, match="does not hold its training rows"):
        fit.augment()


def test_threads_change_no_bit(files):
    before, fits = thread_count(), []
    try:
        for threads in (1, 3):
            bh.set_threads(threads)
            fits.append(bh.lm("y ~ poly(x, 3) + tree", files).coef)
    finally:
        bh.set_threads(before)
    assert fits[0] == fits[1]


def spread(values):
    source = blocks.as_stream(pl.LazyFrame({"x": values}))
    return StreamObserved(source, lambda table: table.column("x")), Observed(np.array(values))


COLUMNS = {
    "heavy tails": lambda draw: np.exp(draw.normal(0, 30, 3000)) * draw.choice([-1, 1], 3000),
    "ties": lambda draw: draw.poisson(2, 3000).astype(float),
    "neighbouring floats": lambda draw: 1 + np.finfo(float).eps * draw.integers(50, size=3000),
    "one outlier": lambda draw: np.append(draw.normal(size=3000), [1e150, np.nan, np.inf]),
    "constant": lambda draw: np.full(900, 2.5),
}


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_quantiles_are_exact(make):
    streamed, whole = spread(make(np.random.default_rng(0)))
    shares = np.array([0, 0.001, 0.1, 1 / 3, 0.5, 0.77, 0.9999, 1])
    np.testing.assert_array_equal(streamed.quantiles(shares), whole.quantiles(shares))


def test_polynomials_of_high_degree_on_sorted_rows():
    streamed, whole = spread(np.sort(np.random.default_rng(0).normal(1e6, 1, 4000)))
    for ours, expected in zip(
        *(polynomial_recurrence(x, 20) for x in (streamed, whole)), strict=True
    ):
        assert_close(ours, expected, 1e-8, 1e-8)


def test_files_may_store_the_same_meaning_differently(tmp_path):
    rows = ROWS.select("y", "n", "tree", "flag")
    blank = pl.DataFrame({"y": [1.0], "n": [None], "tree": [None], "flag": [None]})
    blank.write_parquet(tmp_path / "a.parquet")
    rows[:700].write_parquet(tmp_path / "b.parquet")
    other = rows[700:].cast({"n": pl.Float32, "tree": pl.Categorical})
    other.select(reversed(other.columns)).write_parquet(tmp_path / "c[1].parquet")
    whole = bh.lm("y ~ .", pl.concat([blank.cast(rows.schema), rows]))
    assert_same_fit(bh.lm("y ~ .", tmp_path / "*.parquet"), whole)


def test_odd_column_names_and_nested_folders(tmp_path):
    rows = ROWS.select("y", "x", "z").rename({"x": "^.*$", "z": "*"})
    (tmp_path / "2020" / "may").mkdir(parents=True)
    write_parts(tmp_path / "2020" / "may", rows)
    assert bh.lm("y ~ `*`", tmp_path / "**" / "*.parquet").nobs == ROWS.height - 3
    assert list(bh.lm("y ~ .", rows.lazy()).coef) == list(bh.lm("y ~ .", rows).coef)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop("z"), r"odd\.parquet' lacks 'z'"),
        (lambda rows: rows.with_columns(extra=1), r"lacks 'extra', which '.*odd\.parquet' has"),
        (lambda rows: rows.cast({"x": pl.String}), r"'x' is String in '.*odd\.parquet'"),
        (
            lambda rows: rows.cast({"size": pl.Enum(["large", "medium", "small"])}),
            r"'size' is Enum",
        ),
        (lambda rows: rows.with_columns(x=np.inf), r"odd\.parquet': 'x' is infinite in row 1\."),
        (lambda rows: rows.with_columns(n=-1), r"odd\.parquet': log1p\(n\) is infinite"),
        (lambda rows: rows.with_columns(w=-1), r"odd\.parquet': Weights must be"),
    ],
)
def test_the_odd_file_is_named(change, message, tmp_path):
    pattern = write_parts(tmp_path)
    change(ROWS[:9]).write_parquet(tmp_path / "the-odd.parquet")
    with pytest.raises(bh.DataError, match=message):
        bh.lm("y ~ x + log1p(n)", pattern, weights="w")


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:-20],
        lambda good: good[:4] + b"\xff" * 3000 + good[3004:],
    ],
    ids=["empty", "cut short", "spoilt inside"],
)
def test_a_damaged_file_is_named(damage, tmp_path):
    pattern, victim = write_parts(tmp_path), tmp_path / "part-3.parquet"
    victim.write_bytes(damage(victim.read_bytes()))
    for use in (bh.LM("y ~ x").fit, bh.lm("y ~ x", ROWS).predict):
        with pytest.raises(bh.DataError, match=r"Cannot read '.*part-3\.parquet'"):
            use(pattern)


def test_a_glob_of_nothing_or_of_text(tmp_path):
    with pytest.raises(bh.DataError, match=r"No file matches '.*\*\.parquet'"):
        bh.lm("y ~ x", tmp_path / "*.parquet")
    ROWS.write_csv(tmp_path / "rows.csv")
    with pytest.raises(bh.DataError, match=r"rows\.csv.*scan_csv"):
        bh.lm("y ~ x", tmp_path / "*.csv")
    assert_same_fit(bh.lm("y ~ x", pl.scan_csv(tmp_path / "*.csv")), bh.lm("y ~ x", ROWS))


@pytest.mark.parametrize(
    "call",
    [
        lambda data: bh.forest("y ~ x", data),
        lambda data: bh.cv_glmnet("y ~ x + z", data),
        lambda data: bh.cv(bh.LM("y ~ x"), data),
        lambda data: bh.kmeans(data, 2),
    ],
)
def test_what_cannot_stream_says_to_collect(call, stream):
    with pytest.raises(bh.DataError, match=r"cannot stream.*Collect the data"):
        call(stream)


TEXT = ROWS["n"].cast(pl.String)


@pytest.mark.parametrize(
    ("spec", "rows"),
    [
        (bh.LM("y ~ xx"), ROWS),
        (bh.LM("y ~ x"), ROWS[:0]),
        (bh.LM("y ~ x + z"), ROWS.with_columns(z=pl.lit(None, pl.Float64))),
        (bh.LM("y ~ scale(z)"), ROWS.with_columns(z=pl.lit(None, pl.Float64))),
        (bh.LM("y ~ tree"), ROWS.with_columns(tree=pl.lit("oak"))),
        (bh.LM("y ~ tree"), ROWS.with_columns(tree=pl.format("id{}", "x"))),
        (bh.LM("y ~ n"), ROWS.with_columns(TEXT.clone().scatter(1200, "<5"))),
        (bh.LM("y ~ log1p(n)"), ROWS.with_columns(TEXT.clone().scatter(1200, "<5"))),
        (bh.LM("y ~ poly(batch, 10)"), ROWS),
        (bh.LM("y ~ x", weights="w"), ROWS.with_columns(w=0)),
        (bh.LM("answer ~ x"), ROWS),
        (bh.GLM("hit ~ x", family="binomial"), ROWS.with_columns(hit=1)),
        (bh.GLM("n ~ z", family="poisson"), ROWS.with_columns(ROWS["n"].clone().scatter(1300, -2))),
    ],
)
def test_bad_data_get_the_error_that_they_get_in_memory(spec, rows):
    with pytest.raises(bh.DataError) as expected:
        spec.fit(rows)
    with pytest.raises(bh.DataError) as streamed:
        spec.fit(rows.lazy())
    assert str(streamed.value) == str(expected.value)


def test_one_fraction_in_the_last_block_decides_the_response():
    rows = ROWS.with_columns(ROWS["hit"].cast(pl.Float64).scatter(1499, 0.5))
    with pytest.warns(bh.BetahatWarning, match="whole counts"):
        assert bh.glm("hit ~ x", rows.lazy(), family="binomial").classes is None


def test_levels_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(limits, "LEVELS", 500)
    with pytest.raises(bh.DataError, match="more than 500 levels"):
        bh.lm("y ~ factor(x)", ROWS.lazy())


def test_an_unseen_level_names_its_file(files):
    with pytest.raises(
        bh.DataError, match=r"part-4\.parquet': 'tree' has the level 'ash' in row 361"
    ):
        bh.lm("y ~ tree", ROWS[:1000]).predict(files)


def test_rows_are_numbered_within_their_file(tmp_path):
    pattern = write_parts(tmp_path, ROWS.with_columns(ROWS["x"].clone().scatter(1099, np.inf)))
    with pytest.raises(bh.DataError, match=r"part-3\.parquet': 'x' is infinite in row 650\."):
        bh.lm("y ~ x", pattern)


def test_a_query_that_fails_or_changes():
    with pytest.raises(bh.DataError, match="Cannot read the LazyFrame"):
        bh.lm("y ~ tree", ROWS.lazy().cast({"tree": pl.Int64}))
    draws = np.random.default_rng(0)
    coin = pl.col("x").map_batches(lambda x: pl.Series(draws.random(len(x)) < 0.5), pl.Boolean)
    with pytest.raises(bh.DataError, match="must stay the same"):
        bh.lm("y ~ x", ROWS.lazy().filter(coin))


def test_command_line(files, tmp_path):
    done = run_cli("fit", files, "answer ~ x + z + tree", "--save", tmp_path / "model.bh")
    assert "treeoak" in done.stdout, done.stderr
    done = run_cli("predict", tmp_path / "model.bh", files)
    predicted = pl.read_csv(done.stdout.encode(), null_values="NA")["prob_yes"]
    expected = bh.glm("answer ~ x + z + tree", ROWS, family="binomial").predict()
    assert_close(predicted.to_numpy(), expected, 1e-8)


def test_pca_from_the_command_line(files, tmp_path):
    done = run_cli("pca", files, "--save", tmp_path / "axes.bh")
    assert done.returncode == 0, done.stderr
    assert_close(
        bh.load(tmp_path / "axes.bh").loadings[:, :3], bh.pca(ROWS).loadings[:, :3], atol=1e-8
    )
