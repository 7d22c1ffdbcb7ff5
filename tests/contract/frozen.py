"""The models that are kept as files of each format version, and what is recorded of them."""

from functools import partial

import numpy as np
from contract.every_spec import SPECS, outputs
from support import FIXTURES

import betahat as bh
from betahat.core.fit import Fit

FOLDER = FIXTURES / "models"
# The rows are a file too, since NumPy may change its random streams.
ROWS = bh.read(FOLDER / "rows.parquet")
TRAIN, NEW = ROWS[:160], ROWS[160:]
NUMBERS = ["x1", "x2", "w", "y"]
TRANSFORMS = "log(y + 20) ~ poly(x1, 2) * relevel(g, 'fir') + ns(x2, 3) + cut(x1, 3) + scale(w)"

MAKERS = {name: partial(spec.fit, TRAIN) for name, spec in SPECS.items()} | {
    "transforms": lambda: bh.lm(TRANSFORMS, TRAIN),
    "negative_binomial": lambda: bh.glm("I(w^3) ~ x1", TRAIN, family="negative_binomial"),
    "with_threshold": lambda: bh.glm("two ~ x1", TRAIN, family="binomial").with_threshold(0.3),
    "fit_by": lambda: bh.fit_by(bh.LM("y ~ x1"), TRAIN, by="g"),
    "fit_by_tree": lambda: bh.fit_by(bh.Tree("y ~ x1"), TRAIN, by="g"),
    "imputer": lambda: bh.imputer(TRAIN["x1", "x2", "g"], trees=5),
    "pca": lambda: bh.pca(TRAIN, columns=NUMBERS),
    "factor_analysis": lambda: bh.factor_analysis(TRAIN, 1, columns=NUMBERS),
    "kmeans": lambda: bh.kmeans(TRAIN, 3, columns=NUMBERS),
    "hclust": lambda: bh.hclust(TRAIN[:12], columns=NUMBERS),
    "dist": lambda: bh.dist(TRAIN[:6], columns=NUMBERS),
    "silhouette": lambda: bh.silhouette(TRAIN[:12][NUMBERS], [0, 1] * 6),
    "choose_k": lambda: bh.choose_k(TRAIN[:30][NUMBERS]),
    "compare_clusters": lambda: bh.compare_clusters(TRAIN["g"], TRAIN["two"]),
}


def answers(model):
    """Its predictions, or else the numbers in its tidy table, as plain JSON."""
    if isinstance(model, Fit):
        values = outputs(model, NEW)
    elif hasattr(model, "predict"):
        values = model.predict(NEW)
    elif hasattr(model, "fill"):
        values = model.transform(NEW.with_columns(x1=None))["x1"]
    elif hasattr(model, "transform"):
        values = model.transform(NEW)
    else:
        table = model.tidy()
        values = table[[name for name, kind in table.schema.items() if kind.is_numeric()]]
    return np.asarray(values, dtype=float).tolist()
