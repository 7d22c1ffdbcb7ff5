"""lm and glm. Rivals are imported inside their entrants, so each process loads only its own."""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers


def mixed_table(rows, binary=False, text=False):
    """20 numbers, and factors of 10, 30 and 60 levels."""
    stream = np.random.default_rng(0)
    columns = {f"x{j}": stream.normal(size=rows) for j in range(20)}
    signal = sum(stream.normal(0, 0.3) * x for x in columns.values())
    for count in (10, 30, 60):
        levels, codes = [f"l{k:02}" for k in range(count)], stream.integers(count, size=rows)
        columns[f"f{count}"] = pl.Series(levels, dtype=pl.String if text else pl.Enum(levels))[
            codes
        ]
        signal += stream.normal(0, 0.3, count)[codes]
    noisy = signal + stream.logistic(size=rows)
    return pl.DataFrame({**columns, "y": (noisy > 0).astype(float) if binary else noisy})


def counts_table(rows, theta=None):
    """Poisson counts, or with `theta` negative binomial ones."""
    table, stream = mixed_table(rows), np.random.default_rng(1)
    means = np.exp(table["y"].to_numpy() / 4)
    return table.with_columns(
        y=stream.poisson(stream.gamma(theta, means / theta) if theta else means)
    )


def numbers_table(rows, columns, levels=0):
    """With `levels`, a factor comes last."""
    stream = np.random.default_rng(0)
    table = pl.DataFrame({f"x{j}": stream.normal(size=rows) for j in range(columns)})
    if levels:
        names = [f"l{k:05}" for k in range(levels)]
        factor = pl.Series(names, dtype=pl.Enum(names))[stream.integers(levels, size=rows)]
        table = table.with_columns(g=factor)
    return table.with_columns(y=pl.col("x0") + stream.normal(size=rows))


def ours(family, table):
    fit = bh.lm if family == "gaussian" else partial(bh.glm, family=family)
    return lambda: fit("y ~ .", table).tidy()


def same_table(tolerance):
    """Our tidy table against a rival's estimates and errors."""
    return lambda tidy, theirs: same_numbers(tolerance)(tidy["estimate", "std_error"], theirs)


def ours_on_pandas(family, table):
    return ours(family, unordered_pandas(table))


def unordered_pandas(table):
    frame = table.to_pandas()
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.as_unordered()
    return frame


def glum_model(family, x, y):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True).fit(x, y)


def with_glum(family, table):
    frame = unordered_pandas(table)
    x, y = frame.drop(columns="y"), frame["y"].to_numpy()

    def fit():
        text = x.select_dtypes(["object", "str"]).columns
        coded = x.astype(dict.fromkeys(text, "category")) if len(text) else x
        model = glum_model(family, coded, y)
        dispersion = None if family == "gaussian" else 1.0
        errors = model.std_errors(coded, y, robust=False, dispersion=dispersion)
        return np.column_stack([np.r_[model.intercept_, model.coef_], errors])

    return fit


def with_statsmodels(table):
    import statsmodels.formula.api as smf

    frame, formula = table.to_pandas(), "y ~ " + " + ".join(table.drop("y").columns)

    def fit():
        result = smf.ols(formula, frame).fit()
        return np.column_stack([result.params, result.bse, result.pvalues])[:, :2]

    return fit


def with_r(fit, repeats, table):
    return in_r({"d": table}, "", f"coef(summary({fit}))", "unname(result[, 1:2])", repeats)


def with_sparse_r(table):
    """Estimates alone, by a sparse Cholesky factor."""
    timed = "x <- sparse.model.matrix(y ~ ., d); solve(crossprod(x), crossprod(x, d$y))"
    return in_r({"d": table}, "library(Matrix)", timed, "as.vector(result)")


