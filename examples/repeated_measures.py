"""What a mixed model changes when subjects are measured many times: the errors and the slopes."""

import betahat as bh

sleep = bh.dataset("sleepstudy")
pooled = bh.lm("Reaction ~ Days", sleep)
mixed = bh.lmer("Reaction ~ Days + (Days | Subject)", sleep)

# The same slope, but 18 subjects say less about it than 180 independent rows would.
for name, fit in {"lm": pooled, "lmer": mixed}.items():
    slope = fit.tidy().row(1, named=True)
    print(f"{name:5} {slope['estimate']:.2f} ms a day, with an error of {slope['std_error']:.2f}")
print(mixed.variance_intervals())

# Each subject's own slope is noisy, so the mixed model draws it towards the average.
alone = bh.fit_by(bh.LM("Reaction ~ Days"), sleep, by="Subject").coef["Days"]
shrunk = mixed.random_effects.filter(term="Days")["estimate"] + mixed.coef["Days"]
print(f"Slopes of separate fits run from {alone.min():.1f} to {alone.max():.1f}.")
print(f"Those of the mixed model run from {shrunk.min():.1f} to {shrunk.max():.1f}.")

# It predicts more days of known subjects much better than the days of new ones.
for subjects, groups in {"known": None, "new": "Subject"}.items():
    print(f"\nFor {subjects} subjects:")
    print(bh.cv(mixed.spec, sleep, folds=6, groups=groups).scores)
