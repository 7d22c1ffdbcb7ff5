import betahat as bh

CASES = {
    "tree": lambda y: bh.Tree(f"{y} ~ x1 + x2 + g"),
    "tree_pruned": lambda y: bh.Tree(f"{y} ~ x1 + x2 + g", cp="cv", min_leaf=20, folds=3),
    "forest": lambda y: bh.Forest(f"{y} ~ x1 + x2 + g", trees=60),
    "boost": lambda y: bh.Boost(f"{y} ~ x1 + x2 + g", rounds=30, leaves=6),
    "boost_stopped": lambda y: bh.Boost(
        f"{y} ~ x1 + x2 + g", learning_rate=0.3, leaves=4, subsample=0.8, colsample=0.7
    ),
    "boost_constrained": lambda y: bh.Boost(
        f"{y} ~ x1 + x2 + g",
        rounds=30,
        leaves=6,
        monotone=None if y == "three" else {"x1": 1, "x2": -1},
        class_weights=None if y == "y" else "balanced",
    ),
    "boost_quantile": lambda y: (
        bh.Boost("y ~ x1 + x2 + g", rounds=30, leaves=6, family="quantile", quantile=0.6)
        if y == "y"
        else None
    ),
}
