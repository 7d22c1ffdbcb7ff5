import betahat as bh

CASES = {
    "lda": lambda y: bh.LDA(f"{y} ~ x1 + x2 + g"),
    "qda": lambda y: bh.QDA(f"{y} ~ x1 + x2"),
    "naive_bayes": lambda y: bh.NaiveBayes(f"{y} ~ x1 + x2 + g", laplace=1),
    "pls": lambda y: bh.PLS(f"{y} ~ x1 + x2 + g", components=2),
    "best_subset": lambda y: bh.BestSubset(f"{y} ~ x1 + x2 + g"),
    "ordinal": lambda y: bh.Ordinal(f"{y} ~ x1 + x2 + g"),
    "quantile_regression": lambda y: bh.QuantileRegression(f"{y} ~ x1 + x2 + g"),
}
