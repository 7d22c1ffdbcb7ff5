"""Two ways for a correlation to mislead: a common cause, and a search among many pairs."""

import numpy as np
import polars as pl

import betahat as bh

stream, days = np.random.default_rng(0), 365

# Simulated: heat drives both, and neither has any effect on the other.
heat = stream.normal(18, 7, days)
beach = {
    "heat": heat,
    "ice_creams": 100 + 8 * heat + stream.normal(0, 30, days),
    "rescues": 10 + 0.4 * heat + stream.normal(0, 2, days),
}
pair = ["ice_creams", "rescues"]
print(f"Ice creams and rescues correlate at {bh.cor(beach, pair).matrix[0, 1]:.2f}.")
print(f"Given the heat, they correlate at {bh.cor(beach, pair, partial='heat').matrix[0, 1]:.2f}.")
for formula in ("rescues ~ ice_creams", "rescues ~ ice_creams + heat"):
    _, estimate, _, _, p_value = bh.lm(formula, beach).tidy().row(1)
    print(f"{formula:28} ice_creams {estimate:7.4f}, p = {p_value:.2g}")

# Simulated: 100 unrelated columns of 20 rows.
unrelated = pl.DataFrame(stream.normal(size=(20, 100)))
pairs = bh.cor(unrelated).tidy().sort("p_value")
best = pairs.row(0, named=True)
print(f"\nOf {pairs.height:,} unrelated pairs, {(pairs['p_value'] < 0.05).sum()} have p < 0.05.")
print(f"The best has r = {best['estimate']:.2f} and p = {best['p_value']:.1g}, and means nothing.")
