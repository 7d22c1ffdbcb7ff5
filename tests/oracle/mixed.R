# lme4 and lmerTest, at tight tolerances.
source("tests/oracle/common.R")
suppressMessages(library(lmerTest))
set.seed(1)

n <- 180
d <- data.frame(a = factor(sample(14, n, TRUE, 3:16)), b = factor(sample(6, n, TRUE)),
                f = factor(sample(c("p", "q", "r"), n, TRUE)), h = factor(sample(c("u", "v"), n, TRUE)),
                x = round(rnorm(n), 2), w = sample(3, n, TRUE), o = round(runif(n), 2))
eta <- with(d, 0.4 * x + 0.3 * (f == "q") + rnorm(14)[a] * 0.7 + rnorm(14)[a] * x * 0.5 +
  rnorm(6)[b] * 0.5 + rnorm(84)[a:b] * 0.4 + rnorm(42)[a:f] * 0.5)
d$y <- round(10 + eta + rnorm(n) * 0.6, 2)
d$yes <- rbinom(n, 1, plogis(eta))
d$count <- rnbinom(n, mu = exp(1 + eta), size = 3)
d$size <- signif(rgamma(n, 5, 5 / exp(eta / 3)), 3)
tables <- list(d = d, sleepstudy = sleepstudy, cbpp = cbpp)

estimates <- function(fit) {
  spread <- as.data.frame(VarCorr(fit))
  is_sd <- is.na(spread$var2)
  table <- coef(summary(fit))
  list(coef = as.list(fixef(fit)), errors = I(unname(table[, 2])), log_lik = c(logLik(fit)),
       aic = AIC(fit), bic = BIC(fit), sd = I(spread$sdcor[is_sd]), correlation = I(spread$sdcor[!is_sd]),
       fitted = unname(head(fitted(fit), 8)), df_residual = df.residual(fit))
}
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
linear <- function(formula, table = "d", reml = TRUE, weighted = FALSE) {
  data <- tables[[table]]
  fit <- do.call(lmer, list(as.formula(formula), data, reml, tight, weights = if (weighted) data$w))
  tests <- lapply(1:3, \(type) as.list(anova(fit, type = type)[c(1, 3:6)]))
  modes <- as.data.frame(ranef(fit))
  c(list(formula = formula, table = table, reml = reml, weighted = weighted,
         df = I(unname(coef(summary(fit))[, "df"])), anova = tests,
         modes = range(modes$condval), mode_errors = range(modes$condsd)), estimates(fit))
}
settled <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))
generalised <- function(formula, family, table = "d", quadrature = 1) {
  fit <- glmer(as.formula(formula), tables[[table]], family, settled, nAGQ = quadrature)
  c(list(formula = formula, table = table, family = family$family, link = family$link,
         quadrature = quadrature), estimates(fit))
}

herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"
direct <- glmerControl("bobyqa", nAGQ0initStep = FALSE, tolPwrss = 1e-10)
at_theta <- \(theta) glmer(pmin(count, 20) ~ x + (1 | a), d, MASS::negative.binomial(theta), direct)
theta <- optimize(\(theta) -logLik(at_theta(theta)), c(0.5, 5), tol = 1e-4)$minimum
# lme4 does not maximise the gamma's likelihood. Under the inverse link, glmmTMB's is the same as ours.
sizes <- glmmTMB::glmmTMB(size ~ x + (1 | a), d, Gamma(), start = list(beta = c(1, 0), theta = -2))
slopes <- lmer(Reaction ~ Days + (Days | Subject), sleepstudy, control = tight)
intercepts <- lmer(Reaction ~ Days + (1 | Subject), sleepstudy, control = tight)
herd_fit <- glmer(herds, cbpp, binomial, settled)
herd_profile <- confint(glmer(herds, cbpp, binomial, glmerControl(tolPwrss = 1e-9)), "theta_", quiet = TRUE)

write_fixture(list(
  data = as_table(d),
  linear = list(
    linear("Reaction ~ Days + (Days | Subject)", "sleepstudy"),
    linear("Reaction ~ Days + (Days || Subject)", "sleepstudy", reml = FALSE),
    linear("y ~ x + f * h + (1 | a)"),
    linear("y ~ x * f + (x | a) + (1 | b)"),
    linear("y ~ x + (0 + f | a)", reml = FALSE),
    linear("y ~ x + (1 | a/b)"),
    linear("y ~ x + offset(o) + (1 | a:b) + (1 | a) + (1 | b)", weighted = TRUE)
  ),
  generalised = list(
    generalised(herds, binomial(), "cbpp"),
    generalised(herds, binomial(), "cbpp", 9),
    generalised("yes ~ x + (1 | a) + (1 | b)", binomial()),
    generalised("yes ~ x + (1 | a)", binomial("probit")),
    generalised("yes ~ x + (1 | a)", binomial("cloglog"), quadrature = 5),
    generalised("count ~ x + f + offset(o) + (x | a) + (1 | b)", poisson()),
    generalised("count ~ x + (0 + x | a)", poisson(), quadrature = 7)
  ),
  negative_binomial = c(list(theta = theta), estimates(at_theta(theta))),
  gamma = list(coef = unname(glmmTMB::fixef(sizes)$cond), log_lik = c(logLik(sizes)), sigma = sigma(sizes),
               errors = unname(sqrt(diag(vcov(sizes)$cond))), sd = sqrt(c(glmmTMB::VarCorr(sizes)$cond$a))),
  between = as.list(anova(intercepts, slopes)),
  wald = as.list(car::Anova(herd_fit)),
  profile = unname(confint(slopes, "theta_", quiet = TRUE)),
  herd_profile = c(herd_profile)
), "mixed")
