"""Every public function, what its result can do, and a table to try them on."""

import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import betahat as bh

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


@dataclass(frozen=True)
class Sample:
    """Ten numbers and two factors, with a numeric response `y` and a two-class one `c`."""

    rows: int
    times: int = 1
    numbers: int = 10
    levels: int = 8
    text: bool = False
    ties: bool = False
    missing: float = 0.0
    held_as: str = "polars"
    # Which of `id` (ten rows each), `time` and the ordered `grade` it also has.
    extra: tuple[str, ...] = ()

    @cached_property
    def frame(self):
        stream, rows = np.random.default_rng(0), self.rows * self.times
        x = stream.normal(size=(self.numbers, rows)) + stream.normal(size=rows)
        x = np.sign(x.round()) if self.ties else x
        columns = {f"x{j}": pl.Series(values) for j, values in enumerate(x)}
        y = x[0] * x[1] / 2 + x[2] - x[3] + stream.normal(size=rows)
        for name, count in (("f", self.levels), ("g", 3)):
            names, codes = (
                [f"{name}{k:03}" for k in range(count)],
                stream.integers(count, size=rows),
            )
            columns[name] = pl.Series(names, dtype=pl.String if self.text else pl.Enum(names))[
                codes
            ]
            y += stream.normal(0, 0.5, count)[codes]
        for column in columns.values() if self.missing else ():
            column.scatter(np.flatnonzero(stream.random(rows) < self.missing), None)
        classes = pl.Series(["no", "yes"], dtype=pl.Enum(["no", "yes"]))[(y > 0).astype(int)]
        extra = {
            "id": stream.permutation(rows) // 10,
            "time": np.ceil(stream.exponential(500 * np.exp(-y / 4))),
            "grade": np.digitize(y, [-2, -0.5, 0.5, 2]),
        }
        columns |= {name: extra[name] for name in self.extra}
        return pl.DataFrame({**columns, "y": y.round() if self.ties else y, "c": classes})

    @cached_property
    def file(self):
        path = FOLDER / f"{abs(hash(self))}.csv"
        self.frame.write_csv(path)
        return path

    @cached_property
    def data(self):
        if self.held_as == "pandas":
            return self.frame.with_columns(pl.col(pl.Enum).cast(pl.Categorical)).to_pandas()
        return self.file if self.held_as == "csv" else self.frame

    @cached_property
    def first_row(self):
        return self.data[:1] if self.held_as == "pandas" else self.frame[:1]

    def column(self, name):
        return (self.data if self.held_as == "pandas" else self.frame)[name]


@dataclass(frozen=True)
class Subject:
    """A public function, and what to do with its result beside the usual. Each takes the sample."""

    call: Callable[[Sample], Any]
    then: dict[str, Callable[[Any, Sample], Any]] = field(default_factory=dict)
    rows: int = 20_000
    # The command that does the same, less its data, and what follows the data.
    command: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()


def on_result(function):
    return lambda result, sample: function(result)


def methods(*names, **arguments):
    return {name: on_result(methodcaller(name, **arguments)) for name in names}


def attributes(*names):
    return {name: on_result(attrgetter(name)) for name in names}


def on_data(*names):
    return {name: lambda r, s, name=name: getattr(r, name)(s.data) for name in names}


def draw(result, sample):
    figure = result.plot()
    figure.savefig(io.BytesIO())
    plt.close(figure)


