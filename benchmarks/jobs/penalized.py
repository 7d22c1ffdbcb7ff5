"""Penalised paths and stepwise selection.

Every entrant of a path gets the same ten folds and 100 lambdas, fits the folds and then all the
rows, and answers with its least cross-validated deviance. Without folds, each takes its default
lambdas, and answers with the deviance that is left at the last. adelie needs NumPy 1, so it runs in
the interpreter that the variable ADELIE_PYTHON names.
"""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, Timing, in_r, loss_within, same_numbers

FOLDS = 10


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    fold: np.ndarray
    lambdas: np.ndarray
    family: str
    alpha: float

    def table(self):
        return pl.DataFrame(self.x).with_columns(y=self.y, fold=self.fold)


def regression(rows, columns, family="gaussian", alpha=1.0):
    """Twenty columns matter."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(columns, rows)).T
    x -= x.mean(axis=0)
    x /= x.std(axis=0)
    signal = x[:, :20] @ stream.normal(0, 0.5, 20)
    if family == "gaussian":
        y = signal + stream.normal(size=rows)
        y /= y.std()
    elif family == "binomial":
        y = (signal + stream.logistic(size=rows) > 0).astype(float)
    elif family == "poisson":
        y = stream.poisson(np.exp(signal / 3)).astype(float)
    else:
        signals = x[:, :20] @ stream.normal(0, 0.4, (20, 5))
        y = np.argmax(signals + stream.gumbel(size=(rows, 5)), axis=1).astype(float)
    return problem_of(x, y, family, alpha, stream)


def problem_of(x, y, family, alpha, stream):
    """The columns are standardised already."""
    rows, columns = x.shape
    targets = y[:, None] == np.unique(y) if family == "multinomial" else y
    largest = np.abs(x.T @ (targets - targets.mean(axis=0))).max() / rows / max(alpha, 1e-3)
    lambdas = largest * np.geomspace(1, 1e-2 if rows < columns else 1e-4, 100)
    return Problem(x, y, stream.permutation(rows) % FOLDS, lambdas, family, alpha)


def built_in(name, response, family):
    table = bh.dataset(name).drop("ID", strict=False).drop_nulls()
    x, y = table.drop(response).to_numpy(), table[response].to_physical().to_numpy().astype(float)
    return problem_of(
        (x - x.mean(axis=0)) / x.std(axis=0), y, family, 1.0, np.random.default_rng(0)
    )


def our_path(problem):
    table = problem.table()
    options = {"family": problem.family, "alpha": problem.alpha, "lambdas": problem.lambdas}
    return lambda: bh.cv_glmnet("y ~ .", table, folds="fold", **options).path["mean"].min()


def with_sklearn(problem):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    folds, is_tall = PredefinedSplit(problem.fold), len(problem.y) > problem.x.shape[1]
    model = LassoCV(alphas=problem.lambdas, cv=folds, precompute=is_tall, n_jobs=2)
    return lambda: model.fit(problem.x, problem.y).mse_path_.mean(axis=1).min()


def with_glmnet(problem):
    """On two workers, unless starting them would take longer than the folds."""
    setup = f"""library(glmnet); doParallel::registerDoParallel(2)
        x <- as.matrix(d[seq_len({problem.x.shape[1]})])"""
    timed = f"""cv.glmnet(x, d$y, family = "{problem.family}", alpha = {problem.alpha},
        lambda = l$lambda, foldid = d$fold + 1, parallel = length(x) > 1e4)"""
    tables = {"d": problem.table(), "l": pl.DataFrame({"lambda": problem.lambdas})}
    return in_r(tables, setup, timed, "min(result$cvm)")


ADELIE = """
import json, multiprocessing, resource, sys, time
import adelie, numpy as np

given = np.load(sys.argv[1])
x, y, fold, lambdas = (given[name] for name in ("x", "y", "fold", "lambdas"))
x, family, alpha = np.asfortranarray(x), str(given["family"]), float(given["alpha"])

def fit(held_out):
    held = fold == held_out
    model = getattr(adelie.glm, family)(y, weights=~held / np.sum(~held))
    state = adelie.grpnet(x, model, alpha=alpha, lmda_path=lambdas, early_exit=False,
                          progress_bar=False)
    eta = state.betas @ x[held].T + state.intercepts[:, None]
    if family == "gaussian":
        return np.square(y[held] - eta).sum(axis=1)
    return 2 * (np.logaddexp(0, eta) - y[held] * eta).sum(axis=1)

