# mgcv's gam and R's loess, on mgcv's own simulated examples and on real tables.
source("tests/oracle/common.R")
suppressMessages(library(mgcv))

set.seed(2)
n <- 300
d <- gamSim(1, n = n, scale = 2, verbose = FALSE)[c("y", "x0", "x1", "x2", "x3", "f")]
eta <- (d$f - mean(d$f)) / 4
d$g <- factor(sample(c("a", "b", "c"), n, TRUE))
d$o <- factor(d$g, ordered = TRUE)
d$id <- factor(sample(letters[1:12], n, TRUE))
d$site <- factor(sample(LETTERS[1:8], n, TRUE))
d$w <- sample(1:4, n, TRUE)
d$z <- rnorm(n)
d$u <- d$y + rnorm(12)[d$id] + rnorm(8, sd = 0.6)[d$site] + d$z * sin(4 * d$x0) +
  (d$g == "b") * 3 * cos(5 * d$x1) + 12 * (d$x0 - 0.5) * (d$x1 - 0.5)
d$yes <- rbinom(n, 1, plogis(2 * eta))
d$wins <- rbinom(n, 6, plogis(eta))
d$count <- rpois(n, d$w * exp(eta))
d$wide <- rnbinom(n, size = 3, mu = 3 * exp(eta))
d$size <- rgamma(n, 4, 4 / (3 + eta))
d$f <- NULL
d[] <- lapply(d, function(x) if (is.double(x)) round(x, 4) else x)
# The last three lie outside the training range.
new <- d[1:9, ]
new[7:9, c("x0", "x1", "x2", "x3")] <- c(-0.2, 1.3, 1.05)

case <- function(formula, family = "gaussian", link = NULL, ..., data = "simulated") {
  options <- list(family = family, ...)
  options$link <- link
  made <- switch(family, gamma = Gamma, inverse_gaussian = inverse.gaussian, get0(family))
  r_family <- if (family != "negative_binomial") {
    if (is.null(link)) made() else do.call(made, list(link = link))
  } else if (is.null(options$theta)) nb() else negbin(options$theta)
  rows <- switch(data, simulated = d, Wage = ISLR::Wage, Boston = MASS::Boston)
  rows$case_weights <- if (is.null(options$weights)) 1 else rows[[options$weights]]
  fit <- gam(as.formula(formula), r_family, rows, weights = case_weights,
             method = if (identical(options$method, "GCV")) "GCV.Cp" else "REML",
             select = isTRUE(options$select),
             control = list(epsilon = 1e-10, mgcv.tol = 1e-12, newton = list(conv.tol = 1e-9)))
  s <- summary(fit)
  said <- predict(fit, if (data == "simulated") new else rows[1:9, ], se.fit = TRUE)
  list(formula = formula, options = options, data = data, link = c(said$fit), se = c(said$se.fit),
       smooths = I(rownames(s$s.table)), tests = unname(s$s.table), parametric = unname(s$p.table),
       deviance = deviance(fit), explained = s$dev.expl, r_squared = s$r.sq, scale = s$scale,
       log_lik = c(logLik(fit)), aic = AIC(fit))
}
four <- "~ s(x0) + s(x1) + s(x2) + s(x3)"
two <- "~ s(x1) + s(x2)"
cases <- list(
  case(paste("y", four)),
  case(paste("y", four), method = "GCV"),
  case(paste("y", four), select = TRUE),
  case("y ~ s(x0, bs = 'cc') + s(x1, bs = 'ps') + s(x2, bs = 'cr', k = 15) + g + z", weights = "w"),
  case("y ~ s(x0, bs = 'cr') + s(x1, bs = 'ps') + s(x2, bs = 'cr') + s(x3, bs = 'cr')", select = TRUE),
  case("y ~ s(x2, k = 6, fx = TRUE) + s(x1) + offset(x0)"),
  case("u ~ s(x0, x1) + s(x2)"),
  case("u ~ s(x0, x1, x2, k = 40)"),
  case("u ~ te(x0, x1) + s(x2)"),
  case("u ~ te(x0, x1) + s(x2)", select = TRUE),
  case("u ~ te(x1, x2, bs = c('tp', 'ps'), k = c(4, 7))", method = "GCV"),
  case("u ~ te(x0, x2, bs = c('cc', 'cr'), k = c(5, 7))"),
  case("u ~ ti(x0) + ti(x1) + ti(x0, x1) + s(x2)"),
  case("u ~ s(x0) + s(x1) + ti(x0, x1, bs = 'tp')"),
  case("u ~ g + s(x1, by = g) + s(x2)"),
  case("u ~ o + s(x1) + s(x1, by = o) + s(x2)"),
  case("u ~ s(x0, by = z) + s(x2)"),
  case("u ~ s(x2) + s(id, bs = 're')"),
  case("u ~ s(x2) + s(id, bs = 're') + s(site, bs = 're') + s(x1, g, bs = 're')"),
  case("u ~ 0 + g + s(x2)"),
  case(paste("yes", four), "binomial"),
  case(paste("yes", two), "binomial", method = "GCV"),
  case(paste("yes", two), "binomial", "probit"),
  case("yes ~ te(x1, x2) + s(x3)", "binomial", select = TRUE),
  case(paste("cbind(wins, 6 - wins)", two), "binomial", "cloglog"),
  case(paste("cbind(wins, 6 - wins)", two), "quasibinomial"),
  case(paste("count", two, "+ offset(log(w))"), "poisson"),
  case(paste("wide", two), "quasipoisson"),
  case(paste("wide", two), "negative_binomial"),
  case(paste("wide", two), "negative_binomial", theta = 2),
  case(paste("size", two), "gamma"),
  case(paste("size", two), "gamma", "log", weights = "w"),
  case(paste("size", two), "gamma", "log", method = "GCV"),
  case(paste("size", two), "inverse_gaussian", "log"),
  case(paste("size", two), "gaussian", "log"),
  case("wage ~ s(year, k = 5) + s(age) + education", data = "Wage"),
  case("I(wage > 150) ~ year + s(age) + education", "binomial", data = "Wage"),
  case("medv ~ s(lstat) + s(rm) + s(log(crim)) + s(dis, bs = 'cr') + chas", data = "Boston")
)

