import betahat as bh

MODELS = {
    "y": bh.LM("y ~ x1 + x2 + g"),
    "two": bh.GLM("two ~ x1 + x2 + g", family="binomial"),
    "three": bh.Multinom("three ~ x1 + x2 + g"),
}
CASES = {"pooled": lambda y: bh.MultipleImputation(MODELS[y], m=2) if y in MODELS else None}
