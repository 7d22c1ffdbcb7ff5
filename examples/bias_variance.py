"""A model's error is noise, plus squared bias, plus variance. Flexibility trades the last two."""

import numpy as np

import betahat as bh

x = np.linspace(0, 5, 201)

line = bh.bias_variance(bh.LM("y ~ x"), lambda x: x**2, x, sigma=1, n_train=200, simulations=300)
print(line)
print(f"However many rows it gets, a line misses x^2 by a squared bias near {625 / 180:.3f}.\n")

specs = {f"degree {degree}": bh.LM(f"y ~ poly(x, {degree})") for degree in (1, 3, 5, 7, 9)}
specs |= {f"{k} neighbours": bh.KNN("y ~ x", k=k) for k in (40, 15, 5, 1)}
print("sin(2x) from 80 rows\nmodel          noise   bias^2  variance     mse")
for name, spec in specs.items():
    parts = bh.bias_variance(spec, lambda x: np.sin(2 * x), x, sigma=0.5, n_train=80)
    print(f"{name:13} {parts.noise:6.3f} {parts.bias_squared:8.3f}", end=" ")
    print(f"{parts.variance:9.3f} {parts.mse:7.3f}")
