"""`help()` of every public name is whole and plain, and its examples run."""

import doctest
import inspect
import pydoc
import re
import typing

import matplotlib.pyplot as plt
import pytest

import betahat as bh
from betahat.core.configured import Configured
from betahat.core.docstrings import described_options, public_names, sections
from betahat.core.public_face import is_ours, option_names
from betahat.core.result import Result
from betahat.plots.registry import _PLOTS
from betahat.runtime import threads


def subclasses(kind):
    children = filter(is_ours, kind.__subclasses__())
    return list(dict.fromkeys([kind, *(each for child in children for each in subclasses(child))]))


EXPORTS = {name: getattr(bh, name) for name in bh.__all__}
ERRORS = {n for n, e in EXPORTS.items() if isinstance(e, type) and issubclass(e, Exception)}
METHODS = {
    method.__qualname__: method
    for kind in subclasses(Result) + subclasses(Configured)
    for name in public_names(kind)
    if inspect.isfunction(method := getattr(kind, name, None))
}
PUBLIC = {name: value for name, value in (EXPORTS | METHODS).items() if name not in ERRORS}
# An inherited example, or one that a spec shares with its function, runs once.
EXAMPLES = {
    text: name
    for name, value in PUBLIC.items()
    if (text := sections(value.__doc__).get("Examples"))
}


def options(value):
    return [] if value is bh.Spec else option_names(value)


@pytest.mark.parametrize("name", PUBLIC)
def test_help_is_whole_and_plain(name):
    value, parts = PUBLIC[name], sections(PUBLIC[name].__doc__)
    assert parts[""]
    assert list(described_options(value.__doc__)) == options(value)
    assert "Examples" in parts or (name in METHODS and set(options(value)) <= {"data"})
    if name in EXPORTS and inspect.isfunction(value) and value.__annotations__["return"]:
        assert "Returns" in parts
    assert not re.search(r"Annotated|Optional\[|Range\(|typing\.[A-FH-Z]", pydoc.render_doc(value))


def choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return [choice for choice in typing.get_args(hint) if isinstance(choice, str)]
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


@pytest.mark.parametrize("name", PUBLIC)
def test_an_options_choices_are_named_or_referred_to(name):
    value = PUBLIC[name]
    declared = inspect.unwrap(value.__init__ if isinstance(value, type) else value)
    hints = inspect.get_annotations(declared)
    for option, text in described_options(value.__doc__).items():
        if not re.search(r"(As in|method of|Any) `", text.replace("\n", " ")):
            assert [c for c in choices(hints.get(option)) if f'"{c}"' not in value.__doc__] == []


def test_a_spec_and_its_function_share_one_text():
    spec, function = (sections(each.__doc__) for each in (bh.CVGlmnet, bh.cv_glmnet))
    assert (spec[""], spec["Examples"]) == (function[""], function["Examples"])
    of_spec, of_function = (described_options(each.__doc__) for each in (bh.CVGlmnet, bh.cv_glmnet))
    assert of_spec.items() < of_function.items()
    assert "`lambda_1se`" in function["Returns"] and "Plot kinds: `cv`" in function["Returns"]


@pytest.mark.parametrize("kind", subclasses(Result), ids=lambda kind: kind.__name__)
def test_a_result_names_exactly_its_plots(kind):
    named = set(re.findall(r"`(\w+)`", vars(kind).get("_plots", "")))
    assert named == {plot.kind for plot in _PLOTS if plot.result_type is kind}


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_example_runs(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(threads, "_budget", threads._budget)  # Undoes `set_threads`.
    examples, names = doctest.DocTestParser().get_examples(text), {"bh": bh}
    assert examples
    for example in examples:
        exec(example.source, names)
    plt.close("all")
