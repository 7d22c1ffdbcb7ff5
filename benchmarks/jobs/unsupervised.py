"""PCA, factor analysis and k-means. Rivals get the pandas frame or array that suits them."""

from functools import partial
from importlib import import_module

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, loss_within, same_numbers


def blobs(rows, columns, groups=20, spread=1.0):
    """Overlapping groups; with no spread, pure noise."""
    stream = np.random.default_rng(0)
    means = stream.normal(0, spread, (groups, columns))
    x = means[stream.integers(groups, size=rows)] + stream.normal(size=(rows, columns))
    return pl.DataFrame(x, [f"x{j}" for j in range(columns)])


def first_scores(scores):
    return np.abs(scores[:50, :3])


def our_pca(table):
    return lambda: first_scores(bh.pca(table, scale=False).scores)


def sklearn_pca(table, package="sklearn"):
    model, x = import_module(f"{package}.decomposition").PCA(), table.to_numpy()
    return lambda: first_scores(np.asarray(model.fit_transform(x)))


def pca_job(rows, columns):
    entrants = {"betahat": our_pca, "scikit-learn": sklearn_pca}
    # On the wide table it had not finished after a minute.
    if rows > columns:
        entrants["intelex"] = partial(sklearn_pca, package="sklearnex")
    description = f"PCA with scores; {rows:,} x {columns:,}"
    targets = dict.fromkeys(list(entrants)[1:], 2)
    return Job(description, partial(blobs, rows, columns), entrants, same_numbers(1e-2), targets)


def unexplained(table, scores_of):
    total = table.to_numpy().var(axis=0).sum()
    return lambda: total - scores_of().var(axis=0).sum()


def our_few(table):
    return unexplained(table, lambda: bh.pca(table, scale=False, components=5).scores)


def arpack_few(table):
    """scikit-learn's default for a few components is approximate, and ours is exact."""
    from sklearn.decomposition import PCA

    return unexplained(
        table, partial(PCA(5, svd_solver="arpack", random_state=0).fit_transform, table.to_numpy())
    )


def pca_job_from(kind, convert):
    """Both entrants get the same object."""

    def theirs(table):
        from sklearn.decomposition import PCA

        x = convert(table)
        return lambda: first_scores(PCA().fit_transform(x))

    description = f"PCA with scores; 500,000 x 50 in {kind}"
    data = partial(blobs, 500_000, 50)
    return against_sklearn(description, data, lambda table: our_pca(convert(table)), theirs)


def our_transform(table):
    fit = bh.pca(table, scale=False)
    return lambda: first_scores(fit.transform(table))


def sklearn_transform(table):
    from sklearn.decomposition import PCA

    x = np.asarray(table)
    model = PCA().fit(x)
    return lambda: first_scores(model.transform(x))


def our_kmeans(k, same_start, table):
    centers = table[:k].to_numpy() if same_start else None
    return lambda: bh.kmeans(table, k, centers=centers).total_within_ss


def sklearn_kmeans(k, same_start, table):
    from sklearn.cluster import KMeans

    x = table.to_numpy(order="c")
    model = KMeans(k, init=x[:k], n_init=1) if same_start else KMeans(k, n_init=10, random_state=0)
    return lambda: model.fit(x).inertia_


def r_kmeans(k, table):
    return in_r({"d": table}, "", f"kmeans(d, {k}, 100, 10)", "result$tot.withinss", repeats=20)


def kmeans_job(description, data, k, same_start=True, **others):
    entrants = {
        "betahat": partial(our_kmeans, k, same_start),
        "scikit-learn": partial(sklearn_kmeans, k, same_start),
        **others,
    }
    agree = loss_within(1e-9 if same_start else 1e-3)
    return Job(description, data, entrants, agree, {"scikit-learn": 2})


def our_predict(table):
    fit = bh.kmeans(table[:6000], centers=table[:32])
    return lambda: fit.predict(table)


def sklearn_predict(table):
    from sklearn.cluster import KMeans

    x = table.to_numpy(order="c")
    model = KMeans(32, init=x[:32], n_init=1, tol=0).fit(x[:6000])
    return lambda: model.predict(x)


def with_gaps(rows, columns):
    x = blobs(rows, columns).to_numpy(writable=True)
    x[np.random.default_rng(1).random(x.shape) < 0.01] = np.nan
    return pl.DataFrame(x, nan_to_null=True)


