"""Linkage on four points, then two clusterings of cancer cell lines."""

import betahat as bh

distances = [
    [0.0, 0.3, 0.4, 0.7],
    [0.3, 0.0, 0.5, 0.8],
    [0.4, 0.5, 0.0, 0.45],
    [0.7, 0.8, 0.45, 0.0],
]
for method in ("complete", "single", "average"):
    tree = bh.hclust(distances, method)
    print(f"{method:<9} merges at {tree.heights.round(2)}; two clusters: {tree.cut(2)}")

genes = bh.dataset("NCI60")
by_linkage = bh.hclust(genes, "complete", scale=True).cut(4)
print("\nCancer types against complete linkage")
print(bh.compare_clusters(genes["labs"], by_linkage))

by_means = bh.kmeans(genes, 4, scale=True)
print(f"\nk-means: sizes {by_means.sizes}, within sum of squares {by_means.total_within_ss:.1f}")
print(bh.compare_clusters(by_means, by_linkage))

print("\nThe silhouettes are narrow for every k, so the clusters are weak:")
print(bh.choose_k(genes, range(2, 8), scale=True))
