# A random intercept, and Cox's model with strata.
source("tests/oracle/common.R")
suppressMessages({library(lme4); library(survival); library(sandwich)})
set.seed(1)

panel <- function(groups, each) {
  d <- data.frame(g = sample(groups, groups * each, TRUE), x = round(rnorm(groups * each), 3))
  d$f <- sample(c("a", "b", "c"), nrow(d), TRUE)
  d$y <- round(50 + d$x + (d$f == "b") + rnorm(groups)[d$g] * 1.5 + rnorm(nrow(d)), 3)
  control <- lmerControl(optCtrl = list(xtol_abs = 1e-12, ftol_abs = 1e-14, xtol_rel = 1e-12))
  fits <- lapply(c(TRUE, FALSE), function(reml) {
    fit <- lmer(y ~ x + f + (1 | g), d, REML = reml, control = control)
    list(reml = reml, coef = unname(fixef(fit)), errors = unname(sqrt(diag(as.matrix(vcov(fit))))),
         sd = as.data.frame(VarCorr(fit))$sdcor, log_lik = c(logLik(fit)), aic = AIC(fit),
         fitted = unname(head(fitted(fit), 20)))
  })
  list(data = as.list(d), fits = fits)
}

times <- data.frame(x = round(rnorm(150), 2), f = sample(c("a", "b", "c"), 150, TRUE),
                    site = sample(3, 150, TRUE), status = sample(1:2, 150, TRUE, c(1, 3)))
times$time <- ceiling(rexp(150, exp(0.6 * times$x) * times$site) * 20)
hazards <- lapply(c("x + f", "x * f + strata(site)"), function(terms) {
  formula <- as.formula(paste("Surv(time, status) ~", terms))
  control <- coxph.control(eps = 1e-12, toler.chol = 1e-14)
  fit <- coxph(formula, times, control = control)
  list(terms = terms, coef = as.list(coef(fit)), errors = unname(sqrt(diag(vcov(fit)))),
       robust = unname(sqrt(diag(vcov(coxph(formula, times, robust = TRUE, control = control))))),
       log_lik = fit$loglik, bic = BIC(fit), sequential = anova(fit)$Chisq[-1],
       risk = unname(predict(fit, type = "risk")), concordance = unname(fit$concordance[6:7]))
})

write_fixture(list(panels = list(panel(12, 8), panel(300, 3)), times = as.list(times), cox = hazards), "parts")
