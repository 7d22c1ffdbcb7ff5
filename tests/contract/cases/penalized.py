import betahat as bh

FAMILIES = {"y": "gaussian", "two": "binomial", "three": "multinomial"}

CASES = {
    "glmnet": lambda y: bh.Glmnet(f"{y} ~ x1 + x2 + g", family=FAMILIES[y], lambdas=[0.1, 0.02]),
    "cv_glmnet": lambda y: bh.CVGlmnet(
        f"{y} ~ x1 + x2 + g", family=FAMILIES[y], alpha=0.5, folds=3, n_lambdas=10
    ),
    "step": lambda y: bh.Step(
        f"{y} ~ x1 + x2 + g", family="binomial" if y == "two" else "gaussian"
    ),
    "forward": lambda y: bh.Forward(f"{y} ~ x1 * x2 * g"),
}
