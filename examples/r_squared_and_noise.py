"""R² rises with every column of pure noise. Adjusted R² does not, and held-out R² collapses."""

import numpy as np
import polars as pl

import betahat as bh

boston = bh.dataset("Boston")
noise = pl.DataFrame(np.random.default_rng(0).normal(size=(boston.height, 400)))
spec = bh.LM("medv ~ .")

print("noise columns      R²  adjusted  cross-validated")
for count in (0, 25, 50, 100, 200, 300, 400):
    data = boston.hstack(noise.get_columns()[:count])
    fit, held_out = spec.fit(data), bh.cv(spec, data).scores["r_squared"]
    print(f"{count:13} {fit.r_squared:7.3f} {fit.adj_r_squared:9.3f} {held_out:16.3f}")

p_values = fit.tidy().filter(pl.col("term").is_in(noise.columns))["p_value"]
print(f"\n{(p_values < 0.05).sum()} of the {count} noise columns are 'significant' at 5%.")
