# Absorbed factors and instruments, from fixest.
source("tests/oracle/common.R")
suppressMessages(library(fixest))
setFixest_notes(FALSE)

set.seed(2)
n <- 320
d <- data.frame(firm = sample(70, n, TRUE), year = sample(2001:2012, n, TRUE),
                g = factor(sample(c("a", "b", "c"), n, TRUE)), w = sample(4, n, TRUE))
d$state <- d$firm %% 14
d$size <- d$firm %% 5
for (name in c("x", "z1", "z2", "z3", "e")) d[[name]] <- round(rnorm(n), 2)
signal <- with(d, x / 2 + (g == "b") / 2 + rnorm(70)[firm] + (year - 2006) / 10)
d$p <- with(d, round(z1 + z2 / 2 + e + rnorm(n), 2))
d$q <- with(d, round(z3 - z2 + x + rnorm(n), 2))
d$y <- round(signal + d$p / 2 + d$e, 2)
d$count <- rnbinom(n, mu = d$w * exp(signal - 1), size = 2)
d$yes <- rbinom(n, 1, plogis(signal))
d$cost <- round(rgamma(n, 5, 5 / exp(1 + signal / 2)), 2)
d$x[c(5, 50)] <- NA
d$z2[7] <- NA

cases <- list(
  one = list(formula = "y ~ x + g | firm"),
  two = list(formula = "y ~ x * g + size | firm + year", weights = "w"),
  three = list(formula = "y ~ x + offset(p) | year + firm + g"),
  pairs = list(formula = "y ~ x + p | firm + size^year"),
  wide = list(formula = "y ~ (x + p + q + z1 + z3) * g | firm"),
  iv = list(formula = "y ~ x + g | p ~ z1 + z2"),
  iv_exact = list(formula = "y ~ 1 | firm | p ~ z1"),
  iv_two = list(formula = "y ~ x | firm + year | p + q ~ z1 + z2 + z3", weights = "w"),
  poisson = list(formula = "count ~ x + g + size + offset(log(w)) | firm + year", family = "poisson"),
  logit = list(formula = "yes ~ x | state + year", family = "binomial", weights = "w"),
  probit = list(formula = "yes ~ x + g | firm", family = "binomial", link = "probit"),
  gamma = list(formula = "cost ~ x | firm + year", family = "gamma", link = "log"),
  quasi = list(formula = "count ~ x | firm + g", family = "quasipoisson")
)

# With instruments, fitted() is that of the second stage.
means <- function(fit) if (fit$method == "feols") d$y[obs(fit)] - resid(fit) else fitted(fit)

results <- function(case) {
  arguments <- list(as.formula(case$formula), d, fixef.tol = 1e-10)
  if (!is.null(case$weights)) arguments$weights <- d[[case$weights]]
  if (is.null(case$family)) {
    fit <- do.call(feols, arguments)
  } else {
    family <- do.call(sub("gamma", "Gamma", case$family), as.list(case$link))
    fit <- do.call(feglm, c(arguments, list(family = family, glm.tol = 1e-12, glm.iter = 100)))
  }
  requests <- list(iid = "iid", HC1 = "hetero", `~ firm` = ~firm, `~ state` = ~state,
                   `~ firm + year` = ~firm + year)
  found <- list(
    case = case, nobs = nobs(fit), terms = I(sub("^fit_", "", names(coef(fit)))),
    estimates = I(unname(coef(fit))), fitted = head(unname(means(fit)), 12),
    tests = lapply(requests, function(v) unname(coeftable(fit, vcov = v)[, c(2, 4), drop = FALSE]))
  )
  if (is.null(case$family) && !isTRUE(fit$is_iv)) found$r2 <- unname(r2(fit, c("r2", "ar2", "wr2")))
  if (identical(case$family, "poisson")) found$log_lik <- as.numeric(logLik(fit))
  if (isTRUE(fit$is_iv)) {
    tests <- Filter(function(test) is.list(test) && !is.na(test$stat), fitstat(fit, ~ivf1 + wh + sargan))
    found$instruments <- unname(lapply(tests, function(test) c(test$stat, test$p)))
  }
  found
}
negbin <- fenegbin(count ~ x | state + year, d, fixef.tol = 1e-10)
write_fixture(list(data = as_table(d), fits = lapply(cases, results), negbin = unname(c(coef(negbin), negbin$theta))),
              "panels")
