"""The library's advice, as the command line spells it."""

import shlex
from pathlib import Path

import polars as pl
import pytest

import betahat as bh
from betahat.cli.advice import in_flags
from betahat.cli.inputs import read_options


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("compare", "To score new ones, give groups='my id'.", "give --groups 'my id'."),
        ("compare", "Drop them, or give groups=", "or give --groups COLUMN"),
        ("compare", "budget must be a number", "--budget must be a number"),
        ("fit", "max_depth must be a number", "--set max_depth must be a number"),
        ("fit", "Use family='poisson'.", "Use --set family='poisson'."),
        ("fit", "It is odd. Pass header=False or header=True.", "False or --read header=True."),
        ("fit", "Choose another with sheet=: a, b.", "with --read sheet=VALUE: a, b."),
        ("fit", "(3 more rows in fit.tidy())", "(3 more rows in --json)"),
        ("fit", "bh.cv of this spec gives one.", "--cv N gives one."),
        ("predict", "Pass new_levels='average'.", "Pass --new-levels average."),
        ("predict", "An interval needs type='link'.", "needs --type link."),
    ],
)
def test_keywords_become_flags(command, message, expected):
    assert in_flags(command, message).endswith(expected)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("compare", "Use family='poisson'."),
        ("predict", "Pass them as data=."),
        ("fit", "rules() gives all of it."),
        ("fit", "For a larger tree, fit again with update(cp=0.001)."),
        ("fit", "To find the cheapest, use bh.Cutoff."),
    ],
)
def test_advice_that_cannot_be_typed_is_left_out(command, advice):
    assert in_flags(command, f"It is so. {advice} That is all.") == "It is so. That is all."


@pytest.mark.parametrize(
    "text",
    [
        "Column 'seed=3' has the level 'O'Brien. Pass header=False'.",
        "It has new levels: x=1, type=A, time==3.",
        "It is text. Write factor(`seed=3`), or I() around poly(x, degree=2).",
        "GLM('y ~ x', family='binomial', seed=3)",
        "There is no option --seed=3. Write --set trees=VALUE or --read header=False.",
        "It is so. There is no file fit.csv or bh.csv here.",
    ],
)
def test_other_text_stays(text):
    assert in_flags("fit", text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("separator", ";"),
        ("separator", "\t"),
        ("separator", " "),
        ("decimal", ","),
        ("missing", [-99, "null"]),
        ("missing", ["1,5"]),
        ("types", {"it's: a date": "date"}),
        ("types", {"a,b": "text", "$c": "number"}),
        ("sheet", "Q1 sales"),
        ("skip_footer", 2),
        ("day_first", False),
    ],
)
def test_advice_parses_back_to_its_value(name, value):
    flag, word = shlex.split(in_flags("fit", f"{name}={value!r}"))
    assert (flag, read_options([word])) == ("--read", {name: value})


def test_advice_that_is_followed_in_turn_adds_up():
    words = ["types=a:text", "missing=NULL", "types=b:date", "missing=-9"]
    assert read_options(words) == {"types": {"a": "text", "b": "date"}, "missing": ["NULL", -9]}


def test_notes_name_flags_wherever_they_are_shown(betahat):
    table = bh.dataset("gapminder").head(240).select("lifeExp", "year", patient_id="country")
    table.write_csv("t.csv")
    arguments = ["fit", "t.csv", "lifeExp ~ year", "--cv", 3]
    printed = betahat(*arguments, "--report", "r.html").out
    for text in (printed, betahat(*arguments, "--json").err, Path("r.html").read_text("utf-8")):
        assert "--groups patient_id" in text and "groups=" not in text


def test_an_advised_formula_can_be_pasted_into_a_shell(betahat):
    table = {"my y": [1, 2, 4, 3, 9], "x": [1, 2, 3, 4, None], "one level": list("aaaab")}
    pl.DataFrame(table).write_csv("t.csv")
    (formula,) = shlex.split(betahat("fit", "t.csv", "`my y` ~ .").err.partition("formula: ")[2])
    assert betahat("fit", "t.csv", formula).status == 0
