"""SVM, kNN, perceptron and threshold. Both sides have the same scaling, options and tolerance."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, loss_within, same_numbers

K = 5
PASSES = 200


def as_frame(x, **more):
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | more)


def arrays(table):
    if "town" in table.columns:
        table = table.to_dummies("town")
    return table.drop("y").to_numpy(order="c"), table["y"].to_numpy()


def points(rows, width, queries, distinct=None):
    stream = np.random.default_rng(0)
    x = stream.normal(size=(rows + queries, width))
    if distinct:
        x = x[stream.integers(distinct, size=len(x))]
    table = as_frame(x, y=x[:, 0] * x[:, 1])
    return table[:rows], table[rows:]


def our_knn(data):
    return lambda: bh.knn("y ~ .", data[0], k=K, scale=False).predict(data[1])


def with_tree(name, data):
    if name == "pykdtree":
        from pykdtree.kdtree import KDTree

        options = {}
    else:
        from scipy.spatial import KDTree

        options = {"workers": -1}

    def predict():
        x, y = arrays(data[0])
        return y[KDTree(x).query(arrays(data[1])[0], K, **options)[1]].mean(axis=1)

    return predict


def with_brute_force(library, data):
    model = __import__(f"{library}.neighbors").neighbors.KNeighborsRegressor(K, algorithm="brute")
    return lambda: model.fit(*arrays(data[0])).predict(arrays(data[1])[0])


def classes(rows=20_000, width=20, distinct=None, curved=True, numeric=False):
    """Training rows, and as many new ones."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(2 * rows, width))
    if distinct:
        x = x[stream.integers(distinct, size=len(x))]
    signal = x @ stream.normal(size=width) / width**0.5 + (x[:, 0] * x[:, 1] if curved else 0)
    y = signal + 0.5 * stream.normal(size=len(x))
    table = as_frame(x, y=y if numeric else y > 0)
    return table[:rows], table[rows:]


def letters():
    table = bh.dataset("LetterRecognition")
    x = table.drop("lettr").to_numpy()
    table = as_frame((x - x.mean(axis=0)) / x.std(axis=0), y=table["lettr"].cast(pl.String))
    return table[:16_000], table[16_000:]


class Held:
    """A fitted model's answer on some new rows, worked out when it is sent, after the timing."""

    def __init__(self, compute):
        self.compute = compute

    def __reduce__(self):
        return np.asarray, (self.compute(),)


def loss(predictions, table):
    truth = table["y"].to_numpy()
    return np.mean((predictions - truth) ** 2 if truth.dtype.kind == "f" else predictions != truth)


def our_svm(data, cost, predicts):
    fit = partial(bh.svm, "y ~ .", data[0], cost=cost, scale=False)
    return svm_entrant(fit, lambda model, table: model.predict(table), data[1], predicts)


def their_svm(library, data, cost, predicts):
    module = __import__(f"{library}.svm").svm
    model = (module.SVR if data[0]["y"].dtype.is_float() else module.SVC)(C=cost, gamma="auto")

    def predict(model, table):
        return model.predict(arrays(table)[0])

    return svm_entrant(lambda: model.fit(*arrays(data[0])), predict, data[1], predicts)


def svm_entrant(fit, predict, new, predicts):
    def fit_only():
        model = fit()
        return Held(lambda: loss(predict(model, new[:4000]), new[:4000]))

    if not predicts:
        return fit_only
    model = fit()
    return lambda: loss(predict(model, new), new)


def radial(description, make_data, cost=1.0, predicts=False):
    options = {"cost": cost, "predicts": predicts}
    entrants = {
        "betahat": partial(our_svm, **options),
        "intelex": partial(their_svm, "sklearnex", **options),
        "libsvm": partial(their_svm, "sklearn", **options),
    }
    return Job(description, make_data, entrants, loss_within(0.01), {"intelex": 2})


def with_towns():
    """Five numbers and a factor of 500 levels, which the rival takes as indicators."""
    towns = np.random.default_rng(1).integers(500, size=10_000)
    tables = classes(10_000, 5)
    return [table.with_columns(town=pl.Series(towns).cast(pl.String)) for table in tables]


def objective(table, cost, intercept, weights):
    x, y = arrays(table)
    slack = np.maximum(1 - np.where(y, 1, -1) * (x @ weights + intercept), 0)
    return np.dot(weights, weights) / 2 + cost * slack.sum()


