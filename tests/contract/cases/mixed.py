import betahat as bh

CASES = {"lmer": lambda y: bh.Lmer(f"{y} ~ x1 + x2 + g + (1 | cut(x1 - x2, 4))")}
