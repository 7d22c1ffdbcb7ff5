"""Wage against age: from a line through polynomials and splines to local regression and a GAM."""

import betahat as bh

wage = bh.dataset("Wage")

curves = {
    "line": bh.LM("wage ~ age"),
    "polynomial": bh.LM("wage ~ poly(age, 4)"),
    "natural spline": bh.LM("wage ~ ns(age, df=4)"),
    "loess": bh.Loess("wage ~ age", span=0.5),
    "smoothing spline": bh.GAM("wage ~ s(age)"),
    "additive model": bh.GAM("wage ~ s(age) + s(year, k=5) + education"),
}
print(bh.compare(curves, wage).table)

# Year needs no curve: its effective degrees of freedom are those of a line.
fit = curves["additive model"].fit(wage)
print(fit.summary())
print(fit.k_check())

# Who earns over $250,000? No one without a high school diploma does, so they are left out.
graduates = wage.filter(wage["education"] != "1. < HS Grad")
high = bh.gam("I(wage > 250) ~ s(age) + year + education", graduates, family="binomial")
ages = {"age": [25, 45, 65], "year": [2009] * 3, "education": ["5. Advanced Degree"] * 3}
print(high.predict(ages, interval="confidence"))
