"""Dates beside text, and transformed responses on their original scale."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import betahat as bh

DAYS = pl.DataFrame(
    {
        "y": np.arange(10.0),
        "day": [dt.date(2024, 1, 1 + i) for i in range(10)],
        "at": [dt.datetime(2024, 1, 1, i, 20) for i in range(10)],
        "clock": [dt.time(i, 20) for i in range(10)],
    }
).with_columns(local=pl.col("at").dt.replace_time_zone("Asia/Tokyo"))


@pytest.mark.parametrize(
    ("test", "count"),
    [
        ('day == "2024-01-01"', 1),
        ('day != "2024/1/2"', 9),
        ('"2024-01-04" > day', 3),
        ('day + 1 >= as.Date("2024-01-04")', 8),
        ('day %in% c("2024-01-02", "2024-01-05", "2030-01-01")', 2),
        ('as.character(day) == "2024-01-03"', 1),
        ('ifelse(day > "2024-01-06", "late", "early") == "late"', 4),
        ('at == "2024-01-01 03:20"', 1),
        ('local <= "2024-01-01 03:20"', 4),
        ('local <= "2023-12-31T16:20Z"', 2),
        ('clock <= "06:20"', 7),
    ],
)
@pytest.mark.parametrize("rows", [DAYS, DAYS.lazy(), DAYS.to_pandas()], ids=type)
def test_text_beside_a_date_is_a_date(test, count, rows):
    predicted = bh.lm(f"y ~ 0 + offset(ifelse({test}, 1, 0))", rows).predict(DAYS)
    assert predicted.sum() == count


def test_dates_and_numbers_do_not_pass_for_each_other():
    with pytest.raises(bh.DataError, match="'1/2/2024' is not a date"):
        bh.lm('y ~ I(day == "1/2/2024")', DAYS)
    with pytest.raises(bh.DataError, match="'day' holds dates"):
        bh.lm("y ~ day", DAYS.with_columns(pl.col("day").cast(int))).predict(DAYS)


@pytest.mark.parametrize("power", [3, -1, -3, 2, -2])
@pytest.mark.parametrize("streamed", [False, True])
def test_undoing_a_power_keeps_the_sign(power, streamed):
    x = np.arange(1.0, 9)
    y = -(x ** (1 / power))
    rows = pl.DataFrame({"x": x, "y": y})
    fit = bh.lm(f"I(y^{power}) ~ x", rows.lazy() if streamed else rows)
    assert fit.predict(rows, scale="original") == pytest.approx(y)


@pytest.mark.parametrize("response", ["I(1/p)", "I(p^-2)", "exp(p)", "asin(sqrt(p/9))", "sqrt(p)"])
def test_an_interval_holds_its_fit(response):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    fit = bh.lm(f"{response} ~ x", {"x": x, "p": 1 / abs(2 + x / 2 + rng.normal(size=200) / 4)})
    found = fit.predict({"x": np.linspace(-6, 6, 49)}, scale="original", interval="prediction")
    found = found.filter(pl.col("fit").is_finite())
    assert found.height > 30
    assert found["fit"].is_between(found["lower"], found["upper"]).all(ignore_nulls=False)


def test_only_ratios_are_exponentiated():
    rows = bh.dataset("Boston")
    for spec in (bh.LM("medv ~ rm"), bh.GLM("chas ~ rm", family="binomial", link="probit")):
        with pytest.raises(bh.OptionError, match="link"):
            spec.fit(rows).tidy(exponentiate=True)
    with pytest.raises(bh.OptionError, match="link"):
        bh.fit_by(bh.LM("medv ~ rm"), rows, by="chas").tidy(exponentiate=True)
    logged = bh.lm("log(medv) ~ rm", rows)
    assert logged.tidy(exponentiate=True)["estimate"][1] == pytest.approx(np.exp(logged.coef["rm"]))
