import numpy as np
import pytest
from scipy import special
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("linear")
DATA = r_table(R["data"])
NEW = DATA[10:16]


def label(case):
    return "-".join(
        str(case[key]) for key in ("formula", "family", "link", "weights") if case.get(key)
    )


def check_common(fit, case):
    assert list(fit.coef) == case["names"]
    assert_close(list(fit.coef.values()), case["coef"], rtol=1e-8)
    assert_close(fit.tidy().drop("term").drop_nans().to_numpy(), case["table"], rtol=1e-8)
    scale = np.sqrt(np.diag(fit.vcov))
    assert_close(
        fit.vcov / np.outer(scale, scale),
        np.array(case["vcov"], float) / np.outer(scale, scale),
        atol=1e-8,
    )
    glance = fit.glance().row(0, named=True)
    for name in ("nobs", "df_residual", "deviance", "log_lik", "aic"):
        assert_close(glance[name], case[name])
    # R's BIC of a glm counts the rows of weight zero.
    if case["weights"] != "w0" or "family" not in case:
        assert_close(glance["bic"], case["bic"])
    assert_close(fit.fitted[:6], case["fitted"])
    assert_close(fit.residuals[:6], case["residuals"], atol=1e-9)
    assert_close(fit.predict(NEW), case["predicted"])


@pytest.mark.parametrize("case", R["lm"], ids=label)
def test_lm(case):
    fit = bh.lm(case["formula"], DATA, weights=case["weights"])
    check_common(fit, case)
    # R 4.2 credits an offset to the model in these three.
    names = [] if "offset" in case["formula"] else ["r_squared", "adj_r_squared", "statistic"]
    for name in ["sigma", *names]:
        assert_close(fit.glance()[name][0], case[name], atol=1e-12)
    bounds = fit.tidy(conf_int=True, level=0.9).select("conf_low", "conf_high")
    assert_close(bounds.to_numpy(), case["conf_int"], rtol=1e-8)
    assert_close(fit.predict(NEW, interval="confidence").to_numpy(), case["confidence"])
    assert_close(fit.predict(NEW, interval="prediction", level=0.8).to_numpy(), case["prediction"])


@pytest.mark.parametrize("case", R["glm"], ids=label)
def test_glm(case):
    options = {name: case[name] for name in ("family", "link", "weights")}
    fit = bh.glm(case["formula"], DATA, **options)
    check_common(fit, case)
    for name in ("null_deviance", "dispersion"):
        assert_close(fit.glance()[name][0], case[name], rtol=1e-8)
    assert fit.iterations == case["iterations"]
    band = fit.predict(NEW, type="link", interval="confidence")
    errors = (band["upper"] - band["fit"]) / special.stdtrit(fit.test_df, 0.975)
    assert_close(errors, case["link_se"], rtol=1e-8)
