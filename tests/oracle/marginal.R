# Marginal means by emmeans, and average slopes and predictions by marginaleffects.
source("tests/oracle/common.R")
suppressMessages({library(emmeans); library(marginaleffects); library(splines)})

set.seed(18)
n <- 150
d <- data.frame(
  x = round(rnorm(n), 2), z = round(rexp(n) + 0.05, 2), on = rbinom(n, 1, 0.4),
  k = sample(c(4, 6, 8), n, TRUE), t = sample(1:5, n, TRUE), w = round(runif(n, 0.5, 2), 1),
  a = factor(sample(c("p", "q", "r"), n, TRUE, 3:1)), b = factor(sample(c("u", "v-w"), n, TRUE)),
  firm = factor(sample(sprintf("f%02d", 1:25), n, TRUE))
)
eta <- with(d, x * as.integer(a) / 3 + log(z) / 2 + on / 2 - (b == "u") / 2)
d$y <- round(exp(1 + eta / 2 + as.integer(d$firm) / 30 + rnorm(n) / 3), 2)
d$yes <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, d$t * exp(eta / 2))
d$three <- cut(eta + rlogis(n), c(-Inf, -1, 0.5, Inf), c("low", "mid", "top"))
d$c <- factor(ifelse(d$a == "q", "m", sample(c("m", "n"), n, TRUE)))

exact <- glm.control(1e-13, 100)
fits <- list(
  lm = lm(y ~ a * b + a * x + log(z) + on + factor(k), d, weights = w),
  spline = lm(log(y) ~ ns(x, 3) * b + poly(z, 2) + a, d),
  logit = glm(yes ~ a * x + b + I(x^2) + log(z) + on, binomial, d, control = exact),
  poisson = glm(count ~ a + b * x + offset(log(t)), poisson, d, control = exact),
  gamma = glm(y ~ a + x, Gamma, d, control = exact),
  multinom = nnet::multinom(three ~ a + b + x, d, trace = FALSE, reltol = 1e-15, maxit = 999),
  empty = lm(y ~ a * c + x, d)
)
rounded <- function(table) lapply(table, function(x) I(if (is.numeric(x)) signif(x, 9) else x))

means <- function(fit, specs, adjust = "tukey", ...) {
  grid <- suppressMessages(emmeans(fits[[fit]], specs, ...))
  numbers <- function(table) {
    table <- as.data.frame(table)
    table$null <- NULL
    names(table)[ncol(table) - 6:0] <- c(
      "estimate", "std_error", "df", "conf_low", "conf_high", "statistic", "p_value"
    )
    rounded(table)
  }
  list(
    means = numbers(summary(grid, infer = TRUE)),
    pairs = numbers(suppressMessages(summary(pairs(grid), infer = TRUE, adjust = adjust)))
  )
}

averages <- function(how, fit, ...) {
  table <- as.data.frame(suppressWarnings(how(fits[[fit]], ..., numderiv = "richardson")))
  names(table) <- sub("group", "level", sub(".", "_", names(table), fixed = TRUE))
  rounded(table[!names(table) %in% c("s_value", "df", "statistic")])
}

write_fixture(list(
  data = as_table(d),
  means = list(
    one = means("lm", "a"), cells = means("lm", ~ a:b), numbered = means("lm", "k", "sidak"),
    by = means("lm", ~ a | b, "holm"), at = means("lm", ~ a | x, "none", at = list(x = c(-1, 2))),
    robust = means("lm", "b", vcov. = sandwich::vcovCL(fits$lm, ~firm)),
    logged = means("spline", "a", type = "response", data = d),
    link = means("logit", "a"), odds = means("logit", "a", "bonferroni", type = "response"),
    rates = means("poisson", "a", type = "response"), inverse = means("gamma", "a", type = "response"),
    classes = means("multinom", ~ a | three, df = Inf), empty = means("empty", ~ a:c)
  ),
  effects = list(
    lm = averages(avg_slopes, "lm", eps = 2e-4), spline = averages(avg_slopes, "spline", eps = 2e-4),
    logit = averages(avg_slopes, "logit", eps = 2e-4),
    poisson = averages(avg_slopes, "poisson", variables = c("a", "x"), newdata = d, eps = 2e-4),
    multinom = averages(avg_slopes, "multinom", eps = 2e-4),
    by = averages(avg_slopes, "logit", variables = c("x", "on"), by = c("a", "b"), eps = 2e-4),
    at = averages(
      avg_slopes, "logit", variables = c("x", "b"), by = "x", eps = 2e-4,
      newdata = datagrid(model = fits$logit, x = c(-1, 1), grid_type = "counterfactual")
    ),
    weighted = averages(avg_slopes, "logit", newdata = d[1:60, ], wts = "w", vcov = "HC1", eps = 2e-4)
  ),
  predictions = list(
    all = averages(avg_predictions, "logit", type = "response"),
    by = averages(avg_predictions, "poisson", by = "a", type = "response"),
    at = averages(avg_predictions, "spline", variables = list(x = c(0, 1), a = c("p", "r"))),
    classes = averages(avg_predictions, "multinom", by = "b")
  )
), "marginal")
