import betahat as bh

CASES = {"multinom": lambda y: bh.Multinom(f"{y} ~ x1 + x2 + g")}
