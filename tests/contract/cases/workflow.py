import betahat as bh


def linear(y):
    formula = f"{y} ~ x1 + x2 + g"
    return {"y": bh.LM(formula), "two": bh.GLM(formula, family="binomial")}.get(y) or bh.Multinom(
        formula
    )


CASES = {
    "tuned": lambda y: bh.Tuned(bh.KNN(f"{y} ~ x1 + x2 + g"), {"k": [15, 25]}, folds=3),
    "pipeline": lambda y: bh.Pipeline(bh.Impute(), bh.Scale(), bh.PCA(components=2), linear(y)),
    "select": lambda y: bh.Pipeline(bh.Select(bh.Step("y ~ .")), linear(y)) if y == "y" else None,
    "cutoff": lambda y: bh.Cutoff(linear(y), cost_fn=2, folds=3) if y == "two" else None,
    "stack": lambda y: bh.Stack({"linear": linear(y), "knn": bh.KNN(f"{y} ~ x1 + x2", k=9)}, 3),
    "conformal": lambda y: bh.Conformal(linear(y), folds=3),
    "calibrated": lambda y: None if y == "y" else bh.Calibrated(linear(y), folds=3),
    "isotonic": lambda y: bh.Calibrated(linear(y), "isotonic", 3) if y == "two" else None,
    "clip": lambda y: bh.Pipeline(bh.Clip(["x2"]), linear(y)) if y == "y" else None,
}
