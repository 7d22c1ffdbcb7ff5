"""SHAP values, and multiple imputation."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r
from benchmarks.jobs.trees import forest_model, friedman
from betahat.runtime.threads import thread_count

TREES, LEAVES = 200, 31
FOREST = {"trees": 100}


def sizes(values):
    """Each library explains a model of its own, so only the mean sizes can be compared."""
    return np.abs(np.asarray(values)).mean(axis=0)


def similar_sizes(ours, theirs):
    gap = np.abs(ours - theirs[: len(ours)]).max() / ours.max()
    return gap < 0.05, f"mean sizes differ by {gap:.1%}"


def our_shap(model, data):
    train, rows = data
    fit = model("y ~ .", train)
    return lambda: sizes(bh.shap(fit, rows).values)


def lightgbm_model(train):
    import lightgbm

    options = {"n_estimators": TREES, "num_leaves": LEAVES, "n_jobs": thread_count(), "verbose": -1}
    return lightgbm.LGBMRegressor(**options).fit(train.drop("y").to_pandas(), train["y"].to_numpy())


def sklearn_forest(train):
    model = forest_model("sklearn", FOREST, train)
    return model.fit(train.drop("y").to_pandas(), train["y"].to_numpy())


def woodelf_shap(model, data):
    from woodelf import WoodelfExplainer

    fitted, rows = model(data[0]), data[1].drop("y").to_pandas()
    return lambda: sizes(WoodelfExplainer(fitted).shap_values(rows, verbose=False))


def lightgbm_shap(data):
    fitted, rows = lightgbm_model(data[0]), data[1].drop("y").to_pandas()
    return lambda: sizes(fitted.predict(rows, pred_contrib=True))


def shap_package(data):
    from shap import TreeExplainer

    fitted, rows = sklearn_forest(data[0]), data[1].drop("y").to_pandas()
    return lambda: sizes(TreeExplainer(fitted).shap_values(rows, check_additivity=False))


def incomplete(rows):
    """Ten numbers and two factors. Four numbers and one factor lack a fifth of their values."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(10, rows)) + stream.normal(size=rows)
    g, h = stream.integers(3, size=(2, rows))
    columns = {f"x{at}": values for at, values in enumerate(x)}
    columns |= {"g": np.array(["a", "b", "c"])[g], "h": np.array(["a", "b", "c"])[h]}
    table = pl.DataFrame(columns | {"y": x.sum(axis=0) / 2 + g + stream.normal(size=rows)})
    return table.with_columns(
        pl.when(pl.Series(stream.random(rows) > 0.2)).then(name)
        for name in ("x0", "x1", "x2", "x3", "g")
    )


def our_imputation(table):
    return lambda: bh.MultipleImputation(bh.LM("y ~ .")).fit(table).tidy()["estimate"].to_list()


def mice(table):
    """At its default of five passes, which is half of ours."""
    fitted = f"lm(y ~ {' + '.join(table.columns[:-1])})"
    timed = f"summary(pool(with(mice(d, m = 20, printFlag = FALSE), {fitted})))"
    setup = "suppressMessages(library(mice)); d$g <- factor(d$g, c('a', 'b', 'c'))"
    return in_r({"d": table}, setup, timed, "result[c('estimate', 'std.error')]")


def within_an_error(ours, theirs):
    gap = max(
        abs(x - row["estimate"]) / row["std.error"] for x, row in zip(ours, theirs, strict=True)
    )
    return gap < 1, f"differ by {gap:.2f} standard errors"


def imputation_job(rows):
    entrants = {"betahat": our_imputation, "mice": mice}
    about = f"20 imputations of {rows:,} x 13, pooled"
    return Job(about, partial(incomplete, rows), entrants, within_an_error, {"mice": 3})


JOBS = {
    "shap-boost": Job(
        f"10,000 rows; {TREES} trees of {LEAVES} leaves on 50,000 x 20",
        partial(friedman, 50_000, 20, test_rows=10_000),
        {
            "betahat": partial(
                our_shap, partial(bh.boost, rounds=TREES, leaves=LEAVES, learning_rate=0.1)
            ),
            "woodelf": partial(woodelf_shap, lightgbm_model),
            "lightgbm": lightgbm_shap,
        },
        similar_sizes,
        {"woodelf": 4},
    ),
    "shap-forest": Job(
        "500 rows; 100 full-grown trees on 5,000 x 12",
        partial(friedman, 5_000, 12, test_rows=500),
        {
            "betahat": partial(our_shap, partial(bh.forest, **FOREST)),
            "shap": shap_package,
            "woodelf": partial(woodelf_shap, sklearn_forest),
        },
        similar_sizes,
        {"woodelf": 4},
    ),
    "multiple-imputation": imputation_job(5_000),
    "multiple-imputation-small": imputation_job(200),
}