NUMBER, CLASS = "y ~ . - c", "c ~ . - y"
SAVED = FOLDER / "saved.bh"
USUAL = {
    "print": on_result(str),
    "summary": on_result(lambda result: str(result.summary())),
    **methods("tidy", "glance"),
    **on_data("predict", "transform", "augment"),
    "save": on_result(methodcaller("save", SAVED)),
    "plot": draw,
}
INFERENCE = {
    "anova": on_result(bh.anova),
    "anova 3": on_result(lambda fit: bh.anova(fit, type=3)),
    "vif": on_result(bh.vif),
    "tukey": on_result(lambda fit: bh.tukey(fit, "g")),
    "marginal means": on_result(lambda fit: bh.marginal_means(fit, "f:g").pairs()),
    "marginal effects": on_result(bh.marginal_effects),
    "regression table": on_result(lambda fit: bh.regression_table(fit).to_html()),
    "hypothesis": on_result(lambda fit: bh.linear_hypothesis(fit, "x0 = x1")),
    "conf_int": on_result(methodcaller("tidy", conf_int=True)),
    "HC3": on_result(methodcaller("tidy", vcov="HC3")),
    "interval": lambda fit, s: fit.predict(s.data, interval="confidence"),
    **attributes("residuals"),
}
EXPLAINED = methods("importance") | methods("partial_dependence", column="x0")
SHAP = {"shap": lambda fit, s: bh.shap(fit, s.frame[:1000])}
EFFECTS = {name: INFERENCE[name] for name in ("marginal effects", "marginal means", "conf_int")}
CLUSTERED = {
    "marginal effects": on_result(bh.marginal_effects),
    "clustered": on_result(methodcaller("tidy", vcov="~ f")),
}
MIXED = EFFECTS | attributes("random_effects")


def model(name, formula, then=None, rows=20_000, extra=(), **options):
    settings = [part for option in options.items() for part in ("--set", "{}={}".format(*option))]
    return Subject(
        lambda s: getattr(bh, name)(formula, s.data, **options),
        {"one row": lambda fit, s: fit.predict(s.first_row), **(then or {})},
        rows,
        ("fit", formula, "--model", name, *settings),
        extra,
    )


def of_table(name, *arguments, then=None, rows=20_000, command=(), **options):
    function = getattr(bh, name)
    return Subject(lambda s: function(s.data, *arguments, **options), then or {}, rows, command)


def of_spec(name, spec, **options):
    return Subject(lambda s: getattr(bh, name)(spec, s.data, **options))


def of_columns(name, *columns, then=None):
    return Subject(lambda s: getattr(bh, name)(*map(s.column, columns)), then or {}, 200_000)


def fitted(spec):
    return Subject(lambda s: spec.fit(s.data))


def report(result, sample):
    result.report(FOLDER / "report.html")