def our_linear(cost, data):
    def fit():
        coef = bh.svm("y ~ .", data[0], kernel="linear", cost=cost, scale=False).coef
        intercept, *weights = coef.values()
        return Held(partial(objective, data[0], cost, intercept, weights))

    return fit


def with_liblinear(cost, data):
    from sklearn.svm import LinearSVC

    def fit():
        model = LinearSVC(C=cost, loss="hinge", random_state=0).fit(*arrays(data[0]))
        return Held(partial(objective, data[0], cost, model.intercept_[0], model.coef_[0]))

    return fit


def linear(description, cost=1.0, **shape):
    entrants = {"betahat": partial(our_linear, cost), "liblinear": partial(with_liblinear, cost)}
    data = partial(classes, curved=False, **shape)
    return Job(description, data, entrants, loss_within(1e-7), {"liblinear": 2})


def our_threshold(data):
    return lambda: bh.threshold("y ~ .", data[0]).errors


def with_stump(data):
    from sklearn.tree import DecisionTreeClassifier

    def fit():
        x, y = arrays(data[0])
        model = DecisionTreeClassifier(max_depth=1).fit(x, y)
        return Held(lambda: np.sum(model.predict(x) != y))

    return fit


def our_perceptron(data):
    return lambda: bh.perceptron("y ~ .", data[0], max_iter=PASSES).errors


def with_perceptron(data):
    from sklearn.linear_model import Perceptron

    def fit():
        x, y = arrays(data[0])
        model = Perceptron(max_iter=PASSES, tol=None).fit(x, y)
        return Held(lambda: np.sum(model.predict(x) != y))

    return fit


def few_columns(description, **shape):
    rivals = {name: partial(with_tree, name) for name in ("pykdtree", "scipy")}
    data = partial(points, 200_000, 4, 20_000, **shape)
    return Job(
        description, data, {"betahat": our_knn} | rivals, same_numbers(1e-9), {"pykdtree": 2}
    )


JOBS = {
    "knn-few": few_columns("kNN, fit and predict; 200,000 x 4, 20,000 queries"),
    "knn-repeats": few_columns("the same with 500 distinct rows", distinct=500),
    "knn-many": Job(
        "kNN, fit and predict; 50,000 x 32, 10,000 queries",
        partial(points, 50_000, 32, 10_000),
        {
            "betahat": our_knn,
            "intelex": partial(with_brute_force, "sklearnex"),
            "scikit-learn": partial(with_brute_force, "sklearn"),
        },
        same_numbers(1e-9),
        {"intelex": 2},
    ),
    "svm": radial("radial SVM; 20,000 x 20", classes),
    "svm-predict": radial("its prediction of 20,000 rows", classes, predicts=True),
    "svm-cost": radial("radial SVM, cost 100; 10,000 x 20", partial(classes, 10_000), cost=100.0),
    "svm-letters": radial("radial SVM, 26 classes; 16,000 x 16", letters),
    "svm-letters-predict": radial("its prediction of 4,000 rows", letters, predicts=True),
    "svm-repeats": radial("radial SVM; 20,000 x 20, 500 distinct", partial(classes, distinct=500)),
    "svm-wide": radial("radial SVM; 6,000 x 500", partial(classes, 6000, 500)),
    "svm-levels": radial("radial SVM; 10,000 x 5 and a factor of 500 levels", with_towns),
    "svm-regression": radial("radial regression; 20,000 x 20", partial(classes, numeric=True)),
    "svm-small": radial("radial SVM; 500 x 13", partial(classes, 500, 13)),
    "svm-linear": linear("linear SVM, hinge loss; 20,000 x 20"),
    "svm-linear-cost": linear("the same with cost 1,000", cost=1000.0),
    "svm-linear-wide": linear("linear SVM; 10,000 x 300", rows=10_000, width=300),
    "threshold": Job(
        "the best cut; 1M rows",
        partial(classes, 10**6, 1, curved=False),
        {"betahat": our_threshold, "scikit-learn": with_stump},
        loss_within(0),
        {"scikit-learn": 2},
    ),
    "perceptron": Job(
        "200 passes; 20,000 x 20",
        partial(classes, curved=False),
        {"betahat": our_perceptron, "scikit-learn": with_perceptron},
        loss_within(0),
        {"scikit-learn": 2},
    ),
}
