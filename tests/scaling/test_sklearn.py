"""Specs as scikit-learn estimators, and its estimators as specs."""

import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import has_fit_parameter
from support import assert_close

import betahat as bh
from betahat.sklearn import Classifier, Estimator, Regressor

CARS = bh.dataset("Cars93").select("Price", "Horsepower", "Weight", "Type", "Origin")
X, PRICE, ORIGIN = CARS.drop("Price", "Origin"), CARS["Price"].to_numpy(), CARS["Origin"].to_numpy()
NUMBERS = X.drop("Type").to_numpy()
ALL = "y ~ ."


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        Regressor(bh.LM(ALL)),
        Regressor(bh.GLM(ALL, family="poisson")),
        Regressor(bh.Glmnet(ALL, lambdas=0.01)),
        Regressor(bh.Forest(ALL, trees=10)),
        Regressor(bh.Pipeline(bh.Impute(), bh.SVM(ALL))),
        Classifier(bh.GLM(ALL, family="binomial")),
        Classifier(bh.Glmnet(ALL, lambdas=0.01)),
        Classifier(bh.Multinom(ALL)),
        Classifier(bh.Null(ALL)),
        Classifier(bh.Tree(ALL)),
        Classifier(bh.KNN(ALL)),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    statuses = Counter(result["status"] for result in results)
    assert statuses["passed"] >= 50
    assert statuses["skipped"] <= 1


@pytest.mark.parametrize("convert", [lambda x: x, pl.DataFrame.to_pandas])
def test_a_frame_keeps_its_names_and_factors(convert):
    frame = convert(X.cast({"Type": pl.String}))
    formula = "log(Price) ~ poly(Weight, 2) + Type"
    fitted, expected = Regressor(bh.LM(formula)).fit(frame, PRICE), bh.lm(formula, CARS)
    assert fitted.model_.coef == expected.coef
    assert list(fitted.feature_names_in_) == X.columns
    assert_close(fitted.predict(frame), np.exp(expected.predict()))


def test_an_array_follows_the_order_of_training():
    by_array = Regressor(bh.LM("y ~ x1")).fit(NUMBERS, PRICE)
    by_frame = Regressor(bh.LM("y ~ Weight")).fit(X.drop("Type"), PRICE)
    with pytest.warns(UserWarning, match="feature names"):
        assert_close(by_frame.predict(NUMBERS), by_array.predict(X.drop("Type")))


def test_in_a_pipeline_and_cross_validation():
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), last), NUMBERS, PRICE)
        for last in (Regressor(bh.LM(ALL)), LinearRegression())
    )
    assert_close(ours, theirs)
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), last), NUMBERS, ORIGIN, scoring="roc_auc")
        for last in (
            Classifier(bh.GLM(ALL, family="binomial")),
            LogisticRegression(C=1e12, tol=1e-10),
        )
    )
    assert_close(ours, theirs)
    keep = make_column_transformer(
        ("passthrough", ["Weight", "Type"]), verbose_feature_names_out=False
    )
    steps = make_pipeline(keep.set_output(transform="polars"), Regressor(bh.LM(ALL)))
    assert_close(steps.fit(X, PRICE).predict(X), bh.lm("Price ~ Weight + Type", CARS).predict())


@pytest.mark.parametrize("name", ["k", "spec__k"])
def test_grid_search_sets_the_specs_options(name):
    data = np.random.default_rng(0).normal(size=(80, 3))
    options = {"cv": KFold(4), "error_score": "raise"}
    ours = GridSearchCV(Regressor(bh.KNN(ALL, scale=False)), {name: [1, 7]}, **options)
    theirs = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 7]}, **options)
    scores = [s.fit(data[:, 1:], data[:, 0]).cv_results_["mean_test_score"] for s in (ours, theirs)]
    assert_close(*scores)
    assert ours.best_estimator_.model_.spec.k == 7


def test_parameters():
    estimator = Regressor(bh.Pipeline(bh.Scale(), bh.KNN(ALL, k=3)))
    assert estimator.get_params()["k"] == 3
    assert clone(estimator.set_params(k=-1)).get_params()["k"] == -1
    with pytest.raises(bh.OptionError, match="k must be"):
        estimator.fit(NUMBERS, PRICE)
    with pytest.raises(bh.OptionError, match="no option 'kk'"):
        estimator.set_params(kk=1)
    formulas = {"formula": ["y ~ 1", "y ~ Horsepower"]}
    search = GridSearchCV(Regressor(bh.LM(ALL)), formulas).fit(X, PRICE)
    assert search.best_params_ == {"formula": "y ~ Horsepower"}


