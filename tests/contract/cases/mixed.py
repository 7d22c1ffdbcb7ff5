import betahat as bh

CASES = {"lmer": lambda y: bh.Lmer(f"{y} ~ x1 + x2 + (1 | g)")}
