"""`betahat compile`: calls on made-up tables that between them need the package's kernels.

`python -m benchmarks.compilation --missed` lists the kernels that they leave out.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

import betahat as bh
from betahat.runtime.errors import BetahatError, collect_warnings
from betahat.runtime.precompiling import has_writable_cache, precompile

_FEW_ROWS, _MANY_ROWS = 300, 12_000
_NUMBERS = "x1 + x2 + x3"
_MIXED = f"{_NUMBERS} + g + gaps"
_RESPONSES = ("y", "two", "three")


def compile_everything() -> None:
    if not has_writable_cache():
        raise BetahatError("No folder for compiled code is writable. Name one in NUMBA_CACHE_DIR.")
    if not precompile(_make_call, None, {name: name for name in CALLS}):
        with collect_warnings():
            for call in CALLS.values():
                call()


def _make_call(_: None, name: str) -> None:
    CALLS[name]()


@cache
def _table(rows: int = _FEW_ROWS, columns: int = 3) -> pl.DataFrame:
    """The numbers x1, x2 and so on, one with gaps, three factors, and a response of each kind."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(columns, rows))
    g, h, k = (stream.integers(levels, size=rows) for levels in (4, rows // 10, rows // 20))
    y = x[0] + x[1] * x[2] + g + stream.normal(size=rows)
    return pl.DataFrame(
        {
            **{f"x{at + 1}": column for at, column in enumerate(x)},
            "gaps": np.where(h == 0, np.nan, x[0].round() + g),
            "g": g.astype(str),
            "h": h.astype(str),
            "k": k.astype(str),
            "y": y,
            "count": stream.poisson(np.exp(y / 3)),
            "two": np.where(y > 1.5, "yes", "no"),
            "three": pl.Series(np.digitize(y, [0.5, 2.5]).astype(str), dtype=pl.Enum([*"012"])),
        }
    )


def _numbers(rows: int = _FEW_ROWS, columns: int = 3, *more: str) -> pl.DataFrame:
    return _table(rows, columns)[[*(f"x{at + 1}" for at in range(columns)), *more]]


def _model(name: str, formula: str, data: Callable[[], Any] = _table, **options: Any) -> Any:
    """Fit a model, and use it as most programs do."""
    fit = getattr(bh, name)(formula, data(), **options)
    fit.predict(data())
    fit.summary()
    return fit


def _explained(name: str, formula: str, data: Callable[[], Any] = _table, **options: Any) -> None:
    fit = _model(name, formula, data, **options)
    fit.importance()
    fit.importance(_table())
    fit.partial_dependence("x1")
    bh.shap(fit, _table())
    bh.cv(fit.spec, _table(), folds=2)


def _inferred(name: str, formula: str, data: Callable[[], Any] = _table, **options: Any) -> None:
    fit = _model(name, formula, data, **options)
    fit.predict(data(), interval="confidence")
    for vcov in ("HC3", "~ h"):
        fit.tidy(vcov=vcov)
    bh.marginal_effects(fit)
    bh.cv(fit.spec, data(), groups="h").summary()
    bh.fit_by(fit.spec, data(), by="three").tidy()


def _compared(formula: str) -> None:
    bh.compare(formula, _table(), folds=2).best.predict(_table())


def _kmeans(rows: int, k: int) -> None:
    bh.kmeans(_numbers(rows, 10), k).predict(_numbers(rows, 10))


def _clustered() -> None:
    for data in (_numbers(2_000), _numbers(_FEW_ROWS, 20)):
        for method in ("complete", "single", "ward.D2"):
            tree = bh.hclust(data, method=method)
    tree.cophenetic()
    bh.silhouette(data, tree.cut(k=3))
    bh.as_dist(bh.dist(data, scale=True).matrix())


def _described() -> None:
    for data in (_table(), _table(_MANY_ROWS)):
        bh.explore(data).summary()
        bh.cor(data, method="spearman")
        bh.crosstab(data, "g", "three")
        bh.wilcox_test("x1 ~ two", data)
        bh.roc(data["two"], data["x1"]).auc_interval()
        bh.roc(data["two"], data["x1"].round()).auc_interval()


_tall, _wide = partial(_table, _MANY_ROWS), partial(_numbers, 100, 300, "y")
# The slowest to compile come first.
CALLS: dict[str, Callable[[], object]] = {
    **{
        f"{name} {response}": partial(_explained, name, f"{response} ~ {_MIXED}", _table, **options)
        for response in _RESPONSES
        for name, options in {"tree": {}, "boost": {"rounds": 5}, "forest": {"trees": 20}}.items()
    },
    "boost tall": partial(_explained, "boost", f"y ~ {_MIXED}", _tall, rounds=40),
    "boost quantile": partial(_model, "boost", f"y ~ {_MIXED}", family="quantile", rounds=5),
    "forest tall": partial(_explained, "forest", f"y ~ {_MIXED}", _tall, trees=20),
    "quantiles": lambda: _model("forest", f"y ~ {_MIXED}", trees=20).predict_quantiles(_table()),
    "impute": lambda: bh.impute(_table()[["x1", "gaps", "g"]], trees=5),
    "kmeans": partial(_kmeans, _FEW_ROWS, 3),
    "kmeans tall": partial(_kmeans, _MANY_ROWS, 40),
    "hclust": _clustered,
    "knn tall": partial(_model, "knn", f"two ~ {_NUMBERS}", _tall),
    "svm linear": partial(_model, "svm", f"two ~ {_NUMBERS}", kernel="linear"),
    "svm wide": partial(_model, "svm", "y ~ .", partial(_numbers, 1_000, 300, "y")),
    "lmer": partial(_model, "lmer", f"y ~ {_NUMBERS} + (x1 | h) + (1 | k)"),
    "glmer": partial(_model, "glmer", f"two ~ {_NUMBERS} + (1 | h)"),
    "gam": partial(_model, "gam", "two ~ s(x1) + te(x2, x3) + g", family="binomial"),
    "gam surface": partial(_model, "gam", "y ~ s(x1, x2) + s(x3, bs='cr')", _tall),
    "loess": partial(_model, "loess", "y ~ x1 + x2"),
    "cox": partial(_model, "cox", f"Surv(count + 1, two == 'yes') ~ {_MIXED}"),
    "kaplan_meier": partial(_model, "kaplan_meier", "Surv(count + 1, two == 'yes') ~ g"),
    "lm": partial(_inferred, "lm", f"y ~ {_MIXED} + g:x1"),
    "lm tall": partial(_inferred, "lm", f"y ~ {_MIXED} + poly(x1, 8, raw=TRUE)", _tall),
    "lm levels": partial(_model, "lm", f"y ~ {_MIXED} + h", _tall),
    "lm absorbed": partial(_model, "lm", f"y ~ {_NUMBERS} | h + k + g", _tall),
    "glm": partial(_inferred, "glm", f"two ~ {_MIXED}", family="binomial"),
    "glm absorbed": partial(_model, "glm", f"count ~ {_NUMBERS} | h + k", family="poisson"),
    "cv_glmnet wide": partial(_model, "cv_glmnet", "y ~ .", _wide, folds=3),
    "glmnet levels": partial(_model, "glmnet", f"three ~ {_MIXED} + h", _tall, n_lambdas=5),
    "forward wide": partial(_model, "forward", "y ~ .", _wide),
    **{
        name: partial(_model, name, f"y ~ {_MIXED}")
        for name in ("best_subset", "forward", "pls", "quantile_regression", "step")
    },
    **{
        name: partial(_model, name, f"three ~ {_MIXED}")
        for name in ("lda", "multinom", "naive_bayes", "ordinal", "qda")
    },
    **{name: partial(_model, name, f"two ~ {_NUMBERS}") for name in ("perceptron", "threshold")},
    "pca": lambda: [bh.pca(data).transform(data) for data in (_numbers(_MANY_ROWS), _wide())],
    "factor_analysis": lambda: bh.factor_analysis(_numbers(_FEW_ROWS, 6), 1),
    "describe": _described,
    **{
        f"compare {response} {kind}": partial(_compared, f"{response} ~ {predictors}")
        for response in _RESPONSES
        for kind, predictors in {"numbers": _NUMBERS, "factors": _MIXED}.items()
    },
}
