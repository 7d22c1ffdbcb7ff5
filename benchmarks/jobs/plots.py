"""Plots, drawn and saved as PNG, and the three reports."""

import io
import tempfile
from functools import partial

import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r
from benchmarks.jobs.classification import arrays, scored_rows
from benchmarks.jobs.resampling import formula, panel, predictors


def saving(draw):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")

    def save():
        draw().savefig(content := io.BytesIO())
        plt.close("all")
        return content.tell()

    return save


def pictures(ours, theirs):
    return True, "pictures are not compared"


def our_roc(table):
    return saving(lambda: bh.roc(table["truth"], table["score"]).plot())


def roc_with_sklearn(table):
    from sklearn.metrics import RocCurveDisplay

    both = arrays(table, "truth", "score")
    return saving(lambda: RocCurveDisplay.from_predictions(*both).figure_)


def our_plot(model, response, kind, table):
    return saving(partial(getattr(bh, model)(formula(response, table), table).plot, kind))


def diagnostics_with_r(table):
    timed = "png(tempfile(), 880, 680, res = 100); par(mfrow = c(2, 2)); plot(fit); dev.off()"
    return in_r({"d": table}, f"fit <- lm({formula('y', table)}, d)", timed, "0")


def predicted_with_sklearn(table):
    from sklearn.linear_model import Ridge
    from sklearn.metrics import PredictionErrorDisplay

    x, y = predictors(table).to_numpy(), table["y"].to_numpy()
    draw = partial(PredictionErrorDisplay.from_estimator, Ridge().fit(x, y), x, y, subsample=None)
    return saving(lambda: draw(kind="actual_vs_predicted").figure_)


def our_dependence(table):
    fit = bh.forest(formula("y", table), table, trees=30, min_leaf=5)
    return saving(partial(fit.plot, "partial_dependence", column="x0"))


def dependence_with_sklearn(table):
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import PartialDependenceDisplay

    x, y = predictors(table).to_numpy(), table["y"].to_numpy()
    fit = RandomForestRegressor(30, min_samples_leaf=5, max_features=1 / 3, n_jobs=-1).fit(x, y)
    draw = partial(PartialDependenceDisplay.from_estimator, fit, x, [0], grid_resolution=40)
    return saving(lambda: draw().figure_)


def plot_job(description, data, ours, rival, theirs):
    return Job(description, data, {"betahat": ours, rival: theirs}, pictures, {rival: 2})


def report_writer(kind, table):
    from betahat.report import Origin, write_fit_report

    table = table.drop("id", "day", "y").with_columns(pl.when(pl.col("x0") < 2).then("x1"))
    logit = bh.GLM("up ~ x0 + x1 + x2", family="binomial")
    if kind == "fit":
        fitted = logit.fit(table), bh.cv(logit, table)
        return partial(
            write_fit_report, *fitted, {"groups": None, "time": None}, (), origin=Origin()
        )
    if kind == "compare":
        return bh.compare({"logit": logit, "tree": bh.Tree(logit.formula)}, table, 3).report
    return lambda path: bh.explore(table).report(path)


def our_report(kind, table):
    write = report_writer(kind, table)

    def run():
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/report.html")

    return run


def report_job(kind, rows):
    description = f"the report of {kind} on {rows:,} rows"
    return Job(
        description, partial(panel, rows, 8), {"betahat": partial(our_report, kind)}, pictures
    )


DIAGNOSTICS = partial(our_plot, "lm", "y", "diagnostics"), "R", diagnostics_with_r
ROC = our_roc, "scikit-learn", roc_with_sklearn
JOBS = {
    "plot-roc": plot_job("the ROC curve of 1M scores", partial(scored_rows, 10**6), *ROC),
    "plot-roc-small": plot_job("the same of 500", partial(scored_rows, 500), *ROC),
    "plot-diagnostics": plot_job(
        "lm's four panels; 100,000 rows", partial(panel, 10**5, 5), *DIAGNOSTICS
    ),
    "plot-diagnostics-small": plot_job("the same of 500", partial(panel, 500, 5), *DIAGNOSTICS),
    "plot-predicted": plot_job(
        "predicted against actual, with every one of 1M rows",
        partial(panel, 10**6, 5),
        partial(our_plot, "lm", "y", "predicted"),
        "scikit-learn",
        predicted_with_sklearn,
    ),
    "plot-dependence": plot_job(
        "a forest's partial dependence; 20,000 x 9",
        partial(panel, 20_000, 9),
        our_dependence,
        "scikit-learn",
        dependence_with_sklearn,
    ),
    **{f"report-{kind}": report_job(kind, 10**6) for kind in ("fit", "compare", "explore")},
    "report-small": report_job("fit", 500),
}
