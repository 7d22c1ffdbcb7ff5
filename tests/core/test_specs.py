import inspect

import numpy as np
import pytest

import betahat as bh
from betahat.core.numbers import format_numbers, format_p_values


def test_function_has_the_specs_signature():
    parameters = inspect.signature(bh.lm).parameters
    assert list(parameters)[:4] == ["formula", "data", "weights", "tol"]
    assert (parameters["tol"].default, parameters["tol"].kind) == (
        1e-7,
        inspect.Parameter.KEYWORD_ONLY,
    )


def test_options_are_checked_when_the_spec_is_made():
    with pytest.raises(
        bh.OptionError, match=r"tol must be a number \(above 0 and below 1\), not -1"
    ):
        bh.LM("y ~ x", tol=-1)
    with pytest.raises(bh.OptionError, match="holds no data"):
        bh.LM("y ~ x", weights=np.ones(3))
    assert repr(bh.GLM("y ~ x", max_iter=np.int64(7))) == "GLM('y ~ x', max_iter=7)"


def test_swapped_arguments_are_explained():
    with pytest.raises(bh.OptionError, match="formula must be text"):
        bh.lm(bh.dataset("iris"), "y ~ x")


def test_names_stay_text_in_html_and_in_a_terminal():
    fit = bh.lm("y ~ .", {"y": [1, 2, 4], "<b>\x1b[2J": [1, 2, 3]})
    assert "<b>" not in fit.summary()._repr_html_()
    assert "\x1b" not in str(fit.summary())


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([34.55384, -0.95], ["34.55", "-0.95"]),
        ([1e-10, 1234.5], ["1.000e-10", "1.234e+03"]),
        ([100000, None], ["1e+05", "NA"]),
        ([123456.7], ["123457"]),
    ],
)
def test_numbers_print_as_in_r(values, texts):
    assert format_numbers(values) == texts


def test_p_values_print_as_in_r():
    assert format_p_values([1e-20, 8.78e-16, 0.9711, 0.0252]) == [
        "< 2e-16",
        "8.78e-16",
        "0.9711",
        "0.0252",
    ]