def sklearn_complete_rows(table):
    from sklearn.decomposition import PCA

    return lambda: first_scores(PCA().fit_transform(table.drop_nulls().to_numpy()))


def few_job(rows, columns, spread=1.0):
    return Job(
        f"PCA with scores; {rows:,} x {columns:,}{'' if spread else ' of noise'}, 5 components",
        partial(blobs, rows, columns, spread=spread),
        {"betahat": our_few, "ARPACK": arpack_few},
        loss_within(1e-9),
        {"ARPACK": 2},
    )


def factors_job(description, data, factors, repeats=1):
    def theirs(table):
        call = f"factanal(d, {factors}, scores = 'regression')"
        return in_r({"d": table}, "", call, "result$STATISTIC", repeats)

    def ours(table):
        return lambda: ((fit := bh.factor_analysis(table, factors)).scores, fit.statistic)[1]

    description = f"{factors} factors, with scores; {description}"
    return Job(description, data, {"betahat": ours, "R": theirs}, loss_within(1e-6), {"R": 2})


def our_choice(table):
    return lambda: bh.choose_k(table, range(2, 11)).total_within_ss.sum()


def sklearn_choice(table):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    x = table.to_numpy(order="c")

    def loss(k):
        model = KMeans(k, n_init=10, random_state=0).fit(x)
        silhouette_score(x, model.labels_, sample_size=5_000, random_state=0)
        return model.inertia_

    return lambda: sum(map(loss, range(2, 11)))


def choice_job(description, data):
    entrants = {"betahat": our_choice, "scikit-learn": sklearn_choice}
    description = f"k-means and silhouettes for k = 2 to 10; {description}"
    return Job(description, data, entrants, loss_within(1e-3), {"scikit-learn": 2})


def against_sklearn(description, data, ours, theirs):
    entrants = {"betahat": ours, "scikit-learn": theirs}
    return Job(description, data, entrants, same_numbers(1e-7), {"scikit-learn": 2})


TALL = partial(blobs, 500_000, 16)
JOBS = {
    "pca-tall": pca_job(500_000, 50),
    "pca-narrow": pca_job(1_000_000, 10),
    "pca-200": pca_job(50_000, 200),
    "pca-array": pca_job_from("a C-ordered array", partial(pl.DataFrame.to_numpy, order="c")),
    "pca-wide": pca_job(200, 20_000),
    "pca-square-all": pca_job(1_000, 1_000),
    "pca-few": few_job(5_000, 1_000),
    "pca-square": few_job(4_000, 4_000),
    "pca-square-noise": few_job(4_000, 4_000, spread=0),
    "pca-drop": against_sklearn(
        "PCA with scores of the complete rows; 200,000 x 50, 1% missing",
        partial(with_gaps, 200_000, 50),
        our_pca,
        sklearn_complete_rows,
    ),
    "pca-transform": against_sklearn(
        "PCA scores of new rows; 500,000 x 50",
        partial(blobs, 500_000, 50),
        our_transform,
        sklearn_transform,
    ),
    "kmeans": kmeans_job("k-means, k = 32, same start; 500,000 x 16 in 20 groups", TALL, 32),
    "kmeans-noise": kmeans_job("the same on pure noise", partial(TALL, spread=0), 32),
    "kmeans-few": kmeans_job("k = 4, same start; 1M x 3", partial(blobs, 10**6, 3), 4),
    "kmeans-wide": kmeans_job("k = 30, same start; 20,000 x 300", partial(blobs, 20_000, 300), 30),
    "kmeans-many": kmeans_job(
        "k = 1,000, same start; 50,000 x 32", partial(blobs, 50_000, 32), 1_000
    ),
    "kmeans-starts": kmeans_job(
        "k = 10, 10 starts; 100,000 x 8", partial(blobs, 100_000, 8), 10, False
    ),
    "kmeans-small": kmeans_job(
        "k = 3, 10 starts; iris",
        lambda: bh.dataset("iris")[:, :4],
        3,
        False,
        R=partial(r_kmeans, 3),
    ),
    "kmeans-predict": against_sklearn(
        "nearest of 32 centres; 500,000 x 16", TALL, our_predict, sklearn_predict
    ),
    "choose-k": choice_job("20,000 x 10", partial(blobs, 20_000, 10)),
    "factors-small": factors_job("Boston", partial(bh.dataset, "Boston"), 3, repeats=20),
    "factors-tall": factors_job("100,000 x 30", partial(blobs, 100_000, 30, 6), 5),
}
