"""Completion offers what the manual documents, and nothing else."""

import re
from pathlib import Path

import pytest
from contract.frozen import MAKERS

import betahat as bh
from betahat.core.result import Result

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
DOCUMENTED = set(re.findall(r"`(\w+)`", PAGE.read_text(encoding="utf-8")))


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def subclasses(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in subclasses(child))]


@pytest.mark.parametrize("name", MAKERS)
def test_a_result_shows_only_documented_names(name):
    assert {"summary", "tidy", "save"} <= public(MAKERS[name]()) <= DOCUMENTED


def test_every_declared_name_exists_and_is_documented():
    for name in bh.__all__:
        getattr(bh, name)
    for kind in subclasses(Result)[1:]:
        declared = set(vars(kind).get("_documented", "").split())
        assert declared <= DOCUMENTED & {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}


def test_plumbing_is_hidden():
    fit = bh.lm("medv ~ lstat", bh.dataset("Boston"))
    assert len(public(fit)) <= 39 and not public(fit) & {"for_saving", "residual_quadrature"}
    assert public(fit.spec) == {"formula", "weights", "tol", "contrasts"} | {
        "fit",
        "with_options",
        "capabilities",
    }


def test_compositions_offer_their_models_coef_and_importance():
    boston, spec = bh.dataset("Boston"), bh.LM("medv ~ lstat + rm")
    tuned = bh.Tuned(spec, {"tol": [1e-7, 1e-8]}).fit(boston)
    winner = bh.compare({"lm": spec}, boston).best
    for fit in (tuned, bh.Pipeline(bh.Impute(), spec).fit(boston), winner):
        assert fit.coef == pytest.approx(spec.fit(boston).coef)
        assert fit.importance()["term"].to_list() == ["lstat", "rm"]
