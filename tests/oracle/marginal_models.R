# Marginal means and average slopes of the models beyond lm, glm and multinom.
source("tests/oracle/common.R")
suppressMessages({
  library(emmeans); library(marginaleffects); library(survival); library(lmerTest); library(fixest)
})

set.seed(7)
n <- 160
d <- data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 0, 3), 2), v = round(rnorm(n), 2),
  a = factor(sample(c("p", "q", "r"), n, TRUE)), b = factor(sample(c("u", "w"), n, TRUE)),
  firm = sample(16, n, TRUE)
)
eta <- with(d, x * as.integer(a) / 3 + sin(2 * z) + (b == "u") / 2 + rnorm(16)[firm])
d$y <- round(eta + rnorm(n), 3)
d$price <- round(d$v + d$y / 3 + rnorm(n), 2)
d$yes <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, exp(1 + eta / 2))
d$grade <- cut(eta + rlogis(n), c(-Inf, -1, 1, Inf), c("low", "mid", "top"), ordered_result = TRUE)
d$time <- round(rexp(n, exp(eta / 2)), 3) + 0.001
d$status <- rbinom(n, 1, 0.8)

rounded <- function(x) I(if (is.numeric(x)) signif(x, 8) else as.character(x))
means <- function(fit, ...) {
  grid <- suppressMessages(emmeans(fit, "a", data = d, ...))
  lapply(list(means = grid, pairs = pairs(grid)), function(each) {
    table <- as.data.frame(summary(each, infer = c(FALSE, TRUE)))
    list(estimate = rounded(table[[2]]), std_error = rounded(table$SE), df = I(pmin(table$df, 1e9)))
  })
}
slopes <- function(fit, variables = c("a", "x"), ...) {
  table <- suppressWarnings(avg_slopes(fit, variables = variables, newdata = d, eps = 2e-4, ...))
  table <- table[order(table$term, table$contrast), ]
  list(estimate = rounded(table$estimate), std_error = rounded(table$std.error))
}
both <- function(fit, ...) c(means(fit, ...), list(slopes = slopes(fit)))

precise <- glmerControl("bobyqa", tolPwrss = 1e-12)
cox <- coxph(Surv(time, status) ~ a * x + b, d)
ordered <- ordinal::clm(grade ~ a * x + b, data = d)
gam <- mgcv::gam(yes ~ a + b + x + s(z, by = b), binomial, d, method = "REML")
poisson <- glm(count ~ a * x + b + factor(firm), poisson, d)
write_fixture(list(data = as_table(d), cases = list(
  lmer = both(lmer(y ~ a * x + b + (1 | firm), d), lmer.df = "satterthwaite"),
  glmer = both(lme4::glmer(yes ~ a * x + b + (1 | firm), d, binomial, control = precise)),
  gam = c(
    means(gam, df = Inf),
    list(slopes = slopes(gam, c("a", "z")))
  ),
  absorbed = list(
    pairs = means(within <- lm(y ~ a * x + b + factor(firm), d))$pairs, slopes = slopes(within)
  ),
  absorbed_poisson = list(slopes = slopes(poisson)["estimate"]),
  instruments = list(slopes = slopes(feols(y ~ a * x | price ~ v, d, vcov = "iid"), c("a", "price"))),
  ordinal = both(ordered),
  quantile = list(pairs = means(quantreg::rq(y ~ a * x + z, 0.5, d), se = "nid")$pairs),
  cox = list(pairs = means(cox)$pairs, slopes = slopes(cox, type = "lp"))
)), "marginal_models")
