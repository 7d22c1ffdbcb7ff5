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


def with_glum(family, table):
    from glum import GeneralizedLinearRegressor

    frame = unordered_pandas(table)
    x, y = frame.drop(columns="y"), frame["y"].to_numpy()

    def fit():
        text = x.select_dtypes(["object", "str"]).columns
        coded = x.astype(dict.fromkeys(text, "category")) if len(text) else x
        model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True).fit(coded, y)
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


def small_with_r(table):
    timed = "coef(summary(lm(y ~ ., d)))"
    return in_r({"d": table}, "", timed, "unname(result[, 1:2])", repeats=200)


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


def against_glum(description, family, target, entrant=ours, **shape):
    entrants = {"betahat": partial(entrant, family), "glum": partial(with_glum, family)}
    data = partial(mixed_table, binary=family == "binomial", **shape)
    return Job(description, data, entrants, same_table(1e-3), {"glum": target})


JOBS = {
    "lm": against_glum("lm with errors; 1M rows, 20 numbers, 3 factors", "gaussian", 8, rows=10**6),
    "lm-pandas": against_glum("the same from pandas", "gaussian", 8, ours_on_pandas, rows=10**6),
    "lm-text": against_glum("the same with factors as text", "gaussian", 2, rows=10**6, text=True),
    "glm": against_glum("logistic glm with errors; 500k rows", "binomial", 4, rows=500_000),
    "lm-small": Job(
        "lm on Boston, with tidy()",
        boston,
        {"betahat": partial(ours, "gaussian"), "R": small_with_r, "statsmodels": with_statsmodels},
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