def test_sample_weight():
    weights = np.arange(len(PRICE)) % 4
    expected = LinearRegression().fit(NUMBERS, PRICE, weights).predict(NUMBERS)
    estimator = Regressor(bh.LM(ALL))
    assert_close(estimator.fit(NUMBERS, PRICE, sample_weight=weights).predict(NUMBERS), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_pipeline(estimator.set_fit_request(sample_weight=True))
        assert_close(steps.fit(NUMBERS, PRICE, sample_weight=weights).predict(NUMBERS), expected)
    with pytest.raises(bh.OptionError, match="KNN takes no weights"):
        Regressor(bh.KNN(ALL)).fit(NUMBERS, PRICE, sample_weight=weights)


def test_classes_are_in_scikit_learns_order():
    labels = np.where(ORIGIN == "USA", "a", "B")
    fitted = Classifier(bh.GLM("y ~ Weight", family="binomial")).fit(X, labels)
    expected = bh.glm("y ~ Weight", X.with_columns(y=labels), family="binomial")
    assert list(fitted.classes_) == ["B", "a"]
    assert_close(
        fitted.predict_proba(X), expected.predict(type="prob").select("B", "a").to_numpy(), 1e-6
    )
    assert list(fitted.predict(X)) == list(expected.predict(type="class"))


def test_a_feature_is_never_taken_for_the_response():
    with pytest.raises(bh.DataError, match="another column of that name"):
        Regressor(bh.LM("Weight ~ .")).fit(X, PRICE)
    assert "Price" not in Regressor(bh.LM("Price ~ .")).fit(CARS, PRICE).model_.blueprint.columns


def test_dropped_rows_are_reported():
    gappy = X.with_columns(X["Weight"].clone().scatter(4, None))
    with pytest.warns(bh.BetahatWarning, match="1 row dropped"):
        fitted = Classifier(bh.KNN(ALL)).fit(gappy, ORIGIN)
    with pytest.raises(bh.DataError, match="Row 5 of X"):
        fitted.predict(gappy)


def test_an_estimator_validates_as_the_same_model_does():
    formula = "Price ~ log(Weight) + Type"
    assert_close(
        bh.cv(Estimator(formula, LinearRegression()), CARS).predictions,
        bh.cv(bh.LM(formula), CARS).predictions,
    )
    fit = Estimator(formula, LinearRegression(), weights="Horsepower").fit(CARS)
    expected = bh.lm(formula, CARS, weights="Horsepower").tidy()[1:]
    assert fit.tidy()["term"].equals(expected["term"])
    assert_close(fit.tidy()["estimate"], expected["estimate"])
    assert "LinearRegression" in str(fit)
    assert len(fit.predict(CARS[:0])) == 0


def test_classifiers_in_compare():
    formula = "Origin ~ scale(Horsepower) + scale(Weight)"
    specs = {
        "glm": bh.GLM(formula, family="binomial"),
        "logistic": Estimator(formula, LogisticRegression(C=1e12, tol=1e-10)),
        "no probabilities": Estimator(formula, LinearSVC()),
    }
    errors = dict(bh.compare(specs, CARS, folds=5).table.select("model", "error").rows())
    assert errors.keys() == specs.keys()
    assert errors["glm"] == errors["logistic"]
    shares = [specs[name].fit(CARS).predict(type="prob") for name in ("glm", "logistic")]
    assert shares[0].columns == shares[1].columns
    assert_close(shares[0].to_numpy(), shares[1].to_numpy(), 1e-5)


def test_tuning_reaches_the_estimators_parameters():
    steps = make_pipeline(StandardScaler(), Ridge())
    spec = Estimator("Price ~ Horsepower + Weight", steps)
    fit = bh.Tuned(spec, {"ridge__alpha": [1e6, 0.1]}).fit(CARS)
    assert fit.best_params == {"ridge__alpha": 0.1}
    assert fit.best.estimator[-1].alpha == 0.1
    assert steps[-1].alpha == spec.estimator[-1].alpha == 1
    near = Estimator("Price ~ Weight", KNeighborsRegressor())
    assert near.with_options(estimator__weights="distance").estimator.weights == "distance"
    with pytest.raises(bh.OptionError, match="Did you mean 'ridge__alpha'"):
        bh.Tuned(spec, {"ridge__alpah": [1]})


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series([2, 1]),
        pl.Series([True, False]),
        pl.Series(["b", "A"]),
        pl.Series(["a", "B"], dtype=pl.Enum(["a", "B"])),
        pl.Series(["z", "a", "m"], dtype=pl.Enum(["z", "a", "m"])),
    ],
)
def test_a_classifier_is_given_the_labels(labels):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, len(labels), 200)
    table = pl.DataFrame({"x": codes + rng.normal(size=200), "y": labels.gather(codes)})
    logistic = LogisticRegression(class_weight={labels[0]: 5})
    fit = Estimator("factor(y) ~ x", logistic).fit(table)
    x = table[["x"]].to_numpy()
    logistic.fit(x, table["y"].to_list())
    order = [logistic.classes_.tolist().index(level) for level in fit.classes]
    assert fit.predict().tolist() == logistic.predict(x).tolist()
    assert_close(fit.predict(type="prob").to_numpy(), logistic.predict_proba(x)[:, order])
    link = fit.predict(type="link")
    favoured = link.argmax(axis=1) if link.ndim > 1 else (link > 0).astype(int)
    assert np.array(fit.classes)[favoured].tolist() == fit.predict().tolist()


