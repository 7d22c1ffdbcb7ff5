import betahat as bh

CASES = {
    "gam": lambda y: bh.GAM(f"{y} ~ s(x1, k=5) + s(x2, bs='cr', k=5) + g"),
    "gam_binomial": lambda y: (
        bh.GAM(f"{y} ~ te(x1, x2, k=3) + s(g, bs='re')", family="binomial") if y == "two" else None
    ),
    "gam_surface": lambda y: bh.GAM(f"{y} ~ s(scale(x1), scale(x2), k=8) + g"),
    "loess": lambda y: bh.Loess(f"{y} ~ x1 + x2"),
}
