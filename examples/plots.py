"""Draw a page of four plots into the current folder."""

import matplotlib.pyplot as plt

import betahat as bh

boston = bh.dataset("Boston")

# Every plot takes an ax, so they can share a page.
figure, axes = plt.subplots(2, 2, figsize=(12, 9), layout="constrained")
bh.lm("medv ~ poly(lstat, 3)", boston).plot("curve", axes[0, 0])
bh.cv_glmnet("medv ~ .", boston).plot("cv", axes[0, 1])
bh.svm("Species ~ Petal.Length + Petal.Width", bh.dataset("iris")).plot("boundary", axes[1, 0])
bh.pca(bh.dataset("USArrests")).plot("biplot", axes[1, 1], labels=10)
figure.savefig("gallery.png")
print("Wrote gallery.png.")
