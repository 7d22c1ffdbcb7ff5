"""What every spec promises, chosen by the capabilities that it declares."""

import dataclasses
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from contract.every_spec import NEW, SPECS, TRAIN, outputs

import betahat as bh
from betahat.core.catalog import models
from betahat.runtime.threads import thread_count


def with_gap(table, column, row):
    return table.with_columns(table[column].clone().scatter(row, None))


def test_every_exported_model_has_a_case():
    assert set(models()) <= {type(spec) for spec in SPECS.values()}


def test_spec_and_fit_are_immutable(spec, fit):
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.spec = None
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(spec, dataclasses.fields(spec)[0].name, None)
    assert fit.spec == spec
    assert fit.nobs == TRAIN.height


def test_unknown_option_is_refused(spec):
    with pytest.raises(bh.OptionError, match="nonsense"):
        spec.with_options(nonsense=1)


def test_prints_and_tabulates(fit):
    assert "Call:" in str(fit)
    assert "Call:" in str(fit.summary())
    assert fit._repr_html_().startswith("<")
    assert fit.tidy().height >= 1
    assert fit.glance().height == 1
    if fit.classes is not None and len(fit.classes) == 2:
        assert "Positive class: yes" in str(fit)


def test_prediction_types_agree(fit):
    can = fit.spec.capabilities
    if can.link:
        assert len(fit.predict(NEW, type="link")) == NEW.height
    if fit.classes is None:
        assert fit.predict(NEW).shape == (NEW.height,)
        with pytest.raises(bh.OptionError):
            fit.predict(NEW, type="prob")
        return
    labels = fit.predict(NEW, type="class")
    assert set(labels) <= set(fit.classes)
    if can.probabilities:
        shares = fit.predict(NEW, type="prob")
        assert tuple(shares.columns) == fit.classes
        np.testing.assert_allclose(shares.to_numpy().sum(axis=1), 1)
        if not can.own_decision:
            assert list(labels) == [fit.classes[at] for at in shares.to_numpy().argmax(axis=1)]
        if len(fit.classes) == 2:
            np.testing.assert_array_equal(fit.predict(NEW, type="response"), shares["yes"])


