"""Distances, linkage and silhouettes. Rivals get the array that suits them."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers
from benchmarks.jobs.unsupervised import blobs, with_gaps

_SCIPY_NAMES = {"manhattan": "cityblock"}


def race(description, data, ours, rival, theirs, agree=None):
    entrants = {"betahat": ours, rival: theirs}
    return Job(description, data, entrants, agree or same_numbers(1e-9), {rival: 2})


def as_array(data):
    return data.to_numpy(order="c") if isinstance(data, pl.DataFrame) else data


def condensed(rows):
    from scipy.spatial.distance import pdist

    return pdist(as_array(blobs(rows, 10)))


def ratings(rows):
    """Four answers from 1 to 5, so that almost every distance is tied."""
    return pl.DataFrame(np.random.default_rng(0).integers(1, 6, (rows, 4)).astype(float))


def mixed(rows):
    stream = np.random.default_rng(0)
    factors = {f"g{j}": stream.choice(list("abcdefgh"), rows) for j in range(5)}
    return with_gaps(rows, 10).with_columns(**factors)


def linkage_job(method, description, data, agree=None):
    def theirs(data):
        import fastcluster

        x = as_array(data)
        by_points = x.ndim == 2 and method in ("ward", "single")
        link = fastcluster.linkage_vector if by_points else fastcluster.linkage
        return lambda: link(x, method)[:, 2]

    def ours(data):
        return lambda: bh.hclust(data, method).heights

    return race(f"{method} linkage; {description}", data, ours, "fastcluster", theirs, agree)


def same_repeats(ours, theirs):
    """Tied merges may come in any order, which changes the heights above zero."""
    counts = [np.count_nonzero(heights == 0) for heights in (ours, theirs)]
    return counts[0] == counts[1], f"{counts[0]:,} v {counts[1]:,} merges at zero"


def our_dist(metric, table):
    return lambda: bh.dist(table, metric).condensed[::997].copy()


def dist_job(metric, rows, columns):
    def theirs(table):
        from scipy.spatial.distance import pdist

        x = as_array(table)
        return lambda: pdist(x, _SCIPY_NAMES.get(metric, metric))[::997].copy()

    description, data = f"{metric} distances; {rows:,} x {columns:,}", partial(blobs, rows, columns)
    return race(description, data, partial(our_dist, metric), "SciPy", theirs)


def r_dist_job(metric, description, data, call):
    def theirs(table):
        return in_r({"d": table}, "", call, "result[seq(1, length(result), 997)]")

    return race(f"{metric} distances; {description}", data, partial(our_dist, metric), "R", theirs)


def silhouette_job(description, data):
    def ours(data):
        labels = np.arange(len(data)) % 8
        return lambda: bh.silhouette(data, labels).widths

    def theirs(data):
        from sklearn.metrics import silhouette_samples

        return partial(silhouette_samples, as_array(data), np.arange(len(data)) % 8)

    return race(f"silhouette widths; {description}", data, ours, "scikit-learn", theirs)


JOBS = {
    **{
        f"linkage-{method}": linkage_job(method, "15,000 x 10", partial(blobs, 15_000, 10))
        for method in ("complete", "average", "ward", "single")
    },
    **{
        f"linkage-given-{method}": linkage_job(
            method, "the condensed distances of 8,000 rows", partial(condensed, 8_000)
        )
        for method in ("average", "single")
    },
    **{
        f"linkage-ties-{method}": linkage_job(
            method, "8,000 x 4 ratings from 1 to 5", partial(ratings, 8_000), same_repeats
        )
        for method in ("complete", "ward")
    },
    "linkage-wide": linkage_job("average", "2,000 x 500", partial(blobs, 2_000, 500)),
    "linkage-small": linkage_job("average", "Boston", partial(bh.dataset, "Boston")),
    "dist": dist_job("euclidean", 15_000, 10),
    "dist-wide": dist_job("euclidean", 2_000, 500),
    "dist-manhattan": dist_job("manhattan", 5_000, 50),
    "dist-gower": r_dist_job(
        "gower",
        "3,000 rows of 10 numbers with gaps and 5 factors",
        partial(mixed, 3_000),
        "cluster::daisy(d, 'gower')",
    ),
    "silhouette": silhouette_job("10,000 x 10", partial(blobs, 10_000, 10)),
    "silhouette-wide": silhouette_job("4,000 x 500", partial(blobs, 4_000, 500)),
}
