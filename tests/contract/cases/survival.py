import betahat as bh

CASES = {
    "cox": lambda y: bh.Cox(f"{y} ~ x1 + x2 + g"),
    "kaplan_meier": lambda y: bh.KaplanMeier(f"{y} ~ g + I(scale(x1) > 0)"),
}
