import betahat as bh

CASES = {
    "knn": lambda y: bh.KNN(f"{y} ~ x1 + x2 + g", k=15),
    "svm": lambda y: bh.SVM(f"{y} ~ x1 + x2 + g"),
    "svm-linear": lambda y: bh.SVM(f"{y} ~ x1 + x2 + g", kernel="linear"),
    "perceptron": lambda y: bh.Perceptron(f"{y} ~ x1 + x2 + g", max_iter=50),
    "threshold": lambda y: bh.Threshold(f"{y} ~ x1 + x2 + g"),
}
