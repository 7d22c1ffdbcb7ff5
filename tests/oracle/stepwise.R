source("tests/oracle/common.R")

set.seed(2)
n <- 150
d <- round(data.frame(a = rnorm(n), b = rnorm(n), c = rnorm(n), e = rnorm(n)), 3)
d$near <- round(d$a + d$b + rnorm(n, 0, 0.6), 3)
d$twin <- d$a - d$c
d$g <- factor(sample(c("elm", "fir", "oak"), n, TRUE))
d$h <- factor(sample(c("dry", "wet"), n, TRUE))
d$w <- sample(1:4, n, TRUE)
d$o <- round(runif(n), 2)
d$fold <- sample(rep(1:4, length.out = n))
signal <- d$a + d$b + 0.8 * d$c * (d$g == "oak")
d$y <- round(signal + rnorm(n), 3)
d$two <- factor(ifelse(signal + rlogis(n) > 0, "yes", "no"))
d$count <- rpois(n, exp(signal / 3 + d$o))
d$size <- round(rgamma(n, 5, 5 / exp(signal / 3)), 3)

models <- list(
  list(formula = "y ~ near + a + b + e + c * g + h * g"),
  list(formula = "y ~ (a + b + c + g + h)^2", weights = "w"),
  list(formula = "y ~ a + c + twin + b + e"),
  list(formula = "y ~ poly(a, 3) + b + g / c + e + offset(o)"),
  list(formula = "y ~ g + a + b + e - 1"),
  list(formula = "two ~ near + a + b + e + c * g + h", family = "binomial"),
  list(formula = "two ~ a + c + twin + b + e", family = "binomial", link = "probit"),
  list(formula = "count ~ near + a + b + e + c * g + offset(o)", family = "poisson", weights = "w"),
  list(formula = "size ~ a + b + e + h", family = "gamma", link = "log")
)

searches <- list()
for (model in models) for (direction in c("both", "backward", "forward")) {
  for (criterion in c("aic", "bic")) {
    full <- as.formula(model$formula)
    null <- reformulate(c("1", if (grepl("offset", model$formula)) "offset(o)"), full[[2]],
                        attr(terms(full), "intercept") == 1)
    start <- if (direction == "forward") null else full
    d$weight <- if (is.null(model$weights)) 1 else d$w
    first <- if (is.null(model$family)) lm(start, d, weights = weight) else {
      family <- do.call(sub("gamma", "Gamma", model$family), as.list(model$link))
      glm(start, family, d, weights = weight)
    }
    fit <- step(first, list(lower = null, upper = full), direction = direction, trace = 0,
                k = if (criterion == "aic") 2 else log(n))
    searches[[length(searches) + 1]] <- list(
      options = c(model, direction = direction, criterion = criterion),
      steps = I(as.character(fit$anova$Step)), criterion = I(fit$anova$AIC),
      deviance = I(fit$anova$`Resid. Dev`), coef = as.list(coef(fit)))
  }
}
d$weight <- NULL

x <- model.matrix(~ (a + b + c + e + near + g + h)^2, d)[, -1]
select <- function(rows) {
  leaps::regsubsets(x[rows, ], d$y[rows], weights = d$w[rows], method = "forward", nvmax = 12)
}
errors <- matrix(0, n, 12)
for (fold in 1:4) {
  held <- d$fold == fold
  fit <- select(!held)
  for (size in 1:12) {
    b <- coef(fit, size)
    errors[held, size] <- (d$y[held] - cbind(1, x[held, names(b)[-1]]) %*% b)^2
  }
}
fit <- select(rep(TRUE, n))
forward <- list(terms = fit$xnames[fit$vorder[2:13]], rss = summary(fit)$rss,
                cv_error = colSums(errors * d$w) / sum(d$w), coef = as.list(coef(fit, 5)))

write_fixture(list(data = as_table(d), searches = searches, forward = forward), "stepwise")
