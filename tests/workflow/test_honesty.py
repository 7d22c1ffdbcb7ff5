"""With nothing to learn, no procedure may seem to learn. The leaks are shown to be real."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.core import folds as dealing


def noise(rows, width, seed):
    stream = np.random.default_rng(seed)
    table = pl.DataFrame(stream.normal(size=(rows, width)), [f"x{j}" for j in range(width)])
    return table.with_columns(y=stream.normal(size=rows))


def test_selection_on_noise():
    selector = bh.Forward("y ~ .", max_steps=5, folds=2)
    honest, leaky = [], []
    for seed in range(4):
        data = noise(60, 400, seed)
        lasso = bh.Glmnet("y ~ .", lambdas=[0.22])
        for chooser in (lasso, selector):
            spec = bh.Pipeline(bh.Select(chooser), bh.LM("y ~ ."))
            honest.append(bh.cv(spec, data, folds=5).scores["r_squared"])
        chosen = " + ".join(lasso.fit(data).selected_terms)
        leaky.append(bh.cv(bh.LM(f"y ~ {chosen}"), data, folds=5).scores["r_squared"])
    assert np.mean(honest) < 0.02
    assert np.mean(leaky) > 0.3


def test_tuning_on_noise():
    grid = {"formula": [f"y ~ x{j}" for j in range(20)], "k": [1, 3, 7]}
    spec = bh.Tuned(bh.KNN("y ~ ."), grid, folds=2, metric="accuracy")
    honest, flattered = [], []
    for seed in range(6):
        data = noise(80, 20, seed).with_columns(y=np.arange(80) % 2 == 0)
        honest.append(bh.cv(spec, data, folds=3).scores["accuracy"])
        flattered.append(spec.fit(data).scores.max())
    assert abs(np.mean(honest) - 0.5) < 0.05
    assert np.mean(flattered) > 0.6


def test_imputation_on_noise():
    honest, leaky = [], []
    for seed in range(3):
        data = noise(200, 6, seed)
        gaps = np.random.default_rng(seed).random((6, 200)) < 0.7
        data = data.with_columns(
            pl.when(pl.Series(~gaps[j])).then(f"x{j}").alias(f"x{j}") for j in range(6)
        )
        model = bh.Forest("y ~ .", trees=40)
        spec = bh.Pipeline(bh.Impute("forest", trees=20), model)
        honest.append(bh.cv(spec, data, folds=3).scores["r_squared"])
        leaky.append(bh.cv(model, bh.impute(data, trees=20), folds=3).scores["r_squared"])
    assert np.mean(honest) < 0.02
    assert np.mean(leaky) > 0.15


def test_compare_on_noise():
    assert "No model is clearly better" in str(bh.compare("y ~ .", noise(120, 5, 0), folds=5))


def test_the_corrected_score_of_the_best_of_many_is_at_chance():
    specs = {f"x{j}": bh.KNN(f"y ~ x{j}", k=3) for j in range(12)}
    own, corrected = [], []
    for seed in range(12):
        data = noise(60, 12, seed).with_columns(y=np.arange(60) % 2 == 0)
        result = bh.compare(specs, data, folds=6, metric="accuracy")
        own.append(result.table["accuracy"][0])
        corrected.append(result.corrected_scores["accuracy"])
    assert np.mean(own) > 0.6
    assert abs(np.mean(corrected) - 0.5) < 0.05
    assert all(np.less_equal(corrected, own))


@pytest.mark.parametrize("options", [{}, {"folds": "loo"}, {"repeats": 2}, {"time": "x3"}])
def test_a_clear_winner_needs_no_correction(options):
    data = noise(200, 4, 0).with_columns(pl.col("y") + 2 * pl.col("x0"))
    result = bh.compare({"a": bh.LM("y ~ x0"), "b": bh.LM("y ~ x1")}, data, **options)
    assert result.corrected_scores == result.validations["a"].scores
    assert f"estimate of its rmse is {result.table['rmse'][0]:.4g}" in str(result)


def test_compare_keeps_copied_rows_together():
    once = bh.dataset("Boston").with_columns(medv=noise(506, 1, 0)["y"])
    copied = pl.concat([once, once.sample(300, seed=1)])
    specs = {"knn": bh.Tuned(bh.KNN("medv ~ ."), {"k": [1, 50]})}
    result = bh.compare(specs, copied, folds=3)
    assert "300 of 806 rows are copies" in str(result)
    assert result.table["r_squared"][0] < 0.02
    assert result.best.best_params == {"k": 50}
    assert len(result.best.predict(once)) == 506
    # Coarse columns repeat by chance, and such rows are as new as any.
    assert not bh.compare({"t": bh.Tree("class ~ . - ID")}, bh.dataset("biopsy"), 2).preparation


SUBJECTS = noise(100, 4, 0).with_columns(subject=np.arange(100))[np.arange(100).repeat(4)]
# A subject's rows differ a little, so that only their groups can keep them together.
SUBJECTS = SUBJECTS.with_columns(pl.col("x0") + noise(400, 1, 1)["y"] / 1e3)


def test_grouped_folds_remove_the_gain_from_duplicated_subjects():
    spec = bh.KNN("y ~ . - subject", k=1)
    assert bh.cv(spec, SUBJECTS).scores["r_squared"] > 0.95
    assert bh.cv(spec, SUBJECTS, groups="subject").scores["r_squared"] < 0


def test_groups_reach_tuning_and_the_bootstrap():
    spec = bh.Tuned(bh.KNN("y ~ . - subject"), {"k": [1, 100]})
    assert set(bh.cv(spec, SUBJECTS, folds=3).chosen["k"]) == {1}
    assert set(bh.cv(spec, SUBJECTS, folds=3, groups="subject").chosen["k"]) == {100}
    assert bh.bootstrap(spec, SUBJECTS, 5, groups="subject").scores["r_squared"] > -0.3
    # A resample repeats rows, which must not teach the tuning to memorise them.
    assert (
        bh.bootstrap(spec, noise(300, 4, 1).with_columns(subject=1), 5).scores["r_squared"] > -0.2
    )


@pytest.mark.parametrize("role", ["groups", "time"])
@pytest.mark.parametrize(
    "spec",
    [
        bh.CVGlmnet("y ~ x0 + x1", folds=3),
        bh.Boost("y ~ x0 + x1"),
        bh.Tree("y ~ x0 + x1", cp="cv"),
        bh.Forward("y ~ x0 + x1"),
        bh.SVM("y > 0 ~ x0 + x1"),
        bh.Cutoff(bh.KNN("y > 0 ~ x0 + x1")),
        bh.Pipeline(bh.Scale(), bh.PCA(), bh.Select(bh.CVGlmnet("y ~ .")), bh.LM("y ~ x0 + x1")),
    ],
    ids=lambda spec: type(spec).__name__,
)
def test_roles_reach_every_inner_loop(spec, role, monkeypatch):
    asked, role_codes = [], dealing.role_codes

    def spy(table, name, role):
        asked.append((table.resampled, name, role))
        return role_codes(table, name, role)

    monkeypatch.setattr(dealing, "role_codes", spy)
    bh.cv(spec, SUBJECTS, folds=2, **{role: "subject"})
    assert asked.count((True, "subject", role)) >= 2


def test_repeats_do_not_make_an_ensemble_of_the_curve():
    x = np.random.default_rng(0).normal(size=(3, 300))
    data = {"a": x[0], "b": x[1], "y": x.sum(axis=0) > 0}
    spec = bh.Tree("y ~ .", cp=0, min_leaf=1)
    once, often = bh.cv(spec, data), bh.cv(spec, data, repeats=5)
    assert often.roc().auc == pytest.approx(once.scores["auc"])
    assert often.calibration().brier == pytest.approx(once.scores["brier"])


@pytest.mark.parametrize("roles", [{}, {"groups": "id"}, {"groups": "id", "time": "t"}])
def test_no_default_model_sees_the_response_that_it_predicts(roles):
    stream = np.random.default_rng(0)
    x, noise = stream.normal(size=(2, 120))
    gappy = np.where(stream.random(120) < 0.1, np.nan, noise)
    data = {"id": np.repeat(range(30), 4), "t": np.tile(range(4), 30), "x": x, "z": gappy}
    before = bh.compare("y ~ x + z", data | {"y": x + noise}, folds=3, **roles)
    held = before.validations["null"].folds == 1
    after = bh.compare("y ~ x + z", data | {"y": np.where(held, -5, x + noise)}, folds=3, **roles)
    assert len(before.validations) >= 10 and "stack" in before.validations
    for name, run in before.validations.items():
        assert after.validations[name].predictions[held] == pytest.approx(run.predictions[held])
