"""Mixed models. Each answer is minus twice the log-likelihood, by REML for a linear model."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, loss_within, rscript


def from_lme4(name):
    return pl.read_csv(rscript("-e", f"write.csv(lme4::{name}, row.names = FALSE)").encode())


def verbal_aggression():
    return from_lme4("VerbAgg").with_columns(y=(pl.col("r2") == "Y").cast(pl.Float64))


def repeated_measures(subjects=20_000, each=10):
    stream, rows = np.random.default_rng(0), subjects * each
    subject, t = np.divmod(np.arange(rows), each)
    x, (level, slope) = stream.normal(size=rows), stream.normal(size=(2, subjects))
    y = 0.5 * t + x + level[subject] + (0.1 * level + 0.3 * slope)[subject] * t
    chance = 1 / (1 + np.exp(0.5 - 0.1 * t - 0.5 * x - level[subject]))
    columns = {"y": y + stream.normal(size=rows), "yes": 1.0 * stream.binomial(1, chance)}
    return pl.DataFrame({"id": subject, "t": 1.0 * t, "x": x, **columns})


def ours(formula, family, table):
    """Every `lmer` fit includes the derivatives behind Satterthwaite's df."""
    model = bh.lmer if family == "gaussian" else partial(bh.glmer, family=family)
    return lambda: model(formula, table).deviance


def with_glmm(formula, family, groups, table):
    import glmm

    table = table.with_columns(pl.col(groups).cast(pl.String).cast(pl.Categorical)).to_pandas()
    return lambda: -2 * glmm.fit(table, formula, family).loglik


def with_lme4(formula, family, table):
    call = f"lmer({formula}, d)" if family == "gaussian" else f"glmer({formula}, d, {family})"
    repeats = 20 if table.height < 1000 else 1
    return in_r({"d": table}, "library(lme4)", call, "-2 * c(logLik(result))", repeats)


def job(description, make_data, formula, groups, family="gaussian", **targets):
    entrants = {
        "betahat": partial(ours, formula, family),
        "glmm": partial(with_glmm, formula, family, groups),
        "lme4": partial(with_lme4, formula, family),
    }
    return Job(description, make_data, entrants, loss_within(1e-7), targets)


JOBS = {
    "lmer-slopes": job(
        "(t | id) with Satterthwaite's df; 200,000 rows, 20,000 subjects",
        repeated_measures,
        "y ~ t + x + (t | id)",
        ["id"],
        glmm=2,
    ),
    "lmer-insteval": job(
        "InstEval, three crossed intercepts",
        partial(from_lme4, "InstEval"),
        "y ~ service + (1 | s) + (1 | d) + (1 | dept)",
        ["s", "d", "dept"],
        glmm=2,
    ),
    "glmer-logistic": job(
        "logistic (1 | id); 200,000 rows, 20,000 subjects",
        repeated_measures,
        "yes ~ t + x + (1 | id)",
        ["id"],
        "binomial",
        glmm=2,
    ),
    "glmer-verbagg": job(
        "VerbAgg, logistic, crossed",
        verbal_aggression,
        "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        ["id", "item"],
        "binomial",
        glmm=2,
    ),
    "lmer-small": job(
        "sleepstudy",
        lambda: bh.dataset("sleepstudy"),
        "Reaction ~ Days + (Days | Subject)",
        ["Subject"],
        lme4=8,
    ),
}
