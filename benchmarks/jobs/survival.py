"""Cox's model and Kaplan-Meier curves."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers


def censored_times(rows, columns):
    stream = np.random.default_rng(0)
    x = stream.normal(size=(columns, rows))
    arm = stream.integers(2, size=rows)
    ends = stream.exponential(700 * np.exp(-x.sum(axis=0) / 8 - arm / 4))
    lost = stream.uniform(0, 2500, rows)
    times = np.minimum(ends, lost)
    made = {"time": np.ceil(times), "status": (ends <= lost) * 1, "arm": arm}
    return pl.DataFrame(made | {f"x{at}": values for at, values in enumerate(x)})


def our_cox(table):
    return lambda: (
        bh.cox("Surv(time, status) ~ .", table).tidy()["estimate", "std_error"].to_numpy().T
    )


def cox_with_lifelines(table):
    from lifelines import CoxPHFitter

    frame = table.to_pandas()

    def fit():
        model = CoxPHFitter().fit(frame, "time", "status")
        return [model.params_.to_numpy(), model.standard_errors_.to_numpy()]

    return fit


def cox_with_r(table):
    answer = "unname(c(coef(result), sqrt(diag(vcov(result)))))"
    timed = "coxph(Surv(time, status) ~ ., d)"
    return in_r({"d": table}, "library(survival)", timed, answer, 1 + 20_000 // table.height)


def our_curves(table):
    def fit():
        curves = bh.kaplan_meier("Surv(time, status) ~ arm", table).table
        return [curves["estimate"].sum(), curves["conf_low"].sum()]

    return fit


def curves_with_r(table):
    answer = "c(sum(result$surv), sum(result$lower, na.rm = TRUE))"
    timed = "survfit(Surv(time, status) ~ arm, d)"
    return in_r({"d": table}, "library(survival)", timed, answer, 1 + 20_000 // table.height)


def cox_job(description, *shape):
    entrants = {"betahat": our_cox, "lifelines": cox_with_lifelines, "coxph": cox_with_r}
    data = partial(censored_times, *shape)
    return Job(description, data, entrants, same_numbers(1e-4), {"lifelines": 6, "coxph": 2})


def curves_job(description, *shape):
    entrants = {"betahat": our_curves, "survfit": curves_with_r}
    return Job(
        description, partial(censored_times, *shape), entrants, same_numbers(1e-4), {"survfit": 5}
    )


JOBS = {
    "cox": cox_job("Cox's model; 500,000 x 20, tied days", 500_000, 19),
    "cox-small": cox_job("the same on 300 x 5", 300, 4),
    "kaplan-meier": curves_job("two curves with bands; 500,000 rows, tied days", 500_000, 1),
    "kaplan-meier-small": curves_job("the same on 300 rows", 300, 1),
}
