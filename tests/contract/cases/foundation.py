import betahat as bh

# Each case makes a spec from a response, for every task that the spec declares.
# The predictors on offer are the numbers x1 and x2 and the factor g; w holds weights.
CASES = {
    "null": lambda y: bh.Null(f"{y} ~ x1 + x2 + g"),
    "lm": lambda y: bh.LM(f"{y} ~ x1 + x2 + g"),
    "glm": lambda y: bh.GLM(f"{y} ~ x1 + x2 + g", family="binomial" if y == "two" else "gaussian"),
}
