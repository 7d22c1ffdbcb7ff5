"""SVM and kNN. Both sides are timed from the frame, with the same scaling and tolerance."""

from functools import partial
from importlib import import_module

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, loss_within, same_numbers


def as_frame(x, **more):
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | more)


def arrays(table):
    if factors := [name for name in table.columns if name.startswith("town")]:
        table = table.to_dummies(factors)
    return table.drop("y").to_numpy(order="c"), table["y"].to_numpy()


def points(rows, width, queries):
    stream = np.random.default_rng(0)
    x = stream.normal(size=(rows + queries, width))
    table = as_frame(x, y=x[:, 0] * x[:, 1])
    return table[:rows], table[rows:]


def with_factors():
    """Four numbers and factors of 3, 8 and 20 levels, which the rivals take as indicators."""
    stream = np.random.default_rng(1)
    return [
        table.with_columns(
            pl.Series(f"town{levels}", stream.integers(levels, size=table.height)).cast(pl.String)
            for levels in (3, 8, 20)
        )
        for table in points(50_000, 4, 10_000)
    ]


def our_knn(table, k):
    return bh.knn("y ~ .", table, k=k, scale=False).predict


def with_tree(module, table, k, **options):
    x, y = arrays(table)
    tree = import_module(module).KDTree(x)
    return lambda new: y[tree.query(arrays(new)[0], k, **options)[1]].mean(axis=1)


def with_brute_force(library, table, k):
    model = import_module(f"{library}.neighbors").KNeighborsRegressor(k, algorithm="brute")
    model.fit(*arrays(table))
    return lambda new: model.predict(arrays(new)[0])


NEIGHBOURS = {
    "betahat": our_knn,
    "pykdtree": partial(with_tree, "pykdtree.kdtree"),
    "scipy": partial(with_tree, "scipy.spatial", workers=-1),
    "intelex": partial(with_brute_force, "sklearnex"),
    "scikit-learn": partial(with_brute_force, "sklearn"),
}


def fit_and_predict(fit, k, data):
    return lambda: fit(data[0], k)(data[1])


def row_by_row(fit, k, data):
    predict, rows = fit(data[0], k), list(data[1].iter_slices(1))
    return lambda: np.concatenate([predict(row) for row in rows])


def neighbours(description, make_data, *rivals, k=5, timed=fit_and_predict):
    """The first rival is the fastest."""
    entrants = {name: partial(timed, NEIGHBOURS[name], k) for name in ("betahat", *rivals)}
    return Job(description, make_data, entrants, same_numbers(1e-9), {rivals[0]: 2})


