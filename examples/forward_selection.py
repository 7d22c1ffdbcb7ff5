"""With 1,242 columns for 1,300 diamonds, least squares overfits. Forward selection rescues it."""

import warnings

import numpy as np

import betahat as bh

diamonds = bh.dataset("diamonds")
order = np.random.default_rng(0).permutation(diamonds.height)
train, test = diamonds[order[:1300]], diamonds[order[1300:6300]]

chosen = bh.forward("price ~ . * . * .", train, max_steps=100)
print(chosen)

fits = {
    "main effects": bh.lm("price ~ .", train),
    "all 1,242 columns": bh.lm("price ~ . * . * .", train),
    f"forward, {chosen.best_size} columns": chosen,
}
print(f"\n{'Mean absolute error':<22}{'training':>10}{'new rows':>14}")
# The full model warns, rightly, that its training rows do not determine its predictions.
with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
    for name, fit in fits.items():
        seen, new = ((rows["price"] - fit.predict(rows)).abs().mean() for rows in (train, test))
        print(f"{name:<22}{seen:>10,.0f}{new:>14,.0f}")