def test_a_classifier_that_takes_only_codes_gets_them():
    class Counting(LogisticRegression):
        def fit(self, X, y):
            if set(y) != {0, 1}:
                raise ValueError("Invalid classes")
            return super().fit(X, y)

    formula = "Origin ~ scale(Weight)"
    found, expected = (Estimator(formula, e).fit(CARS) for e in (Counting(), LogisticRegression()))
    assert found.predict().tolist() == expected.predict().tolist()
    with pytest.raises(bh.DataError, match="class_weight"):
        Estimator(formula, LogisticRegression(class_weight={0: 1, 1: 9})).fit(CARS)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LinearRegression()),
        make_pipeline(StandardScaler(), make_pipeline(StandardScaler(), LinearRegression())),
        TransformedTargetRegressor(make_pipeline(StandardScaler(), LinearRegression())),
    ],
)
def test_weights_reach_the_last_step(estimator):
    fit = Estimator("Price ~ Weight", estimator, weights="Horsepower").fit(CARS)
    assert_close(fit.predict(), bh.lm("Price ~ Weight", CARS, weights="Horsepower").predict())


def test_weights_that_cannot_be_used_or_are_zero():
    near = make_pipeline(StandardScaler(), KNeighborsRegressor())
    with pytest.raises(bh.OptionError, match="KNeighborsRegressor takes no weights"):
        Estimator("Price ~ Weight", near, weights="Horsepower").fit(CARS)
    spec = Estimator("Price ~ Weight", make_pipeline(StandardScaler(), Ridge(50)), weights="w")
    table = CARS.with_columns(w=(pl.col("Weight") < 3000).cast(float))
    assert_close(spec.fit(table).predict(CARS), spec.fit(table.filter(w=1)).predict(CARS))


def test_an_estimator_predicts_a_new_level_as_the_average():
    fit = Estimator("Price ~ Weight + Type", LinearRegression()).fit(CARS)
    new = {"Weight": [3000], "Type": ["Truck"]}
    expected = bh.lm("Price ~ Weight + Type", CARS).predict(new, new_levels="average")
    with pytest.warns(bh.BetahatWarning, match="Truck"):
        assert_close(fit.predict(new), expected)
    assert np.isnan(fit.predict(new, new_levels="missing")).all()
    with pytest.raises(bh.DataError, match="Truck"):
        fit.predict(new, new_levels="error")


def test_an_estimator_is_seeded_and_pickles(tmp_path):
    spec = Estimator("Price ~ .", RandomForestRegressor(3))
    fit = pickle.loads(pickle.dumps(spec.fit(CARS)))
    np.testing.assert_array_equal(fit.predict(), spec.fit(CARS).predict())
    assert not np.array_equal(fit.predict(), spec.with_options(seed=1).fit(CARS).predict())
    with pytest.raises(bh.BetahatError, match="cannot store"):
        fit.save(tmp_path / "model.bh")


