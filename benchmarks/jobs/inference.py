"""What follows a linear fit, many small fits, and multinomial regression.

Where the target is "at most three fits", the rival is the fit itself and the target ratio a third.
"""

from functools import partial

import numpy as np
import polars as pl
from scipy.special import log_softmax

import betahat as bh
from benchmarks.harness import Job, Timing, in_r, loss_within, measure, same_numbers
from benchmarks.jobs.linear import biopsy, glum_model, mixed_table, unordered_pandas

SLOPES = ("x1", "x2", "x3")


def small_groups():
    """10,000 groups of 50 rows."""
    stream, rows = np.random.default_rng(0), 500_000
    columns = {name: stream.normal(size=rows) for name in SLOPES}
    y = sum(columns.values()) + stream.normal(size=rows)
    return pl.DataFrame({"g": np.arange(rows) // 50, **columns, "y": y})


def ours_by_group(table):
    return lambda: bh.fit_by(bh.LM("y ~ ."), table, by="g").tidy()["estimate"].to_numpy()


def with_data_table(table):
    """Coefficients alone, as from `with_polars_ds`. `tidy` also gives errors and p-values."""
    timed = "d[, as.list(.lm.fit(cbind(1, x1, x2, x3), y)$coefficients), keyby = g]"
    setup = "library(data.table); setDT(d); setDTthreads(0)"
    return in_r({"d": table}, setup, timed, "c(t(as.matrix(result[, -1])))")


def with_polars_ds(table):
    import polars_ds

    return by_polars(polars_ds.lin_reg(*SLOPES, target="y", add_bias=True), table)


def by_polars(coefficients, table):
    def fit():
        found = table.group_by("g").agg(b=coefficients).sort("g")["b"].list.to_array(4).to_numpy()
        return np.roll(found, 1, axis=1)

    return fit


def logit_groups():
    """2,000 groups of 100 rows."""
    table = small_groups()[:200_000]
    chance = np.random.default_rng(1).logistic(size=table.height)
    return table.with_columns(g=pl.col("g") // 2, y=(pl.col("y") / 3 > chance).cast(pl.Float64))


def our_logits(table):
    return lambda: bh.fit_by(LOGIT, table, by="g").tidy()["estimate"].to_numpy()


def data_table_logits(table):
    timed = "d[, as.list(glm.fit(cbind(1, x1, x2, x3), y, family = f)$coefficients), keyby = g]"
    setup = "library(data.table); setDT(d); setDTthreads(0); f <- binomial()"
    return in_r({"d": table}, setup, timed, "c(t(as.matrix(result[, -1])))")


def polars_ds_logits(table):
    import polars_ds

    return by_polars(polars_ds.logistic_reg(*SLOPES, target="y", add_bias=True).first(), table)


def against_r(
    description,
    data,
    spec,
    ours,
    r_fit,
    timed,
    answer="result",
    *,
    repeats=1,
    tolerance=1e-8,
    **rivals,
):
    """What follows a fit, which is `f` in R. Neither side's fit is timed."""

    def betahat(table):
        return partial(ours, spec.fit(table), table)

    def r(table):
        return in_r({"d": table}, f"f <- {r_fit}", timed, f"as.vector(t({answer}))", repeats)

    entrants = {"betahat": betahat, "R": r, **rivals}
    return Job(
        description, data, entrants, same_numbers(tolerance), dict.fromkeys(["R", *rivals], 2)
    )


def glum_after_fit(work, table):
    frame = unordered_pandas(table)
    x, y = frame.drop(columns="y"), frame["y"].to_numpy()
    return partial(work, glum_model("gaussian", x, y), x, y)


def limits(table):
    return table.select("conf_low", "conf_high").to_numpy()


def after_fit(description, spec, work, rows=10**6):
    def ours(table):
        fit = spec.fit(table)
        return lambda: work(fit, table) is None

    def the_fit(table):
        return lambda: spec.fit(table) is None

    data = partial(mixed_table, rows, binary=isinstance(spec, bh.GLM))
    entrants = {"betahat": ours, "one fit": the_fit}
    return Job(description, data, entrants, lambda *_: (True, ""), {"one fit": 0.333})


def classes_table(rows, columns, classes):
    """Correlated numbers, and classes drawn from a multinomial model of them."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(rows, columns)) + stream.normal(size=(rows, 1)) / 2
    log_odds = x @ stream.normal(0, 1.5 / np.sqrt(columns), (columns, classes))
    labels = (log_odds + stream.gumbel(size=(rows, classes))).argmax(axis=1)
    names = [f"c{number}" for number in range(classes)]
    return pl.DataFrame(x).with_columns(y=pl.Series(names, dtype=pl.Enum(names))[labels])


def ours_multinom(table):
    return lambda: bh.multinom("y ~ .", table).deviance


def with_sklearn(solver, tol, table):
    """Standardised, which its solvers need, and stopped at about six digits of the deviance."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    x = bh.model_matrix("y ~ .", table).drop("(Intercept)").to_numpy(order="c")
    y = table["y"].to_physical().to_numpy()
    model = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=10_000)
    timing = measure(lambda: model.fit(StandardScaler().fit_transform(x), y))
    # Not `log_loss`, which clips the smallest probabilities.
    logs = log_softmax(model.decision_function(StandardScaler().fit_transform(x)), axis=1)
    return Timing(timing.seconds, timing.peak_megabytes, -2 * logs[np.arange(len(y)), y].sum())


def multinomial(description, data, **tolerances):
    rivals = {
        name.replace("_", "-"): partial(with_sklearn, name.replace("_", "-"), tol)
        for name, tol in tolerances.items()
    }
    entrants = {"betahat": ours_multinom, **rivals}
    return Job(description, data, entrants, loss_within(1e-9), dict.fromkeys(rivals, 2))


LM, LOGIT = bh.LM("y ~ ."), bh.GLM("y ~ .", family="binomial")
R_LM, R_LOGIT, R_AOV = "lm(y ~ ., d)", "glm(y ~ ., binomial, d)", "aov(y ~ ., d)"
MIXED = partial(mixed_table, 100_000)

JOBS = {
    "fit-by": Job(
        "10,000 regressions of 50 rows; ours also gives errors and tests",
        small_groups,
        {"betahat": ours_by_group, "data.table": with_data_table, "polars-ds": with_polars_ds},
        same_numbers(1e-6),
        {"data.table": 2, "polars-ds": 12},
    ),
    "fit-by-glm": Job(
        "2,000 logistic regressions of 100 rows, with tidy()",
        logit_groups,
        {"betahat": our_logits, "data.table": data_table_logits, "polars-ds": polars_ds_logits},
        same_numbers(1e-2),
        {"data.table": 2, "polars-ds": 2},
    ),
    "lm-predict": against_r(
        "predictions for 100,000 rows; 20 numbers, 3 factors",
        MIXED,
        LM,
        lambda fit, table: fit.predict(table),
        R_LM,
        "predict(f, d)",
        tolerance=1e-6,
        glum=partial(glum_after_fit, lambda model, x, _: model.predict(x)),
    ),
    "lm-sandwich": against_r(
        "HC1 errors on those rows",
        MIXED,
        LM,
        lambda fit, _: fit.tidy(vcov="HC1")["std_error"],
        R_LM,
        "sqrt(diag(sandwich::vcovHC(f, 'HC1')))",
        tolerance=1e-4,
        glum=partial(glum_after_fit, lambda model, x, y: model.std_errors(x, y, robust=True)),
    ),
    "glm-profile": against_r(
        "profile intervals of a logit on biopsy",
        biopsy,
        LOGIT,
        lambda fit, _: limits(fit.tidy(conf_int=True)),
        R_LOGIT,
        "suppressMessages(confint(f))",
        tolerance=1e-3,
    ),
    "tukey": against_r(
        "all pairs of 6 levels, on Cars93",
        lambda: bh.dataset("Cars93").select("Type", y="Price"),
        LM,
        lambda fit, _: limits(bh.tukey(fit)),
        R_AOV,
        "TukeyHSD(f)",
        "result[[1]][, 2:3]",
        repeats=20,
        tolerance=1e-6,
    ),
    "lm-anova-3": after_fit(
        "type 3 anova of lm on 1M rows", LM, lambda fit, _: bh.anova(fit, type=3)
    ),
    "lm-vif": after_fit("vif of lm on 1M rows", LM, lambda fit, _: bh.vif(fit)),
    "lm-augment": after_fit("augment of lm on 1M rows", LM, lambda fit, _: fit.augment()),
    "lm-robust": after_fit("HC3 errors of lm on 1M rows", LM, lambda fit, _: fit.tidy(vcov="HC3")),
    "glm-anova": after_fit("anova of glm on 1M rows", LOGIT, lambda fit, _: bh.anova(fit)),
    "glm-augment": after_fit("augment of glm on 1M rows", LOGIT, lambda fit, _: fit.augment()),
    "multinom": multinomial(
        "200,000 x 20, 5 classes",
        partial(classes_table, 200_000, 20, 5),
        lbfgs=1e-4,
        newton_cg=1e-3,
        newton_cholesky=1e-3,
    ),
    "multinom-wide": multinomial(
        "20,000 x 200, 10 classes",
        partial(classes_table, 20_000, 200, 10),
        lbfgs=1e-4,
        newton_cg=1e-4,
    ),
    "multinom-letters": multinomial(
        "letters: 20,000 x 16, 26 classes",
        lambda: bh.dataset("LetterRecognition").rename({"lettr": "y"}),
        lbfgs=1e-5,
        newton_cg=1e-4,
        newton_cholesky=1e-3,
    ),
}
