"""With a seventh of the cells missing, most rows are incomplete. Drop them, or fill them?"""

import numpy as np
import polars as pl

import betahat as bh

boston = bh.dataset("Boston")
errors = {"no gaps": [], "dropping rows": [], "mean": [], "forest": []}
for seed in range(5):
    stream = np.random.default_rng(seed)
    train, test = bh.split(boston, test=0.3, seed=seed)
    predictors = pl.DataFrame(
        column.cast(pl.Float64).scatter(np.flatnonzero(stream.random(train.height) < 1 / 7), None)
        for column in train.drop("medv")
    )
    versions = {
        "no gaps": train,
        "dropping rows": predictors,
        "mean": bh.impute(predictors, method="mean"),
        "forest": bh.impute(predictors, trees=50),
    }
    for name, rows in versions.items():
        fit = bh.lm("medv ~ .", rows.with_columns(train["medv"]))
        errors[name].append((fit.nobs, (fit.augment(test)["resid"] ** 2).mean() ** 0.5))

print("A linear model's error on complete test rows, averaged over five splits:")
for name, results in errors.items():
    rows, error = np.mean(results, axis=0)
    print(f"  {name:<14} {rows:3.0f} rows, root mean squared error {error:.2f}")
