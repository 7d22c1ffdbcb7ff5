"""Whatever the text, a formula gives a finite model matrix or one of our errors."""

import random

import numpy as np
import pytest

import betahat as bh
from betahat.formula.functions import FUNCTIONS
from betahat.formula.parser import parse_formula

TABLE = {
    "y": [1.0, 3, 2, 5, 4, 7, 6, 9],
    "x": [0.5, -1, 2, 0, 4, 3, None, 8],
    "g": ["a", "b", "c", "a", "b", "c", None, "a"],
    "l": [True, False] * 4,
}
LEAVES = ["x", "x", "y", "g", "l", ".", "0", "1", "2", "3", "0.5", "-1", "1e308", "'a'", "''"]
LEAVES += ["TRUE", "NA", "Inf", "pi", "sum", "c(1, 3)", "c('a', 'b')", "1:8"]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "<", "==", "&", "|"]
KEYS = [""] * 12 + ["df=", "levels=", "labels=", "knots=", "raw=", "degree=", "right=", "remember="]


def expression(stream, depth):
    kind = stream.random()
    if depth == 0 or kind < 0.2:
        return stream.choice(LEAVES)
    if kind < 0.4:
        left, right = expression(stream, depth - 1), expression(stream, depth - 1)
        return f"({left} {stream.choice(OPERATORS)} {right})"
    count = stream.choice([0, 1, 1, 1, 1, 2, 2, 2, 3])
    arguments = (stream.choice(KEYS) + expression(stream, depth - 1) for _ in range(count))
    return f"{stream.choice([*FUNCTIONS, 'C', '!', '-'])}({', '.join(arguments)})"


def damaged(stream, text):
    at = stream.randrange(len(text))
    return text[:at] + stream.choice("()`'\"\\~,=%é\x00\n 9.") + text[at + stream.randrange(2) :]


@pytest.mark.parametrize("seed", range(8))
def test_any_formula_works_or_is_refused(seed):
    stream, fitted = random.Random(seed), 0
    for _ in range(2000):
        response = "y" if stream.random() < 0.8 else expression(stream, 2)
        text = f"{response} ~ {expression(stream, stream.randrange(1, 4))}"
        text = damaged(stream, text) if stream.random() < 0.2 else text
        try:
            assert str(parse_formula(str(parse_formula(text)))) == str(parse_formula(text))
            assert np.isfinite(bh.model_matrix(text, TABLE).to_numpy()).all()
            fit = bh.lm(text, TABLE)
            assert len(fit.predict(TABLE)) == 8
            assert "Call" in str(fit.summary())
            fitted += 1
        except bh.BetahatError:
            continue
        except Exception as error:
            error.add_note(repr(text))
            raise
    assert fitted > 100
