source("tests/oracle/common.R")
suppressMessages(library(glmnet))

set.seed(1)
n <- 120
d <- data.frame(a = rnorm(n), b = rnorm(n, 50, 10), c = runif(n), e = rnorm(n))
d$e <- d$e + 2 * d$a
d <- round(d, 3)
d$g <- factor(sample(c("elm", "fir", "oak"), n, TRUE))
d$w <- sample(1:4, n, TRUE)
d$o <- round(runif(n), 2)
d$fold <- sample(rep(1:7, length.out = n))
signal <- d$a - 0.05 * (d$b - 50) + 0.7 * (d$g == "oak")
d$y <- round(10 + 2 * signal + rnorm(n), 3)
d$two <- factor(ifelse(signal + rlogis(n) > 0, "yes", "no"))
d$count <- rpois(n, exp(signal / 2 + d$o))
d$misses <- rpois(n, 2) + 1
d$three <- cut(signal + rlogis(n), c(-Inf, -0.7, 1, Inf), c("low", "mid", "high"))
wide <- as.data.frame(round(matrix(rnorm(30 * 70), 30), 2))
wide$y <- round(2 * wide$V1 - wide$V2 + rnorm(30), 2)

responses <- c(gaussian = "y", binomial = "two", poisson = "count", multinomial = "three")
settings <- list(
  lasso = list(),
  ridge = list(alpha = 0),
  net = list(alpha = 0.3),
  raw = list(alpha = 0.5, standardize = FALSE),
  weighted = list(alpha = 0.5, weights = d$w),
  offset = list(alpha = 0.5, offset = d$o),
  factors = list(alpha = 0.5, penalty.factor = c(0, 2, 1, Inf, 1, 1, 0.5, 0.5)),
  origin = list(alpha = 0.5, intercept = FALSE)
)
x <- model.matrix(~ a + b + c + e + g + a:g, d)[, -1]

coefficients <- function(fit) {
  each <- coef(fit)
  t(as.matrix(if (is.list(each)) do.call(rbind, each) else each))
}
record <- function(...) {
  path <- glmnet(..., thresh = 1e-20, maxit = 1e7)
  at <- path$lambda[c(3, 15, 40)]
  fit <- glmnet(..., lambda = at, thresh = 1e-20, maxit = 1e7)
  list(count = length(path$lambda), first = path$lambda[1], lambdas = at,
       coefficients = unname(coefficients(fit)), explained = fit$dev.ratio)
}

paths <- validated <- list()
for (family in names(responses)) {
  y <- d[[responses[family]]]
  for (name in names(settings)) {
    if (family == "multinomial" && name == "offset") next
    columns <- if (name == "origin") x[, 1:4] else x
    paths[[paste(family, name)]] <-
      do.call(record, c(list(columns, y, family = family), settings[[name]]))
  }
  lambdas <- 0.4 * 0.7^(0:14)
  fit <- cv.glmnet(x, y, family = family, weights = d$w, foldid = d$fold, lambda = lambdas,
                   alpha = 0.8, thresh = 1e-20, maxit = 1e7)
  validated[[family]] <- list(
    lambdas = lambdas, mean = fit$cvm, std_error = fit$cvsd, nonzero = unname(fit$nzero),
    lambda_min = fit$lambda.min, lambda_1se = fit$lambda.1se)
}
paths[["trials"]] <- record(x, cbind(d$misses, d$count), family = "binomial")
for (alpha in c(0, 0.5, 1)) {
  paths[[paste("wide", alpha)]] <- record(as.matrix(wide[1:70]), wide$y, alpha = alpha)
}

write_fixture(
  list(data = as_table(d), wide = as_table(wide), paths = paths, validated = validated), "penalized")
