"""What people type from habit in R or scikit-learn, and how it is spelt here."""

from collections.abc import Collection
from typing import Any, NoReturn


def _by_habit(spellings: dict[str, str]) -> dict[str, str]:
    return {habit: ours for ours, habits in spellings.items() for habit in habits.split()}


# Tried on a fit, or as a function of the package.
RENAMED = _by_habit(
    {
        "fit.tidy(conf_int=True)": "confint conf_int",
        "fit.log_lik": "logLik",
        "fit.aic": "AIC",
        "fit.bic": "BIC",
        "fit.coef": "fixef params coef_",
        "fit.random_effects": "ranef",
        "fit.variances": "VarCorr",
        "fit.singular": "isSingular",
        "fit.augment()": "hatvalues cooks_distance rstandard rstudent",
        "fit.with_vcov('HC3') or fit.with_vcov('~ cluster')": "coeftest vcovHC vcovCL",
        "fit.predict(data, 'prob')": "predict_proba",
        "fit.proportionality()": "cox_zph",
        "fit.baseline_hazard": "basehaz",
        "fit.k_check()": "gam_check",
        "fit.cp_table": "printcp",
        "fit.importance()": "varImp feature_importances_",
        "fit.partial_dependence(column)": "partialPlot",
        "fit.save(path)": "saveRDS",
        "tree.cut(k)": "cutree",
        "bh.anova(fit, type=2)": "Anova drop1",
        "bh.tukey(fit)": "TukeyHSD",
        "bh.linear_hypothesis(fit, equations)": "linearHypothesis",
        "bh.marginal_means(fit, factor)": "emmeans",
        "bh.marginal_effects(fit)": "avg_slopes margins",
        "bh.average_predictions(fit)": "avg_predictions",
    }
)
# Functions here, which are tried as methods of a fit.
NOT_METHODS = {name: f"bh.{name}(fit)" for name in ("anova", "vif", "shap", "marginal_effects")}
# Methods and attributes here, which are tried as functions, or on a spec that is not yet fitted.
NOT_FUNCTIONS = {
    **{name: f"fit.{name}()" for name in ("summary", "plot", "tidy", "glance", "augment")},
    **{name: f"fit.{name}" for name in ("coef", "vcov", "residuals", "nobs", "deviance")},
    "predict": "fit.predict(data)",
    "update": "fit.update(formula)",
    "importance": "fit.importance()",
    "fitted": "fit.predict()",
    "resid": "fit.residuals",
}
OTHER_FUNCTIONS = _by_habit(
    {
        "bh.lm('y ~ x | absorbed | price ~ instrument', data)": "feols ivreg",
        "bh.glm('y ~ x | absorbed', data, family='poisson')": "fepois feglm",
        "bh.glm(formula, data, family='negative_binomial')": "glm_nb",
        "bh.glmer(formula, data, family='negative_binomial')": "glmer_nb",
        "family='binomial', in quotes": "binomial",
        "family='poisson', in quotes": "poisson",
        "bh.anova(bh.lm(formula, data))": "aov",
        "bh.lmer": "lme",
        "bh.gam": "bam",
        "bh.ordinal": "polr clm",
        "bh.quantile_regression": "rq",
        "bh.pls": "plsr",
        "bh.best_subset": "regsubsets",
        "bh.step": "stepAIC",
        "bh.naive_bayes": "naiveBayes",
        "bh.cox('Surv(time, status) ~ x', data)": "coxph Surv",
        "bh.kaplan_meier('Surv(time, status) ~ g', data)": "survfit survdiff",
        "bh.tree": "rpart",
        "bh.forest": "randomForest ranger",
        "bh.boost": "gbm xgboost",
        "bh.pca": "prcomp princomp",
        "bh.factor_analysis": "factanal",
        "bh.dist(data, 'gower')": "daisy",
        "bh.MultipleImputation(spec).fit(data)": "mice pool",
        "bh.impute": "missForest",
        "bh.crosstab(data, row, column)": "table chisq_test",
        "bh.crosstab(data, row, column).fisher()": "fisher_test",
        "bh.cor(data).tidy()": "cor_test",
        "bh.regression_table": "modelsummary stargazer etable",
        "bh.fit_by(spec, data, by)": "lmList",
        "bh.bootstrap": "boot",
        "bh.Tuned(spec, grid)": "tune train GridSearchCV",
        "bh.cv(spec, data)": "cv_glm cross_val_score",
        "bh.split": "initial_split train_test_split",
        "bh.confusion": "confusionMatrix",
        "bh.read(path)": "read_csv read_excel fread",
        "bh.load(path) for a model, or bh.read(path) for a table": "readRDS",
    }
)
_OPTIONS = _by_habit(
    {
        "data": "newdata",
        "interval": "se_fit",
        "level": "conf_level",
        "random": "re_form",
        "quadrature": "nAGQ",
        "quantile": "tau",
        "components": "ncomp n_components",
        "lam": "s",
        "folds": "nfolds xval",
        "trees": "ntree num_trees",
        "rounds": "nrounds n_trees",
        "learning_rate": "eta shrinkage",
        "min_leaf": "minbucket nodesize",
        "max_iter": "maxit",
        "seed": "random_state",
    }
)


def our_option(name: str, known: Collection[str]) -> str | None:
    """The option that is meant by a name from elsewhere, if it is among those known."""
    return ours if (ours := _OPTIONS.get(name)) in known else None


def advice(name: str, spelling: str) -> AttributeError:
    return AttributeError(f"In betahat, write {spelling} for {name}.")


class Misspelt:
    """A class attribute that does not exist, and whose error gives our spelling."""

    def __init__(self, name: str, spelling: str) -> None:
        self.name, self.spelling = name, spelling

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise advice(self.name, self.spelling)


def correct_habits(kind: type, spellings: dict[str, str]) -> None:
    for name, spelling in spellings.items():
        setattr(kind, name, Misspelt(name, spelling))
