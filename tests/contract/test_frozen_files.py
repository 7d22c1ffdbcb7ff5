"""A model saved by any release opens, whole, in this one."""

import json

import pytest
from contract.frozen import FOLDER, MAKERS, ROWS, answers
from contract.test_shap_of_every_model import assert_adds_up
from support import assert_close

import betahat as bh
from betahat.core.migrations import FORMAT_VERSION

FILES = sorted(FOLDER.glob("v*/*.bh"))


def test_every_model_has_a_file_in_the_current_format():
    assert set(MAKERS) <= {file.stem for file in (FOLDER / f"v{FORMAT_VERSION}").glob("*.bh")}


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_opens_and_answers_as_it_did(file):
    model = bh.load(file)
    assert_close(answers(model), json.loads(file.with_suffix(".json").read_text()), atol=1e-12)
    assert str(model.summary())


@pytest.mark.parametrize("file", sorted(FOLDER.glob("v1/*.bh")), ids=lambda file: file.stem)
def test_a_file_of_version_1_is_explained_against_the_rows_given(file):
    model = bh.load(file)
    if not isinstance(model, bh.Fit) or not model.blueprint.columns:
        return
    with pytest.warns(bh.BetahatWarning, match="compared with each other"):
        assert_adds_up(model, ROWS[:5])
    assert_adds_up(model, ROWS[:1], background=ROWS)
