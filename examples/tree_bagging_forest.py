"""One tree, then many on bootstrap samples, then many that are kept from being alike."""

import betahat as bh

boston = bh.dataset("Boston")
specs = {
    "unpruned tree": bh.Tree("medv ~ .", min_leaf=1, cp=0),
    "pruned tree": bh.Tree("medv ~ .", cp="cv"),
    "bagging": bh.Forest("medv ~ .", mtry="all", trees=300),
    "forest": bh.Forest("medv ~ .", trees=300),
}
print("Root mean squared error, on the training rows and under cross-validation:")
for name, spec in specs.items():
    training = (spec.fit(boston).augment()["resid"] ** 2).mean() ** 0.5
    print(f"  {name:<14} {training:5.2f} {bh.cv(spec, boston).scores['rmse']:5.2f}")

forest = bh.forest("medv ~ .", boston)
print("\nOut-of-bag mean squared error on the same bootstraps, by the predictors tried:")
for mtry in (1, 2, 4, 7, 13):
    print(f"  {mtry:>2} {forest.update(mtry=mtry, samples=forest.samples).oob_error:6.2f}")

print("\nWhat the forest relies on:")
for term, rise in forest.importance().head(4).iter_rows():
    print(f"  shuffling {term} adds {rise:.1f} to a tree's squared error")
