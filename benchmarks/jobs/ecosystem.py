"""The scikit-learn wrapper, against scikit-learn's own estimators on the same array."""

from functools import partial

import numpy as np

import betahat as bh
from benchmarks.harness import Job, same_numbers


def rows():
    stream = np.random.default_rng(0)
    x = stream.normal(size=(500_000, 20))
    return x, x.sum(axis=1) + stream.normal(size=len(x))


def wrapped():
    from betahat.sklearn import Regressor

    return Regressor(bh.LM("y ~ ."))


def own():
    from sklearn.linear_model import LinearRegression

    return LinearRegression()


def fitting(make, data):
    estimator = make()
    return lambda: estimator.fit(*data).predict(data[0][:50])


def predicting(make, data):
    return partial(make().fit(*data).predict, data[0])


JOBS = {
    f"sklearn-{name}": Job(
        f"{name} of a wrapped LM; a C-ordered array of 500,000 x 20",
        rows,
        {"betahat": partial(call, wrapped), "scikit-learn": partial(call, own)},
        same_numbers(1e-9),
        {"scikit-learn": 2},
    )
    for name, call in {"fit": fitting, "predict": predicting}.items()
}
