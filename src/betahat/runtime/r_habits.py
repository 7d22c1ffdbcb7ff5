"""What people type from habit in R or scikit-learn, and how it is spelt here."""

from typing import Any, NoReturn

# In R these are functions of a fit.
METHODS = {
    "summary": "fit.summary()",
    "predict": "fit.predict(data)",
    "plot": "fit.plot()",
    "tidy": "fit.tidy()",
    "glance": "fit.glance()",
    "augment": "fit.augment()",
    "update": "fit.update(formula)",
    "coef": "fit.coef",
    "vcov": "fit.vcov",
    "fitted": "fit.predict()",
    "resid": "fit.residuals",
    "residuals": "fit.residuals",
}
# These have another name here.
RENAMED = {
    "confint": "fit.tidy(conf_int=True)",
    "conf_int": "fit.tidy(conf_int=True)",
    "logLik": "fit.log_lik",
    "AIC": "fit.aic",
    "BIC": "fit.bic",
    "fixef": "fit.coef",
    "ranef": "fit.random_effects",
    "VarCorr": "fit.variances",
    "params": "fit.coef",
    "coef_": "fit.coef",
    "predict_proba": "fit.predict(data, 'prob')",
}


class Misspelt:
    """A class attribute that does not exist, and whose error gives our spelling."""

    def __init__(self, name: str, spelling: str) -> None:
        self.message = f"In betahat, write {spelling} for {name}."

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise AttributeError(self.message)
