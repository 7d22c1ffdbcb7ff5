import datetime as dt

import numpy as np
import polars as pl
import pytest

import betahat as bh

MOMENTS = pl.datetime_range(dt.datetime(1967, 12, 25), dt.datetime(2030, 1, 9), "1013h", eager=True)
PARTS = {
    "year": lambda at: at.dt.year(),
    "month": lambda at: at.dt.month(),
    "day": lambda at: at.dt.day(),
    "wday": lambda at: at.dt.weekday() % 7 + 1,
    "yday": lambda at: at.dt.ordinal_day(),
    "hour": lambda at: at.dt.hour(),
}


def in_zone(zone):
    return MOMENTS.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("at", [MOMENTS, in_zone("America/New_York"), in_zone("Asia/Kathmandu")])
def test_parts_are_those_of_the_columns_own_clock(part, at):
    rows = pl.DataFrame({"at": at, "y": PARTS[part](at)})
    for given in (rows, rows.to_pandas()):
        fit = bh.lm(f"y ~ {part}(at)", given)
        np.testing.assert_allclose(fit.predict(), rows["y"], atol=1e-6)
        assert fit.coef[f"{part}(at)"] == pytest.approx(1)


def test_new_rows_are_read_on_the_clock_of_training(tmp_path):
    tokyo = in_zone("Asia/Tokyo")
    bh.lm("y ~ hour(at)", {"at": tokyo, "y": tokyo.dt.hour()}).save(tmp_path / "fit.bh")
    fit = bh.load(tmp_path / "fit.bh")
    for at in (in_zone("Europe/Paris"), tokyo.dt.replace_time_zone(None)):
        np.testing.assert_allclose(fit.predict({"at": at}), tokyo.dt.hour(), atol=1e-9)
    assert np.isnan(fit.predict({"at": tokyo.clone().scatter(0, None)})[0])


def test_text_is_read_and_numbers_are_refused():
    rows = {"day": ["2024-01-07", "2024-01-08", "2024-01-13"], "y": [1, 2, 7], "n": [1, 2, 3]}
    assert bh.lm("y ~ wday(day)", rows).coef["wday(day)"] == pytest.approx(1)
    with pytest.raises(bh.DataError, match=r"month\(n\): it needs dates"):
        bh.lm("y ~ month(n)", rows)
