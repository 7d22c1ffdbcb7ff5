"""Columns of pure noise ruin least squares. Ridge resists them, and the lasso throws them out."""

import numpy as np
import polars as pl

import betahat as bh

boston = bh.dataset("Boston")


def with_noise(columns):
    noise = np.random.default_rng(0).normal(size=(boston.height, columns))
    return boston.hstack(pl.DataFrame(noise, [f"noise{at}" for at in range(columns)]))


noisy = with_noise(350)
lasso = bh.CVGlmnet("medv ~ .", folds=5, n_lambdas=30, lambda_min_ratio=0.01, rule="min")
ridge = lasso.with_options(alpha=0, lambda_min_ratio=1e-4)
# Lambda is chosen inside each fold, so these errors are honest.
print(bh.compare({"lm": bh.LM("medv ~ ."), "ridge": ridge, "lasso": lasso}, noisy, folds=5))

for columns in (350, 1000):
    fit = lasso.with_options(rule="1se").fit(with_noise(columns))
    real = [term for term in fit.selected_terms if term in boston.columns]
    print(f"\nWith {columns:,} columns of noise, the lasso keeps {', '.join(real)}")
    print(f"and {len(fit.selected_terms) - len(real)} of the noise (lambda {fit.lambda_1se:.3f}).")