def test_a_prediction_depends_on_its_own_row_alone(fit):
    whole = outputs(fit, NEW)
    shuffled = NEW.reverse().select("g", "x2", "x1")
    np.testing.assert_allclose(outputs(fit, shuffled), whole[::-1], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(outputs(fit, NEW[7:8]), whole[7:8], rtol=1e-9, atol=1e-12)
    assert len(outputs(fit, NEW[:0])) == 0


def test_missing_predictor_keeps_its_place(fit):
    predictions = outputs(fit, with_gap(NEW, "x1", 3))
    missing = np.isnan(predictions.reshape(NEW.height, -1)).any(axis=1)
    assert list(np.flatnonzero(missing)) == ([] if fit.spec.capabilities.missing else [3])


def test_incomplete_training_rows_are_kept_or_reported(spec, fit):
    response = fit.blueprint.response.columns[0]
    refit = spec.fit(with_gap(with_gap(TRAIN, "x1", 3), response, 5))
    lost = 0 if isinstance(spec, bh.MultipleImputation) else 1 if spec.capabilities.missing else 2
    assert refit.nobs == TRAIN.height - lost
    assert f"{fit.blueprint.response.name} (1)" in str(refit)
    assert len(refit.predict()) == len(refit.augment()) == TRAIN.height


def test_a_level_seen_only_in_dropped_rows_does_not_stop_prediction(spec, fit):
    rare = TRAIN.with_columns(TRAIN["g"].clone().scatter(3, "yew"))
    refit = spec.fit(with_gap(rare, fit.blueprint.response.columns[0], 3))
    assert len(refit.predict()) == len(refit.augment()) == TRAIN.height
    incomplete = with_gap(rare, "x1", 3)
    assert len(spec.fit(incomplete).predict(incomplete)) == TRAIN.height


def test_a_new_level_follows_the_rule(fit):
    if "g" not in fit.blueprint.columns:
        assert len(fit.predict(NEW.drop("g"))) == NEW.height
        return
    new = NEW.with_columns(g=pl.lit("yew"))
    if "random" in fit.spec.capabilities.parts:
        np.testing.assert_allclose(fit.predict(new), fit.predict(NEW, random=False))
        return
    with pytest.raises(bh.DataError, match=r"'(g|factor\(g\))'.*'yew'.*new_levels="):
        fit.predict(new, new_levels=None if fit.usual_new_levels == "error" else "error")
    with pytest.warns(bh.BetahatWarning, match=rf"g\)?' in {NEW.height} rows \('yew'\)") as caught:
        rows = fit.with_new_levels("average").augment(new)
    assert len(caught) == 1
    assert not rows["fitted"].is_null().any()
    assert fit.augment(new, new_levels="missing")["fitted"].is_null().all()


def test_frame_type_does_not_matter(spec, fit):
    frame = TRAIN.to_pandas().set_axis(range(TRAIN.height, 0, -1))
    frame["three"] = frame["three"].cat.as_unordered()
    refit = spec.fit(frame)
    frame.iloc[:, 0] = 0.0
    np.testing.assert_array_equal(outputs(refit, NEW.to_arrow()), outputs(fit, NEW))
    np.testing.assert_array_equal(outputs(refit, None), outputs(fit, None))
    assert refit.augment().index.equals(frame.index)


def test_thread_count_does_not_matter(spec, fit):
    before = thread_count()
    try:
        for threads in (1, 3):
            bh.set_threads(threads)
            np.testing.assert_array_equal(outputs(spec.fit(TRAIN), NEW), outputs(fit, NEW))
    finally:
        bh.set_threads(before)


def test_saved_fit_opens_whole(fit, tmp_path):
    fit.save(tmp_path / "model.bh")
    loaded = bh.load(tmp_path / "model.bh")
    np.testing.assert_array_equal(outputs(loaded, NEW), outputs(fit, NEW))
    assert loaded.spec == fit.spec
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.tidy().equals(fit.tidy())
    assert loaded.glance().equals(fit.glance())
    with pytest.raises(bh.DataError, match="data="):
        loaded.predict()


def test_saved_fit_holds_no_training_rows(fit, tmp_path):
    fit.save(tmp_path / "model.bh")
    with zipfile.ZipFile(tmp_path / "model.bh") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    # Value by value, since a model may store its rows in any order or layout.
    found = np.mean([value.tobytes() in content for value in TRAIN["x1", "x2"].to_numpy().ravel()])
    assert fit.spec.capabilities.keeps_rows or found < 0.05
    assert found == 1 or not isinstance(fit.spec, bh.KNN)


def test_pickles(spec, fit):
    assert pickle.loads(pickle.dumps(spec)) == spec
    np.testing.assert_array_equal(outputs(pickle.loads(pickle.dumps(fit)), NEW), outputs(fit, NEW))


def test_cross_validates_and_beats_the_baseline(spec):
    result = bh.compare({"model": spec, "null": bh.Null(spec.formula)}, TRAIN, folds=3)
    assert np.isfinite(result.table[result.metric].to_numpy()).all()
    assert result.table["model"][0] == "model"


def test_rare_level_does_not_stop_validation(spec):
    rare = TRAIN.with_columns(TRAIN["g"].clone().scatter(0, "yew"))
    assert all(np.isfinite(list(bh.cv(spec, rare, folds=3).scores.values())))


def test_undeclared_offset_is_refused(spec):
    with_offset = spec.with_options(formula=spec.formula.replace("~", "~ offset(x2) +", 1))
    if spec.capabilities.offset:
        assert with_offset.fit(TRAIN).nobs == TRAIN.height
    else:
        with pytest.raises(bh.FormulaError, match="offset"):
            with_offset.fit(TRAIN)


def test_an_array_wider_than_the_fitted_one_is_refused(tmp_path):
    array = np.random.default_rng(0).normal(size=(40, 4))
    bh.lm("x2 ~ .", array[:, :3]).save(tmp_path / "model.bh")
    fit = bh.load(tmp_path / "model.bh")
    np.testing.assert_array_equal(fit.predict(array[:, :2]), fit.predict(array[:, :3]))
    with pytest.raises(bh.DataError, match=r"4 columns.*array of 3"):
        fit.predict(array)


@pytest.mark.parametrize("model", [bh.tree, bh.forest, bh.boost])
def test_a_factor_of_one_level_stops_no_tree(model):
    fit = model("y ~ x1 + only", TRAIN.with_columns(only=pl.lit("a")))
    importance = dict(fit.importance(method="gain")["term", "importance"].rows())
    assert importance["x1"] > importance["only"] == 0


def test_plain_numbers_do_not_stand_for_dates(spec, tmp_path):
    if "x1" not in spec.fit(TRAIN).blueprint.columns:
        pytest.skip("it reads no predictor")
    days = (pl.col("x1") * 100 + 19_000).cast(pl.Int32)
    spec.fit(TRAIN.with_columns(days.cast(pl.Date))).save(tmp_path / "model.bh")
    fit = bh.load(tmp_path / "model.bh")
    assert len(fit.predict(NEW.with_columns(days.cast(pl.Date).cast(pl.Datetime)))) == NEW.height
    with pytest.raises(bh.DataError, match="'x1' held dates"):
        fit.predict(NEW.with_columns(days + 25_569))
