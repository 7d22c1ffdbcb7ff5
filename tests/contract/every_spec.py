"""Every spec on every task that it declares, from the files in `cases/`, and data to fit."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl

RESPONSES = {"regression": "y", "binary": "two", "multiclass": "three"}
RESPONSES["survival"] = "Surv(plogis(-y / 4), y > -1)"


def _specs():
    for file in sorted((Path(__file__).parent / "cases").glob("*.py")):
        for name, make in runpy.run_path(str(file))["CASES"].items():
            for task, response in RESPONSES.items():
                is_other = (task == "survival") != (file.stem == "survival")
                spec = None if is_other else make(response)
                if spec is not None and task in spec.capabilities.tasks:
                    yield f"{name}-{task}", spec


SPECS = dict(_specs())


def make_table(rows=240, seed=0):
    stream = np.random.default_rng(seed)
    x1, x2, noise = stream.normal(size=(3, rows))
    g = stream.integers(3, size=rows)
    y = 2 * x1 - x2 + g + noise
    return pl.DataFrame(
        {
            "x1": x1,
            "x2": x2,
            "g": np.array(["elm", "fir", "oak"])[g],
            "w": stream.integers(1, 4, rows),
            "y": y,
            "two": np.where(y > 1, "yes", "no"),
            "three": pl.Series(
                np.array(["low", "mid", "high"])[np.digitize(y, [0, 2])],
                dtype=pl.Enum(["low", "mid", "high"]),
            ),
        }
    )


def make_awkward_table(seed):
    """Few or many rows, with heavy ties, a large offset, gaps and a rare level."""
    stream = np.random.default_rng([seed, 1])
    table = make_table(int(stream.choice([70, 150, 600])), seed)
    shown = pl.int_range(pl.len())
    return table.with_columns(
        x1=pl.when(shown % 17 > 0).then(pl.col("x1").round(int(stream.integers(3)))),
        x2=pl.col("x2") + 10.0 ** stream.integers(7),
        g=pl.when(shown % 23 > 0).then(pl.when(shown % 20 == 1).then(pl.lit("ash")).otherwise("g")),
    )


TRAIN, NEW = make_table(), make_table(60, seed=1)


def outputs(fit, data):
    """The finest prediction that the fit offers, as numbers."""
    if fit.classes is None:
        return fit.predict(data)
    if fit.spec.capabilities.probabilities:
        return fit.predict(data, type="prob").to_numpy()
    codes = {level: code for code, level in enumerate(fit.classes)}
    return np.array([codes.get(label, np.nan) for label in fit.predict(data, type="class")])
