# Inference after lm, glm, glm.nb and multinom.
source("tests/oracle/common.R")
suppressMessages({
  library(MASS); library(car); library(sandwich); library(lmtest); library(emmeans); library(nnet)
})

set.seed(4)
n <- 72
d <- data.frame(
  a = factor(sample(c("p", "q", "r"), n, TRUE)), b = factor(sample(c("k", "l", "m", "n"), n, TRUE)),
  x = round(rnorm(n, 3), 2), z = round(runif(n), 2), w = sample(1:4, n, TRUE), t = sample(5:20, n, TRUE)
)
d$sum <- d$x + d$z
d$w0 <- replace(d$w, c(3, 40), 0)
# `c` is `b` with one cell of the table against `a` emptied.
d$c <- replace(d$b, d$a == "q" & d$b == "m", "k")
signal <- with(d, 0.5 * (x - 3) - z + 0.5 * (a == "q") + 0.6 * (a == "r") * (b == "l"))
d$y <- round(signal + rnorm(n) * (0.3 + d$z), 3)
d$yes <- rbinom(n, 1, plogis(signal + 0.4))
d$wins <- rbinom(n, d$t, plogis(signal))
d$count <- rnegbin(n, d$t / 2 * exp(signal), 2)
d$size <- round(rgamma(n, 5, 5 / exp(1 + signal / 2)), 3)
d$kind <- cut(signal + rlogis(n), c(-Inf, -1, 0, 1, Inf), c("w", "x", "y", "z"))

columns <- function(table) unname(lapply(as.data.frame(table), I))
labelled <- function(table) list(rows = I(trimws(rownames(table))), columns = columns(table))
sums <- list(a = "contr.sum", b = "contr.sum", c = "contr.sum")

fit_case <- function(case, contrasts = NULL, control = glm.control()) {
  data <- d
  data$.w <- if (is.null(case$weights)) 1 else d[[case$weights]]
  formula <- as.formula(case$formula)
  contrasts <- contrasts[names(contrasts) %in% all.vars(formula)]
  if (!length(contrasts)) contrasts <- NULL
  if (is.null(case$family))
    return(do.call(lm, list(formula, data, weights = data$.w, contrasts = contrasts)))
  family <- get(sub("gamma", "Gamma", sub("_", ".", case$family)))
  family <- if (is.null(case$link)) family() else family(link = case$link)
  do.call(glm, list(formula, family, data, weights = data$.w, contrasts = contrasts, control = control))
}

# Tests by dropping each term's columns, under sum contrasts.
last <- function(case, test, ...) {
  fit <- fit_case(case, sums, ...)
  drop1(fit, attr(terms(fit), "term.labels"), test = test)[-1, ]
}

shared <- function(case, fit) {
  full_rank <- !anyNA(coef(fit))
  influence <- cbind(hatvalues(fit), cooks.distance(fit), rstandard(fit), rstudent(fit))
  c(case, list(
    influence = columns(influence),
    residuals = sapply(c("deviance", "pearson", "working", "response"),
                       function(type) I(unname(residuals(fit, type))), simplify = FALSE),
    robust = if (!identical(case$weights, "w0") && max(hatvalues(fit)) < 0.999)
      sapply(paste0("HC", 0:3), function(type) columns(coeftest(fit, vcovHC(fit, type))[, c(2, 4)]),
             simplify = FALSE),
    vif = if (full_rank) I(unname(as.matrix(suppressWarnings(suppressMessages(vif(fit))))[, 1]))
  ))
}

linear <- lapply(list(
  list(formula = "y ~ x + a + b + z"),
  list(formula = "y ~ a * b + x"),
  list(formula = "y ~ a * x + poly(z, 2)", weights = "w"),
  list(formula = "y ~ a + x + offset(z)", weights = "w0"),
  list(formula = "y ~ a * c + x", weights = "w"),
  list(formula = "y ~ x + z + sum + a"),
  list(formula = "y ~ 0 + a + x"),
  list(formula = "y ~ a / x + b")
), function(case) {
  fit <- fit_case(case)
  c(shared(case, fit), list(
    type1 = labelled(anova(fit)), type2 = labelled(suppressMessages(Anova(fit))),
    type3 = labelled(last(case, "F")), interval = columns(confint(fit, level = 0.9))
  ))
})

tight <- glm.control(epsilon = 1e-14, maxit = 200)

# `confint` interpolates the profile, to about four digits. This solves for the same limits.
profile_limits <- function(fit) {
  x <- model.matrix(fit)
  offset <- if (is.null(fit$offset)) 0 else fit$offset
  rough <- suppressMessages(confint(fit))
  target <- deviance(fit) + qchisq(0.95, 1) * summary(fit)$dispersion
  t(sapply(seq_len(ncol(x)), function(j) sapply(rough[j, ], function(near) uniroot(function(value)
    glm.fit(x[, -j], fit$y, fit$prior.weights, etastart = predict(fit), offset = offset + value * x[, j],
            family = fit$family, control = tight)$deviance - target,
    near + c(-1, 1) * 1e-3 * diff(rough[j, ]), tol = 1e-11)$root)))
}

