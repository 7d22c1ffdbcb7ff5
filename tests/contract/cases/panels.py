import betahat as bh

CASES = {
    "lm-absorbed": lambda y: bh.LM(f"{y} ~ x1 + x2 | g"),
    "lm-instrumented": lambda y: bh.LM(f"{y} ~ x2 | g | x1 ~ I(-x1)"),
    "glm-absorbed": lambda y: bh.GLM(
        f"{y} ~ x1 + x2 | g", family="gaussian" if y == "y" else "binomial"
    ),
}
