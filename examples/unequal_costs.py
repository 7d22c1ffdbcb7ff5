"""Choosing a threshold when a missed tumour costs ten times as much as a false alarm."""

import betahat as bh

COST_FP, COST_FN = 1, 10
# Two of the nine measurements, so that there are errors left to trade.
model = bh.GLM("class ~ V1 + V4", family="binomial")
biopsy = bh.dataset("biopsy")

held_out = bh.cv(model, biopsy).roc()
print(held_out, end="\n\n")
exact = COST_FP / (COST_FP + COST_FN)
print(f"For exact probabilities, the cheapest threshold is {exact:.3f}.")
print(f"On held-out predictions it is {held_out.best_threshold(COST_FP, COST_FN):.3f}.\n")

rules = {
    "at 0.5": model,
    f"at {exact:.3f}": bh.Cutoff(model, exact),
    "chosen in each fold": bh.Cutoff(model, cost_fp=COST_FP, cost_fn=COST_FN),
}
print("rule                 missed  false alarms  accuracy  cost")
for name, rule in rules.items():
    result = bh.cv(rule, biopsy).confusion()
    (_, alarms), (missed, _) = result.counts
    cost = COST_FP * alarms + COST_FN * missed
    print(f"{name:20} {missed:6} {alarms:13} {result.accuracy:9.3f} {cost:5}")
print("\nThe most accurate rule is the dearest.")
