"""`betahat compile` drops its calls' errors, so they are made here."""

import pytest

from betahat.cli import compiling
from betahat.core.catalog import models

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("name", compiling.CALLS)
def test_each_call_succeeds(name):
    compiling.CALLS[name]()


def test_every_model_has_a_call():
    called = {name.split()[0].replace("_", "") for name in compiling.CALLS}
    assert {model.__name__.lower() for model in models()} - called == {"null"}


def test_without_workers_the_command_makes_the_calls_itself(betahat, monkeypatch):
    made = []
    monkeypatch.setattr(compiling, "precompile", lambda *_: False)
    monkeypatch.setattr(compiling, "CALLS", {"one": lambda: made.append(1)})
    assert (betahat("compile"), made) == ((0, "", ""), [1])


def test_it_refuses_to_compile_for_nothing(betahat, monkeypatch):
    monkeypatch.setattr(compiling, "has_writable_cache", lambda: False)
    done = betahat("compile")
    assert done.status == 2 and "NUMBA_CACHE_DIR" in done.err
