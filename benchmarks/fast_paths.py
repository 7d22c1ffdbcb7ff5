"""What each second algorithm gains: `python -m benchmarks.fast_paths [NAME]...`.

One stays only if it gains 1.5 times on a shape that users bring, or a main job's target needs it.
`tests/test_fast_paths.py` runs the same cases on fewer rows, and compares the two answers.
"""

import sys
import timeit
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.jobs.panels import workers_and_firms


class FastPath(NamedTuple):
    # A function that only this path calls, and the values that switch the path off.
    marker: str
    off: dict[str, Any]
    # From a table, the numbers that both algorithms must give.
    answer: Callable[[pl.DataFrame], Any]
    table: Callable[..., pl.DataFrame]
    rows: int
    test_rows: int
    tolerance: float = 1e-7

    def switched_off(self):
        stack = ExitStack()
        for name, value in self.off.items():
            stack.enter_context(mock.patch(f"betahat.{name}", value))
        return stack


def table(rows, *, columns, levels=0, classes=0, shared=0.0):
    stream = np.random.default_rng(0)
    x = stream.normal(size=(columns, rows)) + shared * stream.normal(size=rows)
    made = {f"x{at}": values for at, values in enumerate(x)}
    y = x[:10].sum(axis=0) / 2 + stream.normal(size=rows)
    if levels:
        codes = stream.permutation(rows) % levels
        y += stream.normal(size=levels)[codes]
        made["g"] = pl.Series(codes).cast(pl.String).cast(pl.Categorical)
    if classes:
        y = (y.argsort().argsort() * classes // rows).astype(str)
    return pl.DataFrame(made | {"y": y})


def shape(columns, **options):
    return partial(table, columns=columns, **options)


def coefficients(model, formula="y ~ .", **options):
    return lambda data: model(formula, data, **options).tidy()["estimate"]


def predictions(model, kind="link", **options):
    return lambda data: model("y ~ .", data, **options).predict(data[:2000], kind)


def held_out(spec):
    return lambda data: bh.cv(spec, data).predictions


def years(rows):
    return table(rows, columns=10, levels=100).with_columns(year=(2005 + 8 * pl.col("x0")).round())


def whole_numbers(rows):
    return table(rows, columns=3).with_columns(pl.exclude("y").round())


def groups_of_100(rows):
    return table(rows, columns=2, levels=rows // 100, classes=2)


def never(*_):
    return None


LOGISTIC = bh.GLM("y ~ .", family="binomial")
PATHS = {
    "partial-qr": FastPath(
        "regression.least_squares.partial_qr_factor",
        {"regression.least_squares._LARGE_QR": np.inf},
        predictions(lambda _, data: bh.lm("y ~ . + I(year^2) + I(year^3)", data), "response"),
        *(years, 200_000, 10_000, 1e-5),
    ),
    "eliminated-factor": FastPath(
        "regression.least_squares._by_elimination",
        {"formula.blocks.Blocks.split": None},
        *(coefficients(bh.lm), shape(5, levels=1500), 100_000, 6_000),
    ),
    "formed-schur-complement": FastPath(
        "linear.panel.kernels.sparse_product",
        {"linear.panel.projection._System._formed": never},
        coefficients(bh.lm, "y ~ x1 + x2 | worker + firm + year"),
        lambda rows: workers_and_firms(True, rows // 10, rows // 250),
        *(250_000, 25_000),
    ),
    "ridge-in-row-space": FastPath(
        "linear.penalized.row_space.RowSpace._dense",
        {"linear.penalized.row_space._MOST_ROWS": 0},
        *(predictions(bh.glmnet, "response", alpha=0), shape(4000), 200, 30, 1e-4),
    ),
    "lasso-by-cross-products": FastPath(
        "regression.cross_products.CrossProducts.of",
        {"linear.penalized.objectives.FromCrossProducts.suits": never},
        *(predictions(bh.cv_glmnet, "response"), shape(200), 20_000, 600, 1e-4),
    ),
    "forward-by-cross-products": FastPath(
        "linear.stepwise.greedy.Products.less_rows",
        {"linear.stepwise.forward._MOST_COLUMNS_FOR_MOMENTS": 0},
        *(predictions(bh.forward, "response"), shape(1400), 1300, 100),
    ),
    "cv-lm": FastPath(
        "linear.held_out.lm_held_out",
        {"linear.lm.LM.predict_held_out": never},
        *(held_out(bh.LM("y ~ .")), shape(20, levels=10), 100_000, 500),
    ),
    "cv-glm": FastPath(
        "linear.held_out.fit_submodels",
        {"linear.glm.GLM.predict_held_out": never},
        *(held_out(LOGISTIC), shape(20, levels=10, classes=2), 100_000, 5_000, 1e-5),
    ),
    "batched-glm": FastPath(
        "linear.batched.glm.BatchedGLM.of",
        {"linear.glm.GLM.fit_groups": never},
        lambda data: bh.fit_by(LOGISTIC, data, by="g").tidy()["estimate"],
        *(groups_of_100, 50_000, 1_000),
    ),
    "multinom-by-class-pairs": FastPath(
        "linear.multinomial_likelihood._information_by_pairs",
        {"linear.multinomial_likelihood._is_mostly_cells": never},
        *(coefficients(bh.multinom), shape(5, levels=100, classes=4), 50_000, 20_000, 1e-5),
    ),
    "svm-in-float32": FastPath(
        "svm.float32.kernel_matrix",
        {"svm.float32._LEAST_COLUMNS": np.inf},
        *(predictions(bh.svm), shape(300, classes=2), 5_000, 1_000, 1e-2),
    ),
    "svm-by-products": FastPath(
        "svm.kernel_functions._lifted",
        {"svm.kernel_functions._NEAR_ORIGIN": 0},
        *(predictions(bh.svm, tolerance=1e-8), shape(80, classes=2), 5_000, 700, 1e-6),
    ),
    "linear-svm-by-newton": FastPath(
        "svm.machines.solve_linear",
        {"svm.machines._MOST_NEWTON_COLUMNS": 0},
        *(predictions(bh.svm, kernel="linear"), shape(20, classes=2), 5_000, 300, 1e-2),
    ),
    "knn-on-distinct-rows": FastPath(
        "neighbors.knn.find_repeats",
        {"neighbors.knn.repeats_are_common": never},
        *(predictions(bh.knn, "response"), whole_numbers, 50_000, 5_000),
    ),
    "pls-by-gram": FastPath(
        "linear.pls._from_gram",
        {"linear.pls._MOST_COLUMNS_FOR_GRAM": 0},
        lambda data: bh.pls("y ~ .", data, components=10).predict(data[:99]),
        *(shape(50, shared=1), 200_000, 500),
    ),
    "quantile-by-merged-rows": FastPath(
        "linear.quantile.problem.QuantileProblem._merged",
        {"linear.quantile.problem._BAND_ERRORS": 1e9},
        lambda data: bh.quantile_regression("y ~ .", data).predict(data[:99]),
        *(shape(6), 200_000, 5000),
    ),
    "pca-by-tiles": FastPath(
        "numerics.scatter._sums_by_tiles",
        {"numerics.scatter.FEW_COLUMNS": 0},
        *(lambda data: bh.pca(data).variances, shape(49), 500_000, 500),
    ),
    "pca-by-lanczos": FastPath(
        "decomposition.pca.axes.leading_pairs",
        {"decomposition.pca.axes.PCARequest.few": never},
        *(lambda data: bh.pca(data, components=5).variances[:5], shape(2000, shared=1), 3000, 900),
    ),
    "kmeans-in-row-space": FastPath(
        "cluster.kmeans.search.qr_triangle",
        {"cluster.kmeans.search._in_row_space": lambda points: points},
        *(lambda data: np.sort(bh.kmeans(data, 4).sizes), shape(6000), 64, 20),
    ),
    **{
        f"{method}-without-distances": FastPath(
            "cluster.hierarchical.hclust._by_points",
            {"cluster.hierarchical.hclust._needs_no_matrix": never},
            *(lambda data, method=method: bh.hclust(data, method).heights, shape(9), 8000, 3000),
        )
        for method in ("ward.D2", "single")
    },
}


def seconds(call):
    call()
    return min(timeit.repeat(call, number=1, repeat=3))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.BetahatWarning)
    for name in sys.argv[1:] or PATHS:
        path = PATHS[name]
        call = partial(path.answer, path.table(path.rows))
        with path.switched_off():
            slow = seconds(call)
        print(f"{name}: {slow / seconds(call):.1f}", flush=True)