STEPS = (bh.Impute(method="mean"), bh.Scale(), bh.PCA(components=5))
SUBJECTS = {
    "null": model("null", NUMBER),
    "lm": model("lm", NUMBER, INFERENCE | methods("r_squared_shares")),
    "glm": model("glm", CLASS, INFERENCE, family="binomial"),
    "multinom": model("multinom", "g ~ . - c"),
    "glmnet": model("glmnet", CLASS),
    "cv_glmnet": model("cv_glmnet", NUMBER, methods("coef_at", lam=0.0123)),
    "step": model("step", NUMBER),
    "forward": model("forward", NUMBER),
    "best_subset": model("best_subset", NUMBER),
    "pls": model("pls", NUMBER, components=5),
    "absorbed": model("lm", "y ~ . - c - id - f | id + f", CLUSTERED, extra=("id",)),
    "absorbed glm": model(
        "glm", "time ~ . - c - id - f | id + f", CLUSTERED, extra=("id", "time"), family="poisson"
    ),
    "lmer": model("lmer", "y ~ . - c - id + (x0 | id)", MIXED, extra=("id",)),
    "glmer": model("glmer", "c ~ . - y - id + (1 | id)", MIXED, extra=("id",), family="binomial"),
    "gam": model("gam", "y ~ s(x0) + s(x1) + s(x2) + f + g", EFFECTS),
    "gam logistic": model("gam", "c ~ te(x0, x1) + s(x2) + f + g", EFFECTS, family="binomial"),
    "loess": model("loess", "y ~ x0 + x1", rows=1000),
    "cox": model(
        "cox",
        "Surv(time, g != 'g000') ~ . - c - y - g",
        methods("proportionality") | attributes("concordance"),
        extra=("time",),
    ),
    "kaplan_meier": Subject(
        lambda s: bh.kaplan_meier("Surv(time, g != 'g000') ~ f", s.data),
        attributes("medians"),
        extra=("time",),
    ),
    "ordinal": model("ordinal", "grade ~ . - c - y", EFFECTS, extra=("grade",)),
    "quantile_regression": model("quantile_regression", NUMBER, EFFECTS),
    "lda": model("lda", CLASS),
    "qda": model("qda", CLASS),
    "naive_bayes": model("naive_bayes", CLASS),
    "tree": model("tree", CLASS, EXPLAINED),
    "forest": model("forest", NUMBER, EXPLAINED | on_data("predict_quantiles"), 5000, trees=100),
    "boost": model("boost", CLASS, EXPLAINED | SHAP, rounds=100),
    "svm": model("svm", CLASS, rows=2000),
    "knn": model("knn", CLASS, rows=5000),
    "perceptron": model("perceptron", CLASS, max_iter=100),
    "threshold": model("threshold", "c ~ x2"),
    "model_matrix": of_spec("model_matrix", "y ~ . - c + poly(x0, 3) + ns(x1, 4) + f:x2"),
    "fit_by": of_spec("fit_by", bh.LM("y ~ x0 + x1 + g"), by="f"),
    "cv": of_spec("cv", bh.LM(NUMBER)),
    "cv glm": of_spec("cv", bh.GLM(CLASS, family="binomial")),
    "bootstrap": of_spec("bootstrap", bh.LM(NUMBER), times=50),
    "learning_curve": of_spec("learning_curve", bh.LM(NUMBER)),
    "Tuned": fitted(bh.Tuned(bh.Tree(NUMBER), {"min_leaf": [5, 50]})),
    "Pipeline": fitted(bh.Pipeline(*STEPS, bh.LM(NUMBER))),
    "Cutoff": fitted(bh.Cutoff(bh.GLM(CLASS, family="binomial"), cost_fn=3)),
    "Conformal": fitted(bh.Conformal(bh.LM(NUMBER))),
    "Calibrated": fitted(bh.Calibrated(bh.LDA(CLASS))),
    "Stack": fitted(bh.Stack({"lm": bh.LM(NUMBER), "tree": bh.Tree(NUMBER)})),
    "compare": Subject(
        lambda s: bh.compare(NUMBER, s.data, folds=3),
        {"report": report},
        1000,
        ("compare", NUMBER, "--folds", "3"),
    ),
    "bias_variance": Subject(
        lambda s: bh.bias_variance(bh.LM("y ~ x"), np.sin, s.frame["y"].to_numpy(), simulations=50)
    ),
    "split": of_table("split", strata="f", rows=200_000),
    "roc": of_columns("roc", "c", "y", then=methods("auc_interval", "best_threshold")),
    "confusion": of_columns("confusion", "f", "f"),
    "compare_clusters": of_columns("compare_clusters", "f", "g"),
    "calibration": Subject(
        lambda s: bh.calibration(s.column("c"), s.frame["y"].tanh() / 2 + 0.5), rows=200_000
    ),
    "crosstab": of_table("crosstab", "f", "g", rows=200_000),
    "cor": of_table("cor"),
    "cor spearman": of_table("cor", method="spearman"),
    "cov": of_table("cov"),
    "skim": of_table("skim"),
    "skim by": of_table("skim", by="f"),
    "t_test": Subject(lambda s: bh.t_test("x0 ~ c", s.data)),
    "wilcox_test": Subject(lambda s: bh.wilcox_test("x0 ~ c", s.data)),
    "kruskal_test": Subject(lambda s: bh.kruskal_test("x0 ~ f", s.data)),
    "explore": of_table("explore", then={"report": report}, command=("explore",)),
    "read": Subject(lambda s: bh.read(s.file)),
    "imputer": of_table("imputer", trees=20, rows=2000),
    "pca": of_table("pca", then=attributes("scores", "individuals.cos2") | methods("reconstruct")),
    "factor_analysis": of_table("factor_analysis", 2),
    "kmeans": of_table("kmeans", 5),
    "choose_k": of_table("choose_k", rows=2000),
    "dist": of_table("dist", rows=1000),
    "hclust": of_table(
        "hclust", then=methods("cut", "augment", k=5) | methods("cophenetic"), rows=1000
    ),
    "silhouette": Subject(lambda s: bh.silhouette(s.data, s.column("g")), methods("augment"), 2000),
}
