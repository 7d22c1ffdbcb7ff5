"""Every model's SHAP values add up to what it predicts, also once it is saved."""

import numpy as np
import pytest
from contract.every_spec import NEW

import betahat as bh


def assert_adds_up(fit, rows, **options):
    result = bh.shap(fit, rows, samples=4, **options)
    assert result.values.columns == list(fit.blueprint.columns)
    if not result.scale.startswith(("probability", "prediction")):
        said = np.column_stack([fit.predict(rows, "link")])
    elif fit.classes is None:
        said = fit.predict(rows)[:, None]
    elif fit.spec.capabilities.probabilities:
        said = fit.predict(rows, "prob").to_numpy()
    else:
        said = fit.predict(rows, "class")[:, None] == np.array(fit.classes)
    if result.explained_class is not None:
        result = result.for_class(fit.classes[-1])
    np.testing.assert_allclose(result.prediction, said[:, -1], atol=1e-6)


def test_values_add_up(fit, tmp_path):
    if not fit.blueprint.columns:
        with pytest.raises(bh.DataError, match="no predictors"):
            bh.shap(fit)
        return
    fit.save(tmp_path / "model.bh")
    assert_adds_up(fit, NEW[:3])
    assert_adds_up(bh.load(tmp_path / "model.bh"), NEW[:1])