small <- gam(u ~ g + x1 + s(x2), data = d, method = "REML")
large <- gam(u ~ g + s(x0) + s(x1) + s(x2) + s(I(x0 + x3 / 4)), data = d, method = "REML")
by_term <- predict(small, new, type = "terms", se.fit = TRUE)
results <- list(
  terms = unname(by_term$fit), term_errors = unname(by_term$se.fit),
  parametric_tests = unname(anova(small)$pTerms.table),
  between = unlist(anova(small, large, test = "F")[2, ], use.names = FALSE),
  concurvity = unname(t(concurvity(large)[1:2, -1])), k_index = unname(k.check(large)[, 3])
)

local <- function(formula, span = 0.75, degree = 2, robust = FALSE, weights = NULL) {
  d$case_weights <- if (is.null(weights)) 1 else d[[weights]]
  fit <- loess(as.formula(formula), d, case_weights, span = span, degree = degree,
               family = if (robust) "symmetric" else "gaussian",
               control = loess.control(surface = "direct", statistics = "exact"))
  said <- predict(fit, new, se = TRUE)
  options <- list(span = span, degree = degree, robust = robust)
  options$weights <- weights
  list(formula = formula, options = options, fit = unname(said$fit), se = unname(said$se.fit),
       df = said$df, sigma = fit$s, enp = fit$enp)
}
locals <- list(
  local("y ~ x2"), local("y ~ x2", 0.2, 1), local("y ~ x2", 0.3, 0), local("y ~ x2", 2),
  local("y ~ x1 + x2", 0.5), local("y ~ x0 + x1 + z", 1.5, 1), local("y ~ round(x2, 1)", 0.6),
  local("y ~ x2", 0.4, weights = "w"), local("size ~ x2", 0.4, robust = TRUE),
  local("size ~ x1 + x2", robust = TRUE)
)

write_fixture(list(data = as_table(d), new = as_table(new), cases = cases, results = results,
                   loess = locals), "smooths")
