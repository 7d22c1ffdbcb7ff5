import inspect
import re

import pytest
from contract.frozen import MAKERS

import betahat as bh
from betahat.core.docstrings import public_names
from betahat.core.result import Result
from betahat.runtime import r_habits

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
        (lambda fit: fit.predict(newdata=IRIS), "Did you mean 'data'?"),
        (lambda fit: fit.tidy(conf_level=0.9), "Did you mean 'level'?"),
        (lambda fit: fit.spec.predict(IRIS), "fit = spec.fit(data), then fit.predict(data)"),
        (lambda fit: bh.coxph, "bh.cox("),
        (lambda fit: bh.emmeans(fit), "bh.marginal_means("),
        (lambda fit: bh.glmer(FORMULA, IRIS, nAGQ=9), "Did you mean 'quadrature'?"),
    ],
)
def test_a_habit_from_r_is_told_our_spelling(habit, spelling):
    with pytest.raises((AttributeError, bh.OptionError)) as caught:
        habit(bh.lm(FORMULA, IRIS))
    assert spelling in str(caught.value)


def test_every_spelling_exists_and_hides_nothing():
    kinds = [Result]
    for name in bh.__all__:
        getattr(bh, name)
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    of_results = {name for kind in kinds for name in public_names(kind)}
    functions = r_habits.RENAMED | r_habits.NOT_FUNCTIONS | r_habits.OTHER_FUNCTIONS
    assert not functions.keys() & bh.__all__ and not r_habits.RENAMED.keys() & of_results
    spellings = " ".join((functions | r_habits.NOT_METHODS).values())
    assert set(re.findall(r"bh\.(\w+)", spellings)) <= set(bh.__all__)
    assert set(re.findall(r"(?:fit|tree)\.(\w+)", spellings)) <= of_results


@pytest.mark.parametrize("name", MAKERS)
def test_a_misspelt_option_lists_the_real_ones(name):
    result = MAKERS[name]()
    for method in (getattr(result, each) for each in ("predict", "tidy") if hasattr(result, each)):
        with pytest.raises(bh.OptionError, match=r"no option 'wrong'\. It takes: ") as caught:
            method(wrong=1)
        real = set(inspect.signature(method).parameters) - {"arguments", "options"}
        assert real <= set(re.findall(r"\w+", str(caught.value)))


def test_so_does_one_of_a_plot():
    with pytest.raises(bh.OptionError, match=r"Did you mean 'column'\? It takes: .*by.*level"):
        bh.lm(FORMULA, IRIS).plot("curve", colum="Species")


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (bh.LM(FORMULA), {"interval": "confidence"}),
        (bh.Forest(FORMULA, trees=5), {"interval": "prediction"}),
        (bh.GAM("Sepal.Length ~ s(Petal.Length)"), {"type": "terms"}),
        (bh.Conformal(bh.KNN(FORMULA)), {"interval": "prediction"}),
        (bh.Conformal(bh.KNN(FORMULA)), {}),
    ],
)
def test_so_it_does_on_every_way_through_predict(spec, options):
    with pytest.raises(bh.OptionError, match=r"no option 'levl'.* It takes: .*interval, level"):
        spec.fit(IRIS).predict(levl=0.9, **options)
