"""A model saved by any release opens, whole, in this one."""

import json

import pytest
from contract.frozen import FOLDER, MAKERS, answers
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
