"""Linear regression on Boston house values, car prices and diamonds."""

import betahat as bh

boston = bh.dataset("Boston")

line = bh.lm("medv ~ lstat", boston)
print(line.summary())
print(f"AIC {line.aic:.3f}; highest leverage in row {line.augment()['hat'].arg_max() + 1}")
for interval in ("confidence", "prediction"):
    fit, lower, upper = line.predict({"lstat": [5]}, interval=interval).row(0)
    print(f"At lstat = 5: {fit:.5f}, with a {interval} interval of {lower:.5f} to {upper:.5f}")

print("\nAll the predictors")
full = bh.lm("medv ~ .", boston)
print(f"R² {full.r_squared:.4f}; nox {full.coef['nox']:.4f}. The most collinear terms:")
print(bh.vif(full).sort("vif", descending=True).head(2))
print(f"Without age, adjusted R² is {full.update('. ~ . - age').adj_r_squared:.4f}")

print("\nAn interaction, and curves")
print(bh.lm("medv ~ lstat * age", boston).tidy().tail(1))
print(bh.anova(line, line.update(". ~ . + I(lstat^2)")))
for terms in ("poly(lstat, 10)", "log(lstat)"):
    print(f"{terms}: R² {bh.lm(f'medv ~ {terms}', boston).r_squared:.4f}")

print("\nFactors")
cars = bh.dataset("Cars93")
power = bh.lm("Price ~ Horsepower", cars)
print(f"Price ~ Horsepower: R² {power.r_squared:.6f}, sigma {power.sigma:.6f}")
from_zero = bh.lm("Price ~ 0 + Origin", cars).r_squared
print(f"Without an intercept, R² is measured from zero, and flatters: {from_zero:.4f}")
by_type = bh.lm('Price ~ relevel(Type, ref = "Van")', cars)
print(by_type)
print(bh.tukey(by_type).sort("p_value").select("contrast", "estimate", "p_value").head(3))

print("\nA transformed response, and an ordered factor")
diamonds = bh.dataset("diamonds")
logs = bh.lm("log(price) ~ log(carat)", diamonds)
print(logs)
median = logs.predict({"carat": [1]}, scale="original")[0]
mean = logs.predict({"carat": [1]}, smearing=True)[0]
print(f"One carat: a median price of ${median:,.0f}, and a mean of ${mean:,.0f}")
trend = bh.lm("price ~ carat * color", diamonds, contrasts={"color": "poly"}).coef
print(f"color.L {trend['color.L']:.5f}, color.Q {trend['color.Q']:.5f}")
