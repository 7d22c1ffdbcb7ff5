# lm and glm over families, links, weights, offsets and aliased columns.
source("tests/oracle/common.R")
set.seed(2)

n <- 120
d <- data.frame(
  x = round(runif(n, 1, 3), 3), z = round(rnorm(n), 3), t = sample(5:20, n, TRUE),
  a = factor(sample(c("oak", "elm", "fir"), n, TRUE), c("oak", "elm", "fir")),
  b = factor(sample(c("off", "on"), n, TRUE)), w = round(runif(n, 0.5, 3), 2)
)
d$b[d$a == "fir"] <- "on" # an empty cell
d$w0 <- replace(d$w, c(2, 9, 40), 0)
d$twice <- 2 * d$x - d$z
d$one <- 1
d$stamp <- 1.7e9 + round(runif(n) * 1e6)
d$y <- round(3 + d$x - 0.3 * d$z + as.integer(d$a) / 2 + rnorm(n, sd = 0.5), 3)
d$count <- rpois(n, d$t * exp(-1 + 0.3 * d$x))
d$won <- rbinom(n, d$t, plogis(d$x - 2 + 0.3 * d$z))
d$lost <- d$t - d$won
d$yes <- factor(ifelse(runif(n) < plogis(d$x - 2 + 0.5 * d$z), "yes", "no"))
d$m <- replace(d$z + round(rnorm(n), 2), c(4, 7), NA)
d$m <- round(d$m, 3)
new <- d[11:16, ]

describe <- function(fit, case) {
  s <- summary(fit)
  c(case, list(
    names = I(names(coef(fit))), coef = I(unname(coef(fit))), table = unname(coef(s)),
    vcov = unname(vcov(fit)), nobs = nobs(fit), df_residual = df.residual(fit),
    deviance = deviance(fit), log_lik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    fitted = unname(head(fitted(fit))), residuals = unname(head(residuals(fit))),
    predicted = unname(predict(fit, new, type = "response"))
  ))
}

fit_lm <- function(formula, weights = NULL) {
  fit <- do.call(lm, list(as.formula(formula), d, weights = if (!is.null(weights)) d[[weights]]))
  s <- summary(fit)
  new_weights <- if (is.null(weights)) 1 else new[[weights]]
  c(describe(fit, list(formula = formula, weights = weights)), list(
    sigma = s$sigma, r_squared = s$r.squared, adj_r_squared = s$adj.r.squared,
    statistic = unname(s$fstatistic[1]), conf_int = unname(confint(fit, level = 0.9)),
    confidence = unname(predict(fit, new, interval = "confidence")),
    prediction = unname(predict(fit, new, interval = "prediction", level = 0.8, weights = new_weights))
  ))
}

fit_glm <- function(formula, family, link, weights = NULL) {
  r_name <- switch(family, gamma = "Gamma", inverse_gaussian = "inverse.gaussian", family)
  fit <- do.call(glm, list(
    as.formula(formula), do.call(r_name, list(link = link)), d,
    weights = if (!is.null(weights)) d[[weights]]
  ))
  stopifnot(fit$converged)
  c(describe(fit, list(formula = formula, family = family, link = link, weights = weights)), list(
    null_deviance = fit$null.deviance, dispersion = summary(fit)$dispersion, iterations = fit$iter,
    link_se = unname(predict(fit, new, se.fit = TRUE)$se.fit)
  ))
}

links <- list(
  gaussian = c("identity", "log", "inverse"), gamma = c("inverse", "log", "identity"),
  inverse_gaussian = c("1/mu^2", "log"), poisson = c("log", "identity", "sqrt"), quasipoisson = "log",
  binomial = c("logit", "probit", "cloglog", "cauchit"), quasibinomial = "logit"
)
responses <- c(poisson = "count", quasipoisson = "count", binomial = "yes", quasibinomial = "cbind(won, lost)")

suppressWarnings({
  lms <- c(
    lapply(paste("y ~", c(
      "1", "x", "0 + x", "0 + a + x", "x * a + z", "a * b", "x + z + twice + t", "one + x", "m + b",
      "stamp + x", "poly(x, 3) + ordered(a)", "x + I(x^2) + I(x^3) + I(x^4) + I(x^5)",
      "a / x + b", "I(x * 1e+12) + I(z/1e+12)"
    )), fit_lm),
    list(
      fit_lm("log(y) ~ log(x) + a"), fit_lm("y ~ x + offset(z)"), fit_lm("y ~ x + a", "w"),
      fit_lm("y ~ x + a * b", "w0"), fit_lm("y ~ 0 + x + m", "w")
    )
  )
  glms <- list(
    fit_glm("count ~ x + offset(log(t))", "poisson", "log"),
    fit_glm("count ~ 0 + x + offset(log(t))", "poisson", "log"),
    fit_glm("count ~ x + a", "poisson", "log", "w0"), fit_glm("count ~ 1", "poisson", "log"),
    fit_glm("cbind(won, lost) ~ x + a * b", "binomial", "logit"),
    fit_glm("cbind(won, lost) ~ x", "binomial", "probit", "t"),
    fit_glm("I(won/t) ~ x + z", "binomial", "logit", "t"),
    fit_glm("yes ~ x + z + twice + m", "binomial", "logit"),
    fit_glm("yes ~ 0 + z", "binomial", "logit", "t"), fit_glm("y > 6 ~ x + stamp", "binomial", "logit"),
    fit_glm("y ~ x + a", "gaussian", "identity", "w"), fit_glm("y ~ x + a", "gamma", "log", "w"),
    fit_glm("y ~ x + offset(z/10)", "inverse_gaussian", "log", "w")
  )
  for (family in names(links)) for (link in links[[family]]) {
    response <- if (family %in% names(responses)) responses[[family]] else "y"
    glms <- c(glms, list(fit_glm(paste(response, "~ x + z + a"), family, link)))
  }
})

write_fixture(list(data = as_table(d), lm = lms, glm = glms), "linear")
