"""Discriminant analysis, naive Bayes, PLS, best subsets, and ordinal and quantile regression."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers


def table(rows, columns, classes=0):
    """Correlated columns, of which ten matter, and noise whose spread grows with the first."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(columns, rows)) + 0.6 * stream.normal(size=rows)
    y = np.linspace(1, 0.1, len(x[:10])) @ x[:10] + stream.logistic(size=rows) * np.exp(x[0] / 5)
    if classes:
        y = pl.Series(y.argsort().argsort() * classes // rows).cast(pl.String)
        y = y.cast(pl.Enum(list(map(str, range(classes)))))
    return pl.DataFrame({f"x{at}": values for at, values in enumerate(x)} | {"y": y})


def iris():
    return bh.dataset("iris").rename({"Species": "y"})


def boston():
    return bh.dataset("Boston").rename({"medv": "y"})


def r(setup, timed, answer):
    """R's clock has steps of a millisecond, so a small table is fitted many times."""
    return lambda d: in_r({"d": d}, setup, timed, answer, 50 if d.height * d.width < 20_000 else 1)


def our_shares(model):
    return lambda d: lambda: model("y ~ .", d).predict(d, type="prob").to_series().to_numpy()[:100]


def sklearn_shares(name, **options):
    def prepare(d):
        from sklearn import discriminant_analysis, naive_bayes

        model = getattr(discriminant_analysis, name, None) or getattr(naive_bayes, name)

        def shares():
            x, y = d.drop("y"), d["y"].to_physical().to_numpy()
            return model(**options).fit(x, y).predict_proba(x)[:100, 0]

        return shares

    return prepare


def r_shares(function, arguments="", part="$posterior"):
    timed = f"predict({function}(y ~ ., d), d{arguments}){part}"
    return r("d$y <- factor(d$y)", timed, "unname(result[1:100, 1])")


def sklearn_pls(d):
    from sklearn.cross_decomposition import PLSRegression

    x, y = d.drop("y"), d["y"].to_numpy()
    return lambda: PLSRegression(10).fit(x, y).coef_


def slopes(fit):
    return list(fit.coef.values())


# Each has its description, its entrants, the share by which answers may differ, and its target.
# scikit-learn's classifiers divide their variances by n, where R's and ours take off one per mean.
MODELS = {
    "lda": (
        "LDA and its probabilities",
        {
            "betahat": our_shares(bh.lda),
            "scikit-learn": sklearn_shares("LinearDiscriminantAnalysis", solver="lsqr"),
            "MASS": r_shares("MASS::lda"),
        },
        1e-2,
        2,
    ),
    "qda": (
        "QDA and its probabilities",
        {
            "betahat": our_shares(bh.qda),
            "scikit-learn": sklearn_shares("QuadraticDiscriminantAnalysis"),
            "MASS": r_shares("MASS::qda"),
        },
        1e-2,
        2,
    ),
    "naive-bayes": (
        "Naive Bayes and its probabilities",
        {
            "betahat": our_shares(bh.naive_bayes),
            "scikit-learn": sklearn_shares("GaussianNB"),
            "e1071": r_shares("e1071::naiveBayes", ", 'raw'", ""),
        },
        1e-2,
        2,
    ),
    "pls": (
        "PLS with ten components",
        {
            "betahat": lambda d: lambda: slopes(bh.pls("y ~ .", d, components=10))[1:],
            "scikit-learn": sklearn_pls,
            "pls": r(
                "",
                "pls::plsr(y ~ ., 10, data = d, scale = TRUE)",
                "unname(c(coef(result)) / result$scale)",
            ),
        },
        1e-7,
        2,
    ),
    "best-subset": (
        "The best subset of every size",
        {
            "betahat": lambda d: lambda: bh.best_subset("y ~ .", d).steps["rss"].to_numpy(),
            "leaps": r("", "summary(leaps::regsubsets(y ~ ., d, nvmax = 50))", "result$rss"),
        },
        1e-9,
        2,
    ),
    "ordinal": (
        "Ordinal logit of five classes",
        {
            "betahat": lambda d: lambda: slopes(bh.ordinal("y ~ .", d)),
            "clm": r("d$y <- ordered(d$y)", "ordinal::clm(y ~ ., data = d)", "unname(result$beta)"),
        },
        1e-6,
        5,
    ),
    "quantile-regression": (
        "Median regression",
        {
            "betahat": lambda d: lambda: slopes(bh.quantile_regression("y ~ .", d)),
            "rq": lambda d: r(
                f"library(quantreg); method <- '{'pfn' if d.height > 5000 else 'br'}'",
                "rq(y ~ ., data = d, method = method)",
                "unname(coef(result))",
            )(d),
        },
        1e-4,
        2,
    ),
}
CLASSES = {
    "": ("200,000 x 20, three classes", partial(table, 200_000, 20, 3)),
    "-small": ("iris", iris),
}
BOSTON = {"-small": ("Boston", boston)}
TABLES = dict.fromkeys(("lda", "qda", "naive-bayes"), CLASSES) | {
    "pls": BOSTON
    | {
        "": ("200,000 x 50", partial(table, 200_000, 50)),
        "-wide": ("200 x 5,000", partial(table, 200, 5000)),
    },
    "best-subset": BOSTON
    | {
        "": ("200,000 x 20", partial(table, 200_000, 20)),
        "-wide": ("1,000 x 40", partial(table, 1000, 40)),
    },
    "ordinal": {
        "": ("200,000 x 6", partial(table, 200_000, 6, 5)),
        "-small": ("1,000 x 6", partial(table, 1000, 6, 5)),
    },
    "quantile-regression": BOSTON
    | {
        "": ("200,000 x 6", partial(table, 200_000, 6)),
        "-wide": ("20,000 x 60", partial(table, 20_000, 60)),
    },
}
JOBS = {
    name + suffix: Job(
        f"{what}; {shape}",
        make_data,
        entrants,
        same_numbers(tolerance),
        dict.fromkeys(list(entrants)[1:], target),
    )
    for name, (what, entrants, tolerance, target) in MODELS.items()
    for suffix, (shape, make_data) in TABLES[name].items()
}
