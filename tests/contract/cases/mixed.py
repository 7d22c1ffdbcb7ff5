import betahat as bh

CASES = {
    "lmer": lambda y: bh.Lmer(f"{y} ~ x1 + x2 + (1 | g)"),
    "glmer": lambda y: bh.Glmer(f"{y} ~ x1 + x2 + (1 | g)") if y == "two" else None,
}