def same_estimates(tolerance):
    """For a rival that may give no errors, or leave aliased columns out."""

    def agree(tidy, theirs):
        estimates = np.array(theirs).reshape(len(theirs), -1)[:, 0].astype(float)
        return same_numbers(tolerance)(tidy["estimate"].drop_nans(), estimates)

    return agree


def biopsy():
    return bh.dataset("biopsy").drop("ID").drop_nulls().rename({"class": "y"})


def boston():
    return bh.dataset("Boston").rename({"medv": "y"})


def whole_process(code, table):
    """Start Python, read a CSV file, fit, print the summary and then R squared."""
    file = tempfile.NamedTemporaryFile(suffix=".csv")  # noqa: SIM115
    table.write_csv(file.name)

    def run():
        printed = subprocess.check_output([sys.executable, "-c", code, file.name], text=True)
        return float(printed.split()[-1])

    return run


OUR_PROCESS = """
import sys, betahat as bh
fit = bh.lm("y ~ .", sys.argv[1])
print(fit.summary(), fit.r_squared)
"""
STATSMODELS_PROCESS = """
import sys, pandas, statsmodels.formula.api as smf
frame = pandas.read_csv(sys.argv[1])
fit = smf.ols("y ~ " + " + ".join(frame.columns[:-1]), frame).fit()
print(fit.summary(), fit.rsquared)
"""


def against_glum(description, family, target, entrant=ours, table=mixed_table, **shape):
    entrants = {"betahat": partial(entrant, family), "glum": partial(with_glum, family)}
    return Job(description, partial(table, **shape), entrants, same_table(1e-3), {"glum": target})


JOBS = {
    "lm": against_glum("lm with errors; 1M rows, 20 numbers, 3 factors", "gaussian", 8, rows=10**6),
    "lm-pandas": against_glum("the same from pandas", "gaussian", 8, ours_on_pandas, rows=10**6),
    "lm-text": against_glum("the same with factors as text", "gaussian", 2, rows=10**6, text=True),
    "glm": against_glum(
        "logistic glm with errors; 500k rows", "binomial", 4, rows=500_000, binary=True
    ),
    "poisson": against_glum("the same for counts", "poisson", 2, table=counts_table, rows=500_000),
    "lm-levels": Job(
        "lm; 200,000 rows, 5 numbers, a factor of 3,000 levels",
        partial(numbers_table, 200_000, 5, levels=3000),
        {
            "betahat": partial(ours, "gaussian"),
            "glum": partial(with_glum, "gaussian"),
            "Matrix": with_sparse_r,
        },
        same_estimates(1e-3),
        {"glum": 2, "Matrix": 2},
    ),
    "negative-binomial": Job(
        "theta and coefficients with errors; 20,000 rows, 20 numbers, 3 factors",
        partial(counts_table, 20_000, theta=3),
        {
            "betahat": partial(ours, "negative_binomial"),
            "MASS": partial(with_r, "MASS::glm.nb(y ~ ., d)", 1),
        },
        same_table(1e-5),
        {"MASS": 2},
    ),
    "glm-small": Job(
        "logistic glm on biopsy, with tidy()",
        biopsy,
        {"betahat": partial(ours, "binomial"), "R": partial(with_r, "glm(y ~ ., binomial, d)", 50)},
        same_table(1e-9),
        {"R": 2},
    ),
    "lm-small": Job(
        "lm on Boston, with tidy()",
        boston,
        {
            "betahat": partial(ours, "gaussian"),
            "R": partial(with_r, "lm(y ~ ., d)", 200),
            "statsmodels": with_statsmodels,
        },
        same_table(1e-9),
        {"R": 2, "statsmodels": 20},
    ),
    "process": Job(
        "start Python, read Boston, fit, print",
        boston,
        {
            "betahat": partial(whole_process, OUR_PROCESS),
            "statsmodels": partial(whole_process, STATSMODELS_PROCESS),
        },
        same_numbers(1e-9),
        {"statsmodels": 2},
    ),
}
