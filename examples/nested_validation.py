"""A score that was used to choose is flattered. Choose inside the folds, and it is not."""

import numpy as np
import polars as pl

import betahat as bh

# Simulated: 1,000 columns that have nothing to do with y.
stream = np.random.default_rng(0)
noise = pl.DataFrame(stream.normal(size=(60, 1000))).with_columns(y=stream.normal(size=60))
lasso = bh.Glmnet("y ~ .", lambdas=[0.2])

chosen = " + ".join(lasso.fit(noise).selected_terms)
leaky = bh.cv(bh.LM(f"y ~ {chosen}"), noise)
honest = bh.cv(bh.Pipeline(bh.Select(lasso), bh.LM("y ~ .")), noise)
print("Cross-validated R-squared on pure noise")
print(f"  columns selected first, on all rows: {leaky.scores['r_squared']:5.2f}")
print(f"  columns selected inside each fold:   {honest.scores['r_squared']:5.2f}\n")

coins = noise.with_columns(y=np.arange(60) % 2 == 0)
grid = {"formula": [f"y ~ column_{j}" for j in range(20)], "k": [1, 3, 7]}
search = bh.Tuned(bh.KNN("y ~ column_0"), grid, metric="accuracy")
print("Accuracy on coin flips, after a search of 60 settings")
print(f"  the winner's own score:  {search.fit(coins).results['accuracy'].max():.2f}")
print(f"  nested cross-validation: {bh.cv(search, coins, folds=5).scores['accuracy']:.2f}\n")

print(bh.cv(bh.Tuned(bh.SVM("medv ~ ."), {"cost": [1, 4, 16]}), bh.dataset("Boston"), folds=5))