general <- lapply(list(
  list(formula = "yes ~ x + a + z", family = "binomial"),
  list(formula = "yes ~ x * a", family = "binomial", link = "probit", weights = "w"),
  list(formula = "cbind(wins, t - wins) ~ a * b + x", family = "binomial"),
  list(formula = "count ~ x + a + offset(log(t))", family = "poisson"),
  list(formula = "count ~ a * c + x", family = "poisson"),
  list(formula = "count ~ 0 + x + z + sum + a", family = "poisson"),
  list(formula = "count ~ x * a + z", family = "quasipoisson", weights = "w"),
  list(formula = "size ~ x + a + z", family = "gamma"),
  list(formula = "size ~ x + b", family = "inverse_gaussian", link = "log"),
  list(formula = "y ~ x + a", family = "gaussian")
), function(case) {
  fit <- fit_case(case)
  # R's test for aliased columns tightens with epsilon, until it fails.
  tight <- if (anyNA(coef(fit))) glm.control(epsilon = 1e-10) else tight
  exact <- fit_case(case, control = tight)
  test <- if (case$family %in% c("binomial", "poisson")) "Chisq" else "F"
  c(shared(case, fit), list(
    type1 = labelled(anova(exact, test = test)),
    type2 = labelled(Anova(exact, test.statistic = if (test == "F") "F" else "LR")),
    type3 = labelled(transform(last(case, "none", control = tight), Deviance = Deviance - deviance(exact))),
    interval = if (!anyNA(coef(fit))) columns(profile_limits(exact))
  ))
})

small <- lm(y ~ x, d); middle <- lm(y ~ x + a, d); large <- lm(y ~ x + a * b, d)
logits <- lapply(c(yes ~ x, yes ~ x + a + z), glm, binomial, d)
quasis <- lapply(c(count ~ x, count ~ x + a + z), glm, quasipoisson, d, control = tight)
nested <- list(
  lm = columns(anova(small, middle, large)), backwards = columns(anova(large, small)),
  offset = columns(anova(lm(y ~ offset(x), d), small)),
  logit = columns(anova(logits[[1]], logits[[2]], test = "Chisq")),
  quasi = columns(anova(quasis[[1]], quasis[[2]], test = "F")),
  quasi_chisq = columns(anova(quasis[[1]], quasis[[2]], test = "Chisq"))
)

equations <- c("aq = ar", "2 * x + z = 0.5")
both <- lm(y ~ x + a + z, d)
wald <- function(...) I(unname(unlist(tail(as.data.frame(linearHypothesis(...)), 1))))
hypotheses <- list(
  lm = tail(wald(both, equations), 2), robust = tail(wald(both, equations, white.adjust = "hc3"), 2),
  glm = tail(wald(logits[[2]], equations), 2)
)

marginal <- function(fit, term) {
  pairs <- contrast(suppressMessages(emmeans(fit, term)), "revpairwise", adjust = "tukey")
  table <- summary(pairs, infer = TRUE)
  list(rows = I(as.character(table$contrast)), columns = columns(table[c(2, 3, 8, 5, 6)]))
}
pairwise <- list(
  one_way = labelled(TukeyHSD(aov(y ~ b, d), conf.level = 0.9)$b),
  cells = labelled(TukeyHSD(aov(y ~ a * b, d))$`a:b`),
  adjusted = marginal(lm(y ~ a * b + a * x, d, weights = w), "a"),
  empty = marginal(lm(y ~ a * c, d), "a"), logit = marginal(logits[[2]], "a")
)

counts <- lapply(list(
  list(formula = "count ~ x + a + offset(log(t))"), list(formula = "count ~ x + z", weights = "w")
), function(case) {
  weights <- if (is.null(case$weights)) rep(1, n) else d$w
  fit <- do.call(glm.nb, list(as.formula(case$formula), d, weights = weights, control = glm.control(1e-12, 100)))
  # glm.nb takes the error of theta from the step before the last, which is good to four digits.
  exact <- theta.ml(fit$y, fitted(fit), weights = weights, limit = 50, eps = 1e-10)
  c(case, list(
    table = columns(coef(summary(fit))),
    figures = c(fit$theta, attr(exact, "SE"), deviance(fit), fit$null.deviance, logLik(fit), AIC(fit)),
    type1 = columns(suppressWarnings(anova(fit))),
    influence = columns(cbind(hatvalues(fit), cooks.distance(fit), rstandard(fit), rstudent(fit))),
    interval = columns(suppressMessages(confint(fit))),
    against_x = unlist(anova(update(fit, . ~ . - x), fit)[2, 7:8], use.names = FALSE)
  ))
})

classes <- lapply(list(
  list(formula = "kind ~ x + z + a"), list(formula = "kind ~ x + a", weights = "w"),
  list(formula = "kind ~ 0 + x + z"), list(formula = "factor(yes) ~ x + z"),
  list(formula = "factor(yes) ~ x + offset(z)"), list(formula = "kind ~ x + offset(cbind(z, 0, -z, w / 4))")
), function(case) {
  weights <- if (is.null(case$weights)) rep(1, n) else d$w
  fit <- do.call(multinom, list(as.formula(case$formula), d, weights = weights, reltol = 1e-16,
                                maxit = 5000, trace = FALSE))
  c(case, list(
    estimate = c(t(coef(fit))), std_error = unname(sqrt(diag(vcov(fit)))),
    figures = c(deviance(fit), AIC(fit), BIC(fit)), fitted = columns(head(fitted(fit))),
    # car's submodels lose the offset.
    type2 = if (!grepl("0 \\+|offset", case$formula)) labelled(Anova(fit))
  ))
})

decomposed <- qr(model.matrix(both))
write_fixture(list(
  data = as_table(d), linear = linear, general = general, nested = nested, hypotheses = hypotheses,
  pairwise = pairwise, counts = counts, classes = classes, r = columns(qr.R(decomposed)),
  intercept3 = unlist(Anova(lm(y ~ a * b + x, d, contrasts = sums[1:2]), type = 3)[1, ], use.names = FALSE)
), "inference")
