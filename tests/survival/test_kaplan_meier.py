import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("survival")
TABLES = {name: r_table(columns) for name, columns in R["tables"].items()}
LUNG = TABLES["lung"]


@pytest.mark.parametrize("known", R["km"], ids=lambda c: f"{c['formula']} {c['weights']}")
def test_curves_medians_and_test_are_rs(known):
    options = {name: known[name] for name in ("scale", "weights")}
    fit = bh.kaplan_meier(known["formula"], TABLES[known["data"]], **options)
    expected = np.array(list(known["table"].values()), float).T
    found = fit.table.drop("group", strict=False).to_numpy()
    assert_close(found, expected, rtol=1e-9)
    medians = np.array(list(known["medians"].values()), float).T
    assert_close(fit.medians["median", "conf_low", "conf_high"].to_numpy(), medians)
    if known["names"]:
        assert fit.medians["group"].to_list() == [name.strip() for name in known["names"]]
    if test := known.get("test"):
        assert_close([fit.statistic, fit.p_value], [test["statistic"], test["p_value"]])
        assert_close(fit.medians["expected"], test["expected"])


def test_whole_weights_are_repeated_rows_and_others_give_no_test():
    formula = "Surv(month, status) ~ sex"
    repeated = bh.kaplan_meier(formula, LUNG[np.arange(LUNG.height).repeat(LUNG["count"])])
    assert_close(bh.kaplan_meier(formula, LUNG, weights="count").statistic, repeated.statistic)
    assert np.isnan(bh.kaplan_meier(formula, LUNG, weights="share").p_value)


def test_a_curve_at_given_times():
    rows = {"t": [1, 2, 3, 4, 2, 3], "dead": [1, 1, 0, 0, 1, 1], "g": list("aaaabb")}
    fit = bh.kaplan_meier("Surv(t, dead) ~ g", rows)
    found = fit.survival([0, 2, 2.5, 9])
    assert found["estimate"].to_list() == pytest.approx([1, 0.5, 0.5, None, 1, 0.5, 0.5, 0])
    assert found["at_risk"].to_list() == [4, 3, 2, 0, 2, 2, 1, 0]
    assert fit.medians["median"].to_list() == [2, 2.5]
    with pytest.raises(bh.OptionError, match="times must be numbers"):
        fit.survival(["soon"])


def test_late_entry_is_counted_in_the_numbers_at_risk():
    rows = pl.DataFrame({"start": [0, 0, 3], "stop": [2, 6, 5], "dead": [1, 1, 1]})
    fit = bh.kaplan_meier("Surv(start, stop, dead) ~ 1", rows)
    assert fit.survival([1, 2.5, 3, 4, 6])["at_risk"].to_list() == [2, 1, 1, 2, 1]


def test_the_plot_shows_the_numbers_at_risk():
    ax = bh.kaplan_meier("Surv(time, status) ~ sex", LUNG).plot(times=[0, 500]).axes[0]
    counts = LUNG.filter(pl.col("time") >= 500)["sex"].value_counts()["count"]
    assert {"At risk", *map(str, counts)} <= {text.get_text() for text in ax.texts}


def test_a_measurement_is_refused_as_a_grouping():
    with pytest.raises(bh.DataError, match=r"cut\(time, 3\), or use cox"):
        bh.kaplan_meier("Surv(month, status) ~ time", LUNG)
