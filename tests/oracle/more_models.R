# Discriminant analysis, naive Bayes, PLS, subsets, ordinal and quantile regression.
source("tests/oracle/common.R")
suppressMessages({library(MASS); library(ordinal); library(quantreg); library(sandwich)})
some <- c(1, 40, 53, 71, 84, 92)
plain <- function(x) unname(unclass(as.matrix(x)))

cars <- Cars93
discriminant <- function(formula, data, name, prior = NULL) {
  fit <- function(f) if (is.null(prior)) f(formula, data) else f(formula, data, prior = prior)
  l <- fit(lda)
  list(data = name, formula = deparse(formula), prior = prior, means = plain(l$means),
       scaling = plain(l$scaling), explained = I(l$svd^2 / sum(l$svd^2)),
       scores = plain(predict(l, data[some, ])$x), lda = plain(predict(l, data[some, ])$posterior),
       qda = plain(predict(fit(qda), data[some, ])$posterior))
}
bayes <- lapply(c(0, 1), function(laplace) {
  fit <- e1071::naiveBayes(Origin ~ Price + Luggage.room + Type + AirBags, cars, laplace = laplace)
  list(laplace = laplace, luggage = plain(fit$tables$Luggage.room), type = plain(fit$tables$Type),
       shares = plain(predict(fit, cars[1:20, ], type = "raw")))
})

partial <- function(formula, data, name, rows, components, scale) {
  fit <- pls::plsr(formula, data = data[seq_len(rows), ], ncomp = components, scale = scale)
  list(data = name, rows = rows, formula = deparse(formula, 500), components = components,
       scale = scale, scaled = c(coef(fit)), x = unname(cumsum(pls::explvar(fit))) / 100,
       y = c(pls::R2(fit, intercept = FALSE)$val), predicted = plain(predict(fit, data[some, ])[, 1, ]))
}

subsets <- function(formula, data, name, method, weights = NULL) {
  w <- if (is.null(weights)) rep(1, nrow(data)) else data[[weights]]
  x <- model.matrix(formula, data)[, -1]
  fit <- leaps::regsubsets(x, data[[all.vars(formula)[1]]], w, nvmax = 30, method = method)
  s <- summary(fit)
  list(data = name, formula = deparse(formula, 500), weights = weights, rss = s$rss, cp = s$cp,
       bic = s$bic, adj_r_squared = s$adjr2, coef = as.list(coef(fit, which.min(s$bic))),
       terms = apply(s$which[, -1], 1, function(r) I(names(r)[r]), simplify = FALSE) |> unname())
}
prices <- Price ~ Type + AirBags + DriveTrain + Horsepower + Weight + Width + MPG.city + RPM + Origin

cumulative <- function(formula, data, link, weights = NULL) {
  environment(formula) <- environment()
  data$w <- if (is.null(weights)) 1 else data[[weights]]
  fit <- clm(formula, data = data, weights = w, link = link, control = list(gradTol = 1e-10))
  order <- c(names(fit$beta), names(fit$alpha))
  # The score test, from the derivatives of the model in which these terms have their own slopes.
  score_test <- function(terms) {
    rest <- update(formula, paste(". ~ . -", paste(terms, collapse = " - ")))
    env <- do.call(clm, list(rest, nominal = reformulate(terms), data = data, weights = data$w,
                             link = link, doFit = FALSE))
    own <- colnames(model.matrix(reformulate(terms), data))[-1]
    env$par <- c(fit$alpha, -rep(fit$beta[own], each = length(fit$alpha)),
                 fit$beta[setdiff(names(fit$beta), own)])
    env$clm.nll(env)
    gradient <- env$clm.grad(env)
    sum(gradient * solve(env$clm.hess(env), gradient))
  }
  labels <- attr(terms(formula), "term.labels")
  list(formula = deparse(formula), link = link, weights = weights, coef = as.list(fit$beta),
       thresholds = as.list(fit$alpha), vcov = plain(vcov(fit)[order, order]),
       log_lik = fit$logLik, aic = AIC(fit), bic = BIC(fit),
       shares = if (!is.null(weights)) plain(predict(fit, data[1:5, all.vars(formula)[-1]])$fit),
       dropped = drop1(fit, test = "Chisq")$LRT[-1],
       score_tests = c(vapply(labels, score_test, 0, USE.NAMES = FALSE), score_test(labels)))
}
satisfaction <- lapply(c("logit", "probit", "cloglog"), function(link) {
  cumulative(Sat ~ Infl + Type + Cont, housing, link, "Freq")
})
radial <- cumulative(factor(rad) ~ crim + log(tax) + offset(nox), Boston[Boston$rad %in% 3:6, ], "logit")
wine_fit <- polr(rating ~ temp + contact, wine, Hess = TRUE, control = list(reltol = 1e-15))
slopes <- marginaleffects::avg_slopes(wine_fit)

quantiles <- function(formula, tau, weights = NULL) {
  environment(formula) <- environment()
  w <- if (is.null(weights)) rep(1, nrow(Boston)) else Boston[[weights]]
  fit <- rq(formula, tau, Boston, weights = w)
  errors <- function(se) unname(suppressWarnings(coef(summary(fit, se = se)))[, 2])
  list(formula = deparse(formula), quantile = tau, weights = weights, coef = as.list(coef(fit)),
       nid = errors("nid"), kernel = errors("ker"), aic = if (is.null(weights)) c(AIC(fit)),
       loss = sum(w * resid(fit) * (tau - (resid(fit) < 0))))
}
joint <- suppressWarnings(anova(rq(medv ~ lstat + rm, c(0.25, 0.75), Boston)))$table

write_fixture(list(
  discriminant = list(discriminant(Species ~ ., iris, "iris"),
                      discriminant(Species ~ ., iris, "iris", c(0.6, 0.3, 0.1)),
                      discriminant(Origin ~ log(Price) + Weight + Man.trans.avail, cars, "Cars93")),
  bayes = bayes,
  pls = list(partial(medv ~ ., Boston, "Boston", 506, 13, TRUE),
             partial(medv ~ ., Boston, "Boston", 506, 4, FALSE),
             partial(prices, cars, "Cars93", 93, 5, TRUE),
             partial(medv ~ . - chas, Boston, "Boston", 10, 4, TRUE)),
  exhaustive = list(subsets(medv ~ ., Boston, "Boston", "exhaustive"),
                    subsets(prices, cars, "Cars93", "exhaustive"),
                    subsets(medv ~ crim + rm + age + dis + lstat, Boston, "Boston", "exhaustive", "rad")),
  forward = subsets(medv ~ ., Boston, "Boston", "forward"),
  housing = as_table(housing), satisfaction = satisfaction, radial = radial,
  wine = list(data = as_table(wine[c("rating", "temp", "contact", "judge")]),
              coef = unname(coef(wine_fit)), thresholds = unname(wine_fit$zeta),
              clustered = unname(sqrt(diag(vcovCL(wine_fit, wine$judge)))),
              slopes = as.list(as.data.frame(slopes)[c("term", "group", "estimate", "std.error")])),
  quantiles = list(quantiles(medv ~ ., 0.5), quantiles(medv ~ lstat + rm + crim, 0.9),
                   quantiles(log(medv) ~ lstat + rm + crim, 0.25, "rad"),
                   quantiles(medv ~ 0 + lstat + rm, 0.01)),
  equal_slopes = joint$Tn
), "more_models")
