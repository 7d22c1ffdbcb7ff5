"""Logistic regression where there is nothing to find (Smarket), and where there is (biopsy)."""

import betahat as bh

market = bh.dataset("Smarket")
spec = bh.GLM("Direction ~ Lag1 + Lag2 + Lag3 + Lag4 + Lag5 + Volume", family="binomial")
fit = spec.fit(market)
print(fit.summary())
print("\nAll six predictors together, against none:")
print(bh.anova(fit.update(". ~ 1"), fit).select("df", "deviance", "p_value").tail(1))
calls = {"predicted": fit.predict(type="class"), "actual": market["Direction"]}
print(bh.crosstab(calls, "predicted", "actual").table)
print(f"Accuracy on days that it has not seen: {bh.cv(spec, market).scores['accuracy']:.3f}")

biopsy = bh.dataset("biopsy").drop("ID").drop_nulls()
print(f"\nBiopsies: {biopsy.height} complete rows")
print(f"Calling every tumour benign makes {(biopsy['class'] == 'malignant').sum()} errors")
fits = {
    link: bh.glm("class ~ .", biopsy, family="binomial", link=link)
    for link in ("logit", "probit", "cloglog")
}
for link, fit in fits.items():
    errors = (fit.predict(type="class") != biopsy["class"].to_numpy()).sum()
    print(f"{link:8} deviance {fit.deviance:.4f}, {errors} errors")
logit = fits["logit"]
print(f"Brier score of the logit on its own rows: {(logit.resid('response') ** 2).mean():.6f}")
print("Odds ratios for one more point of each score, with profile-likelihood intervals:")
print(
    logit.tidy(conf_int=True, exponentiate=True)[1:, ["term", "estimate", "conf_low", "conf_high"]]
)
