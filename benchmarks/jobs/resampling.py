"""Splits, cross-validation of glm and of pipelines, the bootstrap, learning curves, the steps."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, loss_within, same_numbers


def panel(rows, width=20, gaps=False):
    """Numbers, a response `y` and its sign `up`, with subjects of about 20 rows, in time order."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(width, rows))
    y = stream.normal(0, 0.3, width) @ x + stream.logistic(size=rows)
    if gaps:
        x[stream.random(x.shape) < 0.05] = np.nan
    roles = {"id": stream.integers(rows // 20, size=rows), "day": np.arange(rows)}
    return pl.DataFrame({f"x{j}": x[j] for j in range(width)} | {"y": y, "up": y > 0} | roles)


def predictors(table):
    return table.select("^x.*$")


def formula(response, table):
    return f"{response} ~ {' + '.join(predictors(table).columns)}"


def against_sklearn(description, data, ours, theirs, agree=None):
    entrants = {"betahat": ours, "scikit-learn": theirs}
    return Job(description, data, entrants, agree or loss_within(0.01), {"scikit-learn": 2})


def our_split(table, **options):
    return lambda: bh.split(table, **options)[1].height


def split_with_sklearn(table):
    from sklearn.model_selection import train_test_split

    return lambda: train_test_split(table, test_size=0.2, stratify=table["up"])[1].height


def group_split_with_sklearn(table):
    from sklearn.model_selection import GroupShuffleSplit

    splitter = GroupShuffleSplit(1, test_size=0.2, random_state=0)
    return lambda: [table[at] for at in next(splitter.split(table, groups=table["id"]))][1].height


def our_cv_glm(table):
    spec = bh.GLM(formula("up", table), family="binomial")
    return lambda: bh.cv(spec, table).scores["brier"]


def cv_glm_with_sklearn(table):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    x, y, model = predictors(table).to_numpy(), table["up"].to_numpy(), LogisticRegression(C=np.inf)
    predict = partial(cross_val_predict, model, x, y, cv=10, n_jobs=-1, method="predict_proba")
    return lambda: np.mean((predict()[:, 1] - y) ** 2)


def our_cv_lm(table, **roles):
    return lambda: bh.cv(bh.LM(formula("y", table)), table, **roles).scores["rmse"]


def sklearn_rmse(model, table, folds, groups=None):
    from sklearn.model_selection import cross_val_score

    x, y = predictors(table).to_numpy(), table["y"].to_numpy()
    options = {"groups": groups, "cv": folds, "scoring": "neg_mean_squared_error", "n_jobs": -1}
    return lambda: np.sqrt(-cross_val_score(model, x, y, **options).mean())


def cv_lm_with_sklearn(table):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold

    # Its quickest least squares.
    return sklearn_rmse(
        Ridge(0.0, solver="cholesky"), table, GroupKFold(10), table["id"].to_numpy()
    )


def our_cv_pipeline(table):
    spec = bh.Pipeline(bh.Impute(), bh.Scale(), bh.PCA(18), bh.LM(formula("y", table)))
    return lambda: bh.cv(spec, table).scores["rmse"]


def cv_pipeline_with_sklearn(table):
    from sklearn import decomposition, impute, linear_model, pipeline, preprocessing

    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(18)
    model = pipeline.make_pipeline(*steps, linear_model.Ridge(0.0, solver="cholesky"))
    return sklearn_rmse(model, table, 10)


def our_step(step, table):
    spec = bh.Pipeline(getattr(bh, step)(), bh.Null(formula("y", table)))
    return lambda: spec.fit(table).transform()["x3"][:100].to_numpy()


def step_with_sklearn(step, table):
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import StandardScaler

    transformer = SimpleImputer() if step == "Impute" else StandardScaler()
    x, transformer = predictors(table), transformer.set_output(transform="polars")
    return lambda: transformer.fit_transform(x)["x3"][:100].to_numpy()


def step_job(step, rows, width):
    return against_sklearn(
        f"learning and applying the {step} step, from frame to frame; {rows:,} x {width:,}",
        partial(panel, rows, width, gaps=True) if step == "Impute" else partial(panel, rows, width),
        partial(our_step, step),
        partial(step_with_sklearn, step),
        same_numbers(2 / rows),
    )


def our_bootstrap(model, times, table):
    return lambda: bh.bootstrap(bh.LM(model), table, times).tidy()["std_error"].to_numpy()[2:4]


def bootstrap_with_boot(model, times, table):
    statistic = f"function(d, rows) coef(lm({model}, d[rows, ]))"
    timed = f"boot::boot(d, {statistic}, {times}, parallel = 'multicore', ncpus = 2)"
    return in_r({"d": table}, "set.seed(1)", timed, "apply(result$t, 2, sd)[3:4]")


def bootstrap_job(description, data, model, times):
    sides = {"betahat": our_bootstrap, "boot": bootstrap_with_boot}
    entrants = {name: partial(side, model, times) for name, side in sides.items()}
    return Job(description, data, entrants, same_numbers(3 / times**0.5), {"boot": 2})


SIZES = [0.1, 0.2, 0.4, 0.7, 1.0]


def our_learning_curve(table):
    spec = bh.LM(formula("y", table))
    return lambda: bh.learning_curve(spec, table, SIZES).table["held_out"][-1]


def learning_curve_with_sklearn(table):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import learning_curve

    given = Ridge(0.0, solver="cholesky"), predictors(table).to_numpy(), table["y"].to_numpy()
    options = {"train_sizes": SIZES, "scoring": "neg_root_mean_squared_error", "n_jobs": -1}
    return lambda: -learning_curve(*given, **options)[2][-1].mean()


JOBS = {
    "split": against_sklearn(
        "a stratified split of 1M rows of 24 columns",
        partial(panel, 10**6),
        partial(our_split, strata="up"),
        split_with_sklearn,
    ),
    "split-groups": against_sklearn(
        "the same by 50,000 groups",
        partial(panel, 10**6),
        partial(our_split, groups="id"),
        group_split_with_sklearn,
    ),
    "cv-glm": against_sklearn(
        "10-fold cv of a logit; 200,000 x 20",
        partial(panel, 200_000),
        our_cv_glm,
        cv_glm_with_sklearn,
    ),
    "cv-groups": against_sklearn(
        "10 folds of lm by 25,000 groups; 500,000 x 20",
        partial(panel, 500_000),
        partial(our_cv_lm, groups="id"),
        cv_lm_with_sklearn,
    ),
    "cv-pipeline": against_sklearn(
        "10 folds of imputing, scaling, PCA and lm; 200,000 x 20",
        partial(panel, 200_000, gaps=True),
        our_cv_pipeline,
        cv_pipeline_with_sklearn,
        loss_within(0.03),
    ),
    "cv-pipeline-small": against_sklearn(
        "the same on 500 rows",
        partial(panel, 500, gaps=True),
        our_cv_pipeline,
        cv_pipeline_with_sklearn,
        loss_within(0.03),
    ),
    "impute-step": step_job("Impute", 10**6, 20),
    "impute-step-wide": step_job("Impute", 500, 2_000),
    "scale-step-wide": step_job("Scale", 500, 2_000),
    "bootstrap": bootstrap_job(
        "1,000 resamples of lm on Boston", partial(bh.dataset, "Boston"), "medv ~ .", 1000
    ),
    "learning-curve": against_sklearn(
        "lm at five sizes in five folds; 200,000 x 20",
        partial(panel, 200_000),
        our_learning_curve,
        learning_curve_with_sklearn,
    ),
}