def classes(rows=20_000, width=20, curved=True, numeric=False):
    """Training rows, and as many new ones."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(2 * rows, width))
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
    is_number = predictions.dtype.kind == "f"
    return np.mean((predictions - truth) ** 2 if is_number else predictions != truth)


def our_svm(data, timed, **options):
    fit = partial(bh.svm, "y ~ .", data[0], scale=False, **options)
    return timed(fit, lambda model, table: model.predict(table), data[1])


def their_svm(library, data, timed, cost=1.0):
    module = import_module(f"{library}.svm")
    model = (module.SVR if data[0]["y"].dtype.is_float() else module.SVC)(C=cost, gamma="auto")

    def predict(model, table):
        return model.predict(arrays(table)[0])

    return timed(lambda: model.fit(*arrays(data[0])), predict, data[1])


def fitting(fit, predict, new):
    def call():
        model = fit()
        return Held(lambda: loss(predict(model, new[:4000]), new[:4000]))

    return call


def predicting(fit, predict, new):
    model = fit()
    return lambda: loss(predict(model, new), new)


def machine(description, make_data, timed=fitting, **options):
    entrants = {
        "betahat": partial(our_svm, timed=timed, **options),
        "intelex": partial(their_svm, "sklearnex", timed=timed, **options),
        "libsvm": partial(their_svm, "sklearn", timed=timed, **options),
    }
    return Job(description, make_data, entrants, loss_within(0.01), {"intelex": 2})


def our_probabilities(data):
    return lambda: loss(bh.svm("y ~ .", data[0], scale=False).predict(data[1], "response"), data[1])


def their_probabilities(library, data):
    model = import_module(f"{library}.svm").SVC(gamma="auto", probability=True, random_state=0)
    return lambda: loss(
        model.fit(*arrays(data[0])).predict_proba(arrays(data[1])[0])[:, 1], data[1]
    )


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


FEW = partial(points, 200_000, 4, 20_000)

JOBS = {
    "knn-few": neighbours(
        "kNN, fit and predict; 200,000 x 4, 20,000 queries", FEW, "pykdtree", "scipy"
    ),
    "knn-large-k": neighbours("the same with k = 200", FEW, "pykdtree", "scipy", k=200),
    "knn-2": neighbours(
        "kNN, k = 15; 200,000 x 2, 50,000 queries",
        partial(points, 200_000, 2, 50_000),
        "pykdtree",
        "scipy",
        k=15,
    ),
    "knn-8": neighbours(
        "kNN; 100,000 x 8, 10,000 queries",
        partial(points, 100_000, 8, 10_000),
        "pykdtree",
        "intelex",
    ),
    "knn-16": neighbours(
        "kNN; 100,000 x 16, 10,000 queries",
        partial(points, 100_000, 16, 10_000),
        "intelex",
        "scikit-learn",
    ),
    "knn-many": neighbours(
        "kNN; 50,000 x 32, 10,000 queries",
        partial(points, 50_000, 32, 10_000),
        "intelex",
        "scikit-learn",
    ),
    "knn-factors": neighbours(
        "kNN; 50,000 x 4 and three factors, 10,000 queries", with_factors, "intelex", "pykdtree"
    ),
    "knn-small": neighbours(
        "kNN; 400 x 13, 100 queries",
        partial(points, 400, 13, 100),
        "pykdtree",
        "intelex",
        "scikit-learn",
    ),
    "knn-row": neighbours(
        "100 queries, one call each; 200,000 x 4",
        partial(points, 200_000, 4, 100),
        "pykdtree",
        "scikit-learn",
        timed=row_by_row,
    ),
    "svm": machine("radial SVM; 20,000 x 20", classes),
    "svm-predict": machine("its prediction of 20,000 rows", classes, predicting),
    "svm-cost": machine("radial SVM, cost 100; 10,000 x 20", partial(classes, 10_000), cost=100.0),
    "svm-letters": machine("radial SVM, 26 classes; 16,000 x 16", letters),
    "svm-narrow": machine("radial SVM; 20,000 x 4", partial(classes, width=4)),
    "svm-60": machine("radial SVM; 10,000 x 60", partial(classes, 10_000, 60)),
    "svm-wide": machine("radial SVM; 6,000 x 500", partial(classes, 6000, 500)),
    "svm-wide-predict": machine(
        "its prediction of 6,000 rows", partial(classes, 6000, 500), predicting
    ),
    "svm-levels": machine("radial SVM; 10,000 x 5 and a factor of 500 levels", with_towns),
    "svm-regression": machine("radial regression; 20,000 x 20", partial(classes, numeric=True)),
    "svm-probabilities": Job(
        "radial SVM, fit and probabilities; 10,000 x 20",
        partial(classes, 10_000),
        {
            "betahat": our_probabilities,
            "intelex": partial(their_probabilities, "sklearnex"),
            "libsvm": partial(their_probabilities, "sklearn"),
        },
        loss_within(0.01),
        {"intelex": 2},
    ),
    "svm-small": machine("radial SVM; 500 x 13", partial(classes, 500, 13)),
    "svm-linear": linear("linear SVM, hinge loss; 20,000 x 20"),
    "svm-linear-tall": linear("linear SVM; 500,000 x 20", rows=500_000),
    "svm-linear-small": linear("linear SVM; 500 x 13", rows=500, width=13),
    "svm-linear-wide": linear("linear SVM; 10,000 x 300", rows=10_000, width=300),
}
