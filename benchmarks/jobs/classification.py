"""Judging predictions: the ROC curve and its area, DeLong's test, calibration, confusion tables."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers


def scored_rows(rows=5_000_000, decimals=None):
    """Two scores of the same rows, and the first one's decisions."""
    stream = np.random.default_rng(0)
    truth = stream.random(rows) < 0.3
    scores = 1 / (1 + np.exp(1 - 2 * truth - stream.normal(size=(2, rows))))
    score, other = scores if decimals is None else scores.round(decimals)
    labels = {"truth": truth.astype(np.int64), "predicted": (score >= 0.5).astype(np.int64)}
    return pl.DataFrame({**labels, "score": score, "other": other})


def arrays(table, *names):
    return [table[name].to_numpy() for name in names]


def our_auc(table):
    return lambda: bh.roc(table["truth"], table["score"]).auc


def auc_with_polars_ds(table):
    import polars_ds

    return lambda: table.select(polars_ds.query_roc_auc("truth", "score")).item()


def auc_with_sklearn(table):
    from sklearn.metrics import roc_auc_score

    return partial(roc_auc_score, *arrays(table, "truth", "score"))


def auc_job(description, **shape):
    rivals = {"polars-ds": auc_with_polars_ds, "scikit-learn": auc_with_sklearn}
    data = partial(scored_rows, **shape)
    return Job(
        description, data, {"betahat": our_auc, **rivals}, same_numbers(1e-9), {"polars-ds": 2}
    )


def our_delong(table):
    def run():
        first, second = (bh.roc(table["truth"], table[name]) for name in ("score", "other"))
        return [*first.auc_interval(), first.test(second)]

    return run


def delong_with_proc(table):
    setup = "curve <- function(s) pROC::roc(d$truth, s, levels = 0:1, direction = '<')"
    timed = "a <- curve(d$score); c(pROC::ci.auc(a)[-2], pROC::roc.test(a, curve(d$other))$p.value)"
    return in_r({"d": table}, setup, timed, "result")


def delong_job(description, rows):
    entrants = {"betahat": our_delong, "pROC": delong_with_proc}
    return Job(description, partial(scored_rows, rows), entrants, same_numbers(1e-8), {"pROC": 2})


def our_calibration(table):
    def run():
        result = bh.calibration(table["truth"], table["score"])
        return [*result.table["observed"], result.brier]

    return run


def calibration_with_sklearn(table):
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import brier_score_loss

    both = arrays(table, "truth", "score")
    curve = partial(calibration_curve, *both, n_bins=10, strategy="quantile")
    return lambda: [*curve()[0], brier_score_loss(*both)]


def text_labels(rows=1_000_000):
    stream = np.random.default_rng(0)
    truth, guess = stream.integers(26, size=(2, rows))
    names = pl.Series([f"class {code:02}" for code in range(26)])
    predicted = np.where(stream.random(rows) < 0.8, truth, guess)
    return pl.DataFrame({"truth": names[truth], "predicted": names[predicted]})


def our_confusion(table):
    return lambda: bh.confusion(table["truth"], table["predicted"]).counts


def confusion_with_polars_ds(table):
    import polars_ds

    cells = polars_ds.query_confusion_matrix("truth", "predicted").alias("cells")
    return lambda: table.select(cells).unnest("cells").select("tn", "fp", "fn", "tp").row(0)


def confusion_with_polars(table):
    pair = "truth", "predicted"
    return lambda: table.group_by(pair).len().sort(pair)["len"].to_numpy()


def confusion_with_sklearn(table):
    from sklearn.metrics import confusion_matrix

    return partial(confusion_matrix, *arrays(table, "truth", "predicted"))


def confusion_with_r(table):
    return in_r({"d": table}, "", "table(d$predicted, d$truth)", "as.vector(result)")


JOBS = {
    "auc": auc_job("AUC of 5M scores"),
    "auc-ties": auc_job("the same with 100 distinct scores", decimals=2),
    "delong": delong_job("DeLong's interval and paired test; 300,000 rows", 300_000),
    "calibration": Job(
        "ten bins and the Brier score of 2M probabilities",
        partial(scored_rows, 2_000_000),
        {"betahat": our_calibration, "scikit-learn": calibration_with_sklearn},
        same_numbers(1e-4),
        {"scikit-learn": 2},
    ),
    "confusion": Job(
        "the confusion table of 5M labels, 0 or 1",
        scored_rows,
        {
            "betahat": our_confusion,
            "polars-ds": confusion_with_polars_ds,
            "scikit-learn": confusion_with_sklearn,
        },
        same_numbers(0),
        {"polars-ds": 2},
    ),
    "confusion-text": Job(
        "the same for 1M text labels of 26 classes; R is given factors",
        text_labels,
        {"betahat": our_confusion, "R": confusion_with_r, "polars": confusion_with_polars},
        same_numbers(0),
        {"R": 2},
    ),
}