def test_what_is_no_predictor_or_does_not_suit():
    for wrong in (KMeans(), Ridge, "ridge"):
        with pytest.raises(bh.OptionError, match="regressor or classifier"):
            Estimator("Price ~ .", wrong)
    with pytest.raises(bh.DataError, match="numeric response"):
        Estimator("Origin ~ .", Ridge()).fit(CARS)
    with pytest.raises(bh.DataError, match=r"Ridge could not be fitted.*alpha"):
        Estimator("Price ~ .", Ridge(alpha=-1)).fit(CARS)


def test_the_core_imports_no_optional_library():
    script = """
import sys, betahat as bh
for name in bh.__all__:
    getattr(bh, name)
bh.cv(bh.LM("medv ~ ."), bh.dataset("Boston"))
print([name for name in ("sklearn", "distributed", "dask", "pandas") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


def test_the_signature_lists_weights_where_they_repeat_rows():
    linear, tree = Regressor(bh.LM(ALL)), Classifier(bh.Tree(ALL))
    assert has_fit_parameter(linear, "sample_weight")
    assert has_fit_parameter(Classifier(bh.Glmnet(ALL)), "sample_weight")
    assert has_fit_parameter(Regressor(bh.GLM(ALL, family="gamma")), "sample_weight")
    assert not has_fit_parameter(tree, "sample_weight")
    assert not has_fit_parameter(Regressor(bh.KNN(ALL)), "sample_weight")
    weights = np.arange(len(PRICE)) % 4
    targets = np.column_stack([PRICE, np.log(PRICE)])
    assert_close(
        MultiOutputRegressor(linear).fit(NUMBERS, targets, weights).predict(NUMBERS),
        LinearRegression().fit(NUMBERS, targets, weights).predict(NUMBERS),
    )
    expected = bh.tree(ALL, X.with_columns(y=ORIGIN, w=weights), weights="w")
    shares = expected.predict(X, type="prob").select("USA", "non-USA").to_numpy()
    assert_close(tree.fit(X, ORIGIN, weights).predict_proba(X), shares)


@pytest.mark.filterwarnings("ignore:No split was made")
def test_a_spec_can_list_weights_for_boosting():
    stump = Classifier(bh.Tree(ALL, max_depth=1, weights="sample_weight"))
    boosted = AdaBoostClassifier(stump, n_estimators=20, random_state=0).fit(NUMBERS, ORIGIN)
    assert boosted.score(NUMBERS, ORIGIN) > stump.fit(NUMBERS, ORIGIN).score(NUMBERS, ORIGIN)


def test_two_kinds_of_weights_are_refused():
    with pytest.raises(bh.OptionError, match="already takes its weights from 'Weight'"):
        Regressor(bh.LM(ALL, weights="Weight")).fit(X, PRICE, np.ones(len(PRICE)))


@pytest.mark.parametrize("response", ["I(y / Weight)", "abs(y - 20)"])
def test_a_response_that_cannot_be_undone_is_refused(response):
    with pytest.raises(bh.FormulaError, match="units of y"):
        Regressor(bh.LM(f"{response} ~ Horsepower")).fit(X, PRICE)


def test_a_long_array_is_predicted_in_blocks():
    rows = np.random.default_rng(0).normal(size=(70_000, 20))
    regressor = Regressor(bh.LM(ALL)).fit(rows[:99], rows[:99, 0] + rows[99:198, 1])
    assert_close(regressor.predict(rows), regressor.model_.predict(rows))
    rows[69_000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        regressor.predict(rows)


def test_decision_values_of_many_classes():
    iris = bh.dataset("iris")
    sepals, species = iris[:, 1:2].to_numpy(), iris["Species"].to_numpy()
    theirs = LogisticRegression(C=1e12, tol=1e-12).fit(sepals, species)
    ours = Classifier(bh.Multinom(ALL)).fit(sepals, species)
    assert_close(ours.decision_function(sepals), theirs.decision_function(sepals), atol=1e-4)
    assert not hasattr(Classifier(bh.SVM(ALL)).fit(sepals, species), "decision_function")
