"""The data and fits that `tests/oracle/inference.R` describes."""

import pytest
from support import assert_close, fixture, floats, r_table

import betahat as bh

R = fixture("inference")
DATA = r_table(R["data"])


def fit_case(case, **changes):
    options = {name: case[name] for name in ("weights", "family", "link") if name in case}
    return (bh.glm if "family" in case else bh.lm)(case["formula"], DATA, **options | changes)


def each(*groups):
    cases = [case for group in groups for case in R[group]]
    return pytest.mark.parametrize("case", cases, ids=[case["formula"] for case in cases])


def assert_columns(table, names, expected, **tolerances):
    """A name of None skips one of R's columns."""
    for name, column in zip(names, expected, strict=True):
        if name is not None:
            assert_close(table[name].to_numpy(), floats(column), **tolerances)
