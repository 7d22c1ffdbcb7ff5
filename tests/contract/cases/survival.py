import betahat as bh

CASES = {"cox": lambda y: bh.Cox(f"{y} ~ x1 + x2 + g")}
