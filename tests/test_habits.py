import pytest

import betahat as bh

IRIS = bh.dataset("iris")
FORMULA = "Sepal.Length ~ Species"


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        (lambda fit: bh.summary(fit), "fit.summary()"),
        (lambda fit: bh.confint(fit), "fit.tidy(conf_int=True)"),
        (lambda fit: fit.confint(), "fit.tidy(conf_int=True)"),
        (lambda fit: fit.anova(), "bh.anova(fit)"),
        (lambda fit: bh.LM(FORMULA, IRIS), "LM(formula).fit(data)"),
        (lambda fit: bh.Forest(FORMULA, data=IRIS), "Forest(formula).fit(data)"),
        (lambda fit: fit.predict(newdata=IRIS), "It takes: data"),
    ],
)
def test_a_habit_from_r_is_told_our_spelling(habit, spelling):
    with pytest.raises((AttributeError, bh.OptionError)) as caught:
        habit(bh.lm(FORMULA, IRIS))
    assert spelling in str(caught.value)