started = time.perf_counter()
with multiprocessing.get_context("fork").Pool(2) as pool:
    error = np.sum(pool.map(fit, range(-1, fold.max() + 1), 1), axis=0).min() / len(y)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps([time.perf_counter() - started, peak, error]))
"""


def with_adelie(problem):
    """On two processes, a fold each."""
    if "ADELIE_PYTHON" not in os.environ:
        raise ModuleNotFoundError("set ADELIE_PYTHON to an interpreter that has adelie")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "problem.npz")
        np.savez(file, **problem._asdict())
        command = [os.environ["ADELIE_PYTHON"], "-c", ADELIE, file]
        printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return Timing(*json.loads(printed.splitlines()[-1]))


RIVALS = {"scikit-learn": with_sklearn, "glmnet": with_glmnet, "adelie": with_adelie}


def path_job(description, targets, *shape, make=regression, **options):
    entrants = {"betahat": our_path} | {name: RIVALS[name] for name in targets}
    return Job(description, partial(make, *shape, **options), entrants, loss_within(2e-3), targets)


def our_single_path(problem):
    table = problem.table().drop("fold")
    return lambda: 1 - bh.glmnet("y ~ .", table, family=problem.family).explained[-1]


def single_path_in_glmnet(problem):
    timed = f'glmnet(as.matrix(d[names(d) != "y"]), d$y, family = "{problem.family}")'
    tables, repeats = {"d": problem.table().drop("fold")}, 1 + 500_000 // problem.x.size
    return in_r(tables, "library(glmnet)", timed, "1 - max(result$dev.ratio)", repeats)


def single_path_job(description, *shape, make=regression):
    entrants = {"betahat": our_single_path, "glmnet": single_path_in_glmnet}
    return Job(description, partial(make, *shape), entrants, loss_within(0.02), {"glmnet": 2})


BOSTON, BIOPSY = ("Boston", "medv", "gaussian"), ("biopsy", "class", "binomial")


def levels_table(rows, levels, classes=2):
    """Three numbers, a factor with many levels, and a response of classes."""
    stream = np.random.default_rng(0)
    x, codes = stream.normal(size=(rows, 3)), stream.integers(levels, size=rows)
    signal = x[:, 0] + stream.normal(0, 0.7, levels)[codes]
    cuts = np.arange(1, classes) - classes / 2
    return pl.DataFrame(x).with_columns(
        g=pl.Series([f"g{code:05}" for code in codes]),
        y=np.digitize(signal + stream.logistic(size=rows), cuts),
        fold=stream.permutation(rows) % FOLDS,
    )


LEVEL_LAMBDAS = np.geomspace(0.2, 2e-5, 100)


def our_levels(family, table):
    options = {"family": family, "folds": "fold", "lambdas": LEVEL_LAMBDAS}
    return lambda: bh.cv_glmnet("y ~ .", table, **options).path["mean"].min()


def levels_in_glmnet(family, table):
    setup = """library(glmnet); doParallel::registerDoParallel(2)
        x <- Matrix::sparse.model.matrix(y ~ . - fold, d)[, -1]"""
    timed = f"""cv.glmnet(x, d$y, family = "{family}", lambda = l$lambda, foldid = d$fold + 1,
        parallel = TRUE)"""
    tables = {"d": table, "l": pl.DataFrame({"lambda": LEVEL_LAMBDAS})}
    return in_r(tables, setup, timed, "min(result$cvm)")


def levels_job(description, family, *shape):
    entrants = {"betahat": partial(our_levels, family), "glmnet": partial(levels_in_glmnet, family)}
    return Job(
        description, partial(levels_table, *shape), entrants, loss_within(2e-3), {"glmnet": 2}
    )


def our_predictions(problem):
    table = problem.table().drop("fold")
    fit = bh.glmnet("y ~ .", table, lambdas=problem.lambdas[40])
    return lambda: fit.predict(table)


def sklearn_predictions(problem):
    from sklearn.linear_model import Lasso

    frame = problem.table().drop("y", "fold")
    model = Lasso(problem.lambdas[40], precompute=True, tol=1e-8).fit(frame, problem.y)
    return lambda: model.predict(frame)


def our_forward(problem):
    """With five folds on top, which leaps is not asked for."""
    table = problem.table().drop("fold")
    return lambda: bh.forward("y ~ .", table, max_steps=200).steps["rss"].to_numpy()


def with_leaps(problem):
    setup = f"x <- as.matrix(d[seq_len({problem.x.shape[1]})])"
    timed = 'leaps::regsubsets(x, d$y, method = "forward", nvmax = 200, really.big = TRUE)'
    return in_r({"d": problem.table()}, setup, timed, "result$ress[2:201]")


def step_table(rows, family):
    """Thirty numbers, of which a third matter, and two factors."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(rows, 30))
    y = x[:, :10] @ stream.normal(0, 0.4, 10) + stream.logistic(size=rows)
    factors = {name: stream.choice(list("abcde"), rows) for name in ("f", "g")}
    return pl.DataFrame(x).with_columns(**factors, y=y if family == "gaussian" else 1.0 * (y > 0))


