"""How the number of folds trades bias for variance in the estimate of a model's error."""

import numpy as np
import polars as pl

import betahat as bh

ROWS, COLUMNS, SAMPLES = 40, 10, 150
stream = np.random.default_rng(0)


def simulate(rows):
    x = stream.normal(size=(rows, COLUMNS))
    return pl.DataFrame(x).with_columns(y=x.sum(axis=1) + stream.normal(size=rows))


spec, population = bh.LM("y ~ ."), simulate(20_000)
samples = [simulate(ROWS) for _ in range(SAMPLES)]
errors = (population["y"].to_numpy() - spec.fit(sample).predict(population) for sample in samples)
actual = np.mean([np.sqrt(np.mean(error**2)) for error in errors])
print(f"Fitted to {ROWS} rows, the model's true RMSE is {actual:.3f} on average.\n")

print("folds  training rows  mean estimate    bias  sd over samples")
for folds in (2, 3, 5, 10, "loo"):
    estimates = [bh.cv(spec, sample, folds).scores["rmse"] for sample in samples]
    trained = ROWS - (1 if folds == "loo" else ROWS // folds)
    mean, spread = np.mean(estimates), np.std(estimates)
    print(f"{folds:>5}  {trained:13}  {mean:13.3f}  {mean - actual:+.3f}  {spread:15.3f}")

print("\nOn one sample, the estimate also moves with the draw of the folds:")
print("folds  sd over seeds")
for folds in (2, 5, 10, "loo"):
    estimates = [bh.cv(spec, samples[0], folds, seed=seed).scores["rmse"] for seed in range(50)]
    print(f"{folds:>5}  {np.std(estimates):13.3f}")

print(
    "\nFew folds train on few rows, and so overstate the error. More folds remove that bias and"
    "\nthe luck of the draw, at the price of more fits. What stays is the luck of the sample,"
    "\nwhich no number of folds removes: past about ten, little more is gained."
)
