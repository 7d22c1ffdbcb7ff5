"""The widest margin between two classes, the best single cut, and choosing k for kNN."""

import betahat as bh

points = {"x1": [1, 1, 2, 3, 3, 4], "x2": [1, 2, 1, 3, 4, 3], "side": list("aaabbb")}
hard = bh.svm("side ~ x1 + x2", points, kernel="linear", cost=1e10, scale=False)
intercept, first, second = hard.coef.values()
print(f"Hard margin: {intercept:.4f} + {first:.4f} x1 + {second:.4f} x2 = 0")
print(f"It is {hard.margin:.4f} wide on each side, and rests on rows {hard.support.tolist()}.\n")

biopsy = bh.dataset("biopsy").drop("ID").drop_nulls()
always_benign = (biopsy["class"] != "benign").sum()
cut = bh.threshold("class ~ V1", biopsy)
print(f"Calling every biopsy benign makes {always_benign} errors in {biopsy.height}.")
print(f"Calling it {cut.sides[1]} when {cut.term} > {cut.cut} makes {cut.errors}.\n")

print("With all nine scores, kNN's errors on its own rows flatter a small k:")
for k in (1, 5, 25, 125):
    spec = bh.KNN("class ~ .", k=k)
    own = (spec.fit(biopsy).predict() != biopsy["class"].to_numpy()).sum()
    left_out = bh.cv(spec, biopsy, folds="loo").scores["error"] * biopsy.height
    print(f"  k = {k:3}: {own:2} errors in training, {left_out:.0f} when each row is left out")
