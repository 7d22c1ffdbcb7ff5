"""Each command as a whole process, against the script that does the same."""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import betahat as bh
from benchmarks.harness import Job, same_numbers
from benchmarks.jobs.files import mixed_table

BETAHAT = str(Path(sys.executable).with_name("betahat"))

R_READ = "d <- data.table::fread('d.csv', stringsAsFactors = TRUE, data.table = FALSE)\n"
R_FIT = R_READ + "s <- summary(lm(y ~ ., d)); print(s); cat('R-squared:', s$r.squared)"
R_SAVE = (
    R_READ
    + """
m <- lm(y ~ ., head(d, 5000), model = FALSE); saveRDS(m, 'm.rds')"""
)
R_PREDICT = (
    R_READ
    + """
data.table::fwrite(list(prediction = predict(readRDS('m.rds'), d)), 'p.csv')"""
)
STATSMODELS_FIT = """
import pandas, statsmodels.formula.api as smf
d = pandas.read_csv("d.csv")
print(smf.ols("y ~ " + " + ".join(d.columns.drop("y")), d).fit().summary())
"""


def boston():
    return bh.dataset("Boston").rename({"medv": "y"})


def large():
    table = mixed_table(500_000).drop("id", "f60")
    return table.with_columns(y=pl.col("x0") + pl.col("x1") * pl.col("x2"))


def number_after(pattern):
    return lambda printed, _: float(re.search(pattern, printed)[1])


def predictions(_, folder):
    return pl.read_csv(Path(folder, "p.csv"))["prediction"].sum()


def process(command, answer, table, setup=None):
    """Runs in a folder that has the table as d.csv."""
    folder = tempfile.TemporaryDirectory()
    table.write_csv(Path(folder.name, "d.csv"))
    table.head(5000).write_csv(Path(folder.name, "train.csv"))
    start = partial(subprocess.check_output, text=True, stderr=subprocess.DEVNULL, cwd=folder.name)
    if setup:
        start(setup)
    return lambda: answer(start(command), folder.name)


def ours(*arguments, answer, setup=None):
    return partial(process, [BETAHAT, *arguments], answer, setup=setup and [BETAHAT, *setup])


def in_r(script, answer, setup=None):
    return partial(
        process, ["Rscript", "-e", script], answer, setup=setup and ["Rscript", "-e", setup]
    )


def in_python(script, answer):
    return partial(process, [sys.executable, "-c", script], answer)


R_SQUARED = number_after(r"R-squared:\s+([\d.]+\d)")
ENTRANTS = {
    "fit": {
        "betahat": ours("fit", "d.csv", "y ~ .", answer=R_SQUARED),
        "statsmodels": in_python(STATSMODELS_FIT, R_SQUARED),
        "R": in_r(R_FIT, R_SQUARED),
    },
    "predict": {
        "betahat": ours(
            *("predict", "m.bh", "d.csv", "--out", "p.csv"),
            answer=predictions,
            setup=["fit", "train.csv", "y ~ .", "--save", "m.bh"],
        ),
        "R": in_r(R_PREDICT, predictions, R_SAVE),
    },
}
SIZES = {"small": ("Boston", boston), "large": ("500,000 rows, 18 columns", large)}

JOBS = {
    f"command-{command}-{size}": Job(
        f"betahat {command}; {what}", table, entrants, same_numbers(2e-3)
    )
    for command, entrants in ENTRANTS.items()
    for size, (what, table) in SIZES.items()
}