def our_step(family, table):
    return lambda: bh.step("y ~ .", table, family=family).steps["aic"].to_numpy()


def step_in_r(family, table):
    start = "lm(y ~ ., d)" if family == "gaussian" else f"glm(y ~ ., {family}, d)"
    timed = f'step({start}, direction = "both", trace = 0)'
    return in_r({"d": table}, "", timed, "result$anova$AIC")


def step_job(description, family, make_data):
    entrants = {"betahat": partial(our_step, family), "R": partial(step_in_r, family)}
    return Job(description, make_data, entrants, same_numbers(1e-7), {"R": 10})


JOBS = {
    "lasso-tall": path_job("10-fold lasso path; 50,000 x 500", {"scikit-learn": 8}, 50_000, 500),
    "lasso-wide": path_job("the same; 500 x 20,000", {"adelie": 2, "glmnet": 2}, 500, 20_000),
    "lasso-logistic": path_job(
        "the same, logistic; 20,000 x 200", {"glmnet": 2, "adelie": 3}, 20_000, 200, "binomial"
    ),
    "lasso-poisson": path_job(
        "the same, Poisson; 10,000 x 100", {"glmnet": 2}, 10_000, 100, "poisson"
    ),
    "lasso-multinomial": path_job(
        "the same, 5 classes; 3,000 x 40", {"glmnet": 2}, 3_000, 40, "multinomial"
    ),
    "lasso-logistic-wide": path_job(
        "the same, logistic; 200 x 5,000", {"glmnet": 2}, 200, 5_000, "binomial"
    ),
    "lasso-small": path_job(
        "the same on Boston", {"glmnet": 2, "scikit-learn": 2}, *BOSTON, make=built_in
    ),
    "lasso-small-logistic": path_job("the same on biopsy", {"glmnet": 2}, *BIOPSY, make=built_in),
    "path-wide": single_path_job("one lasso path, with no folds; 500 x 10,000", 500, 10_000),
    "path-small": single_path_job("the same on Boston", *BOSTON, make=built_in),
    "path-small-logistic": single_path_job("the same on biopsy", *BIOPSY, make=built_in),
    "ridge-tall": path_job("10-fold ridge path; 20,000 x 300", {"glmnet": 2}, 20_000, 300, alpha=0),
    "elastic-net-wide": path_job(
        "10-fold path, alpha 0.02; 200 x 8,000", {"glmnet": 2}, 200, 8_000, alpha=0.02
    ),
    "lasso-levels": levels_job(
        "10-fold logistic lasso path; 30,000 rows, 2,000 levels", "binomial", 30_000, 2_000
    ),
    "lasso-predict": Job(
        "lasso prediction; 200,000 x 100",
        partial(regression, 200_000, 100),
        {"betahat": our_predictions, "scikit-learn": sklearn_predictions},
        same_numbers(1e-5),
        {"scikit-learn": 2},
    ),
    "forward": Job(
        "forward selection, 200 steps; 1,300 x 1,400",
        partial(regression, 1_300, 1_400),
        {"betahat": our_forward, "leaps": with_leaps},
        same_numbers(1e-7),
        {"leaps": 10},
    ),
    "step": step_job(
        "step; 5,000 rows, 32 terms", "gaussian", partial(step_table, 5000, "gaussian")
    ),
    "step-logistic": step_job(
        "the same, logistic", "binomial", partial(step_table, 5000, "binomial")
    ),
}
