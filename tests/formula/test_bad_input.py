import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

TABLE = pl.DataFrame(
    {
        "y": [1.0, 3, 2, 5, 4, 7],
        "weight": [0.0, 1, 2, 3, 4, 5],
        "g": list("aabbcc"),
        "same": ["k"] * 6,
        "empty": [None] * 6,
        "huge": [1, 2, np.inf, 4, 5, 6],
        "lists": [[1]] * 6,
    },
    strict=False,
)


@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ("y ~ a + * b", 8),
        ("y ~ (a + b", 10),
        ("y ~ a b", 6),
        ("y ~ `a", 4),
        ("y ~ a$b", 5),
        ("y + a", 5),
    ],
)
def test_syntax_error_points_at_the_place(formula, column):
    with pytest.raises(bh.FormulaError) as caught:
        bh.LM(formula)
    *_, text, caret = str(caught.value).splitlines()
    assert caret.index("^") - text.index("y") == column


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ wieght", "no column 'wieght'. Did you mean 'weight'"),
        ("y ~ g - Weight", "Did you mean 'weight'"),
        ("y ~ huge", "'huge' is infinite in row 3"),
        (
            "y ~ log(weight)",
            r"log\(weight\) is infinite or undefined in row 1, where it is given 0",
        ),
        ("y ~ scale(log(weight))", r"^log\(weight\) is infinite"),
        ("y ~ sqrt(weight - 2)", "row 1 and 1 more, where it is given -2"),
        ("y ~ I(1/weight)", "1/weight is infinite"),
        ("y ~ empty", r"No rows are left.*empty \(6\)"),
        ("y ~ same", "'same' has only one level"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ np.log(weight)", "no function 'np.log'. Did you mean 'log'"),
        ("y ~ poly(weight, 6)", "distinct values"),
        ("y ~ poly(weight, 2, bad = 1)", "Wrong arguments"),
        ("y ~ relevel(g, 'd')", "no level 'd'"),
        ("y ~ 2 * weight", "not a term"),
        ("y ~ weight^0.5", r"I\(x\^0.5\)"),
        ("y ~ (1 | g)", "takes no random effects"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ lists", "'lists' holds list values"),
        ("y ~ g:offset(weight)", "offset"),
        ("~ g", "needs a response"),
        ("g ~ weight", "3 classes"),
        ("cbind(y, weight) ~ g", "several columns"),
        ("y ~ " + "(" * 5000 + "g" + ")" * 5000, "nested more deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_error_names_the_cause(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm(formula, TABLE)


def test_nothing_is_run_as_python(tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(bh.FormulaError, match="no function 'open'"):
        bh.lm(f"y ~ I(open('{marker.as_posix()}', 'w'))", TABLE)
    assert not marker.exists()


def test_identifier_is_refused_and_can_be_left_out():
    table = pl.DataFrame(
        {"id": [f"c{row}" for row in range(50)], "x": range(50), "y": np.sin(range(50))}
    )
    with pytest.raises(bh.DataError, match=r"'id' looks like an identifier.*\. - id"):
        bh.lm("y ~ .", table)
    assert len(bh.lm("y ~ . - id", table).predict(table.select("x"))) == 50


def test_stray_text_among_numbers_is_named():
    table = {"x": [*map(str, range(11)), "<5"], "y": range(12)}
    with pytest.raises(bh.DataError, match=r"'x' should hold numbers, but row 12 has '<5'"):
        bh.lm("y ~ x", table)
    assert bh.model_matrix("y ~ factor(x)", table).width == 12


def test_runaway_expansion_is_refused():
    wide = {"y": range(4), **{f"x{j}": range(4) for j in range(60)}}
    with pytest.raises(bh.FormulaError, match="limit of 200,000 terms"):
        bh.lm("y ~ .^10", wide)
    levels = [f"l{k}" for k in range(200)] * 2
    with pytest.raises(bh.FormulaError, match=r"8,000,000 columns.*a:b:c"):
        bh.lm("y ~ a * b * c", {"y": range(400), "a": levels, "b": levels, "c": levels})


def test_a_long_sum_is_not_deep():
    names = [f"x{j}" for j in range(5000)]
    table = dict.fromkeys(names, np.arange(3.0))
    assert bh.model_matrix("~ 0 + " + " + ".join(names), table).columns == names


def test_a_subtracted_column_drops_no_rows():
    assert bh.lm("y ~ weight + empty - empty", TABLE).nobs == 6


def test_dot_leaves_out_the_weights():
    assert list(bh.lm("y ~ .", TABLE["y", "weight", "g"], weights="weight").coef) == [
        "(Intercept)",
        "gb",
        "gc",
    ]


def test_clashing_column_names_are_kept_apart():
    table = {"g": list("aabb"), "gb": [1.0, 2, 3, 5]}
    assert bh.model_matrix("~ g + gb", table).columns == ["(Intercept)", "gb", "gb.1"]


def test_text_sorts_without_regard_to_case_or_accents():
    names = bh.model_matrix(
        "~ 0 + g", {"g": ["Zoo", "éclair", "apple", "Egg", "_x", "Apple"]}
    ).columns
    assert names == ["g_x", "gapple", "gApple", "géclair", "gEgg", "gZoo"]


def test_contrasts_by_option_equal_those_in_the_formula():
    by_option = bh.model_matrix("~ g", TABLE, contrasts={"g": "sum"})
    assert by_option.columns == ["(Intercept)", "g1", "g2"]
    assert_close(by_option.to_numpy(), bh.model_matrix("~ C(g, sum)", TABLE).to_numpy())


def test_new_rows_that_cannot_be_computed_are_missing():
    fit = bh.lm("y ~ log(weight)", TABLE[1:])
    assert np.isnan(fit.predict({"weight": [0, -1, None, 1]})).tolist() == [True, True, True, False]


def test_cut_by_count_covers_new_extremes():
    fit = bh.lm("y ~ cut(weight, 2)", TABLE)
    assert_close(fit.predict({"weight": [-9, 99]}), [2, 16 / 3])


def test_text_where_training_had_numbers_is_named():
    with pytest.raises(bh.DataError, match="row 2 has 'n/a'"):
        bh.lm("y ~ weight", TABLE).predict({"weight": ["1", "n/a"]})


def test_a_function_may_name_its_r_package():
    assert bh.model_matrix("~ 0 + stats::poly(weight, 1)", TABLE).columns == ["poly(weight, 1)"]
